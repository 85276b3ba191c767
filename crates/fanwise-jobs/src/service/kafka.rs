//! The movers of Kafka inputs. Each copies a topic's records into its input's log, as fast as the job reads them there.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::account::Holder;
use fanwise_kafka::{Failure, KnownBrokers, Position, Reader, Settings, Start};
use fanwise_model::Error::{Conflict, NoSuchTopic, Stopped};
use fanwise_model::Id;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{ShardJobs, Tasks};
use crate::backoff::Backoff;
use crate::input::kafka::{Feed, load_position, save, skip_lost};
use crate::input::log::packed_before;
use crate::job::Job;
use crate::{Error, Result};

/// A reader takes a sixth of the memory that its job may have, within these bounds.
const MEMORY_BYTES_MIN: u64 = 2 << 20;
const MEMORY_BYTES_MAX: u64 = 64 << 20;
const COMMIT_BYTES: u64 = 2 << 20;
/// How far the log may be ahead of the job. The rest of a backlog waits in Kafka.
const AHEAD_BYTES: u64 = 32 << 20;
/// Room for the records of one millisecond, which the job takes only once it has ended.
const AHEAD_BYTES_MIN: u64 = 4 << 20;
const PAUSE_MAX: Duration = Duration::from_secs(3);
/// How often the lag is looked at while no record comes.
const LAG_PAUSE: Duration = Duration::from_secs(1);
/// How long `apply` waits to learn where `latest` is.
const LATEST_WAIT: Duration = Duration::from_secs(5);

impl ShardJobs {
    /// Starts the movers that are missing, have ended or have other settings. The job's worker must not be running.
    pub(super) fn launch_kafka(&self, job: &Arc<Job>, tasks: &mut Tasks) {
        let mut feeds = job.feeds.lock();
        let mut old = std::mem::take(&mut *feeds);
        let Ok(revision) = job.revision() else { return };
        for (input, topic) in revision.definition.inputs.iter().zip(revision.topics()) {
            let Some(source) = input.value.kafka() else {
                continue;
            };
            let goes_on = |it: &Arc<Feed>| it.source == *source && it.state.borrow().loss.is_none();
            let feed = old.remove(&topic).filter(goes_on).unwrap_or_else(|| {
                let feed = Arc::new(Feed::new(&input.name, source));
                let mover = Mover {
                    job: job.clone(),
                    feed: feed.clone(),
                    topic,
                    known_brokers: KnownBrokers::default(),
                };
                tasks
                    .movers
                    .insert(topic, AbortOnDropHandle::new(self.spawn(mover.run())));
                feed
            });
            feed.awaited.send_replace(None);
            feeds.insert(topic, feed);
        }
    }
}

/// Lets the movers that have ended at a loss pass over it, when they are next started.
pub(super) async fn skip_lost_records(job: &Job) -> Result<()> {
    let feeds = job.feeds.lock().clone();
    for (topic, feed) in feeds {
        if feed.state.borrow().loss.is_some() {
            skip_lost(job.engine(), topic).await?;
        }
    }
    Ok(())
}

/// Waits until an input that starts at `latest` reads whatever is written from now on, unless Kafka cannot be reached.
pub(super) async fn await_latest(job: &Job) {
    let feeds = job.feeds.lock().clone();
    for feed in feeds.values().filter(|it| it.source.start == Start::Latest) {
        let mut state = feed.state.subscribe();
        let placed = state.wait_for(|it| it.has_offsets || it.trouble.is_some());
        timeout(LATEST_WAIT, placed).await.ok();
    }
}

struct Mover {
    job: Arc<Job>,
    feed: Arc<Feed>,
    topic: Id,
    known_brokers: KnownBrokers,
}

/// Why a mover must start again from its stored position, if at all.
enum Interruption {
    Kafka(Failure),
    Server(Error),
}

impl From<Failure> for Interruption {
    fn from(failure: Failure) -> Self {
        Self::Kafka(failure)
    }
}

impl From<Error> for Interruption {
    fn from(error: Error) -> Self {
        Self::Server(error)
    }
}

impl Mover {
    /// Runs until the engine stops, or Kafka has lost records.
    async fn run(self) {
        let mut backoff = Backoff::default();
        loop {
            let Err(interruption) = tokio::select! {
                biased;
                () = self.job.engine().stopped() => return,
                copied = self.copy(&mut backoff) => copied,
            };
            match interruption {
                Interruption::Server(Error::Engine(Stopped | NoSuchTopic)) => return,
                Interruption::Server(Error::Engine(Conflict))
                | Interruption::Kafka(Failure::Changed(_)) => {}
                Interruption::Server(error) => self.report(&error.to_string()),
                Interruption::Kafka(Failure::Unavailable(cause)) => self.report(&cause),
                Interruption::Kafka(Failure::Lost(cause)) => {
                    let loss = format!(
                        "{cause}; to go on with what Kafka has, start the job with --from and a time, or now"
                    );
                    self.report(&loss);
                    let loss = format!("input {}: {loss}", self.feed.input);
                    return self.feed.state.send_modify(|it| it.loss = Some(loss));
                }
            }
            sleep(backoff.next(None).min(PAUSE_MAX)).await;
        }
    }

