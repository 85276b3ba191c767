//! The 19 core operations of SNS.

mod access;
mod confirm;
pub(crate) mod envelope;
mod publish;
pub(crate) mod subscription_attributes;
mod subscriptions;
pub(crate) mod topic_attributes;
mod topics;

use std::sync::Arc;

use compact_str::CompactString;
use fanwise_model::{Catalog, Change, Time, Topic};
use jiff::fmt::StdFmtWrite;
use jiff::fmt::temporal::DateTimePrinter;
use serde::{Deserialize, Serialize};

pub use access::*;
pub use confirm::*;
pub use publish::*;
pub use subscriptions::*;
pub use topics::*;

use crate::arn::Arn;
use crate::error::Service;
use crate::setting::{VALUE_BYTES_MAX, parse_bool};
use crate::{Aws, Call, Error, Result, Strings};

const PAGE_SIZE: usize = 100;

/// The input of an operation that takes nothing but a topic, or an answer that names one.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TopicArn {
    pub topic_arn: String,
}

/// As [`TopicArn`], for a subscription.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SubscriptionArn {
    pub subscription_arn: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Attributes {
    pub attributes: Strings,
}

impl Call<'_> {
    /// Checks the ARN of a topic or subscription, and that the caller may act on it.
    fn check_arn<'a>(&self, text: &'a str, parameter: &str) -> Result<Arn<'a>> {
        let arn = self.parse_arn(text, parameter)?;
        self.authorize(text).map(|()| arn)
    }

    /// The ARN must be in the caller's region. An unsigned request has no region, so there any will do.
    fn parse_arn<'a>(&self, text: &'a str, parameter: &str) -> Result<Arn<'a>> {
        let Some(arn) = Arn::parse(text) else {
            return Err(match text.split(':').count() {
                count @ ..6 => Error::invalid(format_args!(
                    "{parameter} Reason: An ARN must have at least 6 elements, not {count}"
                )),
                _ => Error::invalid(parameter),
            });
        };
        let is_elsewhere = self.caller.signed_for.is_some() && arn.region != self.caller.region;
        if is_elsewhere || !arn.is_of("sns") {
            return Err(Error::invalid(parameter));
        }
        Ok(arn)
    }
}

impl Aws {
    /// The topic as it stands, to validate a request.
    fn topic(&self, call: &Call, arn: &str) -> Result<Arc<Topic>> {
        call.check_arn(arn, "TopicArn")?;
        self.engine.topic(arn).ok_or_else(Error::no_topic)
    }

    async fn edit_topic(
        &self,
        call: &Call<'_>,
        arn: &str,
        change: impl FnOnce(&mut Topic, Time) -> Result<()>,
    ) -> Result<()> {
        call.check_arn(arn, "TopicArn")?;
        self.engine
            .edit(|edit| {
                let mut topic = Topic::clone(find(edit.catalog(), arn)?);
                change(&mut topic, edit.now())?;
                self.check_policy(Service::Sns, &topic.meta)?;
                topic.meta.modified = edit.now();
                edit.push(Change::PutTopic(topic));
                Ok(())
            })
            .await
    }
}

fn find<'c>(catalog: &'c Catalog, arn: &str) -> Result<&'c Arc<Topic>> {
    catalog.topics.get(arn).ok_or_else(Error::no_topic)
}

/// Why an attribute was refused, in the words that follow `Invalid parameter: `.
type Refusal = String;

/// CreateTopic and Subscribe, which take many attributes, word a refusal differently.
fn refused_among_attributes(reason: Refusal) -> Error {
    Error::invalid(format_args!("Attributes Reason: {reason}"))
}

fn check_length(name: &str, value: &str) -> std::result::Result<(), Refusal> {
    if value.len() > VALUE_BYTES_MAX {
        return Err(format!(
            "{name}: It is longer than {VALUE_BYTES_MAX} bytes."
        ));
    }
    Ok(())
}

fn parse_json<T: serde::de::DeserializeOwned>(
    name: &str,
    text: &str,
) -> std::result::Result<T, Refusal> {
    serde_json::from_str(text).map_err(|cause| format!("{name}: failed to parse JSON. {cause}"))
}

fn parse_flag(name: &str, text: &str) -> std::result::Result<bool, Refusal> {
    parse_bool(text)
        .ok_or_else(|| format!("{name}: Invalid value [{text}]. Must be true or false."))
}

/// Whether a policy's text asks for its removal.
fn is_blank_policy(text: &str) -> bool {
    text.trim().is_empty()
        || serde_json::from_str(text).is_ok_and(|fields: Strings| fields.is_empty())
}

/// A time as SNS writes it: `2026-01-31T04:37:04.321Z`.
fn timestamp(time: Time) -> CompactString {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    let time = jiff::Timestamp::from_millisecond(time as i64).unwrap_or(jiff::Timestamp::MAX);
    let mut text = CompactString::default();
    // Writing to a string cannot fail.
    let _ = PRINTER.print_timestamp(&time, StdFmtWrite(&mut text));
    text
}
