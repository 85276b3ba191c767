//! One shard: the state that requests and the committer share, and how a request waits for its commit.
//!
//! A request does its parsing, hashing and filtering first, then changes the broker under a short lock, and then
//! waits for the committer.

pub(crate) mod admission;
mod bodies;
mod catalog;
mod commit_group;
mod committer;
mod compact;
mod consume;
mod delivery;
mod directory;
mod fanout;
mod inspect;
pub(crate) mod leasing;
mod logs;
mod merge;
mod open;
mod pace;
mod polls;
mod publish;
mod read_ahead;
mod repair;
mod replay;
mod transfers;
mod trim;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use fanwise_account::{Account, Reservation, Sizes};
use fanwise_broker::{Broker, ShardId};
use fanwise_model::{Error, Id, Time};
use fanwise_store::{Store, StoreError};
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::{Notify, oneshot, watch};

pub(crate) use self::bodies::BlockCache;
pub(crate) use self::commit_group::CommitGroup;
pub(crate) use self::committer::WriterThread;
pub use self::committer::{CommitStats, Committer, Sealed};
pub(crate) use self::consume::PEEK_BYTES;
pub use self::delivery::{Delivery, Encoded, Published};
use self::directory::Directory;
pub(crate) use self::directory::check_filters;
pub use self::directory::{candidate, compile_filter};
pub use self::inspect::Stats;
use self::leasing::Leased;
pub use self::logs::{FromKafka, Frontier, Logged};
pub use self::merge::merge;
pub(crate) use self::open::recover;
pub use self::open::{Parts, StartError};
use self::polls::Polls;
pub use self::publish::Transaction;
pub(crate) use self::publish::{Addressee, check_message};
use self::read_ahead::ReadAhead;
pub use self::repair::{describe_record, repair};
pub(crate) use self::transfers::Transfers;
use crate::clock::SteadyTime;
use crate::lifecycle::{Lifecycle, Phase};
use crate::signals::CatalogSignals;
use crate::{Clock, Identity, Result};

/// Answers the requests that only a shard's owner can. See [`crate::Engine::serve`].
pub(crate) type Answerer = dyn Fn(Bytes) -> BoxFuture<'static, Result<Bytes>> + Send + Sync;

/// Whether a topic may put messages in a queue. It is asked again when either changes, and a queue that it refuses
/// counts as missing.
pub type DeliveryRule = fn(&fanwise_model::Topic, &fanwise_model::Queue) -> bool;

