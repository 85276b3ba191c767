//! The `[outputs.*]` sections of a job's file.

use std::time::Duration;

use fanwise_outputs::{Azure, Database, Folder, Format, OnConflict, Server, TableSettings, Target};
use fanwise_sql::{Plan, same_name};

use super::Stream;
use super::section::{Named, Section};
use crate::Problem;

#[derive(Clone, Debug)]
pub(crate) struct Output {
    pub kind: String,
    pub destination: Destination,
    pub drops_unfit_rows: bool,
    /// Changes when a setting that says where the rows go does.
    pub fingerprint: u64,
    /// Where the rows go, for a status: such as `path stats.db, table prices`.
    pub place: String,
}

#[derive(Clone, Debug)]
pub(crate) enum Destination {
    /// A database, or files.
    Database(Target),
    Stream {
        stream: Stream,
        group: Option<String>,
        /// The columns to send as attributes too, sorted.
        attributes: Vec<String>,
    },
}

const TABLE_KEYS: [&str; 4] = ["table", "on_conflict", "key", "allow_unsafe"];
const EVERY: Duration = Duration::from_secs(60);
const EVERY_MAX: Duration = Duration::from_secs(86_400);
/// As in SQS.
const ATTRIBUTES_MAX: usize = 10;

/// The settings that say where an output's rows go. A database's URL is left out, since its host and user are not for
/// every key that may see a status.
fn describe_place(kind: &str, section: &Section) -> String {
    let keys: &[&str] = match kind {
        "files" => &["path", "url", "url_env", "format"],
        "topic" | "queue" => &["topic", "queue", "oci_queue"],
        _ => &["path", "url_env", "database", "container", "table"],
    };
    let shown = keys
        .iter()
        .filter_map(|key| Some(format!("{key} {}", section.get(key)?)));
    Vec::from_iter(shown).join(", ")
}

fn table_settings(section: &Section) -> Result<TableSettings, Problem> {
    Ok(TableSettings {
        on_conflict: match section.choice("on_conflict", &["dead-letter", "skip", "update"])? {
            "skip" => OnConflict::Skip,
            "update" => OnConflict::Update,
            _ => OnConflict::DeadLetter,
        },
        key: section.names("key")?,
        allows_unsafe: section.flag("allow_unsafe")?,
    })
}

/// The column that gives a Cosmos DB document its id. `key` may name it too, as it does a table's key.
fn id_column(section: &Section) -> Result<Option<String>, Problem> {
    let mut columns = section.names("key")?;
    columns.extend(section.get("id"));
    match columns.len() {
        0 | 1 => Ok(columns.pop()),
        _ => Err(Problem::at(
            section.line,
            "a document's id is one column; name it with either id or key",
        )),
    }
}

fn files(section: &Section) -> Result<Target, Problem> {
    let folder = match (
        section.one_of(&["path", "url", "url_env"])?,
        section.find("credentials_env"),
    ) {
        ((0, path), _) if path.contains("://") => {
            return Err(Problem::at(
                section.line,
                "path names a local folder; give an object store as url",
            ));
        }
        ((0, path), None) => Folder::Local(path.into()),
        ((0, _), Some(given)) => {
            return Err(Problem::at(
                given.line,
                "a local folder takes no credentials_env",
            ));
        }
        (_, Some(given)) => Folder::Remote {
            url: section.url()?,
            credentials: given.value.clone(),
        },
        (_, None) => {
            let message = "an object store needs credentials_env: the name of a variable of the server that holds \
                AccessKeyId=…;SecretAccessKey=…;Region=… for S3, or the storage account's connection string for Azure";
            return Err(Problem::at(section.line, message));
        }
    };
    let format = match section.choice("format", &["jsonl", "csv", "parquet"])? {
        "csv" => Format::Csv,
        "parquet" => Format::Parquet,
        _ => Format::Jsonl,
    };
    let every = match section.find("every") {
        None => EVERY,
        Some(given) => Some(section.duration("every")?)
            .filter(|it| !it.is_zero() && *it <= EVERY_MAX)
            .ok_or_else(|| Problem::at(given.line, "every must be more than 0s and at most 24h"))?,
    };
    Ok(Target::Files {
        folder,
        format,
        every,
    })
}

fn attributes(section: &Section) -> Result<Vec<String>, Problem> {
    let mut names = section.names("attributes")?;
    names.sort();
    names.dedup();
    let message = match names.iter().find(|it| !is_attribute_name(it)) {
        Some(name) => format!(
            "an attribute cannot be named {name:?}: use up to 256 letters, digits, _, - and inner dots, and do not start with AWS., Amazon. or fanwise."
        ),
        None if names.len() > ATTRIBUTES_MAX => {
            format!("attributes may list {ATTRIBUTES_MAX} columns")
        }
        None => return Ok(names),
    };
    Err(Problem::at(section.line, message))
}

