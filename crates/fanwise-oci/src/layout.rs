//! How OCI's resources are kept in the catalog.
//!
//! | OCI | Catalog | Key |
//! |---|---|---|
//! | queue | topic, with [`Profile`] in its details | the queue's id |
//! | consumer group | subscription | the group's id |
//! | its messages | queue | the group's id |
//! | its dead letters | queue | the group's id and `-dlq` |
//!
//! Every queue has a primary group, whose id is the queue's. The `CONSUMER_GROUPS` capability
//! only makes that group visible, so it has the messages from before the capability was added.

use std::collections::BTreeSet;
use std::sync::Arc;

use fanwise_engine::Edit;
use fanwise_model::{
    Api, Catalog, Change, DeadLetter, DeadLetterMoment, Meta, Ordering, Queue, Subscription, Time,
    Topic,
};
use serde::{Deserialize, Serialize};

use crate::limits::QUEUE_BYTES;
use crate::time::millis;
use crate::{Code, Error, Result};

pub const DEAD_LETTER_SUFFIX: &str = "-dlq";
const PROFILE: &str = "profile";
const DELIVERY_COUNT: &str = "deadLetterQueueDeliveryCount";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Capability {
    ConsumerGroups,
    /// Stored, with no effect.
    LargeMessages,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub retention_in_seconds: u32,
    pub visibility_in_seconds: u32,
    pub timeout_in_seconds: u32,
    pub dead_letter_queue_delivery_count: u32,
    pub channel_consumption_limit: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom_encryption_key_id: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retention_in_seconds: 86_400,
            visibility_in_seconds: 30,
            timeout_in_seconds: 30,
            dead_letter_queue_delivery_count: 5,
            channel_consumption_limit: 100,
            custom_encryption_key_id: None,
        }
    }
}

/// What an OCI queue has beyond a topic. Stored as JSON.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Profile {
    pub compartment: String,
    pub settings: Settings,
    pub capabilities: BTreeSet<Capability>,
}

impl Profile {
    pub fn of(topic: &Topic) -> Result<Self> {
        let json = topic.meta.details.get(PROFILE).map_or("", String::as_str);
        serde_json::from_str(json).map_err(Error::internal)
    }

    pub fn store(&self, topic: &mut Topic) -> Result<()> {
        let json = serde_json::to_string(self).map_err(Error::internal)?;
        topic.meta.details.insert(PROFILE.into(), json);
        Ok(())
    }

    pub fn has_groups(&self) -> bool {
        self.capabilities.contains(&Capability::ConsumerGroups)
    }

    pub fn require_groups(&self) -> Result<()> {
        self.has_groups().then_some(()).ok_or_else(|| {
            Error::invalid("the queue lacks the CONSUMER_GROUPS capability: update it to add that")
        })
    }
}

pub fn find_queue<'a>(catalog: &'a Catalog, id: &str) -> Result<&'a Arc<Topic>> {
    let topic = catalog.topics.get(id).filter(|it| it.meta.api == Api::Oci);
    topic.ok_or_else(|| Error::not_found("queue", id))
}

/// The group that a call on `topic` names, or else the primary.
pub fn find_group_of<'a>(
    catalog: &'a Catalog,
    topic: &Topic,
    id: Option<&str>,
) -> Result<&'a Arc<Subscription>> {
    let id = id.unwrap_or(&topic.meta.key);
    let group = catalog.subscriptions.get(id);
    let group = group.filter(|it| it.topic == topic.meta.id && it.meta.api == Api::Oci);
    group.ok_or_else(|| Error::not_found("consumer group", id).at(&topic.meta.key))
}

pub fn groups_of<'a>(
    catalog: &'a Catalog,
    topic: &Topic,
) -> impl Iterator<Item = &'a Arc<Subscription>> + use<'a> {
    let all = catalog.subscriptions_of(topic.meta.id);
    all.filter(|it| it.meta.api == Api::Oci)
}

pub fn is_primary(topic: &Topic, group: &Subscription) -> bool {
    group.meta.key == topic.meta.key
}

/// The queues of one group.
pub struct GroupQueues<'a> {
    pub messages: &'a Queue,
    pub dead_letters: &'a Queue,
}

