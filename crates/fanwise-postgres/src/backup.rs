//! Backs a cluster up as of one moment, and fills empty databases from a backup.

use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::cluster::{CatalogUpdate, Founding, Secret, ShardId, founding};
use fanwise_engine::{Clock, StartError, SystemClock};
use fanwise_store::{CheckedBackup, ClusterBackup, ClusterBackupWriter, Store, Table, Totals};
use futures_util::future::try_join_all;
use tokio_postgres::types::Type;

use crate::pool::{Connection, Pool, RUNTIME, STATEMENT_TIME, block_on};
use crate::reader::{Reader, take_snapshot};
use crate::registry::{CATALOG_TIME, Postgres, UPDATES_AFTER};
use crate::setup::{self, State, overtaken};
use crate::store::{PostgresStore, raise_fence};
use crate::{Result, failure};

/// Waits for the commits under way, and holds up the rest. The guard ends it if this node stalls.
const HOLD_COMMITS: &str = "BEGIN; SELECT fanwise.guard(); LOCK fanwise.fences IN EXCLUSIVE MODE";

const EMPTYING_TIME: Duration = Duration::from_secs(3600);

/// Blocks.
pub fn back_up(postgres: &Postgres, secret: Secret, writer: impl Write) -> Result<Totals> {
    let own = postgres.clone();
    let (snapshots, updates) = block_on(async move {
        if own.key_use().await?.is_some_and(|it| it.has_plain_text) {
            return Err(failure(
                "the cluster is still being encrypted; try again after that",
            ));
        }
        let snapshots = take_snapshots(&own).await?;
        let updates = read_catalog(&own, &snapshots[0]).await?;
        Ok((snapshots, updates))
    })?;
    let preamble = Founding::of_cluster(secret, updates)?.encode();
    let mut backup = ClusterBackupWriter::new(writer, postgres.keys.as_ref(), &preamble)?;
    for table in Table::ALL {
        for shard in ShardId::all() {
            let reader = Reader {
                database: postgres.database(shard).clone(),
                shard,
                epoch: None,
                snapshot: Some(snapshots[shard.index() % snapshots.len()].clone()),
            };
            let (from, to) = (vec![shard.0, table as u8], vec![shard.0, table as u8 + 1]);
            let (recent, mut added) = (reader.recent()?.range(&from, &to), Ok(()));
            reader.scan((from, to), recent, 8, &mut |key, value| {
                added = backup.add(
                    reader.database.reads.name(),
                    (shard.0, table, &key[2..]),
                    value,
                );
                match added {
                    Ok(()) => ControlFlow::Continue(()),
                    Err(_) => ControlFlow::Break(()),
                }
            })?;
            added?;
        }
    }
    backup.finish()
}

/// One for each database. No shard commits between the first and the last, so together they show one moment.
async fn take_snapshots(postgres: &Postgres) -> Result<Vec<Arc<Connection>>> {
    let pools: Vec<&Pool> = postgres.databases.iter().map(|it| &it.reads).collect();
    let connections = try_join_all(pools.iter().map(|it| it.take())).await?;
    let held = if pools.len() > 1 { &pools[..] } else { &[] };
    let holders = try_join_all(held.iter().map(|it| it.take())).await?;
    // In order, or two backups could each hold a database that the other waits for.
    for (pool, holder) in pools.iter().zip(&holders) {
        let held = holder.client.batch_execute(HOLD_COMMITS);
        pool.within(STATEMENT_TIME, held).await?;
    }
    let snapshots = pools.iter().zip(connections);
    let snapshots = try_join_all(snapshots.map(|(pool, it)| take_snapshot(pool, it))).await?;
    // This fails if a lock was lost meanwhile.
    let releases = pools.iter().zip(&holders);
    let releases =
        releases.map(|(pool, it)| pool.within(STATEMENT_TIME, it.client.batch_execute("COMMIT")));
    try_join_all(releases).await?;
    Ok(snapshots)
}

async fn read_catalog(postgres: &Postgres, snapshot: &Connection) -> Result<Vec<CatalogUpdate>> {
    let from_start = [(&0i64 as _, Type::INT8)];
    let rows = snapshot.client.query_typed(UPDATES_AFTER, &from_start);
    postgres.updates(postgres.control().within(CATALOG_TIME, rows).await?)
}

/// Blocks.
pub fn restore(
    postgres: &Postgres,
    backup: CheckedBackup<impl Read>,
) -> Result<Totals, StartError> {
    let keys = RUNTIME.block_on(setup::establish(postgres, State::Restoring))?;
    let epochs = RUNTIME.block_on(empty_shards(postgres))?;
    let open = |shard: ShardId| -> Result<Arc<dyn Store>> {
        let (database, keys) = (postgres.database(shard).clone(), postgres.keys.clone());
        PostgresStore::open(database, shard, epochs[shard.index()], keys)
    };
    let (totals, founded) = if backup.is_of_cluster {
        let backup = ClusterBackup::open(backup, postgres.keys.as_ref())?;
        let founded = Founding::decode(&backup.preamble)?;
        let stores = ShardId::all().map(open).collect::<Result<Vec<_>>>()?;
        (backup.restore(&stores)?, founded)
    } else {
        let store = open(ShardId::FIRST)?;
        let totals = fanwise_store::restore(backup, &*store)?;
        (totals, founding(&*store, SystemClock.wall(), keys.secret)?)
    };
    RUNTIME.block_on(setup::finish_restoring(postgres, epochs[0], founded))?;
    Ok(totals)
}

/// Takes every shard for a restore, without what an earlier one left there. Gives their epochs.
///
/// Shard 0 comes first: once its fence is raised, no earlier restore can finish.
async fn empty_shards(postgres: &Postgres) -> Result<Vec<i64>> {
    let sql = "WITH taken AS (
            UPDATE fanwise.leases SET epoch = epoch + 1
            WHERE (SELECT state FROM fanwise.charter) = 'restoring' AND fanwise.guard() RETURNING shard, epoch
        ) SELECT epoch FROM taken ORDER BY shard";
    let leases = postgres.control().query(sql, &[]).await?;
    let epochs: Vec<i64> = leases.iter().map(|it| it.get(0)).collect();
    for shard in ShardId::all() {
        let database = postgres.database(shard);
        let epoch = epochs.get(shard.index()).ok_or_else(overtaken)?;
        raise_fence(database, shard, *epoch).await?;
        // The fence stays locked, so no later restore writes before this has ended.
        let sql = "WITH ours AS (
                SELECT 1 FROM fanwise.fences, fanwise.charter
                WHERE shard = $1 AND epoch = $2 AND (shard > 0 OR state = 'restoring') AND fanwise.guard() FOR UPDATE OF fences
            ), records AS (
                DELETE FROM fanwise.records WHERE key >= $3 AND key < $4 AND EXISTS (SELECT FROM ours)
            ), commits AS (
                DELETE FROM fanwise.commits WHERE id >> 56 = $1 AND EXISTS (SELECT FROM ours)
            ) SELECT 1 FROM ours";
        let parameters = [
            (&i32::from(shard.0) as _, Type::INT4),
            (epoch as _, Type::INT8),
            (&vec![shard.0] as _, Type::BYTEA),
            (&vec![shard.0 + 1] as _, Type::BYTEA),
        ];
        let ours = database
            .control
            .query_within(EMPTYING_TIME, sql, &parameters)
            .await?;
        ours.first().ok_or_else(overtaken)?;
    }
    Ok(epochs)
}
