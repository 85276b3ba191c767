//! The loads behind `scripts/bench`. Each prints what it measured.

mod checked;
mod client;
mod delay;
mod disk;
mod filters;
mod oci;
mod signing;
mod trigger;
mod workers;

use std::process::ExitCode;

use clap::Parser;

/// Measures fanwise on this machine
#[derive(Parser)]
enum Command {
    /// Fan-out on a running server, with every delivery checked
    Load(checked::Options),
    /// Forwards a loopback port with a delay, as if its server were on another machine
    Delay(delay::Options),
    /// The time to route a message through many filters
    Filters,
    /// Fan-out into OCI consumer groups, beside what the disk can sync
    Oci(oci::Options),
    /// Signed requests to a server without keys, and to one that checks them
    Signing(signing::Options),
    /// A trigger beside pulling consumers
    Trigger(trigger::Options),
}

// One thread, so that the generator leaves the other cores to the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Load(options) => return Ok(checked::run(options).await),
        Command::Delay(options) => delay::run(options)?,
        Command::Filters => filters::run(),
        Command::Oci(options) => oci::run(options).await?,
        Command::Signing(options) => signing::run(options).await?,
        Command::Trigger(options) => trigger::run(options).await?,
    }
    Ok(ExitCode::SUCCESS)
}
