//! Creating, listing, configuring and deleting topics.

use fanwise_model::{Api, Change, DedupScope, Ordering, Topic};
use serde::{Deserialize, Serialize};

use super::{
    Attributes, PAGE_SIZE, Tag, TopicArn, access, find, parse_flag, refused_among_attributes,
    topic_attributes,
};
use crate::declared::HasAttributes;
use crate::error::Service;
use crate::{Aws, Call, Code, Error, Result, Strings, arn, page, push};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CreateTopic {
    pub name: String,
    pub attributes: Strings,
    pub tags: Vec<Tag>,
    pub data_protection_policy: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ListTopics {
    pub next_token: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Topics {
    pub topics: Vec<TopicArn>,
    pub next_token: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SetTopicAttributes {
    pub topic_arn: String,
    pub attribute_name: String,
    pub attribute_value: String,
}

impl Aws {
    /// Succeeds on an existing topic unless a given attribute or tag differs.
    pub async fn create_topic(&self, call: &Call<'_>, input: CreateTopic) -> Result<TopicArn> {
        let (name, mut given) = (input.name, input.attributes);
        let ordering = ordering_of(&name, given.remove(topic_attributes::FIFO))?;
        let tags = access::tag_map(input.tags)?;
        if !input.data_protection_policy.is_empty() {
            return Err(Error::invalid(
                "DataProtectionPolicy Reason: fanwise does not support data protection policies",
            ));
        }
        let topic_arn = call.caller.arn("sns", &name);
        call.authorize(&topic_arn)?;
        self.engine
            .edit(|edit| {
                let existing = edit.catalog().topics.get(&topic_arn);
                let mut topic = match existing {
                    Some(existing) => Topic::clone(existing),
                    None => Topic {
                        meta: edit.new_meta(Api::Aws, topic_arn.clone(), name),
                        ordering,
                        archive: None,
                    },
                };
                for (name, value) in &given {
                    topic_attributes::set(&mut topic, name, value, edit.now(), &self.config)
                        .map_err(refused_among_attributes)?;
                }
                self.check_policy(Service::Sns, &topic.meta)?;
                let Some(existing) = existing else {
                    topic.meta.tags = tags;
                    edit.push(Change::PutTopic(topic));
                    return Ok(TopicArn { topic_arn });
                };
                let names = given.keys().map(String::as_str);
                if !existing.differences(&topic, names).is_empty() {
                    return Err(refused_among_attributes(
                        "Topic already exists with different attributes".into(),
                    ));
                }
                if (tags.iter()).any(|(key, value)| existing.meta.tags.get(key) != Some(value)) {
                    return Err(Error::invalid(
                        "Tags Reason: Topic already exists with different tags",
                    ));
                }
                Ok(TopicArn { topic_arn })
            })
            .await
    }

    pub async fn delete_topic(&self, call: &Call<'_>, input: TopicArn) -> Result<()> {
        call.check_arn(&input.topic_arn, "TopicArn")?;
        self.engine
            .edit(|edit| {
                let catalog = edit.catalog();
                let Some(topic) = catalog.topics.get(&input.topic_arn) else {
                    return Ok(());
                };
                if topic.archive.is_some() {
                    return Err(Code::InvalidState
                        .because("Invalid state: Cannot delete a topic with an ArchivePolicy"));
                }
                edit.push(Change::DeleteTopic(topic.meta.id));
                for subscription in catalog.subscriptions_of(topic.meta.id) {
                    push::delete_queue(edit, subscription);
                }
                Ok(())
            })
            .await
    }

    pub async fn list_topics(&self, call: &Call<'_>, input: ListTopics) -> Result<Topics> {
        let prefix = call.caller.arn("sns", "");
        call.authorize_list(&prefix)?;
        let after = page::after(input.next_token.as_deref())?;
        let (topics, next_token) = self
            .engine
            .catalog(|catalog| {
                let topics = catalog.topics.with_prefix(&prefix, after.as_deref());
                page::take(
                    topics.map(|topic| TopicArn {
                        topic_arn: topic.meta.key.clone(),
                    }),
                    PAGE_SIZE,
                    |it| it.topic_arn.clone(),
                )
            })
            .await?;
        Ok(Topics { topics, next_token })
    }

    pub async fn get_topic_attributes(
        &self,
        call: &Call<'_>,
        input: TopicArn,
    ) -> Result<Attributes> {
        call.check_arn(&input.topic_arn, "TopicArn")?;
        let now = self.engine.now();
        self.engine
            .catalog(|catalog| {
                let topic = find(catalog, &input.topic_arn)?;
                let mut attributes = topic_attributes::describe(topic, catalog, now);
                self.config.report_encryption(&mut attributes);
                Ok(Attributes { attributes })
            })
            .await?
    }

    pub async fn set_topic_attributes(
        &self,
        call: &Call<'_>,
        input: SetTopicAttributes,
    ) -> Result<()> {
        let given = Strings::from([(input.attribute_name, input.attribute_value)]);
        self.update_topic(call, &input.topic_arn, &given).await
    }

    /// Sets all of the attributes or none, which SetTopicAttributes can do for only one.
    pub async fn update_topic(&self, call: &Call<'_>, arn: &str, given: &Strings) -> Result<()> {
        self.edit_topic(call, arn, |topic, now| {
            let set = |(name, value): (&String, &String)| {
                topic_attributes::set(topic, name, value, now, &self.config)
            };
            given.iter().try_for_each(set).map_err(Error::invalid)
        })
        .await
    }
}

/// Checks a new topic's name, whose suffix must agree with `FifoTopic`.
fn ordering_of(name: &str, fifo: Option<String>) -> Result<Ordering> {
    let is_fifo = fifo
        .map_or(Ok(false), |text| parse_flag(topic_attributes::FIFO, &text))
        .map_err(refused_among_attributes)?;
    if !arn::is_name(name, 256) || name.ends_with(arn::FIFO_SUFFIX) != is_fifo {
        return Err(Error::invalid("Topic Name"));
    }
    Ok(if is_fifo {
        Ordering::Fifo(DedupScope::Resource)
    } else {
        Ordering::Unordered
    })
}
