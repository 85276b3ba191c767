//! The soak's harmful loads. Each may be refused with an error that SDKs retry, and in no other way.

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use fanwise_harness::{Api, Received, Server, TIMEOUT, arn, is_overload};
use fastrand::Rng;
use futures_util::future::try_join_all;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::subscriber;

const STUCK_QUEUES: usize = 100;
const SUBSCRIBERS: usize = 100;

/// The event that follows a batch closes 360 windows for each of its keys.
const JOB: &str = "query = '''SELECT k, COUNT(*) AS n INTO counts FROM ticks \
    TIMESTAMP BY DATEADD(second, t, '1970-01-01') \
    GROUP BY k, HoppingWindow(second, 3600, 10)'''
    time = { late = '480h', out_of_order = '0s' }
    inputs.ticks.topic = 'ticks'
    outputs.counts = { kind = 'sqlite', path = 'counts.db', table = 'counts' }";

#[derive(Clone, Copy, Debug)]
enum Load {
    SendLarge,
    ReceiveLargeSlowly,
    /// To a queue whose consumer is dead.
    FillDisk,
    /// To a topic whose queues' consumers are dead.
    FillIndex,
    FillWithIds,
    PublishToSlowSubscribers,
    DeadLetter,
    Redrive,
    Burst,
    PollIdly,
    Administer,
}

/// Each load, with its number of clients and their longest pause in milliseconds.
const LOADS: [(Load, usize, u64); 11] = [
    (Load::SendLarge, 16, 2000),
    (Load::ReceiveLargeSlowly, 32, 2000),
    (Load::FillDisk, 2, 100),
    (Load::FillIndex, 1, 100),
    (Load::FillWithIds, 1, 20),
    (Load::PublishToSlowSubscribers, 1, 1000),
    (Load::DeadLetter, 1, 20),
    (Load::Redrive, 1, 5000),
    (Load::Burst, 1, 10_000),
    (Load::PollIdly, 200, 1000),
    (Load::Administer, 2, 1000),
];

/// Makes the resources, and gives the loads, which run until one fails.
pub async fn set_up(
    server: &Server,
    rng: &mut Rng,
) -> Result<impl Future<Output = Result<Vec<()>>> + use<>> {
    let api = &server.api;
    for queue in ["large", "unread", "idle", "failed"] {
        api.sqs("CreateQueue", queue, json!({})).await?;
    }
    api.sqs(
        "CreateQueue",
        "ids.fifo",
        json!({ "Attributes": { "FifoQueue": "true" } }),
    )
    .await?;
    let policy = json!({ "deadLetterTargetArn": arn("sqs", "failed"), "maxReceiveCount": 1 });
    api.sqs(
        "CreateQueue",
        "failing",
        json!({ "Attributes": { "RedrivePolicy": policy.to_string() } }),
    )
    .await?;
    for topic in ["wide", "hooks", "ticks"] {
        api.sns(&[("Action", "CreateTopic"), ("Name", topic)])
            .await?;
    }
    for queue in (0..STUCK_QUEUES).map(|it| format!("stuck-{it}")) {
        api.sqs("CreateQueue", &queue, json!({})).await?;
        subscribe(api, "wide", "sqs", &arn("sqs", &queue)).await?;
    }
    subscribe_slow_endpoints(api).await?;
    server.start_job("counts", JOB)?;
    let clients = LOADS
        .into_iter()
        .flat_map(|(load, count, pause)| vec![(load, pause); count]);
    let clients = clients.map(|(load, pause)| repeat(api.clone(), load, pause, rng.fork()));
    Ok(try_join_all(clients.collect::<Vec<_>>()))
}

async fn subscribe(api: &Api, topic: &str, protocol: &str, endpoint: &str) -> Result<()> {
    let topic = arn("sns", topic);
    api.sns(&[
        ("Action", "Subscribe"),
        ("TopicArn", &topic),
        ("Protocol", protocol),
        ("Endpoint", endpoint),
    ])
    .await
}

async fn subscribe_slow_endpoints(api: &Api) -> Result<()> {
    let (url, mut tokens) = subscriber::start().await?;
    for number in 0..SUBSCRIBERS {
        subscribe(api, "hooks", "http", &format!("{url}/{number}")).await?;
    }
    let (topic, mut confirmed) = (arn("sns", "hooks"), BTreeSet::new());
    while confirmed.len() < SUBSCRIBERS {
        let token = timeout(TIMEOUT, tokens.recv())
            .await?
            .context("the subscriber has gone")?;
        api.sns(&[
            ("Action", "ConfirmSubscription"),
            ("TopicArn", &topic),
            ("Token", &token),
        ])
        .await?;
        confirmed.insert(token);
    }
    Ok(())
}

async fn repeat(api: Api, load: Load, pause: u64, mut rng: Rng) -> Result<()> {
    for round in 0.. {
        sleep(Duration::from_millis(rng.u64(..pause))).await;
        match step(&api, load, round, &mut rng).await {
            Err(error) if !is_overload(&error, "") => {
                return Err(error.context(format!("{load:?} failed")));
            }
            _ => {}
        }
    }
    Ok(())
}

