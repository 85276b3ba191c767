//! An hour of readings for each resource, in bounded memory. Pure.
//!
//! A reading is kept only if it differs from the one before, so an idle resource has one at most. When many are busy,
//! each keeps fewer: counters only rise, so the rates between the readings that are left stay right.

use std::collections::{BTreeMap, VecDeque};

use fanwise_model::{Millis, Time};

pub const INTERVAL: Millis = 10_000;
const TICKS_KEPT: u32 = 360;
/// For all busy resources together. Each takes 40 bytes.
const SAMPLES_MAX: usize = 300_000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub depth: u64,
    /// What the age is counted from, or zero. Unlike the age, it stays the same while nothing happens.
    pub oldest: Time,
    pub entered: u64,
    pub left: u64,
}

#[derive(Default)]
struct Series {
    /// Each holds from its tick until the next.
    samples: VecDeque<(u32, Reading)>,
    /// Only at every so many ticks are the samples exact.
    stride: u32,
}

pub struct Samples<K> {
    /// When each of the latest ticks was.
    times: VecDeque<(u32, Time)>,
    series: BTreeMap<K, Series>,
}

impl<K> Default for Samples<K> {
    fn default() -> Self {
        Self {
            times: VecDeque::new(),
            series: BTreeMap::new(),
        }
    }
}

impl<K: Ord> Samples<K> {
    /// Takes a reading of every resource. One that is left out is forgotten.
    pub fn record(&mut self, now: Time, readings: BTreeMap<K, Reading>) {
        let tick = self.times.back().map_or(0, |(tick, _)| tick + 1);
        let first = tick.saturating_sub(TICKS_KEPT);
        self.times.push_back((tick, now));
        self.times.retain(|(tick, _)| *tick >= first);
        self.series.retain(|key, _| readings.contains_key(key));
        let busy = self.series.values().filter(|it| it.samples.len() > 1);
        let wanted = busy.count() * TICKS_KEPT as usize;
        let stride = (wanted.div_ceil(SAMPLES_MAX).next_power_of_two() as u32).min(TICKS_KEPT);
        for (key, reading) in readings {
            if reading != Reading::default() || self.series.contains_key(&key) {
                let series = self.series.entry(key).or_default();
                series.add(tick, reading, stride);
                series.forget_before(first);
            }
        }
    }

    /// Oldest first.
    pub fn read(&self, key: &K) -> Vec<(Time, Reading)> {
        let none = Series::default();
        let Series { samples, stride } = self.series.get(key).unwrap_or(&none);
        let exact = self.times.iter().filter(|it| it.0 % stride.max(&1) == 0);
        let at = |&(tick, time): &(u32, Time)| {
            let held = samples.partition_point(|it| it.0 <= tick).checked_sub(1);
            (time, held.map(|at| samples[at].1).unwrap_or_default())
        };
        exact.map(at).collect()
    }
}

impl Series {
    fn add(&mut self, tick: u32, reading: Reading, stride: u32) {
        if self.samples.len() <= 1 {
            self.stride = stride;
        } else if stride > self.stride {
            self.stride = stride;
            let old = std::mem::take(&mut self.samples);
            old.into_iter().for_each(|(tick, it)| self.push(tick, it));
        }
        self.push(tick, reading);
    }

    /// Replaces the last sample if no exact tick lies between the two.
    fn push(&mut self, tick: u32, reading: Reading) {
        let stride = self.stride;
        match self.samples.back_mut() {
            Some(last) if last.1 == reading => {}
            Some(last) if last.0.div_ceil(stride) == tick.div_ceil(stride) => {
                *last = (tick, reading)
            }
            _ => {
                // Doubling would nearly double the memory of all.
                if self.samples.len() == self.samples.capacity() {
                    self.samples.reserve_exact(1 + self.samples.len() / 8);
                }
                self.samples.push_back((tick, reading));
            }
        }
    }

    fn forget_before(&mut self, first: u32) {
        while self.samples.get(1).is_some_and(|it| it.0 <= first) {
            self.samples.pop_front();
        }
        if self.samples.len() * 2 <= self.samples.capacity() {
            self.samples.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counting(entered: u64) -> Reading {
        Reading {
            entered,
            ..Reading::default()
        }
    }

    fn held(samples: &Samples<u64>) -> usize {
        samples
            .series
            .values()
            .map(|it| it.samples.capacity())
            .sum()
    }

    #[test]
    fn an_idle_resource_keeps_one_sample_and_an_unused_one_none() {
        let mut samples = Samples::default();
        for tick in 0..800 {
            samples.record(
                tick * INTERVAL,
                [(1, counting(tick.min(5))), (2, counting(0))].into(),
            );
        }
        assert_eq!(held(&samples), 1);
        let hour = Vec::from_iter((439..800).map(|tick| (tick * INTERVAL, counting(5))));
        assert_eq!(samples.read(&1), hour);
        samples.record(800 * INTERVAL, BTreeMap::new());
        assert_eq!(held(&samples), 0);
    }

    #[test]
    fn many_busy_resources_share_the_budget_and_keep_exact_readings() {
        let mut samples = Samples::default();
        for tick in 0..450 {
            let busy = if tick < 100 { 10 } else { 1000 };
            samples.record(
                tick,
                (0..busy).map(|key| (key, counting(tick * 7))).collect(),
            );
            assert!(held(&samples) <= SAMPLES_MAX);
        }
        let points = samples.read(&3);
        assert_eq!(points.len(), 180);
        assert!(points.iter().all(|(time, it)| it.entered == time * 7));
    }
}
