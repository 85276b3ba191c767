//! Messages, and the routes that publish, list or explain them.

use std::collections::BTreeMap;

use fanwise_model::Depth;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Subscription;

/// A message as an operator writes it, to publish it or to test filters with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    pub body: String,
    /// Each is a string, a number, an array or an [`Attribute`]. It is kept as text, so that a number keeps its digits.
    #[serde(default, deserialize_with = "super::distinct::names")]
    pub attributes: BTreeMap<String, Box<RawValue>>,
    pub group: Option<String>,
    pub dedup_id: Option<String>,
    pub subject: Option<String>,
}

/// An attribute's value with its SNS or SQS data type. A binary value is in base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Attribute {
    #[serde(rename = "type")]
    pub data_type: String,
    pub value: String,
}

/// The answer to a published [`Draft`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Published {
    /// For a duplicate, the original's.
    pub id: String,
    /// Whether it was discarded, because a message with its deduplication id came in the last five minutes.
    pub duplicate: bool,
}

/// The answer to `POST /admin/topics/{topic}/match`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Matches {
    pub subscriptions: Vec<Match>,
}

/// Whether a draft would reach one subscription, and if not, why.
#[derive(Debug, Serialize, Deserialize)]
pub struct Match {
    #[serde(flatten)]
    pub subscription: Subscription,
    pub reached: bool,
    pub reason: Option<String>,
    /// Whether the subscription's dead-letter queue gets the message instead.
    pub dead_lettered: bool,
}

/// A stored message, with the id, attributes and body that a consumer would get.
#[derive(Debug, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub position: String,
    /// When it arrived.
    pub time: String,
    pub group: Option<String>,
    pub dedup_id: Option<String>,
    #[serde(flatten)]
    pub location: Location,
    pub attributes: BTreeMap<String, Attribute>,
    pub body: String,
    /// Whether `body` is only the start of a long one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub truncated: bool,
}

/// The fields that a message has only in a queue, or only in a topic.
#[derive(Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Location {
    Queue {
        state: MessageState,
        receives: u32,
        hidden_until: Option<String>,
        expires: String,
        /// The queue where it failed.
        dead_letter_source: Option<String>,
    },
    Topic {
        subject: Option<String>,
    },
}

/// Whether a queued message can be received now, and if not, why.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageState {
    Visible,
    InFlight,
    Delayed,
}

/// The query string of `GET /admin/queues/{queue}/messages`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peek {
    pub cursor: Option<String>,
    pub limit: Option<usize>,
    /// Text in the body, an attribute, the group, subject or deduplication id; or the start of a message id.
    pub search: Option<String>,
    pub group: Option<String>,
}

/// The answer to a [`Peek`].
#[derive(Debug, Serialize, Deserialize)]
pub struct PeekPage {
    pub messages: Vec<Message>,
    pub scanned: usize,
    /// `None` at the queue's end.
    pub cursor: Option<String>,
}

/// The query string of a topic's or queue's `tail` route.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tail {
    pub cursor: Option<String>,
    /// Without a cursor, how many messages before the end to start.
    #[serde(default)]
    pub last: u64,
    pub limit: Option<usize>,
}

/// The answer to a [`Tail`].
#[derive(Debug, Serialize, Deserialize)]
pub struct TailPage {
    pub messages: Vec<Message>,
    pub cursor: String,
    /// Messages that were gone before they could be read.
    pub missed: u64,
    /// Whether another call would give more at once.
    pub more: bool,
}

/// The query string of `GET /admin/queues/{queue}/why`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Why {
    pub group: Option<String>,
    /// How many blocked groups to pass over.
    #[serde(default)]
    pub offset: usize,
    pub limit: Option<usize>,
}

/// The answer to a [`Why`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub now: String,
    /// Sentences about the queue as a whole.
    pub findings: Vec<String>,
    pub blocked_groups: u64,
    pub groups: Vec<GroupDiagnosis>,
}

/// Why one message group is or is not moving.
#[derive(Debug, Serialize, Deserialize)]
pub struct GroupDiagnosis {
    pub name: String,
    pub depth: Depth,
    pub blocked: bool,
    pub reason: String,
    /// Its first message.
    pub head: Option<Message>,
}
