//! The events that wait for a pipeline's watermark, in order of time, input and arrival.

use crate::limits::INPUTS;
use crate::time::MILLISECOND;
use crate::value::{Value, prefetch};
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeSeq};
use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

/// The span of time of one bucket of [`Stragglers`].
const BUCKET: i64 = 100 * MILLISECOND;

/// An accepted event that waits for the watermark.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Waiting {
    pub time: i64,
    pub input: usize,
    pub sequence: u64,
    pub position: u64,
    pub row: Box<[Value]>,
}

impl Waiting {
    /// Moves the event out, and leaves it without its row.
    #[inline(always)]
    pub fn take(&mut self) -> Waiting {
        Waiting {
            row: std::mem::take(&mut self.row),
            ..*self
        }
    }

    /// Whether it comes before a timer that is `due`, and before every event that is yet to come.
    #[inline(always)]
    pub fn is_ready(&self, due: i64, limit: (i64, usize)) -> bool {
        self.time <= due && (self.time, self.input) <= limit
    }

    /// The time, input and sequence as one number, which compares without a branch.
    #[inline(always)]
    fn rank(&self) -> i128 {
        let input = (self.input as u64) << (u64::BITS - INPUTS.ilog2());
        i128::from(self.time) << 64 | i128::from(input | self.sequence)
    }
}

const _: () = assert!(INPUTS.is_power_of_two());

/// The earliest is the greatest, for the heap.
impl Ord for Waiting {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        other.rank().cmp(&self.rank())
    }
}

impl PartialOrd for Waiting {
    #[inline]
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

/// Most events come in order, and only the others have to be sorted.
#[derive(Default)]
pub(super) struct WaitingEvents {
    in_order: VecDeque<Waiting>,
    /// Each is earlier than the last of `in_order`, which is therefore never empty before this is.
    others: Stragglers,
}

/// Events in buckets by time. Only the first bucket is a heap, which is thus small enough to stay in the processor's
/// cache.
#[derive(Default)]
struct Stragglers {
    /// The events up to the bucket `open`. It is empty only if `later` is.
    soon: BinaryHeap<Waiting>,
    open: i64,
    later: BTreeMap<i64, Vec<Waiting>>,
}

impl Stragglers {
    fn push(&mut self, event: Waiting) {
        let bucket = event.time.div_euclid(BUCKET);
        if self.soon.is_empty() {
            self.open = bucket;
        }
        match bucket <= self.open {
            true => self.soon.push(event),
            false => self.later.entry(bucket).or_default().push(event),
        }
    }

    #[inline]
    fn peek(&self) -> Option<&Waiting> {
        self.soon.peek()
    }

    fn pop(&mut self) -> Option<Waiting> {
        let first = self.soon.pop();
        if self.soon.is_empty()
            && let Some((bucket, events)) = self.later.pop_first()
        {
            events.iter().flat_map(|it| &it.row).for_each(prefetch);
            (self.open, self.soon) = (bucket, events.into());
        }
        first
    }
}

impl WaitingEvents {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Waiting> {
        let Stragglers { soon, later, .. } = &self.others;
        (self.in_order.iter().chain(soon)).chain(later.values().flatten())
    }

    #[inline]
    pub fn push(&mut self, event: Waiting) {
        match self.in_order.back().is_some_and(|last| *last < event) {
            true => self.others.push(event),
            false => self.in_order.push_back(event),
        }
    }

    #[inline]
    pub fn first(&self) -> Option<&Waiting> {
        self.in_order.front().max(self.others.peek())
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Waiting> {
        match self.others.peek() > self.in_order.front() {
            true => self.others.pop(),
            false => self.in_order.pop_front(),
        }
    }
}

/// Saved as a list, in any order.
impl Serialize for WaitingEvents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.iter().count()))?;
        self.iter().try_for_each(|it| list.serialize_element(it))?;
        list.end()
    }
}

impl<'de> Deserialize<'de> for WaitingEvents {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut events = WaitingEvents::default();
        for event in Vec::deserialize(deserializer)? {
            events.push(event);
        }
        Ok(events)
    }
}
