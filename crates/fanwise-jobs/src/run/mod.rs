//! A run: a job's query at work on its logs. It goes a batch at a time, and its rows depend on the logs alone.

mod failure;
mod scripts;
mod state_limit;
mod worker;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanwise_engine::Logged;
use fanwise_model::Time;
use fanwise_sql::{Fault, Outcome, Row, RunError, Timestamp};

use crate::definition::{Definition, Named, Output};
use crate::input::{EventReader, MergedLogs, Part, Rejected};
use crate::job::Job;
use crate::reference::Tables;
use crate::store::{Checkpoint, Position, Sequence, Skips};
use crate::time::timestamp;
use crate::{Error, Result};
pub(crate) use failure::Failure;
pub(crate) use scripts::STOP;
pub(crate) use worker::{PendingEdit, Worker};

/// A batch ends soon after either, which bounds memory and the time between yields.
const BATCH_BYTES: usize = 512 << 10;
const BATCH_ROWS: usize = 10_000;
/// What an event costs besides its body.
const EVENT_BYTES: usize = 64;
/// A longer pause between arrivals is crossed in steps.
const GAP: Time = 20;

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
    /// For each row of this batch, its output unless an earlier run wrote it.
    released: Vec<Option<usize>>,
    /// The last batch ended within a millisecond, so this one ends at the first chance.
    wants_checkpoint: bool,
}

/// Takes each row that is not left out, with its number and rank.
pub(crate) type Emit<'a> = &'a mut (dyn FnMut(u64, u64, Row) + Send);

#[derive(Default)]
pub(crate) struct Batch {
    pub rejected: Vec<Rejected>,
    pub input_bytes: usize,
    /// Whether any event was taken or any row released.
    pub is_eventful: bool,
    /// Whether it ended between two milliseconds of arrival, where a checkpoint can be taken.
    pub can_checkpoint: bool,
    pub is_caught_up: bool,
    /// The query cannot go on.
    pub failure: Option<RunError>,
    /// For each row that was emitted and is taken back, its output. These came last, and the event at fault may have
    /// shaped them.
    pub retracted: Vec<usize>,
}

impl Run {
    /// Goes on from a checkpoint of this job.
    pub async fn resume(
        job: &Job,
        definition: Arc<Definition>,
        mut position: Checkpoint,
    ) -> Result<Self> {
        let (engine, plan) = (job.engine(), &definition.plan);
        let state = job.keys.load_state(engine, &position).await?;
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
        let query = start_query(&definition, state.as_deref(), &position, &skipped)?;
        let take = |output: &Named<Output>| {
            std::mem::take(&mut position.outputs.entry(output.key()).or_default().sequence)
        };
        let sequences = definition.outputs.iter().map(take).collect();
        let mut logs = MergedLogs::new(
            engine.clone(),
            &position.cursors,
            position.era,
            &job.feeds.lock(),
        );
        Ok(Self {
            tables: Tables::open(job, &definition, &mut logs).await?,
            logs,
            readers,
            left_out,
            skipped,
            released: Vec::new(),
            definition,
            query,
            position,
            sequences,
            wants_checkpoint: false,
        })
    }

    /// The checkpoint and the query's state. Only after a batch that [`Batch::can_checkpoint`].
    pub fn snapshot(&self) -> Result<(Checkpoint, Bytes)> {
        let mut checkpoint = self.position.clone();
        checkpoint.has_state = true;
        for (output, sequence) in self.definition.outputs.iter().zip(&self.sequences) {
            let state = checkpoint.outputs.entry(output.key()).or_default();
            state.sequence = sequence.clone();
        }
        let state = self.query.save();
        let state = state.map_err(|error| Error::Refused(error.to_string()))?;
        Ok((checkpoint, state.into()))
    }

