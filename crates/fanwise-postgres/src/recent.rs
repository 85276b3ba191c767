//! A shard's recent commits: the rows of `fanwise.commits`, and their writes in memory. Nothing here does I/O.
//!
//! A commit is stored as a list of its writes. Once it is old it is *folded*: those of its writes that no later one has
//! replaced go to `fanwise.records`, and its rows are deleted. Most records are deleted before that, and never cost a row.
//!
//! A write is `kind:u8 key_length:u16 value_length:u32 key value`, little-endian.

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, RangeInclusive};

use bytes::{Buf, BufMut, Bytes};
use fanwise_engine::cluster::ShardId;
use fanwise_store::{Batch, Table};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// More than a shard's journal has records, so that those are deleted before they are folded.
const COMMITS_MAX: usize = 1280;
/// What the next owner has to read.
pub const STORED_BYTES_MAX: usize = 16 << 20;
/// What the map and the allocator add to a write.
const WRITE_BYTES: usize = 96;
/// A fold goes this part below the limits, so that few commits have one.
const SLACK: usize = 5;

/// The most that fits a page. PostgreSQL would cut a longer value into pieces a quarter of this size.
const ROW_BYTES: usize = 8000;
/// A value of this size goes straight to its record, rather than be written twice.
const LARGE_VALUE_BYTES: usize = 32 << 10;
/// In a commit of the first size, a value of the second is large too.
const LARGE_COMMIT_BYTES: (usize, usize) = (256 << 10, 1 << 10);

const DELETE: u8 = 0;
const PUT: u8 = 1;
/// The same transaction wrote this key's record, so earlier writes of it no longer count.
const IN_RECORDS: u8 = 2;

/// A key with its value, or without one if it is deleted.
pub type Write = (Vec<u8>, Option<Bytes>);

pub fn checksum(key: &[u8], value: &[u8]) -> i64 {
    xxh3_64_with_seed(value, xxh3_64(key)) as i64
}

/// A record's key in `fanwise.records`.
pub fn record_key(shard: ShardId, table: Table, key: &[u8]) -> Vec<u8> {
    [&[shard.0, table as u8], key].concat()
}

/// The ids that a shard's rows can have. The first is never used.
pub fn ids_of(shard: ShardId) -> RangeInclusive<i64> {
    i64::from(shard.0) << 56..=((i64::from(shard.0) + 1) << 56) - 1
}

/// How many bytes a shard's recent commits may take before the oldest are folded.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub stored: usize,
    /// In memory.
    pub held: usize,
}

/// A row of `fanwise.commits`.
pub struct CommitRow {
    pub id: i64,
    pub checksum: i64,
    pub content: Bytes,
}

/// What one commit does in the database.
pub struct Commit {
    pub shard: ShardId,
    /// The id of the shard's last row before it.
    pub follows: i64,
    /// At least one.
    pub rows: Vec<CommitRow>,
    /// The rows that it folds, if any.
    pub folded: RangeInclusive<i64>,
    /// The writes to `fanwise.records`, each key once.
    pub records: Vec<Write>,
    /// The writes that are only in its rows.
    logged: Vec<Write>,
}

impl Commit {
    pub fn bytes(&self) -> usize {
        self.row_bytes() + self.records.iter().map(size_of_write).sum::<usize>()
    }

    fn row_bytes(&self) -> usize {
        self.rows.iter().map(|it| it.content.len()).sum()
    }
}

fn size_of_write((key, value): &Write) -> usize {
    WRITE_BYTES + key.len() + value.as_ref().map_or(0, Bytes::len)
}

/// One commit that is not yet folded.
struct Unfolded {
    last_id: i64,
    stored_bytes: usize,
    /// Of its writes that no later one has replaced.
    held_bytes: usize,
}

pub struct Recent {
    shard: ShardId,
    /// Each key's latest write, with the last id of its commit.
    writes: BTreeMap<Vec<u8>, (i64, Option<Bytes>)>,
    /// Oldest first.
    commits: VecDeque<Unfolded>,
    first_id: i64,
    stored_bytes: usize,
    held_bytes: usize,
}

