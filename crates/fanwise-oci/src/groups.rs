//! Creating, reading, changing and deleting consumer groups.

use std::sync::Arc;

use fanwise_engine::Edit;
use fanwise_filter::Filter;
use fanwise_model::{Api, Catalog, FilterSource, Subscription, Topic};
use serde::{Deserialize, Serialize};

use crate::layout::{self, Profile, check_etag, find_queue, groups_of, is_primary};
use crate::limits::{DELIVERY_COUNT, check_name, require_name};
use crate::page::passes;
use crate::{
    Code, Error, Oci, Operation, Page, Paging, Result, Sorting, TagDetails, Tags, Timestamp,
    WorkRequest, ocid, work,
};

const OCID_KIND: &str = "queueconsumergroup";

/// The fields of a create or an update. In an update, those that are absent stay.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupDetails {
    /// Read on create only.
    pub queue_id: Option<String>,
    pub display_name: Option<String>,
    /// Empty takes every message.
    pub filter: Option<String>,
    pub is_enabled: Option<bool>,
    /// -1 means that the queue's count applies.
    pub dead_letter_queue_delivery_count: Option<i64>,
    #[serde(flatten)]
    pub tags: TagDetails,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub id: String,
    pub queue_id: String,
    pub display_name: String,
    pub filter: String,
    pub time_created: Timestamp,
    pub time_updated: Timestamp,
    /// `ACTIVE`, or `INACTIVE` while disabled.
    pub lifecycle_state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letter_queue_delivery_count: Option<u32>,
    #[serde(flatten)]
    pub tags: Tags,
    #[serde(skip)]
    pub etag: String,
}

impl Group {
    fn of(topic: &Topic, group: &Subscription) -> Result<Self> {
        let meta = &group.meta;
        Ok(Self {
            id: meta.key.clone(),
            queue_id: topic.meta.key.clone(),
            display_name: meta.name.clone(),
            filter: match &group.filter {
                Some(FilterSource::Expression(text)) => text.clone(),
                _ => String::new(),
            },
            time_created: Timestamp(meta.created),
            time_updated: Timestamp(meta.modified),
            lifecycle_state: state(group),
            dead_letter_queue_delivery_count: layout::delivery_count(group),
            tags: Tags::of(meta)?,
            etag: layout::etag(meta),
        })
    }
}

fn state(group: &Subscription) -> &'static str {
    if group.enabled { "ACTIVE" } else { "INACTIVE" }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GroupQuery {
    pub queue_id: Option<String>,
    pub display_name: Option<String>,
    pub id: Option<String>,
    pub lifecycle_state: Option<String>,
}

impl Oci {
    pub async fn create_group(
        &self,
        details: &GroupDetails,
        retry_token: Option<&str>,
    ) -> Result<WorkRequest> {
        self.create_group_with(details, retry_token, |_, _| ocid::new(OCID_KIND))
            .await
    }

    /// As [`Oci::create_group`], but the group's id follows from its name and its queue's id.
    pub async fn create_group_with_stable_id(&self, details: &GroupDetails) -> Result<WorkRequest> {
        let id = |catalog: &Catalog, path: &str| ocid::stable(catalog, OCID_KIND, path);
        self.create_group_with(details, None, id).await
    }

    async fn create_group_with(
        &self,
        details: &GroupDetails,
        retry_token: Option<&str>,
        new_id: impl FnOnce(&Catalog, &str) -> String,
    ) -> Result<WorkRequest> {
        let queue_id = require_name("queueId", details.queue_id.as_deref())?;
        let name = require_name("displayName", details.display_name.as_deref())?;
        let create = |edit: &mut Edit| {
            let topic = find_queue(edit.catalog(), queue_id)?;
            let profile = Profile::of(topic)?;
            profile.require_groups()?;
            let id = new_id(edit.catalog(), &format!("{queue_id}/{name}"));
            let mut group = layout::new_group(edit, topic, id.clone(), name);
            apply(edit.catalog(), topic, &mut group, details)?;
            layout::put_group(edit, topic, &profile.settings, group);
            let operation = Operation::CreateConsumerGroup;
            work::record(edit, operation, &profile.compartment, &id)
        };
        self.create_once("group", retry_token, details, create)
            .await
    }

    pub async fn get_group(&self, id: &str) -> Result<Group> {
        let find = |catalog: &Catalog| {
            let (topic, _, group) = find_group(catalog, id)?;
            Group::of(topic, group)
        };
        self.engine.catalog(find).await?
    }

