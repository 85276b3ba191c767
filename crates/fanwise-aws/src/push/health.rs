//! Counts each HTTP subscription's posts, and knows which endpoints are failing.

use std::collections::BTreeMap;

use fanwise_engine::cluster::ShardId;
use fanwise_model::{Id, Millis, Time};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Target;
use super::post::Outcome;
use crate::Aws;

/// How long an endpoint counts as failing when no further post shows whether it still does.
const FAILURE_LIFE: Millis = 10 * 60_000;

/// An HTTP subscription that a node posts for. Its counts start at zero when it starts to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubscriberStatus {
    /// The subscription's ARN.
    pub subscription: String,
    /// The scheme, host and port of its URL. The rest may hold a secret.
    pub endpoint: String,
    /// Posts that ended, well or not.
    pub posts: u64,
    pub failed_posts: u64,
    /// Set if the latest post failed.
    pub failure: Option<PostFailure>,
}

/// Why a post failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PostFailure {
    /// In milliseconds since 1970.
    pub time_ms: Time,
    pub cause: String,
}

#[derive(Default)]
struct Posts {
    count: u64,
    failed: u64,
    /// With the time at which it is too old to tell anything.
    failure: Option<(PostFailure, Time)>,
}

/// By the id of the subscription's hidden queue, with that queue's home.
#[derive(Default)]
pub struct Health(Mutex<BTreeMap<Id, (ShardId, Posts)>>);

impl Health {
    pub fn track(&self, queue: Id, home: ShardId) {
        self.0.lock().insert(queue, (home, Posts::default()));
    }

    pub fn forget(&self, queue: Id) {
        self.0.lock().remove(&queue);
    }

    pub fn forget_shard(&self, shard: ShardId) {
        self.0.lock().retain(|_, (home, _)| *home != shard);
    }

    /// `delay` is how long a failed post waits for its retry, if it has one.
    pub fn post_ended(&self, queue: Id, now: Time, outcome: &Outcome, delay: Option<Millis>) {
        if let Some((_, posts)) = self.0.lock().get_mut(&queue) {
            posts.failure = match outcome {
                Outcome::Delivered => None,
                Outcome::Unavailable(cause) | Outcome::Refused(cause) => {
                    let failure = PostFailure {
                        time_ms: now,
                        cause: cause.clone(),
                    };
                    Some((failure, now + delay.unwrap_or(0) + FAILURE_LIFE))
                }
            };
            posts.count += 1;
            posts.failed += u64::from(posts.failure.is_some());
        }
    }
}

impl Aws {
    /// The HTTP subscriptions that this node posts for.
    pub fn subscribers(&self) -> Vec<SubscriberStatus> {
        self.subscribers_on(|_| true)
    }

    pub(crate) fn subscribers_on(
        &self,
        is_wanted: impl Fn(ShardId) -> bool,
    ) -> Vec<SubscriberStatus> {
        let now = self.engine.now();
        self.engine.lookup(|catalog| {
            let status = |(queue, (_, posts)): (&Id, &(ShardId, Posts))| {
                let meta = Target::of_queue(catalog, *queue)?.subscription.meta;
                let failure = posts.failure.as_ref().filter(|(_, until)| now < *until);
                Some(SubscriberStatus {
                    subscription: meta.key,
                    endpoint: meta.name,
                    posts: posts.count,
                    failed_posts: posts.failed,
                    failure: failure.map(|(failure, _)| failure.clone()),
                })
            };
            let all = self.pusher.health.0.lock();
            let wanted = all.iter().filter(|(_, (home, _))| is_wanted(*home));
            wanted.filter_map(status).collect()
        })
    }
}
