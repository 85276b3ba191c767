//! Counts a query's state in the server's account, and holds it to its limits.
//!
//! Measuring goes over the whole state, so it is done only as often as the growth so far calls for.

use std::time::Duration;

use fanwise_engine::account::{Budget, Holder, Level, Reservation};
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
    budget: Budget,
    holder: Holder,
    memory: Reservation,
    size: StateSize,
    has_grown: bool,
    /// The bytes of work since the last measurement, and how many call for the next.
    work: u64,
    work_due: u64,
    measured_at: Instant,
}

impl StateLimit {
    /// Reserves for a state that is about to be loaded, unless others must first make room.
    pub fn new(budget: &Budget, holder: Holder, max: u64, size: StateSize) -> Result<Self> {
        // What was admitted before is loaded again, also under a lower limit.
        let wanted = size.in_memory.min(budget.share_alone() / 2);
        let mut limit = Self {
            max,
            memory: budget.charge(&holder, 0),
            budget: budget.clone(),
            holder,
            size,
            has_grown: false,
            work: 0,
            work_due: 0,
            measured_at: Instant::now(),
        };
        limit.check_share(wanted)?;
        limit.memory.set(size.in_memory);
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
        self.budget.available_to(&self.holder)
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
        self.memory.set(size.in_memory);
        let work_for = |room: u64, before: u64, now: u64| {
            room / now.saturating_sub(before).div_ceil(self.work.max(1)).max(1)
        };
        let saved_room = (self.max.saturating_sub(size.saved) / 2).max(self.max / 8);
        let memory_room = (self.available() / 8).max(GROWTH_MIN);
        let for_memory = work_for(memory_room, self.size.in_memory, size.in_memory);
        self.work_due = work_for(saved_room, self.size.saved, size.saved).min(for_memory);
        self.has_grown |= size.in_memory > self.size.in_memory;
        (self.size, self.work, self.measured_at) = (size, 0, Instant::now());
        size
    }

    /// A transient error means that the state would fit if other jobs took less.
    pub fn check(&mut self) -> Result<()> {
        let StateSize { saved, in_memory } = self.size;
        let (limit, size, form) = match self.budget.share_alone() {
            _ if saved > self.max => (self.max, saved, ""),
            _ if !std::mem::take(&mut self.has_grown) => return Ok(()),
            share if in_memory > share => (share, in_memory, " in memory"),
            _ => return self.check_share(in_memory),
        };
        Err(Error::Refused(format!(
            "the query's state has grown to {size} bytes{form}, over the limit of {limit}; use shorter windows or fewer \
             keys, or raise the server's --max-job-state, and start the job again"
        )))
    }

    /// The job's rows and checkpoint do not count against its state, since they will go.
    fn check_share(&self, bytes: u64) -> Result<()> {
        let others = Level {
            used: (self.budget.used()).saturating_sub(self.budget.held_by(&self.holder)),
            limit: self.budget.limit(),
        };
        match bytes <= GROWTH_MIN || others.admits(0, bytes) {
            true => Ok(()),
            false => Err(Error::Engine(self.budget.refuse(&self.holder).into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use fanwise_engine::account::{Account, Sizes};

    /// Gives the size at which the state was stopped, after how many measurements, and why.
    fn grow(limit: &mut StateLimit, growth: u64) -> (u64, u32, Error) {
        let (mut saved, mut measurements) = (0, 0);
        loop {
            saved += 100 * growth;
            limit.note_work(100, || {
                measurements += 1;
                StateSize {
                    saved,
                    in_memory: 4 * saved,
                }
            });
            if let Err(error) = limit.check() {
                return (saved, measurements, error);
            }
        }
    }

    fn limit(budget: &Budget, name: &str, max: u64) -> StateLimit {
        StateLimit::new(budget, Holder::named("job", name), max, <_>::default()).unwrap()
    }

    #[test]
    fn a_growing_state_is_stopped_near_the_limit_after_few_measurements() {
        let account = Account::new(Sizes::default());
        for growth in [1, 30] {
            let (size, measurements, _) = grow(&mut limit(&account.jobs, "j", 1_000_000), growth);
            assert!(
                (1_000_001..1_130_000).contains(&size) && measurements < 10,
                "{size} after {measurements}"
            );
        }
    }

    #[test]
    fn a_state_fails_past_the_most_that_one_job_may_have_and_waits_past_what_others_leave() {
        let account = Account::new(Sizes {
            jobs: 40_000_000,
            ..Sizes::default()
        });
        let mut first = limit(&account.jobs, "first", u64::MAX);
        let (size, _, error) = grow(&mut first, 1);
        assert!((7_000_000..7_200_000).contains(&size) && !error.is_transient());
        let (size, _, error) = grow(&mut limit(&account.jobs, "second", u64::MAX), 1);
        assert!((1_400_000..1_800_000).contains(&size) && error.is_transient());
        drop(first);
        assert_eq!(account.jobs.used(), 0);
    }
}
