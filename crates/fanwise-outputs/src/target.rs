//! Where an output writes, as a job's definition says it.

use std::sync::Arc;
use std::time::Duration;

use fanwise_sql::same_name;

use crate::address::Address;
use crate::azure::{Account, Azure, AzureOutput};
use crate::files::{Bucket, FilesOutput, Prefix};
use crate::isolation::Isolated;
use crate::sql::{Server, SqlOutput, check_name};
use crate::{Access, Folder, Format, Origin, Output, Reach};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Sql {
        server: Server,
        table: String,
        settings: TableSettings,
    },
    Azure {
        url: Url,
        place: Azure,
    },
    /// `every` is the longest that a row waits for its file.
    Files {
        folder: Folder,
        format: Format,
        every: Duration,
    },
}

/// How a SQL output treats its table.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableSettings {
    pub on_conflict: OnConflict,
    /// The columns of a unique key: the one to update by, and the primary key of a table that fanwise creates.
    pub key: Vec<String>,
    /// Whether to write to a table that could lose committed rows.
    pub allows_unsafe: bool,
}

/// What becomes of a row whose key the table holds with other values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnConflict {
    #[default]
    DeadLetter,
    Skip,
    Update,
}

impl TableSettings {
    fn check(&self) -> Result<(), String> {
        self.key.iter().enumerate().try_for_each(|(at, column)| {
            match self.key[..at].iter().any(|it| same_name(it, column)) {
                true => Err(format!("key names the column {column:?} twice")),
                false => check_name(column),
            }
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Database {
    Postgres,
    Mysql,
    SqlServer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Url {
    /// Holds no secret, once [`Target::check`] has passed.
    Plain(String),
    /// The name of an environment variable of the server.
    Variable(String),
}

impl Url {
    /// Checks all that can be checked without the server's environment. `has_secret` checks a URL that is given as text.
    pub fn check(
        &self,
        access: &Access,
        has_secret: impl FnOnce(&str) -> Result<bool, String>,
    ) -> Result<(), String> {
        match self {
            Self::Plain(url) if has_secret(url)? => Err(SECRET_IN_FILE.into()),
            Self::Plain(_) => Ok(()),
            Self::Variable(name) => check_variable(name, access),
        }
    }

    pub fn resolve(&self, access: &Access) -> Result<String, String> {
        match self {
            Self::Plain(url) => Ok(url.clone()),
            Self::Variable(name) => access.variable(name),
        }
    }
}

const SECRET_IN_FILE: &str = "a job's definition may hold no secret: put the whole URL in an environment variable of the server and name it with url_env";

impl Target {
    /// Checks all that can be checked without the server's environment or a connection.
    pub fn check(&self, access: &Access) -> Result<(), String> {
        match self {
            Self::Sql {
                server,
                table,
                settings,
            } => {
                settings.check()?;
                server.table_name(table).check()?;
                match server {
                    Server::File(path) => access.check(Reach::OutputFile(path)),
                    Server::Remote(database, url) => url.check(access, |url| {
                        let address = Address::parse(*database, url, access)?;
                        Ok(address.url.password.is_some())
                    }),
                }
            }
            // A connection string always holds a key.
            Self::Azure { url, place } => place.check_names().and(url.check(access, |_| Ok(true))),
            Self::Files { folder, .. } => check_folder(folder, access),
        }
    }

    /// Checks that the server's environment holds a usable URL.
    pub fn check_environment(&self, access: &Access) -> Result<(), String> {
        match self {
            Self::Sql { server, .. } => match server {
                Server::File(_) => Ok(()),
                Server::Remote(database, url) => {
                    Address::parse(*database, &url.resolve(access)?, access).map(drop)
                }
            },
            Self::Azure { url, place } => {
                Account::parse(place.service(), &url.resolve(access)?, access).map(drop)
            }
            Self::Files { folder, .. } => match folder {
                Folder::Local(_) => Ok(()),
                Folder::Remote { url, credentials } => {
                    Bucket::resolve(url, credentials, access).map(drop)
                }
            },
        }
    }

    /// Makes the output, without connecting yet.
    pub fn open(&self, origin: Origin, access: Arc<Access>) -> Box<dyn Output> {
        Box::new(Isolated(match self.clone() {
            Self::Sql {
                server,
                table,
                settings,
            } => {
                let name = server.table_name(&table);
                Box::new(SqlOutput::new(server, name, settings, origin, access))
            }
            Self::Azure { url, place } => Box::new(AzureOutput::new(url, place, origin, access)),
            Self::Files {
                folder,
                format,
                every,
            } => Box::new(FilesOutput::new(folder, format, every, origin, access)),
        }))
    }
}

fn check_folder(folder: &Folder, access: &Access) -> Result<(), String> {
    match folder {
        Folder::Local(path) => access.check(Reach::OutputFolder(path)),
        Folder::Remote { url, credentials } => {
            match url {
                Url::Plain(url) => Prefix::parse(url).map(drop)?,
                Url::Variable(name) => check_variable(name, access)?,
            }
            check_variable(credentials, access)
        }
    }
}

fn check_variable(name: &str, access: &Access) -> Result<(), String> {
    if name.is_empty()
        || !name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || it == b'_')
    {
        return Err(
            "a key that ends in _env takes the name of an environment variable, not its value"
                .into(),
        );
    }
    access.check(Reach::Variable(name))
}
