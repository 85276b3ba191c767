//! Rewrites blocks without their finished messages, so that one lagging message does not keep its neighbours on disk.
//!
//! A block keeps its key, and each message its place, so no queue entry changes. The broker reads nothing itself: its
//! caller goes through [`Broker::blocks_to_compact`] in rounds, and hands each block's value to [`Broker::compact_block`].

use std::collections::BTreeMap;

use crate::Broker;
use crate::layout::{Key, locate, tag};
use crate::output::Commit;
use crate::records::{Records, RecordsWriter};

/// The mark that stores [`Candidates::stored_first`].
pub const FIRST_CANDIDATE_MARK: &str = "compaction/first";

/// The mark is raised only by this many blocks or more, which keeps it out of most commits.
const MARK_STEP: u64 = 4096;

const NEIGHBOURS: u64 = u16::BITS as u64;

/// A bit for each of some neighbouring blocks.
#[derive(Default)]
struct Flags {
    is_candidate: u16,
    /// Set if it has lost a message since the last round. It may be emptying by itself, and is left alone for a round.
    is_recent: u16,
}

/// The blocks that may hold finished messages.
#[derive(Default)]
pub struct Candidates {
    flags: BTreeMap<u64, Flags>,
    /// As of the last commit, no block below this is a candidate. A start takes all later ones for candidates.
    pub stored_first: u64,
}

impl Candidates {
    pub fn insert(&mut self, block: u64) {
        let flags = self.flags.entry(block / NEIGHBOURS).or_default();
        flags.is_candidate |= 1 << (block % NEIGHBOURS);
        flags.is_recent |= 1 << (block % NEIGHBOURS);
    }

    pub fn remove(&mut self, block: u64) {
        if let Some(flags) = self.flags.get_mut(&(block / NEIGHBOURS)) {
            flags.is_candidate &= !(1 << (block % NEIGHBOURS));
            if flags.is_candidate == 0 {
                self.flags.remove(&(block / NEIGHBOURS));
            }
        }
    }

    /// Keeps the stored mark at or below the first candidate. `open` is the next block to be written.
    pub fn seal(&mut self, open: u64, commit: &mut Commit) {
        let first = self.flags.keys().next().map_or(open, |it| it * NEIGHBOURS);
        if first < self.stored_first || first - self.stored_first >= MARK_STEP {
            self.stored_first = first;
            commit.put_packed(Key::new(tag::MARK).text(FIRST_CANDIDATE_MARK), &first);
        }
    }
}

impl Broker {
    /// One step of a round, which starts with a `cursor` of zero. Gives a few blocks or none, and `None` at the round's end.
    ///
    /// The store has these blocks once the open commit is synced.
    pub fn blocks_to_compact(&mut self, cursor: &mut u64) -> Option<Vec<u64>> {
        let (start, mut due) = (*cursor, Vec::new());
        for (at, flags) in self.out.blocks.candidates.flags.range_mut(start..).take(4) {
            let bits = flags.is_candidate & !std::mem::take(&mut flags.is_recent);
            let set = (0..NEIGHBOURS).filter(|bit| bits >> bit & 1 == 1);
            due.extend(set.map(|bit| at * NEIGHBOURS + bit));
            *cursor = at + 1;
        }
        (*cursor > start).then_some(due)
    }

    /// Rewrites a block if that saves a quarter of it. Returns the bytes written.
    ///
    /// `stored` is what the store had at any time since the block was named. Damage is left for a receive to report.
    pub fn compact_block(&mut self, block: u64, stored: &[u8]) -> usize {
        let (blocks, commit) = (&mut self.out.blocks, &mut self.out.commit);
        blocks.candidates.remove(block);
        let Some(records) = Records::parse(stored) else {
            return 0;
        };
        let mut kept = RecordsWriter::default();
        for number in blocks.uses.in_block(block) {
            let (_, place) = locate(number);
            if let Some(record) = records.get(place).filter(|_| place >= kept.count()) {
                kept.skip_to(place);
                kept.push(record);
            }
        }
        let (is_empty, value) = (kept.count() == 0, kept.finish());
        let size = value.len();
        if is_empty || 4 * size > 3 * stored.len() {
            return 0;
        }
        commit.blocks.push((block, None));
        commit.put(Key::block(block), value);
        size
    }
}
