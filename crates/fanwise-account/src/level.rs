//! The rule that keeps neighbours apart: the fuller a budget is, the less of it one holder may have.
//!
//! A holder's share is `8 × free² / limit`. So the largest holder is refused first and always leaves some room, with no
//! need to know how many holders there are. Switches share their buffers among ports in a like way (dynamic thresholds).

/// With this factor a holder that is alone may have 70% of a budget.
const FACTOR: u128 = 8;

/// How full a budget is. It may be over its limit, as after a restart with a lower one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level {
    pub used: u64,
    pub limit: u64,
}

impl Level {
    pub fn free(self) -> u64 {
        self.limit.saturating_sub(self.used)
    }

    /// Whether a holder that has `held` of what is used may take `more`.
    pub fn admits(self, held: u64, more: u64) -> bool {
        let left = self.limit.checked_sub(self.used.saturating_add(more));
        left.map(u128::from).is_some_and(|left| {
            let wanted = u128::from(held.saturating_add(more));
            wanted * u128::from(self.limit) <= (left * left).saturating_mul(FACTOR)
        })
    }

    /// Whether `more` is admitted whoever asks, so that nobody's holding has to be added up.
    pub fn admits_anyone(self, more: u64) -> bool {
        self.admits(self.used, more)
    }

    /// The most that a holder that has `held` may take.
    pub fn available(self, held: u64) -> u64 {
        let (limit, factor) = (self.limit.max(1) as f64, FACTOR as f64);
        let most = held as f64 + self.free() as f64;
        let left = limit / (2.0 * factor) * ((1.0 + 4.0 * factor * most / limit).sqrt() - 1.0);
        self.free().saturating_sub(left.ceil() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holders_that_fill_up_in_turn_leave_room_for_a_small_one() {
        let mut level = Level {
            used: 0,
            limit: 1 << 30,
        };
        let mut percents = Vec::new();
        for _ in 0..20 {
            let taken = level.available(0);
            percents.push(taken * 100 / level.limit);
            level.used += taken;
            assert!(!level.admits(taken, 100));
        }
        assert_eq!(percents[..4], [70, 15, 5, 2]);
        assert!(level.admits(100_000, 100_000));
    }

    #[test]
    fn what_is_available_is_admitted_and_no_more() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let bits = rng.u32(1..44);
            let limit = rng.u64(1..1 << bits);
            let used = rng.u64(..=limit + limit / 8);
            let (level, held) = (Level { used, limit }, rng.u64(..=used));
            let most = level.available(held);
            assert!(most == 0 || level.admits(held, most), "{level:?} {held}");
            assert!(!level.admits(held, most + 2), "{level:?} {held}");
        }
    }

    #[test]
    fn a_budget_without_a_limit_does_not_overflow() {
        let level = Level {
            used: 5,
            limit: u64::MAX,
        };
        assert!(level.admits(5, 1 << 60) && !level.admits(5, u64::MAX));
    }
}
