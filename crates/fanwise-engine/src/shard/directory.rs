//! The catalog, with what publishing derives from it: compiled filters, and where each topic's messages go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fanwise_broker::{ShardId, Target, is_log_wanted};
use fanwise_filter::{Attribute, Candidate, Filter, FilterError, Scope};
use fanwise_model::{
    Catalog, Change, Error, FilterSource, Id, Message, ReplayStatus, Subscription, Topic,
};
use hashbrown::HashMap;
use parking_lot::RwLock;

use super::DeliveryRule;
use super::fanout::{Destination, Fanout};
use crate::Result;

/// Fails with the reason if a filter is not valid.
pub fn compile_filter(source: &FilterSource) -> Result<Filter, FilterError> {
    match source {
        FilterSource::AttributePolicy(json) => Filter::policy(json, Scope::Attributes),
        FilterSource::BodyPolicy(json) => Filter::policy(json, Scope::Body),
        FilterSource::Expression(text) => Filter::expression(text),
    }
}

/// A message as filters see it.
pub fn candidate(message: &Message) -> Candidate<'_> {
    let attributes = message.attributes.iter().map(|it| Attribute {
        name: &it.name,
        data_type: &it.data_type,
        value: it.value.as_bytes(),
    });
    Candidate::new(message.body.as_bytes(), attributes.collect())
}

#[derive(Default)]
pub(crate) struct Directory {
    pub catalog: Catalog,
    /// Subscriptions whose replay is not over.
    pub replaying: BTreeSet<Id>,
    /// Those whose replay is in its last step, each with its topic.
    closing: BTreeMap<Id, Id>,
    delivery_rule: Option<DeliveryRule>,
    filters: HashMap<Id, Filter>,
    /// Made at a topic's first publish, and then kept up to date.
    fanouts: RwLock<HashMap<Id, Arc<Fanout>>>,
}

/// What an edit will mean for the directory, worked out while it can still be refused.
#[derive(Default)]
pub(crate) struct Effects {
    /// The subscriptions that are made, changed or deleted, each with its topic and its new filter.
    subscriptions: Vec<(Id, Id, Option<Filter>)>,
    topics: Vec<Id>,
    /// The keys of the queues that are made, changed or deleted.
    queues: Vec<String>,
    /// The topics that get a reader.
    logs: Vec<Id>,
}

impl Directory {
    pub fn new(catalog: Catalog, delivery_rule: Option<DeliveryRule>) -> Result<Self> {
        let subscriptions = catalog
            .subscriptions
            .iter()
            .map(|it| Ok((it.meta.id, it.topic, filter_of(it)?)));
        let effects = Effects {
            subscriptions: subscriptions.collect::<Result<_>>()?,
            ..Effects::default()
        };
        let mut directory = Self {
            catalog,
            delivery_rule,
            ..Self::default()
        };
        directory.follow(effects);
        Ok(directory)
    }

    pub fn effects(&self, changes: &[Change]) -> Result<Effects> {
        let (catalog, mut effects) = (&self.catalog, Effects::default());
        let deleted = |it: &Arc<Subscription>| (it.meta.id, it.topic, None);
        for change in changes {
            match change {
                Change::PutTopic(topic) => effects.topics.push(topic.meta.id),
                Change::DeleteTopic(id) => {
                    effects.topics.push(*id);
                    effects
                        .subscriptions
                        .extend(catalog.subscriptions_of(*id).map(deleted));
                }
                Change::PutQueue(queue) => effects.queues.push(queue.meta.key.clone()),
                Change::DeleteQueue(id) => {
                    effects
                        .queues
                        .extend(catalog.queues.by_id(*id).map(|it| it.meta.key.clone()));
                }
                Change::PutSubscription(it) => {
                    effects
                        .subscriptions
                        .push((it.meta.id, it.topic, filter_of(it)?));
                }
                Change::DeleteSubscription(id) => {
                    effects
                        .subscriptions
                        .extend(catalog.subscriptions.by_id(*id).map(deleted));
                }
                Change::PutReader(reader) => effects.logs.push(reader.topic),
                _ => {}
            }
        }
        Ok(effects)
    }

    /// Call once the catalog has the edit.
    pub fn follow(&mut self, effects: Effects) {
        for topic in effects.topics {
            self.fanouts.get_mut().remove(&topic);
        }
        for (id, topic, filter) in effects.subscriptions {
            self.follow_subscription(id, topic, filter);
        }
        for key in &effects.queues {
            for it in self.catalog.subscriptions_into(key) {
                self.update_fanout(it.topic, |fanout| {
                    fanout.redirect(it.meta.id, self.destination(&fanout.topic, it));
                });
            }
        }
        for topic in effects.logs {
            self.update_fanout(topic, |fanout| self.note_log(fanout));
        }
    }

