//! Runs the jobs of one shard, and carries out the commands that change them.

use std::collections::BTreeMap;
use std::sync::Arc;

use fanwise_engine::cluster::ShardId;
use fanwise_model::{Api, Catalog, Change, Id};
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use super::{Applied, Effect, Force, kafka, supervise, unread, upgrade};
use crate::definition::{Definition, Resolved};
use crate::edit::{delete_unused, start_from};
use crate::input::kafka::deleting_logs;
use crate::input::{binding, move_messages};
use crate::job::{Context, Job};
use crate::run::blocking;
use crate::store::{Binding, Keys, RECORDS, Record, Revision, Skips, StoredRevision};
use crate::{Error, Result, Source, Start, Status, reference};

pub(super) struct ShardJobs {
    pub context: Arc<Context>,
    pub runtime: Handle,
    pub jobs: RwLock<BTreeMap<String, Arc<Job>>>,
    /// For each name, a lock that is the right to change that job. Reading a status never waits for it.
    pub tasks: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Tasks>>>>,
    /// Reloads the jobs whose record in memory may be stale.
    pub reloader: Mutex<Option<AbortOnDropHandle<()>>>,
}

#[derive(Default)]
pub(super) struct Tasks {
    pub worker: Option<(CancellationToken, AbortOnDropHandle<()>)>,
    /// Each moves a queue's messages or a Kafka topic's records to the log of this hidden topic.
    pub movers: BTreeMap<Id, AbortOnDropHandle<()>>,
}

impl Tasks {
    pub async fn halt(&mut self) {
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

impl ShardJobs {
    pub fn new(context: Context, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            context: Arc::new(context),
            runtime,
            jobs: <_>::default(),
            tasks: <_>::default(),
            reloader: <_>::default(),
        })
    }

    pub async fn load(self: &Arc<Self>) -> Result<()> {
        let engine = &self.context.engine;
        let own = |catalog: &Catalog| {
            let mut records = Record::all(catalog)?;
            records.retain(|it| self.context.has(it));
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
        if engine.shard() == ShardId::FIRST {
            reference::delete_abandoned(engine).await?;
        }
        self.start_reloader();
        Ok(())
    }

    pub async fn close(&self) {
        self.reloader.lock().take();
        let all: Vec<_> = self.tasks.lock().values().cloned().collect();
        let halts = all.into_iter().map(|tasks| async move {
            let mut tasks = tasks.lock().await;
            std::mem::take(&mut *tasks).halt().await;
        });
        join_all(halts).await;
    }

    pub async fn reconnect(&self) -> Result<()> {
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

    pub fn all(&self) -> Vec<Arc<Job>> {
        self.jobs.read().values().cloned().collect()
    }

    pub async fn list(&self) -> Result<Vec<Status>> {
        let mut all = Vec::new();
        for job in self.all() {
            match job.status().await {
                // It is being deleted.
                Err(Error::Engine(fanwise_model::Error::NoSuchTopic)) => {}
                status => all.push(status?),
            }
        }
        Ok(all)
    }

    /// Runs an operation on the jobs' threads, and to its end even if the caller goes away.
    pub async fn detached<T: Send + 'static, F>(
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
    pub fn record(&self, name: &str) -> Result<Record> {
        let found = self.context.engine.lookup(|it| Record::find(it, name))?;
        found.ok_or_else(|| Error::NoSuchJob(name.into()))
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.runtime.spawn(self.context.engine.scheduled(task))
    }

    pub fn find(&self, name: &str) -> Result<Arc<Job>> {
        self.jobs
            .read()
            .get(name)
            .cloned()
            .ok_or_else(|| Error::NoSuchJob(name.into()))
    }

    /// Starts the tasks that the job's record and inputs call for.
    pub fn launch(&self, job: &Arc<Job>, tasks: &mut Tasks) {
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

    pub fn compile(&self, source: &Source) -> Result<Definition> {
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

    pub fn resolve(&self, definition: &Definition) -> Result<Vec<Option<Resolved>>> {
        let keys = self.record(&definition.name).ok().map(|it| Keys(it.id));
        Ok((self.context.engine).lookup(|catalog| binding::resolve(catalog, definition, keys))?)
    }

    pub async fn apply(&self, source: Source, Force { force }: Force) -> Result<Applied> {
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
                    home: edit.shard().map(|it| it.0),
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

    pub async fn start(&self, name: &str, start: Start) -> Result<Status> {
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

    pub async fn skip(&self, name: &str) -> Result<Status> {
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

    pub async fn stop(&self, name: &str) -> Result<Status> {
        let tasks = &mut *self.lock_for(name).await?;
        let job = self.find(name)?;
        tasks.halt().await;
        job.set_state(false, None).await?;
        job.report_stored().await?;
        info!("job {name} stopped");
        job.status().await
    }

    pub async fn delete(&self, name: &str, Force { force }: Force) -> Result<()> {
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
        meta.is_none_or(|it| binding.topic == it.id || binding.queue.as_ref() == Some(&it.key))
    };
    Ok(stored.source == *source && stored.inputs.iter().zip(resolved).all(is_same))
}
