//! The commit that is being filled.

use bytes::Bytes;
use fanwise_model::Time;
use serde::Serialize;

use crate::Timeline;
use crate::blocks::Blocks;
use crate::journal::Journal;
use crate::layout::Key;

/// A put, or without a value a delete. Of two writes to one key, the later wins.
#[derive(Debug)]
pub struct Write {
    pub key: Key,
    pub value: Option<Bytes>,
}

/// What must reach the store together.
#[derive(Debug, Default)]
pub struct Commit {
    pub writes: Vec<Write>,
    /// The blocks among those writes, by number, for a cache to follow. It should forget those without a value.
    pub blocks: Vec<(u64, Option<Bytes>)>,
    pub size: usize,
}

impl Commit {
    pub(crate) fn put(&mut self, key: Key, value: impl Into<Bytes>) {
        let value = value.into();
        self.size += value.len();
        self.writes.push(Write {
            key,
            value: Some(value),
        });
    }

    pub(crate) fn put_json(&mut self, key: Key, value: &impl Serialize) {
        self.put(
            key,
            serde_json::to_vec(value).expect("records have only string keys"),
        );
    }

    pub(crate) fn put_packed(&mut self, key: Key, value: &impl Serialize) {
        self.put(
            key,
            postcard::to_allocvec(value).expect("records have known lengths"),
        );
    }

    pub(crate) fn delete(&mut self, key: Key) {
        self.writes.push(Write { key, value: None });
    }
}

/// What a change to a queue's entries needs besides the queue.
#[derive(Default)]
pub(crate) struct Output {
    pub commit: Commit,
    pub journal: Journal,
    pub blocks: Blocks,
    pub timeline: Timeline,
}

impl Output {
    /// Puts a message in the open block, and gives its number.
    pub fn add(&mut self, now: Time, payload: &[u8]) -> u64 {
        let arrived = self.timeline.time_of_day(now);
        self.blocks.add(arrived, payload, &mut self.commit)
    }

    /// Notes that one entry or transfer no longer needs this message.
    pub fn release(&mut self, number: u64) {
        self.blocks.release(number, &mut self.commit);
    }
}
