//! Says which subscriptions a message would reach, and why not the others. It publishes nothing.

use std::sync::Arc;

use fanwise_aws::Aws;
use fanwise_engine::{candidate, compile_filter};
use fanwise_model::{Catalog, Queue, Topic};

use super::Destination;
use super::describe::{post_failures, subscription_summary, why_not_live};
use crate::Admin;
use crate::api::{Draft, Match, Matches, Refusal};
use crate::reply::Result;

impl Admin {
    /// It refuses what a publish would.
    pub(crate) async fn test_filters(&self, topic: &Arc<Topic>, draft: Draft) -> Result<Matches> {
        let message = self.check(&Destination::Topic(topic.clone()), draft)?;
        let copy = |catalog: &Catalog| {
            let own = catalog.subscriptions_of(topic.meta.id);
            own.map(|it| (it.clone(), catalog.queues.get(&it.queue).cloned()))
                .collect::<Vec<_>>()
        };
        let failures = post_failures(self.aws.posting().await?.subscribers);
        let (candidate, mut subscriptions) = (candidate(&message), Vec::new());
        for (subscription, queue) in self.engine.lookup(copy) {
            let filter = subscription.filter.as_ref().map(compile_filter).transpose();
            let filter = filter.map_err(Refusal::invalid)?;
            let miss = why_not_live(&subscription).map(String::from);
            let miss = miss.or_else(|| filter?.explain(&candidate));
            let limit = subscription
                .attributes_max
                .filter(|it| message.attributes.len() > *it);
            let cause = obstacle(&self.aws, topic, queue.as_deref())
                .map(String::from)
                .or(limit.map(|max| format!("raw delivery allows only {max} attributes")))
                .filter(|_| miss.is_none());
            let fallback = subscription.dead_letter.as_ref();
            let fallback = fallback.and_then(|it| self.engine.queue(it));
            let fallback = fallback.filter(|it| obstacle(&self.aws, topic, Some(it)).is_none());
            let fate = fallback.as_ref().map_or("The copy is lost".into(), |it| {
                format!("The copy goes to the dead-letter queue {}", it.meta.name)
            });
            subscriptions.push(Match {
                subscription: subscription_summary(topic, &subscription, &failures),
                reached: miss.is_none() && cause.is_none(),
                dead_lettered: cause.is_some() && fallback.is_some(),
                reason: miss
                    .or(cause.map(|it| format!("The filter takes the message, but {it}. {fate}."))),
            });
        }
        Ok(Matches { subscriptions })
    }
}

/// Why the topic cannot put a message in the queue.
fn obstacle(aws: &Aws, topic: &Topic, queue: Option<&Queue>) -> Option<&'static str> {
    Some(match queue {
        None => "its queue does not exist",
        Some(queue) if queue.ordering.is_fifo() && !topic.ordering.is_fifo() => {
            "a FIFO queue takes messages from FIFO topics only"
        }
        Some(queue) if aws.bars_delivery(topic, queue) => {
            "its queue needs a policy that allows this topic sqs:SendMessage"
        }
        Some(_) => return None,
    })
}
