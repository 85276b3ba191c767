//! Reads the log of any input. Every offset and arrival time that a job handles is one that this module gives.
//!
//! Most logs hold one message for each that was sent. A Kafka input's log is *packed*: each message is a batch of
//! records, which have arrival times of their own. A batch has [`RECORDS_MAX`] offsets here, of which its records take
//! the last. So offsets have gaps, and the one after a batch's last record is where the next batch starts.

use std::ops::Range;
use std::time::Duration;

use fanwise_engine::{Engine, FromKafka, Logged};
use fanwise_kafka::batch::{self, Header, RECORDS_MAX};
use fanwise_model::{Error, Id, LogStatus, MessageRef, Time};
use fanwise_sql::Timestamp;

use super::kafka::{is_packed, load_position};
use crate::job::Job;
use crate::store::Keys;
use crate::time::{before, millis};

type Result<T> = std::result::Result<T, Error>;

/// How many offsets each of the log's messages has.
pub(super) fn scale(engine: &Engine, topic: Id) -> u64 {
    if is_packed(engine, topic) {
        RECORDS_MAX
    } else {
        1
    }
}

/// As [`Engine::read_log`].
pub(crate) async fn read(
    engine: &Engine,
    topic: Id,
    offsets: Range<u64>,
    bytes_max: usize,
) -> Result<Vec<Logged>> {
    if !is_packed(engine, topic) {
        return engine.read_log(topic, offsets, bytes_max).await;
    }
    let batches = engine
        .read_log(topic, batches_of(&offsets), bytes_max)
        .await?;
    unpack(topic, &batches, offsets)
}

/// The numbers of the batches that hold these offsets of a packed log.
pub(super) fn batches_of(offsets: &Range<u64>) -> Range<u64> {
    offsets.start / RECORDS_MAX..offsets.end.div_ceil(RECORDS_MAX)
}

/// Those records of the batches that have these offsets.
pub(super) fn unpack(topic: Id, batches: &[Logged], offsets: Range<u64>) -> Result<Vec<Logged>> {
    let count = batches
        .iter()
        .map(|it| header(it).map_or(0, |it| it.count as usize));
    let mut found = Vec::with_capacity(count.sum());
    for batch in batches {
        let header = header(batch)?;
        let mut offset = first_offset(batch.offset, &header);
        let unpacked = batch::unpack(&batch.message, |record| {
            if offsets.contains(&offset) {
                found.push(Logged {
                    offset,
                    id: MessageRef {
                        owner: topic,
                        number: 0,
                    },
                    arrived: record.arrival,
                    message: record.message,
                    era: batch.era,
                    kafka: Some(FromKafka {
                        topic: header.topic,
                        partition: record.partition,
                        offset: record.offset,
                        timestamp: record.timestamp,
                        flaw: record.flaw.map(|it| it.reason()),
                    }),
                });
            }
            offset += 1;
        });
        unpacked.ok_or_else(unreadable)?;
    }
    Ok(found)
}

fn header(batch: &Logged) -> Result<Header> {
    batch::header(&batch.message).ok_or_else(unreadable)
}

fn first_offset(number: u64, header: &Header) -> u64 {
    (number + 1) * RECORDS_MAX - header.count
}

fn unreadable() -> Error {
    Error::Invalid("a batch of Kafka records in the job's log cannot be understood".into())
}

/// What a batch says of itself.
#[derive(Clone, Copy)]
pub(super) struct Summary {
    pub number: u64,
    era: u64,
    header: Header,
}

impl Summary {
    pub fn of(batch: &Logged) -> Result<Self> {
        Ok(Self {
            number: batch.offset,
            era: batch.era,
            header: header(batch)?,
        })
    }

    fn ends_before(&self, era: u64, arrival: Time) -> bool {
        (self.era, self.header.last_arrival) < (era, arrival)
    }
}

/// Of the batch with this number or, if that was trimmed, of the first that is left.
async fn summary_from(job: &Job, topic: Id, mut number: u64) -> Result<Option<Summary>> {
    let feed = job.feed(topic);
    let known = feed.as_ref().and_then(|feed| {
        let summaries = feed.summaries.lock();
        summaries.iter().rfind(|it| it.number == number).copied()
    });
    if known.is_some() {
        return Ok(known);
    }
    let batch = loop {
        match job.engine().read_log(topic, number..number + 1, 0).await {
            Err(Error::LogTrimmed { first, .. }) => number = first,
            read => break read?.pop(),
        }
    };
    let summary = batch.as_ref().map(Summary::of).transpose()?;
    if let Some((feed, summary)) = feed.zip(summary) {
        feed.remember(summary);
    }
    Ok(summary)
}

/// How many records and about how many bytes a packed log has had before an offset. `None` at its end.
pub(crate) async fn packed_before(job: &Job, topic: Id, offset: u64) -> Result<Option<(u64, u64)>> {
    let number = match offset {
        0 => job.engine().log_status(topic).await?.first,
        _ => offset / RECORDS_MAX,
    };
    let found = summary_from(job, topic, number).await?;
    Ok(found.map(|Summary { number, header, .. }| {
        let within = offset.saturating_sub(first_offset(number, &header));
        (header.records_before + within, header.bytes_before)
    }))
}

