//! The set of resources, and the changes that can be made to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::listing::{Index, Listing, with_prefix};
use crate::{Id, Meta, Note, Queue, Reader, Subscription, Time, Topic};

/// One step of a catalog edit. A put creates or replaces.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    PutTopic(Topic),
    /// Takes the topic's subscriptions along, but not their queues.
    DeleteTopic(Id),
    PutQueue(Queue),
    DeleteQueue(Id),
    /// Drops a queue's messages, those in flight too, and forgets its deduplication ids.
    PurgeQueue(Id),
    PutSubscription(Subscription),
    DeleteSubscription(Id),
    PutReader(Reader),
    DeleteReader(String),
    PutNote(Note),
    DeleteNote(String),
}

#[derive(Debug, Default)]
pub struct Catalog {
    pub topics: Listing<Topic>,
    pub queues: Listing<Queue>,
    pub subscriptions: Listing<Subscription>,
    subscriptions_by_topic: Index<Id>,
    subscriptions_by_endpoint: Index<(Id, String)>,
    /// By the key of their queue, and by that of their dead-letter queue.
    subscriptions_by_queue: Index<String>,
    queues_by_dead_letter_queue: Index<String>,
    joining_queues: Index<()>,
    readers: BTreeMap<String, Reader>,
    readers_by_topic: BTreeSet<(Id, String)>,
    notes: BTreeMap<String, Note>,
    note_expiry: BTreeSet<(Time, String)>,
}

impl Catalog {
    /// A topic's subscriptions, oldest first.
    pub fn subscriptions_of(&self, topic: Id) -> impl Iterator<Item = &Arc<Subscription>> {
        self.subscriptions_after(topic, Id(0))
    }

    /// A topic's subscriptions that were made after the one with this id, oldest first.
    pub fn subscriptions_after(
        &self,
        topic: Id,
        id: Id,
    ) -> impl Iterator<Item = &Arc<Subscription>> {
        self.subscriptions
            .pick(self.subscriptions_by_topic.after(topic, id))
    }

    /// The topic's oldest subscription with this [`Subscription::ENDPOINT`].
    pub fn subscription_to(&self, topic: Id, endpoint: &str) -> Option<&Arc<Subscription>> {
        let ids = self.subscriptions_by_endpoint.get((topic, endpoint.into()));
        self.subscriptions.pick(ids).next()
    }

