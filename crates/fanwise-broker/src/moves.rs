//! Move tasks, or redrives: each moves the messages that its source queue held at the start to another, oldest first.

use std::collections::{BTreeMap, BTreeSet};

use fanwise_model::{Error, Id, MoveRequest, MoveStatus, MoveTask, Skipped, Time};
use serde::{Deserialize, Serialize};

use crate::layout::{Key, tag};
use crate::output::Commit;
use crate::{Broker, SLICE};

const TASKS_KEPT: usize = 10;

/// Tasks take turns, so that many of them make no commit long.
const TASKS_IN_A_TICK: usize = 4;

/// How long a task waits before it looks again at messages that a consumer held.
const RETRY: Time = 1000;

/// How long it waits for other shards to take what it has moved.
const TRANSFER_PAUSE: Time = 20;

#[derive(Serialize, Deserialize)]
pub struct Move {
    task: MoveTask,
    /// The source's next position at the start.
    end: u64,
    /// What the source held on all shards. Each shard gets a share of the rate in proportion to what it held.
    #[serde(default)]
    whole: u64,
}

impl Move {
    pub fn source(&self) -> Id {
        self.task.request.source
    }

    /// Adds another shard's part. The sum cannot run on, since each part had an end of its own.
    pub fn cancelled_with(mut self, other: Option<Self>) -> Self {
        if self.task.status == MoveStatus::Running {
            self.task.status = MoveStatus::Cancelled;
        }
        if let Some(Self { task: other, .. }) = other {
            self.task.total += other.total;
            self.task.moved += other.moved;
            if self.task.status == MoveStatus::Completed {
                self.task.status = other.status;
            }
        }
        self
    }
}

#[derive(Clone, Copy)]
struct Running {
    source: Id,
    cursor: u64,
    due: Time,
    /// Why a message of this pass over the source had nowhere to go. The task moves the others first.
    failure: Option<MoveStatus>,
    /// Whether this pass has met a hidden message, which is worth another.
    is_waiting: bool,
}

#[derive(Default)]
pub struct Moves {
    /// By source, then task.
    tasks: BTreeMap<(Id, Id), Move>,
    running: BTreeMap<Id, Running>,
    /// When each running task is next due.
    timers: BTreeSet<(Time, Id)>,
}

impl Moves {
    pub fn insert(&mut self, record: Move) {
        let MoveTask {
            id,
            status,
            request: MoveRequest { source, .. },
            ..
        } = record.task;
        if status == MoveStatus::Running {
            let running = Running {
                source,
                cursor: 0,
                due: 0,
                failure: None,
                is_waiting: false,
            };
            self.set_running(id, Some(running));
        }
        self.tasks.insert((source, id), record);
    }

    pub fn iter(&self) -> impl Iterator<Item = &MoveTask> {
        self.tasks.values().map(|record| &record.task)
    }

    pub fn due(&self) -> Option<Time> {
        self.timers.first().map(|(due, _)| *due)
    }

    fn set_running(&mut self, id: Id, running: Option<Running>) {
        if let Some(before) = self.running.remove(&id) {
            self.timers.remove(&(before.due, id));
        }
        self.running.extend(running.map(|it| (id, it)));
        self.timers.extend(running.map(|it| (it.due, id)));
    }

    fn newest_first(&self, source: Id) -> impl Iterator<Item = &MoveTask> {
        self.tasks
            .range((source, Id(0))..=(source, Id(u32::MAX)))
            .rev()
            .map(|(_, it)| &it.task)
    }

    /// Forgets all but the `kept` latest tasks of a queue.
    pub fn forget(&mut self, source: Id, kept: usize, commit: &mut Commit) {
        for id in self
            .newest_first(source)
            .skip(kept)
            .map(|task| task.id)
            .collect::<Vec<_>>()
        {
            self.tasks.remove(&(source, id));
            self.set_running(id, None);
            commit.delete(Key::new(tag::MOVE_TASK).id(id));
        }
    }

    fn update(
        &mut self,
        source: Id,
        id: Id,
        moved: u64,
        status: MoveStatus,
        commit: &mut Commit,
    ) -> MoveTask {
        let record = self
            .tasks
            .get_mut(&(source, id))
            .expect("a running task has a record");
        record.task.moved += moved;
        record.task.status = status;
        commit.put_json(Key::new(tag::MOVE_TASK).id(id), record);
        let task = record.task.clone();
        if status != MoveStatus::Running {
            self.set_running(id, None);
        }
        task
    }
}

