//! A message as its producer gave it.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::{Id, Millis, Time};

/// The most that the engine stores for one message. Each API has a lower limit of its own.
pub const MESSAGE_BYTES_MAX: usize = 2 * 1024 * 1024;

pub type Message = MessageOf<String>;
pub type Attribute = AttributeOf<String>;
pub type AttributeValue = AttributeValueOf<String>;

/// A message whose texts are of type `T`, so that one may borrow them from its stored bytes.
///
/// Stored field by field, so a change here is a change of the data format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageOf<T> {
    pub body: T,
    pub attributes: Vec<AttributeOf<T>>,
    pub group: Option<T>,
    /// Only FIFO topics and queues deduplicate.
    pub dedup_id: Option<T>,
    /// Fields that the engine stores and never reads, such as a subject or a trace header.
    pub details: Vec<(T, T)>,
    /// Replaces the queue's own delay.
    pub delay: Option<Millis>,
}

impl<T: Deref<Target = str>> MessageOf<T> {
    /// The bytes of the body and of the attributes' names and values.
    pub fn size(&self) -> usize {
        let attribute_size = |it: &AttributeOf<T>| it.name.len() + it.value.as_bytes().len();
        self.body.len() + self.attributes.iter().map(attribute_size).sum::<usize>()
    }

    pub fn detail(&self, name: &str) -> Option<&str> {
        self.details
            .iter()
            .find(|(key, _)| **key == *name)
            .map(|(_, value)| &**value)
    }

    /// The same message with another type of text.
    pub fn convert<U: From<T>>(self) -> MessageOf<U> {
        let attribute = |it: AttributeOf<T>| AttributeOf {
            name: it.name.into(),
            data_type: it.data_type.into(),
            value: match it.value {
                AttributeValueOf::Text(text) => AttributeValueOf::Text(text.into()),
                AttributeValueOf::Binary(bytes) => AttributeValueOf::Binary(bytes),
            },
        };
        let detail = |(name, value): (T, T)| (name.into(), value.into());
        MessageOf {
            body: self.body.into(),
            attributes: self.attributes.into_iter().map(attribute).collect(),
            group: self.group.map(U::from),
            dedup_id: self.dedup_id.map(U::from),
            details: self.details.into_iter().map(detail).collect(),
            delay: self.delay,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttributeOf<T> {
    pub name: T,
    /// `String`, `Number`, `Binary` or `String.Array`, perhaps with a `.label`.
    pub data_type: T,
    pub value: AttributeValueOf<T>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AttributeValueOf<T> {
    Text(T),
    Binary(Vec<u8>),
}

impl<T: Deref<Target = str>> AttributeValueOf<T> {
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
