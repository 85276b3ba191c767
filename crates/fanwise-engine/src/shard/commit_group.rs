//! Commits the shards of one node that lie in one database: seals them together, so that they share a transaction.
//!
//! A transaction costs the node and the database much the same whatever it holds. So while transactions queue for
//! either, the group waits a little for more requests before it seals. Otherwise waiting would only add latency.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout_at};

use super::Committer;

/// A round with this many requests is not worth delaying.
const FULL: usize = 32;
/// A round waits for this many times as long as the last one queued, and never longer than [`WAIT_MAX`].
const WAIT_FACTOR: u32 = 4;
const WAIT_MAX: Duration = Duration::from_millis(5);
/// A timer cannot wait for less.
const WAIT_MIN: Duration = Duration::from_millis(1);
/// The node is under load once this many more commits have ended with requests waiting than without.
const UNDER_LOAD: u32 = 4;

/// Its task ends when it has been dropped and its shards have stopped.
pub(crate) struct CommitGroup(mpsc::UnboundedSender<Committer>);

impl CommitGroup {
    pub fn start() -> Self {
        let (sender, joining) = mpsc::unbounded_channel();
        tokio::spawn(run(joining));
        Self(sender)
    }

    pub fn add(&self, committer: Committer) {
        // Otherwise the runtime is ending, and the committer stops its shard as it is dropped.
        let _ = self.0.send(committer);
    }
}

/// Decides how many requests the next round waits for.
#[derive(Default)]
pub(super) struct Load {
    score: u32,
}

impl Load {
    /// `answered` requests were in the last round, and `arrived` came meanwhile. Each may be a client that calls again.
    pub fn expected(&mut self, answered: usize, arrived: usize) -> usize {
        self.score = match arrived {
            0 => self.score.saturating_sub(1),
            _ => (self.score + 1).min(2 * UNDER_LOAD),
        };
        match self.score >= UNDER_LOAD {
            true => answered + arrived,
            false => 0,
        }
    }
}

/// Tells from the time that rounds take whether they queue.
struct Congestion {
    /// It creeps up, so as to follow a database that has moved further away.
    quickest: Duration,
}

impl Congestion {
    /// How long the next round may wait, after one that took this long.
    fn wait_after(&mut self, took: Duration) -> Option<Duration> {
        self.quickest = took.min(self.quickest.saturating_add(self.quickest / 4096));
        let queued = took.saturating_sub(3 * self.quickest);
        Some((WAIT_FACTOR * queued).min(WAIT_MAX)).filter(|it| *it >= WAIT_MIN)
    }
}

async fn run(mut joining: mpsc::UnboundedReceiver<Committer>) {
    let (mut committers, mut load) = (Vec::new(), Load::default());
    let mut congestion = Congestion {
        quickest: Duration::MAX,
    };
    let (mut expected, mut wait_until) = (0, None);
    while has_work(&mut committers, &mut joining).await {
        // Lets in the requests that have been read already.
        yield_now().await;
        if let Some(wait_until) = wait_until.take() {
            let _ = timeout_at(wait_until, gather(&committers, expected)).await;
        }
        let started = Instant::now();
        let answered = committers.iter().map(Committer::waiting).sum();
        let due = committers
            .iter_mut()
            .filter(|it| it.time_to_sleep().is_none());
        let rounds = due.filter(|it| !it.is_done()).map(Committer::round);
        let has_written = join_all(rounds).await;
        let arrived = committers.iter().map(Committer::waiting).sum();
        expected = load.expected(answered, arrived).min(FULL);
        // A round that only ran timers says nothing of the database.
        if has_written.contains(&true) {
            let wait = congestion.wait_after(started.elapsed());
            wait_until = wait.map(|it| Instant::now() + it);
        }
    }
}

/// Waits until a shard has work. False once there can be none any more.
async fn has_work(
    committers: &mut Vec<Committer>,
    joining: &mut mpsc::UnboundedReceiver<Committer>,
) -> bool {
    loop {
        committers.extend(std::iter::from_fn(|| joining.try_recv().ok()));
        committers.retain(|it| !it.is_done());
        if committers.is_empty() {
            committers.extend(joining.recv().await);
            return !committers.is_empty();
        }
        let Some(pause) = committers
            .iter()
            .map(Committer::time_to_sleep)
            .min()
            .flatten()
        else {
            return true;
        };
        let joined = tokio::select! {
            biased;
            _ = timeout_at(Instant::now() + pause, woken(committers)) => None,
            Some(committer) = joining.recv() => Some(committer),
        };
        committers.extend(joined);
    }
}

/// Waits until this many requests wait for the open commits.
pub(super) async fn gather(committers: &[Committer], expected: usize) {
    while committers.iter().map(Committer::await_more).sum::<usize>() < expected {
        woken(committers).await;
    }
}

async fn woken(committers: &[Committer]) {
    select_all(committers.iter().map(|it| Box::pin(it.woken()))).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_round_waits_only_after_one_that_queued() {
        let waits = |micros: [u64; 4]| {
            let mut congestion = Congestion {
                quickest: Duration::MAX,
            };
            let waits = micros.map(|it| congestion.wait_after(Duration::from_micros(it)));
            waits.map(|it| it.map_or(0, |it| it.as_millis()))
        };
        assert_eq!(waits([2000, 3000, 5000, 2500]), [0; 4]);
        assert_eq!(waits([300, 1000, 1500, 9000]), [0, 0, 2, 5]);
    }

    #[test]
    fn only_a_node_whose_commits_keep_finding_requests_waiting_gathers() {
        let mut load = Load::default();
        // One client, whose batch reaches its shards in two rounds.
        for _ in 0..100 {
            assert_eq!((load.expected(1, 9), load.expected(9, 0)), (0, 0));
        }
        let busy = [(1, 1), (1, 2), (2, 1), (1, 2), (3, 2), (9, 9)];
        let expected = busy.map(|(answered, arrived)| load.expected(answered, arrived));
        assert_eq!(expected, [0, 0, 0, 3, 5, 18]);
        assert_eq!([1; 3].map(|it| load.expected(it, 0)), [1, 1, 0]);
    }
}
