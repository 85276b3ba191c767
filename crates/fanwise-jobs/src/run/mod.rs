//! A run: a job's query at work on its logs. It goes a batch at a time, and its rows depend on the logs alone.

mod blocking;
mod compute;
mod failure;
mod released;
mod schedule;
mod slice;
mod state_limit;
mod worker;

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use fanwise_engine::Engine;
use fanwise_model::Time;
use fanwise_sql::{Fault, Row, RunError, Timestamp};

use crate::definition::{Definition, Named, Output};
use crate::input::{EventReader, MergedLogs, Rejected};
use crate::job::Job;
use crate::reference::Tables;
use crate::store::{Checkpoint, NewState, Position, Sequence, Skips, StoredState};
use crate::time::timestamp;
use crate::{Error, Result};
pub(crate) use blocking::{STOP, blocking};
use blocking::{blocking_if, with_scripts};
use compute::{Unfinished, Work};
pub(crate) use failure::Failure;
use released::{Amount, Released};
pub(crate) use slice::Timer;
pub(crate) use state_limit::StateLimit;
pub(crate) use worker::{PendingEdit, Worker};

/// A batch ends once its rows take this much memory. The less the job may take, the sooner.
const BATCH_ROW_BYTES: RangeInclusive<u64> = 16 << 10..=2 << 20;
/// One step of the query counts as this much input, since it can add as much to the state.
pub(crate) const STEP_BYTES: u64 = 8;

pub(crate) struct Run {
    pub definition: Arc<Definition>,
    pub logs: MergedLogs,
    pub tables: Tables,
    query: fanwise_sql::Run,
    /// Where the run is, except for the outputs' sequences.
    pub position: Checkpoint,
    /// In the plan's order.
    pub sequences: Vec<Sequence>,
    /// In the plan's order.
    readers: Vec<EventReader>,
    /// The skipped events, by input, that the query is not even given.
    left_out: BTreeSet<(usize, Position)>,
    /// The other skipped events, each with the part of the query that leaves it out.
    skipped: Vec<(usize, Position, u64)>,
    stored: StoredState,
    state_limit: StateLimit,
    released: Released,
    unfinished: Option<Unfinished>,
    /// The arrival of the last message, unless the clock has since been moved past it.
    last_arrival: Option<Time>,
}

/// Takes each row that is not left out, with its number and rank.
pub(crate) type Emit<'a> = &'a mut (dyn FnMut(u64, u64, Row) + Send);

#[derive(Default)]
pub(crate) struct Batch {
    pub rejected: Vec<Rejected>,
    pub input_bytes: usize,
    /// What all its rows took in memory, also those that were left out.
    pub row_bytes: usize,
    /// For each output, the rows that were emitted.
    pub emitted: Vec<Amount>,
    pub steps: u64,
    pub time: Duration,
    /// Whether any event was taken or any row released.
    pub is_eventful: bool,
    /// Whether it ended between two milliseconds of arrival, where a checkpoint can be taken.
    pub can_checkpoint: bool,
    pub is_caught_up: bool,
    /// The query cannot go on.
    pub failure: Option<RunError>,
    /// The event at fault cannot be skipped, since too many of its rows came before the failure to be held back.
    pub is_partly_given: bool,
    /// For each output, the last rows of this batch and of earlier ones that no output may have yet: the event that
    /// is being processed may have shaped them. After a failure they are taken back.
    pub held: Vec<Amount>,
}

/// A checkpoint that is yet to be stored.
pub(crate) struct Snapshot {
    pub checkpoint: Checkpoint,
    pub state: NewState,
    /// For each input, the first offset of an event that waits in the state. A skip would need it for its dead letter.
    pub first_waiting: Vec<Option<u64>>,
}

