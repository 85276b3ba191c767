//! A running query: admits events, keeps the clock, and can be saved at any point.

mod cells;
mod decode;
mod event;
mod flow;
mod missing;
mod pipeline;
mod play;
mod policy;
mod reference;
mod save;
mod timeline;
mod upgrade;
mod waiting;

pub use cells::Cells;
pub use event::{Counters, Event, Fault, KafkaRecord, Metadata, Outcome, Row, Sink, Slice};
pub use missing::MissingField;
pub use policy::{OnLate, TimePolicy};
pub use reference::{Index, Indexer, References};
pub use save::StateSize;

use crate::error::{RunError, StartError};
use crate::plan::{Plan, members};
use crate::system::ARRIVAL_FIELD;
use crate::time::{BEGINNING, NEVER, Timestamp};
use crate::value::Value;
use decode::{Decoder, Times};
use missing::MissingFields;
use pipeline::Workspace;
use play::Unfinished;
use policy::Tolerances;
use serde::{Deserialize, Serialize};
use std::io;
use std::task::Poll;
use timeline::{Horizon, Substreams, Timeline};

pub struct Run {
    plan: Plan,
    /// While `plan` is that of an earlier release: when to change, and to which.
    upgrade: Option<(Timestamp, Plan)>,
    tolerances: Tolerances,
    has_substreams: bool,
    drops_bad_events: bool,
    stamps_by_arrival: bool,
    missing: MissingFields,
    last_stamp: i64,
    /// What becomes of the event that is being pushed. It is too large to be handed from call to call for each event.
    outcome: Outcome,
    decoders: Vec<Decoder>,
    workspace: Workspace,
    progress: Progress,
    /// Set while a call is paused.
    unfinished: Option<Box<Unfinished>>,
    failure: Option<Box<RunError>>,
}

/// Everything that is saved.
#[derive(Serialize, Deserialize)]
struct Progress {
    clock: i64,
    /// See [`Horizon::floors`].
    floors: Vec<i64>,
    counters: Counters,
    /// With substreams it only records each input's latest timestamp.
    main: Timeline,
    substreams: Substreams,
}

impl Run {
    pub fn new(
        plan: &Plan,
        policy: TimePolicy,
        references: &References,
    ) -> Result<Run, StartError> {
        let graph = &*plan.0;
        let progress = Progress {
            clock: BEGINNING,
            floors: vec![BEGINNING; graph.inputs.len()],
            counters: Counters::default(),
            main: Timeline::new(graph),
            substreams: Substreams::default(),
        };
        let workspace = Workspace {
            tables: references.index(graph)?,
            scratch: vec![Vec::new(); graph.nodes.len()],
            spare_rows: vec![Vec::new(); graph.inputs.len()],
            skipped: Default::default(),
        };
        Ok(Run {
            plan: plan.clone(),
            upgrade: None,
            tolerances: policy.in_ticks()?,
            last_stamp: BEGINNING,
            outcome: Outcome::Accepted,
            has_substreams: graph.has_substreams(),
            drops_bad_events: false,
            stamps_by_arrival: false,
            missing: MissingFields::new(graph),
            decoders: graph.streams.iter().map(Decoder::new).collect(),
            workspace,
            progress,
            unfinished: None,
            failure: None,
        })
    }

    /// Continues from what [`Run::save`] gave for the same query text and policy.
    pub fn restore(
        plan: &Plan,
        policy: TimePolicy,
        references: &References,
        saved: &[u8],
    ) -> Result<Run, StartError> {
        let mut run = Run::new(plan, policy, references)?;
        run.progress = save::decode(saved, run.fingerprint())?;
        Ok(run)
    }

    /// The state as versioned, checksummed bytes. A run that has failed is midway through an event, and gives its error.
    pub fn save(&self) -> Result<Vec<u8>, RunError> {
        self.check_alive().map_err(|failure| *failure)?;
        let mut saved = Vec::new();
        self.save_to(&mut saved).expect("a vector takes every byte");
        Ok(saved)
    }