/// As [`Engine::log_status`].
pub(crate) async fn status(job: &Job, topic: Id) -> crate::Result<LogStatus> {
    let engine = job.engine();
    let mut status = engine.log_status(topic).await?;
    if is_packed(engine, topic) {
        status.complete_since = match summary_from(job, topic, status.first).await? {
            Some(summary) => summary.header.complete_since,
            None => (load_position(engine, topic).await?.1.last_arrival)
                .map_or(status.complete_since, |it| it + 1),
        };
        (status.first, status.end) = (status.first * RECORDS_MAX, status.end * RECORDS_MAX);
    }
    Ok(status)
}

/// The offset from which the job's reader keeps the log.
pub(crate) async fn kept_from(engine: &Engine, keys: Keys, topic: Id) -> Result<u64> {
    let position = engine.beside_log(topic).mark(&keys.reader(topic)).await?;
    Ok(position.unwrap_or(0) * scale(engine, topic))
}

/// The era of the first message from an offset on or, if there is none, of the next to come.
pub(crate) async fn era_from(engine: &Engine, topic: Id, offset: u64) -> Result<u64> {
    let now = engine.beside_log(topic).frontier(&[topic]).await?;
    let first = now.logs.iter().fold(offset, |at, it| at.max(it.first));
    let message = engine.read_log(topic, first..first + 1, 0).await?.pop();
    let latest = now.setbacks.last().map_or(0, |it| it.era);
    Ok(message.map_or(latest, |it| it.era.min(latest)))
}

/// The reader's position that keeps the log from this offset on.
pub(crate) fn reader_position(engine: &Engine, topic: Id, offset: u64) -> u64 {
    offset / scale(engine, topic)
}

/// The first offset of an era that rows stamped `from` or later depend on, if the query looks back as far as `read_back`.
pub(crate) async fn seek(
    job: &Job,
    topic: Id,
    era: u64,
    from: Option<Timestamp>,
    read_back: Duration,
) -> crate::Result<u64> {
    let (engine, arrival) = (job.engine(), first_arrival(from, read_back));
    let start = seek_stored(job, topic, era, from, read_back).await?;
    if !is_packed(engine, topic) {
        return Ok(start);
    }
    let records = match read(engine, topic, start..start + RECORDS_MAX, 0).await {
        Err(Error::LogTrimmed { first, .. }) => return Ok(first * RECORDS_MAX),
        records => records?,
    };
    let last_before = records
        .iter()
        .rfind(|it| (it.era, it.arrived) < (era, arrival));
    Ok(last_before.map_or(start, |it| it.offset + 1))
}

fn first_arrival(from: Option<Timestamp>, read_back: Duration) -> Time {
    from.map_or(0, |it| millis(before(it, read_back)))
}

/// As [`seek`], but in a packed log it gives the start of the batch, which seldom takes a read.
pub(crate) async fn seek_stored(
    job: &Job,
    topic: Id,
    era: u64,
    from: Option<Timestamp>,
    read_back: Duration,
) -> crate::Result<u64> {
    let (engine, arrival) = (job.engine(), first_arrival(from, read_back));
    if !is_packed(engine, topic) {
        return Ok(engine.seek_log(topic, era, arrival).await?);
    }
    let LogStatus {
        first: mut low,
        end: mut high,
        ..
    } = engine.log_status(topic).await?;
    if let Some(feed) = job.feed(topic) {
        for known in feed.summaries.lock().iter() {
            match known.ends_before(era, arrival) {
                true => low = low.max(known.number + 1),
                false => high = high.min(known.number),
            }
        }
    }
    while low < high {
        let middle = low.midpoint(high);
        match summary_from(job, topic, middle).await? {
            Some(summary) if summary.ends_before(era, arrival) => low = middle + 1,
            _ => high = middle,
        }
    }
    Ok(low * RECORDS_MAX)
}

/// A packed log's last records, up to `count` of them. With `last`, they end at that offset.
pub(crate) async fn latest_packed(
    engine: &Engine,
    topic: Id,
    (count, bytes_max): (usize, usize),
    last: Option<u64>,
) -> Result<Vec<Logged>> {
    let (log, mut found, mut bytes) = (engine.log_status(topic).await?, Vec::new(), 0);
    let end = last.map_or(log.end * RECORDS_MAX, |it| it + 1);
    for number in (log.first..end.div_ceil(RECORDS_MAX)).rev() {
        let records = match read(
            engine,
            topic,
            number * RECORDS_MAX..end.min((number + 1) * RECORDS_MAX),
            0,
        )
        .await
        {
            Err(Error::LogTrimmed { .. }) => break,
            records => records?,
        };
        bytes += records.iter().map(|it| it.message.size()).sum::<usize>();
        found.extend(records.into_iter().rev());
        if found.len() >= count || bytes > bytes_max {
            break;
        }
    }
    found.truncate(count);
    found.reverse();
    Ok(found)
}
