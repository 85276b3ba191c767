//! Creating, reading, changing and deleting queues.

use fanwise_engine::Edit;
use fanwise_model::{Api, Catalog, Change, Ordering, Subscription, Topic};
use serde::{Deserialize, Serialize};

use crate::layout::{self, Profile, check_etag, find_queue, groups_of, is_primary};
use crate::limits::{self, check_name, require_name, required};
use crate::page::passes;
use crate::{
    Capability, Error, Oci, Operation, Page, Paging, Result, Settings, Sorting, TagDetails, Tags,
    Timestamp, WorkRequest, ocid, work,
};

const PRIMARY_NAME: &str = "Primary Consumer Group";
/// A change is complete when it is answered, so a queue has no other state.
pub const QUEUE_STATE: &str = "ACTIVE";

/// The fields of a create or an update. In an update, those that are absent stay.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueDetails {
    pub display_name: Option<String>,
    /// Read on create only.
    pub compartment_id: Option<String>,
    /// Read on create only.
    pub retention_in_seconds: Option<i64>,
    pub visibility_in_seconds: Option<i64>,
    pub timeout_in_seconds: Option<i64>,
    pub dead_letter_queue_delivery_count: Option<i64>,
    pub channel_consumption_limit: Option<i64>,
    /// Empty removes it.
    pub custom_encryption_key_id: Option<String>,
    /// Replaces the queue's capabilities.
    pub capabilities: Option<Vec<CapabilityDetails>>,
    #[serde(flatten)]
    pub tags: TagDetails,
}

/// The fields about the primary group are read only when `CONSUMER_GROUPS` is added.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CapabilityDetails {
    #[serde(rename = "type")]
    pub kind: Option<Capability>,
    pub is_primary_consumer_group_enabled: Option<bool>,
    pub primary_consumer_group_display_name: Option<String>,
    pub primary_consumer_group_filter: Option<String>,
    pub primary_consumer_group_dead_letter_queue_delivery_count: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Queue {
    pub id: String,
    pub display_name: String,
    pub compartment_id: String,
    pub time_created: Timestamp,
    pub time_updated: Timestamp,
    #[serde(skip)]
    pub settings: Settings,
    pub capabilities: Vec<Capability>,
    #[serde(flatten)]
    pub tags: Tags,
    #[serde(skip)]
    pub etag: String,
}

impl Queue {
    fn of(topic: &Topic, oci: &Oci) -> Result<Self> {
        let (meta, mut profile) = (&topic.meta, Profile::of(topic)?);
        if oci.refuses_encryption {
            profile.settings.custom_encryption_key_id = None;
        }
        Ok(Self {
            id: meta.key.clone(),
            display_name: meta.name.clone(),
            compartment_id: profile.compartment,
            time_created: Timestamp(meta.created),
            time_updated: Timestamp(meta.modified),
            settings: profile.settings,
            capabilities: profile.capabilities.into_iter().collect(),
            tags: Tags::of(meta)?,
            etag: layout::etag(meta),
        })
    }

