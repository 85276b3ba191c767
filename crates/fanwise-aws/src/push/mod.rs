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

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Edit, Engine};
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

/// The homes of the hidden queues.
pub fn homes(engine: &Engine) -> BTreeSet<ShardId> {
    engine.lookup(|catalog| {
        let queues = catalog.queues.with_prefix(QUEUE_PREFIX, None);
        queues.map(|it| engine.home_of(&it.meta)).collect()
    })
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

/// Posts for the subscriptions whose hidden queue has its home on this term's shard, until the term ends.
///
/// So one node posts for each, and its rate limit holds for a whole cluster. A worker ends with its queue.
pub async fn run_workers(aws: &Aws, term: &Engine) {
    let mut changes = term.catalog_changes();
    let mut last_seen = Id(0);
    loop {
        term.lookup(|catalog| {
            for Queue { meta, .. } in catalog.queues.after(last_seen).map(Arc::as_ref) {
                last_seen = meta.id;
                if meta.key.starts_with(QUEUE_PREFIX) && term.home_of(meta) == term.shard() {
                    aws.pusher.health.track(meta.id, term.shard());
                    tokio::spawn(run_worker(aws.clone(), term.clone(), meta.id));
                }
            }
        });
        tokio::select! {
            Ok(()) = changes.changed() => {}
            () = term.stopped() => return aws.pusher.health.forget_shard(term.shard()),
        }
    }
}

async fn run_worker(aws: Aws, term: Engine, queue: Id) {
    worker::run(aws.clone(), &term, queue).await;
    // If it ended with the term instead, this node may own the shard again by now.
    if term.lookup(|it| Target::of_queue(it, queue).is_none()) {
        aws.pusher.health.forget(queue);
    }
}
