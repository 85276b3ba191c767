//! The groups of a window whose values all leave at once: a tumbling window or a session.

use super::aggregate::{Aggregate, Partial};
use super::pause::take_turns;
use super::window::Grouping;
use super::{Emit, Place};
use crate::error::Result;
use crate::eval::{Frame, eval_key};
use crate::key::{Key, KeyMap, entry};
use crate::value::{PREFETCHED, Value, prefetch};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::mem::take;
use std::ops::Range;

#[derive(Default)]
pub(super) struct Groups {
    /// Where each group's partials start.
    starts: KeyMap<usize>,
    /// One for each group and aggregate, end to end, so that a group takes no allocation.
    partials: Vec<Partial>,
    /// How many groups the last window had. The next makes room for as many at once.
    expected: usize,
}

/// The groups of a window that has ended, and have yet to give their rows.
pub(crate) struct Closed {
    /// In key order.
    starts: Vec<(Key, usize)>,
    partials: Vec<Partial>,
    /// Indexes into `starts`.
    left: Range<usize>,
}

impl Groups {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.starts.is_empty()
    }

    pub fn add(&mut self, grouping: &Grouping, frame: Frame, scratch: &mut Vec<Value>) -> Result {
        let aggregates = &grouping.aggregates;
        let key = eval_key(&grouping.keys, frame, scratch)?;
        if self.is_empty() {
            let groups = self.expected.max(1);
            self.starts.reserve(groups);
            self.partials.reserve_exact(groups * aggregates.len());
        }
        let start = *entry(&mut self.starts, key, || {
            self.partials
                .extend(aggregates.iter().map(Aggregate::empty));
            self.partials.len() - aggregates.len()
        });
        for (aggregate, partial) in aggregates.iter().zip(&mut self.partials[start..]) {
            aggregate.add(frame, [partial])?;
        }
        Ok(())
    }

    pub fn flush(
        &mut self,
        grouping: &Grouping,
        end: i64,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        self.expected = self.starts.len();
        let mut starts = Vec::from_iter(take(&mut self.starts));
        starts.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let closed = Closed {
            left: 0..starts.len(),
            starts,
            partials: take(&mut self.partials),
        };
        closed.emit(grouping, end, scratch, emit)
    }
}

impl Closed {
    pub(super) fn emit(
        mut self,
        grouping: &Grouping,
        end: i64,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let partials = |start: usize| &self.partials[start..][..grouping.aggregates.len()];
        let is_paused = take_turns(&mut self.left, emit, |at, emit| {
            // Key order jumps about in memory.
            if at.is_multiple_of(PREFETCHED) {
                for (_, start) in self.starts[at..].iter().take(PREFETCHED) {
                    partials(*start).iter().for_each(prefetch);
                }
            }
            let (key, start) = &self.starts[at];
            grouping.start_row(key, scratch);
            for (aggregate, partial) in grouping.aggregates.iter().zip(partials(*start)) {
                scratch.push(aggregate.result(partial)?);
            }
            emit.emit(Frame::new(end, scratch))
        })?;
        if is_paused {
            emit.pause(Frame::new(end, &[]), Place::Groups(self));
        }
        Ok(())
    }
}

/// Saved as a map from each key to its partials.
impl Serialize for Groups {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let width = self.partials.len() / self.starts.len().max(1);
        let groups = self.starts.iter();
        serializer.collect_map(groups.map(|(key, &start)| (key, &self.partials[start..][..width])))
    }
}

impl<'de> Deserialize<'de> for Groups {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut groups = Groups::default();
        for (key, partials) in KeyMap::<Vec<Partial>>::deserialize(deserializer)? {
            groups.starts.insert(key, groups.partials.len());
            groups.partials.extend(partials);
        }
        Ok(groups)
    }
}
