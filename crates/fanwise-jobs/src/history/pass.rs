//! One reading of the files from their start. An event that must be skipped after it has waited takes another.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use fanwise_query::progress::{self, Progress};
use fanwise_query::{Inputs, Next};
use fanwise_sql::{Fault, Outcome, Row, Run, RunError};

use super::dead_letters::DeadLetters;
use super::state::StateFile;
use super::writer::Writer;
use super::{Report, Setup};

/// Between two events, a batch is written once it has either.
const BATCH_ROWS: usize = 10_000;
const BATCH_BYTES: usize = 4 << 20;
/// The rows of one event may have to be taken back, so they are written early only past this many batches.
const BURST_BATCHES: usize = 8;

/// By input and position.
pub(super) type Skips = BTreeMap<(usize, u64), Vec<Skip>>;

/// Why an event is left out.
#[derive(PartialEq)]
pub(super) struct Skip {
    /// See [`Run::skip`]. Without one, the query is not even given the event.
    part: Option<u64>,
    pub reason: String,
}

pub(super) enum Ended {
    Finished(Report),
    AtBadEvent((usize, u64), Skip),
}

pub(super) struct Pass<'a> {
    setup: &'a Setup,
    state: &'a mut StateFile,
    skips: &'a Skips,
    writers: Vec<Writer>,
}

impl<'a> Pass<'a> {
    /// Reaches every output.
    pub fn start(setup: &'a Setup, state: &'a mut StateFile, skips: &'a Skips) -> Result<Self> {
        let open = |output| {
            setup
                .runtime
                .block_on(Writer::open(setup, output, &state.state))
        };
        let writers = setup
            .definition
            .outputs
            .iter()
            .map(open)
            .collect::<Result<_>>()?;
        Ok(Self {
            setup,
            state,
            skips,
            writers,
        })
    }

    pub fn rows_found(&self) -> Vec<u64> {
        self.writers.iter().map(|it| it.found).collect()
    }

    /// `earlier` is what [`Pass::rows_found`] gave on the command's first pass.
    pub fn run(mut self, earlier: &[u64]) -> Result<Ended> {
        let (state, path) = (&self.state.state, self.state.dead_letters());
        if let Some(events) = state
            .events
            .filter(|_| self.writers.iter().all(|it| it.is_complete(state)))
        {
            let dead_letters = DeadLetters::find(path);
            return Ok(Ended::Finished(Report {
                events,
                dead_letters,
                ..self.report(earlier)
            }));
        }
        let definition = &self.setup.definition;
        let mut query = definition.query_from(None)?;
        query.stamp_by_arrival();
        for table in &self.setup.tables {
            query.set_reference(table);
        }
        for (&(input, position), skips) in self.skips {
            skips
                .iter()
                .flat_map(|it| it.part)
                .for_each(|part| query.skip(input, position, part));
        }
        let mut inputs = Inputs::open(
            &definition.plan,
            self.setup.files.clone(),
            self.setup.decimal,
        )?;
        self.state.state.events = None;
        self.state.save()?;
        let is_past = |name: &str, row| {
            self.writers
                .iter()
                .any(|it| it.name == name && row < it.found)
        };
        let dead_letters = DeadLetters::start(path, is_past)?;
        let skips = self.skips;
        let mut feeder = Feeder {
            pass: &mut self,
            dead_letters,
            outputs: Vec::new(),
            bytes: 0,
            events: 0,
            error: None,
        };
        let fed = feeder.feed(&mut query, &mut inputs, skips);
        progress::clear();
        let (events, dead_letters) = (feeder.events, feeder.dead_letters.close());
        self.writers
            .iter_mut()
            .for_each(|it| it.store(&mut self.state.state));
        let saved = self.state.save();
        let (failure, dead_letters) = (fed?, dead_letters?);
        saved?;
        if let Some(error) = failure {
            return self.explain(error, &inputs);
        }
        self.writers.iter().try_for_each(Writer::check_end)?;
        self.state.state.events = Some(events);
        self.state.save()?;
        let missing = query.missing_fields().filter(|it| it.has_events);
        let warnings = missing.map(ToString::to_string).collect();
        Ok(Ended::Finished(Report {
            events,
            dead_letters,
            warnings,
            ..self.report(earlier)
        }))
    }

    fn report(&self, earlier: &[u64]) -> Report {
        Report {
            job: self.setup.definition.name.clone(),
            events: 0,
            outputs: self
                .writers
                .iter()
                .zip(earlier)
                .map(|(it, earlier)| it.report(*earlier))
                .collect(),
            dead_letters: None,
            warnings: Vec::new(),
        }
    }

