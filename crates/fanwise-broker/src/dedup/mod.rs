//! The deduplication ids of the last five minutes.
//!
//! An id is remembered once, with the set of *holders* that took it: a topic and its queues'
//! backlogs. A purge gives a queue a new backlog, and so forgets its ids at once. The memory of ids that
//! have no holder left is then freed in slices.

mod holders;
mod ring;

use std::collections::VecDeque;
use std::ops::Range;

use fanwise_model::{DEDUP_WINDOW, DedupScope, Id, Time};
use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use self::holders::HolderSets;
use self::ring::{CHUNK, Ring};
use crate::layout::{Key, reachable, tag};
use crate::memory::Holdings;
use crate::output::Commit;
use crate::varint::{self, Input};
use crate::{SLICE, Secret};

/// 96 bits: among the 20 million ids of a busy window, a new one collides once in 10^21.
type Digest = [u32; 3];

/// One message's deduplication id, hashed for each scope.
#[derive(Clone, Copy, Debug)]
pub struct DedupKeys {
    in_resource: Digest,
    in_group: Digest,
}

impl DedupKeys {
    pub fn new(secret: &Secret, group: &str, dedup_id: &str) -> Self {
        let seed = u64::from_le_bytes(std::array::from_fn(|at| secret[at]));
        let whole = xxh3_128_with_seed(dedup_id.as_bytes(), seed);
        let grouped = xxh3_128_with_seed(group.as_bytes(), whole as u64) ^ whole.rotate_left(64);
        let shorten = |hash: u128| [hash as u32, (hash >> 32) as u32, (hash >> 64) as u32];
        Self {
            in_resource: shorten(whole),
            in_group: shorten(grouped),
        }
    }

    fn digest(&self, scope: DedupScope) -> Digest {
        match scope {
            DedupScope::Resource => self.in_resource,
            DedupScope::Group => self.in_group,
        }
    }
}

#[derive(Clone, Copy)]
struct Seen {
    digest: Digest,
    holders: u32,
    number: u64,
}

/// Carries part of the digest, so that growing a table never reads the ring.
#[derive(Clone, Copy)]
struct Pointer {
    hash: u32,
    /// The low bits of a place in the ring.
    place: u32,
}

fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

/// Many small tables, so that growing one is no pause.
const TABLES: usize = 256;

fn table_of(digest: Digest) -> usize {
    digest[1] as usize % TABLES
}

fn point_at(tables: &mut [HashTable<Pointer>], place: u64, digest: Digest) {
    let pointer = Pointer {
        hash: digest[0],
        place: place as u32,
    };
    tables[table_of(digest)].insert_unique(widen(pointer.hash), pointer, |it| widen(it.hash));
}

pub struct Dedup {
    /// In order of arrival. Places below `live_from` have expired and wait to be swept.
    ring: Ring<Seen>,
    live_from: u64,
    /// The places at which ids without a holder may be left.
    unheld: Range<u64>,
    /// For each time at which ids arrived, the place after the last of them.
    arrivals: VecDeque<(Time, u64)>,
    tables: Vec<HashTable<Pointer>>,
    holder_sets: HolderSets,
    /// The place from which ids are not yet in a stored record.
    stored_until: u64,
    /// The commit and time of each stored record.
    records: VecDeque<(u64, Time)>,
}

impl Default for Dedup {
    fn default() -> Self {
        Self {
            ring: Ring::default(),
            live_from: 0,
            unheld: 0..0,
            arrivals: VecDeque::new(),
            tables: (0..TABLES).map(|_| HashTable::new()).collect(),
            holder_sets: HolderSets::default(),
            stored_until: 0,
            records: VecDeque::new(),
        }
    }
}

impl Dedup {
    /// Each id counts against the first of its holders.
    pub fn memory(&self) -> &Holdings {
        &self.holder_sets.memory
    }

    /// Whether a topic or a backlog has an id that is not yet swept.
    pub fn has_ids_of(&self, holder: Id) -> bool {
        self.holder_sets.has(holder)
    }

    /// Notes that a topic or a backlog is gone.
    pub fn forget(&mut self, holder: Id) {
        let places = self.ring.start..self.ring.end;
        if !places.is_empty() && self.holder_sets.forget(holder, places.end) {
            self.unheld = places;
        }
    }

    pub fn advance(&mut self, now: Time) {
        while let Some((_, end)) = self
            .arrivals
            .pop_front_if(|(at, _)| *at + DEDUP_WINDOW <= now)
        {
            self.live_from = end;
        }
    }

    /// The number of the message with which `holder` took this id.
    pub fn original(&self, keys: &DedupKeys, scope: DedupScope, holder: Id) -> Option<u64> {
        let digest = keys.digest(scope);
        self.tables[table_of(digest)]
            .iter_hash(widen(digest[0]))
            .filter(|pointer| pointer.hash == digest[0])
            .map(|pointer| {
                self.ring.start + u64::from(pointer.place.wrapping_sub(self.ring.start as u32))
            })
            .filter(|place| *place >= self.live_from)
            .filter_map(|place| self.ring.get(place))
            .find(|seen| {
                seen.digest == digest && self.holder_sets.get(seen.holders).contains(&holder)
            })
            .map(|seen| seen.number)
    }

    pub fn remember(
        &mut self,
        now: Time,
        keys: &DedupKeys,
        scope: DedupScope,
        holders: &[Id],
        number: u64,
    ) {
        let place = self.ring.end;
        let digest = keys.digest(scope);
        self.append(now, holders, &[(digest, number)]);
        if place < self.ring.end {
            point_at(&mut self.tables, place, digest);
        }
    }

