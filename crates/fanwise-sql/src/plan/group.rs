//! Plans GROUP BY and its windows.

use super::bind::{Binder, Grouped};
use super::call::check_arguments;
use super::select::Columns;
use super::{Planner, scope::Scope};
use crate::error::Result;
use crate::eval::{Expr, Op};
use crate::limits::HOPS;
use crate::ops::Operator;
use crate::ops::session::Session;
use crate::ops::window::{Grid, Grouping, Hopping};
use crate::syntax::{self, Kind, Select};
use crate::value::{Value, same_name};

pub(super) const WINDOWS: [&str; 5] = [
    "TumblingWindow",
    "HoppingWindow",
    "SlidingWindow",
    "SessionWindow",
    "Windows",
];

/// The full name of a window, whose suffix is optional.
fn window_name(name: &str) -> Option<&'static str> {
    WINDOWS
        .into_iter()
        .find(|full| same_name(full, name) || same_name(full.trim_end_matches("Window"), name))
}

pub(super) fn is_window(name: &str) -> bool {
    window_name(name).is_some()
}

impl Planner<'_> {
    /// Adds the windows and HAVING. The columns that it gives read the windows' rows.
    pub fn group(&mut self, select: &Select, scope: &Scope) -> Result<(usize, Columns)> {
        let (windows, keys): (Vec<_>, Vec<_>) = select
            .group_by
            .iter()
            .partition(|key| key.call().is_some_and(|call| is_window(&call.name.text)));
        let span = select.group_by[0].span;
        self.require_substream_keys(keys.iter().copied(), "GROUP BY", span)?;
        let is_snapshot = windows.is_empty() && keys.iter().any(|key| is_timestamp(key));
        let keys: Vec<_> = keys
            .into_iter()
            .filter(|key| !matches!(key.kind, Kind::WindowId | Kind::Window))
            .collect();

        let mut binder = self.binder(scope);
        let bound_keys = binder.bind_all(keys.iter().copied())?;
        binder.grouped = Some(Grouped {
            first_slot: 1 + keys.len(),
            ..Grouped::default()
        });
        let mut columns = binder.columns(&select.items)?;
        if let Some(grouped) = &mut binder.grouped {
            let is_key = |name: &str| {
                keys.iter()
                    .any(|key| key.path().last().is_some_and(|last| last.is(name)))
            };
            let named = columns
                .iter()
                .filter_map(|(name, expr)| Some((name.clone()?, expr.clone())));
            grouped.aliases = named.filter(|(name, _)| !is_key(name)).collect();
        }
        let mut having = select
            .having
            .as_ref()
            .map(|having| binder.bind(having))
            .transpose()?;
        for expr in columns.iter_mut().map(|(_, expr)| expr).chain(&mut having) {
            regroup(expr, &bound_keys, binder.text)?;
        }
        let aggregates = binder.grouped.take().unwrap_or_default().aggregates;
        let grouping = Grouping {
            id: Value::Null,
            keys: bound_keys,
            aggregates,
        };

        let operators = match windows[..] {
            [] if is_snapshot => vec![snapshot(grouping)],
            [] => {
                return Err(span
                    .problem("GROUP BY needs a window")
                    .help("add one such as TumblingWindow(minute, 1)"));
            }
            [several] if several.calls("Windows") => binder.windows(several, &grouping)?,
            [window] => vec![binder.window(window, grouping)?],
            [_, second, ..] => {
                return Err(second
                    .span
                    .problem("GROUP BY has two windows")
                    .help("list them in Windows(...)"));
            }
        };
        let nodes = operators
            .into_iter()
            .map(|it| self.graph.then(scope.node, it, span));
        let nodes = nodes.collect::<Result<_>>()?;
        let mut node = self.graph.merge(nodes, span)?;
        if let Some(having) = having {
            node = self.graph.then(node, Operator::Filter(having), span)?;
        }
        Ok((node, columns))
    }
}

fn is_timestamp(expr: &syntax::Expr) -> bool {
    matches!(expr.kind, Kind::Op(Op::Timestamp))
}

/// A window for each distinct timestamp.
fn snapshot(grouping: Grouping) -> Operator {
    Operator::Tumbling(grouping, Grid { step: 1, offset: 0 })
}

