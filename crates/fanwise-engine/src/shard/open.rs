//! Opens a shard on a store.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::thread;

use fanwise_account::Holder;
use fanwise_broker::{Broker, DEDUP_KEYS, Damage, Recovery, Secret, ShardId};
use fanwise_model::{Catalog, Error, Time};
use fanwise_store::{Store, StoreError, Table, marks_unfinished};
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
    #[error("a thread could not start: {0}")]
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
    /// Recovers a single server's state and starts nothing.
    pub fn open(parts: Parts) -> Result<(Self, Committer), StartError> {
        let cache = BlockCache::new(parts.limits.cache_bytes);
        Self::open_as(None, parts, cache)
    }

    /// Only a cluster's shards have an `id`.
    pub fn open_as(
        id: Option<ShardId>,
        parts: Parts,
        cache: BlockCache,
    ) -> Result<(Self, Committer), StartError> {
        let Parts {
            store,
            clock,
            limits,
            ..
        } = parts;
        let anchor = clock.elapsed();
        // A cluster's shards are smaller, and each scan is a trip to the database.
        let (mut broker, catalog, resumed) = match id.is_none() && !parts.reads_inline {
            true => recover_on_two_threads(&*store, clock.wall(), parts.secret)?,
            false => recover(&*store, clock.wall(), parts.secret)?,
        };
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
            cache,
            read_ahead: <_>::default(),
            identity: Identity { secret },
            opened,
            limits,
            reads_inline: parts.reads_inline,
            catalog_signals: <_>::default(),
            committed: <_>::default(),
            transferred: <_>::default(),
            services: <_>::default(),
            is_damaged: <_>::default(),
            lifecycle: <_>::default(),
        }));
        Ok((shard.clone(), Committer(shard)))
    }
}

/// With the steady time to go on from.
type Recovered = Result<(Broker, Catalog, Time), StartError>;

/// Reads the index of a store.
pub(crate) fn recover(store: &dyn Store, now: Time, secret: Secret) -> Recovered {
    recover_ranges(store, now, secret, &[(&[], None)])
}

fn recover_on_two_threads(store: &dyn Store, now: Time, secret: Secret) -> Recovered {
    let (start, end) = (&DEDUP_KEYS.start[..], &DEDUP_KEYS.end[..]);
    thread::scope(|scope| {
        let with_ids = thread::Builder::new().spawn_scoped(scope, || {
            recover_ranges(store, now, secret, &[(&[], Some(end))])
        })?;
        let (mut broker, catalog, resumed) =
            recover_ranges(store, now, secret, &[(&[], Some(start)), (end, None)])?;
        let with_ids = (with_ids.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        broker.take_dedup_ids(with_ids?.0);
        Ok((broker, catalog, resumed))
    })
}

fn recover_ranges(
    store: &dyn Store,
    now: Time,
    secret: Secret,
    ranges: &[(&[u8], Option<&[u8]>)],
) -> Recovered {
    // Zero stands for "never" in stored times.
    let mut recovery = Recovery::new(now.max(1), secret);
    for &(from, to) in ranges {
        let mut damage = Ok(());
        store.scan(Table::Index, from, to, &mut |key, value| {
            // Only a restore opens a store that it has not finished.
            if !marks_unfinished(Table::Index, key) {
                damage = recovery.read(key, value);
            }
            if damage.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        damage?;
    }
    Ok(recovery.finish())
}
