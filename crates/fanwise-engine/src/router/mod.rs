//! Gets an operation to its shard, wherever that is now, without ever doing it twice.

mod depths;
pub(crate) mod operations;
mod peer_service;
mod receive;
mod split;
mod transfers;

use std::sync::Arc;

use fanwise_account::Account;
use fanwise_broker::ShardId;
use fanwise_model::{Catalog, Error, Id, Queue};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use self::operations::Operation;
pub use self::peer_service::PeerService;
use self::receive::RemotePolls;
pub(crate) use self::split::Split;
use crate::lifecycle::Lifecycle;
use crate::membership::{CALL_TIMEOUT, Call, CallError, Membership, Owner, RETRY};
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
    polls: Arc<RemotePolls>,
    /// In a leader's handle, the home shard as it was opened. The handle stops when that shard does.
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

    /// Fails once the node has stopped, or this handle's term as leader has ended.
    fn check_running(&self) -> Result<()> {
        let is_over = self.term.as_ref().is_some_and(|home| !home.is_open());
        if is_over || self.membership.lifecycle().is_stopped() {
            return Err(Error::Stopped);
        }
        Ok(())
    }

    async fn run_here<O: Operation>(
        &self,
        shard: ShardId,
        operation: &O,
    ) -> Result<O::Output, CallError> {
        let guard = self.membership.enter(shard).ok_or(CallError::NotHere)?;
        self.check_running()?;
        operation.run(&guard.shard).await
    }

    /// Tries until the shard has an owner that answers.
    async fn call<O: Operation>(&self, shard: ShardId, operation: &O) -> Result<O::Output> {
        let give_up = Instant::now() + CALL_TIMEOUT;
        let (is_repeatable, mut may_have_happened) = (operation.is_repeatable(), false);
        loop {
            let owner = self.membership.owner(shard);
            // After the owner is known, so that a former leader never reaches its successor.
            self.check_running()?;
            let answer = match owner {
                Owner::Here => self.run_here(shard, operation).await,
                Owner::Peer(peer) => {
                    let call = (Call::On(shard, O::NUMBER), operation);
                    self.membership.call_peer(&peer, &call).await
                }
                Owner::Nobody => Err(CallError::NotHere),
            };
            match answer {
                Ok(answer) => return Ok(answer),
                // A refusal of the second try does not mean that nothing has changed.
                Err(CallError::Refused(Error::Overloaded(_))) if may_have_happened => break,
                Err(CallError::Refused(error)) => return Err(error),
                Err(CallError::Lost) if !is_repeatable => break,
                Err(_) if Instant::now() >= give_up => break,
                Err(error) => may_have_happened |= matches!(error, CallError::Lost),
            }
            sleep(RETRY).await;
        }
        self.check_running().and(Err(Error::Unavailable))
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

    /// The answers are in the order of the shards.
    pub async fn call_each<O: Operation>(
        &self,
        shards: &[ShardId],
        operation: &O,
    ) -> Result<Vec<O::Output>> {
        try_join_all(shards.iter().map(|shard| self.call(*shard, operation))).await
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
            Self::Single(_) => Ok(vec![ShardId::HOME]),
            Self::Cluster(node) => node.shards_of(queue, group),
        }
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

    /// A handle that stops with `home`, and so never acts beside a later leader.
    pub fn for_term(&self, home: &Shard) -> Self {
        let mut router = self.clone();
        if let Self::Cluster(node) = &mut router {
            node.term = Some(home.clone());
        }
        router
    }

    /// A local shard's background work, until that shard stops.
    pub async fn maintain(&self, shard: &Shard) {
        let as_leader = async {
            if shard.id() == ShardId::HOME {
                let leader = self.for_term(shard);
                let _ = tokio::join!(biased; shard.trim_logs(), crate::replay::run(&leader, shard));
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = shard.lifecycle().stopped() => {}
            () = self.send_transfers(shard), if self.node().is_some() => {}
            () = shard.store_time() => {}
            _ = shard.compact_blocks() => {}
            () = as_leader => {}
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
            // No epoch fences the catalog, and a leader whose lease is over may have a successor already.
            if node.term.is_some() {
                node.membership.check_lease()?;
            }
            node.check_running()
        };
        Box::pin(node.membership.edit(may_edit, decide)).await
    }
}
