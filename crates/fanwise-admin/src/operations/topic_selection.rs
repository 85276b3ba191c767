//! Moves chosen messages from a queue to a topic. Each leaves the queue in the commit that publishes it.

use std::collections::HashMap;
use std::sync::Arc;

use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Delivery, Transaction};
use fanwise_jobs::{as_published, is_event};
use fanwise_model::{Entry, Error, Queue, Skipped, Topic};

use super::render::batch_size;
use crate::Admin;
use crate::api::Refusal;
use crate::reply::Result;

/// How often in a row a batch is read again because a consumer took one of its messages first.
const CONFLICTS_MAX: usize = 10;

type Outcomes = Vec<Result<(), Skipped>>;

impl Admin {
    /// Follows the rules of [`fanwise_engine::Engine::intervene`], and likewise gives an outcome for each rising position.
    pub(super) async fn move_to_topic(
        &self,
        queue: &Queue,
        positions: &[u64],
        topic: &Topic,
        takes_in_flight: bool,
    ) -> Result<Outcomes> {
        let batch = batch_size(self.engine.queue_stats(queue.meta.id).await?.depth);
        let (mut outcomes, mut conflicts) = (Outcomes::new(), 0);
        while let rest @ &[first, ..] = &positions[outcomes.len()..] {
            let span = (rest[rest.len() - 1] - first).min(batch as u64 - 1) as usize + 1;
            let mut read = self.engine.peek(queue.meta.id, first, span).await?;
            // A transaction stays on one shard of a cluster.
            read.retain(|it| ShardId::of(position(it)) == ShardId::of(first));
            let last = read.last().map_or(first, position);
            let wanted = &rest[..rest.partition_point(|it| *it <= last)];
            let (part, moving) = self.judge(queue, &read, wanted, takes_in_flight).await?;
            let consume = moving.iter().map(|it| (queue.meta.id, it.entry.receipt));
            let messages = moving.iter();
            let messages = messages.map(|it| as_published(&self.engine, it, queue, topic));
            let transaction = Transaction {
                consume: consume.collect(),
                publish: vec![(topic.meta.id, messages.collect())],
                ..Transaction::default()
            };
            let moved = match moving.is_empty() {
                true => Ok(()),
                false => self.engine.transact(transaction).await,
            };
            match moved {
                Ok(()) => {
                    outcomes.extend(part);
                    conflicts = 0;
                }
                Err(Error::Conflict) if conflicts < CONFLICTS_MAX => conflicts += 1,
                Err(Error::Conflict) => {
                    let message =
                        "consumers keep taking these messages first; stop them, and try again";
                    return Err(Refusal::conflict(message));
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(outcomes)
    }

    /// Gives an outcome for each of the `wanted` positions, and the messages that may move. `read` has no gaps.
    async fn judge<'a>(
        &self,
        queue: &Queue,
        read: &'a [Delivery],
        wanted: &[u64],
        takes_in_flight: bool,
    ) -> Result<(Outcomes, Vec<&'a Delivery>)> {
        let (mut outcomes, mut moving) = (vec![Err(Skipped::Gone); wanted.len()], Vec::new());
        // For each group so far: whether all of its messages up to here move.
        let mut is_clear = HashMap::<Option<Arc<str>>, bool>::new();
        for delivery in read {
            let entry = &delivery.entry;
            let Ok(at) = wanted.binary_search(&position(delivery)) else {
                is_clear.insert(entry.group.clone(), false);
                continue;
            };
            let is_first = match is_clear.get(&entry.group) {
                _ if !queue.ordering.is_fifo() => true,
                Some(is_clear) => *is_clear,
                None => self.leads_its_group(queue, entry).await?,
            };
            let is_in_flight = entry.hidden_until.is_some() && entry.receipt.receives > 0;
            outcomes[at] = if !is_first {
                Err(Skipped::NotFirst)
            } else if is_in_flight && !takes_in_flight {
                Err(Skipped::InFlight)
            } else if !is_event(&delivery.message) {
                Err(Skipped::NotForTopic)
            } else {
                moving.push(delivery);
                Ok(())
            };
            is_clear.insert(entry.group.clone(), outcomes[at].is_ok());
        }
        Ok((outcomes, moving))
    }

    /// Once true it stays so, since a group only grows at its end.
    async fn leads_its_group(&self, queue: &Queue, entry: &Entry) -> Result<bool> {
        let name = entry.group.as_deref().unwrap_or_default();
        let group = self.engine.group(queue.meta.id, name).await?;
        let head = group.and_then(|it| it.head);
        Ok(head.is_some_and(|it| it.receipt.position == entry.receipt.position))
    }
}

fn position(delivery: &Delivery) -> u64 {
    delivery.entry.receipt.position
}
