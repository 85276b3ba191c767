//! Every harmful load at once, on a small machine. The server must live, and a well-behaved queue must not notice.

mod loads;
mod subscriber;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fanwise_harness::{Api, Binary};
use fastrand::Rng;
use reqwest::Method;
use serde_json::json;
use tokio::time::sleep;

use crate::disk::Disk;

const MEMORY_MEBIBYTES: u64 = 256;
const QUEUE: &str = "well-behaved";

#[derive(clap::Args)]
pub struct Options {
    seconds: u64,
    /// The size of a disk for the server. Needs root; without it the disk has no cap
    #[arg(long, value_name = "MEBIBYTES")]
    disk: Option<u64>,
    /// Fails if more than 1% of the well-behaved queue's requests take longer
    #[arg(long, value_name = "MILLISECONDS")]
    p99: Option<u64>,
}

pub async fn run(binary: &Binary, scratch: &Path, options: Options, rng: &mut Rng) -> Result<()> {
    let binary = binary.under(&[
        "prlimit",
        &format!("--data={}", MEMORY_MEBIBYTES << 20),
        "--nofile=1024",
    ]);
    let disk = options
        .disk
        .map(|size| Disk::new(&scratch.join("disk.img"), size))
        .transpose()?;
    let data = disk.as_ref().map_or(scratch.join("data"), Disk::data);
    let server = binary.start(&data).await?;
    server.api.sqs("CreateQueue", QUEUE, json!({})).await?;
    let loads = loads::set_up(&server, rng).await?;

    let (endpoint, end) = (
        server.api.endpoint.clone(),
        Instant::now() + Duration::from_secs(options.seconds),
    );
    // On a thread of its own, so that the loads' work in this process is no part of its latency.
    let neighbour = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut api = Api::new()?;
        api.endpoint = endpoint;
        runtime.block_on(behave_well(&api, end))
    });
    let outcome = tokio::select! {
        times = neighbour => times?.context("the well-behaved queue failed"),
        Err(error) = loads => Err(error),
    };
    let mut times = outcome.with_context(|| last_lines(&server.log().unwrap_or_default()))?;
    times.sort_unstable();
    let p99 = times[times.len() * 99 / 100];
    println!(
        "the well-behaved queue made {} requests with no refusal; p99 {p99:.1?}, slowest {:.1?}; the peak was {} of {MEMORY_MEBIBYTES} MiB",
        times.len(),
        times[times.len() - 1],
        server.peak_mebibytes()?,
    );
    let metrics = server
        .api
        .request(Method::GET, "/metrics")
        .send()
        .await?
        .text()
        .await?;
    let refusals = metrics
        .lines()
        .filter(|it| it.starts_with("fanwise_refusals_total") && !it.ends_with(" 0"));
    refusals.for_each(|line| println!("{line}"));
    server.kill()?;

    let server = binary.start(&data).await?;
    behave_well(&server.api, Instant::now() + Duration::from_secs(2)).await?;
    println!(
        "restarted with all that it had admitted; the peak was {} MiB",
        server.peak_mebibytes()?
    );
    ensure!(
        options
            .p99
            .is_none_or(|most| p99 <= Duration::from_millis(most)),
        "the p99 is too high"
    );
    server.kill()
}

fn last_lines(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    format!(
        "the server's log ends:\n{}",
        lines[lines.len().saturating_sub(10)..].join("\n")
    )
}

/// Sends, receives and deletes one message after another, at least once. Gives the time of each request.
async fn behave_well(api: &Api, end: Instant) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    while times.is_empty() || Instant::now() < end {
        let (body, mut lap) = (format!("{:0500}", times.len()), Instant::now());
        let mut note = || times.push(std::mem::replace(&mut lap, Instant::now()).elapsed());
        api.sqs("SendMessage", QUEUE, json!({ "MessageBody": body }))
            .await?;
        note();
        let messages = api.receive(QUEUE, 600).await?;
        note();
        ensure!(
            messages.len() == 1 && messages[0].body == body,
            "it did not get its message"
        );
        ensure!(
            api.delete(QUEUE, &messages).await? == [true],
            "it could not delete its message"
        );
        note();
        sleep(Duration::from_millis(20)).await;
    }
    Ok(times)
}
