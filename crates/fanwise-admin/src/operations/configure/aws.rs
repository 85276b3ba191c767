//! SNS topics and subscriptions, and SQS queues. Their settings are the services' attributes.

use fanwise_aws::sns::{self, CreateTopic, SubscriptionArn, TopicArn, Unsubscribe};
use fanwise_aws::sqs::{CreateQueue, GetQueueAttributes, OfQueue, SetQueueAttributes};
use fanwise_aws::{Strings, build_arn, is_region};
use fanwise_model::{Catalog, Queue, Topic};
use serde_json::Value;

use super::refuse_taken;
use crate::Admin;
use crate::api::{Create, Refusal, Settings};
use crate::reply::Result;

const REDRIVE_POLICY: &str = "RedrivePolicy";
const DEAD_LETTER_TARGET: &str = "deadLetterTargetArn";

/// How the names of the attributes start that describe a resource and cannot be set.
const FACTS: [&str; 15] = [
    "Approximate",
    "BeginningArchiveTime",
    "ConfirmationWas",
    "CreatedTimestamp",
    "Effective",
    "FifoQueue",
    "FifoTopic",
    "LastModified",
    "Owner",
    "PendingConfirmation",
    "Protocol",
    "QueueArn",
    "ReplayStatus",
    "Subscription",
    "TopicArn",
];

fn settings(attributes: Strings) -> Settings {
    let all = attributes.into_iter();
    all.filter(|(name, _)| !FACTS.iter().any(|it| name.starts_with(it)))
        .map(|(name, text)| (name, text.into()))
        .collect()
}

/// The `RedrivePolicy`, in which a queue's name stands for its ARN in the region and account of `owner`.
fn redrive_policy(owner: &str, settings: &Settings) -> Option<Value> {
    let mut policy = match settings.get(REDRIVE_POLICY)? {
        Value::String(text) => serde_json::from_str(text).ok()?,
        other => other.clone(),
    };
    if let Value::String(target) = policy.get_mut(DEAD_LETTER_TARGET)?
        && !target.starts_with("arn:")
    {
        let mut place = owner.split(':').skip(3);
        *target = build_arn("sqs", place.next()?, place.next()?, target);
    }
    Some(policy)
}

/// The ARN of the dead-letter queue that these settings of `owner` name.
pub fn dead_letter_target(owner: &str, settings: &Settings) -> Option<String> {
    Some(
        redrive_policy(owner, settings)?[DEAD_LETTER_TARGET]
            .as_str()?
            .into(),
    )
}

/// A string stands as it is, null for the empty one that removes a setting, and anything else as its JSON.
fn attributes(owner: &str, settings: &Settings) -> Strings {
    let text = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let mut all = Strings::from_iter(settings.iter().map(|(name, it)| (name.clone(), text(it))));
    all.extend(redrive_policy(owner, settings).map(|it| (REDRIVE_POLICY.into(), it.to_string())));
    all
}

impl Admin {
    pub(crate) fn new_arn(&self, service: &str, new: &Create) -> String {
        let own = self.aws.own_call().caller;
        let region = new.region.as_deref().unwrap_or(own.region);
        build_arn(service, region, own.account, &new.name)
    }

    /// The ARN and attributes of a new resource. `fifo_flag` is the attribute that must agree with its name.
    fn prepare(&self, service: &str, fifo_flag: &str, new: &Create) -> Result<(String, Strings)> {
        if !new.region.as_deref().is_none_or(is_region) {
            return Err(Refusal::invalid(
                "region: expected a name such as eu-west-1",
            ));
        }
        let arn = self.new_arn(service, new);
        let mut attributes = attributes(&arn, &new.settings);
        if new.name.ends_with(".fifo") {
            attributes.entry(fifo_flag.into()).or_insert("true".into());
        }
        Ok((arn, attributes))
    }

    pub(super) async fn create_sns_topic(&self, new: Create) -> Result<String> {
        let (arn, attributes) = self.prepare("sns", "FifoTopic", &new)?;
        refuse_taken("topic", &new.name, self.engine.topic(&arn).is_some())?;
        let input = CreateTopic {
            name: new.name,
            attributes,
            ..CreateTopic::default()
        };
        let call = self.aws.call_as_owner(&arn);
        Ok(self.aws.create_topic(&call, input).await?.topic_arn)
    }

