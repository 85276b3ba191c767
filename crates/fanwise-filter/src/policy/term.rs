//! One term of a policy's array, and the values it accepts.

use std::{
    net::IpAddr,
    ops::{Bound, RangeBounds},
};

use ipnet::IpNet;

use super::wildcard::Wildcard;
use crate::{
    index::{Field, Guard, Probe},
    json::Scalar,
};

/// The index looks a value up once for each length of prefix or suffix, so it is given only this much of one.
const AFFIX_BYTES_MAX: usize = 64;

#[derive(Debug)]
pub(super) enum Term {
    Null,
    Bool(bool),
    Number(f64),
    Text(String),
    Prefix(String),
    Suffix(String),
    /// Holds the text in lower case.
    IgnoreCase(String),
    Wildcard(Wildcard),
    Range(Bound<f64>, Bound<f64>),
    Cidr(IpNet),
    Exists(bool),
    AnythingBut(Excluded),
}

/// The values that `anything-but` rejects. Its list has no limit on length, so strings and numbers are sorted for searching.
#[derive(Debug, Default)]
pub(super) struct Excluded {
    texts: Vec<String>,
    numbers: Vec<f64>,
    null: bool,
    bools: [bool; 2],
    pub patterns: Vec<Term>,
}

impl Excluded {
    pub fn new(terms: Vec<Term>) -> Excluded {
        let mut excluded = Excluded::default();
        for term in terms {
            match term {
                Term::Null => excluded.null = true,
                Term::Bool(value) => excluded.bools[usize::from(value)] = true,
                Term::Number(number) => excluded.numbers.push(number),
                Term::Text(text) => excluded.texts.push(text),
                pattern => excluded.patterns.push(pattern),
            }
        }
        excluded.texts.sort_unstable();
        excluded.numbers.sort_unstable_by(f64::total_cmp);
        excluded
    }

    fn contains(&self, value: &Scalar) -> bool {
        match value {
            Scalar::Null => self.null,
            Scalar::Bool(value) => self.bools[usize::from(*value)],
            Scalar::Number(number) => {
                self.numbers
                    .get(self.numbers.partition_point(|n| n < number))
                    == Some(number)
            }
            Scalar::Text(text) => {
                self.texts
                    .binary_search_by(|listed| listed.as_str().cmp(text))
                    .is_ok()
                    || self.patterns.iter().any(|pattern| pattern.accepts(value))
            }
        }
    }
}

/// Lower case letter by letter, with both forms of sigma alike.
pub(crate) fn lowercase(text: &str) -> impl Iterator<Item = char> {
    text.chars()
        .flat_map(char::to_lowercase)
        .map(|letter| if letter == 'ς' { 'σ' } else { letter })
}

impl Term {
    pub fn accepts(&self, value: &Scalar) -> bool {
        match (self, value) {
            (Term::Null, Scalar::Null) => true,
            (Term::Bool(wanted), Scalar::Bool(value)) => wanted == value,
            (Term::Number(wanted), Scalar::Number(number)) => wanted == number,
            (Term::Range(low, high), Scalar::Number(number)) => (*low, *high).contains(number),
            (Term::Text(wanted), Scalar::Text(text)) => wanted == text,
            (Term::Prefix(prefix), Scalar::Text(text)) => text.starts_with(prefix),
            (Term::Suffix(suffix), Scalar::Text(text)) => text.ends_with(suffix),
            (Term::IgnoreCase(wanted), Scalar::Text(text)) => lowercase(text).eq(wanted.chars()),
            (Term::Wildcard(pattern), Scalar::Text(text)) => pattern.matches(text),
            (Term::Cidr(block), Scalar::Text(text)) => text
                .parse()
                .is_ok_and(|address: IpAddr| block.contains(&address)),
            (Term::Exists(true), Scalar::Text(text)) => !text.is_empty(),
            (Term::Exists(true), Scalar::Bool(_) | Scalar::Number(_)) => true,
            (Term::AnythingBut(excluded), _) => !excluded.contains(value),
            _ => false,
        }
    }

    pub fn guard(&self, field: &Field) -> Guard {
        let hit = |probe| Guard::hit(field.clone(), probe);
        let prefix =
            |text: &str| Probe::Prefix(text.as_bytes()[..text.len().min(AFFIX_BYTES_MAX)].into());
        let suffix = |text: &str| {
            Probe::Suffix(text.as_bytes()[text.len().saturating_sub(AFFIX_BYTES_MAX)..].into())
        };
        let limit = |bound: &Bound<f64>| match bound {
            Bound::Included(number) | Bound::Excluded(number) => Some(*number),
            Bound::Unbounded => None,
        };
        match self {
            Term::Bool(value) => hit(Probe::Bool(*value)),
            Term::Number(number) => hit(Probe::Number(*number)),
            Term::Text(text) => hit(Probe::Text(text.as_bytes().into())),
            Term::Prefix(text) => hit(prefix(text)),
            Term::Suffix(text) => hit(suffix(text)),
            Term::IgnoreCase(text) => hit(Probe::Lowercase(text.as_bytes().into())),
            Term::Wildcard(Wildcard { head, after_stars }) => hit(match after_stars.last() {
                Some(tail) if tail.len() > head.len() => suffix(tail),
                _ => prefix(head),
            }),
            Term::Range(low, high) => {
                let probes = [
                    limit(low).map(Probe::AtLeast),
                    limit(high).map(Probe::AtMost),
                ];
                Guard::all(probes.into_iter().flatten().map(hit))
            }
            Term::Exists(false) => Guard::veto(field.clone(), Probe::Present),
            Term::Null | Term::Cidr(_) | Term::Exists(true) | Term::AnythingBut(_) => {
                hit(Probe::Present)
            }
        }
    }
}
