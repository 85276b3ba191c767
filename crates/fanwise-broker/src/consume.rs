//! Receiving and settling, and the passage of entries from one queue to another.

use std::sync::Arc;

use fanwise_model::{
    Accept, Action, Entry, Error, Id, MessageRef, Receipt, Receive, Settled, Settlement, Time,
    Unsettled,
};

use crate::backlog::Arrival;
use crate::layout::check_name;
use crate::ops::{Fixed, Moved, Progress};
use crate::outbox::Adoption;
use crate::{Broker, SLICE, TransferAction};

impl Broker {
    /// Leases what is available now. Waiting is the caller's business.
    pub fn receive(&mut self, now: Time, request: &Receive) -> Result<Vec<Entry>, Error> {
        self.check_is_here(request.queue)?;
        let mut entries = self.lease(now, request)?;
        entries.iter_mut().for_each(|it| self.timeline().show(it));
        Ok(entries)
    }

    fn lease(&mut self, now: Time, request: &Receive) -> Result<Vec<Entry>, Error> {
        let Some(attempt_id) = &request.attempt_id else {
            return self.visit(now, request.queue, |backlog, context| {
                backlog.receive(request, context)
            });
        };
        check_name(attempt_id)?;
        let name = (self.state(request.queue)?.backlog.id, attempt_id.clone());
        if let Some(receipts) = self.attempts.find(now, &name) {
            let repeated = self.visit(now, request.queue, |backlog, context| {
                backlog.repeat(&receipts, request.visibility, context)
            });
            return repeated?.ok_or(Error::AttemptInvalid);
        }
        let entries = self.visit(now, request.queue, |backlog, context| {
            backlog.receive(request, context)
        })?;
        if !entries.is_empty() {
            let receipts = entries.iter().map(|entry| entry.receipt);
            self.attempts
                .remember(now, name, receipts, &mut self.out.commit);
        }
        Ok(entries)
    }

    /// Whether a receive is worth trying now.
    pub fn is_available(
        &mut self,
        now: Time,
        queue: Id,
        group: Option<&str>,
    ) -> Result<bool, Error> {
        self.check_is_here(queue)?;
        self.visit(now, queue, |backlog, _| backlog.next_group(group).is_some())
    }

    /// The size of the message that this receive would take first.
    pub fn next_size(&mut self, now: Time, request: &Receive) -> Result<Option<u32>, Error> {
        self.check_is_here(request.queue)?;
        self.visit(now, request.queue, |backlog, _| {
            backlog.next_size(request.group.as_deref())
        })
    }

    /// The numbers and sizes of about `count` messages that receives of `turn` each are likely to take next, soonest first.
    pub fn upcoming(&self, queue: Id, turn: usize, count: usize) -> Vec<(u64, u32)> {
        let state = self.queues.get(&queue);
        state.map_or_else(Vec::new, |it| it.backlog.upcoming(turn, count))
    }

    /// Whether a receive with this attempt id would repeat an earlier one.
    pub fn knows_attempt(&self, now: Time, queue: Id, attempt_id: &str) -> Result<bool, Error> {
        let name = (self.state(queue)?.backlog.id, attempt_id.to_owned());
        Ok(self.attempts.find(now, &name).is_some())
    }

    pub fn settle(
        &mut self,
        now: Time,
        queue: Id,
        settlements: &[Settlement],
    ) -> Result<Vec<Result<Settled, Unsettled>>, Error> {
        let source = &self.state(queue)?.queue;
        let dead_letter_queue = |settlement: &Settlement| match &settlement.action {
            Action::Abandon {
                dead_letter: Some(key),
            } => self.partner(source, key),
            _ => None,
        };
        let dead_letter_queues: Vec<Option<Id>> =
            settlements.iter().map(dead_letter_queue).collect();
        let mut abandoned = Vec::new();
        let outcomes = self.visit(now, queue, |backlog, context| {
            let settle = |(settlement, dead_letter_queue): (&Settlement, Option<Id>)| {
                let position = settlement.receipt.position;
                let progress = backlog.check(settlement.receipt, settlement.accept, now)?;
                let number = match (&settlement.action, dead_letter_queue) {
                    (
                        &Action::Hide {
                            duration,
                            total_max,
                        },
                        _,
                    ) => {
                        return backlog
                            .change_lease(position, progress, duration, total_max, context);
                    }
                    (Action::Delete, _) => {
                        context.counters.deleted += 1;
                        backlog.remove(position, context.out)
                    }
                    (Action::Abandon { .. }, None) => {
                        context.counters.abandoned += 1;
                        backlog.remove(position, context.out)
                    }
                    (Action::Abandon { .. }, Some(dead_letter_queue)) => {
                        context.counters.dead_lettered += 1;
                        abandoned.push((dead_letter_queue, backlog.entry(position, context.queue)));
                        backlog.detach(position, context.out)
                    }
                };
                Ok(Settled {
                    number,
                    visible_at: context.out.timeline.time_of_day(now),
                })
            };
            settlements
                .iter()
                .zip(dead_letter_queues)
                .map(settle)
                .collect()
        })?;
        for (dead_letter_queue, entry) in abandoned {
            self.adopt(now, dead_letter_queue, &entry, None);
        }
        Ok(outcomes)
    }

