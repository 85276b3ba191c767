//! Plays one pipeline's events and timers in their one fixed order, as far as the watermark allows.
//!
//! The order is by time. At one instant events come first, by input and then arrival; then timers, upstream first. It
//! does not depend on how the watermark got where it is, which is why ticks change no row.

use super::Slice;
use super::flow::{Flow, Paused};
use super::timeline::Played;
use super::waiting::{Waiting, WaitingEvents};
use crate::error::{EventOrigin, Problem, RunError};
use crate::eval::Frame;
use crate::ops::{State, expand::Table};
use crate::plan::{Graph, PipelinePlan};
use crate::time::{NEVER, Timestamp};
use crate::value::Value;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::task::{Poll, ready};

/// Rows kept for reuse, for each input. Events that are out of order are played in bursts, so more rows are kept while
/// that many of their size would take few bytes.
const SPARE_ROWS: usize = 64;
const SPARE_BYTES: usize = 64 << 10;

/// What a run needs besides its saved state.
pub(super) struct Workspace {
    pub tables: Vec<Table>,
    /// One row for each operator.
    pub scratch: Vec<Vec<Value>>,
    pub spare_rows: Vec<Vec<Box<[Value]>>>,
    /// The input, position and pipeline (by its inputs) of each event that is not to be played.
    pub skipped: BTreeSet<(usize, u64, u64)>,
}

impl Workspace {
    #[inline(always)]
    pub fn recycle(&mut self, event: &mut Waiting) {
        let spare = &mut self.spare_rows[event.input];
        let memory = || event.row.iter().map(Value::memory).sum::<usize>();
        if spare.len() < SPARE_ROWS || spare.len() * memory() < SPARE_BYTES {
            spare.push(std::mem::take(&mut event.row));
        }
    }
}

/// Everything that playing a pipeline touches outside the pipeline.
pub(super) struct Stage<'a> {
    pub graph: &'a Graph,
    pub workspace: &'a mut Workspace,
    pub rows: &'a mut u64,
    pub slice: &'a mut dyn Slice,
    /// A call takes one step at least, however short its slice.
    pub has_stepped: bool,
}

/// The playing of one event or one timer.
#[derive(Clone, Copy)]
struct Step {
    time: i64,
    /// The event's input and position.
    event: Option<(usize, u64)>,
    /// The run's count of rows when it began.
    rows_before: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Pipeline {
    pub waiting: WaitingEvents,
    /// One for each operator.
    states: Vec<State>,
    #[serde(skip)]
    unfinished: Option<Box<(Step, Vec<Paused>)>>,
}

impl Pipeline {
    pub fn new(graph: &Graph) -> Self {
        Pipeline {
            waiting: WaitingEvents::default(),
            states: graph
                .nodes
                .iter()
                .map(|node| node.operator.initial_state())
                .collect(),
            unfinished: None,
        }
    }

    /// The first timer's time and operator.
    #[inline(always)]
    fn next_timer(&self, graph: &Graph, plan: &PipelinePlan) -> (i64, usize) {
        let mut first = (NEVER, 0);
        for &node in &plan.stateful {
            let due = graph.nodes[node].operator.due(&self.states[node]);
            if due < first.0 {
                first = (due, node);
            }
        }
        first
    }

    /// The time of the first event or timer.
    pub fn due(&self, graph: &Graph, plan: &PipelinePlan) -> i64 {
        self.next_timer(graph, plan)
            .0
            .min(self.waiting.first().map_or(NEVER, |event| event.time))
    }

    pub fn expire(&mut self, graph: &Graph, plan: &PipelinePlan, now: i64) {
        plan.stateful.iter().for_each(|&node| {
            graph.nodes[node]
                .operator
                .expire(&mut self.states[node], now)
        });
    }

