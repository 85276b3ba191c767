//! Rebuilds a broker from the stored index, read once in key order.

use std::ops::Range;

use fanwise_model::{Catalog, Change, Id, LogStatus, Time};
use hashbrown::HashMap;
use serde::de::DeserializeOwned;

use crate::backlog::Backlog;
use crate::blocks::FIRST_CANDIDATE_MARK;
use crate::layout::{FORMAT_VERSION, PLACE_BITS, last_number, reachable, split_id, tag};
use crate::numbering::{block_after, id_after, number_after};
use crate::output::Output;
use crate::resources::{QueueRecord, is_log_wanted};
use crate::shard::Head;
use crate::{Broker, Secret, ShardId, ops};

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error(
        "the data has format version {0}, and this fanwise reads up to {FORMAT_VERSION}: upgrade it"
    )]
    NewerFormat(u32),
    #[error("the stored record with key {0:02x?} cannot be understood")]
    Record(Vec<u8>),
    #[error("the store holds records but has lost its head record")]
    NoHead,
}

pub struct Recovery {
    pub(crate) broker: Broker,
    pub(crate) catalog: Catalog,
    /// The time of day, until [`Recovery::resume`] makes it the steady time to go on from.
    clock: Time,
    /// The steady time of the last commit. [`Recovery::resume`] takes it.
    stopped: Option<Time>,
    pub(crate) last_commit: Option<u64>,
    /// The queue of each live backlog.
    owners: HashMap<Id, Id>,
}

/// A start may be split in two, each half with a [`Recovery`] of its own: one reads every key but these, and the other
/// every key up to their end. [`Broker::take_dedup_ids`] then joins them.
pub const DEDUP_KEYS: Range<[u8; 1]> = [tag::DEDUP]..[tag::DEDUP + 1];

impl Broker {
    pub fn take_dedup_ids(&mut self, other_half: Self) {
        self.dedup = other_half.dedup;
    }
}

impl Recovery {
    /// `secret` is used only if the store turns out to be empty.
    pub fn new(now: Time, secret: Secret) -> Self {
        let mut broker = Broker {
            secret,
            ..Broker::default()
        };
        // Number zero is left for a resource's own identity.
        broker.out.blocks.open = 1;
        Self {
            broker,
            catalog: Catalog::default(),
            clock: now,
            stopped: None,
            last_commit: None,
            owners: HashMap::new(),
        }
    }

    pub fn read(&mut self, key: &[u8], value: &[u8]) -> Result<(), Damage> {
        let understood = match key.split_first() {
            Some((&tag::HEAD, [])) => match postcard::from_bytes::<u32>(value) {
                Ok(version) if version > FORMAT_VERSION => {
                    return Err(Damage::NewerFormat(version));
                }
                _ => self.read_head(value),
            },
            _ if self.last_commit.is_none() => return Err(Damage::NoHead),
            Some((tag, rest)) => self.read_record(*tag, rest, value),
            None => None,
        };
        understood.ok_or_else(|| Damage::Record(key.to_vec()))
    }

    /// Also gives the steady time to go on from, which is never before the last commit's.
    pub fn finish(mut self) -> (Broker, Catalog, Time) {
        self.resume();
        let Self {
            mut broker,
            catalog,
            clock,
            last_commit,
            owners,
            ..
        } = self;
        broker.out.journal.open = last_commit.unwrap_or(0) + 1;
        broker.wants_commit = last_commit.is_none();
        broker.out.blocks.candidates.stored_first =
            broker.marks.remove(FIRST_CANDIDATE_MARK).unwrap_or(0);
        broker.dedup.finish_restoring();
        let next_position = broker.next_position;
        broker.backlog_bytes = broker
            .queues
            .values()
            .map(|state| state.backlog.memory())
            .sum();
        for queue in owners.into_values() {
            broker.alter(queue, |state, out| {
                state.backlog.finish_restoring(next_position, out)
            });
        }
        for backlog in broker.discarded.values_mut() {
            backlog.finish_restoring(next_position, &mut broker.out);
        }
        (broker, catalog, clock)
    }

    fn read_head(&mut self, value: &[u8]) -> Option<()> {
        let head: Head = packed(value)?;
        let next_number = head.next_block.saturating_mul(1 << PLACE_BITS);
        for number in [head.commit, head.clock, next_number, head.next_position] {
            reachable(number)?;
        }
        self.last_commit = Some(head.commit);
        self.stopped = Some(head.clock);
        self.broker.secret = head.secret;
        self.broker.out.blocks.open = head.next_block;
        self.broker.last_id = head.next_id.checked_sub(1)?;
        self.broker.next_position = head.next_position;
        Some(())
    }