    /// The primary group is among them.
    pub async fn list_groups(
        &self,
        query: &GroupQuery,
        sorting: Sorting,
        paging: &Paging,
    ) -> Result<Page<Group>> {
        let is_wanted = |group: &Subscription| {
            passes(&query.id, &group.meta.key)
                && passes(&query.display_name, &group.meta.name)
                && passes(&query.lifecycle_state, state(group))
        };
        let find = |catalog: &Catalog| -> Result<Vec<(Arc<Topic>, Arc<Subscription>)>> {
            let mut found = Vec::new();
            for topic in catalog.topics.iter() {
                if topic.meta.api == Api::Oci
                    && passes(&query.queue_id, &topic.meta.key)
                    && Profile::of(topic)?.has_groups()
                {
                    let groups = groups_of(catalog, topic).filter(|it| is_wanted(it));
                    found.extend(groups.map(|group| (topic.clone(), group.clone())));
                }
            }
            Ok(found)
        };
        let found = self.engine.catalog(find).await??;
        let page = sorting.page(found, |(_, group)| &group.meta, paging)?;
        page.try_map(|(topic, group)| Group::of(&topic, &group))
    }

    pub async fn update_group(
        &self,
        id: &str,
        details: &GroupDetails,
        if_match: Option<&str>,
    ) -> Result<WorkRequest> {
        let update = |edit: &mut Edit| {
            let (topic, profile, before) = find_group(edit.catalog(), id)?;
            check_etag(&before.meta, if_match)?;
            let mut group = before.clone();
            apply(edit.catalog(), topic, &mut group, details)?;
            if is_primary(topic, before) {
                check_primary(before, &group)?;
            }
            layout::touch(&mut group.meta, edit.now());
            layout::put_group(edit, topic, &profile.settings, group);
            let operation = Operation::UpdateConsumerGroup;
            work::record(edit, operation, &profile.compartment, id)
        };
        self.engine.edit(update).await
    }

    /// Deletes the group's messages and dead letters too.
    pub async fn delete_group(&self, id: &str, if_match: Option<&str>) -> Result<WorkRequest> {
        let delete = |edit: &mut Edit| {
            let (topic, profile, group) = find_group(edit.catalog(), id)?;
            check_etag(&group.meta, if_match)?;
            if is_primary(topic, group) {
                return Err(Error::invalid(
                    "the primary consumer group cannot be deleted, only disabled",
                ));
            }
            layout::delete_group(edit, group)?;
            let operation = Operation::DeleteConsumerGroup;
            work::record(edit, operation, &profile.compartment, id)
        };
        self.engine.edit(delete).await
    }
}

fn find_group<'a>(
    catalog: &'a Catalog,
    id: &str,
) -> Result<(&'a Topic, Profile, &'a Subscription)> {
    let unknown = || Error::not_found("consumer group", id);
    let group = catalog.subscriptions.get(id);
    let group = group.filter(|it| it.meta.api == Api::Oci);
    let group = group.ok_or_else(unknown)?;
    let topic = catalog.topics.by_id(group.topic).ok_or_else(unknown)?;
    let profile = Profile::of(topic)?;
    if !profile.has_groups() {
        return Err(unknown());
    }
    Ok((topic, profile, group))
}

fn apply(
    catalog: &Catalog,
    topic: &Topic,
    group: &mut Subscription,
    details: &GroupDetails,
) -> Result<()> {
    if let Some(text) = &details.filter {
        let filter = Filter::expression(text).map_err(|it| Error::invalid(it.to_string()))?;
        group.filter = (!filter.is_empty()).then(|| FilterSource::Expression(text.clone()));
    }
    if let Some(count) = details.dead_letter_queue_delivery_count {
        layout::set_delivery_count(group, own_delivery_count(count)?);
    }
    group.enabled = details.is_enabled.unwrap_or(group.enabled);
    details.tags.apply(&mut group.meta)?;
    if let Some(name) = &details.display_name {
        group.meta.name = check_name("displayName", name)?.into();
        check_name_is_free(catalog, topic, group)?;
    }
    Ok(())
}

fn check_name_is_free(catalog: &Catalog, topic: &Topic, group: &Subscription) -> Result<()> {
    fn folded(group: &Subscription) -> impl Iterator<Item = char> {
        group.meta.name.chars().flat_map(char::to_lowercase)
    }
    let mut others = groups_of(catalog, topic).filter(|it| it.meta.id != group.meta.id);
    match others.find(|other| folded(other).eq(folded(group))) {
        Some(other) => Err(Error::new(
            Code::Conflict,
            format!(
                "the queue already has a consumer group named {:?}",
                other.meta.name
            ),
        )),
        None => Ok(()),
    }
}

/// An update may repeat the primary group's fixed settings, as Terraform does, but not change them.
fn check_primary(before: &Subscription, after: &Subscription) -> Result<()> {
    if after.filter.is_some() {
        return Err(Error::invalid(
            "the primary consumer group cannot have a filter: it takes every message",
        ));
    }
    if layout::delivery_count(after) != layout::delivery_count(before) {
        return Err(Error::invalid(
            "deadLetterQueueDeliveryCount cannot be set on the primary consumer group: set the queue's",
        ));
    }
    Ok(())
}

/// Reads a group's delivery count, where -1 stands for none of its own.
pub fn own_delivery_count(given: i64) -> Result<Option<u32>> {
    DELIVERY_COUNT.check_given((given != -1).then_some(given))
}
