//! Aggregates, computed one value at a time.

use super::sum::{DecimalSum, Sum};
use crate::error::{Result, Span};
use crate::eval::{Computed, Expr, Frame, Number, finite};
use crate::key::{KeyMap, entry, total_order};
use crate::script::{Accumulator, Script};
use crate::time::Timestamp;
use crate::value::{Record, Value};
use serde::{Deserialize, Serialize};
use std::{cmp::Ordering, collections::VecDeque, slice, sync::Arc};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Kind {
    Count,
    CountDistinct,
    Sum,
    Average,
    /// MIN if `wanted` is less, else MAX. With `as_text`, strings are not read as the numbers or datetimes they spell.
    Extreme {
        wanted: Ordering,
        as_text: bool,
    },
    Variance {
        sample: bool,
        root: bool,
    },
    Percentile {
        fraction: f64,
        continuous: bool,
        descending: bool,
    },
    Collect,
    Script(Arc<Script>),
    /// CollectTop if `ranked`, else TopOne. `order` holds each key and whether it descends.
    Top {
        count: usize,
        ranked: bool,
        order: Vec<(Expr, bool)>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Aggregate {
    pub kind: Kind,
    pub value: Expr,
    pub span: Span,
}

/// What an aggregate keeps of the values so far. Saved states hold each variant's position, so new ones go last.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Partial {
    Count(i64),
    Sum(Sum),
    Best(Value),
    Moments(Moments),
    /// Sort keys and value, best first.
    Top(Vec<(Vec<Value>, Value)>),
    /// How often each value occurs.
    Distinct(Box<KeyMap<u64>>),
    List(VecDeque<Value>),
    DecimalSum(Box<DecimalSum>),
    Script(Box<Accumulator>),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Moments {
    count: f64,
    mean: f64,
    squared_deviations: f64,
}

impl Moments {
    /// Chan's update, which stays accurate when the mean dwarfs the spread.
    fn merge(&mut self, other: Moments) {
        if other.count == 0.0 {
            return;
        }
        let (count, gap) = (self.count + other.count, other.mean - self.mean);
        self.squared_deviations +=
            other.squared_deviations + gap * (self.count * other.count / count) * gap;
        self.mean += gap * (other.count / count);
        self.count = count;
    }
}

impl Partial {
    #[inline]
    fn add_number(&mut self, number: Number) {
        if let Number::Decimal(_) = number {
            self.allow_decimals();
        }
        let sum = match (self, number) {
            (Partial::DecimalSum(sum), Number::Decimal(decimal)) => return sum.add(decimal),
            (Partial::DecimalSum(sum), _) => &mut sum.others,
            (Partial::Sum(sum), _) => sum,
            _ => return,
        };
        match number {
            Number::Integer(integer) => sum.add_integer(integer),
            other => sum.add_float(other.float()),
        }
    }

    fn allow_decimals(&mut self) {
        if let Partial::Sum(sum) = self {
            *self = Partial::DecimalSum(Box::new(std::mem::take(sum).into()));
        }
    }

    /// Whether it holds every value. Such a partial gives values back exactly; the others are small and merge.
    pub fn keeps_values(&self) -> bool {
        matches!(self, Partial::Distinct(_) | Partial::List(_))
    }

    /// Takes out the oldest values, which are those of `oldest`.
    pub fn retract(&mut self, oldest: &Partial) {
        match (self, oldest) {
            (Partial::List(all), Partial::List(oldest)) => drop(all.drain(..oldest.len())),
            (Partial::Distinct(all), Partial::Distinct(oldest)) => {
                for (key, count) in oldest.iter() {
                    all[key] -= count;
                    if all[key] == 0 {
                        all.swap_remove(key);
                    }
                }
            }
            _ => {}
        }
    }
}

impl Aggregate {
    /// For a window that values leave one by one. A script's state can be neither merged nor taken apart, so there it
    /// keeps each value followed by its timestamp, and goes over them all for each result.
    pub fn empty_for_moving(&self) -> Partial {
        match self.kind {
            Kind::Script(_) => Partial::List(VecDeque::new()),
            _ => self.empty(),
        }
    }

    /// For a window whose values all leave at once.
    pub fn empty(&self) -> Partial {
        match self.kind {
            Kind::Script(_) => Partial::Script(Box::default()),
            Kind::Count => Partial::Count(0),
            Kind::CountDistinct => Partial::Distinct(Box::default()),
            Kind::Sum | Kind::Average => Partial::Sum(Sum::default()),
            Kind::Extreme { .. } => Partial::Best(Value::Null),
            Kind::Variance { .. } => Partial::Moments(Moments::default()),
            Kind::Percentile { .. } | Kind::Collect => Partial::List(VecDeque::new()),
            Kind::Top { .. } => Partial::Top(Vec::new()),
        }
    }

    /// Adds the row's value to each of `partials`.
    #[inline(always)]
    pub fn add<const N: usize>(&self, frame: Frame, mut partials: [&mut Partial; N]) -> Result {
        self.value.with(frame, |value| {
            if let Kind::Script(script) = &self.kind {
                let event = [
                    value.clone(),
                    Value::DateTime(Timestamp::from_ticks(frame.time)),
                ];
                return add_to_script(script, event, partials)
                    .map_err(|message| self.span.problem(message));
            }
            if value.is_null() {
                return Ok(());
            }
            for partial in &mut partials {
                match (&mut **partial, value) {
                    (Partial::Count(count), _) => *count += 1,
                    (Partial::Sum(sum), Value::BigInt(integer)) => sum.add_integer(*integer),
                    (Partial::Sum(sum), Value::Float(float)) => sum.add_float(*float),
                    (partial, _) => self.add_value(partial, value, frame)?,
                }
            }
            Ok(())
        })
    }

    #[inline(never)]
    fn add_value(&self, partial: &mut Partial, value: &Value, frame: Frame) -> Result {
        let number = || {
            value
                .as_number()
                .map_err(|message| self.span.problem(message))
        };
        let rankable = |value: &Value| {
            let checked = value.check_unambiguous();
            checked.map_err(|message| self.span.problem(message))
        };
        match partial {
            Partial::Count(_) | Partial::Script(_) => {
                unreachable!("these take their values in `add`")
            }
            Partial::Sum(_) | Partial::DecimalSum(_) => partial.add_number(number()?),
            Partial::Best(best) => {
                if !matches!(self.kind, Kind::Extreme { as_text: true, .. }) {
                    rankable(value)?;
                }
                self.keep_best(best, value);
            }
            Partial::Moments(moments) => {
                moments.merge(Moments {
                    count: 1.0,
                    mean: number()?.float(),
                    squared_deviations: 0.0,
                });
            }
            Partial::Top(top) => {
                let keys = self
                    .order()
                    .iter()
                    .map(|(key, _)| key.eval(frame))
                    .collect::<Result<Vec<_>>>()?;
                keys.iter().try_for_each(rankable)?;
                self.keep_top(top, keys, value);
            }
            Partial::Distinct(counts) => *entry(counts, slice::from_ref(value), || 0) += 1,
            Partial::List(values) => values.push_back(match self.kind {
                Kind::Percentile {
                    continuous: true, ..
                } => Value::Float(number()?.float()),
                Kind::Percentile { .. } => rankable(value).map(|()| value.clone())?,
                _ => value.clone(),
            }),
        }
        Ok(())
    }

    fn order(&self) -> &[(Expr, bool)] {
        match &self.kind {
            Kind::Top { order, .. } => order,
            _ => &[],
        }
    }

    fn keep_best(&self, best: &mut Value, later: &Value) {
        let Kind::Extreme { wanted, as_text } = self.kind else {
            return;
        };
        let order = || match as_text {
            true => total_order(later, best),
            false => later.rank(best),
        };
        if !later.is_null() && (best.is_null() || order() == wanted) {
            *best = later.clone();
        }
    }

    fn keep_top(&self, top: &mut Vec<(Vec<Value>, Value)>, keys: Vec<Value>, later: &Value) {
        let Kind::Top { count, order, .. } = &self.kind else {
            return;
        };
        let place = top.partition_point(|(kept, _)| {
            let pairs = kept.iter().zip(&keys).zip(order);
            let mut orders = pairs
                .map(|((a, b), (_, descending))| if *descending { b.rank(a) } else { a.rank(b) });
            orders.find(|order| order.is_ne()) != Some(Ordering::Greater)
        });
        if place < *count {
            top.truncate(count - 1);
            top.insert(place, (keys, later.clone()));
        }
    }

    /// Adds values that came after those of `earlier`. Leaves a partial that keeps its values alone.
    pub fn merge(&self, earlier: &mut Partial, later: &Partial) {
        match (earlier, later) {
            (Partial::Count(count), Partial::Count(more)) => *count += more,
            (Partial::Sum(sum), Partial::Sum(more)) => sum.merge(more),
            (Partial::DecimalSum(sum), Partial::Sum(more)) => sum.others.merge(more),
            (Partial::DecimalSum(sum), Partial::DecimalSum(more)) => sum.merge(more),
            (earlier @ Partial::Sum(_), Partial::DecimalSum(_)) => {
                earlier.allow_decimals();
                self.merge(earlier, later);
            }
            (Partial::Best(best), Partial::Best(other)) => self.keep_best(best, other),
            (Partial::Moments(moments), Partial::Moments(more)) => moments.merge(*more),
            (Partial::Top(top), Partial::Top(more)) => {
                more.iter()
                    .for_each(|(keys, value)| self.keep_top(top, keys.clone(), value));
            }
            _ => {}
        }
    }

    pub fn result(&self, partial: &Partial) -> Result<Value> {
        let result = match (partial, &self.kind) {
            (Partial::Count(count), _) => Ok(Value::BigInt(*count)),
            (Partial::Distinct(counts), _) => Ok(Value::BigInt(counts.len() as i64)),
            (Partial::Best(best), _) => Ok(best.clone()),
            (Partial::Sum(sum), kind) => sum.result(matches!(kind, Kind::Average)),
            (Partial::DecimalSum(sum), kind) => sum.result(matches!(kind, Kind::Average)),
            (Partial::Moments(moments), &Kind::Variance { sample, root })
                if moments.count > f64::from(sample) =>
            {
                let variance = moments.squared_deviations / (moments.count - f64::from(sample));
                finite(if root { variance.sqrt() } else { variance })
            }
            (Partial::Moments(_), _) => Ok(Value::Null),
            (Partial::Top(top), Kind::Top { ranked: true, .. }) if !top.is_empty() => {
                Ok(ranking(top))
            }
            (Partial::Top(top), _) => Ok(top
                .first()
                .map(|(_, value)| value.clone())
                .unwrap_or_default()),
            (Partial::List(values), _) if values.is_empty() => Ok(Value::Null),
            (Partial::List(events), Kind::Script(script)) => script.aggregate(None, events.iter()),
            (Partial::Script(accumulator), Kind::Script(script)) => accumulator.result(script),
            (Partial::Script(_), _) => unreachable!("a partial is made by its aggregate"),
            (
                Partial::List(values),
                &Kind::Percentile {
                    fraction,
                    continuous,
                    descending,
                },
            ) => match continuous {
                true => continuous_percentile(values, fraction, descending),
                false => Ok(discrete_percentile(values, fraction, descending)),
            },
            (Partial::List(values), _) => Ok(Vec::from(values.clone()).into()),
        };
        result.map_err(|message| self.span.problem(message))
    }
}

fn add_to_script<const N: usize>(
    script: &Script,
    event: [Value; 2],
    partials: [&mut Partial; N],
) -> Computed<()> {
    if let Some(Partial::List(_)) = partials.first() {
        // A bad value fails now, with its event, rather than in every result that covers it.
        script.try_event(&event)?;
    }
    for partial in partials {
        match partial {
            Partial::Script(accumulator) => accumulator.add(script, event.clone())?,
            Partial::List(events) => events.extend(event.clone()),
            _ => unreachable!("a partial is made by its aggregate"),
        }
    }
    Ok(())
}

fn ranking(top: &[(Vec<Value>, Value)]) -> Value {
    let ranked = top.iter().zip(1..).map(|((_, value), rank)| {
        Record::of([("rank", Value::BigInt(rank)), ("value", value.clone())]).into()
    });
    ranked.collect::<Vec<Value>>().into()
}

fn discrete_percentile(values: &VecDeque<Value>, fraction: f64, descending: bool) -> Value {
    let (mut indexed, count): (Vec<_>, _) = (values.iter().enumerate().collect(), values.len());
    // Not ceil(fraction * count): 0.07 * 100 is a little more than 7.
    let reached = (1..count)
        .find(|&rank| rank as f64 / count as f64 >= fraction)
        .unwrap_or(count);
    let order = |a: &(usize, &Value), b: &(usize, &Value)| {
        let by_value = if descending {
            b.1.rank(a.1)
        } else {
            a.1.rank(b.1)
        };
        by_value.then(a.0.cmp(&b.0))
    };
    indexed
        .select_nth_unstable_by(reached - 1, order)
        .1
        .1
        .clone()
}

/// The values were made floats when they were added.
fn continuous_percentile(values: &VecDeque<Value>, fraction: f64, descending: bool) -> Computed {
    let sign = if descending { -1.0 } else { 1.0 };
    let mut floats = Vec::with_capacity(values.len());
    floats.extend(
        values
            .iter()
            .map(|it| sign * it.float().unwrap_or_default()),
    );
    let place = fraction * (floats.len() - 1) as f64;
    let (_, below, after) = floats.select_nth_unstable_by(place.floor() as usize, f64::total_cmp);
    let above = after
        .iter()
        .copied()
        .reduce(f64::min)
        .filter(|_| place.fract() > 0.0);
    let (below, above) = (sign * *below, sign * above.unwrap_or(*below));
    finite(below + (above - below) * place.fract())
}
