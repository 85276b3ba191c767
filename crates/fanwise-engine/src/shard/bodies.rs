//! Reading stored messages, through a cache of blocks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use fanwise_broker::layout::locate;
use fanwise_broker::records::{Record, Records};
use fanwise_model::{Entry, Error};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::{Encoded, Shard};
use crate::Result;

#[derive(Clone)]
struct BySize;

/// Which opening of which shard a block is from, and its number.
///
/// A number alone would not do: an owner whose last commit failed has cached blocks whose numbers its successor uses again.
type Key = (u64, u64);

impl Weighter<Key, Bytes> for BySize {
    fn weight(&self, _: &Key, block: &Bytes) -> u64 {
        block.len() as u64 + 128
    }
}

/// One shard's view of a cache that all shards of a process share, so that a busy one can use what the others leave.
pub(crate) struct BlockCache {
    shared: Arc<(Cache<Key, Bytes, BySize>, AtomicU64)>,
    user: u64,
}

impl BlockCache {
    pub fn new(bytes: u64) -> Self {
        let blocks = Cache::with_weighter((bytes / 8192) as usize, bytes, BySize);
        Self {
            shared: Arc::new((blocks, AtomicU64::new(1))),
            user: 0,
        }
    }

    /// An empty view of the same memory.
    pub fn share(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            user: self.shared.1.fetch_add(1, Relaxed),
        }
    }

    pub fn contains(&self, block: u64) -> bool {
        self.shared.0.contains_key(&(self.user, block))
    }

    fn get(&self, block: u64) -> Option<Bytes> {
        self.shared.0.get(&(self.user, block))
    }

    pub fn follow(&self, changes: impl IntoIterator<Item = (u64, Option<Bytes>)>) {
        for (number, block) in changes {
            match block {
                Some(block) => self.shared.0.insert((self.user, number), block),
                None => drop(self.shared.0.remove(&(self.user, number))),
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

    /// A message's record, and the block that holds it.
    fn record(&self, message: u64) -> Option<(&Bytes, Record<'_>)> {
        let (number, place) = locate(message);
        let block = self.get(number)?;
        let record = Records::parse(block)?.get(place)?;
        (record.number == message).then_some((block, record))
    }
}

impl Shard {
    /// Joins synced entries with their messages. One that was removed meanwhile may be left out.
    pub async fn deliver(&self, entries: Vec<Entry>) -> Result<Vec<Encoded>> {
        let blocks = self.blocks_of(entries.iter().map(|it| it.number)).await?;
        // The blocks are seldom in the processor's cache. In a loop this short, it fetches them side by side.
        let find = |entry: &Entry| blocks.record(entry.number);
        let records: Vec<_> = entries.iter().map(find).collect();
        let mut deliveries = Vec::with_capacity(entries.len());
        for (entry, found) in entries.into_iter().zip(records) {
            match found {
                Some((block, record)) => deliveries.push(Encoded {
                    entry,
                    arrived: record.arrived,
                    payload: block.slice_ref(record.payload),
                    memory: None,
                }),
                // Its block has been deleted or compacted since.
                None if !self.0.core.lock().broker.is_message_used(entry.number) => {}
                None => match locate(entry.number) {
                    (block, _) if blocks.get(block).is_none() => {
                        return Err(self.fail(format!("the store has lost block {block}")));
                    }
                    _ => return Err(self.cannot_decode(entry.number)),
                },
            }
        }
        Ok(deliveries)
    }

    /// Stops the shard over a stored message that is damaged.
    pub fn cannot_decode(&self, message: u64) -> Error {
        let (block, _) = locate(message);
        self.fail(format!("the stored block {block} cannot be understood"))
    }

    /// Reads synced messages whose blocks are retained.
    pub async fn read_records<T>(
        &self,
        numbers: &[u64],
        read: impl Fn(Record) -> Option<T>,
    ) -> Result<Vec<T>> {
        let blocks = self.blocks_of(numbers.iter().copied()).await?;
        let read = |number: u64| read(blocks.record(number)?.1);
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
            let cached = self.0.cache.get(number);
            cached.map(|block| blocks.push((number, block))).is_none()
        });
        if !numbers.is_empty() {
            blocks.extend(self.fetch(numbers).await?);
            blocks.sort_unstable_by_key(|(number, _)| *number);
        }
        Ok(Blocks(blocks))
    }

    async fn fetch(&self, numbers: Vec<u64>) -> Result<Vec<(u64, Bytes)>> {
        let blocks = self.read_blocks(numbers).await?;
        (self.0.cache).follow(blocks.iter().map(|(at, it)| (*at, Some(it.clone()))));
        Ok(blocks)
    }
}
