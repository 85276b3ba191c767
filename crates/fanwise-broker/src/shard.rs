//! The broker's state, its timers and the sealing of commits.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;
use fanwise_model::{Error, Id, Queue, QueueCounters, Time, TopicCounters};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::SLICE;
use crate::attempts::Attempts;
use crate::backlog::{Backlog, Context};
use crate::dedup::Dedup;
use crate::layout::{FORMAT_VERSION, Key, tag};
use crate::logs::Logs;
use crate::moves::Moves;
use crate::outbox::Outbox;
use crate::output::{Commit, Output};

/// Random, and fixed when a store is first used. It is the key for hashes, message ids and receipts.
pub type Secret = [u8; 32];

#[derive(Serialize, Deserialize)]
pub(crate) struct Head {
    pub format_version: u32,
    pub secret: Secret,
    pub commit: u64,
    pub clock: Time,
    pub next_block: u64,
    pub next_id: u32,
    pub next_position: u64,
}

pub(crate) struct QueueState {
    pub queue: Arc<Queue>,
    pub backlog: Backlog,
    pub counters: QueueCounters,
    /// Its time in `Broker::timers`.
    timer: Time,
}

impl QueueState {
    pub fn new(queue: Arc<Queue>, backlog: Id) -> Self {
        let backlog = Backlog::new(backlog, queue.meta.id, queue.ordering.is_fifo());
        Self {
            queue,
            backlog,
            counters: QueueCounters::default(),
            timer: Time::MAX,
        }
    }
}

#[derive(Default)]
pub struct Broker {
    pub(crate) secret: Secret,
    pub(crate) last_id: u32,
    /// Above every position of every backlog. A backlog starts here after a purge or a restart.
    pub(crate) next_position: u64,
    pub(crate) queues: HashMap<Id, QueueState>,
    pub(crate) queue_ids: HashMap<String, Id>,
    /// Backlogs of purged and deleted queues, being freed in slices.
    pub(crate) discarded: BTreeMap<Id, Backlog>,
    pub(crate) topic_counters: HashMap<Id, TopicCounters>,
    pub(crate) dedup: Dedup,
    pub(crate) attempts: Attempts,
    pub(crate) logs: Logs,
    pub(crate) moves: Moves,
    pub(crate) marks: HashMap<String, u64>,
    pub(crate) outbox: Outbox,
    pub(crate) out: Output,
    /// The memory that the backlogs of all queues take.
    pub(crate) backlog_bytes: u64,
    pub(crate) wants_commit: bool,
    pub(crate) queues_to_poll: BTreeSet<Id>,
    pub(crate) timers: BTreeSet<(Time, Id)>,
}

impl Broker {
    pub fn secret(&self) -> &Secret {
        &self.secret
    }

    /// Whether memory is ahead of the last sealed commit.
    pub fn has_writes(&self) -> bool {
        self.wants_commit
            || !self.out.commit.writes.is_empty()
            || !self.out.journal.ops.is_empty()
            || self.out.blocks.is_filling()
            || self.outbox.is_filling()
    }

    /// Makes the next seal store the clock, even if nothing else has changed.
    pub fn request_commit(&mut self) {
        self.wants_commit = true;
    }

    /// The bytes waiting in the open commit.
    pub fn unsealed_size(&self) -> usize {
        self.out.commit.size
    }

    /// Whether some entry needs this message, which the store must then have.
    pub fn is_message_used(&self, number: u64) -> bool {
        self.out.blocks.uses.contains(number)
    }

    /// Whether a waiting receive of some queue should try again.
    pub fn wakes_polls(&self) -> bool {
        !self.queues_to_poll.is_empty()
    }

    /// The queues where a waiting receive should try again.
    pub fn take_queues_to_poll(&mut self) -> BTreeSet<Id> {
        std::mem::take(&mut self.queues_to_poll)
    }

    /// The queue's groups that may have got an available message since the last call. `None` if the queue is gone.
    pub fn take_groups_to_poll(&mut self, queue: Id) -> Option<impl Iterator<Item = &Arc<str>>> {
        self.check_is_here(queue).ok()?;
        Some(self.queues.get_mut(&queue)?.backlog.take_newly_ready())
    }

    pub fn mark(&self, name: &str) -> Option<u64> {
        self.marks.get(name).copied()
    }

    pub fn set_mark(&mut self, name: &str, value: Option<u64>) {
        let key = Key::new(tag::MARK).text(name);
        if let Some(value) = value {
            self.marks.insert(name.to_owned(), value);
            self.out.commit.put_packed(key, &value);
        } else if self.marks.remove(name).is_some() {
            self.out.commit.delete(key);
        }
    }

    pub fn set_blob(&mut self, name: &str, value: Option<Bytes>) {
        match value {
            Some(value) => self.out.commit.put(Key::blob(name), value),
            None => self.out.commit.delete(Key::blob(name)),
        }
    }

