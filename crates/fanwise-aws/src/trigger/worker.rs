//! One of a trigger's tasks. It receives a batch, calls the handler and deletes what the handler took, over and over.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::Delivery;
use fanwise_engine::account::Holder;
use fanwise_model::{Error, Millis, Purpose, Queue, Receive, Settlement};
use http::header::{CONTENT_TYPE, USER_AGENT};
use tokio::sync::{MutexGuard, watch};
use tokio::time::{sleep, timeout};
use tracing::{debug, info, warn};
use uuid::Uuid;

use super::answer::{self, Failure};
use super::batch::{Batch, lease_length};
use super::{Running, event};
use crate::{Aws, push};

/// Bounds how long a message waits after failed calls, unless its queue's visibility timeout is longer.
const RETRY_DELAY_MAX: Millis = 30_000;
const RETRY_DELAY_MIN: Millis = 1_000;
const WAIT: Millis = 20_000;
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
/// While the server stops, a receive returns at once, and without a pause the task would spin.
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(20);

/// Leaves room for JSON's escapes within the 6 MB that Lambda and its emulator take.
const BATCH_BYTES_MAX: usize = 4 << 20;
/// The messages in all of a trigger's open calls. A call takes one message even if that is more than its share.
const OPEN_BYTES_MAX: usize = 64 << 20;
const ANSWER_BYTES_MAX: usize = 6 << 20;

struct Worker {
    aws: Aws,
    shared: Arc<Running>,
}

/// The messages for one call.
struct Received {
    batch: Batch,
    deliveries: Vec<Delivery>,
}

/// The ids of a call's messages, and those of them that the handler reported as failed.
type Outcome = Result<(Vec<Uuid>, HashSet<Uuid>), Failure>;

type Turn<'a> = Option<MutexGuard<'a, ()>>;

/// `_alive` is dropped when the worker ends.
pub async fn run(aws: Aws, shared: Arc<Running>, _alive: watch::Receiver<()>) {
    let worker = Worker { aws, shared };
    let mut next = worker.next_batch().await;
    while let Some((
        Received {
            mut batch,
            deliveries,
        },
        turn,
    )) = next
    {
        let release_turn = async {
            worker.shared.health.recovered().await;
            drop(turn);
            std::future::pending().await
        };
        // After its shard has changed hands, the new owner repeats the call.
        let settlements = tokio::select! {
            biased;
            () = release_turn => return,
            () = worker.aws.engine.stopped() => return,
            settlements = worker.deliver(&mut batch, deliveries) => settlements,
        };
        // Together, so that the deletes and the next receive share a commit.
        ((), next) = tokio::join!(worker.settle(&batch, &settlements), worker.next_batch());
    }
}

impl Worker {
    /// Waits for messages. `None` once the trigger is stopping.
    async fn next_batch(&self) -> Option<(Received, Turn<'_>)> {
        let mut is_stopping = self.shared.is_stopping.subscribe();
        let receive = async {
            loop {
                match self.receive_in_turn().await {
                    Ok((it, _)) if it.deliveries.is_empty() => sleep(PAUSE_WHEN_EMPTY).await,
                    Ok(received) => return received,
                    Err(error) => {
                        debug!(
                            trigger = self.shared.trigger.name,
                            "cannot receive: {error}"
                        );
                        sleep(PAUSE_AFTER_ERROR).await;
                    }
                }
            }
        };
        tokio::select! {
            biased;
            _ = is_stopping.wait_for(|it| *it) => None,
            received = receive => Some(received),
        }
    }

    /// A back-off cancels no poll, since the poll may just have taken a message.
    async fn receive_in_turn(&self) -> Result<(Received, Turn<'_>), Error> {
        let Running { health, turn, .. } = &*self.shared;
        // What is already waiting needs no turn, so that busy workers receive in parallel.
        if !health.is_backing_off() && turn.try_lock().is_err() {
            let received = self.receive(0).await?;
            if !received.deliveries.is_empty() {
                return Ok((received, None));
            }
        }
        let turn = turn.lock().await;
        health.pause().await;
        Ok((self.receive(WAIT).await?, Some(turn)))
    }

    async fn receive(&self, wait: Millis) -> Result<Received, Error> {
        let (engine, trigger) = (&self.aws.engine, &self.shared.trigger);
        let before = engine.queue(&trigger.queue).ok_or(Error::NoSuchQueue)?;
        let request = Receive {
            bytes_max: Some(BATCH_BYTES_MAX.min(OPEN_BYTES_MAX / trigger.concurrency)),
            visibility: Some(lease_length(&before)),
            wait,
            purpose: Purpose::Trigger,
            ..Receive::new(before.meta.id, trigger.batch_size)
        };
        let deliveries = engine.receive(request).await?;
        // The queue's settings may have changed during the poll.
        let queue = engine.lookup(|it| it.queues.by_id(before.meta.id).cloned());
        let mut batch = Batch::new(queue.ok_or(Error::NoSuchQueue)?, &deliveries);
        if !deliveries.is_empty() && lease_length(&batch.queue) != lease_length(&before) {
            batch.renew(engine).await?;
        }
        Ok(Received { batch, deliveries })
    }

