//! Catalog edits: storing them, and what they mean for backlogs and logs.

use std::sync::Arc;

use fanwise_model::{
    Catalog, Change, Error, Id, Listing, Meta, Note, Queue, Reader, Resource, Time, Topic,
};
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

use crate::Broker;
use crate::backlog::Backlog;
use crate::layout::{Key, check_name, tag};
use crate::shard::QueueState;

/// An edit is refused once fewer ids than this are left, so that none runs out halfway.
const IDS_SPARE: u32 = 1 << 24;

#[derive(Serialize, Deserialize)]
pub(crate) struct QueueRecord {
    pub queue: Arc<Queue>,
    pub backlog: Id,
}

impl Broker {
    /// Call before [`Broker::new_id`].
    pub fn check_ids(&self) -> Result<(), Error> {
        if self.last_id > u32::MAX - IDS_SPARE {
            return Err(Error::Invalid(
                "this store has used all its 4 billion resource ids".into(),
            ));
        }
        Ok(())
    }

    pub fn last_id(&self) -> u32 {
        self.last_id
    }

    /// Notes that an edit has given out the ids up to this one.
    pub fn use_ids(&mut self, last: u32) {
        self.last_id = self.last_id.max(last);
    }

    pub fn new_id(&mut self) -> Id {
        self.last_id += 1;
        Id(self.last_id)
    }

    /// Applies all the changes, to `catalog` too, or none.
    pub fn edit(
        &mut self,
        now: Time,
        catalog: &mut Catalog,
        changes: Vec<Change>,
    ) -> Result<(), Error> {
        validate(catalog, &changes)?;
        self.apply_edit(now, catalog, changes);
        Ok(())
    }

    /// For changes that have passed [`validate`] before.
    pub fn apply_edit(&mut self, now: Time, catalog: &mut Catalog, changes: Vec<Change>) {
        for change in changes {
            let logged_topic = match &change {
                Change::PutTopic(topic) => Some(topic.meta.id),
                Change::DeleteTopic(id) => Some(*id),
                Change::PutReader(reader) => Some(reader.topic),
                Change::DeleteReader(key) => catalog.reader(key).map(|reader| reader.topic),
                _ => None,
            };
            self.follow(catalog, &change);
            catalog.apply(change);
            if let Some(topic) = logged_topic {
                self.logs
                    .set_wanted(now, topic, is_log_wanted(catalog, topic));
                self.logs.update_feed(catalog, topic);
            }
        }
    }

    /// `catalog` does not have the change yet.
    fn follow(&mut self, catalog: &Catalog, change: &Change) {
        let commit = &mut self.out.commit;
        match change {
            Change::PutTopic(topic) => {
                commit.put_json(Key::new(tag::TOPIC).id(topic.meta.id), topic)
            }
            Change::DeleteTopic(id) => {
                for subscription in catalog.subscriptions_of(*id) {
                    commit.delete(Key::new(tag::SUBSCRIPTION).id(subscription.meta.id));
                }
                commit.delete(Key::new(tag::TOPIC).id(*id));
                self.topic_counters.remove(id);
                if catalog
                    .topics
                    .by_id(*id)
                    .is_some_and(|it| it.ordering.is_fifo())
                {
                    self.dedup.forget(*id);
                }
            }
            Change::PutQueue(queue) => self.put_queue(Arc::new(queue.clone())),
            Change::DeleteQueue(id) => self.delete_queue(*id),
            Change::PurgeQueue(id) if self.queues.contains_key(id) => {
                self.replace_backlog(*id);
                self.store_queue(*id);
            }
            Change::PurgeQueue(_) => {}
            Change::PutSubscription(it) => {
                commit.put_json(Key::new(tag::SUBSCRIPTION).id(it.meta.id), it)
            }
            Change::DeleteSubscription(id) => commit.delete(Key::new(tag::SUBSCRIPTION).id(*id)),
            Change::PutReader(reader) => {
                commit.put_json(Key::new(tag::READER).text(&reader.key), reader);
                if catalog.reader(&reader.key).is_none() {
                    let end = self.log_status(reader.topic).map_or(0, |log| log.end);
                    self.set_mark(&reader.key, Some(end));
                }
            }
            Change::DeleteReader(key) => {
                commit.delete(Key::new(tag::READER).text(key));
                self.set_mark(key, None);
                self.set_mark(&fanwise_model::Reader::needed_mark(key), None);
            }
            Change::PutNote(note) => commit.put_json(Key::new(tag::NOTE).text(&note.key), note),
            Change::DeleteNote(key) => commit.delete(Key::new(tag::NOTE).text(key)),
        }
    }

    fn put_queue(&mut self, queue: Arc<Queue>) {
        let id = queue.meta.id;
        if let Some(state) = self.queues.get(&id) {
            if state.queue.meta.home != queue.meta.home {
                // Waiting receives learn that the queue has left.
                self.queues_to_poll.insert(id);
            }
            self.alter(id, |state, _| {
                let before = std::mem::replace(&mut state.queue, queue);
                let lifetime = |it: &Queue| (it.retention, it.expires_in_flight);
                if lifetime(&before) != lifetime(&state.queue) {
                    state.backlog.reconsider();
                }
                if before.delay != state.queue.delay {
                    state.backlog.review_delays();
                }
            });
        } else {
            // The first backlog shares the queue's id.
            self.add_queue(QueueRecord { queue, backlog: id });
        }
        self.store_queue(id);
    }

