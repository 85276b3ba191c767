//! `[oci_queues.NAME]`: OCI queues and their consumer groups, each known by its display name.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Error, Result};
use fanwise_admin::api::Change;
use fanwise_oci::{
    COMPARTMENT_DEFAULT, Capability, CapabilityDetails, Code, Group, GroupDetails, GroupQuery,
    Paging, Queue, QueueDetails, QueueQuery, Sorting, TagDetails, Tags,
};
use serde::Deserialize;
use toml::Spanned;

use super::{Name, Reconciler, place_of_refusal, unavailable};

pub type Section = BTreeMap<Name, QueueEntry>;

type Setting<T> = Option<Spanned<T>>;
type Places = Vec<(&'static str, Option<Range<usize>>)>;

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table of an OCI queue's settings"
)]
pub struct QueueEntry {
    compartment_id: Setting<String>,
    retention_in_seconds: Setting<i64>,
    visibility_in_seconds: Setting<i64>,
    timeout_in_seconds: Setting<i64>,
    dead_letter_queue_delivery_count: Setting<i64>,
    channel_consumption_limit: Setting<i64>,
    freeform_tags: Setting<BTreeMap<String, String>>,
    is_primary_consumer_group_enabled: Option<bool>,
    consumer_groups: BTreeMap<Name, GroupEntry>,
    pub(super) quota: Setting<toml::Value>,
}

#[derive(Default, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    rename_all = "camelCase",
    expecting = "a table of a consumer group's settings"
)]
struct GroupEntry {
    filter: Setting<String>,
    is_enabled: Option<bool>,
    dead_letter_queue_delivery_count: Setting<i64>,
    freeform_tags: Setting<BTreeMap<String, String>>,
}

fn value<T: Clone>(setting: &Setting<T>) -> Option<T> {
    setting.as_ref().map(|it| it.get_ref().clone())
}

fn place<T>(setting: &Setting<T>) -> Option<Range<usize>> {
    setting.as_ref().map(Spanned::span)
}

fn differs<T: PartialEq>(setting: &Setting<T>, current: impl Into<T>) -> bool {
    setting
        .as_ref()
        .is_some_and(|it| *it.get_ref() != current.into())
}

/// The tags to send if the file adds to `current` or changes one of them. The API replaces them all.
fn merged(setting: &Setting<BTreeMap<String, String>>, current: Option<&Tags>) -> TagDetails {
    let current = current
        .map(|it| it.freeform_tags.clone())
        .unwrap_or_default();
    let mut all = current.clone();
    all.extend(value(setting).unwrap_or_default());
    TagDetails {
        freeform_tags: (all != current).then_some(all),
        defined_tags: None,
    }
}

impl QueueEntry {
    fn details(&self, name: &Name, current: Option<&Tags>) -> QueueDetails {
        let compartment = value(&self.compartment_id).unwrap_or(COMPARTMENT_DEFAULT.into());
        QueueDetails {
            display_name: Some(name.get_ref().clone()),
            compartment_id: Some(compartment),
            retention_in_seconds: value(&self.retention_in_seconds),
            visibility_in_seconds: value(&self.visibility_in_seconds),
            timeout_in_seconds: value(&self.timeout_in_seconds),
            dead_letter_queue_delivery_count: value(&self.dead_letter_queue_delivery_count),
            channel_consumption_limit: value(&self.channel_consumption_limit),
            tags: merged(&self.freeform_tags, current),
            ..QueueDetails::default()
        }
    }

    /// What it takes to bring `queue` into line, if anything.
    fn update(&self, name: &Name, queue: &Queue) -> Option<QueueDetails> {
        let (mut details, current) = (self.details(name, Some(&queue.tags)), &queue.settings);
        let wants_groups =
            !self.consumer_groups.is_empty() || self.is_primary_consumer_group_enabled.is_some();
        if wants_groups && !queue.capabilities.contains(&Capability::ConsumerGroups) {
            let all = queue
                .capabilities
                .iter()
                .chain(&[Capability::ConsumerGroups]);
            let plain = |kind: &Capability| CapabilityDetails {
                kind: Some(*kind),
                ..<_>::default()
            };
            details.capabilities = Some(all.map(plain).collect());
        }
        let is_needed = details.capabilities.is_some()
            || details.tags.freeform_tags.is_some()
            || differs(&self.visibility_in_seconds, current.visibility_in_seconds)
            || differs(&self.timeout_in_seconds, current.timeout_in_seconds)
            || differs(
                &self.dead_letter_queue_delivery_count,
                current.dead_letter_queue_delivery_count,
            )
            || differs(
                &self.channel_consumption_limit,
                current.channel_consumption_limit,
            );
        is_needed.then_some(details)
    }

    fn places(&self) -> Places {
        vec![
            ("compartmentId", place(&self.compartment_id)),
            ("retentionInSeconds", place(&self.retention_in_seconds)),
            ("visibilityInSeconds", place(&self.visibility_in_seconds)),
            ("timeoutInSeconds", place(&self.timeout_in_seconds)),
            (
                "deadLetterQueueDeliveryCount",
                place(&self.dead_letter_queue_delivery_count),
            ),
            (
                "channelConsumptionLimit",
                place(&self.channel_consumption_limit),
            ),
            ("freeformTags", place(&self.freeform_tags)),
        ]
    }
}

impl GroupEntry {
    fn details(&self, name: &Name, queue_id: &str, current: Option<&Tags>) -> GroupDetails {
        GroupDetails {
            queue_id: Some(queue_id.into()),
            display_name: Some(name.get_ref().clone()),
            filter: value(&self.filter),
            is_enabled: self.is_enabled,
            dead_letter_queue_delivery_count: value(&self.dead_letter_queue_delivery_count),
            tags: merged(&self.freeform_tags, current),
        }
    }