    /// Makes one call, and gives what is then to be done with its messages.
    async fn deliver(&self, batch: &mut Batch, deliveries: Vec<Delivery>) -> Vec<Settlement> {
        let (health, name) = (&self.shared.health, &self.shared.trigger.name);
        let started = health.call_started();
        let outcome = self.call_with_leases(batch, deliveries).await;
        let (now, count) = (self.aws.engine.now(), batch.leases.len());
        let (handled, delay) = match outcome {
            Ok((ids, failed)) => {
                let groups = batch.leases.iter().map(|it| it.group.as_deref());
                let deletable = answer::deletable(ids.into_iter().zip(groups), &failed);
                let handled = deletable.iter().filter(|it| **it).count();
                if health.call_answered(now, handled, count - handled) {
                    info!(trigger = name, "the handler answers again");
                }
                (deletable, RETRY_DELAY_MIN)
            }
            Err(failure) => {
                let receives = batch.leases.iter().map(|it| it.receipt.receives);
                let tries = receives.min().unwrap_or(1);
                match health.call_failed(now, started, &failure, count, tries > 1) {
                    true => warn!(trigger = name, "a call failed: {failure}"),
                    false => debug!(trigger = name, "a call failed: {failure}"),
                }
                let delay = (RETRY_DELAY_MIN << (tries.clamp(1, 16) - 1)).min(RETRY_DELAY_MAX);
                (vec![false; count], delay)
            }
        };
        batch.settlements(&self.aws.engine, &handled, delay).await
    }

    /// Keeps the batch hidden during the call. Deleting the queue ends the call.
    async fn call_with_leases(&self, batch: &mut Batch, deliveries: Vec<Delivery>) -> Outcome {
        let queue = batch.queue.clone();
        let mut call = pin!(self.call(&queue, deliveries));
        let interval = Duration::from_millis(lease_length(&queue) / 3);
        loop {
            if let Ok(outcome) = timeout(interval, &mut call).await {
                return outcome;
            }
            let mut renewal = pin!(batch.renew(&self.aws.engine));
            let renewed = tokio::select! {
                renewed = &mut renewal => renewed,
                outcome = &mut call => {
                    // If the renewal were cut short, its change would be taken for the handler's.
                    let _ = renewal.await;
                    return outcome;
                }
            };
            if renewed == Err(Error::NoSuchQueue) {
                return Err(Failure::Handler(
                    "the queue was deleted during the call".into(),
                ));
            }
        }
    }

    async fn call(&self, queue: &Queue, deliveries: Vec<Delivery>) -> Outcome {
        let trigger = &self.shared.trigger;
        let internal = |error: crate::Error| Failure::Unavailable(error.message);
        let broken = |error: reqwest::Error| match error.is_timeout() {
            true => Failure::Handler(format!("no answer within {:?}", trigger.timeout)),
            false if error.is_connect() => Failure::Unavailable(push::describe_error(error)),
            // A handler that crashes on a message drops the connection.
            false => Failure::Handler(push::describe_error(error)),
        };
        let _memory: Vec<_> = deliveries.iter().map(|it| it.memory.clone()).collect();
        let (event, ids) = event::encode(&self.aws, queue, deliveries)
            .await
            .map_err(internal)?;
        let request = (self.aws.http_client().await.map_err(internal)?)
            .post(trigger.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, "fanwise")
            .timeout(trigger.timeout);
        let (mut response, _connection) = self
            .aws
            .send_post(request.body(event))
            .await
            .map_err(broken)?;
        answer::check_status(response.status())?;
        let (mut body, mut memory) = (
            Vec::new(),
            self.aws
                .engine
                .account()
                .posts
                .charge(&Holder::Resource(queue.meta.id), 0),
        );
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            memory.set(body.capacity() as u64);
            if body.len() > ANSWER_BYTES_MAX {
                return Err(Failure::Handler(
                    "the handler's answer is larger than 6 MiB".into(),
                ));
            }
        }
        let failed = answer::failed_ids(&body, &ids)?;
        // Lambda's Invoke API marks an error in this way, and not every runtime adds an `errorType`.
        if response.headers().contains_key("x-amz-function-error") {
            return Err(Failure::Handler("the handler threw an error".into()));
        }
        Ok((ids, failed))
    }

    /// If this fails, the leases end and the messages are delivered again.
    async fn settle(&self, batch: &Batch, settlements: &[Settlement]) {
        if !settlements.is_empty()
            && let Err(error) = self
                .aws
                .engine
                .settle(batch.queue.meta.id, settlements)
                .await
        {
            debug!(
                trigger = self.shared.trigger.name,
                "a call's outcome was not stored: {error}"
            );
        }
    }
}
