//! Turns the stored records of a cluster's shards into those of one store.
//!
//! Positions and message numbers name their shard, so they stay as they are, and with them receipts, ids and order.
//! What each shard counts by itself is translated: its commits, its backlogs' ids and its steady time. The merged
//! store keeps shard 0's timeline, and still has to deliver its outbox to itself.

use std::collections::BTreeMap;

use bytes::Bytes;
use fanwise_model::{Catalog, Id, LogStatus, Time};
use hashbrown::HashMap;

use crate::blocks::{FIRST_CANDIDATE_MARK, Uses};
use crate::layout::{Key, last_number, split_id, tag};
use crate::moves::Move;
use crate::ops::{self, Op, OpWriter};
use crate::outbox::taken_mark;
use crate::records::{Record, Records, RecordsWriter};
use crate::recovery::{json, packed};
use crate::resources::QueueRecord;
use crate::shard::Head;
use crate::varint::{self, Input};
use crate::{Broker, Commit, Damage, Recovery, Secret, ShardId, Timeline, Write};

/// What is known of one shard.
#[derive(Default)]
struct Part {
    head: Option<Head>,
    timeline: Timeline,
    marks: BTreeMap<String, u64>,
    /// The queue of each backlog that the catalog has not purged or deleted since.
    backlogs: HashMap<Id, Id>,
}

pub struct Merge {
    catalog: Catalog,
    parts: [Part; ShardId::COUNT],
    /// The pages and journal records so far.
    merged: Commit,
    journal_records: u64,
    logs: BTreeMap<Id, (ShardId, LogStatus)>,
    moves: BTreeMap<Id, Move>,
    attempts: BTreeMap<Key, (Time, Vec<(u64, u32)>)>,
    dedup: Vec<(Time, Vec<u8>)>,
    /// Each batch with its sender, its receiver and its number.
    transfers: Vec<(ShardId, ShardId, u64, Bytes)>,
}

/// Translates the shards' bodies, once their indexes are merged.
pub struct MergedBodies {
    used: Uses,
    shifts: [Shift; ShardId::COUNT],
}

/// From one shard's steady time to shard 0's.
struct Shift {
    from: Timeline,
    to: Timeline,
}

impl Shift {
    /// Zero stands for "never".
    fn of(&self, time: Time) -> Time {
        match time {
            0 => 0,
            _ => self.from.convert(time, &self.to).max(1),
        }
    }

    fn is_needed(&self) -> bool {
        !self.from.agrees_with(&self.to)
    }
}

impl Merge {
    /// The catalog must be no older than any shard's.
    pub fn new(catalog: Catalog) -> Self {
        Self {
            catalog,
            parts: <_>::default(),
            merged: Commit::default(),
            journal_records: 0,
            logs: BTreeMap::new(),
            moves: BTreeMap::new(),
            attempts: BTreeMap::new(),
            dedup: Vec::new(),
            transfers: Vec::new(),
        }
    }

    /// Takes the records of the index, by shard and then in key order.
    pub fn read(&mut self, shard: ShardId, key: &[u8], value: &Bytes) -> Result<(), Damage> {
        let read = key.split_first();
        let read = read.and_then(|(tag, rest)| self.read_record(shard, *tag, rest, value));
        read.ok_or_else(|| Damage::Record(key.to_vec()))
    }

    fn shift(&self, shard: ShardId) -> Shift {
        let [from, to] = [shard, ShardId::FIRST].map(|it| self.parts[it.index()].timeline.clone());
        Shift { from, to }
    }

