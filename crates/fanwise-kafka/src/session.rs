//! The reader's thread: it connects to a topic, merges and packs the records that are fetched, and keeps the clock.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use fanwise_model::{Millis, Time};
use tokio::time::timeout;

use crate::batch::{Packer, Record};
use crate::client::{Buffers, Cluster, EARLIEST, KafkaRecord, LATEST, Partitions};
use crate::merge::{Merge, held_until};
use crate::reader::Link;
use crate::{Commit, Failure, Position, Settings, Start};

/// The least time between commits that are not full.
const COMMIT_PAUSE: Duration = Duration::from_millis(20);
/// The least time between two requests for the partitions' ends.
const ASK_PAUSE: Duration = Duration::from_millis(50);
/// How often the topic's partitions, brokers and ends are looked up in any case.
const REFRESH_PAUSE: Duration = Duration::from_secs(2);
/// The reader connects again if records that it knows of do not come for this long.
const STALL_MAX: Duration = Duration::from_secs(30);
/// Without records the clock stays this far behind, since a record is stamped before it is sent.
const IDLE_LAG: Millis = 1_000;
/// If the brokers are first reached later than this, `latest` means the moment at which the input was applied.
const LATEST_WITHIN: Millis = 10_000;
/// The open files of the thread's runtime.
const RUNTIME_FILES: usize = 3;

pub(crate) async fn read(
    mut settings: Settings,
    mut position: Position,
    link: &Link,
) -> Result<Infallible, Failure> {
    let (cluster, ends, asked_at) = connect(&mut settings, &mut position)
        .await
        .map_err(reported)?;
    let buffers = Buffers::new(&cluster, settings.memory, &link.wake);
    let mut fetching = std::pin::pin!(buffers.fill(&cluster, &position.offsets));
    tokio::select! {
        Err(failure) = &mut fetching => return Err(reported(failure)),
        () = buffers.answered() => {}
    }
    let last_arrival = position.last_arrival.unwrap_or(0);
    let session = Session {
        merge: Merge::new(&position.offsets, &ends, last_arrival, asked_at),
        partitions: Partitions::new(&buffers, &position.offsets),
        packer: Packer::new(&settings.source.topic),
        sent: None,
        clock_moved_at: position.bytes,
        quiet_at: held_until(position.clock, asked_at),
        stride: 0,
        committed_at: Instant::now(),
        asked_at: Instant::now(),
        refreshed_at: Instant::now(),
        progressed_at: Instant::now(),
        position,
        cluster,
        now: &*settings.now,
        commit_bytes: settings.commit_bytes,
        link,
    };
    tokio::select! {
        biased;
        failed = fetching => failed,
        failed = session.run() => failed,
    }
}

/// A change that a new reader meets at once may last, so it is to be reported.
fn reported(failure: Failure) -> Failure {
    match failure {
        Failure::Changed(cause) => Failure::Unavailable(cause),
        other => other,
    }
}

/// Finds the topic and checks the position against it. Gives the partitions' ends too, and when they were asked for.
async fn connect(
    settings: &mut Settings,
    position: &mut Position,
) -> Result<(Cluster, Vec<i64>, Time), Failure> {
    let mut cluster =
        Cluster::find(&settings.source, &settings.access, &settings.known_brokers).await?;
    let files = (RUNTIME_FILES + cluster.connections()) as u64;
    (settings.files.try_resize(files)).map_err(|it| Failure::Unavailable(it.to_string()))?;
    let firsts = cluster.offsets(EARLIEST).await?;
    let (now, ends) = ((settings.now)(), cluster.offsets(LATEST).await?);
    if position.offsets.is_empty() {
        position.offsets = match settings.source.start {
            Start::Earliest => firsts.clone(),
            Start::Latest if now < settings.created + LATEST_WITHIN => ends.clone(),
            Start::Latest => offsets_at(&mut cluster, settings.created, &ends).await?,
            Start::Time(time) => offsets_at(&mut cluster, time, &ends).await?,
        };
    }
    position.resume(cluster.identity(), &firsts)?;
    for (partition, offset) in cluster.truncations(position).await? {
        position.truncate(partition, offset)?;
    }
    position.finish_skipping(&firsts, &ends);
    Ok((cluster, ends, now))
}

async fn offsets_at(cluster: &mut Cluster, time: Time, ends: &[i64]) -> Result<Vec<i64>, Failure> {
    let found = cluster.offsets(time as i64).await?;
    let or_end = |(found, end): (i64, &i64)| if found < 0 { *end } else { found };
    Ok(found.into_iter().zip(ends).map(or_end).collect())
}

struct Session<'a> {
    /// The time of day.
    now: &'a dyn Fn() -> Time,
    /// About the most that one commit holds.
    commit_bytes: u64,
    link: &'a Link,
    cluster: Cluster,
    partitions: Partitions<'a>,
    merge: Merge<KafkaRecord>,
    packer: Packer,
    /// After the records in `packer`.
    position: Position,
    /// As of the last commit.
    sent: Option<Position>,
    /// The position's bytes when its clock last moved.
    clock_moved_at: u64,
    /// From when the clock may move without records.
    quiet_at: Time,
    /// How far it last did.
    stride: Millis,
    committed_at: Instant,
    asked_at: Instant,
    refreshed_at: Instant,
    progressed_at: Instant,
}

