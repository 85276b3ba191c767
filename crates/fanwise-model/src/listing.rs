//! The resources of one kind, and the indexes that find some without a look at the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use crate::{Api, Id, Meta, Queue, Subscription, Topic};

pub trait Resource {
    fn meta(&self) -> &Meta;
}

impl Resource for Topic {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Resource for Queue {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Resource for Subscription {
    fn meta(&self) -> &Meta {
        &self.meta
    }
}

/// The resources of one kind, by key, by id and by name.
#[derive(Debug)]
pub struct Listing<T> {
    by_key: BTreeMap<String, Arc<T>>,
    by_id: BTreeMap<Id, Arc<T>>,
    by_name: Index<String>,
    /// How many have each home, by whether they are spread.
    counts: BTreeMap<(bool, u8), usize>,
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self {
            by_key: BTreeMap::new(),
            by_id: BTreeMap::new(),
            by_name: Index::default(),
            counts: BTreeMap::new(),
        }
    }
}

impl<T: Resource> Listing<T> {
    pub fn get(&self, key: &str) -> Option<&Arc<T>> {
        self.by_key.get(key)
    }

    pub fn by_id(&self, id: Id) -> Option<&Arc<T>> {
        self.by_id.get(&id)
    }

    /// All of them, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.by_id.values()
    }

    /// Those that were made after the one with this id, oldest first.
    pub fn after(&self, id: Id) -> impl Iterator<Item = &Arc<T>> {
        let later = self.by_id.range((Bound::Excluded(id), Bound::Unbounded));
        later.map(|(_, it)| it)
    }

    /// Oldest first.
    pub fn named<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
        self.pick(self.by_name.get(name.into()))
    }

    pub(crate) fn pick(&self, ids: impl Iterator<Item = Id>) -> impl Iterator<Item = &Arc<T>> {
        ids.filter_map(|id| self.by_id(id))
    }

    /// Those whose key starts with `prefix` and comes after `after`, in key order.
    pub fn with_prefix<'a>(
        &'a self,
        prefix: &'a str,
        after: Option<&str>,
    ) -> impl Iterator<Item = &'a Arc<T>> + use<'a, T> {
        with_prefix(&self.by_key, prefix, after)
    }

    /// How many of those that are spread, or of those that are not, have this home.
    pub fn count_at(&self, is_spread: bool, home: u8) -> usize {
        self.counts.get(&(is_spread, home)).copied().unwrap_or(0)
    }

    /// A job's hidden topics are not counted, since they follow its input.
    fn count_of(&mut self, meta: &Meta) -> Option<&mut usize> {
        let place = (meta.is_spread, meta.home.unwrap_or(0));
        (meta.api != Api::Jobs).then(|| self.counts.entry(place).or_default())
    }

    pub(crate) fn put(&mut self, resource: T) {
        let resource = Arc::new(resource);
        let Meta { id, key, name, .. } = resource.meta();
        self.remove(*id);
        self.by_key.insert(key.clone(), resource.clone());
        self.by_id.insert(*id, resource.clone());
        self.by_name.set(name.clone(), *id, true);
        if let Some(count) = self.count_of(resource.meta()) {
            *count += 1;
        }
    }

    pub(crate) fn remove(&mut self, id: Id) {
        if let Some(resource) = self.by_id.remove(&id) {
            let Meta { key, name, .. } = resource.meta();
            self.by_name.set(name.clone(), id, false);
            self.by_key.remove(key);
            if let Some(count) = self.count_of(resource.meta()) {
                *count -= 1;
            }
        }
    }
}

impl<T: Resource + Clone + PartialEq> Listing<T> {
    pub(crate) fn gone_from(&self, other: &Self) -> impl Iterator<Item = Id> {
        self.by_id
            .keys()
            .copied()
            .filter(|id| other.by_id(*id).is_none())
    }

    /// Those that `other` lacks, or has in another state.
    pub(crate) fn changed_from(&self, other: &Self) -> impl Iterator<Item = T> {
        let changed = self
            .iter()
            .filter(|it| other.by_id(it.meta().id) != Some(it));
        changed.map(|it| T::clone(it))
    }
}

pub(crate) fn with_prefix<'a, T>(
    map: &'a BTreeMap<String, T>,
    prefix: &'a str,
    after: Option<&str>,
) -> impl Iterator<Item = &'a T> + use<'a, T> {
    let start = match after {
        Some(after) if after >= prefix => Bound::Excluded(after),
        _ => Bound::Included(prefix),
    };
    map.range::<str, _>((start, Bound::Unbounded))
        .take_while(move |(key, _)| key.starts_with(prefix))
        .map(|(_, value)| value)
}

/// The ids of the resources that have something in common, such as a name.
#[derive(Debug)]
pub(crate) struct Index<K>(BTreeSet<(K, Id)>);

impl<K> Default for Index<K> {
    fn default() -> Self {
        Self(BTreeSet::new())
    }
}

impl<K: Ord + Clone> Index<K> {
    pub fn set(&mut self, key: K, id: Id, is_present: bool) {
        match is_present {
            true => self.0.insert((key, id)),
            false => self.0.remove(&(key, id)),
        };
    }

    /// In rising order.
    pub fn get(&self, key: K) -> impl Iterator<Item = Id> {
        self.after(key, Id(0))
    }

    pub fn after(&self, key: K, id: Id) -> impl Iterator<Item = Id> {
        let (start, end) = ((key.clone(), id), (key, Id(u32::MAX)));
        let found = self.0.range((Bound::Excluded(start), Bound::Included(end)));
        found.map(|(_, id)| *id)
    }
}
