//! Moves the dead letters that are events from a queue to a topic, where every subscriber and job gets them.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use fanwise_engine::{Delivery, Engine};
use fanwise_model::{AttributeValue, Error, Message, Purpose, Queue, Receive, Topic};

use crate::input::{hide, publish_received};

const BATCH: u32 = 1000;
/// How long a message that stays is hidden, so that those behind it can be received.
const LEASE: u64 = 60_000;
/// The most that a topic takes.
const MESSAGE_BYTES_MAX: usize = 256 << 10;
/// Bounds the memory for messages that stay.
const STAYING_MAX: usize = 100_000;

/// Moves the `total` messages that the queue holds now, at most `rate` a second. Rows that an output dropped stay.
///
/// Each message leaves the queue in the commit that publishes it. `goes_on` is told how many have moved, and may end
/// the move. Gives whether every message was reached: one that a consumer holds is not.
pub async fn redrive_to_topic(
    engine: &Engine,
    (queue, total): (&Queue, u64),
    topic: &Topic,
    rate: Option<NonZeroU32>,
    goes_on: impl Fn(u64) -> bool,
) -> Result<bool, Error> {
    let (started, id, mut staying) = (engine.now(), queue.meta.id, BTreeMap::new());
    let (mut moved, mut left) = (0, 0);
    let count = rate.map_or(BATCH, |it| it.get().div_ceil(10).min(BATCH));
    while goes_on(moved) && moved + left < total && staying.len() < STAYING_MAX {
        let request = Receive {
            bytes_max: Some(2 << 20),
            purpose: Purpose::Job,
            visibility: Some(LEASE),
            wait: 200,
            ..Receive::new(id, count as usize)
        };
        let mut deliveries = engine.receive(request).await?;
        if deliveries.is_empty() {
            break;
        }
        // A newer message may be one that this very move has made fail again.
        let is_old = |it: &Delivery| it.entry.enqueued <= started;
        for it in deliveries.extract_if(.., |it| !is_old(it) || !is_event(&it.message)) {
            let is_new = staying
                .insert(it.entry.receipt.position, it.entry.receipt)
                .is_none();
            left += u64::from(is_new && is_old(&it));
        }
        let convert = |it: &Delivery| as_published(engine, it, queue, topic);
        let count = publish_received(engine, id, topic.meta.id, deliveries, &convert).await?;
        moved += count;
        if let Some(rate) = rate {
            tokio::time::sleep(Duration::from_secs(count) / rate.get()).await;
        }
    }
    for receipts in Vec::from_iter(staying.into_values()).chunks(BATCH as usize) {
        hide(engine, id, receipts.iter().copied(), 0).await?;
    }
    Ok(moved + left >= total)
}

/// Whether a dead letter may go to a topic: it is no output's row, and is small enough.
pub fn is_event(message: &Message) -> bool {
    let is_row = message.attributes.iter().any(|it| {
        it.name == "fanwise.kind" && matches!(&it.value, AttributeValue::Text(kind) if kind == "unfit" || kind == "conflict")
    });
    !is_row && message.body.len() <= MESSAGE_BYTES_MAX
}

/// The message as its sender wrote it, with what a FIFO topic needs.
pub fn as_published(engine: &Engine, delivery: &Delivery, queue: &Queue, topic: &Topic) -> Message {
    let (entry, is_fifo) = (&delivery.entry, topic.ordering.is_fifo());
    let mut attributes = delivery.message.attributes.clone();
    attributes.retain(|it| !it.name.starts_with("fanwise."));
    let group = entry.group.as_deref().or(delivery.message.group.as_deref());
    Message {
        body: delivery.message.body.clone(),
        attributes,
        group: group
            .or(is_fifo.then_some(&*queue.meta.name))
            .map(Into::into),
        dedup_id: is_fifo.then(|| {
            format!(
                "{}-{}",
                engine.identity().uuid(entry.id),
                entry.receipt.position
            )
        }),
        ..Message::default()
    }
}
