//! A Kafka topic of rides: writing it, and reading it with a bare consumer, which is the yardstick for a job.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Options {
    /// The broker's port on 127.0.0.1
    #[arg(long)]
    port: u16,
    #[arg(long)]
    topic: String,
    #[arg(long)]
    partitions: i32,
    #[arg(long)]
    records: i64,
    /// Write the records, stamped a millisecond apart from this time in Unix milliseconds, instead of reading them
    #[arg(long, value_name = "MILLIS")]
    fill_from: Option<i64>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", format!("127.0.0.1:{}", options.port));
    match options.fill_from {
        Some(first) => fill(config, options, first),
        None => consume(config, options),
    }
}

fn fill(mut config: ClientConfig, options: &Options, first: i64) -> Result<()> {
    let producer: BaseProducer = config
        .set("compression.type", "lz4")
        .set("batch.size", "65536")
        .create()?;
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..options.records {
        let (city, cents, rider) = (random.u32(..100), random.u32(..10_000), random.u128(..));
        let key = format!("city-{city}");
        let value = format!(
            r#"{{"id":{number},"city":"{key}","fare":{}.{:02},"rider":"{rider:032x}","step":"finished","currency":"EUR"}}"#,
            cents / 100,
            cents % 100
        );
        let record = BaseRecord::to(&options.topic)
            .key(&key)
            .payload(&value)
            .timestamp(first + number);
        producer
            .send(record.partition(city as i32 % options.partitions))
            .map_err(|(error, _)| error)?;
        if number % 50_000 == 49_999 {
            producer.flush(TIMEOUT)?;
        }
    }
    Ok(producer.flush(TIMEOUT)?)
}

/// Prints the records a second, from the first connection on. It only adds up their lengths.
fn consume(mut config: ClientConfig, options: &Options) -> Result<()> {
    let began = Instant::now();
    // By default the client pauses for a second whenever its queue is full.
    config
        .set("group.id", "bench")
        .set("fetch.queue.backoff.ms", "5")
        .set("check.crcs", "true");
    let consumer: BaseConsumer = config.set("enable.auto.commit", "false").create()?;
    let mut partitions = TopicPartitionList::new();
    for partition in 0..options.partitions {
        partitions.add_partition_offset(&options.topic, partition, Offset::Offset(0))?;
    }
    consumer.assign(&partitions)?;
    let (mut records, mut bytes) = (0, 0);
    while records < options.records {
        match consumer.poll(TIMEOUT).context("no more records come")? {
            Ok(record) => {
                (records, bytes) = (records + 1, bytes + record.payload().map_or(0, <[u8]>::len))
            }
            // No group is needed, and the broker may deny it.
            Err(KafkaError::MessageConsumption(
                rdkafka::types::RDKafkaErrorCode::GroupAuthorizationFailed,
            )) => {}
            Err(error) => bail!(error),
        }
    }
    let rate = records as f64 / began.elapsed().as_secs_f64();
    println!(
        "{}",
        serde_json::json!({ "records_per_s": rate, "bytes": bytes })
    );
    Ok(())
}
