//! A filter's guard: a condition, simple enough to index, that holds for every message the filter takes.
//!
//! A guard may hold for other messages too, so dropping a clause or veto is always safe. That is how its size is bounded.

use std::sync::Arc;

use crate::Scope;

pub(super) const CLAUSES_MAX: usize = 6;
const PRODUCT_ROWS_MAX: usize = 16;

#[derive(Clone, Debug)]
pub(crate) enum Field {
    /// A policy's key, with a dot before each segment.
    Path(Scope, Arc<str>),
    /// An attribute as an expression sees it.
    Name(Arc<str>),
}

/// Something that a field's value can be looked up by.
#[derive(Clone, Debug)]
pub(crate) enum Probe {
    Present,
    Text(Arc<[u8]>),
    Lowercase(Arc<[u8]>),
    Prefix(Arc<[u8]>),
    Suffix(Arc<[u8]>),
    Bool(bool),
    Number(f64),
    AtLeast(f64),
    AtMost(f64),
}

/// Holds when the message passes a probe of each clause, and none of the probes that are vetoes.
#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    pub clauses: Vec<Vec<(Field, Probe)>>,
    pub vetoes: Vec<(Field, Probe)>,
}

/// Holds when any of its rows does.
#[derive(Clone, Debug)]
pub(crate) struct Guard(pub(super) Vec<Row>);

impl Guard {
    pub fn always() -> Guard {
        Guard(vec![Row::default()])
    }

    pub fn hit(field: Field, probe: Probe) -> Guard {
        Guard(vec![Row {
            clauses: vec![vec![(field, probe)]],
            vetoes: Vec::new(),
        }])
    }

    /// The probe must be exact, since a message that passes it is never tried on the filter.
    pub fn veto(field: Field, probe: Probe) -> Guard {
        Guard(vec![Row {
            clauses: Vec::new(),
            vetoes: vec![(field, probe)],
        }])
    }

    pub fn any(guards: impl IntoIterator<Item = Guard>) -> Guard {
        let (mut rows, mut merged) = (Vec::new(), Vec::new());
        for mut row in guards.into_iter().flat_map(|guard| guard.0) {
            match (row.clauses.as_mut_slice(), row.vetoes.is_empty()) {
                ([], true) => return Guard::always(),
                ([clause], true) => merged.append(clause),
                _ => rows.push(row),
            }
        }
        if !merged.is_empty() {
            rows.push(Row {
                clauses: vec![merged],
                vetoes: Vec::new(),
            });
        }
        Guard(rows)
    }

    pub fn all(guards: impl IntoIterator<Item = Guard>) -> Guard {
        guards
            .into_iter()
            .reduce(Guard::and)
            .unwrap_or_else(Guard::always)
    }

    fn and(self, other: Guard) -> Guard {
        if self.0.len() * other.0.len() > PRODUCT_ROWS_MAX {
            return std::cmp::min_by_key(self, other, |guard| guard.0.len());
        }
        let both = |a: &Row, b: &Row| Row {
            clauses: a
                .clauses
                .iter()
                .chain(&b.clauses)
                .take(CLAUSES_MAX)
                .cloned()
                .collect(),
            vetoes: a.vetoes.iter().chain(&b.vetoes).cloned().collect(),
        };
        Guard(
            self.0
                .iter()
                .flat_map(|a| other.0.iter().map(move |b| both(a, b)))
                .collect(),
        )
    }
}
