//! Taking messages from a queue and settling them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Format, Id, MessageRef, Millis, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receive {
    pub queue: Id,
    pub max: usize,
    /// The receive stops short of this total size, but always gives at least one message.
    pub bytes_max: Option<usize>,
    /// Replaces the queue's own visibility time.
    pub visibility: Option<Millis>,
    /// How long to wait while nothing is available.
    pub wait: Millis,
    /// Takes from this group only.
    pub group: Option<String>,
    /// Repeating an attempt id gives the same messages and receipts, and restarts their lease.
    pub attempt_id: Option<String>,
    /// Not sent to another node of a cluster, which counts the messages that it hands over as [`Purpose::Answer`].
    #[serde(skip)]
    pub purpose: Purpose,
}

/// What received messages are for, which decides the budget that their memory comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// The answer to a client.
    #[default]
    Answer,
    /// An HTTP post for each.
    Push,
    /// One HTTP post for all.
    Trigger,
    Job,
}

impl Receive {
    pub fn new(queue: Id, max: usize) -> Self {
        Self {
            queue,
            max,
            bytes_max: None,
            visibility: None,
            wait: 0,
            group: None,
            attempt_id: None,
            purpose: Purpose::Answer,
        }
    }
}

/// Proof of one receive of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The message's place in its queue. Never reused, not even after a purge.
    pub position: u64,
    /// How often the message had been received, counting this time.
    pub receives: u32,
}

/// One message's place in a queue: all that the queue knows of it, without its body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub receipt: Receipt,
    /// Kept by a move to a dead-letter queue; new after a move back.
    pub id: MessageRef,
    /// Rises in the order of arrival in this queue.
    pub sequence: u64,
    /// The number under which the message was accepted: the same in every queue that it reaches.
    pub number: u64,
    pub size: u32,
    pub group: Option<Arc<str>>,
    pub enqueued: Time,
    pub expires: Time,
    pub first_received: Option<Time>,
    /// The end of the lease or delay that hides it.
    pub hidden_until: Option<Time>,
    /// The subscription that brought it, which may be gone by now.
    pub subscription: Option<Id>,
    pub format: Format,
    /// The key of the queue that gave up on it.
    pub dead_letter_source: Option<Arc<str>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settlement {
    pub receipt: Receipt,
    pub accept: Accept,
    pub action: Action,
}

/// Which of a message's receipts may settle it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Accept {
    /// The latest, while its lease lasts.
    InFlight,
    /// The latest, even if its lease has ended. A FIFO message is never hidden again after that.
    Latest,
    /// Any that was ever issued for the message.
    Any,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Delete,
    /// Hides the message for `duration` from now, unless that ends over `total_max` after the receive.
    Hide {
        duration: Millis,
        total_max: Option<Millis>,
    },
    /// Gives up on the message: it goes to the queue with this key, or else is dropped and counted.
    Abandon {
        dead_letter: Option<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settled {
    /// As in [`Entry::number`].
    pub number: u64,
    /// When the message can next be received, if it stays.
    pub visible_at: Time,
}

/// Why a settlement changed nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unsettled {
    /// The message was deleted, purged, expired or moved.
    Gone,
    /// The message has been received again since.
    Superseded,
    /// The lease has ended.
    Lapsed,
    /// The lease would outlast `total_max`.
    TooLong,
}
