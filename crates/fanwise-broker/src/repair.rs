//! Works out the one commit that makes a store consistent again after it has lost any of its records.

use std::collections::{BTreeMap, BTreeSet};

use fanwise_model::{Catalog, Change, Error, Id, Listing, LogStatus, Resource, Time};

use crate::blocks::Uses;
use crate::layout::{Key, last_number, locate, split_id, tag};
use crate::records::Records;
use crate::resources::is_log_wanted;
use crate::{Broker, Commit, Damage, Recovery, Secret, Segment};

/// Lost commits used up numbers that nothing shows any more, so every counter skips this far ahead.
const SKIP: u32 = 1 << 20;
const GROUPS_NAMED: usize = 10;

pub struct Repair {
    recovery: Recovery,
    has_head: bool,
    last_commit: u64,
    blocks: BTreeSet<u64>,
    /// The messages in those blocks. A lost deletion can bring back an entry whose message was compacted away.
    messages: Uses,
    /// Each log's segments in order, with the offset at which each starts.
    segments: BTreeMap<Id, Vec<(u64, Segment)>>,
}

impl Repair {
    /// `secret` is used only if the stored one is lost.
    pub fn new(now: Time, secret: Secret) -> Self {
        let mut recovery = Recovery::new(now, secret);
        recovery.last_commit = Some(0);
        Self {
            recovery,
            has_head: false,
            last_commit: 0,
            blocks: BTreeSet::new(),
            messages: Uses::default(),
            segments: BTreeMap::new(),
        }
    }

    /// Takes every record that is left, bodies too, in key order.
    pub fn read(&mut self, key: &[u8], value: &[u8]) -> Result<(), Damage> {
        let number = last_number(key).unwrap_or(0);
        match key.first().copied() {
            Some(tag::BLOCK) => self.read_block(number, value),
            Some(tag::SEGMENT) => self
                .read_segment(&key[1..], value)
                .ok_or_else(|| Damage::Record(key.to_vec()))?,
            Some(tag::BLOB) => {}
            first => {
                self.has_head |= first == Some(tag::HEAD);
                if matches!(first, Some(tag::JOURNAL | tag::DEDUP)) {
                    self.last_commit = self.last_commit.max(number);
                }
                self.recovery.read(key, value)?;
            }
        }
        Ok(())
    }

    fn read_block(&mut self, block: u64, value: &[u8]) {
        self.blocks.insert(block);
        if let Some(records) = Records::parse(value) {
            let present = (0..records.count()).filter_map(|place| records.get(place));
            present.for_each(|record| self.messages.add(record.number));
        }
    }

    fn read_segment(&mut self, rest: &[u8], value: &[u8]) -> Option<()> {
        let ((topic, _), end, records) =
            (split_id(rest)?, last_number(rest)?, Records::parse(value)?);
        let last = records.get(records.count().checked_sub(1)?)?;
        let segment = Segment {
            end,
            size: value.len() as u64,
            last_arrival: last.arrived,
        };
        self.segments
            .entry(topic)
            .or_default()
            .push((end.checked_sub(records.count() as u64)?, segment));
        let blocks = &mut self.recovery.broker.out.blocks;
        blocks.open = blocks.open.max(locate(last.number).0);
        Some(())
    }

    /// Also says in words what the commit gives up.
    pub fn finish(mut self) -> Result<(Commit, Vec<String>), Error> {
        self.raise_counters();
        let (mut broker, mut catalog, now) = self.recovery.finish();
        let mut losses = Vec::new();
        if !self.has_head {
            losses.push("the server has a new secret: message ids change, and receipt handles and deduplication ids are forgotten".into());
        }
        drop_strays(&mut broker, &mut catalog, now, &mut losses)?;
        let unowned: u64 = broker.discarded.values().map(|backlog| backlog.len()).sum();
        if unowned > 0 {
            losses.push(format!("{unowned} messages are dropped because their queue is lost, or was purged or deleted"));
        }
        let unused: Vec<u64> = self
            .blocks
            .iter()
            .copied()
            .filter(|it| !broker.out.blocks.is_used(*it))
            .collect();
        if !unused.is_empty() {
            losses.push(format!(
                "{} blocks of message bodies are dropped because no queue is known to hold them",
                unused.len()
            ));
        }
        unused
            .into_iter()
            .for_each(|block| broker.out.commit.delete(Key::block(block)));
        for mut backlog in std::mem::take(&mut broker.discarded).into_values() {
            while backlog.discard_page(&mut broker.out).is_some() {}
        }
        for queue in catalog.queues.iter() {
            let lost = drop_bodiless(&mut broker, queue.meta.id, &self.messages);
            losses.extend(lost.map(|what| format!("queue {} has lost {what}", queue.meta.key)));
        }
        let mut topics: BTreeSet<Id> = self.segments.keys().copied().collect();
        topics.extend(broker.all_logs().map(|(topic, _)| topic));
        topics.extend(catalog.topics.iter().map(|topic| topic.meta.id));
        for topic in topics {
            let segments = self.segments.remove(&topic).unwrap_or_default();
            losses.extend(close_holes(&mut broker, &catalog, now, topic, &segments));
        }
        for reader in catalog.readers() {
            if broker.mark(&reader.key).is_none() {
                broker.set_mark(&reader.key, Some(0));
            }
        }
        broker.request_commit();
        Ok((broker.seal(now).unwrap_or_default(), losses))
    }

