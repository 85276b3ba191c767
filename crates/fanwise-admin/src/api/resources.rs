//! Topics, queues and subscriptions, and what is done to a whole queue.

use std::fmt;
use std::num::NonZeroU32;

use fanwise_aws::TriggerStatus;
use fanwise_jobs::Status;
use fanwise_model::{Depth, Millis, QueueCounters, TopicCounters};
use serde::{Deserialize, Serialize};

/// The answer to `GET /admin/overview`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overview {
    pub version: String,
    pub now: String,
    /// The counters of topics and queues hold all that has happened since.
    pub counted_since: String,
    pub cluster: bool,
    pub topics: Vec<Topic>,
    pub queues: Vec<Queue>,
    pub subscriptions: Vec<Subscription>,
    pub triggers: Vec<TriggerStatus>,
    pub jobs: Vec<Job>,
}

/// Means over the last 3 to 13 seconds, for each second. `None` until the server has counted for that long.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rates {
    /// Messages enqueued, or events read.
    pub rate_in: Option<f64>,
    /// Messages deleted, or rows written.
    pub rate_out: Option<f64>,
}

/// A job's status, with its rates.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    #[serde(flatten)]
    pub status: Status,
    #[serde(flatten)]
    pub rates: Rates,
}

/// The API through which a topic is published to, or a queue is consumed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    Sns,
    Sqs,
    Oci,
    /// The queue holds what is waiting to be posted to an HTTP subscription.
    Http,
}

impl fmt::Display for Service {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// An SNS topic, or an OCI queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topic {
    /// Its ARN or OCID.
    pub id: String,
    pub name: String,
    pub api: Service,
    pub fifo: bool,
    pub archive_ms: Option<Millis>,
    pub counters: TopicCounters,
    /// Messages published, as in [`Rates`].
    pub rate_in: Option<f64>,
}

/// The answer to `GET /admin/topics/{topic}`.
#[derive(Debug, Serialize, Deserialize)]
pub struct TopicDetails {
    #[serde(flatten)]
    pub topic: Topic,
    pub subscriptions: Vec<Subscription>,
}

/// An SQS queue, an OCI consumer group, or the backlog of an HTTP subscription.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Queue {
    /// Its ARN or OCID.
    pub id: String,
    pub name: String,
    pub api: Service,
    pub fifo: bool,
    pub visibility_ms: Millis,
    pub delay_ms: Millis,
    pub retention_ms: Millis,
    pub dead_letter: Option<DeadLetter>,
    pub depth: Depth,
    pub groups: u64,
    /// Groups whose first message is in flight or delayed.
    pub blocked_groups: u64,
    pub oldest_age_ms: Option<Millis>,
    pub counters: QueueCounters,
    #[serde(flatten)]
    pub rates: Rates,
}

/// Where a message goes once it has been received too often.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeadLetter {
    pub queue: String,
    pub max_receives: u32,
}

/// The answer to `GET /admin/queues/{queue}`.
#[derive(Debug, Serialize, Deserialize)]
pub struct QueueDetails {
    #[serde(flatten)]
    pub queue: Queue,
    /// The ten latest, newest first.
    pub redrives: Vec<Redrive>,
}

/// The link from a topic to a queue. Both are given by id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscription {
    pub id: String,
    pub name: String,
    pub topic: String,
    pub queue: String,
    pub filter: Option<Filter>,
    /// Whether messages arrive without an SNS envelope.
    pub raw: bool,
    /// Whether it takes new messages: it is confirmed, enabled and not replaying.
    pub live: bool,
    pub state: SubscriptionState,
    pub dead_letter_queue: Option<String>,
    /// Set if its latest post to an HTTP endpoint failed.
    pub failure: Option<PostFailure>,
}

/// When and why a post to an HTTP subscription failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PostFailure {
    pub time: String,
    pub cause: String,
}

/// Whether a subscription takes new messages, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SubscriptionState {
    Live,
    /// Its HTTP endpoint has not confirmed it.
    Unconfirmed,
    /// It is an OCI consumer group that was turned off.
    Disabled,
    Replaying,
    /// Its replay had an end.
    Paused,
}

impl fmt::Display for SubscriptionState {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// A subscription's filter, as its owner wrote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Filter {
    pub kind: FilterKind,
    pub text: String,
}

/// An SNS filter policy with its scope, or an OCI filter expression.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FilterKind {
    Attributes,
    Body,
    Expression,
}

/// The body of `POST /admin/queues/{queue}/redrive`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StartRedrive {
    /// A queue or, if there is none of that name, a topic. By default each message returns to the queue where it failed.
    pub to: Option<String>,
    /// Messages a second.
    pub rate: Option<NonZeroU32>,
}

/// A task that moves a queue's messages to another, or to a topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Redrive {
    pub id: String,
    pub status: RedriveStatus,
    pub failure: Option<String>,
    /// Why a running one waits, or a completed one moved fewer than `total`.
    pub note: Option<String>,
    pub started: String,
    pub to: Option<String>,
    pub rate: Option<u32>,
    pub moved: u64,
    pub total: u64,
}

/// How far a [`Redrive`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RedriveStatus {
    Running,
    Completed,
    Cancelled,
    Failed,
}

impl fmt::Display for RedriveStatus {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// The answer to `POST /admin/queues/{queue}/purge`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Purged {
    pub purged: u64,
}
