//! Keeps a command from destroying messages that a job has taken from a queue and not read: it has the only copy.

use crate::job::Job;
use crate::{Error, Jobs, Result};

impl Jobs {
    /// Refuses as [`Jobs::apply`] would refuse an edit after which the job reads only these queues.
    pub async fn check_nothing_is_lost(&self, name: &str, queues: &[String]) -> Result<()> {
        let kept = Vec::from_iter(queues.iter().map(String::as_str));
        match self.stored(name) {
            Ok(job) => refuse_unread(&job, &kept, "apply FILE").await,
            Err(_) => Ok(()),
        }
    }
}

/// Refuses if the log of any queue but those `kept` goes beyond the job's stored checkpoint.
pub(super) async fn refuse_unread(job: &Job, kept: &[&str], command: &str) -> Result<()> {
    let (engine, prefix) = (job.engine(), job.keys.queue_log(""));
    let mut logs: Vec<_> = engine.lookup(|catalog| {
        let logs = catalog.topics.with_prefix(&prefix, None);
        logs.map(|it| (it.meta.id, it.meta.key[prefix.len()..].to_owned()))
            .collect()
    });
    logs.retain(|(_, queue)| !kept.contains(&&**queue));
    if !logs.is_empty() {
        // A message may have left its queue, and not yet have reached the log on the job's shard.
        engine.flush_transfers().await?;
    }
    let checkpoint = job.checkpoint().await?.unwrap_or_default();
    for (topic, queue) in &logs {
        let log = engine.log_status(*topic).await?;
        let cursors = checkpoint.cursors.iter().filter(|it| it.topic == *topic);
        let next = cursors.map(|it| it.seen.offset).min().unwrap_or(0);
        let unread = log.end.saturating_sub(next.max(log.first));
        if unread > 0 {
            return Err(Error::Refused(format!(
                "job {} has the only copy of {unread} unread messages from the queue {queue}; let the job as it is read \
                 them first, or destroy them with `fanwise job {command} --force`",
                job.name
            )));
        }
    }
    Ok(())
}
