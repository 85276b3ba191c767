//! One job in the server's memory: what its tasks share and report, and the status that is made of that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fanwise_engine::account::Holder;
use fanwise_engine::{Edit, Engine, Transaction};
use fanwise_model::{Millis, Time};
use fanwise_outputs::{Access, Origin, Output, Progress, Target};
use fanwise_sql::{MissingField, Timestamp};
use parking_lot::Mutex;
use tokio::sync::watch;
use tracing::warn;

use crate::definition::{Destination, Stream, default_dead_letter_queue};
use crate::input::kafka::{Feed, Feeds, load_position};
use crate::input::log;
use crate::output::{RecentWrites, TermFence};
use crate::reference::{self, Refreshes};
use crate::store::{BadEvent, Checkpoint, Cursor, Keys, Record, Revision, Written};
use crate::time::{before, millis, rfc3339, show, timestamp};
use crate::{Counts, Error, ErrorReport, InputStatus, OutputStatus, Result, State, Status};

/// A job whose output takes longer than this to answer is waiting.
const SLOW_CALL: Millis = 5000;

/// Makes the output for a database. A simulation supplies its own.
pub type Connector = Box<dyn Fn(&Target, Origin, &Arc<Access>) -> Box<dyn Output> + Send + Sync>;

/// How far an output has got, as its writer reports it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Confirmed {
    pub progress: Progress,
    /// The rows that the destination had when first reached.
    pub found: Option<u64>,
    /// Whether the destination's table has existed during this run.
    pub has_table: bool,
}

/// For each output, the rows computed and those confirmed.
type OutputRows = BTreeMap<String, (u64, watch::Receiver<Confirmed>)>;

/// What all jobs of a shard share.
pub(crate) struct Context {
    pub engine: Engine,
    pub access: Arc<Access>,
    pub queue_arn_prefix: String,
    pub connector: Arc<Connector>,
    pub state_bytes_max: u64,
    pub log_bytes_max: u64,
    pub is_paused: bool,
    pub recent_writes: RecentWrites,
    /// The jobs whose record in the catalog may differ from the one in memory.
    pub stale: watch::Sender<BTreeSet<String>>,
}

impl Context {
    /// The same settings, for the jobs on the shard of this handle.
    pub fn on(&self, engine: Engine) -> Self {
        let fence = Arc::new(TermFence(engine.clone()));
        Self {
            engine,
            access: Arc::new(Access::clone(&self.access).fenced_by(fence)),
            queue_arn_prefix: self.queue_arn_prefix.clone(),
            connector: self.connector.clone(),
            recent_writes: <_>::default(),
            stale: <_>::default(),
            ..*self
        }
    }

    /// Whether a job lies on this context's shard. On a single server, all do.
    pub fn has(&self, record: &Record) -> bool {
        !self.engine.is_node() || record.home() == self.engine.shard()
    }

    /// Edits a job's record. In a cluster an edit that gets no answer may have committed, so the job is then stale.
    pub async fn edit_record<T>(
        &self,
        name: &str,
        decide: impl FnOnce(&mut Edit) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.engine.edit(decide).await;
        if let Err(Error::Engine(fanwise_model::Error::Unavailable)) = outcome {
            self.stale.send_if_modified(|it| it.insert(name.into()));
        }
        outcome
    }

    pub fn is_stale(&self, name: &str) -> bool {
        self.stale.borrow().contains(name)
    }
}

pub(crate) struct Job {
    pub context: Arc<Context>,
    pub name: String,
    pub keys: Keys,
    pub feeds: Mutex<Feeds>,
    pub refreshes: Arc<Refreshes>,
    /// Its record and latest revision. The error is for a stored job that this release cannot compile.
    stored: Mutex<(Record, Result<Revision>)>,
    reported: Mutex<Reported>,
    /// Whether the worker is waiting for its outputs to commit every row.
    is_flushing: watch::Sender<bool>,
}