    fn read_record(&mut self, shard: ShardId, tag: u8, rest: &[u8], value: &Bytes) -> Option<()> {
        let (shift, part) = (&self.shift(shard), &mut self.parts[shard.index()]);
        match tag {
            tag::HEAD => part.head = Some(packed(value)?),
            tag::TOPIC | tag::SUBSCRIPTION | tag::READER | tag::NOTE => {}
            tag::QUEUE => {
                let QueueRecord { queue, backlog } = json(value)?;
                let latest = self.catalog.queues.by_id(queue.meta.id);
                if latest.is_some_and(|it| it.purges == queue.purges) {
                    part.backlogs.insert(backlog, queue.meta.id);
                }
            }
            tag::MOVE_TASK => {
                let (id, record): (_, Move) = (split_id(rest)?.0, json(value)?);
                if self.catalog.queues.by_id(record.source()).is_some() {
                    let merged = record.cancelled_with(self.moves.remove(&id));
                    self.moves.insert(id, merged);
                }
            }
            tag::MARK => {
                let (name, value) = (str::from_utf8(rest).ok()?, packed(value)?);
                part.timeline.restore(name, value);
                part.marks.insert(name.into(), value);
            }
            tag::LOG => {
                let (topic, mut status): (_, LogStatus) = (split_id(rest)?.0, packed(value)?);
                status.complete_since = shift.of(status.complete_since);
                // Every shard knows of each log, but only one has its messages.
                if self
                    .logs
                    .get(&topic)
                    .is_none_or(|(_, it)| it.end < status.end)
                {
                    self.logs.insert(topic, (shard, status));
                }
            }
            tag::ATTEMPT => {
                let (backlog, name) = split_id(rest)?;
                let (expires, receipts): (Time, Vec<(u64, u32)>) = packed(value)?;
                if let Some(queue) = part.backlogs.get(&backlog) {
                    let key = Key::new(tag).id(*queue).text(str::from_utf8(name).ok()?);
                    let merged = self.attempts.entry(key).or_default();
                    merged.0 = merged.0.max(shift.of(expires));
                    merged.1.extend(receipts);
                }
            }
            tag::DEDUP => {
                // No resource has the id zero, so a start leaves such a holder out.
                let topic = |id| self.catalog.topics.by_id(id).map_or(Id(0), |_| id);
                let holder = |id| part.backlogs.get(&id).copied().unwrap_or_else(|| topic(id));
                self.dedup.push(translate_dedup(value, shift, holder)?);
            }
            tag::PAGE => {
                if let Some(queue) = part.backlogs.get(&split_id(rest)?.0) {
                    let key = Key::new(tag).id(*queue).number(last_number(rest)?);
                    self.merged.put(key, part.translate_ops(value, shift)?);
                }
            }
            tag::JOURNAL => {
                // Shards share no position, so their records may follow each other in any order.
                self.journal_records += 1;
                let key = Key::new(tag).number(self.journal_records);
                self.merged.put(key, part.translate_ops(value, shift)?);
            }
            tag::TRANSFERS => {
                let to = ShardId::all().nth(usize::from(*rest.get(7)?))?;
                self.transfers
                    .push((shard, to, last_number(rest)?, value.clone()));
            }
            _ => return None,
        }
        Some(())
    }

    /// Gives the merged index. `last_id` is the last that the cluster may have given to a resource.
    pub fn finish(
        mut self,
        now: Time,
        secret: Secret,
        last_id: u32,
    ) -> Result<(Vec<Write>, MergedBodies), Damage> {
        let shifts = std::array::from_fn(|at| self.shift(ShardId(at as u8)));
        let head = self.head(now, secret, last_id);
        let mut founder = Broker::default();
        let changes = Catalog::default().changes_to(&self.catalog);
        founder.apply_edit(head.clock, &mut Catalog::default(), changes);
        for (name, value) in self.marks() {
            founder.set_mark(&name, Some(value));
        }
        let mut commit = founder.seal(head.clock).unwrap_or_default();
        commit.writes.append(&mut self.merged.writes);
        commit.put_packed(Key::head(), &head);
        for (topic, (_, status)) in &self.logs {
            commit.put_packed(Key::new(tag::LOG).id(*topic), status);
        }
        for (id, record) in &self.moves {
            commit.put_json(Key::new(tag::MOVE_TASK).id(*id), record);
        }
        for (key, attempt) in self.attempts {
            commit.put_packed(key, &attempt);
        }
        self.dedup.sort_by_key(|(time, _)| *time);
        for (number, (_, record)) in (1..).zip(self.dedup) {
            commit.put(Key::new(tag::DEDUP).number(number), record);
        }
        for (from, to, number, batch) in self.transfers {
            if self.parts[to.index()].marks.get(&taken_mark(from)) < Some(&number) {
                commit.put(crate::outbox::key(to, number), batch);
            }
        }

        let latest: BTreeMap<_, _> = commit
            .writes
            .into_iter()
            .map(|it| (it.key, it.value))
            .collect();
        let (mut recovery, mut writes) = (Recovery::new(now, secret), Vec::new());
        for (key, value) in latest {
            if let Some(stored) = &value {
                recovery.read(key.as_bytes(), stored)?;
                writes.push(Write { key, value });
            }
        }
        let used = recovery.finish().0.out.blocks.uses;
        Ok((writes, MergedBodies { used, shifts }))
    }

