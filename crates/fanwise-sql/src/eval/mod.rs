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
use std::{borrow::Cow, slice, sync::Arc};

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
    #[inline(always)]
    fn test(self, a: &Value, b: &Value) -> Computed<Option<bool>> {
        if a.is_null() || b.is_null() {
            return Ok(None);
        }
        let order = match (self, a, b) {
            (_, Value::BigInt(a), Value::BigInt(b)) => a.cmp(b),
            (Self::Equal, ..) => return Ok(Some(a.equals(b))),
            (Self::Unequal, ..) => return Ok(Some(!a.equals(b))),
            _ => a.order(b)?,
        };
        Ok(Some(match self {
            Self::Equal => order.is_eq(),
            Self::Unequal => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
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
        expr.eval_into(frame, slot)?;
    }
    Ok(())
}

/// The values of `exprs`, where they lie if that spares a copy, and else in `scratch`.
#[inline(always)]
pub(crate) fn eval_key<'a>(
    exprs: &'a [Expr],
    frame: Frame<'a>,
    scratch: &'a mut Vec<Value>,
) -> Result<&'a [Value]> {
    if let [only] = exprs
        && let Some(value) = only.existing(frame.values)
    {
        return Ok(slice::from_ref(value));
    }
    eval_all(exprs, frame, scratch)?;
    Ok(scratch)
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

    /// The value of a slot, of a literal or of a field in one, which takes no computing and cannot fail.
    #[inline(always)]
    pub fn existing<'a>(&'a self, row: &'a [Value]) -> Option<&'a Value> {
        if let Op::Slot(slot) = self.op {
            return Some(&row[slot]);
        }
        match &self.op {
            Op::Literal(value) => Some(value),
            Op::Field(name) => self.args[0].existing_field(&name.0, row),
            _ => None,
        }
    }

    #[inline(never)]
    fn existing_field<'a>(&'a self, name: &str, row: &'a [Value]) -> Option<&'a Value> {
        Some(self.existing(row)?.field(name))
    }

    /// The value, borrowed where it already exists.
    #[inline(always)]
    pub fn get<'a>(&'a self, frame: Frame<'a>) -> Result<Cow<'a, Value>> {
        match self.existing(frame.values) {
            Some(value) => Ok(Cow::Borrowed(value)),
            None => self.compute(frame),
        }
    }

    /// Gives `take` the value. Quicker than [`Expr::get`], since a value that exists is not wrapped and dropped.
    #[inline(always)]
    pub fn with<T>(&self, frame: Frame, take: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
        let computed;
        take(match self.existing(frame.values) {
            Some(value) => value,
            None => {
                computed = self.compute(frame)?;
                &computed
            }
        })
    }

    #[inline]
    pub fn eval(&self, frame: Frame) -> Result<Value> {
        self.get(frame).map(Cow::into_owned)
    }

    /// Overwrites `out` with the value, reusing its memory.
    #[inline(always)]
    fn eval_into(&self, frame: Frame, out: &mut Value) -> Result {
        match self.existing(frame.values) {
            Some(value) => out.clone_from(value),
            None => self.compute_into(frame, out)?,
        }
        Ok(())
    }

    #[inline(never)]
    fn compute_into(&self, frame: Frame, out: &mut Value) -> Result {
        match (&self.op, &self.args[..]) {
            (Op::Arithmetic(operator), [a, b])
                if let Some(Value::BigInt(a)) = a.existing(frame.values)
                    && let Some(Value::BigInt(b)) = b.existing(frame.values)
                    && let Some(result) = operator.of_integers(*a, *b) =>
            {
                out.set_integer(result)
            }
            (Op::Call(function), _) => self.with_arguments(frame, |args| {
                self.located(function.call(args)).map(|value| *out = value)
            })??,
            (Op::Record(names), _) => *out = self.record(names, frame, std::mem::take(out))?,
            _ => *out = self.compute(frame)?.into_owned(),
        }
        Ok(())
    }

    #[inline]
    pub fn holds(&self, frame: Frame) -> Result<bool> {
        Ok(self.test(frame)? == Some(true))
    }

    #[inline(always)]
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
            Op::Record(names) => Ok(self.record(names, frame, Value::Null)?),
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

    /// Reuses the memory of `old`, if that is a record which nothing else shares.
    fn record(&self, names: &[Option<Text>], frame: Frame, old: Value) -> Result<Value> {
        if let ([None], [arg]) = (names, &self.args[..]) {
            return Ok(match arg.eval(frame)? {
                whole @ Value::Record(_) => whole,
                _ => Record::default().into(),
            });
        }
        let mut shared = match old {
            Value::Record(old) if Arc::strong_count(&old) == 1 => old,
            _ => Arc::default(),
        };
        let record = Arc::make_mut(&mut shared);
        record.clear();
        for (name, arg) in names.iter().zip(&self.args) {
            match (name, arg.eval(frame)?) {
                (Some(name), value) => record.set(name, value),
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
        record.cut(record.names.len());
        Ok(Value::Record(shared))
    }

    /// The truth of a condition; none stands for unknown.
    fn test(&self, frame: Frame) -> Result<Option<bool>> {
        let arg = |index: usize| self.args[index].get(frame);
        match &self.op {
            Op::Compare(comparison) => self.args[0].with(frame, |a| {
                self.args[1].with(frame, |b| self.located(comparison.test(a, b)))
            }),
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