    pub(super) async fn sns_topic_settings(&self, arn: &str) -> Result<Settings> {
        let (call, topic_arn) = (self.aws.call_as_owner(arn), arn.into());
        let answer = self.aws.get_topic_attributes(&call, TopicArn { topic_arn });
        Ok(settings(answer.await?.attributes))
    }

    pub(super) async fn update_sns_topic(&self, arn: &str, given: &Settings) -> Result<()> {
        let call = self.aws.call_as_owner(arn);
        Ok(self
            .aws
            .update_topic(&call, arn, &attributes(arn, given))
            .await?)
    }

    pub(super) async fn delete_sns_topic(&self, topic: &Topic) -> Result<()> {
        let Topic { meta, archive, .. } = topic;
        if archive.is_some() {
            return Err(Refusal::conflict(format!(
                "{} has an archive; turn that off first, by emptying ArchivePolicy in its settings",
                meta.name
            )));
        }
        let (call, topic_arn) = (self.aws.call_as_owner(&meta.key), meta.key.clone());
        Ok(self.aws.delete_topic(&call, TopicArn { topic_arn }).await?)
    }

    pub(super) async fn create_sqs_queue(&self, new: Create) -> Result<String> {
        let (arn, attributes) = self.prepare("sqs", "FifoQueue", &new)?;
        refuse_taken("queue", &new.name, self.engine.queue(&arn).is_some())?;
        let input = CreateQueue {
            queue_name: new.name,
            attributes: Some(attributes),
            tags: None,
        };
        self.aws
            .create_queue(&self.aws.call_as_owner(&arn), input)
            .await?;
        Ok(arn)
    }

    pub(super) async fn sqs_queue_settings(&self, queue: &Queue) -> Result<Settings> {
        let input = GetQueueAttributes {
            queue_url: queue.meta.name.clone(),
            attribute_names: Some(vec!["All".into()]),
        };
        let call = self.aws.call_as_owner(&queue.meta.key);
        Ok(settings(
            self.aws
                .get_queue_attributes(&call, input)
                .await?
                .attributes,
        ))
    }

    pub(super) async fn update_sqs_queue(&self, queue: &Queue, given: &Settings) -> Result<()> {
        let input = SetQueueAttributes {
            queue_url: queue.meta.name.clone(),
            attributes: Some(attributes(&queue.meta.key, given)),
        };
        let call = self.aws.call_as_owner(&queue.meta.key);
        Ok(self.aws.set_queue_attributes(&call, input).await?)
    }

    pub(super) async fn delete_sqs_queue(&self, queue: &Queue) -> Result<()> {
        let (call, queue_url) = (
            self.aws.call_as_owner(&queue.meta.key),
            queue.meta.name.as_str().into(),
        );
        Ok(self.aws.delete_queue(&call, OfQueue { queue_url }).await?)
    }

    pub(super) async fn subscribe_to_sns(
        &self,
        topic: &Topic,
        protocol: &str,
        endpoint: String,
        given: &Settings,
    ) -> Result<String> {
        let arn = &topic.meta.key;
        let has_queue = |it: &Catalog| {
            it.subscriptions_of(topic.meta.id)
                .any(|it| it.queue == endpoint)
        };
        refuse_taken("subscription of", &endpoint, self.engine.lookup(has_queue))?;
        let input = sns::Subscribe {
            topic_arn: arn.clone(),
            protocol: protocol.into(),
            endpoint,
            attributes: attributes(arn, given),
            return_subscription_arn: true,
        };
        let call = self.aws.call_as_owner(arn);
        Ok(self.aws.subscribe(&call, input).await?.subscription_arn)
    }

    pub(super) async fn sns_subscription_settings(&self, arn: &str) -> Result<Settings> {
        let (call, subscription_arn) = (self.aws.call_as_owner(arn), arn.into());
        let answer =
            (self.aws).get_subscription_attributes(&call, SubscriptionArn { subscription_arn });
        Ok(settings(answer.await?.attributes))
    }

    pub(super) async fn update_sns_subscription(&self, arn: &str, given: &Settings) -> Result<()> {
        let call = self.aws.call_as_owner(arn);
        Ok(self
            .aws
            .update_subscription(&call, arn, &attributes(arn, given))
            .await?)
    }

    pub(super) async fn unsubscribe_from_sns(&self, arn: &str) -> Result<()> {
        let input = Unsubscribe {
            subscription_arn: arn.into(),
            token: String::new(),
        };
        Ok(self
            .aws
            .unsubscribe(&self.aws.call_as_owner(arn), input)
            .await?)
    }
}
