//! The calls that APIs and jobs make. This file has those for starting and stopping.

mod account;
mod catalog;
mod inspect;
mod logs;
mod messages;
mod moves;
mod taps;
mod terms;

use std::future::pending;
use std::sync::Arc;

use fanwise_broker::{Secret, ShardId};
use fanwise_model::Time;
use fanwise_store::{KeyUse, Keyring, MemoryStore, Store, StoreError};
use futures_util::future::Either;

pub use self::taps::Tap;
use self::taps::Taps;
pub use self::terms::Service;
use crate::cluster::{NodeParts, PeerService};
use crate::lifecycle::Phase;
use crate::membership::Membership;
use crate::router::{Node, Router};
use crate::shard::{CommitGroup, Shard, WriterThread};
use crate::{Committer, Identity, Limits, Parts, Result, StartError, SystemClock};

/// A handle to a single server, or to one node of a cluster. Clones share it.
#[derive(Clone)]
pub struct Engine {
    router: Router,
    taps: Arc<Taps>,
    /// See [`Engine::shard`].
    shard: ShardId,
}

/// Starting and stopping.
impl Engine {
    fn new(router: Router) -> Self {
        Self {
            router,
            taps: Arc::default(),
            shard: ShardId::FIRST,
        }
    }

    /// Recovers a single server's state, and starts its committer and background tasks. Needs a tokio runtime.
    pub fn start(store: Arc<dyn Store>, limits: Limits) -> Result<Self, StartError> {
        let mut secret = Secret::default();
        getrandom::fill(&mut secret).map_err(StartError::Random)?;
        let (engine, committer) = Self::open(Parts {
            store,
            clock: Arc::new(SystemClock),
            limits,
            secret,
            reads_inline: false,
        })?;
        CommitGroup::start(1, Some(WriterThread::start()?)).add(committer);
        tokio::spawn(engine.clone().maintain());
        Ok(engine)
    }

    /// An engine that keeps nothing, for tests.
    pub fn in_memory() -> Self {
        Self::start(Arc::new(MemoryStore::default()), Limits::default())
            .expect("an empty store opens")
    }

    /// Recovers the state and starts nothing: the caller runs the committer and [`Engine::maintain`].
    pub fn open(parts: Parts) -> Result<(Self, Committer), StartError> {
        let (shard, committer) = Shard::open(parts)?;
        crate::replay::upgrade(&shard)?;
        Ok((Self::new(Router::Single(shard)), committer))
    }

    /// After [`Engine::open`]: runs replays, trims logs and compacts blocks until the engine stops.
    pub async fn maintain(self) {
        if let Router::Single(shard) = &self.router {
            self.router.maintain(shard).await;
        }
    }

    /// Becomes a member of a cluster. Shards arrive in the background, and calls wait for them.
    pub async fn join(parts: NodeParts) -> Result<(Self, PeerService), StartError> {
        let node = Node::new(Membership::join(parts).await?);
        let router = Router::Cluster(node.clone());
        let engine = Self::new(router.clone());
        tokio::spawn(engine.scheduled(router.clone().measure_depths()));
        node.membership.start(move |shard| {
            let router = router.clone();
            Box::pin(async move { router.maintain(&shard).await })
        });
        Ok((engine, PeerService(node)))
    }

    /// The time of day. It follows the system clock, and so goes back if that is set back.
    pub fn now(&self) -> Time {
        match &self.router {
            Router::Single(shard) => shard.now(),
            Router::Cluster(node) => node.membership.now(),
        }
    }

    /// What makes message ids and receipt handles.
    pub fn identity(&self) -> &Identity {
        match &self.router {
            Router::Single(shard) => shard.identity(),
            Router::Cluster(node) => node.membership.identity(),
        }
    }

    /// The store that holds everything. A cluster has none such.
    pub fn store(&self) -> Option<&Arc<dyn Store>> {
        match &self.router {
            Router::Single(shard) => Some(shard.store()),
            Router::Cluster(_) => None,
        }
    }

    /// Writes a backup of all that is stored, as of one moment. Blocks.
    pub fn back_up(
        &self,
        mut writer: impl std::io::Write,
    ) -> Result<fanwise_store::Totals, StoreError> {
        match &self.router {
            Router::Single(shard) => fanwise_store::backup(&**shard.store(), writer),
            Router::Cluster(node) => {
                let parts = node.membership.parts();
                parts.registry.back_up(parts.secret, &mut writer)
            }
        }
    }

    /// This process's encryption keys, and which keys the data needs, on every node. `None` without encryption.
    pub async fn encryption(&self) -> Result<Option<(Keyring, KeyUse)>, StoreError> {
        match &self.router {
            Router::Single(shard) => {
                let store = shard.store();
                Ok(store.keyring().cloned().zip(store.key_use()))
            }
            Router::Cluster(node) => node.membership.parts().registry.encryption().await,
        }
    }

    /// Answers every waiting receive, and lets no other wait. The first step of a clean stop.
    pub fn drain(&self) {
        self.enter(Phase::Draining);
    }

    /// Waits until a stop has begun. Whoever keeps a client waiting outside [`Engine::receive`] should then answer.
    pub async fn draining(&self) {
        self.router.lifecycle().reached(Phase::Draining).await;
    }

    /// Refuses further calls, and waits until the earlier ones are synced.
    pub async fn stop(&self) {
        self.enter(Phase::Stopping);
        self.stopped().await;
    }

    fn enter(&self, phase: Phase) {
        match &self.router {
            Router::Single(shard) => shard.enter(phase),
            Router::Cluster(node) => node.membership.enter_phase(phase),
        }
    }

    /// Waits until the engine has stopped or failed, or this handle's term has ended.
    pub async fn stopped(&self) {
        let lifecycle = self
            .term()
            .map_or(self.router.lifecycle(), Shard::lifecycle);
        lifecycle.stopped().await;
    }

    /// What went wrong with storage, once something has. Nothing is acknowledged after that.
    pub fn failure(&self) -> Option<String> {
        self.router.lifecycle().failure()
    }

    /// Why this node should be sent no requests just now.
    pub fn unreadiness(&self) -> Option<&'static str> {
        self.router.node()?.membership.unreadiness()
    }

    /// Wrap each task in this before spawning it, so that a simulation can pause it with its node.
    pub fn scheduled<F>(&self, task: F) -> impl Future<Output = F::Output> + Send + use<F>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let parts = self.router.node().map(|it| it.membership.parts());
        let Some(scheduler) = parts.and_then(|it| it.scheduler.as_ref()) else {
            return Either::Left(task);
        };
        let outcome = scheduler.run(task);
        Either::Right(async {
            match outcome.await {
                Ok(outcome) => outcome,
                // The node was killed.
                Err(_) => pending().await,
            }
        })
    }
}