#[must_use]
pub(crate) struct Flushing(watch::Sender<bool>);

impl Drop for Flushing {
    fn drop(&mut self) {
        self.0.send_replace(false);
    }
}

/// What the job's tasks last reported.
#[derive(Clone, Default)]
struct Reported {
    cursors: Vec<Cursor>,
    watermark: Option<Timestamp>,
    counts: Counts,
    missing_fields: Vec<MissingField>,
    outputs: OutputRows,
    is_idle: bool,
    notice: Option<String>,
    /// What is being retried, by subject.
    stalls: BTreeMap<String, ErrorReport>,
    last_error: Option<ErrorReport>,
    /// When each open call to an output began, by subject.
    calls: BTreeMap<String, Time>,
    /// Stands in for an output's count until its writer has reached it.
    written: Written,
}

/// Lasts as long as a call to an output.
pub(crate) struct OpenCall(Arc<Job>, String);

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.reported.lock().calls.remove(&self.1);
    }
}

impl Job {
    pub fn new(context: Arc<Context>, record: Record, revision: Result<Revision>) -> Self {
        Self {
            context,
            name: record.name.clone(),
            keys: Keys(record.id),
            feeds: <_>::default(),
            refreshes: <_>::default(),
            reported: Mutex::new(Reported {
                written: record.written.clone(),
                ..Reported::default()
            }),
            stored: Mutex::new((record, revision)),
            is_flushing: <_>::default(),
        }
    }

    /// A job as it is stored, with its latest revision.
    pub fn load(context: Arc<Context>, record: Record) -> Arc<Self> {
        let revision = Revision::load(&context.engine, Keys(record.id), record.revision);
        Arc::new(Self::new(context, record, revision))
    }

    pub fn engine(&self) -> &Engine {
        &self.context.engine
    }

    /// Its name in the server's account.
    pub fn holder(&self) -> Holder {
        Holder::named("job", &self.name)
    }

