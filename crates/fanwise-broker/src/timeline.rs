//! Relates the broker's own time to the time of day.
//!
//! The broker keeps *steady time*, which never goes back and ignores steps of the system clock. Leases, delays,
//! deduplication and the order of logs rest on it. What callers see is the *time of day*: steady time plus an offset.
//! A step of the system clock changes only the offset, and only for later stamps, so it ends and expires nothing.
//!
//! A start cannot tell a long stop from a clock that is ahead, so a long stop does not count toward retention.

use fanwise_model::{Entry, Millis, Setback, Time};

use crate::Broker;

/// Each change of the offset is stored as a mark with this prefix, followed by its steady time.
const STEP: &str = "clock/step/";
/// Likewise the end of each long time in which the server was not running. The value is the length of all such stops so far.
const STOP: &str = "clock/stop/";

/// Beyond this many steps or stops, the oldest are merged.
const RECORDS_MAX: usize = 1024;

/// A stop up to this long counts toward retention.
const SHORT_STOP: Millis = 60_000;

/// A stop adds at most this to steady time. It outlasts every lease and delay.
const STOP_MAX: Millis = 86_400_000;

/// The past steps of the system clock and the long stops of one store.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// From each steady time on, the offset of the time of day. In order.
    steps: Vec<(Time, i64)>,
    /// From each steady time on, how much steady time has passed in long stops. In order.
    stops: Vec<(Time, Millis)>,
}

fn value_at<T: Copy + Default>(changes: &[(Time, T)], time: Time) -> T {
    let passed = changes.partition_point(|(at, _)| *at <= time);
    changes[..passed].last().map_or(T::default(), |it| it.1)
}

fn shift(time: Time, offset: i64) -> Time {
    time.saturating_add_signed(offset)
}

impl Timeline {
    /// How far the time of day is ahead of steady time now.
    pub fn offset(&self) -> i64 {
        self.steps.last().map_or(0, |(_, offset)| *offset)
    }

    /// What the system clock said at a steady time.
    pub fn time_of_day(&self, steady: Time) -> Time {
        shift(steady, value_at(&self.steps, steady))
    }

    /// The first steady time from `since` on at which the time of day was `time` or later.
    pub fn first_at(&self, time: Time, since: Time) -> Time {
        let within = |(start, end, offset): (Time, Time, i64)| {
            Some(shift(time, offset.saturating_neg()).max(start).max(since)).filter(|it| *it < end)
        };
        self.spans().find_map(within).unwrap_or(Time::MAX)
    }

    /// The last steady time at which the time of day was `time` or earlier.
    pub(crate) fn last_at(&self, time: Time) -> Time {
        let within = |(start, end, offset): (Time, Time, i64)| {
            let steady = shift(time, offset.saturating_neg());
            Some(steady.min(end.saturating_sub(1))).filter(|it| *it >= start)
        };
        self.spans().filter_map(within).last().unwrap_or(0)
    }

    /// Whether a steady time means the same moment on both.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        self.steps == other.steps
    }

    /// The steady time that `other` has for the moment of this one's. Later times never give earlier ones.
    pub(crate) fn convert(&self, steady: Time, other: &Self) -> Time {
        match self.setbacks().chain(other.setbacks()).next() {
            None => other.first_at(self.time_of_day(steady), 0),
            // A time of day may then mean two moments, so only the times since the last step come out exactly.
            Some(_) => shift(steady, self.offset().saturating_sub(other.offset())),
        }
    }

    /// The start, end and offset of each stretch of steady time between two steps.
    fn spans(&self) -> impl Iterator<Item = (Time, Time, i64)> {
        let starts = [(0, 0)].into_iter().chain(self.steps.iter().copied());
        let ends = self.steps.iter().map(|(at, _)| *at).chain([Time::MAX]);
        starts
            .zip(ends)
            .map(|((start, offset), end)| (start, end, offset))
    }

    /// The steps that went back, oldest first.
    pub fn setbacks(&self) -> impl Iterator<Item = Setback> {
        let setback = |((_, _, before), &(at, after))| {
            (after < before).then(|| Setback {
                era: at,
                from: shift(at, before),
                to: shift(at, after),
            })
        };
        self.spans().zip(&self.steps).filter_map(setback)
    }

    /// When something that is kept for `retention` from `since` expires. Both times are steady.
    pub fn expiry(&self, since: Time, retention: Millis) -> Time {
        let stopped = self.stopped().saturating_sub(value_at(&self.stops, since));
        since.saturating_add(retention).saturating_add(stopped)
    }

    fn stopped(&self) -> Millis {
        self.stops.last().map_or(0, |(_, total)| *total)
    }

    /// Turns an entry's steady times into times of day.
    pub(crate) fn show(&self, entry: &mut Entry) {
        let expires = self.expiry(entry.enqueued, entry.expires - entry.enqueued);
        let times = [&mut entry.first_received, &mut entry.hidden_until];
        for time in times.into_iter().flatten().chain([&mut entry.enqueued]) {
            *time = self.time_of_day(*time);
        }
        entry.expires = self.time_of_day(expires);
    }

    /// Whether a mark is a step or a stop.
    pub(crate) fn has_mark(name: &str) -> bool {
        name.starts_with(STEP) || name.starts_with(STOP)
    }

    /// Takes note of a stored mark, if it is a step or a stop. They come in order.
    pub(crate) fn restore(&mut self, mark: &str, value: u64) {
        let time = |prefix| mark.strip_prefix(prefix)?.parse::<Time>().ok();
        self.steps.extend(time(STEP).map(|at| (at, value as i64)));
        self.stops.extend(time(STOP).map(|at| (at, value)));
    }
}

