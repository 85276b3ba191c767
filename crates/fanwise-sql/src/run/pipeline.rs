//! Plays one pipeline's events and timers in their one fixed order, as far as the watermark allows.
//!
//! The order is by time. At one instant events come first, by input and then arrival; then timers, upstream first. It
//! does not depend on how the watermark got where it is, which is why ticks change no row.

use super::Slice;
use super::flow::{Flow, Paused};
use super::timeline::Played;
use crate::error::{EventOrigin, Problem, RunError};
use crate::eval::Frame;
use crate::ops::{State, expand::Table};
use crate::plan::{Graph, PipelinePlan};
use crate::time::{NEVER, Timestamp};
use crate::value::Value;
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::collections::{BTreeSet, BinaryHeap, binary_heap::PeekMut};
use std::task::Poll;

/// Rows kept for reuse, for each input.
const SPARE_ROWS: usize = 64;

/// An accepted event that waits for the watermark.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Waiting {
    pub time: i64,
    pub input: usize,
    pub sequence: u64,
    pub position: u64,
    pub row: Vec<Value>,
}

/// The earliest is the greatest, for the heap.
impl Ord for Waiting {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.time, other.input, other.sequence).cmp(&(self.time, self.input, self.sequence))
    }
}

impl PartialOrd for Waiting {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Waiting {
    fn eq(&self, other: &Self) -> bool {
        self.sequence == other.sequence
    }
}

impl Eq for Waiting {}

/// What a run needs besides its saved state.
pub(super) struct Workspace {
    pub tables: Vec<Table>,
    /// One row for each operator.
    pub scratch: Vec<Vec<Value>>,
    pub spare_rows: Vec<Vec<Vec<Value>>>,
    /// The input, position and pipeline (by its inputs) of each event that is not to be played.
    pub skipped: BTreeSet<(usize, u64, u64)>,
}

impl Workspace {
    pub fn recycle(&mut self, input: usize, row: Vec<Value>) {
        if self.spare_rows[input].len() < SPARE_ROWS {
            self.spare_rows[input].push(row);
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
    pub waiting: BinaryHeap<Waiting>,
    /// One for each operator.
    states: Vec<State>,
    #[serde(skip)]
    unfinished: Option<Box<(Step, Vec<Paused>)>>,
}

impl Pipeline {
    pub fn new(graph: &Graph) -> Self {
        Pipeline {
            waiting: BinaryHeap::new(),
            states: graph
                .nodes
                .iter()
                .map(|node| node.operator.initial_state())
                .collect(),
            unfinished: None,
        }
    }

    /// The first timer's time and operator.
    #[inline]
    fn next_timer(&self, graph: &Graph, plan: &PipelinePlan) -> (i64, usize) {
        let timers = plan
            .stateful
            .iter()
            .map(|&node| (graph.nodes[node].operator.due(&self.states[node]), node));
        timers.min().unwrap_or((NEVER, 0))
    }

    /// The time of the first event or timer.
    pub fn due(&self, graph: &Graph, plan: &PipelinePlan) -> i64 {
        self.next_timer(graph, plan)
            .0
            .min(self.waiting.peek().map_or(NEVER, |event| event.time))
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
            let ready = self
                .waiting
                .peek_mut()
                .filter(|next| next.time <= due && (next.time, next.input) <= limit);
            if ready.is_none() && due >= limit.0 {
                return Poll::Ready(Ok(()));
            }
            if std::mem::replace(&mut stage.has_stepped, true) && stage.slice.is_over() {
                return Poll::Pending;
            }
            let event = ready.map(PeekMut::pop);
            let step = Step {
                time: event.as_ref().map_or(due, |it| it.time),
                event: event.as_ref().map(|it| (it.input, it.position)),
                rows_before: *stage.rows,
            };
            let skipped = &stage.workspace.skipped;
            if (step.event).is_some_and(|(input, at)| skipped.contains(&(input, at, plan.inputs))) {
                continue;
            }
            let (mut flow, scratch) = Flow::<false>::on(stage, plan);
            let played = match &event {
                Some(event) => {
                    let frame = Frame::new(event.time, &event.row);
                    flow.enter(event.input, &mut self.states, scratch, frame)
                }
                None => flow.fire(node, due, &mut self.states, scratch),
            };
            played.map_err(|problem| step.failure(problem, graph, plan))?;
            let paused = flow.into_paused();
            if let Some(event) = event {
                stage.workspace.recycle(event.input, event.row);
            }
            if !paused.is_empty() {
                self.unfinished = Some(Box::new((step, paused)));
                return Poll::Pending;
            }
        }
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
        *paused = flow.into_paused();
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
