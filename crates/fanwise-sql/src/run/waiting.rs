//! The events that wait for a pipeline's watermark, in order of time, input and arrival.

use crate::limits::INPUTS;
use crate::value::Value;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::cmp::Ordering;
use std::collections::{BinaryHeap, VecDeque};

/// An accepted event that waits for the watermark.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Waiting {
    pub time: i64,
    pub input: usize,
    pub sequence: u64,
    pub position: u64,
    pub row: Vec<Value>,
}

impl Waiting {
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

/// Most events come in order, and only the others pay for a heap.
#[derive(Default)]
pub(super) struct WaitingEvents {
    in_order: VecDeque<Waiting>,
    /// Each is earlier than the last of `in_order`, which is therefore never empty before this is.
    others: BinaryHeap<Waiting>,
}

impl WaitingEvents {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.in_order.is_empty()
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Waiting> {
        self.in_order.iter().chain(&self.others)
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
        serializer.collect_seq(self.iter())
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
