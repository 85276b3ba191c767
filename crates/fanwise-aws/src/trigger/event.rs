//! The event that Lambda gives a function for a batch of SQS messages.

use std::collections::BTreeMap;

use fanwise_engine::Delivery;
use fanwise_model::Queue;
use serde::Serialize;
use uuid::Uuid;

use crate::arn::Arn;
use crate::sqs::SystemAttributes;
use crate::{AttributeField, Aws, Error, Md5Hex, Result, Text};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Event<'a> {
    records: Vec<Record<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Record<'a> {
    message_id: Uuid,
    receipt_handle: String,
    body: Text<'a>,
    attributes: SystemAttributes,
    message_attributes: BTreeMap<String, Attribute>,
    #[serde(skip_serializing_if = "Option::is_none")]
    md5_of_message_attributes: Option<Md5Hex>,
    md5_of_body: Md5Hex,
    event_source: &'static str,
    #[serde(rename = "eventSourceARN")]
    event_source_arn: &'a str,
    aws_region: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Attribute {
    #[serde(skip_serializing_if = "Option::is_none")]
    string_value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binary_value: Option<String>,
    // Lambda always sends these two, empty.
    string_list_values: &'static [()],
    binary_list_values: &'static [()],
    data_type: String,
}

impl From<AttributeField> for Attribute {
    fn from(field: AttributeField) -> Self {
        Self {
            string_value: field.string_value,
            binary_value: field.binary_value,
            string_list_values: &[],
            binary_list_values: &[],
            data_type: field.data_type,
        }
    }
}

/// Gives the event's JSON, and the `messageId` of each of its records.
pub async fn encode(
    aws: &Aws,
    queue: &Queue,
    deliveries: Vec<Delivery>,
) -> Result<(Vec<u8>, Vec<Uuid>)> {
    let (call, arn) = (aws.own_call(), queue.meta.key.as_str());
    let region = Arn::parse(arn).map_or("", |it| it.region);
    let mut records = Vec::with_capacity(deliveries.len());
    for delivery in deliveries {
        let receipt_handle =
            (aws.engine.identity()).seal_receipt(queue.meta.id, delivery.entry.receipt);
        let message = aws.render(&call, queue, delivery).await?;
        let attributes = message.message_attributes.into_iter();
        records.push(Record {
            message_id: message.message_id,
            receipt_handle,
            body: message.body,
            attributes: message.attributes,
            message_attributes: attributes
                .map(AttributeField::of)
                .map(|(name, field)| (name, field.into()))
                .collect(),
            md5_of_message_attributes: message.md5_of_message_attributes,
            md5_of_body: message.md5_of_body,
            event_source: "aws:sqs",
            event_source_arn: arn,
            aws_region: region,
        });
    }
    let ids = records.iter().map(|it| it.message_id).collect();
    let mut json = Vec::with_capacity(records.iter().map(|it| it.body.len() + 768).sum());
    fanwise_json::write(&Event { records }, &mut json).map_err(Error::internal)?;
    Ok((json, ids))
}
