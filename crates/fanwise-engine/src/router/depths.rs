//! Keeps a node's estimates of the cluster's depths up to date, while quotas or transfers depend on them.

use std::time::Duration;

use fanwise_account::{Load, Reason};
use fanwise_broker::ShardId;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::Router;
use super::operations::Measure;

const PAUSE: Duration = Duration::from_millis(250);

/// A shard that takes longer counts as empty, so that its failover refuses nothing elsewhere.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(1);

impl Router {
    /// Runs until the node stops.
    pub async fn measure_depths(self) {
        let measuring = async {
            loop {
                match self.measure_once().await {
                    true => sleep(PAUSE).await,
                    false => self.account().depths.until_wanted().await,
                }
            }
        };
        tokio::select! {
            biased;
            () = self.lifecycle().stopped() => {}
            () = measuring => {}
        }
    }

    /// False if there is nothing to measure.
    async fn measure_once(&self) -> bool {
        let (depths, quotas) = (&self.account().depths, self.account().quotas());
        // So that a queue's first publish finds its depth known.
        self.lookup(|catalog| {
            for queue in quotas
                .resources
                .keys()
                .filter_map(|key| catalog.queues.get(key))
            {
                depths.estimate(queue.meta.id);
            }
        });
        let Some(ids) = depths.begin() else {
            return !quotas.resources.is_empty();
        };
        let measure = Measure(ids);
        let calls =
            ShardId::all().map(|shard| timeout(ANSWER_TIME_MAX, self.call(shard, &measure)));
        let (mut loads, mut past_share) = (vec![Load::default(); measure.0.len()], Vec::new());
        for part in join_all(calls).await.into_iter().flatten().flatten() {
            (loads.iter_mut().zip(part.loads)).for_each(|(sum, load)| *sum = *sum + load);
            for (ids, reason) in [
                (part.past_index_share, Reason::IndexMemory),
                (part.past_storage_share, Reason::Storage),
            ] {
                past_share.extend(ids.into_iter().map(|id| (id, reason)));
            }
        }
        depths.finish(measure.0.into_iter().zip(loads), past_share.into_iter());
        true
    }
}
