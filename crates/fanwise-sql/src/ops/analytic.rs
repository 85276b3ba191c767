//! LAG, LAST, ISFIRST, running aggregates and anomaly detection. Each appends its value to the row, and looks back over
//! (t - duration, t].

use super::aggregate::Aggregate;
use super::anomaly::Detector;
use super::{Emit, history::History, moving::Moving, partitions::Partitions, widen_row};
use crate::error::Result;
use crate::eval::{Expr, Frame, eval_key};
use crate::time::round_up;
use crate::value::Value;
use serde::{Deserialize, Serialize};
use std::slice;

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
    latest_values: Partitions<History>,
    interval_ends: Partitions<Option<i64>>,
    running: Partitions<Moving>,
}

impl AnalyticState {
    #[inline]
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
        let key = eval_key(&self.partition, frame, scratch)?;
        let qualifies = self
            .when
            .as_ref()
            .map_or(Ok(true), |when| when.holds(frame))?;
        let value = match &self.function {
            Function::Lag(lag) => self.lag(lag, state, key, frame, qualifies)?,
            Function::Anomaly(..) if !qualifies => Value::Null,
            Function::Anomaly(value, detector) => {
                self.anomaly(value, detector, state, key, frame)?
            }
            Function::IsFirst => {
                let end = round_up(now, self.duration);
                let is_first = qualifies
                    && state.interval_ends.touch(key, now, || None).replace(end) != Some(end);
                Value::BigInt(is_first.into())
            }
            Function::Running(aggregate) => {
                let aggregates = slice::from_ref(aggregate);
                let moving = state.running.touch(key, now, || Moving::new(aggregates));
                moving.evict(aggregates, now);
                if qualifies {
                    moving.add(aggregates, frame, now + self.duration)?;
                }
                moving.result(aggregate, 0)?
            }
        };
        widen_row(scratch, frame.values, 1)[0] = value;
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
        let latest = state.latest_values.touch(key, frame.time, History::default);
        latest.trim(frame.time - self.duration, detector.history_size);
        latest.push(frame.time, Value::Float(newest));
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
        let wanted = |latest: &History| {
            let oldest = latest
                .oldest()
                .filter(|(time, _)| latest.len() == lag.offset && *time > horizon);
            oldest.map(|(_, value)| value.clone())
        };
        let found = if !qualifies {
            state.latest_values.get(key).and_then(wanted)
        } else {
            let value = lag.value.eval(frame)?;
            let latest = state.latest_values.touch(key, frame.time, History::default);
            let found = if lag.counts_current {
                Some(value.clone())
            } else {
                wanted(latest)
            };
            latest.trim(horizon, lag.offset - 1);
            latest.push(frame.time, value);
            found
        };
        found.map_or_else(|| lag.default.eval(frame), Ok)
    }
}
