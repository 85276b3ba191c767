//! What time does to a backlog: leases and delays end, and old entries expire.

use fanwise_model::{DeadLetterMoment, Time};

use super::pages::Slot;
use super::{Backlog, Context};
use crate::SLICE;
use crate::ops::Progress;

impl Backlog {
    /// Does a bounded part of what is due. If more is left, `due` stays in the past.
    pub fn catch_up(&mut self, context: &mut Context) {
        if self.due > context.now {
            return;
        }
        let next_review = self.apply_delay(context);
        let next_visible = self.reveal(context).min(next_review);
        let next_expiry = self
            .expire_in_order(context)
            .min(self.expire_backdated(context));
        self.due = next_visible.min(next_expiry);
    }

    /// Has every entry checked for expiry again, after a change of retention.
    pub fn reconsider(&mut self) {
        self.expiry_cursor = 0;
        self.due = 0;
        let backdated = self
            .moved
            .keys()
            .filter(|position| self.is_backdated(**position));
        self.backdated = backdated
            .map(|at| (self.pages.slot(*at).enqueued(), *at))
            .collect();
    }

    /// Has a FIFO queue's present delay apply to the entries that were never received, as on SQS.
    ///
    /// The outcome is not stored, so each start calls this too.
    pub fn review_delays(&mut self) {
        if self.is_fifo {
            self.delay_cursor = Some(0);
            self.due = 0;
        }
    }

    /// Does a slice of the work that [`Backlog::review_delays`] asked for. Returns when the next slice is due.
    fn apply_delay(&mut self, context: &Context) -> Time {
        let has_delays = context.queue.delay > 0 || self.hidden.len() as u64 > self.in_flight;
        let Some(cursor) = self.delay_cursor.take().filter(|_| has_delays) else {
            return Time::MAX;
        };
        let positions: Vec<u64> = self.positions_from(cursor).take(SLICE + 1).collect();
        self.delay_cursor = positions.get(SLICE).copied();
        for position in positions.into_iter().take(SLICE) {
            let slot = *self.pages.slot(position);
            let before = self.progress.get(&position).copied().unwrap_or_default();
            if before.receives > 0 || self.moved.contains_key(&position) {
                continue;
            }
            if before.is_hidden() {
                self.unhide(position, slot.group, before);
                self.progress.remove(&position);
            }
            let after = Progress {
                hidden_until: slot.enqueued() + context.queue.delay,
                ..before
            };
            if after.hidden_until > context.now {
                self.hide(position, slot.group, after);
                self.progress.insert(position, after);
            }
            self.refresh(slot.group);
        }
        self.delay_cursor.map_or(Time::MAX, |_| context.now)
    }

    pub(super) fn is_expired(&self, slot: &Slot, context: &Context) -> bool {
        context.expiry(slot.enqueued()) <= context.now
    }

    /// Ends the leases and delays that are over. Returns when the next one is.
    fn reveal(&mut self, context: &mut Context) -> Time {
        for _ in 0..SLICE {
            match self.hidden.first() {
                Some(&(until, position)) if until <= context.now => {
                    self.end_hiding(position, context)
                }
                _ => break,
            }
        }
        self.hidden.first().map_or(Time::MAX, |(until, _)| *until)
    }

    fn end_hiding(&mut self, position: u64, context: &mut Context) {
        let slot = *self.pages.slot(position);
        let progress = self.progress[&position];
        if self.is_expired(&slot, context) {
            context.counters.expired += 1;
            self.remove(position, context.out);
        } else if progress.is_in_flight() && context.is_spent(progress, DeadLetterMoment::LeaseEnd)
        {
            self.give_up(position, context);
        } else {
            // Nothing is written: after a restart the stored deadline simply passes again.
            self.unhide(position, slot.group, progress);
            if progress.receives == 0 {
                self.progress.remove(&position);
            } else {
                self.progress.insert(
                    position,
                    Progress {
                        hidden_until: 0,
                        ..progress
                    },
                );
            }
            if !self.is_fifo {
                self.set_aside(position, slot.group);
            }
            self.refresh(slot.group);
        }
    }

    /// Returns when the next entry expires.
    fn expire_in_order(&mut self, context: &mut Context) -> Time {
        for _ in 0..SLICE {
            let Some((position, slot)) = self.pages.from(self.expiry_cursor).next() else {
                return Time::MAX;
            };
            if !self.is_expired(slot, context) {
                return context.expiry(slot.enqueued());
            }
            self.expiry_cursor = position + 1;
            self.expire(position, context);
        }
        context.now
    }

    fn expire_backdated(&mut self, context: &mut Context) -> Time {
        for _ in 0..SLICE {
            let Some(&(enqueued, position)) = self.backdated.first() else {
                return Time::MAX;
            };
            let expires = context.expiry(enqueued);
            if expires > context.now {
                return expires;
            }
            self.backdated.pop_first();
            self.expire(position, context);
        }
        context.now
    }

    fn expire(&mut self, position: u64, context: &mut Context) {
        let is_held = self
            .progress
            .get(&position)
            .is_some_and(Progress::is_in_flight);
        if !is_held || context.queue.expires_in_flight {
            context.counters.expired += 1;
            self.remove(position, context.out);
        }
    }
}

impl Context<'_> {
    fn expiry(&self, enqueued: Time) -> Time {
        self.out.timeline.expiry(enqueued, self.queue.retention)
    }
}
