//! Computes one batch of a run: takes events in their order of arrival, and moves the query's clock on.
//!
//! A batch ends when its slice of time is over or it holds enough rows, also in the middle of a message or a tick.

use std::sync::Arc;
use std::task::{Poll, ready};

use fanwise_engine::Logged;
use fanwise_model::Time;
use fanwise_sql::{Counters, Fault, Outcome, Row, RunError, Slice};

use super::released::Released;
use super::{Batch, Emit, Run, Timer, too_late};
use crate::input::{Part, Rejected};
use crate::store::Sequence;
use crate::time::timestamp;

const BATCH_INPUT_BYTES: usize = 512 << 10;
/// What an event costs besides its body.
const EVENT_BYTES: usize = 64;
/// What a row on its way to an output takes besides its names and values.
const ROW_BYTES: usize = 192;
/// A longer pause between arrivals is crossed in steps.
const GAP: Time = 20;

type Sliced<T = ()> = Poll<Result<T, RunError>>;

/// What the last batch ended in the middle of.
#[expect(clippy::large_enum_variant, reason = "a run has at most one")]
pub(super) enum Unfinished {
    Tick(Time),
    Message(Reading),
}

/// A message whose events are being pushed.
pub(super) struct Reading {
    input: usize,
    logged: Logged,
    /// How many of its events are done with.
    done: usize,
    /// The query's counters from before the next event.
    before: Counters,
}

/// One batch as it is computed.
pub(super) struct Work<'a> {
    pub batch: Batch,
    pub emit: Emit<'a>,
    pub timer: Timer,
    pub row_bytes_max: usize,
}

impl Work<'_> {
    #[inline]
    fn is_over(&mut self) -> bool {
        self.batch.steps += 1;
        self.batch.row_bytes >= self.row_bytes_max || self.timer.is_over()
    }
}

/// Numbers the query's rows and passes them on, but for those that an earlier run wrote.
struct Numbering<'a, 'w> {
    work: &'a mut Work<'w>,
    sequences: &'a mut [Sequence],
    released: &'a mut Released,
}

impl Slice for Numbering<'_, '_> {
    fn take(&mut self, row: Row) {
        let (sequence, batch) = (&mut self.sequences[row.output], &mut self.work.batch);
        let (rank, bytes) = (sequence.admit(row), ROW_BYTES + row.memory());
        self.released.add(rank.map(|_| row.output), bytes);
        batch.row_bytes += bytes;
        if let Some(rank) = rank {
            batch.emitted[row.output].add(bytes);
            (self.work.emit)(sequence.rows - 1, rank, row);
        }
    }

    #[inline]
    fn is_over(&mut self) -> bool {
        self.work.is_over()
    }
}

impl Run {
    /// Pending if the batch ends where no checkpoint can be taken.
    pub(super) fn compute(&mut self, work: &mut Work) -> Sliced {
        let clock = match self.unfinished.take() {
            Some(Unfinished::Tick(clock)) => clock,
            Some(Unfinished::Message(reading)) => {
                ready!(self.push_message(reading, work))?;
                ready!(self.push_messages(work))?
            }
            None => ready!(self.push_messages(work))?,
        };
        ready!(self.tick(clock, work))?;
        (self.position.clock, self.position.watermark) =
            (clock.max(self.position.clock), self.query.watermark());
        (self.last_arrival, work.batch.is_caught_up) = (None, clock == self.logs.horizon());
        Poll::Ready(Ok(()))
    }

    /// Gives a clock such that it has pushed every event that arrived before it, and none since.
    fn push_messages(&mut self, work: &mut Work) -> Sliced<Time> {
        // To leave out exactly the rows that the run before an edit wrote, the clock must stop where that run's did.
        let stops = self
            .sequences
            .iter()
            .filter_map(|it| Some(it.cut.ahead?.clock));
        let limit = stops
            .chain(self.next_table_change())
            .fold(self.logs.horizon(), Time::min);
        // If the last batch ended within a millisecond, this one ends at the first chance.
        let wants_checkpoint = self.last_arrival.is_some();
        loop {
            if self.logs.is_starved() {
                return Poll::Pending;
            }
            let next = self.logs.peek().filter(|(_, arrived)| *arrived < limit);
            let until = next.map_or(limit, |(_, arrived)| arrived);
            if until > self.last_arrival.unwrap_or(self.position.clock) + GAP
                && let Some(clock) = ready!(self.cross_gap(until, work))?
            {
                return Poll::Ready(Ok(clock));
            }
            let Some((input, arrived)) = next else {
                return Poll::Ready(Ok(limit));
            };
            if let Some(last) = self.last_arrival {
                let is_full = work.batch.input_bytes >= BATCH_INPUT_BYTES || work.is_over();
                if last < arrived && (is_full || wants_checkpoint) {
                    return Poll::Ready(Ok(arrived));
                } else if is_full && work.batch.is_eventful {
                    return Poll::Pending;
                }
            }
            let Some(logged) = self.logs.pop(input) else {
                return Poll::Ready(Ok(arrived));
            };
            work.batch.input_bytes += logged.message.body.len() + EVENT_BYTES;
            self.last_arrival = Some(arrived);
            let reading = Reading {
                input,
                logged,
                done: 0,
                before: self.query.counters(),
            };
            ready!(self.push_message(reading, work))?;
        }
    }

