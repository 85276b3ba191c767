//! ReceiveMessage, and how a stored message looks to an SQS consumer.

use std::borrow::Cow;

use bytes::Bytes;
use compact_str::CompactString;
use fanwise_engine::Delivery;
use fanwise_model::{AttributeOf, AttributeValueOf, Format, MessageOf, Queue, Receive};
use http::Response;
use serde::{Deserialize, Serialize, Serializer};
use uuid::Uuid;

use super::{attributes, bounded, check_fifo_id};
use crate::codec::{Reply, to_xml_text};
use crate::digests::BodyKey;
use crate::message::{TRACE_HEADER, value_text};
use crate::sns::envelope::has_variants;
use crate::{Aws, Call, Md5Hex, Result, SequenceNumber, Text, arn};

/// As much as ten of the largest messages, so that larger batches make no larger answers.
const RECEIVED_BYTES_MAX: usize = 10 * attributes::MESSAGE_BYTES_MAX;

/// About what an answer adds around each message, and around them all.
const WRAPPING_BYTES: usize = 512;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ReceiveMessage<'a> {
    #[serde(borrow)]
    pub queue_url: Text<'a>,
    #[serde(borrow, alias = "AttributeName")]
    pub attribute_names: Option<Vec<Text<'a>>>,
    #[serde(borrow, alias = "MessageSystemAttributeName")]
    pub message_system_attribute_names: Option<Vec<Text<'a>>>,
    #[serde(borrow, alias = "MessageAttributeName")]
    pub message_attribute_names: Option<Vec<Text<'a>>>,
    pub max_number_of_messages: Option<i64>,
    pub visibility_timeout: Option<i64>,
    pub wait_time_seconds: Option<i64>,
    pub receive_request_attempt_id: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Received<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<ReceivedMessage<'a>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ReceivedMessage<'a> {
    pub message_id: Uuid,
    /// A message that was only looked at has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt_handle: Option<String>,
    #[serde(rename = "MD5OfBody")]
    pub md5_of_body: Md5Hex,
    pub body: Text<'a>,
    #[serde(skip_serializing_if = "SystemAttributes::is_empty")]
    pub attributes: SystemAttributes,
    #[serde(
        rename = "MD5OfMessageAttributes",
        skip_serializing_if = "Option::is_none"
    )]
    pub md5_of_message_attributes: Option<Md5Hex>,
    #[serde(serialize_with = "by_name", skip_serializing_if = "Vec::is_empty")]
    pub message_attributes: Vec<AttributeOf<Text<'a>>>,
}

fn by_name<S: Serializer>(
    attributes: &[AttributeOf<Text>],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Field<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        string_value: Option<Cow<'a, str>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        binary_value: Option<Cow<'a, str>>,
        data_type: &'a str,
    }
    serializer.collect_map(attributes.iter().map(|it| {
        let (string_value, binary_value) = match it.value {
            AttributeValueOf::Text(_) => (Some(value_text(&it.value)), None),
            AttributeValueOf::Binary(_) => (None, Some(value_text(&it.value))),
        };
        let field = Field {
            string_value,
            binary_value,
            data_type: &it.data_type,
        };
        (&it.name, field)
    }))
}

