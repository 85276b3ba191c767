//! Where one topic's messages go. An edit changes only the part for the subscriptions that it concerns.

use std::sync::Arc;

use fanwise_broker::Target;
use fanwise_filter::{Filter, FilterSet};
use fanwise_model::{Id, Message, Topic};
use hashbrown::HashMap;

use super::candidate;

/// Where one subscription's messages go.
pub(crate) struct Destination {
    pub queue: Option<Target>,
    pub dead_letter: Option<Target>,
    pub attributes_max: usize,
    /// Whether a cluster places one of those queues otherwise than the topic.
    pub is_placed_apart: bool,
}

impl Destination {
    pub fn target(&self, message: &Message) -> Option<Target> {
        self.queue
            .filter(|_| message.attributes.len() <= self.attributes_max)
            .or(self.dead_letter)
    }
}

/// A topic's live subscriptions.
pub(crate) struct Fanout {
    pub topic: Arc<Topic>,
    /// Whether, in a cluster, a publish may have to reach a second shard.
    pub may_transfer: bool,
    filters: FilterSet,
    /// One for each filter. A subscription that is removed leaves its filter behind, with `None` here.
    destinations: Vec<Option<Destination>>,
    positions: HashMap<Id, usize>,
}

impl Fanout {
    pub fn new(topic: Arc<Topic>) -> Self {
        Self {
            topic,
            may_transfer: false,
            filters: FilterSet::default(),
            destinations: Vec::new(),
            positions: HashMap::new(),
        }
    }

    pub fn add(&mut self, subscription: Id, filter: Option<Filter>, destination: Destination) {
        self.positions.insert(subscription, self.destinations.len());
        self.filters.push(filter);
        self.destinations.push(None);
        self.redirect(subscription, destination);
    }

    pub fn redirect(&mut self, subscription: Id, destination: Destination) {
        if let Some(at) = self.positions.get(&subscription) {
            self.may_transfer |= destination.is_placed_apart;
            self.destinations[*at] = Some(destination);
        }
    }

    pub fn remove(&mut self, subscription: Id) {
        if let Some(at) = self.positions.remove(&subscription) {
            self.destinations[at] = None;
        }
    }

    /// Whether so many filters have been left behind that it is worth making anew.
    pub fn is_sparse(&self) -> bool {
        4 * self.positions.len() < 3 * self.destinations.len()
    }

    /// Runs the filters. Also counts the matching subscriptions that have no queue for the message.
    ///
    /// `matching` is only scratch space.
    pub fn route(&self, message: &Message, matching: &mut Vec<usize>) -> (Vec<Target>, u32) {
        matching.clear();
        self.filters.matching(&candidate(message), matching);
        let (mut targets, mut undeliverable) = (Vec::with_capacity(matching.len()), 0);
        for destination in matching.iter().flat_map(|at| &self.destinations[*at]) {
            match destination.target(message) {
                Some(target) => targets.push(target),
                None => undeliverable += 1,
            }
        }
        (targets, undeliverable)
    }
}
