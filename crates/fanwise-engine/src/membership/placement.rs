//! What a cluster adds to a catalog edit: where new resources live, and counts of purges.

use std::collections::{BTreeMap, BTreeSet};

use fanwise_broker::ShardId;
use fanwise_model::{
    Api, Catalog, Change, DedupScope, Error, Id, Listing, Meta, Ordering, Queue, Resource,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{NodeId, View};
use crate::Result;

pub(super) fn place(catalog: &Catalog, view: &View, changes: &mut Vec<Change>) -> Result<()> {
    restate_queues(catalog, changes);
    let (mut topics, mut queues) = (
        Placer::new(&catalog.topics, view),
        Placer::new(&catalog.queues, view),
    );
    // By the key of their queue.
    let mut subscribed = BTreeMap::new();
    let (mut purged, mut fed) = (BTreeSet::new(), BTreeSet::new());
    for change in changes.iter_mut() {
        fed.extend(queues_fed_by(change).map(String::from));
        match change {
            Change::PutTopic(topic) => topics.place(&mut topic.meta, topic.ordering, None)?,
            Change::PutSubscription(it) => drop(subscribed.insert(it.queue.clone(), it.topic)),
            Change::PurgeQueue(id) => drop(purged.insert(*id)),
            _ => {}
        }
    }
    for change in changes.iter_mut() {
        match change {
            Change::PutQueue(queue) => {
                let Meta { id, key, .. } = &queue.meta;
                let old = catalog.queues.by_id(*id);
                queue.purges = old.map_or(0, |it| it.purges) + u32::from(purged.contains(id));
                queue.moves = old.map_or(0, |it| it.moves);
                queue.joining = old.and_then(|it| it.joining).filter(|_| !fed.contains(key));
                let earlier = || catalog.subscriptions_into(key).find(|it| it.queue == *key);
                let topic = match subscribed.get(key) {
                    // It is made for this topic alone, as for an HTTP subscription, so spreading it gains nothing.
                    Some(topic) if catalog.topics.by_id(*topic).is_some() => topics.find(*topic),
                    topic => (topic.copied().or_else(|| Some(earlier()?.topic)))
                        .and_then(|it| topics.find(it))
                        .map(Place::without_its_spread),
                };
                queues.place(&mut queue.meta, queue.ordering, topic)?;
            }
            Change::PutReader(reader) => {
                let old = catalog.reader(&reader.key).and_then(|it| it.home);
                reader.home = topics.find(reader.topic).map_or(old, |it| it.home);
            }
            _ => {}
        }
    }
    Ok(())
}

/// The keys of the queues that a change lets messages reach without a send.
fn queues_fed_by(change: &Change) -> impl Iterator<Item = &str> {
    let keys = match change {
        Change::PutSubscription(it) => [Some(&it.queue), it.dead_letter.as_ref()],
        Change::PutQueue(it) => [it.dead_letter.as_ref().map(|it| &it.queue), None],
        _ => [None, None],
    };
    keys.into_iter().flatten().map(String::as_str)
}

/// Adds a put for each queue whose record the edit alters without one: by a purge, or by calling off its move.
fn restate_queues(catalog: &Catalog, changes: &mut Vec<Change>) {
    let fed = changes.iter().flat_map(queues_fed_by);
    let joining = fed.filter_map(|key| catalog.queues.get(key).filter(|it| it.joining.is_some()));
    let mut altered = BTreeSet::from_iter(joining.map(|it| it.meta.id));
    altered.extend(changes.iter().filter_map(|change| match change {
        Change::PurgeQueue(id) => Some(*id),
        _ => None,
    }));
    for change in changes.iter() {
        match change {
            Change::PutQueue(Queue {
                meta: Meta { id, .. },
                ..
            })
            | Change::DeleteQueue(id) => drop(altered.remove(id)),
            _ => {}
        }
    }
    let altered = altered.iter().filter_map(|id| catalog.queues.by_id(*id));
    changes.extend(altered.map(|it| Change::PutQueue(Queue::clone(it))));
}

#[derive(Clone, Copy)]
struct Place {
    is_spread: bool,
    home: Option<u8>,
}

impl Place {
    fn of(meta: &Meta) -> Self {
        Self {
            is_spread: meta.is_spread,
            home: meta.home,
        }
    }

    /// For a queue that shares a topic's home, but is spread if its own ordering allows.
    fn without_its_spread(self) -> Self {
        Self {
            is_spread: true,
            ..self
        }
    }
}

/// Places the topics, or the queues, of one edit.
struct Placer<'a, T> {
    known: &'a Listing<T>,
    view: &'a View,
    new: BTreeMap<Id, Place>,
    /// How many of those have each home, by whether they are spread.
    added: BTreeMap<(bool, ShardId), usize>,
}

