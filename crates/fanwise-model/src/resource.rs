//! Topics, queues, subscriptions and the other records of the catalog. They are stored as JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Id, Millis, Time};

/// Settings that only one API understands.
pub type Details = BTreeMap<String, String>;

/// The part of fanwise that made a resource and understands its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Api {
    Aws,
    Oci,
    Jobs,
}

/// What topics, queues and subscriptions have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Meta {
    pub id: Id,
    /// Unique among resources of its kind and fixed for life, such as an ARN or an OCID.
    pub key: String,
    /// What people call it.
    pub name: String,
    pub api: Api,
    pub created: Time,
    pub modified: Time,
    pub details: Details,
    pub tags: BTreeMap<String, String>,
    /// Whether a cluster spreads its groups over the shards. The engine fixes this at creation.
    #[serde(default)]
    pub is_spread: bool,
    /// The shard of a cluster that holds it or, if it is spread, its log and its messages without a group.
    /// The engine chooses it. What a single server or an earlier release made has none, and counts as on shard 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ordering {
    /// Groups take turns; a message in flight blocks nothing.
    Unordered,
    /// Strict order in each group: a message in flight blocks the later ones. A resource never changes to or from this.
    Fifo(DedupScope),
}

impl Ordering {
    pub fn is_fifo(self) -> bool {
        self != Self::Unordered
    }
}

/// Where a deduplication id must be unique.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DedupScope {
    Resource,
    Group,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub meta: Meta,
    pub ordering: Ordering,
    pub archive: Option<Archive>,
}

/// Keeps a topic's messages for replay.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    pub keep: Millis,
    /// When the archive was turned on. Nothing earlier is replayed.
    pub since: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    pub meta: Meta,
    pub ordering: Ordering,
    pub visibility: Millis,
    pub delay: Millis,
    pub retention: Millis,
    /// Whether retention also removes a message that a consumer holds.
    pub expires_in_flight: bool,
    pub dead_letter: Option<DeadLetter>,
    /// A publish that would take one group above this size is refused whole.
    pub group_bytes_max: Option<u64>,
    /// A cluster counts purges here, so that a shard that missed one can tell.
    #[serde(default)]
    pub purges: u32,
    /// Set while a cluster finds out whether it can move to another shard. It takes no message meanwhile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joining: Option<Joining>,
    /// How often its home has changed.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub moves: u8,
}

fn is_zero(count: &u8) -> bool {
    *count == 0
}

/// A queue's attempt to move to the home of a topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joining {
    pub home: u8,
    /// Tells this attempt from any later one.
    pub attempt: Id,
}

impl Queue {
    /// A queue that hides messages for 30 seconds and keeps them for four days.
    pub fn new(meta: Meta, ordering: Ordering) -> Self {
        Self {
            meta,
            ordering,
            visibility: 30_000,
            delay: 0,
            retention: 4 * 24 * 3_600_000,
            expires_in_flight: false,
            dead_letter: None,
            group_bytes_max: None,
            purges: 0,
            joining: None,
            moves: 0,
        }
    }
}

/// Where messages go that were received too often. While that queue is missing, they stay.
///
/// A moved message keeps its id and receive count. An unordered queue also keeps its enqueue time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetter {
    /// The key of a queue with the same kind of ordering.
    pub queue: String,
    pub max_receives: u32,
    pub moment: DeadLetterMoment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeadLetterMoment {
    /// In the receive that would exceed the count.
    NextReceive,
    /// When the last allowed lease ends, whether or not anyone polls.
    LeaseEnd,
}

/// Copies a topic's matching messages into a queue.
///
/// A FIFO queue takes messages from FIFO topics only. An unordered queue gets no group from one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub meta: Meta,
    pub topic: Id,
    /// The key of the receiving queue, which need not exist.
    pub queue: String,
    pub filter: Option<FilterSource>,
    pub format: Format,
    /// A disabled subscription takes nothing.
    pub enabled: bool,
    /// A message with more attributes than this cannot be delivered.
    pub attributes_max: Option<usize>,
    /// The key of the queue for messages that cannot be delivered. Without it they are only counted.
    pub dead_letter: Option<String>,
    pub replay: Option<Replay>,
}

impl Subscription {
    /// The detail that says where its subscriber is. The catalog can find a topic's subscription by it.
    pub const ENDPOINT: &str = "Endpoint";

    /// An enabled subscription that takes every message as it is.
    pub fn new(meta: Meta, topic: Id, queue: String) -> Self {
        Self {
            meta,
            topic,
            queue,
            filter: None,
            format: Format::Raw,
            enabled: true,
            attributes_max: None,
            dead_letter: None,
            replay: None,
        }
    }

    /// Whether it takes messages as they are published.
    pub fn is_live(&self) -> bool {
        let caught_up = |replay: Replay| replay.is_over() && replay.until.is_none();
        self.enabled && self.replay.is_none_or(caught_up)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FilterSource {
    /// An SNS filter policy over the attributes.
    AttributePolicy(String),
    /// An SNS filter policy over the JSON body.
    BodyPolicy(String),
    /// An OCI filter expression.
    Expression(String),
}

/// How the API presents a message to its consumer. Fixed for each message at publish.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    Raw,
    Envelope,
}

/// Delivers archived messages again. Store one as `Pending`; the engine does the rest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replay {
    pub from: Time,
    /// With an end, the subscription stays paused afterwards. Without, it catches up and goes live.
    pub until: Option<Time>,
    pub status: ReplayStatus,
}

impl Replay {
    pub fn is_over(self) -> bool {
        matches!(self.status, ReplayStatus::Completed | ReplayStatus::Failed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReplayStatus {
    Pending,
    Running {
        next_offset: u64,
    },
    Completed,
    Failed,
    /// The last step before the subscription takes new messages again. The topic's publishes wait for it.
    Closing,
}

/// Makes a topic keep a log, and holds the log from the reader's position on.
///
/// The position is stored as a named number, the *mark* `key`. It starts at the log's end, and is deleted with the reader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reader {
    pub key: String,
    pub topic: Id,
    /// How long to keep what has been read.
    pub keep: Millis,
    /// Its topic's [`Meta::home`], since the log can outlast the topic. The engine sets it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<u8>,
}

impl Reader {
    /// How the key of a job's reader starts. Other readers, such as a tail's, only look.
    pub const JOB_PREFIX: &str = "jobs/";

    pub fn new(key: String, topic: Id, keep: Millis) -> Self {
        Self {
            key,
            topic,
            keep,
            home: None,
        }
    }

    /// Names a mark that the reader may set beyond its position. A store that is short of space keeps the log only
    /// from there.
    pub fn needed_mark(key: &str) -> String {
        format!("{key}/needed")
    }
}

/// A small record that an API keeps for itself, such as a work request or a job's definition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    /// Starts with a prefix that its owner chose, such as `oci/work/`.
    pub key: String,
    pub value: String,
    /// Some edit after this time removes the note; until then it can still be read.
    pub expires: Option<Time>,
}
