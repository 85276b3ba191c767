//! Tries a real `fanwise` binary against faults, on folders and disk images of its own. `docs/guarantees.md` has the results.

mod crashes;
mod damage;
mod disk;
mod fuzz;
mod load;
mod memory;
mod soak;
mod space;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use fastrand::Rng;

use fanwise_harness::Binary;

/// Tries fanwise against faults. Each trial prints its counts, and fails at the first broken promise.
#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "target/release/fanwise")]
    binary: PathBuf,
    /// Decides the moments and places of the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Gives every server an encryption key
    #[arg(long)]
    encrypted: bool,
    #[command(subcommand)]
    trial: Trial,
}

#[derive(Subcommand)]
enum Trial {
    /// Kills the server under load, and while it starts
    Kills { rounds: u64 },
    /// Cuts the power under load, then shows that the same cuts hurt a server that does not sync. Needs root and eatmydata
    PowerCuts { rounds: u64 },
    /// Damages one file of a stopped server
    Damage(damage::Rounds),
    /// Fills a small disk, first with messages and then with another file. Needs root
    FullDisk,
    /// Fills a small disk with a job's SQLite output, and another with its files. Needs root
    FullOutput,
    /// Runs on a disk whose syncs begin to fail. Needs root
    FailingDisk,
    /// Sends garbled requests to every API. A debug build also notices overflows
    Fuzz { rounds: u64 },
    /// Outgrows a memory cap with a backlog, with bodies and with a job's state
    Memory {
        #[arg(default_value_t = 256)]
        mebibytes: u64,
    },
    /// Runs every harmful load at once under caps on memory and files, beside a queue that must not notice
    Soak(soak::Options),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    let (binary, mut rng) = (Binary::new(options.binary), Rng::with_seed(options.seed));
    let scratch = tempfile::tempdir()?;
    let scratch = scratch.path();
    let key_file = options.encrypted.then(|| scratch.join("fanwise.keys"));
    if let Some(file) = &key_file {
        let made = binary.run(&[&"encryption", &"add-key", file])?;
        ensure!(made.status.success(), "cannot make {}", file.display());
    }
    let binary = binary.with_encryption(key_file);
    match options.trial {
        Trial::Kills { rounds } => crashes::kills(&binary, scratch, rounds, &mut rng).await,
        Trial::PowerCuts { rounds } => {
            crashes::power_cuts(&binary, scratch, rounds, &mut rng).await
        }
        Trial::Damage(rounds) => damage::run(&binary, scratch, rounds, &mut rng).await,
        Trial::FullDisk => space::full_disk(&binary, scratch).await,
        Trial::FullOutput => space::full_output(&binary, scratch).await,
        Trial::FailingDisk => space::failing_disk(&binary, scratch).await,
        Trial::Fuzz { rounds } => fuzz::run(&binary, rounds, &mut rng).await,
        Trial::Memory { mebibytes } => memory::run(&binary, scratch, mebibytes).await,
        Trial::Soak(options) => soak::run(&binary, scratch, options, &mut rng).await,
    }
}
