//! A queue's attributes: how they are checked, kept in the model and read back.
//!
//! Those that the core does not act on are kept in the queue's details under their own names.

use std::ops::RangeInclusive;

use fanwise_model::{Catalog, DedupScope, Depth, Millis, Ordering, Queue};

use super::redrive;
use crate::access_policy;
use crate::encryption::{KMS_KEY, KMS_REUSE, MANAGED_SSE};
use crate::setting::{VALUE_BYTES_MAX, parse_bool};
use crate::{Code, Config, Error, Result, Strings};

pub const MESSAGE_BYTES_MAX: usize = 1_048_576;
pub const POLICY: &str = "Policy";
const CONTENT_DEDUP: &str = "ContentBasedDeduplication";
const MESSAGE_SIZE: &str = "MaximumMessageSize";
const THROUGHPUT_LIMIT: &str = "FifoThroughputLimit";
const WAIT: &str = "ReceiveMessageWaitTimeSeconds";

/// The attributes that any queue may lack, which can still be asked for. A standard queue refuses those of FIFO queues.
pub const OPTIONAL: [&str; 5] = [
    KMS_KEY,
    KMS_REUSE,
    POLICY,
    redrive::ALLOW_POLICY,
    redrive::POLICY,
];

fn detail<'q>(queue: &'q Queue, name: &str) -> Option<&'q str> {
    queue.meta.details.get(name).map(String::as_str)
}

pub fn message_bytes_max(queue: &Queue) -> usize {
    detail(queue, MESSAGE_SIZE)
        .and_then(|text| text.parse().ok())
        .unwrap_or(MESSAGE_BYTES_MAX)
}

pub fn wait(queue: &Queue) -> Millis {
    1000 * detail(queue, WAIT)
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
}

pub fn deduplicates_by_content(queue: &Queue) -> bool {
    detail(queue, CONTENT_DEDUP) == Some("true")
}

pub fn unknown(name: &str) -> Error {
    Code::InvalidAttributeName.because(format!("Unknown Attribute {name}."))
}

pub fn invalid(name: &str) -> Error {
    Code::InvalidAttributeValue.because(format!("Invalid value for the parameter {name}."))
}

pub fn apply(queue: &mut Queue, given: &Strings, catalog: &Catalog, config: &Config) -> Result<()> {
    for (name, value) in given {
        let checked = config.check_encryption(name, value);
        checked.map_err(|why| Error::invalid_attribute(name, why))?;
    }
    let sets_key = given.get(KMS_KEY).is_some_and(|key| !key.is_empty());
    let sets_managed = given.get(MANAGED_SSE).and_then(|text| parse_bool(text)) == Some(true);
    let details = &mut queue.meta.details;
    match (sets_key, sets_managed) {
        (true, true) => {
            return Err(Code::InvalidAttributeName.because(
                "You can use one type of server-side encryption (SSE) at one time. You can \
                 either enable KMS SSE or SQS SSE.",
            ));
        }
        (true, false) => {
            details.insert(MANAGED_SSE.into(), "false".into());
            details
                .entry(KMS_REUSE.into())
                .or_insert_with(|| "300".into());
        }
        (false, true) => drop(details.remove(KMS_KEY)),
        (false, false) => {}
    }
    for (name, value) in given {
        set(queue, name, value, catalog)?;
    }
    if detail(queue, KMS_KEY).is_none() {
        queue.meta.details.remove(KMS_REUSE);
    }
    if detail(queue, THROUGHPUT_LIMIT) == Some("perMessageGroupId")
        && queue.ordering != Ordering::Fifo(DedupScope::Group)
    {
        return Err(Error::invalid_attribute(
            THROUGHPUT_LIMIT,
            "To set FifoThroughputLimit to perMessageGroupId, the DeduplicationScope must be \
             messageGroup.",
        ));
    }
    Ok(())
}

