//! The statements that carry rows: `INSERT`, `UPDATE`, and the query that finds which rows a table already has.

use super::cell::Cell;
use super::connection::{Connection, Fault, Violation};
use super::dialect::Dialect;
use super::name::TableName;
use super::table::{Key, Table, given};
use crate::Error;

const STATEMENT_ROWS_MAX: usize = 512;
/// Well below the packet size that MySQL and MariaDB allow by default.
const STATEMENT_BYTES_MAX: usize = 2 << 20;

/// A row, with one cell for each of the table's columns.
pub(super) type Cells<'a> = &'a [Cell<'a>];

/// What a table holds under a row's keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stored {
    Nothing,
    SameRow,
    /// Also any row, if no column was compared.
    OtherRow,
}

/// How to look rows up.
#[derive(Clone, Copy)]
pub(super) struct Lookup<'a> {
    pub keys: &'a [&'a Key],
    /// The columns that must be equal for [`Stored::SameRow`].
    pub compared: &'a [usize],
    pub reads_latest: bool,
}

pub(super) struct Statements<'a> {
    pub connection: &'a mut dyn Connection,
    pub dialect: &'static Dialect,
    pub name: &'a TableName,
    pub table: &'a Table,
    /// How many have been sent.
    pub count: usize,
}

pub(super) fn given_columns(row: Cells) -> Vec<usize> {
    (0..row.len()).filter(|at| row[*at].is_given()).collect()
}

fn parameters<'a>(columns: &[usize], rows: &[Cells<'a>]) -> Vec<&'a Cell<'a>> {
    let of_row = |row: &Cells<'a>| {
        let row = *row;
        columns.iter().map(move |at| &row[*at])
    };
    rows.iter().flat_map(of_row).collect()
}

/// Rows as a table `r` for one statement, numbered by its column `n`.
struct DerivedTable<'r> {
    sql: String,
    /// The parameters are either each cell, or an array for each column.
    cells: Vec<&'r Cell<'r>>,
    arrays: Vec<Cell<'r>>,
}

impl DerivedTable<'_> {
    fn parameters(&self) -> Vec<&Cell<'_>> {
        self.cells.iter().copied().chain(&self.arrays).collect()
    }
}

fn all_of<'a>(conditions: impl Iterator<Item = &'a String>) -> String {
    Vec::from_iter(conditions.map(String::as_str)).join(" AND ")
}

