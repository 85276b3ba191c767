//! What a node needs from outside: a registry that stores the cluster and decides who owns what, and a network.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fanwise_broker::{Secret, ShardId};
use fanwise_store::{KeyUse, Keyring, Store, StoreError, Totals};
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use crate::Committer;

/// Names a node from its joining until it leaves or is evicted. Later ones are greater, and none is zero.
pub type NodeId = i64;

/// What a node says of itself with each renewal.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub catalog_version: u64,
    /// The peers that do not answer it.
    pub silent: Vec<NodeId>,
    /// How its last few [probes](Registry::probe) went, if all went alike.
    pub reaches_stores: Option<bool>,
}

/// A node whose lease has not been taken away.
#[derive(Clone, Debug)]
pub struct Member {
    pub id: NodeId,
    pub address: String,
    /// The time since its last renewal, on the registry's clock.
    pub age: Duration,
    pub report: Report,
}

/// The cluster at one moment.
#[derive(Clone, Debug, Default)]
pub struct View {
    /// Oldest first.
    pub members: Vec<Member>,
    /// An owner is always a member.
    pub owners: [Option<NodeId>; ShardId::COUNT],
    pub catalog_version: u64,
}

impl View {
    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }
}

/// What made one version of the catalog. Versions count from 1.
#[derive(Clone, Debug)]
pub struct CatalogUpdate {
    pub version: u64,
    pub content: Bytes,
}

/// Keeps the members, who owns each shard, and the catalog.
///
/// Each call is atomic, and durable when it returns. After an error it may or may not have happened.
#[async_trait]
pub trait Registry: Send + Sync + 'static {
    /// Adds a member, whose lease starts now.
    async fn join(&self, address: &str) -> Result<NodeId, StoreError>;

    /// Returns `None` if the node has been evicted.
    async fn renew(&self, node: NodeId, report: &Report) -> Result<Option<View>, StoreError>;

    /// Reads the members and owners without renewing.
    async fn view(&self) -> Result<View, StoreError>;

    /// Fails unless this node reaches the stores that lie apart from the registry.
    async fn probe(&self) -> Result<(), StoreError>;

    /// This node's encryption keys, and which keys the cluster's data and members need. `None` without encryption.
    async fn encryption(&self) -> Result<Option<(Keyring, KeyUse)>, StoreError> {
        Ok(None)
    }

    /// Removes the members that are older than [`super::LEASE`], and those of `gone` that are older than
    /// [`super::SHORT_LEASE`]. That frees their shards.
    async fn evict(&self, gone: &[NodeId]) -> Result<(), StoreError>;

    /// Removes a member, which frees its shards.
    async fn leave(&self, node: NodeId) -> Result<(), StoreError>;

    /// Takes a shard unless another member has it. From then on, every store that an earlier claim gave fails.
    async fn claim(
        &self,
        node: NodeId,
        shard: ShardId,
    ) -> Result<Option<Arc<dyn Store>>, StoreError>;

    /// Which database holds a shard, counted from zero. A node commits its shards in one database together.
    fn database_of(&self, _shard: ShardId) -> usize {
        0
    }

    /// Frees a shard, if this node has it.
    async fn release(&self, node: NodeId, shard: ShardId) -> Result<(), StoreError>;

    /// Writes every shard and the catalog as of one moment, while commits go on. Blocks.
    fn back_up(&self, _secret: Secret, _writer: &mut dyn Write) -> Result<Totals, StoreError> {
        Err(StoreError::Backend("this registry makes no backups".into()))
    }

    /// The catalog's later updates, in order.
    async fn updates_after(&self, version: u64) -> Result<Vec<CatalogUpdate>, StoreError>;

    /// Waits for the sole right to append an update, and gives those after `version`.
    async fn lock_catalog(
        &self,
        version: u64,
    ) -> Result<(Box<dyn CatalogLock>, Vec<CatalogUpdate>), StoreError>;
}

/// The sole right to change the catalog.
///
/// Dropping it unlocks too. It is taken away from a holder that stalls, whose `append` then fails.
#[async_trait]
pub trait CatalogLock: Send {
    /// A `summary` replaces the update of its version and all before it.
    async fn append(
        self: Box<Self>,
        update: CatalogUpdate,
        summary: Option<CatalogUpdate>,
    ) -> Result<(), StoreError>;

    async fn unlock(self: Box<Self>);
}

/// Why a call to a peer has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undelivered {
    /// The peer has surely not seen the call.
    NotSent,
    /// Nor has it here, since its address refuses connections.
    Refused,
    /// It may have.
    Lost,
}

/// Carries calls between nodes.
#[async_trait]
pub trait Network: Send + Sync + 'static {
    /// Has the [`crate::cluster::PeerService`] at an address answer. Dropping this future cancels its work there.
    async fn call(&self, address: &str, call: Vec<u8>) -> Result<Vec<u8>, Undelivered>;

    /// Drops any connection to an address, so that the next call makes a new one.
    fn hang_up(&self, address: &str);
}

/// Stands in for a node's threads and for tokio's scheduler, so that a simulation decides when each task runs.
pub trait Scheduler: Send + Sync + 'static {
    /// Runs a task as a part of the node.
    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// Runs a shard's committer. The shard's store must never block.
    fn spawn_committer(&self, committer: Committer);
}

impl dyn Scheduler {
    /// Starts a task that ends when its outcome is no longer awaited.
    pub fn run<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (mut sender, outcome) = oneshot::channel();
        self.spawn(Box::pin(async move {
            tokio::select! {
                biased;
                () = sender.closed() => {}
                outcome = task => drop(sender.send(outcome)),
            }
        }));
        outcome
    }
}