    fn follow_subscription(&mut self, id: Id, topic: Id, filter: Option<Filter>) {
        let subscription = self.catalog.subscriptions.by_id(id);
        match filter.filter(|_| subscription.is_some()) {
            Some(filter) => self.filters.insert(id, filter),
            None => self.filters.remove(&id),
        };
        self.replaying.remove(&id);
        self.closing.remove(&id);
        if let Some(replay) = subscription
            .and_then(|it| it.replay)
            .filter(|it| !it.is_over())
        {
            self.replaying.insert(id);
            self.closing
                .extend((replay.status == ReplayStatus::Closing).then_some((id, topic)));
        }
        self.update_fanout(topic, |fanout| {
            fanout.remove(id);
            subscription.inspect(|it| self.add_to(fanout, it));
        });
    }

    /// A fan-out that is not updated is dropped, and the next publish makes it anew.
    fn update_fanout(&self, topic: Id, update: impl FnOnce(&mut Fanout)) {
        let mut fanouts = self.fanouts.write();
        let updated = fanouts.get_mut(&topic).and_then(Arc::get_mut).map(update);
        if updated.is_none() || fanouts[&topic].is_sparse() {
            fanouts.remove(&topic);
        }
    }

    /// Whether a publish must wait for a replay's last slice.
    pub fn is_held(&self, topic: Id) -> bool {
        self.closing.values().any(|it| *it == topic)
    }

    /// Whether a message for this queue must wait until its home is settled.
    pub fn is_joining(&self, queue: Id) -> bool {
        self.catalog.joining_queues().any(|it| it.meta.id == queue)
    }

    pub fn filter(&self, subscription: Id) -> Option<&Filter> {
        self.filters.get(&subscription)
    }

    /// An edit can update it only if nobody keeps it beyond the directory's lock.
    pub fn fanout(&self, id: Id) -> Result<Arc<Fanout>> {
        if let Some(fanout) = self.fanouts.read().get(&id) {
            return Ok(fanout.clone());
        }
        let topic = self.catalog.topics.by_id(id).ok_or(Error::NoSuchTopic)?;
        let mut fanout = Fanout::new(topic.clone());
        for subscription in self.catalog.subscriptions_of(id) {
            self.add_to(&mut fanout, subscription);
        }
        self.note_log(&mut fanout);
        let fanout = Arc::new(fanout);
        self.fanouts.write().insert(id, fanout.clone());
        Ok(fanout)
    }

    fn add_to(&self, fanout: &mut Fanout, subscription: &Subscription) {
        if subscription.is_live() {
            let (id, destination) = (
                subscription.meta.id,
                self.destination(&fanout.topic, subscription),
            );
            fanout.add(id, self.filter(id).cloned(), destination);
        }
    }

    fn note_log(&self, fanout: &mut Fanout) {
        let (catalog, topic) = (&self.catalog, &fanout.topic.meta);
        fanout.may_transfer |= topic.is_spread && is_log_wanted(catalog, topic.id);
    }

    pub fn destination(&self, topic: &Topic, subscription: &Subscription) -> Destination {
        let mut is_placed_apart = false;
        let mut target = |key: &str| {
            let queue = self.catalog.queues.get(key)?;
            is_placed_apart |=
                ShardId::holding(&queue.meta, "") != ShardId::holding(&topic.meta, "");
            let (from_fifo, to_fifo) = (topic.ordering.is_fifo(), queue.ordering.is_fifo());
            let is_allowed = self.delivery_rule.is_none_or(|rule| rule(topic, queue));
            (is_allowed && (from_fifo || !to_fifo)).then_some(Target {
                queue: queue.meta.id,
                subscription: Some(subscription.meta.id),
                format: subscription.format,
                keeps_group: from_fifo == to_fifo,
            })
        };
        Destination {
            queue: target(&subscription.queue),
            dead_letter: subscription.dead_letter.as_deref().and_then(target),
            attributes_max: subscription.attributes_max.unwrap_or(usize::MAX),
            is_placed_apart,
        }
    }
}

/// Fails if a filter among these changes does not compile.
pub(crate) fn check_filters(changes: &[Change]) -> Result<()> {
    Directory::default().effects(changes).map(drop)
}

fn filter_of(subscription: &Subscription) -> Result<Option<Filter>> {
    let compiled = subscription.filter.as_ref().map(compile_filter).transpose();
    compiled.map_err(|error| {
        Error::Invalid(format!("the filter of {}: {error}", subscription.meta.key))
    })
}
