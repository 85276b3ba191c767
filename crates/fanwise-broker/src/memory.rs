//! What a broker's index takes in memory, in all and for each queue and topic.
//!
//! An entry counts at the most that it can come to take. So receives, dead letters and redrives never have to be
//! refused, and whatever was admitted can be loaded again.

use fanwise_model::Id;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use crate::{Broker, Prepared};

/// A waiting entry takes about 40 bytes. A lease adds about 100, and so does a move from another queue.
pub(crate) const ENTRY_BYTES: u64 = 256;
pub(crate) const DEDUP_ID_BYTES: u64 = 44;

/// Each group counts twice, since its entries may lie in a queue and its dead-letter queue at once.
pub(crate) fn group_bytes(groups: usize, name_bytes: usize) -> u64 {
    2 * (128 * groups + name_bytes) as u64
}

/// An amount of memory, by the topic or backlog that it counts against.
#[derive(Default)]
pub(crate) struct Holdings {
    by_holder: HashMap<Id, u64>,
    total: u64,
}

impl Holdings {
    pub fn add(&mut self, holder: Id, bytes: u64) {
        *self.by_holder.entry(holder).or_default() += bytes;
        self.total += bytes;
    }

    pub fn remove(&mut self, holder: Id, bytes: u64) {
        self.total -= bytes;
        if let Entry::Occupied(mut held) = self.by_holder.entry(holder) {
            *held.get_mut() -= bytes;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }

    pub fn holders(&self) -> impl Iterator<Item = Id> {
        self.by_holder.keys().copied()
    }

    fn of(&self, holder: Id) -> u64 {
        self.by_holder.get(&holder).copied().unwrap_or(0)
    }
}

impl Prepared {
    /// The most that accepting it adds to [`Broker::index_size`]. Nothing if it goes only to a log.
    pub fn index_size(&self) -> u64 {
        let entry = ENTRY_BYTES + group_bytes(1, self.group.len());
        self.targets.len() as u64 * entry + self.dedup.map_or(0, |_| DEDUP_ID_BYTES)
    }
}

impl Broker {
    /// The most memory that the present entries, groups, transfers, and deduplication and attempt ids can take.
    pub fn index_size(&self) -> u64 {
        let ids = self.attempts.memory.total + self.dedup.memory().total;
        self.backlog_bytes + ids + ENTRY_BYTES * self.outbox.transfers
    }

    /// One queue's or topic's part of [`Broker::index_size`].
    pub fn index_size_of(&self, id: Id) -> u64 {
        let Some(backlog) = self.queues.get(&id).map(|it| &it.backlog) else {
            return self.dedup.memory().of(id);
        };
        backlog.memory() + self.dedup.memory().of(backlog.id) + self.attempts.memory.of(backlog.id)
    }

    /// The number and bytes of the messages in a queue, or in a topic's log.
    pub fn contents_of(&self, id: Id) -> (u64, u64) {
        match self.queues.get(&id) {
            Some(state) => (state.backlog.len(), state.backlog.bytes()),
            None => (self.logs.status(id)).map_or((0, 0), |it| (it.end - it.first, it.bytes)),
        }
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = Id> {
        self.queues.keys().copied()
    }
}
