//! The messages that a query is tried on: the latest of each input.

use std::collections::VecDeque;

use fanwise_engine::{Delivery, Logged};
use fanwise_jobs::Trial;
use fanwise_model::{Error, Id, Message, Queue};
use http::StatusCode;

use super::Destination;
use super::is_public;
use super::tail::LIMIT_MAX;
use crate::Admin;
use crate::api::{Refusal, SampleBound, Tail};
use crate::reply::Result;
use crate::watches::TRIAL_LEASE;

const BYTES_MAX: usize = 16 << 20;
/// How many messages are read at once from a log, on the way back from its end.
const STEP: u64 = 32;

/// In order of arrival.
#[derive(Default)]
pub struct Sample {
    pub messages: VecDeque<Logged>,
    /// Why earlier messages were left out, if any were.
    pub bound: Option<SampleBound>,
}

impl Sample {
    /// Drops the earliest messages until it is within its limits.
    fn keep_latest(&mut self) {
        self.messages.make_contiguous().sort_by_key(|it| it.arrived);
        let mut bytes: usize = self.messages.iter().map(|it| it.message.size()).sum();
        while let Some(bound) = bound_passed(self.messages.len(), bytes) {
            self.bound = Some(bound);
            bytes -= self.messages.pop_front().map_or(0, |it| it.message.size());
        }
    }
}

fn bound_passed(count: usize, bytes: usize) -> Option<SampleBound> {
    let by_size = (bytes > BYTES_MAX).then_some(SampleBound::Size);
    by_size.or((count > LIMIT_MAX).then_some(SampleBound::Count))
}

impl Admin {
    /// The topic with this name, or else the queue.
    pub(super) fn find_input(&self, name: &str) -> Result<Destination> {
        let is_missing = |it: &Refusal| it.status == StatusCode::NOT_FOUND;
        match (self.find_topic(name), self.find_queue(name)) {
            (Ok(topic), _) => Ok(Destination::Topic(topic)),
            (Err(refusal), _) | (_, Err(refusal)) if !is_missing(&refusal) => Err(refusal),
            (_, Ok(queue)) => Ok(Destination::Queue(queue)),
            _ => {
                let hint = self
                    .nearest_name(name)
                    .map(|it| format!("; did you mean [{it}]?"));
                let hint = hint.unwrap_or_default();
                Err(Refusal::not_found(format!(
                    "there is no topic or queue named {name:?}{hint}"
                )))
            }
        }
    }

    fn nearest_name(&self, written: &str) -> Option<String> {
        let stem = |name: &str| {
            String::from_iter(name.trim_end_matches(".fifo").chars().take(64)).to_lowercase()
        };
        let names = self.engine.lookup(|catalog| {
            let topics = catalog.topics.iter().map(|it| &it.meta);
            let all = topics.chain(catalog.queues.iter().map(|it| &it.meta));
            Vec::from_iter(all.filter(|it| is_public(it)).map(|it| it.name.clone()))
        });
        let written = stem(written);
        let scored = names
            .into_iter()
            .map(|it| (strsim::osa_distance(&written, &stem(&it)), it));
        let (distance, name) = scored.min()?;
        (distance <= written.len().div_ceil(3)).then_some(name)
    }

    /// With `last`, the sample ends with the message at that offset.
    pub(super) async fn sample_topic(&self, topic: Id, last: Option<u64>) -> Result<Sample> {
        let limits = (LIMIT_MAX + 1, BYTES_MAX);
        if let Some(records) = Trial::kafka_sample(&self.engine, topic, limits, last).await? {
            let mut sample = Sample {
                messages: records.into(),
                bound: None,
            };
            sample.keep_latest();
            return Ok(sample);
        }
        self.watches.watch_topic(topic, TRIAL_LEASE).await?;
        let log = self.engine.log_status(topic).await?;
        let (mut end, mut sample, mut bytes) =
            (last.map_or(log.end, |it| it + 1), Sample::default(), 0);
        while end > log.first {
            let start = end.saturating_sub(STEP).max(log.first);
            let read = match self.engine.read_log(topic, start..end, usize::MAX).await {
                Err(Error::LogTrimmed { .. }) => break,
                read => read?,
            };
            for logged in read.into_iter().rev() {
                bytes += logged.message.size();
                sample.bound = bound_passed(sample.messages.len() + 1, bytes);
                if sample.bound.is_some() {
                    return Ok(sample);
                }
                sample.messages.push_front(logged);
            }
            end = start;
        }
        Ok(sample)
    }

    pub(super) async fn sample_queue(&self, queue: &Queue) -> Result<Sample> {
        self.watches.watch_queue(queue.meta.id, TRIAL_LEASE)?;
        let (id, mut sample, mut read) = (queue.meta.id, Sample::default(), 0);
        let depth = self.engine.queue_stats(id).await?.depth;
        let fitting = BYTES_MAX / (depth.bytes / depth.total().max(1)).max(1) as usize;
        // In a cluster, the latest may all lie on any one shard. One more shows whether any are left out.
        let wanted = (fitting.min(LIMIT_MAX) + 1) * self.engine.next_positions(id).await?.len();
        let mut request = Tail {
            cursor: None,
            last: wanted as u64,
            limit: Some(LIMIT_MAX),
        };
        let as_logged = |Delivery { entry, message, .. }| Logged {
            offset: entry.receipt.position,
            id: entry.id,
            arrived: entry.enqueued,
            era: 0,
            kafka: None,
            message: Message {
                group: entry.group.as_deref().map(Into::into),
                ..message
            },
        };
        loop {
            let page = self.follow_queue(queue, &request).await?;
            (read, request.cursor) = (read + page.messages.len(), Some(page.cursor()));
            sample
                .messages
                .extend(page.messages.into_iter().map(as_logged));
            sample.keep_latest();
            if !page.has_more || read >= wanted {
                return Ok(sample);
            }
        }
    }
}
