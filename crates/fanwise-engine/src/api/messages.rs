//! Publishing, sending, receiving and settling. In a cluster, each batch is split among the shards that it concerns.

use std::time::Duration;

use fanwise_broker::ShardId;
use fanwise_model::{
    Accepted, Catalog, Error, Id, Intervention, Message, Millis, Queue, Receive, Settled,
    Settlement, Skipped, Unsettled,
};
use serde::Deserialize;
use tokio::time::Instant;

use crate::joining::at_home;
use crate::router::operations::{
    Accept, CheckRoom, Flush, Intervene, PurgeGroups, Settle, Transact,
};
use crate::router::{Router, Split};
use crate::shard::{Addressee, check_message};
use crate::{Delivery, Encoded, Engine, Result, Transaction};

/// A job's state is one blob, and a cluster's whole commit must fit in one statement of the database.
const CLUSTER_BLOB_BYTES_MAX: usize = 256 << 20;

/// Each call is all or nothing, unless it fails with [`Error::Unavailable`].
impl Engine {
    /// Copies each message to the queues of the topic's matching subscriptions.
    pub async fn publish(&self, topic: Id, messages: &[Message]) -> Result<Vec<Accepted>> {
        self.accept(Addressee::Topic(topic), messages).await
    }

    /// Puts messages straight into a queue.
    pub async fn send(&self, queue: Id, messages: &[Message]) -> Result<Vec<Accepted>> {
        self.accept(Addressee::Queue(queue), messages).await
    }

    async fn accept(&self, to: Addressee, messages: &[Message]) -> Result<Vec<Accepted>> {
        let split = || self.accept_split(to, messages);
        match (&self.router, to) {
            (Router::Single(shard), _) => shard.accept(to, messages).await,
            (_, Addressee::Topic(_)) => Box::pin(split()).await,
            (router, Addressee::Queue(queue)) => Box::pin(at_home(router, queue, split)).await,
        }
    }

    async fn accept_split(&self, to: Addressee, messages: &[Message]) -> Result<Vec<Accepted>> {
        let (split, ordering) = self.lookup(|catalog| {
            let (meta, ordering) = to.find(catalog)?;
            let shard_of =
                |it: &Message| ShardId::accepting(meta, it.group.as_deref().unwrap_or_default());
            Ok::<_, Error>((Split::new(messages, shard_of), ordering))
        })?;
        let is_deduplicated = ordering.is_fifo() && messages.iter().all(|it| it.dedup_id.is_some());
        // What one shard would refuse must be found before another takes its part.
        if split.shard_count() > 1 {
            messages
                .iter()
                .try_for_each(|it| check_message(ordering, it).map(drop))?;
            if !ordering.is_fifo() && self.lookup(|catalog| limits_groups(catalog, to)) {
                let checks = split.call(&self.router, |part| CheckRoom(to, part, false));
                checks.await.into_iter().collect::<Result<()>>()?;
            }
        }
        split.merge(
            split
                .call(&self.router, |part| Accept(to, part, is_deduplicated))
                .await,
        )
    }

    /// Fails with [`Error::Conflict`] if an expected mark or a receipt is out of date.
    ///
    /// It commits on one shard, which then transfers the messages that belong on others.
    pub async fn transact(&self, transaction: Transaction) -> Result<()> {
        let Transaction {
            expect,
            marks,
            blobs,
            consume,
            ..
        } = &transaction;
        let blob_bytes: usize = blobs.iter().flat_map(|(_, it)| it).map(|it| it.len()).sum();
        if self.router.node().is_some() && blob_bytes > CLUSTER_BLOB_BYTES_MAX {
            return Err(Error::Invalid(format!(
                "a cluster stores at most {CLUSTER_BLOB_BYTES_MAX} bytes of a job's state"
            )));
        }
        let needs_home = !(expect.is_empty() && marks.is_empty() && blobs.is_empty());
        let consumed = consume.iter().map(|(_, it)| ShardId::of(it.position));
        let mut shards = consumed.chain(needs_home.then_some(self.shard));
        let shard = shards.next().unwrap_or(self.shard);
        if self.router.node().is_some() && shards.any(|other| other != shard) {
            return Err(Error::Invalid(
                "the receipts and marks of a transaction must lie on one shard".into(),
            ));
        }
        self.router.call(shard, &Transact(transaction)).await
    }

