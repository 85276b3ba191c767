//! Publish and PublishBatch.

use fanwise_model::{Accepted, Attribute, Message, Topic};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use uuid::Uuid;

use super::envelope::{self, SUBJECT};
use super::topic_attributes;
use crate::error::Service;
use crate::message::{self, Kind, TRACE_HEADER};
use crate::{
    AttributeField, AttributeFields, Aws, Call, Code, Error, FailedEntry, Result, SequenceNumber,
    Text, batch,
};

const SUBJECT_CHARS_MAX: usize = 100;

/// The input of Publish, which has no `Id`, or one entry of a batch, which has no target.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Publish<'a> {
    #[serde(borrow)]
    pub topic_arn: Option<Text<'a>>,
    #[serde(borrow)]
    pub target_arn: Option<Text<'a>>,
    pub phone_number: Option<String>,
    #[serde(borrow)]
    pub id: Text<'a>,
    pub message: String,
    pub subject: Option<String>,
    pub message_structure: Option<String>,
    pub message_attributes: AttributeFields,
    pub message_deduplication_id: Option<String>,
    pub message_group_id: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct PublishBatch<'a> {
    #[serde(borrow)]
    pub topic_arn: Text<'a>,
    #[serde(borrow, rename = "PublishBatchRequestEntries")]
    pub entries: Vec<Publish<'a>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Published<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Text<'a>>,
    pub message_id: Uuid,
    pub sequence_number: Option<SequenceNumber>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct PublishedBatch<'a> {
    pub successful: Vec<Published<'a>>,
    /// Always empty, as a fault in any entry fails the call.
    pub failed: Vec<FailedEntry<'a>>,
}

impl Aws {
    pub async fn publish(&self, call: &Call<'_>, input: Publish<'_>) -> Result<Published<'static>> {
        let topic = match (&input.topic_arn, &input.target_arn) {
            _ if input.phone_number.is_some() => {
                return Err(Error::invalid(
                    "PhoneNumber Reason: fanwise does not support SMS",
                ));
            }
            (None, Some(arn)) if arn.contains(":endpoint/") => {
                return Err(Error::invalid(
                    "TargetArn Reason: fanwise does not support mobile push",
                ));
            }
            (Some(arn), _) | (None, Some(arn)) => self.topic(call, arn)?,
            (None, None) => {
                return Err(Error::invalid(
                    "TopicArn or TargetArn Reason: no value for required parameter",
                ));
            }
        };
        self.engine.admit_key(call.key_id(), topic.meta.id).await?;
        let accepted = self
            .engine
            .publish(topic.meta.id, &[input.into_message(call, &topic)?])
            .await?;
        let accepted = accepted
            .first()
            .ok_or_else(|| Error::internal("a publish was not answered"))?;
        Ok(self.published(&topic, None, accepted))
    }

    pub async fn publish_batch<'a>(
        &self,
        call: &Call<'_>,
        input: PublishBatch<'a>,
    ) -> Result<PublishedBatch<'a>> {
        let (topic, entries) = (self.topic(call, &input.topic_arn)?, input.entries);
        batch::check(
            Service::Sns,
            "PublishBatch",
            self.config.max_batch,
            &entries,
            |entry| &entry.id,
        )?;
        if entries.iter().map(Publish::size).sum::<usize>()
            > topic_attributes::message_bytes_max(&topic)
        {
            return Err(Code::BatchRequestTooLong
                .because("The length of all the messages put together is more than the limit."));
        }
        let (mut ids, mut messages) = (
            Vec::with_capacity(entries.len()),
            Vec::with_capacity(entries.len()),
        );
        for (number, mut entry) in (1..).zip(entries) {
            ids.push(std::mem::take(&mut entry.id));
            messages.push(prepare(call, &topic, entry, Some(number))?);
        }
        self.engine.admit_key(call.key_id(), topic.meta.id).await?;
        let accepted = self.engine.publish(topic.meta.id, &messages).await?;
        let successful = ids
            .into_iter()
            .zip(&accepted)
            .map(|(id, accepted)| self.published(&topic, Some(id), accepted));
        Ok(PublishedBatch {
            successful: successful.collect(),
            failed: Vec::new(),
        })
    }

    fn published<'a>(
        &self,
        topic: &Topic,
        id: Option<Text<'a>>,
        accepted: &Accepted,
    ) -> Published<'a> {
        Published {
            id,
            message_id: self.engine.identity().uuid(accepted.id),
            sequence_number: topic
                .ordering
                .is_fifo()
                .then_some(SequenceNumber::in_topic(accepted.id.number)),
        }
    }
}

