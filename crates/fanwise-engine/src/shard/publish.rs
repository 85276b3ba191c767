//! Accepting messages, alone or in a transaction. Each call is all or nothing.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanwise_broker::layout::check_name;
use fanwise_broker::{Broker, DedupKeys, Prepared, ShardId, Target};
use fanwise_model::{
    Accepted, Catalog, Error, Id, Intervention, MESSAGE_BYTES_MAX, Message, MessageChange, Meta,
    Ordering, Receipt, Time,
};
use fanwise_store::MAX_VALUE_BYTES;
use serde::{Deserialize, Serialize};

use super::Shard;
use super::Unsynced;
use super::admission::Intake;
use super::delivery::{Origin, encode};
use super::directory::Directory;
use super::fanout::Fanout;
use crate::Result;

/// How long a call waits for a replay's last slice, or for a queue that is joining its topic. It outlasts a cluster's failover.
const HOLD_MAX: Duration = Duration::from_secs(12);

/// What messages are given to.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Addressee {
    Topic(Id),
    Queue(Id),
}

impl Addressee {
    pub fn find(self, catalog: &Catalog) -> Result<(&Meta, Ordering)> {
        match self {
            Self::Topic(id) => catalog
                .topics
                .by_id(id)
                .map(|it| (&it.meta, it.ordering))
                .ok_or(Error::NoSuchTopic),
            Self::Queue(id) => catalog
                .queues
                .by_id(id)
                .map(|it| (&it.meta, it.ordering))
                .ok_or(Error::NoSuchQueue),
        }
    }
}

/// Changes that commit together or not at all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Transaction {
    /// Marks, which are durable named numbers, that must have these values.
    pub expect: Vec<(String, Option<u64>)>,
    /// `None` removes. A reader's position is the mark named by its key.
    pub marks: Vec<(String, Option<u64>)>,
    /// Durable named bytes. `None` removes.
    pub blobs: Vec<(String, Option<Bytes>)>,
    /// Messages to delete from their queues. Each receipt, which a peek gives too, must be the latest.
    ///
    /// In a cluster they must all be of one [`crate::cluster::ShardId`], and come without marks and blobs.
    pub consume: Vec<(Id, Receipt)>,
    /// Messages for topics.
    pub publish: Vec<(Id, Vec<Message>)>,
    /// Messages for queues.
    pub send: Vec<(Id, Vec<Message>)>,
    /// For dead letters, whose commit is on the job's own shard. One that consumes messages ignores them anyway.
    #[serde(skip)]
    pub ignores_quotas: bool,
}

impl Shard {
    /// Publishes to a topic, or sends to a queue.
    pub async fn accept(&self, to: Addressee, messages: &[Message]) -> Result<Vec<Accepted>> {
        match to {
            Addressee::Topic(topic) => self.publish(topic, messages).await,
            Addressee::Queue(queue) => {
                let sent = {
                    let directory = self.0.directory.read();
                    self.check_takes_sends(&directory, queue)?;
                    let messages = self.prepare_send(&directory, queue, messages)?;
                    self.apply(|broker, now| {
                        self.admit(
                            &directory.catalog,
                            broker,
                            Intake::new(&[(None, &messages)]),
                        )?;
                        Ok(broker.send(now, &messages))
                    })
                };
                sent.synced().await
            }
        }
    }

    /// Fails as for a deleted queue if this one is moving or has moved, so that its caller looks for it again.
    fn check_takes_sends(&self, directory: &Directory, queue: Id) -> Result<()> {
        let Some(here) = self.0.id else {
            return Ok(());
        };
        let found = directory.catalog.queues.by_id(queue).filter(|it| {
            it.joining.is_none() && ShardId::holding(&it.meta, "").is_none_or(|it| it == here)
        });
        found.map(drop).ok_or(Error::NoSuchQueue)
    }

