//! Sends a node's commits to one database. Those of several shards that wait together share a statement.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fanwise_engine::cluster::ShardId;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tokio_postgres::types::Type;

use crate::pool::{PAUSE, PERSISTENCE, Pool, STATEMENT_TIME};
use crate::recent::{Commit, checksum};
use crate::{Result, failure};

/// No further commit joins a statement of this size.
const SHARED_BYTES_MAX: usize = 16 << 20;

/// A statement gets a millisecond more for each this many bytes.
const BYTES_A_MILLISECOND: usize = 4096;

const APPEND: &str = "SELECT fanwise.append($1, $2, $3, $4, $5, $6)";
const APPEND_AND_FOLD: &str =
    "SELECT fanwise.fold(fanwise.append($1, $2, $3, $4, $5, $6), $7, $8, $9, $10, $11, $12)";

/// A commit, and the lease that makes it.
#[derive(Clone)]
pub struct Fenced {
    pub epoch: i64,
    pub commit: Arc<Commit>,
}

/// With where to say whether the fence let it through.
type Waiting = (Fenced, oneshot::Sender<Result<bool>>);

/// Its task and its connection run on the runtime of the first caller, so that a commit crosses no thread.
pub struct Writer {
    pool: Arc<Pool>,
    waiting: OnceLock<mpsc::Sender<Waiting>>,
}

impl Writer {
    pub fn new(pool: Pool) -> Self {
        Self {
            pool: Arc::new(pool.driven_by_caller()),
            waiting: OnceLock::new(),
        }
    }

    /// Returns false, with nothing written, if the shard has been fenced off.
    pub async fn commit(&self, commit: Fenced) -> Result<bool> {
        let waiting = self.waiting.get_or_init(|| {
            // A store has one commit under way, and a shard's former store seldom outlives its next.
            let (sender, receiver) = mpsc::channel(64 * ShardId::COUNT);
            tokio::spawn(run(self.pool.clone(), receiver));
            sender
        });
        let (sender, outcome) = oneshot::channel();
        waiting.try_send((commit, sender)).map_err(failure)?;
        outcome.await.map_err(failure)?
    }
}

async fn run(pool: Arc<Pool>, mut waiting: mpsc::Receiver<Waiting>) {
    while let Some(first) = waiting.recv().await {
        let (mut shared, mut bytes) = (BTreeMap::<ShardId, Waiting>::new(), 0);
        let mut next = Some(first);
        while let Some(mut newest) = next {
            let shard = newest.0.commit.shard;
            bytes += newest.0.commit.bytes();
            // The statement tells shards apart, but not two leases of one.
            if let Some(mut other) = shared.remove(&shard) {
                if other.0.epoch > newest.0.epoch {
                    std::mem::swap(&mut other, &mut newest);
                }
                let _ = other.1.send(Ok(false));
            }
            shared.insert(shard, newest);
            next = (bytes < SHARED_BYTES_MAX)
                .then(|| waiting.try_recv().ok())
                .flatten();
        }
        let (commits, answers): (Vec<_>, Vec<_>) = shared.into_values().unzip();
        let passed = write(&pool, &commits).await;
        for (Fenced { commit, .. }, answer) in commits.iter().zip(answers) {
            let has_passed = passed
                .as_ref()
                .map(|it| it.contains(&commit.shard.0.into()));
            let _ = answer.send(has_passed.map_err(failure));
        }
    }
}

/// Gives the shards that passed their fences. An outcome that is not heard is settled by trying again.
pub async fn write(pool: &Pool, fenced: &[Fenced]) -> Result<Vec<i32>> {
    let commits = || fenced.iter().map(|it| &*it.commit);
    let (shards, epochs, follows): (Vec<i32>, Vec<i64>, Vec<i64>) = fenced
        .iter()
        .map(|it| (i32::from(it.commit.shard.0), it.epoch, it.commit.follows))
        .collect();
    let (ids, row_checksums, contents): (Vec<i64>, Vec<i64>, Vec<&[u8]>) = commits()
        .flat_map(|it| &it.rows)
        .map(|row| (row.id, row.checksum, &row.content[..]))
        .collect();
    let (firsts, lasts): (Vec<i64>, Vec<i64>) = commits()
        .filter(|it| !it.folded.is_empty())
        .map(|it| (*it.folded.start(), *it.folded.end()))
        .collect();
    let records = || commits().flat_map(|it| &it.records);
    let deleted: Vec<&[u8]> = records()
        .filter_map(|(key, value)| value.is_none().then_some(&key[..]))
        .collect();
    let (keys, checksums, values): (Vec<&[u8]>, Vec<i64>, Vec<&[u8]>) = records()
        .filter_map(|(key, value)| Some((&key[..], value.as_deref()?)))
        .map(|(key, value)| (key, checksum(key, value), value))
        .collect();
    let parameters = [
        (&shards as _, Type::INT4_ARRAY),
        (&epochs as _, Type::INT8_ARRAY),
        (&follows as _, Type::INT8_ARRAY),
        (&ids as _, Type::INT8_ARRAY),
        (&row_checksums as _, Type::INT8_ARRAY),
        (&contents as _, Type::BYTEA_ARRAY),
        (&firsts as _, Type::INT8_ARRAY),
        (&lasts as _, Type::INT8_ARRAY),
        (&deleted as _, Type::BYTEA_ARRAY),
        (&keys as _, Type::BYTEA_ARRAY),
        (&checksums as _, Type::INT8_ARRAY),
        (&values as _, Type::BYTEA_ARRAY),
    ];
    let (sql, parameters) = match firsts.is_empty() && records().next().is_none() {
        true => (APPEND, &parameters[..6]),
        false => (APPEND_AND_FOLD, &parameters[..]),
    };
    let bytes: usize = commits().map(Commit::bytes).sum();
    let time = STATEMENT_TIME + Duration::from_millis((bytes / BYTES_A_MILLISECOND) as u64);
    let give_up = Instant::now() + PERSISTENCE;
    loop {
        match pool.query_within(time, sql, parameters).await {
            Ok(rows) => return Ok(rows[0].get(0)),
            Err(error) if Instant::now() >= give_up => return Err(error),
            Err(error) => tracing::debug!("a commit will be tried again: {error}"),
        }
        sleep(PAUSE).await;
    }
}
