//! `[oci_queues.NAME]`: OCI queues and their consumer groups, each known by its display name.

use std::collections::BTreeMap;

use anyhow::{Error, Result};
use fanwise_oci::{
    COMPARTMENT_DEFAULT, Code, Group, GroupDetails, GroupQuery, Paging, Queue, QueueDetails,
    QueueQuery, Sorting, TagDetails, Tags,
};
use serde::Deserialize;
use toml::Spanned;

use super::{Name, Reconciler, unavailable, words};

const SECTION: &str = "oci_queues";

pub type Section = BTreeMap<Name, QueueEntry>;

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table of an OCI queue's settings"
)]
pub struct QueueEntry {
    compartment_id: Option<String>,
    retention_in_seconds: Option<i64>,
    visibility_in_seconds: Option<i64>,
    timeout_in_seconds: Option<i64>,
    dead_letter_queue_delivery_count: Option<i64>,
    channel_consumption_limit: Option<i64>,
    freeform_tags: BTreeMap<String, String>,
    is_primary_consumer_group_enabled: Option<bool>,
    consumer_groups: BTreeMap<Name, GroupEntry>,
    pub(super) quota: Option<Spanned<toml::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table of a consumer group's settings"
)]
struct GroupEntry {
    filter: Option<String>,
    is_enabled: Option<bool>,
    dead_letter_queue_delivery_count: Option<i64>,
    freeform_tags: BTreeMap<String, String>,
}

fn differs<T: PartialEq>(setting: Option<T>, current: impl Into<T>) -> bool {
    setting.is_some_and(|it| it != current.into())
}

/// The tags to send if the file adds to `current` or changes one of them. The API replaces them all.
fn merged(given: &BTreeMap<String, String>, current: Option<&Tags>) -> TagDetails {
    let current = current
        .map(|it| it.freeform_tags.clone())
        .unwrap_or_default();
    let mut all = current.clone();
    all.extend(given.clone());
    TagDetails {
        freeform_tags: (all != current).then_some(all),
        defined_tags: None,
    }
}

impl QueueEntry {
    fn details(&self, name: &Name, current: Option<&Tags>) -> QueueDetails {
        let compartment = self.compartment_id.as_deref();
        QueueDetails {
            display_name: Some(name.get_ref().clone()),
            compartment_id: Some(compartment.unwrap_or(COMPARTMENT_DEFAULT).into()),
            retention_in_seconds: self.retention_in_seconds,
            visibility_in_seconds: self.visibility_in_seconds,
            timeout_in_seconds: self.timeout_in_seconds,
            dead_letter_queue_delivery_count: self.dead_letter_queue_delivery_count,
            channel_consumption_limit: self.channel_consumption_limit,
            tags: merged(&self.freeform_tags, current),
            ..QueueDetails::default()
        }
    }

    /// What it takes to bring `queue` into line, if anything.
    fn update(&self, name: &Name, queue: &Queue) -> Option<QueueDetails> {
        let (mut details, current) = (self.details(name, Some(&queue.tags)), &queue.settings);
        if !self.consumer_groups.is_empty() || self.is_primary_consumer_group_enabled.is_some() {
            details.capabilities = queue.capabilities_with_groups();
        }
        let is_needed = details.capabilities.is_some()
            || details.tags.freeform_tags.is_some()
            || differs(self.visibility_in_seconds, current.visibility_in_seconds)
            || differs(self.timeout_in_seconds, current.timeout_in_seconds)
            || differs(
                self.dead_letter_queue_delivery_count,
                current.dead_letter_queue_delivery_count,
            )
            || differs(
                self.channel_consumption_limit,
                current.channel_consumption_limit,
            );
        is_needed.then_some(details)
    }
}

impl GroupEntry {
    fn details(&self, name: &Name, queue_id: &str, current: Option<&Tags>) -> GroupDetails {
        GroupDetails {
            queue_id: Some(queue_id.into()),
            display_name: Some(name.get_ref().clone()),
            filter: self.filter.clone(),
            is_enabled: self.is_enabled,
            dead_letter_queue_delivery_count: self.dead_letter_queue_delivery_count,
            tags: merged(&self.freeform_tags, current),
        }
    }

    fn update(&self, name: &Name, group: &Group) -> Option<GroupDetails> {
        let details = self.details(name, &group.queue_id, Some(&group.tags));
        let count = group.dead_letter_queue_delivery_count.map_or(-1, i64::from);
        let is_needed = details.tags.freeform_tags.is_some()
            || differs(self.filter.as_deref().map(str::trim), group.filter.trim())
            || differs(self.is_enabled, is_enabled(group))
            || differs(self.dead_letter_queue_delivery_count, count);
        is_needed.then_some(details)
    }
}

fn is_enabled(group: &Group) -> bool {
    group.lifecycle_state == "ACTIVE"
}