    /// Whether this is the latest receipt of a message that is still in its queue.
    pub fn is_latest(&mut self, now: Time, queue: Id, receipt: Receipt) -> bool {
        self.visit(now, queue, |backlog, _| {
            backlog.check(receipt, Accept::Latest, now).is_ok()
                || backlog.is_unreceived(receipt.position)
        })
        .unwrap_or(false)
    }

    /// The position that the queue's next message will get.
    pub fn next_position(&self, queue: Id) -> Result<u64, Error> {
        Ok(self.state(queue)?.backlog.next_position)
    }

    /// Drops a bounded number of a group's entries below the position `end`. Returns whether none is left.
    pub fn purge_group(
        &mut self,
        now: Time,
        queue: Id,
        group: &str,
        end: u64,
    ) -> Result<bool, Error> {
        self.visit(now, queue, |backlog, context| {
            let members = backlog.members(group, end, SLICE);
            context.counters.purged += members.len() as u64;
            for position in &members {
                backlog.remove(*position, context.out);
            }
            members.len() < SLICE
        })
    }

    pub(crate) fn dead_letter(
        &mut self,
        now: Time,
        source: Id,
        dead_letter_queue: Id,
        dead: Vec<Entry>,
    ) {
        let source: Arc<str> = self.queues[&source].queue.meta.key.as_str().into();
        dead.iter()
            .for_each(|entry| self.adopt(now, dead_letter_queue, entry, Some(source.clone())));
    }

    /// Appends an entry that was detached from another queue, without deduplication or delay.
    ///
    /// A dead letter keeps its id and history. Any other becomes a new message.
    pub(crate) fn adopt(
        &mut self,
        now: Time,
        queue: Id,
        entry: &Entry,
        dead_letter_source: Option<Arc<str>>,
    ) {
        let target = &self.queues[&queue].queue;
        let group = entry.group.as_deref().unwrap_or_default();
        if let Some(to) = self.outbox.elsewhere(&target.meta, group) {
            // Each shard has its own steady time, so the entry travels with times of day.
            let mut adoption = Box::new(Adoption {
                queue: (queue, target.purges),
                entry: entry.clone(),
                dead_letter_source,
            });
            self.timeline().show(&mut adoption.entry);
            self.transfer(
                to,
                entry.number,
                entry.size as usize,
                TransferAction::Adopt(adoption),
            );
            return self.out.release(entry.number);
        }
        let sequence = self.out.add(now, &[]);
        let is_dead_letter = dead_letter_source.is_some();
        let history = Progress {
            receives: entry.receipt.receives,
            first_received: entry.first_received.unwrap_or_default(),
            ..Progress::default()
        };
        let id = if is_dead_letter {
            entry.id
        } else {
            MessageRef {
                owner: queue,
                number: sequence,
            }
        };
        self.alter(queue, |state, out| {
            let keeps_time = is_dead_letter && !state.queue.ordering.is_fifo();
            let arrival = Arrival {
                fixed: Fixed {
                    number: entry.number,
                    enqueued: if keeps_time { entry.enqueued } else { now },
                    size: entry.size,
                    subscription: entry.subscription,
                    format: entry.format,
                },
                group: &entry.group.clone().unwrap_or_default(),
                progress: is_dead_letter.then_some(history),
                moved: Some(Moved {
                    sequence,
                    id,
                    dead_letter_source,
                }),
            };
            state.backlog.append(arrival, &state.queue, out);
            state.counters.enqueued += 1;
            out.release(entry.number);
        });
    }
}
