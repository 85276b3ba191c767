//! Turns an entry's TOML into the strings that SNS and SQS take as attributes and tags.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Error, Result};
use fanwise_aws::{Code, Strings, build_arn, is_account, is_region};
use toml::Value;

use super::{Name, Reconciler, unavailable, words};

pub const REDRIVE_POLICY: &str = "RedrivePolicy";
const DEAD_LETTER_TARGET: &str = "deadLetterTargetArn";
pub const QUOTA: &str = "quota";
pub const TAGS: &str = "tags";
pub const REGION: &str = "region";
pub const ACCOUNT: &str = "account";

pub type Entry = BTreeMap<Name, Value>;

/// A string stands as it is, and anything else as its JSON.
fn text_of(value: &Value) -> Result<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        other => Ok(serde_json::to_string(other)?),
    }
}

pub fn place_of(entry: &Entry, key: &str) -> Option<Range<usize>> {
    entry.get_key_value(key).map(|(name, _)| name.span())
}

impl Reconciler<'_> {
    /// A name stands for a resource in the region and account that the file gives it, or else in the server's own.
    pub fn arn(&self, service: &str, name: &str) -> String {
        if name.starts_with("arn:") {
            return name.into();
        }
        let (file, own) = (&self.config.sections, self.aws.own_call().caller);
        let entry = if service == "sns" {
            &file.topics
        } else {
            &file.queues
        }
        .get(name);
        let given = |key| entry?.get(key)?.as_str();
        let (region, account) = (
            given(REGION).unwrap_or(own.region),
            given(ACCOUNT).unwrap_or(own.account),
        );
        build_arn(service, region, account, name)
    }

    /// Refuses a topic or queue whose `region` or `account` could not stand in an ARN.
    pub fn check_regions_and_accounts(&self) -> Result<()> {
        let file = &self.config.sections;
        for (key, value) in file.topics.values().chain(file.queues.values()).flatten() {
            let expected = match key.get_ref().as_str() {
                REGION if !value.as_str().is_some_and(is_region) => "a name such as \"eu-west-1\"",
                ACCOUNT if !value.as_str().is_some_and(is_account) => "twelve digits in quotes",
                _ => continue,
            };
            return Err(self.mistake(key.span(), format_args!("{key}: expected {expected}")));
        }
        Ok(())
    }

    /// Every key of the entry but those in `others`.
    pub fn attributes(&self, entry: &Entry, others: &[&str]) -> Result<Strings> {
        let mut attributes = Strings::new();
        for (name, value) in entry {
            let mut value = value.clone();
            match name.get_ref().as_str() {
                key if others.contains(&key) => continue,
                "fifo" => {
                    let hint = "a name that ends in .fifo makes it FIFO, and needs quotes: [queues.\"NAME.fifo\"]";
                    return Err(self.mistake(name.span(), hint));
                }
                // `{}` clears any policy in the file, but SQS wants an empty string for this one.
                REDRIVE_POLICY if value.as_table().is_some_and(|it| it.is_empty()) => {
                    value = "".into();
                }
                REDRIVE_POLICY => {
                    if let Some(Value::String(queue)) = value.get_mut(DEAD_LETTER_TARGET) {
                        *queue = self.arn("sqs", queue);
                        self.require_queue(queue, name.span())?;
                    }
                }
                _ => {}
            }
            attributes.insert(name.get_ref().clone(), text_of(&value)?);
        }
        Ok(attributes)
    }

    /// SNS would subscribe a queue that is missing, and drop its messages.
    pub fn require_queue(&self, arn: &str, place: Range<usize>) -> Result<()> {
        let name = arn.rsplit(':').next().unwrap_or(arn);
        let is_declared =
            self.config.sections.queues.contains_key(name) && self.arn("sqs", name) == arn;
        match is_declared || self.engine.queue(arn).is_some() {
            true => Ok(()),
            false => Err(self.mistake(
                place,
                format_args!("the queue {name} does not exist; declare it under [queues]"),
            )),
        }
    }

    pub fn tags(&self, entry: &Entry) -> Result<Strings> {
        match entry.get_key_value(TAGS) {
            None => Ok(Strings::new()),
            Some((_, Value::Table(tags))) => {
                let tag = |(key, value): (&String, _)| Ok((key.clone(), text_of(value)?));
                tags.iter().map(tag).collect()
            }
            Some((name, _)) => Err(self.mistake(
                name.span(),
                "tags: expected a table such as { team = \"shop\" }",
            )),
        }
    }

    /// A refusal of a whole entry, which starts at `place`.
    pub fn refusal(&self, error: fanwise_aws::Error, entry: &Entry, place: Range<usize>) -> Error {
        if error.code == Code::ServiceUnavailable {
            return unavailable(error.message);
        }
        let named = words(&error.message).find_map(|it| place_of(entry, it));
        self.mistake(named.unwrap_or(place), error.message)
    }

    /// A refusal of one setting.
    pub fn refusal_of(&self, error: fanwise_aws::Error, entry: &Entry, key: &str) -> Error {
        let place = place_of(entry, key).unwrap_or_default();
        match (error.code, error.message.as_str()) {
            (Code::ServiceUnavailable, message) => unavailable(message),
            (_, "Invalid parameter: AttributeName") => {
                self.mistake(place, format_args!("Unknown Attribute {key}."))
            }
            (_, message) => self.mistake(place, message),
        }
    }
}
