//! Plans joins. One whose ON bounds the time joins two streams; any other looks up reference data.

use super::analytic::Pending;
use super::scope::{Relation, Scope, Shape};
use super::{Layout, Planner, position_or_push};
use crate::error::{Problem, Result, Span};
use crate::eval::{Comparison, Expr, Op};
use crate::ops::expand::Lookup;
use crate::ops::join::{Half, Join, TimeBound};
use crate::ops::{Operator, Side};
use crate::syntax::{self, Kind, Name, Source};
use crate::time::{BEGINNING, NEVER};
use std::ops::Range;

/// `DATEDIFF(unit, a, b)` between the joined source and an earlier one, compared with constants.
struct Limit<'a> {
    unit: &'a syntax::Expr,
    earlier_source: &'a Name,
    /// Whether the joined source comes first, so that the difference is negated.
    reversed: bool,
    comparisons: Vec<(Comparison, &'a syntax::Expr)>,
}

fn conjuncts<'a>(condition: &'a syntax::Expr, found: &mut Vec<&'a syntax::Expr>) {
    match condition.kind {
        Kind::Op(Op::And) => condition.args.iter().for_each(|arg| conjuncts(arg, found)),
        _ => found.push(condition),
    }
}

fn as_limit<'a>(condition: &'a syntax::Expr, left: &Scope, right: &Source) -> Option<Limit<'a>> {
    let (call, comparisons) = match (&condition.kind, &condition.args[..]) {
        (Kind::Op(Op::Between), [call, low, high]) => (
            call,
            vec![(Comparison::AtLeast, low), (Comparison::AtMost, high)],
        ),
        (Kind::Op(Op::Compare(comparison)), [call, end]) if call.calls("DATEDIFF") => {
            (call, vec![(*comparison, end)])
        }
        (Kind::Op(Op::Compare(comparison)), [end, call]) => {
            (call, vec![(comparison.mirrored(), end)])
        }
        _ => return None,
    };
    let [unit, a, b] = &call.args[..] else {
        return None;
    };
    let (a, b) = (a.word()?, b.word()?);
    let is_right = |name: &Name| {
        name.is(&right.alias.text) || name.is(&right.name.text) && left.source(name).is_none()
    };
    let (earlier_source, reversed) = if is_right(b) { (a, false) } else { (b, true) };
    let is_limit = call.calls("DATEDIFF")
        && is_right(a) != is_right(b)
        && comparisons[0].0 != Comparison::Unequal;
    (is_limit && left.source(earlier_source).is_some()).then_some(Limit {
        unit,
        earlier_source,
        reversed,
        comparisons,
    })
}

fn unbounded(span: Span, left: &Scope, right: &Source) -> Problem {
    let (a, b) = (&left.sources[0].alias, &right.alias.text);
    let problem =
        span.problem("a join of two streams must bound the time between them in both directions");
    problem.help(format!(
        "add AND DATEDIFF(second, {a}, {b}) BETWEEN 0 AND 60"
    ))
}

