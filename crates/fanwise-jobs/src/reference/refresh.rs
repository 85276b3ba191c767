//! Runs a started job's reference queries on their timers, and stores each result that differs from the last.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::Transaction;
use fanwise_engine::account::Holder;
use fanwise_model::{Message, Time};
use fanwise_outputs::Select;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::{Builder, Memory, QueryLogs, Table, Version};
use crate::backoff::Backoff;
use crate::definition::rows::{PART_BYTES, Parts};
use crate::definition::{Definition, Named, Reference, ReferenceOrigin};
use crate::input::kafka::{is_packed, load_position};
use crate::input::log;
use crate::job::Job;
use crate::store::{Revision, encode};
use crate::time::rfc3339;
use crate::{Error, ErrorReport, ReferenceStatus, Result};

/// Small enough not to hold up the requests that share a commit.
const PARTS_A_COMMIT: usize = 4;
/// After a failure, the query is tried again this soon at the latest.
const RETRY_MAX: Duration = Duration::from_secs(60);

/// What a job's refreshes leave for its status and its run, by the tables' places in the plan.
#[derive(Default)]
pub(crate) struct Refreshes(Mutex<BTreeMap<usize, Refresh>>);

#[derive(Clone, Default)]
struct Refresh {
    /// When the query last succeeded.
    checked: Option<Time>,
    /// While it fails: since when, and its last error.
    failure: Option<(Time, ErrorReport)>,
    /// The offset of the latest version and its rows, so that the run need not pause to index them.
    indexed: Option<(Arc<Definition>, u64, Arc<Table>)>,
}

impl Refreshes {
    fn update<T>(&self, at: usize, change: impl FnOnce(&mut Refresh) -> T) -> T {
        change(self.0.lock().entry(at).or_default())
    }

    pub(super) fn take_indexed(
        &self,
        definition: &Arc<Definition>,
        at: usize,
        offset: u64,
    ) -> Option<Arc<Table>> {
        let fits =
            |it: &mut (Arc<Definition>, u64, _)| Arc::ptr_eq(&it.0, definition) && it.1 == offset;
        Some(self.update(at, |it| it.indexed.take_if(fits))?.2)
    }
}

/// Refreshes the job's tables for as long as `work` lasts, which starts once each table has a version.
///
/// `None` if the job is stopped before that.
pub(crate) async fn refreshing<T>(
    job: &Arc<Job>,
    stop: &CancellationToken,
    work: impl Future<Output = T>,
) -> Option<T> {
    let (mut tasks, mut first_versions) = (JoinSet::new(), Vec::new());
    for revision in job.revision().iter() {
        for (at, table) in revision.definition.references.iter().enumerate() {
            if let ReferenceOrigin::Query { select, refresh } = &table.value.origin {
                let refresher = Refresher {
                    job: job.clone(),
                    revision: revision.clone(),
                    at,
                    select: select.clone(),
                    has_version: CancellationToken::new(),
                };
                first_versions.push(refresher.has_version.clone());
                tasks.spawn(job.engine().scheduled(refresher.run(*refresh)));
            }
        }
    }
    let ready = async {
        for has_version in &first_versions {
            has_version.cancelled().await;
        }
    };
    let outcome = match stop.run_until_cancelled(ready).await {
        Some(()) => Some(work.await),
        None => None,
    };
    tasks.shutdown().await;
    job.refreshes.0.lock().clear();
    outcome
}

struct Refresher {
    job: Arc<Job>,
    revision: Revision,
    at: usize,
    select: Select,
    has_version: CancellationToken,
}

impl Refresher {
    fn table(&self) -> &Named<Reference> {
        &self.revision.definition.references[self.at]
    }

    async fn run(self, every: Option<Duration>) {
        let (job, subject) = (&self.job, format!("reference {}", self.table().name));
        let mut backoff = Backoff::default();
        loop {
            let started = Instant::now();
            let Err(error) = self.refresh(every.is_some()).await else {
                job.refreshes.update(self.at, |it| it.failure = None);
                job.recover(&subject);
                backoff = Backoff::default();
                match every.and_then(|it| started.checked_add(it)) {
                    Some(due) => sleep_until(due).await,
                    None => pending().await,
                }
                continue;
            };
            let (what, pause) = match self.has_version.is_cancelled() {
                true => (
                    "cannot be refreshed, so its last version stays",
                    every.unwrap_or(RETRY_MAX).min(RETRY_MAX),
                ),
                false => ("cannot be read", backoff.next(None)),
            };
            // A database's message, or one about a row, may quote the table.
            let report = job
                .error(format!("{subject} {what}"))
                .quoting(format!("{subject} {what}: {error}"));
            job.refreshes.update(self.at, |it| {
                let since = it.failure.take().map_or(job.engine().now(), |it| it.0);
                it.failure = Some((since, report.clone()));
            });
            match self.has_version.is_cancelled() {
                true => job.note(report),
                false => job.stall(&subject, report),
            }
            sleep(pause).await;
        }
    }

    /// Without `replaces`, a version that is stored already will do.
    async fn refresh(&self, replaces: bool) -> Result<()> {
        let (job, engine, definition) = (&self.job, self.job.engine(), &self.revision.definition);
        let logs = QueryLogs::find(engine, job.keys, self.table())?;
        let latest = logs.latest(engine).await?;
        if latest.is_some() {
            self.has_version.cancel();
            self.release_old_versions(logs).await?;
            if !replaces {
                return Ok(());
            }
        }
        let (parts, _memory) = self.select().await?;
        let digest = parts.digest();
        if latest.is_none_or(|(_, version, _)| version.digest != digest) {
            // Rows that the query cannot use fail the refresh, and not the job.
            let mut builder =
                Builder::new(&definition.plan, self.at, Memory::new(engine, &job.name));
            for part in &parts.parts {
                builder.add(part).await?;
            }
            self.store(logs, parts, digest, builder.finish()).await?;
        }
        job.refreshes
            .update(self.at, |it| it.checked = Some(engine.now()));
        self.has_version.cancel();
        Ok(())
    }