    fn update(&self, name: &Name, group: &Group) -> Option<GroupDetails> {
        let details = self.details(name, &group.queue_id, Some(&group.tags));
        let count = group.dead_letter_queue_delivery_count.map_or(-1, i64::from);
        let is_needed = details.tags.freeform_tags.is_some()
            || details
                .filter
                .as_ref()
                .is_some_and(|it| it.trim() != group.filter.trim())
            || self.is_enabled.is_some_and(|it| it != is_enabled(group))
            || differs(&self.dead_letter_queue_delivery_count, count);
        is_needed.then_some(details)
    }

    fn places(&self) -> Places {
        vec![
            ("filter", place(&self.filter)),
            (
                "deadLetterQueueDeliveryCount",
                place(&self.dead_letter_queue_delivery_count),
            ),
            ("freeformTags", place(&self.freeform_tags)),
        ]
    }
}

fn is_enabled(group: &Group) -> bool {
    group.lifecycle_state == "ACTIVE"
}

impl Reconciler<'_> {
    pub(super) async fn declare_oci_queues(&self) -> Result<()> {
        for (name, entry) in &self.config.sections.oci_queues {
            let queue_id = self.declare_oci_queue(name, entry).await?;
            for (name, entry) in &entry.consumer_groups {
                self.declare_group(name, entry, &queue_id).await?;
            }
            // Last, so that there is no moment at which no group takes messages.
            if let Some(is_wanted) = entry.is_primary_consumer_group_enabled {
                let refusal = |error| self.oci_refusal(error, name, Places::new());
                if is_wanted != is_enabled(&self.oci.get_group(&queue_id).await.map_err(refusal)?) {
                    let details = GroupDetails {
                        is_enabled: Some(is_wanted),
                        ..<_>::default()
                    };
                    self.oci
                        .update_group(&queue_id, &details, None)
                        .await
                        .map_err(refusal)?;
                    self.report(Change::new(
                        format_args!("the primary group of {name}"),
                        "updated",
                    ));
                }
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
            compartment_id: value(&entry.compartment_id),
            ..<_>::default()
        };
        let found = (self
            .oci
            .list_queues(&query, Sorting::default(), &Paging::default()))
        .await;
        Ok(found
            .map_err(|it| self.oci_refusal(it, name, entry.places()))?
            .items)
    }

    /// Gives the queue's id.
    async fn declare_oci_queue(&self, name: &Name, entry: &QueueEntry) -> Result<String> {
        let refusal = |error| self.oci_refusal(error, name, entry.places());
        let started = self.engine.now();
        self.oci
            .create_queue_if_missing(&entry.details(name, None))
            .await
            .map_err(refusal)?;
        let found = self.find_oci_queues(name, entry).await?;
        let queue = match &found[..] {
            [queue] => queue,
            [] => {
                let what = format_args!(
                    "the OCI queue {name} is in another compartment; move it with ChangeQueueCompartment"
                );
                return Err(self.mistake(place(&entry.compartment_id).unwrap_or(name.span()), what));
            }
            _ => {
                let what = format_args!(
                    "more than one OCI queue is named {name}; give a compartmentId that has only one"
                );
                return Err(self.mistake(name.span(), what));
            }
        };
        let retention = queue.settings.retention_in_seconds;
        if differs(&entry.retention_in_seconds, retention) {
            let what = format_args!(
                "retentionInSeconds is fixed when a queue is made, and is {retention} for {name}"
            );
            return Err(self.mistake(place(&entry.retention_in_seconds).unwrap_or_default(), what));
        }
        let update = entry.update(name, queue);
        if let Some(details) = &update {
            self.oci
                .update_queue(&queue.id, details, None)
                .await
                .map_err(refusal)?;
        }
        if queue.time_created.0 >= started {
            let effect = format!("created as {}", queue.id);
            self.report(Change::new(format_args!("OCI queue {name}"), effect));
        } else if update.is_some() {
            self.report(Change::new(format_args!("OCI queue {name}"), "updated"));
        }
        Ok(queue.id.clone())
    }

    async fn declare_group(&self, name: &Name, entry: &GroupEntry, queue_id: &str) -> Result<()> {
        let refusal = |error| self.oci_refusal(error, name, entry.places());
        let taken = match self
            .oci
            .create_group_with_stable_id(&entry.details(name, queue_id, None))
            .await
        {
            Ok(work) => {
                let effect = format!("created as {}", work.resource_id);
                self.report(Change::new(format_args!("consumer group {name}"), effect));
                return Ok(());
            }
            Err(error) if error.code == Code::Conflict => error,
            Err(error) => return Err(refusal(error)),
        };
        let query = GroupQuery {
            queue_id: Some(queue_id.into()),
            display_name: Some(name.get_ref().clone()),
            ..<_>::default()
        };
        let found = self
            .oci
            .list_groups(&query, Sorting::default(), &Paging::default())
            .await
            .map_err(refusal)?;
        // If there is none, the name is taken in another letter case.
        let group = found.items.first().ok_or_else(|| refusal(taken))?;
        if let Some(details) = entry.update(name, group) {
            self.oci
                .update_group(&group.id, &details, None)
                .await
                .map_err(refusal)?;
            self.report(Change::new(
                format_args!("consumer group {name}"),
                "updated",
            ));
        }
        Ok(())
    }

    fn oci_refusal(&self, error: fanwise_oci::Error, name: &Name, places: Places) -> Error {
        if error.code == Code::ServiceUnavailable {
            return unavailable(error);
        }
        let places = places
            .into_iter()
            .filter_map(|(key, place)| Some((key, place?)));
        self.mistake(place_of_refusal(&error.message, places, name.span()), error)
    }
}
