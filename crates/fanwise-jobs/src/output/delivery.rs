//! Delivers one output's numbered rows: skips those it has, batches the rest, and retries until its owner gives up.

use std::pin::pin;
use std::time::Duration;

use async_trait::async_trait;
use fanwise_outputs::{self as outputs, Conflict, Output, Progress, Row, Written};
use tokio::time::{Instant, sleep, timeout};

use crate::backoff::Backoff;
use crate::{Error, Result};

const BATCH_ROWS_MAX: usize = 10_000;
/// For one call to the output. It doubles each time it is exceeded, so that a slow change of a large table gets through.
const FIRST_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a transaction stays open for its conflicts to reach the dead-letter queue.
const CONFLICTS_TIME: Duration = Duration::from_secs(3);

/// Whom a delivery works for: a server's job, or `fanwise job run`.
#[async_trait]
pub(crate) trait Owner: Send {
    type Call: Send;

    /// Hears that the output is being called, for as long as the result lives.
    fn calling(&self) -> Self::Call;

    /// Hears how many rows the destination has, and fails if they cannot all be this run's.
    async fn check_not_ahead(&mut self, has: u64) -> Result<()>;

    /// Hears why the delivery is about to wait and try again. An error ends it instead.
    fn stall(&mut self, stall: Stall) -> Result<()>;

    fn recover(&mut self);

    /// Hears of a row that is left out. The message may quote the row.
    fn note(&mut self, message: String, row: &str);

    /// Hears how much memory the output's held rows take. False asks for them to be committed now.
    fn may_hold(&mut self, bytes: usize) -> bool;
}

pub(crate) struct Stall<'a> {
    pub error: &'a outputs::Error,
    /// The row that does not fit, if that is the cause.
    pub row: Option<&'a Row>,
    /// Once the output is open it gets rows, and a database's message may quote one.
    pub is_open: bool,
}

/// A row that its output did not take.
pub(crate) struct DroppedRow {
    pub number: u64,
    pub json: String,
    pub reason: String,
}

/// Keeps the rows that an output did not take. Each is durable when the call returns, and is kept once.
#[async_trait]
pub(crate) trait DroppedRows: Sync {
    async fn send_unfit(&self, output: &str, row: DroppedRow) -> Result<()>;

    /// Takes the conflicts of the batch that starts at the row `first`. It has not committed yet, and another attempt
    /// may find the same conflicts in it, or others.
    async fn send_conflicts(&self, output: &str, first: u64, rows: Vec<DroppedRow>) -> Result<()>;
}

/// Rows that the output has taken and not committed.
#[derive(Clone, Copy)]
struct Held {
    rows: usize,
    due: Instant,
}

pub(crate) struct Delivery<O> {
    pub owner: O,
    name: String,
    output: Box<dyn Output>,
    drops_unfit_rows: bool,
    progress: Progress,
    /// The destination is new to the run. If it has no count yet, it is given `progress`.
    pub is_new: bool,
    /// The same goes for this count, at which an earlier edit left the destination.
    pub left_at: Option<u64>,
    held: Option<Held>,
    /// The size of the next batch. Shrinking it finds a bad row, and gets past throttling.
    limit: usize,
    is_open: bool,
    backoff: Backoff,
    timeout: Duration,
}

impl<O: Owner> Delivery<O> {
    /// The destination is known to have had `progress`.
    pub fn new(
        owner: O,
        name: String,
        output: Box<dyn Output>,
        drops_unfit_rows: bool,
        progress: Progress,
    ) -> Self {
        Self {
            owner,
            name,
            output,
            drops_unfit_rows,
            progress,
            is_new: false,
            left_at: None,
            held: None,
            limit: BATCH_ROWS_MAX,
            is_open: false,
            backoff: Backoff::default(),
            timeout: FIRST_TIMEOUT,
        }
    }

