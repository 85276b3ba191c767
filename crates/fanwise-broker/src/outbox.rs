//! Messages on their way to another shard of a cluster. A single server has none.
//!
//! Each is a *transfer*. It is stored by the commit that makes it, and keeps its message stored as a queue's entry would.
//! Transfers travel in numbered batches, and the receiver takes each sender's batches in order and once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fanwise_model::{Entry, Id, Meta, Time, Topic};
use serde::{Deserialize, Serialize};

use crate::journal::SHARD_RECORDS_MAX;
use crate::layout::{Key, PLACE_BITS, tag};
use crate::output::Commit;
use crate::records::Record;
use crate::{Broker, Prepared, SLICE, ShardId, Target};

/// A batch is closed, and a call to its receiver takes no further one, once its messages have this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// With this many batches' worth waiting for one shard, a later message would be noticeably held up.
const BACKED_UP_BATCHES: usize = 4;

/// A cluster's catalog gives out the ids below this. Each shard names its backlogs from here on.
pub const FIRST_LOCAL_ID: u32 = 1 << 31;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Transfer {
    /// The message's number on the sending shard.
    pub number: u64,
    pub action: TransferAction,
}

/// What the receiver does with a message.
///
/// Each `u32` is how often the queue had been purged when the message left. A later purge drops the message.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TransferAction {
    Enqueue {
        targets: Vec<(Target, u32)>,
        deduplicates: bool,
    },
    Adopt(Box<Adoption>),
    Log(Id),
    Publish(Id),
}

