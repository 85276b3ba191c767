//! LAG, LAST, ISFIRST, running aggregates and anomaly detection. Each appends its value to the row, and looks back over
//! (t - duration, t].

use super::aggregate::Aggregate;
use super::anomaly::Detector;
use super::{Emit, moving::Moving, partitions::Partitions, start_row};
use crate::error::Result;
use crate::eval::{Expr, Frame, eval_all};
use crate::time::round_up;
use crate::value::Value;
use serde::{Deserialize, Serialize};
use std::{collections::VecDeque, slice};

#[derive(Debug)]
pub(crate) struct Analytic {
    pub function: Function,
    pub partition: Vec<Expr>,
    pub when: Option<Expr>,
    pub duration: i64,
}

#[derive(Debug)]
pub(crate) enum Function {
    Lag(Lag),
    IsFirst,
    Running(Aggregate),
    /// Judges this value.
    Anomaly(Expr, Detector),
}

#[derive(Debug)]
pub(crate) struct Lag {
    pub value: Expr,
    pub default: Expr,
    pub offset: usize,
    /// True for LAST.
    pub counts_current: bool,
}

/// Only the member for the operator's function is used.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AnalyticState {
    latest_values: Partitions<VecDeque<(i64, Value)>>,
    interval_ends: Partitions<Option<i64>>,
    running: Partitions<Moving>,
}

impl AnalyticState {
    pub fn expire(&mut self, now: i64, duration: i64) {
        self.latest_values.expire(now, duration);
        self.interval_ends.expire(now, duration);
        self.running.expire(now, duration);
    }
}

impl Analytic {
    pub fn push(
        &self,
        state: &mut AnalyticState,
        frame: Frame,
        scratch: &mut Vec<Value>,
        emit: Emit,
    ) -> Result {
        let now = frame.time;
        state.expire(now, self.duration);
        eval_all(&self.partition, frame, scratch)?;
        let qualifies = self
            .when
            .as_ref()
            .map_or(Ok(true), |when| when.holds(frame))?;
        let value = match &self.function {
            Function::Lag(lag) => self.lag(lag, state, scratch, frame, qualifies)?,
            Function::Anomaly(..) if !qualifies => Value::Null,
            Function::Anomaly(value, detector) => {
                self.anomaly(value, detector, state, scratch, frame)?
            }
            Function::IsFirst => {
                let end = round_up(now, self.duration);
                let is_first = qualifies
                    && state
                        .interval_ends
                        .touch(scratch, now, || None)
                        .replace(end)
                        != Some(end);
                Value::BigInt(is_first.into())
            }
            Function::Running(aggregate) => {
                let aggregates = slice::from_ref(aggregate);
                let moving = state
                    .running
                    .touch(scratch, now, || Moving::new(aggregates));
                moving.evict(aggregates, now);
                if qualifies {
                    moving.add(aggregates, frame, now + self.duration)?;
                }
                moving.results(aggregates, scratch)?;
                scratch.pop().unwrap_or_default()
            }
        };
        start_row(scratch, frame.values);
        scratch.push(value);
        emit.emit(Frame::new(now, scratch))
    }

    fn anomaly(
        &self,
        value: &Expr,
        detector: &Detector,
        state: &mut AnalyticState,
        key: &[Value],
        frame: Frame,
    ) -> Result<Value> {
        let newest = match &*value.get(frame)? {
            Value::Null => return Ok(Value::Null),
            number => number
                .as_float()
                .map_err(|message| value.span.problem(message))?,
        };
        let latest = state.latest_values.touch(key, frame.time, VecDeque::new);
        while latest.len() > detector.history_size
            || latest
                .front()
                .is_some_and(|(time, _)| *time <= frame.time - self.duration)
        {
            latest.pop_front();
        }
        latest.push_back((frame.time, Value::Float(newest)));
        let mut series: Vec<_> = latest
            .iter()
            .filter_map(|(_, value)| value.float())
            .collect();
        Ok(detector.judge(&mut series))
    }

    fn lag(
        &self,
        lag: &Lag,
        state: &mut AnalyticState,
        key: &[Value],
        frame: Frame,
        qualifies: bool,
    ) -> Result<Value> {
        let horizon = frame.time - self.duration;
        let wanted = |latest: &VecDeque<(i64, Value)>| {
            let oldest = latest
                .front()
                .filter(|(time, _)| latest.len() == lag.offset && *time > horizon);
            oldest.map(|(_, value)| value.clone())
        };
        let found = if !qualifies {
            state
                .latest_values
                .get(key)
                .and_then(|latest| wanted(latest))
        } else {
            let value = lag.value.eval(frame)?;
            let latest = state.latest_values.touch(key, frame.time, VecDeque::new);
            let found = if lag.counts_current {
                Some(value.clone())
            } else {
                wanted(latest)
            };
            latest.push_back((frame.time, value));
            while latest.len() > lag.offset || latest[0].0 <= horizon {
                latest.pop_front();
            }
            found
        };
        found.map_or_else(|| lag.default.eval(frame), Ok)
    }
}