    /// Starts the query afresh if the system clock was set back here. Only after a batch that caught up.
    ///
    /// The query's watermark cannot go back, so it would take every later event for late.
    pub fn enter_next_era(&mut self) -> Result<bool> {
        let Some(era) = self.logs.next_era() else {
            return Ok(false);
        };
        self.query = start_query(&self.definition, None, &self.position, &self.skipped)?;
        (
            self.position.era,
            self.position.clock,
            self.position.watermark,
        ) = (era, 0, None);
        for sequence in &mut self.sequences {
            *sequence = Sequence::new(sequence.rows, <_>::default());
        }
        Ok(true)
    }

    /// How many rows each output has been given.
    pub fn rows(&self) -> Vec<u64> {
        self.sequences.iter().map(|it| it.rows).collect()
    }

    /// Costs as much as a snapshot. A query that has failed has no state.
    pub fn state_bytes(&self) -> u64 {
        self.query.save().map_or(0, |state| state.len() as u64)
    }

    /// When the passing of time alone may next release a row.
    pub fn next_due(&self) -> Option<Time> {
        self.query
            .next_tick()
            .map(|it| it.millis_ceil().max(0) as Time)
    }

    pub async fn step(&mut self, emit: Emit<'_>) -> Result<Batch> {
        self.logs.fill().await?;
        let mut batch = Batch {
            is_eventful: self.update_tables().await?,
            ..Batch::default()
        };
        let rows_before = self.query.counters().rows;
        self.released.clear();
        batch.failure = match self.definition.plan.functions().is_empty() {
            true => self.compute(&mut batch, emit).err(),
            false => scripts::with_scripts(|| self.compute(&mut batch, emit))?.err(),
        };
        if let Some(origin) = batch.failure.as_ref().and_then(|it| it.event.as_ref()) {
            let unsure = &self.released[(origin.rows_before - rows_before) as usize..];
            batch.retracted = unsure.iter().flatten().copied().collect();
            batch
                .retracted
                .iter()
                .for_each(|it| self.sequences[*it].rows -= 1);
        }
        self.position.missing_fields = Some(self.query.missing_fields().cloned().collect());
        batch.is_eventful |= self.query.counters().rows > rows_before;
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
        let (era, time) = (self.position.era, time.max(self.position.clock));
        self.tables
            .move_to(era, time, &self.logs, &mut self.query)
            .await
    }

    fn compute(&mut self, batch: &mut Batch, emit: Emit) -> Result<(), RunError> {
        // To leave out exactly the rows that the run before an edit wrote, the clock must stop where that run's did.
        let stops = self
            .sequences
            .iter()
            .filter_map(|it| Some(it.cut.ahead?.clock));
        let limit = stops
            .chain(self.tables.next_change(self.position.era))
            .fold(self.logs.horizon(), Time::min);
        let (mut last_arrival, rows_before) = (None, self.query.counters().rows);
        let clock = loop {
            if self.logs.is_starved() {
                self.wants_checkpoint = true;
                return Ok(());
            }
            let next = self.logs.peek().filter(|(_, arrived)| *arrived < limit);
            let until = next.map_or(limit, |(_, arrived)| arrived);
            if until > last_arrival.unwrap_or(self.position.clock) + GAP
                && let Some(clock) = self.cross_gap(until, rows_before + BATCH_ROWS as u64, emit)?
            {
                break clock;
            }
            let Some((input, arrived)) = next else {
                break limit;
            };
            let is_full = batch.input_bytes >= BATCH_BYTES
                || self.query.counters().rows - rows_before >= BATCH_ROWS as u64;
            if (is_full || self.wants_checkpoint) && last_arrival.is_some_and(|last| last < arrived)
            {
                break arrived;
            } else if is_full {
                self.wants_checkpoint = true;
                return Ok(());
            }
            let Some(logged) = self.logs.pop(input) else {
                break arrived;
            };
            batch.input_bytes += logged.message.body.len() + EVENT_BYTES;
            last_arrival = Some(arrived);
            batch.is_eventful = true;
            self.push_message(input, logged, &mut batch.rejected, emit)?;
        };
        self.query.tick(timestamp(clock), &mut |row| {
            self.released.push(admit(&mut self.sequences, row, emit))
        })?;
        (self.position.clock, self.position.watermark) =
            (clock.max(self.position.clock), self.query.watermark());
        let is_ordered = !self.definition.plan.has_substreams();
        self.sequences
            .iter_mut()
            .for_each(|it| it.prune(clock, self.position.watermark, is_ordered));
        (
            batch.can_checkpoint,
            batch.is_caught_up,
            self.wants_checkpoint,
        ) = (true, clock == self.logs.horizon(), false);
        Ok(())
    }