impl Broker {
    /// Starts one shard's part of a task, unless it has been started before. `whole` is what the source holds on all shards.
    pub fn start_move(
        &mut self,
        now: Time,
        id: Id,
        request: MoveRequest,
        whole: u64,
    ) -> Result<MoveTask, Error> {
        let source = request.source;
        if let Some(started) = self.moves.tasks.get(&(source, id)) {
            return Ok(started.task.clone());
        }
        let (total, end) = self.visit(now, source, |it, _| (it.len(), it.next_position))?;
        if self
            .moves
            .newest_first(source)
            .any(|task| task.status == MoveStatus::Running)
        {
            return Err(Error::MoveTaskRunning);
        }
        let status = MoveStatus::Running;
        let task = MoveTask {
            id,
            request,
            started: self.timeline().time_of_day(now),
            total,
            moved: 0,
            status,
        };
        self.moves.insert(Move { task, end, whole });
        self.moves.forget(source, TASKS_KEPT, &mut self.out.commit);
        Ok(self
            .moves
            .update(source, id, 0, status, &mut self.out.commit))
    }

    pub fn cancel_move(&mut self, id: Id) -> Result<MoveTask, Error> {
        let source = self
            .moves
            .running
            .get(&id)
            .ok_or(Error::NoSuchMoveTask)?
            .source;
        Ok(self
            .moves
            .update(source, id, 0, MoveStatus::Cancelled, &mut self.out.commit))
    }

    /// A queue's latest tasks, newest first.
    pub fn moves(&self, source: Id) -> Result<Vec<MoveTask>, Error> {
        self.state(source)?;
        Ok(self.moves.newest_first(source).cloned().collect())
    }

    pub(crate) fn run_moves(&mut self, now: Time) {
        let due = self.moves.timers.iter().take_while(|(at, _)| *at <= now);
        let due = due.take(TASKS_IN_A_TICK);
        for id in due.map(|(_, id)| *id).collect::<Vec<_>>() {
            self.run_move(now, id, self.moves.running[&id]);
        }
    }

    fn run_move(&mut self, now: Time, id: Id, mut running: Running) {
        let source = running.source;
        let record = &self.moves.tasks[&(source, id)];
        let (request, end) = (record.task.request.clone(), record.end);
        let total = record.task.total.max(1) as f64;
        let part = total / total.max(record.whole as f64);
        let rate = request.rate.map(|rate| f64::from(rate.max(1)) * part);
        let quota = rate.map_or(SLICE as u64, |rate| (rate / 10.0).ceil() as u64);
        let (mut moved, mut status) = (0, MoveStatus::Running);
        running.due = now;
        for _ in 0..SLICE {
            let backlog = &self.queues[&source].backlog;
            let first_from = |from| backlog.positions_from(from).next().filter(|at| *at < end);
            let Some(position) = first_from(running.cursor) else {
                if first_from(0).is_none() {
                    status = MoveStatus::Completed;
                } else if !running.is_waiting {
                    status = running.failure.unwrap_or(status);
                }
                (running.cursor, running.due) = (0, now + RETRY);
                (running.failure, running.is_waiting) = (None, false);
                break;
            };
            if moved == quota {
                break;
            }
            // Otherwise a whole backlog would wait in the outbox, ahead of other queues' messages.
            if self.outbox.is_backed_up() {
                running.due = now + TRANSFER_PAUSE;
                break;
            }
            running.cursor = position + 1;
            if backlog.is_hidden(position) {
                running.is_waiting = true;
            } else if backlog.is_first(position) {
                match self.move_one(now, source, position, request.destination.as_deref()) {
                    Ok(()) => moved += 1,
                    Err(Skipped::InFlight) => running.is_waiting = true,
                    Err(_) if request.destination.is_some() => {
                        status = MoveStatus::FailedNoDestination;
                        break;
                    }
                    Err(Skipped::NoOrigin) => {
                        running.failure = Some(MoveStatus::FailedUnknownOrigin);
                    }
                    Err(_) => running.failure = Some(MoveStatus::FailedNoDestination),
                }
            }
        }
        if let Some(rate) = rate {
            running.due = running
                .due
                .max(now + (moved as f64 * 1000.0 / rate).ceil() as u64);
        }
        self.moves.set_running(id, Some(running));
        if moved > 0 || status != MoveStatus::Running {
            self.moves
                .update(source, id, moved, status, &mut self.out.commit);
        }
    }
}
