//! Creates, changes and deletes resources. Each goes through the operation of SNS, SQS or OCI Queue that does the same,
//! so their rules are checked in one place.

mod aws;
mod oci;

use std::sync::Arc;

use fanwise_jobs::Force;
use fanwise_model::{Api, Catalog, Queue, Subscription, Topic};

pub use self::aws::dead_letter_target;
use super::describe::queue_api;
use super::{counted, is_public};
use crate::Admin;
use crate::api::{Configured, Create, Empty, Refusal, Service, Subscribe, Update};
use crate::reply::Result;

impl Admin {
    pub(crate) async fn create_topic(&self, new: Create) -> Result<Configured> {
        let id = match new.oci {
            true => self.create_oci_queue(new).await?,
            false => self.create_sns_topic(new).await?,
        };
        self.topic_settings(&*self.find_topic(&id)?).await
    }

    pub(crate) async fn topic_settings(&self, topic: &Topic) -> Result<Configured> {
        let id = topic.meta.key.clone();
        let settings = match topic.meta.api {
            Api::Oci => self.oci_queue_settings(&id).await?,
            _ => self.sns_topic_settings(&id).await?,
        };
        Ok(Configured { id, settings })
    }

    pub(crate) async fn update_topic(&self, topic: &Topic, update: Update) -> Result<Configured> {
        match topic.meta.api {
            Api::Oci => {
                self.update_oci_queue(&topic.meta.key, update.settings)
                    .await?
            }
            _ => {
                self.update_sns_topic(&topic.meta.key, &update.settings)
                    .await?
            }
        }
        self.topic_settings(topic).await
    }

    pub(crate) async fn delete_topic(&self, topic: &Topic, force: Force) -> Result<Empty> {
        let own = |it: &Catalog| Vec::from_iter(it.subscriptions_of(topic.meta.id).cloned());
        let queues = self.own_queues(&self.engine.lookup(own));
        self.refuse_loss(&topic.meta.name, &queues, force).await?;
        match topic.meta.api {
            Api::Oci => drop(self.oci().delete_queue(&topic.meta.key, None).await?),
            _ => self.delete_sns_topic(topic).await?,
        }
        Ok(Empty {})
    }

    pub(crate) async fn create_queue(&self, new: Create) -> Result<Configured> {
        if new.oci {
            return Err(Refusal::invalid("an OCI queue is created as a topic"));
        }
        let id = self.create_sqs_queue(new).await?;
        self.queue_settings(&*self.find_queue(&id)?).await
    }

    pub(crate) async fn queue_settings(&self, queue: &Queue) -> Result<Configured> {
        Ok(Configured {
            settings: self.sqs_queue_settings(of_sqs(queue)?).await?,
            id: queue.meta.key.clone(),
        })
    }

    pub(crate) async fn update_queue(&self, queue: &Queue, update: Update) -> Result<Configured> {
        self.update_sqs_queue(of_sqs(queue)?, &update.settings)
            .await?;
        self.queue_settings(queue).await
    }

    pub(crate) async fn delete_queue(&self, queue: Arc<Queue>, force: Force) -> Result<Empty> {
        let name = &of_sqs(&queue)?.meta.name;
        self.refuse_loss(name, std::slice::from_ref(&queue), force)
            .await?;
        self.delete_sqs_queue(&queue).await.map(|()| Empty {})
    }

    pub(crate) async fn subscribe(&self, topic: &Topic, new: Subscribe) -> Result<Configured> {
        let id = match (topic.meta.api, new.queue, new.url, new.group) {
            (Api::Oci, None, None, Some(name)) => {
                self.create_group(topic, name, new.settings).await?
            }
            (Api::Oci, ..) => {
                return Err(Refusal::invalid(
                    "an OCI queue takes a `group`, and no `queue` or `url`",
                ));
            }
            (_, Some(queue), None, None) => {
                let arn = of_sqs(&*self.find_queue(&queue)?)?.meta.key.clone();
                self.subscribe_to_sns(topic, "sqs", arn, &new.settings)
                    .await?
            }
            (_, None, Some(url), None) => {
                let protocol = if url.starts_with("https:") {
                    "https"
                } else {
                    "http"
                };
                self.subscribe_to_sns(topic, protocol, url, &new.settings)
                    .await?
            }
            _ => {
                return Err(Refusal::invalid(
                    "an SNS topic takes either a `queue` or a `url`",
                ));
            }
        };
        self.subscription_settings(&*self.find_subscription(&id)?)
            .await
    }

