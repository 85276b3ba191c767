//! The two filter languages: SNS filter policies and OCI Queue filter expressions.
//!
//! A [`Filter`] is checked once, when it is made; matching cannot fail. A [`FilterSet`] finds which of many filters take a
//! message without trying each. `docs/filters.md` describes the languages.

mod candidate;
mod excerpt;
mod expression;
mod index;
mod json;
mod policy;
mod set;

use std::sync::Arc;

pub use candidate::{Attribute, Candidate};
pub use json::BODY_DEPTH_MAX;
pub use set::FilterSet;

use expression::Expression;
use index::Guard;
use policy::Policy;

/// The part of a message that a filter policy reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Scope {
    #[default]
    Attributes,
    Body,
}

/// Why a filter was refused. For a policy, it displays as the text SNS puts after `Invalid parameter: `.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(String);

/// A checked filter in either language. Clones share it.
#[derive(Clone, Debug)]
pub struct Filter(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    rule: Rule,
    guard: Guard,
}

#[derive(Debug)]
enum Rule {
    Everything,
    Policy(Policy),
    Expression(Expression),
}

impl Filter {
    /// Reads an SNS filter policy. Blank text and `{}` take every message.
    pub fn policy(json: &str, scope: Scope) -> Result<Filter, FilterError> {
        Ok(match policy::parse(json, scope)? {
            Some((policy, guard)) => Filter::new(guard, Rule::Policy(policy)),
            None => Filter::new(Guard::always(), Rule::Everything),
        })
    }

    /// Reads an OCI Queue filter expression. Blank text takes every message.
    pub fn expression(text: &str) -> Result<Filter, FilterError> {
        Ok(match expression::parse(text)? {
            Some(expression) => Filter::new(expression.guard(true), Rule::Expression(expression)),
            None => Filter::new(Guard::always(), Rule::Everything),
        })
    }

    fn new(guard: Guard, rule: Rule) -> Filter {
        Filter(Arc::new(Compiled { rule, guard }))
    }

    /// Whether the filter is blank, and so the same as having none.
    pub fn is_empty(&self) -> bool {
        matches!(self.0.rule, Rule::Everything)
    }

    pub fn matches(&self, message: &Candidate) -> bool {
        match &self.0.rule {
            Rule::Everything => true,
            Rule::Policy(policy) => policy.matches(message),
            Rule::Expression(expression) => expression.matches(message),
        }
    }

    /// One sentence on why the message does not match, or `None` if it does.
    pub fn explain(&self, message: &Candidate) -> Option<String> {
        let reasons = match &self.0.rule {
            Rule::Policy(policy) if !policy.matches(message) => policy.reasons(message),
            Rule::Expression(expression) if !expression.matches(message) => {
                expression.reasons(message, true)
            }
            _ => return None,
        };
        Some(sentence(reasons))
    }
}

/// Joins the first few distinct reasons, each of which starts with "the".
fn sentence(reasons: Vec<String>) -> String {
    const SHOWN: usize = 3;
    let mut distinct = Vec::new();
    for reason in reasons {
        if !distinct.contains(&reason) {
            distinct.push(reason);
        }
    }
    if distinct.len() > SHOWN {
        distinct.truncate(SHOWN);
        distinct.push("the other alternatives fail too".to_owned());
    }
    distinct.join("; ").replacen("the", "The", 1) + "."
}