    /// `limit` is the watermark and the first input that is at it: no future event sorts before that pair.
    pub fn play(&mut self, plan: &PipelinePlan, limit: (i64, usize), stage: &mut Stage) -> Played {
        let graph = stage.graph;
        if let Some(unfinished) = self.unfinished.take() {
            let (step, mut paused) = *unfinished;
            stage.has_stepped = true;
            let (mut flow, scratch) = Flow::<false>::on(stage, plan);
            flow.resume(&mut paused, &mut self.states, scratch)
                .map_err(|problem| step.failure(problem, graph, plan))?;
            if !paused.is_empty() {
                self.unfinished = Some(Box::new((step, paused)));
                return Poll::Pending;
            }
        }
        loop {
            let (due, node) = self.next_timer(graph, plan);
            let is_ready = (self.waiting.first()).is_some_and(|next| next.is_ready(due, limit));
            if !is_ready && due >= limit.0 {
                return Poll::Ready(Ok(()));
            }
            if std::mem::replace(&mut stage.has_stepped, true) && stage.slice.is_over() {
                return Poll::Pending;
            }
            if is_ready && let Some(mut event) = self.waiting.pop() {
                ready!(self.play_event(plan, &mut event, stage))?;
                continue;
            }
            let step = Step {
                time: due,
                event: None,
                rows_before: *stage.rows,
            };
            let (mut flow, scratch) = Flow::<false>::on(stage, plan);
            let fired = flow.fire(node, due, &mut self.states, scratch);
            ready!(self.end_step(step, fired, &mut flow))?;
        }
    }

    /// Whether a new event is all that [`Pipeline::play`] would play, so that it need not wait. The watermark is then
    /// the event's own time, and no timer that the event sets can be earlier.
    #[inline(always)]
    pub fn is_only_step(
        &self,
        event: &Waiting,
        graph: &Graph,
        plan: &PipelinePlan,
        limit: (i64, usize),
    ) -> bool {
        event.time == limit.0
            && self.waiting.is_empty()
            && event.is_ready(self.next_timer(graph, plan).0, limit)
    }

    #[inline(always)]
    pub fn play_event(
        &mut self,
        plan: &PipelinePlan,
        event: &mut Waiting,
        stage: &mut Stage,
    ) -> Played {
        let Waiting {
            time,
            input,
            position,
            ..
        } = *event;
        let skipped = &stage.workspace.skipped;
        if !skipped.is_empty() && skipped.contains(&(input, position, plan.inputs)) {
            return Poll::Ready(Ok(()));
        }
        let step = Step {
            time,
            event: Some((input, position)),
            rows_before: *stage.rows,
        };
        let (mut flow, scratch) = Flow::<false>::on(stage, plan);
        let entered = flow.enter(
            input,
            &mut self.states,
            scratch,
            Frame::new(time, &event.row),
        );
        let played = self.end_step(step, entered, &mut flow);
        drop(flow);
        stage.workspace.recycle(event);
        played
    }

    #[inline(always)]
    fn end_step(
        &mut self,
        step: Step,
        outcome: Result<(), Problem>,
        flow: &mut Flow<false>,
    ) -> Played {
        outcome.map_err(|problem| step.failure(problem, flow.graph, flow.plan))?;
        if !flow.has_paused() {
            return Poll::Ready(Ok(()));
        }
        self.unfinished = Some(Box::new((step, flow.take_paused())));
        Poll::Pending
    }

    /// Computes what depends on an event alone, and changes nothing. With `paused`, it goes on from there.
    ///
    /// An operator with state gets an empty one, so that it evaluates its keys and arguments. What it would emit depends
    /// on other events, and is not followed.
    pub fn try_event(
        &mut self,
        plan: &PipelinePlan,
        event: &Waiting,
        paused: &mut Vec<Paused>,
        stage: &mut Stage,
    ) -> Result<(), Problem> {
        let (mut flow, scratch) = Flow::<true>::on(stage, plan);
        if !paused.is_empty() {
            return flow.resume(paused, &mut self.states, scratch);
        }
        let frame = Frame::new(event.time, &event.row);
        flow.enter(event.input, &mut self.states, scratch, frame)?;
        *paused = flow.take_paused();
        Ok(())
    }
}

impl Step {
    #[cold]
    fn failure(self, problem: Problem, graph: &Graph, plan: &PipelinePlan) -> Box<RunError> {
        // A pipeline that is played earlier may have given rows of the event, and a skip would cover it too.
        let mut earlier = (graph.pipelines.iter()).take_while(|it| it.inputs != plan.inputs);
        let is_first = !earlier.any(|it| it.inputs & plan.inputs == plan.inputs);
        let event = self.event.map(|(input, position)| EventOrigin {
            input: graph.inputs[input].name.clone(),
            position,
            part: Some(plan.inputs),
            rows_before: 0,
            as_waiting: is_first.then_some((plan.inputs, self.rows_before)),
        });
        Box::new(RunError {
            event: event.map(Box::new),
            timestamp: Some(Timestamp::from_ticks(self.time)),
            ..problem.into_run_error(&graph.query)
        })
    }
}