impl Session<'_> {
    async fn run(mut self) -> Result<Infallible, Failure> {
        // A batch that cannot be read is to end the reader before it says that all is well.
        self.merge
            .refill((self.now)(), |at| self.partitions.poll(at))?;
        self.commit().await?;
        loop {
            self.turn().await?;
            // The fetches share this thread.
            tokio::task::yield_now().await;
        }
    }

    async fn turn(&mut self) -> Result<(), Failure> {
        self.refresh().await?;
        if self.pack()? {
            return self.commit().await;
        }
        self.pass_markers();
        let wants_ends = match self.merge.drained_at() {
            Some(drained_at) => self.advance_idle_clock(drained_at),
            None if self.progressed_at.elapsed() > STALL_MAX => {
                let cause = "the topic has records that no broker delivers";
                return Err(Failure::Unavailable(cause.into()));
            }
            None => self.merge.awaited().is_none(),
        };
        let is_changed = self.sent.as_ref() != Some(&self.position);
        if is_changed
            && self.committed_at.elapsed() >= COMMIT_PAUSE
            && self.link.commits.capacity() > 0
        {
            self.commit().await
        } else if wants_ends && self.asked_at.elapsed() >= ASK_PAUSE {
            self.ask_ends().await
        } else {
            let pause = Duration::from_millis(if is_changed || wants_ends { 10 } else { 200 });
            timeout(pause, self.link.wake.notified()).await.ok();
            Ok(())
        }
    }

    /// Packs the records that may go. True if it stopped because the commit is full.
    fn pack(&mut self) -> Result<bool, Failure> {
        let Self {
            merge,
            partitions,
            position,
            ..
        } = self;
        let (mut now, records_before) = ((self.now)(), position.records);
        let full_at = self.sent.as_ref().map_or(0, |it| it.bytes) + self.commit_bytes;
        merge.refill(now, |at| partitions.poll(at))?;
        while position.bytes < full_at
            && let Some((at, record, time)) = merge.take(now, |at| partitions.poll(at))?
        {
            if time > now {
                now = (self.now)();
            }
            // A job takes only whole milliseconds, so one must end before it fills the log.
            let is_overfull = position.bytes - self.clock_moved_at > self.commit_bytes;
            let arrival = time.min(now).max(position.clock + Time::from(is_overfull));
            if arrival > position.clock {
                (position.clock, self.clock_moved_at) = (arrival, position.bytes);
            }
            self.packer.push(at, &record, arrival, position);
            position.reach(at, (record.offset() + 1, record.epoch));
        }
        if position.records > records_before {
            (self.quiet_at, self.stride) = (held_until(position.clock, now), 0);
            self.progressed_at = Instant::now();
        }
        Ok(position.bytes >= full_at)
    }

    /// Moves past the markers at the ends of partitions, so that they are neither awaited nor later taken for lost.
    fn pass_markers(&mut self) {
        for &at in self.merge.empty() {
            let reached = self.partitions.reached(at);
            if reached.0 > self.position.offsets[at] {
                self.position.reach(at, reached);
                self.progressed_at = Instant::now();
            }
        }
    }

    /// Moves the clock as far as the job waits for, given that the topic had no more records at `drained_at`. True if
    /// a later look at the topic could move it further.
    ///
    /// It goes no further than needed, in strides that double, so that old records which are written after a pause
    /// still arrive near their own times.
    fn advance_idle_clock(&mut self, drained_at: Time) -> bool {
        self.progressed_at = Instant::now();
        let (position, awaited) = (&mut self.position, self.link.shared.lock().awaited);
        let Some(awaited) = awaited.filter(|it| *it > position.clock) else {
            return false;
        };
        let due_at = self.quiet_at.max(awaited + IDLE_LAG);
        if drained_at < due_at {
            return (self.now)() >= due_at;
        }
        let clock = awaited
            .max(position.clock + 2 * self.stride)
            .min(drained_at - IDLE_LAG);
        self.stride = (clock - position.clock).min(2 * self.stride).max(IDLE_LAG);
        (position.clock, self.clock_moved_at) = (clock, position.bytes);
        false
    }

    async fn ask_ends(&mut self) -> Result<(), Failure> {
        let asked_at = (self.now)();
        self.asked_at = Instant::now();
        let ends = self.cluster.offsets(LATEST).await?;
        self.merge.note_ends(&ends, asked_at, (self.now)());
        self.link.shared.lock().records_at_end = self.position.records + self.merge.lag();
        Ok(())
    }

    async fn refresh(&mut self) -> Result<(), Failure> {
        if self.refreshed_at.elapsed() < REFRESH_PAUSE {
            return Ok(());
        }
        self.cluster.check_unchanged().await?;
        self.refreshed_at = Instant::now();
        self.ask_ends().await
    }

    /// Waits until the handle has room.
    async fn commit(&mut self) -> Result<(), Failure> {
        while self.link.commits.capacity() == 0 {
            timeout(REFRESH_PAUSE, self.link.wake.notified()).await.ok();
            self.refresh().await?;
            self.progressed_at = Instant::now();
        }
        let (position, now) = (&mut self.position, (self.now)());
        if self.merge.drained_at().is_some() && position.last_arrival == Some(position.clock) {
            position.clock += 1;
            self.clock_moved_at = position.bytes;
        }
        // The system clock was set back, after which jobs start afresh.
        if position.clock > now + 60_000 {
            position.clock = now;
        }
        self.link.shared.lock().records_at_end = position.records + self.merge.lag();
        let commit = Commit {
            batches: self.packer.take(),
            position: position.clone(),
        };
        self.link.commits.try_send(Ok(commit)).ok();
        (self.sent, self.committed_at) = (Some(position.clone()), Instant::now());
        Ok(())
    }
}