/// What an engine may use.
#[derive(Clone, Debug)]
pub struct Limits {
    /// One for the whole process.
    pub account: Arc<Account>,
    /// Memory for message bodies.
    pub cache_bytes: u64,
    /// Past this size a log is cut even where a job has not read it, and that job fails.
    pub log_bytes: u64,
    /// Without one, every subscription delivers.
    pub delivery_rule: Option<DeliveryRule>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            account: Account::new(Sizes::default()),
            cache_bytes: 32 << 20,
            log_bytes: 64 << 30,
            delivery_rule: None,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Shard(Arc<Shared>);

/// Locks are taken in the order of these fields.
struct Shared {
    directory: RwLock<Directory>,
    core: Mutex<Core>,
    /// This shard's part of the account's budget for the index.
    index: Mutex<Reservation>,
    /// Only a cluster's shards have one.
    id: Option<ShardId>,
    wake_committer: Notify,
    store: Arc<dyn Store>,
    clock: Arc<dyn Clock>,
    cache: BlockCache,
    read_ahead: ReadAhead,
    identity: Identity,
    opened: Time,
    limits: Limits,
    reads_inline: bool,
    catalog_signals: CatalogSignals,
    committed: watch::Sender<()>,
    /// For each other shard, the last batch from this one's outbox that it is known to have taken.
    transferred: watch::Sender<[u64; ShardId::COUNT]>,
    services: Mutex<BTreeMap<&'static str, Weak<Answerer>>>,
    /// Set if it failed over what is stored, which opening it again would not cure.
    is_damaged: AtomicBool,
    lifecycle: Lifecycle,
}

pub(crate) struct Core {
    pub broker: Broker,
    time: SteadyTime,
    polls: Polls,
    /// For each log that a reader waits on. The commit that changes the log drops its sender, and no other wakes them.
    log_changes: BTreeMap<Id, watch::Sender<()>>,
    /// Those who wait for the open commit.
    replies: Vec<Reply>,
    /// Those who wait for the commit being synced, if there is one.
    syncing: Option<Vec<Reply>>,
    /// Set while the committer sleeps.
    sleeping_until: Option<Time>,
    /// The lifecycle's phase, under this lock.
    phase: Phase,
    commits: CommitStats,
}

/// Dropping one tells its request that the engine has stopped.
enum Reply {
    Synced(oneshot::Sender<()>),
    Received(oneshot::Sender<Result<Leased>>, Result<Leased>),
}

impl Reply {
    /// A request that has gone away no longer cares.
    pub fn send(self) {
        match self {
            Self::Synced(request) => drop(request.send(())),
            Self::Received(request, entries) => drop(request.send(entries)),
        }
    }
}

impl Core {
    /// The steady time. A step of the system clock is stored with whatever is stamped next.
    pub fn now(&mut self, clock: &dyn Clock) -> Time {
        let (now, offset) = (self.time.now(clock), self.broker.timeline().offset());
        if self.time.offset != offset {
            let seconds = self.time.offset.saturating_sub(offset) / 1000;
            tracing::warn!(
                "the clock has stepped by {seconds:+} s; stamps follow it, and nothing expires by it"
            );
            self.broker.step_clock(now, self.time.offset);
        }
        now
    }

    pub fn time_of_day(&mut self, clock: &dyn Clock) -> Time {
        let now = self.now(clock);
        self.broker.timeline().time_of_day(now)
    }

    /// When the committer next has work. Zero means now.
    pub fn next_work(&self) -> Time {
        let wakes_polls = self.broker.wakes_polls() && !self.polls.is_empty();
        if wakes_polls || self.broker.has_writes() || !self.replies.is_empty() {
            return 0;
        }
        self.broker
            .next_deadline()
            .unwrap_or(Time::MAX)
            .min(self.polls.next_deadline())
    }
}

/// A result that may be told once its commit is synced.
#[must_use]
pub(crate) struct Unsynced<T> {
    result: Result<T>,
    synced: Option<oneshot::Receiver<()>>,
}

impl<T> Unsynced<T> {
    fn at_once(result: Result<T>) -> Self {
        let synced = None;
        Self { result, synced }
    }

    /// The value, unless there is an error. No client may hear of it yet.
    pub fn peek(&self) -> Option<&T> {
        self.result.as_ref().ok()
    }

    pub async fn synced(self) -> Result<T> {
        if let Some(synced) = self.synced {
            synced.await.map_err(|_| Error::Stopped)?;
        }
        self.result
    }
}

impl Shard {
    pub fn now(&self) -> Time {
        self.0.core.lock().time_of_day(&*self.0.clock)
    }

    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// A single server's shard counts as shard 0.
    pub fn id(&self) -> ShardId {
        self.0.id.unwrap_or(ShardId::FIRST)
    }

    pub fn store(&self) -> &Arc<dyn Store> {
        &self.0.store
    }

    pub fn lifecycle(&self) -> &Lifecycle {
        &self.0.lifecycle
    }

    /// Whether it takes new calls.
    pub fn is_open(&self) -> bool {
        self.0.lifecycle.phase() < Phase::Closing
    }

    /// Signals each commit, once it is synced.
    pub fn commits(&self) -> watch::Receiver<()> {
        self.0.committed.subscribe()
    }

    pub fn service(&self, name: &str) -> Option<Arc<Answerer>> {
        self.0.services.lock().get(name)?.upgrade()
    }

    pub fn set_service(&self, name: &'static str, service: &Arc<Answerer>) {
        self.0.services.lock().insert(name, Arc::downgrade(service));
    }

