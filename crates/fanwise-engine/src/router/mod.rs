//! Gets an operation to its shard, wherever that is now, without ever doing it twice.

mod calls;
mod depths;
pub(crate) mod operations;
mod peer_service;
mod receive;
mod split;
mod supply;
mod transfers;
mod watch;

use std::sync::Arc;

use fanwise_account::Account;
use fanwise_broker::ShardId;
use fanwise_model::{Catalog, Error, Id, Queue};
use futures_util::future::join_all;

use self::operations::Operation;
pub use self::peer_service::PeerService;
use self::receive::Polls;
pub(crate) use self::split::Split;
use crate::lifecycle::Lifecycle;
use crate::membership::Membership;
use crate::shard::Shard;
use crate::{Edit, Result};

#[derive(Clone)]
pub(crate) enum Router {
    /// A single server's one shard, which holds everything and never moves.
    Single(Shard),
    Cluster(Node),
}

/// What routing needs on a node of a cluster.
#[derive(Clone)]
pub(crate) struct Node {
    pub membership: Membership,
    polls: Arc<Polls>,
    /// In the handle of a term, its shard as it was opened. The handle stops when that shard does.
    pub term: Option<Shard>,
}

impl Node {
    pub fn new(membership: Membership) -> Self {
        Self {
            polls: Arc::default(),
            membership,
            term: None,
        }
    }

    /// Fails once the node has stopped, or this handle's term has ended.
    fn check_running(&self) -> Result<()> {
        let is_over = self.term.as_ref().is_some_and(|home| !home.is_open());
        if is_over || self.membership.lifecycle().is_stopped() {
            return Err(Error::Stopped);
        }
        Ok(())
    }

    fn account(&self) -> &Arc<Account> {
        &self.membership.parts().limits.account
    }

    pub fn queue(&self, id: Id) -> Result<Arc<Queue>> {
        let found = self.membership.lookup(|it| it.queues.by_id(id).cloned());
        found.ok_or(Error::NoSuchQueue)
    }

    fn shards_of(&self, queue: Id, group: &str) -> Result<Vec<ShardId>> {
        let only = ShardId::holding(&self.queue(queue)?.meta, group);
        Ok(only.map_or_else(|| ShardId::all().collect(), |it| vec![it]))
    }
}

/// Operations. A cluster's futures are boxed, to keep a single server's small.
impl Router {
    pub async fn call<O: Operation>(&self, shard: ShardId, operation: &O) -> Result<O::Output> {
        match self {
            Self::Single(only) => Ok(operation.run(only).await?),
            Self::Cluster(node) => Box::pin(node.call(shard, operation)).await,
        }
    }

    /// Has each shard do its own operation, and gives their outcomes in order.
    pub async fn call_parts<O: Operation>(
        &self,
        parts: &[(ShardId, &O)],
    ) -> Vec<Result<O::Output>> {
        match self {
            Self::Single(_) => {
                join_all((0..parts.len()).map(|at| self.call(parts[at].0, parts[at].1))).await
            }
            Self::Cluster(node) => Box::pin(node.call_parts(parts)).await,
        }
    }

    /// The answers are in the order of the shards.
    pub async fn call_each<O: Operation>(
        &self,
        shards: &[ShardId],
        operation: &O,
    ) -> Result<Vec<O::Output>> {
        let parts: Vec<_> = shards.iter().map(|shard| (*shard, operation)).collect();
        self.call_parts(&parts).await.into_iter().collect()
    }

    /// Calls every shard that holds a part of a queue.
    pub async fn call_queue<O: Operation>(
        &self,
        queue: Id,
        operation: &O,
    ) -> Result<Vec<O::Output>> {
        self.call_each(&self.shards_of(queue, "")?, operation).await
    }

    pub async fn call_all<O: Operation>(&self, operation: &O) -> Result<Vec<O::Output>> {
        let count = match self {
            Self::Single(_) => 1,
            Self::Cluster(_) => ShardId::COUNT,
        };
        let shards: Vec<ShardId> = ShardId::all().take(count).collect();
        self.call_each(&shards, operation).await
    }

    /// Where a queue's messages may lie: those of one group, or with an empty group, all.
    pub fn shards_of(&self, queue: Id, group: &str) -> Result<Vec<ShardId>> {
        match self {
            Self::Single(_) => Ok(vec![ShardId::FIRST]),
            Self::Cluster(node) => node.shards_of(queue, group),
        }
    }

    /// The shard that holds a position. A single server that was restored from a cluster has those of every shard.
    pub fn shard_of(&self, position: u64) -> ShardId {
        self.node()
            .map_or(ShardId::FIRST, |_| ShardId::of(position))
    }

    /// The shards that run in this process.
    pub fn local_shards(&self) -> Vec<Shard> {
        match self {
            Self::Single(only) => vec![only.clone()],
            Self::Cluster(node) => node.membership.shards(),
        }
    }

    pub fn node(&self) -> Option<&Node> {
        match self {
            Self::Single(_) => None,
            Self::Cluster(node) => Some(node),
        }
    }

    pub fn account(&self) -> &Arc<Account> {
        match self {
            Self::Single(only) => only.account(),
            Self::Cluster(node) => node.account(),
        }
    }

    pub fn lifecycle(&self) -> &Lifecycle {
        match self {
            Self::Single(only) => only.lifecycle(),
            Self::Cluster(node) => node.membership.lifecycle(),
        }
    }

    /// A handle that stops with `home`, and so never acts beside that shard's next owner.
    pub fn for_term(&self, home: &Shard) -> Self {
        let mut router = self.clone();
        if let Self::Cluster(node) = &mut router {
            node.term = Some(home.clone());
        }
        router
    }

    /// A local shard's background work, until that shard stops.
    pub async fn maintain(&self, shard: &Shard) {
        let term = self.for_term(shard);
        let as_owner = async {
            let _ = tokio::join!(
                biased;
                shard.trim_logs(),
                crate::replay::run(&term, shard),
                crate::joining::run(&term, shard),
            );
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = shard.lifecycle().stopped() => {}
            () = self.send_transfers(shard), if self.node().is_some() => {}
            () = shard.store_time() => {}
            _ = shard.compact_blocks() => {}
            _ = shard.read_ahead() => {}
            () = as_owner => {}
        }
    }
}

/// The catalog. A single server keeps it in its shard, and a cluster in its registry.
impl Router {
    pub fn lookup<T>(&self, read: impl FnOnce(&Catalog) -> T) -> T {
        match self {
            Self::Single(only) => only.lookup(read),
            Self::Cluster(node) => node.membership.lookup(read),
        }
    }

    /// Waits until what has been read of the catalog is durable, and every node has it.
    pub async fn sync_catalog(&self) -> Result<()> {
        match self {
            Self::Single(only) => only.barrier().await,
            Self::Cluster(node) => {
                node.check_running()?;
                Box::pin(node.membership.wait_for_lease()).await?;
                Box::pin(node.membership.broadcast_catalog()).await
            }
        }
    }

    pub async fn edit<T, E: From<Error>>(
        &self,
        decide: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        let node = match self {
            Self::Single(only) => return only.edit(decide)?.synced().await?,
            Self::Cluster(node) => node,
        };
        node.check_running()?;
        if node.term.is_some() {
            Box::pin(node.membership.wait_for_lease()).await?;
        }
        let may_edit = || {
            // No epoch fences the catalog, and an owner whose lease is over may have a successor already.
            if node.term.is_some() {
                node.membership.check_lease()?;
            }
            node.check_running()
        };
        Box::pin(node.membership.edit(may_edit, decide)).await
    }
}