/// Names and values, which are serialised as a map.
#[derive(Debug, Default)]
pub struct SystemAttributes(pub Vec<(&'static str, CompactString)>);

impl SystemAttributes {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Serialize for SystemAttributes {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

/// The attributes that a consumer asked for.
struct RequestedAttributes<'a> {
    system: Vec<Text<'a>>,
    user: Vec<Text<'a>>,
}

impl RequestedAttributes<'_> {
    fn has_system(&self, name: &str) -> bool {
        self.system
            .iter()
            .any(|asked| &**asked == "All" || &**asked == name)
    }

    fn has_user(&self, name: &str) -> bool {
        self.user
            .iter()
            .any(|asked| match asked.strip_suffix(".*") {
                Some(prefix) => name.starts_with(prefix),
                None => matches!(&**asked, "All" | "*") || &**asked == name,
            })
    }
}

impl Aws {
    pub(crate) async fn receive_message(
        &self,
        call: &Call<'_>,
        input: ReceiveMessage<'_>,
        reply: Reply<'_>,
    ) -> Result<Response<Bytes>> {
        let queue = self.queue(call, &input.queue_url)?;
        let max = bounded(
            input.max_number_of_messages,
            "MaxNumberOfMessages",
            1..=self.config.max_batch as u64,
            format_args!(
                "Must be between 1 and {}, if provided.",
                self.config.max_batch
            ),
        )?;
        let wait = bounded(
            input.wait_time_seconds,
            "WaitTimeSeconds",
            0..=20,
            "Must be >= 0 and <= 20, if provided.",
        )?;
        let visibility = bounded(
            input.visibility_timeout,
            "VisibilityTimeout",
            0..=43_200,
            "Must be between 0 and 43200, if provided.",
        )?;
        let attempt_id = input
            .receive_request_attempt_id
            .filter(|_| queue.ordering.is_fifo());
        check_fifo_id(attempt_id.as_deref(), "ReceiveRequestAttemptId")?;
        let mut system = input.attribute_names.unwrap_or_default();
        system.extend(input.message_system_attribute_names.into_iter().flatten());
        let wanted = RequestedAttributes {
            system,
            user: input.message_attribute_names.unwrap_or_default(),
        };

        let request = Receive {
            visibility: visibility.map(|seconds| seconds * 1000),
            wait: wait.map_or_else(|| attributes::wait(&queue), |seconds| seconds * 1000),
            attempt_id,
            bytes_max: Some(RECEIVED_BYTES_MAX),
            ..Receive::new(queue.meta.id, max.unwrap_or(1) as usize)
        };
        let deliveries = self.engine.receive_encoded(request).await?;
        let (mut messages, mut bytes) = (Vec::with_capacity(deliveries.len()), WRAPPING_BYTES);
        for encoded in &deliveries {
            let mut delivery = self.engine.decode(encoded)?;
            self.present_to_queue(call, &mut delivery).await?;
            // Escapes make a body longer.
            bytes += delivery.message.size() * 5 / 4 + WRAPPING_BYTES;
            let identity = self.engine.identity();
            messages.push(ReceivedMessage {
                receipt_handle: Some(identity.seal_receipt(queue.meta.id, encoded.entry.receipt)),
                ..self.shape(call, &queue, delivery, &wanted)
            });
        }
        reply.success_of_size(&Received { messages }, bytes)
    }

    /// A message of `queue` as a consumer that asks for every attribute sees it, without a receipt handle.
    pub async fn render(
        &self,
        call: &Call<'_>,
        queue: &Queue,
        delivery: Delivery,
    ) -> Result<ReceivedMessage<'static>> {
        let mut delivery = delivery.convert();
        self.present_to_queue(call, &mut delivery).await?;
        let all = RequestedAttributes {
            system: vec!["All".into()],
            user: vec!["All".into()],
        };
        Ok(self.shape(call, queue, delivery, &all))
    }

    /// Gives a message that came from a topic the body that its subscription calls for.
    async fn present_to_queue(
        &self,
        call: &Call<'_>,
        delivery: &mut Delivery<Text<'_>>,
    ) -> Result<()> {
        if delivery.published.is_some() {
            self.choose_variant(delivery);
            if delivery.entry.format == Format::Envelope {
                delivery.message.body = self.envelope(call, delivery, false).await?.into();
                delivery.message.attributes.clear();
            }
        }
        Ok(())
    }

    fn shape<'a>(
        &self,
        call: &Call,
        queue: &Queue,
        mut delivery: Delivery<Text<'a>>,
        wanted: &RequestedAttributes,
    ) -> ReceivedMessage<'a> {
        let message_id = self.engine.identity().uuid(delivery.entry.id);
        let attributes = system_attributes(queue, &delivery, message_id, wanted);
        let body_key = body_key(call, &delivery);
        let message = &mut delivery.message;
        message
            .attributes
            .retain(|attribute| wanted.has_user(&attribute.name));
        message.attributes.sort_by(|a, b| a.name.cmp(&b.name));
        if call.answers_in_xml {
            fit_to_xml(message);
        }
        ReceivedMessage {
            message_id,
            receipt_handle: None,
            md5_of_body: match body_key {
                Some(key) => self.digests.of(key, &message.body),
                None => Md5Hex::of_body(&message.body),
            },
            md5_of_message_attributes: Md5Hex::of_attributes(&message.attributes),
            attributes,
            body: delivery.message.body,
            message_attributes: delivery.message.attributes,
        }
    }
}

/// Names the body of a message, if this consumer gets it exactly as it is stored.
fn body_key(call: &Call, delivery: &Delivery<Text>) -> Option<BodyKey> {
    let is_as_stored = delivery.entry.format == Format::Raw
        && !has_variants(&delivery.message)
        && !call.answers_in_xml;
    let at = (delivery.published.as_ref()).map_or(delivery.entry.enqueued, |it| it.at);
    is_as_stored.then_some((delivery.entry.number, at))
}

/// SNS takes characters that XML cannot carry. They are replaced before hashing, so that SDKs accept the digests.
fn fit_to_xml(message: &mut MessageOf<Text>) {
    let values = message
        .attributes
        .iter_mut()
        .filter_map(|attribute| match &mut attribute.value {
            AttributeValueOf::Text(text) => Some(text),
            AttributeValueOf::Binary(_) => None,
        });
    for text in values.chain([&mut message.body]) {
        if let Cow::Owned(fitted) = to_xml_text(text) {
            *text = fitted.into();
        }
    }
}

fn system_attributes(
    queue: &Queue,
    delivery: &Delivery<Text>,
    message_id: Uuid,
    wanted: &RequestedAttributes,
) -> SystemAttributes {
    if wanted.system.is_empty() {
        return SystemAttributes::default();
    }
    let mut attributes = Vec::with_capacity(9);
    let mut offer = |name, value: Option<&str>| {
        if let Some(value) = value.filter(|_| wanted.has_system(name)) {
            attributes.push((name, value.into()));
        }
    };
    let (entry, mut digits) = (&delivery.entry, itoa::Buffer::new());
    let source = entry.dead_letter_source.as_deref();
    offer("SenderId", Some(arn::account_of(&queue.meta.key)));
    offer("SentTimestamp", Some(digits.format(entry.enqueued)));
    offer(
        "ApproximateReceiveCount",
        Some(digits.format(entry.receipt.receives)),
    );
    offer(
        "ApproximateFirstReceiveTimestamp",
        entry.first_received.map(|at| digits.format(at)),
    );
    offer("MessageGroupId", entry.group.as_deref());
    offer("DeadLetterQueueSourceArn", source);
    offer(TRACE_HEADER, delivery.message.detail(TRACE_HEADER));
    if queue.ordering.is_fifo() {
        offer(
            "SequenceNumber",
            Some(digits.format(SequenceNumber::in_queue(queue, entry.sequence).0)),
        );
        let own_id = source.map(|_| message_id.to_string());
        offer(
            "MessageDeduplicationId",
            own_id.as_deref().or(delivery.message.dedup_id.as_deref()),
        );
    }
    SystemAttributes(attributes)
}