    fn report(&self, cause: &str) {
        let report = self
            .job
            .error(format!("input {}: {cause}", self.feed.input));
        if self.feed.state.borrow().trouble.is_none() {
            self.job.note(report.clone());
        }
        self.feed.state.send_modify(|it| it.trouble = Some(report));
    }

    fn ahead_bytes(&self) -> u64 {
        (self.job.context.log_bytes_max / 4).clamp(AHEAD_BYTES_MIN, AHEAD_BYTES)
    }

    async fn copy(&self, backoff: &mut Backoff) -> Result<Infallible, Interruption> {
        let (engine, feed) = (self.job.engine().clone(), &self.feed);
        let (mut commits, mut stored) = load_position(&engine, self.topic).await?;
        feed.state.send_modify(|it| {
            (it.clock, it.has_offsets) = (stored.clock, !stored.offsets.is_empty())
        });
        let created =
            engine.lookup(|catalog| catalog.topics.by_id(self.topic).map(|it| it.meta.created));
        let (account, holder) = (engine.account(), Holder::named("job", &self.job.name));
        let memory_bytes =
            (account.jobs.share_alone() / 6).clamp(MEMORY_BYTES_MIN, MEMORY_BYTES_MAX);
        let refused = |it| Error::Engine(fanwise_model::Error::from(it));
        let memory = (account.jobs.try_reserve(&holder, memory_bytes)).map_err(refused)?;
        let settings = Settings {
            source: feed.source.clone(),
            access: self.job.context.access.clone(),
            created: created.ok_or(Error::Engine(NoSuchTopic))?,
            known_brokers: self.known_brokers.clone(),
            memory,
            files: account.job_files.charge(&Holder::Unnamed, 0),
            commit_bytes: COMMIT_BYTES
                .min(self.ahead_bytes() / 8)
                .min(memory_bytes / 16),
            now: Box::new(move || engine.now()),
        };
        let mut reader = Reader::start(settings, stored.clone())?;
        let (mut awaited, mut bytes_max) = (feed.awaited.subscribe(), 0);
        awaited.mark_changed();
        let report_lag = |reader: &Reader, stored: &Position| {
            feed.state
                .send_modify(|it| it.lag = reader.lag(stored.records));
        };
        loop {
            let commit = tokio::select! {
                biased;
                _ = awaited.changed() => {
                    reader.await_time(*awaited.borrow_and_update());
                    continue;
                }
                commit = reader.next() => commit?,
                () = sleep(LAG_PAUSE) => {
                    report_lag(&reader, &stored);
                    continue;
                }
            };
            while !commit.batches.is_empty() && stored.bytes >= bytes_max {
                bytes_max = self.bytes_max(&stored).await?;
                if stored.bytes >= bytes_max {
                    report_lag(&reader, &stored);
                    timeout(LAG_PAUSE, feed.has_read.notified()).await.ok();
                }
            }
            if commit.position != stored {
                if commit.position.records > stored.records {
                    *backoff = Backoff::default();
                }
                stored = commit.position.clone();
                let saving = self
                    .job
                    .engine()
                    .transact(save(self.topic, commits, commit));
                saving.await.map_err(Error::from)?;
                commits = Some(commits.unwrap_or(0) + 1);
            }
            feed.state.send_modify(|it| {
                (it.clock, it.has_offsets, it.lag, it.trouble) =
                    (stored.clock, true, reader.lag(stored.records), None);
            });
        }
    }

    /// How far the log may grow: a little beyond where the job reads, and never so far that it would lose what the job
    /// has to read again after a crash.
    async fn bytes_max(&self, stored: &Position) -> Result<u64> {
        let cursors = self.job.checkpoint().await?.unwrap_or_default().cursors;
        let checkpoint = cursors
            .iter()
            .find(|it| it.topic == self.topic)
            .map_or(0, |it| it.next);
        let bytes_before = async |offset| {
            let found = packed_before(&self.job, self.topic, offset).await?;
            Ok::<_, Error>(found.map_or(stored.bytes, |(_, bytes)| bytes))
        };
        let read = bytes_before(self.job.next_in(self.topic).unwrap_or(0)).await?;
        let kept = (self.job.context.log_bytes_max / 2).max(self.ahead_bytes());
        Ok((read + self.ahead_bytes()).min(bytes_before(checkpoint).await?.saturating_add(kept)))
    }
}