    /// Accounts for the time since the last commit. It needs the marks, which hold the clock's steps.
    fn resume(&mut self) {
        let Some(stopped) = self.stopped.take() else {
            return;
        };
        let broker = &mut self.broker;
        let gap = self
            .clock
            .saturating_sub(broker.timeline().time_of_day(stopped));
        self.clock = broker.note_stop(stopped, gap);
        broker.out.blocks.open = block_after(broker.out.blocks.open, gap);
        broker.last_id = id_after(broker.last_id, gap);
        broker.next_position = number_after(broker.next_position, gap);
    }

    fn read_record(&mut self, tag: u8, rest: &[u8], value: &[u8]) -> Option<()> {
        if tag > tag::MARK {
            self.resume();
        }
        let Self {
            broker,
            catalog,
            owners,
            ..
        } = self;
        match tag {
            tag::TOPIC => catalog.apply(Change::PutTopic(json(value)?)),
            tag::QUEUE => {
                let record: QueueRecord = json(value)?;
                owners.insert(record.backlog, record.queue.meta.id);
                catalog.apply(Change::PutQueue((*record.queue).clone()));
                broker.add_queue(record);
            }
            tag::SUBSCRIPTION => catalog.apply(Change::PutSubscription(json(value)?)),
            tag::READER => catalog.apply(Change::PutReader(json(value)?)),
            tag::NOTE => catalog.apply(Change::PutNote(json(value)?)),
            tag::MOVE_TASK => broker.moves.insert(json(value)?),
            tag::MARK => {
                let (name, value) = (text(rest)?, packed(value)?);
                broker.out.timeline.restore(&name, value);
                broker.marks.insert(name, value);
            }
            tag::LOG => {
                let (topic, _) = split_id(rest)?;
                let status = packed::<LogStatus>(value).filter(|it| it.first <= it.end)?;
                for number in [status.end, status.bytes, status.complete_since] {
                    reachable(number)?;
                }
                broker
                    .logs
                    .restore(topic, status, is_log_wanted(catalog, topic));
                broker.logs.update_feed(catalog, topic);
            }
            tag::ATTEMPT => {
                let (backlog, attempt_id) = split_id(rest)?;
                let (expires, receipts) = packed(value)?;
                let attempt = (reachable(expires)?, receipts);
                broker
                    .attempts
                    .insert((backlog, text(attempt_id)?), attempt);
            }
            tag::DEDUP => {
                let exists =
                    |id: &Id| owners.contains_key(id) || catalog.topics.by_id(*id).is_some();
                broker
                    .dedup
                    .restore(self.clock, last_number(rest)?, value, exists)?;
            }
            tag::PAGE => {
                let (backlog, _) = backlog(broker, owners, split_id(rest)?.0);
                backlog.restore_page(last_number(rest)?, value)?;
            }
            tag::JOURNAL => {
                broker.out.journal.open = last_number(rest)?;
                broker.out.journal.note_record(value.len());
                ops::read(value, |id, position, op| {
                    let (backlog, out) = backlog(broker, owners, id);
                    backlog.replay(position, op, out);
                })?;
            }
            tag::TRANSFERS => {
                let to = ShardId::all().nth(usize::from(*rest.get(7)?))?;
                broker.restore_batch(to, last_number(rest)?, packed(value)?);
            }
            _ => return None,
        }
        Some(())
    }
}

/// A backlog that no queue owns was purged or deleted, and its clean-up goes on.
fn backlog<'a>(
    broker: &'a mut Broker,
    owners: &HashMap<Id, Id>,
    id: Id,
) -> (&'a mut Backlog, &'a mut Output) {
    let backlog = match owners
        .get(&id)
        .and_then(|queue| broker.queues.get_mut(queue))
    {
        Some(state) => &mut state.backlog,
        None => broker
            .discarded
            .entry(id)
            .or_insert_with(|| Backlog::new(id, id, true)),
    };
    (backlog, &mut broker.out)
}

pub(crate) fn json<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
    serde_json::from_slice(value).ok()
}

pub(crate) fn packed<T: DeserializeOwned>(value: &[u8]) -> Option<T> {
    postcard::from_bytes(value).ok()
}

fn text(bytes: &[u8]) -> Option<String> {
    String::from_utf8(bytes.to_vec()).ok()
}
