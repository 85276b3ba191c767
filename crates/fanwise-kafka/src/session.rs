//! The reader's thread: one connection to a topic, from which it merges and packs records and keeps the clock.

use std::time::{Duration, Instant};

use fanwise_model::{Millis, Time};
use rdkafka::Offset;
use rdkafka::message::BorrowedMessage;

use crate::batch::{Packer, Record};
use crate::client::{Client, Fetched, Queue, config};
use crate::merge::{Merge, Polled, held_until};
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

/// Returns once the handle is dropped.
pub(crate) fn read(settings: Settings, mut position: Position, link: &Link) -> Result<(), Failure> {
    let (topic, access) = (&settings.source.topic, &settings.access);
    let config = config(
        &settings
            .source
            .address(access)
            .map_err(Failure::Unavailable)?,
    )?;
    Client::check_brokers(config.clone(), access.clone())?;
    // What is fetched grows some times over, through decompression and the client's overhead.
    let share =
        |count: usize| (settings.memory_bytes / 8 / count.max(1) as u64).clamp(16 << 10, 1 << 20);
    let mut count = position.offsets.len();
    let client = loop {
        let partition_bytes = share(count);
        let client = Client::for_records(config.clone(), topic, access.clone(), partition_bytes)?;
        count = client.partitions()?;
        if share(count) == partition_bytes {
            break client;
        }
    };
    let firsts = client.offsets(count, Offset::Beginning)?;
    let (now, ends) = ((settings.now)(), client.offsets(count, Offset::End)?);
    if position.offsets.is_empty() {
        position.offsets = start_offsets(&client, &settings, &firsts, &ends)?;
    }
    position.resume(client.cluster(), &firsts, &ends)?;
    let queues = client.fetch_from(&position.offsets)?;
    let mut session = Session {
        merge: Merge::new(
            &position.offsets,
            &ends,
            position.last_arrival.unwrap_or(0),
            now,
        ),
        partitions: Partitions {
            client: &client,
            queues: &queues,
            reached: position.offsets.clone(),
            first_ends: ends,
            has_seen_end: false,
        },
        packer: Packer::new(topic),
        sent: None,
        clock_moved_at: position.bytes,
        quiet_at: held_until(position.clock, now),
        stride: 0,
        committed_at: Instant::now(),
        asked_at: Instant::now(),
        refreshed_at: Instant::now(),
        progressed_at: Instant::now(),
        position,
        settings: &settings,
        link,
    };
    session.commit()?;
    while !link.commits.is_closed() {
        session.turn()?;
    }
    Ok(())
}

fn start_offsets(
    client: &Client,
    settings: &Settings,
    firsts: &[i64],
    ends: &[i64],
) -> Result<Vec<i64>, Failure> {
    let time = match settings.source.start {
        Start::Earliest => return Ok(firsts.into()),
        Start::Latest if (settings.now)() < settings.created + LATEST_WITHIN => {
            return Ok(ends.into());
        }
        Start::Latest => settings.created,
        Start::Time(time) => time,
    };
    let found = client.offsets(ends.len(), Offset::Offset(time as i64))?;
    let or_end = |(found, end): (i64, &i64)| if found < 0 { *end } else { found };
    Ok(found.into_iter().zip(ends).map(or_end).collect())
}

/// The partitions' queues in the client.
struct Partitions<'a> {
    client: &'a Client,
    queues: &'a [Queue],
    /// No record before these offsets is to come. Compaction and transactions leave offsets without one.
    reached: Vec<i64>,
    /// The ends before fetching began, which any end that the client reports has passed.
    first_ends: Vec<i64>,
    has_seen_end: bool,
}

impl<'a> Partitions<'a> {
    #[inline]
    fn poll(&mut self, at: usize) -> Result<Polled<BorrowedMessage<'a>>, Failure> {
        loop {
            match self.queues[at].poll(self.client)? {
                Fetched::Record(record) => return Ok(Polled::Record(record)),
                Fetched::Nothing => return Ok(Polled::Nothing(self.reached[at])),
                Fetched::End => {
                    self.reached[at] = self.reached[at].max(self.first_ends[at]);
                    self.has_seen_end = true;
                }
            }
        }
    }
}

