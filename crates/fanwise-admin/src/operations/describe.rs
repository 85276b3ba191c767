//! Topics, queues and subscriptions with their figures.

use std::collections::HashMap;
use std::sync::Arc;

use fanwise_aws::SubscriberStatus;
use fanwise_model::{
    Api, Catalog, FilterSource, Format, Meta, Queue, QueueStats, Subscription, Time, Topic,
    TopicCounters,
};

use super::redrive::{describe_redrive, explain_redrive};
use super::{is_public, rfc3339};
use crate::Admin;
use crate::api::{self, FilterKind, Service, SubscriptionState};
use crate::reply::Result;

/// By the subscription's ARN.
pub type PostFailures = HashMap<String, api::PostFailure>;

pub(super) fn post_failures(subscribers: Vec<SubscriberStatus>) -> PostFailures {
    let failure = |it: SubscriberStatus| {
        let fanwise_aws::PostFailure { time_ms, cause } = it.failure?;
        let time = rfc3339(time_ms);
        Some((it.subscription, api::PostFailure { time, cause }))
    };
    subscribers.into_iter().filter_map(failure).collect()
}

impl Admin {
    pub(crate) async fn overview(&self) -> Result<api::Overview> {
        let (jobs, stats) = (self.jobs.list().await?, self.engine.whole_stats().await?);
        let copy = |catalog: &Catalog| {
            let topics: Vec<_> = catalog.topics.iter().cloned().collect();
            let queues: Vec<_> = catalog.queues.iter().cloned().collect();
            let subscriptions = topics.iter().flat_map(|topic| {
                let own = catalog.subscriptions_of(topic.meta.id);
                own.map(|it| (topic.clone(), it.clone()))
            });
            let subscriptions: Vec<_> = subscriptions.collect();
            (topics, queues, subscriptions)
        };
        let (topics, queues, subscriptions) = self.engine.catalog(copy).await?;
        let topic = |it: &Arc<Topic>| {
            self.topic_summary(
                it,
                stats.topics.get(&it.meta.id).copied().unwrap_or_default(),
                stats.now,
            )
        };
        let queue = |it: &Arc<Queue>| {
            self.queue_summary(
                it,
                stats.queues.get(&it.meta.id).copied().unwrap_or_default(),
                stats.now,
            )
        };
        let posting = self.aws.posting().await?;
        let failures = post_failures(posting.subscribers);
        let job = |status| api::Job {
            rates: self.history.job_rates(&status, stats.now),
            status,
        };
        Ok(api::Overview {
            version: env!("CARGO_PKG_VERSION").into(),
            now: rfc3339(stats.now),
            counted_since: rfc3339(self.engine.counted_since().await?),
            cluster: self.engine.store().is_none(),
            topics: topics
                .iter()
                .filter(|it| is_public(&it.meta))
                .map(topic)
                .collect(),
            queues: queues
                .iter()
                .filter(|it| is_public(&it.meta))
                .map(queue)
                .collect(),
            subscriptions: subscriptions
                .iter()
                .map(|(topic, it)| subscription_summary(topic, it, &failures))
                .collect(),
            triggers: posting.triggers,
            jobs: jobs.into_iter().map(job).collect(),
        })
    }

    pub(crate) async fn describe_topic(&self, topic: &Topic) -> Result<api::TopicDetails> {
        let counters = self
            .engine
            .whole_stats()
            .await?
            .topics
            .remove(&topic.meta.id);
        let own = |catalog: &Catalog| {
            catalog
                .subscriptions_of(topic.meta.id)
                .cloned()
                .collect::<Vec<_>>()
        };
        let subscriptions = self.engine.catalog(own).await?;
        let failures = post_failures(self.aws.posting().await?.subscribers);
        Ok(api::TopicDetails {
            topic: self.topic_summary(topic, counters.unwrap_or_default(), self.engine.now()),
            subscriptions: subscriptions
                .iter()
                .map(|it| subscription_summary(topic, it, &failures))
                .collect(),
        })
    }

