//! SendMessage and SendMessageBatch.

use fanwise_model::{Accepted, Attribute, Message, Queue};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{BatchResult, attributes, bounded, check_fifo_id};
use crate::codec::is_xml_text;
use crate::error::Service;
use crate::message::{self, Kind, TRACE_HEADER, TRACE_HEADER_BYTES_MAX};
use crate::{
    AttributeField, AttributeFields, Aws, Call, Code, Error, FailedEntry, Md5Hex, Result,
    SequenceNumber, Text, batch,
};

const ATTRIBUTES_MAX: usize = 10;
const WRONG_QUEUE_TYPE: &str =
    "The request include parameter that is not valid for this queue type.";

/// The input of SendMessage, which has no `Id`, or one entry of a batch, which has no `QueueUrl`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SendMessage<'a> {
    #[serde(borrow)]
    pub queue_url: Text<'a>,
    #[serde(borrow)]
    pub id: Text<'a>,
    pub message_body: String,
    pub delay_seconds: Option<i64>,
    #[serde(alias = "MessageAttribute")]
    pub message_attributes: Option<AttributeFields>,
    #[serde(alias = "MessageSystemAttribute")]
    pub message_system_attributes: Option<AttributeFields>,
    pub message_deduplication_id: Option<String>,
    pub message_group_id: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SendMessageBatch<'a> {
    #[serde(borrow)]
    pub queue_url: Text<'a>,
    #[serde(borrow, alias = "SendMessageBatchRequestEntry")]
    pub entries: Vec<SendMessage<'a>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Sent<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Text<'a>>,
    pub message_id: Uuid,
    #[serde(rename = "MD5OfMessageBody")]
    pub md5_of_body: Md5Hex,
    #[serde(
        rename = "MD5OfMessageAttributes",
        skip_serializing_if = "Option::is_none"
    )]
    pub md5_of_attributes: Option<Md5Hex>,
    #[serde(
        rename = "MD5OfMessageSystemAttributes",
        skip_serializing_if = "Option::is_none"
    )]
    pub md5_of_system_attributes: Option<Md5Hex>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sequence_number: Option<SequenceNumber>,
}

impl Aws {
    pub async fn send_message(
        &self,
        call: &Call<'_>,
        input: SendMessage<'_>,
    ) -> Result<Sent<'static>> {
        let queue = self.queue(call, &input.queue_url)?;
        check_fifo_fields(&queue, &input)?;
        let (message, mut sent) = prepare(call, &queue, input)?;
        self.engine.admit_key(call.key_id(), queue.meta.id).await?;
        for accepted in self.engine.send(queue.meta.id, &[message]).await? {
            self.complete(&queue, &mut sent, accepted);
        }
        Ok(sent)
    }

    /// A fault in a message fails its own entry, but a missing FIFO id fails the call.
    pub async fn send_message_batch<'a>(
        &self,
        call: &Call<'_>,
        input: SendMessageBatch<'a>,
    ) -> Result<BatchResult<'a, Sent<'a>>> {
        let (queue, entries) = (self.queue(call, &input.queue_url)?, input.entries);
        batch::check(
            Service::Sqs,
            "SendMessageBatch",
            self.config.max_batch,
            &entries,
            |entry| &entry.id,
        )?;
        let total: usize = entries.iter().map(SendMessage::size).sum();
        if total > attributes::MESSAGE_BYTES_MAX {
            let limit = attributes::MESSAGE_BYTES_MAX;
            return Err(Code::BatchRequestTooLong.because(format!(
                "Batch requests cannot be longer than {limit} bytes. You have sent {total} bytes."
            )));
        }
        let mut messages = Vec::with_capacity(entries.len());
        let mut result = BatchResult {
            successful: Vec::with_capacity(entries.len()),
            failed: Vec::new(),
        };
        for mut entry in entries {
            check_fifo_fields(&queue, &entry)
                .map_err(|error| Code::InvalidParameter.because(error.message))?;
            let id = std::mem::take(&mut entry.id);
            match prepare(call, &queue, entry) {
                Ok((message, sent)) => {
                    messages.push(message);
                    result.successful.push(Sent {
                        id: Some(id),
                        ..sent
                    });
                }
                Err(error) => result
                    .failed
                    .push(FailedEntry::new(Service::Sqs, id, error)),
            }
        }
        if !messages.is_empty() {
            self.engine.admit_key(call.key_id(), queue.meta.id).await?;
            let accepted = self.engine.send(queue.meta.id, &messages).await?;
            for (sent, accepted) in result.successful.iter_mut().zip(accepted) {
                self.complete(&queue, sent, accepted);
            }
        }
        Ok(result)
    }

    fn complete(&self, queue: &Queue, sent: &mut Sent, accepted: Accepted) {
        if !accepted.is_duplicate {
            (self.digests).remember((accepted.id.number, accepted.at), sent.md5_of_body);
        }
        sent.message_id = self.engine.identity().uuid(accepted.id);
        sent.sequence_number = queue
            .ordering
            .is_fifo()
            .then_some(SequenceNumber::in_queue(queue, accepted.id.number));
    }
}

