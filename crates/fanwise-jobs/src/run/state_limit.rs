//! Counts a query's state in the server's account, and holds it to its limits.
//!
//! A state of small values takes up to 20 times its saved size in memory, which can be more than a job's share. It then
//! borrows from the index, the other budget for memory that is kept long.
//!
//! Measuring goes over the whole state, so it is done only as often as the growth so far calls for.

use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::account::{Account, Budget, Holder, Level, Reservation};
use fanwise_sql::StateSize;
use tokio::time::Instant;

use super::blocking::blocking_if;
use crate::{Error, Result};

/// Going over a larger state takes longer than a slice.
const SMALL_BYTES: u64 = 8 << 20;
/// However little room there is, the state may grow this much between two measurements.
const GROWTH_MIN: u64 = 64 << 10;
/// A window that closes frees its state with hardly any input, so time calls for a measurement too: a second, and as
/// much again for each of these.
const BYTES_A_SECOND: u64 = 4 << 20;

pub(crate) struct StateLimit {
    /// For the state as saved.
    max: u64,
    account: Arc<Account>,
    holder: Holder,
    /// From the budget for jobs, and from that of the index.
    own: Reservation,
    borrowed: Reservation,
    size: StateSize,
    has_grown: bool,
    /// The bytes of work since the last measurement, and how many call for the next.
    work: u64,
    work_due: u64,
    measured_at: Instant,
}

impl StateLimit {
    /// Reserves for a state that is about to be loaded, unless others must first make room.
    pub fn new(account: &Arc<Account>, holder: Holder, max: u64, size: StateSize) -> Result<Self> {
        // What was admitted before is loaded again, also under a lower limit.
        let wanted = size.in_memory.min(account.jobs.share_alone() / 2);
        let mut limit = Self {
            max,
            own: account.jobs.charge(&holder, 0),
            borrowed: account.index.charge(&holder, 0),
            account: account.clone(),
            holder,
            size,
            has_grown: false,
            work: 0,
            work_due: 0,
            measured_at: Instant::now(),
        };
        limit.reserve(wanted);
        limit.check_share()?;
        limit.reserve(size.in_memory);
        Ok(limit)
    }

    /// As last measured.
    pub fn saved_bytes(&self) -> u64 {
        self.size.saved
    }

    pub fn is_large(&self) -> bool {
        self.size.in_memory > SMALL_BYTES
    }

    /// The memory that the job may still take.
    pub fn available(&self) -> u64 {
        self.account.jobs.available_to(&self.holder)
    }

    pub fn note_work(&mut self, bytes: u64, measure: impl FnOnce() -> StateSize) {
        self.work += bytes;
        let pause = Duration::from_secs(1 + self.size.saved / BYTES_A_SECOND);
        if self.work > self.work_due || self.measured_at.elapsed() > pause {
            self.measure(measure);
        }
    }

    pub fn measure(&mut self, measure: impl FnOnce() -> StateSize) -> StateSize {
        let size = blocking_if(self.is_large(), measure);
        self.reserve(size.in_memory);
        let work_for = |room: u64, before: u64, now: u64| {
            room / now.saturating_sub(before).div_ceil(self.work.max(1)).max(1)
        };
        let saved_room = (self.max.saturating_sub(size.saved) / 2).max(self.max / 8);
        let available = self.available() + self.account.index.available_to(&self.holder);
        let memory_room = (available / 8).max(GROWTH_MIN);
        let for_memory = work_for(memory_room, self.size.in_memory, size.in_memory);
        self.work_due = work_for(saved_room, self.size.saved, size.saved).min(for_memory);
        self.has_grown |= size.in_memory > self.size.in_memory;
        (self.size, self.work, self.measured_at) = (size, 0, Instant::now());
        size
    }

