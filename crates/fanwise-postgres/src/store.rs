//! One shard's records in PostgreSQL, for one lease. Reads and commits all fail once a later lease has opened it.
//!
//! Each lease of a shard has a greater number, its *epoch*. The shard's *fence* is a row with the latest epoch, which
//! every statement checks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanwise_engine::cluster::ShardId;
use fanwise_store::{Batch, Keyring, ScanVisitor, SnapshotVisitor, Store, StoreError, Table};
use parking_lot::Mutex;
use tokio_postgres::Row;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::pool::{Connection, block_on};
use crate::registry::Database;
use crate::writer::Commit;
use crate::{Result, failure};

/// A scan's pages grow until they have about this many bytes.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_ROWS_MAX: usize = 8192;
const SNAPSHOT_PAGE_TIME: Duration = Duration::from_secs(60);

/// No row if the fence has moved, and one of nulls if the range is empty.
const READ: &str = "SELECT found.* FROM fanwise.fences LEFT JOIN (
        SELECT key, checksum, value FROM fanwise.records WHERE key >= $3 AND key < $4 ORDER BY key LIMIT $5
    ) AS found ON true WHERE shard = $1 AND epoch = $2";

/// A commit that is cut off just before its last bytes keeps the fence locked, and no timeout of the database ends it.
const END_STALLED_COMMIT: &str =
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity, fanwise.fences
    WHERE shard = $1 AND epoch < $2 AND backend_xid = fences.xmax AND wait_event = 'ClientRead'";

pub struct PostgresStore {
    database: Arc<Database>,
    shard: ShardId,
    pub epoch: i64,
    /// The number of the latest commit, or why there can be no more.
    latest: Mutex<Result<i64, String>>,
}

fn checksum(key: &[u8], value: &[u8]) -> i64 {
    xxh3_64_with_seed(value, xxh3_64(key)) as i64
}

/// A record's key in `fanwise.records`.
pub fn record_key(shard: ShardId, table: Table, key: &[u8]) -> Vec<u8> {
    [&[shard.0, table as u8], key].concat()
}

impl PostgresStore {
    /// Has `keys`, if any, encrypt the shard. It blocks while the shard's plain text is being encrypted.
    pub fn encrypt(self, keys: Option<Keyring>) -> Result<Arc<dyn Store>> {
        let shard = self.shard.0;
        let name = format!("shard {shard} of {}", self.database.reads.name());
        fanwise_store::encrypt(self, keys, name, shard)
    }

    /// Waits for any commit of an earlier lease, and shuts out the rest. `None` if a later one was first.
    ///
    /// This is a synchronous commit itself, so whatever is read afterwards is on the standby too.
    pub async fn open(
        database: &Arc<Database>,
        shard: ShardId,
        epoch: i64,
    ) -> Result<Option<Self>> {
        let sql = "UPDATE fanwise.fences SET epoch = $2 WHERE shard = $1 AND epoch < $2 AND fanwise.guard() RETURNING commits";
        let parameters = [
            (&i32::from(shard.0) as _, Type::INT4),
            (&epoch as _, Type::INT8),
        ];
        let control = &database.control;
        // Not every database allows this, and it is seldom needed.
        let _ = control.query(END_STALLED_COMMIT, &parameters).await;
        let fence = control.query(sql, &parameters).await?.pop();
        Ok(fence.map(|row| Self {
            database: database.clone(),
            shard,
            epoch,
            latest: Mutex::new(Ok(row.get(0))),
        }))
    }

    fn key(&self, table: Table, key: &[u8]) -> Vec<u8> {
        record_key(self.shard, table, key)
    }

    fn fenced_off(&self) -> StoreError {
        failure(format!(
            "shard {} has passed to another lease, or its database has lost commits",
            self.shard.0
        ))
    }

    fn write(&self, batch: &Batch, number: i64) -> Result<()> {
        batch.check_limits()?;
        let last_writes: BTreeMap<_, _> = batch
            .ops()
            .map(|op| ((op.table, op.key), op.value))
            .collect();
        let (shard, epoch, bytes) = (self.shard, self.epoch, batch.size_bytes());
        let mut commit = Commit {
            shard,
            epoch,
            number,
            deleted: Vec::new(),
            put: Vec::new(),
            bytes,
        };
        for ((table, key), value) in last_writes {
            let key = self.key(table, key);
            match value {
                Some(value) => {
                    let checksum = checksum(&key, value);
                    commit.put.push((key, checksum, value.clone()));
                }
                None => commit.deleted.push(key),
            }
        }
        self.database
            .writer
            .commit(commit)?
            .then_some(())
            .ok_or_else(|| self.fenced_off())
    }

