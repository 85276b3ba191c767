//! Confirming an HTTP subscription, ending it and restoring it.
//!
//! Both operations also come as the unsigned GET of a link. A token holds the subscription's id and an expiry under a
//! MAC, so none is stored.

use fanwise_engine::Edit;
use fanwise_model::{Change, Id, Message, Millis, Note, Subscription, Time, Topic};
use serde::Deserialize;

use super::SubscriptionArn;
use super::envelope::Confirmation;
use super::subscription_attributes::{
    AUTHENTICATE_ON_UNSUBSCRIBE, AUTHENTICATED, ENDPOINT, PROTOCOL, detail,
};
use super::subscriptions::find_with_topic;
use crate::setting::parse_bool;
use crate::{Aws, Call, Code, Error, Result, push};

const TOKEN_LIFE: Millis = 2 * 24 * 3_600_000;

/// The detail that marks a message in an HTTP subscription's queue as a request for confirmation.
pub(crate) const CONFIRMATION_DETAIL: &str = "SubscriptionConfirmation";

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ConfirmSubscription {
    pub topic_arn: String,
    pub token: String,
    pub authenticate_on_unsubscribe: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Unsubscribe {
    pub subscription_arn: String,
    /// On a server with keys, an `UnsubscribeURL` carries this instead of a signature.
    pub token: String,
}

impl Aws {
    /// The request travels through the subscription's own queue, and so is retried like a notification.
    pub(super) async fn ask_for_confirmation(&self, subscription: &Subscription) -> Result<()> {
        if let Some(queue) = self.engine.queue(&subscription.queue) {
            let request = Message {
                body: CONFIRMATION_DETAIL.into(),
                details: vec![(CONFIRMATION_DETAIL.into(), String::new())],
                ..Message::default()
            };
            self.engine.send(queue.meta.id, &[request]).await?;
        }
        Ok(())
    }

    pub(super) fn token(&self, subscription: Id, issued: Time) -> String {
        let mut token = subscription.0.to_be_bytes().to_vec();
        token.extend((issued + TOKEN_LIFE).to_be_bytes());
        token.extend(self.engine.identity().tag("sns token", &token));
        hex::encode(token)
    }

    pub(super) fn unsubscribe_token(&self, subscription_arn: &str) -> u128 {
        u128::from_be_bytes(
            self.engine
                .identity()
                .tag("sns unsubscribe", subscription_arn.as_bytes()),
        )
    }

    fn open_token(&self, token: &str) -> Result<Id> {
        let bytes =
            hex::decode(token).map_err(|_| Code::InvalidParameter.because("Invalid token"))?;
        let open = || {
            let (id, rest) = bytes.split_first_chunk()?;
            let (expires, tag) = rest.split_first_chunk()?;
            let expected = self
                .engine
                .identity()
                .tag("sns token", &bytes[..bytes.len() - tag.len()]);
            // As one number, the comparison takes the same time wherever the tags differ.
            let is_genuine =
                u128::from_ne_bytes(tag.try_into().ok()?) == u128::from_ne_bytes(expected);
            (is_genuine && self.engine.now() < Time::from_be_bytes(*expires))
                .then_some(Id(u32::from_be_bytes(*id)))
        };
        open().ok_or_else(|| Error::invalid("Token"))
    }

    pub async fn confirm_subscription(
        &self,
        call: &Call<'_>,
        input: ConfirmSubscription,
    ) -> Result<SubscriptionArn> {
        call.parse_arn(&input.topic_arn, "TopicArn")
            .map_err(|_| Error::invalid("Topic"))?;
        call.authorize_key(&input.topic_arn)?;
        let id = self.open_token(&input.token)?;
        let authenticates = parse_bool(&input.authenticate_on_unsubscribe) == Some(true);
        if authenticates && call.caller.signed_for.is_none() {
            return Err(
                Code::AccessDenied.because("AuthenticateOnUnsubscribe needs a signed request")
            );
        }
        self.engine
            .edit(|edit| {
                let topic = edit
                    .catalog()
                    .topics
                    .get(&input.topic_arn)
                    .ok_or_else(|| Error::invalid("Topic"))?;
                let mut subscription = match edit.catalog().subscriptions.by_id(id) {
                    Some(subscription) => Subscription::clone(subscription),
                    None => self
                        .restore(edit, topic, id)
                        .ok_or_else(|| Error::invalid("Token"))?,
                };
                if subscription.topic != topic.meta.id {
                    return Err(Error::invalid("Topic"));
                }
                subscription.enabled = true;
                subscription.meta.modified = edit.now();
                if authenticates {
                    subscription.meta.details.extend(
                        [AUTHENTICATED, AUTHENTICATE_ON_UNSUBSCRIBE]
                            .map(|name| (name.into(), "true".into())),
                    );
                }
                let subscription_arn = subscription.meta.key.clone();
                edit.push(Change::PutSubscription(subscription));
                Ok(SubscriptionArn { subscription_arn })
            })
            .await
    }

    /// Makes a subscription like the one with `id` that a link ended, unless its endpoint has one again.
    ///
    /// Unsubscribe saved the subscription in a catalog note. This replaces the note with the new subscription's ARN, so
    /// the link works once and cannot undo a later Unsubscribe.
    fn restore(&self, edit: &mut Edit, topic: &Topic, id: Id) -> Option<Subscription> {
        let catalog = edit.catalog();
        let note = catalog.note(&note_key(id))?;
        let Ok(old) = serde_json::from_str::<Subscription>(&note.value) else {
            return Some(Subscription::clone(catalog.subscriptions.get(&note.value)?));
        };
        let (protocol, endpoint) = (detail(&old, PROTOCOL), detail(&old, ENDPOINT));
        let successor = match catalog.subscription_to(old.topic, endpoint) {
            Some(current) => Subscription::clone(current),
            None => {
                let Subscription {
                    mut meta, queue, ..
                } = self.new_subscription(edit, topic, protocol, endpoint);
                meta.details = old.meta.details.clone();
                Subscription { meta, queue, ..old }
            }
        };
        edit.push(Change::PutNote(Note {
            value: successor.meta.key.clone(),
            ..note.clone()
        }));
        Some(successor)
    }

    /// Anyone who saw a notification can end an HTTP subscription by its link, so the endpoint is told how to undo that.
    pub async fn unsubscribe(&self, call: &Call<'_>, input: Unsubscribe) -> Result<()> {
        if input.subscription_arn.is_empty() {
            return Err(Error::invalid(
                "SubscriptionArn Reason: no value for required parameter",
            ));
        }
        if !call
            .check_arn(&input.subscription_arn, "SubscriptionArn")?
            .resource
            .contains(':')
        {
            return Err(Error::invalid("SubscriptionId"));
        }
        let is_by_link = call.caller.signed_for.is_none() && !call.action.is_empty();
        // Listing subscriptions shows their ARNs, so with keys an ARN is not enough.
        if is_by_link
            && self.config.has_keys
            && u128::from_str_radix(&input.token, 16)
                != Ok(self.unsubscribe_token(&input.subscription_arn))
        {
            return Err(Code::MissingAuthenticationToken.because("Unsubscribing needs an access key, or the link in a notification to an HTTP endpoint"));
        }
        let ended = self
            .engine
            .edit(|edit| {
                let Ok((subscription, topic)) =
                    find_with_topic(edit.catalog(), &input.subscription_arn)
                else {
                    return Ok(None);
                };
                if is_by_link
                    && subscription
                        .meta
                        .details
                        .contains_key(AUTHENTICATE_ON_UNSUBSCRIBE)
                {
                    return Err(Code::AccessDenied
                        .because("Unsubscribing from this subscription needs a signed request"));
                }
                edit.push(Change::DeleteSubscription(subscription.meta.id));
                push::delete_queue(edit, subscription);
                if !(is_by_link && subscription.enabled && push::is_pushed(subscription)) {
                    return Ok(None);
                }
                let value = serde_json::to_string(subscription).map_err(Error::internal)?;
                edit.push(Change::PutNote(Note {
                    key: note_key(subscription.meta.id),
                    value,
                    expires: Some(edit.now() + TOKEN_LIFE),
                }));
                Ok(Some(push::Target::new(subscription, topic)))
            })
            .await?;
        if let Some(target) = ended {
            let aws = self.clone();
            tokio::spawn(async move {
                aws.push_confirmation(
                    &target,
                    Confirmation::Unsubscribe,
                    crate::codec::random_uuid(),
                    aws.engine.now(),
                )
                .await
            });
        }
        Ok(())
    }
}

fn note_key(subscription: Id) -> String {
    format!("aws/unsubscribed/{}", subscription.0)
}
