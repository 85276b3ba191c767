//! In a cluster, an edit of a job's record that got no answer may have committed or not. The job in memory is then
//! *stale*: it runs and takes commands again only once it has been reloaded from the catalog.

use std::sync::Arc;

use fanwise_model::Error::Stopped;
use tokio::sync::OwnedMutexGuard;
use tokio_util::task::AbortOnDropHandle;

use super::{ShardJobs, Tasks};
use crate::backoff::Backoff;
use crate::edit::delete_unused;
use crate::job::Job;
use crate::store::{Keys, Record, Revision};
use crate::{Error, Result};

impl ShardJobs {
    /// Takes the lock that allows changing a job, and first reloads the job if it is stale.
    pub(super) async fn lock_for(&self, name: &str) -> Result<OwnedMutexGuard<Tasks>> {
        let lock = {
            let (mut all, jobs) = (self.tasks.lock(), self.jobs.read());
            if all.len() > 2 * jobs.len() {
                // Commands also name jobs that were deleted, or never made.
                all.retain(|name, lock| jobs.contains_key(name) || Arc::strong_count(lock) > 1);
            }
            all.entry(name.into()).or_default().clone()
        };
        let mut tasks = lock.lock_owned().await;
        if self.context.is_stale(name) {
            self.reload(name, &mut tasks).await?;
        }
        Ok(tasks)
    }

    /// Reloads stale jobs in the background, since no command may come to do it.
    pub(super) fn start_reloader(self: &Arc<Self>) {
        let (weak, mut stale) = (Arc::downgrade(self), self.context.stale.subscribe());
        let reloader = self.spawn(async move {
            let mut backoff = Backoff::default();
            loop {
                let names = stale.borrow_and_update().clone();
                if names.is_empty() {
                    if stale.changed().await.is_err() {
                        return;
                    }
                    backoff = Backoff::default();
                    continue;
                }
                for name in names {
                    let Some(shared) = weak.upgrade() else { return };
                    let outcome = shared.lock_for(&name).await.map(drop);
                    if outcome == Err(Error::Engine(Stopped)) {
                        return;
                    }
                }
                tokio::time::sleep(backoff.next(None)).await;
            }
        });
        *self.reloader.lock() = Some(AbortOnDropHandle::new(reloader));
    }

    async fn reload(&self, name: &str, tasks: &mut Tasks) -> Result<()> {
        let (engine, known) = (&self.context.engine, self.find(name).ok());
        tasks.halt().await;
        // An edit, unlike a read, waits for a commit that is still under way.
        let record = engine.edit(|edit| {
            let found = Record::find(edit.catalog(), name)?;
            Ok::<_, Error>(found.filter(|it| self.context.has(it)))
        });
        let record = record.await?;
        let mark_fresh = || self.context.stale.send_if_modified(|it| it.remove(name));
        let Some(record) = record else {
            *tasks = Tasks::default();
            self.jobs.write().remove(name);
            mark_fresh();
            return Ok(());
        };
        let revision = Revision::load(engine, Keys(record.id), record.revision);
        let job = match known {
            Some(job) => {
                job.revise(record, revision);
                job
            }
            None => Arc::new(Job::new(self.context.clone(), record, revision)),
        };
        self.jobs.write().insert(name.into(), job.clone());
        let outcome = finish_edit(&job).await;
        if !(outcome.as_ref()).is_err_and(|it| it.is_transient() || *it == Error::Engine(Stopped)) {
            mark_fresh();
            self.launch(&job, tasks);
        }
        outcome
    }
}

/// Does what would have followed the edit.
async fn finish_edit(job: &Job) -> Result<()> {
    let checkpoint = job.checkpoint().await?;
    if let Ok(revision) = job.revision() {
        delete_unused(job, &revision, checkpoint.as_ref()).await?;
    }
    job.report_checkpoint(&checkpoint.unwrap_or_default());
    Ok(())
}
