//! Reads a policy, within SNS's limits, into a list of *alternatives*: sets of keys, one of which a message must meet whole.

use serde_json::{Map, Value};

use super::{
    KEYS_MAX, Leaf, Policy, Requirement,
    parse_term::{OPERATORS, term},
    refusal,
    term::Term,
};
use crate::{FilterError, Scope, excerpt::excerpt, index::Guard};

const BYTES_MAX: usize = 256 * 1024;
const COMBINATIONS_MAX: usize = 150;
const WILDCARD_POINTS_MAX: usize = 100;

type Object = Map<String, Value>;

/// `None` is the empty policy.
pub(crate) fn parse(json: &str, scope: Scope) -> Result<Option<(Policy, Guard)>, FilterError> {
    if json.len() > BYTES_MAX {
        return Err(refusal("Filter policy can not be larger than 256 KB"));
    }
    if json.trim().is_empty() {
        return Ok(None);
    }
    let value = serde_json::from_str(json)
        .map_err(|error| refusal(format!("failed to parse JSON. {error}")))?;
    let Value::Object(object) = value else {
        return Err(refusal("Filter is not an object"));
    };
    if object.is_empty() {
        return Ok(None);
    }
    let mut reader = Reader {
        scope,
        leaves: Vec::new(),
        path: String::new(),
        nested: false,
    };
    let part = reader.object(&object, 1)?;
    if reader.nested && scope == Scope::Attributes {
        return Err(FilterError(
            "Filter policy scope MessageAttributes does not support nested filter policy"
                .to_owned(),
        ));
    }
    let points: usize = reader
        .leaves
        .iter()
        .map(|leaf| wildcard_points(&leaf.terms))
        .sum();
    if points > WILDCARD_POINTS_MAX {
        return Err(refusal(format!(
            "Filter policy is too complex: its wildcards score {points} points, and the limit is {WILDCARD_POINTS_MAX}"
        )));
    }
    Ok(Some((
        Policy {
            scope,
            leaves: reader.leaves,
            alternatives: part.alternatives,
        },
        part.guard,
    )))
}

/// A piece of a policy. Limits are checked as pieces are joined, so none grows large.
struct Part {
    alternatives: Vec<Vec<Requirement>>,
    combinations: usize,
    guard: Guard,
}

impl Part {
    fn keys(&self) -> usize {
        self.alternatives.iter().map(Vec::len).max().unwrap_or(0)
    }

    fn and(self, other: Part) -> Result<Part, FilterError> {
        if self.keys() + other.keys() > KEYS_MAX {
            return Err(refusal(format!(
                "Filter policy can not have more than {KEYS_MAX} keys"
            )));
        }
        let combinations = within_limit(self.combinations * other.combinations)?;
        let pairs = self
            .alternatives
            .iter()
            .flat_map(|a| other.alternatives.iter().map(move |b| [&a[..], b].concat()));
        Ok(Part {
            alternatives: pairs.collect(),
            combinations,
            guard: Guard::all([self.guard, other.guard]),
        })
    }

    fn or(mut self, other: Part) -> Result<Part, FilterError> {
        let combinations = within_limit(self.combinations + other.combinations)?;
        self.alternatives.extend(other.alternatives);
        Ok(Part {
            alternatives: self.alternatives,
            combinations,
            guard: Guard::any([self.guard, other.guard]),
        })
    }
}

fn within_limit(combinations: usize) -> Result<usize, FilterError> {
    if combinations > COMBINATIONS_MAX {
        Err(refusal("Filter policy is too complex"))
    } else {
        Ok(combinations)
    }
}

fn join(
    mut parts: impl Iterator<Item = Result<Part, FilterError>>,
    with: fn(Part, Part) -> Result<Part, FilterError>,
) -> Result<Part, FilterError> {
    let first = parts
        .next()
        .ok_or_else(|| refusal("Empty objects are not allowed"))??;
    parts.try_fold(first, |joined, part| with(joined, part?))
}

struct Reader {
    scope: Scope,
    leaves: Vec<Leaf>,
    path: String,
    nested: bool,
}

impl Reader {
    fn object(&mut self, object: &Object, depth: usize) -> Result<Part, FilterError> {
        self.nested |= depth > 1;
        join(
            object
                .iter()
                .map(|(key, value)| self.member(key, value, depth)),
            Part::and,
        )
    }

    fn member(&mut self, key: &str, value: &Value, depth: usize) -> Result<Part, FilterError> {
        if let Some(branches) = or_branches(key, value) {
            return join(
                branches
                    .into_iter()
                    .map(|branch| self.object(branch, depth)),
                Part::or,
            );
        }
        let parent = self.path.len();
        self.path.extend([".", key]);
        let part = match value {
            Value::Object(object) => self.object(object, depth + 1),
            Value::Array(terms) if terms.is_empty() => Err(refusal("Empty arrays are not allowed")),
            Value::Array(terms) => self.leaf(terms, excerpt(&value.to_string()), depth),
            _ => Err(refusal(format!(
                "\"{}\" must be an object or an array",
                excerpt(key)
            ))),
        };
        self.path.truncate(parent);
        part
    }

    fn leaf(&mut self, terms: &[Value], source: String, depth: usize) -> Result<Part, FilterError> {
        let combinations = within_limit(terms.len() * depth)?;
        let terms = terms.iter().map(term).collect::<Result<_, _>>()?;
        let leaf = Leaf {
            path: self.path.as_str().into(),
            terms,
            source,
        };
        let alternatives = leaf
            .requirements(self.leaves.len())
            .map(|requirement| vec![requirement])
            .collect();
        let guard = leaf.guard(self.scope);
        self.leaves.push(leaf);
        Ok(Part {
            alternatives,
            combinations,
            guard,
        })
    }
}

/// `$or` is an operator only over two or more objects that are not terms. Otherwise it is a key like any other.
fn or_branches<'v>(key: &str, value: &'v Value) -> Option<Vec<&'v Object>> {
    let items = value
        .as_array()
        .filter(|items| key == "$or" && items.len() >= 2)?;
    let is_branch = |object: &&Object| !object.keys().any(|key| OPERATORS.contains(&key.as_str()));
    items
        .iter()
        .map(|item| item.as_object().filter(is_branch))
        .collect()
}

/// A key with wildcards scores the sum of its patterns' points, times the number of patterns.
fn wildcard_points(terms: &[Term]) -> usize {
    let is_wildcard = |term: &Term| matches!(term, Term::Wildcard(_));
    let (mut points, mut patterns, mut has_wildcard) = (0, 0, false);
    for term in terms {
        match term {
            Term::Wildcard(pattern) => {
                points += pattern.points();
                has_wildcard = true;
            }
            Term::AnythingBut(excluded) => {
                points += 1;
                has_wildcard |= excluded.patterns.iter().any(is_wildcard);
            }
            _ => continue,
        }
        patterns += 1;
    }
    if has_wildcard { points * patterns } else { 0 }
}
