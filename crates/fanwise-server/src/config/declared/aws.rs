//! `[topics.NAME]` and `[queues.NAME]`: SNS topics and SQS queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use fanwise_aws::declared::HasAttributes;
use fanwise_aws::sns::{CreateTopic, Tag, Tagging};
use fanwise_aws::sqs::{CreateQueue, SetQueueAttributes, TagQueue};
use fanwise_aws::{Code, Strings};
use fanwise_engine::Engine;
use fanwise_model::{Meta, Resource};

use super::attributes::{ACCOUNT, Entry, QUOTA, REDRIVE_POLICY, REGION, TAGS, place_of};
use super::{Name, Reconciler, unavailable};

pub type Section = BTreeMap<Name, Entry>;

fn lacks_tags(meta: &Meta, tags: &Strings) -> bool {
    tags.iter()
        .any(|(key, value)| meta.tags.get(key) != Some(value))
}

impl Reconciler<'_> {
    /// Takes `flag` out of the attributes, and gives the attribute that the name's suffix calls for.
    fn kind(
        &self,
        name: &Name,
        entry: &Entry,
        attributes: &mut Strings,
        flag: &str,
    ) -> Result<Strings> {
        let is_fifo = name.get_ref().ends_with(".fifo");
        if attributes
            .remove(flag)
            .is_some_and(|it| !it.eq_ignore_ascii_case(&is_fifo.to_string()))
        {
            return Err(self.mistake(
                place_of(entry, flag).unwrap_or_default(),
                format_args!("{flag} must be {is_fifo} for {name}: a name that ends in .fifo is FIFO, no other is, and that never changes"),
            ));
        }
        Ok(is_fifo
            .then(|| (flag.into(), "true".into()))
            .into_iter()
            .collect())
    }

    pub(super) async fn declare_topics(&self) -> Result<()> {
        for (name, entry) in &self.config.sections.topics {
            self.declare_topic(name, entry).await?;
        }
        Ok(())
    }

    async fn declare_topic(&self, name: &Name, entry: &Entry) -> Result<()> {
        let arn = self.arn("sns", name.get_ref());
        let call = self.aws.call_as_owner(&arn);
        let mut attributes = self.attributes(entry, &[REGION, ACCOUNT, QUOTA, TAGS])?;
        let kind = self.kind(name, entry, &mut attributes, "FifoTopic")?;
        let create = |attributes: Strings| {
            let input = CreateTopic {
                name: name.get_ref().clone(),
                attributes: attributes.into_iter().chain(kind.clone()).collect(),
                ..CreateTopic::default()
            };
            self.aws.create_topic(&call, input)
        };
        let before = self.engine.topic(&arn);
        // Refused if an attribute differs or is wrong. Setting each alone mends the first and locates the second.
        if let Err(error) = create(attributes.clone()).await {
            if error.code == Code::ServiceUnavailable {
                return Err(unavailable(error.message));
            }
            let created = create(Strings::new()).await;
            created.map_err(|it| self.refusal(it, entry, name.span()))?;
            for (key, value) in attributes {
                let one = Strings::from([(key.clone(), value)]);
                let set = self.aws.update_topic(&call, &arn, &one).await;
                set.map_err(|it| self.refusal_of(it, entry, &key))?;
            }
        }
        let (tags, topic) = (self.tags(entry)?, self.engine.topic(&arn));
        if topic.is_some_and(|it| lacks_tags(&it.meta, &tags)) {
            let input = Tagging {
                resource_arn: arn.clone(),
                tags: tags
                    .into_iter()
                    .map(|(key, value)| Tag { key, value })
                    .collect(),
                ..Tagging::default()
            };
            let tagged = self.aws.tag_resource(&call, input).await;
            tagged.map_err(|it| self.refusal_of(it, entry, TAGS))?;
        }
        self.report_change(
            format!("topic {name}"),
            entry,
            before,
            self.engine.topic(&arn),
        );
        Ok(())
    }

    pub(super) async fn declare_queues(&self) -> Result<()> {
        let queues = &self.config.sections.queues;
        let find = |name: &Name| self.engine.queue(&self.arn("sqs", name.get_ref()));
        let before: Vec<_> = queues.keys().map(find).collect();
        // A dead-letter queue must exist first, wherever the file has it.
        for (name, entry) in queues {
            self.declare_queue(name, entry, &[REGION, ACCOUNT, QUOTA, TAGS, REDRIVE_POLICY])
                .await?;
        }
        for ((name, entry), before) in queues.iter().zip(before) {
            if entry.contains_key(REDRIVE_POLICY) {
                self.declare_queue(name, entry, &[REGION, ACCOUNT, QUOTA, TAGS])
                    .await?;
            }
            self.report_change(format!("queue {name}"), entry, before, find(name));
        }
        Ok(())
    }

    async fn declare_queue(&self, name: &Name, entry: &Entry, others: &[&str]) -> Result<()> {
        let (queue_name, arn) = (name.get_ref(), self.arn("sqs", name.get_ref()));
        let call = self.aws.call_as_owner(&arn);
        let mut attributes = self.attributes(entry, others)?;
        let kind = self.kind(name, entry, &mut attributes, "FifoQueue")?;
        attributes.extend(kind);
        let input = CreateQueue {
            queue_name: queue_name.clone(),
            attributes: Some(attributes.clone()),
            tags: None,
        };
        let outcome = match self.aws.create_queue(&call, input).await {
            Err(error) if error.code == Code::QueueNameExists => {
                let input = SetQueueAttributes {
                    queue_url: queue_name.clone(),
                    attributes: Some(attributes),
                };
                self.aws.set_queue_attributes(&call, input).await
            }
            outcome => outcome.map(drop),
        };
        outcome.map_err(|it| self.refusal(it, entry, name.span()))?;
        let (tags, queue) = (self.tags(entry)?, self.engine.queue(&arn));
        if queue.is_some_and(|it| lacks_tags(&it.meta, &tags)) {
            let queue_url = queue_name.clone();
            let tagged = self
                .aws
                .tag_queue(&call, TagQueue { queue_url, tags })
                .await;
            tagged.map_err(|it| self.refusal_of(it, entry, TAGS))?;
        }
        Ok(())
    }

    /// Names the settings that differ, but not their values, which may hold a secret.
    pub(super) fn report_change<T: Resource + HasAttributes>(
        &self,
        resource: String,
        entry: &Entry,
        before: Option<Arc<T>>,
        after: Option<Arc<T>>,
    ) {
        let Some((before, after)) = before.zip(after) else {
            return self.report(resource, "created");
        };
        let mut names = before.differences(&after, entry.keys().map(|it| it.get_ref().as_str()));
        names.extend((before.meta().tags != after.meta().tags).then_some(TAGS));
        if !names.is_empty() {
            self.report(resource, format!("updated: {}", names.join(", ")));
        }
    }

    /// After a dry run: refuses the settings that would delete messages from the real engine.
    pub(super) async fn check_nothing_is_lost(&self, real: &Engine) -> Result<()> {
        let refuse = |name: &Name, entry, key, what| {
            let place = place_of(entry, key).unwrap_or(name.span());
            Err(self.mistake(place, format_args!("this {key} would delete messages of {name}; if you mean that, set it with {what} first")))
        };
        for (name, entry) in &self.config.sections.topics {
            let arn = self.arn("sns", name.get_ref());
            let keep = |engine: &Engine| Some(engine.topic(&arn)?.archive?.keep);
            if keep(&self.engine) < keep(real) {
                return refuse(name, entry, "ArchivePolicy", "SetTopicAttributes");
            }
        }
        for (name, entry) in &self.config.sections.queues {
            let arn = self.arn("sqs", name.get_ref());
            if let (Some(old), Some(new)) = (real.queue(&arn), self.engine.queue(&arn))
                && new.retention < old.retention
            {
                let stats = real.queue_stats(old.meta.id).await.map_err(unavailable)?;
                if stats
                    .oldest_enqueued
                    .is_some_and(|it| it + new.retention <= real.now())
                {
                    return refuse(name, entry, "MessageRetentionPeriod", "SetQueueAttributes");
                }
            }
        }
        Ok(())
    }
}
