//! OCI Queue filter expressions: tests on attributes, joined by NOT, AND and OR.

mod decimal;
mod parse;

use std::{cmp::Ordering, sync::Arc};

use crate::{
    Attribute, Candidate,
    excerpt::quoted,
    index::{Field, Guard, Probe},
};
use decimal::Decimal;
pub(crate) use decimal::approximate;
pub(crate) use parse::parse;

#[derive(Debug)]
pub(crate) enum Expression {
    Test(Test),
    Not(Box<Expression>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
}

/// False for a missing attribute. `!=` is held as the negation of `=`.
#[derive(Debug)]
pub(crate) struct Test {
    key: Arc<str>,
    check: Check,
}

#[derive(Debug)]
enum Check {
    Present,
    Equals(String),
    Prefix(String),
    Suffix(String),
    Compare(Comparison, Decimal),
}

#[derive(Clone, Copy, Debug)]
enum Comparison {
    Equal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    fn allows(self, order: Ordering) -> bool {
        match self {
            Comparison::Equal => order.is_eq(),
            Comparison::Less => order.is_lt(),
            Comparison::AtMost => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::AtLeast => order.is_ge(),
        }
    }

    fn words(self) -> &'static str {
        match self {
            Comparison::Equal => "equal to",
            Comparison::Less => "below",
            Comparison::AtMost => "of at most",
            Comparison::Greater => "above",
            Comparison::AtLeast => "of at least",
        }
    }
}

impl Expression {
    pub fn matches(&self, message: &Candidate) -> bool {
        match self {
            Expression::Test(test) => test.values(message).any(|value| test.accepts(value)),
            Expression::Not(inner) => !inner.matches(message),
            Expression::All(parts) => parts.iter().all(|part| part.matches(message)),
            Expression::Any(parts) => parts.iter().any(|part| part.matches(message)),
        }
    }

    /// A condition for the index, which holds whenever the expression comes out as `wanted`.
    pub fn guard(&self, wanted: bool) -> Guard {
        match (self, wanted) {
            (Expression::Test(test), _) => test.guard(wanted),
            (Expression::Not(inner), _) => inner.guard(!wanted),
            (Expression::All(parts), true) | (Expression::Any(parts), false) => {
                Guard::all(parts.iter().map(|part| part.guard(wanted)))
            }
            (Expression::Any(parts), true) | (Expression::All(parts), false) => {
                Guard::any(parts.iter().map(|part| part.guard(wanted)))
            }
        }
    }

    /// The tests that keep the expression from coming out as `wanted`.
    pub fn reasons(&self, message: &Candidate, wanted: bool) -> Vec<String> {
        match self {
            _ if self.matches(message) == wanted => Vec::new(),
            Expression::Test(test) => vec![test.reason(message, wanted)],
            Expression::Not(inner) => inner.reasons(message, !wanted),
            Expression::All(parts) | Expression::Any(parts) => parts
                .iter()
                .flat_map(|part| part.reasons(message, wanted))
                .collect(),
        }
    }
}

impl Test {
    fn values<'m>(&self, message: &'m Candidate) -> impl Iterator<Item = &'m str> {
        let attributes: &'m [Attribute<'m>] = &message.attributes;
        attributes
            .iter()
            .filter(|attribute| attribute.name == &*self.key)
            .filter_map(Attribute::text)
    }

    fn accepts(&self, value: &str) -> bool {
        match &self.check {
            Check::Present => true,
            Check::Equals(text) => value == text,
            Check::Prefix(prefix) => value.starts_with(prefix),
            Check::Suffix(suffix) => value.ends_with(suffix),
            Check::Compare(comparison, number) => number
                .order_of(value)
                .is_some_and(|order| comparison.allows(order)),
        }
    }

    fn guard(&self, wanted: bool) -> Guard {
        let probe = match &self.check {
            Check::Present => Probe::Present,
            Check::Equals(text) => Probe::Text(text.as_bytes().into()),
            Check::Prefix(prefix) => Probe::Prefix(prefix.as_bytes().into()),
            Check::Suffix(suffix) => Probe::Suffix(suffix.as_bytes().into()),
            // The index rounds numbers, so a hit on one is not exact enough to rule a filter out.
            Check::Compare(..) if !wanted => return Guard::always(),
            Check::Compare(Comparison::Equal, number) => Probe::Number(number.nearest),
            Check::Compare(Comparison::Less | Comparison::AtMost, number) => {
                Probe::AtMost(number.nearest)
            }
            Check::Compare(Comparison::Greater | Comparison::AtLeast, number) => {
                Probe::AtLeast(number.nearest)
            }
        };
        let field = Field::Name(self.key.clone());
        if wanted {
            Guard::hit(field, probe)
        } else {
            Guard::veto(field, probe)
        }
    }

    fn reason(&self, message: &Candidate, wanted: bool) -> String {
        let found = self
            .values(message)
            .next()
            .map_or("missing".to_owned(), quoted);
        let described = match &self.check {
            Check::Present => "any value".to_owned(),
            Check::Equals(text) => quoted(text),
            Check::Prefix(prefix) => format!("a value that starts with {}", quoted(prefix)),
            Check::Suffix(suffix) => format!("a value that ends with {}", quoted(suffix)),
            Check::Compare(comparison, number) => {
                format!("a number {} {}", comparison.words(), number.text)
            }
        };
        let verb = if wanted { "wants" } else { "rules out" };
        format!(
            "the attribute {} is {found}, but the filter {verb} {described}",
            quoted(&self.key)
        )
    }
}
