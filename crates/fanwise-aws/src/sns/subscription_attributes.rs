//! A subscription's attributes: how they are checked, kept in the model and read back.

use fanwise_filter::{Filter, Scope};
use fanwise_model::{FilterSource, Format, Replay, ReplayStatus, Subscription, Time, Topic};
use jiff::tz::TimeZone;
use serde::Deserialize;
use serde_json::json;

use super::{Refusal, check_length, is_blank_policy, parse_flag, parse_json};
use crate::Strings;
use crate::arn::{self, Arn};
use crate::push::{self, DELIVERY_POLICY, DeliveryPolicy};

pub const AUTHENTICATED: &str = "ConfirmationWasAuthenticated";
/// Present if Unsubscribe needs credentials.
pub const AUTHENTICATE_ON_UNSUBSCRIBE: &str = "AuthenticateOnUnsubscribe";
pub const ENDPOINT: &str = Subscription::ENDPOINT;
pub const OWNER: &str = "Owner";
/// Stored only if an access key made the subscription.
pub const PRINCIPAL: &str = "SubscriptionPrincipal";
pub const PROTOCOL: &str = "Protocol";
const FILTER_POLICY: &str = "FilterPolicy";
const FILTER_SCOPE: &str = "FilterPolicyScope";
const RAW: &str = "RawMessageDelivery";
const REDRIVE_POLICY: &str = "RedrivePolicy";
const REPLAY_POLICY: &str = "ReplayPolicy";

/// An SQS message cannot have more.
const RAW_ATTRIBUTES_MAX: usize = 10;

pub fn detail<'s>(subscription: &'s Subscription, name: &str) -> &'s str {
    subscription
        .meta
        .details
        .get(name)
        .map_or("", String::as_str)
}

pub fn apply(
    subscription: &mut Subscription,
    topic: &Topic,
    given: &Strings,
) -> Result<(), Refusal> {
    for (name, value) in given {
        check_length(name, value)?;
        let stored = match name.as_str() {
            RAW => {
                let is_raw = parse_flag(name, value)?;
                subscription.format = if is_raw {
                    Format::Raw
                } else {
                    Format::Envelope
                };
                subscription.attributes_max =
                    (is_raw && !push::is_pushed(subscription)).then_some(RAW_ATTRIBUTES_MAX);
                None
            }
            // The policy is read below, once its scope is known.
            FILTER_POLICY => None,
            FILTER_SCOPE if matches!(value.as_str(), "MessageAttributes" | "MessageBody") => {
                Some(value.clone())
            }
            FILTER_SCOPE => {
                return Err(format!(
                    "{name}: Invalid value [{value}]. Please use either MessageBody or \
                     MessageAttributes"
                ));
            }
            REDRIVE_POLICY => {
                subscription.dead_letter = parse_redrive_policy(subscription, value)?;
                None
            }
            REPLAY_POLICY => {
                subscription.replay = parse_replay_policy(topic, value)?;
                subscription.replay.map(|_| value.clone())
            }
            DELIVERY_POLICY if value.is_empty() => None,
            DELIVERY_POLICY => Some(DeliveryPolicy::normalise(value)?),
            "SubscriptionRoleArn" if value.is_empty() => None,
            "SubscriptionRoleArn" => {
                return Err(format!(
                    "{name}: It is for Firehose, which fanwise does not support."
                ));
            }
            _ => return Err("AttributeName".into()),
        };
        match stored {
            Some(stored) => subscription.meta.details.insert(name.clone(), stored),
            None => subscription.meta.details.remove(name),
        };
    }
    if given.contains_key(FILTER_POLICY) || given.contains_key(FILTER_SCOPE) {
        let text = given
            .get(FILTER_POLICY)
            .or(filter_policy(subscription))
            .cloned()
            .unwrap_or_default();
        subscription.filter = parse_filter_policy(text, detail(subscription, FILTER_SCOPE))?;
    }
    Ok(())
}

fn filter_policy(subscription: &Subscription) -> Option<&String> {
    let (FilterSource::AttributePolicy(text)
    | FilterSource::BodyPolicy(text)
    | FilterSource::Expression(text)) = subscription.filter.as_ref()?;
    Some(text)
}