    fn explain(&self, error: RunError, inputs: &Inputs) -> Result<Ended> {
        let definition = &self.setup.definition;
        let origin = error.event.as_ref();
        let event = origin.and_then(|it| {
            Some((
                definition.plan.input_index(&it.input)?,
                it.position,
                it.part,
            ))
        });
        let cures = match event {
            Some((input, position, part)) if definition.drops_bad_events => {
                let reason = RunError {
                    event: None,
                    timestamp: None,
                    ..error
                }
                .to_string();
                return Ok(Ended::AtBadEvent((input, position), Skip { part, reason }));
            }
            Some(_) => "correct the event or the query, or set on_bad_event = \"dead-letter\"",
            None => "correct the query",
        };
        Err(anyhow!(
            "{}\nhelp: {cures}; the same command then goes on from there",
            inputs.explain(error)
        ))
    }
}

/// Takes events to the query, and rows to the writers.
struct Feeder<'a, 'b> {
    pass: &'a mut Pass<'b>,
    dead_letters: DeadLetters,
    /// The output of each row in the batch.
    outputs: Vec<usize>,
    bytes: usize,
    events: u64,
    /// The sink cannot fail, so its error waits here.
    error: Option<anyhow::Error>,
}

impl Feeder<'_, '_> {
    /// Writes every row up to the end of the files, or up to the query's failure, which it gives.
    fn feed(
        &mut self,
        query: &mut Run,
        inputs: &mut Inputs,
        skips: &Skips,
    ) -> Result<Option<RunError>> {
        let (mut progress, mut failure) = (Progress::logged(inputs.size()), None);
        while failure.is_none()
            && let Some(input) = query.input_to_read()
        {
            failure = self.feed_one(query, inputs, input, skips)?.err();
            self.error.take().map_or(Ok(()), Err)?;
            if failure.is_none() && self.is_full(1) {
                self.write_batch()?;
                let is_ordered = !query.plan().has_substreams();
                self.pass
                    .writers
                    .iter_mut()
                    .for_each(|it| it.prune(query.watermark(), is_ordered));
            }
            progress.show(self.events, || inputs.bytes_read());
        }
        if let Some(origin) = failure.as_ref().and_then(|it| it.event.as_ref()) {
            let unsure = (query.counters().rows - origin.rows_before) as usize;
            let retracted = self.outputs.iter().rev().take(unsure);
            retracted.for_each(|output| self.pass.writers[*output].retract());
        }
        self.write_batch()?;
        for writer in &mut self.pass.writers {
            self.pass.setup.runtime.block_on(writer.flush())?;
        }
        Ok(failure)
    }

    fn feed_one(
        &mut self,
        query: &mut Run,
        inputs: &mut Inputs,
        input: usize,
        skips: &Skips,
    ) -> Result<Result<(), RunError>> {
        let (position, fault, json) = match inputs.read(input)? {
            Next::File => return Ok(Ok(())),
            Next::End => return Ok(query.finish_input(input, &mut |row| self.take(row))),
            Next::Unreadable { position, reason } => {
                (position, Some(Fault::Malformed(reason)), None)
            }
            Next::Event(event) => {
                let skips = skips
                    .get(&(input, event.position))
                    .map_or(&[][..], Vec::as_slice);
                let mut fault = skips.first().map(|it| Fault::Failed(it.reason.clone()));
                if skips.iter().all(|it| it.part.is_some()) {
                    match query.push(event, &mut |row| self.take(row)) {
                        Ok(Outcome::Dropped(dropped)) => fault = Some(dropped),
                        Ok(Outcome::Accepted | Outcome::Adjusted(_)) => {}
                        Err(error) => return Ok(Err(error)),
                    }
                }
                let json = fault.is_some().then(|| event.json.to_vec());
                (event.position, fault, json)
            }
        };
        self.events += 1;
        if let Some(fault) = fault {
            let (name, place) = (
                &query.plan().inputs()[input].name,
                inputs.describe(input, position),
            );
            self.dead_letters
                .send_event(name, place, &fault, json.as_deref())?;
        }
        Ok(Ok(()))
    }

    fn take(&mut self, row: Row) {
        if self.error.is_none() {
            self.bytes += self.pass.writers[row.output].push(row);
            self.outputs.push(row.output);
            if self.is_full(BURST_BATCHES) {
                self.error = self.write_batch().err();
            }
        }
    }

    fn is_full(&self, batches: usize) -> bool {
        self.outputs.len() >= batches * BATCH_ROWS || self.bytes >= batches * BATCH_BYTES
    }

    fn write_batch(&mut self) -> Result<()> {
        let Pass {
            setup,
            state,
            writers,
            ..
        } = &mut *self.pass;
        let mut has_rows = false;
        for writer in writers.iter_mut() {
            has_rows |= writer.prepare(&mut state.state)?;
        }
        if has_rows {
            state.save()?;
        }
        for writer in writers {
            setup.runtime.block_on(writer.deliver(&self.dead_letters))?;
        }
        self.outputs.clear();
        self.bytes = 0;
        Ok(())
    }
}