    /// Ticks through a pause in the input, since one tick to its end could release more rows than fit in memory.
    /// Gives the clock if it stopped short, which it does once the run has released `rows_max` rows.
    fn cross_gap(
        &mut self,
        until: Time,
        rows_max: u64,
        emit: Emit,
    ) -> Result<Option<Time>, RunError> {
        let mut clock = 0;
        while let Some(due) = self
            .next_due()
            .map(|it| it.max(clock + 1))
            .filter(|it| *it < until)
        {
            clock = due;
            self.query.tick(timestamp(clock), &mut |row| {
                self.released.push(admit(&mut self.sequences, row, emit))
            })?;
            if self.query.counters().rows >= rows_max {
                return Ok(Some(clock));
            }
        }
        Ok(None)
    }

    fn push_message(
        &mut self,
        input: usize,
        logged: Logged,
        rejected: &mut Vec<Rejected>,
        emit: Emit,
    ) -> Result<(), RunError> {
        let mut faults = Vec::new();
        let pushed = self.readers[input].parts(&logged).try_for_each(|part| {
            faults.extend(self.push(input, &logged, &part, emit)?.map(|it| (part, it)));
            Ok(())
        });
        if pushed.is_ok() {
            let cursor = &mut self.position.cursors[input];
            cursor.next = logged.offset + 1;
            cursor.seen = cursor.seen.max(cursor.next.into());
        }
        if !faults.is_empty() {
            let logged = Arc::new(logged);
            rejected.extend(faults.into_iter().map(|(part, fault)| Rejected {
                input,
                logged: logged.clone(),
                part,
                fault,
            }));
        }
        pushed
    }

    /// Gives the reason if the event is dropped, and no earlier run has counted it.
    fn push(
        &mut self,
        input: usize,
        logged: &Logged,
        part: &Part,
        emit: Emit,
    ) -> Result<Option<Fault>, RunError> {
        let (position, before) = (part.position(logged), self.query.counters());
        let is_new = position >= self.position.cursors[input].seen;
        if self.left_out.contains(&(input, position)) {
            self.position.counts.events += u64::from(is_new);
            return Ok(None);
        }
        let sink = &mut |row: Row| self.released.push(admit(&mut self.sequences, row, emit));
        let outcome = self.readers[input].lend(logged, part, |it| self.query.push(it, sink))?;
        if !is_new {
            return Ok(None);
        }
        let cursor = &mut self.position.cursors[input];
        cursor.seen = part.end(logged);
        self.position.counts.add(before, self.query.counters());
        Ok(match outcome {
            Outcome::Dropped(fault) => {
                self.position.counts.failed += u64::from(matches!(fault, Fault::Failed(_)));
                Some(fault)
            }
            _ if cursor.unwritten.is_some_and(|it| it <= position) => self.reject_if_orphaned(),
            Outcome::Accepted | Outcome::Adjusted(_) => None,
        })
    }

    /// Counts the last event as dropped if it belongs among the rows that the query before an edit wrote.
    fn reject_if_orphaned(&mut self) -> Option<Fault> {
        let stamp = self.query.last_stamp();
        let from = self.sequences.iter().map(|it| it.cut.from).min().flatten();
        let fault = too_late(stamp, from.filter(|it| stamp < *it)?);
        self.position.counts.add_dropped(&fault);
        Some(fault)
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

/// Numbers a row, passes it on and gives its output, unless an earlier run wrote it.
fn admit(sequences: &mut [Sequence], row: Row, emit: Emit) -> Option<usize> {
    let sequence = &mut sequences[row.output];
    let rank = sequence.admit(row)?;
    emit(sequence.rows - 1, rank, row);
    Some(row.output)
}
