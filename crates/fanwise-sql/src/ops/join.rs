//! Time-bounded joins of two streams. A joined row holds the left row, the right row and then their two timestamps.

use super::{Emit, Place, Side, start_row};
use crate::error::Result;
use crate::eval::{Expr, Frame};
use crate::key::stable_hash;
use crate::time::Timestamp;
use crate::value::Value;
use hashbrown::{HashMap, hash_map};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

#[derive(Debug)]
pub(crate) struct Join {
    pub left: Half,
    pub right: Half,
    pub bounds: Vec<TimeBound>,
    /// ON without its time bounds. It repeats the keys' equalities, so a hash need only narrow the search.
    pub on: Expr,
    pub outer: bool,
}

#[derive(Debug)]
pub(crate) struct Half {
    pub keys: Vec<Expr>,
    pub width: usize,
    /// How long after its timestamp a row can still find a partner.
    pub keep: i64,
}

/// The right timestamp minus that of a source on the left must lie in `least..=most`.
#[derive(Debug)]
pub(crate) struct TimeBound {
    /// The slot with that source's timestamp, if it is not the left row's own.
    pub anchor: Option<usize>,
    pub least: i64,
    pub most: i64,
}

/// None if a key is null, since that equals nothing.
#[inline]
pub(super) fn hash_keys(keys: &[Expr], frame: Frame) -> Result<Option<u64>> {
    let mut hash = 0;
    for key in keys {
        match key.with(frame, |value| {
            Ok((!value.is_null()).then(|| stable_hash(value, hash)))
        })? {
            Some(folded) => hash = folded,
            None => return Ok(None),
        }
    }
    Ok(Some(hash))
}

/// One side's rows in time order, with those of equal hash linked oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Buffer {
    rows: VecDeque<Held>,
    /// The rows' values, end to end.
    values: VecDeque<Value>,
    /// The number of the first of `rows`; numbers count all rows ever held.
    first: u64,
    /// The numbers of the oldest and newest row with each hash.
    chains: HashMap<u64, (u64, u64)>,
}

#[derive(Serialize, Deserialize)]
struct Held {
    time: i64,
    hash: Option<u64>,
    next: Option<u64>,
    matched: bool,
}

impl Buffer {
    fn push(&mut self, frame: Frame, hash: Option<u64>, matched: bool) {
        let number = self.first + self.rows.len() as u64;
        self.rows.push_back(Held {
            time: frame.time,
            hash,
            next: None,
            matched,
        });
        for value in frame.values {
            self.values.push_back(value.clone());
        }
        let Some(hash) = hash else { return };
        let (_, newest) = self.chains.entry(hash).or_insert((number, number));
        if *newest != number {
            self.rows[(*newest - self.first) as usize].next = Some(number);
            *newest = number;
        }
    }

    fn pop(&mut self, width: usize) {
        let Some(oldest) = self.rows.pop_front() else {
            return;
        };
        self.first += 1;
        (0..width).for_each(|_| drop(self.values.pop_front()));
        if let Some(hash_map::Entry::Occupied(mut chain)) =
            oldest.hash.map(|hash| self.chains.entry(hash))
        {
            match oldest.next {
                Some(next) => chain.get_mut().0 = next,
                None => drop(chain.remove()),
            }
        }
    }

    fn expire(&mut self, half: &Half, now: i64) {
        while self
            .rows
            .front()
            .is_some_and(|oldest| oldest.time + half.keep < now)
        {
            self.pop(half.width);
        }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct JoinState {
    left: Buffer,
    right: Buffer,
}

/// A row's search for its partners on the other side.
pub(crate) struct Search {
    side: Side,
    hash: Option<u64>,
    /// The number of the next row to try.
    next: Option<u64>,
    matched: bool,
}

impl JoinState {
    pub fn push(
        &mut self,
        join: &Join,
        side: Side,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        self.expire(join, frame.time);
        let (half, other) = match side {
            Side::Left => (&join.left, &self.right),
            Side::Right => (&join.right, &self.left),
        };
        let hash = hash_keys(&half.keys, frame)?;
        let chain = hash.and_then(|hash| other.chains.get(&hash));
        let search = Search {
            side,
            hash,
            next: chain.map(|(oldest, _)| *oldest),
            matched: false,
        };
        self.search(join, search, frame, scratch, emit)
    }

    #[inline]
    pub(super) fn search(
        &mut self,
        join: &Join,
        mut search: Search,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let (side, first) = (search.side, search.next);
        let (own, other, other_width) = match side {
            Side::Left => (&mut self.left, &mut self.right, join.right.width),
            Side::Right => (&mut self.right, &mut self.left, join.left.width),
        };
        while let Some(number) = search.next {
            if search.next != first && emit.must_pause() {
                emit.pause(frame, Place::Join(search));
                return Ok(());
            }
            let index = (number - other.first) as usize;
            let (held, start) = (&mut other.rows[index], index * other_width);
            search.next = held.next;
            let held_values = other.values.range(start..start + other_width);
            let times = if side == Side::Left {
                [frame.time, held.time]
            } else {
                [held.time, frame.time]
            };
            let left_value = |slot: usize| {
                if side == Side::Left {
                    &frame.values[slot]
                } else {
                    &other.values[start + slot]
                }
            };
            if !join
                .bounds
                .iter()
                .all(|bound| bound.holds(times, left_value))
            {
                continue;
            }
            match side {
                Side::Left => start_row(scratch, frame.values.iter().chain(held_values)),
                Side::Right => start_row(scratch, held_values.chain(frame.values)),
            }
            scratch.extend(times.map(datetime));
            if join.on.holds(Frame::new(frame.time, scratch))? {
                (search.matched, held.matched) = (true, true);
                emit.emit(Frame::new(frame.time, scratch))?;
            }
        }
        own.push(frame, search.hash, search.matched);
        Ok(())
    }

    /// An outer join settles its oldest left row when no partner can come any more.
    pub fn due(&self, join: &Join) -> Option<i64> {
        self.left
            .rows
            .front()
            .filter(|_| join.outer)
            .map(|oldest| oldest.time + join.left.keep)
    }

    pub fn fire(&mut self, join: &Join, now: i64, scratch: &mut Vec<Value>, emit: Emit) -> Result {
        if let Some(unmatched) = self.left.rows.front().filter(|oldest| !oldest.matched) {
            start_row(scratch, self.left.values.range(..join.left.width));
            scratch.resize(join.left.width + join.right.width, Value::Null);
            scratch.extend([datetime(unmatched.time), Value::Null]);
            emit.emit(Frame::new(now, scratch))?;
        }
        self.left.pop(join.left.width);
        Ok(())
    }

    pub fn expire(&mut self, join: &Join, now: i64) {
        if !join.outer {
            self.left.expire(&join.left, now);
        }
        self.right.expire(&join.right, now);
    }
}

impl TimeBound {
    fn holds<'a>(&self, [left, right]: [i64; 2], left_value: impl Fn(usize) -> &'a Value) -> bool {
        let anchor = self.anchor.map_or(Some(left), |slot| {
            left_value(slot).instant().map(Timestamp::ticks)
        });
        anchor.is_some_and(|anchor| (self.least..=self.most).contains(&(right - anchor)))
    }
}

fn datetime(ticks: i64) -> Value {
    Value::DateTime(Timestamp::from_ticks(ticks))
}
