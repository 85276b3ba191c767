//! The operators, each split into what the plan fixes and what a run saves.
//!
//! Rows reach an operator in timestamp order. An operator that holds rows back names the time they are due, and is
//! fired for that time once every row up to and including it has been pushed.

pub(crate) mod aggregate;
pub(crate) mod analytic;
pub(crate) mod anomaly;
pub(crate) mod expand;
mod groups;
mod history;
pub(crate) mod join;
mod match_group;
mod moving;
mod partitions;
pub(crate) mod pattern;
mod pause;
pub(crate) mod session;
mod sum;
pub(crate) mod window;

use crate::error::Result;
use crate::eval::{Expr, Frame, eval_all};
use crate::time::NEVER;
use crate::value::Value;
use serde::{Deserialize, Serialize};

pub(crate) use pause::{Discard, Downstream, Emit, Place};

/// Which side of a join a row enters. Other operators have only a left.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Left,
    Right,
}

#[derive(Debug)]
pub(crate) enum Operator {
    /// An input, or the meeting point of a union.
    Pass,
    Filter(Expr),
    Project(Vec<Expr>),
    Apply(expand::Apply),
    Lookup(expand::Lookup),
    Tumbling(window::Grouping, window::Grid),
    Hopping(window::Grouping, window::Hopping),
    Sliding(window::Grouping, i64),
    Session(window::Grouping, session::Session),
    Join(join::Join),
    Analytic(analytic::Analytic),
    Match(pattern::Matcher),
    /// The run hands these rows to its sink.
    Output(usize),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum State {
    None,
    Tumbling(window::TumblingState),
    Hopping(window::HoppingState),
    Sliding(window::SlidingState),
    Session(session::SessionState),
    Join(Box<join::JoinState>),
    Analytic(Box<analytic::AnalyticState>),
    Match(pattern::MatchState),
}

impl Operator {
    pub fn initial_state(&self) -> State {
        match self {
            Self::Tumbling(..) => State::Tumbling(Default::default()),
            Self::Hopping(..) => State::Hopping(Default::default()),
            Self::Sliding(..) => State::Sliding(Default::default()),
            Self::Session(..) => State::Session(Default::default()),
            Self::Join(_) => State::Join(Default::default()),
            Self::Analytic(_) => State::Analytic(Default::default()),
            Self::Match(_) => State::Match(Default::default()),
            _ => State::None,
        }
    }

    /// `scratch` is this operator's own, for building rows without allocating.
    #[inline(always)]
    pub fn push(
        &self,
        state: &mut State,
        (side, frame): (Side, Frame),
        tables: &[expand::Table],
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        match (self, state) {
            (Self::Pass, _) => emit.emit(frame),
            (Self::Filter(condition), _) => {
                if condition.holds(frame)? {
                    emit.emit(frame)
                } else {
                    Ok(())
                }
            }
            (Self::Project(columns), _) => {
                eval_all(columns, frame, scratch)?;
                emit.emit(Frame::new(frame.time, scratch))
            }
            (Self::Apply(apply), _) => apply.push(frame, scratch, emit),
            (Self::Lookup(lookup), _) => lookup.push(&tables[lookup.table], frame, scratch, emit),
            (Self::Tumbling(grouping, grid), State::Tumbling(state)) => {
                state.push(grouping, *grid, frame, scratch)
            }
            (Self::Hopping(grouping, hopping), State::Hopping(state)) => {
                state.push(grouping, hopping, frame, scratch)
            }
            (Self::Sliding(grouping, size), State::Sliding(state)) => {
                state.push(grouping, *size, frame, scratch)
            }
            (Self::Session(grouping, session), State::Session(state)) => {
                state.push(grouping, session, frame, scratch)
            }
            (Self::Join(join), State::Join(state)) => state.push(join, side, frame, scratch, emit),
            (Self::Analytic(analytic), State::Analytic(state)) => {
                analytic.push(state, frame, scratch, emit)
            }
            (Self::Match(matcher), State::Match(state)) => {
                matcher.push(state, frame, scratch, emit)
            }
            _ => unreachable!("an operator's state is made by the operator"),
        }
    }

