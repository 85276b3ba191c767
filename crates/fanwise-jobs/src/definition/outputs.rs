//! The `[outputs.*]` sections of a job's file.

use fanwise_outputs::{Database, OnConflict, TableSettings, Target};

use super::Stream;
use super::section::Section;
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
    Database(Target),
    Stream {
        stream: Stream,
        group: Option<String>,
    },
}

const TABLE_KEYS: [&str; 4] = ["table", "on_conflict", "key", "allow_unsafe"];

/// The settings that say where an output's rows go. A URL is left out, since any key may see a status.
const PLACE_KEYS: [&str; 8] = [
    "topic",
    "queue",
    "oci_queue",
    "url_env",
    "path",
    "database",
    "container",
    "table",
];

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

pub(super) fn output(section: Section) -> Result<Output, Problem> {
    const KINDS: [&str; 8] = [
        "sqlite",
        "postgres",
        "mysql",
        "sqlserver",
        "cosmos",
        "azure-table",
        "topic",
        "queue",
    ];
    section.require("kind")?;
    let kind = section.choice("kind", &KINDS)?;
    let allow = |own: &[&str]| section.allow(&[&["kind"], own, &["on_error"]].concat());
    let sql = |database| {
        allow(&[&["url", "url_env"], &TABLE_KEYS[..]].concat())?;
        Ok::<_, Problem>(Destination::Database(Target::Sql {
            database,
            url: section.url()?,
            table: section.require("table")?,
            settings: table_settings(&section)?,
        }))
    };
    let destination = match kind {
        "sqlite" => {
            allow(&[&["path"], &TABLE_KEYS[..]].concat())?;
            Destination::Database(Target::Sqlite {
                path: section.require("path")?.into(),
                table: section.require("table")?,
                settings: table_settings(&section)?,
            })
        }
        "postgres" => sql(Database::Postgres)?,
        "mysql" => sql(Database::Mysql)?,
        "sqlserver" => sql(Database::SqlServer)?,
        "cosmos" => {
            allow(&["url", "url_env", "database", "container", "id", "key"])?;
            let (database, container) =
                (section.require("database")?, section.require("container")?);
            Destination::Database(Target::Cosmos {
                url: section.url()?,
                database,
                container,
                id: id_column(&section)?,
            })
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
            Destination::Database(Target::AzureTable {
                url: section.url()?,
                table: section.require("table")?,
                keys,
            })
        }
        "topic" => {
            allow(&["topic", "group"])?;
            Destination::Stream {
                stream: Stream::Topic(section.require("topic")?),
                group: section.get("group"),
            }
        }
        _ => {
            allow(&["queue", "oci_queue", "group"])?;
            let (at, name) = section.one_of(&["queue", "oci_queue"])?;
            Destination::Stream {
                stream: [Stream::Queue, Stream::OciQueue][at](name),
                group: section.get("group"),
            }
        }
    };
    let place = section
        .keys
        .iter()
        .filter(|it| !["on_error", "on_conflict"].contains(&&*it.name))
        .map(|it| format!("{}={}\n", it.name, it.value));
    let shown = PLACE_KEYS.map(|key| Some(format!("{key} {}", section.get(key)?)));
    Ok(Output {
        place: Vec::from_iter(shown.into_iter().flatten()).join(", "),
        kind: kind.into(),
        destination,
        drops_unfit_rows: section.choice("on_error", &["retry", "drop"])? == "drop",
        fingerprint: xxhash_rust::xxh3::xxh3_64(place.collect::<String>().as_bytes()),
    })
}