impl Run {
    /// Goes on from a checkpoint of this job.
    pub async fn resume(
        job: &Job,
        definition: Arc<Definition>,
        mut position: Checkpoint,
    ) -> Result<Self> {
        let (engine, plan) = (job.engine(), &definition.plan);
        let (account, max) = (engine.account(), job.context.state_bytes_max);
        let state_limit = StateLimit::new(account, job.holder(), max, position.state_size)?;
        let _loading = account
            .jobs
            .charge(&job.holder(), position.state_size.saved);
        let stored = StoredState::load(engine, job.keys).await?;
        let state = stored.read(engine, &position).await?;
        let (skips, digest) = (
            Skips::load(engine, job.keys).await?,
            definition.query_digest(),
        );
        let (mut readers, mut left_out, mut skipped) = (Vec::new(), BTreeSet::new(), Vec::new());
        for (input, (cursor, defined)) in
            position.cursors.iter().zip(&definition.inputs).enumerate()
        {
            let mut reader = EventReader::new(engine, plan, input, defined.value.is_text);
            reader.unsplit_before = cursor.unsplit_before;
            reader.upgraded_at = position.upgraded_at.unwrap_or(0);
            readers.push(reader);
            for event in skips.events.iter().filter(|it| it.is_of(cursor)) {
                match event.waited {
                    None => drop(left_out.insert((input, event.position))),
                    Some((query, part)) => skipped.push((
                        input,
                        event.position,
                        if query == digest { part } else { 0 },
                    )),
                }
            }
        }
        let query = blocking(|| start_query(&definition, state.as_deref(), &position, &skipped))?;
        let take = |output: &Named<Output>| {
            std::mem::take(&mut position.outputs.entry(output.key()).or_default().sequence)
        };
        let sequences = definition.outputs.iter().map(take).collect();
        let mut logs = MergedLogs::new(engine.clone(), &position, &job.feeds.lock());
        Ok(Self {
            tables: Tables::open(job, &definition, &mut logs).await?,
            logs,
            readers,
            left_out,
            skipped,
            stored,
            state_limit,
            released: Released::default(),
            definition,
            query,
            position,
            sequences,
            unfinished: None,
            last_arrival: None,
        })
    }

    /// Only after a batch that [`Batch::can_checkpoint`].
    pub fn snapshot(&mut self) -> Result<Snapshot> {
        self.position.state_size = self.state_limit.measure(|| self.query.state_size());
        let mut checkpoint = self.position.clone();
        checkpoint.has_state = true;
        for (output, sequence) in self.definition.outputs.iter().zip(&self.sequences) {
            let state = checkpoint.outputs.entry(output.key()).or_default();
            state.sequence = sequence.clone();
        }
        let (stored, query) = (&self.stored, &self.query);
        let divide = || stored.divide(|out| query.save_to(out));
        let state = blocking_if(self.state_limit.is_large(), divide);
        let mut first_waiting = vec![None; checkpoint.cursors.len()];
        for (input, position) in query.waiting_events() {
            let offset = Position::from(position).offset;
            first_waiting[input] = Some(offset.min(first_waiting[input].unwrap_or(offset)));
        }
        Ok(Snapshot {
            checkpoint,
            state: state.map_err(|error| Error::Refused(error.to_string()))?,
            first_waiting,
        })
    }

    /// Begins to end the eras of some of its logs' shards. A checkpoint must be stored before the next step.
    pub fn choose_ending_eras(&mut self) {
        let other_shards = &mut self.position.other_shards;
        other_shards.ending = self.logs.choose_ending_eras();
        if !self.logs.is_home_running() {
            other_shards.tables_since = other_shards.tables_since.max(self.position.clock);
        }
    }

    /// When the next version of any reference data starts to apply. The query must stop there.
    pub fn next_table_change(&self) -> Option<Time> {
        (self.tables.next_change(self.position.era)).filter(|_| self.logs.is_home_running())
    }

    /// Starts the query afresh if the system clock was set back here. Only after a batch that caught up.
    ///
    /// The query's watermark cannot go back, so it would take every later event for late.
    pub fn enter_next_era(&mut self, engine: &Engine) -> Result<bool> {
        let eras = self.logs.next_eras();
        if eras.is_empty() {
            return Ok(false);
        }
        self.query = start_query(&self.definition, None, &self.position, &self.skipped)?;
        for (shard, era) in eras {
            self.position.set_era(engine, shard, era);
        }
        self.position.other_shards.ending.clear();
        (self.position.clock, self.position.watermark) = (0, None);
        for sequence in &mut self.sequences {
            *sequence = Sequence::new(sequence.rows, <_>::default());
        }
        Ok(true)
    }