    /// When the operator must next be fired.
    #[inline]
    pub fn due(&self, state: &State) -> i64 {
        let due = match (self, state) {
            (_, State::Tumbling(state)) => state.due(),
            (_, State::Hopping(state)) => state.due(),
            (_, State::Sliding(state)) => state.due(),
            (_, State::Session(state)) => state.due(),
            (Self::Join(join), State::Join(state)) => state.due(join),
            _ => None,
        };
        due.unwrap_or(NEVER)
    }

    /// Emits rows that are due at `now`.
    pub fn fire(
        &self,
        state: &mut State,
        now: i64,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        match (self, state) {
            (Self::Tumbling(grouping, _), State::Tumbling(state)) => {
                state.fire(grouping, scratch, emit)
            }
            (Self::Hopping(grouping, hopping), State::Hopping(state)) => {
                state.fire(grouping, hopping, scratch, emit)
            }
            (Self::Sliding(grouping, size), State::Sliding(state)) => {
                state.fire(grouping, *size, now, scratch, emit)
            }
            (Self::Session(grouping, session), State::Session(state)) => {
                state.fire(grouping, session, scratch, emit)
            }
            (Self::Join(join), State::Join(state)) => state.fire(join, now, scratch, emit),
            _ => unreachable!("only an operator that was due is fired"),
        }
    }

    /// Goes on with the push or the firing in which it paused.
    pub fn resume(
        &self,
        state: &mut State,
        (place, frame): (Place, Frame),
        tables: &[expand::Table],
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        match (self, state, place) {
            (Self::Apply(apply), _, Place::Apply(subject, next)) => {
                apply.expand(&subject, next, frame, scratch, emit)
            }
            (Self::Lookup(lookup), _, Place::Lookup(search)) => {
                lookup.search(&tables[lookup.table], search, frame, scratch, emit)
            }
            (Self::Join(join), State::Join(state), Place::Join(search)) => {
                state.search(join, search, frame, scratch, emit)
            }
            (Self::Match(matcher), State::Match(state), Place::Match(search)) => {
                matcher.resume(state, search, frame, scratch, emit)
            }
            (Self::Tumbling(grouping, _) | Self::Session(grouping, _), _, Place::Groups(left)) => {
                left.emit(grouping, frame.time, scratch, emit)
            }
            (Self::Hopping(grouping, hopping), State::Hopping(state), Place::Hopping(left)) => {
                state.emit_groups(grouping, hopping, left, scratch, emit)
            }
            (Self::Sliding(grouping, _), State::Sliding(state), Place::Sliding(left)) => {
                state.emit_changed(grouping, left, frame.time, scratch, emit)
            }
            _ => unreachable!("a place is left by the operator that paused"),
        }
    }

    /// Frees what no row at or after `now` can need. Pushing a row does the same, so this matters only when idle.
    pub fn expire(&self, state: &mut State, now: i64) {
        match (self, state) {
            (Self::Join(join), State::Join(state)) => state.expire(join, now),
            (Self::Analytic(analytic), State::Analytic(state)) => {
                state.expire(now, analytic.duration)
            }
            (Self::Match(matcher), State::Match(state)) => state.expire(now, matcher.duration),
            _ => {}
        }
    }
}

/// Replaces the contents of `scratch` with `values`, to be extended.
fn start_row<'a>(scratch: &mut Vec<Value>, values: impl IntoIterator<Item = &'a Value>) {
    let mut count = 0;
    for value in values {
        match scratch.get_mut(count) {
            Some(old) => old.clone_from(value),
            None => scratch.push(value.clone()),
        }
        count += 1;
    }
    scratch.truncate(count);
}

/// Makes `scratch` a copy of `values` and `more` slots after them, and gives those slots. They still hold what the last
/// row had there, since overwriting a value is quicker than dropping it.
#[inline(always)]
fn widen_row<'a>(scratch: &'a mut Vec<Value>, values: &[Value], more: usize) -> &'a mut [Value] {
    if scratch.len() != values.len() + more {
        scratch.resize(values.len() + more, Value::Null);
    }
    let (copy, added) = scratch.split_at_mut(values.len());
    copy.clone_from_slice(values);
    added
}
