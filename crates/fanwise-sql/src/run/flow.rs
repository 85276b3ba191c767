//! Carries a row through the operators of a pipeline, depth first, and keeps the places of those that pause.

use super::pipeline::Stage;
use super::{Row, Slice};
use crate::error::Result;
use crate::eval::Frame;
use crate::ops::{Discard, Downstream, Emit, Operator, Place, State, expand::Table};
use crate::plan::{Graph, PipelinePlan};
use crate::time::Timestamp;
use crate::value::Value;

/// An operator that has paused, and the row that it was at.
pub(super) struct Paused {
    node: usize,
    time: i64,
    values: Vec<Value>,
    place: Place,
}

/// With `IS_TRIAL` it changes no state and gives no row.
pub(super) struct Flow<'a, const IS_TRIAL: bool> {
    pub graph: &'a Graph,
    pub plan: &'a PipelinePlan,
    tables: &'a [Table],
    rows: &'a mut u64,
    slice: &'a mut dyn Slice,
    /// Innermost first.
    paused: Vec<Paused>,
}

/// The operators after `node`. The slices start at `node + 1`.
struct After<'f, 'a, const IS_TRIAL: bool> {
    flow: &'f mut Flow<'a, IS_TRIAL>,
    node: usize,
    states: &'f mut [State],
    scratch: &'f mut [Vec<Value>],
}

impl<'a, const IS_TRIAL: bool> Flow<'a, IS_TRIAL> {
    /// Also gives the operators' scratch rows.
    #[inline]
    pub fn on(stage: &'a mut Stage, plan: &'a PipelinePlan) -> (Self, &'a mut [Vec<Value>]) {
        let flow = Flow {
            graph: stage.graph,
            plan,
            tables: &stage.workspace.tables,
            rows: stage.rows,
            slice: &mut *stage.slice,
            paused: Vec::new(),
        };
        (flow, &mut stage.workspace.scratch)
    }

    #[inline(always)]
    pub fn has_paused(&self) -> bool {
        !self.paused.is_empty()
    }

    /// What [`Flow::resume`] has to finish, innermost last.
    pub fn take_paused(&mut self) -> Vec<Paused> {
        self.paused.drain(..).rev().collect()
    }

    /// Splits off the state and scratch row of `node`. The slices start at `node`.
    #[inline(always)]
    fn at<'f>(
        &'f mut self,
        node: usize,
        states: &'f mut [State],
        scratch: &'f mut [Vec<Value>],
    ) -> (&'f mut State, &'f mut Vec<Value>, After<'f, 'a, IS_TRIAL>) {
        let ((state, states), (own, scratch)) = (states.split_at_mut(1), scratch.split_at_mut(1));
        let after = After {
            flow: self,
            node,
            states,
            scratch,
        };
        (&mut state[0], &mut own[0], after)
    }

    /// Sends an event on from its input.
    #[inline(always)]
    pub fn enter(
        &mut self,
        input: usize,
        states: &mut [State],
        scratch: &mut [Vec<Value>],
        frame: Frame,
    ) -> Result {
        let Some(node) = self.graph.streams[input].node else {
            return Ok(());
        };
        let (_, _, mut after) = self.at(node, &mut states[node..], &mut scratch[node..]);
        after.forward(0, frame)
    }

    pub fn fire(
        &mut self,
        node: usize,
        now: i64,
        states: &mut [State],
        scratch: &mut [Vec<Value>],
    ) -> Result {
        let operator = &self.graph.nodes[node].operator;
        let (state, own, mut after) = self.at(node, &mut states[node..], &mut scratch[node..]);
        operator.fire(state, now, own, &mut after)
    }

    /// Goes on with the operators in `paused`, and leaves there those that are still not done.
    pub fn resume(
        &mut self,
        paused: &mut Vec<Paused>,
        states: &mut [State],
        scratch: &mut [Vec<Value>],
    ) -> Result {
        while let Some(next) = paused.pop() {
            let (node, frame) = (next.node, Frame::new(next.time, &next.values));
            let (operator, tables) = (&self.graph.nodes[node].operator, self.tables);
            let (state, own, mut after) = self.at(node, &mut states[node..], &mut scratch[node..]);
            match next.place {
                Place::Targets(served) => after.forward(served, frame)?,
                place => operator.resume(state, (place, frame), tables, own, &mut after)?,
            }
            if after.must_pause() {
                break;
            }
        }
        paused.extend(self.paused.drain(..).rev());
        Ok(())
    }

    fn deliver(&mut self, output: usize, frame: Frame) {
        let (names, values, arrival) = match (&self.graph.outputs[output].columns, frame.values) {
            (Some(names), values) => (&names[..], values, None),
            (None, [Value::Record(record)]) => (
                &record.names[..],
                &record.values[..],
                record.arrival.as_ref(),
            ),
            (None, _) => unreachable!("a SELECT with * gives one record"),
        };
        *self.rows += 1;
        self.slice.take(Row {
            output,
            timestamp: Timestamp::from_ticks(frame.time),
            names,
            values,
            arrival,
        });
    }
}

impl<const IS_TRIAL: bool> After<'_, '_, IS_TRIAL> {
    /// Gives a row to the node's targets, but for the first `served`.
    fn forward(&mut self, served: usize, frame: Frame) -> Result {
        let (graph, plan, tables) = (self.flow.graph, self.flow.plan, self.flow.tables);
        for (index, &(node, side)) in plan.targets[self.node].iter().enumerate().skip(served) {
            if index > served && self.must_pause() {
                self.pause(frame, Place::Targets(index));
                break;
            }
            let operator = &graph.nodes[node].operator;
            if let Operator::Output(output) = operator {
                if !IS_TRIAL {
                    self.flow.deliver(*output, frame);
                }
                continue;
            }
            let at = node - self.node - 1;
            let (states, scratch) = (&mut self.states[at..], &mut self.scratch[at..]);
            let (state, own, mut after) = self.flow.at(node, states, scratch);
            let (mut empty, mut discard) = (None, Discard);
            let (state, emit): (_, Emit) = match IS_TRIAL && !matches!(state, State::None) {
                true => (empty.insert(operator.initial_state()), &mut discard),
                false => (state, &mut after),
            };
            operator.push(state, (side, frame), tables, own, emit)?;
        }
        Ok(())
    }
}

impl<const IS_TRIAL: bool> Downstream for After<'_, '_, IS_TRIAL> {
    #[inline]
    fn emit(&mut self, frame: Frame) -> Result {
        self.forward(0, frame)
    }

    #[inline]
    fn must_pause(&mut self) -> bool {
        self.flow.has_paused() || self.flow.slice.is_over()
    }

    #[cold]
    fn pause(&mut self, frame: Frame, place: Place) {
        self.flow.paused.push(Paused {
            node: self.node,
            time: frame.time,
            values: frame.values.to_vec(),
            place,
        });
    }
}
