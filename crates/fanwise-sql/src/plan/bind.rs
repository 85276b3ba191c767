//! Resolves the names in an expression to slots.

use super::pattern::Captures;
use super::scope::{Scope, Shape, Source};
use super::{Graph, Planner, Slot};
use crate::error::{Result, Span};
use crate::eval::{Expr, Frame, Op};
use crate::limits::QUERY_BYTES;
use crate::ops::aggregate::Aggregate;
use crate::syntax::{self, Kind, Name};
use crate::value::{Text, Value};

pub(super) struct Binder<'a> {
    pub text: &'a str,
    pub graph: &'a mut Graph,
    pub scope: &'a Scope,
    /// Present in the clauses that may hold aggregates.
    pub grouped: Option<Grouped>,
    /// Empty outside MATCH_RECOGNIZE.
    pub captures: Captures,
}

#[derive(Default)]
pub(super) struct Grouped {
    pub first_slot: usize,
    pub aggregates: Vec<Aggregate>,
    /// The SELECT's columns, once HAVING may name them.
    pub aliases: Vec<(Text, Expr)>,
    /// How much of the query's text those names have stood for so far.
    pub aliased_bytes: usize,
}

impl Planner<'_> {
    pub fn binder<'a>(&'a mut self, scope: &'a Scope) -> Binder<'a> {
        Binder {
            text: self.text,
            graph: &mut self.graph,
            scope,
            grouped: None,
            captures: Captures::default(),
        }
    }
}

