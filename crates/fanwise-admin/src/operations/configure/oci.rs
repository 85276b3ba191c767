//! OCI queues and their consumer groups. Their settings are the fields of OCI's own requests.

use fanwise_model::{Api, Catalog, Subscription, Topic};
use fanwise_oci::{COMPARTMENT_DEFAULT, Capability, GroupDetails, Oci, QueueDetails};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::refuse_taken;
use crate::Admin;
use crate::api::{Create, Refusal, Settings};
use crate::reply::Result;

const DELIVERY_COUNT: &str = "deadLetterQueueDeliveryCount";
const FIXED_AT_CREATION: [&str; 2] = ["compartmentId", "retentionInSeconds"];
const QUEUE_SETTINGS: [&str; 5] = [
    "displayName",
    "visibilityInSeconds",
    "timeoutInSeconds",
    DELIVERY_COUNT,
    "channelConsumptionLimit",
];
const GROUP_SETTINGS: [&str; 4] = ["displayName", "filter", "isEnabled", DELIVERY_COUNT];

/// OCI passes over a field that it does not know, which would hide a typing mistake.
fn details<T: DeserializeOwned>(settings: Settings, known: &[&str]) -> Result<T> {
    for (name, value) in &settings {
        if !known.contains(&name.as_str()) {
            let known = known.join(", ");
            return Err(Refusal::invalid(format!(
                "{name} cannot be set; the settings are {known}"
            )));
        }
        serde_json::from_value::<T>(json!({ name: value }))
            .map_err(|error| Refusal::invalid(format!("{name}: {error}")))?;
    }
    serde_json::from_value(json!(settings)).map_err(Refusal::invalid)
}

fn settings(object: Value) -> Settings {
    serde_json::from_value(object).unwrap_or_default()
}

impl Admin {
    pub(super) fn oci(&self) -> Oci {
        Oci::new(self.engine.clone())
    }

    pub(super) async fn create_oci_queue(&self, new: Create) -> Result<String> {
        if new.region.is_some() {
            return Err(Refusal::invalid("an OCI queue has no region"));
        }
        // OCI allows two queues of one name, but then neither could be called by it.
        let has_name = |it: &Catalog| {
            (it.topics.iter()).any(|it| it.meta.api == Api::Oci && it.meta.name == new.name)
        };
        refuse_taken("OCI queue", &new.name, self.engine.lookup(has_name))?;
        let known = [&FIXED_AT_CREATION, &QUEUE_SETTINGS[1..]].concat();
        let mut details: QueueDetails = details(new.settings, &known)?;
        details.display_name = Some(new.name);
        details
            .compartment_id
            .get_or_insert(COMPARTMENT_DEFAULT.into());
        Ok(self.oci().create_queue(&details, None).await?.resource_id)
    }

    pub(super) async fn oci_queue_settings(&self, id: &str) -> Result<Settings> {
        let queue = self.oci().get_queue(id).await?;
        let mut all = settings(json!(queue.settings));
        all.insert("displayName".into(), queue.display_name.into());
        all.insert("compartmentId".into(), queue.compartment_id.into());
        Ok(all)
    }

    pub(super) async fn update_oci_queue(&self, id: &str, given: Settings) -> Result<()> {
        self.oci()
            .update_queue(id, &details(given, &QUEUE_SETTINGS)?, None)
            .await?;
        Ok(())
    }

    pub(super) async fn create_group(
        &self,
        queue: &Topic,
        name: String,
        given: Settings,
    ) -> Result<String> {
        let details = &GroupDetails {
            queue_id: Some(queue.meta.key.clone()),
            display_name: Some(name),
            ..details(given, &GROUP_SETTINGS[1..])?
        };
        let create = |oci: Oci| async move { oci.create_group(details, None).await };
        Ok(self.change_groups(queue, create).await?.resource_id)
    }

    pub(super) async fn group_settings(&self, group: &Subscription) -> Result<Settings> {
        let queue = self
            .oci()
            .get_queue(&self.topic_of(group)?.meta.key)
            .await?;
        if !queue.capabilities.contains(&Capability::ConsumerGroups) {
            return Ok(settings(
                json!({ "displayName": group.meta.name, "isEnabled": true }),
            ));
        }
        let group = self.oci().get_group(&group.meta.key).await?;
        Ok(settings(json!({
            "displayName": group.display_name,
            "filter": group.filter,
            "isEnabled": group.lifecycle_state == "ACTIVE",
            DELIVERY_COUNT: group.dead_letter_queue_delivery_count.map_or(-1, i64::from),
        })))
    }

    pub(super) async fn update_group(&self, group: &Subscription, given: Settings) -> Result<()> {
        let (id, details) = (&group.meta.key, &details(given, &GROUP_SETTINGS)?);
        let update = |oci: Oci| async move { oci.update_group(id, details, None).await };
        let queue = self.topic_of(group)?;
        self.change_groups(&queue, update).await.map(drop)
    }

    /// First adds the capability without which OCI shows no consumer group, not even the primary.
    ///
    /// Both steps are tried on a copy of the catalog, so that a refused `change` does not leave the capability behind.
    async fn change_groups<T, F>(&self, queue: &Topic, change: impl Fn(Oci) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, fanwise_oci::Error>>,
    {
        let id = &queue.meta.key;
        let current = self.oci().get_queue(id).await?;
        if let capabilities @ Some(_) = current.capabilities_with_groups() {
            let details = QueueDetails {
                capabilities,
                ..QueueDetails::default()
            };
            let copy = self.engine.scratch_copy().await?;
            let on_copy = Oci::new(copy.clone());
            let tried = match on_copy.update_queue(id, &details, None).await {
                Ok(_) => change(on_copy).await.map(drop),
                Err(error) => Err(error),
            };
            copy.stop().await;
            tried?;
            self.oci().update_queue(id, &details, None).await?;
        }
        Ok(change(self.oci()).await?)
    }
}
