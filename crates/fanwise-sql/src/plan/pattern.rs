//! Plans MATCH_RECOGNIZE: the pattern becomes a position automaton, and each `Var.field` a capture.

use super::bind::{Binder, nested};
use super::call::check_arguments;
use super::scope::{Scope, Shape};
use super::{Planner, position_or_push};
use crate::error::{Result, Span};
use crate::eval::{Expr, Op};
use crate::limits::PATTERN_POSITIONS;
use crate::ops::Operator;
use crate::ops::pattern::{Capture, Matcher, Pick, Position, Variable};
use crate::syntax::{self, Call, Match, Name, Pattern};
use crate::value::{Text, same_name};

const PICKS: [(&str, Pick); 4] = [
    ("First", Pick::First),
    ("Last", Pick::Last),
    ("Min", Pick::Min),
    ("Max", Pick::Max),
];

#[derive(Default)]
pub(super) struct Captures {
    /// In order of first mention in the pattern.
    variables: Vec<Text>,
    /// The variable whose condition is being bound.
    defining: Option<usize>,
    list: Vec<Capture>,
}

impl Planner<'_> {
    pub fn match_recognize(&mut self, clause: &Match, scope: &Scope) -> Result<Scope> {
        self.require_substream_keys(clause.partition.iter(), "PARTITION BY", clause.span)?;
        let mut automaton = Automaton {
            positions: Vec::new(),
            variables: Vec::new(),
            span: clause.span,
        };
        let whole = automaton.build(&clause.pattern)?;
        let Automaton {
            mut positions,
            variables: names,
            ..
        } = automaton;
        whole
            .last
            .iter()
            .for_each(|&last| positions[last].accepts = true);

        let mut binder = self.binder(scope);
        let (duration, partition) = (
            binder.duration(&clause.limit)?,
            binder.bind_all(&clause.partition)?,
        );
        let mut variables: Vec<_> = names
            .iter()
            .map(|name| Variable {
                name: name.clone(),
                condition: None,
            })
            .collect();
        binder.captures.variables = names;
        for (name, condition) in &clause.defines {
            let Some(variable) = binder.captures.variable(name) else {
                let problem = name
                    .span
                    .problem(format!("{} is not in the PATTERN", name.text));
                return Err(
                    problem.suggest(&name.text, variables.iter().map(|it| it.name.as_str()))
                );
            };
            binder.captures.defining = Some(variable);
            let bound = binder.bind(condition)?;
            if variables[variable].condition.replace(bound).is_some() {
                return name.span.fail(format!("{} is defined twice", name.text));
            }
        }
        let tested = binder.captures.list.len();
        binder.captures.defining = None;
        let columns = binder.columns(&clause.measures)?;
        let (names, measures): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let names: Vec<_> = names
            .into_iter()
            .collect::<Option<_>>()
            .ok_or_else(|| clause.span.problem("MEASURES cannot have *"))?;

        let (first, captures, span) = (whole.first, binder.captures.list, clause.span);
        let matcher = Matcher {
            duration,
            partition,
            positions,
            first,
            variables,
            folds: captures[tested..].iter().map(Capture::pick).collect(),
            captures,
            tested,
            measures,
            span,
        };
        let node = self
            .graph
            .then(scope.node, Operator::Match(matcher), span)?;
        self.note_substream_aliases(&clause.measures);
        let width = names.len();
        Ok(Scope::new(
            node,
            &clause.alias.text,
            &clause.alias.text,
            Shape::Columns(names),
            width,
        ))
    }
}

impl Captures {
    fn variable(&self, name: &Name) -> Option<usize> {
        self.variables.iter().position(|known| name.is(known))
    }
}