impl TransferAction {
    /// For a dead letter or a moved message, the queue that it goes to.
    pub fn moves_to(&self) -> Option<Id> {
        match self {
            Self::Adopt(adoption) => Some(adoption.queue.0),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Adoption {
    pub(crate) queue: (Id, u32),
    pub(crate) entry: Entry,
    pub(crate) dead_letter_source: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TransferBatch {
    pub transfers: Vec<Transfer>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct Outbox {
    /// This broker's shard, if it is part of a cluster.
    pub here: Option<ShardId>,
    /// By receiver and number.
    batches: BTreeMap<(ShardId, u64), TransferBatch>,
    /// The batches that are still being filled, and are not yet in the open commit.
    open: BTreeMap<ShardId, u64>,
    pub transfers: u64,
    /// Of the batches for each shard.
    bytes: [usize; ShardId::COUNT],
}

/// The mark that holds the last batch taken from a shard.
pub(crate) fn taken_mark(from: ShardId) -> String {
    format!("parcels/{}", from.0)
}

pub(crate) fn key(to: ShardId, number: u64) -> Key {
    Key::new(tag::TRANSFERS).number(to.0.into()).number(number)
}

impl Outbox {
    /// The other shard that must hold this group, if it is not this one.
    pub fn elsewhere(&self, queue: &Meta, group: &str) -> Option<ShardId> {
        let here = self.here?;
        ShardId::holding(queue, group).filter(|shard| *shard != here)
    }

    /// The number of each message that waits here.
    pub fn numbers(&self) -> impl Iterator<Item = u64> {
        self.batches
            .values()
            .flat_map(|it| &it.transfers)
            .map(|it| it.number)
    }

    /// Whether work that nobody paces should wait before it adds more.
    pub fn is_backed_up(&self) -> bool {
        (self.bytes.iter()).any(|it| *it >= BACKED_UP_BATCHES * BATCH_BYTES)
    }

    pub fn is_filling(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn seal(&mut self, commit: &mut Commit) {
        while let Some(&to) = self.open.keys().next() {
            self.close(to, commit);
        }
    }

    fn close(&mut self, to: ShardId, commit: &mut Commit) {
        if let Some(number) = self.open.remove(&to) {
            commit.put_packed(key(to, number), &self.batches[&(to, number)]);
        }
    }

    fn bound_for(&self, to: ShardId) -> impl DoubleEndedIterator<Item = (u64, &TransferBatch)> {
        let batches = self.batches.range((to, 0)..=(to, u64::MAX));
        batches.map(|((_, number), batch)| (*number, batch))
    }
}

/// Sending.
impl Broker {
    /// Makes this broker a shard of a cluster. Call it after each recovery, before anything else.
    pub fn become_shard(&mut self, shard: ShardId) {
        self.outbox.here = Some(shard);
        self.limit_journal(SHARD_RECORDS_MAX);
        let first = shard.first_number();
        self.out.blocks.open = self.out.blocks.open.max(first >> PLACE_BITS);
        self.next_position = self.next_position.max(first + 1);
        self.last_id = self.last_id.max(FIRST_LOCAL_ID);
    }

    /// Whether all its numbers are such as shard 0 gives out. Those of a merged store are not.
    pub fn fits_first_shard(&self) -> bool {
        ShardId::of(self.next_position) == ShardId::FIRST
    }

    /// Publishes each message, or leaves that to the shard that accepts its group.
    pub fn publish_anywhere(&mut self, now: Time, topic: &Topic, messages: &[Prepared]) {
        for message in messages {
            let to = ShardId::accepting(&topic.meta, &message.group);
            if self.outbox.here.is_none_or(|here| here == to) {
                self.publish(now, topic, std::slice::from_ref(message));
            } else {
                let payload = &message.payload;
                let number = self.out.add(now, payload);
                self.transfer(
                    to,
                    number,
                    payload.len(),
                    TransferAction::Publish(topic.meta.id),
                );
            }
        }
    }

    /// The other shards that a publish of these messages goes on to.
    pub fn shards_reached(&self, topic: Id, messages: &[Prepared]) -> BTreeSet<ShardId> {
        let queues = messages.iter().flat_map(|message| {
            (message.targets.iter()).filter_map(move |it| self.target_elsewhere(it, message))
        });
        queues.chain(self.log_elsewhere(topic)).collect()
    }

    /// The other shard that has the topic's log, if it is not this one.
    pub(crate) fn log_elsewhere(&self, topic: Id) -> Option<ShardId> {
        let here = self.outbox.here?;
        Some(self.logs.feed(topic)?.shard).filter(|it| *it != here)
    }

    /// Each shard that a batch is bound for, with the number of the last such.
    pub fn last_batches(&self) -> Vec<(ShardId, u64)> {
        if self.outbox.batches.is_empty() {
            return Vec::new();
        }
        let last = |to| Some((to, self.outbox.bound_for(to).next_back()?.0));
        ShardId::all().filter_map(last).collect()
    }

    /// The oldest batches for a shard. They may be sent once the open commit is synced.
    pub fn next_batches(&mut self, to: ShardId) -> Vec<(u64, TransferBatch)> {
        self.outbox.close(to, &mut self.out.commit);
        let mut bytes = 0;
        let fits = |(_, batch): &(u64, &TransferBatch)| {
            let had_room = bytes < BATCH_BYTES;
            bytes += batch.bytes;
            had_room
        };
        let batches = self.outbox.bound_for(to).take_while(fits);
        batches.map(|(number, it)| (number, it.clone())).collect()
    }

    /// Forgets the batches that a shard has taken, up to this one.
    pub fn forget_batches(&mut self, to: ShardId, last: u64) {
        let taken = self
            .outbox
            .batches
            .extract_if((to, 0)..=(to, last), |_, _| true);
        for ((_, number), batch) in taken {
            self.out.commit.delete(key(to, number));
            self.outbox.transfers -= batch.transfers.len() as u64;
            self.outbox.bytes[to.index()] -= batch.bytes;
            batch
                .transfers
                .iter()
                .for_each(|transfer| self.out.release(transfer.number));
        }
    }

    pub fn transfers_waiting(&self) -> u64 {
        self.outbox.transfers
    }

    pub(crate) fn transfer(
        &mut self,
        to: ShardId,
        number: u64,
        bytes: usize,
        action: TransferAction,
    ) {
        let open = *self.outbox.open.entry(to).or_insert_with(|| {
            self.next_position += 1;
            self.next_position
        });
        let batch = self.outbox.batches.entry((to, open)).or_default();
        batch.transfers.push(Transfer { number, action });
        // Each transfer has a cost of its own, so that empty messages fill a batch too.
        let bytes = bytes + BATCH_BYTES / SLICE;
        batch.bytes += bytes;
        self.outbox.bytes[to.index()] += bytes;
        self.outbox.transfers += 1;
        self.out.blocks.retain(number);
        if batch.bytes >= BATCH_BYTES {
            self.outbox.close(to, &mut self.out.commit);
        }
    }

    /// Sends a message to those of its targets that lie elsewhere, once to each shard.
    pub(crate) fn transfer_copies(&mut self, number: u64, message: &Prepared) {
        let mut by_shard: BTreeMap<ShardId, Vec<_>> = BTreeMap::new();
        for target in &message.targets {
            if let Some(to) = self.target_elsewhere(target, message) {
                let purges = self.queues[&target.queue].queue.purges;
                by_shard.entry(to).or_default().push((*target, purges));
            }
        }
        for (to, targets) in by_shard {
            let deduplicates = message.dedup.is_some();
            let action = TransferAction::Enqueue {
                targets,
                deduplicates,
            };
            self.transfer(to, number, message.payload.len(), action);
        }
    }

    pub(crate) fn target_elsewhere(&self, target: &Target, message: &Prepared) -> Option<ShardId> {
        self.outbox.here?;
        let group = if target.keeps_group {
            &message.group
        } else {
            ""
        };
        self.outbox
            .elsewhere(&self.queues[&target.queue].queue.meta, group)
    }

    pub(crate) fn restore_batch(&mut self, to: ShardId, number: u64, mut batch: TransferBatch) {
        batch
            .transfers
            .iter()
            .for_each(|transfer| self.out.blocks.retain(transfer.number));
        self.outbox.transfers += batch.transfers.len() as u64;
        // A stored size is only trusted so far that no sum overflows.
        batch.bytes = batch.bytes.min(BACKED_UP_BATCHES * BATCH_BYTES);
        self.outbox.bytes[to.index()] += batch.bytes;
        self.outbox.batches.insert((to, number), batch);
    }
}

/// Receiving. The caller has brought the catalog as far as the sender's.
impl Broker {
    /// Has a merged store stand in for the shard that one of its own batches is bound for, or with `None` stop that.
    pub fn act_as(&mut self, shard: Option<ShardId>) {
        self.outbox.here = shard;
        self.set_mark(&taken_mark(ShardId::FIRST), None);
    }

    /// Notes a batch as taken. Returns false if it was before.
    pub fn take_batch(&mut self, from: ShardId, number: u64) -> bool {
        let mark = taken_mark(from);
        let is_new = self.mark(&mark) < Some(number);
        if is_new {
            self.set_mark(&mark, Some(number));
        }
        is_new
    }

    pub fn take_copies(&mut self, now: Time, mut message: Prepared, targets: &[(Target, u32)]) {
        let awaited = targets
            .iter()
            .filter(|(target, purges)| self.still_awaits(target.queue, *purges));
        message.targets = awaited.map(|(target, _)| *target).collect();
        self.dedup.advance(now);
        self.fan_out(now, &message, false, &mut <_>::default());
    }

    pub fn take_adoption(&mut self, now: Time, adoption: Adoption, payload: &[u8]) {
        let Adoption {
            queue: (queue, purges),
            mut entry,
            dead_letter_source,
        } = adoption;
        if self.still_awaits(queue, purges) {
            let steady = |time| self.timeline().last_at(time).clamp(1, now);
            (entry.enqueued, entry.first_received) =
                (steady(entry.enqueued), entry.first_received.map(steady));
            entry.number = self.out.add(now, payload);
            self.out.blocks.retain(entry.number);
            self.adopt(now, queue, &entry, dead_letter_source);
        }
    }

    /// The message keeps its number. It arrives now, so that a log's arrivals never go back.
    pub fn take_logged(&mut self, now: Time, topic: Id, number: u64, payload: &[u8]) {
        let record = Record {
            number,
            arrived: now,
            payload,
        };
        self.logs.append(topic, record, &mut self.out.commit);
    }

    /// False if the queue was purged or deleted while a message was on its way.
    fn still_awaits(&mut self, queue: Id, purges: u32) -> bool {
        let Some(state) = self.queues.get_mut(&queue) else {
            return false;
        };
        let is_purged = state.queue.purges > purges;
        state.counters.purged += u64::from(is_purged);
        !is_purged
    }
}
