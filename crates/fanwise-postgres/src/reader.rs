//! Reads one shard's rows, either as its owner or within a snapshot of the database.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanwise_engine::cluster::ShardId;
use fanwise_store::{ScanVisitor, StoreError};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::pool::{Connection, Parameters, Pool, block_on};
use crate::recent::{CommitRow, Recent, Write, checksum, ids_of};
use crate::registry::Database;
use crate::{Result, failure};

/// A scan's pages grow until they have about this many bytes.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_ROWS_MAX: usize = 8192;
const SNAPSHOT_PAGE_TIME: Duration = Duration::from_secs(60);

const RANGE: &str = "SELECT key, checksum, value FROM fanwise.records WHERE key >= $3 AND key < $4 ORDER BY key LIMIT $5";
const KEYS: &str = "SELECT key, checksum, value FROM fanwise.records WHERE key = ANY ($3)";
const COMMITS: &str =
    "SELECT id, checksum, content FROM fanwise.commits WHERE id BETWEEN $3 AND $4";

#[derive(Clone)]
pub struct Reader {
    pub database: Arc<Database>,
    pub shard: ShardId,
    /// With one, every read fails once a later lease has opened the shard.
    pub epoch: Option<i64>,
    pub snapshot: Option<Arc<Connection>>,
}

/// Opens a transaction that sees the database as it is now, for as long as the connection lives.
pub async fn take_snapshot(pool: &Pool, connection: Connection) -> Result<Arc<Connection>> {
    // A snapshot is taken by the transaction's first query.
    let sql = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
        SELECT set_config('idle_in_transaction_session_timeout', '0', true)";
    let begun = connection.client.batch_execute(sql);
    pool.within(SNAPSHOT_PAGE_TIME, begun).await?;
    Ok(Arc::new(connection))
}

pub fn fenced_off(shard: ShardId) -> StoreError {
    failure(format!(
        "shard {} has passed to another lease, or its database has lost commits",
        shard.0
    ))
}

impl Reader {
    /// Runs a query whose second column is never null, and whose parameters start at `$3`. Its rows come in any order.
    async fn query(&self, sql: &str, own: &Parameters<'_>) -> Result<Vec<Row>> {
        // No row if the fence has moved, and one of nulls if the query finds nothing.
        let sql = format!(
            "SELECT found.* FROM fanwise.fences LEFT JOIN ({sql}) AS found ON true
            WHERE shard = $1 AND epoch = coalesce($2, epoch)"
        );
        let shard = i32::from(self.shard.0);
        let mut parameters = vec![(&shard as _, Type::INT4), (&self.epoch as _, Type::INT8)];
        parameters.extend_from_slice(own);
        let pool = &self.database.reads;
        let mut rows = match &self.snapshot {
            Some(it) => {
                let found = it.client.query_typed(&sql, &parameters);
                pool.within(SNAPSHOT_PAGE_TIME, found).await?
            }
            None => pool.persist(&sql, &parameters).await?,
        };
        if rows.is_empty() {
            return Err(fenced_off(self.shard));
        }
        rows.retain(|row| row.get::<_, Option<i64>>(1).is_some());
        Ok(rows)
    }

    fn damaged(&self, detail: String) -> StoreError {
        let path = self.database.reads.name().into();
        StoreError::Damaged { path, detail }
    }

    /// Waits on this thread, as all that follow do.
    pub fn recent(&self) -> Result<Recent> {
        let (reader, ids) = (self.clone(), ids_of(self.shard));
        let rows = block_on(async move {
            let ids = [(ids.start() as _, Type::INT8), (ids.end() as _, Type::INT8)];
            reader.query(COMMITS, &ids).await
        })?;
        let commit_row = |row: Row| CommitRow {
            id: row.get(0),
            checksum: row.get(1),
            content: Bytes::copy_from_slice(row.get(2)),
        };
        let mut rows: Vec<_> = rows.into_iter().map(commit_row).collect();
        rows.sort_unstable_by_key(|row| row.id);
        Recent::load(self.shard, &rows).ok_or_else(|| {
            let shard = self.shard.0;
            self.damaged(format!(
                "a recent commit of shard {shard} is missing or fails its checksum"
            ))
        })
    }

    fn record<'a>(&self, row: &'a Row) -> Result<(&'a [u8], &'a [u8])> {
        let (key, value): (&[u8], &[u8]) = (row.get(0), row.get(2));
        if checksum(key, value) != row.get::<_, i64>(1) {
            return Err(self.damaged(format!("the record with key {key:02x?} fails its checksum")));
        }
        Ok((key, value))
    }

    /// Visits those of the records that exist, in any order, with one statement.
    pub fn get(&self, keys: Vec<Vec<u8>>, mut visit: impl FnMut(&[u8], &[u8])) -> Result<()> {
        let reader = self.clone();
        let rows =
            block_on(async move { reader.query(KEYS, &[(&keys, Type::BYTEA_ARRAY)]).await })?;
        rows.iter()
            .try_for_each(|row| self.record(row).map(|(key, value)| visit(key, value)))
    }

    /// The first rows of a range, in order.
    fn page(&self, from: Vec<u8>, to: Vec<u8>, limit: usize) -> Result<Vec<Row>> {
        let (reader, limit) = (self.clone(), limit as i64);
        let mut rows = block_on(async move {
            let parameters = [
                (&from as _, Type::BYTEA),
                (&to as _, Type::BYTEA),
                (&limit as _, Type::INT8),
            ];
            reader.query(RANGE, &parameters).await
        })?;
        // A join promises no order, and sorting in the database would copy every value.
        rows.sort_by(|one, other| one.get::<_, &[u8]>(0).cmp(other.get(0)));
        Ok(rows)
    }

    /// Visits a range of records, as the `recent` writes in that range have changed them. The first page has `limit` rows.
    ///
    /// Those writes must have been taken before this call, or a fold could move one out of both.
    pub fn scan(
        &self,
        (mut from, to): (Vec<u8>, Vec<u8>),
        recent: Vec<Write>,
        mut limit: usize,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<()> {
        let mut recent = recent.into_iter().peekable();
        // Visits the writes up to a record and then that record, or without one the rest.
        let mut visit_through = |record: Option<(&[u8], &[u8])>| {
            let is_due = |(key, _): &Write| record.is_none_or(|(last, _)| &key[..] <= last);
            let mut unreplaced = record;
            while let Some((key, value)) = recent.next_if(is_due) {
                unreplaced = unreplaced.filter(|(last, _)| *last != key);
                value.map_or(ControlFlow::Continue(()), |it| visit(&key, &it))?;
            }
            unreplaced.map_or(ControlFlow::Continue(()), |(key, value)| visit(key, value))
        };
        loop {
            let (rows, mut bytes) = (self.page(from, to.clone(), limit)?, 0);
            for row in &rows {
                let (key, value) = self.record(row)?;
                if visit_through(Some((key, value))).is_break() {
                    return Ok(());
                }
                bytes += key.len() + value.len();
            }
            let Some(last) = rows.get(limit - 1) else {
                let _ = visit_through(None);
                return Ok(());
            };
            from = [last.get(0), &[0][..]].concat();
            limit = (limit * PAGE_BYTES / bytes).clamp(1, PAGE_ROWS_MAX.min(4 * limit));
        }
    }
}
