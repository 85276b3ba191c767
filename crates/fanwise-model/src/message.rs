//! A message as its producer gave it.

use serde::{Deserialize, Serialize};

use crate::{Id, Millis, Time};

/// The most that the engine stores for one message. Each API has a lower limit of its own.
pub const MESSAGE_BYTES_MAX: usize = 2 * 1024 * 1024;

/// Stored field by field, so a change here is a change of the data format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub body: String,
    pub attributes: Vec<Attribute>,
    pub group: Option<String>,
    /// Only FIFO topics and queues deduplicate.
    pub dedup_id: Option<String>,
    /// Fields that the engine stores and never reads, such as a subject or a trace header.
    pub details: Vec<(String, String)>,
    /// Replaces the queue's own delay.
    pub delay: Option<Millis>,
}

impl Message {
    /// The bytes of the body and of the attributes' names and values.
    pub fn size(&self) -> usize {
        let attribute_size = |it: &Attribute| it.name.len() + it.value.as_bytes().len();
        self.body.len() + self.attributes.iter().map(attribute_size).sum::<usize>()
    }

    pub fn detail(&self, name: &str) -> Option<&str> {
        self.details
            .iter()
            .find(|(key, _)| key == name)
            .map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    pub name: String,
    /// `String`, `Number`, `Binary` or `String.Array`, perhaps with a `.label`.
    pub data_type: String,
    pub value: AttributeValue,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AttributeValue {
    Text(String),
    Binary(Vec<u8>),
}

impl AttributeValue {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        }
    }
}

/// Identifies a message within one topic or queue. APIs derive their message ids from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MessageRef {
    pub owner: Id,
    /// Rises with each message that the server accepts, and stays below 2^53.
    pub number: u64,
}

/// The answer to one published or sent message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Accepted {
    /// For a duplicate, the original's.
    pub id: MessageRef,
    pub at: Time,
    pub is_duplicate: bool,
}
