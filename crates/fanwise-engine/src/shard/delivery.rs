//! A message as it is stored, and as it is delivered.

use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use fanwise_account::Reservation;
use fanwise_model::{Entry, Id, Message, MessageOf, MessageRef, Time};
use serde::{Deserialize, Serialize};

/// An entry with its message, whose texts are of type `T`.
#[derive(Clone, Debug)]
pub struct Delivery<T = String> {
    /// Its `group` is the one to show: the message's own does not reach every queue.
    pub entry: Entry,
    pub message: MessageOf<T>,
    pub published: Option<Published<T>>,
    /// What the message counts for in the account, until this is dropped.
    pub memory: Option<Arc<Reservation>>,
}

impl<T: Deref<Target = str>> Delivery<T> {
    /// The same delivery with another type of text.
    pub fn convert<U: From<T>>(self) -> Delivery<U> {
        Delivery {
            entry: self.entry,
            message: self.message.convert(),
            published: self.published.map(|it| Published {
                topic_key: it.topic_key.into(),
                id: it.id,
                at: it.at,
                replayed: it.replayed,
            }),
            memory: self.memory,
        }
    }
}

/// How a message entered its topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Published<T = String> {
    pub topic_key: T,
    pub id: MessageRef,
    pub at: Time,
    pub replayed: bool,
}

/// A delivery that is not yet decoded. It shares its bytes with the cache, and crosses the network as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Encoded {
    pub entry: Entry,
    pub(super) arrived: Time,
    pub(super) payload: Bytes,
    #[serde(skip)]
    pub(crate) memory: Option<Arc<Reservation>>,
}

impl Encoded {
    /// `None` if the bytes are no message.
    pub(crate) fn decode<'a, T: Deserialize<'a> + From<&'a str>>(&'a self) -> Option<Delivery<T>> {
        let (origin, message) = decode(&self.payload)?;
        let published = origin.map(|origin| {
            let (number, at) = origin.original.unwrap_or((self.entry.number, self.arrived));
            Published {
                topic_key: origin.topic_key.into(),
                id: MessageRef {
                    owner: origin.topic,
                    number,
                },
                at,
                replayed: origin.is_replay,
            }
        });
        Some(Delivery {
            entry: self.entry.clone(),
            message,
            published,
            memory: self.memory.clone(),
        })
    }
}

/// Stored with a message that came through a topic, which may be gone when it is delivered.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Origin<'a> {
    pub topic: Id,
    pub topic_key: &'a str,
    /// For a copy that is stored apart from it, the original's number and time.
    pub original: Option<(u64, Time)>,
    pub is_replay: bool,
}

pub fn encode(origin: Option<Origin>, message: &Message) -> Vec<u8> {
    let buffer = Vec::with_capacity(message.size() + 256);
    postcard::to_extend(&(origin, message), buffer).expect("a message has known lengths")
}

pub fn decode<'a, T: Deserialize<'a>>(
    payload: &'a [u8],
) -> Option<(Option<Origin<'a>>, MessageOf<T>)> {
    postcard::from_bytes(payload).ok()
}
