//! Restores a cluster's backup into a single server's store.

use std::io::Read;
use std::sync::Arc;

use fanwise_broker::{Damage, Merge, MergedBodies, Secret, ShardId};
use fanwise_model::{Change, Queue};
use fanwise_store::{ClusterBackup, Import, Store, StoreError, Table, Totals};

use super::{Limits, Parts, Shard, StartError};
use crate::membership::Founding;
use crate::{Clock, Result, SystemClock};

fn unusable(damage: Damage) -> StoreError {
    let detail = damage.to_string();
    StoreError::BadBackup { detail }
}

/// Fills an empty store, which will not open until this has succeeded. Blocks.
pub fn merge(
    backup: ClusterBackup<impl Read>,
    store: Arc<dyn Store>,
) -> Result<Totals, StartError> {
    let (founding, now) = (Founding::decode(&backup.preamble)?, SystemClock.wall());
    let (mut catalog, last_id) = founding.read_catalog(now)?;
    // No shard would finish a queue's move to another home, and until then it takes no message.
    for queue in Vec::from_iter(catalog.joining_queues().cloned()) {
        catalog.apply(Change::PutQueue(Queue {
            joining: None,
            ..Queue::clone(&queue)
        }));
    }
    let (mut index, mut bodies) = (Some(Merge::new(catalog)), None);
    let mut import = Import::begin(&*store)?;
    let store_index = |index: Merge, import: &mut Import| -> Result<MergedBodies, StoreError> {
        let merged = index.finish(now, founding.secret, last_id);
        let (writes, bodies) = merged.map_err(unusable)?;
        for write in writes {
            import.put(
                Table::Index,
                write.key.as_bytes(),
                write.value.unwrap_or_default(),
            )?;
        }
        Ok(bodies)
    };
    let totals = backup.read(ShardId::COUNT, |shard, table, key, value| {
        if let Some(index) = index.take_if(|_| table == Table::Bodies) {
            bodies = Some(store_index(index, &mut import)?);
        }
        match (table, &mut index, &bodies) {
            (Table::Index, Some(index), _) => {
                index.read(ShardId(shard), key, &value).map_err(unusable)
            }
            (Table::Bodies, _, Some(bodies)) => {
                let kept = bodies
                    .translate(ShardId(shard), key, value)
                    .map_err(unusable)?;
                kept.map_or(Ok(()), |value| import.put(table, key, value))
            }
            _ => Err(unusable(Damage::Record(key.to_vec()))),
        }
    })?;
    index.map(|it| store_index(it, &mut import)).transpose()?;
    import.flush()?;
    deliver_outbox(store.clone(), founding.secret)?;
    import.finish()?;
    Ok(totals)
}

/// Runs the merged store for as long as it takes to deliver what its shards had for each other.
fn deliver_outbox(store: Arc<dyn Store>, secret: Secret) -> Result<(), StartError> {
    let parts = Parts {
        store,
        clock: Arc::new(SystemClock),
        limits: Limits::default(),
        secret,
        reads_inline: true,
    };
    let (shard, mut committer) = Shard::open(parts)?;
    let committing = async {
        while committer.has_work().await {
            let sealed = committer.seal();
            committer.store(sealed);
            tokio::task::yield_now().await;
        }
        std::future::pending().await
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()?;
    let delivered = runtime.block_on(async {
        tokio::select! {
            delivered = shard.take_own_transfers() => delivered,
            never = committing => never,
        }
    });
    match shard.lifecycle().failure() {
        Some(failure) => Err(StoreError::Backend(failure).into()),
        None => Ok(delivered?),
    }
}

impl Shard {
    /// A batch is taken as its receiver would, so it reaches only that one's logs, and may lead to further batches.
    async fn take_own_transfers(&self) -> Result<()> {
        while let Some(&(to, _)) = self.last_transfers().first() {
            self.lock()?.0.broker.act_as(Some(to));
            let (transfers, last) = self.next_transfers(to).await?;
            self.take_transfers(&transfers).await?;
            self.forget_transfers(to, last)?;
            self.lock()?.0.broker.act_as(None);
        }
        self.barrier().await
    }
}
