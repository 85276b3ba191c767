//! Leases, which hide a received entry for a time: giving, checking and changing them.

use std::sync::Arc;

use fanwise_model::{
    Accept, DeadLetterMoment, Entry, Millis, Receipt, Receive, Settled, Skipped, Time, Unsettled,
};

use super::groups::GroupRef;
use super::pages::{NO_POSITION, Slot};
use super::{Backlog, Context};
use crate::SLICE;
use crate::ops::{Op, Progress};

/// A receive, with the entries that it has taken so far.
struct Receiving<'a> {
    request: &'a Receive,
    entries: Vec<Entry>,
    bytes: usize,
    is_over: bool,
}

impl Backlog {
    pub fn receive(&mut self, request: &Receive, context: &mut Context) -> Vec<Entry> {
        let mut receiving = Receiving {
            request,
            entries: Vec::with_capacity(request.max.min(self.count as usize)),
            bytes: 0,
            is_over: request.max == 0,
        };
        while !receiving.is_over {
            let Some(group) = self.next_group(request.group.as_deref()) else {
                break;
            };
            self.take_turn(group, &mut receiving, context);
        }
        context.counters.received += receiving.entries.len() as u64;
        receiving.entries
    }

    /// The group whose turn it is, or the wanted one, if it has an entry to take.
    pub fn next_group(&self, wanted: Option<&str>) -> Option<GroupRef> {
        match wanted {
            Some(name) => self
                .groups
                .find(name)
                .filter(|at| self.groups[*at].is_ready()),
            None => self.groups.first_ready(),
        }
    }

    /// Names every group that has become ready since the last call, and perhaps a few more.
    pub fn take_newly_ready(&mut self) -> impl Iterator<Item = &Arc<str>> {
        self.groups.take_newly_ready().map(|group| &group.name)
    }

    /// The size of the message that a receive would take first.
    pub fn next_size(&self, wanted: Option<&str>) -> Option<u32> {
        let position = self.first_available(self.next_group(wanted)?)?;
        Some(self.pages.slot(position).size())
    }

    /// Takes one entry from an unordered group, or as many as fit from a FIFO group.
    fn take_turn(&mut self, group: GroupRef, receiving: &mut Receiving, context: &mut Context) {
        let visibility = receiving
            .request
            .visibility
            .unwrap_or(context.queue.visibility);
        let leased_before = receiving.entries.len();
        let mut position = self
            .first_available(group)
            .expect("a ready group has an entry");
        while position != NO_POSITION && !receiving.is_over {
            let slot = *self.pages.slot(position);
            let progress = self.progress.get(&position).copied().unwrap_or_default();
            if progress.is_hidden() {
                break;
            }
            receiving.bytes += slot.size() as usize;
            if self.is_expired(&slot, context) || context.dead.len() >= SLICE {
                // Expiry and dead letters are done in bounded steps. A waiting receive tries again after the next one.
                self.wakes_polls = true;
                self.groups.end_turn(group);
                receiving.is_over = true;
            } else if context.is_spent(progress, DeadLetterMoment::NextReceive) {
                receiving.bytes -= slot.size() as usize;
                self.give_up(position, context);
            } else if !receiving.entries.is_empty()
                && receiving
                    .request
                    .bytes_max
                    .is_some_and(|max| receiving.bytes > max)
            {
                receiving.is_over = true;
            } else {
                let progress = self.lease(position, &slot, progress, visibility, context);
                receiving
                    .entries
                    .push(self.describe(position, &slot, progress, context.queue));
                receiving.is_over = receiving.entries.len() == receiving.request.max;
            }
            position = if self.is_fifo { slot.next } else { NO_POSITION };
        }
        if receiving.entries.len() > leased_before {
            self.refresh(group);
            self.groups.end_turn(group);
        }
    }

    fn lease(
        &mut self,
        position: u64,
        slot: &Slot,
        before: Progress,
        visibility: Millis,
        context: &mut Context,
    ) -> Progress {
        let progress = Progress {
            receives: before.receives.saturating_add(1),
            first_received: if before.first_received == 0 {
                context.now
            } else {
                before.first_received
            },
            last_received: context.now,
            hidden_until: context.now + visibility,
            is_changed: false,
        };
        self.replace_lease(position, slot, before, progress, context);
        progress
    }

