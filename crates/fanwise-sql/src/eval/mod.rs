//! Expressions whose names are resolved to slots of a row, and their evaluation.

mod convert;
mod date;
mod function;
mod geometry;
mod geospatial;
mod like;
mod number;
mod regex;
mod text;

pub(crate) use convert::{Number, Type};
pub(crate) use date::DateFunction;
pub(crate) use function::Function;
pub(crate) use number::{Arithmetic, finite, fitting_decimal};
pub(crate) use regex::Regexes;

use crate::error::{Result, Span};
use crate::script::Script;
use crate::time::{Timestamp, Unit};
use crate::value::{Record, Text, Value};
use std::{borrow::Cow, sync::Arc};

/// A value, or why there is none.
pub(crate) type Computed<T = Value> = std::result::Result<T, String>;

/// A row on its way through the operators.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub time: i64,
    pub values: &'a [Value],
}

impl<'a> Frame<'a> {
    pub fn new(time: i64, values: &'a [Value]) -> Self {
        Frame { time, values }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub span: Span,
}

/// Two expressions are equal if they compute the same, wherever they are written.
impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.op == other.op && self.args == other.args
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    Literal(Value),
    Slot(usize),
    /// A slot of the row that a window gives. Only planning sees it.
    GroupSlot(usize),
    Field(Name),
    Timestamp,
    /// A record of the arguments: each under its name or, with none, spread.
    Record(Vec<Option<Text>>),
    Arithmetic(Arithmetic),
    Compare(Comparison),
    And,
    Or,
    Not,
    IsNull,
    Between,
    In,
    Like,
    /// Pairs of condition and result, then the default.
    Case,
    /// The subject, pairs of candidate and result, then the default.
    Switch,
    Coalesce,
    Cast(Type),
    TryCast(Type),
    Call(Function),
    Date(DateFunction, Unit),
    RegexMatch(Arc<Regexes>),
    Script(Arc<Script>),
}

/// A field's name, equal to itself in any case.
#[derive(Clone, Debug)]
pub(crate) struct Name(pub Text);

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        crate::value::same_name(&self.0, &other.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    fn test(self, a: &Value, b: &Value) -> Computed<Option<bool>> {
        if a.is_null() || b.is_null() {
            return Ok(None);
        }
        Ok(Some(match self {
            Self::Equal => a.equals(b),
            Self::Unequal => !a.equals(b),
            Self::Less => a.order(b)?.is_lt(),
            Self::AtMost => a.order(b)?.is_le(),
            Self::Greater => a.order(b)?.is_gt(),
            Self::AtLeast => a.order(b)?.is_ge(),
        }))
    }

    /// The comparison that holds with the operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            symmetric => symmetric,
        }
    }
}

/// Replaces the contents of `out` with the values of `exprs`.
#[inline]
pub(crate) fn eval_all(exprs: &[Expr], frame: Frame, out: &mut Vec<Value>) -> Result {
    if out.len() != exprs.len() {
        out.resize(exprs.len(), Value::Null);
    }
    for (expr, slot) in exprs.iter().zip(out) {
        match &expr.op {
            Op::Slot(at) => slot.clone_from(&frame.values[*at]),
            _ => match expr.get(frame)? {
                Cow::Borrowed(value) => slot.clone_from(value),
                Cow::Owned(value) => *slot = value,
            },
        }
    }
    Ok(())
}

/// Three-valued OR (`decisive` true) or AND (false), which stops at the first decisive operand.
fn connect(
    decisive: bool,
    operands: impl Iterator<Item = Result<Option<bool>>>,
) -> Result<Option<bool>> {
    let mut result = Some(!decisive);
    for operand in operands {
        match operand? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => result = None,
        }
    }
    Ok(result)
}

impl Expr {
    pub fn leaf(op: Op, span: Span) -> Expr {
        Expr {
            op,
            args: Vec::new(),
            span,
        }
    }

    pub fn field(self, name: &str, span: Span) -> Expr {
        Expr {
            op: Op::Field(Name(name.into())),
            args: vec![self],
            span,
        }
    }

    /// Whether `test` holds for this expression or any within it.
    pub fn any(&self, test: &impl Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.args.iter().any(|arg| arg.any(test))
    }

    /// The value, borrowed where it already exists.
    #[inline]
    pub fn get<'a>(&'a self, frame: Frame<'a>) -> Result<Cow<'a, Value>> {
        match &self.op {
            Op::Slot(slot) => Ok(Cow::Borrowed(&frame.values[*slot])),
            Op::Literal(value) => Ok(Cow::Borrowed(value)),
            _ => self.compute(frame),
        }
    }

    pub fn eval(&self, frame: Frame) -> Result<Value> {
        self.get(frame).map(Cow::into_owned)
    }

    pub fn holds(&self, frame: Frame) -> Result<bool> {
        Ok(self.test(frame)? == Some(true))
    }

    fn located<T>(&self, computed: Computed<T>) -> Result<T> {
        computed.map_err(|message| self.span.problem(message))
    }