    /// Waits until the messages that are now on their way between a cluster's shards have arrived.
    pub async fn flush_transfers(&self) -> Result<()> {
        if self.is_node() {
            self.router.call_all(&Flush()).await?;
        }
        Ok(())
    }

    /// Leases messages. Dropping the future while it waits for one takes none.
    pub async fn receive(&self, request: Receive) -> Result<Vec<Delivery>> {
        let encoded = self.receive_encoded(request).await?;
        encoded.iter().map(|it| self.decode(it)).collect()
    }

    /// As [`Engine::receive`], for a caller who can use the messages where they lie, through [`Engine::decode`].
    pub async fn receive_encoded(&self, request: Receive) -> Result<Vec<Encoded>> {
        let queue = request.queue;
        let deliveries = match &self.router {
            Router::Single(shard) => shard.receive(&request).await?,
            Router::Cluster(node) => {
                let until = Instant::now() + Duration::from_millis(request.wait);
                let receive = || {
                    let left = until.saturating_duration_since(Instant::now());
                    node.receive(Receive {
                        wait: left.as_micros().div_ceil(1000) as Millis,
                        ..request.clone()
                    })
                };
                Box::pin(at_home(&self.router, queue, receive)).await?
            }
        };
        self.taps.record(queue, &deliveries);
        Ok(deliveries)
    }

    /// Copies no text if `T` borrows. Bytes that are no message stop their shard, if this process has it.
    pub fn decode<'a, T>(&self, encoded: &'a Encoded) -> Result<Delivery<T>>
    where
        T: Deserialize<'a> + From<&'a str>,
    {
        encoded.decode().ok_or_else(|| {
            let id = self.router.shard_of(encoded.entry.receipt.position);
            let shard = self
                .router
                .local_shards()
                .into_iter()
                .find(|it| it.id() == id);
            shard.map_or(Error::Unavailable, |it| {
                it.cannot_decode(encoded.entry.number)
            })
        })
    }

    /// Deletes, hides or abandons received messages. Gives an outcome for each settlement, in order.
    pub async fn settle(
        &self,
        queue: Id,
        settlements: &[Settlement],
    ) -> Result<Vec<Result<Settled, Unsettled>>> {
        let Some(node) = self.router.node() else {
            return self
                .router
                .call(ShardId::FIRST, &Settle(queue, settlements.into()))
                .await;
        };
        node.queue(queue)?;
        let split = Split::new(settlements, |it| ShardId::of(it.receipt.position));
        split.merge(Box::pin(split.call(&self.router, |part| Settle(queue, part))).await)
    }

    /// Deletes, releases or moves the messages at these positions, which should rise. Gives an outcome for each, in order.
    pub async fn intervene(
        &self,
        queue: Id,
        positions: &[u64],
        intervention: &Intervention,
    ) -> Result<Vec<Result<(), Skipped>>> {
        let split = Split::new(positions, |it| self.router.shard_of(*it));
        let calls = split.call(&self.router, |part| {
            Intervene(queue, part, intervention.clone())
        });
        split.merge(calls.await)
    }

    /// Drops these groups' present messages, a slice in each commit.
    pub async fn purge_groups(&self, queue: Id, groups: &[String]) -> Result<()> {
        let Some(found) = self.lookup(|it| it.queues.by_id(queue).cloned()) else {
            // The deletion must be durable before it is reported.
            return self
                .router
                .sync_catalog()
                .await
                .and(Err(Error::NoSuchQueue));
        };
        let split = Split::new(groups, |group| ShardId::accepting(&found.meta, group));
        let purges = split.call(&self.router, |part| PurgeGroups(queue, part));
        purges.await.into_iter().collect()
    }
}

/// Whether a queue that the messages may reach limits the size of a group.
fn limits_groups(catalog: &Catalog, to: Addressee) -> bool {
    let has_limit = |queue: &Queue| queue.group_bytes_max.is_some();
    match to {
        Addressee::Queue(id) => catalog.queues.by_id(id).is_some_and(|it| has_limit(it)),
        Addressee::Topic(id) => {
            let subscriptions = catalog.subscriptions_of(id);
            subscriptions
                .filter_map(|it| catalog.queues.get(&it.queue))
                .any(|it| has_limit(it))
        }
    }
}
