//! Reads the blocks in which some messages are finished, for the broker to rewrite without them.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use super::Shard;
use crate::Result;

/// A block is read once it has lost no message for a whole round, so one that consumers are emptying seldom is.
const ROUND_PAUSE: Duration = Duration::from_secs(5);

impl Shard {
    /// Runs until the engine stops.
    pub async fn compact_blocks(&self) -> Result<()> {
        let mut written = 0;
        loop {
            sleep(ROUND_PAUSE).await;
            let mut cursor = 0;
            while self.may_compact(&mut written) {
                let Some(blocks) = self.lock()?.0.broker.blocks_to_compact(&mut cursor) else {
                    break;
                };
                if blocks.is_empty() {
                    yield_now().await;
                    continue;
                }
                let started = Instant::now();
                written += self.compact(blocks).await?;
                // Requests get the store to themselves for half of the time.
                sleep(started.elapsed()).await;
            }
        }
    }

    /// A rewrite takes space before it frees any, so it may use only a part of a nearly full store's room to drain.
    fn may_compact(&self, written_while_full: &mut u64) -> bool {
        if !self.0.store.is_nearly_full() {
            *written_while_full = 0;
        }
        *written_while_full <= self.0.store.commit_bytes_max() / 2
    }

    /// Returns the bytes written. The reads go past the cache, since nobody is asking for these messages.
    async fn compact(&self, blocks: Vec<u64>) -> Result<u64> {
        self.barrier().await?;
        let stored = BTreeMap::from_iter(self.read_stored_blocks(blocks.clone()).await?);
        self.call(|broker, _| {
            let sizes = blocks.iter().map(|block| {
                broker.compact_block(*block, stored.get(block).map_or(&[], |it| it)) as u64
            });
            Ok(sizes.sum())
        })
        .await
    }
}