fn set(queue: &mut Queue, name: &str, value: &str, catalog: &Catalog) -> Result<()> {
    if value.len() > VALUE_BYTES_MAX {
        return Err(Error::invalid_attribute(
            name,
            format_args!("It is longer than {VALUE_BYTES_MAX} bytes."),
        ));
    }
    let number = |range: RangeInclusive<u64>| {
        value
            .parse()
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(|| invalid(name))
    };
    let flag = || parse_bool(value).ok_or_else(|| invalid(name));
    match (name, queue.ordering.is_fifo()) {
        ("DelaySeconds", _) => queue.delay = 1000 * number(0..=900)?,
        ("MessageRetentionPeriod", _) => queue.retention = 1000 * number(60..=1_209_600)?,
        ("VisibilityTimeout", _) => queue.visibility = 1000 * number(0..=43_200)?,
        (redrive::POLICY, _) => queue.dead_letter = redrive::parse_policy(queue, value, catalog)?,
        (MESSAGE_SIZE, _) => keep(queue, name, number(1024..=MESSAGE_BYTES_MAX as u64)?),
        (WAIT, _) => keep(queue, name, number(0..=20)?),
        (KMS_KEY | KMS_REUSE | POLICY | redrive::ALLOW_POLICY, _) if value.is_empty() => {
            queue.meta.details.remove(name);
        }
        (KMS_KEY, _) => keep(queue, name, value),
        (KMS_REUSE, _) => keep(queue, name, number(60..=86_400)?),
        (MANAGED_SSE, _) | (CONTENT_DEDUP, true) => keep(queue, name, flag()?),
        (POLICY, _) => keep(
            queue,
            name,
            access_policy::check_for_queue(value).map(|()| value)?,
        ),
        (redrive::ALLOW_POLICY, _) => keep(queue, name, redrive::parse_allow_policy(value)?),
        ("FifoQueue", true) if flag()? => {}
        ("FifoQueue", true) => {
            return Err(Error::invalid_attribute(
                name,
                "Modifying queue type is not supported.",
            ));
        }
        ("DeduplicationScope", true) => {
            queue.ordering = Ordering::Fifo(match value {
                "queue" => DedupScope::Resource,
                "messageGroup" => DedupScope::Group,
                _ => return Err(invalid(name)),
            });
        }
        (THROUGHPUT_LIMIT, true) if matches!(value, "perQueue" | "perMessageGroupId") => {
            keep(queue, name, value)
        }
        (THROUGHPUT_LIMIT, true) => return Err(invalid(name)),
        ("DeduplicationScope" | THROUGHPUT_LIMIT, false) => {
            return Err(Code::InvalidAttributeName.because(format!(
                "You can specify the {name} only when FifoQueue is set to true."
            )));
        }
        _ => return Err(unknown(name)),
    }
    Ok(())
}

fn keep(queue: &mut Queue, name: &str, value: impl ToString) {
    queue.meta.details.insert(name.into(), value.to_string());
}

/// Every attribute that the queue has, defaults included.
pub fn describe(queue: &Queue, depth: Depth, config: &Config) -> Strings {
    let numbers = [
        ("ApproximateNumberOfMessages", depth.visible),
        ("ApproximateNumberOfMessagesDelayed", depth.delayed),
        ("ApproximateNumberOfMessagesNotVisible", depth.in_flight),
        ("CreatedTimestamp", queue.meta.created / 1000),
        ("DelaySeconds", queue.delay / 1000),
        ("LastModifiedTimestamp", queue.meta.modified / 1000),
        (MESSAGE_SIZE, MESSAGE_BYTES_MAX as u64),
        ("MessageRetentionPeriod", queue.retention / 1000),
        ("VisibilityTimeout", queue.visibility / 1000),
        (WAIT, 0),
    ];
    let mut texts = vec![("QueueArn", queue.meta.key.as_str()), (MANAGED_SSE, "true")];
    if let Ordering::Fifo(scope) = queue.ordering {
        let scope = if scope == DedupScope::Group {
            "messageGroup"
        } else {
            "queue"
        };
        texts.extend([
            ("FifoQueue", "true"),
            (CONTENT_DEDUP, "false"),
            ("DeduplicationScope", scope),
            (THROUGHPUT_LIMIT, "perQueue"),
        ]);
    }
    let mut all: Strings = numbers
        .into_iter()
        .map(|(name, value)| (name.into(), value.to_string()))
        .collect();
    all.extend(
        texts
            .into_iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    all.extend(
        queue
            .dead_letter
            .as_ref()
            .map(|it| (redrive::POLICY.into(), redrive::describe_policy(it))),
    );
    all.extend(queue.meta.details.clone());
    config.report_encryption(&mut all);
    all
}