impl SendMessage<'_> {
    /// Checks it as SendMessage to `queue` does, and gives what that would store.
    pub fn into_message(self, call: &Call, queue: &Queue) -> Result<Message> {
        check_fifo_fields(queue, &self)?;
        Ok(prepare(call, queue, self)?.0)
    }

    fn size(&self) -> usize {
        message::size(&self.message_body, self.message_attributes.as_ref())
    }
}

fn check_fifo_fields(queue: &Queue, input: &SendMessage) -> Result<()> {
    if !queue.ordering.is_fifo() {
        return Ok(());
    }
    if input.message_group_id.is_none() {
        return Err(Error::missing("MessageGroupId"));
    }
    if input.message_deduplication_id.is_none() && !attributes::deduplicates_by_content(queue) {
        return Err(Code::InvalidParameter.because(
            "The queue should either have ContentBasedDeduplication enabled or \
             MessageDeduplicationId provided explicitly",
        ));
    }
    Ok(())
}

/// Checks one message. The answer still lacks its ids.
fn prepare(call: &Call, queue: &Queue, input: SendMessage) -> Result<(Message, Sent<'static>)> {
    check_body(queue, &input)?;
    check_fifo_id(input.message_group_id.as_deref(), "MessageGroupId")?;
    check_fifo_id(
        input.message_deduplication_id.as_deref(),
        "MessageDeduplicationId",
    )?;
    let delay = bounded(
        input.delay_seconds,
        "DelaySeconds",
        0..=900,
        "DelaySeconds must be >= 0 and <= 900.",
    )?;
    let body = input.message_body;
    let (dedup_id, delay) = match (
        queue.ordering.is_fifo(),
        input.message_deduplication_id,
        delay,
    ) {
        (true, _, Some(delay @ 1..)) => {
            return Err(Error::invalid_value(
                delay,
                "DelaySeconds",
                WRONG_QUEUE_TYPE,
            ));
        }
        (true, id, _) => (
            Some(id.unwrap_or_else(|| message::content_dedup_id(&body))),
            None,
        ),
        (false, Some(id), _) => {
            return Err(Error::invalid_value(
                id,
                "MessageDeduplicationId",
                "The request includes a parameter that is not valid for this queue type.",
            ));
        }
        (false, None, delay) => (None, delay.map(|seconds| seconds * 1000)),
    };
    let attributes = user_attributes(input.message_attributes.unwrap_or_default())?;
    let trace = trace_header(input.message_system_attributes.unwrap_or_default())?;
    let sent = Sent {
        id: None,
        message_id: Uuid::nil(),
        md5_of_body: Md5Hex::of_body(&body),
        md5_of_attributes: Md5Hex::of_attributes(&attributes),
        md5_of_system_attributes: Md5Hex::of_attributes(trace.as_slice()),
        sequence_number: None,
    };
    let trace = trace
        .and_then(|given| AttributeField::of(given).1.string_value)
        .or(call.trace_header.map(str::to_owned));
    let details = trace
        .map(|header| (TRACE_HEADER.into(), header))
        .into_iter()
        .collect();
    Ok((
        Message {
            body,
            attributes,
            group: input.message_group_id,
            dedup_id,
            details,
            delay,
        },
        sent,
    ))
}

