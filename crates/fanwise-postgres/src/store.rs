//! One shard's records in PostgreSQL, for one lease. Commits, and reads of the database, fail once a later lease has opened it.
//!
//! Each lease of a shard has a greater number, its *epoch*. The shard's *fence* is a row with the latest epoch, which
//! every statement checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use fanwise_engine::cluster::ShardId;
use fanwise_store::{
    Batch, Committing, Keyring, Room, ScanVisitor, SnapshotVisitor, Store, StoreError, Table,
};
use parking_lot::{Mutex, RwLock};
use tokio_postgres::types::Type;

use crate::Result;
use crate::memory::Share;
use crate::pool::block_on;
use crate::reader::{Reader, fenced_off, take_snapshot};
use crate::recent::{Bounds, Commit, Recent, record_key};
use crate::registry::Database;
use crate::writer::{Fenced, write};

/// A commit that is cut off just before its last bytes keeps the fence locked, and no timeout of the database ends it.
const END_STALLED_COMMIT: &str =
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity, fanwise.fences
    WHERE shard = $1 AND epoch < $2 AND backend_xid = fences.xmax AND wait_event = 'ClientRead'";

pub struct PostgresStore {
    reader: Reader,
    epoch: i64,
    /// `None` once a commit has failed in the database, which may then be ahead.
    recent: RwLock<Option<Recent>>,
    memory: Share,
    /// Why there can be no further commit.
    stopped: Mutex<Option<String>>,
}

/// Waits for any commit of an earlier lease, and shuts out the rest. False if a later one was first.
///
/// This is a synchronous commit itself, so whatever is read afterwards is on the standby too.
pub async fn raise_fence(database: &Database, shard: ShardId, epoch: i64) -> Result<bool> {
    let sql = "UPDATE fanwise.fences SET epoch = $2 WHERE shard = $1 AND epoch < $2 AND fanwise.guard() RETURNING epoch";
    let parameters = [
        (&i32::from(shard.0) as _, Type::INT4),
        (&epoch as _, Type::INT8),
    ];
    // Not every database allows this, and it is seldom needed.
    let _ = database
        .control
        .query(END_STALLED_COMMIT, &parameters)
        .await;
    Ok(!database.control.query(sql, &parameters).await?.is_empty())
}

impl PostgresStore {
    /// Opens a shard whose fence has been raised to `epoch`, and has `keys`, if any, encrypt it. Blocks.
    pub fn open(
        database: Arc<Database>,
        shard: ShardId,
        epoch: i64,
        keys: Option<Keyring>,
    ) -> Result<Arc<dyn Store>> {
        let name = format!("shard {} of {}", shard.0, database.reads.name());
        let reader = Reader {
            database,
            shard,
            epoch: Some(epoch),
            snapshot: None,
        };
        let (recent, memory) = (reader.recent()?, Share::new(reader.database.memory.clone()));
        memory.set(recent.held_bytes());
        let store = Self {
            recent: RwLock::new(Some(recent)),
            memory,
            reader,
            epoch,
            stopped: <_>::default(),
        };
        fanwise_store::encrypt(store, keys, name, shard.0)
    }

    fn key(&self, table: Table, key: &[u8]) -> Vec<u8> {
        record_key(self.reader.shard, table, key)
    }

    fn with_recent<T>(&self, read: impl FnOnce(&Recent) -> T) -> Result<T> {
        let found = self.recent.read().as_ref().map(read);
        found.ok_or_else(|| fenced_off(self.reader.shard))
    }

    /// The store stays stopped until [`Self::finish`], so that a commit which is given up halfway is its last.
    fn begin(&self, batch: &Batch, plan: impl FnOnce(&Recent) -> Commit) -> Result<Fenced> {
        let mut stopped = self.stopped.lock();
        if let Some(cause) = stopped.clone() {
            return Err(StoreError::Stopped { cause });
        }
        (batch.check_limits()).inspect_err(|error| *stopped = Some(error.to_string()))?;
        *stopped = Some("a commit has not finished".into());
        let commit = Arc::new(self.with_recent(plan)?);
        self.reader.database.space.note_write(commit.bytes());
        let epoch = self.epoch;
        Ok(Fenced { epoch, commit })
    }

