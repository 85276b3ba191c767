//! Runs HTTP subscriptions and triggers on the node that owns their queue's home, and asks all nodes how they are doing.

use std::future::ready;

use bytes::Bytes;
use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Engine, Result};
use fanwise_model::Error;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::{Aws, SubscriberStatus, TriggerStatus, push, trigger};

const SERVICE: &str = "posting";

/// Everything that posts messages.
#[derive(Default, Serialize, Deserialize)]
pub struct Posting {
    /// By name.
    pub triggers: Vec<TriggerStatus>,
    pub subscribers: Vec<SubscriberStatus>,
}

impl Aws {
    /// Runs until the engine stops.
    pub(crate) async fn run_posting(self) {
        self.engine.in_each_term(|it| self.run_term(it)).await;
    }

    async fn run_term(&self, term: Engine) {
        let (aws, shard) = (self.clone(), term.shard());
        let _service = term.serve(SERVICE, move |_| {
            let json = serde_json::to_vec(&aws.posting_on(shard));
            ready(Ok(json.expect("every key is a string").into()))
        });
        tokio::join!(
            push::run_workers(self, &term),
            trigger::run_triggers(self, &term)
        );
    }

    fn posting_on(&self, shard: ShardId) -> Posting {
        Posting {
            triggers: self.triggers_on(|it| it == shard),
            subscribers: self.subscribers_on(|it| it == shard),
        }
    }

    /// The triggers and HTTP subscriptions of a single server, or of all nodes of a cluster.
    pub async fn posting(&self) -> Result<Posting> {
        if !self.engine.is_node() {
            return Ok(self.posting_on(ShardId::FIRST));
        }
        let mut shards = push::homes(&self.engine);
        shards.extend(self.declared_triggers().iter().map(|it| self.home_of(it)));
        let ask = |shard| self.engine.call_service(shard, SERVICE, Bytes::new(), true);
        let mut all = Posting::default();
        for answer in try_join_all(shards.into_iter().map(ask)).await? {
            let part: Posting = serde_json::from_slice(&answer).map_err(|_| Error::Unavailable)?;
            all.triggers.extend(part.triggers);
            all.subscribers.extend(part.subscribers);
        }
        all.triggers.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(all)
    }
}
