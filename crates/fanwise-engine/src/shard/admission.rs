//! Decides whether there is room for new messages: on the disk, in the index, and within quotas.
//!
//! The holder that is weighed against its share is the topic or queue together with every queue that the messages
//! reach. So a topic with many stuck queues is refused as early as a single stuck queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanwise_account::{Account, Level, Load, Quotas, Reason};
use fanwise_broker::{Broker, Prepared, ShardId, Target};
use fanwise_model::{Catalog, Error, Id, Meta};
use fanwise_store::Room;
use serde::{Deserialize, Serialize};

use super::Shard;
use crate::Result;

/// What may wait for one commit.
const UNSEALED_BYTES_MAX: u64 = 256 << 20;

/// What the store keeps of a message besides its body and attributes.
const STORED_BYTES: u64 = 128;

/// Messages for one topic, or without one for queues.
pub(super) type Batch<'a> = (Option<&'a Meta>, &'a [Prepared]);

/// What one call would add.
#[derive(Clone, Copy)]
pub(super) struct Intake<'a> {
    pub batches: &'a [Batch<'a>],
    /// Whether, in a cluster, some of it may go on to another shard.
    pub may_transfer: bool,
    /// Dead letters and redrives do.
    pub ignores_quotas: bool,
    /// Whether it is a job's rows, which the job must write before its log can go.
    pub is_output: bool,
}

impl<'a> Intake<'a> {
    pub fn new(batches: &'a [Batch<'a>]) -> Self {
        Self {
            batches,
            may_transfer: false,
            ignores_quotas: false,
            is_output: false,
        }
    }

    fn messages(self) -> impl Iterator<Item = &'a Prepared> {
        self.batches.iter().flat_map(|(_, messages)| *messages)
    }

    fn queues(self) -> impl Iterator<Item = Id> {
        self.messages()
            .flat_map(|it| &it.targets)
            .map(|it| it.queue)
    }

    /// The topics, for their logs, and the queues.
    fn reached(self) -> impl Iterator<Item = Id> {
        let topics = self.batches.iter().filter_map(|(topic, _)| *topic);
        topics.map(|it| it.id).chain(self.queues())
    }

    /// Each of those once.
    fn holders(self) -> Vec<Id> {
        let mut holders: Vec<Id> = self.reached().collect();
        holders.sort_unstable();
        holders.dedup();
        holders
    }
}

/// A shard's answer when a node measures the cluster's depths.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Measurement {
    /// Of each queue or log that was asked about.
    pub loads: Vec<Load>,
    /// The queues that have used their share of this node's memory.
    pub past_index_share: Vec<Id>,
    /// The queues and logs that have used their share of this shard's database.
    pub past_storage_share: Vec<Id>,
}

fn name_of(catalog: &Catalog, id: Id) -> String {
    let topic = catalog.topics.by_id(id);
    match (catalog.queues.by_id(id), topic) {
        (Some(queue), _) => format!("the queue {}", queue.meta.name),
        (_, Some(topic)) => format!("the topic {}", topic.meta.name),
        _ => "a deleted queue".into(),
    }
}

pub(crate) fn load_of(broker: &Broker, id: Id) -> Load {
    let (messages, bytes) = broker.contents_of(id);
    Load { messages, bytes }
}

/// What a queue or log takes of a store that is this full.
fn stored_bytes(broker: &Broker, id: Id, level: Level) -> u64 {
    let (messages, bytes) = broker.contents_of(id);
    (bytes + STORED_BYTES * messages).min(level.used)
}

/// Whether the copy goes to its subscription's dead-letter queue.
fn is_dead_letter(catalog: &Catalog, target: &Target, queue: &Meta) -> bool {
    let subscription = target
        .subscription
        .and_then(|id| catalog.subscriptions.by_id(id));
    subscription.is_some_and(|it| it.queue != queue.key)
}

impl Shard {
    pub fn account(&self) -> &Arc<Account> {
        &self.0.limits.account
    }

    /// Refuses messages for which there is no room. Otherwise their memory is reserved, and they must be accepted.
    pub(super) fn admit(&self, catalog: &Catalog, broker: &Broker, intake: Intake) -> Result<()> {
        let (index_size, loads) = self.check(catalog, broker, intake)?;
        self.0.index.lock().set(index_size);
        if self.0.id.is_some() {
            loads
                .into_iter()
                .for_each(|(id, load)| self.account().depths.add(id, load));
        }
        Ok(())
    }