fn parse_filter_policy(text: String, scope: &str) -> Result<Option<FilterSource>, Refusal> {
    let scope = if scope == "MessageBody" {
        Scope::Body
    } else {
        Scope::Attributes
    };
    let filter = Filter::policy(&text, scope).map_err(|cause| cause.to_string())?;
    Ok((!filter.is_empty()).then_some(match scope {
        Scope::Attributes => FilterSource::AttributePolicy(text),
        Scope::Body => FilterSource::BodyPolicy(text),
    }))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RedrivePolicy {
    dead_letter_target_arn: String,
    #[serde(flatten)]
    unknown: serde_json::Map<String, serde_json::Value>,
}

/// The queue that a RedrivePolicy among `given` names.
pub fn dead_letter_in(given: &Strings) -> Option<String> {
    let policy: RedrivePolicy = parse_json(REDRIVE_POLICY, given.get(REDRIVE_POLICY)?).ok()?;
    Some(policy.dead_letter_target_arn)
}

fn parse_redrive_policy(
    subscription: &Subscription,
    text: &str,
) -> Result<Option<String>, Refusal> {
    if is_blank_policy(text) {
        return Ok(None);
    }
    let policy: RedrivePolicy = parse_json(REDRIVE_POLICY, text)?;
    if let Some(name) = policy.unknown.keys().next() {
        return Err(format!(
            "RedrivePolicy: invalid JSON. Attribute {name} is unknown."
        ));
    }
    let target = policy.dead_letter_target_arn;
    Arn::parse_queue(&target).ok_or("RedrivePolicy: deadLetterTargetArn is an invalid arn")?;
    match (
        subscription.queue.ends_with(arn::FIFO_SUFFIX),
        target.ends_with(arn::FIFO_SUFFIX),
    ) {
        (true, false) => Err(
            "RedrivePolicy: must use a FIFO queue as DLQ for a FIFO Subscription to a FIFO Topic."
                .into(),
        ),
        (false, true) => Err(
            "RedrivePolicy: must use a standard queue as DLQ for a standard Subscription.".into(),
        ),
        _ => Ok(Some(target)),
    }
}

fn parse_replay_policy(topic: &Topic, text: &str) -> Result<Option<Replay>, Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase", deny_unknown_fields)]
    struct ReplayPolicy {
        point_type: String,
        starting_point: String,
        ending_point: Option<String>,
    }
    if is_blank_policy(text) {
        return Ok(None);
    }
    let policy: ReplayPolicy = parse_json(REPLAY_POLICY, text)?;
    if topic.archive.is_none() {
        return Err("ReplayPolicy: The topic has no ArchivePolicy.".into());
    }
    if policy.point_type != "Timestamp" {
        return Err("ReplayPolicy: PointType must be Timestamp.".into());
    }
    let point = |name, text: &str| {
        parse_time(text)
            .ok_or_else(|| format!("ReplayPolicy: {name} [{text}] is not an ISO 8601 time."))
    };
    let from = point("StartingPoint", &policy.starting_point)?;
    let until = policy
        .ending_point
        .map(|text| point("EndingPoint", &text))
        .transpose()?;
    if until.is_some_and(|until| until < from) {
        return Err("ReplayPolicy: EndingPoint must not be before StartingPoint.".into());
    }
    Ok(Some(Replay {
        from,
        until,
        status: ReplayStatus::Pending,
    }))
}

/// A time with no offset is in UTC.
fn parse_time(text: &str) -> Option<Time> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse().ok()?).ok();
    Some(
        text.parse::<jiff::Timestamp>()
            .ok()
            .or_else(in_utc)?
            .as_millisecond()
            .max(0) as Time,
    )
}

/// The attributes that can be given, with the value each has if it was not.
pub fn settings(subscription: &Subscription) -> Strings {
    let mut all = Strings::from([
        (RAW.into(), (subscription.format == Format::Raw).to_string()),
        (FILTER_SCOPE.into(), "MessageAttributes".into()),
    ]);
    all.extend(filter_policy(subscription).map(|text| (FILTER_POLICY.into(), text.clone())));
    all.extend(subscription.dead_letter.as_ref().map(|arn| {
        (
            REDRIVE_POLICY.into(),
            json!({"deadLetterTargetArn": arn}).to_string(),
        )
    }));
    all.extend(subscription.meta.details.clone());
    all
}

/// The attributes that GetSubscriptionAttributes gives.
pub fn describe(subscription: &Subscription, topic: &Topic) -> Strings {
    let mut all = settings(subscription);
    all.remove(AUTHENTICATE_ON_UNSUBSCRIBE);
    all.remove(crate::declared::DECLARED);
    if subscription.filter.is_none() {
        all.remove(FILTER_SCOPE);
    }
    all.entry(PRINCIPAL.into())
        .or_insert_with(|| arn::user(detail(subscription, OWNER), "fanwise"));
    let mut put = |name: &str, value: String| all.insert(name.into(), value);
    put("SubscriptionArn", subscription.meta.key.clone());
    put("TopicArn", topic.meta.key.clone());
    put(ENDPOINT, shown_endpoint(subscription));
    put("PendingConfirmation", (!subscription.enabled).to_string());
    if push::is_pushed(subscription) {
        put(
            "EffectiveDeliveryPolicy",
            DeliveryPolicy::effective(subscription, topic).to_text(),
        );
    }
    if let Some(replay) = subscription.replay {
        let status = match replay.status {
            ReplayStatus::Pending => "Pending",
            ReplayStatus::Running { .. } | ReplayStatus::Closing => "In progress",
            ReplayStatus::Completed => "Completed",
            ReplayStatus::Failed => "Failed",
        };
        put("ReplayStatus", status.into());
    }
    all
}

/// The endpoint without the password that its URL may hold.
pub fn shown_endpoint(subscription: &Subscription) -> String {
    let endpoint = detail(subscription, ENDPOINT);
    let masked = url::Url::parse(endpoint)
        .ok()
        .filter(|url| url.password().is_some())
        .and_then(|mut url| {
            url.set_password(Some("****")).ok()?;
            Some(url.into())
        });
    masked.unwrap_or_else(|| endpoint.into())
}
