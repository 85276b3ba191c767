//! Dead-letters the events that an edit orphans: the old query accepted them and may still owe them a row, but the new
//! one rejects them or stamps them before its first row.
//!
//! No run records what it made of each event, so both queries read the old run's last events again.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use fanwise_engine::{Engine, Logged};
use fanwise_sql::{Fault, Outcome, Run, Timestamp};

use super::new_run::NewRun;
use crate::definition::Definition;
use crate::input::{EventReader, Part, READ_BYTES, Rejected, kafka, log, seek};
use crate::job::Job;
use crate::output::DeadLetters;
use crate::run::{Timer, blocking, too_late};
use crate::store::{Cursor, Position, Revision, Skips};
use crate::time::{before, timestamp};
use crate::{Counts, Error, Result};

/// Dead-letters the orphans among the events that the `old` revision read, which is up to `reached`.
pub(super) async fn dead_letter_orphans(
    job: &Arc<Job>,
    run: &mut NewRun<'_>,
    old: &Revision,
    reached: &[Cursor],
    from: Option<Timestamp>,
) -> Result<()> {
    let engine = job.engine();
    // If the cut is still where a start put it, earlier events are passed over as that start asked, and are no orphans.
    let old_cuts = run.old.outputs.values().map(|it| it.sequence.cut.from);
    let is_same_cut = old_cuts.min().flatten() == from;
    let is_at_start = |it: &Cursor| is_same_cut && it.unwritten.is_none();
    let are_all_at_start = reached.iter().all(is_at_start);
    let eras = Vec::from_iter((run.new.cursors.iter()).map(|it| run.new.era_of(engine, it.topic)));
    for (input, (cursor, era)) in run.new.cursors.iter_mut().zip(eras).enumerate() {
        let same_log = reached
            .iter()
            .enumerate()
            .filter(|(_, it)| it.topic == cursor.topic);
        let Some((old_input, reached)) = same_log.max_by_key(|(_, it)| it.input == cursor.input)
        else {
            // A new Kafka input brings its past along, which nobody is owed a row for.
            let is_owed = !are_all_at_start && !kafka::is_packed(engine, cursor.topic);
            cursor.unwritten = is_owed.then_some(cursor.seen);
            continue;
        };
        let start = seek(
            job,
            cursor.topic,
            era,
            from,
            old.definition.plan.read_back(),
        )
        .await?;
        let first = log::status(job, cursor.topic)
            .await?
            .first
            .max(cursor.origin);
        let sent_to = engine.mark(&job.keys.rejected_to(cursor)).await?;
        let sent_to = Position::from(sent_to.unwrap_or(0));
        // The old run may not yet have caught up with the one before it.
        let end = (reached.passed().max(sent_to)).max(reached.unwritten.unwrap_or_default());
        cursor.unwritten = (!is_at_start(reached)).then_some(end);
        let search = Search {
            old: Stamper::new(engine, &old.definition, old_input),
            new: Stamper::new(engine, &run.revision.definition, input),
            cursor,
            offsets: start.min(cursor.next).max(first)..end.offset + u64::from(end.index > 0),
            end,
            sent_to,
            from,
        };
        let mark = job.keys.orphaned_to(run.revision.number, cursor);
        search.run(job, &mark, &mut run.new.counts).await?;
    }
    Ok(())
}

/// Runs a query on one of its inputs, only to learn what timestamp it gives each event.
struct Stamper<'a> {
    definition: &'a Definition,
    input: usize,
    reader: EventReader,
    run: Option<Run>,
    timer: Timer,
}

impl<'a> Stamper<'a> {
    fn new(engine: &Engine, definition: &'a Definition, input: usize) -> Self {
        let is_text = definition.inputs[input].value.is_text;
        Self {
            reader: EventReader::new(engine, &definition.plan, input, is_text),
            definition,
            input,
            run: None,
            timer: Timer::start(),
        }
    }