/// Padded, so that the marks sort by time.
fn mark(prefix: &str, at: Time) -> String {
    format!("{prefix}{at:020}")
}

impl Broker {
    /// Converts between this broker's steady time and the time of day.
    pub fn timeline(&self) -> &Timeline {
        &self.out.timeline
    }

    /// Notes a step of the system clock. Nothing may have been stamped with `now` yet.
    pub fn step_clock(&mut self, now: Time, offset: i64) {
        let steps = &mut self.out.timeline.steps;
        steps.push((now, offset));
        if let Some((merged, _)) = (steps.len() > RECORDS_MAX).then(|| steps.remove(1)) {
            self.set_mark(&mark(STEP, merged), None);
        }
        self.set_mark(&mark(STEP, now), Some(offset as u64));
    }

    /// Notes that the store was last used at `last`, `gap` ago. Gives the steady time to go on from.
    pub(crate) fn note_stop(&mut self, last: Time, gap: Millis) -> Time {
        let now = last + gap.min(STOP_MAX);
        if gap > SHORT_STOP {
            let total = self.timeline().stopped().saturating_add(now - last);
            let stops = &mut self.out.timeline.stops;
            stops.push((now, total));
            if let Some((merged, _)) = (stops.len() > RECORDS_MAX).then(|| stops.remove(0)) {
                self.set_mark(&mark(STOP, merged), None);
            }
            self.set_mark(&mark(STOP, now), Some(total));
        }
        if gap > STOP_MAX {
            let offset = self.timeline().offset();
            self.step_clock(now, offset.saturating_add_unsigned(gap - STOP_MAX));
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_that_came_twice_or_never_is_found() {
        // Ahead by 1000 from 100 to 200.
        let timeline = Timeline {
            steps: vec![(100, 1000), (200, 0)],
            stops: Vec::new(),
        };
        let shown = [99, 100, 199, 200].map(|it| timeline.time_of_day(it));
        assert_eq!(shown, [99, 1100, 1199, 200]);
        let times = [50, 150, 250, 1150, 1250];
        assert_eq!(
            times.map(|it| timeline.first_at(it, 0)),
            [50, 100, 100, 150, 1250]
        );
        assert_eq!(
            times.map(|it| timeline.last_at(it)),
            [50, 99, 250, 1150, 1250]
        );
        assert_eq!(timeline.first_at(250, 200), 250);
        let setbacks: Vec<_> = timeline.setbacks().map(|it| (it.from, it.to)).collect();
        assert_eq!(setbacks, [(1200, 200)]);
    }

    #[test]
    fn merging_old_stops_never_shortens_retention() {
        let (mut broker, mut now) = (Broker::default(), 1000);
        for _ in 0..2 * RECORDS_MAX {
            now = broker.note_stop(now, 2 * STOP_MAX) + 1;
        }
        assert_eq!(broker.marks.len(), 2 * RECORDS_MAX);
        assert_eq!(broker.timeline().expiry(1000, 2 * RECORDS_MAX as u64), now);
    }
}
