//! Disks that fill up or fail.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use crate::disk::Disk;
use crate::load::Ledger;
use fanwise_harness::{Binary, TIMEOUT};
use fanwise_harness::{is_outage, is_overload};

const BODY_BYTES: u64 = 250_000;

pub async fn full_disk(binary: &Binary, scratch: &Path) -> Result<()> {
    let disk = Disk::new(&scratch.join("disk.img"), 32)?;
    let server = binary.start(&disk.data()).await?;
    let ledger = Ledger::set_up(&server, BODY_BYTES).await?;
    let refusal = ledger
        .produce(&server.api, u64::MAX)
        .await
        .err()
        .context("the disk has no end")?;
    ensure!(is_overload(&refusal, "storage"), refusal);
    println!("publishes are refused after {} messages", ledger.total());

    // The backlog keeps a message in nearly every file, so space can only come back by copying.
    ledger.drain(&server.api, 0).await?;
    let drained = Instant::now();
    while let Err(error) = ledger.produce(&server.api, 1).await {
        ensure!(
            is_overload(&error, "storage") && drained.elapsed() < TIMEOUT,
            error
        );
        sleep(Duration::from_millis(50)).await;
    }
    println!("a consumer drained the nearly full disk, and publishes go through again");

    // Receives are never refused, so they meet the end of the disk.
    let ballast = disk.mount.join("ballast");
    let (mut file, filled) = (File::create(&ballast)?, Instant::now());
    loop {
        let _ = io::copy(&mut io::repeat(1).take(u64::MAX), &mut file);
        match server.api.receive("backlog.fifo", 0).await {
            Err(error) if is_outage(&error) => break,
            outcome => ensure!(
                outcome.is_ok() && filled.elapsed() < TIMEOUT,
                "the server writes to a full disk"
            ),
        }
    }
    println!(
        "with the rest taken by another file: {}",
        server.fatal_error().await?
    );
    drop(file);
    fs::remove_file(ballast)?;
    let server = binary.start(&disk.data()).await?;
    ledger.settle(&server.api, &disk.data()).await?;
    println!(
        "with room again, it served all {} acknowledged messages",
        ledger.total()
    );
    server.stop().await
}

/// An image on a disk too small for it accepts writes, and then fails their sync.
pub async fn failing_disk(binary: &Binary, scratch: &Path) -> Result<()> {
    let small = Disk::new(&scratch.join("small.img"), 32)?;
    let disk = Disk::new(&small.mount.join("disk.img"), 128)?;
    let server = binary.start(&disk.data()).await?;
    let ledger = Ledger::set_up(&server, BODY_BYTES).await?;
    let failure = ledger
        .produce(&server.api, u64::MAX)
        .await
        .err()
        .context("the disk has no end")?;
    ensure!(is_outage(&failure), failure);
    println!("{}", server.fatal_error().await?);

    let disk = disk.cut_power_and_move_to(&scratch.join("sound.img"))?;
    let server = binary.start(&disk.data()).await?;
    ledger.settle(&server.api, &disk.data()).await?;
    println!(
        "moved to a sound disk, it served all {} acknowledged messages",
        ledger.total()
    );
    server.stop().await
}
