//! Operators that turn one row into any number with the same timestamp: APPLY and reference joins.

use super::join::hash_keys;
use super::pause::take_turns;
use super::{Emit, Place, widen_row};
use crate::error::Result;
use crate::eval::{Expr, Frame};
use crate::value::Value;
use hashbrown::HashMap;
use std::sync::Arc;

/// Appends an index and an element, or a name and a property.
#[derive(Debug)]
pub(crate) struct Apply {
    pub subject: Expr,
    pub over_record: bool,
    pub outer: bool,
}

impl Apply {
    pub fn push(&self, frame: Frame, scratch: &mut Vec<Value>, emit: Emit) -> Result {
        (self.subject).with(frame, |subject| {
            self.expand(subject, 0, frame, scratch, emit)
        })
    }

    /// Gives the rows for the elements of `subject` from `first` on.
    pub(super) fn expand(
        &self,
        subject: &Value,
        first: usize,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let (names, values) = match subject {
            Value::Array(items) if !self.over_record => (None, &items[..]),
            Value::Record(record) if self.over_record => (Some(&record.names), &record.values[..]),
            _ => (None, &[][..]),
        };
        let added = widen_row(scratch, frame.values, 2);
        if values.is_empty() && self.outer {
            added.fill(Value::Null);
            return emit.emit(Frame::new(frame.time, scratch));
        }
        let mut left = first..values.len();
        let is_paused = take_turns(&mut left, emit, |at, emit| {
            let added = &mut scratch[frame.values.len()..];
            match names {
                Some(names) => added[0].set_text(&names[at]),
                None => added[0].set_integer(at as i64),
            }
            added[1].clone_from(&values[at]);
            emit.emit(Frame::new(frame.time, scratch))
        })?;
        if is_paused {
            emit.pause(frame, Place::Apply(subject.clone(), left.start));
        }
        Ok(())
    }
}

/// Appends each matching row of a reference table.
#[derive(Debug)]
pub(crate) struct Lookup {
    pub reference: usize,
    /// Which of the run's tables indexes the reference by `right_keys`.
    pub table: usize,
    pub left_keys: Vec<Expr>,
    pub right_keys: Vec<Expr>,
    pub right_width: usize,
    pub on: Expr,
    pub outer: bool,
}

/// Runs share a table, since it can be large.
pub(crate) type Table = Arc<Rows>;

/// Reference rows, with those of equal hash linked in their order.
#[derive(Default)]
pub(crate) struct Rows {
    /// The rows' values, end to end.
    values: Vec<Value>,
    /// For each row, the next with its hash. No row leads to the first, so 0 ends a chain.
    next: Vec<u32>,
    /// The first and last row with each hash.
    chains: HashMap<u64, (u32, u32)>,
    /// What the values hold beyond their own size.
    heap_bytes: usize,
}

impl Rows {
    pub fn memory(&self) -> usize {
        size_of_val(&self.values[..])
            + size_of_val(&self.next[..])
            + self.chains.allocation_size()
            + self.heap_bytes
    }
}

/// A row's search among the reference rows with its hash.
pub(crate) struct Search {
    /// The next row to try.
    next: Option<u32>,
    matched: bool,
}

impl Lookup {
    pub fn insert(&self, table: &mut Rows, row: &[Value]) -> Result {
        if let Some(hash) = hash_keys(&self.right_keys, Frame::new(0, row))? {
            let number = table.next.len() as u32;
            let (_, last) = table.chains.entry(hash).or_insert((number, number));
            table.next.push(0);
            if *last != number {
                table.next[std::mem::replace(last, number) as usize] = number;
            }
            table.values.extend_from_slice(row);
            table.heap_bytes += row.iter().map(Value::memory).sum::<usize>() - size_of_val(row);
        }
        Ok(())
    }

    pub fn push(
        &self,
        table: &Table,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let chain = hash_keys(&self.left_keys, frame)?.and_then(|it| table.chains.get(&it));
        let search = Search {
            next: chain.map(|(first, _)| *first),
            matched: false,
        };
        self.search(table, search, frame, scratch, emit)
    }

    #[inline]
    pub(super) fn search(
        &self,
        table: &Table,
        mut search: Search,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let width = frame.values.len();
        widen_row(scratch, frame.values, self.right_width);
        while let Some(row) = search.next.map(|it| it as usize) {
            search.next = Some(table.next[row]).filter(|it| *it > 0);
            scratch[width..]
                .clone_from_slice(&table.values[row * self.right_width..][..self.right_width]);
            if self.on.holds(Frame::new(frame.time, scratch))? {
                search.matched = true;
                emit.emit(Frame::new(frame.time, scratch))?;
            }
            if search.next.is_some() && emit.must_pause() {
                emit.pause(frame, Place::Lookup(search));
                return Ok(());
            }
        }
        if search.matched || !self.outer {
            return Ok(());
        }
        scratch[width..].fill(Value::Null);
        emit.emit(Frame::new(frame.time, scratch))
    }
}