impl Binder<'_> {
    pub fn bind(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        match self.graph.is_first_release {
            true => self.resolve(expr).map(super::first_release::uncorrected),
            false => self.resolve(expr),
        }
    }

    fn resolve(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        match &expr.kind {
            Kind::Op(op) => {
                self.graph.uses_time |= *op == Op::Timestamp;
                if let (Op::Field(name), [record]) = (op, &expr.args[..])
                    && self.scope.picks_event(record)
                {
                    self.graph.expected.mention(None, &name.0, expr.span);
                }
                Ok(Expr {
                    op: op.clone(),
                    args: self.bind_all(&expr.args)?,
                    span: expr.span,
                })
            }
            Kind::Path(path) => self.path(path, expr.span),
            Kind::Call(call) => self.call(call, expr),
            Kind::WindowId | Kind::Window if self.grouped.is_none() => {
                expr.span.fail("System.Window() needs GROUP BY")
            }
            Kind::WindowId => Ok(Expr::leaf(Op::GroupSlot(0), expr.span)),
            Kind::Window => {
                let id = Expr::leaf(Op::GroupSlot(0), expr.span);
                Ok(record(vec![(Some("Id".into()), id)], expr.span))
            }
            Kind::Star => expr.span.fail("* cannot stand here"),
        }
    }

    pub fn bind_all<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e syntax::Expr>,
    ) -> Result<Vec<Expr>> {
        let mut bound = Vec::new();
        for expr in exprs {
            bound.push(self.bind(expr)?);
        }
        Ok(bound)
    }

    /// Binds an argument that may also be a whole event: `*`, `source.*` or a source's name.
    pub fn bind_record(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        match (
            &expr.kind,
            expr.args.first(),
            expr.word().and_then(|word| self.scope.source(word)),
        ) {
            (Kind::Star, None, _) => self.whole_event(expr.span),
            (Kind::Star, Some(record), _) => self.bind_record(record),
            (_, _, Some(source)) => self.whole(source, expr.span),
            _ => self.bind(expr),
        }
    }

    /// As [`Self::bind_record`], but a name is a field even if a source has it too.
    pub fn bind_value_or_star(&mut self, expr: &syntax::Expr) -> Result<Expr> {
        if matches!(expr.kind, Kind::Star) {
            self.bind_record(expr)
        } else {
            self.bind(expr)
        }
    }

    pub fn constant(&mut self, expr: &syntax::Expr) -> Result<Value> {
        let bound = self.bind(expr)?;
        match bound.any(&|op| matches!(op, Op::Slot(_) | Op::GroupSlot(_) | Op::Timestamp)) {
            true => expr.span.fail("this must be a constant"),
            false => bound.eval(Frame::new(0, &[])),
        }
    }

    pub fn whole_number(&mut self, expr: &syntax::Expr) -> Result<i64> {
        match self.constant(expr)? {
            Value::BigInt(number) => Ok(number),
            _ => expr.span.fail("this must be a whole number"),
        }
    }

    pub fn positive(&mut self, expr: &syntax::Expr) -> Result<usize> {
        let number = usize::try_from(self.whole_number(expr)?)
            .ok()
            .filter(|number| *number > 0);
        number.ok_or_else(|| expr.span.problem("this must be at least 1"))
    }

    fn path(&mut self, path: &[Name], span: Span) -> Result<Expr> {
        if let Some(captured) = self.captured_path(path, span)? {
            return Ok(captured);
        }
        let mention = self.graph.expected.mentions.len();
        let (head, fields) = match (path, self.scope.source(&path[0])) {
            ([_, column, fields @ ..], Some(source)) => {
                (self.column(source, column, span)?, fields)
            }
            _ => (
                self.aliased(&path[0])
                    .unwrap_or_else(|| self.unqualified(&path[0], span))?,
                &path[1..],
            ),
        };
        let (column, expected) = (
            &path[path.len() - fields.len() - 1],
            &mut self.graph.expected,
        );
        let mut names = fields.iter().map(|it| it.text.clone());
        if self.scope.has_column(column)
            && expected.mentions.len() == mention
            && let Some(field) = names.next()
            && expected.holds_events(&column.text)
        {
            expected.mention(None, &field, span);
        }
        if let Some(mentioned) = expected.mentions.get_mut(mention) {
            mentioned.path.extend(names);
        }
        Ok(nested(head, fields, span))
    }

    /// A copy of the column that HAVING names, if it names one.
    fn aliased(&mut self, name: &Name) -> Option<Result<Expr>> {
        let grouped = self.grouped.as_mut()?;
        let (_, column) = grouped.aliases.iter().find(|(alias, _)| name.is(alias))?;
        grouped.aliased_bytes += column.span.end - column.span.start;
        Some(match grouped.aliased_bytes <= QUERY_BYTES {
            true => Ok(column.clone()),
            false => name
                .span
                .fail("with its aliases written out, HAVING is longer than a query may be"),
        })
    }

    /// A column that some source is known to have wins over a field that an input might have.
    pub fn unqualified(&mut self, name: &Name, span: Span) -> Result<Expr> {
        let sources = &self.scope.sources;
        let mut candidates: Vec<_> = sources.iter().filter(|it| it.has_column(name)).collect();
        if candidates.is_empty() {
            candidates.extend(
                sources
                    .iter()
                    .filter(|source| !matches!(source.shape, Shape::Columns(_))),
            );
        }
        match (&candidates[..], self.scope.source(name)) {
            ([only], _) => self.column(only, name, span),
            (_, Some(source)) => self.whole(source, span),
            ([], None) => self.column(&sources[0], name, span),
            ([a, b, ..], None) => {
                let (a, b, text) = (&a.alias, &b.alias, &name.text);
                Err(name
                    .span
                    .problem(format!("{text} could belong to {a} or {b}"))
                    .help(format!("write {a}.{text} or {b}.{text}")))
            }
        }
    }

    fn column(&mut self, source: &Source, name: &Name, span: Span) -> Result<Expr> {
        match source.shape {
            Shape::Stream(input) => self.graph.expected.mention(Some(input), &name.text, span),
            Shape::Record => self.graph.expected.mention(None, &name.text, span),
            _ => {}
        }
        match &source.shape {
            Shape::Stream(_) | Shape::Reference(_) => {
                self.input_slot(source, Slot::Field(name.text.clone()), span)
            }
            Shape::Record => Ok(Expr::leaf(Op::Slot(source.offset), span).field(&name.text, span)),
            Shape::Columns(names) => match names.iter().position(|known| name.is(known)) {
                Some(slot) => Ok(Expr::leaf(Op::Slot(source.offset + slot), span)),
                None => Err(name
                    .span
                    .problem(format!("{} has no column {}", source.alias, name.text))
                    .help(format!(
                        "its columns are {}",
                        crate::error::shorten(&names.join(", "))
                    ))
                    .suggest(&name.text, names.iter().map(Text::as_str))),
            },
        }
    }

    pub fn input_slot(&mut self, source: &Source, slot: Slot, span: Span) -> Result<Expr> {
        let layout = match source.shape {
            Shape::Stream(input) => &mut self.graph.streams[input].layout,
            Shape::Reference(reference) if !slot.is_metadata() => {
                &mut self.graph.references[reference]
            }
            _ => {
                let help = "select the metadata in the step that reads the input";
                return Err(span
                    .problem(format!("{} is not a stream input", source.alias))
                    .help(help));
            }
        };
        Ok(Expr::leaf(
            Op::Slot(source.offset + layout.slot(slot, span)?),
            span,
        ))
    }

    /// What `source.*` stands for: named columns, or one record to spread.
    pub fn spread(&mut self, source: &Source, span: Span) -> Result<Vec<(Option<Text>, Expr)>> {
        self.graph.expected.has_other_stars |= matches!(source.shape, Shape::Reference(_));
        let slot = |slot: usize| Expr::leaf(Op::Slot(source.offset + slot), span);
        Ok(match &source.shape {
            Shape::Columns(names) => names
                .iter()
                .enumerate()
                .map(|(at, name)| (Some(name.clone()), slot(at)))
                .collect(),
            Shape::Record => vec![(None, slot(0))],
            _ => vec![(None, self.input_slot(source, Slot::Whole, span)?)],
        })
    }

    fn whole(&mut self, source: &Source, span: Span) -> Result<Expr> {
        Ok(record(self.spread(source, span)?, span))
    }

    pub fn whole_event(&mut self, span: Span) -> Result<Expr> {
        let mut parts = Vec::new();
        for source in &self.scope.sources {
            parts.push((None, self.whole(source, span)?));
        }
        Ok(record(parts, span))
    }
}

/// `record.a.b`, for the fields `a` and `b`.
pub(super) fn nested(record: Expr, fields: &[Name], span: Span) -> Expr {
    (fields.iter()).fold(record, |record, name| record.field(&name.text, span))
}

pub(super) fn record(parts: Vec<(Option<Text>, Expr)>, span: Span) -> Expr {
    let (names, args) = parts.into_iter().unzip();
    Expr {
        op: Op::Record(names),
        args,
        span,
    }
}