    /// The first rows of a range of whole keys, in order.
    fn page(
        &self,
        snapshot: Option<&Arc<Connection>>,
        from: Vec<u8>,
        to: Vec<u8>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let (database, snapshot) = (self.database.clone(), snapshot.cloned());
        let (shard, epoch, limit) = (i32::from(self.shard.0), self.epoch, limit as i64);
        let mut rows = block_on(async move {
            let parameters = [
                (&shard as _, Type::INT4),
                (&epoch as _, Type::INT8),
                (&from as _, Type::BYTEA),
                (&to as _, Type::BYTEA),
                (&limit as _, Type::INT8),
            ];
            match snapshot {
                Some(it) => {
                    database
                        .reads
                        .within(SNAPSHOT_PAGE_TIME, it.client.query_typed(READ, &parameters))
                        .await
                }
                None => database.reads.persist(READ, &parameters).await,
            }
        })?;
        if rows.is_empty() {
            return Err(self.fenced_off());
        }
        rows.retain(|row| row.get::<_, Option<&[u8]>>(0).is_some());
        // A join promises no order, and sorting in the database would copy every value.
        rows.sort_by(|one, other| one.get::<_, &[u8]>(0).cmp(other.get(0)));
        Ok(rows)
    }

    fn visit(
        &self,
        snapshot: Option<&Arc<Connection>>,
        mut from: Vec<u8>,
        to: &[u8],
        mut limit: usize,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<()> {
        loop {
            let (rows, mut bytes) = (self.page(snapshot, from, to.to_vec(), limit)?, 0);
            for row in &rows {
                let (key, value): (&[u8], &[u8]) = (row.get(0), row.get(2));
                if checksum(key, value) != row.get::<_, i64>(1) {
                    let detail = format!("the record with key {key:02x?} fails its checksum");
                    return Err(StoreError::Damaged {
                        path: self.database.reads.name().into(),
                        detail,
                    });
                }
                if visit(key, value).is_break() {
                    return Ok(());
                }
                bytes += key.len() + value.len();
            }
            let Some(last) = rows.get(limit - 1) else {
                return Ok(());
            };
            from = [last.get(0), &[0][..]].concat();
            limit = (limit * PAGE_BYTES / bytes).clamp(1, PAGE_ROWS_MAX.min(4 * limit));
        }
    }
}

impl Store for PostgresStore {
    fn commit(&self, batch: Batch) -> Result<()> {
        let mut latest = self.latest.lock();
        let number = latest
            .clone()
            .map_err(|cause| StoreError::Stopped { cause })?
            + 1;
        let written = self.write(&batch, number);
        *latest = written
            .as_ref()
            .map(|()| number)
            .map_err(ToString::to_string);
        written
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>> {
        let (key, mut found) = (self.key(table, key), None);
        let after = [&key[..], &[0]].concat();
        self.visit(None, key, &after, 1, &mut |_, value| {
            found = Some(Bytes::copy_from_slice(value));
            ControlFlow::Break(())
        })?;
        Ok(found)
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<()> {
        let to = to.map_or_else(
            || vec![self.shard.0, table as u8 + 1],
            |to| self.key(table, to),
        );
        let limit = if table == Table::Index { 256 } else { 8 };
        self.visit(
            None,
            self.key(table, from),
            &to,
            limit,
            &mut |key, value| visit(&key[2..], value),
        )
    }

    fn snapshot(&self, visit: &mut SnapshotVisitor<'_>) -> Result<()> {
        let database = self.database.clone();
        let snapshot = block_on(async move {
            let connection = database.reads.take().await?;
            let begin = connection
                .client
                .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
            database.reads.within(SNAPSHOT_PAGE_TIME, begin).await?;
            Ok(Arc::new(connection))
        })?;
        self.visit(
            Some(&snapshot),
            vec![self.shard.0],
            &[self.shard.0 + 1],
            8,
            &mut |key, value| visit(Table::ALL[usize::from(key[1])], &key[2..], value),
        )
    }

    /// SQL has no way to ask how full the database's disk is.
    fn is_nearly_full(&self) -> bool {
        false
    }
}