fn check_body(queue: &Queue, input: &SendMessage) -> Result<()> {
    if input.message_body.is_empty() {
        return Err(Error::missing("MessageBody"));
    }
    let limit = attributes::message_bytes_max(queue);
    if input.size() > limit {
        return Err(Code::InvalidParameter.because(format!(
            "One or more parameters are invalid. Reason: Message must be shorter than {limit} \
             bytes."
        )));
    }
    if !is_xml_text(&input.message_body) {
        return Err(Code::InvalidMessageContents.because(
            "Invalid characters found. Valid unicode characters are #x9 | #xA | #xD | #x20 to \
             #xD7FF | #xE000 to #xFFFD | #x10000 to #x10FFFF",
        ));
    }
    Ok(())
}

fn user_attributes(fields: AttributeFields) -> Result<Vec<Attribute>> {
    if fields.len() > ATTRIBUTES_MAX {
        let count = fields.len();
        return Err(Code::InvalidParameter.because(format!(
            "Number of message attributes [{count}] exceeds the allowed maximum [{ATTRIBUTES_MAX}]."
        )));
    }
    refuse_list_values(&fields)?;
    let convert = |(name, field): (String, AttributeField)| match attribute_fault(&name, &field) {
        Some(fault) => Err(Code::InvalidParameter.because(fault)),
        None => field.into_attribute(name),
    };
    fields.into_iter().map(convert).collect()
}

fn refuse_list_values(fields: &AttributeFields) -> Result<()> {
    if fields.values().any(AttributeField::has_list_values) {
        return Err(Code::UnsupportedOperation
            .because("Message attribute list values in SendMessage operation are not supported."));
    }
    Ok(())
}

fn attribute_fault(name: &str, field: &AttributeField) -> Option<String> {
    if name.is_empty() || name.len() > 256 {
        return Some("Message (user) attribute names must be between 1 and 256 bytes long.".into());
    }
    if !name.chars().all(message::is_attribute_name_char) || name.split('.').any(str::is_empty) {
        return Some(format!(
            "The message attribute name '{name}' is invalid. Attribute name can contain A-Z, \
             a-z, 0-9, underscore (_), hyphen (-), and period (.) characters."
        ));
    }
    if message::is_reserved_name(name) {
        return Some(
            "You can't use message attribute names beginning with 'AWS.' or 'Amazon.'. These \
             strings are reserved for internal use."
                .into(),
        );
    }
    let Some(kind) = field
        .kind()
        .filter(|_| field.data_type.len() <= 256 && is_xml_text(&field.data_type))
    else {
        return Some(format!(
            "The type of message (user) attribute '{name}' is invalid. You must use only the \
             following supported type prefixes: Binary, Number, String."
        ));
    };
    match field.value() {
        None => {
            let kind = field.data_type.split('.').next().unwrap_or_default();
            Some(format!(
                "Message (user) attribute '{name}' must contain a non-empty value of type '{kind}'."
            ))
        }
        Some(value) if kind == Kind::Number && !message::is_number(value) => Some(format!(
            "Can't cast the value of message (user) attribute '{name}' to a number."
        )),
        Some(value) if !is_xml_text(value) => Some(format!(
            "Message (user) attribute '{name}' contains an invalid binary character."
        )),
        Some(_) => None,
    }
}

/// The one system attribute that can be sent.
fn trace_header(mut fields: AttributeFields) -> Result<Option<Attribute>> {
    refuse_list_values(&fields)?;
    let trace = fields.remove_entry(TRACE_HEADER);
    if let Some(name) = fields.keys().next() {
        return Err(Code::InvalidParameter.because(format!(
            "Message system attribute name '{name}' is invalid."
        )));
    }
    let convert = |(name, field): (String, AttributeField)| {
        let is_fit = |value: &str| value.len() <= TRACE_HEADER_BYTES_MAX && is_xml_text(value);
        if field.data_type != "String" || !field.value().is_some_and(is_fit) {
            return Err(Code::InvalidParameter.because(format!(
                "Message system attribute '{name}' must contain a value of type 'String', 1 \
                 to {TRACE_HEADER_BYTES_MAX} bytes long."
            )));
        }
        // The one field that every X-Ray trace header has.
        let is_root = |part: &str| part.trim_start().starts_with("Root=");
        if !field.value().is_some_and(|it| it.split(';').any(is_root)) {
            return Err(Code::InvalidParameter.because(format!(
                "Message system attribute '{name}' must be an X-Ray trace header, with a Root field."
            )));
        }
        field.into_attribute(name)
    };
    trace.map(convert).transpose()
}
