//! Pausing an operator among the many rows that one row or one timer can give.
//!
//! An operator that loops asks before each further turn whether it must pause. If so it leaves its [`Place`] and
//! returns, and so does each looping operator upstream. They are resumed innermost first, before any other row is
//! pushed, so a pause changes neither the rows nor their order.

use super::{expand, groups, join, pattern};
use crate::error::Result;
use crate::eval::Frame;
use crate::value::Value;
use std::ops::Range;

/// The operators that come after one.
pub(crate) trait Downstream {
    /// Passes a row on. After it, ask [`Downstream::must_pause`] before passing on another.
    fn emit(&mut self, frame: Frame) -> Result;

    fn must_pause(&mut self) -> bool;

    /// Has the operator resumed later, with the same frame.
    fn pause(&mut self, frame: Frame, place: Place);
}

pub(crate) type Emit<'a> = &'a mut dyn Downstream;

/// How far an operator had got.
pub(crate) enum Place {
    /// It had given the row to this many of the operators after it.
    Targets(usize),
    /// The array or record, and the index of the next element.
    Apply(Value, usize),
    Lookup(expand::Search),
    Join(join::Search),
    Match(pattern::Search),
    Groups(groups::Closed),
    /// The indexes of the groups that are left.
    Hopping(Range<usize>),
    /// For each group that is left, the index of one of its exits.
    Sliding(std::vec::IntoIter<usize>),
}

/// Takes a turn for each of `items` until it must pause. Says whether any are left.
#[inline]
pub(super) fn take_turns<I: ExactSizeIterator>(
    items: &mut I,
    emit: Emit,
    mut turn: impl FnMut(I::Item, Emit) -> Result,
) -> Result<bool> {
    while let Some(item) = items.next() {
        turn(item, emit)?;
        if items.len() > 0 && emit.must_pause() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Drops every row, and never pauses.
pub(crate) struct Discard;

impl Downstream for Discard {
    fn emit(&mut self, _: Frame) -> Result {
        Ok(())
    }

    fn must_pause(&mut self) -> bool {
        false
    }

    fn pause(&mut self, _: Frame, _: Place) {}
}
