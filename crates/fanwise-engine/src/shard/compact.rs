//! Reads the blocks in which some messages are finished, for the broker to rewrite without them.

use std::time::Duration;

use fanwise_broker::layout::Key;
use fanwise_store::Table;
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
        let stored = self.read_store(move |store| {
            let read = |block| {
                Ok((
                    block,
                    store.get(Table::Bodies, Key::block(block).as_bytes())?,
                ))
            };
            blocks.into_iter().map(read).collect::<Result<Vec<_>, _>>()
        });
        let stored = stored.await?;
        self.call(|broker, _| {
            let sizes = stored.iter().map(|(block, value)| {
                broker.compact_block(*block, value.as_deref().unwrap_or_default()) as u64
            });
            Ok(sizes.sum())
        })
        .await
    }
}