impl Publish<'_> {
    /// Checks it as Publish to `topic` does, and gives what that would store.
    pub fn into_message(self, call: &Call, topic: &Topic) -> Result<Message> {
        if self.size() > topic_attributes::message_bytes_max(topic) {
            return Err(Error::invalid("Message too long"));
        }
        prepare(call, topic, self, None)
    }

    fn size(&self) -> usize {
        message::size(&self.message, Some(&self.message_attributes))
    }
}

/// Checks one message. `number` is its place in a batch.
fn prepare(
    call: &Call,
    topic: &Topic,
    mut input: Publish,
    number: Option<usize>,
) -> Result<Message> {
    let is_fit = |subject: &str| {
        (1..=SUBJECT_CHARS_MAX).contains(&subject.chars().count())
            && !subject.contains(char::is_control)
    };
    if !input.subject.as_deref().is_none_or(is_fit) {
        return Err(Error::invalid("Subject"));
    }
    if input.message.is_empty() {
        return Err(Error::invalid("Empty message"));
    }
    // AWS takes any other MessageStructure as plain text.
    let structured = (input.message_structure.as_deref() == Some("json"))
        .then(|| unpack_structure(&input.message))
        .transpose()?;
    let dedup_id = dedup_id(topic, &mut input)?;
    let attributes = input
        .message_attributes
        .into_iter()
        .map(|(name, field)| attribute(name, field, number));
    let mut message = Message {
        attributes: attributes.collect::<Result<_>>()?,
        group: input.message_group_id,
        dedup_id,
        ..structured.unwrap_or_else(|| Message {
            body: input.message,
            ..Message::default()
        })
    };
    message
        .details
        .extend(input.subject.map(|subject| (SUBJECT.into(), subject)));
    message.details.extend(
        call.trace_header
            .map(|header| (TRACE_HEADER.into(), header.into())),
    );
    Ok(message)
}

/// Checks both FIFO ids and gives the one to deduplicate by.
fn dedup_id(topic: &Topic, input: &mut Publish) -> Result<Option<String>> {
    for (id, parameter) in [
        (&input.message_group_id, "MessageGroupId"),
        (&input.message_deduplication_id, "MessageDeduplicationId"),
    ] {
        if !id.as_deref().is_none_or(message::is_fifo_id) {
            return Err(Error::invalid(format_args!(
                "{parameter} Reason: {parameter} can only include alphanumeric and \
                 punctuation characters. 1 to 128 in length."
            )));
        }
    }
    match (
        topic.ordering.is_fifo(),
        input.message_deduplication_id.take(),
    ) {
        (false, None) => Ok(None),
        (false, Some(_)) => Err(Error::invalid(
            "MessageDeduplicationId Reason: The request includes MessageDeduplicationId \
             parameter that is not valid for this topic type",
        )),
        (true, _) if input.message_group_id.is_none() => Err(Error::invalid(
            "The MessageGroupId parameter is required for FIFO topics",
        )),
        (true, Some(id)) => Ok(Some(id)),
        (true, None) if topic_attributes::deduplicates_by_content(topic) => {
            Ok(Some(message::content_dedup_id(&input.message)))
        }
        (true, None) => Err(Error::invalid(
            "The topic should either have ContentBasedDeduplication enabled or \
             MessageDeduplicationId provided explicitly",
        )),
    }
}