fn is_attribute_name(name: &str) -> bool {
    let is_word = |it: &str| {
        !it.is_empty()
            && it
                .chars()
                .all(|it| it.is_alphanumeric() || "_-".contains(it))
    };
    let is_reserved =
        |(first, _): (&str, _)| matches!(&*first.to_lowercase(), "aws" | "amazon" | "fanwise");
    name.len() <= 256
        && name.split('.').all(is_word)
        && !name.split_once('.').is_some_and(is_reserved)
}

/// Refuses an attribute that no row could have. `outputs` are in the plan's order.
pub(super) fn check_attributes(outputs: &[Named<Output>], plan: &Plan) -> Result<(), Problem> {
    for (output, planned) in outputs.iter().zip(plan.outputs()) {
        if let (Destination::Stream { attributes, .. }, Some(columns)) =
            (&output.value.destination, &planned.columns)
            && let Some(name) = attributes
                .iter()
                .find(|name| !columns.iter().any(|it| same_name(it, name)))
        {
            let message = format!(
                "attributes lists {name}, but the output's columns are {}",
                columns.join(", ")
            );
            return Err(Problem::at(output.line, message));
        }
    }
    Ok(())
}

pub(super) fn output(section: Section) -> Result<Output, Problem> {
    const KINDS: [&str; 9] = [
        "sqlite",
        "postgres",
        "mysql",
        "sqlserver",
        "cosmos",
        "azure-table",
        "files",
        "topic",
        "queue",
    ];
    section.require("kind")?;
    let kind = section.choice("kind", &KINDS)?;
    let allow = |own: &[&str]| section.allow(&[&["kind"], own, &["on_error"]].concat());
    let table_on = |server| {
        Ok::<_, Problem>(Destination::Database(Target::Sql {
            server,
            table: section.require("table")?,
            settings: table_settings(&section)?,
        }))
    };
    let sql = |database| {
        allow(&[&["url", "url_env"], &TABLE_KEYS[..]].concat())?;
        table_on(Server::Remote(database, section.url()?))
    };
    let destination = match kind {
        "sqlite" => {
            allow(&[&["path"], &TABLE_KEYS[..]].concat())?;
            table_on(Server::File(section.require("path")?.into()))?
        }
        "postgres" => sql(Database::Postgres)?,
        "mysql" => sql(Database::Mysql)?,
        "sqlserver" => sql(Database::SqlServer)?,
        "cosmos" => {
            allow(&["url", "url_env", "database", "container", "id", "key"])?;
            let (database, container) =
                (section.require("database")?, section.require("container")?);
            let (url, id) = (section.url()?, id_column(&section)?);
            let place = Azure::Cosmos {
                database,
                container,
                id,
            };
            Destination::Database(Target::Azure { url, place })
        }
        "azure-table" => {
            allow(&["url", "url_env", "table", "partition_key", "row_key"])?;
            let keys = match section.find("partition_key").or(section.find("row_key")) {
                Some(_) => Some((
                    section.require("partition_key")?,
                    section.require("row_key")?,
                )),
                None => None,
            };
            let (url, name) = (section.url()?, section.require("table")?);
            let place = Azure::Table { name, keys };
            Destination::Database(Target::Azure { url, place })
        }
        "files" => {
            allow(&[
                "path",
                "url",
                "url_env",
                "credentials_env",
                "format",
                "every",
            ])?;
            Destination::Database(files(&section)?)
        }
        "topic" => {
            allow(&["topic", "group", "attributes"])?;
            Destination::Stream {
                stream: Stream::Topic(section.require("topic")?),
                group: section.get("group"),
                attributes: attributes(&section)?,
            }
        }
        _ => {
            allow(&["queue", "oci_queue", "group", "attributes"])?;
            let (at, name) = section.one_of(&["queue", "oci_queue"])?;
            Destination::Stream {
                stream: [Stream::Queue, Stream::OciQueue][at](name),
                group: section.get("group"),
                attributes: attributes(&section)?,
            }
        }
    };
    let place = section
        .keys
        .iter()
        .filter(|it| !["on_error", "on_conflict", "every"].contains(&&*it.name))
        .map(|it| format!("{}={}\n", it.name, it.value));
    Ok(Output {
        place: describe_place(kind, &section),
        kind: kind.into(),
        destination,
        drops_unfit_rows: section.choice("on_error", &["retry", "drop"])? == "drop",
        fingerprint: xxhash_rust::xxh3::xxh3_64(place.collect::<String>().as_bytes()),
    })
}