    /// What the destination has committed.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    /// The same, with the rows that the output holds.
    pub fn taken(&self) -> Progress {
        self.progress.after(self.held.map_or(0, |it| it.rows))
    }

    /// When to [`flush`](Self::flush), if the output holds rows.
    pub fn due(&self) -> Option<Instant> {
        self.held.map(|it| it.due)
    }

    pub fn has_table(&self) -> bool {
        self.output.has_table()
    }

    /// Reaches the destination, and learns how far it is.
    pub async fn open(&mut self) -> Result<()> {
        while !self.is_open {
            let _call = self.owner.calling();
            match timeout(self.timeout, self.read_progress()).await {
                Ok(Ok(None)) => self.is_open = true,
                Ok(Ok(Some(stored))) => self.resume_at(stored).await?,
                Ok(Err(error)) => self.wait_after(error, None).await?,
                Err(_) => self.wait_after_timeout().await?,
            }
        }
        self.is_new = false;
        Ok(())
    }

    async fn read_progress(&mut self) -> Result<Option<Progress>, outputs::Error> {
        match self.output.progress().await? {
            // One with any other count is the same database, set back, under another address.
            Some(stored)
                if self.is_new
                    && (stored.rows == 0 || Some(stored.rows) == self.left_at)
                    && stored.rows < self.progress.rows =>
            {
                self.output.skip(stored, self.progress).await?;
                Ok(Some(self.progress))
            }
            stored => Ok(stored),
        }
    }

    async fn resume_at(&mut self, stored: Progress) -> Result<()> {
        let (has, had) = (stored.rows, self.progress.rows);
        // The output forgets the rows that it held when its count moves, so it must have moved past them.
        if has != had && has < self.taken().rows {
            let output = self.name.clone();
            let had = if has < had { had } else { self.taken().rows };
            return Err(Error::Behind { output, has, had });
        }
        self.owner.check_not_ahead(has).await?;
        if has != had {
            self.release_held();
        }
        (self.progress, self.is_open) = (stored, true);
        Ok(())
    }

    /// Makes one attempt at those of `rows` that the output has not taken. The first of `rows` has the number `first`.
    pub async fn offer(
        &mut self,
        first: u64,
        rows: &[Row],
        dropped: &impl DroppedRows,
    ) -> Result<()> {
        self.open().await?;
        self.output.note_computed(first + rows.len() as u64);
        let unwritten = rows
            .get((self.taken().rows - first) as usize..)
            .unwrap_or_default();
        if !unwritten.is_empty() {
            self.limit = self
                .attempt(&unwritten[..self.limit.min(unwritten.len())], dropped)
                .await?;
        }
        match self.due().is_some_and(|it| it <= Instant::now()) {
            true => self.flush().await,
            false => Ok(()),
        }
    }

    /// Commits the rows that the output holds.
    pub async fn flush(&mut self) -> Result<()> {
        while self.held.is_some() {
            if !self.is_open {
                self.open().await?;
                continue;
            }
            let _call = self.owner.calling();
            match timeout(self.timeout, self.output.commit()).await {
                Ok(Ok(progress)) => {
                    self.release_held();
                    self.advance(progress);
                }
                Ok(Err(error)) => self.wait_after(error, None).await?,
                Err(_) => self.wait_after_timeout().await?,
            }
        }
        Ok(())
    }

