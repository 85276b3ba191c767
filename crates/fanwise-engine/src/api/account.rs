//! The account as seen from outside the engine: its budgets, room for files beside the store, and keys' quotas of bytes.

use std::collections::BTreeSet;
use std::sync::Arc;

use fanwise_account::{Account, Level, Reason, Unit, Usage};
use fanwise_model::{Catalog, Change, Error, Id, Note};
use fanwise_store::Room;

use crate::router::Router;
use crate::shard::admission::{load_of, past_share, storage_is_full, storage_level};
use crate::{Engine, Result};

/// The notes under this name the queues and topics that a key has sent to.
fn prefix_for(key: &str) -> String {
    format!("quota/{key}/")
}

fn noted_id(note: &Note) -> Option<Id> {
    note.value.parse().ok().map(Id)
}

/// The queues and logs that sends to the noted queues and topics reach.
fn reached(catalog: &Catalog, prefix: &str) -> BTreeSet<Id> {
    let mut reached = BTreeSet::new();
    for id in catalog.notes(prefix, None).filter_map(noted_id) {
        let queues = catalog
            .subscriptions_of(id)
            .filter_map(|it| catalog.queues.get(&it.queue));
        reached.extend(queues.map(|it| it.meta.id).chain([id]));
    }
    reached
}

impl Engine {
    /// The process's account of memory and open files, with its quotas.
    pub fn account(&self) -> &Arc<Account> {
        self.router.account()
    }

    /// How much of each budget is in use, and of the disk if this server has one.
    pub fn budgets(&self) -> Vec<Usage> {
        let mut budgets = self.account().usage();
        if let Some(room) = self.room() {
            let Level { used, limit } = storage_level(room, false);
            budgets.push(Usage {
                name: Reason::Storage.name(),
                unit: Unit::Bytes,
                used,
                limit,
            });
        }
        budgets
    }

    /// Whether a job's files beside the store, which have `held` bytes, may grow by `more`. `holder` names the job.
    pub fn admit_to_disk(&self, holder: &str, held: u64, more: u64) -> Result<()> {
        let Some(level) = self.disk_level(held) else {
            return Ok(());
        };
        match level {
            level if level.admits(held, more) => Ok(()),
            level if level.free() < more => Err(storage_is_full(self.account())),
            _ => Err(past_share(self.account(), Reason::Storage, holder)),
        }
    }

    /// The most that [`Engine::admit_to_disk`] would admit. `None` if there is no limit.
    pub fn room_on_disk(&self, held: u64) -> Option<u64> {
        Some(self.disk_level(held)?.available(held))
    }

    fn disk_level(&self, held: u64) -> Option<Level> {
        let is_on_disk = self.account().sizes().stored == 0;
        let mut room = self.store().filter(|_| is_on_disk)?.room()?;
        room.used += held;
        Some(storage_level(room, true))
    }

    /// What jobs may still write to the store. `None` if it cannot tell.
    pub fn room_for_jobs(&self) -> Option<u64> {
        Some(self.room()?.free_for_jobs)
    }

    /// Of the store, or of the fullest database in which this node has a shard.
    fn room(&self) -> Option<Room> {
        let shards = self.router.local_shards();
        let rooms = shards.iter().filter_map(|it| it.store().room());
        rooms.max_by_key(|it| it.used)
    }

    /// Call before a key sends to a queue or publishes to a topic. Refuses if the key has reached its quota of bytes.
    pub async fn admit_key(&self, key: Option<&str>, to: Id) -> Result<()> {
        let quota = key.and_then(|key| Some((key, self.account().quotas().keys.get(key)?.bytes?)));
        let Some((key, most)) = quota else {
            return Ok(());
        };
        let prefix = prefix_for(key);
        Box::pin(self.note_use(&prefix, to)).await?;
        let reached = self.lookup(|catalog| reached(catalog, &prefix)).into_iter();
        let held: u64 = match &self.router {
            Router::Single(shard) => {
                let broker = &shard.lock()?.0.broker;
                reached.map(|id| load_of(broker, id).bytes).sum()
            }
            Router::Cluster(_) => reached
                .map(|id| self.account().depths.estimate(id).bytes)
                .sum(),
        };
        if held < most {
            return Ok(());
        }
        let message = format!(
            "the key {key} has reached its quota of {most} bytes in the queues and topics that it sends to"
        );
        Err(self.account().refuse(Reason::KeyQuota, message).into())
    }

    /// Adds a note for `to` unless there is one, and then drops the notes of what has been deleted.
    async fn note_use(&self, prefix: &str, to: Id) -> Result<()> {
        let key = format!("{prefix}{}", to.0);
        if self.lookup(|catalog| catalog.note(&key).is_some()) {
            return Ok(());
        }
        self.edit(|edit| {
            let catalog = edit.catalog();
            let exists =
                |id| catalog.queues.by_id(id).is_some() || catalog.topics.by_id(id).is_some();
            for note in catalog
                .notes(prefix, None)
                .filter(|it| !noted_id(it).is_some_and(exists))
            {
                edit.push(Change::DeleteNote(note.key.clone()));
            }
            edit.push(Change::PutNote(Note {
                key,
                value: to.0.to_string(),
                expires: None,
            }));
            Ok::<_, Error>(())
        })
        .await
    }
}
