//! Disks that fill up or fail.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::time::sleep;

use crate::disk::Disk;
use crate::load::{Ledger, create_topic, publish};
use fanwise_harness::{Binary, Server, TIMEOUT};
use fanwise_harness::{is_outage, is_overload};

const BODY_BYTES: u64 = 250_000;
/// The rows of a job that outgrows its disk.
const COPIES: usize = 600;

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

pub async fn full_output(binary: &Binary, scratch: &Path) -> Result<()> {
    for (kind, settings) in [
        ("sqlite", "path = 'copies.db', table = 'copies'"),
        ("files", "path = 'copies', every = '5s'"),
    ] {
        let disk = Disk::new(&scratch.join(format!("{kind}.img")), 32)?;
        let server = binary.start(&disk.data()).await?;
        fill_with_output(&server, &format!("kind = '{kind}', {settings}")).await?;
        println!(
            "a job waits once its {kind} output has its share of the disk, and a queue beside it goes on"
        );
        if kind == "files" {
            take_files(&server, &disk.data().join("outputs/copies")).await?;
            println!("as a reader took the files, the job wrote each of its {COPIES} rows");
        }
        server.stop().await?;
    }
    Ok(())
}

async fn fill_with_output(server: &Server, output: &str) -> Result<()> {
    let api = &server.api;
    create_topic(api).await?;
    api.sqs("CreateQueue", "unrelated", json!({})).await?;
    let job = format!(
        "query = 'SELECT o.pad INTO copies FROM orders o CROSS APPLY GetArrayElements(o.times) AS t'
        inputs.orders.topic = 'orders.fifo'
        outputs.copies = {{ {output} }}"
    );
    server.start_job("copies", &job)?;
    let event = json!({ "pad": "x".repeat(50_000), "times": vec![0; COPIES] });
    publish(api, "g", "1", &event.to_string()).await?;
    let started = Instant::now();
    while !api.job_status("copies").await?.contains("storage") {
        ensure!(started.elapsed() < TIMEOUT, api.job_status("copies").await?);
        sleep(Duration::from_millis(50)).await;
    }
    let message = json!({ "MessageBody": "x" });
    api.sqs("SendMessage", "unrelated", message).await?;
    for _ in 0..200 {
        ensure!(
            api.receive("unrelated", 0).await?.len() == 1,
            "a message is missing"
        );
    }
    Ok(())
}

/// Removes the finished files until the job has written every row.
async fn take_files(server: &Server, folder: &Path) -> Result<()> {
    let (mut rows, mut last_file) = (0, Instant::now());
    while rows < COPIES {
        ensure!(
            last_file.elapsed() < TIMEOUT,
            server.api.job_status("copies").await?
        );
        let taken = take_rows(folder)?;
        if taken > 0 {
            (rows, last_file) = (rows + taken, Instant::now());
        }
        sleep(Duration::from_millis(50)).await;
    }
    ensure!(rows == COPIES, "the files have {rows} rows");
    Ok(())
}

fn take_rows(folder: &Path) -> Result<usize> {
    let mut rows = 0;
    for entry in folder.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            rows += take_rows(&path)?;
        } else if path.extension().is_some_and(|it| it == "jsonl") {
            rows += fs::read_to_string(&path)?.lines().count();
            fs::remove_file(path)?;
        }
    }
    Ok(rows)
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
