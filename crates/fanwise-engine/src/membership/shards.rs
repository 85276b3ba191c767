//! A shard while this node owns it: opening it, letting calls in, and giving it up.

use std::sync::Arc;
use std::time::Duration;

use fanwise_broker::ShardId;
use fanwise_model::Millis;
use fanwise_store::{Store, StoreError};
use tokio::sync::{OwnedRwLockReadGuard, RwLock};
use tokio::time::timeout;
use tracing::warn;

use super::{Maintain, Membership, NodeId};
use crate::lifecycle::Phase;
use crate::shard::{CommitGroup, Shard};
use crate::{Committer, Parts, StartError};

/// How long a hand-over waits for calls under way, and then for the last commit.
const LAST_CALLS_TIME: Duration = Duration::from_secs(2);
const LAST_COMMIT_TIME: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Owned {
    pub shard: Shard,
    /// On [`crate::Clock::elapsed`]: a time after its claim.
    pub since: Millis,
    /// Each call holds this for reading, so that a hand-over can wait for them.
    calls: Arc<RwLock<()>>,
}

/// Delays a shard's hand-over while a call uses it.
pub(crate) struct ShardGuard {
    pub shard: Shard,
    _call: OwnedRwLockReadGuard<()>,
}

impl Membership {
    /// `None` unless this node owns the shard and nobody else can.
    pub fn enter(&self, id: ShardId) -> Option<ShardGuard> {
        let state = self.0.state.read();
        let Owned { shard, calls, .. } = state.owned.get(id.index())?.clone()?;
        let _call = calls.try_read_owned().ok()?;
        (shard.is_open() && self.has_lease(&state)).then_some(ShardGuard { shard, _call })
    }

    /// Waits until this node owns a shard. `None` once it is stopping.
    pub async fn until_owned(&self, id: ShardId) -> Option<Shard> {
        let mut changes = self.route_changes();
        while self.is_serving() {
            if let Some(guard) = self.enter(id) {
                return Some(guard.shard);
            }
            changes.changed().await.ok()?;
        }
        None
    }

    /// The shards that this node owns, in order.
    pub fn shards(&self) -> Vec<Shard> {
        let state = self.0.state.read();
        state
            .owned
            .iter()
            .flatten()
            .map(|it| it.shard.clone())
            .collect()
    }

    /// The shards that must follow the catalog: those owned, and those still being handed over.
    pub(super) fn running_shards(&self) -> Vec<Shard> {
        let state = self.0.state.read();
        let all = state.owned.iter().chain(&state.leaving);
        all.flatten().map(|it| it.shard.clone()).collect()
    }

    /// Claims and opens a shard. Returns whether the node now owns it, or `None` after a failure.
    pub(super) async fn take_over(
        &self,
        node: NodeId,
        id: ShardId,
        maintain: &Maintain,
    ) -> Option<bool> {
        let taken = async {
            let Some(store) = self.0.parts.registry.claim(node, id).await? else {
                return Ok(false);
            };
            let (shard, committer) = self.open(id, store).await?;
            // Its last owner may have known a later catalog, which must not be undone.
            self.catch_up_fully().await?;
            Ok(self.install(node, shard, committer, maintain))
        };
        let taken = tokio::select! {
            biased;
            taken = taken => taken,
            // Its store may be the one that does not answer, and the other shards must be let go.
            () = self.until_cut_off(node) => return None,
        };
        let failed = |error| {
            let reason = format!("cannot open shard {}: {error}", id.0);
            match error {
                StartError::Store(StoreError::Backend(_)) => warn!("{reason}"),
                _ => self.finish(Err(reason)),
            }
        };
        taken.map_err(failed).ok()
    }

    async fn open(
        &self,
        id: ShardId,
        store: Arc<dyn Store>,
    ) -> Result<(Shard, Committer), StartError> {
        let node = &self.0.parts;
        let parts = Parts {
            store,
            clock: node.clock.clone(),
            limits: node.limits.clone(),
            secret: node.secret,
            reads_inline: node.scheduler.is_some(),
        };
        let (is_inline, cache) = (parts.reads_inline, self.0.cache.share());
        let open = move || Shard::open_as(Some(id), parts, cache);
        if is_inline {
            return open();
        }
        let opened = tokio::task::spawn_blocking(open);
        opened.await.map_err(std::io::Error::from)?
    }

    /// Brings the shard's catalog up to date and lets calls in, unless the membership has ended.
    fn install(
        &self,
        node: NodeId,
        shard: Shard,
        committer: Committer,
        maintain: &Maintain,
    ) -> bool {
        let (replica, id) = (self.0.replica.read(), shard.id());
        shard.follow(&shard.lookup(|own| own.changes_to(&replica.catalog)));
        // No earlier, or its timers would expire and move messages by the catalog that it was closed with.
        match &self.0.parts.scheduler {
            Some(scheduler) => scheduler.spawn_committer(committer),
            None => {
                let database_of = |shard| self.0.parts.registry.database_of(shard);
                let sharing = ShardId::all().filter(|it| database_of(*it) == database_of(id));
                let start = || CommitGroup::start(sharing.count(), None);
                (self.0.commit_groups[database_of(id)].get_or_init(start)).add(committer);
            }
        }
        let mut state = self.0.state.write();
        if state.id != node {
            shard.abandon();
            return false;
        }
        state.owned[id.index()] = Some(Owned {
            shard: shard.clone(),
            since: self.0.parts.clock.elapsed(),
            calls: <_>::default(),
        });
        if !self.is_serving() {
            shard.enter(Phase::Draining);
        }
        let (maintained, membership) = (maintain(shard), self.clone());
        self.spawn(async move {
            maintained.await;
            // If the shard has failed, it should be claimed and loaded again at once.
            membership.renew_soon();
        });
        self.0.routes_changed.send_replace(());
        true
    }

    /// Forgets the shards that have failed, or stops the node if one of them is damaged.
    pub(super) fn drop_failed(&self) {
        for shard in self.shards() {
            if let Some(failure) = shard.lifecycle().failure() {
                if shard.is_damaged() {
                    return self.finish(Err(format!("shard {}: {failure}", shard.id().0)));
                }
                warn!("giving up shard {}: {failure}", shard.id().0);
                self.0.state.write().owned[shard.id().index()] = None;
                self.0.routes_changed.send_replace(());
            }
        }
    }

    /// Lets the calls under way finish, and stops the shard.
    pub(super) async fn hand_over(&self, id: ShardId) {
        let leaving = {
            let state = &mut *self.0.state.write();
            state.leaving[id.index()] = state.owned[id.index()].take();
            state.leaving[id.index()].clone()
        };
        let Some(Owned { shard, calls, .. }) = leaving else {
            return;
        };
        shard.enter(Phase::Closing);
        self.0.routes_changed.send_replace(());
        let _ = timeout(LAST_CALLS_TIME, calls.write()).await;
        shard.enter(Phase::Stopping);
        let _ = timeout(LAST_COMMIT_TIME, shard.lifecycle().stopped()).await;
        shard.abandon();
        self.0.state.write().leaving[id.index()] = None;
    }
}
