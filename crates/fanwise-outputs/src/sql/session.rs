//! One connection's work for an output: it finds the table, checks that it is fit for the job, and writes batches.

use std::time::Duration;

use tokio::time::Instant;

use super::batch;
use super::connection::{Connection, no_rows_fault};
use super::name::TableName;
use super::progress::ProgressRow;
use super::schema::Schema;
use super::statements::Statements;
use super::table::{Key, KeyPart, Table};
use super::transaction::{Strategy, Transaction};
use crate::{Error, OnConflict, Progress, Row, TableSettings, Written};

/// How long a table's description is trusted, since others may alter the table.
const DESCRIPTION_LIFETIME: Duration = Duration::from_secs(2);

/// How long it is trusted for refusing a row, if it was read after the row was computed.
const REFUSAL_LIFETIME: Duration = Duration::from_millis(200);

/// What is learnt on one connection, and forgotten with it.
#[derive(Default)]
pub(super) struct State {
    table: Option<Table>,
    described_at: Option<Instant>,
    pub computed_rows: u64,
    /// What `computed_rows` was when the table was described.
    described_for_rows: u64,
    strategy: Strategy,
    /// Where the open transaction leads.
    uncommitted: Progress,
}

pub(super) struct Session<'a> {
    pub connection: &'a mut dyn Connection,
    pub state: &'a mut State,
    pub name: &'a TableName,
    pub settings: &'a TableSettings,
    pub progress: &'a mut ProgressRow,
}

impl Session<'_> {
    pub async fn progress(&mut self) -> Result<Progress, Error> {
        self.describe().await?;
        let connection = &mut *self.connection;
        let table = self.progress.ensure_table(connection).await;
        check_risk(&table.map_err(no_rows_fault)?, self.settings)?;
        self.progress.read(connection).await.map_err(no_rows_fault)
    }

    pub async fn skip(&mut self, from: Progress, to: Progress) -> Result<(), Error> {
        let connection = &mut *self.connection;
        self.progress.begin(connection, from.rows, to).await?;
        connection.run("COMMIT").await.map_err(no_rows_fault)
    }

    pub async fn write(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error> {
        if rows.is_empty() {
            return Ok(Written::Committed(from));
        }
        let age = self
            .state
            .described_at
            .map_or(Duration::MAX, |it| it.elapsed());
        if self.state.table.is_some() && age < DESCRIPTION_LIFETIME {
            let may_refuse = from.rows < self.state.described_for_rows && age < REFUSAL_LIFETIME;
            match self.write_as_described(from, rows).await {
                // This answer may get the row dropped, so it must not rest on an old description.
                Err(Error::Unfit(_)) if rows.len() == 1 && !may_refuse => {}
                outcome => return outcome,
            }
        }
        self.describe().await?;
        self.write_as_described(from, rows).await
    }

    pub async fn commit(&mut self) -> Result<Progress, Error> {
        let outcome = self.connection.run("COMMIT").await.map_err(Error::from);
        self.end_if_unfit(outcome)
            .await
            .map(|()| self.state.uncommitted)
    }

    fn schema(&mut self) -> Schema<'_> {
        Schema {
            connection: &mut *self.connection,
            dialect: self.progress.dialect,
            name: self.name,
        }
    }

    /// Reads the table, and fails if rows must not be written to it.
    async fn describe(&mut self) -> Result<(), Error> {
        let earlier = self.state.table.take();
        match self.schema().read(earlier.as_ref()).await? {
            Some(table) => self.adopt(table).map(|it| self.state.table = Some(it)),
            None if self.progress.origin.has_table => Err(Error::table_is_gone()),
            None => self.schema().check_no_namesake().await,
        }
    }

    fn adopt(&mut self, mut table: Table) -> Result<Table, Error> {
        self.progress.origin.has_table = true;
        check_risk(&table, self.settings)?;
        if table.is_view {
            // A view shows neither the defaults of its table nor which rows of it can collide.
            table
                .columns
                .iter_mut()
                .for_each(|it| it.has_default = true);
            table.intercepts_rows = true;
            let named = self.settings.key.iter().map(|column| KeyPart {
                column: column.clone(),
                is_plain: true,
                ..KeyPart::default()
            });
            table.add_keys(&named.collect::<Vec<_>>());
        }
        update_key(&table, self.settings)?;
        self.state.strategy.may_read = true;
        self.state.described_at = Some(Instant::now());
        self.state.described_for_rows = self.state.computed_rows;
        Ok(table)
    }

    async fn create(&mut self, first: &Row) -> Result<Table, Error> {
        let key = &self.settings.key;
        if key.is_empty() && self.settings.on_conflict == OnConflict::Update {
            return Err(Error::unavailable(
                "the table does not exist; to have it created for on_conflict = \"update\", name its key with `key`",
            ));
        }
        let table = self.schema().create(first, key).await?;
        self.adopt(table)
    }

    async fn write_as_described(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error> {
        let mut table = match self.state.table.take() {
            Some(table) => table,
            None => self.create(&rows[0]).await?,
        };
        let outcome = self.write_to(&mut table, from, rows).await;
        self.state.table = Some(table);
        outcome
    }

    async fn write_to(
        &mut self,
        table: &mut Table,
        from: Progress,
        rows: &[Row],
    ) -> Result<Written, Error> {
        self.schema().follow(table, &rows[0]).await?;
        let update_key = update_key(table, self.settings)?;
        let cells = batch::convert(table, rows, update_key.map_or(&[], |it| &it.columns))?;
        let transaction = Transaction {
            statements: Statements {
                connection: &mut *self.connection,
                dialect: self.progress.dialect,
                name: self.name,
                table,
                count: 0,
            },
            progress: self.progress,
            strategy: &mut self.state.strategy,
            on_conflict: self.settings.on_conflict,
            update_key,
        };
        let rows: Vec<_> = cells.chunks(table.columns.len()).collect();
        let outcome = transaction.run(from, &rows).await;
        let done = self.end_if_unfit(outcome).await?;
        self.state.uncommitted = done.progress(from);
        match done.conflicts.is_empty() {
            true => self.commit().await.map(Written::Committed),
            false => Ok(Written::Conflicts(done.conflicts)),
        }
    }

    /// After any other failure the caller closes the connection, which ends the transaction.
    async fn end_if_unfit<T>(&mut self, outcome: Result<T, Error>) -> Result<T, Error> {
        if let Err(Error::Unfit(_)) = outcome {
            self.connection.roll_back().await.map_err(no_rows_fault)?;
        }
        outcome
    }
}

