//! Waiting for a message on several shards or on another node, without taking it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fanwise_account::Holder;
use fanwise_broker::ShardId;
use fanwise_model::{Id, Receive};
use futures_util::future::select_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::Node;
use super::supply::Rank;
use crate::Result;
use crate::membership::{Call, Owner};

/// How long the nodes that have lately had messages are watched alone. On a busy queue one of them has a message by then, which saves the calls.
const HEAD_START: Duration = Duration::from_millis(5);

/// A queue, and the group that a receive is limited to.
type Scope = (Id, Option<String>);

/// Only the poll that holds its scope's lock watches, so that a message wakes one and not all.
#[derive(Default)]
pub(super) struct Watchers(Mutex<BTreeMap<Scope, Arc<tokio::sync::Mutex<()>>>>);

/// When dropped, forgets a scope's lock unless another poll uses it.
struct LockCleanup<'a>(&'a Watchers, &'a Scope);

impl Watchers {
    async fn one_at_a_time(&self, scope: Scope, watch: impl Future<Output = ()>) {
        let _cleanup = LockCleanup(self, &scope);
        let lock = self.0.lock().entry(scope.clone()).or_default().clone();
        let _guard = lock.lock().await;
        watch.await;
    }
}

impl Drop for LockCleanup<'_> {
    fn drop(&mut self) {
        let mut locks = self.0.0.lock();
        if locks
            .get(self.1)
            .is_some_and(|it| Arc::strong_count(it) == 1)
        {
            locks.remove(self.1);
        }
    }
}

impl Node {
    /// Returns false if the wait is over, and true if another try is due.
    pub(super) async fn watch(
        &self,
        shards: &[ShardId],
        request: &Receive,
        until: Instant,
    ) -> Result<bool> {
        let _place = self.account().long_polls.try_reserve(&Holder::Unnamed, 1)?;
        let watch_owner = |(rank, owner, shards): (Rank, Owner, Vec<ShardId>)| async move {
            if rank == Rank::Last && self.has_likely_source(request.queue) {
                sleep(HEAD_START).await;
            }
            match &owner {
                Owner::Here => self.watch_here(&shards, request).await,
                Owner::Peer(peer) => {
                    let call = Call::Watch(shards, request.clone());
                    let _ = self.membership.call_peer::<()>(peer, &call).await;
                }
                Owner::Nobody => return,
            }
            if let Some(supply) = self.polls.supplies.lock().get(request.queue) {
                supply.forget(owner.peer_id());
            }
        };
        let watch = async {
            let mut changes = self.membership.route_changes();
            let watches = self.ranked(shards, request).into_iter().map(watch_owner);
            if self.membership.is_serving() {
                tokio::select! {
                    biased;
                    _ = select_all(watches.map(Box::pin)) => {}
                    _ = changes.changed() => {}
                }
            }
        };
        let scope = (request.queue, request.group.clone());
        let woke = timeout_at(until, self.polls.watchers.one_at_a_time(scope, watch)).await;
        Ok(woke.is_ok() && self.membership.is_serving())
    }

    fn has_likely_source(&self, queue: Id) -> bool {
        let mut supplies = self.polls.supplies.lock();
        (supplies.get(queue)).is_some_and(|it| it.has_likely_source(Instant::now()))
    }

    /// Returns when a shard has a message for this receive, or may have gone.
    pub(super) async fn watch_here(&self, shards: &[ShardId], request: &Receive) {
        let mut changes = self.membership.route_changes();
        let watch = |id: &ShardId| {
            let shard = self.membership.enter(*id).map(|guard| guard.shard)?;
            Some(Box::pin(async move { shard.watch(request).await }))
        };
        let watches: Option<Vec<_>> = shards.iter().map(watch).collect();
        if let Some(watches) = watches.filter(|it| !it.is_empty()) {
            tokio::select! {
                biased;
                _ = select_all(watches) => {}
                _ = changes.changed() => {}
            }
        }
    }
}
