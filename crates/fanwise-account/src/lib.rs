//! The one account of a process's memory, disk and open files. `docs/limits.md` shows it as a table.
//!
//! The machine's limits are divided into [`Budget`]s. Whatever grows with users' input takes a [`Reservation`] from one
//! before it allocates. Past its [share](Level), work waits or is [`Refused`], and every refusal is counted.

mod budget;
mod depths;
mod level;
mod quotas;
mod refusals;
mod sizes;

use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use budget::{Budget, Holder, Reservation, Unit, Usage};
pub use depths::{Depths, Load};
pub use level::Level;
pub use quotas::{KeyQuota, Quota, Quotas};
use refusals::RefusalCounts;
pub use refusals::{Reason, Refusals, Refused};
pub use sizes::{Machine, Sizes};

/// One for each process, so a node's limits hold for all its shards together.
#[derive(Debug)]
pub struct Account {
    /// Queued messages' entries and deduplication ids.
    pub index: Budget,
    /// Requests' bodies, with the copies that are made of them.
    pub requests: Budget,
    /// Messages on their way to clients.
    pub answers: Budget,
    /// Open posts to HTTP subscribers and triggers.
    pub posts: Budget,
    /// Jobs' state, rows, buffers and reference tables.
    pub jobs: Budget,
    /// Clients' connections.
    pub connections: Budget,
    /// Connections to subscribers and triggers that are kept open between posts.
    pub kept_connections: Budget,
    /// The files and sockets of jobs.
    pub job_files: Budget,
    /// Receives that wait for a message.
    pub long_polls: Budget,
    /// In a cluster, what this node knows of queues on all shards.
    pub depths: Depths,
    sizes: Sizes,
    readers: Arc<Semaphore>,
    quotas: RwLock<Arc<Quotas>>,
    refusals: Arc<RefusalCounts>,
}

impl Account {
    pub fn new(sizes: Sizes) -> Arc<Self> {
        use Reason::*;
        let refusals = Arc::<RefusalCounts>::default();
        let budget = |reason: Reason, unit, limit| {
            Budget::new(reason.name(), unit, limit, reason, refusals.clone())
        };
        let kept = sizes.open_posts;
        Arc::new(Self {
            index: budget(IndexMemory, Unit::Bytes, sizes.index),
            requests: budget(RequestMemory, Unit::Bytes, sizes.requests),
            answers: budget(AnswerMemory, Unit::Bytes, sizes.answers),
            posts: budget(PostMemory, Unit::Bytes, sizes.posts),
            jobs: budget(JobMemory, Unit::Bytes, sizes.jobs),
            connections: budget(Connections, Unit::Count, sizes.connections),
            kept_connections: Budget::new(
                "kept_connections",
                Unit::Count,
                kept,
                Connections,
                refusals.clone(),
            ),
            job_files: budget(JobFiles, Unit::Count, sizes.job_files),
            long_polls: budget(LongPolls, Unit::Count, sizes.long_polls),
            depths: Depths::default(),
            sizes,
            readers: Arc::new(Semaphore::new(sizes.readers)),
            quotas: RwLock::default(),
            refusals,
        })
    }

    /// What it was made with.
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// How much of each budget is in use. The disk is not among them, since only the store can measure it.
    pub fn usage(&self) -> Vec<Usage> {
        let budgets = [
            &self.index,
            &self.requests,
            &self.answers,
            &self.posts,
            &self.jobs,
            &self.connections,
            &self.kept_connections,
            &self.job_files,
            &self.long_polls,
        ];
        budgets.map(Budget::usage).into()
    }

    /// Waits for a turn to read the store on another thread. Each such thread takes memory for its stack.
    pub async fn turn_to_read(&self) -> Option<OwnedSemaphorePermit> {
        self.readers.clone().acquire_owned().await.ok()
    }

    /// Counts a refusal. The message goes to the client.
    pub fn refuse(&self, reason: Reason, message: impl Into<String>) -> Refused {
        self.refusals.count(reason, message.into())
    }

    /// The refusals since the start, for every reason.
    pub fn refusals(&self) -> Vec<Refusals> {
        self.refusals.all()
    }

    pub fn quotas(&self) -> Arc<Quotas> {
        self.quotas.read().clone()
    }

    /// Replaces every quota. What is already over a new one stays.
    pub fn set_quotas(&self, quotas: Quotas) {
        *self.quotas.write() = Arc::new(quotas);
        self.depths.wake();
    }
}