    fn tick(&mut self, clock: Time, work: &mut Work) -> Sliced {
        let slice = &mut Numbering {
            work,
            sequences: &mut self.sequences,
            released: &mut self.released,
        };
        if self.query.tick_in(timestamp(clock), slice)?.is_pending() {
            self.unfinished = Some(Unfinished::Tick(clock));
            return Poll::Pending;
        }
        self.released.clear();
        Poll::Ready(Ok(()))
    }

    /// Ticks through a pause in the input, so that checkpoints can be taken among the rows that it releases. Gives the
    /// clock if the batch was over first.
    fn cross_gap(&mut self, until: Time, work: &mut Work) -> Sliced<Option<Time>> {
        let mut clock = 0;
        while let Some(due) = self
            .next_due()
            .map(|it| it.max(clock + 1))
            .filter(|it| *it < until)
        {
            clock = due;
            ready!(self.tick(clock, work))?;
            if work.is_over() {
                return Poll::Ready(Ok(Some(clock)));
            }
        }
        Poll::Ready(Ok(None))
    }

    fn push_message(&mut self, mut reading: Reading, work: &mut Work) -> Sliced {
        let (input, mut faults) = (reading.input, Vec::new());
        work.batch.is_eventful = true;
        let pushed = self.push_events(&mut reading, &mut faults, work);
        if let Poll::Ready(Ok(())) = pushed {
            let cursor = &mut self.position.cursors[input];
            cursor.next = reading.logged.offset + 1;
            cursor.seen = cursor.seen.max(cursor.next.into());
        }
        if !faults.is_empty() {
            let logged = Arc::new(reading.logged.clone());
            let rejected = faults.into_iter().map(|(part, fault)| Rejected {
                input,
                logged: logged.clone(),
                part,
                fault,
            });
            work.batch.rejected.extend(rejected);
        }
        if pushed.is_pending() {
            self.unfinished = Some(Unfinished::Message(reading));
        }
        pushed
    }

    fn push_events(
        &mut self,
        reading: &mut Reading,
        faults: &mut Vec<(Part, Fault)>,
        work: &mut Work,
    ) -> Sliced {
        let first = reading.done;
        let parts = self.readers[reading.input].parts(&reading.logged);
        for part in parts.skip(first) {
            if reading.done > first && work.is_over() {
                return Poll::Pending;
            }
            faults.extend(ready!(self.push(reading, &part, work))?.map(|it| (part, it)));
            (reading.done, reading.before) = (reading.done + 1, self.query.counters());
        }
        Poll::Ready(Ok(()))
    }

    /// Gives the reason if the event is dropped, and no earlier run has counted it.
    fn push(&mut self, reading: &Reading, part: &Part, work: &mut Work) -> Sliced<Option<Fault>> {
        let (input, logged) = (reading.input, &reading.logged);
        let position = part.position(logged);
        let cursor = &self.position.cursors[input];
        let is_new = position >= cursor.seen;
        let is_recounted = !is_new && cursor.recounted.is_some_and(|it| it <= position);
        if self.left_out.contains(&(input, position)) {
            self.position.counts.events += u64::from(is_new || is_recounted);
            return Poll::Ready(Ok(None));
        }
        let slice = &mut Numbering {
            work,
            sequences: &mut self.sequences,
            released: &mut self.released,
        };
        let pushed = self.readers[input].lend(logged, part, |it| self.query.push_in(it, slice));
        let outcome = ready!(pushed)?;
        self.released.clear();
        let cursor = &mut self.position.cursors[input];
        if !is_new {
            if is_recounted {
                cursor.recounted = Some(part.end(logged));
                self.position.counts.events += 1;
            }
            return Poll::Ready(Ok(None));
        }
        (cursor.seen, cursor.recounted) = (part.end(logged), None);
        (self.position.counts).add(reading.before, self.query.counters());
        Poll::Ready(Ok(match outcome {
            Outcome::Dropped(fault) => {
                self.position.counts.failed += u64::from(matches!(fault, Fault::Failed(_)));
                Some(fault)
            }
            _ if cursor.unwritten.is_some_and(|it| it <= position) => self.reject_if_orphaned(),
            Outcome::Accepted | Outcome::Adjusted(_) => None,
        }))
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