    /// An error that happened now. The message must quote no event or row: see [`ErrorReport::quoting`].
    pub fn error(&self, message: impl ToString) -> ErrorReport {
        ErrorReport::new(self.engine().now(), message)
    }

    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        self.keys.load_checkpoint(self.engine()).await
    }

    /// Stores that a database may be given this many rows. It must commit before they do.
    ///
    /// A restore of the server sets this count back and not the database's, which is how the job notices.
    pub async fn set_offered(&self, output: &str, rows: u64) -> Result<()> {
        let marks = vec![(self.keys.offered(output), Some(rows))];
        Ok(self
            .engine()
            .transact(Transaction {
                marks,
                ..Transaction::default()
            })
            .await?)
    }

    /// Has the outputs commit the rows that they hold without waiting for more, until the guard is dropped.
    pub fn flush_outputs(&self) -> Flushing {
        self.is_flushing.send_replace(true);
        Flushing(self.is_flushing.clone())
    }

    /// Waits for [`Job::flush_outputs`].
    pub async fn wants_flush(&self) {
        self.is_flushing.subscribe().wait_for(|it| *it).await.ok();
    }

    pub fn record(&self) -> Record {
        self.stored.lock().0.clone()
    }

    pub fn revision(&self) -> Result<Revision> {
        self.stored.lock().1.clone()
    }

    pub fn revise(&self, record: Record, revision: Result<Revision>) {
        *self.stored.lock() = (record, revision);
    }

    /// Stores whether the job should run, and why it failed.
    pub async fn set_state(
        &self,
        is_started: bool,
        failure: Option<(ErrorReport, Option<(BadEvent, String)>)>,
    ) -> Result<()> {
        let (failure, bad_event) = failure.unzip();
        let written = self.reported.lock().note_written().clone();
        let record = Record {
            written,
            is_started,
            failure,
            bad_event: bad_event.flatten(),
            ..self.record()
        };
        let storing = self.context.edit_record(&self.name, |edit| {
            edit.push(record.put());
            Ok(())
        });
        storing.await?;
        // The cause of a failure stays in view after a stop or a new start.
        if let Some(failure) = std::mem::replace(&mut self.stored.lock().0, record).failure {
            self.reported.lock().last_error = Some(failure);
        }
        Ok(())
    }

    /// Makes the status that of the stored checkpoint.
    pub async fn report_stored(&self) -> Result<()> {
        self.report_checkpoint(&self.checkpoint().await?.unwrap_or_default());
        Ok(())
    }

    /// Makes the status that of a job that stands at this checkpoint.
    pub fn report_checkpoint(&self, checkpoint: &Checkpoint) {
        let outputs = checkpoint.outputs.iter().map(|(name, state)| {
            let (progress, found) = (state.progress(), None);
            let confirmed = watch::channel(Confirmed {
                progress,
                found,
                ..Confirmed::default()
            })
            .1;
            (name.clone(), (progress.rows, confirmed))
        });
        self.reported.lock().note_written();
        self.report_position(checkpoint, outputs.collect(), false);
        let mut reported = self.reported.lock();
        reported.notice = checkpoint.notice.clone();
        reported.last_error = reported.last_error.take().or(checkpoint.last_error.clone());
        reported.stalls.clear();
    }

    pub fn report_position(&self, position: &Checkpoint, outputs: OutputRows, is_idle: bool) {
        let mut reported = self.reported.lock();
        if reported.written.run != position.run {
            reported.written = Written {
                run: position.run.clone(),
                ..Written::default()
            };
        }
        (reported.outputs, reported.cursors) = (outputs, position.cursors.clone());
        (reported.watermark, reported.counts) = (position.watermark, position.counts);
        reported.is_idle = is_idle;
        let missing = position.missing_fields.iter().flatten();
        reported.missing_fields = missing.filter(|it| it.has_events).cloned().collect();
    }

    /// How far the job has read a log, as last reported.
    pub fn next_in(&self, topic: fanwise_model::Id) -> Option<u64> {
        let reported = self.reported.lock();
        reported
            .cursors
            .iter()
            .find(|it| it.topic == topic)
            .map(|it| it.next)
    }

    pub fn report_notice(&self, notice: String) {
        self.reported.lock().notice = Some(notice);
    }

    /// Records an error that the job has got past.
    pub fn note(&self, error: ErrorReport) {
        let mut reported = self.reported.lock();
        // A flood of bad events gets one line a second.
        if reported
            .last_error
            .as_ref()
            .is_none_or(|last| last.time.get(..19) != error.time.get(..19))
        {
            warn!("job {}: {}", self.name, error.summary);
        }
        reported.last_error = Some(error);
    }

    /// Records an error that holds the job up until [`Job::recover`].
    pub fn stall(&self, subject: &str, error: ErrorReport) {
        let mut reported = self.reported.lock();
        if reported
            .stalls
            .insert(subject.into(), error.clone())
            .is_none_or(|last| last.summary != error.summary)
        {
            warn!("job {}: {}; retrying", self.name, error.summary);
        }
        reported.last_error = Some(error);
    }

    pub fn calling(self: &Arc<Self>, subject: String) -> OpenCall {
        let now = self.engine().now();
        self.reported.lock().calls.insert(subject.clone(), now);
        OpenCall(self.clone(), subject)
    }

    pub fn recover(&self, subject: &str) {
        self.reported.lock().stalls.remove(subject);
    }

    pub fn is_stalled(&self) -> bool {
        !self.reported.lock().stalls.is_empty()
    }

    pub fn last_error(&self) -> Option<ErrorReport> {
        self.reported.lock().last_error.clone()
    }

    /// Only a Kafka input of the latest revision has one.
    pub fn feed(&self, topic: fanwise_model::Id) -> Option<Arc<Feed>> {
        self.feeds.lock().get(&topic).cloned()
    }

    /// Commits nothing.
    pub async fn status(&self) -> Result<Status> {
        let (engine, (record, revision)) = (self.engine(), self.stored.lock().clone());
        let reported = self.reported.lock().clone();
        let mut status = reported.status(&record, revision.as_ref().ok());
        status.node = engine.address().map(Into::into);
        if self.context.is_paused && status.state == State::Running {
            let cause = "it is paused until the server is started without --pause-jobs";
            let notice = status
                .notice
                .map_or(cause.into(), |it| format!("{cause}; {it}"));
            (status.state, status.notice) = (State::Paused, Some(notice));
        }
        let Ok(revision) = revision else {
            return Ok(status);
        };
        let (definition, mut watermark) = (&revision.definition, reported.watermark);
        for (input, binding) in definition.inputs.iter().zip(&revision.inputs) {
            let (stream, log) = (&input.value.origin, log::status(self, binding.topic).await?);
            let is_own = |it: &&Cursor| it.topic == binding.topic && it.input == input.key();
            let next = match reported.cursors.iter().find(is_own) {
                Some(cursor) => cursor.next,
                None => log::kept_from(engine, self.keys, binding.topic).await?,
            };
            let source_id = engine.lookup(|catalog| match &binding.queue {
                Some(key) => catalog.queues.get(key).map(|it| it.meta.key.clone()),
                None => catalog
                    .topics
                    .by_id(binding.topic)
                    .map(|it| it.meta.key.clone()),
            });
            let is_kafka = input.value.kafka().is_some();
            let source_id = source_id.filter(|_| !is_kafka);
            if source_id.is_none() && !is_kafka && status.state == State::Running {
                let message = format!(
                    "input {}: the {stream} was deleted; create it and apply the job again",
                    input.name
                );
                (status.state, status.last_error) = (State::Waiting, Some(self.error(message)));
            }
            let backlog = match is_kafka {
                true => self.report_kafka(binding.topic, next, &mut status).await?,
                false => log.end.saturating_sub(next),
            };
            let kept_since = rfc3339(log.complete_since);
            status.inputs.push(InputStatus {
                name: input.name.clone(),
                source: stream.to_string(),
                source_id,
                backlog,
                kept_since,
            });
            status.backlog += backlog;
        }
        status.references = reference::status(self, definition).await?;
        let skipped = engine.mark(&self.keys.skips_sent()).await?.unwrap_or(0);
        status.counts.failed += skipped;
        status.counts.dropped += skipped;
        let id_of = |stream: &Stream| {
            engine.lookup(|catalog| Some(stream.find(catalog).ok()?.meta().key.clone()))
        };
        status.dead_letter_queue_id = id_of(&Stream::Queue(status.dead_letter_queue.clone()));
        for (output, defined) in status.outputs.iter_mut().zip(&definition.outputs) {
            if let Destination::Stream { stream, .. } = &defined.value.destination {
                output.target_id = id_of(stream);
            }
            let dropped = self.keys.dropped(&defined.key());
            output.dropped = engine.mark(&dropped).await?.unwrap_or(0);
            let conflicts = self.keys.conflicts(&defined.key());
            output.conflicts = engine.mark(&conflicts).await?.unwrap_or(0);
            output.written = output
                .written
                .saturating_sub(output.dropped + output.conflicts);
        }
        let now = engine.now();
        let slow = reported.calls.iter().find(|it| it.1 + SLOW_CALL < now);
        if let Some((subject, began)) = slow.filter(|_| status.state == State::Running) {
            let message = format!("{subject}: no answer for {} s", (now - began) / 1000);
            (status.state, status.last_error) = (State::Waiting, Some(self.error(message)));
        }
        let are_fed = self
            .feeds
            .lock()
            .values()
            .all(|it| it.state.borrow().trouble.is_none());
        if reported.is_idle && status.backlog == 0 && are_fed {
            // An idle job does not tick unless a row is due. This is where a tick would put it.
            watermark = watermark.max(Some(before(timestamp(now), definition.lateness())));
        }
        // A Kafka input's clock stands at zero until its first record.
        let watermark = watermark.filter(|it| millis(*it) > 0);
        status.watermark = watermark.map(show);
        status.watermark_delay_ms = watermark.map(|it| now.saturating_sub(millis(it)));
        Ok(status)
    }

    /// Adds a Kafka input's trouble to the status. Gives its backlog, in Kafka and in the log from `next` on.
    async fn report_kafka(
        &self,
        topic: fanwise_model::Id,
        next: u64,
        status: &mut Status,
    ) -> Result<u64> {
        let state = (self.feed(topic).map(|it| it.state.borrow().clone())).unwrap_or_default();
        if state.trouble.is_some() && status.state != State::Failed {
            status.last_error = state.trouble;
            if status.state == State::Running {
                status.state = State::Waiting;
            }
        }
        let stored = load_position(self.engine(), topic).await?.1.records;
        let read = log::packed_before(self, topic, next).await?;
        Ok(state.lag + read.map_or(0, |(records, _)| stored.saturating_sub(records)))
    }
}

