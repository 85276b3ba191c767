//! The operations on a server's jobs. The admin API, the console and the configuration file all call these.

mod cluster;
mod command;
mod kafka;
mod reload;
mod shard;
mod supervise;
mod trial;
mod unread;
mod upgrade;

use std::sync::Arc;
use std::time::Duration;

use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Engine, Logged};
use fanwise_model::{Api, Id};
use fanwise_outputs::Access;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::cluster::Terms;
use self::command::Command;
use self::shard::{ShardJobs, Tasks};
use crate::input::binding;
use crate::job::Context;
use crate::run::STOP;
use crate::store::{Keys, Record};
use crate::{Connector, Error, ErrorReport, FilePart, Result, Source, Start, Status, reference};
pub use trial::{Trial, TrialOutput, TrialPolicy, TrialReport};

/// Less than the time for which a node's metrics wait for all its jobs.
const STATUS_TIME_MAX: Duration = Duration::from_millis(2500);

/// What a server gives its jobs.
pub struct Options {
    pub access: Access,
    /// The ARN of a queue in the server's own account and region, without the queue's name.
    pub queue_arn_prefix: String,
    /// Where queries run. A server gives them threads of their own, so that they never hold up a request.
    pub runtime: Handle,
    pub connector: Connector,
    /// A job fails once its query's state, as saved, is larger.
    pub state_bytes_max: u64,
    /// The engine's limit for a log, which a Kafka input keeps clear of.
    pub log_bytes_max: u64,
    /// No query runs. Commands work, and inputs go on collecting.
    pub is_paused: bool,
}

impl Options {
    /// Saving or loading a larger state would hold up a stop of the server for too long.
    pub const STATE_BYTES_MAX: u64 = 512 << 20;

    /// With real databases, on the current runtime.
    pub fn new(access: Access, queue_arn_prefix: String) -> Self {
        let connector: Connector =
            Box::new(|target, origin, access| target.open(origin, access.clone()));
        Self {
            access,
            queue_arn_prefix,
            runtime: Handle::current(),
            connector,
            state_bytes_max: Self::STATE_BYTES_MAX,
            log_bytes_max: fanwise_engine::Limits::default().log_bytes,
            is_paused: false,
        }
    }
}

/// The answer to [`Jobs::apply`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub effect: Effect,
    pub job: Status,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Created,
    Updated,
    Unchanged,
}

/// Whether a command may destroy messages that the job took from a queue and has not read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Force {
    #[serde(default)]
    pub force: bool,
}

/// The jobs of a single server, or of a whole cluster as seen from one node. Clones share them.
#[derive(Clone)]
pub struct Jobs {
    /// A single server's jobs. In a cluster it has none, and only checks definitions and tries queries.
    shared: Arc<ShardJobs>,
    terms: Terms,
}

/// Marks every started job as failed, in an engine whose jobs are not open. Gives their names.
pub async fn fail_started(engine: &Engine, reason: &str) -> Result<Vec<String>> {
    let failing = engine.edit(|edit| {
        let mut started = Record::all(edit.catalog())?;
        started.retain(|record| record.is_started);
        for record in &mut started {
            record.failure = Some(ErrorReport::new(edit.now(), reason));
            edit.push(record.put());
        }
        Ok(started.into_iter().map(|record| record.name).collect())
    });
    failing.await
}

impl Jobs {
    /// Runs no job, and serves to check definitions.
    pub fn none(engine: Engine, options: Options) -> Self {
        let context = Context {
            access: Arc::new(options.access),
            engine,
            queue_arn_prefix: options.queue_arn_prefix,
            connector: Arc::new(options.connector),
            state_bytes_max: options.state_bytes_max,
            log_bytes_max: options.log_bytes_max,
            is_paused: options.is_paused,
            recent_writes: <_>::default(),
            stale: <_>::default(),
        };
        Self {
            shared: ShardJobs::new(context, options.runtime),
            terms: Terms::default(),
        }
    }

    /// Loads the stored jobs, and resumes those that were started.
    ///
    /// A node of a cluster does so in the background, for each shard as it gets it.
    pub async fn open(engine: Engine, options: Options) -> Result<Self> {
        let jobs = Self::none(engine.clone(), options);
        match engine.is_node() {
            true => drop(tokio::spawn(engine.scheduled(jobs.clone().run_terms()))),
            false => jobs.shared.load().await?,
        }
        Ok(jobs)
    }

    /// Checkpoints the jobs that run in this process, and ends their tasks. They resume when their shard is next opened.
    pub async fn close(&self) {
        join_all(self.here().iter().map(|it| it.close())).await;
    }

    /// Has each job in this process checkpoint, close its connections and open them again, so that they meet the allow
    /// lists as they are now.
    pub async fn reconnect(&self) -> Result<()> {
        let shards = self.here();
        let reconnect = |it: Arc<ShardJobs>| async move { it.reconnect().await };
        let each = shards.iter().map(|it| it.detached(reconnect));
        join_all(each).await.into_iter().collect()
    }

    /// Checks all that [`Jobs::apply`] would, and gives the job's name.
    pub async fn check(&self, source: Source) -> Result<String> {
        self.shared
            .detached(|shared| async move {
                let definition = shared.compile(&source)?;
                reference::check_files(&shared.context, &definition).await?;
                shared.resolve(&definition).map(|_| definition.name)
            })
            .await
    }

