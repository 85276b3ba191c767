//! Marks (durable named numbers), blobs (durable named bytes) and topics' logs.
//!
//! In a cluster, marks and blobs lie on [the handle's shard](Engine::shard), and a log on its topic's home.

use std::ops::Range;

use bytes::Bytes;
use fanwise_broker::ShardId;
use fanwise_model::{Id, LogStatus, Time};

use crate::router::operations::{
    Blob, LogGrown, Mark, ReadFrontier, ReadLog, ReadLogStatus, SeekLog,
};
use crate::{Engine, Frontier, Logged, Result};

/// A topic has a log while it has an archive or a reader.
impl Engine {
    /// What a [`Transaction`](crate::Transaction) last set this mark to.
    pub async fn mark(&self, name: &str) -> Result<Option<u64>> {
        self.router.call(self.shard, &Mark(name)).await
    }

    /// What a [`Transaction`](crate::Transaction) last set this blob to.
    pub async fn blob(&self, name: &str) -> Result<Option<Bytes>> {
        self.router.call(self.shard, &Blob(name)).await
    }

    /// The time and these logs' ends, as of one commit. It costs that commit, or a share of it.
    ///
    /// The logs must lie on the handle's shard.
    pub async fn frontier(&self, topics: &[Id]) -> Result<Frontier> {
        self.router
            .call(self.shard, &ReadFrontier(topics.into()))
            .await
    }

    /// Which offsets a log holds.
    pub async fn log_status(&self, topic: Id) -> Result<LogStatus> {
        let shard = self.shard_of_log(topic);
        self.router.call(shard, &ReadLogStatus(topic)).await
    }

    /// Waits until one of these logs ends beyond the given offset. They must lie on the handle's shard.
    pub async fn log_grown(&self, ends: &[(Id, u64)]) -> Result<()> {
        while !self.router.call(self.shard, &LogGrown(ends.into())).await? {}
        Ok(())
    }

    /// Reads from the start of `offsets`, stopping at its end, the log's end or about `bytes_max`.
    pub async fn read_log(
        &self,
        topic: Id,
        offsets: Range<u64>,
        bytes_max: usize,
    ) -> Result<Vec<Logged>> {
        let read = ReadLog(topic, offsets, bytes_max);
        self.router.call(self.shard_of_log(topic), &read).await
    }

    /// The first offset whose message arrived at or after `time`, in this [era](Logged::era) or a later one.
    /// If there is none, the log's end.
    pub async fn seek_log(&self, topic: Id, era: u64, time: Time) -> Result<u64> {
        let shard = self.shard_of_log(topic);
        self.router.call(shard, &SeekLog(topic, era, time)).await
    }

    /// A handle on the shard of a topic's log, which also holds its readers' marks.
    pub fn beside_log(&self, topic: Id) -> Self {
        self.on_shard(self.shard_of_log(topic))
    }

    /// Where a topic's log lies.
    pub fn shard_of_log(&self, topic: Id) -> ShardId {
        let home = (self.router.node()).and_then(|_| self.lookup(|it| ShardId::of_log(it, topic)));
        home.unwrap_or(self.shard)
    }
}