    pub(crate) async fn describe_queue(&self, queue: &Queue) -> Result<api::QueueDetails> {
        let stats = self.engine.queue_stats(queue.meta.id).await?;
        let moves = self.engine.moves(queue.meta.id).await?;
        let mut redrives = Vec::from_iter(moves.iter().map(describe_redrive));
        redrives
            .iter_mut()
            .for_each(|it| explain_redrive(it, stats.depth));
        redrives.extend(self.topic_redrives.latest(queue.meta.id));
        redrives.sort_by(|a, b| b.started.cmp(&a.started));
        Ok(api::QueueDetails {
            queue: self.queue_summary(queue, stats, self.engine.now()),
            redrives,
        })
    }
}

/// The API through which a queue is consumed. An HTTP subscription's queue is the only AWS one without an ARN.
pub fn queue_api(meta: &Meta) -> Service {
    match meta.api {
        Api::Oci => Service::Oci,
        _ if meta.key.starts_with("arn:") => Service::Sqs,
        _ => Service::Http,
    }
}

impl Admin {
    fn topic_summary(&self, topic: &Topic, counters: TopicCounters, now: Time) -> api::Topic {
        api::Topic {
            id: topic.meta.key.clone(),
            name: topic.meta.name.clone(),
            api: match topic.meta.api {
                Api::Oci => Service::Oci,
                _ => Service::Sns,
            },
            fifo: topic.ordering.is_fifo(),
            archive_ms: topic.archive.map(|it| it.keep),
            counters,
            rate_in: self
                .history
                .topic_rate(topic.meta.id, counters.published, now),
        }
    }

    fn queue_summary(&self, queue: &Queue, stats: QueueStats, now: Time) -> api::Queue {
        api::Queue {
            id: queue.meta.key.clone(),
            name: queue.meta.name.clone(),
            api: queue_api(&queue.meta),
            fifo: queue.ordering.is_fifo(),
            visibility_ms: queue.visibility,
            delay_ms: queue.delay,
            retention_ms: queue.retention,
            dead_letter: queue.dead_letter.as_ref().map(|it| api::DeadLetter {
                queue: it.queue.clone(),
                max_receives: it.max_receives,
            }),
            depth: stats.depth,
            groups: stats.groups,
            blocked_groups: stats.blocked_groups,
            oldest_age_ms: stats.oldest_enqueued.map(|it| now.saturating_sub(it)),
            counters: stats.counters,
            rates: self.history.queue_rates(queue.meta.id, &stats, now),
        }
    }
}

pub fn subscription_summary(
    topic: &Topic,
    subscription: &Subscription,
    failures: &PostFailures,
) -> api::Subscription {
    let filter = subscription.filter.clone().map(|filter| match filter {
        FilterSource::AttributePolicy(text) => (FilterKind::Attributes, text),
        FilterSource::BodyPolicy(text) => (FilterKind::Body, text),
        FilterSource::Expression(text) => (FilterKind::Expression, text),
    });
    api::Subscription {
        id: subscription.meta.key.clone(),
        name: subscription.meta.name.clone(),
        topic: topic.meta.key.clone(),
        queue: subscription.queue.clone(),
        filter: filter.map(|(kind, text)| api::Filter { kind, text }),
        raw: subscription.format == Format::Raw,
        live: subscription.is_live(),
        state: state(subscription),
        failure: failures.get(&subscription.meta.key).cloned(),
        dead_letter_queue: subscription.dead_letter.clone(),
    }
}

fn state(subscription: &Subscription) -> SubscriptionState {
    match (subscription.enabled, subscription.replay) {
        _ if subscription.is_live() => SubscriptionState::Live,
        (false, _) if subscription.meta.api == Api::Oci => SubscriptionState::Disabled,
        (false, _) => SubscriptionState::Unconfirmed,
        (true, Some(replay)) if !replay.is_over() => SubscriptionState::Replaying,
        (true, _) => SubscriptionState::Paused,
    }
}

/// Why a subscription takes no new messages, and what would change that.
pub fn why_not_live(subscription: &Subscription) -> Option<&'static str> {
    Some(match state(subscription) {
        SubscriptionState::Live => return None,
        SubscriptionState::Disabled => "The consumer group is disabled.",
        SubscriptionState::Unconfirmed => {
            "The endpoint has not confirmed its subscription, by opening the SubscribeURL that it was sent."
        }
        SubscriptionState::Replaying => "The subscription is replaying the archive.",
        SubscriptionState::Paused => {
            "The subscription is paused after a replay, until its ReplayPolicy is removed."
        }
    })
}
