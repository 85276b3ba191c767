//! Follows what arrives in a topic or queue, including messages that consumers delete at once.

use std::collections::BTreeMap;
use std::ops::Range;

use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Delivery, Logged, Tap};
use fanwise_model::{Error, Id, Queue, Topic};

use super::render::{PAGE_BYTES, batch_size};
use super::{limit, wrong_cursor};
use crate::Admin;
use crate::api::{Message, Tail, TailPage};
use crate::reply::Result;
use crate::watches::TAIL_LEASE;

pub const LIMIT_MAX: usize = 1000;

pub struct Page<T> {
    pub messages: Vec<T>,
    /// Where to go on. For a queue: in each shard, and then how many had arrived when it last caught up.
    cursor: Vec<u64>,
    /// Those that were gone before they could be read.
    missed: u64,
    pub has_more: bool,
}

impl<T> Page<T> {
    pub fn cursor(&self) -> String {
        Vec::from_iter(self.cursor.iter().map(u64::to_string)).join(".")
    }
}

impl Tail {
    fn cursor(&self, length: usize) -> Result<Option<Vec<u64>>> {
        let parse = |cursor: &String| {
            let numbers: Option<Vec<u64>> = cursor.split('.').map(|it| it.parse().ok()).collect();
            let numbers = numbers.filter(|it| it.len() == length);
            numbers.ok_or_else(wrong_cursor)
        };
        self.cursor.as_ref().map(parse).transpose()
    }

    /// A first call has no cursor, so it has missed nothing.
    fn answer<T>(&self, page: &Page<T>, messages: Vec<Message>) -> TailPage {
        let missed = self.cursor.as_ref().map_or(0, |_| page.missed);
        TailPage {
            messages,
            cursor: page.cursor(),
            missed,
            more: page.has_more,
        }
    }
}

impl Admin {
    pub(crate) async fn tail_topic(&self, topic: &Topic, request: Tail) -> Result<TailPage> {
        let mut page = self.follow_topic(topic.meta.id, &request).await?;
        let messages = page
            .messages
            .drain(..)
            .map(|it| self.show_logged(topic, it))
            .collect();
        Ok(request.answer(&page, messages))
    }

    pub(crate) async fn tail_queue(&self, queue: &Queue, request: Tail) -> Result<TailPage> {
        let (mut page, mut messages) = (self.follow_queue(queue, &request).await?, Vec::new());
        for delivery in page.messages.drain(..) {
            messages.push(self.show_queued(queue, delivery).await?);
        }
        Ok(request.answer(&page, messages))
    }

    async fn follow_topic(&self, topic: Id, request: &Tail) -> Result<Page<Logged>> {
        let limit = limit(request.limit, 100, LIMIT_MAX)? as u64;
        self.watches.watch_topic(topic, TAIL_LEASE).await?;
        let log = self.engine.log_status(topic).await?;
        let wanted = match request.cursor(1)?.as_deref() {
            Some(&[offset]) if offset <= log.end => offset,
            // The cursor is from an earlier log, which was dropped when nobody followed the topic.
            Some(_) => log.first,
            None => log.end.saturating_sub(request.last),
        };
        let mut start = wanted.max(log.first);
        let messages = loop {
            let offsets = start..(start + limit).min(log.end).max(start);
            match self.engine.read_log(topic, offsets, PAGE_BYTES).await {
                Err(Error::LogTrimmed { first, .. }) => start = first,
                read => break read?,
            }
        };
        let next = start + messages.len() as u64;
        Ok(Page {
            messages,
            cursor: vec![next],
            missed: start - wanted,
            has_more: next < log.end,
        })
    }

    pub(crate) async fn follow_queue(
        &self,
        queue: &Queue,
        request: &Tail,
    ) -> Result<Page<Delivery>> {
        let limit = limit(request.limit, 100, LIMIT_MAX)?;
        let tap = self.watches.watch_queue(queue.meta.id, TAIL_LEASE)?;
        let ends = self.engine.next_positions(queue.meta.id).await?;
        let stats = self.engine.queue_stats(queue.meta.id).await?;
        let (arrived, batch) = (stats.counters.enqueued, batch_size(stats.depth));
        let mut cursor = request.cursor(ends.len() + 1)?.unwrap_or_default();
        let arrived_before = cursor.pop().unwrap_or(0);
        // A queue that has joined its topic goes on with that shard's positions.
        if let ([next], [end]) = (&mut cursor[..], &ends[..])
            && ShardId::of(*next) > ShardId::of(*end)
        {
            *next = 0;
        }
        if cursor.is_empty() {
            let share = request.last.div_ceil(ends.len().max(1) as u64);
            for (floor, &end) in [0].iter().chain(&ends).zip(&ends) {
                cursor.push(
                    self.start_of_last(queue.meta.id, &tap, *floor..end, share)
                        .await?,
                );
            }
        }
        let (mut messages, mut missed, mut bytes) = (Vec::new(), 0, 0);
        for (next, &end) in cursor.iter_mut().zip(&ends) {
            while *next < end && messages.len() < limit && bytes < PAGE_BYTES {
                let count = batch.min(limit - messages.len());
                // In this order, so that a message that leaves the queue meanwhile is in the tap.
                let queued = self.engine.peek(queue.meta.id, *next, count).await?;
                let found = tap.read(*next..end, count).into_iter().chain(queued);
                let found: BTreeMap<_, _> =
                    found.map(|it| (it.entry.receipt.position, it)).collect();
                let (start, count_before) = (*next, messages.len());
                *next = end;
                for (position, delivery) in found.into_iter().take(count).filter(|it| it.0 < end) {
                    (*next, bytes) = (position + 1, bytes + delivery.entry.size as usize);
                    messages.push(delivery);
                }
                missed += *next - start - (messages.len() - count_before) as u64;
            }
        }
        // Each shard's messages are in order already, and stay so.
        if ends.len() > 1 {
            messages.sort_by_key(|it| it.entry.enqueued);
        }
        let has_more = cursor.iter().zip(&ends).any(|(next, end)| next < end);
        cursor.push(if has_more { arrived_before } else { arrived });
        // Positions jump at a purge or a restart, with no message in between.
        let missed = missed.min(arrived.saturating_sub(arrived_before));
        Ok(Page {
            messages,
            cursor,
            missed,
            has_more,
        })
    }

    /// Where the last `count` messages among one shard's positions start.
    async fn start_of_last(
        &self,
        queue: Id,
        tap: &Tap,
        positions: Range<u64>,
        count: u64,
    ) -> Result<u64> {
        let Range { start: floor, end } = positions;
        let near = end.saturating_sub(count).max(floor);
        let first_from = |from| async move {
            let found = self.engine.peek(queue, from, 1).await?.pop();
            Ok::<_, Error>(
                found
                    .map(|it| it.entry.receipt.position)
                    .filter(|it| *it < end),
            )
        };
        if count == 0 || !tap.read(near..end, 1).is_empty() || first_from(floor).await?.is_none() {
            return Ok(near);
        }
        // The last message may lie far before the end, on the other side of a jump.
        let (mut after_last, mut empty_from) = (floor, end);
        while after_last < empty_from {
            let middle = after_last.midpoint(empty_from);
            match first_from(middle).await? {
                Some(position) => after_last = position + 1,
                None => empty_from = middle,
            }
        }
        Ok(after_last.saturating_sub(count).max(floor))
    }
}
