//! A node's part in a cluster: its lease, the shards that it owns, its peers and its copy of the catalog.
//!
//! Nothing here looks at messages. The router asks it who owns a shard, and calls peers through it.

mod backup;
mod balance;
mod catalog;
mod lease;
mod peers;
mod placement;
mod plan;
mod shards;
mod traits;

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use fanwise_broker::{Secret, ShardId};
use fanwise_model::{Error, Millis, Time};
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;

use self::catalog::Replica;
pub use self::catalog::{Founding, founding};
pub(crate) use self::peers::{Call, CallError, Owner, decode, encode};
pub use self::placement::least_loaded;
pub use self::plan::cut_off;
use self::shards::Owned;
pub use self::traits::{
    CatalogLock, CatalogUpdate, Member, Network, NodeId, Registry, Report, Scheduler, Undelivered,
    View,
};
use crate::clock::SteadyTime;
use crate::lifecycle::{Lifecycle, Phase};
use crate::shard::{BlockCache, CommitGroup, Shard};
use crate::signals::CatalogSignals;
use crate::{Clock, Identity, Limits, Result, StartError};

/// How often a node renews its lease.
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(500);

/// How long after its last renewal a node may be evicted.
pub const LEASE: Duration = Duration::from_secs(5);

/// The same for a node whose process has gone, by what its peers find at its address.
///
/// They can be wrong, as behind a firewall. So no node answers from memory for longer than this after a renewal.
pub const SHORT_LEASE: Duration = Duration::from_secs(2);

/// How long a call looks for its shard. It outlasts a failover.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(12);

/// How long a node that has left still answers the calls that were on their way.
const LINGER: Duration = Duration::from_millis(200);

/// The pause before asking again for something that is being moved.
pub(crate) const RETRY: Duration = Duration::from_millis(50);

/// Everything that a node takes from outside, so that a simulation can supply it.
pub struct NodeParts {
    /// Stores the shards and the catalog, and decides who owns what.
    pub registry: Arc<dyn Registry>,
    /// Reaches the other nodes.
    pub network: Arc<dyn Network>,
    /// Its time of day should be the registry's, so that all nodes agree.
    pub clock: Arc<dyn Clock>,
    /// All the node's shards share them.
    pub limits: Limits,
    /// The same on every node.
    pub secret: Secret,
    /// Where peers reach this node.
    pub address: String,
    /// Only a simulation has one.
    pub scheduler: Option<Arc<dyn Scheduler>>,
}

/// Gives the background work of a shard that has just been opened.
type Maintain = dyn Fn(Shard) -> BoxFuture<'static, ()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Membership(Arc<Shared>);

/// Locks are taken in the order of these fields, and before any shard's.
struct Shared {
    parts: NodeParts,
    editing: tokio::sync::Mutex<()>,
    catching_up: tokio::sync::Mutex<()>,
    replica: RwLock<Replica>,
    state: RwLock<State>,
    time: Mutex<SteadyTime>,
    identity: Identity,
    cache: BlockCache,
    /// One for each database.
    commit_groups: [OnceLock<CommitGroup>; ShardId::COUNT],
    catalog_signals: CatalogSignals,
    /// Every member is known to have this version of the catalog.
    broadcast_version: AtomicU64,
    /// Signals a change in who owns or answers what, or in the phase.
    routes_changed: watch::Sender<()>,
    renewed: watch::Sender<()>,
    renew_now: Notify,
    lifecycle: Lifecycle,
}

/// The node's place in the cluster, as far as it knows.
#[derive(Default)]
struct State {
    /// Zero while it is no member.
    id: NodeId,
    /// On [`Clock::elapsed`]: when it began its last renewal.
    renewed_at: Option<Millis>,
    view: Arc<View>,
    /// The peers that do not answer its pings.
    silent: BTreeSet<NodeId>,
    /// The peers whose address has refused a ping or passed to another node, and that have answered none since.
    gone: Vec<NodeId>,
    reaches_stores: Option<bool>,
    owned: [Option<Owned>; ShardId::COUNT],
    /// Being handed over. They take no new calls, but their timers still run.
    leaving: [Option<Owned>; ShardId::COUNT],
}

