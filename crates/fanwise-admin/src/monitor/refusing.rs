//! Turns the account's counts of refusals into periods of refusing, each with one log line at its start and one at its end.
//!
//! It samples the counts, so a refusal itself costs nothing here.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanwise_engine::account::{Account, Refusals};
use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::{info, warn};

use crate::api::Problem;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

/// A server at its limit takes some requests and refuses others, and that is one period.
const QUIET: Duration = Duration::from_secs(10);

/// By the reason's name.
#[derive(Debug, Default)]
pub struct Refusing(Mutex<BTreeMap<&'static str, Watch>>);

#[derive(Debug, Default)]
struct Watch {
    /// The reason's count at the last sample.
    count: u64,
    period: Option<Period>,
}

#[derive(Debug)]
struct Period {
    began: Timestamp,
    count_before: u64,
    last_rise: Instant,
}

#[derive(Debug, PartialEq, Eq)]
enum Event {
    Began,
    Ended { refusals: u64 },
}

impl Watch {
    fn sample(&mut self, count: u64, now: Instant) -> Option<Event> {
        let before = std::mem::replace(&mut self.count, count);
        match &mut self.period {
            None if count > before => {
                self.period = Some(Period {
                    began: Timestamp::now(),
                    count_before: before,
                    last_rise: now,
                });
                return Some(Event::Began);
            }
            Some(period) if count > before => period.last_rise = now,
            _ => {}
        }
        let ended = self.period.take_if(|it| now - it.last_rise >= QUIET)?;
        let refusals = count - ended.count_before;
        Some(Event::Ended { refusals })
    }
}

impl Refusing {
    /// Never returns.
    pub async fn watch(&self, account: &Account) {
        loop {
            self.sample(account);
            tokio::time::sleep(SAMPLE_INTERVAL).await;
        }
    }

    /// Logs what has begun or ended since the last sample, and gives what goes on.
    pub(crate) fn sample(&self, account: &Account) -> Vec<Problem> {
        let mut watches = self.0.lock();
        let problem = |Refusals {
                           reason,
                           count,
                           last_message,
                       }| {
            let (name, cure) = (reason.name(), reason.cure());
            let watch = watches.entry(name).or_default();
            match watch.sample(count, Instant::now()) {
                Some(Event::Began) => warn!(reason = name, "refusing work: {last_message}. {cure}"),
                Some(Event::Ended { refusals }) => {
                    info!(reason = name, refusals, "no longer refusing work");
                }
                None => {}
            }
            let Period {
                began,
                count_before,
                ..
            } = watch.period.as_ref()?;
            let count = count - count_before;
            let message =
                format_args!("Work is being refused ({count} since {began:.0}): {last_message}.");
            Some(Problem::new("refusing", message, cure).about(name))
        };
        account.refusals().into_iter().filter_map(problem).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_outlasts_short_gaps_and_counts_only_its_own_refusals() {
        let (mut watch, start) = (Watch::default(), Instant::now());
        let samples = [
            (0, 0),
            (1, 5),
            (9, 5),
            (10, 7),
            (19, 7),
            (20, 7),
            (40, 7),
            (41, 8),
            (51, 8),
        ];
        let events = samples.into_iter().filter_map(|(second, count)| {
            Some((
                second,
                watch.sample(count, start + Duration::from_secs(second))?,
            ))
        });
        assert_eq!(
            Vec::from_iter(events),
            [
                (1, Event::Began),
                (20, Event::Ended { refusals: 7 }),
                (41, Event::Began),
                (51, Event::Ended { refusals: 1 }),
            ]
        );
    }
}