/// Points an expression at the row that a window gives.
fn regroup(expr: &mut Expr, keys: &[Expr], query: &str) -> Result {
    match (keys.iter().position(|key| key == expr), &expr.op) {
        // The result's timestamp is the window's end, even when the event's is a key.
        (_, Op::Timestamp) => {}
        (Some(key), _) => *expr = Expr::leaf(Op::Slot(1 + key), expr.span),
        (_, Op::GroupSlot(slot)) => expr.op = Op::Slot(*slot),
        (_, Op::Slot(_)) => {
            let text = crate::error::shorten(expr.span.of(query));
            let problem = expr.span.problem(format!(
                "{text} is neither in GROUP BY nor inside an aggregate"
            ));
            return Err(problem.help(
                "add it to GROUP BY, or aggregate it with a function such as MAX or TopOne",
            ));
        }
        _ => {
            return expr
                .args
                .iter_mut()
                .try_for_each(|arg| regroup(arg, keys, query));
        }
    }
    Ok(())
}

impl Binder<'_> {
    fn windows(&mut self, list: &syntax::Expr, grouping: &Grouping) -> Result<Vec<Operator>> {
        check_arguments(list, 1, usize::MAX)?;
        let each = list.args.iter().map(|entry| {
            let mut grouping = grouping.clone();
            match &entry.args[..] {
                [id, window] if entry.calls("Window") => {
                    grouping.id = self.constant(id)?;
                    self.window(window, grouping)
                }
                _ => self.window(entry, grouping),
            }
        });
        each.collect()
    }

    fn window(&mut self, expr: &syntax::Expr, grouping: Grouping) -> Result<Operator> {
        let name = expr.call().and_then(|call| window_name(&call.name.text));
        let over = expr.call().and_then(|call| call.over.as_ref());
        let only_partitions = |over: &syntax::Over| {
            over.order.is_empty() && over.limit.is_none() && over.when.is_none()
        };
        if over.is_some_and(|over| name != Some("SessionWindow") || !only_partitions(over)) {
            return expr
                .span
                .fail("only SessionWindow takes OVER, with PARTITION BY alone");
        }
        match name {
            None if is_timestamp(expr) => Ok(snapshot(grouping)),
            Some("TumblingWindow") => {
                let [step, offset] = self.lengths(
                    expr,
                    ["Duration", "Offset"],
                    "TumblingWindow(unit, size [, offset])",
                )?;
                Ok(Operator::Tumbling(grouping, Grid { step, offset }))
            }
            Some("HoppingWindow") => {
                let form = "HoppingWindow(unit, size, hop [, offset])";
                let [size, step, offset] =
                    self.lengths(expr, ["Duration", "Hop", "Offset"], form)?;
                if size / step > HOPS {
                    return Err(expr
                        .span
                        .problem(format!("each event would fall in more than {HOPS} windows"))
                        .help("use a longer hop"));
                }
                let grid = Grid { step, offset };
                Ok(Operator::Hopping(grouping, Hopping { size, grid }))
            }
            Some("SlidingWindow") => {
                let [size] = self.lengths(expr, ["Duration"], "SlidingWindow(unit, size)")?;
                Ok(Operator::Sliding(grouping, size))
            }
            Some("SessionWindow") => {
                let [timeout, max] = self.lengths(
                    expr,
                    ["Timeout", "MaxDuration"],
                    "SessionWindow(unit, timeout, max)",
                )?;
                let partition = self.bind_all(over.iter().flat_map(|over| &over.partition))?;
                let session = Session {
                    timeout,
                    max,
                    partition,
                };
                Ok(Operator::Session(grouping, session))
            }
            _ => expr
                .span
                .fail("expected a window such as TumblingWindow(minute, 1)"),
        }
    }

    /// A window's lengths, each given as a number of the leading unit or as `Name(unit, n)`.
    fn lengths<const N: usize>(
        &mut self,
        expr: &syntax::Expr,
        names: [&str; N],
        form: &str,
    ) -> Result<[i64; N]> {
        let misuse = || {
            expr.span
                .problem("these arguments do not fit the window")
                .help(format!("write {form}"))
        };
        let leading_unit = expr.args.first().filter(|first| first.call().is_none());
        let given = &expr.args[usize::from(leading_unit.is_some())..];
        if given.len() > N || names[given.len()..].iter().any(|name| *name != "Offset") {
            return Err(misuse());
        }
        let mut lengths = [0; N];
        for ((arg, name), length) in given.iter().zip(names).zip(&mut lengths) {
            let (unit, count) = match (&arg.args[..], leading_unit) {
                ([unit, count], _)
                    if arg.calls(name) || name != "Offset" && arg.calls("Duration") =>
                {
                    (unit, count)
                }
                (_, Some(unit)) => (unit, arg),
                _ => return Err(misuse()),
            };
            *length = if name == "Offset" {
                self.ticks(unit, count)?
            } else {
                self.length(unit, count)?
            };
        }
        Ok(lengths)
    }
}