    /// Gives the index's size with the messages, and what they add to the queues and logs if any quota depends on that.
    pub(super) fn check(
        &self,
        catalog: &Catalog,
        broker: &Broker,
        intake: Intake,
    ) -> Result<(u64, BTreeMap<Id, Load>)> {
        let quotas = self.account().quotas();
        let loads = match quotas.bound_storage() && !intake.ignores_quotas {
            true => self.check_quotas(catalog, broker, intake, &quotas)?,
            false => BTreeMap::new(),
        };
        self.check_storage(catalog, broker, intake)?;
        let index_size = self.check_index(catalog, broker, intake)?;
        if intake.may_transfer && self.0.id.is_some() {
            self.check_other_shards(catalog, intake)?;
        }
        broker.check_room(intake.messages())?;
        Ok((index_size, loads))
    }

    /// For messages that another shard has accepted, which wait there while this one is full.
    ///
    /// No consumer can drain them there, and they take storage all the same. So a full store holds up only a move, which
    /// may be of a whole backlog, and only until the queues that it goes to are drained.
    pub(super) fn admit_transfers(
        &self,
        broker: &Broker,
        takes_index_memory: bool,
        mut moved_to: impl Iterator<Item = Id>,
    ) -> Result<()> {
        if takes_index_memory && self.index_level(broker).free() == 0 {
            return Err(self.past_share(Reason::IndexMemory, "a queue"));
        }
        if self.0.store.is_nearly_full() && moved_to.any(|id| load_of(broker, id).messages > 0) {
            return Err(storage_is_full(self.account()));
        }
        self.check_write_rate(broker)
    }

    /// By their last measurement.
    fn check_other_shards(&self, catalog: &Catalog, intake: Intake) -> Result<()> {
        let depths = &self.account().depths;
        match depths.first_past_share(intake.reached()) {
            Some((id, reason)) => Err(self.past_share(reason, &name_of(catalog, id))),
            None => Ok(()),
        }
    }

    fn past_share(&self, reason: Reason, holder: &str) -> Error {
        past_share(self.account(), reason, holder)
    }

    /// The node's index, with this shard's part up to date.
    fn index_level(&self, broker: &Broker) -> Level {
        let (own, level) = (self.0.index.lock(), self.account().index.level());
        Level {
            used: level.used.saturating_sub(own.amount()) + broker.index_size(),
            ..level
        }
    }

    fn check_index(&self, catalog: &Catalog, broker: &Broker, intake: Intake) -> Result<u64> {
        let more: u64 = intake.messages().map(Prepared::index_size).sum();
        let level = self.index_level(broker);
        let mut refused = None;
        // What goes only to a log takes none, and moving a queue's messages into one is how a job frees that memory.
        if more > 0 && !level.admits_anyone(more) {
            let holders = intake.holders();
            let held = holders.iter().map(|id| broker.index_size_of(*id)).sum();
            if !level.admits(held, more) {
                refused = holders
                    .into_iter()
                    .max_by_key(|id| broker.index_size_of(*id));
            }
        }
        match refused {
            Some(id) => Err(self.past_share(Reason::IndexMemory, &name_of(catalog, id))),
            None => Ok(broker.index_size() + more),
        }
    }

    fn check_storage(&self, catalog: &Catalog, broker: &Broker, intake: Intake) -> Result<()> {
        let Some(room) = self.0.store.room() else {
            return match self.0.store.is_nearly_full() {
                true => Err(storage_is_full(self.account())),
                false => self.check_write_rate(broker),
            };
        };
        let is_output = intake.is_output && intake.queues().next().is_some();
        let level = storage_level(room, is_output);
        if !level.admits_anyone(0) {
            let stored = |id: Id| stored_bytes(broker, id, level);
            // Queues share the bodies of a topic's messages, so the largest stands for all.
            let largest = intake.holders().into_iter().max_by_key(|id| stored(*id));
            if let Some(id) = largest.filter(|id| !level.admits(stored(*id), 0)) {
                return Err(match level.free() {
                    0 => storage_is_full(self.account()),
                    _ => self.past_share(Reason::Storage, &name_of(catalog, id)),
                });
            }
        }
        if level.free() == 0 {
            return Err(storage_is_full(self.account()));
        }
        self.check_write_rate(broker)
    }

