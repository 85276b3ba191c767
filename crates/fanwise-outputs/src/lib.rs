//! The databases and files that jobs write to, each behind the [`Output`] trait.
//!
//! A job numbers each output's rows, and after a failure offers the same rows under the same numbers. An output makes
//! that harmless: it either stores how many rows it has in the rows' own transaction, or overwrites by key.

mod access;
mod address;
mod azure;
mod endpoint;
mod files;
mod isolation;
mod snapshot;
mod sql;
mod target;

pub use access::{Access, AllowLists, Reach};
pub use azure::Azure;
pub use fanwise_formats::Format;
pub use files::Folder;
pub use isolation::{abort_on_other_panics, as_driver};
pub use snapshot::{Pause, Snapshot, list_files};
pub use sql::{Select, SelectFrom, Server};
pub use target::{Database, OnConflict, TableSettings, Target, Url};

use std::time::Duration;

use async_trait::async_trait;
use fanwise_formats::digits;
use fanwise_sql::{Timestamp, Value};
use serde::{Deserialize, Serialize};

/// One result of a query.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub timestamp: Timestamp,
    /// With the timestamp, tells the row from every other of its output, in the same way on each replay.
    pub rank: u64,
    /// A [`Value::Record`] of the columns.
    pub columns: Value,
    /// A record of further columns, or null. They are written only to a SQL table that already has them.
    pub optional: Value,
}

fn fields(record: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let record = match record {
        Value::Record(record) => Some(record),
        _ => None,
    };
    record.into_iter().flat_map(|record| record.fields())
}

impl Row {
    pub fn fields(&self) -> impl Iterator<Item = (&str, &Value)> {
        fields(&self.columns)
    }

    pub fn json(&self) -> String {
        self.columns.to_string()
    }

    /// The text of a column that serves as a key.
    pub fn key(&self, column: &str) -> Result<String, Error> {
        let field = self
            .fields()
            .find(|(name, _)| fanwise_sql::same_name(name, column));
        match field.map(|(_, value)| value) {
            None | Some(Value::Null) => Err(Error::Unfit(format!(
                "the key column {column:?} is missing or null"
            ))),
            Some(Value::Array(_) | Value::Record(_)) => Err(Error::Unfit(format!(
                "the key column {column:?} holds a record or an array"
            ))),
            Some(value) => Ok(value.to_string()),
        }
    }
}

/// How far an output is in one run of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The number of the next row.
    pub rows: u64,
    /// How many of the rows before it were skipped, without a dead letter, because their key was taken.
    pub duplicates: u64,
}

impl Progress {
    pub fn after(self, rows: usize) -> Self {
        Self {
            rows: self.rows + rows as u64,
            ..self
        }
    }
}

/// Whose rows these are.
#[derive(Clone, Debug)]
pub struct Origin {
    pub job: String,
    pub output: String,
    /// Names the numbering of the rows.
    pub run: String,
    /// The output's table has existed during this run. If it is missing now, it is waited for and not created.
    pub has_table: bool,
}

/// What a write came to.
#[derive(Debug, PartialEq)]
pub enum Written {
    Committed(Progress),
    /// Some rows were left out, and nothing is committed yet. The caller first keeps those rows safe elsewhere, since
    /// they could not be found again after a crash, and then calls [`Output::commit`].
    Conflicts(Vec<Conflict>),
    /// The output keeps this many more rows in memory, and takes the next ones in the same way. The caller calls
    /// [`Output::commit`] within `wait`, and again after a failure unless the stored count has moved.
    Held {
        rows: usize,
        /// The memory that all its held rows take, which is at least twice what their commit will write.
        bytes: usize,
        wait: Duration,
    },
}

/// A row whose key the table holds with other values.
#[derive(Debug, PartialEq)]
pub struct Conflict {
    /// Its position in the batch.
    pub at: usize,
    pub reason: String,
}

/// The messages hold no secret.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// Some row of the batch does not fit the destination.
    #[error("{0}")]
    Unfit(String),
    /// Anything that is no row's fault, from a lost connection to a wrong password. The write may have happened.
    #[error("{message}")]
    Unavailable {
        message: String,
        retry_after: Option<Duration>,
    },
}

impl Error {
    pub fn unavailable(message: impl ToString) -> Self {
        Self::Unavailable {
            message: message.to_string(),
            retry_after: None,
        }
    }

    pub(crate) fn table_is_gone() -> Self {
        Self::unavailable(
            "the table is gone; put it back, or start the job with --from to have it created anew",
        )
    }

    /// Spells out the causes, which drivers leave out of their own message.
    pub(crate) fn caused_by(error: &(dyn std::error::Error + 'static)) -> Self {
        let mut message = error.to_string();
        for cause in
            std::iter::successors(error.source(), |it| it.source()).map(ToString::to_string)
        {
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::unavailable(message)
    }
}

/// A destination of rows. It connects when first needed.
///
/// After [`Error::Unavailable`] or an abandoned call, the caller must `close` it and ask for its `progress` again.
#[async_trait]
pub trait Output: Send {
    /// What the destination has. `None` if it keeps no count, because writing a row again does no harm.
    async fn progress(&mut self) -> Result<Option<Progress>, Error>;

    /// Writes at least the first of `rows`, which has the number `from.rows`. Fails if `from` is not the stored count.
    async fn write(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error>;

    /// Finishes a write that gave [`Written::Conflicts`] or [`Written::Held`].
    async fn commit(&mut self) -> Result<Progress, Error> {
        Err(Error::unavailable("no write is waiting for its commit"))
    }

    /// Says that the rows with lower numbers have been computed, though they may be given to `write` one at a time.
    fn note_computed(&mut self, _rows: u64) {}

    /// Moves the stored count past rows that will not be written.
    async fn skip(&mut self, from: Progress, to: Progress) -> Result<(), Error>;

    /// The value for [`Origin::has_table`] from now on.
    fn has_table(&self) -> bool {
        false
    }

    /// What it takes of the server's own disk. `None` if it writes elsewhere.
    fn bytes_on_disk(&self) -> Option<u64> {
        None
    }

    fn close(&mut self);
}

/// Tells a job in a cluster whether another node has taken it over.
#[async_trait]
pub trait Fence: Send + Sync {
    /// Succeeds only if no successor had started when it was called.
    async fn confirm(&self) -> Result<(), Error>;
}

/// Converts rows up to the first that does not fit, which is an error only if it leads the batch.
pub fn fitting<'a, T>(
    rows: &'a [Row],
    mut convert: impl FnMut(&'a Row) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let mut converted = Vec::with_capacity(rows.len());
    for row in rows {
        match convert(row) {
            Ok(item) => converted.push(item),
            Err(error) if converted.is_empty() => return Err(error),
            Err(_) => break,
        }
    }
    Ok(converted)
}
