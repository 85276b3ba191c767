//! Background work, which runs on the node that owns its shard. A *term* is the time for which a node owns one.
//!
//! A single server has one term, on shard 0, for as long as it runs.

use std::sync::Arc;

use bytes::Bytes;
use fanwise_broker::ShardId;
use fanwise_model::Meta;
use futures_util::future::join_all;

use crate::router::Router;
use crate::router::operations::CallService;
use crate::shard::{Answerer, Shard};
use crate::{Engine, Result};

/// Answers calls until it is dropped. See [`Engine::serve`].
#[must_use]
pub struct Service {
    _answerer: Arc<Answerer>,
}

impl Engine {
    /// Waits until this node owns a shard. `None` once it is stopping.
    ///
    /// The handle that this gives stops when the shard passes on, before any successor's starts.
    pub async fn lead(&self, shard: ShardId) -> Option<Self> {
        let owned = match &self.router {
            Router::Single(only) => (only.is_open() && only.id() == shard).then(|| only.clone())?,
            Router::Cluster(node) => node.membership.until_owned(shard).await?,
        };
        Some(Self {
            router: self.router.for_term(&owned),
            ..self.on_shard(shard)
        })
    }

    /// Runs `work` with the handle of each term, for all shards side by side, until the node stops.
    ///
    /// If it ends before the term does, it is run again.
    pub async fn in_each_term<F: Future<Output = ()>>(&self, work: impl Fn(Self) -> F) {
        let work = &work;
        let terms = ShardId::all().map(|shard| async move {
            while let Some(term) = self.lead(shard).await {
                work(term).await;
            }
        });
        join_all(terms).await;
    }

    /// The shard that holds this handle's marks and blobs: that of its term, or else shard 0.
    pub fn shard(&self) -> ShardId {
        self.shard
    }

    /// A handle to the marks and blobs of any shard.
    pub fn on_shard(&self, shard: ShardId) -> Self {
        Self {
            shard,
            ..self.clone()
        }
    }

    /// The shard whose term does a topic's or queue's background work.
    pub fn home_of(&self, resource: &Meta) -> ShardId {
        (self.router.node()).map_or(ShardId::FIRST, |_| ShardId::home(resource))
    }

    /// On a term's handle: has `answer` take every node's [`Engine::call_service`] with this name and shard.
    pub fn serve<F>(
        &self,
        name: &'static str,
        answer: impl Fn(Bytes) -> F + Send + Sync + 'static,
    ) -> Service
    where
        F: Future<Output = Result<Bytes>> + Send + 'static,
    {
        let answerer: Arc<Answerer> = Arc::new(move |request| Box::pin(answer(request)));
        if let Some(shard) = self.term() {
            shard.set_service(name, &answerer);
        }
        Service {
            _answerer: answerer,
        }
    }

    /// Has the owner of a shard answer. A request that `is_repeatable` is made again if its answer is lost.
    pub async fn call_service(
        &self,
        shard: ShardId,
        name: &str,
        request: Bytes,
        is_repeatable: bool,
    ) -> Result<Bytes> {
        let call = CallService(name, request, is_repeatable);
        self.router.call(shard, &call).await
    }

    pub(super) fn term(&self) -> Option<&Shard> {
        match &self.router {
            Router::Single(shard) => Some(shard),
            Router::Cluster(node) => node.term.as_ref(),
        }
    }
}