    fn check_write_rate(&self, broker: &Broker) -> Result<()> {
        let most = UNSEALED_BYTES_MAX.min(self.account().requests.limit() / 2);
        if broker.unsealed_size() as u64 > most.min(self.0.store.commit_bytes_max()) {
            let message = "messages are arriving faster than the disk takes them";
            return Err(self.account().refuse(Reason::WriteRate, message).into());
        }
        Ok(())
    }

    fn check_quotas(
        &self,
        catalog: &Catalog,
        broker: &Broker,
        intake: Intake,
        quotas: &Quotas,
    ) -> Result<BTreeMap<Id, Load>> {
        let mut added: BTreeMap<Id, Load> = BTreeMap::new();
        for (topic, messages) in intake.batches {
            let log = topic.filter(|it| broker.log_status(it.id).is_some());
            let mut reached = BTreeMap::new();
            for message in *messages {
                let queues = message.targets.iter().filter_map(|target| {
                    let queue = &catalog.queues.by_id(target.queue)?.meta;
                    (!is_dead_letter(catalog, target, queue)).then_some(queue)
                });
                for meta in queues.chain(log) {
                    let load = added.entry(meta.id).or_default();
                    *load = *load
                        + Load {
                            messages: 1,
                            bytes: message.size.into(),
                        };
                    reached.insert(meta.id, meta);
                }
            }
            let of_topic = topic.and_then(|it| quotas.resources.get(&it.key));
            for (id, meta) in reached {
                for quota in quotas.resources.get(&meta.key).into_iter().chain(of_topic) {
                    if let Some((most, unit)) =
                        quota.passed_by(self.whole_load(broker, meta) + added[&id])
                    {
                        let message = format!(
                            "{} would exceed its quota of {most} {unit}",
                            name_of(catalog, id)
                        );
                        return Err(self.account().refuse(Reason::ResourceQuota, message).into());
                    }
                }
            }
        }
        Ok(added)
    }

    /// What a queue or a topic's log holds on all shards.
    fn whole_load(&self, broker: &Broker, meta: &Meta) -> Load {
        let own = load_of(broker, meta.id);
        if self
            .0
            .id
            .is_none_or(|id| ShardId::holding(meta, "") == Some(id))
        {
            return own;
        }
        let estimate = self.account().depths.estimate(meta.id);
        Load {
            messages: own.messages.max(estimate.messages),
            bytes: own.bytes.max(estimate.bytes),
        }
    }

    /// Waits for no commit, since an estimate need not be durable.
    pub fn measure(&self, ids: &[Id]) -> Result<Measurement> {
        let broker = &self.lock()?.0.broker;
        let level = self.index_level(broker);
        let is_past_share = |id: &Id| !level.admits(broker.index_size_of(*id), 0);
        let mut measured = Measurement {
            loads: ids.iter().map(|id| load_of(broker, *id)).collect(),
            ..Measurement::default()
        };
        if !level.admits_anyone(0) {
            measured.past_index_share = broker.queue_ids().filter(is_past_share).collect();
            measured.past_index_share.sort_unstable();
        }
        // As for a job, since its rows are held to this too.
        let storage = self.0.store.room().map(|it| storage_level(it, true));
        if let Some(level) = storage.filter(|it| !it.admits_anyone(0)) {
            let all = broker
                .queue_ids()
                .chain(broker.all_logs().map(|(id, _)| id));
            let past = all.filter(|id| !level.admits(stored_bytes(broker, *id, level), 0));
            measured.past_storage_share = past.collect();
            measured.past_storage_share.sort_unstable();
        }
        Ok(measured)
    }
}

pub(crate) fn storage_level(room: Room, is_for_job: bool) -> Level {
    let free = if is_for_job {
        room.free_for_jobs
    } else {
        room.free
    };
    Level {
        used: room.used,
        limit: room.used.saturating_add(free),
    }
}

pub(crate) fn past_share(account: &Account, reason: Reason, holder: &str) -> Error {
    let message = format!(
        "{holder} has used its share of the server's {}",
        reason.subject()
    );
    account.refuse(reason, message).into()
}

pub(crate) fn storage_is_full(account: &Account) -> Error {
    let message = "the server's storage is nearly full; consumers can still drain it";
    account.refuse(Reason::Storage, message).into()
}