    /// The capabilities for an update that adds `CONSUMER_GROUPS`. `None` if the queue has it.
    pub fn capabilities_with_groups(&self) -> Option<Vec<CapabilityDetails>> {
        let plain = |kind: &Capability| CapabilityDetails {
            kind: Some(*kind),
            ..<_>::default()
        };
        let (own, groups) = (&self.capabilities, &Capability::ConsumerGroups);
        (!own.contains(groups)).then(|| own.iter().chain([groups]).map(plain).collect())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueQuery {
    pub compartment_id: Option<String>,
    pub display_name: Option<String>,
    pub id: Option<String>,
    pub lifecycle_state: Option<String>,
}

impl Oci {
    pub async fn create_queue(
        &self,
        details: &QueueDetails,
        retry_token: Option<&str>,
    ) -> Result<WorkRequest> {
        self.check_encryption(details)?;
        let create = |edit: &mut Edit| new_queue(edit, details, ocid::new("queue"));
        self.create_once("queue", retry_token, details, create)
            .await
    }

    /// Makes the queue unless one has its name, in any compartment. Its id follows from its name.
    pub async fn create_queue_if_missing(&self, details: &QueueDetails) -> Result<()> {
        self.check_encryption(details)?;
        let create = |edit: &mut Edit| {
            let name = details.display_name.as_deref().unwrap_or_default();
            let mut namesakes = edit.catalog().topics.named(name);
            if !namesakes.any(|it| it.meta.api == Api::Oci) {
                new_queue(edit, details, ocid::stable(edit.catalog(), "queue", name))?;
            }
            Ok(())
        };
        self.engine.edit(create).await
    }

    pub async fn get_queue(&self, id: &str) -> Result<Queue> {
        let find = |catalog: &Catalog| find_queue(catalog, id).cloned();
        Queue::of(&*self.engine.catalog(find).await??, self)
    }

    pub async fn list_queues(
        &self,
        query: &QueueQuery,
        sorting: Sorting,
        paging: &Paging,
    ) -> Result<Page<Queue>> {
        let is_wanted = |topic: &Topic| {
            topic.meta.api == Api::Oci
                && passes(&query.id, &topic.meta.key)
                && passes(&query.display_name, &topic.meta.name)
                && passes(&query.lifecycle_state, QUEUE_STATE)
        };
        let find = |catalog: &Catalog| -> Vec<_> {
            let topics = catalog.topics.iter();
            topics.filter(|it| is_wanted(it)).cloned().collect()
        };
        let mut topics = Vec::new();
        for topic in self.engine.catalog(find).await? {
            if passes(&query.compartment_id, &Profile::of(&topic)?.compartment) {
                topics.push(topic);
            }
        }
        let page = sorting.page(topics, |it| &it.meta, paging)?;
        page.try_map(|topic| Queue::of(&topic, self))
    }

    pub async fn update_queue(
        &self,
        id: &str,
        details: &QueueDetails,
        if_match: Option<&str>,
    ) -> Result<WorkRequest> {
        self.check_encryption(details)?;
        let update = |edit: &mut Edit, topic: &Topic, profile: &mut Profile| {
            let groups = groups_of(edit.catalog(), topic);
            let groups = groups.map(|it| Subscription::clone(it)).collect();
            let mut topic = topic.clone();
            layout::touch(&mut topic.meta, edit.now());
            put_queue(edit, topic, profile.clone(), groups, details)
        };
        self.change_queue(id, if_match, Operation::UpdateQueue, update)
            .await
    }

    pub async fn move_queue(
        &self,
        id: &str,
        compartment_id: &str,
        if_match: Option<&str>,
    ) -> Result<WorkRequest> {
        let relocate = |edit: &mut Edit, topic: &Topic, profile: &mut Profile| {
            profile.compartment = check_name("compartmentId", compartment_id)?.into();
            let mut topic = topic.clone();
            profile.store(&mut topic)?;
            layout::touch(&mut topic.meta, edit.now());
            edit.push(Change::PutTopic(topic));
            Ok(())
        };
        self.change_queue(id, if_match, Operation::MoveQueue, relocate)
            .await
    }

    /// Deletes the queue's groups and messages too.
    pub async fn delete_queue(&self, id: &str, if_match: Option<&str>) -> Result<WorkRequest> {
        let delete = |edit: &mut Edit, topic: &Topic, _: &mut Profile| {
            for group in groups_of(edit.catalog(), topic) {
                layout::delete_group(edit, group)?;
            }
            edit.push(Change::DeleteTopic(topic.meta.id));
            Ok(())
        };
        self.change_queue(id, if_match, Operation::DeleteQueue, delete)
            .await
    }

    fn check_encryption(&self, details: &QueueDetails) -> Result<()> {
        let key = details.custom_encryption_key_id.as_deref();
        if self.refuses_encryption && key.is_some_and(|it| !it.is_empty()) {
            return Err(Error::invalid(
                "customEncryptionKeyId cannot be served: this server does not encrypt its data; start it with --encryption-key-file",
            ));
        }
        Ok(())
    }

    /// One edit that finds the queue, checks its etag, changes it and records the work request.
    pub(crate) async fn change_queue(
        &self,
        id: &str,
        if_match: Option<&str>,
        operation: Operation,
        change: impl FnOnce(&mut Edit, &Topic, &mut Profile) -> Result<()>,
    ) -> Result<WorkRequest> {
        let decide = |edit: &mut Edit| {
            let topic = find_queue(edit.catalog(), id)?;
            check_etag(&topic.meta, if_match)?;
            let mut profile = Profile::of(topic)?;
            change(edit, topic, &mut profile)?;
            work::record(edit, operation, &profile.compartment, id)
        };
        self.engine.edit(decide).await
    }
}

fn new_queue(edit: &mut Edit, details: &QueueDetails, id: String) -> Result<WorkRequest> {
    let name = require_name("displayName", details.display_name.as_deref())?;
    let compartment = require_name("compartmentId", details.compartment_id.as_deref())?;
    let mut profile = Profile {
        compartment: compartment.into(),
        ..Profile::default()
    };
    let retention = &mut profile.settings.retention_in_seconds;
    *retention = limits::RETENTION.check_or(details.retention_in_seconds, *retention)?;
    let topic = Topic {
        meta: edit.new_meta(Api::Oci, id.clone(), name.into()),
        ordering: Ordering::Unordered,
        archive: None,
    };
    let primary = layout::new_group(edit, &topic, id.clone(), PRIMARY_NAME);
    put_queue(edit, topic, profile, vec![primary], details)?;
    work::record(edit, Operation::CreateQueue, compartment, &id)
}

/// Stores a queue with `details` applied, and passes its settings on to all of its `groups`.
fn put_queue(
    edit: &mut Edit,
    mut topic: Topic,
    mut profile: Profile,
    mut groups: Vec<Subscription>,
    details: &QueueDetails,
) -> Result<()> {
    if let Some(name) = &details.display_name {
        topic.meta.name = check_name("displayName", name)?.into();
    }
    details.tags.apply(&mut topic.meta)?;
    apply_settings(&mut profile.settings, details)?;
    if let Some(capabilities) = &details.capabilities {
        let had_groups = profile.has_groups();
        let kind = |it: &CapabilityDetails| required("capability type", it.kind);
        profile.capabilities = capabilities.iter().map(kind).collect::<Result<_>>()?;
        if profile.has_groups() != had_groups {
            let [primary] = &mut groups[..] else {
                return Err(Error::invalid(
                    "capabilities must keep CONSUMER_GROUPS until every group but the primary is deleted",
                ));
            };
            debug_assert!(is_primary(&topic, primary));
            let mut added = capabilities.iter();
            let added = added.find(|it| it.kind == Some(Capability::ConsumerGroups));
            reset_primary(primary, added.unwrap_or(&CapabilityDetails::default()))?;
            layout::touch(&mut primary.meta, edit.now());
        }
    }
    profile.store(&mut topic)?;
    edit.push(Change::PutTopic(topic.clone()));
    for group in groups {
        layout::put_group(edit, &topic, &profile.settings, group);
    }
    Ok(())
}

fn apply_settings(settings: &mut Settings, details: &QueueDetails) -> Result<()> {
    for (limit, given, setting) in [
        (
            limits::QUEUE_VISIBILITY,
            details.visibility_in_seconds,
            &mut settings.visibility_in_seconds,
        ),
        (
            limits::TIMEOUT,
            details.timeout_in_seconds,
            &mut settings.timeout_in_seconds,
        ),
        (
            limits::DELIVERY_COUNT,
            details.dead_letter_queue_delivery_count,
            &mut settings.dead_letter_queue_delivery_count,
        ),
        (
            limits::CHANNEL_SHARE,
            details.channel_consumption_limit,
            &mut settings.channel_consumption_limit,
        ),
    ] {
        *setting = limit.check_or(given, *setting)?;
    }
    match details.custom_encryption_key_id.as_deref() {
        None => {}
        Some("") => settings.custom_encryption_key_id = None,
        Some(key) => {
            let key = check_name("customEncryptionKeyId", key)?;
            settings.custom_encryption_key_id = Some(key.into());
        }
    }
    Ok(())
}

/// Resets the primary group's settings when consumer groups are turned on or off. Its messages stay.
fn reset_primary(primary: &mut Subscription, details: &CapabilityDetails) -> Result<()> {
    let filter = details.primary_consumer_group_filter.as_deref();
    if filter.is_some_and(|it| !it.trim().is_empty()) {
        return Err(Error::invalid(
            "primaryConsumerGroupFilter must be empty: the primary group takes every message",
        ));
    }
    let name = details.primary_consumer_group_display_name.as_deref();
    let name = name.filter(|it| !it.is_empty()).unwrap_or(PRIMARY_NAME);
    primary.meta.name = check_name("primaryConsumerGroupDisplayName", name)?.into();
    primary.meta.tags.clear();
    primary.meta.details.clear();
    primary.enabled = details.is_primary_consumer_group_enabled.unwrap_or(true);
    if let Some(count) = details.primary_consumer_group_dead_letter_queue_delivery_count {
        layout::set_delivery_count(primary, crate::groups::own_delivery_count(count)?);
    }
    Ok(())
}