impl Membership {
    /// Registers the node and reads the catalog. It takes no shard before [`Membership::start`].
    pub async fn join(parts: NodeParts) -> Result<Self, StartError> {
        let id = parts.registry.join(&parts.address).await?;
        let membership = Self(Arc::new(Shared {
            editing: <_>::default(),
            catching_up: <_>::default(),
            replica: <_>::default(),
            state: RwLock::new(State {
                id,
                ..State::default()
            }),
            time: Mutex::new(SteadyTime::new(
                parts.clock.wall(),
                parts.clock.elapsed(),
                0,
            )),
            identity: Identity {
                secret: parts.secret,
            },
            cache: BlockCache::new(parts.limits.cache_bytes),
            commit_groups: <_>::default(),
            catalog_signals: <_>::default(),
            broadcast_version: <_>::default(),
            routes_changed: <_>::default(),
            renewed: <_>::default(),
            renew_now: Notify::new(),
            lifecycle: <_>::default(),
            parts,
        }));
        membership.renew().await?;
        Ok(membership)
    }

    /// Keeps the lease and a share of the shards, in the background, until the node stops.
    pub fn start(
        &self,
        maintain: impl Fn(Shard) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) {
        let membership = self.clone();
        self.spawn(async move { membership.run(&maintain).await });
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        match &self.0.parts.scheduler {
            Some(scheduler) => scheduler.spawn(Box::pin(task)),
            None => drop(tokio::spawn(task)),
        }
    }

    pub fn parts(&self) -> &NodeParts {
        &self.0.parts
    }

    /// Zero while the node is no member.
    pub fn node_id(&self) -> NodeId {
        self.0.state.read().id
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub fn lifecycle(&self) -> &Lifecycle {
        &self.0.lifecycle
    }

    /// The time of day.
    pub fn now(&self) -> Time {
        let time = &mut *self.0.time.lock();
        time.now(&*self.0.parts.clock)
            .saturating_add_signed(time.offset)
    }

    /// Signals a change in who owns or answers what, or in the phase.
    pub fn route_changes(&self) -> watch::Receiver<()> {
        self.0.routes_changed.subscribe()
    }

    pub fn is_serving(&self) -> bool {
        self.0.lifecycle.phase() == Phase::Serving
    }

    pub fn enter_phase(&self, phase: Phase) {
        self.0.lifecycle.enter(phase);
        self.0.routes_changed.send_replace(());
        // They stop later, one by one, as they are handed over.
        self.shards()
            .iter()
            .for_each(|it| it.enter(Phase::Draining));
    }

    /// Stops at once, and gives up every shard.
    pub fn finish(&self, outcome: Result<(), String>) {
        self.0.lifecycle.enter(Phase::Stopping);
        self.forfeit();
        self.0.lifecycle.finish(outcome);
    }

    pub fn unreadiness(&self) -> Option<&'static str> {
        let state = self.0.state.read();
        if !self.has_renewed_within(&state, LEASE) {
            Some("this node cannot reach the database")
        } else if !state.silent.is_empty() && cut_off(&state.view).contains(&state.id) {
            Some("this node cannot reach its peers")
        } else {
            None
        }
    }

    /// Fails if the node may have been evicted, so that what it knows may be out of date.
    pub fn check_lease(&self) -> Result<()> {
        let has_lease = self.has_lease(&self.0.state.read());
        has_lease.then_some(()).ok_or(Error::Unavailable)
    }

    /// Like [`Membership::check_lease`], but waits for a renewal that is only late.
    pub async fn wait_for_lease(&self) -> Result<()> {
        let is_late = || {
            let state = self.0.state.read();
            !self.has_lease(&state) && self.has_renewed_within(&state, LEASE)
        };
        let id = self.node_id();
        while is_late() {
            sleep(RETRY).await;
        }
        self.check_lease()?;
        // If it has joined again meanwhile, what it knew before was out of date.
        (self.node_id() == id)
            .then_some(())
            .ok_or(Error::Unavailable)
    }

    /// While this holds nobody can evict the node, so what it owns and knows is current.
    fn has_lease(&self, state: &State) -> bool {
        self.has_renewed_within(state, SHORT_LEASE)
    }

    /// A node counts a little less time than the registry, whose clock may run faster.
    fn has_renewed_within(&self, state: &State, time: Duration) -> bool {
        let trusted = time.as_millis() as Millis * 19 / 20;
        let now = self.0.parts.clock.elapsed();
        state.renewed_at.is_some_and(|at| now < at + trusted)
    }
}
