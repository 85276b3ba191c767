//! The database's time of day, carried on between readings by this machine's steady clock.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fanwise_engine::{Clock, SystemClock};

#[derive(Default)]
pub struct DatabaseClock {
    /// The database's time when `elapsed` was zero. Zero until the first reading.
    origin: AtomicU64,
}

impl DatabaseClock {
    /// Notes what the database said, just now, to a question that was put at `asked`.
    pub fn observe(&self, asked: u64, database_time: u64) {
        let origin = corrected(
            self.origin.load(Relaxed),
            asked..=self.elapsed(),
            database_time,
        );
        self.origin.store(origin, Relaxed);
    }
}

/// The database read its clock at some moment of the round trip, so a reading only bounds the origin.
///
/// The quickest readings therefore count, and a busy node's clock does not lag. Jobs order the messages of different
/// nodes by these clocks.
fn corrected(origin: u64, round_trip: RangeInclusive<u64>, database_time: u64) -> u64 {
    let least = database_time.saturating_sub(*round_trip.end());
    let greatest = database_time.saturating_sub(*round_trip.start());
    origin.clamp(least, greatest)
}

impl Clock for DatabaseClock {
    fn wall(&self) -> u64 {
        self.origin.load(Relaxed) + self.elapsed()
    }

    fn elapsed(&self) -> u64 {
        SystemClock.elapsed()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_answer_does_not_set_the_clock_back_but_a_step_does() {
        assert_eq!(corrected(0, 100..=140, 9101), 8961);
        assert_eq!(corrected(8961, 600..=601, 9601), 9000);
        assert_eq!(corrected(9000, 1100..=1140, 10_101), 9000);
        assert_eq!(corrected(9000, 1600..=1601, 5600), 4000);
    }
}