/// Makes the text for queues the body, which filters and jobs read, and keeps those for HTTP among the details.
fn unpack_structure(json: &str) -> Result<Message> {
    let mut texts: Map<String, Value> = serde_json::from_str(json)
        .map_err(|_| Error::invalid("Message Structure - JSON message body failed to parse"))?;
    let mut take = |protocol| match texts.remove(protocol) {
        Some(Value::String(text)) => Some(text),
        _ => None,
    };
    let default = take("default").ok_or_else(|| {
        Error::invalid("Message Structure - No default entry in JSON message body")
    })?;
    let (body, default) = match take("sqs") {
        Some(text) => (text, Some(default)),
        None => (default, None),
    };
    if body.is_empty() {
        return Err(Error::invalid("Empty message"));
    }
    let variants = [
        ("http", take("http")),
        ("https", take("https")),
        ("default", default),
    ];
    let details = variants
        .into_iter()
        .filter_map(|(protocol, text)| Some((envelope::variant_detail(protocol), text?)));
    Ok(Message {
        body,
        details: details.collect(),
        ..Message::default()
    })
}

fn attribute(name: String, field: AttributeField, number: Option<usize>) -> Result<Attribute> {
    if field.data_type.is_empty() {
        let entry = number
            .map(|number| format!("publishBatchRequestEntries.{number}.member."))
            .unwrap_or_default();
        return Err(Code::ValidationError.because(format!(
            "1 validation error detected: Value null at \
             '{entry}messageAttributes.{name}.member.dataType' failed to satisfy constraint: \
             Member must not be null"
        )));
    }
    match name_fault(&name).or_else(|| value_fault(&name, &field)) {
        Some(fault) => Err(Code::ParameterValueInvalid.because(fault)),
        None => field.into_attribute(name),
    }
}

fn name_fault(name: &str) -> Option<String> {
    if let Some(char) = name
        .chars()
        .find(|char| !message::is_attribute_name_char(*char))
    {
        return Some(format!(
            "Invalid non-alphanumeric character '#x{:X}' was found in the message attribute \
             name. Can only include alphanumeric characters, hyphens, underscores, or dots.",
            u32::from(char)
        ));
    }
    // SNS reads its own settings for SMS and mobile push from attributes, which other endpoints get too.
    let is_reserved = message::is_reserved_name(name)
        && !name.starts_with("AWS.SNS.")
        && !name.starts_with("AWS.MM.");
    let fault = match name {
        "" => "The message attribute name must not be empty.",
        _ if name.len() > 256 => "Length of message attribute name must be less than 256 bytes.",
        _ if name.starts_with('.') => {
            "Invalid message attribute name starting with character '.' was found."
        }
        _ if name.ends_with('.') => {
            "Invalid message attribute name ending with character '.' was found."
        }
        _ if name.contains("..") => "Message attribute name can not have successive '.' character.",
        _ if is_reserved => {
            "Message attribute names starting with 'AWS.' or 'Amazon.' are reserved for use \
             by Amazon."
        }
        _ => return None,
    };
    Some(fault.into())
}

fn value_fault(name: &str, field: &AttributeField) -> Option<String> {
    let data_type = &field.data_type;
    let Some(kind) = field.kind().filter(|_| data_type.len() <= 256) else {
        return Some(format!(
            "The message attribute '{name}' has an invalid message attribute type, the set of \
             supported type prefixes is Binary, Number, and String."
        ));
    };
    let (right, wrong) = if kind == Kind::Binary {
        ("Binary", &field.string_value)
    } else {
        ("String", &field.binary_value)
    };
    match field.value() {
        _ if wrong.as_ref().is_some_and(|value| !value.is_empty()) => Some(format!(
            "The message attribute '{name}' with type '{data_type}' must use field '{right}'."
        )),
        None => Some(format!(
            "The message attribute '{name}' must contain non-empty message attribute value \
             for message attribute type '{data_type}'."
        )),
        Some(value) if kind == Kind::Number && !message::is_number(value) => Some(format!(
            "Could not cast message attribute '{name}' value to number."
        )),
        Some(_) => None,
    }
}