struct Session<'a> {
    settings: &'a Settings,
    link: &'a Link,
    partitions: Partitions<'a>,
    merge: Merge<BorrowedMessage<'a>>,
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
    fn turn(&mut self) -> Result<(), Failure> {
        self.refresh()?;
        if self.pack()? {
            return self.commit();
        }
        if std::mem::take(&mut self.partitions.has_seen_end) {
            return self.pass_markers();
        }
        let wants_ends = match self.merge.drained_at() {
            Some(drained_at) => self.advance_idle_clock(drained_at),
            None if self.progressed_at.elapsed() > STALL_MAX => {
                return Err(self
                    .partitions
                    .client
                    .explain("the topic has records that no broker delivers"));
            }
            None => self.merge.awaited().is_none(),
        };
        let is_changed = self.sent.as_ref() != Some(&self.position);
        if is_changed
            && self.committed_at.elapsed() >= COMMIT_PAUSE
            && self.link.commits.capacity() > 0
        {
            self.commit()
        } else if wants_ends && self.asked_at.elapsed() >= ASK_PAUSE {
            self.ask_ends()
        } else {
            std::thread::park_timeout(Duration::from_millis(if is_changed || wants_ends {
                10
            } else {
                200
            }));
            Ok(())
        }
    }

    /// Packs the records that may go. True if it stopped because the commit is full.
    fn pack(&mut self) -> Result<bool, Failure> {
        let Self {
            merge,
            partitions,
            position,
            settings,
            ..
        } = self;
        let (mut now, records_before) = ((settings.now)(), position.records);
        let full_at = self.sent.as_ref().map_or(0, |it| it.bytes) + settings.commit_bytes;
        merge.refill(now, |at| partitions.poll(at))?;
        while position.bytes < full_at
            && let Some((at, record, time)) = merge.take(now, |at| partitions.poll(at))?
        {
            if time > now {
                now = (settings.now)();
            }
            // A job takes only whole milliseconds, so one must end before it fills the log.
            let is_overfull = position.bytes - self.clock_moved_at > settings.commit_bytes;
            let arrival = time.min(now).max(position.clock + Time::from(is_overfull));
            if arrival > position.clock {
                (position.clock, self.clock_moved_at) = (arrival, position.bytes);
            }
            self.packer.push(at, &record, arrival, position);
            position.offsets[at] = record.offset() + 1;
        }
        if position.records > records_before {
            (self.quiet_at, self.stride) = (held_until(position.clock, now), 0);
            self.progressed_at = Instant::now();
        }
        Ok(position.bytes >= full_at)
    }

    /// Moves past the markers at the ends of partitions, so that they are neither awaited nor later taken for lost.
    fn pass_markers(&mut self) -> Result<(), Failure> {
        let polled = self.partitions.client.polled(self.position.offsets.len())?;
        for &at in self.merge.empty() {
            self.position.offsets[at] = self.position.offsets[at].max(polled[at]);
            self.partitions.reached[at] = self.partitions.reached[at].max(polled[at]);
        }
        Ok(())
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
            return (self.settings.now)() >= due_at;
        }
        let clock = awaited
            .max(position.clock + 2 * self.stride)
            .min(drained_at - IDLE_LAG);
        self.stride = (clock - position.clock).min(2 * self.stride).max(IDLE_LAG);
        (position.clock, self.clock_moved_at) = (clock, position.bytes);
        false
    }

    fn ask_ends(&mut self) -> Result<(), Failure> {
        let asked_at = (self.settings.now)();
        self.asked_at = Instant::now();
        let ends = self
            .partitions
            .client
            .offsets(self.position.offsets.len(), Offset::End)?;
        self.merge.note_ends(&ends, asked_at, (self.settings.now)());
        self.link.shared.lock().records_at_end = self.position.records + self.merge.lag();
        Ok(())
    }

    fn refresh(&mut self) -> Result<(), Failure> {
        if self.refreshed_at.elapsed() < REFRESH_PAUSE {
            return Ok(());
        }
        self.partitions.client.serve();
        if self.partitions.client.partitions()? != self.position.offsets.len() {
            return Err(Failure::Repartitioned);
        }
        self.refreshed_at = Instant::now();
        self.ask_ends()
    }

    /// Waits until the handle has room.
    fn commit(&mut self) -> Result<(), Failure> {
        while self.link.commits.capacity() == 0 && !self.link.commits.is_closed() {
            std::thread::park_timeout(REFRESH_PAUSE);
            self.refresh()?;
            self.progressed_at = Instant::now();
        }
        let (position, now) = (&mut self.position, (self.settings.now)());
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
