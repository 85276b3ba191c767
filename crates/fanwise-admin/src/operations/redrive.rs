//! Empties queues: by moving their messages back, or by dropping them.

use std::num::NonZeroU32;
use std::sync::Arc;

use fanwise_aws::sqs::takes_dead_letters;
use fanwise_engine::Edit;
use fanwise_model::{
    Api, Catalog, Change, Depth, Error, MoveRequest, MoveStatus, MoveTask, Queue, Topic,
};
use http::StatusCode;

use super::describe::queue_api;
use super::{counted, rfc3339};
use crate::Admin;
use crate::api::{Purged, Redrive, RedriveStatus, Refusal, StartRedrive};
use crate::reply::Result;

/// Where messages are sent, imported or moved to.
pub enum Destination {
    Queue(Arc<Queue>),
    Topic(Arc<Topic>),
}

impl Admin {
    /// A queue wins over a topic of the same name, whose id is needed then.
    pub(crate) fn find_destination(&self, name: &str) -> Result<Destination> {
        match (self.find_queue(name), self.find_topic(name)) {
            (Ok(queue), _) => Ok(Destination::Queue(queue)),
            (Err(refusal), _) | (_, Err(refusal)) if refusal.status != StatusCode::NOT_FOUND => {
                Err(refusal)
            }
            (_, Ok(topic)) => Ok(Destination::Topic(topic)),
            _ => Err(Refusal::not_found(format!(
                "there is no queue or topic named {name:?}"
            ))),
        }
    }

    pub(crate) async fn start_redrive(
        &self,
        queue: &Queue,
        request: StartRedrive,
    ) -> Result<Redrive> {
        let destination = match request
            .to
            .map(|name| self.find_destination(&name))
            .transpose()?
        {
            Some(Destination::Topic(topic)) => {
                return self.start_topic_redrive(queue, topic, request.rate).await;
            }
            Some(Destination::Queue(queue)) => Some(queue),
            None => None,
        };
        let destination = self.move_destination(queue, destination)?;
        if destination.is_none() && !self.engine.lookup(|it| takes_dead_letters(it, queue)) {
            // It may have been one when its messages came.
            let first = self.engine.peek(queue.meta.id, 0, 1).await?.pop();
            if first.is_none_or(|it| it.entry.dead_letter_source.is_none()) {
                return Err(Refusal::invalid(format!(
                    "{} is no queue's dead-letter queue; name a destination",
                    queue.meta.name
                )));
            }
        }
        let request = MoveRequest {
            source: queue.meta.id,
            destination,
            rate: request.rate.map(NonZeroU32::get),
        };
        Ok(describe_redrive(&self.engine.start_move(request).await?))
    }

    /// Checks the queue that messages are to be moved to, and gives its key. `None` is the queue where each failed.
    ///
    /// A subscription's dead letters were never in a queue, and go to the one that they were meant for.
    pub(super) fn move_destination(
        &self,
        from: &Queue,
        to: Option<Arc<Queue>>,
    ) -> Result<Option<String>> {
        let meant = |catalog: &Catalog| {
            let all = catalog.subscriptions_into(&from.meta.key);
            let mut own = all.filter(|it| it.dead_letter.as_ref() == Some(&from.meta.key));
            let first = own.next().filter(|_| !takes_dead_letters(catalog, from))?;
            own.all(|it| it.queue == first.queue).then(|| first.clone())
        };
        let Some(to) = to else {
            return match self.engine.lookup(meant) {
                Some(it) if self.engine.queue(&it.queue).is_none() => {
                    Err(Refusal::conflict(format!(
                        "these messages were meant for the queue {}, which does not exist; create it, or name a destination",
                        it.meta.name
                    )))
                }
                meant => Ok(meant.map(|it| it.queue.clone())),
            };
        };
        let kind = |it: &Queue| (queue_api(&it.meta), it.ordering.is_fifo());
        if to.meta.id == from.meta.id || kind(&to) != kind(from) {
            return Err(Refusal::invalid(
                "the destination must be another queue of the same API and ordering",
            ));
        }
        let is_disabled = |it: &Catalog| {
            it.subscriptions
                .get(&to.meta.key)
                .is_some_and(|it| !it.enabled)
        };
        if to.meta.api == Api::Oci && self.engine.lookup(is_disabled) {
            return Err(Refusal::conflict(format!(
                "the consumer group {} is disabled, so no one would get the messages; enable it first",
                to.meta.name
            )));
        }
        Ok(Some(to.meta.key.clone()))
    }

    pub(crate) async fn cancel_redrive(&self, queue: &Queue) -> Result<Redrive> {
        if let Some(task) = self.topic_redrives.cancel(queue.meta.id) {
            return Ok(task);
        }
        let tasks = self.engine.moves(queue.meta.id).await?;
        let running = tasks.iter().find(|it| it.status == MoveStatus::Running);
        let task = running.ok_or(Error::NoSuchMoveTask)?;
        Ok(describe_redrive(&self.engine.cancel_move(task.id).await?))
    }

    pub(crate) async fn purge(&self, queue: &Queue) -> Result<Purged> {
        let count = self.engine.queue_stats(queue.meta.id).await?.depth.total();
        let purge = |edit: &mut Edit| {
            edit.catalog()
                .queues
                .by_id(queue.meta.id)
                .ok_or(Error::NoSuchQueue)?;
            edit.push(Change::PurgeQueue(queue.meta.id));
            Ok::<_, Error>(())
        };
        self.engine.edit(purge).await?;
        Ok(Purged { purged: count })
    }
}

pub fn describe_redrive(task: &MoveTask) -> Redrive {
    let (status, failure) = match task.status {
        MoveStatus::Running => (RedriveStatus::Running, None),
        MoveStatus::Completed => (RedriveStatus::Completed, None),
        MoveStatus::Cancelled => (RedriveStatus::Cancelled, None),
        MoveStatus::FailedUnknownOrigin => (
            RedriveStatus::Failed,
            Some(
                "the rest came from no other queue, so they have none to return to; name a destination",
            ),
        ),
        MoveStatus::FailedNoDestination => (
            RedriveStatus::Failed,
            Some("the queue to move to is missing or has another kind of ordering; name another"),
        ),
    };
    Redrive {
        id: task.id.0.to_string(),
        status,
        failure: failure.map(Into::into),
        note: None,
        started: rfc3339(task.started),
        to: task.request.destination.clone(),
        rate: task.request.rate,
        moved: task.moved,
        total: task.total,
    }
}

/// Adds what a redrive's figures leave unsaid. `depth` is its source's.
pub fn explain_redrive(task: &mut Redrive, depth: Depth) {
    let (hidden, missing) = (
        depth.in_flight + depth.delayed,
        task.total.saturating_sub(task.moved),
    );
    task.note = match task.status {
        RedriveStatus::Running if hidden > 0 && missing > 0 => Some(format!(
            "{} in flight or delayed must become visible first",
            counted(hidden, "message")
        )),
        RedriveStatus::Completed if missing > 0 => Some(format!(
            "{} had left the queue in another way, such as a purge, a consumer or expiry",
            counted(missing, "message")
        )),
        _ => None,
    };
}
