//! Triggers, which post a queue's messages to a handler in batches, as Lambda's event source mappings do.
//!
//! A trigger is an ordinary consumer and stores nothing: leases give it its retries, its order and its recovery after
//! a crash. In a cluster only the leader runs triggers, so that `concurrency` holds for all nodes together.

mod answer;
mod batch;
mod event;
mod health;
mod worker;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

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

/// A trigger that this node runs. Its counts start at zero when it starts here.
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
    running: Mutex<BTreeMap<String, Arc<Running>>>,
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

    /// The triggers that this node runs, by name.
    pub fn triggers(&self) -> Vec<TriggerStatus> {
        let running = self.triggers.running.lock();
        running
            .values()
            .map(|it| it.health.status(&it.trigger))
            .collect()
    }

    /// Stops the running triggers that are not `wanted`, and starts those that are missing.
    fn run_only(&self, wanted: &[Trigger]) {
        let mut running = self.triggers.running.lock();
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

/// Runs the declared triggers whenever this node leads.
pub(crate) async fn supervise(aws: Aws) {
    let mut declared = aws.triggers.declared.subscribe();
    while let Some(engine) = aws.engine.lead().await {
        let leader = Aws {
            engine,
            ..aws.clone()
        };
        loop {
            let wanted = declared.borrow_and_update().clone();
            leader.run_only(&wanted);
            tokio::select! {
                _ = declared.changed() => {}
                () = aws.engine.draining() => break,
                () = leader.engine.stopped() => break,
            }
        }
        leader.run_only(&[]);
        leader.engine.stopped().await;
    }
}
