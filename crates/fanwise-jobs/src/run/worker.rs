//! Drives a run until it is stopped or fails: hands rows to the writers, moves the clock on, and stores checkpoints.
//!
//! Rows do not wait for a checkpoint; a checkpoint waits for its rows. It is taken, kept in memory while the query goes
//! on, and stored once every output has confirmed the rows before it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanwise_outputs::Row;
use fanwise_sql::{RunError, Timestamp, Value, system_fields};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::state_limit::StateLimit;
use super::{Batch, Failure, Run};
use crate::definition::{Definition, Named};
use crate::input::{log, seek};
use crate::job::{Confirmed, Job};
use crate::output::{BATCHES_WAITING, DeadLetters, Writer};
use crate::store::Checkpoint;
use crate::time::millis;
use crate::{Error, Result};

/// The least time between two looks at the logs, each of which costs a commit.
const POLL_PAUSE: Duration = Duration::from_millis(5);
const CHECKPOINT_PAUSE: Duration = Duration::from_secs(1);
/// A large state lengthens the pause, so that saving it takes a small share of the disk.
const CHECKPOINT_BYTES_A_SECOND: u64 = 2 << 20;
/// How long a stop waits for the outputs. After that the previous checkpoint stands, which is as correct.
const STOP_TIME: Duration = Duration::from_secs(3);

/// An edit that waits until the logs reach back far enough for it.
#[derive(Clone, Copy)]
pub(crate) struct PendingEdit {
    pub read_back: Duration,
    /// It can take over once every output has got this far.
    pub from: Timestamp,
}

pub(crate) struct Worker {
    job: Arc<Job>,
    run: Run,
    state_limit: StateLimit,
    dead_letters: DeadLetters,
    senders: Vec<mpsc::Sender<Vec<Row>>>,
    confirmed: Vec<watch::Receiver<Confirmed>>,
    pending_edit: Option<PendingEdit>,
    unstored: Option<(Checkpoint, Bytes)>,
    has_unsaved_work: bool,
    checkpoint_at: Instant,
}

impl Worker {
    /// Runs the query of `definition`. The settings of outputs and dead letters are the latest revision's all the same.
    pub async fn drive(
        job: &Arc<Job>,
        definition: Arc<Definition>,
        checkpoint: Checkpoint,
        pending_edit: Option<PendingEdit>,
        stop: &CancellationToken,
    ) -> Result<(), Failure> {
        let (engine, settings) = (job.engine(), job.revision()?.definition);
        let writers: Vec<_> = definition
            .outputs
            .iter()
            .map(|it| Writer::new(job, settings.output_like(it), &checkpoint))
            .collect();

        let mut worker = Self {
            job: job.clone(),
            run: Run::resume(job, definition, checkpoint).await?,
            state_limit: StateLimit::new(job.context.state_bytes_max),
            dead_letters: DeadLetters::new(job.clone(), &settings),
            senders: Vec::new(),
            confirmed: Vec::new(),
            pending_edit,

            unstored: None,
            has_unsaved_work: false,
            checkpoint_at: Instant::now(),
        };
        let mut tasks = JoinSet::new();
        for mut writer in writers {
            writer.has_pending_edit = pending_edit.is_some();
            let (sender, batches) = mpsc::channel(BATCHES_WAITING);
            let (report, confirmed) = watch::channel(Confirmed {
                progress: writer.progress(),
                ..Confirmed::default()
            });
            tasks.spawn(engine.scheduled(writer.run(batches, report, worker.dead_letters.clone())));
            worker.senders.push(sender);
            worker.confirmed.push(confirmed);
        }
        let give_up = async {
            stop.cancelled().await;
            if !job.is_stalled() {
                sleep(STOP_TIME).await;
            }
        };
        let outcome = tokio::select! {
            biased;
            Some(ended) = tasks.join_next() => ended.unwrap_or_else(|error| Err(Error::Refused(error.to_string()))).map_err(Failure::from),
            outcome = worker.work(stop) => outcome,
            () = give_up => Ok(()),
        };
        tasks.shutdown().await;
        outcome
    }

    fn report(&self, is_idle: bool) {
        let names = self.run.definition.outputs.iter().map(Named::key);
        let rows = self.run.rows().into_iter().zip(self.confirmed.clone());
        self.job
            .report_position(&self.run.position, names.zip(rows).collect(), is_idle);
    }

