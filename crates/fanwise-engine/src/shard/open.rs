//! Opens a shard on a store.

use std::ops::ControlFlow;
use std::sync::Arc;

use fanwise_account::Holder;
use fanwise_broker::{Broker, Damage, Recovery, Secret, ShardId};
use fanwise_model::{Catalog, Error, Time};
use fanwise_store::{Store, StoreError, Table};
use parking_lot::{Mutex, RwLock};

use super::{BlockCache, Committer, Core, Directory, Limits, Shard, Shared};
use crate::clock::SteadyTime;
use crate::{Clock, Identity};

/// Why an engine could not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Damage(#[from] Damage),
    #[error(transparent)]
    Catalog(#[from] Error),
    #[error("the system gave no random bytes: {0}")]
    Random(getrandom::Error),
    #[error("the commit thread could not start: {0}")]
    Thread(#[from] std::io::Error),
}

/// Everything that an engine takes from outside, so that a simulation can supply it.
pub struct Parts {
    pub store: Arc<dyn Store>,
    pub clock: Arc<dyn Clock>,
    pub limits: Limits,
    /// Used only if the store is empty.
    pub secret: Secret,
    /// Reads the store on the calling task rather than on another thread.
    pub reads_inline: bool,
}

impl Shard {
    /// Recovers the state and starts nothing. Only a cluster's shards have an `id`.
    pub fn open(parts: Parts, id: Option<ShardId>) -> Result<(Self, Committer), StartError> {
        let Parts {
            store,
            clock,
            limits,
            ..
        } = parts;
        let anchor = clock.elapsed();
        let (mut broker, catalog, resumed) = recover(&*store, clock.wall(), parts.secret)?;
        id.inspect(|id| broker.become_shard(*id));
        let secret = *broker.secret();
        let mut core = Core {
            time: SteadyTime::new(resumed, anchor, broker.timeline().offset()),
            broker,
            polls: <_>::default(),
            log_changes: <_>::default(),
            replies: Vec::new(),
            syncing: None,
            sleeping_until: None,
            phase: <_>::default(),
            commits: <_>::default(),
        };
        let opened = core.time_of_day(&*clock);
        let shard = Self(Arc::new(Shared {
            directory: RwLock::new(Directory::new(catalog, limits.delivery_rule)?),
            index: Mutex::new(
                limits
                    .account
                    .index
                    .charge(&Holder::Unnamed, core.broker.index_size()),
            ),
            core: Mutex::new(core),
            id,
            wake_committer: <_>::default(),
            store,
            clock,
            cache: BlockCache::new(limits.cache_bytes),
            identity: Identity { secret },
            opened,
            limits,
            reads_inline: parts.reads_inline,
            catalog_signals: <_>::default(),
            committed: <_>::default(),
            transferred: <_>::default(),
            leader_service: <_>::default(),
            is_damaged: <_>::default(),
            lifecycle: <_>::default(),
        }));
        Ok((shard.clone(), Committer(shard)))
    }
}

/// Reads the index of a store. Also gives the steady time to go on from.
pub(crate) fn recover(
    store: &dyn Store,
    now: Time,
    secret: Secret,
) -> Result<(Broker, Catalog, Time), StartError> {
    // Zero stands for "never" in stored times.
    let mut recovery = Recovery::new(now.max(1), secret);
    let mut damage = Ok(());
    store.scan(Table::Index, &[], None, &mut |key, value| {
        damage = recovery.read(key, value);
        if damage.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    })?;
    damage?;
    Ok(recovery.finish())
}
