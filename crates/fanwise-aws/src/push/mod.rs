//! Delivery to HTTP and HTTPS endpoints.
//!
//! Such a subscription feeds a hidden queue, from which a task of its own receives and posts. Leases and receive counts
//! make the retries durable, and no endpoint waits for another.

mod addresses;
mod blocking;
mod connections;
mod health;
mod lookup;
mod policy;
mod post;
mod signer;
mod worker;

use std::sync::{Arc, OnceLock};

use fanwise_engine::Edit;
use fanwise_model::{Api, Catalog, Change, Id, Ordering, Queue, Subscription, Topic};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub use addresses::{check_address, check_endpoint};
pub use health::{PostFailure, SubscriberStatus};
pub use policy::{DELIVERY_POLICY, DeliveryPolicy, TopicPolicy};
pub use post::describe_error;
pub use signer::SignatureVersion;

use crate::{Aws, sns};

/// A hidden queue's key is this and its subscription's ARN, which no SQS call can name.
const QUEUE_PREFIX: &str = "push:";

/// What delivery needs and makes on first use, so that a server without HTTP subscriptions never pays for it.
#[derive(Default)]
pub struct Pusher {
    client: Mutex<Arc<OnceCell<reqwest::Client>>>,
    health: health::Health,
    connections: connections::KeptConnections,
    signer: OnceCell<signer::Signer>,
    certificate_path: OnceLock<String>,
}

/// A subscription with what it inherits from its topic.
pub struct Target {
    pub subscription: Subscription,
    pub topic_arn: String,
    policy: DeliveryPolicy,
}

impl Target {
    pub fn new(subscription: &Subscription, topic: &Topic) -> Self {
        Self {
            subscription: subscription.clone(),
            topic_arn: topic.meta.key.clone(),
            policy: DeliveryPolicy::effective(subscription, topic),
        }
    }

    fn of_queue(catalog: &Catalog, queue: Id) -> Option<Self> {
        let arn = catalog
            .queues
            .by_id(queue)?
            .meta
            .key
            .strip_prefix(QUEUE_PREFIX)?;
        sns::find_with_topic(catalog, arn)
            .ok()
            .map(|(subscription, topic)| Self::new(subscription, topic))
    }
}

pub fn is_pushed(subscription: &Subscription) -> bool {
    subscription.queue.starts_with(QUEUE_PREFIX)
}

/// Makes a subscription's hidden queue and gives its key.
pub fn create_queue(edit: &mut Edit, subscription: &Subscription) -> String {
    let key = [QUEUE_PREFIX, &subscription.meta.key].concat();
    let meta = edit.new_meta(Api::Aws, key.clone(), subscription.meta.name.clone());
    edit.push(Change::PutQueue(Queue::new(meta, Ordering::Unordered)));
    key
}

/// Deletes a subscription's hidden queue, if it has one.
pub fn delete_queue(edit: &mut Edit, subscription: &Subscription) {
    if let Some(queue) = edit
        .catalog()
        .queues
        .get(&subscription.queue)
        .filter(|_| is_pushed(subscription))
    {
        edit.push(Change::DeleteQueue(queue.meta.id));
    }
}

/// In a cluster only the leader pushes, so that a subscription's rate limit holds for all nodes together.
pub async fn supervise(aws: Aws) {
    while let Some(engine) = aws.engine.lead().await {
        run_workers(Aws {
            engine,
            ..aws.clone()
        })
        .await;
        aws.pusher.health.forget_all();
    }
}

/// Starts a worker for each hidden queue as it appears. A worker ends with its queue.
async fn run_workers(aws: Aws) {
    let mut changes = aws.engine.catalog_changes();
    let mut last_seen = Id(0);
    loop {
        aws.engine.lookup(|catalog| {
            for queue in catalog.queues.after(last_seen) {
                last_seen = queue.meta.id;
                if queue.meta.key.starts_with(QUEUE_PREFIX) {
                    aws.pusher.health.track(last_seen);
                    tokio::spawn(run_worker(aws.clone(), last_seen));
                }
            }
        });
        tokio::select! {
            Ok(()) = changes.changed() => {}
            () = aws.engine.stopped() => return,
        }
    }
}

async fn run_worker(aws: Aws, queue: Id) {
    worker::run(aws.clone(), queue).await;
    // If it ended with the lead instead, this node may be leading again by now.
    if aws
        .engine
        .lookup(|it| Target::of_queue(it, queue).is_none())
    {
        aws.pusher.health.forget(queue);
    }
}
