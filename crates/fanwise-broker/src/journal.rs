//! A write-ahead log of the changes to queue entries, with one record for each commit.
//!
//! Entries are otherwise stored in pages. A record is *folded* by writing the pages that it changed, and then deleted.
//! Most entries are deleted while they are still only in the journal, and never cost a page.

use std::collections::VecDeque;

use fanwise_model::Id;

use crate::layout::{Key, tag};
use crate::ops::OpWriter;
use crate::output::Commit;

/// Past either limit the oldest records are folded into pages. They bound start-up time.
const BYTES_MAX: usize = 8 << 20;
const RECORDS_MAX: usize = 2048;

/// A cluster's store gives a record a row of its own only if it outlives about twice this many commits.
pub const SHARD_RECORDS_MAX: usize = 512;

/// How many pages and records one commit folds at most, plus one for each page that it changed itself.
const FOLD_SLICE: usize = 128;

/// A page whose stored form lacks something that only the journal has.
#[derive(Clone, Copy)]
pub struct DirtyPage {
    pub queue: Id,
    pub backlog: Id,
    pub page: u64,
}

pub struct Journal {
    /// The number of the commit being filled.
    pub open: u64,
    pub ops: OpWriter,
    pub records_max: usize,
    /// The commit and size of each stored record, oldest first.
    records: VecDeque<(u64, usize)>,
    bytes: usize,
    /// With the commit that dirtied each, oldest first.
    dirty: VecDeque<(u64, DirtyPage)>,
    newly_dirty: usize,
}

impl Default for Journal {
    fn default() -> Self {
        Self {
            open: 1,
            ops: OpWriter::default(),
            records_max: RECORDS_MAX,
            records: VecDeque::new(),
            bytes: 0,
            dirty: VecDeque::new(),
            newly_dirty: 0,
        }
    }
}

impl Journal {
    pub fn note_dirty(&mut self, page: DirtyPage) {
        self.dirty.push_back((self.open, page));
        self.newly_dirty += 1;
    }

    /// Notes that the open commit has a stored record of this size.
    pub fn note_record(&mut self, size: usize) {
        self.records.push_back((self.open, size));
        self.bytes += size;
    }

    /// Writes the open commit's record and folds a slice of old ones, through `write_page`.
    pub fn seal(
        &mut self,
        commit: &mut Commit,
        mut write_page: impl FnMut(DirtyPage, &mut Commit),
    ) {
        if !self.ops.is_empty() {
            let record = self.ops.finish();
            self.note_record(record.len());
            commit.put(Key::new(tag::JOURNAL).number(self.open), record);
        }
        self.open += 1;
        for _ in 0..FOLD_SLICE + std::mem::take(&mut self.newly_dirty) {
            let is_over = self.bytes > BYTES_MAX || self.records.len() > self.records_max;
            let Some(&(oldest, size)) = self.records.front().filter(|_| is_over) else {
                break;
            };
            if let Some((_, page)) = self.dirty.pop_front_if(|(since, _)| *since <= oldest) {
                write_page(page, commit);
            } else {
                commit.delete(Key::new(tag::JOURNAL).number(oldest));
                self.records.pop_front();
                self.bytes -= size;
            }
        }
    }
}
