//! More than fits under a memory cap, with the default limits. The server must refuse, and live.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::load::{create_topic, publish};
use fanwise_harness::{Api, is_overload};
use fanwise_harness::{Binary, Server};

const QUEUE: &str = "deep.fifo";

const JOB: &str =
    "query = 'SELECT k, COUNT(*) AS n INTO counts FROM (SELECT e.ArrayValue AS k FROM orders o \
    CROSS APPLY GetArrayElements(o.ks) AS e) AS ks GROUP BY k, TumblingWindow(day, 7)'
    inputs.orders.topic = 'orders.fifo'
    outputs.counts = { kind = 'sqlite', path = 'counts.db', table = 'counts' }";

pub async fn run(binary: &Binary, scratch: &Path, mebibytes: u64) -> Result<()> {
    let binary = binary.under(&["prlimit", &format!("--data={}", mebibytes << 20)]);

    let server = binary.start(&scratch.join("backlog")).await?;
    let count = fill(&server.api, 1, "memory for queued messages").await?;
    println!(
        "{count} messages, each in a group of its own, then a refusal; {}",
        peak(&server, mebibytes)?
    );
    server.kill()?;
    let server = binary.start(&scratch.join("backlog")).await?;
    drain_some(&server.api).await?;
    println!(
        "restarted with that backlog, and drains; {}",
        peak(&server, mebibytes)?
    );
    server.kill()?;

    let server = binary.spawn(None)?.expect_up().await?;
    let count = fill(&server.api, 20_000, "storage").await?;
    drain_some(&server.api).await?;
    println!(
        "with --memory, {count} messages of 20 kB, then a refusal; {}",
        peak(&server, mebibytes)?
    );
    server.kill()?;

    let server = binary.start(&scratch.join("job")).await?;
    let count = overfeed_job(&server).await?;
    println!(
        "a job failed at its limit after {count} distinct keys; {}",
        peak(&server, mebibytes)?
    );
    server.stop().await
}

fn peak(server: &Server, cap: u64) -> Result<String> {
    Ok(format!(
        "the peak was {} of {cap} MiB",
        server.peak_mebibytes()?
    ))
}

/// Sends the costliest kind of message until it is refused for `reason`.
async fn fill(api: &Api, body_bytes: usize, reason: &str) -> Result<u64> {
    api.sqs(
        "CreateQueue",
        QUEUE,
        json!({ "Attributes": { "FifoQueue": "true" } }),
    )
    .await?;
    let (body, mut count) = ("x".repeat(body_bytes), 0);
    loop {
        let entry = |number: u64| {
            let (id, group) = (number.to_string(), format!("{number:0128}"));
            json!({ "Id": id, "MessageBody": body, "MessageGroupId": group, "MessageDeduplicationId": id })
        };
        let entries: Vec<Value> = (count..count + 10).map(entry).collect();
        match api
            .sqs("SendMessageBatch", QUEUE, json!({ "Entries": entries }))
            .await
        {
            Ok(_) => count += 10,
            Err(error) if is_overload(&error, reason) => return Ok(count),
            Err(error) => return Err(error),
        }
    }
}

async fn drain_some(api: &Api) -> Result<()> {
    for _ in 0..20 {
        let messages = api.receive(QUEUE, 60).await?;
        ensure!(
            api.delete(QUEUE, &messages).await? == [true; 10],
            "the full server cannot be drained"
        );
    }
    Ok(())
}

async fn overfeed_job(server: &Server) -> Result<u64> {
    const KEYS: u64 = 2000;
    create_topic(&server.api).await?;
    server.start_job("counts", JOB)?;
    for batch in 0..100_000 {
        let keys: Vec<u64> = (batch * KEYS..(batch + 1) * KEYS).collect();
        publish(
            &server.api,
            "g",
            &batch.to_string(),
            &json!({ "ks": keys }).to_string(),
        )
        .await?;
        if batch % 10 == 0
            && server
                .api
                .job_status("counts")
                .await?
                .contains("--max-job-state")
        {
            return Ok(batch * KEYS);
        }
    }
    anyhow::bail!("the job's state has no limit")
}