impl<'a> GroupQueues<'a> {
    pub fn of(catalog: &'a Catalog, group: &Subscription) -> Result<Self> {
        let find = |key: &str| {
            let queue = catalog.queues.get(key);
            queue.ok_or_else(|| Error::not_found("queue", key))
        };
        Ok(Self {
            messages: find(&group.queue)?,
            dead_letters: find(&dead_letter_key(group))?,
        })
    }
}

fn dead_letter_key(group: &Subscription) -> String {
    [&group.queue, DEAD_LETTER_SUFFIX].concat()
}

/// The group's own delivery count. Without one it follows the queue's.
pub fn delivery_count(group: &Subscription) -> Option<u32> {
    group.meta.details.get(DELIVERY_COUNT)?.parse().ok()
}

pub fn set_delivery_count(group: &mut Subscription, count: Option<u32>) {
    let details = &mut group.meta.details;
    match count {
        Some(count) => details.insert(DELIVERY_COUNT.into(), count.to_string()),
        None => details.remove(DELIVERY_COUNT),
    };
}

pub fn new_group(edit: &mut Edit, topic: &Topic, id: String, name: &str) -> Subscription {
    let meta = edit.new_meta(Api::Oci, id.clone(), name.into());
    Subscription::new(meta, topic.meta.id, id)
}

/// Stores a group, and makes its two queues agree with it and with `settings`.
pub fn put_group(edit: &mut Edit, topic: &Topic, settings: &Settings, group: Subscription) {
    let name = if is_primary(topic, &group) {
        topic.meta.name.clone()
    } else {
        format!("{}/{}", topic.meta.name, group.meta.name)
    };
    let dead_letter_name = [&name, DEAD_LETTER_SUFFIX].concat();
    let dead_letters = plain_queue(edit, dead_letter_key(&group), dead_letter_name, settings);
    let max_receives = delivery_count(&group).unwrap_or(settings.dead_letter_queue_delivery_count);
    let share = u64::from(settings.channel_consumption_limit);
    let messages = Queue {
        dead_letter: (max_receives > 0).then(|| DeadLetter {
            queue: dead_letters.meta.key.clone(),
            max_receives,
            moment: DeadLetterMoment::LeaseEnd,
        }),
        group_bytes_max: (share < 100).then_some(QUEUE_BYTES * share / 100),
        ..plain_queue(edit, group.queue.clone(), name, settings)
    };
    let catalog = edit.catalog();
    for mut queue in [dead_letters, messages] {
        if catalog.queues.get(&queue.meta.key).map(Arc::as_ref) != Some(&queue) {
            queue.meta.modified = edit.now();
            edit.push(Change::PutQueue(queue));
        }
    }
    if catalog.subscriptions.get(&group.meta.key).map(Arc::as_ref) != Some(&group) {
        edit.push(Change::PutSubscription(group));
    }
}

fn plain_queue(edit: &mut Edit, key: String, name: String, settings: &Settings) -> Queue {
    let meta = match edit.catalog().queues.get(&key) {
        Some(queue) => Meta {
            name,
            ..queue.meta.clone()
        },
        None => edit.new_meta(Api::Oci, key, name),
    };
    Queue {
        visibility: millis(settings.visibility_in_seconds),
        retention: millis(settings.retention_in_seconds),
        expires_in_flight: true,
        ..Queue::new(meta, Ordering::Unordered)
    }
}

pub fn delete_group(edit: &mut Edit, group: &Subscription) -> Result<()> {
    let queues = GroupQueues::of(edit.catalog(), group)?;
    edit.push(Change::DeleteSubscription(group.meta.id));
    edit.push(Change::DeleteQueue(queues.messages.meta.id));
    edit.push(Change::DeleteQueue(queues.dead_letters.meta.id));
    Ok(())
}

/// Records a change. The time rises even within one millisecond, because the etag is made of it.
pub fn touch(meta: &mut Meta, now: Time) {
    meta.modified = now.max(meta.modified + 1);
}

pub fn etag(meta: &Meta) -> String {
    format!("{:08x}{:012x}", meta.id.0, meta.modified)
}

pub fn check_etag(meta: &Meta, if_match: Option<&str>) -> Result<()> {
    match if_match {
        Some(given) if given != "*" && given.trim_matches('"') != etag(meta) => Err(Error::new(
            Code::NoEtagMatch,
            format!("{} has changed since etag {given} was read", meta.key),
        )),
        _ => Ok(()),
    }
}
