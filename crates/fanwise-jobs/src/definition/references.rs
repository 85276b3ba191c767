//! The `[references.*]` sections of a job's file.

use std::sync::Arc;
use std::time::Duration;

use fanwise_outputs::{Select, SelectFrom};
use fanwise_sql::{Index, Indexer, Plan};

use super::inputs::show_url;
use super::rows::{Digest, rows_of};
use super::section::{Named, Section};
use super::{Source, attached};
use crate::Problem;

const REFRESH_MIN: Duration = Duration::from_secs(1);

/// Where a table's rows come from, as its section says.
#[derive(Clone, Debug)]
pub(crate) enum ReferenceOrigin {
    File(String),
    Query {
        select: Select,
        /// Without it, the query runs only until it has once succeeded.
        refresh: Option<Duration>,
    },
}

/// A table of reference data.
pub(crate) struct Reference {
    pub origin: ReferenceOrigin,
    /// Of a file's rows, or of a query's text.
    pub digest: String,
    /// The text and index of a file that came inside the definition. The rows of any other table lie in a log.
    pub attached: Option<(Arc<str>, Index)>,
}

impl ReferenceOrigin {
    pub fn file(&self) -> Option<&String> {
        match self {
            Self::File(file) => Some(file),
            Self::Query { .. } => None,
        }
    }
}

impl std::fmt::Display for ReferenceOrigin {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::File(file) => write!(f, "file {file}"),
            Self::Query { select, .. } => match &select.from {
                SelectFrom::File(path) => write!(f, "query on {}", path.display()),
                SelectFrom::Server(url) => write!(f, "query on {}", show_url(url)),
            },
        }
    }
}

pub(super) fn reference(section: Section) -> Result<ReferenceOrigin, Problem> {
    const PLACES: [&str; 4] = ["file", "path", "url", "url_env"];
    section.allow(&[&PLACES[..], &["query", "refresh"]].concat())?;
    let from = match section.one_of(&PLACES)? {
        (0, file) => {
            return match section.find("query").or(section.find("refresh")) {
                Some(key) => Err(Problem::at(
                    key.line,
                    format!(
                        "{} goes with a database; to refresh a file, apply the job again",
                        key.name
                    ),
                )),
                None => Ok(ReferenceOrigin::File(file)),
            };
        }
        (1, path) => SelectFrom::File(path.into()),
        _ => SelectFrom::Server(section.url()?),
    };
    let refresh = section.duration("refresh")?;
    if let Some(given) = section.find("refresh").filter(|_| refresh < REFRESH_MIN) {
        return Err(Problem::at(given.line, "refresh must be at least 1s"));
    }
    let query = section.require("query")?.replace("\r\n", "\n");
    Ok(ReferenceOrigin::Query {
        select: Select { from, query },
        refresh: Some(refresh).filter(|it| !it.is_zero()),
    })
}

impl Reference {
    /// `at` is the table's place among the plan's.
    pub(super) fn compile(
        Named {
            name,
            line,
            value: origin,
        }: Named<ReferenceOrigin>,
        source: &Source,
        plan: &Plan,
        at: usize,
    ) -> Result<Named<Self>, Problem> {
        let (digest, attached) = match &origin {
            ReferenceOrigin::Query { select, .. } => (Digest::of([&*select.query]), None),
            ReferenceOrigin::File(file) if source.stored.contains_key(file) => {
                (source.stored[file].clone(), None)
            }
            ReferenceOrigin::File(file) => {
                let text = attached(source, file, line)?;
                let (rows, mut indexer) = (
                    rows_of(text).map_err(|it| it.in_file(file))?,
                    Indexer::new(plan, at),
                );
                let indexed = rows.iter().try_for_each(|it| indexer.push(it.as_bytes()));
                indexed.map_err(|error| Problem::new(error).in_file(file))?;
                (Digest::of(rows), Some((text.into(), indexer.finish())))
            }
        };
        let value = Self {
            origin,
            digest,
            attached,
        };
        Ok(Named { name, line, value })
    }
}