    /// The subscriptions that have this key as their queue or as their dead-letter queue, oldest first.
    pub fn subscriptions_into<'a>(
        &'a self,
        queue: &str,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> + use<'a> {
        self.subscriptions
            .pick(self.subscriptions_by_queue.get(queue.into()))
    }

    /// The subscriptions that a change, which is yet to be applied, makes, replaces or deletes.
    pub fn subscriptions_changed_by(&self, change: &Change) -> Vec<Id> {
        match change {
            Change::PutSubscription(it) => vec![it.meta.id],
            Change::DeleteSubscription(id) => vec![*id],
            Change::DeleteTopic(id) => self.subscriptions_by_topic.get(*id).collect(),
            _ => Vec::new(),
        }
    }

    /// The queues that have this key as their dead-letter queue, oldest first.
    pub fn dead_letter_sources<'a>(
        &'a self,
        queue: &str,
    ) -> impl Iterator<Item = &'a Arc<Queue>> + use<'a> {
        self.queues
            .pick(self.queues_by_dead_letter_queue.get(queue.into()))
    }

    /// The queues whose [`Queue::joining`] is set.
    pub fn joining_queues(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.queues.pick(self.joining_queues.get(()))
    }

    /// The changes that put every resource on shard 0, as suits data that lies in one store.
    pub fn unplaced(&self) -> Vec<Change> {
        let is_placed = |it: &Meta| it.is_spread || it.home.is_some();
        let unplace = |it: &Meta| Meta {
            is_spread: false,
            home: None,
            ..it.clone()
        };
        let topics = self.topics.iter().filter(|it| is_placed(&it.meta));
        let topics = topics.map(|it| Topic {
            meta: unplace(&it.meta),
            ..Topic::clone(it)
        });
        let queues = (self.queues.iter()).filter(|it| is_placed(&it.meta) || it.joining.is_some());
        let queues = queues.map(|it| Queue {
            meta: unplace(&it.meta),
            joining: None,
            ..Queue::clone(it)
        });
        let readers = self.readers().filter(|it| it.home.is_some());
        let readers = readers.map(|it| Reader::new(it.key.clone(), it.topic, it.keep));
        (topics.map(Change::PutTopic))
            .chain(queues.map(Change::PutQueue))
            .chain(readers.map(Change::PutReader))
            .collect()
    }

    pub fn reader(&self, key: &str) -> Option<&Reader> {
        self.readers.get(key)
    }

    pub fn readers(&self) -> impl Iterator<Item = &Reader> {
        self.readers.values()
    }

    pub fn readers_with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a Reader> {
        with_prefix(&self.readers, prefix, None)
    }

    pub fn readers_of(&self, topic: Id) -> impl Iterator<Item = &Reader> {
        let later = self.readers_by_topic.range((topic, String::new())..);
        let own = later.take_while(move |(of, _)| *of == topic);
        own.filter_map(|(_, key)| self.reader(key))
    }

    pub fn note(&self, key: &str) -> Option<&Note> {
        self.notes.get(key)
    }

    /// The notes whose key starts with `prefix` and comes after `after`, in key order.
    pub fn notes<'a>(
        &'a self,
        prefix: &'a str,
        after: Option<&str>,
    ) -> impl Iterator<Item = &'a Note> + use<'a> {
        with_prefix(&self.notes, prefix, after)
    }

    pub fn expired_notes(&self, now: Time) -> impl Iterator<Item = &str> {
        let expired = self
            .note_expiry
            .iter()
            .take_while(move |(expires, _)| *expires <= now);
        expired.map(|(_, key)| key.as_str())
    }

    /// The changes that make this catalog equal to `other`.
    pub fn changes_to(&self, other: &Self) -> Vec<Change> {
        let is_gone = |it: &&Reader| {
            other
                .reader(&it.key)
                .is_none_or(|new| new.topic != it.topic)
        };
        let gone_notes = self.notes.keys().filter(|key| other.note(key).is_none());
        let mut changes = Vec::new();
        changes.extend(gone_notes.cloned().map(Change::DeleteNote));
        changes.extend(
            self.readers()
                .filter(is_gone)
                .map(|it| Change::DeleteReader(it.key.clone())),
        );
        changes.extend(
            self.subscriptions
                .gone_from(&other.subscriptions)
                .map(Change::DeleteSubscription),
        );
        changes.extend(
            self.topics
                .gone_from(&other.topics)
                .map(Change::DeleteTopic),
        );
        changes.extend(
            self.queues
                .gone_from(&other.queues)
                .map(Change::DeleteQueue),
        );

        changes.extend(
            other
                .topics
                .changed_from(&self.topics)
                .map(Change::PutTopic),
        );
        for queue in other.queues.changed_from(&self.queues) {
            let id = queue.meta.id;
            let is_purged = self
                .queues
                .by_id(id)
                .is_some_and(|old| old.purges < queue.purges);
            changes.extend(is_purged.then_some(Change::PurgeQueue(id)));
            changes.push(Change::PutQueue(queue));
        }
        changes.extend(
            other
                .subscriptions
                .changed_from(&self.subscriptions)
                .map(Change::PutSubscription),
        );
        let readers = other
            .readers()
            .filter(|it| self.reader(&it.key) != Some(it));
        changes.extend(readers.cloned().map(Change::PutReader));
        let notes = other
            .notes
            .values()
            .filter(|it| self.note(&it.key) != Some(it));
        changes.extend(notes.cloned().map(Change::PutNote));
        changes
    }

    pub fn apply(&mut self, change: Change) {
        match change {
            Change::PutTopic(topic) => self.topics.put(topic),
            Change::DeleteTopic(id) => {
                for subscription in self.subscriptions_changed_by(&change) {
                    self.apply(Change::DeleteSubscription(subscription));
                }
                self.topics.remove(id);
            }
            Change::PutQueue(queue) => {
                let id = queue.meta.id;
                self.index_queue(id, false);
                self.queues.put(queue);
                self.index_queue(id, true);
            }
            Change::DeleteQueue(id) => {
                self.index_queue(id, false);
                self.queues.remove(id);
            }
            Change::PurgeQueue(_) => {}
            Change::PutSubscription(subscription) => {
                let id = subscription.meta.id;
                self.index_subscription(id, false);
                self.subscriptions.put(subscription);
                self.index_subscription(id, true);
            }
            Change::DeleteSubscription(id) => {
                self.index_subscription(id, false);
                self.subscriptions.remove(id);
            }
            Change::PutReader(reader) => {
                self.remove_reader(&reader.key);
                self.readers_by_topic
                    .insert((reader.topic, reader.key.clone()));
                self.readers.insert(reader.key.clone(), reader);
            }
            Change::DeleteReader(key) => self.remove_reader(&key),
            Change::PutNote(note) => {
                self.remove_note(&note.key);
                self.note_expiry
                    .extend(note.expires.map(|at| (at, note.key.clone())));
                self.notes.insert(note.key.clone(), note);
            }
            Change::DeleteNote(key) => self.remove_note(&key),
        }
    }

    /// Enters a queue in the indexes, or takes it out.
    fn index_queue(&mut self, id: Id, is_present: bool) {
        let is_joining = self.queues.by_id(id).is_some_and(|it| it.joining.is_some());
        self.joining_queues.set((), id, is_present && is_joining);
        if let Some(rule) = self.queues.by_id(id).and_then(|it| it.dead_letter.as_ref()) {
            self.queues_by_dead_letter_queue
                .set(rule.queue.clone(), id, is_present);
        }
    }

    fn index_subscription(&mut self, id: Id, is_present: bool) {
        let Some(it) = self.subscriptions.by_id(id) else {
            return;
        };
        self.subscriptions_by_topic.set(it.topic, id, is_present);
        if let Some(endpoint) = it.meta.details.get(Subscription::ENDPOINT) {
            self.subscriptions_by_endpoint
                .set((it.topic, endpoint.clone()), id, is_present);
        }
        for queue in it.dead_letter.iter().chain([&it.queue]) {
            self.subscriptions_by_queue
                .set(queue.clone(), id, is_present);
        }
    }

    fn remove_reader(&mut self, key: &str) {
        if let Some(Reader { key, topic, .. }) = self.readers.remove(key) {
            self.readers_by_topic.remove(&(topic, key));
        }
    }

    fn remove_note(&mut self, key: &str) {
        if let Some(Note {
            key,
            expires: Some(at),
            ..
        }) = self.notes.remove(key)
        {
            self.note_expiry.remove(&(at, key));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Api;

    fn subscription(id: u32, topic: u32, queue: &str) -> Subscription {
        let meta = Meta {
            id: Id(id),
            key: id.to_string(),
            name: queue.into(),
            api: Api::Aws,
            created: 0,
            modified: 0,
            details: [(Subscription::ENDPOINT.into(), queue.into())].into(),
            tags: BTreeMap::new(),
            is_spread: false,
            home: None,
        };
        Subscription::new(meta, Id(topic), queue.into())
    }

    fn ids<'a>(found: impl IntoIterator<Item = &'a Arc<Subscription>>) -> Vec<u32> {
        found.into_iter().map(|it| it.meta.id.0).collect()
    }

    #[test]
    fn an_index_names_only_what_was_asked_for_and_follows_changes() {
        let mut catalog = Catalog::default();
        for id in 10..100 {
            let put = subscription(id, id % 2 + 1, &format!("q{}", id / 2));
            catalog.apply(Change::PutSubscription(put));
        }
        let candidates = catalog.subscriptions_by_endpoint.get((Id(2), "q7".into()));
        assert_eq!(Vec::from_iter(candidates), [Id(15)]);
        assert_eq!(ids(catalog.subscriptions_after(Id(1), Id(94))), [96, 98]);

        let mut changed = subscription(15, 2, "q8");
        changed.dead_letter = Some("q9".into());
        catalog.apply(Change::PutSubscription(changed));
        assert_eq!(ids(catalog.subscription_to(Id(2), "q7")), [0; 0]);
        assert_eq!(ids(catalog.subscriptions.named("q7")), [14]);
        assert_eq!(ids(catalog.subscriptions_into("q7")), [14]);
        assert_eq!(ids(catalog.subscriptions_into("q9")), [15, 18, 19]);

        catalog.apply(Change::DeleteTopic(Id(2)));
        let candidates = catalog.subscriptions_by_queue.get("q9".into());
        assert_eq!(Vec::from_iter(candidates), [Id(18)]);
    }
}
