//! `[triggers.NAME]`: the handlers that queues' messages are posted to.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use fanwise_aws::Trigger;
use serde::Deserialize;
use toml::{Spanned, Value};

use super::{Name, Reconciler};

const TIMEOUT_MAX: Duration = Duration::from_secs(12 * 3600);

pub type Section = BTreeMap<Name, Entry>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with a queue and a url")]
pub struct Entry {
    queue: Spanned<String>,
    url: Spanned<String>,
    batch_size: Option<Spanned<i64>>,
    concurrency: Option<Spanned<i64>>,
    timeout: Option<Spanned<Value>>,
}

impl Reconciler<'_> {
    /// Checks the file's triggers, once its queues are declared, and reports how they differ from the server's.
    pub(super) fn triggers(&self) -> Result<Vec<Trigger>> {
        let entries = self.config.sections.triggers.iter();
        let new: Vec<_> =
            (entries.map(|(name, entry)| self.trigger(name, entry))).collect::<Result<_>>()?;
        let old = self.server.aws.declared_triggers();
        let has = |all: &[Trigger], trigger: &Trigger| all.iter().any(|it| it.name == trigger.name);
        let report = |it: &Trigger, effect| self.report(format!("trigger {}", it.name), effect);
        for trigger in new.iter().filter(|it| !old.contains(it)) {
            match has(&old, trigger) {
                true => report(trigger, "updated"),
                false => report(trigger, "started"),
            }
        }
        old.iter()
            .filter(|it| !has(&new, it))
            .for_each(|it| report(it, "removed"));
        Ok(new)
    }

    fn trigger(&self, name: &Name, entry: &Entry) -> Result<Trigger> {
        let is_name_char = |it: char| it.is_alphanumeric() || "-_.".contains(it);
        if name.get_ref().is_empty() || !name.get_ref().chars().all(is_name_char) {
            let rule =
                "a trigger's name consists of letters, digits, hyphens, underscores and dots";
            return Err(self.mistake(name.span(), rule));
        }
        let queue = self.arn("sqs", entry.queue.get_ref());
        self.require_queue(&queue, entry.queue.span())?;
        let url = (self.aws.trigger_url(entry.url.get_ref()))
            .map_err(|fault| self.mistake(entry.url.span(), format_args!("url: {fault}")))?;
        let count = |key, given: &Spanned<i64>, range: RangeInclusive<usize>| {
            let count = usize::try_from(*given.get_ref()).ok();
            count.filter(|it| range.contains(it)).ok_or_else(|| {
                let (low, high) = range.into_inner();
                self.mistake(
                    given.span(),
                    format_args!("{key} must be from {low} to {high}"),
                )
            })
        };
        let timeout = |given: &Spanned<Value>| {
            let text = (given.get_ref().as_str())
                .ok_or_else(|| r#"write it in quotes and with a unit, such as "30s""#.to_owned());
            let fault = match text.and_then(fanwise_sql::parse_duration) {
                Ok(it) if !it.is_zero() && it <= TIMEOUT_MAX => return Ok(it),
                Ok(_) => "it must be above zero and at most 12h".into(),
                Err(fault) => fault,
            };
            Err(self.mistake(given.span(), format_args!("timeout: {fault}")))
        };
        Ok(Trigger {
            name: name.get_ref().clone(),
            queue,
            url,
            batch_size: (entry.batch_size.as_ref())
                .map_or(Ok(10), |it| count("batch_size", it, Trigger::BATCH_SIZES))?,
            concurrency: (entry.concurrency.as_ref())
                .map_or(Ok(8), |it| count("concurrency", it, Trigger::CONCURRENCIES))?,
            timeout: (entry.timeout.as_ref()).map_or(Ok(Duration::from_secs(30)), timeout)?,
        })
    }
}