    /// Checks a job against a [scratch copy](Engine::scratch_copy) and binds its inputs there.
    ///
    /// Gives its name, and the keys of the queues that it reads.
    pub async fn dry_run(
        &self,
        scratch: &Engine,
        source: &Source,
    ) -> Result<(String, Vec<String>)> {
        let definition = self.shared.compile(source)?;
        let binding = scratch.edit(|edit| {
            let id = match Record::find(edit.catalog(), &definition.name)? {
                Some(record) => record.id,
                None => edit.new_meta(Api::Jobs, String::new(), String::new()).id,
            };
            Ok::<_, Error>(binding::bind(edit, &definition, Keys(id))?)
        });
        let queues = binding
            .await?
            .into_iter()
            .filter_map(|it| it.queue)
            .collect();
        Ok((definition.name, queues))
    }

    /// Creates a stopped job whose inputs collect from now on, or edits one and leaves it as started as it was.
    pub async fn apply(&self, source: Source) -> Result<Applied> {
        self.apply_with(source, Force::default()).await
    }

    /// As [`Jobs::apply`], which refuses an edit that drops a queue whose messages the job has not read.
    pub async fn apply_with(&self, source: Source, force: Force) -> Result<Applied> {
        match self.shared.context.engine.is_node() {
            true => self.apply_in_cluster(source, force).await,
            false => (self.ask(ShardId::FIRST, Command::Apply(source, force))).await,
        }
    }

    /// Stores a part of a large reference file, for a definition that is about to be applied.
    pub async fn upload(&self, name: &str, part: FilePart) -> Result<()> {
        self.ask_about(name, |it| Command::Upload(it, part)).await
    }

    pub async fn start(&self, name: &str, start: Start) -> Result<Status> {
        self.ask_about(name, |it| Command::Start(it, start)).await
    }

    /// Sends the event that failed the job to its dead-letter queue, and starts the job.
    pub async fn skip(&self, name: &str) -> Result<Status> {
        self.ask_about(name, Command::Skip).await
    }

    /// Closes no window. The inputs go on collecting.
    pub async fn stop(&self, name: &str) -> Result<Status> {
        self.ask_about(name, Command::Stop).await
    }

    /// Deletes the job and its collected input. Its tables and its dead-letter queue stay.
    pub async fn delete(&self, name: &str, force: Force) -> Result<()> {
        self.ask_about(name, |it| Command::Delete(it, force)).await
    }

    pub async fn status(&self, name: &str) -> Result<Status> {
        self.ask_about(name, Command::Status).await
    }

    /// In the order of their names.
    pub async fn list(&self) -> Result<Vec<Status>> {
        let shards = self.jobs_by_shard()?.into_keys();
        by_name(join_all(shards.map(|it| self.ask(it, Command::List))).await)
    }

    /// Those of [`Jobs::list`] that run in this process.
    ///
    /// A node leaves out a job that has no status in time, so that one whose input is on a silent node hides no other.
    pub async fn list_here(&self) -> Result<Vec<Status>> {
        if !self.shared.context.engine.is_node() {
            return self.shared.list().await;
        }
        let jobs = Vec::from_iter(self.here().iter().flat_map(|it| it.all()));
        let each = jobs.iter().map(|it| timeout(STATUS_TIME_MAX, it.status()));
        let answered = join_all(each).await.into_iter().flatten().flatten();
        by_name(vec![Ok(answered.collect())])
    }

    pub fn query(&self, name: &str) -> Result<String> {
        Ok(self.stored(name)?.revision()?.definition.query.clone())
    }

    /// Prepares to try a query with the job's inputs, reference data and time policy.
    pub async fn trial(&self, name: &str, query: &str) -> Result<Trial> {
        let job = self.stored(name)?;
        let trial = Trial::like(query, Some(job.revision()?))?;
        self.shared
            .detached(|_| async move { trial.with_tables_of(&job).await })
            .await
    }

    /// If the job has failed on an event: the topic whose log holds it, and its message's offset there.
    pub fn failed_at(&self, name: &str) -> Option<(Id, u64)> {
        let (event, _) = self.shared.record(name).ok()?.bad_event?;
        Some((event.topic, event.position.offset))
    }

    /// Runs a trial on each input's messages, in the order of [`Trial::inputs`]. Dropping the future ends it.
    pub async fn run_trial(&self, trial: Trial, samples: Vec<Vec<Logged>>) -> Result<TrialReport> {
        let (stop, context) = (CancellationToken::new(), self.shared.context.clone());
        let _ends_scripts = stop.clone().drop_guard();
        let running = STOP.scope(stop, async move { trial.run(&context, samples).await });
        let outcome = AbortOnDropHandle::new(self.shared.spawn(running)).await;
        outcome.unwrap_or(Err(fanwise_model::Error::Stopped.into()))
    }

    /// The definition as last applied. It holds no secret.
    pub fn source(&self, name: &str) -> Result<Source> {
        let Record { id, revision, .. } = self.shared.record(name)?;
        let stored = Keys(id).load_revision(&self.shared.context.engine, revision);
        Ok(stored?.source)
    }
}

fn by_name(lists: Vec<Result<Vec<Status>>>) -> Result<Vec<Status>> {
    let mut all = Vec::new();
    for list in lists {
        all.extend(list?);
    }
    all.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(all)
}