    pub(crate) fn add_queue(&mut self, QueueRecord { queue, backlog }: QueueRecord) {
        self.queue_ids.insert(queue.meta.key.clone(), queue.meta.id);
        let mut state = QueueState::new(queue, backlog);
        // Not from zero, or a queue that gets a lost queue's id would honour that one's receipts.
        state.backlog.next_position = self.next_position;
        self.queues.insert(state.queue.meta.id, state);
    }

    fn store_queue(&mut self, id: Id) {
        let state = &self.queues[&id];
        let record = QueueRecord {
            queue: state.queue.clone(),
            backlog: state.backlog.id,
        };
        self.out
            .commit
            .put_json(Key::new(tag::QUEUE).id(id), &record);
    }

    fn delete_queue(&mut self, id: Id) {
        let Some(state) = self.queues.get(&id) else {
            return;
        };
        self.queue_ids.remove(&state.queue.meta.key);
        self.replace_backlog(id);
        self.queues.remove(&id);
        self.moves.forget(id, 0, &mut self.out.commit);
        self.out.commit.delete(Key::new(tag::QUEUE).id(id));
        // Waiting receives learn that the queue is gone.
        self.queues_to_poll.insert(id);
    }

    /// Whether a queue would leave nothing behind by moving: no message, deduplication id or move task.
    pub fn is_vacant(&self, queue: Id) -> bool {
        self.queues.get(&queue).is_some_and(|state| {
            state.backlog.len() == 0
                && !self.dedup.has_ids_of(state.backlog.id)
                && self.moves(queue).is_ok_and(|it| it.is_empty())
        })
    }

    /// Fails as for a deleted queue if this one lives on another shard, so that its caller looks for it again.
    pub(crate) fn check_is_here(&self, queue: Id) -> Result<(), Error> {
        let is_away = self.outbox.here.is_some()
            && (self.outbox.elsewhere(&self.state(queue)?.queue.meta, "")).is_some();
        (!is_away).then_some(()).ok_or(Error::NoSuchQueue)
    }

    fn replace_backlog(&mut self, id: Id) {
        let mut fresh = Backlog::new(self.new_id(), id, self.queues[&id].queue.ordering.is_fifo());
        fresh.next_position = self.next_position;
        let old = self.alter(id, |state, _| {
            state.counters.purged += state.backlog.len();
            std::mem::replace(&mut state.backlog, fresh)
        });
        if self.queues[&id].queue.ordering.is_fifo() {
            self.dedup.forget(old.id);
        }
        self.discarded.insert(old.id, old);
    }
}

pub fn is_log_wanted(catalog: &Catalog, topic: Id) -> bool {
    catalog
        .topics
        .by_id(topic)
        .is_some_and(|topic| topic.archive.is_some())
        || catalog.readers_of(topic).next().is_some()
}

/// Refuses an edit that would break what the rest of the broker relies on.
pub fn validate(catalog: &Catalog, changes: &[Change]) -> Result<(), Error> {
    let (mut deleted, mut new_topics) = (HashSet::new(), HashSet::new());
    for change in changes {
        let has_topic = |id: Id| {
            !deleted.contains(&id)
                && (new_topics.contains(&id) || catalog.topics.by_id(id).is_some())
        };
        if let Change::PutNote(Note { key, .. })
        | Change::DeleteNote(key)
        | Change::PutReader(Reader { key, .. })
        | Change::DeleteReader(key) = change
        {
            check_name(key)?;
        }
        let is_valid = match change {
            Change::PutTopic(topic) => {
                new_topics.insert(topic.meta.id);
                let same_kind = |old: &Topic| old.ordering.is_fifo() == topic.ordering.is_fifo();
                may_put(&catalog.topics, &topic.meta, &deleted, same_kind)
            }
            Change::PutQueue(queue) => {
                let same_kind = |old: &Queue| old.ordering.is_fifo() == queue.ordering.is_fifo();
                may_put(&catalog.queues, &queue.meta, &deleted, same_kind)
            }
            Change::PutSubscription(it) if !has_topic(it.topic) => return Err(Error::NoSuchTopic),
            Change::PutSubscription(it) => {
                may_put(&catalog.subscriptions, &it.meta, &deleted, |old| {
                    old.topic == it.topic
                })
            }
            Change::PutReader(reader) => match catalog.reader(&reader.key) {
                Some(old) if old.topic == reader.topic => true,
                Some(_) => changes
                    .iter()
                    .any(|it| matches!(it, Change::DeleteReader(key) if *key == reader.key)),
                None if has_topic(reader.topic) => true,
                None => return Err(Error::NoSuchTopic),
            },
            Change::DeleteTopic(id) | Change::DeleteQueue(id) | Change::DeleteSubscription(id) => {
                deleted.insert(*id);
                true
            }
            _ => true,
        };
        if !is_valid {
            return Err(Error::Invalid(
                "an edit may not reuse a key, nor change a key, ordering or topic".into(),
            ));
        }
    }
    Ok(())
}

fn may_put<T: Resource>(
    listing: &Listing<T>,
    meta: &Meta,
    deleted: &HashSet<Id>,
    is_compatible: impl FnOnce(&T) -> bool,
) -> bool {
    !deleted.contains(&meta.id)
        && match listing.by_id(meta.id) {
            Some(old) => old.meta().key == meta.key && is_compatible(old),
            None => listing
                .get(&meta.key)
                .is_none_or(|other| deleted.contains(&other.meta().id)),
        }
}
