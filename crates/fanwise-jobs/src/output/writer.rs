//! Delivers one output's numbered rows: skips those it has, batches the rest, and retries for as long as it takes.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fanwise_outputs::{self as outputs, Conflict, Origin, Output, Progress, Row, Written};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::dead_letters::{DeadLetters, DroppedRow};
use super::stream::StreamOutput;
use crate::backoff::Backoff;
use crate::definition::{self, Destination, Named};
use crate::job::{Confirmed, Job};
use crate::store::Checkpoint;
use crate::{Error, ErrorReport, Result};

/// How many batches' rows may wait for a writer. Beyond that the query waits, and the backlog stays in the log.
pub(crate) const BATCHES_WAITING: usize = 16;
const BATCH_ROWS_MAX: usize = 10_000;
/// Shorter than the time after which databases end an idle connection of ours.
const IDLE_TIME: Duration = Duration::from_secs(45);
/// For one call to the output. It doubles each time it is exceeded, so that a slow change of a large table gets through.
const FIRST_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a transaction stays open for its conflicts to reach the dead-letter queue.
const CONFLICTS_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Writer {
    job: Arc<Job>,
    name: String,
    output: Box<dyn Output>,
    drops_unfit_rows: bool,
    /// An edit is waiting, so a row that does not fit ends the run instead of being retried.
    pub has_pending_edit: bool,
    /// The rows before this cannot be computed again without a new run.
    checkpointed: Progress,
    /// The destination is new to the run, so its count is not expected to match.
    is_new: bool,
    progress: Progress,
    /// Whether the destination is outside this server, so that a restore of the server leaves it as it is.
    is_external: bool,
    /// For such a destination that keeps a count: the most rows that it can have had from this run.
    offered: Option<u64>,
    is_open: bool,
    backoff: Backoff,
    timeout: Duration,
}

impl Writer {
    pub fn new(
        job: &Arc<Job>,
        output: &Named<definition::Output>,
        checkpoint: &Checkpoint,
    ) -> Self {
        let (name, context) = (output.key(), &job.context);
        let state = checkpoint.outputs.get(&name).cloned().unwrap_or_default();
        let is_new = state.destination != Some(output.value.fingerprint);
        let origin = Origin {
            has_table: state.has_table && !is_new,
            job: job.name.clone(),
            output: name.clone(),
            run: checkpoint.run.clone(),
        };
        let opened = match &output.value.destination {
            Destination::Database(target) => (context.connector)(target, origin, &context.access),
            Destination::Stream { stream, group } => {
                let (engine, stream, mark) =
                    (context.engine.clone(), stream.clone(), job.keys.sent(&name));
                Box::new(StreamOutput {
                    engine,
                    stream,
                    group_column: group.clone(),
                    origin,
                    mark,
                })
            }
        };
        Self {
            job: job.clone(),
            name,
            output: opened,
            drops_unfit_rows: output.value.drops_unfit_rows,
            has_pending_edit: false,
            checkpointed: state.progress(),
            is_new,
            progress: state.progress(),
            is_external: matches!(output.value.destination, Destination::Database(_)),
            offered: None,
            is_open: false,
            backoff: Backoff::default(),
            timeout: FIRST_TIMEOUT,
        }
    }

    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// Reaches the destination, however long that takes, and learns how far it is.
    pub async fn open(&mut self) -> Result<()> {
        while !self.is_open {
            let _call = self.job.calling(self.subject());
            match timeout(self.timeout, self.read_progress()).await {
                Ok(Ok(None)) => self.is_open = true,
                Ok(Ok(Some(stored))) if stored.rows < self.progress.rows => {
                    return Err(Error::Behind {
                        output: self.name.clone(),
                        has: stored.rows,
                        had: self.progress.rows,
                    });
                }
                Ok(Ok(Some(stored))) => {
                    self.check_not_ahead(stored.rows).await?;
                    (self.progress, self.is_open) = (stored, true);
                }
                Ok(Err(error)) => self.wait_after(error, None).await,
                Err(_) => self.wait_after_timeout().await,
            }
        }
        self.is_new = false;
        Ok(())
    }

