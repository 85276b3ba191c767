//! Reads a job's reference data with a query of the user's, which may change nothing.

use std::fmt::Write;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::connection::Fault;
use super::{connect, sqlite};
use crate::address::Address;
use crate::isolation::isolate;
use crate::{Access, Database, Error, Reach, Url};

const TIME_MAX: Duration = Duration::from_secs(600);

/// A query, and the database to ask.
#[derive(Clone, Debug, PartialEq)]
pub struct Select {
    pub from: SelectFrom,
    pub query: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SelectFrom {
    /// A SQLite file in the outputs folder.
    File(PathBuf),
    /// Its scheme says which kind.
    Server(Url),
}

/// Takes a row, or ends the query with an error.
pub(super) type Take<'a> = &'a mut (dyn FnMut(&str) -> Result<(), Error> + Send);

impl Select {
    /// Checks all that can be checked without the server's environment or a connection.
    pub fn check(&self, access: &Access) -> Result<(), String> {
        match &self.from {
            SelectFrom::File(path) => access.check(Reach::OutputFile(path)),
            SelectFrom::Server(url) => url.check(access, |url| {
                Ok(address(url, access)?.url.password.is_some())
            }),
        }
    }

    /// Checks that the server's environment holds a usable URL.
    pub fn check_environment(&self, access: &Access) -> Result<(), String> {
        match &self.from {
            SelectFrom::File(_) => Ok(()),
            SelectFrom::Server(url) => address(&url.resolve(access)?, access).map(drop),
        }
    }

    /// Gives each row to `take` as a JSON object, over a connection of its own.
    pub async fn run(
        &self,
        access: &Access,
        mut take: impl FnMut(&str) -> Result<(), String> + Send,
    ) -> Result<(), Error> {
        let running = isolate(Box::pin(async {
            let mut connection = match &self.from {
                SelectFrom::File(path) => {
                    sqlite::connect_to_read(access.output_file(path).map_err(Error::unavailable)?)
                        .await?
                }
                SelectFrom::Server(url) => {
                    let url = url.resolve(access).map_err(Error::unavailable)?;
                    connect(
                        Database::of(&url).map_err(Error::unavailable)?,
                        &url,
                        access,
                    )
                    .await?
                }
            };
            let query = self
                .query
                .trim_end_matches(|it: char| it == ';' || it.is_whitespace());
            let take = &mut |row: &str| take(row).map_err(Error::unavailable);
            Ok(connection.select(query, take).await?)
        }));
        let too_slow =
            |_| Error::unavailable(format!("the query took more than {} s", TIME_MAX.as_secs()));
        tokio::time::timeout(TIME_MAX, running)
            .await
            .map_err(too_slow)?
    }
}

fn address(url: &str, access: &Access) -> Result<Address, String> {
    Address::parse(Database::of(url)?, url, access)
}

pub(super) fn not_a_query() -> Fault {
    Error::unavailable("the statement must be a query that gives columns and changes nothing")
        .into()
}

/// A column's value.
pub(super) enum Field<'a> {
    Null,
    /// A number, a boolean or a document.
    Json(&'a dyn std::fmt::Display),
    Float(f64),
    Text(&'a str),
    /// It is written in base64.
    Binary(&'a [u8]),
}

/// Writes rows as JSON objects.
#[derive(Default)]
pub(super) struct RowWriter(String);

impl RowWriter {
    pub fn add(&mut self, name: &str, field: Field) {
        let (json, quote) = (&mut self.0, |text: &str| serde_json::Value::from(text));
        let start = if json.is_empty() { '{' } else { ',' };
        let mut write =
            |value: &dyn std::fmt::Display| write!(json, "{start}{}:{value}", quote(name));
        let written = match field {
            Field::Null => write(&"null"),
            Field::Json(value) => write(value),
            Field::Float(float) => write(&serde_json::Value::from(float)),
            Field::Text(text) => write(&quote(text)),
            Field::Binary(bytes) => write(&quote(&BASE64_STANDARD.encode(bytes))),
        };
        written.expect("a string takes any text");
    }

    pub fn finish(mut self) -> String {
        self.0.push('}');
        self.0
    }
}

/// A 4-byte float with the digits that the database shows, where a cast would add others.
pub(super) fn widen(float: f32) -> f64 {
    float.to_string().parse().unwrap_or(float.into())
}
