//! What an operator does to messages that lie in a queue, without having received them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intervention {
    pub change: MessageChange,
    /// Whether to take a message that a consumer holds, which ends that consumer's lease.
    pub takes_in_flight: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageChange {
    Delete,
    /// Ends the message's lease.
    Release,
    /// Moves it to the queue's dead-letter queue, as if it had been received too often.
    DeadLetter,
    /// Moves it to the queue with this key, or else back to where it failed.
    Move(Option<String>),
}

/// Why an intervention left a message as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Skipped {
    /// It was deleted, purged, expired or moved.
    Gone,
    /// A consumer holds it.
    InFlight,
    /// It has no lease to end.
    NotInFlight,
    /// It would overtake an earlier message of its FIFO group.
    NotFirst,
    /// It was sent to this queue directly, so it has none to return to.
    NoOrigin,
    /// The queue to move it to is missing, or has another kind of ordering.
    NoDestination,
    /// It is too large for a topic, or is a row that a job's output dropped.
    NotForTopic,
}

impl std::fmt::Display for Skipped {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Gone => "no longer in the queue",
            Self::InFlight => "held by a consumer",
            Self::NotInFlight => "not held by any consumer",
            Self::NotFirst => "behind an earlier message of the same group",
            Self::NoOrigin => "not from another queue, so a destination must be named",
            Self::NoDestination => "bound for a queue that no longer exists",
            Self::NotForTopic => "too large for a topic, or a row that an output dropped",
        })
    }
}