    /// Fails if the destination has more rows than this run has offered it, as after a restore of the server.
    /// Those came from input that the server no longer has, so skipping as many would lose new rows.
    async fn check_not_ahead(&mut self, has: u64) -> Result<()> {
        if self.is_external {
            let stored = self
                .job
                .engine()
                .mark(&self.job.keys.offered(&self.name))
                .await?;
            self.offered = stored.max(Some(self.checkpointed.rows));
        }
        match self.offered.is_some_and(|offered| has > offered) {
            true => Err(Error::Ahead {
                output: self.name.clone(),
                has,
            }),
            false => Ok(()),
        }
    }

    async fn read_progress(&mut self) -> Result<Option<Progress>, outputs::Error> {
        match self.output.progress().await? {
            // One that has some of this run's rows is the same database, set back, under another address.
            Some(stored) if self.is_new && stored.rows == 0 && self.checkpointed.rows > 0 => self
                .output
                .skip(stored, self.checkpointed)
                .await
                .map(|()| Some(self.checkpointed)),
            stored => Ok(stored),
        }
    }

    /// Ends only with an error, or when the worker has gone.
    pub async fn run(
        mut self,
        mut batches: mpsc::Receiver<Vec<Row>>,
        confirmed: watch::Sender<Confirmed>,
        dead_letters: DeadLetters,
    ) -> Result<()> {
        self.open().await?;
        confirmed.send_replace(Confirmed {
            progress: self.progress,
            found: Some(self.progress.rows),
            has_table: self.output.has_table(),
        });
        let (mut first, mut limit) = (self.checkpointed.rows, BATCH_ROWS_MAX);
        loop {
            self.job.recover(&self.subject());
            let mut received = Vec::new();
            if timeout(IDLE_TIME, batches.recv_many(&mut received, BATCHES_WAITING))
                .await
                .is_err()
            {
                self.close();
                batches.recv_many(&mut received, BATCHES_WAITING).await;
            }
            if received.is_empty() {
                return Ok(());
            }
            let rows: Vec<Row> = received.into_iter().flatten().collect();
            let end = first + rows.len() as u64;
            if self.offered.is_some_and(|it| it < end) {
                self.job.set_offered(&self.name, end).await?;
                self.offered = Some(end);
            }
            while self.progress.rows < end {
                self.open().await?;
                self.output.note_computed(end);
                let unwritten = rows
                    .get((self.progress.rows - first) as usize..)
                    .unwrap_or_default();
                if !unwritten.is_empty() {
                    limit = self
                        .attempt(
                            &unwritten[..limit.min(unwritten.len())],
                            limit,
                            &dead_letters,
                        )
                        .await?;
                }
                let reached = (self.progress, self.output.has_table());
                confirmed.send_modify(|it| (it.progress, it.has_table) = reached);
            }
            first = end;
        }
    }

    /// Tries one batch, and gives the size for the next. Shrinking it finds a bad row, and gets past throttling.
    async fn attempt(
        &mut self,
        batch: &[Row],
        limit: usize,
        dead_letters: &DeadLetters,
    ) -> Result<usize> {
        let _call = self.job.calling(self.subject());
        let outcome = match timeout(self.timeout, self.output.write(self.progress, batch)).await {
            Ok(Ok(Written::Committed(progress))) => Ok(Ok(progress)),
            Ok(Ok(Written::Conflicts(conflicts))) => {
                self.send_conflicts(batch, conflicts, dead_letters).await?;
                if !self.is_open {
                    return Ok(limit);
                }
                timeout(self.timeout, self.output.commit()).await
            }
            Ok(Err(error)) => Ok(Err(error)),
            Err(elapsed) => Err(elapsed),
        };
        match outcome {
            Ok(Ok(progress)) => {
                self.advance(progress);
                return Ok((limit * 2).min(BATCH_ROWS_MAX));
            }
            Ok(Err(outputs::Error::Unfit(_))) if batch.len() > 1 => return Ok(1),
            Ok(Err(outputs::Error::Unfit(reason))) if self.drops_unfit_rows => {
                self.drop_row(&batch[0], &reason, dead_letters).await?;
            }
            Ok(Err(outputs::Error::Unfit(message))) if self.has_pending_edit => {
                return Err(Error::Query(
                    self.error(message).about(&batch[0].json()).into(),
                ));
            }
            Ok(Err(error @ outputs::Error::Unfit(_))) => {
                self.wait_after(error, Some(&batch[0])).await
            }
            Ok(Err(error)) => self.wait_after(error, None).await,
            Err(_) => self.wait_after_timeout().await,
        }
        Ok((batch.len() / 2).max(1))
    }