    /// When [`Broker::tick`] next has work. It may be in the past.
    pub fn next_deadline(&self) -> Option<Time> {
        let timer = self.timers.first().map(|(at, _)| *at);
        let discarding = (!self.discarded.is_empty()).then_some(0);
        [
            timer,
            discarding,
            self.dedup.due(),
            self.attempts.due(),
            self.moves.due(),
        ]
        .into_iter()
        .flatten()
        .min()
    }

    /// Does a slice of the work that time has made due.
    pub fn tick(&mut self, now: Time) {
        let due = self.timers.iter().take_while(|(at, _)| *at <= now);
        for id in due.take(16).map(|(_, id)| *id).collect::<Vec<_>>() {
            self.visit(now, id, |_, _| ())
                .expect("a deleted queue has no timer");
        }
        self.run_moves(now);
        self.dedup.sweep(now, &mut self.out.commit);
        self.attempts.sweep(now, &mut self.out.commit);
        let mut freed = 0;
        while let Some(mut oldest) = self.discarded.first_entry().filter(|_| freed < 8 * SLICE) {
            freed += oldest
                .get_mut()
                .discard_page(&mut self.out)
                .unwrap_or_else(|| {
                    oldest.remove();
                    1
                });
        }
    }

    /// Closes the open commit. `None` if nothing needs storing.
    pub fn seal(&mut self, now: Time) -> Option<Commit> {
        if !self.has_writes() {
            return None;
        }
        self.wants_commit = false;
        let Output {
            commit,
            journal,
            blocks,
            ..
        } = &mut self.out;
        let number = journal.open;
        blocks.seal(commit);
        self.dedup.seal(number, commit);
        self.logs.seal(commit);
        self.outbox.seal(commit);
        journal.seal(commit, |dirty, commit| {
            let live = self
                .queues
                .get_mut(&dirty.queue)
                .map(|state| &mut state.backlog);
            let live = live.filter(|backlog| backlog.id == dirty.backlog);
            if let Some(backlog) = live.or_else(|| self.discarded.get_mut(&dirty.backlog)) {
                backlog.write_page(dirty.page, commit);
            }
        });
        let head = Head {
            format_version: FORMAT_VERSION,
            secret: self.secret,
            commit: number,
            clock: now,
            next_block: blocks.open,
            next_id: self.last_id + 1,
            next_position: self.next_position,
        };
        commit.put_packed(Key::head(), &head);
        Some(std::mem::take(commit))
    }

    /// Has the journal folded once it has this many records.
    pub fn limit_journal(&mut self, records_max: usize) {
        self.out.journal.records_max = records_max;
    }

    pub(crate) fn state(&self, queue: Id) -> Result<&QueueState, Error> {
        self.queues.get(&queue).ok_or(Error::NoSuchQueue)
    }

    /// The queue with this key, if it can take messages from `source`.
    pub(crate) fn partner(&self, source: &Queue, key: &str) -> Option<Id> {
        let id = *self.queue_ids.get(key)?;
        (self.queues[&id].queue.ordering.is_fifo() == source.ordering.is_fifo()).then_some(id)
    }

    /// Brings a queue up to `now`, acts on it, and passes on the dead letters that this makes.
    pub(crate) fn visit<T>(
        &mut self,
        now: Time,
        id: Id,
        act: impl FnOnce(&mut Backlog, &mut Context) -> T,
    ) -> Result<T, Error> {
        let queue = &self.state(id)?.queue;
        let rule = queue.dead_letter.as_ref();
        let dead_letter_queue = rule
            .and_then(|it| self.partner(queue, &it.queue))
            .filter(|it| *it != id);
        let (result, dead) = self.alter(id, |state, out| {
            let QueueState {
                queue,
                backlog,
                counters,
                ..
            } = state;
            let dead_letter = dead_letter_queue.and(queue.dead_letter.as_ref());
            let mut context = Context {
                now,
                queue,
                dead_letter,
                counters,
                out,
                dead: Vec::new(),
            };
            backlog.catch_up(&mut context);
            (act(backlog, &mut context), context.dead)
        });
        if let Some(dead_letter_queue) = dead_letter_queue.filter(|_| !dead.is_empty()) {
            self.dead_letter(now, id, dead_letter_queue, dead);
        }
        Ok(result)
    }

    /// The one way to change an existing queue, so that totals, timers and waiting receives follow.
    pub(crate) fn alter<T>(
        &mut self,
        id: Id,
        change: impl FnOnce(&mut QueueState, &mut Output) -> T,
    ) -> T {
        let state = self
            .queues
            .get_mut(&id)
            .expect("callers check that the queue exists");
        self.backlog_bytes -= state.backlog.memory();
        let result = change(state, &mut self.out);
        let backlog = &mut state.backlog;
        self.backlog_bytes += backlog.memory();
        self.next_position = self.next_position.max(backlog.next_position);
        if std::mem::take(&mut backlog.wakes_polls) {
            self.queues_to_poll.insert(id);
        }
        if state.timer != backlog.due {
            self.timers
                .remove(&(std::mem::replace(&mut state.timer, backlog.due), id));
            self.timers
                .extend((backlog.due != Time::MAX).then_some((backlog.due, id)));
        }
        result
    }
}