fn check_risk(table: &Table, settings: &TableSettings) -> Result<(), Error> {
    match &table.risk {
        Some(risk) if !settings.allows_unsafe => Err(Error::unavailable(format!(
            "{risk}, so rows could be lost or written twice; change that, or give the output allow_unsafe = true"
        ))),
        _ => Ok(()),
    }
}

/// The key to update by, if the output updates. Fails if the table lacks a key that the settings rely on.
fn update_key<'t>(table: &'t Table, settings: &TableSettings) -> Result<Option<&'t Key>, Error> {
    let updates = settings.on_conflict == OnConflict::Update;
    let plain: Vec<_> = table.keys.iter().filter(|it| it.is_plain).collect();
    let key = if !settings.key.is_empty() {
        let has = |key: &Key, name| {
            table
                .position(name, 0)
                .is_some_and(|it| key.columns.contains(&it))
        };
        let is_named = |key: &&Key| {
            key.columns.len() == settings.key.len() && settings.key.iter().all(|it| has(key, it))
        };
        plain.into_iter().find(is_named).ok_or_else(|| {
            Error::unavailable(format!(
                "the table has no unique key on ({}); create one, or change `key`",
                settings.key.join(", ")
            ))
        })?
    } else if updates {
        let only = plain.first().filter(|_| plain.len() == 1);
        *plain.iter().find(|it| it.is_primary).or(only).ok_or_else(|| {
            Error::unavailable(
                "the table has no primary key to update by; give it one, or name a unique key with `key`",
            )
        })?
    } else {
        return Ok(None);
    };
    Ok(updates.then_some(key))
}