impl Statements<'_> {
    /// How many of the first rows one statement can carry, if each has `width` parameters. At least one.
    fn capacity(&self, width: usize, rows: &[Cells]) -> usize {
        let rows_max = (self.dialect.parameters_max / width.max(1)).min(STATEMENT_ROWS_MAX);
        let mut bytes = 0;
        let fits = |row: &&Cells| {
            bytes += row.iter().map(Cell::size).sum::<usize>();
            bytes <= STATEMENT_BYTES_MAX
        };
        rows.iter().take(rows_max).take_while(fits).count().max(1)
    }

    /// The first rows that can go together to `look_up` and `update`: those that give the same columns.
    pub fn alike<'r, 'c>(&self, rows: &'r [Cells<'c>]) -> &'r [Cells<'c>] {
        let rows = &rows[..self.capacity(given_columns(rows[0]).len(), rows)];
        let is_alike = |row: &&Cells| {
            let mut pairs = row.iter().zip(rows[0]);
            pairs.all(|(one, other)| one.is_given() == other.is_given())
        };
        &rows[..rows.iter().take_while(is_alike).count()]
    }

    /// Inserts the rows in order, as a plain `INSERT` does.
    pub async fn insert(&mut self, rows: &[Cells<'_>]) -> Result<(), Fault> {
        // A column that a row lacks is sent as null if other rows give it, unless that would override a default.
        let columns = &self.table.columns;
        let is_used = |at: &usize| rows.iter().any(|row| row[*at].is_given());
        let used: Vec<_> = (0..columns.len()).filter(is_used).collect();
        let is_listed = |row: Cells, at: usize| row[at].is_given() || !columns[at].has_default;
        let agree = |one: &Cells, other: &Cells| {
            let mut used = used.iter();
            used.all(|at| is_listed(one, *at) == is_listed(other, *at))
        };
        let parts: Vec<_> = rows.chunk_by(agree).collect();
        for part in parts {
            let mut listed = used.clone();
            listed.retain(|at| is_listed(part[0], *at));
            let inserted = self.insert_columns(&listed, part).await?;
            if inserted < part.len() as u64 && !self.table.miscounts_rows {
                return Err(Fault::Violation(Violation {
                    message: "the table is set to ignore a row that breaks a constraint, and ignored this one".into(),
                    subject: String::new(),
                }));
            }
        }
        Ok(())
    }

    async fn insert_columns(
        &mut self,
        columns: &[usize],
        mut rows: &[Cells<'_>],
    ) -> Result<u64, Fault> {
        let (table, all) = (self.dialect.table(self.name), &self.table.columns);
        let quoted = columns.iter().map(|at| self.dialect.quote(&all[*at].name));
        let names = quoted.collect::<Vec<_>>().join(", ");
        if self.table.loads_in_bulk {
            self.count += 1;
            let target = format!("{table} ({names})");
            if let Some(loaded) = self.connection.load(&target, columns, rows).await? {
                return Ok(loaded);
            }
        }
        let (gives_identity, mut inserted) = (columns.iter().any(|at| all[*at].is_identity), 0);
        while !rows.is_empty() {
            let now;
            (now, rows) = rows.split_at(self.capacity(columns.len(), rows));
            self.check_characters(columns, now).await?;
            let mut values = String::from("(");
            for at in 0..now.len() * columns.len() {
                match (at, at % columns.len()) {
                    (0, _) => {}
                    (_, 0) => values.push_str("), ("),
                    _ => values.push_str(", "),
                }
                self.dialect.push_parameter(&mut values, at + 1);
            }
            let sql = (self.dialect.insert)(&table, &names, &(values + ")"), gives_identity);
            inserted += self.execute(&sql, &parameters(columns, now)).await?;
        }
        Ok(inserted)
    }

    /// Sets these columns in the stored rows that have the rows' key. No two may have the same key.
    pub async fn update(
        &mut self,
        key: &Key,
        set: &[usize],
        rows: &[Cells<'_>],
    ) -> Result<(), Fault> {
        let Some(columns) = rows.first().map(|it| given_columns(it)) else {
            return Ok(());
        };
        let all = &self.table.columns;
        let assignment = |at: &usize| (self.dialect.quote(&all[*at].name), given(*at));
        let set: Vec<_> = set.iter().map(assignment).collect();
        if set.is_empty() {
            return Ok(());
        }
        self.check_characters(&columns, rows).await?;
        let from = self.derived_table(&columns, rows);
        let sql = (self.dialect.update)(
            &self.dialect.table(self.name),
            &from.sql,
            &all_of(key.matches.iter().map(|it| &it.1)),
            &set,
        );
        let updated = self.execute(&sql, &from.parameters()).await?;
        // Fewer, if two spellings match one stored row or another writer has deleted one. Only a row on its own shows
        // whether a trigger is the cause.
        match updated == rows.len() as u64 || rows.len() == 1 && self.table.miscounts_rows {
            true => Ok(()),
            false => Err(Fault::Violation(Violation {
                message: format!(
                    "the update by the key ({}) reached {updated} rows",
                    self.table.names(key)
                ),
                subject: String::new(),
            })),
        }
    }

    /// Finds what the table holds under each row's keys.
    pub async fn look_up(
        &mut self,
        lookup: Lookup<'_>,
        rows: &[Cells<'_>],
    ) -> Result<Vec<Stored>, Fault> {
        let mut columns = given_columns(rows[0]);
        columns.retain(|at| {
            lookup.compared.contains(at) || lookup.keys.iter().any(|it| it.columns.contains(at))
        });
        let equals = lookup.compared.iter().map(|at| {
            let column = &self.table.columns[*at];
            let (stored, given) = (self.dialect.quote(&column.name), given(*at));
            format!(
                "({} OR t.{stored} IS NULL AND {given} IS NULL)",
                column.equals
            )
        });
        let equals = Vec::from_iter(equals).join(" AND ");
        let table = self.dialect.table(self.name);
        let latest = if lookup.reads_latest {
            self.dialect.read_latest
        } else {
            ""
        };
        let exists = |also: Option<&String>| {
            let of_key = |key: &&Key| {
                let conditions = all_of(key.matches.iter().map(|it| &it.1).chain(also));
                format!("EXISTS (SELECT 1 FROM {table} AS t WHERE {conditions}{latest})")
            };
            let tests: Vec<_> = lookup.keys.iter().map(of_key).collect();
            tests.join(" OR ")
        };
        let mut cases = String::new();
        if !lookup.compared.is_empty() {
            cases += &format!(" WHEN {} THEN 'same'", exists(Some(&equals)));
        }
        if lookup.keys.iter().all(|it| it.is_plain) {
            cases += &format!(" WHEN {} THEN 'other'", exists(None));
        }
        let from = self.derived_table(&columns, rows);
        let text = self.dialect.cast_to_text;
        let sql = format!(
            "SELECT CAST(CASE{cases} ELSE 'nothing' END AS {text}) FROM {} ORDER BY r.n",
            from.sql
        );
        let answers = self.query(&sql, &from).await?;
        if answers.len() != rows.len() {
            return Err(Error::unavailable("the database did not answer for every row").into());
        }
        let stored = answers.iter().map(|answer| match answer.as_str() {
            "same" => Stored::SameRow,
            "other" => Stored::OtherRow,
            _ => Stored::Nothing,
        });
        Ok(stored.collect())
    }

    /// SQL Server stores `?` for a character that a `varchar` column's code page lacks, without an error.
    async fn check_characters(
        &mut self,
        columns: &[usize],
        rows: &[Cells<'_>],
    ) -> Result<(), Fault> {
        for at in columns {
            let column = &self.table.columns[*at];
            let is_wide = |row: &Cells| matches!(&row[*at], Cell::Text(text) if !text.is_ascii());
            if let Some(loses) = &column.loses_characters
                && rows.iter().any(is_wide)
            {
                let from = self.derived_table(&[*at], rows);
                let sql = format!("SELECT N'found' FROM {} WHERE {loses}", from.sql);
                if !self.query(&sql, &from).await?.is_empty() {
                    return Err(Error::Unfit(format!(
                        "the character set of the column {:?} cannot hold this text",
                        column.name
                    ))
                    .into());
                }
            }
        }
        Ok(())
    }

    fn derived_table<'r>(&self, columns: &[usize], rows: &[Cells<'r>]) -> DerivedTable<'r> {
        // A row on its own has a parameter for each value, so that an error speaks of that value alone.
        let arrays = (rows.len() > 1).then(|| self.arrays(columns, rows));
        arrays.flatten().unwrap_or_else(|| DerivedTable {
            sql: self.values(columns, rows.len()),
            cells: parameters(columns, rows),
            arrays: Vec::new(),
        })
    }

    /// PostgreSQL parses and plans a list of values cell by cell, but an array only once.
    ///
    /// Each array is in a subquery, which hides its length from the planner. The planner would otherwise read a table of
    /// up to a few hundred thousand rows whole for each statement, rather than use its index.
    fn arrays<'r>(&self, columns: &[usize], rows: &[Cells]) -> Option<DerivedTable<'r>> {
        let (mut names, mut arguments, mut arrays) = (String::new(), Vec::new(), Vec::new());
        for (number, at) in (1..).zip(columns) {
            let array_type = self.table.columns[*at].array_type.as_ref()?;
            arguments.push(format!("(SELECT CAST(${number} AS {array_type}))"));
            names += &format!("c{at}, ");
            let mut literal = String::new();
            for row in rows {
                literal.push(if literal.is_empty() { '{' } else { ',' });
                row[*at].push_element(&mut literal);
            }
            arrays.push(Cell::Text((literal + "}").into()));
        }
        let arguments = arguments.join(", ");
        (!arrays.is_empty()).then(|| DerivedTable {
            sql: format!("unnest({arguments}) WITH ORDINALITY AS r ({names}n)"),
            cells: Vec::new(),
            arrays,
        })
    }

    fn values(&self, columns: &[usize], rows: usize) -> String {
        let names = columns.iter().map(|at| format!("c{at}"));
        let names: Vec<_> = ["n".into()].into_iter().chain(names).collect();
        let row = |row: usize| {
            let cells = columns.iter().enumerate().map(|(place, at)| {
                let (before, after) = &self.table.columns[*at].parameter;
                let mut sql = before.clone();
                let number = row * columns.len() + place + 1;
                self.dialect.push_parameter(&mut sql, number);
                sql + after
            });
            [row.to_string()].into_iter().chain(cells).collect()
        };
        (self.dialect.derived_table)(&names, &(0..rows).map(row).collect::<Vec<_>>())
    }

    async fn execute(&mut self, sql: &str, parameters: &[&Cell<'_>]) -> Result<u64, Fault> {
        self.count += 1;
        self.connection.execute(sql, parameters).await
    }

    /// For a query of one column.
    async fn query(&mut self, sql: &str, from: &DerivedTable<'_>) -> Result<Vec<String>, Fault> {
        self.count += 1;
        let rows = self.connection.query(sql, &from.parameters()).await?;
        Ok(rows.into_iter().flatten().collect())
    }
}
