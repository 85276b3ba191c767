//! Reference data that lies in logs: the results of queries, and large files.
//!
//! A table's rows are messages of a hidden topic. A query's table has a second log, with a message for each *version*.
//! That message's arrival is the moment from which the version applies, in the same order as the job's events. So a run
//! that is repeated changes versions between the same two events.

mod files;
mod refresh;
mod tables;

use std::ops::Range;
use std::sync::Arc;

use fanwise_engine::account::{Budget, Holder, Reservation};
use fanwise_engine::{Edit, Engine};
use fanwise_model::{Catalog, Change, Error, Id, Reader, Time};
use fanwise_sql::{Index, Indexer, Plan};
use serde::{Deserialize, Serialize};

use crate::definition::rows::PART_BYTES;
use crate::definition::{Definition, Named, Reference, ReferenceOrigin};
use crate::input::binding::hidden_log;
use crate::store::{Keys, decode};
use crate::{Problem, Result};
pub(crate) use files::{check_files, delete_abandoned, upload};
pub(crate) use refresh::{Refreshes, refreshing, status};
pub(crate) use tables::{Tables, latest};

/// One result of a reference query.
#[derive(Clone, Serialize, Deserialize)]
struct Version {
    /// Its offsets in the log of rows.
    parts: Range<u64>,
    rows: u64,
    digest: String,
}

/// The logs of a reference query.
#[derive(Clone, Copy)]
struct QueryLogs {
    versions: Id,
    rows: Id,
}

impl QueryLogs {
    fn keys(keys: Keys, table: &Named<Reference>) -> [String; 2] {
        ["versions", "rows"].map(|it| {
            keys.key(format_args!(
                "reference/{}/{}/{it}",
                table.value.digest,
                table.key()
            ))
        })
    }

    fn find(engine: &Engine, keys: Keys, table: &Named<Reference>) -> Result<Self> {
        let [versions, rows] =
            Self::keys(keys, table).map(|it| engine.topic(&it).map(|it| it.meta.id));
        let (versions, rows) = versions.zip(rows).ok_or(Error::NoSuchTopic)?;
        Ok(Self { versions, rows })
    }

    /// The version at an offset, with the era and time from which it applies.
    async fn version(self, engine: &Engine, offset: u64) -> Result<(Version, (u64, Time))> {
        let logged = engine
            .read_log(self.versions, offset..offset + 1, 0)
            .await?
            .pop();
        let logged = logged.ok_or(Error::Conflict)?;
        Ok((
            decode(logged.message.body.as_bytes())?,
            (logged.era, logged.arrived),
        ))
    }

    /// The latest version, with its offset and time.
    async fn latest(self, engine: &Engine) -> Result<Option<(u64, Version, Time)>> {
        let Some(offset) = engine.log_status(self.versions).await?.end.checked_sub(1) else {
            return Ok(None);
        };
        let (version, (_, time)) = self.version(engine, offset).await?;
        Ok(Some((offset, version, time)))
    }
}

/// Makes a hidden topic whose log is kept from its reader's position on. The reader has the topic's key.
fn kept_log(edit: &mut Edit, key: String, job: &str) -> Id {
    let topic = hidden_log(edit, key.clone(), job);
    edit.push(Change::PutReader(Reader::new(key, topic, 0)));
    topic
}

/// Gives each reference query its logs, and finds those of the large files.
pub(crate) fn bind(
    edit: &mut Edit,
    definition: &Definition,
    keys: Keys,
) -> Result<Vec<Id>, Problem> {
    let mut logs = Vec::new();
    for table in definition
        .references
        .iter()
        .filter(|it| it.value.attached.is_none())
    {
        match &table.value.origin {
            ReferenceOrigin::File(_) => {
                logs.push(file_log(edit.catalog(), &definition.name, table)?)
            }
            ReferenceOrigin::Query { .. } => {
                logs.extend(
                    QueryLogs::keys(keys, table).map(|key| kept_log(edit, key, &definition.name)),
                );
            }
        }
    }
    Ok(logs)
}

fn file_log(catalog: &Catalog, job: &str, table: &Named<Reference>) -> Result<Id, Problem> {
    let found = catalog.topics.get(&files::key(job, &table.value.digest));
    let missing = || {
        format!(
            "the server does not have the {}; apply the job again",
            table.value.origin
        )
    };
    found
        .map(|it| it.meta.id)
        .ok_or_else(|| Problem::at(table.line, missing()))
}

/// One version of a table, indexed for a plan.
pub(crate) struct Table {
    pub index: Index,
    _memory: Reservation,
}

/// A job's share of the memory for jobs, for one table.
struct Memory {
    budget: Budget,
    reservation: Reservation,
}

impl Memory {
    fn new(engine: &Engine, job: &str) -> Self {
        let budget = engine.account().jobs.clone();
        let reservation = budget.charge(&Holder::named("job", job), 0);
        Self {
            budget,
            reservation,
        }
    }

    /// The error is transient, unless no job could ever have that much.
    fn resize(&mut self, bytes: usize) -> Result<()> {
        let most = self.budget.share_alone();
        if bytes as u64 > most {
            return Err(crate::Error::Refused(format!(
                "a table of reference data needs more than the {} MiB of memory that this server can give to a job",
                most >> 20
            )));
        }
        Ok(self
            .reservation
            .try_resize(bytes as u64)
            .map_err(Error::from)?)
    }
}

/// Makes a [`Table`] of parts.
struct Builder<'a> {
    indexer: Indexer<'a>,
    memory: Memory,
}

impl<'a> Builder<'a> {
    /// `at` is the table's place among the plan's.
    fn new(plan: &'a Plan, at: usize, memory: Memory) -> Self {
        Self {
            indexer: Indexer::new(plan, at),
            memory,
        }
    }

    async fn add(&mut self, part: &str) -> Result<()> {
        let indexed = part
            .lines()
            .try_for_each(|it| self.indexer.push(it.as_bytes()));
        indexed.map_err(Problem::new)?;
        self.memory.resize(self.indexer.memory())?;
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Adds the parts at these offsets of a log, and shows each to `inspect`.
    async fn add_stored(
        &mut self,
        engine: &Engine,
        topic: Id,
        mut offsets: Range<u64>,
        mut inspect: impl FnMut(&str),
    ) -> Result<()> {
        while !offsets.is_empty() {
            let parts = match engine.read_log(topic, offsets.clone(), PART_BYTES).await {
                Err(Error::LogTrimmed { .. }) => Vec::new(),
                read => read?,
            };
            if parts.is_empty() {
                return Err(crate::Error::Refused(
                    "the job's reference data outgrew the server's --max-log-size, and rows of it were lost".into(),
                ));
            }
            for part in parts {
                inspect(&part.message.body);
                self.add(&part.message.body).await?;
                offsets.start += 1;
            }
        }
        Ok(())
    }

    fn finish(self) -> Arc<Table> {
        Arc::new(Table {
            index: self.indexer.finish(),
            _memory: self.memory.reservation,
        })
    }
}
