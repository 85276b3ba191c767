//! Reads the blocks that the next receives will need, so that a backlog beyond the cache drains without waiting for a
//! cluster's database.
//!
//! They are kept apart from the cache, which is full of the newest blocks then, and count against the memory for answers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use fanwise_account::{Holder, Reservation};
use fanwise_broker::layout::{BLOCK_BYTES, Key, locate};
use fanwise_model::{Entry, Id, Receive};
use fanwise_store::Table;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::Shard;
use crate::Result;

/// How many of a queue's next messages are looked at, and after how many received ones that is done again.
const WINDOW: usize = 1024;
const STEP: usize = WINDOW / 8;

/// What one statement reads at most, so that the reads of receives get their turn.
const READ_BYTES_MAX: u64 = 2 << 20;
const KEPT_BYTES_MAX: u64 = 64 << 20;
/// All shards together keep at most one part in this many of the memory for answers.
const BUDGET_PARTS: u64 = 4;

/// The blocks are let go once no receive has gone beyond the cache for this long.
const IDLE_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct ReadAhead {
    state: Mutex<State>,
    is_wanted: Notify,
}

#[derive(Default)]
struct State {
    /// A block is dropped with the older generation, unless it has been wanted again since.
    newer: Generation,
    older: Generation,
    /// The queues that are being received from beyond the cache, each with the size of its receives.
    queues: BTreeMap<Id, usize>,
    received: usize,
}

#[derive(Default)]
struct Generation {
    blocks: BTreeMap<u64, Bytes>,
    bytes: u64,
}

impl Generation {
    fn insert(&mut self, number: u64, block: Bytes) {
        self.bytes += block.len() as u64;
        self.blocks.insert(number, block);
    }

    fn remove(&mut self, number: u64) -> Option<Bytes> {
        let block = self.blocks.remove(&number)?;
        self.bytes -= block.len() as u64;
        Some(block)
    }
}

impl State {
    /// A block that has been compacted since still has every message that anyone asks for.
    fn get(&self, number: u64) -> Option<&Bytes> {
        let newer = self.newer.blocks.get(&number);
        newer.or_else(|| self.older.blocks.get(&number))
    }

    /// Moves a block to the newer generation, and says whether it is here.
    fn keep(&mut self, number: u64) -> bool {
        if let Some(block) = self.older.remove(number) {
            self.newer.insert(number, block);
        }
        self.newer.blocks.contains_key(&number)
    }

    fn bytes(&self) -> u64 {
        self.newer.bytes + self.older.bytes
    }
}

impl Shard {
    /// Those of these blocks that exist. The ones that were not read ahead take one read of the store.
    pub(super) async fn read_blocks(&self, mut numbers: Vec<u64>) -> Result<Vec<(u64, Bytes)>> {
        let mut blocks = Vec::with_capacity(numbers.len());
        {
            let state = self.0.read_ahead.state.lock();
            numbers.retain(|&number| {
                let kept = state.get(number);
                kept.map(|it| blocks.push((number, it.clone()))).is_none()
            });
        }
        blocks.extend(self.read_stored_blocks(numbers).await?);
        Ok(blocks)
    }

    /// Those of these blocks that the store has.
    pub(super) async fn read_stored_blocks(&self, numbers: Vec<u64>) -> Result<Vec<(u64, Bytes)>> {
        if numbers.is_empty() {
            return Ok(Vec::new());
        }
        let read = self.read_store(move |store| {
            let keys: Vec<_> = numbers.iter().map(|it| Key::block(*it)).collect();
            let keys: Vec<_> = keys.iter().map(Key::as_bytes).collect();
            let blocks = numbers
                .into_iter()
                .zip(store.get_many(Table::Bodies, &keys)?);
            Ok(blocks.filter_map(|(at, it)| Some((at, it?))).collect())
        });
        read.await
    }

    /// Call with what a receive has leased, before its bodies are read.
    pub(super) fn note_receive(&self, request: &Receive, entries: &[Entry]) {
        let first = entries.first().filter(|_| self.0.id.is_some());
        let first = first.map(|it| locate(it.number).0);
        let Some(block) = first.filter(|it| !self.0.cache.contains(*it)) else {
            return;
        };
        let state = &mut *self.0.read_ahead.state.lock();
        state.queues.insert(request.queue, request.max);
        state.received += entries.len();
        if state.received >= STEP || state.get(block).is_none() {
            self.0.read_ahead.is_wanted.notify_one();
        }
    }

    /// Runs until the engine stops.
    pub async fn read_ahead(&self) -> Result<()> {
        let ReadAhead { state, is_wanted } = &self.0.read_ahead;
        let holder = Holder::named("reading", "ahead");
        loop {
            is_wanted.notified().await;
            let mut memory = self.account().answers.charge(&holder, 0);
            loop {
                let queues = {
                    let state = &mut *state.lock();
                    state.received = 0;
                    std::mem::take(&mut state.queues)
                };
                for (queue, turn) in queues {
                    self.read_next(queue, turn, &holder, &mut memory).await?;
                }
                if timeout(IDLE_TIME, is_wanted.notified()).await.is_err() {
                    break;
                }
            }
            *state.lock() = State::default();
        }
    }

    async fn read_next(
        &self,
        queue: Id,
        turn: usize,
        holder: &Holder,
        memory: &mut Reservation,
    ) -> Result<()> {
        let budget = &self.account().answers;
        let of_others = budget.held_by(holder).saturating_sub(memory.amount());
        // Half of what the other shards leave, so that the first to want some does not take it all.
        let room =
            ((budget.limit() / BUDGET_PARTS).saturating_sub(of_others) / 2).min(KEPT_BYTES_MAX);
        let upcoming = self.lock()?.0.broker.upcoming(queue, turn, WINDOW);
        let mut wanted = BTreeSet::new();
        {
            let state = &mut *self.0.read_ahead.state.lock();
            if state.newer.bytes >= room / 2 || state.bytes() >= room {
                state.older = std::mem::take(&mut state.newer);
            }
            let (mut bytes, bytes_max) = (0, READ_BYTES_MAX.min(room / 4));
            for (message, size) in upcoming {
                let (block, _) = locate(message);
                if !state.keep(block) && !self.0.cache.contains(block) && bytes < bytes_max {
                    bytes +=
                        u64::from(wanted.insert(block)) * u64::from(size).max(BLOCK_BYTES as u64);
                }
            }
            if !memory.resize_if_room(state.bytes() + bytes) {
                // Answers need the memory more.
                *state = State::default();
                memory.set(0);
                return Ok(());
            }
        }
        let blocks = self.read_stored_blocks(Vec::from_iter(wanted)).await?;
        let state = &mut *self.0.read_ahead.state.lock();
        for (number, block) in blocks {
            state.newer.insert(number, block);
        }
        memory.set(state.bytes());
        Ok(())
    }
}
