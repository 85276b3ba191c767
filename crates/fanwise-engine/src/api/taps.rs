//! Copies of what a queue hands out, for those who watch it.
//!
//! A consumer can delete a message long before anyone peeks. So a message is either still in its queue, or was received,
//! and then a tap has it before its consumer does.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Weak};

use fanwise_model::Id;
use parking_lot::{Mutex, RwLock};

use crate::{Delivery, Encoded};

const COUNT_MAX: usize = 10_000;
const BYTES_MAX: usize = 8 << 20;

/// The latest deliveries that this process made from one queue. It records for as long as someone holds it.
#[derive(Default)]
pub struct Tap(Mutex<Recording>);

#[derive(Default)]
struct Recording {
    by_position: BTreeMap<u64, Delivery>,
    oldest_first: VecDeque<u64>,
    bytes: usize,
}

impl Tap {
    /// The first `limit` deliveries at these positions.
    pub fn read(&self, positions: Range<u64>, limit: usize) -> Vec<Delivery> {
        let recording = self.0.lock();
        let found = recording.by_position.range(positions.start..);
        let found = found.take_while(|(position, _)| **position < positions.end);
        found.take(limit).map(|(_, it)| it.clone()).collect()
    }
}

impl Recording {
    fn add(&mut self, mut delivery: Delivery) {
        let (position, size) = (delivery.entry.receipt.position, delivery.entry.size);
        // A tap has a limit of its own.
        delivery.memory = None;
        if self.by_position.insert(position, delivery).is_none() {
            self.oldest_first.push_back(position);
            self.bytes += size as usize;
        }
        while (self.oldest_first.len() > COUNT_MAX || self.bytes > BYTES_MAX)
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            let dropped = self.by_position.remove(&oldest);
            self.bytes -= dropped.map_or(0, |it| it.entry.size as usize);
        }
    }
}

#[derive(Default)]
pub(crate) struct Taps(RwLock<BTreeMap<Id, Weak<Tap>>>);

impl Taps {
    pub fn open(&self, queue: Id) -> Arc<Tap> {
        let mut taps = self.0.write();
        taps.retain(|_, tap| tap.strong_count() > 0);
        let tap = taps.get(&queue).and_then(Weak::upgrade).unwrap_or_default();
        taps.insert(queue, Arc::downgrade(&tap));
        tap
    }

    pub fn record(&self, queue: Id, deliveries: &[Encoded]) {
        let tap = self.0.read().get(&queue).and_then(Weak::upgrade);
        if let Some(tap) = tap {
            let mut recording = tap.0.lock();
            let decoded = deliveries.iter().filter_map(Encoded::decode);
            decoded.for_each(|it| recording.add(it));
        }
    }
}
