//! A topic's attributes: how they are checked, kept in the model and read back.
//!
//! Those that the core does not act on are kept in the topic's details under their own names.

use fanwise_model::{Archive, Catalog, DedupScope, Millis, Ordering, Time, Topic};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Refusal, check_length, is_blank_policy, parse_flag, parse_json, timestamp};
use crate::access_policy::{self, TOPIC_ACTIONS};
use crate::arn::Arn;
use crate::encryption::KMS_KEY;
use crate::push::{DELIVERY_POLICY, SignatureVersion, TopicPolicy};
use crate::{Config, Strings, arn};

pub const POLICY: &str = "Policy";
pub const FIFO: &str = "FifoTopic";
const ARCHIVE_POLICY: &str = "ArchivePolicy";
const CONTENT_DEDUP: &str = "ContentBasedDeduplication";
const MESSAGE_SIZE: &str = "MaximumMessageSize";
const SIGNATURE_VERSION: &str = "SignatureVersion";
const THROUGHPUT_SCOPE: &str = "FifoThroughputScope";

const MESSAGE_BYTES_DEFAULT: usize = 262_144;
const DAY: Millis = 24 * 3_600_000;

fn detail<'t>(topic: &'t Topic, name: &str) -> Option<&'t str> {
    topic.meta.details.get(name).map(String::as_str)
}

pub fn message_bytes_max(topic: &Topic) -> usize {
    detail(topic, MESSAGE_SIZE)
        .and_then(|text| text.parse().ok())
        .unwrap_or(MESSAGE_BYTES_DEFAULT)
}

pub fn deduplicates_by_content(topic: &Topic) -> bool {
    detail(topic, CONTENT_DEDUP) == Some("true")
}

pub fn signature_version(topic: &Topic) -> SignatureVersion {
    if detail(topic, SIGNATURE_VERSION) == Some("2") {
        SignatureVersion::Sha256
    } else {
        SignatureVersion::Sha1
    }
}

/// The access policy, which every topic has.
pub fn policy(topic: &Topic) -> String {
    let default = || {
        let statement = json!({
            "Sid": "__default_statement_ID",
            "Effect": "Allow",
            "Principal": {"AWS": "*"},
            "Action": TOPIC_ACTIONS.map(|action| format!("SNS:{action}")),
            "Resource": topic.meta.key,
            "Condition": {"StringEquals": {"AWS:SourceOwner": arn::account_of(&topic.meta.key)}},
        });
        json!({"Version": "2008-10-17", "Id": "__default_policy_ID", "Statement": [statement]})
            .to_string()
    };
    detail(topic, POLICY).map_or_else(default, str::to_owned)
}

pub fn set(
    topic: &mut Topic,
    name: &str,
    value: &str,
    now: Time,
    config: &Config,
) -> Result<(), Refusal> {
    check_length(name, value)?;
    config
        .check_encryption(name, value)
        .map_err(|why| format!("{name}: {why}"))?;
    let invalid = |expected: &str| format!("{name}: Invalid value [{value}]. {expected}");
    let one_of = |a: &str, b: &str| match value == a || value == b {
        true => Ok(value.to_owned()),
        false => Err(invalid(&format!("Must be {a} or {b}."))),
    };
    let within = |low: u64, high: u64| match value.parse() {
        Ok(number) if (low..=high).contains(&number) => Ok(number.to_string()),
        _ => Err(invalid(&format!("Must be between {low} and {high}."))),
    };
    let feedback = ["Application", "Firehose", "HTTP", "Lambda", "SQS"]
        .iter()
        .find_map(|protocol| name.strip_prefix(protocol));
    let stored = match (name, feedback) {
        (ARCHIVE_POLICY | CONTENT_DEDUP | THROUGHPUT_SCOPE, _) if !topic.ordering.is_fifo() => {
            return Err(format!("{name}: Only FIFO topics have this attribute."));
        }
        (ARCHIVE_POLICY, _) => set_archive(topic, value, now)?,
        (CONTENT_DEDUP, _) => parse_flag(name, value)?.to_string(),
        (THROUGHPUT_SCOPE, _) => {
            let scope = one_of("Topic", "MessageGroup")?;
            topic.ordering = Ordering::Fifo(if scope == "Topic" {
                DedupScope::Resource
            } else {
                DedupScope::Group
            });
            scope
        }
        (DELIVERY_POLICY | POLICY | "TracingConfig", _) if value.is_empty() => String::new(),
        (DELIVERY_POLICY, _) => TopicPolicy::normalise(value)?,
        (POLICY, _) => access_policy::check_for_topic(value).map(|()| value.to_owned())?,
        ("DisplayName", _) if value.chars().count() > 100 || value.contains(char::is_control) => {
            return Err(name.into());
        }
        ("DisplayName" | KMS_KEY, _) => value.to_owned(),
        (MESSAGE_SIZE, _) => within(1024, 1_048_576)?,
        (SIGNATURE_VERSION, _) => one_of("1", "2")?,
        ("TracingConfig", _) => one_of("PassThrough", "Active")?,
        (_, Some("SuccessFeedbackSampleRate")) if !value.is_empty() => within(0, 100)?,
        (_, Some("SuccessFeedbackRoleArn" | "FailureFeedbackRoleArn"))
            if !value.is_empty() && !Arn::parse(value).is_some_and(|it| it.is_role()) =>
        {
            return Err(invalid("Must be the ARN of an IAM role."));
        }
        (
            _,
            Some("SuccessFeedbackSampleRate" | "SuccessFeedbackRoleArn" | "FailureFeedbackRoleArn"),
        ) => value.to_owned(),
        _ => return Err("AttributeName".into()),
    };
    match stored.is_empty() {
        true => topic.meta.details.remove(name),
        false => topic.meta.details.insert(name.into(), stored),
    };
    Ok(())
}

