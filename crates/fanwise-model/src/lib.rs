//! The one model behind every API: topics fan out through subscriptions into queues.
//!
//! Nothing here knows a wire format. What only one API cares about travels in `details` maps.

mod catalog;
mod delivery;
mod error;
mod intervention;
mod listing;
mod message;
mod moves;
mod resource;
mod stats;

pub use catalog::{Catalog, Change};
pub use delivery::{
    Accept, Action, Entry, Purpose, Receipt, Receive, Settled, Settlement, Unsettled,
};
pub use error::Error;
pub use intervention::{Intervention, MessageChange, Skipped};
pub use listing::{Listing, Resource};
pub use message::{
    Accepted, Attribute, AttributeOf, AttributeValue, AttributeValueOf, MESSAGE_BYTES_MAX, Message,
    MessageOf, MessageRef,
};
pub use moves::{MoveRequest, MoveStatus, MoveTask};
pub use resource::{
    Api, Archive, DeadLetter, DeadLetterMoment, DedupScope, Details, FilterSource, Format, Joining,
    Meta, Note, Ordering, Queue, Reader, Replay, ReplayStatus, Subscription, Topic,
};
pub use stats::{Depth, GroupStatus, LogStatus, QueueCounters, QueueStats, Setback, TopicCounters};

use serde::{Deserialize, Serialize};

/// Milliseconds since 1970-01-01T00:00Z on the server's clock.
pub type Time = u64;

/// A length of time in milliseconds.
pub type Millis = u64;

/// How long deduplication ids and receive attempt ids are remembered.
pub const DEDUP_WINDOW: Millis = 5 * 60 * 1000;

/// Names one resource for good: a resource made again under an old key gets a new id. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(pub u32);
