//! Group commit: while one commit syncs the next fills, with no fixed delay.

use std::slice;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use fanwise_broker::{Commit, Write};
use fanwise_model::Millis;
use fanwise_store::{Batch, Store, StoreError, Table};
use serde::{Deserialize, Serialize};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;

use super::commit_group::{Load, gather};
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

/// The one writer of the store. A server runs it as a task; a simulation steps it by hand.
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

/// A commit waits for at most this many turns of the runtime, and for none after one that brings no request.
const GATHER_TURNS: usize = 2;

/// With fewer busy clients, as on one hot group, those turns cost more in latency than they save in syncs.
const GATHER_CLIENTS: usize = 8;

impl Committer {
    /// Commits until the engine stops or fails: in a task, with a thread that only writes.
    ///
    /// So the broker's memory stays with the cores that serve requests, and a commit wakes another thread once, however
    /// many requests it answers.
    pub(crate) fn spawn(mut self, name: String) -> std::io::Result<()> {
        let (writer, writes) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        let run = move || writes.into_iter().for_each(|write| write());
        std::thread::Builder::new().name(name).spawn(run)?;
        tokio::spawn(async move {
            let (mut load, mut expected) = (Load::default(), 0);
            while self.has_work().await {
                if expected >= GATHER_CLIENTS {
                    self.let_requests_in().await;
                }
                let answered = self.waiting();
                let mut sealed = self.seal();
                let mut written = None;
                if let Some(batch) = self.take_batch(&mut sealed) {
                    let (store, (done, outcome)) = (self.0.store().clone(), oneshot::channel());
                    let _ = writer.send(Box::new(move || drop(done.send(write(store, batch)))));
                    let Ok(outcome) = outcome.await else { return };
                    written = Some(outcome);
                }
                let pause = written.as_ref().and_then(pause_after);
                self.answer(sealed, written);
                expected = load.expected(answered, self.waiting());
                if let Some(pause) = pause {
                    let _ = timeout(pause, gather(slice::from_ref(&self), expected)).await;
                }
            }
        });
        Ok(())
    }

    /// Lets the requests that have already arrived join the commit, since a sync costs as much CPU as several of them.
    async fn let_requests_in(&self) {
        let mut waiting = None;
        for _ in 0..GATHER_TURNS {
            let now_waiting = Some(self.waiting());
            if std::mem::replace(&mut waiting, now_waiting) == now_waiting {
                break;
            }
            tokio::task::yield_now().await;
        }
    }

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
        let written = self
            .take_batch(&mut sealed)
            .map(|it| write(self.0.store().clone(), it));
        self.answer(sealed, written);
    }

    /// What there is to write, with its size.
    fn take_batch(&self, sealed: &mut Sealed) -> Option<(Batch, usize)> {
        let commit = sealed.commit.take()?;
        self.0.0.cache.follow(commit.blocks);
        Some((batch(commit.writes), commit.size))
    }

    fn answer(&self, sealed: Sealed, written: Option<Written>) {
        let shared = &self.0.0;
        let took = match written.transpose() {
            Ok(took) => took,
            // Memory is now ahead of the store, so nothing more may be acknowledged.
            Err(error) => return self.0.finish(Err(error.to_string())),
        };
        let replies = {
            let mut core = shared.core.lock();
            took.inspect(|(size, took)| core.commits.record(*size, took.as_secs_f64()));
            core.syncing.take()
        };
        replies.into_iter().flatten().for_each(Reply::send);
        drop(sealed.log_changes);
        let _ = shared.committed.send(());
        if sealed.is_last {
            self.0.finish(Ok(()));
        }
    }
}

/// A commit's size, and how long it took.
type Written = Result<(usize, Duration), StoreError>;

/// How long a busy server then waits for the clients that it has just answered.
///
/// On a slow disk, two sets of clients would otherwise take turns for ever, and each wait for two syncs. A commit that
/// was slow for its size is no reason, since the disk would stand idle.
fn pause_after(written: &Written) -> Option<Duration> {
    let (size, took) = written.as_ref().ok()?;
    let is_slow_sync = *took > Duration::from_micros(1500) && *size < 256 << 10;
    is_slow_sync.then(|| (*took / 2).min(Duration::from_millis(5)))
}

fn write(store: Arc<dyn Store>, (batch, size): (Batch, usize)) -> Written {
    let started = Instant::now();
    store.commit(batch).map(|()| (size, started.elapsed()))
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

    /// Both halves of a round, on a store that waits without blocking. Says whether it wrote.
    pub(super) async fn round(&mut self) -> bool {
        let (mut sealed, mut written) = (self.seal(), None);
        if let Some((batch, size)) = self.take_batch(&mut sealed) {
            let started = Instant::now();
            let stored = self.0.0.store.commit_async(batch).await;
            written = Some(stored.map(|()| (size, started.elapsed())));
        }
        let has_written = written.is_some();
        self.answer(sealed, written);
        has_written
    }
}