    /// Writes what [`Run::save`] would give. Panics if the run is paused.
    pub fn save_to(&self, out: &mut dyn io::Write) -> io::Result<()> {
        self.check_alive()
            .map_err(|failure| io::Error::other(*failure))?;
        assert!(!self.is_paused(), "a paused run is midway through a call");
        save::encode(&self.progress, self.fingerprint(), out)
    }

    /// The input and position of each event that waits for the watermark, perhaps more than once.
    pub fn waiting_events(&self) -> impl Iterator<Item = (usize, u64)> {
        let Progress {
            main, substreams, ..
        } = &self.progress;
        let pipelines = substreams
            .timelines()
            .chain([main])
            .flat_map(|it| &it.pipelines);
        pipelines
            .flat_map(|it| it.waiting.iter())
            .map(|it| (it.input, it.position))
    }

    /// It goes over the whole state.
    pub fn state_size(&self) -> StateSize {
        save::measure(&self.progress)
    }

    fn fingerprint(&self) -> u64 {
        save::fingerprint(&self.plan.0.source(), self.tolerances)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn counters(&self) -> Counters {
        self.progress.counters
    }

    /// Makes the run try each event before it takes it, and drop one that fails as [`Fault::Failed`]. A failure that
    /// depends on other events too, such as a sum's overflow, still ends the run. This setting is not saved.
    pub fn drop_bad_events(&mut self) {
        self.drops_bad_events = true;
    }

    /// For files: stamps rows with their events' `EventEnqueuedUtcTime`, even if the query itself needs no time.
    pub fn stamp_by_arrival(&mut self) {
        self.stamps_by_arrival = true;
    }

    /// Leaves out an event that failed an earlier run after waiting, as its [`EventOrigin`](crate::EventOrigin) gave
    /// it. A `part` of 0 stands for the whole query. This setting is not saved.
    ///
    /// Outputs that read fewer or other inputs than `part` may have had the event's rows already, and so keep them.
    pub fn skip(&mut self, input: usize, position: u64, part: u64) {
        let pipelines = self.plan.0.pipelines.iter().map(|it| it.inputs);
        let no_earlier = pipelines.filter(|inputs| inputs & part == part);
        self.workspace
            .skipped
            .extend(no_earlier.map(|inputs| (input, position, inputs)));
    }

    /// The fields that the query reads and no event has had so far. They are not saved.
    pub fn missing_fields(&self) -> impl Iterator<Item = &MissingField> {
        self.missing.report()
    }

    /// Goes on from what [`Run::missing_fields`] gave before a restore.
    pub fn resume_missing_fields(&mut self, earlier: &[MissingField]) {
        self.missing.resume(earlier);
    }

    /// Takes one event, after advancing the clock to its arrival. Panics if the plan has no such input.
    #[inline(always)]
    pub fn push(&mut self, event: Event, sink: Sink) -> Result<Outcome, RunError> {
        to_the_end(self.push_in(event, &mut Endless(sink)))
    }

    /// The timestamp that the last [`Run::push`] gave its event, if it accepted it.
    pub fn last_stamp(&self) -> Timestamp {
        Timestamp::from_ticks(self.last_stamp)
    }

    /// Decodes the event and gives it its timestamp. If that has a fault, it sets the outcome.
    #[inline(always)]
    fn admit(&mut self, event: &Event, row: &mut [Value]) -> Result<i64, String> {
        let (input, graph, progress) = (event.input, &*self.plan.0, &mut self.progress);
        if graph.is_first_release {
            upgrade::check_integers(event.json)?;
        }
        let decoder = &mut self.decoders[input];
        let times = decoder.decode(&graph.streams[input], event, row)?;
        self.missing.observe(event, row);
        let (mut time, arrival) = match times {
            Times {
                stated: Some(stated),
                arrival,
            } => (stated, arrival),
            Times {
                arrival: Some(arrival),
                ..
            } if graph.uses_time || event.arrival.is_some() || self.stamps_by_arrival => {
                (arrival, None)
            }
            _ if graph.uses_time => {
                return Err(format!(
                    "the event has no time: give it an {ARRIVAL_FIELD} field, or add TIMESTAMP BY to the query"
                ));
            }
            _ => (progress.main.newest[input].max(0), None),
        };
        let newest = match self.has_substreams {
            true => progress.substreams.newest(&decoder.key, input),
            false => progress.main.newest[input],
        };
        if let Some(outcome) =
            (self.tolerances).judge(&mut time, arrival, newest, &mut progress.counters)
        {
            self.outcome = outcome;
        }
        if time < progress.floors[input] && !self.is_dropping() {
            return Err("the event has no arrival time, and the clock or the end of its input has passed it".into());
        }
        Ok(time)
    }

    /// Says that every event that arrived before `clock` has been pushed, and that none will be stamped earlier.
    pub fn tick(&mut self, clock: Timestamp, sink: Sink) -> Result<(), RunError> {
        to_the_end(self.tick_in(clock, &mut Endless(sink)))
    }

    /// How far an input's watermark trails the clock when it is idle.
    fn lateness(&self, input: usize) -> i64 {
        if self.plan.0.inputs[input].has_timestamp_by {
            self.tolerances.late
        } else {
            0
        }
    }

    /// The clock time from which a tick may release a row; none if nothing is held back.
    pub fn next_tick(&self) -> Option<Timestamp> {
        let (graph, main) = (&*self.plan.0, &self.progress.main);
        let for_pipelines =
            main.pipelines
                .iter()
                .zip(&graph.pipelines)
                .filter_map(|(pipeline, plan)| {
                    let due = Some(pipeline.due(graph, plan)).filter(|due| *due < NEVER)?;
                    let behind = members(plan.inputs)
                        .filter(|&input| main.watermark(input, self.horizon()) <= due);
                    behind.map(|input| due + self.lateness(input)).max()
                });
        let for_substreams = self
            .progress
            .substreams
            .due()
            .map(|due| due + self.tolerances.late);
        for_pipelines
            .chain(for_substreams)
            .min()
            .map(|clock| Timestamp::from_ticks(clock + 1))
    }

    fn horizon(&self) -> Horizon<'_> {
        Horizon {
            floors: &self.progress.floors,
            out_of_order: self.tolerances.out_of_order,
        }
    }