    /// The output's transaction is open meanwhile. If the dead-letter queue is slow, it is given up to free its locks.
    async fn send_conflicts(
        &mut self,
        batch: &[Row],
        conflicts: Vec<Conflict>,
        dead_letters: &DeadLetters,
    ) -> Result<()> {
        let (name, first) = (self.name.clone(), self.progress.rows);
        let dropped = |Conflict { at, reason }| DroppedRow {
            number: first + at as u64,
            json: batch[at].json(),
            reason,
        };
        let rows: Vec<_> = conflicts.into_iter().map(dropped).collect();
        if let Some(DroppedRow { json, reason, .. }) = rows.last() {
            self.job
                .note(self.error(format!("skipped a row: {reason}")).about(json));
        }
        let mut sending = pin!(dead_letters.send_conflicts(&name, first, rows));
        match timeout(CONFLICTS_TIME, &mut sending).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.close();
                sending.await
            }
        }
    }

    async fn drop_row(
        &mut self,
        row: &Row,
        reason: &str,
        dead_letters: &DeadLetters,
    ) -> Result<()> {
        let (json, past) = (row.json(), self.progress.after(1));
        self.job
            .note(self.error(format!("dropped a row: {reason}")).about(&json));
        let (number, reason) = (self.progress.rows, reason.into());
        dead_letters
            .send_unfit(
                &self.name,
                DroppedRow {
                    number,
                    json,
                    reason,
                },
            )
            .await?;
        match timeout(self.timeout, self.output.skip(self.progress, past)).await {
            Ok(Ok(())) => self.advance(past),
            Ok(Err(error)) => self.wait_after(error, None).await,
            Err(_) => self.wait_after_timeout().await,
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress) {
        (self.progress, self.backoff, self.timeout) = (progress, Backoff::default(), FIRST_TIMEOUT);
        self.job.recover(&self.subject());
    }

    fn close(&mut self) {
        self.output.close();
        self.is_open = false;
    }

    async fn wait_after_timeout(&mut self) {
        let error =
            outputs::Error::unavailable(format!("no answer in {} s", self.timeout.as_secs()));
        self.timeout = (self.timeout * 2).min(FIRST_TIMEOUT * 60);
        self.wait_after(error, None).await;
    }

    async fn wait_after(&mut self, error: outputs::Error, row: Option<&Row>) {
        let mut report = self.error(&error);
        self.close();
        if let Some(row) = row {
            report = report.about(&row.json());
        }
        self.job.stall(&self.subject(), report);
        let asked = match error {
            outputs::Error::Unavailable { retry_after, .. } => retry_after,
            outputs::Error::Unfit(_) => None,
        };
        sleep(self.backoff.next(asked)).await;
    }

    pub fn subject(&self) -> String {
        format!("output {}", self.name)
    }

    /// Once the output is open it gets rows, and a database's message may quote one.
    fn error(&self, message: impl std::fmt::Display) -> ErrorReport {
        let (subject, full) = (self.subject(), format!("{}: {message}", self.subject()));
        match self.is_open {
            true => self
                .job
                .error(format!("{subject}: a row was not written"))
                .quoting(full),
            false => self.job.error(full),
        }
    }
}
