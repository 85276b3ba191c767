//! Depths and counts. Depths are exact; counters start at zero with the server.

use std::ops::AddAssign;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Entry, Time};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Depth {
    /// Includes those that wait behind a FIFO group's first message.
    pub visible: u64,
    pub in_flight: u64,
    pub delayed: u64,
    pub bytes: u64,
}

impl AddAssign for Depth {
    fn add_assign(&mut self, other: Self) {
        self.visible += other.visible;
        self.in_flight += other.in_flight;
        self.delayed += other.delayed;
        self.bytes += other.bytes;
    }
}

impl Depth {
    pub fn total(&self) -> u64 {
        self.visible + self.in_flight + self.delayed
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueCounters {
    pub enqueued: u64,
    pub received: u64,
    pub deleted: u64,
    pub deduplicated: u64,
    pub expired: u64,
    pub purged: u64,
    pub dead_lettered: u64,
    /// Given up on, with no dead-letter queue to take them.
    pub abandoned: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueStats {
    pub depth: Depth,
    /// Groups that hold a message. Messages without a group count as one.
    pub groups: u64,
    /// FIFO groups whose first message is hidden.
    pub blocked_groups: u64,
    pub oldest_enqueued: Option<Time>,
    pub counters: QueueCounters,
}

/// Adds another shard's part of the same queue.
impl AddAssign for QueueStats {
    fn add_assign(&mut self, other: Self) {
        self.depth += other.depth;
        self.groups += other.groups;
        self.blocked_groups += other.blocked_groups;
        self.oldest_enqueued = self
            .oldest_enqueued
            .into_iter()
            .chain(other.oldest_enqueued)
            .min();
        let (sum, part) = (&mut self.counters, other.counters);
        sum.enqueued += part.enqueued;
        sum.received += part.received;
        sum.deleted += part.deleted;
        sum.deduplicated += part.deduplicated;
        sum.expired += part.expired;
        sum.purged += part.purged;
        sum.dead_lettered += part.dead_lettered;
        sum.abandoned += part.abandoned;
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicCounters {
    pub published: u64,
    pub deduplicated: u64,
    /// Messages that no subscription took and no job reads.
    pub unmatched: u64,
    /// Copies lost because neither a subscription's queue nor its dead-letter queue could take them.
    pub undeliverable: u64,
}

impl AddAssign for TopicCounters {
    fn add_assign(&mut self, other: Self) {
        self.published += other.published;
        self.deduplicated += other.deduplicated;
        self.unmatched += other.unmatched;
        self.undeliverable += other.undeliverable;
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupStatus {
    pub name: Arc<str>,
    pub depth: Depth,
    /// In a FIFO queue, the first message, which blocks the group while it is hidden.
    pub head: Option<Entry>,
}

/// The extent of a topic's log. Offsets count messages from the log's beginning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogStatus {
    pub first: u64,
    pub end: u64,
    pub bytes: u64,
    /// The log holds every message that arrived at or after this time.
    pub complete_since: Time,
}

/// A step back of the system clock. Stamps rise within each *era*, which is the time between two such steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setback {
    /// Names the era that it begins. Later eras have greater numbers, and the first has zero.
    pub era: u64,
    /// The time of day at which the era before ended.
    pub from: Time,
    /// The time of day at which this era began.
    pub to: Time,
}