    /// The caller must then update whether the group is ready, with `refresh`.
    fn replace_lease(
        &mut self,
        position: u64,
        slot: &Slot,
        before: Progress,
        after: Progress,
        context: &mut Context,
    ) {
        if before.is_hidden() {
            self.unhide(position, slot.group, before);
        } else if !self.is_fifo {
            self.withdraw(position, slot);
        }
        self.hide(position, slot.group, after);
        self.progress.insert(position, after);
        context
            .out
            .journal
            .ops
            .push(self.id, position, &Op::Progress(after));
        self.touch(position, &mut context.out.journal);
    }

    /// Takes an entry out for the dead-letter queue.
    pub(super) fn give_up(&mut self, position: u64, context: &mut Context) {
        context.dead.push(self.entry(position, context.queue));
        context.counters.dead_lettered += 1;
        self.detach(position, context.out);
    }

    /// Restarts the leases of an earlier receive, unless anything has happened to one of them.
    pub fn repeat(
        &mut self,
        receipts: &[Receipt],
        visibility: Option<Millis>,
        context: &mut Context,
    ) -> Option<Vec<Entry>> {
        let untouched = |receipt: &Receipt| {
            self.check(*receipt, Accept::Latest, context.now)
                .ok()
                .filter(|it| !it.is_changed)
        };
        let leases: Vec<Progress> = receipts.iter().map(untouched).collect::<Option<_>>()?;
        let hidden_until = context.now + visibility.unwrap_or(context.queue.visibility);
        let renew = |(receipt, before): (&Receipt, Progress)| {
            let slot = *self.pages.slot(receipt.position);
            let after = Progress {
                last_received: context.now,
                hidden_until,
                ..before
            };
            self.replace_lease(receipt.position, &slot, before, after, context);
            self.refresh(slot.group);
            self.describe(receipt.position, &slot, after, context.queue)
        };
        Some(receipts.iter().zip(leases).map(renew).collect())
    }

    pub fn check(
        &self,
        receipt: Receipt,
        accept: Accept,
        now: Time,
    ) -> Result<Progress, Unsettled> {
        let progress = self
            .progress
            .get(&receipt.position)
            .filter(|it| it.last_received != 0);
        let progress = *progress.ok_or(Unsettled::Gone)?;
        if accept != Accept::Any && progress.receives != receipt.receives {
            Err(Unsettled::Superseded)
        } else if accept == Accept::InFlight && progress.hidden_until <= now {
            Err(Unsettled::Lapsed)
        } else {
            Ok(progress)
        }
    }

    /// Whether the entry is there, and has not been received from this queue.
    pub fn is_unreceived(&self, position: u64) -> bool {
        let progress = self.progress.get(&position);
        self.pages.get(position).is_some() && progress.is_none_or(|it| it.last_received == 0)
    }

    /// Ends an entry's lease now, whoever holds it.
    pub fn release(&mut self, position: u64, context: &mut Context) -> Result<(), Skipped> {
        let lease = self.progress.get(&position).copied();
        let lease = lease.filter(Progress::is_in_flight);
        let ended = lease.and_then(|it| self.change_lease(position, it, 0, None, context).ok());
        ended.map(drop).ok_or(Skipped::NotInFlight)
    }

    pub fn change_lease(
        &mut self,
        position: u64,
        before: Progress,
        duration: Millis,
        total_max: Option<Millis>,
        context: &mut Context,
    ) -> Result<Settled, Unsettled> {
        if self.is_fifo && before.hidden_until <= context.now {
            return Err(Unsettled::Lapsed);
        }
        let hidden_until = context.now + duration;
        if total_max.is_some_and(|max| hidden_until > before.last_received + max) {
            return Err(Unsettled::TooLong);
        }
        let slot = *self.pages.slot(position);
        let after = Progress {
            hidden_until,
            is_changed: true,
            ..before
        };
        self.replace_lease(position, &slot, before, after, context);
        self.refresh(slot.group);
        Ok(Settled {
            number: slot.number(),
            visible_at: context.out.timeline.time_of_day(hidden_until),
        })
    }
}

impl Context<'_> {
    /// Whether an entry has had all its receives, under a rule that acts at this moment.
    pub(super) fn is_spent(&self, progress: Progress, moment: DeadLetterMoment) -> bool {
        self.dead_letter
            .is_some_and(|it| it.moment == moment && progress.receives >= it.max_receives)
    }
}
