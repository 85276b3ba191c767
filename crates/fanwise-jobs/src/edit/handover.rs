//! Passes a job from the query that made its checkpoint to an edited one, so that no row is lost or written twice.

use std::sync::Arc;

use fanwise_sql::Row;

use super::new_run::{LeftOff, NewRun};
use super::orphans::dead_letter_orphans;
use crate::Result;
use crate::definition::Named;
use crate::input::{log, seek};
use crate::job::Job;
use crate::output::Writer;
use crate::run::{PendingEdit, Run};
use crate::store::{Checkpoint, Cursor, Cut, Revision};
use crate::time::show;

pub(crate) enum Handover {
    Done(Box<Checkpoint>),
    /// The new query looks further back than the logs reach, so the old one must go on for now.
    Later(PendingEdit),
}

/// Passes from the `old` revision, which made `checkpoint`, to the `new` one. With `is_stuck`, the old one cannot go on.
pub(crate) async fn hand_over(
    job: &Arc<Job>,
    old: &Revision,
    new: &Revision,
    checkpoint: Checkpoint,
    is_stuck: bool,
) -> Result<Handover> {
    let engine = job.engine();
    let (outputs, reached) = find_cuts(job, old, new, checkpoint.clone()).await?;
    let from = outputs.values().map(|(_, cut)| cut.from).min().flatten();
    let mut run = NewRun::after(job, new, checkpoint).await?;
    // Keep the logs first, so that they are not trimmed between the check below and the new run's start.
    let read_back = new.definition.plan.read_back();
    let is_read = |topic: &_| run.old.cursors.iter().any(|it| it.topic == *topic);
    for topic in new.topics().filter(is_read) {
        let needed = seek(job, topic, run.new.era_of(engine, topic), from, read_back).await?;
        let needed = log::reader_position(engine, topic, needed);
        job.keys.hold(engine, topic, needed).await?;
    }
    let earliest = run.earliest_whole_row().await?;
    match earliest.filter(|earliest| from.is_some_and(|from| *earliest > from)) {
        Some(from) if !is_stuck => return Ok(Handover::Later(PendingEdit { read_back, from })),
        // Starting at `earliest` instead would lose the events in between.
        Some(earliest) => {
            run.new.notice = Some(format!(
                "the earlier query could not go on, so rows before {} may lack older events, which were not kept",
                show(earliest)
            ));
        }
        None => {}
    }
    let mut run = run.place(outputs, from).await?;
    dead_letter_orphans(job, &mut run, old, &reached, from).await?;
    Ok(Handover::Done(run.store().await?.into()))
}

/// Finds where each output of the old revision really is, and how far it read for that.
///
/// After a crash or an error that can be beyond the checkpoint. The old query then runs again, writing nothing, to
/// learn which rows those are.
async fn find_cuts(
    job: &Arc<Job>,
    old: &Revision,
    new: &Revision,
    checkpoint: Checkpoint,
) -> Result<(LeftOff, Vec<Cursor>)> {
    let (plan, mut stored) = (&old.definition.plan, Vec::new());
    for output in &old.definition.outputs {
        let mut writer = Writer::new(job, new.definition.output_like(output), &checkpoint);
        if (new.definition.outputs.iter()).any(|it| it.key() == output.key()) {
            writer.open().await?;
            job.recover(&writer.subject());
        }
        stored.push(writer.progress());
    }
    let mut run = Run::resume(job, old.definition.clone(), checkpoint).await?;
    let next_cut = |run: &Run, output: usize| {
        let position = &run.position;
        run.sequences[output].next_cut(position.clock, position.watermark, plan.reach())
    };
    let mut cuts: Vec<Cut> = (0..stored.len())
        .map(|output| next_cut(&run, output))
        .collect();
    let is_ordered = !plan.has_substreams();
    let rows = run.rows().into_iter().zip(&stored);
    let mut is_found: Vec<bool> = rows.map(|(rows, stored)| rows >= stored.rows).collect();
    run.logs.extend().await?;
    while is_found.contains(&false) {
        let mut emit = |number: u64, _, row: Row| match number.cmp(&stored[row.output].rows) {
            std::cmp::Ordering::Less => cuts[row.output].pass(row, is_ordered),
            std::cmp::Ordering::Equal if is_ordered && !is_found[row.output] => {
                cuts[row.output].reach(row.timestamp)
            }
            _ => {}
        };
        let batch = run.step(&mut emit).await?;
        for (output, sequence) in run.sequences.iter().enumerate() {
            if !is_found[output] && batch.can_checkpoint && sequence.rows == stored[output].rows {
                (cuts[output], is_found[output]) = (next_cut(&run, output), true);
            }
            is_found[output] |= sequence.rows > stored[output].rows;
        }
        if batch.is_caught_up || batch.failure.is_some() {
            break;
        }
        tokio::task::yield_now().await;
    }
    let names = old.definition.outputs.iter().map(Named::key);
    let outputs = names.zip(stored.into_iter().zip(cuts)).collect();
    Ok((outputs, run.position.cursors))
}
