//! Drives a run until it is stopped or fails: hands rows to the writers, moves the clock on, and stores checkpoints.
//!
//! Rows do not wait for a checkpoint; a checkpoint waits for its rows. It is taken, kept in memory while the query goes
//! on, and stored once every output has confirmed the rows before it.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::account::Reservation;
use fanwise_outputs::Row;
use fanwise_sql::{RunError, Timestamp, Value, system_fields};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::released::Amount;
use super::schedule::Schedule;
use super::{Batch, Failure, Run, Snapshot};
use crate::definition::{Definition, Named};
use crate::input::{log, seek_stored};
use crate::job::{Confirmed, Job};
use crate::output::{BATCHES_WAITING, DeadLetters, RowMemory, Rows, Writer};
use crate::store::Checkpoint;
use crate::time::millis;
use crate::{Error, Result};

/// The least time between two looks at the logs, each of which costs a commit.
const POLL_PAUSE: Duration = Duration::from_millis(5);
/// How long a stop waits for the outputs. After that the previous checkpoint stands, which is as correct.
const STOP_TIME: Duration = Duration::from_secs(3);

/// Every shard of a cluster notices a step of the clock within this time.
const STEP_NOTICE_TIME: Duration = Duration::from_secs(2);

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
    dead_letters: DeadLetters,
    senders: Vec<mpsc::Sender<Rows>>,
    /// For each output, the rows that are held back, and their size: see [`Batch::held`].
    held: Vec<(Vec<Row>, usize)>,
    held_memory: Reservation,
    row_memory: RowMemory,
    confirmed: Vec<watch::Receiver<Confirmed>>,
    pending_edit: Option<PendingEdit>,
    unstored: Option<(Snapshot, Reservation)>,
    /// The last checkpoint keeps the input of events that waited in its state, which a tick alone can set free.
    has_waiting_events: bool,
    schedule: Schedule,
}

