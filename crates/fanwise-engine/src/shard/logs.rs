//! Reading topics' logs. A topic has one while it has an archive or a reader.

use std::ops::{ControlFlow, Range};
use std::time::Duration;

use fanwise_broker::layout::{Key, last_number};
use fanwise_broker::records::Records;
use fanwise_broker::{Broker, Timeline};
use fanwise_model::{Error, Id, LogStatus, Message, MessageRef, Millis, Setback, Time};
use fanwise_store::Table;
use futures_util::stream::{FuturesUnordered, StreamExt};
use serde::{Deserialize, Serialize};

use super::Shard;
use super::delivery::decode;
use crate::Result;
use crate::lifecycle::Phase;

const STORE_TIME_EVERY: Duration = Duration::from_secs(600);

/// A message of a log. `(era, arrived, id.number)` is one order over the messages of all topics.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logged {
    pub offset: u64,
    pub id: MessageRef,
    pub arrived: Time,
    pub message: Message,
    /// As in [`Setback::era`].
    pub era: u64,
    /// Only a job fills it in, when it unpacks a Kafka input's log.
    #[serde(skip)]
    pub kafka: Option<FromKafka>,
}

/// The Kafka record that a message was made of.
#[derive(Clone, Copy, Debug)]
pub struct FromKafka {
    /// A hash of the topic's name.
    pub topic: u64,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    /// Why it holds no event.
    pub flaw: Option<&'static str>,
}

/// A durable tick of the clock.
///
/// Every message that arrived at or before `time` lies below its log's end. Every message at or beyond
/// an end arrives after `time` or in a later era, whatever happens to the server or the system clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frontier {
    pub time: Time,
    pub logs: Vec<LogStatus>,
    /// The system clock's steps back, oldest first.
    pub setbacks: Vec<Setback>,
}

fn status(broker: &Broker, topic: Id) -> Result<LogStatus> {
    broker.log_status(topic).ok_or(Error::NoSuchTopic)
}

impl Shard {
    pub async fn frontier(&self, topics: &[Id]) -> Result<Frontier> {
        let frontier = self.apply(|broker, now| {
            let logs = topics
                .iter()
                .map(|topic| status(broker, *topic))
                .collect::<Result<_>>()?;
            broker.request_commit();
            // More may still arrive in this millisecond.
            Ok(Frontier {
                time: broker.timeline().time_of_day(now) - 1,
                logs,
                setbacks: broker.timeline().setbacks().collect(),
            })
        });
        frontier.synced().await
    }

    /// Commits the time now and then, or the start after a crash would take an idle spell for a stop.
    pub async fn store_time(&self) {
        loop {
            tokio::time::sleep(STORE_TIME_EVERY).await;
            let _ = self.frontier(&[]).await;
        }
    }

    pub async fn log_status(&self, topic: Id) -> Result<LogStatus> {
        self.call(|broker, _| status(broker, topic)).await
    }

    /// Waits until one of these logs ends beyond the given offset. False if the shard closes first.
    pub async fn log_grown(&self, ends: &[(Id, u64)]) -> Result<bool> {
        loop {
            let mut changes = Vec::new();
            {
                let (mut core, _) = self.lock()?;
                for (topic, end) in ends {
                    if status(&core.broker, *topic)?.end > *end {
                        return Ok(true);
                    }
                    changes.push(core.log_changes.entry(*topic).or_default().subscribe());
                }
            }
            let changes = changes.iter_mut().map(|it| it.changed());
            let mut changes: FuturesUnordered<_> = changes.collect();
            tokio::select! {
                biased;
                Some(_) = changes.next() => {}
                () = self.0.lifecycle.reached(Phase::Closing) => return Ok(false),
            }
        }
    }

    pub async fn read_log(
        &self,
        topic: Id,
        offsets: Range<u64>,
        bytes_max: usize,
    ) -> Result<Vec<Logged>> {
        let mut found = self.read_steady(topic, offsets, bytes_max).await?;
        let (timeline, _) = self.timeline()?;
        let eras: Vec<u64> = timeline.setbacks().map(|it| it.era).collect();
        for it in &mut found {
            it.era = *eras.iter().rfind(|era| **era <= it.arrived).unwrap_or(&0);
            it.arrived = timeline.time_of_day(it.arrived);
        }
        Ok(found)
    }

    /// A copy of the broker's timeline, and the steady time.
    pub fn timeline(&self) -> Result<(Timeline, Time)> {
        let (core, now) = self.lock()?;
        Ok((core.broker.timeline().clone(), now))
    }

