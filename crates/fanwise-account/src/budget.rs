//! One budget, and the reservations that are taken from it.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fanwise_model::Id;
use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use crate::refusals::RefusalCounts;
use crate::{Level, Reason, Refused};

/// Whose share a reservation counts against.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// Each such reservation is a holder of its own, so large ones are refused before small ones.
    Unnamed,
    /// A queue or topic.
    Resource(Id),
    /// A kind, such as `job`, and a name.
    Named(&'static str, Arc<str>),
}

impl Holder {
    pub fn named(kind: &'static str, name: &str) -> Self {
        Self::Named(kind, name.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Bytes,
    Count,
}

/// A budget at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Usage {
    pub name: &'static str,
    pub unit: Unit,
    pub used: u64,
    pub limit: u64,
}

/// An amount of memory or a number of things, shared by holders under the rule of [`Level`]. Clones share it.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

struct Shared {
    name: &'static str,
    unit: Unit,
    limit: u64,
    reason: Reason,
    refusals: Arc<RefusalCounts>,
    /// Changed only under the lock.
    used: AtomicU64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    held: HashMap<Holder, u64>,
    /// In order of arrival.
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    holder: Holder,
    amount: u64,
    grant: oneshot::Sender<Reservation>,
}

impl State {
    fn held_by(&self, holder: &Holder) -> u64 {
        self.held.get(holder).copied().unwrap_or(0)
    }
}

/// Part of a budget, which is given back when this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    budget: Budget,
    holder: Holder,
    amount: u64,
}

impl Budget {
    pub(crate) fn new(
        name: &'static str,
        unit: Unit,
        limit: u64,
        reason: Reason,
        refusals: Arc<RefusalCounts>,
    ) -> Self {
        Self(Arc::new(Shared {
            name,
            unit,
            limit,
            reason,
            refusals,
            used: AtomicU64::new(0),
            state: Mutex::default(),
        }))
    }

    pub fn limit(&self) -> u64 {
        self.0.limit
    }

    pub fn used(&self) -> u64 {
        self.0.used.load(Relaxed)
    }

    pub fn level(&self) -> Level {
        Level {
            used: self.used(),
            limit: self.limit(),
        }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage {
            name: self.0.name,
            unit: self.0.unit,
            used: self.used(),
            limit: self.limit(),
        }
    }

    /// The most that one holder can ever have.
    pub fn share_alone(&self) -> u64 {
        Level {
            used: 0,
            limit: self.limit(),
        }
        .available(0)
    }

    pub fn held_by(&self, holder: &Holder) -> u64 {
        match holder {
            Holder::Unnamed => 0,
            _ => self.0.state.lock().held_by(holder),
        }
    }

    /// The most that this holder may take now.
    pub fn available_to(&self, holder: &Holder) -> u64 {
        self.level().available(self.held_by(holder))
    }

    /// Takes the amount if the holder's share has room for it, and counts a refusal if not.
    pub fn try_reserve(&self, holder: &Holder, amount: u64) -> Result<Reservation, Refused> {
        let mut reservation = self.reservation(holder, 0);
        reservation.try_resize(amount).map(|()| reservation)
    }

    /// Waits until the holder's share has room. Waiters that fit are served in order, and do not wait for those that do not.
    ///
    /// An amount that no share could hold is granted once the budget is nearly empty, so that nothing waits for ever.
    pub async fn reserve(&self, holder: &Holder, amount: u64) -> Reservation {
        let granted = {
            let mut state = self.0.state.lock();
            if self.may_grant(&state, holder, amount) {
                self.change(&mut state, holder, 0, amount);
                return self.reservation(holder, amount);
            }
            if state.waiters.len() == state.waiters.capacity() {
                state.waiters.retain(|it| !it.grant.is_closed());
            }
            let (grant, granted) = oneshot::channel();
            state.waiters.push_back(Waiter {
                holder: holder.clone(),
                amount,
                grant,
            });
            granted
        };
        granted
            .await
            .expect("a waiter is kept until it is served or gives up")
    }

    /// Takes the amount whatever is free. It is for what is in memory already, or was admitted before.
    pub fn charge(&self, holder: &Holder, amount: u64) -> Reservation {
        let mut reservation = self.reservation(holder, 0);
        reservation.set(amount);
        reservation
    }

    /// Counts a refusal of this holder.
    pub fn refuse(&self, holder: &Holder) -> Refused {
        let (what, limit) = (self.0.reason.subject(), self.limit());
        let message = match (holder, self.0.unit) {
            (Holder::Named(kind, name), _) => {
                format!("the {kind} {name} has used its share of the server's {what}")
            }
            (_, Unit::Bytes) => format!("the server's {what} is full; try again"),
            (_, Unit::Count) => {
                format!("the server has reached its limit of {limit} {what}; try again")
            }
        };
        self.0.refusals.count(self.0.reason, message)
    }

    fn reservation(&self, holder: &Holder, amount: u64) -> Reservation {
        Reservation {
            budget: self.clone(),
            holder: holder.clone(),
            amount,
        }
    }

    /// Whether a reservation may grow from one amount to another.
    fn admits(&self, state: &State, holder: &Holder, from: u64, to: u64) -> bool {
        let (level, more) = (self.level(), to - from);
        if *holder != Holder::Unnamed {
            return level.admits(state.held_by(holder), more);
        }
        // It can be any size up to the limit. Among things that are counted, none is larger than another.
        let others = Level {
            used: level.used - from,
            ..level
        };
        more <= level.free()
            && (self.0.unit == Unit::Count || others.admits(0, to.min(level.limit / 2)))
    }

