//! What each database's driver provides.

use async_trait::async_trait;

use super::cell::Cell;
use super::name::TableName;
use super::select::Take;
use super::table::Table;
use crate::Error;

/// Why a statement failed.
#[derive(Debug)]
pub(super) enum Fault {
    Violation(Violation),
    /// The account lacks a privilege.
    Denied(String),
    Failed(Error),
}

/// A statement broke a unique key, perhaps that of another table, to which a trigger writes.
#[derive(Debug)]
pub(super) struct Violation {
    pub message: String,
    /// The part of the error that names the key. It holds no value of a row.
    pub subject: String,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Violation(violation) => Error::Unfit(violation.message),
            Fault::Denied(message) => Error::unavailable(message),
            Fault::Failed(error) => error,
        }
    }
}

/// For statements that carry no row, whose failure must never get a row dropped.
pub(super) fn no_rows_fault(fault: Fault) -> Error {
    match fault.into() {
        Error::Unfit(message) => Error::unavailable(message),
        error => error,
    }
}

#[async_trait]
pub(super) trait Connection: Send {
    /// Runs statements without parameters.
    async fn run(&mut self, sql: &str) -> Result<(), Fault>;

    /// Gives the number of rows that the statement inserted or matched.
    async fn execute(&mut self, sql: &str, parameters: &[&Cell<'_>]) -> Result<u64, Fault>;

    /// Runs a query whose columns are all text.
    async fn query(
        &mut self,
        sql: &str,
        parameters: &[&Cell<'_>],
    ) -> Result<Vec<Vec<String>>, Fault>;

    /// Runs a user's query, and gives each row as a JSON object. The connection is of no use afterwards.
    async fn select(&mut self, sql: &str, take: Take<'_>) -> Result<(), Fault>;

    /// Starts a transaction whose commit will be durable.
    async fn begin(&mut self) -> Result<(), Fault>;

    /// Ends the transaction, unless a failure has ended it already.
    async fn roll_back(&mut self) -> Result<(), Fault> {
        self.run("ROLLBACK").await
    }

    async fn set_savepoint(&mut self) -> Result<(), Fault> {
        self.run("SAVEPOINT fanwise").await
    }

    /// Keeps what was done since the savepoint, if it breaks no constraint.
    async fn release_savepoint(&mut self) -> Result<(), Fault> {
        self.run("RELEASE SAVEPOINT fanwise").await
    }

    /// Undoes what was done since the savepoint. False if a failure has ended the whole transaction.
    async fn roll_back_to_savepoint(&mut self) -> Result<bool, Fault>;

    /// Inserts rows in a faster way than `INSERT`, and gives their number. `None` if there is no such way.
    async fn load(
        &mut self,
        _target: &str,
        _columns: &[usize],
        _rows: &[&[Cell<'_>]],
    ) -> Result<Option<u64>, Fault> {
        Ok(None)
    }

    /// `None` if there is no table or view of that name.
    async fn describe(&mut self, name: &TableName) -> Result<Option<Table>, Fault>;
}

/// Runs a query of `N` columns about the database's own catalog.
pub(super) async fn ask<const N: usize>(
    connection: &mut dyn Connection,
    sql: &str,
    parameters: &[&str],
) -> Result<Vec<[String; N]>, Fault> {
    let cells: Vec<_> = parameters.iter().map(|it| Cell::text(it)).collect();
    let rows = connection
        .query(sql, &cells.iter().collect::<Vec<_>>())
        .await?;
    let rows: Result<_, _> = rows.into_iter().map(<[String; N]>::try_from).collect();
    rows.map_err(|_| Error::unavailable("the database answered with the wrong columns").into())
}
