//! Numbers messages, packs them into blocks, and deletes each block with its last entry.

mod compaction;
mod uses;

use fanwise_model::Time;

use self::compaction::Candidates;
pub use self::compaction::FIRST_CANDIDATE_MARK;
use self::uses::Freed;
pub use self::uses::Uses;
use crate::layout::{BLOCK_BYTES, Key, PLACE_BITS, locate};
use crate::output::Commit;
use crate::records::{Record, RecordsWriter};

#[derive(Default)]
pub struct Blocks {
    /// The number of the block being filled.
    pub open: u64,
    records: RecordsWriter,
    /// Not stored: a start counts the entries again.
    pub uses: Uses,
    pub candidates: Candidates,
}

impl Blocks {
    /// Gives the message its number. It is stored only if an entry then retains it.
    pub fn add(&mut self, arrived: Time, payload: &[u8], commit: &mut Commit) -> u64 {
        let is_full = self.records.count() == 1 << PLACE_BITS
            || self.records.size() + payload.len() > BLOCK_BYTES;
        if is_full {
            self.close(commit);
        }
        let number = self.open << PLACE_BITS | self.records.count() as u64;
        self.records.push(Record {
            number,
            arrived,
            payload,
        });
        number
    }

    pub fn is_filling(&self) -> bool {
        self.records.count() > 0
    }

    pub fn seal(&mut self, commit: &mut Commit) {
        self.close(commit);
        self.candidates.seal(self.open, commit);
    }

    fn close(&mut self, commit: &mut Commit) {
        if !self.is_filling() {
            return;
        }
        let used = self.uses.in_block(self.open).count();
        if used == 0 {
            self.records.clear();
        } else {
            if used < self.records.count() {
                self.candidates.insert(self.open);
            }
            let value = self.records.finish();
            commit.blocks.push((self.open, Some(value.clone())));
            commit.put(Key::block(self.open), value);
        }
        self.open += 1;
    }

    pub fn is_used(&self, block: u64) -> bool {
        self.uses.in_block(block).next().is_some()
    }

    /// Keeps a message stored until a matching [`Blocks::release`].
    pub fn retain(&mut self, number: u64) {
        self.uses.add(number);
    }

    /// Retains messages, given with their sizes, at a start. Nothing then shows whether a block also holds finished ones.
    pub fn restore(&mut self, messages: impl Iterator<Item = (u64, u32)>) {
        let (candidates, mut last) = (&mut self.candidates, None);
        self.uses.extend(messages.map(|(number, size)| {
            let (block, _) = locate(number);
            let may_share = block >= candidates.stored_first && (size as usize) < BLOCK_BYTES;
            if may_share && last.replace(block) != Some(block) {
                candidates.insert(block);
            }
            number
        }));
    }

    pub fn release(&mut self, number: u64, commit: &mut Commit) {
        let (block, _) = locate(number);
        match self.uses.remove(number) {
            Freed::Message if block != self.open => self.candidates.insert(block),
            Freed::Block if block != self.open => {
                self.candidates.remove(block);
                commit.blocks.push((block, None));
                commit.delete(Key::block(block));
            }
            _ => {}
        }
    }
}
