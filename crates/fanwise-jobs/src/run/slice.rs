//! Divides a query's work into slices of time, so that it shares its thread and can be stopped.

use std::task::Poll;
use std::time::Duration;

use fanwise_sql::{Plan, Row, Slice};
use tokio::time::Instant;

use super::blocking::with_scripts;
use crate::Result;

const SLICE_TIME: Duration = Duration::from_millis(10);
/// Reading the clock costs as much as a cheap step of a query, so it is read less often while steps are cheap.
const STEPS_BETWEEN_CHECKS_MAX: u32 = 32;
const CHEAP_STEPS_TIME: Duration = Duration::from_micros(200);

/// Ends a slice when its time is up. As a [`Slice`] it drops the rows.
pub(crate) struct Timer {
    began: Instant,
    checked_at: Instant,
    steps_between_checks: u32,
    /// Zero once the time is up.
    steps_to_check: u32,
}

impl Timer {
    pub fn start() -> Self {
        let now = Instant::now();
        Self {
            began: now,
            checked_at: now,
            steps_between_checks: 1,
            steps_to_check: 1,
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    fn check_clock(&mut self) {
        let now = Instant::now();
        self.steps_between_checks = match now - self.checked_at < CHEAP_STEPS_TIME {
            true => (self.steps_between_checks * 2).min(STEPS_BETWEEN_CHECKS_MAX),
            false => 1,
        };
        self.checked_at = now;
        self.steps_to_check = match now - self.began < SLICE_TIME {
            true => self.steps_between_checks,
            false => 0,
        };
    }

    /// Makes a call to a query of `plan` until it is done, and lets other tasks run between its slices.
    pub async fn complete<T>(
        &mut self,
        plan: &Plan,
        mut call: impl FnMut(&mut Self) -> Poll<T>,
    ) -> Result<T> {
        loop {
            let outcome = with_scripts(plan, || call(self))?;
            if outcome.is_pending() || self.is_over() {
                tokio::task::yield_now().await;
                *self = Self::start();
            }
            if let Poll::Ready(outcome) = outcome {
                return Ok(outcome);
            }
        }
    }
}

impl Slice for Timer {
    fn take(&mut self, _: Row) {}

    #[inline]
    fn is_over(&mut self) -> bool {
        match self.steps_to_check {
            0 => {}
            1 => self.check_clock(),
            _ => self.steps_to_check -= 1,
        }
        self.steps_to_check == 0
    }
}