impl<'a, T: Resource> Placer<'a, T> {
    fn new(known: &'a Listing<T>, view: &'a View) -> Self {
        Self {
            known,
            view,
            new: BTreeMap::new(),
            added: BTreeMap::new(),
        }
    }

    fn find(&self, id: Id) -> Option<Place> {
        let known = self.known.by_id(id).map(|it| Place::of(it.meta()));
        known.or_else(|| self.new.get(&id).copied())
    }

    /// Leaves a resource where it is. A new one goes `beside` its topic, or else where there are fewest of its kind.
    fn place(&mut self, meta: &mut Meta, ordering: Ordering, beside: Option<Place>) -> Result<()> {
        let is_whole = ordering == Ordering::Fifo(DedupScope::Resource);
        let place = match self.find(meta.id) {
            Some(place) => place,
            None if meta.api == Api::Jobs => Place::of(meta),
            None => {
                let is_spread = !is_whole && beside.is_none_or(|it| it.is_spread);
                let home =
                    beside.map_or_else(|| Some(self.choose(meta.id, is_spread)), |it| it.home);
                Place { is_spread, home }
            }
        };
        self.new.insert(meta.id, place);
        (meta.is_spread, meta.home) = (place.is_spread, place.home);
        if meta.is_spread && is_whole {
            return Err(Error::Invalid(format!(
                "{} is spread over the cluster's shards, so it can only deduplicate within each message group; \
                 to deduplicate across groups, create it that way",
                meta.name
            )));
        }
        Ok(())
    }

    fn choose(&mut self, id: Id, is_spread: bool) -> u8 {
        let load = |shard: ShardId| {
            let added = self.added.get(&(is_spread, shard)).unwrap_or(&0);
            self.known.count_at(is_spread, shard.0) + added
        };
        let home = least_loaded(self.view, load, id.0.into());
        *self.added.entry((is_spread, home)).or_default() += 1;
        home.0
    }
}

/// The least loaded shard of the least loaded node. `seed` decides between equals, so that no pattern of creation
/// falls in step with the nodes.
///
/// While shards are changing hands only their own loads count, since a newcomer's few would get all.
pub fn least_loaded(view: &View, load: impl Fn(ShardId) -> usize, seed: u64) -> ShardId {
    let owner = |shard: ShardId| view.owners[shard.index()];
    // Each owner's shards and load.
    let mut nodes: BTreeMap<Option<NodeId>, (usize, usize)> = BTreeMap::new();
    for shard in ShardId::all() {
        let node = nodes.entry(owner(shard)).or_default();
        *node = (node.0 + 1, node.1 + load(shard));
    }
    let share = ShardId::COUNT / nodes.len();
    let is_settled = !nodes.contains_key(&None)
        && (nodes.values()).all(|(shards, _)| (share..=share + 1).contains(shards));
    let rank = |shard: &ShardId| {
        let of_node = is_settled.then(|| nodes[&owner(*shard)].1);
        (of_node, load(*shard), xxh3_64_with_seed(&[shard.0], seed))
    };
    ShardId::all().min_by_key(rank).unwrap_or(ShardId::FIRST)
}
