//! The operations on a server's jobs. The admin API, the console and the configuration file all call these.

mod cluster;
mod command;
mod kafka;
mod reload;
mod supervise;
mod trial;
mod unread;
mod upgrade;

use std::collections::BTreeMap;
use std::sync::Arc;

use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Engine, Logged};
use fanwise_model::{Api, Catalog, Change, Id};
use fanwise_outputs::Access;
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use self::cluster::Terms;
use self::command::Command;
use crate::definition::{Definition, Resolved};
use crate::edit::{delete_unused, start_from};
use crate::input::kafka::deleting_logs;
use crate::input::{binding, move_messages};
use crate::job::{Context, Job};
use crate::run::{STOP, blocking};
use crate::store::{Binding, Keys, RECORDS, Record, Revision, Skips, StoredRevision};
use crate::{Connector, Error, ErrorReport, FilePart, Result, Source, Start, Status, reference};
pub use trial::{Trial, TrialOutput, TrialPolicy, TrialReport};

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
    shared: Arc<Shared>,
    terms: Terms,
}

/// Runs the jobs of one shard.
struct Shared {
    context: Arc<Context>,
    runtime: Handle,
    jobs: RwLock<BTreeMap<String, Arc<Job>>>,
    /// For each name, a lock that is the right to change that job. Reading a status never waits for it.
    tasks: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Tasks>>>>,
    /// Reloads the jobs whose record in memory may be stale.
    reloader: Mutex<Option<AbortOnDropHandle<()>>>,
}

#[derive(Default)]
struct Tasks {
    worker: Option<(CancellationToken, AbortOnDropHandle<()>)>,
    /// Each moves a queue's messages or a Kafka topic's records to the log of this hidden topic.
    movers: BTreeMap<Id, AbortOnDropHandle<()>>,
}

impl Tasks {
    async fn halt(&mut self) {
        if let Some((stop, worker)) = self.worker.take() {
            stop.cancel();
            worker.await.ok();
        }
    }

    /// Halts a job that is about to lose its queues but those `kept`, and refuses if it has unread messages of them.
    async fn halt_to_drop_queues(&mut self, job: &Job, kept: &[&str], command: &str) -> Result<()> {
        self.halt().await;
        // Checked twice, since a mover that is ended makes its last messages wait for their lease.
        unread::refuse_unread(job, kept, command).await?;
        for Binding { topic, queue } in job.revision().map(|it| it.inputs).unwrap_or_default() {
            if queue.is_some_and(|it| !kept.contains(&&*it))
                && let Some(mover) = self.movers.remove(&topic)
            {
                mover.abort();
                mover.await.ok();
            }
        }
        unread::refuse_unread(job, kept, command).await
    }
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
            shared: Shared::new(context, options.runtime),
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
        let reconnect = |it: Arc<Shared>| async move { it.reconnect().await };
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
            false => (self.ask(ShardId::HOME, Command::Apply(source, force))).await,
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
    pub async fn list_here(&self) -> Result<Vec<Status>> {
        by_name(join_all(self.here().iter().map(|it| it.list())).await)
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

impl Shared {
    fn new(context: Context, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::new(context),
            runtime,
            jobs: <_>::default(),
            tasks: <_>::default(),
            reloader: <_>::default(),
        })
    }

    async fn load(self: &Arc<Self>) -> Result<()> {
        let engine = &self.context.engine;
        let own = |catalog: &Catalog| {
            let mut records = Record::all(catalog)?;
            records.retain(|it| self.context.has(catalog, it));
            Ok::<_, Error>(records)
        };
        for record in engine.catalog(own).await?? {
            let job = Job::load(self.context.clone(), record);
            upgrade::upgrade(&job).await?;
            job.report_stored().await?;
            let mut tasks = self.lock_for(&job.name).await?;
            self.launch(&job, &mut tasks);
            self.jobs.write().insert(job.name.clone(), job);
        }
        if engine.shard() == ShardId::HOME {
            reference::delete_abandoned(engine).await?;
        }
        self.start_reloader();
        Ok(())
    }

    async fn close(&self) {
        self.reloader.lock().take();
        let all: Vec<_> = self.tasks.lock().values().cloned().collect();
        let halts = all.into_iter().map(|tasks| async move {
            let mut tasks = tasks.lock().await;
            std::mem::take(&mut *tasks).halt().await;
        });
        join_all(halts).await;
    }

    async fn reconnect(&self) -> Result<()> {
        let all = self.tasks.lock().clone();
        let restarts = all.into_iter().map(|(name, tasks)| async move {
            let mut tasks = tasks.lock().await;
            if let Ok(job) = self.find(&name) {
                tasks.halt().await;
                // A Kafka input without its feed gets a new mover.
                job.feeds.lock().clear();
                self.launch(&job, &mut tasks);
            }
        });
        join_all(restarts).await;
        Ok(())
    }