impl Binder<'_> {
    /// A bare `Var.field`: the row under test in Var's own condition, and Var's last row elsewhere.
    pub fn captured_path(&mut self, path: &[Name], span: Span) -> Result<Option<Expr>> {
        let Some((variable, value)) = self.variable_field(path, span)? else {
            return Ok(None);
        };
        if self.captures.defining == Some(variable) {
            return Ok(Some(value));
        }
        let last = Capture::Value {
            variable,
            pick: Pick::Last,
            value,
        };
        Ok(Some(self.capture(last, span)))
    }

    pub fn captured_call(&mut self, call: &Call, expr: &syntax::Expr) -> Result<Option<Expr>> {
        if self.captures.variables.is_empty() {
            return Ok(None);
        }
        if call.name.is("Classifier") {
            check_arguments(expr, 0, 0)?;
            return Ok(Some(self.capture(Capture::Classifier, expr.span)));
        }
        let Some(&(name, pick)) = PICKS.iter().find(|(name, _)| call.name.is(name)) else {
            return Ok(None);
        };
        check_arguments(expr, 1, 1)?;
        match self.variable_field(expr.args[0].path(), expr.span)? {
            Some((variable, value)) => Ok(Some(self.capture(
                Capture::Value {
                    variable,
                    pick,
                    value,
                },
                expr.span,
            ))),
            None => expr.args[0].span.fail(format!(
                "{name} takes a pattern variable and a field, such as A.price"
            )),
        }
    }

    fn variable_field(&mut self, path: &[Name], span: Span) -> Result<Option<(usize, Expr)>> {
        let [head, column, fields @ ..] = path else {
            return Ok(None);
        };
        let Some(variable) = self.captures.variable(head) else {
            return Ok(None);
        };
        if self.captures.defining.is_some_and(|it| variable > it) {
            return head.span.fail(
                "a condition may use only its own variable and those before it in the PATTERN",
            );
        }
        let value = self.unqualified(column, span)?;
        Ok(Some((variable, nested(value, fields, span))))
    }

    fn capture(&mut self, capture: Capture, span: Span) -> Expr {
        let index = position_or_push(&mut self.captures.list, capture, Capture::eq);
        Expr::leaf(Op::Slot(self.scope.width + index), span)
    }
}

struct Automaton {
    positions: Vec<Position>,
    variables: Vec<Text>,
    span: Span,
}

/// A part of the pattern: the positions at which it can begin and end, and whether it can match no rows.
struct Part {
    first: Vec<usize>,
    last: Vec<usize>,
    optional: bool,
}

impl Automaton {
    fn build(&mut self, pattern: &Pattern) -> Result<Part> {
        let mut whole = Part {
            first: Vec::new(),
            last: Vec::new(),
            optional: !matches!(pattern, Pattern::Choice(_)),
        };
        match pattern {
            Pattern::Variable(name) => {
                return self.position(name.as_ref().map_or(".", |name| &name.text));
            }
            Pattern::Sequence(items) => {
                for item in items {
                    let part = self.build(item)?;
                    self.append(&mut whole, part);
                }
            }
            Pattern::Choice(choices) => {
                for choice in choices {
                    let part = self.build(choice)?;
                    whole.first.extend(part.first);
                    whole.last.extend(part.last);
                    whole.optional |= part.optional;
                }
            }
            Pattern::Repeat {
                pattern,
                least,
                most,
            } => {
                let copies = most.unwrap_or((*least).max(1));
                for copy in 1..=copies {
                    let mut part = self.build(pattern)?;
                    if most.is_none() && copy == copies {
                        self.link(&part.last, &part.first);
                    }
                    part.optional |= copy > *least;
                    self.append(&mut whole, part);
                }
            }
        }
        Ok(whole)
    }

    fn position(&mut self, name: &str) -> Result<Part> {
        let position = self.positions.len();
        if position == PATTERN_POSITIONS {
            return self.span.fail(format!(
                "written out, the pattern has more than {PATTERN_POSITIONS} variables"
            ));
        }
        let variable = position_or_push(&mut self.variables, name.into(), |a, b| same_name(a, b));
        self.positions.push(Position {
            variable,
            follow: Vec::new(),
            accepts: false,
        });
        Ok(Part {
            first: vec![position],
            last: vec![position],
            optional: false,
        })
    }

    fn link(&mut self, from: &[usize], to: &[usize]) {
        for &position in from {
            let follow = &mut self.positions[position].follow;
            follow.extend(to);
            follow.sort_unstable();
            follow.dedup();
        }
    }

    fn append(&mut self, whole: &mut Part, part: Part) {
        self.link(&whole.last, &part.first);
        if whole.optional {
            whole.first.extend(part.first);
        }
        if !part.optional {
            whole.last.clear();
        }
        whole.last.extend(part.last);
        whole.optional &= part.optional;
    }
}
