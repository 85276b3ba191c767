//! The task that empties one subscription's hidden queue into its endpoint.

use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::{Delivery, Engine};
use fanwise_model::{Accept, Action, Error, Id, Millis, Purpose, Receive, Settlement};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::Target;
use super::post::Outcome;
use crate::Aws;
use crate::sns::CONFIRMATION_DETAIL;
use crate::sns::envelope::Confirmation;

const OPEN_POSTS_MAX: usize = 16;

/// Outlasts a post. After a crash, this is how long a message that was being posted waits.
const LEASE: Millis = 30_000;
const WAIT: Millis = 20_000;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// While the server drains, a receive returns at once, and without a pause the task would spin.
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(20);

pub async fn run(aws: Aws, term: &Engine, queue: Id) {
    let mut posts = JoinSet::new();
    let current = || {
        aws.engine
            .lookup(|catalog| Target::of_queue(catalog, queue))
    };
    let mut next_post = Instant::now();
    loop {
        while posts.try_join_next().is_some() {}
        if posts.len() == OPEN_POSTS_MAX {
            posts.join_next().await;
        }
        let Some(rate) = current().map(|target| target.policy.rate()) else {
            return;
        };
        // A throttled message must not be leased long before its turn.
        let max = rate
            .map_or(usize::MAX, |rate| rate as usize)
            .min(OPEN_POSTS_MAX - posts.len());
        let request = Receive {
            visibility: Some(LEASE),
            wait: WAIT,
            purpose: Purpose::Push,
            ..Receive::new(queue, max)
        };
        let deliveries = match term.receive(request).await {
            Ok(deliveries) if deliveries.is_empty() => {
                sleep(PAUSE_WHEN_EMPTY).await;
                continue;
            }
            Ok(deliveries) => deliveries,
            Err(Error::NoSuchQueue) => return,
            // If the shard has only changed hands, the open posts can still store their outcome.
            Err(Error::Stopped) => return posts.detach_all(),
            // Other posts hold the memory, and the account has counted that.
            Err(Error::Overloaded(_)) => {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
            Err(error) => {
                tracing::warn!("cannot take messages for an HTTP subscription: {error}");
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            }
        };
        // The subscription may have changed during the wait.
        let Some(target) = current().map(Arc::new) else {
            return;
        };
        for delivery in deliveries {
            if let Some(rate) = target.policy.rate() {
                next_post = next_post.max(Instant::now());
                sleep_until(next_post).await;
                next_post += Duration::from_secs(1) / rate;
            }
            posts.spawn(attempt(aws.clone(), queue, target.clone(), delivery));
        }
    }
}

async fn attempt(aws: Aws, queue: Id, target: Arc<Target>, mut delivery: Delivery) {
    let _memory = delivery.memory.take();
    let receipt = delivery.entry.receipt;
    let is_confirmation = delivery.message.detail(CONFIRMATION_DETAIL).is_some();
    let outcome = if is_confirmation {
        let id = aws.engine.identity().uuid(delivery.entry.id);
        aws.push_confirmation(
            &target,
            Confirmation::Subscribe,
            id,
            delivery.entry.enqueued,
        )
        .await
    } else {
        aws.push_notification(&target, delivery).await
    };
    let subscription = &target.subscription;
    let delay = target.policy.delay_before_retry(receipt.receives);
    (aws.pusher.health).post_ended(queue, aws.engine.now(), &outcome, delay);
    let action = match (outcome, delay) {
        (Outcome::Delivered, _) => Action::Delete,
        (Outcome::Unavailable(cause), Some(duration)) => {
            tracing::debug!(
                subscription = subscription.meta.key,
                "delivery will be retried: {cause}"
            );
            Action::Hide {
                duration,
                total_max: None,
            }
        }
        (Outcome::Unavailable(cause) | Outcome::Refused(cause), _) => {
            tracing::warn!(
                subscription = subscription.meta.key,
                attempts = receipt.receives,
                "delivery failed for good: {cause}"
            );
            Action::Abandon {
                dead_letter: subscription.dead_letter.clone().filter(|queue| {
                    !is_confirmation && aws.may_dead_letter(&target.topic_arn, queue)
                }),
            }
        }
    };
    // Under load a post can outlast its lease. Its success must count all the same, or it would be repeated for ever.
    let accept = match action {
        Action::Delete => Accept::Any,
        _ => Accept::Latest,
    };
    // If this fails, the lease ends and the message is posted again.
    if let Err(error) = aws
        .engine
        .settle(
            queue,
            &[Settlement {
                receipt,
                accept,
                action,
            }],
        )
        .await
    {
        tracing::debug!(
            subscription = subscription.meta.key,
            "a delivery's outcome was not stored: {error}"
        );
    }
}