impl Planner<'_> {
    /// `analytics` are the calls that read only the joined source.
    pub fn join<'a>(
        &mut self,
        scope: &mut Scope,
        source: &Source,
        on: &syntax::Expr,
        outer: bool,
        analytics: impl Iterator<Item = &'a Pending<'a>>,
    ) -> Result {
        let (mut all, mut conditions, mut limits) = (Vec::new(), Vec::new(), Vec::new());
        conjuncts(on, &mut all);
        for condition in all {
            match as_limit(condition, scope, source) {
                Some(limit) => limits.push(limit),
                None => conditions.push(condition),
            }
        }
        let name = &source.name;
        let is_stream = source.subquery.is_some() || source.timestamp_by.is_some();
        if limits.is_empty()
            && !is_stream
            && self.step(name).is_none()
            && self.input(name).is_none()
        {
            return self.lookup(scope, source, &conditions, on.span, outer);
        }
        let (bounds, left_keep, right_keep) = self.time_bounds(scope, &limits)?;
        if left_keep == NEVER || right_keep == NEVER {
            return Err(unbounded(on.span, scope, source));
        }
        let mut right = self.stream_source(source)?;
        self.analytics(&mut right, analytics)?;
        let equalities = conditions
            .iter()
            .filter(|c| matches!(c.kind, Kind::Op(Op::Compare(Comparison::Equal))));
        for side in 0..2 {
            self.require_substream_keys(
                equalities.clone().map(|equality| &equality.args[side]),
                "an equality in ON",
                on.span,
            )?;
        }

        let (left_width, right_width) = (scope.width, right.width);
        let feeds = vec![(scope.node, Side::Left), (right.node, Side::Right)];
        let times = left_width + right_width;
        for earlier in &mut scope.sources {
            (earlier.time, earlier.lag) = (earlier.time.or(Some(times)), earlier.lag + left_keep);
        }
        (right.sources[0].time, right.sources[0].lag) = (Some(times + 1), right_keep);
        scope.append(right, &source.alias)?;
        (scope.width, scope.has_stream_join) = (times + 2, true);

        let on = self.conjunction(scope, &conditions, on.span)?;
        let (left_keys, right_keys) = equal_keys(&on, 0..left_width, left_width..times);
        let left = Half {
            keys: left_keys,
            width: left_width,
            keep: left_keep,
        };
        let right = Half {
            keys: right_keys,
            width: right_width,
            keep: right_keep,
        };
        let join = Operator::Join(Join {
            left,
            right,
            bounds,
            on,
            outer,
        });
        scope.node = self.graph.add(feeds, join, name.span)?;
        Ok(())
    }

    /// The bounds, and how long left and right rows must be kept: NEVER where a direction is open.
    fn time_bounds(
        &mut self,
        scope: &Scope,
        limits: &[Limit],
    ) -> Result<(Vec<TimeBound>, i64, i64)> {
        let (mut bounds, mut left_keep, mut right_keep) = (Vec::new(), NEVER, NEVER);
        for limit in limits {
            let (anchor, lag) = scope
                .source(limit.earlier_source)
                .map_or((None, 0), |source| (source.time, source.lag));
            let (mut least, mut most) = (BEGINNING, NEVER);
            for &(comparison, end) in &limit.comparisons {
                let end = self.binder(scope).ticks(limit.unit, end)?;
                let (comparison, end) = if limit.reversed {
                    (comparison.mirrored(), -end)
                } else {
                    (comparison, end)
                };
                match comparison {
                    Comparison::Less => most = end - 1,
                    Comparison::AtMost => most = end,
                    Comparison::Greater => least = end + 1,
                    Comparison::AtLeast => least = end,
                    Comparison::Equal | Comparison::Unequal => (least, most) = (end, end),
                }
            }
            left_keep = left_keep.min(most.max(0));
            right_keep = right_keep.min(lag.saturating_sub(least).max(0));
            bounds.push(TimeBound {
                anchor,
                least,
                most,
            });
        }
        Ok((bounds, left_keep, right_keep))
    }

    fn lookup(
        &mut self,
        scope: &mut Scope,
        source: &Source,
        conditions: &[&syntax::Expr],
        span: Span,
        outer: bool,
    ) -> Result {
        let new = Layout::new(&source.name.text, Vec::new());
        let is_same = |known: &Layout, _: &Layout| source.name.is(&known.name);
        let reference = position_or_push(&mut self.graph.references, new, is_same);
        let right = self.scope_of(
            source,
            Relation::new(scope.node, Shape::Reference(reference)),
        );
        let (left_width, right_width) = (scope.width, right.width);
        scope.append(right, &source.alias)?;
        let on = self.conjunction(scope, conditions, span)?;
        let (left_keys, right_keys) = equal_keys(&on, 0..left_width, left_width..scope.width);
        let table = self
            .graph
            .nodes
            .iter()
            .filter(|node| matches!(node.operator, Operator::Lookup(_)))
            .count();
        let lookup = Lookup {
            reference,
            table,
            left_keys,
            right_keys,
            right_width,
            on,
            outer,
        };
        scope.node = self
            .graph
            .then(scope.node, Operator::Lookup(lookup), span)?;
        Ok(())
    }

    fn conjunction(
        &mut self,
        scope: &Scope,
        conditions: &[&syntax::Expr],
        span: Span,
    ) -> Result<Expr> {
        let args = self.binder(scope).bind_all(conditions.iter().copied())?;
        Ok(Expr {
            op: Op::And,
            args,
            span,
        })
    }
}

/// The two halves of each equality that has one side's slots in each half. Each reads its own side's row.
fn equal_keys(on: &Expr, left: Range<usize>, right: Range<usize>) -> (Vec<Expr>, Vec<Expr>) {
    let reads_only = |expr: &Expr, slots: &Range<usize>| {
        expr.any(&|op| matches!(op, Op::Slot(_)))
            && !expr.any(&|op| {
                *op == Op::Timestamp || matches!(op, Op::Slot(slot) if !slots.contains(slot))
            })
    };
    let equalities = on
        .args
        .iter()
        .filter(|condition| condition.op == Op::Compare(Comparison::Equal));
    let both_ways = equalities.flat_map(|equality| {
        [
            (&equality.args[0], &equality.args[1]),
            (&equality.args[1], &equality.args[0]),
        ]
    });
    let keys = both_ways.filter(|(a, b)| reads_only(a, &left) && reads_only(b, &right));
    keys.map(|(a, b)| (a.clone(), shifted(b, right.start)))
        .unzip()
}

fn shifted(expr: &Expr, down_by: usize) -> Expr {
    let op = if let Op::Slot(slot) = expr.op {
        Op::Slot(slot - down_by)
    } else {
        expr.op.clone()
    };
    Expr {
        op,
        args: expr.args.iter().map(|arg| shifted(arg, down_by)).collect(),
        span: expr.span,
    }
}
