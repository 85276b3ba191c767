//! The handle to the thread that reads a topic.

use std::sync::Arc;

use fanwise_account::Reservation;
use fanwise_model::{Message, Time};
use fanwise_outputs::Access;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::sync::{Notify, mpsc};

use crate::session::read;
use crate::{KnownBrokers, Position, Source};

pub struct Settings {
    pub source: Source,
    pub access: Arc<Access>,
    /// When the input was first applied.
    pub created: Time,
    pub known_brokers: KnownBrokers,
    /// The memory that the reader plans with. It reserves more if a batch of each partition does not fit.
    pub memory: Reservation,
    /// The reader resizes it to its open files.
    pub files: Reservation,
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
    /// The topic has other partitions or leaders now. Start again, and report nothing.
    Changed(String),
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
    /// Tells the thread that it may have work.
    pub wake: Arc<Notify>,
}

/// Reads a topic from a position on, until it fails or is dropped. It stays at most two commits ahead of its caller.
pub struct Reader {
    commits: mpsc::Receiver<Result<Commit, Failure>>,
    shared: Arc<Mutex<Shared>>,
    wake: Arc<Notify>,
}

impl Reader {
    /// Its first commit has no records, and says that the brokers were reached.
    pub fn start(settings: Settings, position: Position) -> Result<Self, Failure> {
        let (sender, commits) = mpsc::channel(1);
        let (shared, wake) = (Arc::default(), Arc::default());
        let link = Link {
            commits: sender,
            shared: Arc::clone(&shared),
            wake: Arc::clone(&wake),
        };
        let work = move || {
            let outcome = fanwise_outputs::as_driver(|| run(settings, position, &link));
            if let Err(failure) =
                outcome.unwrap_or_else(|it| Err(Failure::Unavailable(it.to_string())))
            {
                link.commits.blocking_send(Err(failure)).ok();
            }
        };
        let spawned = std::thread::Builder::new().name("kafka".into()).spawn(work);
        spawned.map_err(|it| Failure::Unavailable(it.to_string()))?;
        Ok(Self {
            commits,
            shared,
            wake,
        })
    }

    /// Dropping the future loses nothing.
    pub async fn next(&mut self) -> Result<Commit, Failure> {
        let next = self.commits.recv().await;
        self.wake.notify_one();
        next.unwrap_or_else(|| Err(Failure::Unavailable("the reader has ended".into())))
    }

    /// Asks for the position's clock to reach this time even if no record comes.
    pub fn await_time(&self, time: Option<Time>) {
        self.shared.lock().awaited = time;
        self.wake.notify_one();
    }

    /// About how many records Kafka has beyond a position that counts this many.
    pub fn lag(&self, records: u64) -> u64 {
        self.shared.lock().records_at_end.saturating_sub(records)
    }
}

/// Returns once the handle is dropped.
fn run(settings: Settings, position: Position, link: &Link) -> Result<(), Failure> {
    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|it| Failure::Unavailable(it.to_string()))?;
    let outcome = runtime.block_on(async {
        tokio::select! {
            biased;
            () = link.commits.closed() => Ok(()),
            Err(failure) = read(settings, position, link) => Err(failure),
        }
    });
    // The look-up of a host's name may still be under way.
    runtime.shutdown_background();
    outcome
}