    fn compute<'a>(&'a self, frame: Frame<'a>) -> Result<Cow<'a, Value>> {
        let arg = |index: usize| self.args[index].get(frame);
        let computed = match &self.op {
            Op::Slot(slot) | Op::GroupSlot(slot) => return Ok(Cow::Borrowed(&frame.values[*slot])),
            Op::Literal(value) => return Ok(Cow::Borrowed(value)),
            Op::Field(name) => match arg(0)? {
                Cow::Borrowed(record) => return Ok(Cow::Borrowed(record.field(&name.0))),
                Cow::Owned(record) => Ok(record.field(&name.0).clone()),
            },
            Op::Timestamp => Ok(Value::DateTime(Timestamp::from_ticks(frame.time))),
            Op::Record(names) => Ok(self.record(names, frame)?),
            Op::Arithmetic(operator) => operator.apply(&*arg(0)?, &*arg(1)?),
            Op::Case | Op::Switch => return self.chosen_branch(frame)?.get(frame),
            Op::Coalesce => {
                let mut values = self.args.iter().map(|arg| arg.get(frame));
                let first = values.find(|value| !matches!(value.as_deref(), Ok(Value::Null)));
                return first.unwrap_or(Ok(Cow::Owned(Value::Null)));
            }
            Op::Cast(target) => target.cast(&*arg(0)?),
            Op::TryCast(target) => Ok(target.cast(&*arg(0)?).unwrap_or_default()),
            Op::Call(function) => self.with_arguments(frame, |args| function.call(args))?,
            Op::Date(function, unit) => {
                self.with_arguments(frame, |args| function.call(*unit, args))?
            }
            Op::Script(script) => self.with_arguments(frame, |args| script.call(args))?,
            Op::RegexMatch(regexes) => regexes.position(&*arg(0)?, &*arg(1)?),
            Op::Compare(_)
            | Op::And
            | Op::Or
            | Op::Not
            | Op::IsNull
            | Op::Between
            | Op::In
            | Op::Like => Ok(self.test(frame)?.map_or(Value::Null, Value::Bit)),
        };
        self.located(computed).map(Cow::Owned)
    }

    /// Calls `function` with the arguments' values, kept on the stack unless there are many.
    fn with_arguments<T>(
        &self,
        frame: Frame,
        function: impl FnOnce(&[Cow<Value>]) -> T,
    ) -> Result<T> {
        let mut few = [const { Cow::Owned(Value::Null) }; 4];
        if self.args.len() > few.len() {
            let many: Result<Vec<_>> = self.args.iter().map(|arg| arg.get(frame)).collect();
            return Ok(function(&many?));
        }
        for (value, arg) in few.iter_mut().zip(&self.args) {
            *value = arg.get(frame)?;
        }
        Ok(function(&few[..self.args.len()]))
    }

    fn chosen_branch(&self, frame: Frame) -> Result<&Expr> {
        let subject = (self.op == Op::Switch)
            .then(|| self.args[0].get(frame))
            .transpose()?;
        for [when, then] in self.args[usize::from(subject.is_some())..].as_chunks().0 {
            let chosen = match &subject {
                Some(subject) => {
                    self.located(Comparison::Equal.test(subject, &*when.get(frame)?))?
                }
                None => when.test(frame)?,
            };
            if chosen == Some(true) {
                return Ok(then);
            }
        }
        Ok(&self.args[self.args.len() - 1])
    }

    fn record(&self, names: &[Option<Text>], frame: Frame) -> Result<Value> {
        let mut record = Record::default();
        for (name, arg) in names.iter().zip(&self.args) {
            match (name, arg.eval(frame)?) {
                (Some(name), value) => record.set(name, value),
                (None, whole @ Value::Record(_)) if names.len() == 1 => return Ok(whole),
                (None, Value::Record(spread)) => {
                    record.arrival = record.arrival.take().or_else(|| spread.arrival.clone());
                    let earlier = record.names.len();
                    record.names.reserve(spread.names.len() + names.len());
                    record.values.reserve(spread.names.len() + names.len());
                    if earlier == 0 {
                        record.names.extend_from_slice(&spread.names);
                        record.values.extend_from_slice(&spread.values);
                        continue;
                    }
                    for (name, value) in spread.fields() {
                        if !record.names[..earlier]
                            .iter()
                            .any(|known| crate::value::same_name(known, name))
                        {
                            record.names.push(name.into());
                            record.values.push(value.clone());
                        }
                    }
                }
                (None, _) => {}
            }
        }
        Ok(record.into())
    }

    /// The truth of a condition; none stands for unknown.
    fn test(&self, frame: Frame) -> Result<Option<bool>> {
        let arg = |index: usize| self.args[index].get(frame);
        match &self.op {
            Op::Compare(comparison) => self.located(comparison.test(&*arg(0)?, &*arg(1)?)),
            Op::And => connect(false, self.args.iter().map(|arg| arg.test(frame))),
            Op::Or => connect(true, self.args.iter().map(|arg| arg.test(frame))),
            Op::Not => Ok(self.args[0].test(frame)?.map(|truth| !truth)),
            Op::IsNull => Ok(Some(arg(0)?.is_null())),
            Op::Between => {
                let (subject, ends) =
                    (arg(0)?, [(Comparison::AtLeast, 1), (Comparison::AtMost, 2)]);
                connect(
                    false,
                    ends.iter().map(|(comparison, end)| {
                        self.located(comparison.test(&subject, &*arg(*end)?))
                    }),
                )
            }
            Op::In => {
                let subject = arg(0)?;
                connect(
                    true,
                    (1..self.args.len())
                        .map(|item| self.located(Comparison::Equal.test(&subject, &*arg(item)?))),
                )
            }
            Op::Like => match (&*arg(0)?, &*arg(1)?) {
                (Value::Null, _) | (_, Value::Null) => Ok(None),
                (text, pattern) => Ok(Some(like::matches(&text.as_text(), &pattern.as_text()))),
            },
            _ => match &*self.get(frame)? {
                Value::Null => Ok(None),
                value => self.located(value.as_bit()).map(Some),
            },
        }
    }
}
