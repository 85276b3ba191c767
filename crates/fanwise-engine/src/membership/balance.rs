//! Keeps this node at its share of the shards: it claims free ones, and hands over those that it has too many.

use fanwise_broker::ShardId;
use futures_util::future::join_all;
use tracing::info;

use super::plan::quota;
use super::{Maintain, Membership};
use crate::lifecycle::Phase;
use crate::shard::Shard;

impl Membership {
    /// Runs until the node is told to stop, and then hands everything over.
    pub(super) async fn keep_share(&self, maintain: &Maintain) {
        let mut renewed = self.0.renewed.subscribe();
        while self.0.lifecycle.phase() != Phase::Stopping {
            if self.balance(maintain).await {
                self.announce().await;
            }
            tokio::select! {
                biased;
                () = self.0.lifecycle.reached(Phase::Stopping) => {}
                _ = renewed.changed() => {}
            }
        }
        join_all(self.shard_ids().into_iter().map(|id| self.hand_over(id))).await;
    }

    fn shard_ids(&self) -> Vec<ShardId> {
        self.shards().iter().map(Shard::id).collect()
    }

    /// Returns whether a shard has changed hands.
    async fn balance(&self, maintain: &Maintain) -> bool {
        self.drop_failed();
        let (id, view) = {
            let state = self.0.state.read();
            (state.id, state.view.clone())
        };
        if view.member(id).is_none() {
            return false;
        }
        let (quota, mut open) = (quota(&view, id), self.shard_ids());
        let closed = |owner| {
            let owned = ShardId::all().filter(|shard| view.owners[shard.index()] == owner);
            owned
                .filter(|shard| !open.contains(shard))
                .collect::<Vec<_>>()
        };
        // The registry has these in this node's name after a failed commit or claim.
        let mut wanted = closed(Some(id));
        let room = quota.saturating_sub(open.len());
        let unwanted = wanted.split_off(room.min(wanted.len()));
        wanted.extend(closed(None).into_iter().take(room - wanted.len()));

        // The highest go first, so the leader changes least.
        let surplus = open.split_off(quota.min(open.len()));
        // Each on its own, so that one whose store is stuck holds up no other.
        let release = |shard| async move {
            self.hand_over(shard).await;
            self.0.parts.registry.release(id, shard).await
        };
        let released = join_all(surplus.into_iter().chain(unwanted).map(release)).await;

        let claims = join_all(wanted.iter().map(|it| self.take_over(id, *it, maintain))).await;
        if claims.contains(&Some(false)) {
            // A peer was quicker, and others may still be free.
            self.renew_soon();
        }
        let has_moved = released.iter().any(Result::is_ok) || claims.contains(&Some(true));
        if has_moved {
            let shards: Vec<u8> = self.shard_ids().iter().map(|it| it.0).collect();
            info!("holding shards {shards:?}");
        }
        has_moved
    }
}
