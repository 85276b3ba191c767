//! How much of the size that it was given a database uses. SQL has no way to ask how full its disk is.
//!
//! The tables' files tell that while they grow. They do not shrink when rows are deleted, so once they are large, a
//! node vacuums them and measures what is left in them. That figure holds until they grow again, which shows that the
//! space within them is used up.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fanwise_engine::cluster::ShardId;
use fanwise_store::Room;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::pool::{Pool, RUNTIME};
use crate::recent::STORED_BYTES_MAX;

/// One part in this many is held back for draining, and for what other nodes write between two readings.
const RESERVE: u64 = 8;
/// One part in this many is too little to matter.
const STEP: u64 = 32;

const READING_PAUSE: Duration = Duration::from_millis(250);
const VACUUM_TIME: Duration = Duration::from_secs(3600);
/// After a vacuum, a node rests for this many times as long.
const REST_FACTOR: u32 = 4;

const FILES: &str =
    "SELECT pg_total_relation_size('fanwise.records'), pg_total_relation_size('fanwise.commits'),
    pg_stat_get_tuples_deleted('fanwise.records'::regclass)";

/// The bytes of live records, and of dead rows.
///
/// Live records are sampled from up to 64 MiB of pages, and count with the part of a page that they leave unusable.
/// A dead row that an open snapshot keeps counts as the largest that it can be.
const OCCUPIED: &str = "WITH sample AS (
        SELECT least(100, 100.0 * (64 << 20) / greatest(1, pg_relation_size('fanwise.records')))::real AS percent
    ), sizes AS (
        SELECT 2 * length(key) + length(value) + 72 AS size FROM fanwise.records TABLESAMPLE SYSTEM ((SELECT percent FROM sample))
    ) SELECT
        ((SELECT coalesce(sum(CASE WHEN size > 8192 THEN size * 1.05 ELSE 8192 / (8192 / size) END), 0) FROM sizes) * 100 / percent)::bigint,
        (SELECT sum(8192 * pg_stat_get_dead_tuples(oid) + 2048 * pg_stat_get_dead_tuples(reltoastrelid))
            FROM pg_class WHERE oid IN ('fanwise.records'::regclass, 'fanwise.commits'::regclass))::bigint
    FROM sample";

#[derive(Default)]
pub struct Space {
    limit: OnceLock<u64>,
    reading: Mutex<Reading>,
}

#[derive(Clone, Copy, Default)]
struct Reading {
    /// The size of both tables' files, and of those of recent commits alone.
    files: u64,
    commit_files: u64,
    /// How many records have been deleted, through any node. PostgreSQL reports that up to ten seconds late.
    deleted: u64,
    /// All that this node has written, now and when it read the sizes.
    written: u64,
    written_before: u64,
    measured: Option<Measured>,
}

/// What was found after a vacuum.
#[derive(Clone, Copy)]
struct Measured {
    files: u64,
    occupied: u64,
    written: u64,
    deleted: u64,
    has_dead_rows: bool,
}

impl Reading {
    fn used(&self, limit: u64) -> u64 {
        let measured = self
            .measured
            .filter(|it| self.files <= it.files + limit / STEP);
        let occupied = measured.map(|it| it.occupied + self.files.saturating_sub(it.files));
        occupied.map_or(self.files, |it| it.min(self.files)) + (self.written - self.written_before)
    }

    fn wants_measuring(&self, limit: u64) -> bool {
        let used = self.used(limit);
        let is_stale = |it: Measured| {
            let may_have_fallen = it.has_dead_rows || it.deleted != self.deleted;
            let may_have_risen = self.written - it.written >= limit / RESERVE;
            may_have_fallen && used >= limit / RESERVE || may_have_risen && self.files >= limit / 2
        };
        used >= limit / 2 || self.measured.is_some_and(is_stale)
    }
}

impl Space {
    /// `None` without a limit.
    pub fn room(&self) -> Option<Room> {
        let limit = *self.limit.get()?;
        let used = self.reading.lock().used(limit);
        Some(Room {
            used,
            free: (limit - limit / RESERVE).saturating_sub(used),
            free_for_jobs: (limit - limit / RESERVE / 2).saturating_sub(used),
        })
    }

