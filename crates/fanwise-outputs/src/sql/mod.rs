//! The SQL outputs. Each advances a progress row by compare-and-set in the same transaction as the rows.
//!
//! A database adds only its [`Dialect`] and its [`Connection`].

mod batch;
mod cell;
mod connection;
mod dialect;
mod mysql;
mod name;
mod postgres;
mod progress;
mod schema;
mod select;
mod session;
mod sqlite;
mod sqlserver;
mod statements;
mod table;
#[cfg(test)]
mod tests;
mod transaction;

pub(crate) use name::{TableName, check_name};
pub use select::{Select, SelectFrom};

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use crate::address::{Address, CONNECT_TIMEOUT};
use crate::{Access, Database, Error, Origin, Output, Progress, Row, TableSettings, Url, Written};
use connection::Connection;
use dialect::Dialect;
use progress::ProgressRow;
use session::{Session, State};

/// Where a database is.
#[derive(Clone, Debug, PartialEq)]
pub enum Server {
    /// A SQLite file in the outputs folder.
    File(PathBuf),
    Remote(Database, Url),
}

impl Server {
    /// Reads `table` or, but for SQLite, `schema.table`.
    pub(crate) fn table_name(&self, name: &str) -> TableName {
        match (self, name.split_once('.')) {
            (Self::Remote(..), Some((schema, table))) => TableName {
                schema: Some(schema.into()),
                table: table.into(),
            },
            _ => TableName::plain(name),
        }
    }

    fn dialect(&self) -> &'static Dialect {
        match self {
            Self::File(_) => &sqlite::DIALECT,
            Self::Remote(Database::Postgres, _) => &postgres::DIALECT,
            Self::Remote(Database::Mysql, _) => &mysql::DIALECT,
            Self::Remote(Database::SqlServer, _) => &sqlserver::DIALECT,
        }
    }

    async fn connect(
        &self,
        access: &Access,
        origin: &Origin,
    ) -> Result<Box<dyn Connection>, Error> {
        match self {
            Self::File(path) => {
                let path = access.output_file(path).map_err(Error::unavailable)?;
                sqlite::connect(path, !origin.has_table).await
            }
            Self::Remote(database, url) => {
                let url = url.resolve(access).map_err(Error::unavailable)?;
                connect(*database, &url, access).await
            }
        }
    }
}

async fn connect(
    database: Database,
    url: &str,
    access: &Access,
) -> Result<Box<dyn Connection>, Error> {
    let address = Address::parse(database, url, access).map_err(Error::unavailable)?;
    let connecting = async {
        match database {
            Database::Postgres => postgres::connect(&address).await,
            Database::Mysql => mysql::connect(&address).await,
            Database::SqlServer => sqlserver::connect(&address, access).await,
        }
    };
    let outcome = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
    let Address { host, port, .. } = &address;
    (outcome.unwrap_or_else(|_| Err(Error::unavailable("no answer"))))
        .map_err(|error| Error::unavailable(format!("cannot connect to {host}:{port}: {error}")))
}

pub(crate) struct SqlOutput {
    server: Server,
    name: TableName,
    settings: TableSettings,
    progress: ProgressRow,
    access: Arc<Access>,
    open: Option<(Box<dyn Connection>, State)>,
}

impl SqlOutput {
    pub fn new(
        server: Server,
        name: TableName,
        settings: TableSettings,
        origin: Origin,
        access: Arc<Access>,
    ) -> Self {
        Self {
            progress: ProgressRow {
                dialect: server.dialect(),
                table: name.progress_table(),
                origin,
            },
            server,
            name,
            settings,
            access,
            open: None,
        }
    }

    async fn session(&mut self) -> Result<Session<'_>, Error> {
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let connection = self.server.connect(&self.access, &self.progress.origin);
                (connection.await?, State::default())
            }
        };
        let (connection, state) = self.open.insert(open);
        Ok(Session {
            connection: &mut **connection,
            state,
            name: &self.name,
            settings: &self.settings,
            progress: &mut self.progress,
        })
    }
}

#[async_trait]
impl Output for SqlOutput {
    async fn progress(&mut self) -> Result<Option<Progress>, Error> {
        self.session().await?.progress().await.map(Some)
    }

    async fn write(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error> {
        self.session().await?.write(from, rows).await
    }

    async fn commit(&mut self) -> Result<Progress, Error> {
        match self.open {
            Some(_) => self.session().await?.commit().await,
            None => Err(Error::unavailable("the connection was closed")),
        }
    }

    fn note_computed(&mut self, rows: u64) {
        if let Some((_, state)) = &mut self.open {
            state.computed_rows = rows;
        }
    }

    async fn skip(&mut self, from: Progress, to: Progress) -> Result<(), Error> {
        self.session().await?.skip(from, to).await
    }

    fn has_table(&self) -> bool {
        self.progress.origin.has_table
    }

    fn bytes_on_disk(&self) -> Option<u64> {
        let Server::File(path) = &self.server else {
            return None;
        };
        let file = self.access.output_file(path).ok()?.into_os_string();
        let mut log = file.clone();
        log.push("-wal");
        let sizes = [file, log].map(|it| std::fs::metadata(it).map_or(0, |it| it.len()));
        Some(sizes.iter().sum())
    }

    fn close(&mut self) {
        self.open = None;
    }
}
