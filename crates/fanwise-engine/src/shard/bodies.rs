//! Messages as they are stored, and reading them back through a cache of blocks.

use std::sync::Arc;

use bytes::Bytes;
use fanwise_account::Reservation;
use fanwise_broker::layout::{Key, locate};
use fanwise_broker::records::{Record, Records};
use fanwise_model::{Entry, Id, Message, MessageRef, Time};
use fanwise_store::Table;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use serde::{Deserialize, Serialize};

use super::Shard;
use crate::Result;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    /// Its `group` is the one to show: the message's own does not reach every queue.
    pub entry: Entry,
    pub message: Message,
    pub published: Option<Published>,
    /// What the message counts for in the account, until this is dropped.
    #[serde(skip)]
    pub memory: Option<Arc<Reservation>>,
}

/// How a message entered its topic.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Published {
    pub topic_key: String,
    pub id: MessageRef,
    pub at: Time,
    pub replayed: bool,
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

pub fn decode(payload: &[u8]) -> Option<(Option<Origin<'_>>, Message)> {
    postcard::from_bytes(payload).ok()
}

#[derive(Clone)]
struct BySize;

impl Weighter<u64, Bytes> for BySize {
    fn weight(&self, _: &u64, block: &Bytes) -> u64 {
        block.len() as u64 + 128
    }
}

pub(crate) struct BlockCache(Cache<u64, Bytes, BySize>);

impl BlockCache {
    pub fn new(bytes: u64) -> Self {
        Self(Cache::with_weighter((bytes / 8192) as usize, bytes, BySize))
    }

    pub fn follow(&self, changes: Vec<(u64, Option<Bytes>)>) {
        for (number, block) in changes {
            match block {
                Some(block) => self.0.insert(number, block),
                None => drop(self.0.remove(&number)),
            }
        }
    }
}

/// In the order of their numbers.
struct Blocks(Vec<(u64, Bytes)>);

impl Blocks {
    fn get(&self, number: u64) -> Option<&Bytes> {
        let at = self.0.binary_search_by_key(&number, |(number, _)| *number);
        Some(&self.0[at.ok()?].1)
    }
}

impl Shard {
    /// Joins synced entries with their messages. One that was removed meanwhile may be left out.
    pub async fn deliver(&self, entries: Vec<Entry>) -> Result<Vec<Delivery>> {
        let blocks = self.blocks_of(entries.iter().map(|it| it.number)).await?;
        let mut deliveries = Vec::with_capacity(entries.len());
        for entry in entries {
            let (message, (number, _)) = (entry.number, locate(entry.number));
            let block = blocks.get(number);
            match block.and_then(|block| join(entry, block)) {
                Some(delivery) => deliveries.push(delivery),
                // Its block has been deleted or compacted since.
                None if !self.0.core.lock().broker.is_message_used(message) => {}
                None if block.is_none() => {
                    return Err(self.fail(format!("the store has lost block {number}")));
                }
                None => {
                    return Err(
                        self.fail(format!("the stored block {number} cannot be understood"))
                    );
                }
            }
        }
        Ok(deliveries)
    }

    /// Reads synced messages whose blocks are retained.
    pub async fn read_records<T>(
        &self,
        numbers: &[u64],
        read: impl Fn(Record) -> Option<T>,
    ) -> Result<Vec<T>> {
        let blocks = self.blocks_of(numbers.iter().copied()).await?;
        let read = |number: u64| {
            let (block, place) = locate(number);
            let record = Records::parse(blocks.get(block)?)?.get(place)?;
            read(record).filter(|_| record.number == number)
        };
        let lost = |number| self.fail(format!("the store has lost message {number}"));
        numbers
            .iter()
            .map(|it| read(*it).ok_or_else(|| lost(it)))
            .collect()
    }

    /// The blocks of these messages, each looked up once. Those that are gone are left out.
    async fn blocks_of(&self, messages: impl Iterator<Item = u64>) -> Result<Blocks> {
        let mut numbers: Vec<u64> = messages.map(|it| locate(it).0).collect();
        numbers.sort_unstable();
        numbers.dedup();
        let mut blocks = Vec::with_capacity(numbers.len());
        numbers.retain(|&number| {
            let cached = self.0.cache.0.get(&number);
            cached.map(|block| blocks.push((number, block))).is_none()
        });
        if !numbers.is_empty() {
            blocks.extend(self.fetch(numbers).await?);
            blocks.sort_unstable_by_key(|(number, _)| *number);
        }
        Ok(Blocks(blocks))
    }

    async fn fetch(&self, numbers: Vec<u64>) -> Result<Vec<(u64, Bytes)>> {
        let blocks = self.read_store(move |store| {
            let mut blocks = Vec::with_capacity(numbers.len());
            for number in numbers {
                let block = store.get(Table::Bodies, Key::block(number).as_bytes())?;
                blocks.extend(block.map(|block| (number, block)));
            }
            Ok(blocks)
        });
        let blocks = blocks.await?;
        blocks
            .iter()
            .for_each(|(number, block)| self.0.cache.0.insert(*number, block.clone()));
        Ok(blocks)
    }
}

fn join(entry: Entry, block: &[u8]) -> Option<Delivery> {
    let record = Records::parse(block)?.get(locate(entry.number).1)?;
    let (origin, message) = decode(record.payload).filter(|_| record.number == entry.number)?;
    let published = origin.map(|origin| {
        let (number, at) = origin.original.unwrap_or((record.number, record.arrived));
        Published {
            topic_key: origin.topic_key.to_owned(),
            id: MessageRef {
                owner: origin.topic,
                number,
            },
            at,
            replayed: origin.is_replay,
        }
    });
    Some(Delivery {
        entry,
        message,
        published,
        memory: None,
    })
}