    fn raise_counters(&mut self) {
        let Recovery {
            broker,
            catalog,
            last_commit,
            ..
        } = &mut self.recovery;
        *last_commit = Some(self.last_commit).max(*last_commit);
        let backlogs = || {
            broker
                .queues
                .values()
                .map(|it| &it.backlog)
                .chain(broker.discarded.values())
        };
        let ids = (backlogs().map(|it| it.id))
            .chain(catalog.topics.iter().map(|it| it.meta.id))
            .chain(catalog.subscriptions.iter().map(|it| it.meta.id))
            .chain(broker.moves.iter().map(|it| it.id))
            .chain(self.segments.keys().copied());
        let last_id = ids.map(|id| id.0).fold(broker.last_id, u32::max);
        let positions = backlogs().filter_map(|it| it.positions_from(0).last());
        broker.next_position = positions.fold(broker.next_position, u64::max) + u64::from(SKIP);
        broker.last_id = last_id.saturating_add(SKIP);
        let blocks = &mut broker.out.blocks;
        blocks.open = blocks.open.max(self.blocks.last().copied().unwrap_or(0)) + u64::from(SKIP);
    }
}

/// The resources whose deletion is lost, so that a later one has the same key.
fn superseded<T: Resource>(listing: &Listing<T>) -> impl Iterator<Item = Id> {
    let metas = listing.iter().map(|it| it.meta());
    metas
        .filter(|it| {
            listing
                .get(&it.key)
                .is_some_and(|latest| latest.meta().id != it.id)
        })
        .map(|it| it.id)
}

/// Deletes the resources and move tasks that cannot stand without a lost one.
fn drop_strays(
    broker: &mut Broker,
    catalog: &mut Catalog,
    now: Time,
    losses: &mut Vec<String>,
) -> Result<(), Error> {
    let mut changes: Vec<_> = superseded(&catalog.subscriptions)
        .map(Change::DeleteSubscription)
        .collect();
    for orphan in catalog
        .subscriptions
        .iter()
        .filter(|it| catalog.topics.by_id(it.topic).is_none())
    {
        losses.push(format!(
            "subscription {} is dropped because its topic is lost",
            orphan.meta.key
        ));
        changes.push(Change::DeleteSubscription(orphan.meta.id));
    }
    changes.extend(superseded(&catalog.topics).map(Change::DeleteTopic));
    changes.extend(superseded(&catalog.queues).map(Change::DeleteQueue));
    broker.edit(now, catalog, changes)?;
    let sources: BTreeSet<Id> = broker
        .moves
        .iter()
        .map(|task| task.request.source)
        .collect();
    for source in sources
        .into_iter()
        .filter(|it| !broker.queues.contains_key(it))
    {
        broker.moves.forget(source, 0, &mut broker.out.commit);
    }
    Ok(())
}

/// Removes a queue's entries whose message is lost.
fn drop_bodiless(broker: &mut Broker, queue: Id, stored: &Uses) -> Option<String> {
    let (mut count, mut groups) = (0, BTreeSet::new());
    broker.alter(queue, |state, out| {
        let entries = state
            .backlog
            .positions_from(0)
            .map(|at| state.backlog.entry(at, &state.queue));
        let lost: Vec<_> = entries.filter(|it| !stored.contains(it.number)).collect();
        for entry in lost {
            count += 1;
            groups.extend(entry.group);
            state.backlog.remove(entry.receipt.position, out);
        }
    });
    let named: Vec<_> = groups.iter().take(GROUPS_NAMED).collect();
    (count > 0).then(|| match groups.len() {
        0 => format!("{count} messages"),
        all if all == named.len() => format!("{count} messages, of the groups {named:?}"),
        all => format!("{count} messages, of {all} groups such as {named:?}"),
    })
}

/// A log may have no holes, so it is cut to start after its last lost segment.
fn close_holes(
    broker: &mut Broker,
    catalog: &Catalog,
    now: Time,
    topic: Id,
    segments: &[(u64, Segment)],
) -> Option<String> {
    let known = broker.logs.status(topic);
    let end = segments
        .last()
        .map_or(0, |(_, it)| it.end)
        .max(known.map_or(0, |it| it.end));
    let mut status = LogStatus {
        first: end,
        end,
        bytes: 0,
        complete_since: known.map_or(now, |it| it.complete_since),
    };
    for (start, segment) in segments.iter().rev() {
        if segment.end == status.first {
            (status.first, status.bytes) = (*start, status.bytes + segment.size);
        } else {
            broker.out.commit.delete(Key::segment(topic, segment.end));
        }
    }
    let first = known
        .map(|it| it.first)
        .or(segments.first().map(|(start, _)| *start));
    let lost = status.first.saturating_sub(first.unwrap_or(0));
    if lost > 0 {
        let kept = segments.iter().find(|(start, _)| *start == status.first);
        status.complete_since = kept.map_or(now, |(_, segment)| segment.last_arrival) + 1;
    }
    broker
        .logs
        .reset(topic, status, is_log_wanted(catalog, topic));
    broker.logs.update_feed(catalog, topic);
    let name = catalog
        .topics
        .by_id(topic)
        .map_or(topic.0.to_string(), |it| it.meta.key.clone());
    (lost > 0).then(|| {
        format!(
            "the log of topic {name} has lost its first {lost} messages, up to the last damaged one"
        )
    })
}
