//! What a database says about a table: its columns, its keys, and how it treats an `INSERT`.
//!
//! The conditions here are SQL about a stored row, called `t`, and a row to write, called `r`.

use fanwise_sql::same_name;

use super::cell::{Cell, Kind};
use super::connection::Violation;

#[derive(Debug, Default)]
pub(super) struct Table {
    pub columns: Vec<Column>,
    pub keys: Vec<Key>,
    /// fanwise created it, and may alter it.
    pub is_ours: bool,
    pub is_view: bool,
    pub loads_in_bulk: bool,
    /// A trigger or rule may change a row or send it elsewhere, so only an `INSERT` shows whether it lands.
    pub intercepts_rows: bool,
    /// A statement's count of rows may lack some that did land.
    pub miscounts_rows: bool,
    /// A statement of several rows would not do what they do one by one.
    pub takes_rows_singly: bool,
    /// Why it could lose committed rows, or keep those of a transaction that failed.
    pub risk: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Column {
    pub name: String,
    pub type_name: String,
    pub kind: Kind,
    /// For an array, the kind of its elements.
    pub element: Option<Kind>,
    /// The most characters. Databases cut the blanks beyond that without an error.
    pub length: Option<usize>,
    /// The digits after a decimal's point.
    pub scale: Option<usize>,
    /// The members of a MySQL `ENUM` or `SET`.
    pub labels: Option<Vec<String>>,
    pub has_default: bool,
    pub is_identity: bool,
    pub is_computed: bool,
    /// What it is computed by, if the catalog says.
    pub expression: String,
    /// The database would store another value for a null.
    pub replaces_null: bool,
    /// True once its values are known to rule out another type.
    pub keeps_type: bool,
    /// What goes before and after a parameter, to give it its type in `r`.
    pub parameter: (String, String),
    /// The type of an array of its values, if the database can take a whole column of `r` as one parameter.
    pub array_type: Option<String>,
    /// Holds if a key would take the two values as equal. An index can serve it.
    pub matches: String,
    /// Holds if storing `r`'s value would give `t`'s, with text compared byte for byte.
    pub equals: String,
    /// Holds if the column's character set lacks a character of `r`'s value, where the database would not say so.
    pub loses_characters: Option<String>,
}

/// The name in `r` of the table's column at this position.
pub(super) fn given(at: usize) -> String {
    format!("r.c{at}")
}

/// A unique key, or a PostgreSQL exclusion constraint.
#[derive(Clone, Debug, Default)]
pub(super) struct Key {
    /// Every column that it depends on.
    pub columns: Vec<usize>,
    /// For each column that is itself a part of it, the condition under which two rows collide there.
    pub matches: Vec<(usize, String)>,
    pub is_primary: bool,
    /// Two rows that agree in `matches` always collide: it has no expression, and covers every row.
    pub is_plain: bool,
    /// A violation is of this key if its subject has all of these.
    pub mentions: Vec<String>,
    /// Those may as well be about a table to which a trigger writes.
    pub is_named_ambiguously: bool,
}

/// One column or expression of a key, as a catalog lists it.
#[derive(Default)]
pub(super) struct KeyPart {
    /// The parts of a key come together, and each has the key's mentions.
    pub mentions: Vec<String>,
    pub is_primary: bool,
    pub is_plain: bool,
    /// Empty for an expression.
    pub column: String,
    pub expression: String,
    /// Quoted. Empty if it is the column's own.
    pub collation: String,
}

impl Table {
    /// Finds a column in any letter case. `guess` is where it probably is.
    pub fn position(&self, name: &str, guess: usize) -> Option<usize> {
        if self.columns.get(guess).is_some_and(|it| it.name == name) {
            return Some(guess);
        }
        let exact = self.columns.iter().position(|it| it.name == name);
        exact.or_else(|| self.columns.iter().position(|it| same_name(&it.name, name)))
    }

    /// Adds keys. One of a view's table is left out if the view lacks one of its columns, since no row can give it.
    pub fn add_keys(&mut self, parts: &[KeyPart]) {
        let keys = parts.chunk_by(|one, other| one.mentions == other.mentions);
        let keys: Vec<_> = keys.filter_map(|parts| self.key_of(parts)).collect();
        self.keys.extend(keys);
    }

    fn key_of(&self, parts: &[KeyPart]) -> Option<Key> {
        let mut key = Key {
            mentions: parts.first()?.mentions.clone(),
            is_primary: parts[0].is_primary,
            is_plain: parts.iter().all(|it| it.is_plain),
            ..Key::default()
        };
        for part in parts {
            let at = match &*part.column {
                "" => None,
                name => Some(self.position(name, 0)?),
            };
            let expression = at.map_or(&part.expression, |at| &self.columns[at].expression);
            // MariaDB adds this column to each key of a versioned table. It is the same in all current rows.
            if expression == "ROW END" {
                continue;
            }
            let Some(at) = at.filter(|_| expression.is_empty()) else {
                let is_used = |at: &usize| has_word(expression, &self.columns[*at].name);
                key.columns.extend((0..self.columns.len()).filter(is_used));
                key.is_plain = false;
                continue;
            };
            let matches = match (&self.columns[at].matches, &*part.collation) {
                (matches, "") => matches.clone(),
                (matches, collation) => format!("{matches} COLLATE {collation}"),
            };
            key.columns.push(at);
            key.matches.push((at, matches));
        }
        Some(key)
    }

    pub fn names(&self, key: &Key) -> String {
        let names = key.columns.iter().map(|at| &*self.columns[*at].name);
        names.collect::<Vec<_>>().join(", ")
    }
}

impl Key {
    pub fn is_given_by(&self, row: &[Cell]) -> bool {
        self.columns.iter().all(|at| row[*at].is_given())
    }

    pub fn is_named_by(&self, violation: &Violation) -> bool {
        let is_there = |it: &String| violation.subject.contains(it);
        !self.mentions.is_empty() && self.mentions.iter().all(is_there)
    }
}

/// Whether SQL text has this name, quoted or not.
pub(super) fn has_word(sql: &str, name: &str) -> bool {
    let (sql, name) = (sql.to_lowercase(), name.to_lowercase());
    let is_in_word = |it: char| it.is_alphanumeric() || it == '_';
    // A name before a parenthesis is a function's, and one between apostrophes is text.
    sql.match_indices(&name).any(|(at, _)| {
        !sql[..at].ends_with(|it| is_in_word(it) || it == '\'' || it == ':')
            && !sql[at + name.len()..].starts_with(|it| is_in_word(it) || it == '(')
    })
}