    async fn work(&mut self, stop: &CancellationToken) -> Result<(), Failure> {
        self.run.logs.extend().await?;
        let mut looked_at = Instant::now();
        loop {
            let batch = self.step().await?;
            if let Some(error) = batch.failure {
                return Err(self.fail(error).await?);
            }
            if batch.can_checkpoint && (stop.is_cancelled() || self.is_edit_due()) {
                return Ok(self.finish().await?);
            }
            self.advance_checkpoint(batch.can_checkpoint).await?;
            if !batch.is_caught_up {
                tokio::task::yield_now().await;
                continue;
            }
            if self.run.enter_next_era()? {
                // Stored before any row of the new era, so that an edit never has to take over across two.
                self.finish().await?;
                continue;
            }
            if !self.idle(stop).await? {
                return Ok(self.finish().await?);
            }
            sleep_until(looked_at + POLL_PAUSE).await;
            looked_at = Instant::now();
            self.run.logs.extend().await?;
        }
    }

    async fn step(&mut self) -> Result<Batch> {
        let mut rows: Vec<Vec<Row>> = self.senders.iter().map(|_| Vec::new()).collect();
        // Ranks tell apart the rows of one timestamp, and a timestamp can come again in a later era.
        let first_rank = self.run.position.era << 20;
        // Many events arrive in one millisecond, and their rows share one record of system fields.
        let mut last: Option<(Value, Value)> = None;
        let mut system_fields_of = |arrival: &Value| match &last {
            Some((known, fields)) if known == arrival => fields.clone(),
            _ => last
                .insert((arrival.clone(), system_fields(arrival)))
                .1
                .clone(),
        };
        let mut emit = |_, rank, row: fanwise_sql::Row| {
            rows[row.output].push(Row {
                timestamp: row.timestamp,
                rank: first_rank + rank,
                columns: row.to_record().into(),
                optional: row.arrival.map_or(Value::Null, &mut system_fields_of),
            });
        };
        let mut batch = self.run.step(&mut emit).await?;
        self.state_limit
            .note_input(batch.input_bytes as u64, || self.run.state_bytes())?;
        self.has_unsaved_work |= batch.is_eventful;
        batch.retracted.iter().for_each(|it| drop(rows[*it].pop()));
        if !batch.rejected.is_empty() {
            let rejected = std::mem::take(&mut batch.rejected);
            self.dead_letters
                .send_events(rejected, &self.run.position.cursors)
                .await?;
        }
        self.report(false);
        for (sender, rows) in self
            .senders
            .iter()
            .zip(rows)
            .filter(|(_, rows)| !rows.is_empty())
        {
            if sender.send(rows).await.is_err() {
                // The writer has ended, and its error ends the worker.
                pending::<()>().await;
            }
        }
        Ok(batch)
    }

    /// Lets the rows from before a failure of the query out, and explains it.
    async fn fail(&mut self, error: RunError) -> Result<Failure> {
        let (rows, _flushing) = (self.run.rows(), self.job.flush_outputs());
        timeout(STOP_TIME, confirmation(&mut self.confirmed, rows.clone()))
            .await
            .ok();
        self.advance_checkpoint(false).await?;
        // The first release wrote the rows that an event gave before it failed.
        let mut written = self
            .confirmed
            .iter()
            .map(|it| it.borrow().progress.rows)
            .zip(rows);
        let is_partly_written = Some(self.run.position.clock) < self.run.position.upgraded_at
            && written.any(|(written, rows)| written > rows);
        Ok(self.run.explain(&self.job, error, is_partly_written).await)
    }

