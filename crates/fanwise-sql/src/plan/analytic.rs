//! Plans analytic calls. Each becomes an operator right after the source that it reads, before any WHERE.

use super::anomaly::{CHANGE_POINT, SPIKE_AND_DIP};
use super::bind::Binder;
use super::call::{check_arguments, unknown};
use super::{Planner, scope::Scope};
use crate::error::Result;
use crate::eval::{Expr, Op};
use crate::ops::Operator;
use crate::ops::analytic::{Analytic, Function, Lag};
use crate::syntax::{self, Call, Link, Over, Select};
use crate::value::Value;

pub(super) const NAMES: [&str; 5] = ["LAG", "LAST", "ISFIRST", SPIKE_AND_DIP, CHANGE_POINT];

pub(super) fn is_analytic(expr: &syntax::Expr) -> bool {
    let has_limit = expr
        .call()
        .and_then(|call| call.over.as_ref())
        .is_some_and(|over| over.limit.is_some());
    has_limit || NAMES.iter().any(|name| expr.calls(name))
}

/// An analytic call with the first and last source that it names. Source 0 is FROM's; source n is the n-th link's.
pub(super) struct Pending<'a> {
    pub call: &'a syntax::Expr,
    pub first_source: usize,
    pub last_source: usize,
}

/// The SELECT's analytic calls, inner ones first.
pub(super) fn find(select: &Select) -> Vec<Pending<'_>> {
    let in_links = select.links.iter().filter_map(|link| match link {
        Link::Join { on: expr, .. } | Link::Apply { call: expr, .. } => Some(expr),
        Link::Match(_) => None,
    });
    let roots = select.items.iter().map(|item| &item.expr).chain(in_links);
    let mut calls = Vec::new();
    for root in roots
        .chain(&select.filter)
        .chain(&select.group_by)
        .chain(&select.having)
    {
        root.walk(&mut |expr| calls.extend(is_analytic(expr).then_some(expr)));
    }
    let source_of = |expr: &syntax::Expr| {
        let [head, rest @ ..] = expr.path() else {
            return None;
        };
        let is_element = ["ArrayIndex", "ArrayValue", "PropertyName", "PropertyValue"]
            .iter()
            .any(|name| head.is(name));
        let names = |link: &Link| {
            !rest.is_empty() && head.is(&link.alias().text)
                || is_element && matches!(link, Link::Apply { .. })
        };
        let link = select.links.iter().position(names);
        link.map(|link| link + 1)
            .or((!rest.is_empty()).then_some(0))
    };
    let pending = calls.into_iter().map(|call| {
        let mut sources = Vec::new();
        call.walk(&mut |expr| sources.extend(source_of(expr)));
        sources.sort_unstable();
        Pending {
            call,
            first_source: *sources.first().unwrap_or(&0),
            last_source: *sources.last().unwrap_or(&0),
        }
    });
    pending.collect()
}

impl Planner<'_> {
    /// Computes those of `calls` that the scope lacks.
    pub fn analytics<'a>(
        &mut self,
        scope: &mut Scope,
        calls: impl Iterator<Item = &'a Pending<'a>>,
    ) -> Result {
        for expr in calls.map(|pending| pending.call) {
            let text = expr.span.of(self.text);
            let Some(call) = expr
                .call()
                .filter(|_| scope.analytics.iter().all(|(known, _)| known != text))
            else {
                continue;
            };
            let no_clause = Over::default();
            let over = call.over.as_ref().unwrap_or(&no_clause);
            self.require_substream_keys(over.partition.iter(), "PARTITION BY", expr.span)?;
            let analytic = self.binder(scope).analytic(call, over, expr)?;
            let operator = Operator::Analytic(analytic);
            scope.node = self.graph.then(scope.node, operator, expr.span)?;
            scope.analytics.push((text.into(), scope.width));
            scope.width += 1;
        }
        Ok(())
    }
}

impl Binder<'_> {
    pub fn analytic_slot(&self, expr: &syntax::Expr) -> Result<Expr> {
        match self
            .scope
            .analytics
            .iter()
            .find(|(known, _)| known == expr.span.of(self.text))
        {
            Some((_, slot)) => Ok(Expr::leaf(Op::Slot(*slot), expr.span)),
            None => Err(expr
                .span
                .problem("an analytic function cannot be used here")
                .help("compute it in an earlier step")),
        }
    }

    fn analytic(&mut self, call: &Call, over: &Over, expr: &syntax::Expr) -> Result<Analytic> {
        let name = &call.name;
        if !NAMES.iter().any(|known| name.is(known)) && !super::aggregate::is_aggregate(call) {
            return Err(unknown(call));
        }
        if !over.order.is_empty() && NAMES.iter().any(|known| name.is(known)) {
            return expr
                .span
                .fail(format!("{} follows time, and takes no ORDER BY", name.text));
        }
        let (function, duration) = match (&over.limit, name.is("ISFIRST")) {
            (None, true) => {
                check_arguments(expr, 2, 2)?;
                (
                    Function::IsFirst,
                    self.length(&expr.args[0], &expr.args[1])?,
                )
            }
            (Some(limit), true) => {
                return limit
                    .span
                    .fail("ISFIRST takes its duration as arguments: ISFIRST(minute, 10)");
            }
            (None, false) => {
                let help = "add OVER (LIMIT DURATION(hour, 1))";
                return Err(expr
                    .span
                    .problem(format!("{} must say how far it looks back", name.text))
                    .help(help));
            }
            (Some(limit), false) if name.is("LAG") || name.is("LAST") => {
                (self.lag(expr, name.is("LAST"))?, self.duration(limit)?)
            }
            (Some(limit), false) if name.is(SPIKE_AND_DIP) || name.is(CHANGE_POINT) => {
                (self.anomaly(expr)?, self.duration(limit)?)
            }
            (Some(limit), false) => (
                Function::Running(self.aggregate(call, expr)?),
                self.duration(limit)?,
            ),
        };
        let when = over.when.as_ref().map(|when| self.bind(when)).transpose()?;
        Ok(Analytic {
            function,
            duration,
            when,
            partition: self.bind_all(&over.partition)?,
        })
    }

    fn lag(&mut self, expr: &syntax::Expr, counts_current: bool) -> Result<Function> {
        let default_at = if counts_current { 1 } else { 2 };
        check_arguments(expr, 1, default_at + 1)?;
        let offset = expr
            .args
            .get(1)
            .filter(|_| !counts_current)
            .map_or(Ok(1), |offset| self.positive(offset))?;
        let null = Expr::leaf(Op::Literal(Value::Null), expr.span);
        let default = expr
            .args
            .get(default_at)
            .map_or(Ok(null), |default| self.bind(default))?;
        Ok(Function::Lag(Lag {
            value: self.bind_value_or_star(&expr.args[0])?,
            default,
            offset,
            counts_current,
        }))
    }
}
