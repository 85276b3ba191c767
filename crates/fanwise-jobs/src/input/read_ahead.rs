//! Reads a packed log in order for a run. The store reads the next batches while the query works, and a batch is
//! unpacked only when its turn comes, so that its records are still in the processor's cache when they are used.

use std::collections::VecDeque;
use std::ops::Range;

use fanwise_engine::{Engine, Logged};
use fanwise_model::{Error, Id};
use tokio_util::task::AbortOnDropHandle;

use super::kafka::Feed;
use super::log::{self, Summary};
use super::merge::READ_BYTES;

#[derive(Default)]
pub(super) struct ReadAhead {
    batches: VecDeque<Logged>,
    /// The read of those that follow.
    reading: Option<AbortOnDropHandle<Result<Vec<Logged>, Error>>>,
}

impl ReadAhead {
    /// The records of one batch. Each call's offsets must start where the last call's records ended.
    pub async fn next(
        &mut self,
        engine: &Engine,
        topic: Id,
        offsets: Range<u64>,
        feed: Option<&Feed>,
    ) -> Result<Vec<Logged>, Error> {
        let Range { start, end } = log::batches_of(&offsets);
        let read_from = |start: u64| {
            let own = engine.clone();
            let read = async move { own.read_log(topic, start..end, READ_BYTES).await };
            AbortOnDropHandle::new(tokio::spawn(engine.scheduled(read)))
        };
        if self.batches.is_empty() {
            let read = self.reading.take().unwrap_or_else(|| read_from(start));
            self.batches = read.await.map_err(|_| Error::Stopped)??.into();
            let following = self.batches.back().map_or(end, |it| it.offset + 1);
            self.reading = (following < end).then(|| read_from(following));
            if let Some(feed) = feed {
                for batch in &self.batches {
                    feed.remember(Summary::of(batch)?);
                }
                feed.has_read.notify_one();
            }
        }
        log::unpack(topic, self.batches.pop_front().as_slice(), offsets)
    }
}