    fn finish(&self, commit: &Commit, has_passed: Result<bool>) -> Result<()> {
        let outcome =
            has_passed.and_then(|it| it.then_some(()).ok_or_else(|| fenced_off(commit.shard)));
        match (&outcome, &mut *self.recent.write()) {
            (Ok(()), Some(recent)) => {
                recent.apply(commit);
                self.memory.set(recent.held_bytes());
            }
            (_, recent) => *recent = None,
        }
        *self.stopped.lock() = outcome.as_ref().err().map(ToString::to_string);
        outcome
    }
}

impl Store for PostgresStore {
    /// For what is seldom written. It leaves nothing in recent commits, so no old value outlives a change of keys there.
    fn commit(&self, batch: Batch) -> Result<()> {
        let fenced = self.begin(&batch, |recent| recent.plan_through(&batch))?;
        let (database, commit) = (self.reader.database.clone(), fenced.commit.clone());
        let passed = block_on(async move { write(&database.reads, &[fenced]).await });
        self.finish(&commit, passed.map(|it| !it.is_empty()))
    }

    fn commit_async(&self, batch: Batch) -> Committing<'_> {
        Box::pin(async move {
            let database = &self.reader.database;
            let bounds = Bounds {
                stored: database.space.recent_bytes_max(),
                held: self.memory.limit(),
            };
            let fenced = self.begin(&batch, |recent| recent.plan(&batch, bounds))?;
            let commit = fenced.commit.clone();
            self.finish(&commit, database.writer.commit(fenced).await)
        })
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>> {
        Ok(self.get_many(table, &[key])?.pop().flatten())
    }

    fn get_many(&self, table: Table, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>> {
        let keys: Vec<_> = keys.iter().map(|key| self.key(table, key)).collect();
        let recent: Vec<_> = self.with_recent(|it| keys.iter().map(|key| it.get(key)).collect())?;
        let unknown = keys.iter().zip(&recent).filter(|(_, it)| it.is_none());
        let unknown: Vec<_> = unknown.map(|(key, _)| key.clone()).collect();
        let mut stored = BTreeMap::new();
        if !unknown.is_empty() {
            self.reader.get(unknown, |key, value| {
                stored.insert(key.to_vec(), Bytes::copy_from_slice(value));
            })?;
        }
        let values = keys.iter().zip(recent);
        let values = values.map(|(key, it)| it.unwrap_or_else(|| stored.get(key).cloned()));
        Ok(values.collect())
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<()> {
        let from = self.key(table, from);
        let to = to.map_or_else(
            || vec![self.reader.shard.0, table as u8 + 1],
            |to| self.key(table, to),
        );
        let recent = self.with_recent(|it| it.range(&from, &to))?;
        let limit = if table == Table::Index { 256 } else { 8 };
        let mut visit = |key: &[u8], value: &[u8]| visit(&key[2..], value);
        self.reader.scan((from, to), recent, limit, &mut visit)
    }

    fn snapshot(&self, visit: &mut SnapshotVisitor<'_>) -> Result<()> {
        let database = self.reader.database.clone();
        let snapshot =
            block_on(
                async move { take_snapshot(&database.reads, database.reads.take().await?).await },
            )?;
        let reader = Reader {
            snapshot: Some(snapshot),
            ..self.reader.clone()
        };
        let (from, to) = (vec![reader.shard.0], vec![reader.shard.0 + 1]);
        let recent = reader.recent()?.range(&from, &to);
        reader.scan((from, to), recent, 8, &mut |key, value| {
            visit(Table::ALL[usize::from(key[1])], &key[2..], value)
        })
    }

    fn is_nearly_full(&self) -> bool {
        self.room().is_some_and(|it| it.free == 0)
    }

    fn room(&self) -> Option<Room> {
        self.reader.database.space.room()
    }

    fn is_short_of_space(&self) -> bool {
        self.room().is_some_and(Room::is_short)
    }

    fn commit_bytes_max(&self) -> u64 {
        self.reader.database.space.commit_bytes_max()
    }
}