    pub fn commit_bytes_max(&self) -> u64 {
        self.limit.get().map_or(u64::MAX, |limit| limit / STEP)
    }

    /// What one shard's recent commits may take. Until they are folded, the records that they replace take room too.
    pub fn recent_bytes_max(&self) -> usize {
        if self.room().is_some_and(Room::is_short) {
            return 0;
        }
        let part = self.commit_bytes_max() / ShardId::COUNT as u64;
        part.min(STORED_BYTES_MAX as u64) as usize
    }

    /// Counts a write until the next reading, since a fast writer could use up the reserve before it.
    pub fn note_write(&self, bytes: usize) {
        self.reading.lock().written += bytes as u64;
    }

    /// Takes a first reading, and goes on in the background for as long as anything else has this.
    pub async fn watch(self: &Arc<Self>, pool: &Arc<Pool>, limit: u64) -> Result<()> {
        self.read_sizes(pool).await?;
        let _ = self.limit.set(limit);
        let (weak, reading_pool) = (Arc::downgrade(self), pool.clone());
        RUNTIME.spawn(async move {
            while let Some(space) = weak.upgrade() {
                // Commits and renewals report a database that does not answer.
                let _ = space.read_sizes(&reading_pool).await;
                sleep(READING_PAUSE).await;
            }
        });
        let (weak, pool) = (Arc::downgrade(self), pool.clone());
        RUNTIME.spawn(async move {
            let mut commit_files = 0;
            while let Some(space) = weak.upgrade() {
                let started = Instant::now();
                if let Err(error) = space.reclaim(&pool, limit, &mut commit_files).await {
                    tracing::debug!("cannot vacuum: {error}");
                }
                let rest = REST_FACTOR * started.elapsed();
                sleep(rest.max(4 * READING_PAUSE)).await;
            }
        });
        Ok(())
    }

    async fn read_sizes(&self, pool: &Pool) -> Result<Reading> {
        let written = self.reading.lock().written;
        let rows = pool.query(FILES, &[]).await?;
        let [records, commits, deleted] = [0, 1, 2].map(|at| rows[0].get::<_, i64>(at) as u64);
        let reading = &mut *self.reading.lock();
        (reading.files, reading.commit_files) = (records + commits, commits);
        reading.deleted = deleted;
        reading.written_before = reading.written_before.max(written);
        Ok(*reading)
    }

    /// `commit_files` is the size that recent commits' files had after the last vacuum.
    async fn reclaim(&self, pool: &Pool, limit: u64, commit_files: &mut u64) -> Result<()> {
        let before = *self.reading.lock();
        let wants_measuring = before.wants_measuring(limit);
        let vacuum = if wants_measuring {
            "VACUUM (SKIP_LOCKED, TRUNCATE) fanwise.records, fanwise.commits"
        } else if before.commit_files > *commit_files + limit / STEP {
            // Autovacuum comes once a minute, by when folded commits could have filled a small database.
            "VACUUM (SKIP_LOCKED, TRUNCATE) fanwise.commits"
        } else {
            return Ok(());
        };
        let connection = pool.take().await?;
        let client = &connection.client;
        pool.within(VACUUM_TIME, client.batch_execute(vacuum))
            .await?;
        let after = self.read_sizes(pool).await?;
        *commit_files = after.commit_files;
        if wants_measuring {
            let found = client.query_typed(OCCUPIED, &[]);
            let rows = pool.within(VACUUM_TIME, found).await?;
            let [live, dead] = [0, 1].map(|at| rows[0].get::<_, i64>(at) as u64);
            let occupied = live + dead + after.commit_files.min(limit / STEP);
            self.reading.lock().measured = Some(Measured {
                files: after.files,
                occupied,
                written: after.written,
                deleted: before.deleted,
                has_dead_rows: dead > 0,
            });
        }
        pool.give_back(connection);
        Ok(())
    }
}