    async fn select(&self) -> Result<(Parts, Memory)> {
        let engine = self.job.engine();
        let connection = engine.account().job_files.try_reserve(&Holder::Unnamed, 1);
        let _connection = connection.map_err(fanwise_model::Error::from)?;
        let (mut parts, mut memory) = (Parts::default(), Memory::new(engine, &self.job.name));
        let take = |row: &str| {
            let count = parts.parts.len();
            parts.push(row)?;
            match parts.parts.len() > count {
                true => memory
                    .resize(parts.bytes + PART_BYTES)
                    .map_err(|it| it.to_string()),
                false => Ok(()),
            }
        };
        let selected = self.select.run(&self.job.context.access, take).await;
        selected.map_err(|error| Error::Refused(error.to_string()))?;
        Ok((parts, memory))
    }

    /// The version's own message goes last. Rows that an interruption leaves without one are never read.
    async fn store(
        &self,
        logs: QueryLogs,
        parts: Parts,
        digest: String,
        table: Arc<Table>,
    ) -> Result<()> {
        let engine = self.job.engine();
        if parts.bytes as u64 > self.job.context.log_bytes_max / 2 {
            return Err(Error::Refused(
                "it takes more than half of the server's --max-log-size".into(),
            ));
        }
        let publish = |topic, bodies: &mut dyn Iterator<Item = String>| {
            let messages = bodies.map(|body| Message {
                body,
                ..<_>::default()
            });
            engine.transact(Transaction {
                publish: vec![(topic, messages.collect())],
                ..Transaction::default()
            })
        };
        let first = engine.log_status(logs.rows).await?.end;
        let version = Version {
            parts: first..first + parts.parts.len() as u64,
            rows: parts.rows,
            digest,
        };
        let mut bodies = parts.parts.into_iter();
        while bodies.len() > 0 {
            let publishing = publish(logs.rows, &mut bodies.by_ref().take(PARTS_A_COMMIT));
            publishing.await?;
        }
        if engine.log_status(logs.rows).await?.end != version.parts.end {
            return Err(Error::Refused(
                "a commit that had got no answer came between its rows".into(),
            ));
        }
        let indexed = (
            self.revision.definition.clone(),
            engine.log_status(logs.versions).await?.end,
            table,
        );
        self.job
            .refreshes
            .update(self.at, |it| it.indexed = Some(indexed));
        let publishing = publish(logs.versions, &mut [encode(&version)].into_iter());
        Ok(publishing.await?)
    }

    /// Lets the versions go that ended before the oldest event that the job can still read.
    async fn release_old_versions(&self, logs: QueryLogs) -> Result<()> {
        let (engine, keys) = (self.job.engine(), self.job.keys);
        let mut after = engine.log_status(logs.versions).await?.end;
        let cursors = self.job.checkpoint().await?.unwrap_or_default().cursors;
        for topic in self
            .revision
            .topics()
            .chain(cursors.iter().map(|it| it.topic))
        {
            // A Kafka input can still get records from as far back as its clock.
            let clock = match is_packed(engine, topic) {
                true => Some((0, load_position(engine, topic).await?.1.clock)),
                false => None,
            };
            let status = log::status(&self.job, topic).await?;
            let first = log::read(engine, topic, status.first..status.end, 0).await;
            if let Err(fanwise_model::Error::LogTrimmed { .. }) = first {
                return Ok(());
            }
            // Another shard's eras say nothing of this one's.
            let is_here = engine.shard_of_log(topic) == engine.shard();
            let first = first?
                .first()
                .map(|it| (if is_here { it.era } else { 0 }, it.arrived));
            if let Some((era, time)) = first.or(clock) {
                after = after.min(engine.seek_log(logs.versions, era, time).await?);
            }
        }
        let ([versions, rows], offset) =
            (QueryLogs::keys(keys, self.table()), after.saturating_sub(1));
        if engine.mark(&versions).await? >= Some(offset) {
            return Ok(());
        }
        let first_row = logs.version(engine, offset).await?.0.parts.start;
        let marks = vec![(versions, Some(offset)), (rows, Some(first_row))];
        Ok(engine
            .transact(Transaction {
                marks,
                ..<_>::default()
            })
            .await?)
    }
}

pub(crate) async fn status(job: &Job, definition: &Definition) -> Result<Vec<ReferenceStatus>> {
    let mut all = Vec::new();
    for (at, table) in definition.references.iter().enumerate() {
        let latest = match table.value.origin {
            ReferenceOrigin::File(_) => None,
            ReferenceOrigin::Query { .. } => {
                QueryLogs::find(job.engine(), job.keys, table)?
                    .latest(job.engine())
                    .await?
            }
        };
        let Refresh {
            checked, failure, ..
        } = job.refreshes.0.lock().get(&at).cloned().unwrap_or_default();
        let (failing_since, error) = failure.unzip();
        all.push(ReferenceStatus {
            name: table.name.clone(),
            source: table.value.origin.to_string(),
            rows: latest.as_ref().map(|(_, version, _)| version.rows),
            changed: latest.map(|(.., time)| rfc3339(time)),
            checked: checked.map(rfc3339),
            failing_since: failing_since.map(rfc3339),
            error,
        });
    }
    Ok(all)
}
