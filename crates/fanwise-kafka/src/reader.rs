//! The handle to the thread that reads a topic.

use std::sync::Arc;
use std::thread::Thread;

use fanwise_model::{Message, Time};
use fanwise_outputs::Access;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::{Position, Source};

pub struct Settings {
    pub source: Source,
    pub access: Arc<Access>,
    /// When the input was first applied.
    pub created: Time,
    /// About how much memory the reader may take.
    pub memory_bytes: u64,
    /// About the most that one commit holds.
    pub commit_bytes: u64,
    /// The time of day.
    pub now: Box<dyn Fn() -> Time + Send>,
}

/// What must be stored together.
pub struct Commit {
    pub batches: Vec<Message>,
    pub position: Position,
}

/// Why a reader ended. The messages hold no secret.
#[derive(Debug, PartialEq)]
pub enum Failure {
    /// The topic has new partitions. Start again at once.
    Repartitioned,
    /// Anything that may pass, from a lost connection to a wrong password.
    Unavailable(String),
    /// Kafka no longer has what is to be read next.
    Lost(String),
}

/// What the handle and the thread tell each other, besides commits.
#[derive(Default)]
pub(crate) struct Shared {
    /// The time that the job waits for.
    pub awaited: Option<Time>,
    /// About how many records the position will count once it has reached the partitions' ends.
    pub records_at_end: u64,
}

pub(crate) struct Link {
    pub commits: mpsc::Sender<Result<Commit, Failure>>,
    pub shared: Arc<Mutex<Shared>>,
}

/// Reads a topic from a position on, until it fails or is dropped. It stays at most two commits ahead of its caller.
pub struct Reader {
    commits: mpsc::Receiver<Result<Commit, Failure>>,
    shared: Arc<Mutex<Shared>>,
    thread: Thread,
}

impl Reader {
    /// Its first commit has no records, and says that the brokers were reached.
    pub fn start(settings: Settings, position: Position) -> Result<Self, Failure> {
        let ((sender, commits), shared) = (mpsc::channel(1), Arc::default());
        let link = Link {
            commits: sender,
            shared: Arc::clone(&shared),
        };
        let work = move || {
            let outcome = fanwise_outputs::as_driver(|| read(settings, position, &link));
            if let Err(failure) =
                outcome.unwrap_or_else(|it| Err(Failure::Unavailable(it.to_string())))
            {
                link.commits.blocking_send(Err(failure)).ok();
            }
        };
        let spawned = std::thread::Builder::new().name("kafka".into()).spawn(work);
        let thread = spawned
            .map_err(|it| Failure::Unavailable(it.to_string()))?
            .thread()
            .clone();
        Ok(Self {
            commits,
            shared,
            thread,
        })
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Commit, Failure> {
        let next = self.commits.recv().await;
        self.thread.unpark();
        next.unwrap_or_else(|| Err(Failure::Unavailable("the reader has ended".into())))
    }

    /// Asks for the position's clock to reach this time even if no record comes.
    pub fn await_time(&self, time: Option<Time>) {
        self.shared.lock().awaited = time;
        self.thread.unpark();
    }

    /// About how many records Kafka has beyond a position that counts this many.
    pub fn lag(&self, records: u64) -> u64 {
        self.shared.lock().records_at_end.saturating_sub(records)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.commits.close();
        self.thread.unpark();
    }
}

#[cfg(feature = "client")]
use crate::session::read;

#[cfg(not(feature = "client"))]
fn read(_: Settings, _: Position, _: &Link) -> Result<(), Failure> {
    Err(Failure::Unavailable(crate::address::NO_CLIENT.into()))
}
