//! Present rates, from the latest readings. Pure.

use std::collections::{BTreeMap, VecDeque};

use fanwise_model::{Millis, Time};

use super::Subject;
use super::samples::Reading;
use crate::api::Rates;

/// A shorter time would give a wild rate.
const SPAN_MIN: Millis = 3000;

/// The last two rounds of readings, newest first. They leave out what has had no message.
#[derive(Default)]
pub struct Latest(VecDeque<(Time, BTreeMap<Subject, Reading>)>);

impl Latest {
    pub fn record(&mut self, now: Time, readings: &BTreeMap<Subject, Reading>) {
        let used = readings.iter().filter(|(_, it)| it.entered + it.left > 0);
        let used = used.map(|(subject, it)| (subject.clone(), *it));
        self.0.truncate(1);
        self.0.push_front((now, used.collect()));
    }

    pub fn rates(&self, subject: &Subject, now: Time, reading: Reading) -> Rates {
        let round = self.0.iter().find(|(time, _)| time + SPAN_MIN <= now);
        round.map_or_else(Rates::default, |(time, readings)| {
            let before = readings.get(subject).copied().unwrap_or_default();
            let (rate_in, rate_out) = between((*time, before), (now, reading));
            Rates {
                rate_in: Some(rate_in),
                rate_out: Some(rate_out),
            }
        })
    }
}

/// The rates in and out. A counter falls when a shard of a cluster moves to another node.
pub fn between((began, before): (Time, Reading), (ended, after): (Time, Reading)) -> (f64, f64) {
    let seconds = ended.saturating_sub(began).max(1) as f64 / 1000.0;
    (
        after.entered.saturating_sub(before.entered) as f64 / seconds,
        after.left.saturating_sub(before.left) as f64 / seconds,
    )
}