    /// No future row is stamped before this. None until every input has had an event or a tick.
    pub fn watermark(&self) -> Option<Timestamp> {
        let of_input = |input: usize| match self.has_substreams {
            true => self.progress.floors[input],
            false => self.progress.main.watermark(input, self.horizon()),
        };
        (0..self.progress.floors.len())
            .map(of_input)
            .min()
            .filter(|mark| *mark > BEGINNING)
            .map(Timestamp::from_ticks)
    }

    /// For files: the unfinished input that is furthest behind. Reading it next keeps the fewest events waiting.
    #[inline]
    pub fn input_to_read(&self) -> Option<usize> {
        let open =
            (0..self.progress.floors.len()).filter(|&input| self.progress.floors[input] < NEVER);
        open.min_by_key(|&input| self.progress.main.newest[input])
    }

    /// For files: says that this input has no more events.
    pub fn finish_input(&mut self, input: usize, sink: Sink) -> Result<(), RunError> {
        to_the_end(self.end_inputs(input..input + 1, &mut Endless(sink)))
    }

    /// For files: ends every input, which closes all windows and settles all joins.
    pub fn finish(&mut self, sink: Sink) -> Result<(), RunError> {
        to_the_end(self.finish_in(&mut Endless(sink)))
    }

    #[inline]
    fn check_alive(&self) -> Result<(), Box<RunError>> {
        self.failure
            .as_ref()
            .map_or(Ok(()), |failure| Err(failure.clone()))
    }
}

/// A slice that is never over.
struct Endless<'a>(Sink<'a>);

impl Slice for Endless<'_> {
    #[inline]
    fn take(&mut self, row: Row) {
        (self.0)(row);
    }

    #[inline]
    fn is_over(&mut self) -> bool {
        false
    }
}

#[inline(always)]
fn to_the_end<T>(outcome: Poll<T>) -> T {
    match outcome {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("a call pauses only when its slice is over"),
    }
}