impl Recent {
    /// Reads a shard's rows, given in order, as one commit. `None` if one is damaged or missing.
    pub fn load(shard: ShardId, rows: &[CommitRow]) -> Option<Self> {
        let mut recent = Self {
            shard,
            writes: BTreeMap::new(),
            commits: VecDeque::new(),
            first_id: rows.first().map_or(ids_of(shard).start() + 1, |it| it.id),
            stored_bytes: 0,
            held_bytes: 0,
        };
        let mut content = Vec::with_capacity(rows.iter().map(|it| it.content.len()).sum());
        for (id, row) in (recent.first_id..).zip(rows) {
            (row.checksum == checksum(&id.to_be_bytes(), &row.content)).then_some(())?;
            content.extend_from_slice(&row.content);
        }
        let (mut rest, mut latest) = (&content[..], BTreeMap::new());
        while !rest.is_empty() {
            let kind = rest.try_get_u8().ok()?;
            let lengths = (rest.try_get_u16_le().ok()?, rest.try_get_u32_le().ok()?);
            let key = rest.split_off(..usize::from(lengths.0))?;
            let value = rest.split_off(..lengths.1 as usize)?;
            match kind {
                DELETE | PUT => latest.insert(key, (kind == PUT).then_some(value)),
                IN_RECORDS => latest.remove(key),
                _ => return None,
            };
        }
        if let Some(last) = rows.last() {
            let writes = latest.into_iter();
            let writes = writes.map(|(key, value)| (key.into(), value.map(Bytes::copy_from_slice)));
            recent.push(last.id, content.len(), writes);
        }
        Some(recent)
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// The key's latest write, unless that is in its record.
    pub fn get(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.writes.get(key).map(|(_, value)| value.clone())
    }

    /// The writes with `from <= key < to`, in order.
    pub fn range(&self, from: &[u8], to: &[u8]) -> Vec<Write> {
        let later = self
            .writes
            .range::<[u8], _>((Bound::Included(from), Bound::Unbounded));
        let within = later.take_while(|(key, _)| &key[..] < to);
        within
            .map(|(key, (_, value))| (key.clone(), value.clone()))
            .collect()
    }

    /// The commit that stores a batch. It folds old commits if there are too many, or they are out of bounds.
    pub fn plan(&self, batch: &Batch, bounds: Bounds) -> Commit {
        let large = match LARGE_COMMIT_BYTES {
            (commit, value) if batch.size_bytes() >= commit => value,
            _ => LARGE_VALUE_BYTES,
        };
        let goes_to_record = |key: &[u8], value: Option<&Bytes>| match value {
            Some(value) => value.len() >= large,
            // A body's room is given back at once, since a drained shard may make no further commit to fold it.
            None => key[1] == Table::Bodies as u8 && !self.writes.contains_key(key),
        };
        self.commit(batch, goes_to_record, self.last_to_fold(bounds))
    }

    /// The commit that stores a batch, and leaves everything in `fanwise.records`.
    pub fn plan_through(&self, batch: &Batch) -> Commit {
        self.commit(batch, |_, _| true, self.last_id())
    }

    fn last_id(&self) -> i64 {
        let last = self.commits.back();
        last.map_or(self.first_id - 1, |it| it.last_id)
    }

    /// Below the first id if there is nothing to fold.
    fn last_to_fold(&self, bounds: Bounds) -> i64 {
        let mut sizes = [self.commits.len(), self.stored_bytes, self.held_bytes];
        let limits = [COMMITS_MAX, bounds.stored, bounds.held];
        let exceed =
            |sizes: [usize; 3], limits| sizes.iter().zip(limits).any(|(it, max)| *it > max);
        let mut last = self.first_id - 1;
        if exceed(sizes, limits) {
            for oldest in &self.commits {
                last = oldest.last_id;
                let [count, stored, held] = sizes;
                sizes = [
                    count - 1,
                    stored - oldest.stored_bytes,
                    held - oldest.held_bytes,
                ];
                if !exceed(sizes, limits.map(|it| it - it / SLACK)) {
                    break;
                }
            }
        }
        last
    }

    fn commit(
        &self,
        batch: &Batch,
        goes_to_record: impl Fn(&[u8], Option<&Bytes>) -> bool,
        last_folded: i64,
    ) -> Commit {
        let keyed = batch
            .ops()
            .map(|op| (record_key(self.shard, op.table, op.key), op.value));
        let latest: BTreeMap<_, _> = keyed.collect();
        let (mut records, mut logged, mut content) = (Vec::new(), Vec::new(), Vec::new());
        if last_folded >= self.first_id {
            let old = self.writes.iter().filter(|(_, (id, _))| *id <= last_folded);
            let kept = old.filter(|(key, _)| !latest.contains_key(*key));
            records.extend(kept.map(|(key, (_, value))| (key.clone(), value.clone())));
        }
        for (key, value) in latest {
            if !goes_to_record(&key, value) {
                let kind = value.map_or(DELETE, |_| PUT);
                encode(&mut content, kind, &key, value.map_or(&[], |it| it));
                logged.push((key, value.cloned()));
                continue;
            }
            // Also if memory has no write of it, since a row may still have one that was replaced.
            if last_folded < self.last_id() {
                encode(&mut content, IN_RECORDS, &key, &[]);
            }
            records.push((key, value.cloned()));
        }
        let (mut content, mut rows) = (Bytes::from(content), Vec::new());
        for id in self.last_id() + 1.. {
            let part = content.split_to(content.len().min(ROW_BYTES));
            rows.push(CommitRow {
                id,
                checksum: checksum(&id.to_be_bytes(), &part),
                content: part,
            });
            if content.is_empty() {
                break;
            }
        }
        Commit {
            shard: self.shard,
            follows: self.last_id(),
            rows,
            folded: self.first_id..=last_folded,
            records,
            logged,
        }
    }

    /// Follows the commit that was planned last, once it is stored.
    pub fn apply(&mut self, commit: &Commit) {
        commit.records.iter().for_each(|(key, _)| self.forget(key));
        commit.logged.iter().for_each(|(key, _)| self.forget(key));
        self.first_id = commit.folded.end() + 1;
        while let Some(folded) = self.commits.pop_front_if(|it| it.last_id < self.first_id) {
            debug_assert_eq!(folded.held_bytes, 0);
            self.stored_bytes -= folded.stored_bytes;
        }
        let last_id = commit.follows + commit.rows.len() as i64;
        self.push(last_id, commit.row_bytes(), commit.logged.iter().cloned());
    }

    /// For keys that have no write here.
    fn push(&mut self, last_id: i64, stored_bytes: usize, writes: impl Iterator<Item = Write>) {
        let mut held_bytes = 0;
        for write in writes {
            held_bytes += size_of_write(&write);
            self.writes.insert(write.0, (last_id, write.1));
        }
        self.stored_bytes += stored_bytes;
        self.held_bytes += held_bytes;
        self.commits.push_back(Unfolded {
            last_id,
            stored_bytes,
            held_bytes,
        });
    }

    fn forget(&mut self, key: &[u8]) {
        if let Some((key, (id, value))) = self.writes.remove_entry(key) {
            let size = size_of_write(&(key, value));
            let at = self.commits.partition_point(|it| it.last_id < id);
            self.commits[at].held_bytes -= size;
            self.held_bytes -= size;
        }
    }
}

fn encode(content: &mut Vec<u8>, kind: u8, key: &[u8], value: &[u8]) {
    content.put_u8(kind);
    content.put_u16_le(key.len() as u16);
    content.put_u32_le(value.len() as u32);
    content.put_slice(key);
    content.put_slice(value);
}
