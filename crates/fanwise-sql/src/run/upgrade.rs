//! Lets a run that release 0.1.0 began keep that release's results up to the moment of the upgrade.

use super::{Run, Slice, timeline::Played};
use crate::time::Timestamp;
use crate::value::Value;
use std::task::{Poll, ready};

impl Run {
    /// Until the clock reaches `upgraded_at`, gives the rows that release 0.1.0 gave. A time of 0 changes nothing.
    /// This setting is not saved.
    pub fn upgrade_at(&mut self, upgraded_at: Timestamp) {
        if upgraded_at.ticks() > self.progress.clock.max(0)
            && let Some(earlier) = self.plan.as_first_release()
        {
            self.upgrade = Some((upgraded_at, std::mem::replace(&mut self.plan, earlier)));
        }
    }

    /// If `clock` is past the upgrade, releases what was due before it and then changes to the present plan.
    #[inline]
    pub(super) fn pass_upgrade(&mut self, clock: Timestamp, slice: &mut dyn Slice) -> Played {
        if let Some(&(upgraded_at, _)) = self.upgrade.as_ref().filter(|(at, _)| *at <= clock) {
            ready!(self.move_clock(upgraded_at, slice))?;
            if let Some((_, plan)) = self.upgrade.take() {
                self.plan = plan;
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// That release took an event with an integer beyond 64 bits for malformed.
pub(super) fn check_integers(json: &[u8]) -> Result<(), String> {
    fn has_long_integer(value: &Value) -> bool {
        match value {
            Value::LongFloat(long) => !long.digits().contains(['.', 'e', 'E']),
            Value::Array(items) => items.iter().any(has_long_integer),
            Value::Record(record) => record.values.iter().any(has_long_integer),
            _ => false,
        }
    }
    let may_have = json
        .split(|byte| !byte.is_ascii_digit())
        .any(|digits| digits.len() >= 19);
    match may_have && crate::json::read_value(json).is_ok_and(|event| has_long_integer(&event)) {
        true => Err("a number does not fit in 64 bits".into()),
        false => Ok(()),
    }
}
