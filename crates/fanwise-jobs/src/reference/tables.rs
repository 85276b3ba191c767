//! Gives a run's query the version of each table that applies at the run's time.

use std::sync::Arc;

use fanwise_engine::Engine;
use fanwise_model::Time;
use fanwise_sql::{Indexer, Plan, Run};

use super::{Builder, Memory, QueryLogs, Refreshes, Table, file_log};
use crate::definition::rows::rows_of;
use crate::definition::{Definition, Named, Reference, ReferenceOrigin};
use crate::input::MergedLogs;
use crate::job::Job;
use crate::{Error, Result};

/// The tables of one run that lie in logs.
pub(crate) struct Tables {
    engine: Engine,
    definition: Arc<Definition>,
    refreshes: Arc<Refreshes>,
    files: Vec<Arc<Table>>,
    queries: Vec<QueryTable>,
}

struct QueryTable {
    /// Its place among the plan's tables.
    at: usize,
    logs: QueryLogs,
    /// The key of the reader that keeps its versions.
    reader: String,
    /// The offset of the version that applies, and its rows.
    current: Option<(u64, Arc<Table>)>,
    /// The era and time of the version after that, if it is known.
    next: Option<(u64, Time)>,
}

impl Tables {
    pub async fn open(
        job: &Job,
        definition: &Arc<Definition>,
        logs: &mut MergedLogs,
    ) -> Result<Self> {
        let (mut files, mut queries) = (Vec::new(), Vec::new());
        for (at, table) in definition.references.iter().enumerate() {
            match &table.value.origin {
                _ if table.value.attached.is_some() => {}
                ReferenceOrigin::File(_) => {
                    files.push(latest(job, table, &definition.plan, at).await?)
                }
                ReferenceOrigin::Query { .. } => {
                    let found = QueryLogs::find(job.engine(), job.keys, table)?;
                    let [reader, _] = QueryLogs::keys(job.keys, table);
                    logs.watch(found.versions);
                    queries.push(QueryTable {
                        at,
                        logs: found,
                        reader,
                        current: None,
                        next: None,
                    });
                }
            }
        }
        Ok(Self {
            engine: job.engine().clone(),
            definition: definition.clone(),
            refreshes: job.refreshes.clone(),
            files,
            queries,
        })
    }

    /// Gives the query the versions that apply at `time`. True if one of them has replaced another.
    ///
    /// The first version that is kept also applies to all earlier times.
    pub async fn move_to(
        &mut self,
        era: u64,
        time: Time,
        logs: &MergedLogs,
        query: &mut Run,
    ) -> Result<bool> {
        let (engine, mut is_changed) = (&self.engine, false);
        for table in &mut self.queries {
            let end = logs.end_of(table.logs.versions);
            table.find_next(engine, end).await?;
            if table.current.is_some() && table.next.is_none_or(|it| it > (era, time)) {
                continue;
            }
            let name = &self.definition.references[table.at].name;
            let last = end.checked_sub(1).ok_or_else(|| no_version(name))?;
            let after = engine.seek_log(table.logs.versions, era, time + 1).await?;
            let first = engine.mark(&table.reader).await?.unwrap_or(0);
            let offset = after.saturating_sub(1).max(first).min(last);
            // Loading is slow and memory may be short, so the old version goes first.
            is_changed |= table.current.take().is_some();
            query.set_reference(&Indexer::new(&self.definition.plan, table.at).finish());
            let rows = match self
                .refreshes
                .take_indexed(&self.definition, table.at, offset)
            {
                Some(rows) => rows,
                None => {
                    let parts = table.logs.version(engine, offset).await?.0.parts;
                    let memory = Memory::new(engine, &self.definition.name);
                    let mut builder = Builder::new(&self.definition.plan, table.at, memory);
                    builder
                        .add_stored(engine, table.logs.rows, parts, |_| {})
                        .await?;
                    builder.finish()
                }
            };
            (table.current, table.next) = (Some((offset, rows)), None);
            table.find_next(engine, end).await?;
        }
        let current = self
            .queries
            .iter()
            .flat_map(|it| &it.current)
            .map(|it| &it.1);
        self.files
            .iter()
            .chain(current)
            .for_each(|it| query.set_reference(&it.index));
        Ok(is_changed)
    }

    /// When the next version starts to apply. The query must not go beyond that time before [`Tables::move_to`].
    pub fn next_change(&self, era: u64) -> Option<Time> {
        let next = self.queries.iter().filter_map(|it| it.next);
        next.filter(|it| it.0 == era).map(|it| it.1).min()
    }
}

impl QueryTable {
    async fn find_next(&mut self, engine: &Engine, end: u64) -> Result<()> {
        if let Some((offset, _)) = self.current
            && self.next.is_none()
            && offset + 1 < end
        {
            let first = engine.mark(&self.reader).await?.unwrap_or(0);
            self.next = Some(self.logs.version(engine, first.max(offset + 1)).await?.1);
        }
        Ok(())
    }
}

fn no_version(name: &str) -> Error {
    Error::Refused(format!(
        "the query of the reference {name} has not given a result yet"
    ))
}

/// The latest version of any of a job's tables, indexed as the table at `at` of any plan.
pub(crate) async fn latest(
    job: &Job,
    table: &Named<Reference>,
    plan: &Plan,
    at: usize,
) -> Result<Arc<Table>> {
    let engine = job.engine();
    let mut builder = Builder::new(plan, at, Memory::new(engine, &job.name));
    if let Some((text, _)) = &table.value.attached {
        let indexed = rows_of(text)?
            .iter()
            .try_for_each(|it| builder.indexer.push(it.as_bytes()));
        indexed.map_err(crate::Problem::new)?;
        builder.memory.resize(builder.indexer.memory())?;
        return Ok(builder.finish());
    }
    let (topic, parts) = match &table.value.origin {
        ReferenceOrigin::File(_) => {
            let topic = engine.lookup(|catalog| file_log(catalog, &job.name, table))?;
            (topic, 0..engine.log_status(topic).await?.end)
        }
        ReferenceOrigin::Query { .. } => {
            let logs = QueryLogs::find(engine, job.keys, table)?;
            let (_, version, _) = logs
                .latest(engine)
                .await?
                .ok_or_else(|| no_version(&table.name))?;
            (logs.rows, version.parts)
        }
    };
    builder.add_stored(engine, topic, parts, |_| {}).await?;
    Ok(builder.finish())
}