    pub(crate) async fn subscription_settings(
        &self,
        subscription: &Subscription,
    ) -> Result<Configured> {
        let id = subscription.meta.key.clone();
        let settings = match subscription.meta.api {
            Api::Oci => self.group_settings(subscription).await?,
            _ => self.sns_subscription_settings(&id).await?,
        };
        Ok(Configured { id, settings })
    }

    pub(crate) async fn update_subscription(
        &self,
        subscription: &Subscription,
        update: Update,
    ) -> Result<Configured> {
        match subscription.meta.api {
            Api::Oci => self.update_group(subscription, update.settings).await?,
            _ => {
                self.update_sns_subscription(&subscription.meta.key, &update.settings)
                    .await?
            }
        }
        self.subscription_settings(subscription).await
    }

    pub(crate) async fn unsubscribe(
        &self,
        subscription: Arc<Subscription>,
        force: Force,
    ) -> Result<Empty> {
        let (meta, queues) = (
            &subscription.meta,
            self.own_queues(std::slice::from_ref(&subscription)),
        );
        self.refuse_loss(&meta.name, &queues, force).await?;
        match meta.api {
            Api::Oci => drop(self.oci().delete_group(&meta.key, None).await?),
            _ => self.unsubscribe_from_sns(&meta.key).await?,
        }
        Ok(Empty {})
    }

    /// By its id, or as `TOPIC/NAME`.
    pub(crate) fn find_subscription(&self, name: &str) -> Result<Arc<Subscription>> {
        let found = self.engine.lookup(|catalog| {
            let is_named = |it: &&Arc<Subscription>| {
                let topic = name
                    .strip_suffix(&it.meta.name)
                    .and_then(|it| it.strip_suffix('/'));
                topic.is_some() && topic == catalog.topics.by_id(it.topic).map(|it| &*it.meta.name)
            };
            match catalog.subscriptions.get(name) {
                Some(found) => vec![found.clone()],
                None => Vec::from_iter(
                    catalog
                        .subscriptions
                        .iter()
                        .filter(is_named)
                        .take(2)
                        .cloned(),
                ),
            }
        });
        match &found[..] {
            [only] if is_public(&only.meta) => Ok(only.clone()),
            [one, _] => Err(Refusal::conflict(format!(
                "more than one subscription is named {name:?}; give its id, such as {}",
                one.meta.key
            ))),
            _ => Err(Refusal::not_found(format!(
                "there is no subscription {name:?}; give its id, or TOPIC/NAME"
            ))),
        }
    }

    pub(crate) fn topic_of(&self, subscription: &Subscription) -> Result<Arc<Topic>> {
        let topic = self
            .engine
            .lookup(|it| it.topics.by_id(subscription.topic).cloned());
        Ok(topic.ok_or(fanwise_model::Error::NoSuchTopic)?)
    }

    /// The queues that go when these subscriptions do: a consumer group's two, and an HTTP subscription's.
    fn own_queues(&self, subscriptions: &[Arc<Subscription>]) -> Vec<Arc<Queue>> {
        let keys = subscriptions
            .iter()
            .flat_map(|it| [it.queue.clone(), format!("{}-dlq", it.queue)]);
        let queues = keys.filter_map(|key| self.engine.queue(&key));
        queues
            .filter(|it| queue_api(&it.meta) != Service::Sqs)
            .collect()
    }

    async fn refuse_loss(
        &self,
        name: &str,
        queues: &[Arc<Queue>],
        Force { force }: Force,
    ) -> Result<()> {
        let mut held = 0;
        for queue in queues.iter().filter(|_| !force) {
            held += self.engine.queue_stats(queue.meta.id).await?.depth.total();
        }
        match held {
            0 => Ok(()),
            _ => Err(Refusal::conflict(format!(
                "{name} holds {}, which would be lost; delete it with force if you mean that",
                counted(held, "message")
            ))),
        }
    }
}

fn of_sqs(queue: &Queue) -> Result<&Queue> {
    let whose = match queue_api(&queue.meta) {
        Service::Oci => "an OCI queue or its consumer group",
        Service::Http => "an HTTP subscription",
        _ => return Ok(queue),
    };
    let name = &queue.meta.name;
    Err(Refusal::invalid(format!(
        "{name} is no SQS queue: it is part of {whose}"
    )))
}

fn refuse_taken(kind: &str, name: &str, is_taken: bool) -> Result<()> {
    match is_taken {
        true => Err(Refusal::conflict(format!(
            "the {kind} {name} exists already"
        ))),
        false => Ok(()),
    }
}
