//! Resolves calls of aggregates.

use super::bind::Binder;
use super::call::check_arguments;
use super::scope::Shape;
use crate::error::Result;
use crate::eval::{Expr, Op};
use crate::ops::aggregate::{Aggregate, Kind};
use crate::syntax::{self, Call};
use crate::value::Value;
use std::cmp::Ordering;

pub(super) const NAMES: [&str; 14] = [
    "COUNT",
    "SUM",
    "AVG",
    "MIN",
    "MAX",
    "STDEV",
    "STDEVP",
    "VAR",
    "VARP",
    "PERCENTILE_CONT",
    "PERCENTILE_DISC",
    "Collect",
    "TopOne",
    "CollectTop",
];

pub(super) fn is_aggregate(call: &Call) -> bool {
    call.aggregate_script().is_some() || NAMES.iter().any(|name| call.name.is(name))
}

impl Binder<'_> {
    /// The slot in which the window puts this aggregate.
    pub fn aggregate_slot(&mut self, call: &Call, expr: &syntax::Expr) -> Result<Expr> {
        // Taken, so that the arguments can hold no aggregate.
        let Some(mut grouped) = self.grouped.take() else {
            let help = "an aggregate stands in SELECT or HAVING, with a window such as GROUP BY TumblingWindow(minute, 1)";
            return Err(expr
                .span
                .problem(format!("{} cannot be used here", call.name.text))
                .help(help));
        };
        if call
            .over
            .as_ref()
            .is_some_and(|over| !over.partition.is_empty() || over.when.is_some())
        {
            return expr
                .span
                .fail("PARTITION BY and WHEN need LIMIT DURATION(unit, n)");
        }
        let aggregate = self.aggregate(call, expr)?;
        let is_same = |a: &Aggregate, b: &Aggregate| a.kind == b.kind && a.value == b.value;
        let slot = grouped.first_slot
            + super::position_or_push(&mut grouped.aggregates, aggregate, is_same);
        self.grouped = Some(grouped);
        Ok(Expr::leaf(Op::GroupSlot(slot), expr.span))
    }

    pub fn aggregate(&mut self, call: &Call, expr: &syntax::Expr) -> Result<Aggregate> {
        let (name, span) = (call.name.text.to_uppercase(), expr.span);
        let mut order = Vec::new();
        for (key, descending) in call.over.iter().flat_map(|over| &over.order) {
            order.push((self.bind(key)?, *descending));
        }
        let is_ordered = ["TOPONE", "COLLECTTOP", "PERCENTILE"]
            .iter()
            .any(|start| name.starts_with(start));
        if is_ordered == order.is_empty() {
            let verb = if is_ordered { "needs" } else { "takes no" };
            return span.fail(format!("{} {verb} OVER (ORDER BY ...)", call.name.text));
        }
        if call.distinct && name != "COUNT" {
            return span.fail("only COUNT takes DISTINCT");
        }
        let (kind, value) = match name.as_str() {
            "COLLECT" => (Kind::Collect, self.value_or_event(expr, 0)?),
            "TOPONE" | "COLLECTTOP" => {
                let ranked = name == "COLLECTTOP";
                let value = self.value_or_event(expr, usize::from(ranked))?;
                let count = match ranked {
                    true => self.positive(&expr.args[0])?,
                    false => 1,
                };
                (
                    Kind::Top {
                        count,
                        ranked,
                        order,
                    },
                    value,
                )
            }
            "PERCENTILE_CONT" | "PERCENTILE_DISC" => {
                self.percentile(expr, name.ends_with("CONT"), order)?
            }
            _ => match call.aggregate_script() {
                Some(script) => self.script_aggregate(script, expr)?,
                None => self.of_one_value(&name, call.distinct, expr)?,
            },
        };
        Ok(Aggregate { kind, value, span })
    }

    fn of_one_value(
        &mut self,
        name: &str,
        distinct: bool,
        expr: &syntax::Expr,
    ) -> Result<(Kind, Expr)> {
        let counts_rows = |arg: &syntax::Expr| matches!(arg.kind, syntax::Kind::Star);
        if name == "COUNT" && !distinct && expr.args.len() <= 1 && expr.args.iter().all(counts_rows)
        {
            return Ok((
                Kind::Count,
                Expr::leaf(Op::Literal(Value::Bit(true)), expr.span),
            ));
        }
        check_arguments(expr, 1, 1)?;
        let extreme = |wanted| Kind::Extreme {
            wanted,
            as_text: !self.graph.is_first_release && self.scope.is_cast_to_text(&expr.args[0]),
        };
        let kind = match name {
            "COUNT" => return self.count(&expr.args[0], distinct),
            "SUM" => Kind::Sum,
            "AVG" => Kind::Average,
            "MIN" => extreme(Ordering::Less),
            "MAX" => extreme(Ordering::Greater),
            _ => Kind::Variance {
                sample: !name.ends_with('P'),
                root: name.starts_with('S'),
            },
        };
        Ok((kind, self.bind(&expr.args[0])?))
    }

    /// A source's name counts its events.
    ///
    /// The name is still bound as a field, and the result never equals that of `COUNT(*)`. Saved states of such queries
    /// have a slot for that field and a partial for each of the two, and must go on fitting the plan.
    fn count(&mut self, arg: &syntax::Expr, distinct: bool) -> Result<(Kind, Expr)> {
        let kind = if distinct {
            Kind::CountDistinct
        } else {
            Kind::Count
        };
        let mentions = self.graph.expected.mentions.len();
        let (bound, span) = (self.bind(arg)?, arg.span);
        let source = arg
            .word()
            .filter(|word| !self.scope.has_column(word))
            .and_then(|word| self.scope.source(word));
        let Some(source) = source.filter(|_| !self.graph.is_first_release) else {
            return Ok((kind, bound));
        };
        self.graph.expected.mentions.truncate(mentions);
        let otherwise = match (&source.shape, &bound.op) {
            (Shape::Stream(input), &Op::Slot(slot)) if distinct => {
                self.graph.streams[*input].layout.event_if_missing =
                    slot.checked_sub(source.offset);
                return Ok((kind, bound));
            }
            _ if distinct => self.bind_record(arg)?,
            _ => Expr::leaf(Op::Literal(Value::Bit(true)), span),
        };
        let args = vec![bound, otherwise];
        Ok((
            kind,
            Expr {
                op: Op::Coalesce,
                args,
                span,
            },
        ))
    }

    /// The optional last argument at `index`; without it, the whole event.
    fn value_or_event(&mut self, expr: &syntax::Expr, index: usize) -> Result<Expr> {
        check_arguments(expr, index, index + 1)?;
        match expr.args.get(index) {
            Some(value) => self.bind_value_or_star(value),
            None => self.whole_event(expr.span),
        }
    }

    fn percentile(
        &mut self,
        expr: &syntax::Expr,
        continuous: bool,
        order: Vec<(Expr, bool)>,
    ) -> Result<(Kind, Expr)> {
        check_arguments(expr, 1, 1)?;
        let Ok([(value, descending)]) = <[_; 1]>::try_from(order) else {
            return expr
                .span
                .fail("a percentile is ordered by exactly one expression");
        };
        match self.constant(&expr.args[0])?.as_float() {
            Ok(fraction @ 0.0..=1.0) => Ok((
                Kind::Percentile {
                    fraction,
                    continuous,
                    descending,
                },
                value,
            )),
            _ => expr.args[0].span.fail("this must be a number from 0 to 1"),
        }
    }
}
