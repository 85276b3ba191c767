//! Moves a queue's messages into a hidden topic's log, where a job can read them again after a crash.

use std::time::Duration;

use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Delivery, Engine, Transaction};
use fanwise_model::{Accept, Action, Error, Id, Message, Purpose, Receipt, Receive, Settlement};
use futures_util::future::try_join_all;

use crate::backoff::Backoff;

/// The detail of a moved message that holds the id that its sender was given.
pub(crate) const MESSAGE_ID: &str = "fanwise.MessageId";
/// A crash between the receive and the move holds the messages up for this long.
const LEASE: u64 = 5_000;
const PAUSE_MAX: Duration = Duration::from_secs(1);

/// Runs until the engine stops. It finds the queue by key, so it also serves one that is made again.
pub(crate) async fn move_messages(engine: Engine, queue_key: String, topic: Id) {
    let mut changes = engine.catalog_changes();
    let mut backoff = Backoff::default();
    loop {
        let outcome = match engine.queue(&queue_key) {
            Some(queue) => move_some(&engine, queue.meta.id, topic).await,
            None => changes
                .changed()
                .await
                .map(|()| true)
                .map_err(|_| Error::Stopped),
        };
        match outcome {
            Ok(true) => backoff = Backoff::default(),
            Err(Error::Stopped) => return,
            // While the server shuts down, a receive returns at once.
            Ok(false) | Err(_) => tokio::time::sleep(backoff.next(None).min(PAUSE_MAX)).await,
        }
    }
}

async fn move_some(engine: &Engine, queue: Id, topic: Id) -> Result<bool, Error> {
    const WAIT: u64 = 3_600_000;
    let request = Receive {
        bytes_max: Some(2 << 20),
        purpose: Purpose::Job,
        visibility: Some(LEASE),
        wait: WAIT,
        ..Receive::new(queue, 1000)
    };
    let deliveries = engine.receive(request).await?;
    if deliveries.is_empty() {
        return Ok(false);
    }
    let convert = |it: &Delivery| moved(engine, it);
    publish_received(engine, queue, topic, deliveries, &convert)
        .await
        .map(|_| true)
}

type Convert<'a> = &'a (dyn Fn(&Delivery) -> Message + Sync);

/// Deletes received messages from their queue in the commit that publishes them. Gives how many it moved.
pub(crate) async fn publish_received(
    engine: &Engine,
    queue: Id,
    topic: Id,
    mut deliveries: Vec<Delivery>,
    convert: Convert<'_>,
) -> Result<u64, Error> {
    // A transaction stays on one shard of a cluster, and so does each group.
    let shard = |it: &Delivery| ShardId::of(it.entry.receipt.position);
    let mut moves = Vec::new();
    while let Some(first) = deliveries.first().map(shard) {
        let part = deliveries.extract_if(.., |it| shard(it) == first).collect();
        moves.push(move_all(engine, queue, topic, part, convert));
    }
    Ok(try_join_all(moves).await?.into_iter().sum())
}

/// Holds on to the messages while the server is full: a redrive policy would count each new receive against them.
async fn move_all(
    engine: &Engine,
    queue: Id,
    topic: Id,
    mut deliveries: Vec<Delivery>,
    convert: Convert<'_>,
) -> Result<u64, Error> {
    let mut backoff = Backoff::default();
    while !deliveries.is_empty() {
        let consume = deliveries.iter().map(|it| (queue, it.entry.receipt));
        let moved = deliveries.iter().map(convert);
        let transaction = Transaction {
            consume: consume.collect(),
            publish: vec![(topic, moved.collect())],
            ..Transaction::default()
        };
        match engine.transact(transaction).await {
            Err(Error::Overloaded(_) | Error::Unavailable | Error::Conflict) => {}
            outcome => return outcome.map(|()| deliveries.len() as u64),
        }
        tokio::time::sleep(backoff.next(None).min(PAUSE_MAX)).await;
        let receipts = deliveries.iter().map(|it| it.entry.receipt);
        match hide(engine, queue, receipts, LEASE).await {
            // The others have expired, been taken by someone else, or were moved after all.
            Ok(are_held) => {
                let mut are_held = are_held.into_iter();
                deliveries.retain(|_| are_held.next() == Some(true));
            }
            Err(Error::Overloaded(_) | Error::Unavailable) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(0)
}

/// Sets how much longer received messages stay hidden. Gives for each whether it was still held.
pub(crate) async fn hide(
    engine: &Engine,
    queue: Id,
    receipts: impl Iterator<Item = Receipt>,
    duration: u64,
) -> Result<Vec<bool>, Error> {
    let settlement = |receipt| Settlement {
        receipt,
        accept: Accept::Latest,
        action: Action::Hide {
            duration,
            total_max: None,
        },
    };
    let settlements: Vec<_> = receipts.map(settlement).collect();
    let outcomes = engine.settle(queue, &settlements).await?;
    Ok(outcomes.iter().map(Result::is_ok).collect())
}

fn moved(engine: &Engine, delivery: &Delivery) -> Message {
    let id = delivery
        .published
        .as_ref()
        .map_or(delivery.entry.id, |it| it.id);
    Message {
        group: delivery.entry.group.as_deref().map(Into::into),
        details: vec![(MESSAGE_ID.into(), engine.identity().uuid(id).to_string())],
        ..delivery.message.clone()
    }
}
