//! Redrives to a topic. Unlike one to a queue, such a move is a task of this process, and ends with it.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use fanwise_jobs::redrive_to_topic;
use fanwise_model::{Error, Id, Queue, Topic};
use parking_lot::Mutex;

use super::rfc3339;
use crate::Admin;
use crate::api::{Redrive, RedriveStatus};
use crate::reply::Result;

const UNREACHED: &str =
    "some messages were held by a consumer, or lie in their group behind one that stays";

const STAYING: &str =
    "rows that an output dropped, and messages too large for a topic, stay in the queue";

/// Each queue's latest.
#[derive(Clone, Default)]
pub struct TopicRedrives(Arc<Mutex<BTreeMap<Id, Redrive>>>);

impl TopicRedrives {
    pub fn latest(&self, queue: Id) -> Option<Redrive> {
        self.0.lock().get(&queue).cloned()
    }

    /// Gives the redrive if one was running.
    pub fn cancel(&self, queue: Id) -> Option<Redrive> {
        let mut all = self.0.lock();
        let task = all
            .get_mut(&queue)
            .filter(|it| it.status == RedriveStatus::Running)?;
        task.status = RedriveStatus::Cancelled;
        Some(task.clone())
    }

    /// Gives whether the redrive is still running.
    fn update(&self, queue: Id, id: &str, change: impl FnOnce(&mut Redrive)) -> bool {
        let mut all = self.0.lock();
        all.get_mut(&queue)
            .filter(|it| it.id == id)
            .is_some_and(|task| {
                change(task);
                task.status == RedriveStatus::Running
            })
    }
}

impl Admin {
    pub(super) async fn start_topic_redrive(
        &self,
        queue: &Queue,
        topic: Arc<Topic>,
        rate: Option<NonZeroU32>,
    ) -> Result<Redrive> {
        let (engine, tasks, source) = (
            self.engine.clone(),
            self.topic_redrives.clone(),
            queue.meta.id,
        );
        let task = Redrive {
            id: format!("{:016x}", fastrand::u64(..)),
            status: RedriveStatus::Running,
            failure: None,
            note: None,
            started: rfc3339(engine.now()),
            to: Some(topic.meta.key.clone()),
            rate: rate.map(NonZeroU32::get),
            moved: 0,
            total: engine.queue_stats(source).await?.depth.total(),
        };
        let known: Vec<Id> = tasks.0.lock().keys().copied().collect();
        let deleted = engine.lookup(|catalog| {
            Vec::from_iter(
                known
                    .into_iter()
                    .filter(|it| catalog.queues.by_id(*it).is_none()),
            )
        });
        {
            let mut all = tasks.0.lock();
            all.retain(|queue, _| !deleted.contains(queue));
            if all
                .get(&source)
                .is_some_and(|it| it.status == RedriveStatus::Running)
            {
                return Err(Error::MoveTaskRunning.into());
            }
            all.insert(source, task.clone());
        }
        let (queue, id, total) = (queue.clone(), task.id.clone(), task.total);
        tokio::spawn(async move {
            let goes_on = |moved| tasks.update(source, &id, |it| it.moved = moved);
            let failure =
                match redrive_to_topic(&engine, (&queue, total), &topic, rate, goes_on).await {
                    Ok(is_complete) => (!is_complete).then(|| UNREACHED.to_owned()),
                    Err(error) => Some(error.to_string()),
                };
            tasks.update(source, &id, |task| match (task.status, failure) {
                (RedriveStatus::Running, None) => {
                    task.status = RedriveStatus::Completed;
                    task.note = (task.moved < task.total).then(|| STAYING.into());
                }
                (RedriveStatus::Running, failure) => {
                    (task.status, task.failure) = (RedriveStatus::Failed, failure)
                }
                _ => {}
            });
        });
        Ok(task)
    }
}
