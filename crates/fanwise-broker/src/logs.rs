//! The logs of topics that have an archive or a reader.
//!
//! A log keeps a copy of each message in segments of its own. So it costs no memory for a message,
//! is read in order, and does not keep the queues' own copies on disk.

use std::collections::{BTreeMap, BTreeSet};

use fanwise_model::{Catalog, Id, LogStatus, Reader, Time};

use crate::layout::{Key, tag};
use crate::output::Commit;
use crate::records::{Record, RecordsWriter};
use crate::{Broker, ShardId, is_log_wanted};

const SEGMENT_BYTES: usize = 64 * 1024;

/// What trimming needs to know of a stored part of a log.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub end: u64,
    pub size: u64,
    pub last_arrival: Time,
}

#[derive(Default)]
struct Log {
    status: LogStatus,
    is_wanted: bool,
    open: RecordsWriter,
}

impl Log {
    fn close_segment(&mut self, topic: Id, commit: &mut Commit) {
        if self.open.count() > 0 {
            let value = self.open.finish();
            self.status.bytes += value.len() as u64;
            commit.put(Key::segment(topic, self.status.end), value);
        }
    }
}

/// What a publish needs to know of a topic's log.
#[derive(Clone, Copy)]
pub(crate) struct Feed {
    /// Where the log lies in a cluster.
    pub shard: ShardId,
    pub is_read_by_job: bool,
}

#[derive(Default)]
pub struct Logs {
    /// Every shard of a cluster knows of each log, but only one has its messages.
    logs: BTreeMap<Id, Log>,
    feeds: BTreeMap<Id, Feed>,
    changed: BTreeSet<Id>,
}

impl Logs {
    pub fn restore(&mut self, topic: Id, status: LogStatus, is_wanted: bool) {
        self.logs.insert(
            topic,
            Log {
                status,
                is_wanted,
                ..Log::default()
            },
        );
    }

    /// Sets a log's extent and stores it.
    pub fn reset(&mut self, topic: Id, status: LogStatus, is_wanted: bool) {
        self.restore(topic, status, is_wanted);
        self.changed.insert(topic);
    }

    pub fn set_wanted(&mut self, now: Time, topic: Id, is_wanted: bool) {
        if self.is_wanted(topic) == is_wanted {
            return;
        }
        let log = self.logs.entry(topic).or_default();
        log.is_wanted = is_wanted;
        log.status.complete_since = now;
        self.changed.insert(topic);
    }

    /// As it is stored, in steady time.
    pub fn status(&self, topic: Id) -> Option<LogStatus> {
        self.logs.get(&topic).map(|log| log.status)
    }

    pub fn is_wanted(&self, topic: Id) -> bool {
        self.logs.get(&topic).is_some_and(|log| log.is_wanted)
    }

    /// Call it whenever the archive or the readers of a topic may have changed.
    pub fn update_feed(&mut self, catalog: &Catalog, topic: Id) {
        let shard = ShardId::of_log(catalog, topic).filter(|_| is_log_wanted(catalog, topic));
        let feed = shard.map(|shard| Feed {
            shard,
            is_read_by_job: (catalog.readers_of(topic))
                .any(|it| it.key.starts_with(Reader::JOB_PREFIX)),
        });
        match feed {
            Some(feed) => self.feeds.insert(topic, feed),
            None => self.feeds.remove(&topic),
        };
    }

    pub(crate) fn feed(&self, topic: Id) -> Option<Feed> {
        self.feeds.get(&topic).copied()
    }

    pub(crate) fn append(&mut self, topic: Id, record: Record, commit: &mut Commit) {
        let Some(log) = self.logs.get_mut(&topic).filter(|log| log.is_wanted) else {
            return;
        };
        log.open.push(record);
        log.status.end += 1;
        if log.open.size() >= SEGMENT_BYTES {
            log.close_segment(topic, commit);
        }
        self.changed.insert(topic);
    }

    pub fn seal(&mut self, commit: &mut Commit) {
        for topic in std::mem::take(&mut self.changed) {
            let Some(log) = self.logs.get_mut(&topic) else {
                continue;
            };
            log.close_segment(topic, commit);
            let key = Key::new(tag::LOG).id(topic);
            if log.is_wanted || log.status.first < log.status.end {
                commit.put_packed(key, &log.status);
            } else {
                commit.delete(key);
                self.logs.remove(&topic);
            }
        }
    }
}

impl Broker {
    /// A log's extent, if the topic has one.
    pub fn log_status(&self, topic: Id) -> Option<LogStatus> {
        let (status, timeline) = (self.logs.status(topic)?, self.timeline());
        // What arrives after the clock was set back is whole too, though its stamps are earlier.
        let later = timeline
            .setbacks()
            .filter(|it| it.era > status.complete_since);
        let since = timeline.time_of_day(status.complete_since);
        Some(LogStatus {
            complete_since: later.map(|it| it.to).fold(since, Time::min),
            ..status
        })
    }

    /// The topics whose logs the open commit changes.
    pub fn changed_logs(&self) -> impl Iterator<Item = Id> {
        self.logs.changed.iter().copied()
    }

    /// Every log's topic and extent.
    pub fn all_logs(&self) -> impl Iterator<Item = (Id, LogStatus)> {
        let topics = self.logs.logs.keys();
        topics.filter_map(|topic| Some((*topic, self.log_status(*topic)?)))
    }

    /// Deletes the log's oldest segments, given in order.
    pub fn trim_log(&mut self, topic: Id, segments: &[Segment]) {
        let Some(Log { status, .. }) = self.logs.logs.get_mut(&topic) else {
            return;
        };
        for segment in segments {
            self.out.commit.delete(Key::segment(topic, segment.end));
            status.first = segment.end;
            status.bytes = status.bytes.saturating_sub(segment.size);
            status.complete_since = status
                .complete_since
                .max(segment.last_arrival.saturating_add(1));
            self.logs.changed.insert(topic);
        }
    }
}
