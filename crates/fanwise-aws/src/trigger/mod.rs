//! Triggers, which post a queue's messages to a handler in batches, as Lambda's event source mappings do.
//!
//! A trigger is an ordinary consumer and stores nothing: leases give it its retries, its order and its recovery after
//! a crash. In a cluster it runs on the node with its queue's home shard, so that `concurrency` holds for all nodes together.

mod answer;
mod batch;
mod event;
mod health;
mod worker;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::Engine;
use fanwise_engine::cluster::ShardId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use url::Url;

use self::health::Health;
pub use self::health::{TriggerCounters, TriggerFailure};
use crate::{Aws, push};

/// How long a clean stop waits for handlers to answer.
const STOP_WAIT: Duration = Duration::from_secs(10);

/// A trigger's settings.
#[derive(Clone, PartialEq)]
pub struct Trigger {
    pub name: String,
    /// The ARN of the queue to consume.
    pub queue: String,
    /// Must come from [`Aws::trigger_url`].
    pub url: Url,
    /// The most messages in one call. Within [`Trigger::BATCH_SIZES`].
    pub batch_size: usize,
    /// The most calls at once. Within [`Trigger::CONCURRENCIES`].
    pub concurrency: usize,
    /// How long a call may take.
    pub timeout: Duration,
}

impl Trigger {
    pub const BATCH_SIZES: RangeInclusive<usize> = 1..=10_000;
    pub const CONCURRENCIES: RangeInclusive<usize> = 1..=256;
}

/// A trigger that a node runs. Its counts start at zero when it starts there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TriggerStatus {
    pub name: String,
    /// The ARN of its queue.
    pub queue: String,
    /// The scheme, host and port of its URL. The rest may hold a secret.
    pub endpoint: String,
    pub batch_size: usize,
    pub concurrency: usize,
    /// Calls that wait for their answer.
    pub open_calls: u64,
    /// Whether calls keep failing, so that it makes one at a time, with pauses.
    pub backing_off: bool,
    pub counters: TriggerCounters,
    pub last_failure: Option<TriggerFailure>,
}

/// The triggers of one server.
#[derive(Default)]
pub(crate) struct Triggers {
    declared: watch::Sender<Vec<Trigger>>,
    running: Mutex<BTreeMap<ShardId, BTreeMap<String, Arc<Running>>>>,
    /// Each worker holds a receiver, so that a stop can wait until all have ended.
    workers: watch::Sender<()>,
}

/// What the workers of one trigger share.
struct Running {
    trigger: Trigger,
    health: Health,
    /// Held during a long poll, so that idle workers can start only one call after a back-off has begun.
    /// During a back-off it is held until the call ends.
    turn: tokio::sync::Mutex<()>,
    /// Once true, the workers finish their calls and end.
    is_stopping: watch::Sender<bool>,
}

impl Aws {
    /// Parses a handler's URL, and checks it as that of an HTTP subscription. The refusal does not repeat the URL.
    pub fn trigger_url(&self, text: &str) -> Result<Url, String> {
        let url = Url::parse(text).ok();
        let url = (url.filter(|it| matches!(it.scheme(), "http" | "https")))
            .ok_or("expected a URL that starts with http:// or https://")?;
        push::check_address(&self.config, &url).map(|()| url)
    }

    /// Replaces the server's triggers. Those whose settings are unchanged run on undisturbed.
    pub fn set_triggers(&self, triggers: Vec<Trigger>) {
        self.triggers.declared.send_replace(triggers);
    }

    /// As last set, whether or not this node runs them.
    pub fn declared_triggers(&self) -> Vec<Trigger> {
        self.triggers.declared.borrow().clone()
    }

    /// Stops the triggers, and waits a while for their open calls, which would otherwise be repeated after a restart.
    pub async fn stop_triggers(&self) {
        self.set_triggers(Vec::new());
        let _ = tokio::time::timeout(STOP_WAIT, self.triggers.workers.closed()).await;
    }

    /// The triggers that this node runs.
    pub fn triggers(&self) -> Vec<TriggerStatus> {
        self.triggers_on(|_| true)
    }

    pub(crate) fn triggers_on(&self, is_wanted: impl Fn(ShardId) -> bool) -> Vec<TriggerStatus> {
        let all = self.triggers.running.lock();
        let wanted = all.iter().filter(|(shard, _)| is_wanted(**shard));
        let running = wanted.flat_map(|(_, it)| it.values());
        running.map(|it| it.health.status(&it.trigger)).collect()
    }

    /// The shard that runs a trigger. That is shard 0 while its queue is missing.
    pub(crate) fn home_of(&self, trigger: &Trigger) -> ShardId {
        let queue = self.engine.queue(&trigger.queue);
        queue.map_or(ShardId::FIRST, |it| self.engine.home_of(&it.meta))
    }

    /// On the handle of a term: stops its running triggers that are not `wanted`, and starts those that are missing.
    fn run_only(&self, wanted: &[Trigger]) {
        let mut all = self.triggers.running.lock();
        let running = all.entry(self.engine.shard()).or_default();
        running.retain(|_, it| {
            let stays = wanted.contains(&it.trigger);
            it.is_stopping.send_replace(!stays);
            stays
        });
        for trigger in wanted {
            running.entry(trigger.name.clone()).or_insert_with(|| {
                let shared = Arc::new(Running {
                    trigger: trigger.clone(),
                    health: Health::default(),
                    turn: <_>::default(),
                    is_stopping: watch::Sender::default(),
                });
                for _ in 0..trigger.concurrency {
                    let alive = self.triggers.workers.subscribe();
                    tokio::spawn(worker::run(self.clone(), shared.clone(), alive));
                }
                shared
            });
        }
    }
}

/// Runs the declared triggers of this term's shard, until the term ends.
pub(crate) async fn run_triggers(aws: &Aws, term: &Engine) {
    let (mut declared, mut changes) = (aws.triggers.declared.subscribe(), term.catalog_changes());
    let aws = Aws {
        engine: term.clone(),
        ..aws.clone()
    };
    loop {
        let mut wanted = declared.borrow_and_update().clone();
        let has_any = !wanted.is_empty();
        wanted.retain(|it| aws.home_of(it) == term.shard());
        aws.run_only(&wanted);
        tokio::select! {
            _ = declared.changed() => {}
            Ok(()) = changes.changed(), if has_any => {}
            () = term.draining() => break,
            () = term.stopped() => break,
        }
    }
    aws.run_only(&[]);
}
