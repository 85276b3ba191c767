//! Cuts from each log what no archive or reader needs any more.

use std::collections::BTreeMap;
use std::time::Duration;

use fanwise_broker::{Broker, Segment, Timeline};
use fanwise_model::{Catalog, Error, Id, Millis, Reader, Time};

use super::Shard;
use super::admission::storage_level;
use crate::Result;

const PAUSE: Duration = Duration::from_secs(1);
const SLICE_SEGMENTS: usize = 2048;
const SLICE_BYTES: u64 = 16 << 20;

/// Decides, from a log's oldest segment on, what may go.
#[derive(Clone)]
struct Rule {
    timeline: Timeline,
    now: Time,
    archive_keep: Millis,
    readers_keep: Millis,
    first_unread: u64,
    bytes_over_cap: u64,
}

impl Rule {
    fn new(catalog: &Catalog, broker: &Broker, now: Time, topic: Id, shard: &Shard) -> Self {
        let archive = catalog.topics.by_id(topic).and_then(|topic| topic.archive);
        let readers = || catalog.readers_of(topic);
        // What has been read gives way before publishes have to be refused.
        let is_short = shard.0.store.is_short_of_space();
        let bytes = broker.log_status(topic).map_or(0, |log| log.bytes);
        // Input that only an edit would read again goes last: once this log could not double within its share.
        let is_crowded = is_short
            && (shard.0.store.room())
                .is_some_and(|it| !storage_level(it, false).admits(bytes, bytes));
        let positions = readers().filter_map(|reader| {
            let needed = is_crowded.then(|| broker.mark(&Reader::needed_mark(&reader.key)));
            broker.mark(&reader.key).max(needed.flatten())
        });
        Self {
            timeline: broker.timeline().clone(),
            now,
            archive_keep: archive.map_or(0, |archive| archive.keep),
            readers_keep: match is_short {
                true => 0,
                false => readers().map(|reader| reader.keep).max().unwrap_or(0),
            },
            first_unread: positions.min().unwrap_or(u64::MAX),
            bytes_over_cap: bytes.saturating_sub(shard.0.limits.log_bytes),
        }
    }

    fn cuts(&mut self, segment: &Segment) -> bool {
        let is_over_cap = self.bytes_over_cap > 0;
        self.bytes_over_cap = self.bytes_over_cap.saturating_sub(segment.size);
        let is_past = |keep| self.timeline.expiry(segment.last_arrival, keep) <= self.now;
        let is_done = segment.end <= self.first_unread && is_past(self.readers_keep);
        is_past(self.archive_keep) && (is_done || is_over_cap)
    }
}

impl Shard {
    /// Runs until the engine stops.
    pub async fn trim_logs(&self) -> Result<()> {
        let mut changes = self.catalog_changes();
        // Remembering each log's oldest segment spares an idle server the reads.
        let mut oldest: BTreeMap<Id, Segment> = BTreeMap::new();
        loop {
            let logs: BTreeMap<_, _> = self.lock()?.0.broker.all_logs().collect();
            if logs.is_empty() {
                changes.changed().await.map_err(|_| Error::Stopped)?;
                continue;
            }
            oldest.retain(|topic, _| logs.contains_key(topic));
            let mut is_behind = false;
            for (topic, log) in logs.into_iter().filter(|(_, log)| log.first < log.end) {
                let rule = self.rule(topic)?;
                if oldest
                    .get(&topic)
                    .is_none_or(|segment| rule.clone().cuts(segment))
                {
                    oldest.remove(&topic);
                    let segments = self.read_oldest(topic, log.first, rule).await?;
                    let cut = self.cut(topic, &segments).await?;
                    oldest.extend(segments.get(cut).map(|segment| (topic, *segment)));
                    is_behind |= cut == segments.len() && is_full_slice(&segments);
                }
            }
            if !is_behind {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    fn rule(&self, topic: Id) -> Result<Rule> {
        let directory = self.0.directory.read();
        let (core, now) = self.lock()?;
        Ok(Rule::new(
            &directory.catalog,
            &core.broker,
            now,
            topic,
            self,
        ))
    }

    /// A slice of the segments that `rule` cuts, and the first that it keeps.
    async fn read_oldest(&self, topic: Id, first: u64, mut rule: Rule) -> Result<Vec<Segment>> {
        let mut bytes = 0;
        self.scan_segments(topic, first, move |stored, found: &mut Vec<Segment>| {
            // Of the segments that are written during a scan, it may see a later one and not an earlier.
            let start = stored.end.checked_sub(stored.records.count() as u64)?;
            if start > found.last().map_or(first, |it| it.end) {
                return Some(false);
            }
            let last = stored.records.get(stored.records.count().checked_sub(1)?)?;
            let segment = Segment {
                end: stored.end,
                size: stored.size as u64,
                last_arrival: last.arrived,
            };
            found.push(segment);
            bytes += segment.size;
            Some(rule.cuts(&segment) && found.len() < SLICE_SEGMENTS && bytes < SLICE_BYTES)
        })
        .await
    }

    /// Judges again under the locks, since a reader may have gone back. Returns how many went.
    async fn cut(&self, topic: Id, segments: &[Segment]) -> Result<usize> {
        let cut = self.lookup(|catalog| {
            self.apply(|broker, now| {
                let mut rule = Rule::new(catalog, broker, now, topic, self);
                let count = segments
                    .iter()
                    .take_while(|segment| rule.cuts(segment))
                    .count();
                broker.trim_log(topic, &segments[..count]);
                Ok(count)
            })
        });
        cut.synced().await
    }
}

fn is_full_slice(segments: &[Segment]) -> bool {
    segments.len() == SLICE_SEGMENTS
        || segments.iter().map(|it| it.size).sum::<u64>() >= SLICE_BYTES
}
