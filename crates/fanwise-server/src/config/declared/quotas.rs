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

    fn quotas_of_keys(&self) -> Result<Quotas> {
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
    /// Replaces all the server's quotas. They are the node's own, so this is done even if the file's resources are left out.
    pub(super) async fn declare_quotas(&self) -> Result<()> {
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
        for (name, entry) in &file.oci_queues {
            if let Some(table) = &entry.quota {
                let quota = config.resource_quota(table.get_ref(), table.span())?;
                let queues = self.find_oci_queues(name, entry).await?;
                quotas
                    .resources
                    .extend(queues.into_iter().map(|it| (it.id, quota)));
            }
        }
        let account = self.server.engine.account();
        self.report_quotas(&account.quotas(), &quotas);
        if self.is_real {
            account.set_quotas(quotas);
        }
        Ok(())
    }

    /// A key's quota is reported with its key.
    fn report_quotas(&self, old: &Quotas, new: &Quotas) {
        let (old, new) = (&old.resources, &new.resources);
        for (id, _) in new.iter().filter(|(id, quota)| old.get(*id) != Some(quota)) {
            self.report(format!("quota of {id}"), "set");
        }
        for id in old.keys().filter(|id| !new.contains_key(*id)) {
            self.report(format!("quota of {id}"), "removed");
        }
    }
}
