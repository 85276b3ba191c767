//! The task that takes one output's rows from the worker, delivers them, and reports how far it is.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fanwise_engine::account::Reservation;
use fanwise_outputs::{Origin, Output, Progress, Row};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::counted::Counted;
use super::dead_letters::DeadLetters;
use super::delivery::{Delivery, Owner, Stall};
use super::rows::Rows;
use super::stream::StreamOutput;
use crate::definition::{self, Destination, Named};
use crate::job::{Confirmed, Job, OpenCall};
use crate::store::Checkpoint;
use crate::{Error, ErrorReport, Result};

/// How many batches' rows may wait for a writer. Beyond that the query waits, and the backlog stays in the log.
pub(crate) const BATCHES_WAITING: usize = 16;
/// Shorter than the time after which databases end an idle connection of ours.
const IDLE_TIME: Duration = Duration::from_secs(45);
/// An output may hold this much however short memory is, so that it does not write a file for every row.
const HELD_BYTES_MIN: u64 = 256 << 10;

pub(crate) struct Writer {
    job: Arc<Job>,
    name: String,
    delivery: Delivery<Reporter>,
    /// An edit is waiting, so a row that does not fit ends the run instead of being retried.
    pub has_pending_edit: bool,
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
        let opened: Box<dyn Output> = match &output.value.destination {
            Destination::Database(target) => Box::new(Counted::new(
                job.clone(),
                (context.connector)(target, origin, &context.access),
            )),
            Destination::Stream {
                stream,
                group,
                attributes,
            } => {
                let (engine, stream, mark) =
                    (context.engine.clone(), stream.clone(), job.keys.sent(&name));
                Box::new(StreamOutput {
                    engine,
                    stream,
                    group_column: group.clone(),
                    attribute_columns: attributes.clone(),
                    origin,
                    mark,
                })
            }
        };
        let reporter = Reporter {
            job: job.clone(),
            name: name.clone(),
            subject: format!("output {name}"),
            gives_up_on_unfit_rows: false,
            checkpointed: state.sequence.rows,
            is_external: matches!(output.value.destination, Destination::Database(_)),
            offered: None,
            held: context.engine.account().jobs.charge(&job.holder(), 0),
        };
        let drops_unfit_rows = output.value.drops_unfit_rows;
        let mut delivery = Delivery::new(
            reporter,
            name.clone(),
            opened,
            drops_unfit_rows,
            state.progress(),
        );
        (delivery.is_new, delivery.left_at) = (is_new, state.left_at(output.value.fingerprint));
        Self {
            job: job.clone(),
            name,
            delivery,
            has_pending_edit: false,
        }
    }

    pub fn progress(&self) -> Progress {
        self.delivery.progress()
    }

    /// Reaches the destination, however long that takes, and learns how far it is.
    pub async fn open(&mut self) -> Result<()> {
        self.delivery.open().await
    }

    /// Ends only with an error, or when the worker has gone.
    pub async fn run(
        mut self,
        mut batches: mpsc::Receiver<Rows>,
        confirmed: watch::Sender<Confirmed>,
        dead_letters: DeadLetters,
    ) -> Result<()> {
        self.delivery.owner.gives_up_on_unfit_rows = self.has_pending_edit;
        self.open().await?;
        confirmed.send_replace(Confirmed {
            progress: self.progress(),
            found: Some(self.progress().rows),
            has_table: self.delivery.has_table(),
        });
        let mut first = self.delivery.owner.checkpointed;
        loop {
            let mut received = self.receive(&mut batches, &confirmed).await?;
            if received.is_empty() {
                return Ok(());
            }
            // They stay counted for as long as `received` lives.
            let rows = received
                .iter_mut()
                .flat_map(|it| std::mem::take(&mut it.rows));
            let rows: Vec<Row> = rows.collect();
            let end = first + rows.len() as u64;
            if self.delivery.owner.offered.is_some_and(|it| it < end) {
                self.job.set_offered(&self.name, end).await?;
                self.delivery.owner.offered = Some(end);
            }
            while self.delivery.taken().rows < end {
                self.delivery.offer(first, &rows, &dead_letters).await?;
                self.confirm(&confirmed);
            }
            first = end;
        }
    }

    /// Waits for batches, and gives none once the worker has gone. Meanwhile it commits held rows when they are due.
    async fn receive<T>(
        &mut self,
        batches: &mut mpsc::Receiver<T>,
        confirmed: &watch::Sender<Confirmed>,
    ) -> Result<Vec<T>> {
        let (mut received, mut idle_at) = (Vec::new(), Some(Instant::now() + IDLE_TIME));
        loop {
            self.delivery.owner.recover();
            let (due, now) = (self.delivery.due(), Instant::now());
            tokio::select! {
                biased;
                _ = batches.recv_many(&mut received, BATCHES_WAITING) => return Ok(received),
                () = sleep_until(due.unwrap_or(now)), if due.is_some() => {}
                () = self.job.wants_flush(), if due.is_some() => {}
                () = sleep_until(idle_at.unwrap_or(now)), if due.is_none() && idle_at.is_some() => {
                    self.delivery.close();
                    idle_at = None;
                }
            }
            self.delivery.flush().await?;
            self.confirm(confirmed);
        }
    }

    fn confirm(&self, confirmed: &watch::Sender<Confirmed>) {
        let reached = (self.progress(), self.delivery.has_table());
        confirmed.send_modify(|it| (it.progress, it.has_table) = reached);
    }

    pub fn subject(&self) -> String {
        self.delivery.owner.subject.clone()
    }
}

