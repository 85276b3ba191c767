//! The clocks of the shards that hold a job's logs, as one. A single server has one shard. Nothing here does I/O.
//!
//! When the system clock is set back, each shard that notices begins a new era: see [`Setback`]. Shards notice at
//! different moments, or not at all, so which of them end their era together is a choice. A run stores that choice in a
//! checkpoint before it acts on it, and so gives the same rows after a crash.

use std::collections::{BTreeMap, BTreeSet};

use fanwise_engine::cluster::ShardId;
use fanwise_model::{Millis, Setback, Time};

/// Time runs on this far past the end of an era, which closes every window and join that was open then.
const RUN_OUT: Millis = 1000 * 86_400_000;

/// Eras whose ends lie this close have ended by one step of the clock. An idle shard stores its time every ten minutes.
const SAME_STEP: Millis = 15 * 60_000;

#[derive(Default)]
struct Clock {
    /// The era whose messages are being taken.
    era: u64,
    /// Every message that arrived before this lies below its log's end.
    horizon: Time,
    setbacks: Vec<Setback>,
}

impl Clock {
    fn era_end(&self) -> Option<&Setback> {
        self.setbacks.iter().find(|it| it.era > self.era)
    }
}

pub(super) struct Clocks {
    by_shard: BTreeMap<ShardId, Clock>,
    /// The shards whose eras are being run out. The others' messages wait meanwhile.
    ending: BTreeSet<ShardId>,
}

impl Clocks {
    pub fn new(eras: impl Iterator<Item = (ShardId, u64)>, ending: BTreeSet<ShardId>) -> Self {
        let clock = |era| Clock {
            era,
            ..Clock::default()
        };
        Self {
            by_shard: eras.map(|(shard, era)| (shard, clock(era))).collect(),
            ending,
        }
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> {
        self.by_shard.keys().copied()
    }

    pub fn era_of(&self, shard: ShardId) -> u64 {
        self.by_shard.get(&shard).map_or(0, |it| it.era)
    }

    pub fn advance(&mut self, shard: ShardId, horizon: Time, setbacks: Vec<Setback>) {
        let clock = self.by_shard.entry(shard).or_default();
        (clock.horizon, clock.setbacks) = (horizon, setbacks);
        // One shard leaves no choice.
        if self.by_shard.len() == 1 {
            self.choose_ending();
        }
    }

    /// Leaves out what arrived from this time on, until the next [`Clocks::advance`].
    pub fn end_at(&mut self, time: Time) {
        let horizon = self.horizon().min(time);
        for clock in self.by_shard.values_mut() {
            (clock.horizon, clock.setbacks) = (horizon, Vec::new());
        }
        self.ending.clear();
    }

    /// Every message that is to be taken and arrived before this time is known.
    pub fn horizon(&self) -> Time {
        let ending = self.era_ends().filter(|it| self.ending.contains(&it.0));
        if let Some(end) = ending.map(|(_, it)| it.from).max() {
            return end + RUN_OUT;
        }
        let known = |it: &Clock| it.era_end().map_or(it.horizon, |end| end.from);
        self.by_shard.values().map(known).min().unwrap_or(0)
    }

    /// Whether a shard's messages are taken now.
    pub fn is_running(&self, shard: ShardId) -> bool {
        self.ending.is_empty() || self.ending.contains(&shard)
    }

    pub fn needs_choice(&self) -> bool {
        self.ending.is_empty() && self.era_ends().next().is_some()
    }

    /// Begins to run out the era that ends first, with those that end by the same step.
    pub fn choose_ending(&mut self) -> &BTreeSet<ShardId> {
        let first = self.era_ends().map(|(_, it)| it.from).min().unwrap_or(0);
        let together = self.era_ends().filter(|it| it.1.from - first <= SAME_STEP);
        self.ending = together.map(|(shard, _)| shard).collect();
        &self.ending
    }

    /// Goes on from the eras that have been run out, and gives their shards' next.
    pub fn next_eras(&mut self) -> Vec<(ShardId, u64)> {
        let next = |shard| {
            let clock = self.by_shard.get_mut(&shard)?;
            clock.era = clock.era_end()?.era;
            Some((shard, clock.era))
        };
        let ended = std::mem::take(&mut self.ending).into_iter();
        let eras = ended.filter_map(next).collect();
        if self.by_shard.len() == 1 {
            self.choose_ending();
        }
        eras
    }

    fn era_ends(&self) -> impl Iterator<Item = (ShardId, &Setback)> {
        let clocks = self.by_shard.iter();
        clocks.filter_map(|(shard, it)| Some((*shard, it.era_end()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: ShardId = ShardId(3);
    const B: ShardId = ShardId(7);
    const HOUR: Time = 3_600_000;

    fn two() -> Clocks {
        Clocks::new([(A, 0), (B, 0)].into_iter(), BTreeSet::new())
    }

    fn back(era: u64, from: Time) -> Setback {
        let to = from - HOUR;
        Setback { era, from, to }
    }

    #[test]
    fn shards_that_saw_one_step_end_their_eras_together_and_only_once_that_is_chosen() {
        let mut clocks = two();
        clocks.advance(A, 5 * HOUR, Vec::new());
        clocks.advance(B, 5 * HOUR - 2, Vec::new());
        assert_eq!(clocks.horizon(), 5 * HOUR - 2);
        clocks.advance(A, 8 * HOUR, vec![back(1, 6 * HOUR), back(2, 9 * HOUR)]);
        clocks.advance(B, 8 * HOUR, vec![back(5, 6 * HOUR + 900)]);
        assert!(clocks.needs_choice());
        assert_eq!((clocks.horizon(), clocks.next_eras()), (6 * HOUR, vec![]));
        clocks.choose_ending();
        assert_eq!(clocks.horizon(), 6 * HOUR + 900 + RUN_OUT);
        assert_eq!(clocks.next_eras(), [(A, 1), (B, 5)]);
        assert_eq!(clocks.horizon(), 8 * HOUR);
    }

    #[test]
    fn a_step_that_one_shard_missed_holds_up_the_other_only_while_it_is_run_out() {
        let mut clocks = two();
        // Only this shard saw the clock go a year ahead, and come back.
        clocks.advance(A, 5 * HOUR, vec![back(1, 9000 * HOUR)]);
        clocks.advance(B, 5 * HOUR, Vec::new());
        assert_eq!(clocks.horizon(), 5 * HOUR);
        clocks.choose_ending();
        assert!(clocks.is_running(A) && !clocks.is_running(B));
        assert_eq!(clocks.next_eras(), [(A, 1)]);
        assert!(clocks.is_running(B) && !clocks.needs_choice());
        assert_eq!(clocks.horizon(), 5 * HOUR);
    }
}