impl Reported {
    /// Keeps what the writers have learnt, for when they are gone.
    fn note_written(&mut self) -> &Written {
        for (name, (_, confirmed)) in &self.outputs {
            let Confirmed {
                progress, found, ..
            } = *confirmed.borrow();
            let count = found.map(|_| (name.clone(), (progress.rows, progress.duplicates)));
            self.written.outputs.extend(count);
        }
        &self.written
    }

    /// An output's rows as computed, and as confirmed.
    fn rows_of(&self, output: &str) -> Option<(u64, Progress)> {
        let (computed, confirmed) = self.outputs.get(output)?;
        let Confirmed {
            progress, found, ..
        } = *confirmed.borrow();
        Some(match self.written.outputs.get(output) {
            Some(&(rows, duplicates)) if found.is_none() && rows > progress.rows => {
                (*computed, Progress { rows, duplicates })
            }
            _ => (*computed, progress),
        })
    }

    /// All that needs no call to the engine.
    fn status(&self, record: &Record, revision: Option<&Revision>) -> Status {
        let (name, failure) = (&record.name, &record.failure);
        let stall = self.stalls.values().next();
        let state = match (record.is_started, failure, stall) {
            (_, Some(_), _) => State::Failed,
            (false, ..) => State::Stopped,
            (true, _, Some(_)) => State::Waiting,
            (true, _, None) => State::Running,
        };
        let definition = revision.map(|it| &it.definition);
        let outputs = definition.iter().flat_map(|it| &it.outputs).map(|output| {
            let (rows, progress) = self.rows_of(&output.key()).unwrap_or_default();
            OutputStatus {
                name: output.name.clone(),
                kind: output.value.kind.clone(),
                place: output.value.place.clone(),
                target_id: None,
                written: progress.rows.saturating_sub(progress.duplicates),
                duplicates: progress.duplicates,
                conflicts: 0,
                dropped: 0,
                pending: rows.saturating_sub(progress.rows),
            }
        });
        let dead_letter_queue = match definition
            .and_then(|it| it.dead_letter.as_ref())
            .map(|it| &it.value)
        {
            Some(Stream::Queue(queue)) => queue.clone(),
            _ => default_dead_letter_queue(name),
        };
        Status {
            name: name.clone(),
            state,
            node: None,
            created: rfc3339(record.created),
            modified: rfc3339(record.modified),
            backlog: 0,
            watermark: None,
            watermark_delay_ms: None,
            counts: self.counts,
            inputs: Vec::new(),
            references: Vec::new(),
            outputs: outputs.collect(),
            dead_letter_queue,
            dead_letter_queue_id: None,
            notice: self.notice.clone(),
            can_skip: record.bad_event.is_some(),
            missing_fields: self.missing_fields.clone(),
            last_error: failure
                .as_ref()
                .or(stall)
                .or(self.last_error.as_ref())
                .cloned(),
        }
    }
}
