//! The task of a started job: applies any edit, starts a worker from the checkpoint, and retries or records its failure.

use std::sync::Arc;

use fanwise_model::Error::Stopped;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::upgrade::accounts_for;
use crate::backoff::Backoff;
use crate::edit::{Handover, first_run, hand_over};
use crate::job::Job;
use crate::output::DeadLetters;
use crate::reference::refreshing;
use crate::run::{Failure, STOP, Worker};
use crate::store::{BadEvent, Checkpoint, Revision, Skips};
use crate::time::{before, show, timestamp};
use crate::{Error, Result};

pub(super) async fn supervise(job: Arc<Job>, stop: CancellationToken) {
    let outcome = tokio::select! {
        biased;
        () = job.engine().stopped() => return,
        outcome = refreshing(&job, &stop, STOP.scope(stop.clone(), retry(&job, &stop))) => outcome.unwrap_or(Ok(())),
    };
    let Err(Failure { error, bad_event }) = outcome else {
        return drop(job.report_stored().await);
    };
    let report = match error {
        Error::Engine(Stopped) => return,
        Error::Query(report) => *report,
        other => job.error(other),
    };
    error!("job {} failed: {}", job.name, report.summary);
    // If the server is stopping, the job fails again at the next start.
    job.set_state(true, Some((report, bad_event))).await.ok();
}

/// Goes back to the checkpoint whenever the engine asks to be tried again later.
async fn retry(job: &Arc<Job>, stop: &CancellationToken) -> Result<(), Failure> {
    let mut backoff = Backoff::default();
    loop {
        match work(job, stop).await {
            Err(Failure { error, .. }) if error.is_transient() => {
                job.stall("server", job.error(error));
                stop.run_until_cancelled(tokio::time::sleep(backoff.next(None)))
                    .await;
            }
            outcome => return outcome,
        }
    }
}

/// Goes back to the checkpoint after each failure that has a cure.
async fn work(job: &Arc<Job>, stop: &CancellationToken) -> Result<(), Failure> {
    let (latest, mut is_stuck) = (job.revision()?, false);
    while !stop.is_cancelled() {
        let Err(failure) = drive(job, &latest, &mut is_stuck, stop).await else {
            continue;
        };
        match (&failure.error, &failure.bad_event) {
            // The stop has interrupted a script.
            (Error::Engine(Stopped), _) if stop.is_cancelled() => {}
            // As after a failover to a replica that lagged a little.
            (Error::Behind { output, has, .. }, _) if covers(job, output, *has).await? => {
                warn!(
                    "job {}: output {output} has lost rows that it had confirmed; writing them again",
                    job.name
                );
            }
            (Error::Ahead { output, has }, _) => {
                match stop
                    .run_until_cancelled(accounts_for(job, output, *has))
                    .await
                {
                    Some(Ok(false)) => {
                        return Err(explain_restore(job, &failure.error).await?.into());
                    }
                    outcome => drop(outcome.transpose()?),
                }
            }
            (_, Some((event, reason))) => {
                let skips = Skips::load(job.engine(), job.keys).await?;
                let is_allowed = latest.definition.drops_bad_events || skips.has(event);
                if !is_allowed || skips.events.contains(event) {
                    return Err(failure);
                }
                skip(job, skips, event.clone(), reason.clone()).await?;
            }
            _ => return Err(failure),
        }
    }
    Ok(())
}

/// Runs one worker. `is_stuck` says that the query before an edit cannot go on.
async fn drive(
    job: &Arc<Job>,
    latest: &Revision,
    is_stuck: &mut bool,
    stop: &CancellationToken,
) -> Result<(), Failure> {
    let mut checkpoint = match job.checkpoint().await? {
        Some(checkpoint) => checkpoint,
        None => first_run(job, latest).await?,
    };
    job.report_checkpoint(&checkpoint);
    let dead_letters = DeadLetters::new(job.clone(), &latest.definition);
    let Some(sent) = stop.run_until_cancelled(dead_letters.send_skipped()).await else {
        return Ok(());
    };
    sent?;
    let (mut definition, mut pending_edit) = (latest.definition.clone(), None);
    if let Some(old) = superseded(job, latest, &checkpoint)? {
        let handover = hand_over(job, &old, latest, checkpoint.clone(), *is_stuck);
        match stop.run_until_cancelled(handover).await.transpose()? {
            None => return Ok(()),
            Some(Handover::Done(new)) => {
                info!("job {}: the edit has taken effect", job.name);
                checkpoint = *new;
                job.report_checkpoint(&checkpoint);
            }
            Some(Handover::Later(edit)) => {
                job.report_notice(format!(
                    "the earlier query runs on until its rows reach {}, when enough input will have been kept for the \
                     edit; start the job with --from now to end it at once",
                    show(edit.from)
                ));
                (definition, pending_edit) = (old.definition, Some(edit));
            }
        }
    } else {
        checkpoint.revision = latest.number;
    }
    match Worker::drive(job, definition, checkpoint, pending_edit, stop).await {
        // The edit may be the correction.
        Err(Failure {
            error: Error::Query(_),
            ..
        }) if pending_edit.is_some() => {
            *is_stuck = true;
            Ok(())
        }
        outcome => outcome,
    }
}

/// Adds an event to those that every run leaves out. The next worker sends its dead letter before it starts.
pub(super) async fn skip(
    job: &Job,
    mut skips: Skips,
    event: BadEvent,
    reason: String,
) -> Result<()> {
    let watermark = job.checkpoint().await?.and_then(|it| it.watermark);
    skips.add(event, reason, watermark)?;
    skips.store(job.engine(), job.keys).await
}

/// Adds the time to start from, so that no event since the restored checkpoint is left without its row.
async fn explain_restore(job: &Job, error: &Error) -> Result<Error> {
    let checkpoint = job.checkpoint().await?.unwrap_or_default();
    let definition = Revision::load(job.engine(), job.keys, checkpoint.revision)?.definition;
    let first = before(timestamp(job.record().created), definition.lateness());
    let from = checkpoint
        .next_from(definition.plan.reach())
        .unwrap_or(first);
    Ok(Error::Refused(format!(
        "{error}; to write every row since the restored checkpoint, run `fanwise job start {} --from {from}`",
        job.name
    )))
}

/// The revision that made the checkpoint, if the latest would make other rows.
fn superseded(job: &Job, latest: &Revision, checkpoint: &Checkpoint) -> Result<Option<Revision>> {
    if checkpoint.revision == latest.number {
        return Ok(None);
    }
    let old = Revision::load(job.engine(), job.keys, checkpoint.revision)?;
    let is_same = old.definition.computes_as(&latest.definition) && old.inputs == latest.inputs;
    Ok((!is_same).then_some(old))
}

/// Whether an output with this many rows has all those before the checkpoint, so that the rest can be computed again.
async fn covers(job: &Job, output: &str, rows: u64) -> Result<bool> {
    let checkpoint = job.checkpoint().await?.unwrap_or_default();
    let state = checkpoint.outputs.get(output);
    Ok(state.is_some_and(|it| it.sequence.rows <= rows))
}
