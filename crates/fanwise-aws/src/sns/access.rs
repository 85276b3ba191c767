//! A topic's tags and permissions.

use std::sync::Arc;

use fanwise_model::Topic;
use serde::{Deserialize, Serialize};

use super::topic_attributes::{self, POLICY};
use crate::access_policy::{self, Policy};
use crate::{Aws, Call, Code, Error, Result, Strings, tags};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Tag {
    pub key: String,
    pub value: String,
}

/// The input of TagResource, UntagResource and ListTagsForResource.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Tagging {
    pub resource_arn: String,
    pub tags: Vec<Tag>,
    pub tag_keys: Vec<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Tags {
    pub tags: Vec<Tag>,
}

/// The input of AddPermission, and with only its first two fields that of RemovePermission.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Permission {
    pub topic_arn: String,
    pub label: String,
    #[serde(rename = "AWSAccountId")]
    pub accounts: Vec<String>,
    #[serde(rename = "ActionName")]
    pub actions: Vec<String>,
}

pub(super) fn tag_map(tags: Vec<Tag>) -> Result<Strings> {
    let mut map = Strings::new();
    for Tag { key, value } in tags {
        tags::check(&key, &value).map_err(refuse_tag)?;
        if map.insert(key, value).is_some() {
            return Err(Error::invalid("Duplicated keys are not allowed."));
        }
    }
    check_tag_count(&map).map(|()| map)
}

fn refuse_tag(fault: tags::Fault) -> Error {
    use tags::Fault;
    Error::invalid(match fault {
        Fault::KeyLength | Fault::ValueLength => {
            "Tags Reason: A key has 1 to 128 characters and a value at most 256"
        }
        Fault::KeyCharacters | Fault::ValueCharacters => {
            "Tags Reason: The given tag(s) contain invalid characters"
        }
        Fault::ReservedKey => "Tags Reason: The key prefix aws: is reserved",
    })
}

fn check_tag_count(tags: &Strings) -> Result<()> {
    if tags.len() > tags::COUNT_MAX {
        return Err(Code::TagLimitExceeded
            .because("Could not complete request: tag quota of per resource exceeded"));
    }
    Ok(())
}

impl Aws {
    /// The tagging operations have their own error for whatever is not a topic.
    async fn tagged_topic(&self, call: &Call<'_>, arn: &str) -> Result<Arc<Topic>> {
        call.authorize(arn)?;
        let is_here = call.parse_arn(arn, "ResourceArn").is_ok();
        let topic = self
            .engine
            .catalog(|catalog| catalog.topics.get(arn).cloned())
            .await?;
        topic
            .filter(|_| is_here)
            .ok_or_else(|| Code::ResourceNotFound.because("Resource does not exist"))
    }

    pub async fn tag_resource(&self, call: &Call<'_>, input: Tagging) -> Result<()> {
        let tags = tag_map(input.tags)?;
        self.tagged_topic(call, &input.resource_arn).await?;
        let tag = |topic: &mut Topic, _| {
            topic.meta.tags.extend(tags);
            check_tag_count(&topic.meta.tags)
        };
        self.edit_topic(call, &input.resource_arn, tag).await
    }

    pub async fn untag_resource(&self, call: &Call<'_>, input: Tagging) -> Result<()> {
        if !input.tag_keys.iter().all(|key| tags::is_key_length(key)) {
            return Err(refuse_tag(tags::Fault::KeyLength));
        }
        self.tagged_topic(call, &input.resource_arn).await?;
        let untag = |topic: &mut Topic, _| {
            topic
                .meta
                .tags
                .retain(|key, _| !input.tag_keys.contains(key));
            Ok(())
        };
        self.edit_topic(call, &input.resource_arn, untag).await
    }

    pub async fn list_tags_for_resource(&self, call: &Call<'_>, input: Tagging) -> Result<Tags> {
        let topic = self.tagged_topic(call, &input.resource_arn).await?;
        let tags = topic.meta.tags.clone();
        Ok(Tags {
            tags: tags
                .into_iter()
                .map(|(key, value)| Tag { key, value })
                .collect(),
        })
    }

    pub async fn add_topic_permission(&self, call: &Call<'_>, input: Permission) -> Result<()> {
        self.edit_policy(call, &input.topic_arn, |policy| {
            if input.label.is_empty() || input.accounts.is_empty() || input.actions.is_empty() {
                return Err(Error::invalid(
                    "Label, AWSAccountId and ActionName are required",
                ));
            }
            if policy.has(&input.label) {
                return Err(Error::invalid("Statement already exists"));
            }
            policy.allow(
                &input.label,
                &input.topic_arn,
                &input.accounts,
                &input.actions,
            );
            access_policy::check_new_topic_statement(policy).map_err(Error::invalid)
        })
        .await
    }

    pub async fn remove_topic_permission(&self, call: &Call<'_>, input: Permission) -> Result<()> {
        self.edit_policy(call, &input.topic_arn, |policy| {
            policy.remove(&input.label);
            Ok(())
        })
        .await
    }

    async fn edit_policy(
        &self,
        call: &Call<'_>,
        arn: &str,
        change: impl FnOnce(&mut Policy) -> Result<()>,
    ) -> Result<()> {
        self.edit_topic(call, arn, |topic, _| {
            let mut policy = Policy::parse(&topic_attributes::policy(topic))
                .ok_or_else(|| Error::invalid(POLICY))?;
            change(&mut policy)?;
            topic.meta.details.insert(POLICY.into(), policy.into_text());
            Ok(())
        })
        .await
    }
}
