//! A shard's statistics and blobs.

use std::collections::BTreeMap;

use bytes::Bytes;
use fanwise_broker::ShardId;
use fanwise_broker::layout::Key;
use fanwise_model::{Catalog, Id, LogStatus, QueueStats, Time, TopicCounters};
use fanwise_store::Table;
use serde::{Deserialize, Serialize};

use super::{CommitStats, Shard};
use crate::Result;

/// The whole server at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    pub now: Time,
    pub queues: BTreeMap<Id, QueueStats>,
    pub topics: BTreeMap<Id, TopicCounters>,
    pub logs: BTreeMap<Id, LogStatus>,
    pub commits: CommitStats,
    pub long_polls: usize,
    /// What counts against the account's budget for the index.
    pub index_bytes: u64,
    /// Messages on their way from one shard of a cluster to another.
    pub transfers: u64,
}

impl Stats {
    pub(crate) fn sum(now: Time, shards: impl IntoIterator<Item = Self>) -> Self {
        let mut sum = Self {
            now,
            ..Self::default()
        };
        for part in shards {
            for (id, queue) in part.queues {
                *sum.queues.entry(id).or_default() += queue;
            }
            for (id, topic) in part.topics {
                *sum.topics.entry(id).or_default() += topic;
            }
            sum.logs.extend(part.logs);
            sum.commits.add(&part.commits);
            sum.long_polls += part.long_polls;
            sum.index_bytes += part.index_bytes;
            sum.transfers += part.transfers;
        }
        sum
    }
}

impl Shard {
    /// When its counters were zero.
    pub fn opened(&self) -> Time {
        self.0.opened
    }

    pub fn all_stats(&self) -> Stats {
        let directory = self.0.directory.read();
        let core = &mut *self.0.core.lock();
        let topics = directory.catalog.topics.iter().map(|topic| topic.meta.id);
        Stats {
            now: core.time_of_day(&*self.0.clock),
            queues: core.broker.all_queue_stats().collect(),
            topics: topics
                .map(|id| (id, core.broker.topic_counters(id)))
                .collect(),
            // Every shard of a cluster knows of each log, but only one has its messages.
            logs: core
                .broker
                .all_logs()
                .filter(|(topic, _)| self.has_log(&directory.catalog, *topic))
                .collect(),
            commits: core.commits.clone(),
            long_polls: core.polls.len(),
            index_bytes: core.broker.index_size(),
            transfers: core.broker.transfers_waiting(),
        }
    }

    /// Whether a topic's log lies here. Shard 0 answers for one that is gone.
    pub fn has_log(&self, catalog: &Catalog, topic: Id) -> bool {
        let home = ShardId::of_log(catalog, topic).unwrap_or(ShardId::FIRST);
        self.0.id.is_none_or(|here| here == home)
    }

    pub async fn blob(&self, name: &str) -> Result<Option<Bytes>> {
        self.barrier().await?;
        let key = Key::blob(name);
        self.read_store(move |store| store.get(Table::Bodies, key.as_bytes()))
            .await
    }
}
