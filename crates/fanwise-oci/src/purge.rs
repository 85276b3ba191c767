//! Removing messages in bulk, those in flight too.

use fanwise_engine::Edit;
use fanwise_model::{Catalog, Change, Id, Topic};
use serde::Deserialize;

use crate::layout::{GroupQueues, Profile, check_etag, find_group_of, find_queue, groups_of};
use crate::limits::required;
use crate::{Error, Oci, Operation, Result, WorkRequest};

pub(crate) const EVERY_GROUP: &str = "all";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum PurgeType {
    Normal,
    Dlq,
    Both,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PurgeDetails {
    pub purge_type: Option<PurgeType>,
    /// Without it, every channel.
    pub channel_ids: Option<Vec<String>>,
    /// A group's id or `all`. Without it, the primary group.
    pub consumer_group_id: Option<String>,
}

impl Oci {
    pub async fn purge_queue(
        &self,
        id: &str,
        details: &PurgeDetails,
        if_match: Option<&str>,
    ) -> Result<WorkRequest> {
        let Some(channels) = &details.channel_ids else {
            let purge = |edit: &mut Edit, topic: &Topic, _: &mut Profile| {
                for queue in queues_to_purge(edit.catalog(), topic, details)? {
                    edit.push(Change::PurgeQueue(queue));
                }
                Ok(())
            };
            let work = self.change_queue(id, if_match, Operation::PurgeQueue, purge);
            return work.await;
        };
        self.purge_channels(id, channels, details, if_match).await?;
        self.change_queue(id, None, Operation::PurgeQueue, |_, _, _| Ok(()))
            .await
    }

    /// The engine empties channels over several commits, so this cannot be part of one catalog edit.
    async fn purge_channels(
        &self,
        id: &str,
        channels: &[String],
        details: &PurgeDetails,
        if_match: Option<&str>,
    ) -> Result<()> {
        // An empty list could mean nothing or everything, and one of those cannot be undone.
        if channels.is_empty() || channels.iter().any(String::is_empty) {
            return Err(Error::invalid(
                "channelIds and its ids must not be empty: leave it out to purge every channel",
            ));
        }
        let plan = |catalog: &Catalog| {
            let topic = find_queue(catalog, id)?;
            check_etag(&topic.meta, if_match)?;
            queues_to_purge(catalog, topic, details)
        };
        for queue in self.engine.lookup(plan)? {
            match self.engine.purge_groups(queue, channels).await {
                // A group that was deleted meanwhile has nothing left to purge.
                Ok(()) | Err(fanwise_model::Error::NoSuchQueue) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

fn queues_to_purge(catalog: &Catalog, topic: &Topic, details: &PurgeDetails) -> Result<Vec<Id>> {
    let kind = required("purgeType", details.purge_type)?;
    let groups = match details.consumer_group_id.as_deref() {
        Some(EVERY_GROUP) => groups_of(catalog, topic).collect(),
        None | Some("") => vec![find_group_of(catalog, topic, None)?],
        named => {
            Profile::of(topic)?.require_groups()?;
            vec![find_group_of(catalog, topic, named)?]
        }
    };
    let mut ids = Vec::new();
    for group in groups {
        let queues = GroupQueues::of(catalog, group)?;
        ids.extend((kind != PurgeType::Dlq).then_some(queues.messages.meta.id));
        ids.extend((kind != PurgeType::Normal).then_some(queues.dead_letters.meta.id));
    }
    Ok(ids)
}