    /// A transient error means that the state would fit if others took less.
    pub fn check(&mut self) -> Result<()> {
        let (size, limit) = (self.size.saved, self.max);
        if size > limit {
            return Err(Error::Refused(format!(
                "the query's state has grown to {size} bytes, over the limit of {limit}; use shorter windows or fewer \
                 keys, or raise the server's --max-job-state, and start the job again"
            )));
        }
        match std::mem::take(&mut self.has_grown) {
            true => self.check_share(),
            false => Ok(()),
        }
    }

    fn reserve(&mut self, bytes: u64) {
        let Account { jobs, index, .. } = &*self.account;
        // A state within `max` must be able to run. The rest of one that is larger than this comes out of the memory
        // that no budget has, and there is never room for a second.
        let bytes = bytes.min(for_state(jobs.share_alone()) + index.limit() / 2);
        let lacking = bytes.saturating_sub(for_state(self.share_of(jobs)));
        let borrowed = lacking.min(self.share_of(index).max(self.borrowed.amount()));
        self.borrowed.set(borrowed);
        self.own.set(bytes - borrowed);
    }

    fn check_share(&self) -> Result<()> {
        let jobs = &self.account.jobs;
        match self.own.amount() <= self.share_of(jobs).max(GROWTH_MIN) {
            true => Ok(()),
            false => Err(Error::Engine(jobs.refuse(&self.holder).into())),
        }
    }

    /// What the others leave to this job. Its rows and checkpoint do not count against its state, since they will go.
    fn share_of(&self, budget: &Budget) -> u64 {
        let others = Level {
            used: budget.used().saturating_sub(budget.held_by(&self.holder)),
            limit: budget.limit(),
        };
        others.available(0)
    }
}

/// The part of a job's share that its state takes before it borrows. The rest is for its rows.
fn for_state(share: u64) -> u64 {
    share / 4 * 3
}

#[cfg(test)]
mod tests {
    use super::*;
    use fanwise_engine::account::{Machine, Sizes};

    /// Gives the size at which the state was stopped, after how many measurements, and why.
    fn grow(limit: &mut StateLimit, growth: u64) -> (u64, u32, Error) {
        let (mut saved, mut measurements) = (0, 0);
        loop {
            saved += 100 * growth;
            limit.note_work(100, || {
                measurements += 1;
                StateSize {
                    saved,
                    in_memory: 20 * saved,
                }
            });
            if let Err(error) = limit.check() {
                return (saved, measurements, error);
            }
        }
    }

    fn limit(account: &Arc<Account>, name: &str, max: u64) -> StateLimit {
        StateLimit::new(account, Holder::named("job", name), max, <_>::default()).unwrap()
    }

    #[test]
    fn a_growing_state_is_stopped_near_the_limit_after_few_measurements() {
        let account = Account::new(Sizes::default());
        for growth in [1, 30] {
            let (size, measurements, _) = grow(&mut limit(&account, "j", 1_000_000), growth);
            assert!(
                (1_000_001..1_130_000).contains(&size) && measurements < 10,
                "{size} after {measurements}"
            );
        }
    }

    #[test]
    fn a_state_of_small_values_reaches_the_default_limit_on_any_machine_and_a_second_waits() {
        for memory in [256 << 20, 1 << 30, 8 << 30] {
            for (stores_in_memory, is_node) in [(false, false), (true, false), (false, true)] {
                let account = Account::new(Sizes::of(Machine {
                    memory,
                    files: 1024,
                    stores_in_memory,
                    is_node,
                }));
                let mut first = limit(&account, "first", memory / 64);
                let (size, _, error) = grow(&mut first, 30);
                assert!(size > memory / 64 && !error.is_transient(), "{error}");
                assert!(account.index.level().free() >= account.index.limit() / 2);
                let (size, _, error) = grow(&mut limit(&account, "second", memory / 64), 30);
                assert!(
                    size > memory / 1024 && error.is_transient(),
                    "{size}: {error}"
                );
                drop(first);
                assert_eq!((account.jobs.used(), account.index.used()), (0, 0));
            }
        }
    }
}