    /// Leaves the arrivals as they are stored, in steady time.
    async fn read_steady(
        &self,
        topic: Id,
        offsets: Range<u64>,
        bytes_max: usize,
    ) -> Result<Vec<Logged>> {
        let found = self
            .scan_messages(topic, offsets.clone(), bytes_max)
            .await?;
        if !found.is_empty() || offsets.is_empty() {
            return Ok(found);
        }
        // Not there: not yet synced, not yet published, trimmed, or lost.
        let (offset, end) = (offsets.start, self.log_status(topic).await?.end);
        let found = self.scan_messages(topic, offsets, bytes_max).await?;
        if !found.is_empty() || offset >= end {
            return Ok(found);
        }
        match self.log_status(topic).await?.first {
            first if offset < first => Err(Error::LogTrimmed { offset, first }),
            _ => Err(self.fail(format!(
                "the store has lost offset {offset} of log {}",
                topic.0
            ))),
        }
    }

    /// The first offset whose message arrived at or after `time`, in `era` or later, and is not past a retention of `keep`.
    pub async fn seek_log(&self, topic: Id, era: u64, time: Time, keep: Millis) -> Result<u64> {
        let (timeline, now) = self.timeline()?;
        let from = timeline.first_at(time, era);
        let is_before = |it: &Logged| it.arrived < from || timeline.expiry(it.arrived, keep) < now;
        let LogStatus {
            first: mut low,
            end: mut high,
            ..
        } = self.log_status(topic).await?;
        while low < high {
            let middle = low.midpoint(high);
            match self.read_steady(topic, middle..middle + 1, 0).await {
                Ok(found) if found.iter().any(is_before) => low = middle + 1,
                Ok(_) => high = middle,
                Err(Error::LogTrimmed { first, .. }) => low = first,
                Err(error) => return Err(error),
            }
        }
        Ok(low)
    }

    async fn scan_messages(
        &self,
        topic: Id,
        offsets: Range<u64>,
        bytes_max: usize,
    ) -> Result<Vec<Logged>> {
        let (mut next, mut bytes) = (offsets.start, 0);
        self.scan_segments(topic, offsets.start, move |segment, found| {
            let start = segment.end.checked_sub(segment.records.count() as u64)?;
            let mut wants_more = start <= next && next < offsets.end;
            while wants_more && next < segment.end {
                let record = segment.records.get((next - start) as usize)?;
                let id = MessageRef {
                    owner: topic,
                    number: record.number,
                };
                let message = decode(record.payload)?.1;
                found.push(Logged {
                    offset: next,
                    id,
                    arrived: record.arrived,
                    message,
                    era: 0,
                    kafka: None,
                });
                (next, bytes) = (next + 1, bytes + record.payload.len());
                wants_more = next < offsets.end && bytes < bytes_max;
            }
            Some(wants_more)
        })
        .await
    }

    /// Visits segments from the one that holds `offset`. `visit` says whether to go on, or gives
    /// `None` for a segment that it cannot understand.
    pub async fn scan_segments<T: Send + 'static>(
        &self,
        topic: Id,
        offset: u64,
        mut visit: impl FnMut(StoredSegment, &mut Vec<T>) -> Option<bool> + Send + 'static,
    ) -> Result<Vec<T>> {
        let (from, to) = (
            Key::segment(topic, offset.saturating_add(1)),
            Key::segment(topic, u64::MAX),
        );
        let scanned = self.read_store(move |store| {
            let (mut found, mut goes_on) = (Vec::new(), Some(true));
            store.scan(
                Table::Bodies,
                from.as_bytes(),
                Some(to.as_bytes()),
                &mut |key, value| {
                    goes_on =
                        last_number(key)
                            .zip(Records::parse(value))
                            .and_then(|(end, records)| {
                                visit(
                                    StoredSegment {
                                        end,
                                        size: value.len(),
                                        records,
                                    },
                                    &mut found,
                                )
                            });
                    if goes_on == Some(true) {
                        ControlFlow::Continue(())
                    } else {
                        ControlFlow::Break(())
                    }
                },
            )?;
            Ok(goes_on.map(|_| found))
        });
        scanned
            .await?
            .ok_or_else(|| self.fail(format!("a segment of log {} cannot be understood", topic.0)))
    }
}

pub(crate) struct StoredSegment<'a> {
    pub end: u64,
    pub size: usize,
    pub records: Records<'a>,
}
