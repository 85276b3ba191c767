//! Which shard of a cluster holds what. Stored data depends on all of this, so none of it may change.

use fanwise_model::{Catalog, Id, Meta, Queue, Reader};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

/// Message numbers and positions have their shard above this many bits, and so stay below 2^53.
pub(crate) const LOCAL_BITS: u32 = 49;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShardId(pub u8);

impl ShardId {
    pub const COUNT: usize = 16;

    /// A single server's shard. In a cluster it is the home of what names none, and its owner is the leader.
    pub const FIRST: Self = Self(0);

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..Self::COUNT as u8).map(Self)
    }

    /// The shard that gave out a position or a message number.
    pub fn of(number: u64) -> Self {
        Self(((number >> LOCAL_BITS) % Self::COUNT as u64) as u8)
    }

    /// Where a topic or queue lives or, if it is spread, where its log lies and its background work runs.
    pub fn home(resource: &Meta) -> Self {
        Self::stored(resource.home)
    }

    /// Where a reader's position and log lie.
    pub fn of_reader(reader: &Reader) -> Self {
        Self::stored(reader.home)
    }

    /// Where a log lies. `None` once its topic and its readers are gone.
    pub fn of_log(catalog: &Catalog, topic: Id) -> Option<Self> {
        let of_topic = catalog.topics.by_id(topic).map(|it| Self::home(&it.meta));
        of_topic.or_else(|| catalog.readers_of(topic).next().map(Self::of_reader))
    }

    /// The shard that must hold a group. Messages without one may lie on any shard of a spread queue.
    pub fn holding(resource: &Meta, group: &str) -> Option<Self> {
        if !resource.is_spread {
            return Some(Self::home(resource));
        }
        (!group.is_empty()).then(|| Self::hashed(group.as_bytes()))
    }

    /// The shard that accepts a topic's or queue's messages of this group.
    pub fn accepting(resource: &Meta, group: &str) -> Self {
        Self::holding(resource, group).unwrap_or_else(|| match resource.home {
            Some(_) => Self::home(resource),
            None => Self::hashed(&resource.id.0.to_le_bytes()),
        })
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    pub(crate) fn first_number(self) -> u64 {
        u64::from(self.0) << LOCAL_BITS
    }

    fn stored(home: Option<u8>) -> Self {
        home.map_or(Self::FIRST, |it| Self(it % Self::COUNT as u8))
    }

    fn hashed(bytes: &[u8]) -> Self {
        Self((xxh3_64(bytes) % Self::COUNT as u64) as u8)
    }
}

/// How often a queue's home may change: SQS's sequence numbers have no room for more.
pub const MOVES_MAX: u8 = 16;

/// Turns a message's number into one that goes on rising when its queue moves to a lower shard.
///
/// `queue` may have been read before the move that brought the message to its shard.
pub fn queue_sequence(queue: &Queue, number: u64) -> u64 {
    let has_moved_since =
        !queue.meta.is_spread && ShardId::of(number) != ShardId::home(&queue.meta);
    let moves = u64::from(queue.moves) + u64::from(has_moved_since);
    number + (moves << (LOCAL_BITS + ShardId::COUNT.ilog2()))
}
