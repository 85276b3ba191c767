//! Browses and searches a queue, a page at a time.

use fanwise_engine::Delivery;
use fanwise_model::Queue;

use super::render::{PAGE_BYTES, batch_size};
use super::search::Search;
use super::{limit, position};
use crate::Admin;
use crate::api::{Peek, PeekPage};
use crate::reply::Result;

impl Admin {
    pub(crate) async fn peek(&self, queue: &Queue, request: Peek) -> Result<PeekPage> {
        let limit = limit(request.limit, 20, 1000)?;
        let search = Search::new(request.search.as_deref(), request.group.as_deref());
        let mut batch = batch_size(self.engine.queue_stats(queue.meta.id).await?.depth);
        if search.is_empty() {
            batch = batch.min(limit + 1);
        }
        let (mut found, mut bytes) = (Vec::new(), 0);
        let collect = |delivery: Delivery| {
            if search.finds(self, queue, &delivery) {
                bytes += delivery.entry.size as usize;
                found.push(delivery);
            }
            found.len() < limit && bytes < PAGE_BYTES
        };
        let start = position(request.cursor.as_deref())?;
        let scanned = self.scan(queue.meta.id, start, batch, collect).await?;
        let mut messages = Vec::new();
        for delivery in found {
            messages.push(self.show_queued(queue, delivery).await?);
        }
        Ok(PeekPage {
            messages,
            scanned: scanned.count,
            cursor: scanned.next.map(|it| it.to_string()),
        })
    }
}