    /// Adds ids, each with its message's number, to the ring alone. Those without a holder are left out.
    fn append(&mut self, now: Time, holders: &[Id], ids: &[(Digest, u64)]) {
        if holders.is_empty() || ids.is_empty() {
            return;
        }
        let holders = self.holder_sets.retain(holders, ids.len() as u64);
        for &(digest, number) in ids {
            self.ring.push(Seen {
                digest,
                holders,
                number,
            });
        }
        match self.arrivals.back_mut() {
            Some((at, end)) if *at == now => *end = self.ring.end,
            _ => self.arrivals.push_back((now, self.ring.end)),
        }
    }

    /// Stores the ids that are new in this commit.
    pub fn seal(&mut self, number: u64, commit: &mut Commit) {
        let Some(&(time, _)) = self
            .arrivals
            .back()
            .filter(|_| self.stored_until < self.ring.end)
        else {
            self.stored_until = self.ring.end;
            return;
        };
        let mut record = Vec::with_capacity(32 + 15 * (self.ring.end - self.stored_until) as usize);
        varint::put(&mut record, time);
        let (mut previous_number, mut previous_holders) = (0, None);
        for seen in (self.stored_until..self.ring.end).filter_map(|place| self.ring.get(place)) {
            record.extend(seen.digest.iter().flat_map(|word| word.to_le_bytes()));
            varint::put_delta(&mut record, &mut previous_number, seen.number);
            // No holders means the same as before.
            let is_same = previous_holders.replace(seen.holders) == Some(seen.holders);
            let holders = if is_same {
                &[]
            } else {
                self.holder_sets.get(seen.holders)
            };
            varint::put(&mut record, holders.len() as u64);
            holders
                .iter()
                .for_each(|id| varint::put(&mut record, id.0.into()));
        }
        commit.put(Key::new(tag::DEDUP).number(number), record);
        self.records.push_back((number, time));
        self.stored_until = self.ring.end;
    }

    /// Leaves out the holders that no longer exist. No id is found until [`Dedup::finish_restoring`].
    pub fn restore(
        &mut self,
        now: Time,
        commit: u64,
        record: &[u8],
        exists: impl Fn(&Id) -> bool,
    ) -> Option<()> {
        let mut input = Input(record);
        let time = reachable(input.number()?)?;
        self.records.push_back((commit, time));
        let (mut number, mut holders, mut ids) = (0, Vec::new(), Vec::new());
        while !input.is_empty() && time + DEDUP_WINDOW > now {
            let words = input.bytes(12)?.as_chunks().0;
            let digest = std::array::from_fn(|at| u32::from_le_bytes(words[at]));
            input.delta(&mut number)?;
            let count = input.small()?;
            if count > 0 {
                self.append(time, &holders, &ids);
                ids.clear();
                holders = (0..count)
                    .map(|_| input.small().map(Id))
                    .collect::<Option<_>>()?;
                holders.retain(&exists);
            }
            ids.push((digest, number));
        }
        self.append(time, &holders, &ids);
        self.stored_until = self.ring.end;
        Some(())
    }

    /// Fills the tables in one go, which is several times quicker than growing them.
    pub fn finish_restoring(&mut self) {
        let places = self.ring.start..self.ring.end;
        let digests = places.filter_map(|place| Some((place, self.ring.get(place)?.digest)));
        let mut counts = [0; TABLES];
        (digests.clone()).for_each(|(_, digest)| counts[table_of(digest)] += 1);
        self.tables = counts.map(HashTable::with_capacity).into();
        digests.for_each(|(place, digest)| point_at(&mut self.tables, place, digest));
    }

    /// Frees a slice of what has expired, and at least as much as the open commit added.
    pub fn sweep(&mut self, now: Time, commit: &mut Commit) {
        self.advance(now);
        let budget = SLICE as u64 + self.ring.end - self.stored_until;
        let end = (self.live_from.min(self.stored_until)).min(self.ring.start + budget);
        for place in self.ring.start..end {
            if let Some(seen) = self.ring.pop() {
                self.release(place, seen);
            }
        }
        self.free_unheld();
        for _ in 0..SLICE {
            let expired = self
                .records
                .pop_front_if(|(_, at)| *at + DEDUP_WINDOW <= now);
            let Some((number, _)) = expired else { break };
            commit.delete(Key::new(tag::DEDUP).number(number));
        }
    }

    /// Frees a slice of the ids whose holders are all gone.
    fn free_unheld(&mut self) {
        // The open commit's ids have to be stored first.
        let end = self.unheld.end.min(self.stored_until);
        let from = self.unheld.start.max(self.ring.start);
        if from < end {
            let is_unheld =
                |place, seen: &Seen| place < end && self.holder_sets.is_gone(seen.holders);
            for (place, seen) in self.ring.extract_from_chunk(from, is_unheld) {
                self.release(place, seen);
            }
        }
        self.unheld.start = (from + 1).next_multiple_of(CHUNK).min(end).max(from);
        self.holder_sets.advance(self.ring.start);
    }

    fn release(
        &mut self,
        place: u64,
        Seen {
            digest, holders, ..
        }: Seen,
    ) {
        self.holder_sets.release(holders);
        let table = &mut self.tables[table_of(digest)];
        if let Ok(found) = table.find_entry(widen(digest[0]), |it| it.place == place as u32) {
            found.remove();
        }
        if table.len() < table.capacity() / 8 {
            table.shrink_to(2 * table.len(), |it| widen(it.hash));
        }
    }

    /// When a sweep is next worth a commit of its own.
    pub fn due(&self) -> Option<Time> {
        let may_free = self.unheld.start < self.unheld.end.min(self.stored_until);
        if self.ring.start < self.live_from || may_free {
            return Some(0);
        }
        self.records
            .front()
            .map(|(_, at)| (at + DEDUP_WINDOW).next_multiple_of(1000))
    }
}
