//! The JSON documents that SNS delivers: notifications, and the confirmations of subscribing and unsubscribing.
//!
//! They are made at delivery from the one stored copy of a message, and come out the same each time.

use std::borrow::Cow;

use compact_str::CompactString;
use fanwise_engine::Delivery;
use fanwise_model::{AttributeOf, MessageOf, Time};
use serde::{Serialize, Serializer};
use uuid::Uuid;

use super::subscription_attributes::{PROTOCOL, detail};
use super::{timestamp, topic_attributes};
use crate::message::value_text;
use crate::push::{SignatureVersion, Target};
use crate::{Aws, Call, Error, Result, SequenceNumber, Text, arn};

pub const SUBJECT: &str = "Subject";
const VARIANT_PREFIX: &str = "Message.";

/// Stands in the signature field that parsers require. It is valid base64 and fails every check.
const NO_SIGNATURE: &str = "UNSIGNED";

/// The detail that holds a structured message's text for `protocol`.
pub fn variant_detail(protocol: &str) -> String {
    [VARIANT_PREFIX, protocol].concat()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Confirmation {
    Subscribe,
    Unsubscribe,
}

impl Confirmation {
    pub fn message_type(self) -> &'static str {
        match self {
            Self::Subscribe => "SubscriptionConfirmation",
            Self::Unsubscribe => "UnsubscribeConfirmation",
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Document<'a> {
    r#type: &'a str,
    message_id: Uuid,
    #[serde(skip_serializing_if = "Option::is_none")]
    sequence_number: Option<SequenceNumber>,
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
    topic_arn: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    message: &'a str,
    #[serde(rename = "SubscribeURL", skip_serializing_if = "Option::is_none")]
    subscribe_url: Option<String>,
    timestamp: CompactString,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature_version: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<Cow<'static, str>>,
    #[serde(rename = "SigningCertURL", skip_serializing_if = "Option::is_none")]
    signing_cert_url: Option<String>,
    #[serde(rename = "UnsubscribeURL", skip_serializing_if = "Option::is_none")]
    unsubscribe_url: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    replayed: bool,
    #[serde(
        serialize_with = "typed_values",
        skip_serializing_if = "<[_]>::is_empty"
    )]
    message_attributes: &'a [AttributeOf<Text<'a>>],
}