impl Worker {
    /// Runs the query of `definition`. The settings of outputs and dead letters are the latest revision's all the same.
    pub async fn drive(
        job: &Arc<Job>,
        definition: Arc<Definition>,
        mut checkpoint: Checkpoint,
        pending_edit: Option<PendingEdit>,
        stop: &CancellationToken,
    ) -> Result<(), Failure> {
        let (engine, settings) = (job.engine(), job.revision()?.definition);
        for output in &definition.outputs {
            let state = checkpoint.outputs.entry(output.key()).or_default();
            state.leave_for(settings.output_like(output).value.fingerprint);
        }
        let writers: Vec<_> = definition
            .outputs
            .iter()
            .map(|it| Writer::new(job, settings.output_like(it), &checkpoint))
            .collect();

        let budget = &engine.account().jobs;
        let mut worker = Self {
            job: job.clone(),
            run: Run::resume(job, definition, checkpoint).await?,
            dead_letters: DeadLetters::new(job.clone(), &settings),
            senders: Vec::new(),
            held: writers.iter().map(|_| <_>::default()).collect(),
            held_memory: budget.charge(&job.holder(), 0),
            row_memory: RowMemory::new(budget, job.holder()),
            confirmed: Vec::new(),
            pending_edit,
            unstored: None,
            has_waiting_events: false,
            schedule: Schedule::default(),
        };
        if worker.run.logs.has_remote_log() {
            // A crash may have come between the last checkpoint and the move of its readers on other shards. If one of
            // those logs is full, no event will come to cause another.
            worker.schedule.note_work(0);
        }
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
                return Err(self.fail(error, batch.is_partly_given).await?);
            }
            if batch.can_checkpoint && (stop.is_cancelled() || self.is_edit_due()) {
                return Ok(self.finish().await?);
            }
            let room = self.job.engine().room_for_jobs();
            if batch.can_checkpoint && room.is_some_and(|it| self.schedule.is_pressing(it)) {
                self.finish().await?;
            }
            self.advance_checkpoint(batch.can_checkpoint).await?;
            if !batch.is_caught_up {
                tokio::task::yield_now().await;
                continue;
            }
            if self.run.logs.needs_choice_of_eras() {
                sleep(STEP_NOTICE_TIME).await;
                self.run.logs.extend().await?;
                self.run.choose_ending_eras();
                self.finish().await?;
                continue;
            }
            if self.run.enter_next_era(self.job.engine())? {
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
        let memory = self.row_memory.clone();
        self.wait_for(memory.has_room()).await?;
        // Ranks tell apart the rows of one timestamp, and a timestamp can come again in a later era.
        let first_rank = self.run.position.latest_era() << 20;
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
            self.held[row.output].0.push(Row {
                timestamp: row.timestamp,
                rank: first_rank + rank,
                columns: row.to_record().into(),
                optional: row.arrival.map_or(Value::Null, &mut system_fields_of),
            });
        };
        let mut batch = self.run.step(&mut emit).await?;
        self.run.state_limit.check()?;
        if batch.is_eventful || self.has_waiting_events {
            self.schedule
                .note(&batch, self.run.state_limit.saved_bytes());
        }
        let ready = self.split_off_ready(&batch);
        if !batch.rejected.is_empty() {
            let rejected = std::mem::take(&mut batch.rejected);
            let (letters, cursors) = (self.dead_letters.clone(), self.run.position.cursors.clone());
            self.wait_for(letters.send_events(rejected, &cursors))
                .await??;
        }
        self.report(false);
        for (sender, rows) in ready {
            if self.wait_for(sender.send(rows)).await?.is_err() {
                // The writer has ended, and its error ends the worker.
                pending::<()>().await;
            }
        }
        Ok(batch)
    }

    /// Takes the rows that need no longer be held back, with the way to their writers.
    fn split_off_ready(&mut self, batch: &Batch) -> Vec<(mpsc::Sender<Rows>, Rows)> {
        let mut ready = Vec::new();
        for (output, (rows, bytes)) in self.held.iter_mut().enumerate() {
            let kept: Amount = batch.held.get(output).copied().unwrap_or_default();
            *bytes += batch.emitted[output].bytes;
            if rows.len() > kept.rows {
                let later = rows.split_off(rows.len() - kept.rows);
                let size = std::mem::replace(bytes, kept.bytes) - kept.bytes;
                let rows = (self.row_memory).count(std::mem::replace(rows, later), size as u64);
                ready.push((self.senders[output].clone(), rows));
            }
        }
        let held = self.held.iter().map(|(_, bytes)| *bytes as u64);
        self.held_memory.set(held.sum());
        ready
    }

    /// Waits for the writers, and meanwhile stores a checkpoint whose rows they have confirmed. On a full store, that
    /// is what makes room for them.
    async fn wait_for<T>(&mut self, wait: impl Future<Output = T>) -> Result<T> {
        let mut wait = pin!(wait);
        loop {
            tokio::select! {
                biased;
                outcome = &mut wait => return Ok(outcome),
                () = self.unstored_is_confirmed() => {}
            }
            self.advance_checkpoint(false).await?;
        }
    }

    async fn unstored_is_confirmed(&mut self) {
        match self.awaited_rows() {
            Some(rows) => confirmation(&mut self.confirmed, rows).await,
            None => pending().await,
        }
    }

    /// Lets the rows from before a failure of the query out, and explains it.
    async fn fail(&mut self, error: RunError, is_partly_given: bool) -> Result<Failure> {
        let (rows, _flushing) = (self.run.rows(), self.job.flush_outputs());
        timeout(STOP_TIME, confirmation(&mut self.confirmed, rows.clone()))
            .await
            .ok();
        while self.is_unstored_confirmed() {
            self.store_some().await?;
        }
        // The first release wrote the rows that an event gave before it failed.
        let mut written = self
            .confirmed
            .iter()
            .map(|it| it.borrow().progress.rows)
            .zip(rows);
        let is_partly_written = is_partly_given
            || Some(self.run.position.clock) < self.run.position.upgraded_at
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
                .chain(self.run.next_table_change().map(|it| it + 1))
                .min();
            let due = self.run.logs.await_time(due);
            // Timers may stand still while the machine sleeps, and the engine's clock does not.
            let wait = due.map(|it| {
                Duration::from_millis(it.saturating_sub(self.job.engine().now()).min(10_000))
            });
            let (awaited, now) = (self.awaited_rows(), Instant::now());
            let checkpoint_at = self.schedule.due(now).filter(|_| awaited.is_none());
            tokio::select! {
                biased;
                () = stop.cancelled() => return Ok(false),
                grown = self.run.logs.grown() => return grown.map(|()| true),
                () = sleep(wait.unwrap_or_default()), if wait.is_some() => {
                    if due <= Some(self.job.engine().now()) {
                        return Ok(true);
                    }
                }
                () = sleep_until(checkpoint_at.unwrap_or(now)), if checkpoint_at.is_some() => {}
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

    /// How many rows each output must confirm before the checkpoint that was taken can be stored.
    fn awaited_rows(&self) -> Option<Vec<u64>> {
        let outputs = &self.unstored.as_ref()?.0.checkpoint.outputs;
        let names = self.run.definition.outputs.iter().map(Named::key);
        let rows = names.map(|name| outputs.get(&name).map_or(0, |it| it.sequence.rows));
        Some(rows.collect())
    }

    fn is_unstored_confirmed(&self) -> bool {
        self.awaited_rows().is_some_and(|rows| {
            let mut each = rows.into_iter().zip(&self.confirmed);
            each.all(|(rows, confirmed)| confirmed.borrow().progress.rows >= rows)
        })
    }

    /// Takes a checkpoint if one is due, and makes one commit towards storing it if the outputs have confirmed its rows.
    async fn advance_checkpoint(&mut self, can_checkpoint: bool) -> Result<()> {
        let now = Instant::now();
        let is_due = self.schedule.due(now).is_some_and(|it| it <= now);
        if can_checkpoint && is_due && self.unstored.is_none() {
            self.take_checkpoint()?;
        }
        match self.is_unstored_confirmed() {
            true => self.store_some().await,
            false => Ok(()),
        }
    }

    fn take_checkpoint(&mut self) -> Result<()> {
        self.unstored = None;
        let snapshot = self.run.snapshot()?;
        let size = snapshot.checkpoint.state_size.saved;
        self.schedule.note_checkpoint(Instant::now(), size);
        self.has_waiting_events = snapshot.first_waiting.iter().any(Option::is_some);
        let (budget, bytes) = (
            &self.job.engine().account().jobs,
            snapshot.state.unwritten_bytes(),
        );
        self.unstored = Some((snapshot, budget.charge(&self.job.holder(), bytes as u64)));
        Ok(())
    }

    /// Writes some parts of the checkpoint's state or, when few are left, the checkpoint itself.
    async fn store_some(&mut self) -> Result<()> {
        let Some((mut snapshot, mut memory)) = self.unstored.take() else {
            return Ok(());
        };
        let (engine, state) = (self.job.engine(), &mut snapshot.state);
        if state.fits_one_commit() {
            return self.store_checkpoint(snapshot).await;
        }
        let bytes = state.unwritten_bytes() as u64;
        if engine.room_for_jobs().is_some_and(|room| room < bytes) {
            // The query goes on, and its state may shrink. A crash only means more input to read again.
            self.job.note(self.job.error(format!(
                "the server's storage has no room for a checkpoint of {bytes} bytes, so the job's input is kept"
            )));
            self.schedule.note_work(0);
            return self.run.stored.abandon(engine).await;
        }
        self.run.stored.write_some(engine, state).await?;
        memory.set(state.unwritten_bytes() as u64);
        self.unstored = Some((snapshot, memory));
        Ok(())
    }

    async fn store_checkpoint(&mut self, snapshot: Snapshot) -> Result<()> {
        let mut checkpoint = snapshot.checkpoint;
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
            let era = checkpoint.era_of(engine, cursor.topic);
            let offset = seek_stored(&self.job, cursor.topic, era, from, read_back).await?;
            let offset = offset.max(cursor.origin).min(cursor.next);
            keep_from.push(log::reader_position(engine, cursor.topic, offset));
        }
        let cursors = checkpoint.cursors.iter().zip(snapshot.first_waiting);
        let need_from: Vec<u64> = match self.pending_edit {
            Some(_) => Vec::new(),
            None => cursors
                .map(|(it, waiting)| {
                    log::reader_position(engine, it.topic, waiting.unwrap_or(it.next))
                })
                .collect(),
        };
        let keys = self.job.keys;
        let mut saving = keys.rewrite(&checkpoint);
        saving.blobs.extend(self.run.stored.replace(snapshot.state));
        keys.save(engine, saving, &checkpoint, (&keep_from, &need_from))
            .await
    }

    /// Stores a checkpoint before going on. It closes no window.
    async fn finish(&mut self) -> Result<()> {
        let _flushing = self.job.flush_outputs();
        let (mut confirmed, rows) = (self.confirmed.clone(), self.run.rows());
        self.wait_for(confirmation(&mut confirmed, rows)).await?;
        self.take_checkpoint()?;
        while self.unstored.is_some() {
            self.store_some().await?;
        }
        Ok(())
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