async fn step(api: &Api, load: Load, round: u64, rng: &mut Rng) -> Result<()> {
    let sqs = async |action, queue, request| api.sqs(action, queue, request).await.map(drop);
    let batch = |entry: &dyn Fn(u64) -> Value| json!({ "Entries": (10 * round..10 * round + 10).map(entry).collect::<Vec<_>>() });
    let mut large = |most| "x".repeat(rng.usize(most / 4..most));
    match load {
        Load::SendLarge => {
            sqs(
                "SendMessage",
                "large",
                json!({ "MessageBody": large(1_000_000) }),
            )
            .await
        }
        Load::FillDisk => {
            sqs(
                "SendMessage",
                "unread",
                json!({ "MessageBody": large(500_000) }),
            )
            .await
        }
        Load::PublishToSlowSubscribers => publish(api, "hooks", &[large(250_000)]).await,
        Load::ReceiveLargeSlowly => receive_slowly(api).await,
        Load::FillIndex => publish(api, "wide", &vec!["x".into(); 10]).await,
        Load::FillWithIds => {
            let entry = |it: u64| {
                let id = format!("{it:080}");
                json!({ "Id": id, "MessageBody": "x", "MessageGroupId": id, "MessageDeduplicationId": id })
            };
            sqs("SendMessageBatch", "ids.fifo", batch(&entry)).await
        }
        Load::DeadLetter => {
            api.receive("failing", 0).await?;
            api.receive("failing", 0).await?;
            sqs(
                "SendMessageBatch",
                "failing",
                batch(&|it| json!({ "Id": it.to_string(), "MessageBody": "x" })),
            )
            .await
        }
        Load::Redrive => redrive(api).await,
        Load::Burst => {
            // From 19 days ago, two hours after the round before.
            let time = UNIX_EPOCH.elapsed()?.as_secs() - 19 * 86_400 + round.min(220) * 7200;
            let events: Vec<_> = (0..200).map(|key| json!({ "k": key, "t": time })).collect();
            publish(api, "ticks", &[Value::from(events).to_string()]).await
        }
        Load::PollIdly => sqs("ReceiveMessage", "idle", json!({ "WaitTimeSeconds": 20 })).await,
        Load::Administer => administer(api, rng).await,
    }
}

async fn publish(api: &Api, topic: &str, messages: &[String]) -> Result<()> {
    let mut fields = vec![
        ("Action".into(), "PublishBatch".into()),
        ("TopicArn".into(), arn("sns", topic)),
    ];
    for (number, message) in (1..).zip(messages) {
        let name = |field| format!("PublishBatchRequestEntries.member.{number}.{field}");
        fields.extend([
            (name("Id"), number.to_string()),
            (name("Message"), message.clone()),
        ]);
    }
    let fields: Vec<(&str, &str)> = fields
        .iter()
        .map(|(name, value)| (&**name, &**value))
        .collect();
    api.sns(&fields).await
}

/// Leaves its answer unread for a second.
async fn receive_slowly(api: &Api) -> Result<()> {
    let request =
        json!({ "QueueUrl": "large", "MaxNumberOfMessages": 10, "VisibilityTimeout": 60 });
    let post = api
        .request(Method::POST, "/")
        .header("X-Amz-Target", "AmazonSQS.ReceiveMessage");
    let answer = post.json(&request).send().await?;
    if answer.status() == StatusCode::SERVICE_UNAVAILABLE {
        return Ok(());
    }
    sleep(Duration::from_secs(1)).await;
    let answer: Value = answer.error_for_status()?.json().await?;
    let handles = answer["Messages"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| it["ReceiptHandle"].as_str());
    let messages: Vec<_> = handles
        .map(|it| Received {
            body: String::new(),
            receipt: it.into(),
        })
        .collect();
    if !messages.is_empty() {
        api.delete("large", &messages).await?;
    }
    Ok(())
}

async fn redrive(api: &Api) -> Result<()> {
    let source = json!({ "SourceArn": arn("sqs", "failed") });
    let tasks = api
        .sqs("ListMessageMoveTasks", "failed", source.clone())
        .await?;
    if tasks["Results"][0]["Status"] != "RUNNING" {
        api.sqs("StartMessageMoveTask", "failed", source).await?;
    }
    Ok(())
}

async fn administer(api: &Api, rng: &mut Rng) -> Result<()> {
    const PAGES: [&str; 6] = [
        "/metrics",
        "/admin/overview",
        "/admin/jobs/counts",
        "/admin/queues/unread/messages",
        "/admin/queues/unread/export",
        "/admin/queues/stuck-0/messages",
    ];
    let page = PAGES[rng.usize(..PAGES.len())];
    let answer = api.request(Method::GET, page).send().await?;
    let status = answer.status();
    answer.bytes().await?;
    ensure!(
        status.is_success() || status == StatusCode::SERVICE_UNAVAILABLE,
        "{page}: {status}"
    );
    let queue = format!("passing-{}", rng.u64(..));
    api.sqs("CreateQueue", &queue, json!({})).await?;
    api.sqs("DeleteQueue", &queue, json!({})).await.map(drop)
}