impl Reconciler<'_> {
    pub(super) async fn declare_oci_queues(&self) -> Result<()> {
        for (name, entry) in &self.config.sections.oci_queues {
            let queue_id = self.declare_oci_queue(name, entry).await?;
            for (group, entry) in &entry.consumer_groups {
                let declared = self.declare_group(group, entry, &queue_id).await;
                let table = [SECTION, name.get_ref(), "consumerGroups"];
                declared.map_err(|it| self.oci_refusal(it, &table, group))?;
            }
            // Last, so that there is no moment at which no group takes messages.
            if let Some(is_wanted) = entry.is_primary_consumer_group_enabled {
                let switched = self.switch_primary_group(name, &queue_id, is_wanted).await;
                switched.map_err(|it| self.oci_refusal(it, &[SECTION], name))?;
            }
        }
        Ok(())
    }

    /// The queues that an entry may stand for.
    pub(super) async fn find_oci_queues(
        &self,
        name: &Name,
        entry: &QueueEntry,
    ) -> Result<Vec<Queue>> {
        let query = QueueQuery {
            display_name: Some(name.get_ref().clone()),
            compartment_id: entry.compartment_id.clone(),
            ..<_>::default()
        };
        let (sorting, paging) = (Sorting::default(), Paging::default());
        let found = self.oci.list_queues(&query, sorting, &paging).await;
        Ok(found
            .map_err(|it| self.oci_refusal(it, &[SECTION], name))?
            .items)
    }

    /// Gives the queue's id.
    async fn declare_oci_queue(&self, name: &Name, entry: &QueueEntry) -> Result<String> {
        let refusal = |error| self.oci_refusal(error, &[SECTION], name);
        let place = |key| {
            self.config
                .place_of(&[SECTION, name.get_ref(), key])
                .unwrap_or(name.span())
        };
        let (started, details) = (self.engine.now(), entry.details(name, None));
        let created = self.oci.create_queue_if_missing(&details).await;
        created.map_err(refusal)?;
        let found = self.find_oci_queues(name, entry).await?;
        let queue = match &found[..] {
            [queue] => queue,
            [] => {
                let what = format_args!(
                    "the OCI queue {name} is in another compartment; move it with ChangeQueueCompartment"
                );
                return Err(self.mistake(place("compartmentId"), what));
            }
            _ => {
                let what = format_args!(
                    "more than one OCI queue is named {name}; give a compartmentId that has only one"
                );
                return Err(self.mistake(name.span(), what));
            }
        };
        let retention = queue.settings.retention_in_seconds;
        if differs(entry.retention_in_seconds, retention) {
            let what = format_args!(
                "retentionInSeconds is fixed when a queue is made, and is {retention} for {name}"
            );
            return Err(self.mistake(place("retentionInSeconds"), what));
        }
        let update = entry.update(name, queue);
        if let Some(details) = &update {
            let updated = self.oci.update_queue(&queue.id, details, None).await;
            updated.map_err(refusal)?;
        }
        if queue.time_created.0 >= started {
            let effect = format!("created as {}", queue.id);
            self.report(format!("OCI queue {name}"), effect);
        } else if update.is_some() {
            self.report(format!("OCI queue {name}"), "updated");
        }
        Ok(queue.id.clone())
    }

    async fn declare_group(
        &self,
        name: &Name,
        entry: &GroupEntry,
        queue_id: &str,
    ) -> fanwise_oci::Result<()> {
        let (details, resource) = (
            entry.details(name, queue_id, None),
            format!("consumer group {name}"),
        );
        let taken = match self.oci.create_group_with_stable_id(&details).await {
            Ok(work) => {
                self.report(resource, format!("created as {}", work.resource_id));
                return Ok(());
            }
            Err(error) if error.code == Code::Conflict => error,
            Err(error) => return Err(error),
        };
        let query = GroupQuery {
            queue_id: details.queue_id,
            display_name: details.display_name,
            ..<_>::default()
        };
        let (sorting, paging) = (Sorting::default(), Paging::default());
        let found = self.oci.list_groups(&query, sorting, &paging).await?;
        // If there is none, the name is taken in another letter case.
        let group = found.items.first().ok_or(taken)?;
        if let Some(details) = entry.update(name, group) {
            self.oci.update_group(&group.id, &details, None).await?;
            self.report(resource, "updated");
        }
        Ok(())
    }

    async fn switch_primary_group(
        &self,
        name: &Name,
        id: &str,
        is_wanted: bool,
    ) -> fanwise_oci::Result<()> {
        if is_wanted != is_enabled(&self.oci.get_group(id).await?) {
            let details = GroupDetails {
                is_enabled: Some(is_wanted),
                ..<_>::default()
            };
            self.oci.update_group(id, &details, None).await?;
            self.report(format!("the primary group of {name}"), "updated");
        }
        Ok(())
    }

    /// A refusal of the entry `name` in `table`, placed at the setting that it names if there is one.
    fn oci_refusal(&self, error: fanwise_oci::Error, table: &[&str], name: &Name) -> Error {
        if error.code == Code::ServiceUnavailable {
            return unavailable(error);
        }
        let place = |word| {
            self.config
                .place_of(&[table, &[name.get_ref(), word]].concat())
        };
        let named = words(&error.message).find_map(place);
        self.mistake(named.unwrap_or(name.span()), &error)
    }
}