/// Starts, changes or stops the archive, and gives the text to read back.
fn set_archive(topic: &mut Topic, text: &str, now: Time) -> Result<String, Refusal> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase", deny_unknown_fields)]
    struct ArchivePolicy {
        message_retention_period: Value,
    }
    if is_blank_policy(text) {
        topic.archive = None;
        return Ok(String::new());
    }
    let period = parse_json::<ArchivePolicy>(ARCHIVE_POLICY, text)?.message_retention_period;
    let days = period
        .as_u64()
        .or_else(|| period.as_str()?.parse().ok())
        .filter(|days| (1..=365).contains(days));
    let days =
        days.ok_or("ArchivePolicy: MessageRetentionPeriod must be between 1 and 365 days.")?;
    // A longer period must not bring back messages that have already expired.
    let since = topic.archive.map_or(now, |archive| beginning(archive, now));
    topic.archive = Some(Archive {
        keep: days * DAY,
        since,
    });
    Ok(text.into())
}

fn beginning(archive: Archive, now: Time) -> Time {
    archive.since.max(now.saturating_sub(archive.keep))
}

/// The attributes that can be given, with the value each has if it was not.
pub fn settings(topic: &Topic) -> Strings {
    let mut all = Strings::from([
        (MESSAGE_SIZE.into(), MESSAGE_BYTES_DEFAULT.to_string()),
        (CONTENT_DEDUP.into(), "false".into()),
        (POLICY.into(), policy(topic)),
        (SIGNATURE_VERSION.into(), "1".into()),
        (THROUGHPUT_SCOPE.into(), "Topic".into()),
        ("TracingConfig".into(), "PassThrough".into()),
    ]);
    all.extend(topic.meta.details.clone());
    all
}

/// The attributes that GetTopicAttributes gives.
pub fn describe(topic: &Topic, catalog: &Catalog, now: Time) -> Strings {
    let count = |enabled| {
        catalog
            .subscriptions_of(topic.meta.id)
            .filter(|it| it.enabled == enabled)
            .count()
            .to_string()
    };
    let mut all = vec![
        ("TopicArn", topic.meta.key.clone()),
        ("Owner", arn::account_of(&topic.meta.key).into()),
        ("DisplayName", String::new()),
        (POLICY, policy(topic)),
        (
            "EffectiveDeliveryPolicy",
            TopicPolicy::of(topic).describe_effective(),
        ),
        ("SubscriptionsConfirmed", count(true)),
        ("SubscriptionsPending", count(false)),
        ("SubscriptionsDeleted", "0".into()),
    ];
    if topic.ordering.is_fifo() {
        all.extend([(FIFO, "true".into()), (CONTENT_DEDUP, "false".into())]);
    }
    all.extend(topic.archive.map(|archive| {
        (
            "BeginningArchiveTime",
            timestamp(beginning(archive, now)).into(),
        )
    }));
    all.into_iter()
        .map(|(name, value)| (name.into(), value))
        .chain(topic.meta.details.clone())
        .collect()
}
