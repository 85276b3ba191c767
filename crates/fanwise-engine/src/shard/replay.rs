//! A shard's part in a replay: it copies logged messages into a subscription's queue.

use fanwise_broker::Prepared;
use fanwise_model::{Error, Id, Ordering, Subscription};

use super::admission::Intake;
use super::delivery::Origin;
use super::directory::{Directory, candidate};
use super::{Logged, Shard};
use crate::Result;

impl Shard {
    /// The subscriptions whose replay of a log on this shard is not over.
    pub fn replaying(&self) -> Vec<Id> {
        let Directory {
            catalog, replaying, ..
        } = &*self.0.directory.read();
        let is_here = |id: &Id| {
            (catalog.subscriptions.by_id(*id)).is_some_and(|it| self.has_log(catalog, it.topic))
        };
        replaying.iter().copied().filter(is_here).collect()
    }

    /// Delivers messages and sets a mark, in one commit. Fails if the subscription has changed.
    pub async fn feed(
        &self,
        subscription: &Subscription,
        messages: &[Logged],
        mark: &str,
        value: u64,
    ) -> Result<()> {
        let fed = {
            let directory = self.0.directory.read();
            let current = directory.catalog.subscriptions.by_id(subscription.meta.id);
            if current.is_none_or(|current| **current != *subscription) {
                return Err(Error::Conflict);
            }
            let (copies, undeliverable) = self.copies(&directory, subscription, messages)?;
            self.apply(|broker, now| {
                if !copies.is_empty() {
                    let batches = [(None, &copies[..])];
                    let intake = Intake {
                        may_transfer: true,
                        ..Intake::new(&batches)
                    };
                    self.admit(&directory.catalog, broker, intake)?;
                    broker.send(now, &copies);
                }
                broker.count_undeliverable(subscription.topic, undeliverable);
                broker.set_mark(mark, Some(value));
                Ok(())
            })
        };
        fed.synced().await
    }

    /// The messages that pass the filter, ready to send, and how many more have no queue to go to.
    fn copies(
        &self,
        directory: &Directory,
        subscription: &Subscription,
        messages: &[Logged],
    ) -> Result<(Vec<Prepared>, u64)> {
        let topic = directory
            .catalog
            .topics
            .by_id(subscription.topic)
            .ok_or(Error::NoSuchTopic)?;
        let (destination, filter) = (
            directory.destination(topic, subscription),
            directory.filter(subscription.meta.id),
        );
        let passes =
            |it: &&Logged| filter.is_none_or(|filter| filter.matches(&candidate(&it.message)));
        let (mut copies, mut undeliverable) = (Vec::new(), 0);
        for logged in messages.iter().filter(passes) {
            let origin = Origin {
                topic: topic.meta.id,
                topic_key: &topic.meta.key,
                original: Some((logged.id.number, logged.arrived)),
                is_replay: true,
            };
            match destination.target(&logged.message) {
                // A replay is meant to repeat messages, so it is not deduplicated.
                Some(target) => copies.push(self.prepare(
                    Ordering::Unordered,
                    Some(origin),
                    &logged.message,
                    vec![target],
                )?),
                None => undeliverable += 1,
            }
        }
        Ok((copies, undeliverable))
    }
}