    async fn list(&self) -> Result<Vec<Status>> {
        let (jobs, mut all): (Vec<_>, _) =
            (self.jobs.read().values().cloned().collect(), Vec::new());
        for job in jobs {
            match job.status().await {
                // It is being deleted.
                Err(Error::Engine(fanwise_model::Error::NoSuchTopic)) => {}
                status => all.push(status?),
            }
        }
        Ok(all)
    }

    /// Runs an operation on the jobs' threads, and to its end even if the caller goes away.
    async fn detached<T: Send + 'static, F>(
        self: &Arc<Self>,
        operation: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let outcome = self.spawn(operation(self.clone())).await;
        outcome.unwrap_or(Err(fanwise_model::Error::Stopped.into()))
    }

    /// The record of a job on any shard.
    fn record(&self, name: &str) -> Result<Record> {
        let found = self.context.engine.lookup(|it| Record::find(it, name))?;
        found.ok_or_else(|| Error::NoSuchJob(name.into()))
    }

    fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.spawn(self.context.engine.scheduled(task))
    }

    fn find(&self, name: &str) -> Result<Arc<Job>> {
        self.jobs
            .read()
            .get(name)
            .cloned()
            .ok_or_else(|| Error::NoSuchJob(name.into()))
    }

    /// Starts the tasks that the job's record and inputs call for.
    fn launch(&self, job: &Arc<Job>, tasks: &mut Tasks) {
        let inputs = job.revision().map(|it| it.inputs).unwrap_or_default();
        (tasks.movers).retain(|topic, _| inputs.iter().any(|it| it.topic == *topic));
        for Binding { topic, queue } in inputs {
            let Some(queue) = queue else { continue };
            let mover = move_messages(job.engine().clone(), queue, topic);
            let spawn = || AbortOnDropHandle::new(self.spawn(mover));
            tasks.movers.entry(topic).or_insert_with(spawn);
        }
        self.launch_kafka(job, tasks);
        let record = job.record();
        let may_run = !self.context.is_paused && !self.context.is_stale(&job.name);
        if record.is_started && record.failure.is_none() && may_run {
            let stop = CancellationToken::new();
            let worker = self.spawn(supervise::supervise(job.clone(), stop.clone()));
            tasks.worker = Some((stop, AbortOnDropHandle::new(worker)));
        }
    }

    fn compile(&self, source: &Source) -> Result<Definition> {
        let definition = blocking(|| Definition::compile(source))?;
        let access = &self.context.access;
        definition.check_targets(|it| it.check(access))?;
        definition.check_targets(|it| it.check_environment(access))?;
        definition.check_origins(|it| it.check(access), |it| it.check(access))?;
        definition.check_origins(
            |it| it.check_environment(access),
            |it| it.check_environment(access),
        )?;
        Ok(definition)
    }

    fn resolve(&self, definition: &Definition) -> Result<Vec<Option<Resolved>>> {
        let keys = self.record(&definition.name).ok().map(|it| Keys(it.id));
        Ok((self.context.engine).lookup(|catalog| binding::resolve(catalog, definition, keys))?)
    }

    async fn apply(&self, source: Source, Force { force }: Force) -> Result<Applied> {
        source.check_size_without(&[])?;
        let definition = Arc::new(self.compile(&source)?);
        let tasks = &mut *self.lock_for(&definition.name).await?;
        let resolved = self.resolve(&definition)?;
        let Ok(job) = self.find(&definition.name) else {
            reference::check_files(&self.context, &definition).await?;
            let (record, revision) = self.store(None, source, definition).await?;
            let job = Arc::new(Job::new(self.context.clone(), record, Ok(revision)));
            self.launch(&job, tasks);
            self.jobs.write().insert(job.name.clone(), job.clone());
            info!("job {} created", job.name);
            return Ok(Applied {
                effect: Effect::Created,
                job: job.status().await?,
            });
        };
        if is_current(&job, &source, &resolved)? {
            return Ok(Applied {
                effect: Effect::Unchanged,
                job: job.status().await?,
            });
        }
        reference::check_files(&self.context, &definition).await?;
        tasks.halt().await;
        let revising = async {
            if !force {
                let kept = Vec::from_iter(resolved.iter().flatten().map(|it| &*it.meta().key));
                tasks.halt_to_drop_queues(&job, &kept, "apply FILE").await?;
            }
            let (record, revision) = self.store(Some(job.record()), source, definition).await?;
            job.revise(record, Ok(revision.clone()));
            delete_unused(&job, &revision, job.checkpoint().await?.as_ref()).await
        };
        let outcome = revising.await;
        self.launch(&job, tasks);
        outcome?;
        info!("job {} updated", job.name);
        Ok(Applied {
            effect: Effect::Updated,
            job: job.status().await?,
        })
    }

    /// Stores a revision. An edit also gives a failed job another try.
    async fn store(
        &self,
        old: Option<Record>,
        source: Source,
        definition: Arc<Definition>,
    ) -> Result<(Record, Revision)> {
        let name = definition.name.clone();
        let storing = self.context.edit_record(&name, |edit| {
            let now = edit.now();
            let record = match old {
                Some(old) => Record {
                    revision: old.revision + 1,
                    failure: None,
                    bad_event: None,
                    modified: now,
                    ..old
                },
                // Another shard has made it meanwhile, or this one's former owner.
                None if Record::find(edit.catalog(), &name)?.is_some() => {
                    self.context
                        .stale
                        .send_if_modified(|it| it.insert(name.clone()));
                    return Err(fanwise_model::Error::Conflict.into());
                }
                None => Record {
                    id: edit.new_meta(Api::Jobs, String::new(), String::new()).id,
                    name: name.clone(),
                    revision: 1,
                    is_started: false,
                    failure: None,
                    bad_event: None,
                    written: <_>::default(),
                    created: now,
                    modified: now,
                },
            };
            let keys = Keys(record.id);
            let inputs = binding::bind(edit, &definition, keys)?;
            let reference_logs = reference::bind(edit, &definition, keys)?;
            let stored = StoredRevision {
                source,
                inputs,
                reference_logs,
            };
            edit.push(record.put());
            edit.push(keys.put_revision(record.revision, &stored));
            let revision = Revision {
                number: record.revision,
                definition,
                inputs: stored.inputs,
            };
            Ok((record, revision))
        });
        storing.await
    }

    async fn start(&self, name: &str, start: Start) -> Result<Status> {
        let tasks = &mut *self.lock_for(name).await?;
        let job = self.find(name)?;
        let record = job.record();
        if start == Start::LastStopped && record.is_started && record.failure.is_none() {
            return job.status().await;
        }
        tasks.halt().await;
        let starting = async {
            start_from(&job, &job.revision()?, start).await?;
            if start != Start::LastStopped {
                kafka::skip_lost_records(&job).await?;
            }
            job.report_stored().await?;
            job.set_state(true, None).await
        };
        let outcome = starting.await;
        self.launch(&job, tasks);
        outcome?;
        info!("job {name} started");
        job.status().await
    }

    async fn skip(&self, name: &str) -> Result<Status> {
        let tasks = &mut *self.lock_for(name).await?;
        let job = self.find(name)?;
        let Some((event, reason)) = job.record().bad_event else {
            return Err(Error::Refused(format!(
                "job {name} has not failed on an event that can be skipped; see its status"
            )));
        };
        tasks.halt().await;
        let skips = Skips::load(job.engine(), job.keys).await?;
        supervise::skip(&job, skips, event, reason).await?;
        job.set_state(true, None).await?;
        self.launch(&job, tasks);
        info!("job {name} skipped an event");
        job.status().await
    }

    async fn stop(&self, name: &str) -> Result<Status> {
        let tasks = &mut *self.lock_for(name).await?;
        let job = self.find(name)?;
        tasks.halt().await;
        job.set_state(false, None).await?;
        job.report_stored().await?;
        info!("job {name} stopped");
        job.status().await
    }

    async fn delete(&self, name: &str, Force { force }: Force) -> Result<()> {
        let tasks = &mut *self.lock_for(name).await?;
        let job = self.find(name)?;
        let command = format!("delete {name}");
        if !force && let Err(refusal) = tasks.halt_to_drop_queues(&job, &[], &command).await {
            self.launch(&job, tasks);
            return Err(refusal);
        }
        std::mem::take(tasks).halt().await;
        // A crash between these steps must not leave a started job without its checkpoint.
        job.set_state(false, None).await?;
        let checkpoint = job.checkpoint().await?.unwrap_or_default();
        job.keys.erase(job.engine(), &checkpoint).await?;
        self.jobs.write().remove(name);
        let deleting = self.context.edit_record(name, |edit| {
            job.keys.delete_unused(edit, &[], &[]);
            edit.push(Change::DeleteNote(format!("{RECORDS}{name}")));
            Ok(())
        });
        deleting_logs(job.engine(), job.keys, deleting).await?;
        info!("job {name} deleted");
        Ok(())
    }
}

/// Whether the job has this source already, and its names still mean the same topics.
fn is_current(job: &Job, source: &Source, resolved: &[Option<Resolved>]) -> Result<bool> {
    let stored = (job.keys).load_revision(job.engine(), job.record().revision)?;
    let is_same = |(binding, found): (&Binding, &Option<Resolved>)| {
        let meta = found.as_ref().map(Resolved::meta);
        let source = job.engine().lookup(|it| it.source_of(binding.topic));
        meta.is_none_or(|it| source == it.id || binding.queue.as_ref() == Some(&it.key))
    };
    Ok(stored.source == *source && stored.inputs.iter().zip(resolved).all(is_same))
}