    /// Waits for a message or a due row. False if the job is to stop instead.
    async fn idle(&mut self, stop: &CancellationToken) -> Result<bool> {
        self.report(true);
        loop {
            let due = self
                .run
                .next_due()
                .into_iter()
                .chain(self.edit_due_at())
                .chain(
                    self.run
                        .tables
                        .next_change(self.run.position.era)
                        .map(|it| it + 1),
                )
                .min();
            let due = self.run.logs.await_time(due);
            // Timers may stand still while the machine sleeps, and the engine's clock does not.
            let wait = due.map(|it| {
                Duration::from_millis(it.saturating_sub(self.job.engine().now()).min(10_000))
            });
            let awaited = self
                .unstored
                .as_ref()
                .map(|(checkpoint, _)| self.rows_of(checkpoint));
            let wants_checkpoint = self.has_unsaved_work && self.unstored.is_none();
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(false),
                grown = self.run.logs.grown() => return grown.map(|()| true),
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {
                    if due <= Some(self.job.engine().now()) {
                        return Ok(true);
                    }
                }
                () = sleep_until(self.checkpoint_at), if wants_checkpoint => {}
                () = confirmation(&mut self.confirmed, awaited.clone().unwrap_or_default()), if awaited.is_some() => {}
            }
            self.advance_checkpoint(true).await?;
        }
    }

    /// Where the next run would start to write, if it took over now.
    fn next_from(&self) -> Option<Timestamp> {
        let run = &self.run;
        let (watermark, reach) = (run.position.watermark, run.definition.plan.reach());
        let each = run
            .sequences
            .iter()
            .map(|it| it.next_from(watermark, reach));
        each.min().flatten()
    }

    fn is_edit_due(&self) -> bool {
        self.pending_edit
            .is_some_and(|it| self.next_from() >= Some(it.from))
    }

    /// When the clock alone will have made the pending edit due.
    fn edit_due_at(&self) -> Option<u64> {
        let definition = &self.run.definition;
        let delay = definition.lateness() + definition.plan.reach();
        Some(millis(self.pending_edit?.from) + delay.as_millis() as u64 + 2)
    }

    fn rows_of(&self, checkpoint: &Checkpoint) -> Vec<u64> {
        let names = self.run.definition.outputs.iter().map(Named::key);
        let states = names.map(|name| checkpoint.outputs.get(&name));
        states
            .map(|it| it.map_or(0, |it| it.sequence.rows))
            .collect()
    }

    /// Takes a checkpoint if one is due, and stores it if the outputs have confirmed its rows.
    async fn advance_checkpoint(&mut self, can_checkpoint: bool) -> Result<()> {
        if can_checkpoint
            && self.has_unsaved_work
            && self.unstored.is_none()
            && Instant::now() >= self.checkpoint_at
        {
            self.take_checkpoint()?;
        }
        let rows = self
            .unstored
            .iter()
            .flat_map(|(checkpoint, _)| self.rows_of(checkpoint));
        if rows
            .zip(&self.confirmed)
            .all(|(rows, confirmed)| confirmed.borrow().progress.rows >= rows)
        {
            self.store_checkpoint().await?;
        }
        Ok(())
    }

    fn take_checkpoint(&mut self) -> Result<()> {
        let (checkpoint, state) = self.run.snapshot()?;
        let pause = Duration::from_millis(state.len() as u64 * 1000 / CHECKPOINT_BYTES_A_SECOND);
        self.checkpoint_at = Instant::now() + pause.max(CHECKPOINT_PAUSE);
        (self.unstored, self.has_unsaved_work) = (Some((checkpoint, state)), false);
        Ok(())
    }

    async fn store_checkpoint(&mut self) -> Result<()> {
        let Some((mut checkpoint, state)) = self.unstored.take() else {
            return Ok(());
        };

        let definition = &self.run.definition;
        let settings = self.job.revision()?.definition;
        for (output, confirmed) in definition.outputs.iter().zip(&self.confirmed) {
            let (state, confirmed) = (
                checkpoint.outputs.entry(output.key()).or_default(),
                *confirmed.borrow(),
            );
            state.duplicates = confirmed.progress.duplicates;
            if confirmed.found.is_some() {
                state.has_table = confirmed.has_table;
            }
            state.destination = confirmed
                .found
                .map(|_| settings.output_like(output).value.fingerprint)
                .or(state.destination);
        }
        checkpoint.last_error = self.job.last_error();
        // The logs keep what an edit of the query would have to read again.
        let from = checkpoint.next_from(definition.plan.reach());
        let read_back = definition
            .plan
            .read_back()
            .max(self.pending_edit.map(|it| it.read_back).unwrap_or_default());
        let (engine, mut keep_from) = (self.job.engine(), Vec::new());
        for cursor in &checkpoint.cursors {
            let offset = seek(engine, cursor.topic, checkpoint.era, from, read_back).await?;
            let offset = offset.max(cursor.origin).min(cursor.next);
            keep_from.push(log::reader_position(engine, cursor.topic, offset));
        }
        let saving = self.job.keys.save(&checkpoint, Some(state), &keep_from);
        Ok(engine.transact(saving).await?)
    }

    /// Stores a last checkpoint. It closes no window.
    async fn finish(&mut self) -> Result<()> {
        self.take_checkpoint()?;
        let _flushing = self.job.flush_outputs();
        confirmation(&mut self.confirmed, self.run.rows()).await;
        self.store_checkpoint().await
    }
}

/// Waits until each output has confirmed this many rows.
async fn confirmation(confirmed: &mut [watch::Receiver<Confirmed>], rows: Vec<u64>) {
    for (confirmed, rows) in confirmed.iter_mut().zip(rows) {
        if confirmed
            .wait_for(|it| it.progress.rows >= rows)
            .await
            .is_err()
        {
            pending::<()>().await;
        }
    }
}
