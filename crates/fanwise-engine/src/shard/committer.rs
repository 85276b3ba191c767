//! Group commit: while one commit syncs the next fills, with no fixed delay.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fanwise_broker::{Commit, Write};
use fanwise_model::Millis;
use fanwise_store::{Batch, Store, StoreError, Table};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::{Core, Reply, Shard};
use crate::lifecycle::Phase;

/// How long commits have taken since the start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CommitStats {
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    /// How many took at most the matching one of [`CommitStats::BOUNDS`], and more than the one before.
    pub buckets: [u64; CommitStats::BOUNDS.len()],
}

impl CommitStats {
    /// In seconds.
    pub const BOUNDS: [f64; 10] = [
        0.00025,
        0.0005,
        0.001,
        0.0025,
        0.005,
        0.01,
        0.025,
        0.1,
        1.0,
        f64::INFINITY,
    ];

    pub(super) fn add(&mut self, other: &Self) {
        self.count += other.count;
        self.bytes += other.bytes;
        self.seconds += other.seconds;
        let pairs = self.buckets.iter_mut().zip(other.buckets);
        pairs.for_each(|(sum, part)| *sum += part);
    }

    fn record(&mut self, bytes: usize, seconds: f64) {
        self.count += 1;
        self.bytes += bytes as u64;
        self.seconds += seconds;
        self.buckets[Self::BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
    }
}

/// The one writer of the store. A server runs it in a [`super::CommitGroup`]; a simulation steps it by hand.
///
/// It works in rounds. Each is one [`Committer::seal`] and then one [`Committer::store`].
pub struct Committer(pub(super) Shard);

/// A commit that is closed but not yet stored.
#[must_use]
pub struct Sealed {
    commit: Option<Commit>,
    log_changes: Vec<watch::Sender<()>>,
    is_last: bool,
}

/// No sleep is longer, since a timer stands still while the machine sleeps.
const SLEEP_MAX: Millis = 10_000;

/// The replies to a stored commit, which may now be sent.
#[must_use]
pub(super) struct Answers {
    shard: Shard,
    replies: Vec<Reply>,
    log_changes: Vec<watch::Sender<()>>,
    /// What was written.
    pub bytes: usize,
    pub is_last: bool,
}

impl Answers {
    pub fn send(self) {
        self.replies.into_iter().for_each(Reply::send);
        drop(self.log_changes);
        let _ = self.shard.0.committed.send(());
        if self.is_last {
            self.shard.finish(Ok(()));
        }
    }
}

/// Writes to a store that blocks.
///
/// It does nothing else, so the broker's memory stays with the cores that serve requests, and a commit wakes another thread
/// once, however many requests it answers.
pub(crate) struct WriterThread(mpsc::Sender<Box<dyn FnOnce() + Send>>);

impl WriterThread {
    pub fn start() -> std::io::Result<Self> {
        let (sender, writes) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let run = move || writes.into_iter().for_each(|write| write());
        let thread = std::thread::Builder::new().name("commit".into());
        thread.spawn(run).map(|_| Self(sender))
    }

    async fn write(&self, store: Arc<dyn Store>, batch: Batch) -> Result<(), StoreError> {
        let (done, outcome) = oneshot::channel();
        let _ = (self.0).send(Box::new(move || drop(done.send(store.commit(batch)))));
        let ended = |_| StoreError::Backend("the thread that writes has ended".into());
        outcome.await.map_err(ended)?
    }
}

impl Committer {
    /// Waits until a round has work. False once the engine has stopped.
    pub async fn has_work(&self) -> bool {
        let shared = &self.0.0;
        let plan = || self.plan_sleep(&mut shared.core.lock());
        while let Some(pause) = plan() {
            let _ = timeout(pause, shared.wake_committer.notified()).await;
        }
        !self.is_done()
    }

    /// How long it is until a round has work.
    pub fn time_to_work(&self) -> Millis {
        let core = &mut *self.0.0.core.lock();
        let now = core.now(&*self.0.0.clock);
        core.next_work().saturating_sub(now)
    }

    /// Runs [`fanwise_broker::Broker::assert_invariants`].
    pub fn assert_invariants(&self) {
        self.0.0.core.lock().broker.assert_invariants();
    }

    pub(super) fn is_done(&self) -> bool {
        self.0.lifecycle().is_stopped()
    }

