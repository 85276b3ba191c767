//! SNS filter policies. Each `$or` is multiplied out, so a policy is a list of *alternatives* of at most five keys each.

mod parse;
mod parse_term;
mod term;
mod walk;
mod wildcard;

use std::{fmt::Display, sync::Arc};

use crate::{
    Attribute, Candidate, FilterError, Scope,
    excerpt::quoted,
    index::{Field, Guard},
    json::{Member, Shape},
};
pub(crate) use parse::parse;
use term::Term;
pub(crate) use term::lowercase;

const KEYS_MAX: usize = 5;

fn refusal(reason: impl Display) -> FilterError {
    FilterError(format!("FilterPolicy: {reason}"))
}

#[derive(Debug)]
pub(crate) struct Policy {
    scope: Scope,
    leaves: Vec<Leaf>,
    /// A message matches if it meets every requirement of any one of these.
    alternatives: Vec<Vec<Requirement>>,
}

/// A key and its array of terms.
#[derive(Debug)]
struct Leaf {
    /// With a dot before each segment, so that nested and dotted keys are the same.
    path: Arc<str>,
    terms: Vec<Term>,
    /// The array as written, for explanations.
    source: String,
}

/// One way to satisfy a key: by a value that a term accepts, or by having no value.
#[derive(Clone, Copy, Debug)]
struct Requirement {
    leaf: usize,
    absent: bool,
}

impl Leaf {
    fn requirements(&self, position: usize) -> impl Iterator<Item = Requirement> {
        let offered = |absent: &bool| {
            self.terms
                .iter()
                .any(|term| matches!(term, Term::Exists(false)) == *absent)
        };
        [false, true]
            .into_iter()
            .filter(offered)
            .map(move |absent| Requirement {
                leaf: position,
                absent,
            })
    }

    fn guard(&self, scope: Scope) -> Guard {
        let field = Field::Path(scope, self.path.clone());
        Guard::any(self.terms.iter().map(|term| term.guard(&field)))
    }

    fn reason(&self, scope: Scope, members: &[Member], message: &Candidate) -> String {
        const SHOWN: usize = 3;
        const OBJECT: &str = "holds an object, and a policy matches only the leaves inside one";
        const EMPTY_ARRAY: &str = "is an empty array, which counts as missing";
        let (mut values, mut no_value) = (Vec::new(), None);
        walk::visit_at(members, &self.path, &mut |shape| match shape {
            Shape::Scalar(value) if values.len() < SHOWN => values.push(value.to_string()),
            Shape::Scalar(_) => values.resize(SHOWN + 1, "…".to_owned()),
            Shape::Object(_) => no_value = no_value.or(Some(OBJECT)),
            Shape::Array(_) => no_value = no_value.or(Some(EMPTY_ARRAY)),
        });
        let is_binary = |it: &Attribute| {
            scope == Scope::Attributes && it.name == &self.path[1..] && it.text().is_none()
        };
        if message.attributes.iter().any(is_binary) {
            no_value = no_value.or(Some("is Binary, which a policy ignores"));
        }
        let found = match values.as_slice() {
            [] => no_value.unwrap_or("is missing").to_owned(),
            [value] => format!("is {value}"),
            _ => format!("holds {}", values.join(", ")),
        };
        let noun = if scope == Scope::Body {
            "body field"
        } else {
            "attribute"
        };
        format!(
            "the {noun} {} {found}, but the policy wants {}",
            quoted(&self.path[1..]),
            self.source
        )
    }
}

impl Policy {
    pub fn matches(&self, message: &Candidate) -> bool {
        let meets_any = |members| {
            self.alternatives
                .iter()
                .any(|requirements| walk::meets(&self.leaves, requirements, members))
        };
        message.members(self.scope).is_some_and(meets_any)
    }

    /// Why each alternative fails, for a message that does not match.
    pub fn reasons(&self, message: &Candidate) -> Vec<String> {
        let Some(members) = message.members(self.scope) else {
            let reason = match self.scope {
                Scope::Attributes if !message.attributes.is_empty() => {
                    "the message has only Binary attributes, which a policy ignores"
                }
                Scope::Attributes => {
                    "the policy reads attributes, and the message has none that it can read"
                }
                Scope::Body => "the policy reads the body, which is not a JSON object",
            };
            return vec![reason.to_owned()];
        };
        let fails_alone = |&leaf: &usize| {
            !self.leaves[leaf]
                .requirements(leaf)
                .any(|requirement| walk::meets(&self.leaves, &[requirement], members))
        };
        let reason = |requirements: &Vec<Requirement>| match requirements
            .iter()
            .map(|requirement| requirement.leaf)
            .find(fails_alone)
        {
            Some(leaf) => self.leaves[leaf].reason(self.scope, members, message),
            None => {
                "the policy's keys each match, but not in the same element of an array".to_owned()
            }
        };
        self.alternatives.iter().map(reason).collect()
    }
}
