//! Runs the committers of the shards that share a store: a single server's one, or a node's in one database.
//!
//! It seals them together, so that they share a transaction. One commit is stored while the next fills and the last one's
//! answers leave.

use std::time::Duration;

use futures_util::future::{join_all, select_all};
use tokio::sync::mpsc;
use tokio::task::yield_now;
use tokio::time::{Instant, timeout};

use super::Committer;
use super::committer::{Answers, WriterThread};
use super::pace::{Next, Pace, Round};

/// A round waits for at most this many turns of the runtime, and for none after one that brings no request.
const TURNS_MAX: usize = 2;

/// Its task ends when it has been dropped and its shards have stopped.
pub(crate) struct CommitGroup(mpsc::UnboundedSender<Committer>);

impl CommitGroup {
    /// `shard_count` shards have the same store, on this node or another. A store that blocks needs a `thread`.
    pub fn start(shard_count: usize, thread: Option<WriterThread>) -> Self {
        let (sender, joining) = mpsc::unbounded_channel();
        let shards = Shards {
            committers: Vec::new(),
            joining,
        };
        tokio::spawn(run(shards, shard_count, thread));
        Self(sender)
    }

    pub fn add(&self, committer: Committer) {
        // Otherwise the runtime is ending, and the committer stops its shard as it is dropped.
        let _ = self.0.send(committer);
    }
}

async fn run(mut shards: Shards, shard_count: usize, thread: Option<WriterThread>) {
    let (mut pace, mut unsent) = (Pace::default(), Vec::<Answers>::new());
    loop {
        let (started, answered) = (Instant::now(), shards.waiting());
        let rounds = shards.due().map(|it| it.round(thread.as_ref()));
        // In this order, so that the store works while the answers are written.
        let send_earlier = async { unsent.drain(..).for_each(Answers::send) };
        let (answers, ()) = tokio::join!(biased; join_all(rounds), send_earlier);
        let bytes = answers.iter().map(|it| it.bytes).sum();
        let next = pace.after(Round {
            answered,
            arrived: shards.waiting(),
            bytes,
            took: started.elapsed(),
            other_writers: (shard_count / shards.committers.len().max(1)).saturating_sub(1) as u32,
        });
        if next == Next::BeforeAnswers && !answers.iter().any(|it| it.is_last) {
            unsent = answers;
            continue;
        }
        answers.into_iter().for_each(Answers::send);
        if bytes == 0 {
            // It has not waited for the store, and timers can have many such rounds in a row.
            yield_now().await;
        }
        if let Next::Gathered { requests, time } = next {
            let _ = timeout(time, shards.gather(requests)).await;
        }
        if !shards.has_work().await {
            return;
        }
        if next != Next::AtOnce {
            shards.let_requests_in().await;
        }
    }
}

struct Shards {
    committers: Vec<Committer>,
    joining: mpsc::UnboundedReceiver<Committer>,
}

impl Shards {
    /// How many requests wait for the open commits.
    fn waiting(&self) -> usize {
        self.committers.iter().map(Committer::waiting).sum()
    }

    /// The shards that have work now.
    fn due(&mut self) -> impl Iterator<Item = &mut Committer> {
        self.refresh();
        (self.committers.iter_mut()).filter(|it| it.time_to_sleep().is_none())
    }

    fn refresh(&mut self) {
        let joined = std::iter::from_fn(|| self.joining.try_recv().ok());
        self.committers.extend(joined);
        self.committers.retain(|it| !it.is_done());
    }

    /// Waits until a shard has work. False once there can be none any more.
    async fn has_work(&mut self) -> bool {
        loop {
            self.refresh();
            if self.committers.is_empty() {
                self.committers.extend(self.joining.recv().await);
                return !self.committers.is_empty();
            }
            let pauses = self.committers.iter().map(Committer::time_to_sleep);
            let Some(pause): Option<Duration> = pauses.min().flatten() else {
                return true;
            };
            let joined = tokio::select! {
                biased;
                _ = timeout(pause, woken(&self.committers)) => None,
                Some(committer) = self.joining.recv() => Some(committer),
            };
            self.committers.extend(joined);
        }
    }

    /// Waits until this many requests wait for the open commits.
    async fn gather(&self, requests: usize) {
        let all = &self.committers;
        while !all.is_empty() && all.iter().map(Committer::await_more).sum::<usize>() < requests {
            woken(all).await;
        }
    }

    /// Lets the requests that have already arrived join the commit.
    async fn let_requests_in(&self) {
        let mut waiting = None;
        for _ in 0..TURNS_MAX {
            let now_waiting = Some(self.waiting());
            if std::mem::replace(&mut waiting, now_waiting) == now_waiting {
                break;
            }
            yield_now().await;
        }
    }
}

async fn woken(committers: &[Committer]) {
    select_all(committers.iter().map(|it| Box::pin(it.woken()))).await;
}
