//! Prepares and stores the first checkpoint of a run.
//!
//! A new run starts with no state. It reads back far enough for no window to be partial, and a [`Cut`] for each output
//! leaves out the rows that are not its to write.

use std::collections::BTreeMap;

use fanwise_outputs::Progress;
use fanwise_sql::Timestamp;

use crate::Result;
use crate::definition::Named;
use crate::input::{kafka, log, seek};
use crate::job::Job;
use crate::store::{Checkpoint, Cursor, Cut, OutputState, Revision, Sequence, StoredState};
use crate::time::timestamp;

/// For each output, where the old run left off.
pub(super) type LeftOff = BTreeMap<String, (Progress, Cut)>;

/// A run that has not been stored yet.
pub(super) struct NewRun<'a> {
    job: &'a Job,
    pub revision: &'a Revision,
    pub old: Checkpoint,
    pub new: Checkpoint,
}

impl<'a> NewRun<'a> {
    pub async fn after(job: &'a Job, revision: &'a Revision, old: Checkpoint) -> Result<Self> {
        let engine = job.engine();
        let seed = format!(
            "{}/{}/{}",
            job.keys.key(revision.number),
            old.run,
            engine.now()
        );
        let run = format!(
            "{:032x}",
            u128::from_be_bytes(engine.identity().tag("job run", seed.as_bytes()))
        );
        let mut new = Checkpoint {
            run,
            revision: revision.number,
            era: old.era,
            counts: old.counts,
            last_error: old.last_error.clone(),
            upgraded_at: Some(0),
            ..<_>::default()
        };
        new.other_shards.tables_since = old.other_shards.tables_since;
        let names = revision.definition.inputs.iter().map(Named::key);
        for (input, topic) in names.zip(revision.topics()) {
            let same_log = old.cursors.iter().filter(|it| it.topic == topic);
            let first = log::kept_from(engine, job.keys, topic).await?;
            let shard = engine.shard_of_log(topic);
            if shard != engine.shard() {
                let is_there = |it: &Cursor| engine.shard_of_log(it.topic) == shard;
                // A shard that an edit adds must not take the run through steps of the clock that it has behind it.
                let era = match old.run.is_empty() || old.cursors.iter().any(is_there) {
                    true => old.era_of(engine, topic),
                    false => log::era_from(engine, topic, first).await?,
                };
                let earliest = new.other_shards.eras.entry(shard).or_insert(era);
                *earliest = era.min(*earliest);
            }
            let same = same_log.max_by_key(|it| it.input == input);
            let (origin, seen, unsplit_before) = match same {
                Some(cursor) => (cursor.origin, cursor.seen, cursor.unsplit_before),
                None => (first, first.into(), 0),
            };
            new.cursors.push(Cursor {
                input,
                topic,
                next: origin,
                origin,
                seen,
                recounted: same.and_then(|it| it.recounted),
                unwritten: None,
                unsplit_before,
            });
        }
        Ok(Self {
            job,
            revision,
            old,
            new,
        })
    }

    /// The earliest row that the logs can make whole. `None` if they still hold all the job's input.
    pub async fn earliest_whole_row(&self) -> Result<Option<Timestamp>> {
        let read_back = self.revision.definition.plan.read_back();
        let (read_back, mut earliest) = (read_back.as_nanos().div_ceil(1_000_000) as u64, None);
        for cursor in &self.new.cursors {
            let log = log::status(self.job, cursor.topic).await?;
            if log.first > cursor.origin {
                earliest = earliest.max(Some(timestamp(log.complete_since + read_back)));
            }
        }
        Ok(earliest)
    }

    /// Sets where each input and output begins. `outputs` says where the old run left off; the others start at `from`.
    pub async fn place(mut self, mut outputs: LeftOff, from: Option<Timestamp>) -> Result<Self> {
        let (engine, keys) = (self.job.engine(), self.job.keys);
        let (definition, takes_over) = (&self.revision.definition, !outputs.is_empty());
        for name in definition.outputs.iter().map(Named::key) {
            let old = self.old.outputs.get(&name).map(OutputState::progress);
            let fresh = (old.unwrap_or_default(), Cut::at(from));
            let (mut progress, cut) = outputs.remove(&name).unwrap_or(fresh);
            for mark in [keys.sent(&name), keys.dropped_to(&name)] {
                progress.rows = progress.rows.max(engine.mark(&mark).await?.unwrap_or(0));
            }
            let state = OutputState {
                sequence: Sequence::new(progress.rows, cut),
                duplicates: progress.duplicates,
                ..OutputState::default()
            };
            self.new.outputs.insert(name, state);
        }
        let starts = self.new.outputs.values().map(|it| it.sequence.cut.from);
        let from = starts.min().flatten();
        // The first run reads from the origin, even if that means failing on a log that has lost it.
        for (at, topic) in (self.revision.topics().enumerate()).filter(|_| from.is_some()) {
            let era = self.new.era_of(engine, topic);
            let needed = seek(self.job, topic, era, from, definition.plan.read_back()).await?;
            let cursor = &mut self.new.cursors[at];
            cursor.next = needed.max(cursor.origin);
            if takes_over {
                // The old run's last events may have been neither counted nor dead-lettered.
                let old = self.old.cursors.iter().filter(|it| it.topic == topic);
                let old = old.max_by_key(|it| it.input == cursor.input);
                cursor.next = (cursor.next).min(old.map_or(cursor.seen, Cursor::passed).offset);
            }
        }
        Ok(self)
    }

    pub async fn store(self) -> Result<Checkpoint> {
        let (engine, keys, cursors) = (self.job.engine(), self.job.keys, &self.new.cursors);
        let position = |it: &Cursor| log::reader_position(engine, it.topic, it.next);
        let keep_from: Vec<u64> = cursors.iter().map(position).collect();
        let is_elsewhere = |it: &&Cursor| engine.shard_of_log(it.topic) != engine.shard();
        for cursor in cursors.iter().filter(is_elsewhere) {
            keys.hold(engine, cursor.topic, position(cursor)).await?;
        }
        let mut transaction = keys.rewrite(&self.new);
        (transaction.blobs).extend(StoredState::erase(engine, keys).await?);
        transaction.blobs.extend(keys.forget_blobs(&self.old));
        let marks = &mut transaction.marks;
        marks.extend(keys.forget_marks(&self.old, &self.new));
        marks.extend(
            cursors
                .iter()
                .map(|it| (keys.orphaned_to(self.revision.number, it), None)),
        );
        keys.save(engine, transaction, &self.new, (&keep_from, &[]))
            .await?;
        delete_unused(self.job, self.revision, Some(&self.new)).await?;
        Ok(self.new)
    }
}

/// Deletes the revisions, readers and hidden topics that neither the latest revision nor the checkpoint needs.
pub(crate) async fn delete_unused(
    job: &Job,
    revision: &Revision,
    checkpoint: Option<&Checkpoint>,
) -> Result<()> {
    let (mut kept, mut topics) = (vec![revision.number], Vec::from_iter(revision.topics()));
    if let Some(checkpoint) = checkpoint {
        kept.push(checkpoint.revision);
        topics.extend(checkpoint.cursors.iter().map(|it| it.topic));
    }
    let deleting = job.engine().edit(|edit| {
        job.keys.delete_unused(edit, &kept, &topics);
        Ok(())
    });
    kafka::deleting_logs(job.engine(), job.keys, deleting).await
}