    /// Goes on from the greatest numbers of any shard.
    fn head(&self, now: Time, secret: Secret, last_id: u32) -> Head {
        let greatest = |of: &dyn Fn(ShardId, &Head) -> u64| {
            let heads =
                ShardId::all().filter_map(|it| Some((it, self.parts[it.index()].head.as_ref()?)));
            heads.map(|(shard, head)| of(shard, head)).max()
        };
        Head {
            format_version: crate::layout::FORMAT_VERSION,
            secret,
            commit: self.journal_records.max(self.dedup.len() as u64),
            clock: greatest(&|shard, it| self.shift(shard).of(it.clock)).unwrap_or(now),
            next_block: greatest(&|_, it| it.next_block).unwrap_or(1),
            next_id: last_id.saturating_add(1),
            next_position: greatest(&|_, it| it.next_position).unwrap_or(0),
        }
    }

    /// A mark lies on one shard, but every other has a reader's at zero.
    fn marks(&self) -> BTreeMap<String, u64> {
        let mut merged = BTreeMap::new();
        let taken: Vec<_> = ShardId::all().map(taken_mark).collect();
        for (shard, part) in ShardId::all().zip(&self.parts) {
            for (name, value) in &part.marks {
                let is_shards_own = taken.contains(name)
                    || name == FIRST_CANDIDATE_MARK
                    || shard != ShardId::FIRST && Timeline::has_mark(name);
                if !is_shards_own {
                    let greatest = merged.entry(name.clone()).or_default();
                    *greatest = *value.max(greatest);
                }
            }
        }
        // A reader that its log's shard had yet to hear of starts at the end, as it would have there.
        for reader in self.catalog.readers() {
            if let Some((shard, log)) = self.logs.get(&reader.topic)
                && !self.parts[shard.index()].marks.contains_key(&reader.key)
            {
                merged.insert(reader.key.clone(), log.end);
            }
        }
        merged
    }
}

impl Part {
    /// Leaves out the ops of backlogs that are gone. Each queue's backlog gets the queue's id.
    fn translate_ops(&self, record: &[u8], shift: &Shift) -> Option<Vec<u8>> {
        let mut translated = OpWriter::default();
        ops::read(record, |backlog, position, mut op| {
            match &mut op {
                Op::Append(fixed, _) => fixed.enqueued = shift.of(fixed.enqueued),
                Op::Progress(it) => {
                    for time in [
                        &mut it.first_received,
                        &mut it.last_received,
                        &mut it.hidden_until,
                    ] {
                        *time = shift.of(*time);
                    }
                }
                Op::Moved(_) | Op::Remove => {}
            }
            if let Some(queue) = self.backlogs.get(&backlog) {
                translated.push(*queue, position, &op);
            }
        })?;
        Some(translated.finish())
    }
}

/// Gives the record's time too. Its form is that of `Dedup::seal`.
fn translate_dedup(
    record: &[u8],
    shift: &Shift,
    holder: impl Fn(Id) -> Id,
) -> Option<(Time, Vec<u8>)> {
    let (mut input, mut translated) = (Input(record), Vec::with_capacity(record.len()));
    let time = shift.of(input.number()?);
    varint::put(&mut translated, time);
    while !input.is_empty() {
        translated.extend_from_slice(input.bytes(12)?);
        varint::put(&mut translated, input.number()?);
        let holders = input.number()?;
        varint::put(&mut translated, holders);
        for _ in 0..holders {
            varint::put(&mut translated, holder(Id(input.small()?)).0.into());
        }
    }
    Some((time, translated))
}

impl MergedBodies {
    /// The value to store under the same key. `None` for a block that nothing uses any more.
    pub fn translate(
        &self,
        shard: ShardId,
        key: &[u8],
        value: Bytes,
    ) -> Result<Option<Bytes>, Damage> {
        let (shift, damage) = (&self.shifts[shard.index()], || Damage::Record(key.to_vec()));
        match key.first() {
            Some(&tag::BLOCK) => {
                let block = last_number(key).ok_or_else(damage)?;
                Ok(self.used.in_block(block).next().map(|_| value))
            }
            Some(&tag::SEGMENT) if shift.is_needed() => translate_segment(&value, shift)
                .map(Some)
                .ok_or_else(damage),
            _ => Ok(Some(value)),
        }
    }
}

fn translate_segment(segment: &[u8], shift: &Shift) -> Option<Bytes> {
    let (records, mut translated) = (Records::parse(segment)?, RecordsWriter::default());
    for place in 0..records.count() {
        let record = records.get(place)?;
        let arrived = shift.of(record.arrived);
        translated.push(Record { arrived, ..record });
    }
    Some(translated.finish())
}
