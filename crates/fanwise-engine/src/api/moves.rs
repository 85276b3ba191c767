//! Move tasks, which take a queue's messages to other queues. Each shard moves its own, under one task id.

use std::collections::BTreeMap;

use fanwise_model::{Error, Id, MoveRequest, MoveStatus, MoveTask};

use crate::router::operations::{CancelMove, Moves, StartMove};
use crate::{Engine, Result};

impl Engine {
    /// Fails if the source has a task running.
    pub async fn start_move(&self, request: MoveRequest) -> Result<MoveTask> {
        let source = request.source;
        let tasks = self.moves(source).await?;
        if tasks.iter().any(|task| task.status == MoveStatus::Running) {
            return Err(Error::MoveTaskRunning);
        }
        let whole = self.queue_stats(source).await?.depth.total();
        let id = self.edit(|edit| Ok::<_, Error>(edit.new_id())).await?;
        let (start, router) = (StartMove(request, id, whole), self.router.clone());
        // On a task of its own, so that a client who goes away leaves no shard out.
        let started = tokio::spawn(self.scheduled(async move {
            // The first shard decides between two that start at once.
            let shards = router.shards_of(source, "")?;
            let first = router.call(shards[0], &start).await?;
            let rest = router.call_each(&shards[1..], &start).await?;
            Ok(rest.into_iter().fold(first, join))
        }));
        started.await.unwrap_or(Err(Error::Stopped))
    }

    /// Takes effect at once.
    pub async fn cancel_move(&self, task: Id) -> Result<MoveTask> {
        let parts = self.router.call_all(&CancelMove(task)).await?;
        let part = parts.into_iter().flatten().next();
        let source = part.ok_or(Error::NoSuchMoveTask)?.request.source;
        let mut tasks = self.moves(source).await?.into_iter();
        tasks.find(|it| it.id == task).ok_or(Error::NoSuchMoveTask)
    }

    /// A queue's ten latest move tasks, newest first.
    pub async fn moves(&self, source: Id) -> Result<Vec<MoveTask>> {
        let mut tasks: BTreeMap<Id, MoveTask> = BTreeMap::new();
        for part in self
            .router
            .call_queue(source, &Moves(source))
            .await?
            .concat()
        {
            let task = tasks.remove(&part.id).into_iter().fold(part, join);
            tasks.insert(task.id, task);
        }
        Ok(tasks.into_values().rev().take(10).collect())
    }
}

/// Adds up two shards' parts of one task.
fn join(one: MoveTask, other: MoveTask) -> MoveTask {
    let weight = |status: &MoveStatus| match status {
        MoveStatus::Completed => 0,
        MoveStatus::Cancelled => 1,
        MoveStatus::FailedUnknownOrigin | MoveStatus::FailedNoDestination => 2,
        MoveStatus::Running => 3,
    };
    MoveTask {
        started: one.started.min(other.started),
        total: one.total + other.total,
        moved: one.moved + other.moved,
        status: std::cmp::max_by_key(one.status, other.status, weight),
        ..one
    }
}