    async fn publish(&self, topic: Id, messages: &[Message]) -> Result<Vec<Accepted>> {
        let mut reached = BTreeSet::new();
        let is_held = |directory: &Directory| directory.is_held(topic);
        let published = self.when_not_held(is_held, |directory| {
            let (fanout, messages) = self.prepare_publish(directory, topic, messages)?;
            let published = self.apply(|broker, now| {
                let batches = [(Some(&fanout.topic.meta), &messages[..])];
                let intake = Intake {
                    may_transfer: fanout.may_transfer,
                    ..Intake::new(&batches)
                };
                self.admit(&directory.catalog, broker, intake)?;
                if fanout.may_transfer {
                    reached = broker.shards_reached(topic, &messages);
                }
                Ok(broker.publish(now, &fanout.topic, &messages))
            });
            Ok(published)
        });
        let accepted = published.await?;
        // So that nothing which the client does next can overtake these messages.
        if !reached.is_empty() {
            Box::pin(self.transfers_taken(|to| reached.contains(&to))).await?;
        }
        Ok(accepted)
    }

    /// Fails as [`Shard::accept`] would, and does nothing.
    pub fn check_room(&self, to: Addressee, messages: &[Message]) -> Result<()> {
        let directory = self.0.directory.read();
        let (topic, prepared) = match to {
            Addressee::Topic(topic) => (
                Some(to.find(&directory.catalog)?.0),
                self.prepare_publish(&directory, topic, messages)?.1,
            ),
            Addressee::Queue(queue) => (None, self.prepare_send(&directory, queue, messages)?),
        };
        let (core, _) = self.lock()?;
        self.check(
            &directory.catalog,
            &core.broker,
            Intake::new(&[(topic, &prepared)]),
        )
        .map(drop)
    }

    pub async fn transact(&self, transaction: &Transaction) -> Result<()> {
        let is_too_big = |(_, blob): &(_, Option<Bytes>)| {
            blob.as_ref().is_some_and(|it| it.len() > MAX_VALUE_BYTES)
        };
        if transaction.blobs.iter().any(is_too_big) {
            return Err(Error::Invalid(format!(
                "a blob may have at most {MAX_VALUE_BYTES} bytes"
            )));
        }
        let marks = transaction.marks.iter().map(|(name, _)| name);
        let mut names = marks.chain(transaction.blobs.iter().map(|(name, _)| name));
        names.try_for_each(|name| check_name(name))?;
        let is_held = |directory: &Directory| {
            (transaction.publish.iter()).any(|(topic, _)| directory.is_held(*topic))
                || (transaction.send.iter()).any(|(queue, _)| directory.is_joining(*queue))
        };
        self.when_not_held(is_held, |directory| {
            let published = transaction
                .publish
                .iter()
                .map(|(id, it)| self.prepare_publish(directory, *id, it));
            let published: Vec<_> = published.collect::<Result<_>>()?;
            let sent = transaction
                .send
                .iter()
                .map(|(id, it)| self.prepare_send(directory, *id, it));
            let sent: Vec<_> = sent.collect::<Result<_>>()?;
            let of_topics = published
                .iter()
                .map(|(fanout, it)| (Some(&fanout.topic.meta), &it[..]));
            let batches = of_topics.chain(sent.iter().map(|it| (None, &it[..])));
            let batches: Vec<_> = batches.filter(|(_, it)| !it.is_empty()).collect();
            let is_move = !transaction.consume.is_empty();
            let intake = Intake {
                batches: &batches,
                may_transfer: true,
                ignores_quotas: transaction.ignores_quotas || is_move,
                is_output: !is_move,
            };
            Ok(self.apply(|broker, now| {
                if !batches.is_empty() {
                    self.admit(&directory.catalog, broker, intake)?;
                }
                transaction.apply_own(broker, now)?;
                published
                    .iter()
                    .for_each(|(fanout, it)| broker.publish_anywhere(now, &fanout.topic, it));
                sent.iter()
                    .for_each(|messages| drop(broker.send(now, messages)));
                Ok(())
            }))
        })
        .await?;
        if self.0.id.is_some() && !(transaction.publish.is_empty() && transaction.send.is_empty()) {
            // This only sets the caller's pace: the messages are safe either way.
            let _ = self.transfers_taken(|_| true).await;
        }
        Ok(())
    }

