//! Tumbling, hopping and sliding windows. Each covers (start, end] and gives its groups in key order.

use super::aggregate::Aggregate;
use super::groups::Groups;
use super::pause::take_turns;
use super::{Emit, Place, moving::Moving, start_row};
use crate::error::Result;
use crate::eval::{Expr, Frame, eval_key};
use crate::key::{Key, KeyMap, entry};
use crate::time::round_up;
use crate::value::Value;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;

/// What a window computes. Its rows hold the window's id, the keys and then the aggregates.
#[derive(Clone, Debug)]
pub(crate) struct Grouping {
    pub id: Value,
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
}

impl Grouping {
    pub(super) fn start_row(&self, key: &Key, scratch: &mut Vec<Value>) {
        start_row(scratch, [&self.id].into_iter().chain(key.values()));
    }

    fn emit_moving(
        &self,
        (key, moving): (&Key, &Moving),
        end: i64,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        self.start_row(key, scratch);
        moving.results(&self.aggregates, scratch)?;
        emit.emit(Frame::new(end, scratch))
    }
}

/// The instants at which windows end. A snapshot window is a tumbling one with a step of one tick.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub step: i64,
    pub offset: i64,
}

impl Grid {
    fn first_end_from(self, time: i64) -> i64 {
        round_up(time - self.offset, self.step) + self.offset
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TumblingState {
    end: i64,
    groups: Groups,
}

impl TumblingState {
    pub fn push(
        &mut self,
        grouping: &Grouping,
        grid: Grid,
        frame: Frame,
        scratch: &mut Vec<Value>,
    ) -> Result {
        if self.groups.is_empty() {
            self.end = grid.first_end_from(frame.time);
        }
        self.groups.add(grouping, frame, scratch)
    }

    #[inline]
    pub fn due(&self) -> Option<i64> {
        (!self.groups.is_empty()).then_some(self.end)
    }

    pub fn fire(&mut self, grouping: &Grouping, scratch: &mut Vec<Value>, emit: Emit) -> Result {
        self.groups.flush(grouping, self.end, scratch, emit)
    }
}

#[derive(Debug)]
pub(crate) struct Hopping {
    pub size: i64,
    pub grid: Grid,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct HoppingState {
    next_end: i64,
    groups: KeyMap<Moving>,
}

impl HoppingState {
    pub fn push(
        &mut self,
        grouping: &Grouping,
        hopping: &Hopping,
        frame: Frame,
        scratch: &mut Vec<Value>,
    ) -> Result {
        if self.groups.is_empty() {
            self.next_end = hopping.grid.first_end_from(frame.time);
        }
        let expiry = hopping.grid.first_end_from(frame.time + hopping.size);
        // With a hop longer than the size, some rows fall between windows.
        if expiry > self.next_end {
            let key = eval_key(&grouping.keys, frame, scratch)?;
            let moving = entry(&mut self.groups, key, || Moving::new(&grouping.aggregates));
            moving.add(&grouping.aggregates, frame, expiry)?;
        }
        Ok(())
    }

    #[inline]
    pub fn due(&self) -> Option<i64> {
        (!self.groups.is_empty()).then_some(self.next_end)
    }

    pub fn fire(
        &mut self,
        grouping: &Grouping,
        hopping: &Hopping,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        self.groups.sort_keys();
        self.emit_groups(grouping, hopping, 0..self.groups.len(), scratch, emit)
    }

    pub(super) fn emit_groups(
        &mut self,
        grouping: &Grouping,
        hopping: &Hopping,
        mut left: Range<usize>,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let mut groups = self.groups.as_slice()[left.clone()].iter();
        let is_paused = take_turns(&mut groups, emit, |group, emit| {
            grouping.emit_moving(group, self.next_end, scratch, emit)
        })?;
        if is_paused {
            left.start = left.end - groups.len();
            emit.pause(Frame::new(self.next_end, &[]), Place::Hopping(left));
            return Ok(());
        }
        self.next_end += hopping.grid.step;
        self.groups.retain(|_, moving| {
            moving.evict(&grouping.aggregates, self.next_end);
            !moving.is_empty()
        });
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SlidingState {
    groups: KeyMap<Moving>,
    /// When rows leave which group, in order. Those that have just entered are at the back.
    exits: VecDeque<(i64, Key)>,
    /// The time of rows that have entered and are not yet reported.
    entered: Option<i64>,
}

impl SlidingState {
    pub fn push(
        &mut self,
        grouping: &Grouping,
        size: i64,
        frame: Frame,
        scratch: &mut Vec<Value>,
    ) -> Result {
        let key = eval_key(&grouping.keys, frame, scratch)?;
        let moving = entry(&mut self.groups, key, || Moving::new(&grouping.aggregates));
        if moving.add(&grouping.aggregates, frame, frame.time + size)? {
            self.exits.push_back((frame.time + size, Key::new(key)));
        }
        self.entered = Some(frame.time);
        Ok(())
    }

    #[inline]
    pub fn due(&self) -> Option<i64> {
        self.entered.or(self.exits.front().map(|(time, _)| *time))
    }

    pub fn fire(
        &mut self,
        grouping: &Grouping,
        size: i64,
        now: i64,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        self.entered = None;
        let exits = &self.exits;
        let leaving = exits.partition_point(|(time, _)| *time <= now);
        let entering = (0..exits.len())
            .rev()
            .take_while(|at| exits[*at].0 == now + size);
        let mut changed: Vec<usize> = (0..leaving).chain(entering).collect();
        changed.sort_by_key(|at| &exits[*at].1);
        changed.dedup_by_key(|at| &exits[*at].1);
        self.emit_changed(grouping, changed.into_iter(), now, scratch, emit)
    }

    pub(super) fn emit_changed(
        &mut self,
        grouping: &Grouping,
        mut left: std::vec::IntoIter<usize>,
        now: i64,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let is_paused = take_turns(&mut left, emit, |at, emit| {
            let key = &self.exits[at].1;
            let moving = &mut self.groups[key];
            moving.evict(&grouping.aggregates, now);
            if moving.is_empty() {
                self.groups.swap_remove(key);
                return Ok(());
            }
            grouping.emit_moving((key, moving), now, scratch, emit)
        })?;
        if is_paused {
            emit.pause(Frame::new(now, &[]), Place::Sliding(left));
        } else {
            while self.exits.pop_front_if(|(time, _)| *time <= now).is_some() {}
        }
        Ok(())
    }
}
