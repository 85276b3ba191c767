//! Messages as answers show them: with the body, attributes and id that a consumer would get.

use fanwise_aws::{AttributeField, AttributeFields};
use fanwise_engine::{Delivery, Logged};
use fanwise_model::{Api, Depth, Entry, MessageRef, Queue, Topic};

use super::rfc3339;
use crate::Admin;
use crate::api::{self, Location, Message, MessageState};
use crate::reply::Result;

/// A page of messages ends soon after their bodies reach this size.
pub const PAGE_BYTES: usize = 4 << 20;

/// How many of a queue's messages to read at once, so as to hold about a page of bytes.
pub fn batch_size(depth: Depth) -> usize {
    let mean_size = depth.bytes / depth.total().max(1);
    (PAGE_BYTES / (mean_size as usize).max(1)).clamp(4, 256)
}

impl Admin {
    pub(crate) fn message_id(&self, api: Api, id: MessageRef) -> String {
        match api {
            Api::Oci => id.number.to_string(),
            _ => self.engine.identity().uuid(id).to_string(),
        }
    }

    pub(crate) async fn show_queued(&self, queue: &Queue, delivery: Delivery) -> Result<Message> {
        let (entry, dedup_id) = (delivery.entry.clone(), delivery.message.dedup_id.clone());
        let (id, body, attributes): (_, _, AttributeFields) = match queue.meta.api {
            Api::Oci => (
                entry.number.to_string(),
                delivery.message.body,
                delivery
                    .message
                    .attributes
                    .into_iter()
                    .map(AttributeField::of)
                    .collect(),
            ),
            _ => {
                let message = self
                    .aws
                    .render(&self.aws.own_call(), queue, delivery)
                    .await?;
                (
                    message.message_id.to_string(),
                    message.body.into(),
                    (message.message_attributes.into_iter())
                        .map(AttributeField::of)
                        .collect(),
                )
            }
        };
        Ok(Message {
            id,
            position: entry.receipt.position.to_string(),
            time: rfc3339(entry.enqueued),
            group: entry.group.as_deref().map(Into::into),
            dedup_id: dedup_id.filter(|_| queue.ordering.is_fifo()),
            location: Location::Queue {
                state: state(&entry),
                receives: entry.receipt.receives,
                hidden_until: entry.hidden_until.map(rfc3339),
                expires: rfc3339(entry.expires),
                dead_letter_source: entry.dead_letter_source.as_deref().map(Into::into),
            },
            attributes: attributes.into_iter().map(show_attribute).collect(),
            body,
            truncated: false,
        })
    }

    pub(crate) fn show_logged(&self, topic: &Topic, logged: Logged) -> Message {
        let message = logged.message;
        let subject = message.detail("Subject").map(Into::into);
        let attributes = message.attributes.into_iter().map(AttributeField::of);
        Message {
            id: self.message_id(topic.meta.api, logged.id),
            position: logged.offset.to_string(),
            time: rfc3339(logged.arrived),
            location: Location::Topic { subject },
            group: message.group,
            dedup_id: message.dedup_id,
            attributes: attributes.map(show_attribute).collect(),
            body: message.body,
            truncated: false,
        }
    }
}

fn state(entry: &Entry) -> MessageState {
    match (entry.hidden_until, entry.receipt.receives) {
        (None, _) => MessageState::Visible,
        (Some(_), 0) => MessageState::Delayed,
        (Some(_), _) => MessageState::InFlight,
    }
}

fn show_attribute((name, field): (String, AttributeField)) -> (String, api::Attribute) {
    let data_type = field.data_type;
    let value = field
        .string_value
        .or(field.binary_value)
        .unwrap_or_default();
    (name, api::Attribute { data_type, value })
}
