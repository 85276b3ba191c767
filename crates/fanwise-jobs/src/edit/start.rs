//! Begins a job's first run, or the run that `start --from` asks for.

use std::collections::BTreeSet;
use std::str::FromStr;

use fanwise_engine::Engine;
use fanwise_engine::cluster::ShardId;
use fanwise_sql::Timestamp;

use super::new_run::{LeftOff, NewRun};
use crate::input::{log, seek};
use crate::job::Job;
use crate::store::{Checkpoint, Cursor, Revision};
use crate::time::{millis, rfc3339, show, timestamp};
use crate::{Error, Result};

/// The timestamp of a started job's first row.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Start {
    /// Where it stopped, or at first from when it was applied. No row is lost or written twice.
    #[default]
    LastStopped,
    Now,
    /// Rows from then on are written again.
    Time(Timestamp),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.to_lowercase().as_str() {
            "last-stopped" => Ok(Self::LastStopped),
            "now" => Ok(Self::Now),
            _ => text.parse().map(Self::Time).map_err(|_| {
                format!("{text:?} is not last-stopped, now or a time such as 2026-03-02T09:00:00Z")
            }),
        }
    }
}

/// Begins a run that reads all input since the job was created.
pub(crate) async fn first_run(job: &Job, revision: &Revision) -> Result<Checkpoint> {
    let mut run = NewRun::after(job, revision, Checkpoint::default()).await?;
    skip_past_eras(job.engine(), revision, &mut run.new).await?;
    run.place(LeftOff::new(), None).await?.store().await
}

/// The job's own shard, and those of its logs.
fn shards_of(engine: &Engine, revision: &Revision) -> BTreeSet<ShardId> {
    let of_logs = revision.topics().map(|it| engine.shard_of_log(it));
    of_logs.chain([engine.shard()]).collect()
}

/// Has a first run on several shards begin in the latest era of each, unless some of its input is older.
///
/// A step of the clock that only one of them saw, however long ago, would otherwise hold that one's input back until the
/// others' had been read.
async fn skip_past_eras(engine: &Engine, revision: &Revision, run: &mut Checkpoint) -> Result<()> {
    let (shards, mut latest) = (shards_of(engine, revision), run.clone());
    if shards.len() == 1 {
        return Ok(());
    }
    for shard in shards {
        let setbacks = engine.on_shard(shard).frontier(&[]).await?.setbacks;
        latest.set_era(engine, shard, setbacks.last().map_or(0, |it| it.era));
    }
    for &Cursor { topic, origin, .. } in &run.cursors {
        let first = log::reader_position(engine, topic, origin);
        if log::era_from(engine, topic, first).await? < latest.era_of(engine, topic) {
            return Ok(());
        }
    }
    *run = latest;
    Ok(())
}

/// Begins a run whose first rows are stamped now, or at a given time.
pub(crate) async fn start_from(job: &Job, revision: &Revision, start: Start) -> Result<()> {
    let engine = job.engine();
    let mut from = match start {
        Start::LastStopped => return Ok(()),
        Start::Now => timestamp(engine.now()),
        Start::Time(time) => time,
    };
    let old = job.checkpoint().await?.unwrap_or_default();
    let mut run = NewRun::after(job, revision, old).await?;
    match run.earliest_whole_row().await?.filter(|it| *it > from) {
        Some(earliest) if start == Start::Now => {
            from = earliest;
            run.new.notice = Some(format!(
                "rows start at {}: earlier ones would need input that was not kept",
                show(from)
            ));
        }
        Some(earliest) => {
            let earliest = show(earliest);
            return Err(Error::Refused(format!(
                "the kept input reaches back only far enough for rows from {earliest}; `keep` in an input's section keeps more"
            )));
        }
        None => {}
    }
    // If the clock was set back over `from`, the later of the two moments is meant.
    run.new.other_shards = <_>::default();
    for shard in shards_of(engine, revision) {
        let setbacks = engine.on_shard(shard).frontier(&[]).await?.setbacks;
        let began = setbacks.iter().rfind(|it| it.to <= millis(from));
        run.new.set_era(engine, shard, began.map_or(0, |it| it.era));
    }
    let read_back = revision.definition.plan.read_back();
    for (at, topic) in revision.topics().enumerate() {
        // An archive can reach back to before the job was made.
        let era = run.new.era_of(engine, topic);
        let needed = seek(job, topic, era, Some(from), read_back).await?;
        let cursor = &mut run.new.cursors[at];
        cursor.origin = cursor.origin.min(needed);
        cursor.recounted = matches!(start, Start::Time(_)).then(|| needed.into());
        let since = log::status(job, cursor.topic).await?.complete_since;
        if since > millis(from) {
            run.new.notice = Some(format!(
                "input {} has been kept only since {}",
                cursor.input,
                rfc3339(since)
            ));
        }
    }
    if matches!(start, Start::Time(_)) && millis(from) > engine.now() {
        run.new.notice = Some(format!(
            "it was started from {}, a time in the future, and writes no row before then",
            show(from)
        ));
    }
    let run = run.place(LeftOff::new(), Some(from)).await?;
    run.store().await.map(drop)
}
