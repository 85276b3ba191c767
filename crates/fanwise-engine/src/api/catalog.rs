//! Reading and changing the catalog of topics, queues and subscriptions.

use std::sync::Arc;

use fanwise_model::{Catalog, Error, Id, Queue, Subscription, Topic};
use tokio::sync::watch;

use crate::router::Router;
use crate::signals::CatalogSignals;
use crate::{Edit, Engine, Result, joining};

/// These closures run under a lock: keep them short, and never call the engine from inside.
impl Engine {
    /// To validate a request before making it. Like [`Engine::lookup`], it does not wait for a sync.
    pub fn topic(&self, key: &str) -> Option<Arc<Topic>> {
        self.lookup(|catalog| catalog.topics.get(key).cloned())
    }

    /// As [`Engine::topic`].
    pub fn queue(&self, key: &str) -> Option<Arc<Queue>> {
        self.lookup(|catalog| catalog.queues.get(key).cloned())
    }

    /// May show an edit that is not synced yet, so do not report what it shows.
    pub fn lookup<T>(&self, read: impl FnOnce(&Catalog) -> T) -> T {
        self.router.lookup(read)
    }

    /// Reads the catalog, and returns once what it saw is durable.
    pub async fn catalog<T>(&self, read: impl FnOnce(&Catalog) -> T) -> Result<T> {
        let seen = self.lookup(read);
        self.router.sync_catalog().await.map(|()| seen)
    }

    /// Signals each edit, perhaps before it is synced.
    pub fn catalog_changes(&self) -> watch::Receiver<()> {
        self.catalog_signals().any_change()
    }

    /// Waits until a subscription is no longer as it was seen. Edits of anything else do not wake it.
    pub async fn subscription_changed(&self, seen: &Arc<Subscription>) {
        let change = self.lookup(|catalog| {
            let current = catalog.subscriptions.by_id(seen.meta.id)?;
            Arc::ptr_eq(current, seen).then(|| self.catalog_signals().next_change_of(seen.meta.id))
        });
        if let Some(mut change) = change {
            let _ = change.changed().await;
        }
    }

    fn catalog_signals(&self) -> &CatalogSignals {
        match &self.router {
            Router::Single(shard) => shard.catalog_signals(),
            Router::Cluster(node) => node.membership.catalog_signals(),
        }
    }

    /// An atomic read and change. If `decide` fails, nothing changes.
    pub async fn edit<T, E: From<Error>>(
        &self,
        decide: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        let shard = self.router.node().map(|_| self.shard);
        let deciding = self.router.edit(|edit| {
            edit.shard = shard;
            decide(edit)
        });
        deciding.await
    }

    /// Call before a queue subscribes to a topic. A cluster then moves it to the topic's home, if it is empty.
    pub async fn join_topic(&self, queue: &str, topic: Id) -> Result<()> {
        let Some(found) = self.router.node().and_then(|_| self.queue(queue)) else {
            return Ok(());
        };
        joining::begin(&self.router, queue, topic).await?;
        joining::at_home(&self.router, found.meta.id, || async { Ok(()) }).await
    }

    /// An engine in memory with this one's catalog and no messages, on which to try edits. Stop it when done.
    pub async fn scratch_copy(&self) -> Result<Self> {
        let reading = self.edit(|edit| {
            Ok::<_, Error>((Catalog::default().changes_to(edit.catalog()), edit.last_id))
        });
        let (changes, last_id) = reading.await?;
        let copy = Self::in_memory();
        let filling = copy.edit(|edit| {
            (edit.changes, edit.last_id) = (changes, last_id);
            Ok::<_, Error>(())
        });
        filling.await?;
        Ok(copy)
    }
}
