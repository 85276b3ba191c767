//! Operators that turn one row into any number with the same timestamp: APPLY and reference joins.

use super::join::hash_keys;
use super::{Emit, start_row};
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
        start_row(scratch, frame.values);
        let mut emit_pair = |label: Value, value: &Value| {
            scratch.truncate(frame.values.len());
            scratch.extend([label, value.clone()]);
            emit(Frame::new(frame.time, scratch))
        };
        match &*self.subject.get(frame)? {
            Value::Array(items) if !self.over_record && !items.is_empty() => items
                .iter()
                .zip(0..)
                .try_for_each(|(item, index)| emit_pair(Value::BigInt(index), item)),
            Value::Record(record) if self.over_record && !record.names.is_empty() => record
                .fields()
                .try_for_each(|(name, value)| emit_pair(name.into(), value)),
            _ if self.outer => emit_pair(Value::Null, &Value::Null),
            _ => Ok(()),
        }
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
    fn with_hash(&self, hash: Option<u64>, width: usize) -> impl Iterator<Item = &[Value]> {
        let first = hash.and_then(|it| self.chains.get(&it)).map(|it| it.0);
        let next = |row: &u32| Some(self.next[*row as usize]).filter(|it| *it > 0);
        std::iter::successors(first, next)
            .map(move |row| &self.values[row as usize * width..][..width])
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.values[..])
            + size_of_val(&self.next[..])
            + self.chains.allocation_size()
            + self.heap_bytes
    }
}

fn heap_bytes(value: &Value) -> usize {
    let of_all =
        |values: &[Value]| size_of_val(values) + values.iter().map(heap_bytes).sum::<usize>();
    match value {
        Value::Text(text) if text.is_heap_allocated() => text.capacity(),
        Value::Array(items) => of_all(items),
        Value::Record(record) => size_of_val(&record.names[..]) + of_all(&record.values),
        _ => 0,
    }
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
            let first = table.values.len();
            table.values.extend_from_slice(row);
            table.heap_bytes += table.values[first..].iter().map(heap_bytes).sum::<usize>();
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
        let width = frame.values.len();
        let mut matched = false;
        start_row(scratch, frame.values);
        let hash = hash_keys(&self.left_keys, frame)?;
        for candidate in table.with_hash(hash, self.right_width) {
            scratch.extend_from_slice(candidate);
            if self.on.holds(Frame::new(frame.time, scratch))? {
                matched = true;
                emit(Frame::new(frame.time, scratch))?;
            }
            scratch.truncate(width);
        }
        if matched || !self.outer {
            return Ok(());
        }
        scratch.resize(width + self.right_width, Value::Null);
        emit(Frame::new(frame.time, scratch))
    }
}