    /// The event's timestamp, or why it is dropped.
    async fn stamp(&mut self, logged: &Logged, part: &Part) -> Result<Result<Timestamp, Fault>> {
        let (definition, reader) = (self.definition, &self.reader);
        loop {
            let is_fresh = self.run.is_none();
            let mut run = match self.run.take() {
                Some(run) => run,
                None => blocking(|| definition.query_from(None))
                    .map_err(|error| Error::Refused(error.to_string()))?,
            };
            let push = |timer: &mut Timer| reader.lend(logged, part, |it| run.push_in(it, timer));
            let outcome = self.timer.complete(&definition.plan, push).await?;
            let stamp = run.last_stamp();
            self.run = outcome.is_ok().then_some(run);
            match outcome {
                Ok(Outcome::Dropped(fault)) => return Ok(Err(fault)),
                // The failure may be an earlier event's, and have come before this one was stamped.
                Err(_) if !is_fresh => {}
                _ => return Ok(Ok(stamp)),
            }
        }
    }
}

/// The search in one input's log.
struct Search<'a> {
    old: Stamper<'a>,
    new: Stamper<'a>,
    /// Where the new run starts.
    cursor: &'a Cursor,
    offsets: Range<u64>,
    /// The old run read the events before this, and dead-lettered what it rejected before `sent_to`.
    end: Position,
    sent_to: Position,
    /// The timestamp of the new run's first row.
    from: Option<Timestamp>,
}

impl Search<'_> {
    /// `mark` keeps a second attempt from sending a dead letter again.
    async fn run(mut self, job: &Arc<Job>, mark: &str, counts: &mut Counts) -> Result<()> {
        let (engine, cursor) = (job.engine(), self.cursor);
        let dead_letters = DeadLetters::new(job.clone(), self.new.definition);
        self.new.reader.unsplit_before = cursor.unsplit_before;
        let skips = Skips::load(engine, job.keys).await?.events;
        let skipped = BTreeSet::from_iter(
            skips
                .iter()
                .filter(|it| it.is_of(cursor))
                .map(|it| it.position),
        );
        while !self.offsets.is_empty() {
            let mut orphans = Vec::new();
            let reading = log::read(engine, cursor.topic, self.offsets.clone(), READ_BYTES);
            for logged in reading.await?.into_iter().map(Arc::new) {
                self.offsets.start = logged.offset + 1;
                for part in self.new.reader.parts(&logged) {
                    let position = part.position(&logged);
                    if position >= self.end || skipped.contains(&position) {
                        continue;
                    }
                    let Some((fault, is_rejected)) = self.fault_of(&logged, &part).await? else {
                        continue;
                    };
                    // The new run itself counts what it rejects from `seen` on, and sends it from `sent_to` on.
                    if !is_rejected || position < cursor.seen {
                        counts.add_dropped(&fault);
                    } else if position >= self.sent_to {
                        continue;
                    }
                    let (input, logged) = (self.new.input, logged.clone());
                    orphans.push(Rejected {
                        input,
                        logged,
                        part,
                        fault,
                    });
                }
            }
            dead_letters.send_once(orphans, cursor, mark).await?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Why the event is an orphan, and whether the new query itself rejects it.
    async fn fault_of(&mut self, logged: &Logged, part: &Part) -> Result<Option<(Fault, bool)>> {
        let old = self.old.stamp(logged, part).await?;
        let new = match logged.offset >= self.cursor.next {
            true => Some(self.new.stamp(logged, part).await?),
            false => None,
        };
        let open_since = self
            .from
            .map(|it| before(it, self.old.definition.plan.reach()));
        let Some(old) = old.ok().filter(|it| Some(*it) >= open_since) else {
            return Ok(None);
        };
        let arrived = timestamp(logged.arrived);
        Ok(match (new, self.from) {
            (Some(Err(fault)), _) => Some((fault, true)),
            (Some(Ok(new)), Some(from)) if new < from.min(old) => {
                Some((too_late(new, from), false))
            }
            // It arrived ahead of its time, and the new query goes by arrival.
            (None, Some(from)) if old >= from => Some((too_late(arrived, from), false)),
            _ => None,
        })
    }
}