    /// Takes a step toward a clean stop.
    pub fn enter(&self, phase: Phase) {
        let core = &mut *self.0.core.lock();
        core.phase = core.phase.max(phase);
        self.0.lifecycle.enter(phase);
        if phase == Phase::Stopping {
            // The next start measures the stop from the last commit.
            core.broker.request_commit();
        }
        core.polls.expire(Time::MAX, &mut core.replies);
        self.0.wake_committer.notify_one();
    }

    /// Stops at once. Whatever is not yet synced gets no answer.
    pub fn abandon(&self) {
        self.finish(Err("the shard was given up".into()));
    }

    pub fn is_damaged(&self) -> bool {
        self.0.is_damaged.load(SeqCst)
    }

    /// Stops because something stored is missing or wrong.
    pub fn fail(&self, reason: String) -> Error {
        // What a shard reads after another failure proves nothing.
        self.0
            .is_damaged
            .fetch_or(self.0.lifecycle.failure().is_none(), SeqCst);
        self.finish(Err(reason));
        Error::Stopped
    }

    pub fn finish(&self, outcome: Result<(), String>) {
        self.0.lifecycle.finish(outcome);
        let mut core = self.0.core.lock();
        core.phase = Phase::Stopping;
        core.polls = Polls::default();
        core.replies.clear();
        core.syncing = None;
        self.0.index.lock().set(0);
        self.0.wake_committer.notify_one();
    }

    /// Locks the core, unless the engine has stopped.
    pub fn lock(&self) -> Result<(MutexGuard<'_, Core>, Time)> {
        let mut core = self.0.core.lock();
        if core.phase == Phase::Stopping {
            return Err(Error::Stopped);
        }
        let now = core.now(&*self.0.clock);
        Ok((core, now))
    }

    /// Unlocks the core. The result will wait for every change made so far.
    pub fn unlock<T>(&self, mut core: MutexGuard<Core>, result: Result<T>) -> Unsynced<T> {
        let Core {
            broker,
            replies,
            syncing,
            ..
        } = &mut *core;
        let waiting = if broker.has_writes() {
            Some(replies)
        } else {
            syncing.as_mut()
        };
        let synced = waiting.map(|waiting| {
            let (sender, receiver) = oneshot::channel();
            waiting.push(Reply::Synced(sender));
            receiver
        });
        self.unlock_and_wake(core);
        Unsynced { result, synced }
    }

    pub fn unlock_and_wake(&self, mut core: MutexGuard<Core>) {
        if core
            .sleeping_until
            .is_some_and(|until| core.next_work() < until)
        {
            core.sleeping_until = None;
            drop(core);
            self.0.wake_committer.notify_one();
        }
    }

    /// Runs `operation` on the broker, with the steady time.
    pub fn apply<T>(&self, operation: impl FnOnce(&mut Broker, Time) -> Result<T>) -> Unsynced<T> {
        match self.lock() {
            Ok((mut core, now)) => {
                let result = operation(&mut core.broker, now);
                self.unlock(core, result)
            }
            Err(error) => Unsynced::at_once(Err(error)),
        }
    }

    /// Runs `operation` on the broker, and waits until all that it did or saw is synced.
    pub async fn call<T>(
        &self,
        operation: impl FnOnce(&mut Broker, Time) -> Result<T>,
    ) -> Result<T> {
        self.apply(operation).synced().await
    }

    /// Waits until everything done so far is synced.
    pub async fn barrier(&self) -> Result<()> {
        self.call(|_, _| Ok(())).await
    }

    /// Reads the store away from the request threads. A failed read stops the engine.
    pub async fn read_store<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn Store) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T> {
        let result = if self.0.reads_inline {
            read(&*self.0.store)
        } else {
            let store = self.0.store.clone();
            let turn = self.account().turn_to_read().await;
            tokio::task::spawn_blocking(move || (read(&*store), turn).0)
                .await
                .map_err(|_| Error::Stopped)?
        };
        result.map_err(|error| {
            if matches!(error, StoreError::Damaged { .. }) {
                return self.fail(error.to_string());
            }
            self.finish(Err(error.to_string()));
            Error::Stopped
        })
    }
}