    fn may_grant(&self, state: &State, holder: &Holder, amount: u64) -> bool {
        self.admits(
            state,
            holder,
            0,
            amount.min(self.limit() / 2).max(amount.min(1)),
        )
    }

    fn change(&self, state: &mut State, holder: &Holder, from: u64, to: u64) {
        self.0.used.store(self.used() - from + to, Relaxed);
        if *holder == Holder::Unnamed {
            return;
        }
        match state.held_by(holder) - from + to {
            0 => state.held.remove(holder),
            held => state.held.insert(holder.clone(), held),
        };
    }

    fn serve_waiters(&self, mut state: MutexGuard<State>) {
        let (mut waiters, mut grants) = (std::mem::take(&mut state.waiters), Vec::new());
        for _ in 0..waiters.len() {
            let Some(waiter) = waiters.pop_front().filter(|it| !it.grant.is_closed()) else {
                continue;
            };
            if self.may_grant(&state, &waiter.holder, waiter.amount) {
                self.change(&mut state, &waiter.holder, 0, waiter.amount);
                grants.push(waiter);
            } else {
                waiters.push_back(waiter);
            }
        }
        state.waiters = waiters;
        // A waiter that has just given up drops its reservation, which takes the lock.
        drop(state);
        for Waiter {
            holder,
            amount,
            grant,
        } in grants
        {
            drop(grant.send(self.reservation(&holder, amount)));
        }
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.usage().fmt(f)
    }
}

impl Reservation {
    pub fn amount(&self) -> u64 {
        self.amount
    }

    /// Grows to `total` if the holder's share has room, and says whether it did. Shrinking never fails.
    pub fn resize_if_room(&mut self, total: u64) -> bool {
        if total <= self.amount {
            self.set(total);
            return true;
        }
        let mut state = self.budget.0.state.lock();
        let has_room = self.budget.admits(&state, &self.holder, self.amount, total);
        if has_room {
            self.budget
                .change(&mut state, &self.holder, self.amount, total);
            self.amount = total;
        }
        has_room
    }

    /// As [`Reservation::resize_if_room`], and counts a refusal.
    pub fn try_resize(&mut self, total: u64) -> Result<(), Refused> {
        match self.resize_if_room(total) {
            true => Ok(()),
            false => Err(self.budget.refuse(&self.holder)),
        }
    }

    /// Becomes `total`, whatever is free.
    pub fn set(&mut self, total: u64) {
        let before = std::mem::replace(&mut self.amount, total);
        if before != total {
            let mut state = self.budget.0.state.lock();
            self.budget.change(&mut state, &self.holder, before, total);
            if total < before && !state.waiters.is_empty() {
                self.budget.serve_waiters(state);
            }
        }
    }

    /// Moves up to `amount` into a reservation of its own.
    pub fn split(&mut self, amount: u64) -> Self {
        let amount = amount.min(self.amount);
        self.amount -= amount;
        self.budget.reservation(&self.holder, amount)
    }

    /// Counts it against another holder's share from now on, whether or not that has room.
    pub fn reassign(&mut self, holder: Holder) {
        let mut state = self.budget.0.state.lock();
        self.budget.change(&mut state, &self.holder, self.amount, 0);
        self.budget.change(&mut state, &holder, 0, self.amount);
        self.holder = holder;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::timeout;

    use super::*;

    fn budget(unit: Unit, limit: u64) -> Budget {
        Budget::new("test", unit, limit, Reason::JobMemory, Arc::default())
    }

    #[test]
    fn the_largest_holder_is_refused_by_name_while_a_small_one_goes_on() {
        let budget = budget(Unit::Bytes, 1000);
        let [large, small] = ["large", "small"].map(|it| Holder::named("job", it));
        let mut most = budget.try_reserve(&large, 700).unwrap();
        let refused = budget.try_reserve(&large, 10).unwrap_err();
        assert_eq!(
            refused.message,
            "the job large has used its share of the server's memory for jobs"
        );
        let some = budget.try_reserve(&small, 100).unwrap();
        drop(most.split(300));
        assert_eq!((budget.used(), budget.held_by(&large)), (500, 400));
        drop((most, some));
        assert_eq!((budget.used(), budget.0.state.lock().held.len()), (0, 0));
        assert_eq!(
            budget
                .0
                .refusals
                .all()
                .iter()
                .map(|it| it.count)
                .sum::<u64>(),
            1
        );
    }

    #[test]
    fn unnamed_things_can_be_taken_to_the_last() {
        let budget = budget(Unit::Count, 100);
        let all: Vec<_> =
            std::iter::from_fn(|| budget.try_reserve(&Holder::Unnamed, 1).ok()).collect();
        assert_eq!(all.len(), 100);
    }

    #[tokio::test]
    async fn a_waiter_is_served_when_room_comes_back_and_one_that_gave_up_takes_none() {
        let (budget, holder) = (budget(Unit::Bytes, 1000), Holder::Unnamed);
        let most = budget.charge(&holder, 800);
        assert!(
            timeout(Duration::ZERO, budget.reserve(&holder, 300))
                .await
                .is_err()
        );
        let (oversized, ()) = tokio::join!(biased; budget.reserve(&holder, 5000), async {
            assert_eq!(budget.reserve(&holder, 10).await.amount(), 10);
            drop(most);
        });
        assert_eq!((oversized.amount(), budget.used()), (5000, 5000));
    }
}