fn typed_values<S: Serializer>(
    attributes: &[AttributeOf<Text>],
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    #[serde(rename_all = "PascalCase")]
    struct Typed<'a> {
        r#type: &'a str,
        value: Cow<'a, str>,
    }
    serializer.collect_map(attributes.iter().map(|it| {
        let (r#type, value) = (&*it.data_type, value_text(&it.value));
        (&it.name, Typed { r#type, value })
    }))
}

impl Document<'_> {
    fn text_to_sign(&self) -> String {
        let message_id = self.message_id.to_string();
        let fields = [
            ("Message", Some(self.message)),
            ("MessageId", Some(&message_id)),
            ("Subject", self.subject),
            ("SubscribeURL", self.subscribe_url.as_deref()),
            ("Timestamp", Some(&self.timestamp)),
            ("Token", self.token.as_deref()),
            ("TopicArn", Some(self.topic_arn)),
            ("Type", Some(self.r#type)),
        ];
        fields
            .into_iter()
            .filter_map(|(name, value)| Some([name, "\n", value?, "\n"]))
            .flatten()
            .collect()
    }

    fn to_text(&self) -> Result<String> {
        let mut json = Vec::with_capacity(self.message.len() + self.message.len() / 4 + 768);
        fanwise_json::write(self, &mut json).map_err(Error::internal)?;
        String::from_utf8(json).map_err(Error::internal)
    }
}

/// Whether the message was published with a text for each protocol.
pub(crate) fn has_variants(message: &MessageOf<Text>) -> bool {
    (message.details.iter()).any(|(name, _)| name.starts_with(VARIANT_PREFIX))
}

impl Aws {
    /// Gives a structured message the text meant for its subscription's protocol.
    pub(crate) fn choose_variant(&self, delivery: &mut Delivery<Text>) {
        let message = &mut delivery.message;
        if !has_variants(message) {
            return;
        }
        let subscription = self.engine.lookup(|catalog| {
            catalog
                .subscriptions
                .by_id(delivery.entry.subscription?)
                .cloned()
        });
        let protocol = subscription
            .as_ref()
            .map_or("sqs", |it| detail(it, PROTOCOL));
        let variant = [protocol, "default"]
            .into_iter()
            .find_map(|protocol| message.detail(&variant_detail(protocol)));
        if let Some(text) = variant.filter(|_| protocol != "sqs") {
            message.body = text.to_owned().into();
        }
    }

    /// The notification for a message that came from a topic. That of a FIFO topic has no signature fields.
    pub(crate) async fn envelope(
        &self,
        call: &Call<'_>,
        delivery: &Delivery<Text<'_>>,
        is_for_endpoint: bool,
    ) -> Result<String> {
        let Delivery {
            entry,
            message,
            published,
            ..
        } = delivery;
        let published = published
            .as_ref()
            .ok_or_else(|| Error::internal("an envelope needs a published message"))?;
        let topic_arn = &*published.topic_key;
        let unsubscribe = |id| {
            let arn = self.subscription_arn(topic_arn, id);
            let link = call.link(&["/?Action=Unsubscribe&SubscriptionArn=", &arn]);
            // The right to read a queue is no right to end its subscription.
            match self.config.has_keys && is_for_endpoint {
                true => format!("{link}&Token={:032x}", self.unsubscribe_token(&arn)),
                false => link,
            }
        };
        let mut document = Document {
            r#type: "Notification",
            message_id: self.engine.identity().uuid(published.id),
            topic_arn,
            subject: message.detail(SUBJECT),
            message: &message.body,
            timestamp: timestamp(published.at),
            unsubscribe_url: entry.subscription.map(unsubscribe),
            replayed: published.replayed,
            message_attributes: &message.attributes,
            ..Document::default()
        };
        if topic_arn.ends_with(arn::FIFO_SUFFIX) {
            document.sequence_number = Some(SequenceNumber::in_topic(published.id.number));
        } else {
            let signs = is_for_endpoint || self.config.sign_queue_envelopes;
            self.add_signature(call, &mut document, signs).await?;
        }
        document.to_text()
    }

    /// The document whose link confirms or restores the subscription of `target`.
    pub(crate) async fn confirmation_document(
        &self,
        target: &Target,
        confirmation: Confirmation,
        message_id: Uuid,
        at: Time,
    ) -> Result<String> {
        let (call, topic_arn, subscription) = (
            self.own_call(),
            &target.topic_arn,
            &target.subscription.meta,
        );
        let (choice, purpose) = match confirmation {
            Confirmation::Subscribe => (
                format!("subscribe to the topic {topic_arn}"),
                "confirm the subscription",
            ),
            Confirmation::Unsubscribe => (
                format!("deactivate subscription {}", subscription.key),
                "cancel this operation and restore the subscription",
            ),
        };
        let message = format!(
            "You have chosen to {choice}.\nTo {purpose}, visit the SubscribeURL included in \
             this message."
        );
        let token = self.token(subscription.id, at);
        let mut document = Document {
            r#type: confirmation.message_type(),
            message_id,
            subscribe_url: Some(call.link(&[
                "/?Action=ConfirmSubscription&TopicArn=",
                topic_arn,
                "&Token=",
                &token,
            ])),
            token: Some(token),
            topic_arn,
            message: &message,
            timestamp: timestamp(at),
            ..Document::default()
        };
        self.add_signature(&call, &mut document, true).await?;
        document.to_text()
    }

    async fn add_signature(
        &self,
        call: &Call<'_>,
        document: &mut Document<'_>,
        signs: bool,
    ) -> Result<()> {
        let topic = self.engine.topic(document.topic_arn);
        let version = topic.map_or(SignatureVersion::Sha1, |topic| {
            topic_attributes::signature_version(&topic)
        });
        document.signature_version = Some(version.number());
        document.signing_cert_url = Some(call.link(&[self.certificate_path()]));
        document.signature = Some(match signs {
            true => self.sign(version, document.text_to_sign()).await?.into(),
            false => NO_SIGNATURE.into(),
        });
        Ok(())
    }
}