    /// Runs `act` under the catalog's lock, so that no edit comes between filtering and fan-out.
    ///
    /// It first waits while a replay that is about to go live holds a topic, or a queue is joining its topic.
    async fn when_not_held<T>(
        &self,
        is_held: impl Fn(&Directory) -> bool,
        act: impl FnOnce(&Directory) -> Result<Unsynced<T>>,
    ) -> Result<T> {
        let unsynced = loop {
            let mut changes = {
                let directory = self.0.directory.read();
                if !is_held(&directory) {
                    break act(&directory)?;
                }
                self.catalog_changes()
            };
            tokio::select! {
                biased;
                () = self.0.lifecycle.stopped() => return Err(Error::Stopped),
                _ = changes.changed() => {}
                () = tokio::time::sleep(HOLD_MAX) => {
                    return Err(Error::Overloaded("the topic or queue is waiting for a replay to catch up, or for a move".into()));
                }
            }
        };
        unsynced.synced().await
    }

    /// Runs a topic's filters.
    pub fn prepare_publish(
        &self,
        directory: &Directory,
        topic: Id,
        messages: &[Message],
    ) -> Result<(Arc<Fanout>, Vec<Prepared>)> {
        let fanout = directory.fanout(topic)?;
        let origin = Origin {
            topic,
            topic_key: &fanout.topic.meta.key,
            original: None,
            is_replay: false,
        };
        let mut matching = Vec::new();
        let prepare = |message: &Message| {
            let (targets, undeliverable) = fanout.route(message, &mut matching);
            let mut prepared =
                self.prepare(fanout.topic.ordering, Some(origin), message, targets)?;
            prepared.undeliverable = undeliverable;
            Ok(prepared)
        };
        let prepared = messages.iter().map(prepare).collect::<Result<_>>()?;
        Ok((fanout, prepared))
    }

    pub fn prepare_send(
        &self,
        directory: &Directory,
        queue: Id,
        messages: &[Message],
    ) -> Result<Vec<Prepared>> {
        let (_, ordering) = Addressee::Queue(queue).find(&directory.catalog)?;
        messages
            .iter()
            .map(|it| self.prepare(ordering, None, it, vec![Target::direct(queue)]))
            .collect()
    }

    pub fn prepare(
        &self,
        ordering: Ordering,
        origin: Option<Origin>,
        message: &Message,
        targets: Vec<Target>,
    ) -> Result<Prepared> {
        Ok(Prepared {
            size: check_message(ordering, message)?,
            payload: encode(origin, message),
            group: message.group.as_deref().unwrap_or_default().into(),
            dedup: ordering
                .is_fifo()
                .then(|| self.dedup_keys(message))
                .flatten(),
            delay: message.delay,
            targets,
            undeliverable: 0,
        })
    }

    pub fn dedup_keys(&self, message: &Message) -> Option<DedupKeys> {
        let (group, id) = message.group.as_deref().zip(message.dedup_id.as_deref())?;
        Some(DedupKeys::new(&self.0.identity.secret, group, id))
    }
}

/// Gives the size of a message that the core can take.
pub fn check_message(ordering: Ordering, message: &Message) -> Result<u32> {
    if ordering.is_fifo() && message.group.as_deref().is_none_or(str::is_empty) {
        return Err(Error::Invalid(
            "a message to a FIFO topic or queue needs a group".into(),
        ));
    }
    let size = message.size();
    if size > MESSAGE_BYTES_MAX {
        return Err(Error::Invalid(format!(
            "a message may have at most {MESSAGE_BYTES_MAX} bytes"
        )));
    }
    Ok(size as u32)
}

impl Transaction {
    /// Checks the conditions, then makes every change but the new messages.
    fn apply_own(&self, broker: &mut Broker, now: Time) -> Result<()> {
        let holds = self
            .expect
            .iter()
            .all(|(name, value)| broker.mark(name) == *value)
            && self
                .consume
                .iter()
                .all(|(queue, receipt)| broker.is_latest(now, *queue, *receipt));
        if !holds {
            return Err(Error::Conflict);
        }
        let deletion = Intervention {
            change: MessageChange::Delete,
            takes_in_flight: true,
        };
        for &(queue, receipt) in &self.consume {
            broker.intervene(now, queue, &[receipt.position], &deletion)?;
        }
        self.marks
            .iter()
            .for_each(|(name, value)| broker.set_mark(name, *value));
        self.blobs
            .iter()
            .for_each(|(name, value)| broker.set_blob(name, value.clone()));
        Ok(())
    }
}
