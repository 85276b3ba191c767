//! Looking at queues without taking anything. Each answer is the sum of the shards' parts.

use std::sync::Arc;

use fanwise_model::{GroupStatus, Id, QueueStats, Time};

use crate::cluster::{NodeId, View};
use crate::joining::at_home;
use crate::router::operations::{
    self, AllStats, BlockedGroups, Group, GroupNames, NextPositions, Opened, Peek,
};
use crate::shard::{PEEK_BYTES, Shard};
use crate::{Delivery, Engine, Result, Stats, Tap};

impl Engine {
    /// A queue's depth and counters.
    pub async fn queue_stats(&self, queue: Id) -> Result<QueueStats> {
        let (mut sum, stats) = (QueueStats::default(), operations::QueueStats(queue));
        let ask = || self.router.call_queue(queue, &stats);
        let parts = at_home(&self.router, queue, ask).await?;
        parts.into_iter().for_each(|part| sum += part);
        Ok(sum)
    }

    /// For monitoring: what this node holds. It does not wait for a sync.
    pub fn all_stats(&self) -> Stats {
        let shards = self.router.local_shards();
        Stats::sum(self.now(), shards.iter().map(Shard::all_stats))
    }

    /// In a cluster: this node's id, and the nodes and shards as it last saw them.
    pub fn cluster_view(&self) -> Option<(NodeId, Arc<View>)> {
        let membership = &self.router.node()?.membership;
        Some((membership.node_id(), membership.view()))
    }

    /// Whether this is a node of a cluster.
    pub fn is_node(&self) -> bool {
        self.router.node().is_some()
    }

    /// In a cluster, where the other nodes reach this one.
    pub fn address(&self) -> Option<&str> {
        Some(&self.router.node()?.membership.parts().address)
    }

    /// As [`Engine::all_stats`], for a whole cluster.
    pub async fn whole_stats(&self) -> Result<Stats> {
        let parts = self.router.call_all(&AllStats()).await?;
        Ok(Stats::sum(self.now(), parts))
    }

    /// Counters start at zero when their shard is opened. They hold all that has happened since this time.
    pub async fn counted_since(&self) -> Result<Time> {
        let opened = self.router.call_all(&Opened()).await?;
        Ok(opened.into_iter().max().unwrap_or_default())
    }

    /// `None` if the group has no messages.
    pub async fn group(&self, queue: Id, name: &str) -> Result<Option<GroupStatus>> {
        let shards = self.router.shards_of(queue, name)?;
        let parts = self.router.call_each(&shards, &Group(queue, name)).await?;
        Ok(parts.into_iter().flatten().reduce(|mut sum, part| {
            sum.depth += part.depth;
            sum
        }))
    }

    /// The first names of non-empty groups after `after`, sorted.
    pub async fn group_names(
        &self,
        queue: Id,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<Arc<str>>> {
        let list = GroupNames(queue, after.map(Into::into), limit);
        let mut names = self.router.call_queue(queue, &list).await?.concat();
        names.sort_unstable();
        names.truncate(limit);
        Ok(names)
    }

    /// FIFO groups whose first message is hidden, those that free first coming first.
    pub async fn blocked_groups(&self, queue: Id, limit: usize) -> Result<Vec<GroupStatus>> {
        let list = BlockedGroups(queue, limit);
        let mut groups = self.router.call_queue(queue, &list).await?.concat();
        groups.sort_by_key(|group| group.head.as_ref().map(|head| head.hidden_until));
        groups.truncate(limit);
        Ok(groups)
    }

    /// Messages in order of arrival, hidden ones too; fewer than `limit` if they are large.
    ///
    /// Go on from the last one's position plus one.
    pub async fn peek(&self, queue: Id, from_position: u64, limit: usize) -> Result<Vec<Delivery>> {
        let mut found: Vec<Delivery> = Vec::new();
        // Shard after shard, since that is the order of positions.
        for shard in self.router.shards_of(queue, "")? {
            let bytes: u64 = found.iter().map(|it| u64::from(it.entry.size)).sum();
            if shard >= self.router.shard_of(from_position)
                && found.len() < limit
                && bytes < PEEK_BYTES
            {
                let peek = Peek(queue, from_position, limit - found.len());
                for encoded in self.router.call(shard, &peek).await? {
                    found.push(self.decode(&encoded)?);
                }
            }
        }
        Ok(found)
    }

    /// The position that the queue's next message will get: one for each shard that holds a part of it, in order.
    pub async fn next_positions(&self, queue: Id) -> Result<Vec<u64>> {
        let parts = self.router.call_queue(queue, &NextPositions(queue)).await?;
        Ok(parts.concat())
    }

    /// Keeps copies of what is received from the queue through this engine, while the tap is held.
    pub fn tap(&self, queue: Id) -> Arc<Tap> {
        self.taps.open(queue)
    }
}
