//! The `quota` of a queue, a topic or a key. Quotas are not stored: they hold while the file has them.

use std::ops::Range;

use anyhow::Result;
use bytesize::ByteSize;
use fanwise_engine::account::{KeyQuota, Quota, Quotas};
use toml::Value;

use super::Reconciler;
use super::attributes::QUOTA;
use crate::config::Config;

const BYTES: &str = "bytes";

impl Config {
    /// The limits in a quota's table, in the order of `names`.
    fn limits<const N: usize>(
        &self,
        table: &Value,
        place: Range<usize>,
        names: [&str; N],
    ) -> Result<[Option<u64>; N]> {
        let mistake = |what: String| self.mistake(place.clone(), format_args!("{QUOTA}: {what}"));
        let known = names.join(", ");
        let table = (table.as_table())
            .ok_or_else(|| mistake(format!("expected a table with any of {known}")))?;
        let mut limits = [None; N];
        for (name, value) in table {
            let at = names.iter().position(|it| it == name);
            let at = at
                .ok_or_else(|| mistake(format!("unknown limit {name}; expected any of {known}")))?;
            let limit = match value {
                Value::Integer(number) => u64::try_from(*number).ok(),
                Value::String(text) if name == BYTES => text.parse().ok().map(|it: ByteSize| it.0),
                _ => None,
            };
            let expected = if name == BYTES {
                "a size such as \"2GiB\""
            } else {
                "a whole number"
            };
            let limit = limit.filter(|it| *it > 0);
            limits[at] = Some(
                limit.ok_or_else(|| mistake(format!("{name} must be {expected}, above zero")))?,
            );
        }
        Ok(limits)
    }

    fn resource_quota(&self, table: &Value, place: Range<usize>) -> Result<Quota> {
        let [messages, bytes] = self.limits(table, place, ["messages", BYTES])?;
        Ok(Quota { messages, bytes })
    }

    pub(super) fn quotas_of_keys(&self) -> Result<Quotas> {
        let mut quotas = Quotas::default();
        for (id, entry) in &self.sections.keys {
            if let Some(table) = &entry.quota {
                let names = ["requests_per_second", "connections", BYTES];
                let [requests_per_second, connections, bytes] =
                    self.limits(table.get_ref(), table.span(), names)?;
                quotas.keys.insert(
                    id.get_ref().clone(),
                    KeyQuota {
                        requests_per_second,
                        connections,
                        bytes,
                    },
                );
            }
        }
        Ok(quotas)
    }
}

impl Reconciler<'_> {
    /// Replaces all the engine's quotas. `oci_queues` has the id of each declared OCI queue.
    pub(super) fn declare_quotas(&self, oci_queues: Vec<String>) -> Result<()> {
        let (config, file) = (self.config, &self.config.sections);
        let mut quotas = config.quotas_of_keys()?;
        for (service, section) in [("sns", &file.topics), ("sqs", &file.queues)] {
            for (name, entry) in section {
                if let Some((key, table)) = entry.get_key_value(QUOTA) {
                    let quota = config.resource_quota(table, key.span())?;
                    quotas
                        .resources
                        .insert(self.arn(service, name.get_ref()), quota);
                }
            }
        }
        for (id, entry) in oci_queues.into_iter().zip(file.oci_queues.values()) {
            if let Some(table) = &entry.quota {
                quotas
                    .resources
                    .insert(id, config.resource_quota(table.get_ref(), table.span())?);
            }
        }
        self.engine.account().set_quotas(quotas);
        Ok(())
    }
}