    /// How long to sleep, if at all. Whoever makes earlier work meanwhile wakes the committer.
    fn plan_sleep(&self, core: &mut Core) -> Option<Duration> {
        let (now, next) = (core.now(&*self.0.0.clock), core.next_work());
        core.sleeping_until = (now < next && core.phase != Phase::Stopping).then_some(next);
        let pause = core.sleeping_until? - now;
        Some(Duration::from_millis(pause.min(SLEEP_MAX)))
    }

    /// The first half of a round: runs timers, serves long polls and closes the open commit.
    pub fn seal(&mut self) -> Sealed {
        let shared = &self.0.0;
        let core = &mut *shared.core.lock();
        let now = core.now(&*shared.clock);
        let Core {
            broker,
            polls,
            log_changes,
            replies,
            syncing,
            phase,
            ..
        } = core;
        broker.tick(now);
        polls.serve(now, broker, &shared.limits.account, replies);
        polls.expire(now, replies);
        if !shared.lifecycle.is_stopped() {
            shared.index.lock().set(broker.index_size());
        }
        *syncing = Some(std::mem::take(replies));
        let changed = broker.changed_logs();
        Sealed {
            log_changes: changed.filter_map(|it| log_changes.remove(&it)).collect(),
            commit: broker.seal(now),
            is_last: *phase == Phase::Stopping,
        }
    }

    /// The second half: stores the commit, then answers those who waited for it.
    pub fn store(&mut self, mut sealed: Sealed) {
        let started = Instant::now();
        let stored = (self.take_batch(&mut sealed)).map(|it| self.0.store().commit(it));
        self.answers(sealed, stored, started).send();
    }

    /// What there is to write.
    fn take_batch(&self, sealed: &mut Sealed) -> Option<Batch> {
        let commit = sealed.commit.as_mut()?;
        self.0.0.cache.follow(std::mem::take(&mut commit.blocks));
        Some(batch(std::mem::take(&mut commit.writes)))
    }

    fn answers(
        &self,
        sealed: Sealed,
        stored: Option<Result<(), StoreError>>,
        started: Instant,
    ) -> Answers {
        if let Some(Err(error)) = &stored {
            // Memory is now ahead of the store, so nothing more may be acknowledged. This drops the replies.
            self.0.finish(Err(error.to_string()));
        }
        let (mut core, bytes) = (self.0.0.core.lock(), sealed.commit.map_or(0, |it| it.size));
        if let Some(Ok(())) = stored {
            core.commits.record(bytes, started.elapsed().as_secs_f64());
        }
        Answers {
            shard: self.0.clone(),
            replies: core.syncing.take().unwrap_or_default(),
            log_changes: sealed.log_changes,
            bytes,
            is_last: sealed.is_last,
        }
    }
}

impl Drop for Committer {
    fn drop(&mut self) {
        self.0.finish(Err("the committer ended".into()));
    }
}

pub fn batch(writes: Vec<Write>) -> Batch {
    let mut batch = Batch::default();
    for Write { key, value } in writes {
        let table = if key.is_body() {
            Table::Bodies
        } else {
            Table::Index
        };
        match value {
            Some(value) => batch.put(table, key.as_bytes(), value),
            None => batch.delete(table, key.as_bytes()),
        }
    }
    batch
}

/// What a [`super::CommitGroup`] needs of each of its shards.
impl Committer {
    /// `None` if a round has work now. Otherwise whoever makes earlier work wakes the committer.
    pub(super) fn time_to_sleep(&self) -> Option<Duration> {
        self.plan_sleep(&mut self.0.0.core.lock())
    }

    /// How many requests wait for the open commit.
    pub(super) fn waiting(&self) -> usize {
        self.0.0.core.lock().replies.len()
    }

    /// As [`Committer::waiting`], and has the next request wake the committer.
    pub(super) fn await_more(&self) -> usize {
        let core = &mut *self.0.0.core.lock();
        core.sleeping_until = Some(fanwise_model::Time::MAX);
        core.replies.len()
    }

    pub(super) async fn woken(&self) {
        self.0.0.wake_committer.notified().await;
    }

    /// Both halves of a round, but for sending the answers. Without a `thread`, the store must wait without blocking.
    pub(super) async fn round(&mut self, thread: Option<&WriterThread>) -> Answers {
        let (mut sealed, started, store) = (self.seal(), Instant::now(), self.0.store());
        let stored = match (self.take_batch(&mut sealed), thread) {
            (None, _) => None,
            (Some(batch), None) => Some(store.commit_async(batch).await),
            (Some(batch), Some(thread)) => Some(thread.write(store.clone(), batch).await),
        };
        self.answers(sealed, stored, started)
    }
}
