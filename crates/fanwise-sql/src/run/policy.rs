//! The rules for early, late and out-of-order events.

use super::{Counters, Fault, Outcome};
use crate::error::StartError;
use crate::limits::{LATE_DAYS, OUT_OF_ORDER_DAYS};
use crate::time::{EARLY_TOLERANCE, to_duration};
use std::time::Duration;

/// The default is Azure's: 5 s late, none out of order, adjust.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimePolicy {
    pub late: Duration,
    pub out_of_order: Duration,
    pub on_late: OnLate,
}

/// What happens to an event beyond either tolerance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnLate {
    Adjust,
    Drop,
}

impl Default for TimePolicy {
    fn default() -> Self {
        TimePolicy {
            late: Duration::from_secs(5),
            out_of_order: Duration::ZERO,
            on_late: OnLate::Adjust,
        }
    }
}

impl TimePolicy {
    /// Refuses a tolerance beyond its limit.
    pub fn check(&self) -> Result<(), StartError> {
        self.in_ticks().map(drop)
    }

    pub(super) fn in_ticks(&self) -> Result<Tolerances, StartError> {
        let ticks = |tolerance: Duration, name, days| match tolerance
            <= Duration::from_secs(days * 86_400)
        {
            true => Ok((tolerance.as_nanos() / 100) as i64),
            false => Err(StartError::Tolerance { name, days }),
        };
        Ok(Tolerances {
            late: ticks(self.late, "late", LATE_DAYS)?,
            out_of_order: ticks(self.out_of_order, "out-of-order", OUT_OF_ORDER_DAYS)?,
            drops: self.on_late == OnLate::Drop,
        })
    }
}

#[derive(Clone, Copy)]
pub(super) struct Tolerances {
    pub late: i64,
    pub out_of_order: i64,
    pub drops: bool,
}

impl Tolerances {
    /// Moves `time` as the policy says. `newest` is the latest timestamp accepted so far. None if the event has no fault.
    #[inline(always)]
    pub fn judge(
        &self,
        time: &mut i64,
        arrival: Option<i64>,
        newest: i64,
        counters: &mut Counters,
    ) -> Option<Outcome> {
        let (stated, mut fault) = (*time, None);
        if let Some(arrival) = arrival {
            if stated > arrival + EARLY_TOLERANCE {
                counters.early += 1;
                return Some(Outcome::Dropped(Fault::Early(to_duration(
                    stated - arrival,
                ))));
            }
            if stated < arrival - self.late {
                counters.late += 1;
                (*time, fault) = (
                    arrival - self.late,
                    Some(Fault::Late(to_duration(arrival - stated))),
                );
            }
        }
        if *time < newest - self.out_of_order && !(self.drops && fault.is_some()) {
            counters.out_of_order += 1;
            *time = newest - self.out_of_order;
            fault = fault.or(Some(Fault::OutOfOrder(to_duration(newest - stated))));
        }
        fault.map(if self.drops {
            Outcome::Dropped
        } else {
            Outcome::Adjusted
        })
    }
}