/// Tells the job what becomes of a delivery.
struct Reporter {
    job: Arc<Job>,
    name: String,
    subject: String,
    gives_up_on_unfit_rows: bool,
    /// The rows before this cannot be computed again without a new run.
    checkpointed: u64,
    /// Whether the destination is outside this server, so that a restore of the server leaves it as it is.
    is_external: bool,
    /// For such a destination that keeps a count: the most rows that it can have had from this run.
    offered: Option<u64>,
    /// The memory of the rows that the output holds.
    held: Reservation,
}

impl Reporter {
    fn report(&self, message: impl std::fmt::Display, may_quote: bool) -> ErrorReport {
        let (subject, full) = (&self.subject, format!("{}: {message}", self.subject));
        match may_quote {
            true => self
                .job
                .error(format!("{subject}: a row was not written"))
                .quoting(full),
            false => self.job.error(full),
        }
    }
}

#[async_trait]
impl Owner for Reporter {
    type Call = OpenCall;

    fn calling(&self) -> OpenCall {
        self.job.calling(self.subject.clone())
    }

    /// After a restore of the server, the destination may have more rows than this run has offered it.
    /// Those came from input that the server no longer has, so skipping as many would lose new rows.
    async fn check_not_ahead(&mut self, has: u64) -> Result<()> {
        if self.is_external {
            let stored = self
                .job
                .engine()
                .mark(&self.job.keys.offered(&self.name))
                .await?;
            self.offered = stored.max(Some(self.checkpointed));
        }
        match self.offered.is_some_and(|offered| has > offered) {
            true => Err(Error::Ahead {
                output: self.name.clone(),
                has,
            }),
            false => Ok(()),
        }
    }

    fn stall(
        &mut self,
        Stall {
            error,
            row,
            is_open,
        }: Stall,
    ) -> Result<()> {
        let mut report = self.report(error, is_open);
        if let Some(row) = row {
            report = report.about(&row.json());
            if self.gives_up_on_unfit_rows {
                return Err(Error::Query(report.into()));
            }
        }
        self.job.stall(&self.subject, report);
        Ok(())
    }

    fn recover(&mut self) {
        self.job.recover(&self.subject);
    }

    fn note(&mut self, message: String, row: &str) {
        self.job.note(self.report(message, true).about(row));
    }

    /// Held rows can always be let go by writing smaller files, so they leave most of the job's share to its query.
    fn may_hold(&mut self, bytes: usize) -> bool {
        self.held.set(bytes as u64);
        let left = self
            .job
            .engine()
            .account()
            .jobs
            .available_to(&self.job.holder());
        self.held.amount() <= (left / 2).max(HELD_BYTES_MIN)
    }
}