    /// Tries one batch, and gives the size for the next.
    async fn attempt(&mut self, batch: &[Row], dropped: &impl DroppedRows) -> Result<usize> {
        let _call = self.owner.calling();
        let (from, larger) = (self.taken(), (self.limit * 2).min(BATCH_ROWS_MAX));
        let outcome = match timeout(self.timeout, self.output.write(from, batch)).await {
            Ok(Ok(Written::Committed(progress))) => Ok(Ok(progress)),
            Ok(Ok(Written::Held { rows, bytes, wait })) => {
                self.hold(rows, bytes, wait);
                return Ok(larger);
            }
            Ok(Ok(Written::Conflicts(conflicts))) => {
                self.send_conflicts(batch, conflicts, dropped).await?;
                if !self.is_open {
                    return Ok(self.limit);
                }
                timeout(self.timeout, self.output.commit()).await
            }
            Ok(Err(error)) => Ok(Err(error)),
            Err(elapsed) => Err(elapsed),
        };
        match outcome {
            Ok(Ok(progress)) => {
                self.advance(progress);
                return Ok(larger);
            }
            Ok(Err(outputs::Error::Unfit(_))) if self.held.is_some() => self.flush().await?,
            Ok(Err(outputs::Error::Unfit(_))) if batch.len() > 1 => return Ok(1),
            Ok(Err(outputs::Error::Unfit(reason))) if self.drops_unfit_rows => {
                self.drop_row(&batch[0], reason, dropped).await?;
            }
            Ok(Err(error @ outputs::Error::Unfit(_))) => {
                self.wait_after(error, Some(&batch[0])).await?
            }
            Ok(Err(error)) => self.wait_after(error, None).await?,
            Err(_) => self.wait_after_timeout().await?,
        }
        Ok((batch.len() / 2).max(1))
    }

    fn hold(&mut self, rows: usize, bytes: usize, wait: Duration) {
        let wait = if self.owner.may_hold(bytes) {
            wait
        } else {
            Duration::ZERO
        };
        let due = Instant::now() + wait;
        let held = self.held.get_or_insert(Held { rows: 0, due });
        (held.rows, held.due) = (held.rows + rows, held.due.min(due));
        self.owner.recover();
    }

    fn release_held(&mut self) {
        self.held = None;
        self.owner.may_hold(0);
    }

    /// The output's transaction is open meanwhile. If the dead-letter queue is slow, it is given up to free its locks.
    async fn send_conflicts(
        &mut self,
        batch: &[Row],
        conflicts: Vec<Conflict>,
        dropped: &impl DroppedRows,
    ) -> Result<()> {
        let (name, first) = (self.name.clone(), self.progress.rows);
        let row = |Conflict { at, reason }| DroppedRow {
            number: first + at as u64,
            json: batch[at].json(),
            reason,
        };
        let rows: Vec<_> = conflicts.into_iter().map(row).collect();
        if let Some(DroppedRow { json, reason, .. }) = rows.last() {
            self.owner.note(format!("skipped a row: {reason}"), json);
        }
        let mut sending = pin!(dropped.send_conflicts(&name, first, rows));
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
        reason: String,
        dropped: &impl DroppedRows,
    ) -> Result<()> {
        let (json, number, past) = (row.json(), self.progress.rows, self.progress.after(1));
        self.owner.note(format!("dropped a row: {reason}"), &json);
        dropped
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
            Ok(Err(error)) => self.wait_after(error, None).await?,
            Err(_) => self.wait_after_timeout().await?,
        }
        Ok(())
    }

    fn advance(&mut self, progress: Progress) {
        (self.progress, self.backoff, self.timeout) = (progress, Backoff::default(), FIRST_TIMEOUT);
        self.owner.recover();
    }

    pub fn close(&mut self) {
        self.output.close();
        self.is_open = false;
    }

    async fn wait_after_timeout(&mut self) -> Result<()> {
        let error =
            outputs::Error::unavailable(format!("no answer in {} s", self.timeout.as_secs()));
        self.timeout = (self.timeout * 2).min(FIRST_TIMEOUT * 60);
        self.wait_after(error, None).await
    }

    async fn wait_after(&mut self, error: outputs::Error, row: Option<&Row>) -> Result<()> {
        let stall = Stall {
            error: &error,
            row,
            is_open: self.is_open,
        };
        self.close();
        self.owner.stall(stall)?;
        let asked = match error {
            outputs::Error::Unavailable { retry_after, .. } => retry_after,
            outputs::Error::Unfit(_) => None,
        };
        sleep(self.backoff.next(asked)).await;
        Ok(())
    }
}