    /// How many rows each output has been given.
    pub fn rows(&self) -> Vec<u64> {
        self.sequences.iter().map(|it| it.rows).collect()
    }

    /// When the passing of time alone may next release a row.
    pub fn next_due(&self) -> Option<Time> {
        self.query
            .next_tick()
            .map(|it| it.millis_ceil().max(0) as Time)
    }

    pub async fn step(&mut self, emit: Emit<'_>) -> Result<Batch> {
        self.logs.fill().await?;
        let has_new_tables = self.unfinished.is_none() && self.update_tables().await?;
        let (plan, outputs) = (self.definition.plan.clone(), self.sequences.len());
        let row_bytes_max = (self.state_limit.available() / 8)
            .clamp(*BATCH_ROW_BYTES.start(), *BATCH_ROW_BYTES.end());
        let mut work = Work {
            batch: Batch {
                emitted: vec![Amount::default(); outputs],
                ..Batch::default()
            },
            emit,
            timer: Timer::start(),
            row_bytes_max: row_bytes_max as usize,
        };
        let outcome = with_scripts(&plan, || self.compute(&mut work))?;
        let mut batch = work.batch;
        match outcome {
            Poll::Pending => batch.held = self.released.by_output(outputs),
            Poll::Ready(Ok(())) => batch.can_checkpoint = true,
            Poll::Ready(Err(failure)) => self.take_back(failure, &mut batch),
        }
        let (clock, watermark) = (self.position.clock, self.position.watermark);
        for sequence in &mut self.sequences {
            sequence.prune(clock, watermark, !plan.has_substreams());
        }
        self.position.missing_fields = Some(self.query.missing_fields().cloned().collect());
        batch.is_eventful |= has_new_tables || batch.row_bytes > 0;
        batch.time = work.timer.elapsed();
        let work = batch.input_bytes as u64 + batch.steps * STEP_BYTES;
        self.state_limit.note_work(work, || self.query.state_size());
        Ok(batch)
    }

    /// Gives the query the reference data for the next moment at which it has something to do. True if that changed.
    async fn update_tables(&mut self) -> Result<bool> {
        if self.definition.references.is_empty() || self.logs.is_starved() {
            return Ok(false);
        }
        // A tick belongs to the millisecond before its time.
        let tick = self
            .next_due()
            .unwrap_or(Time::MAX)
            .min(self.logs.horizon())
            .saturating_sub(1);
        let time = self
            .logs
            .peek()
            .map_or(tick, |(_, arrived)| arrived.min(tick));
        let since = self.position.other_shards.tables_since;
        let time = match self.logs.is_home_running() {
            true => time.max(self.position.clock).max(since),
            false => since,
        };
        self.tables
            .move_to(self.position.era, time, &self.logs, &mut self.query)
            .await
    }

    /// Takes back the rows that the event at fault may have shaped.
    fn take_back(&mut self, mut failure: RunError, batch: &mut Batch) {
        if let Some(origin) = &mut failure.event {
            batch.is_partly_given = !self.released.narrow_to(origin, self.query.counters().rows);
            batch.held = self.released.by_output(self.sequences.len());
            for (sequence, held) in self.sequences.iter_mut().zip(&batch.held) {
                sequence.rows -= held.rows as u64;
            }
        }
        batch.failure = Some(failure);
    }
}

fn start_query(
    definition: &Definition,
    state: Option<&[u8]>,
    position: &Checkpoint,
    skipped: &[(usize, Position, u64)],
) -> Result<fanwise_sql::Run> {
    let refusal = |error| Error::Refused(format!("{error}; start the job with --from"));
    let mut query = definition.query_from(state).map_err(refusal)?;
    query.upgrade_at(timestamp(position.upgraded_at.unwrap_or(0)));
    if let Some(earlier) = &position.missing_fields {
        query.resume_missing_fields(earlier);
    }
    for &(input, position, part) in skipped {
        query.skip(input, position.into(), part);
    }
    Ok(query)
}

/// The fault of an event that is stamped before `from`, the first row of an edited query.
pub(crate) fn too_late(stamp: Timestamp, from: Timestamp) -> Fault {
    let ticks = from.ticks().abs_diff(stamp.ticks());
    Fault::Late(Duration::from_nanos(ticks.saturating_mul(100)))
}
