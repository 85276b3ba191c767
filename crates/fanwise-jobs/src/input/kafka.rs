//! What is stored for a Kafka input besides its log, and what its mover and the job's run tell each other.
//!
//! Records arrive at their own timestamps, so a Kafka input has a *clock* of its own: a stored time before which no
//! more of its records will arrive. A job's time goes no further than the clocks of its Kafka inputs.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use fanwise_engine::{Engine, Transaction};
use fanwise_kafka::{Commit, Position, Source};
use fanwise_model::{Error, Id, Time};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::log::Summary;
use crate::store::{Keys, decode, encode};
use crate::{ErrorReport, Result};

/// Enough to reach back to the last checkpoint of a job that works off a backlog.
const SUMMARIES_MAX: usize = 2048;

/// Whether this is the log of a Kafka input.
pub(crate) fn is_packed(engine: &Engine, topic: Id) -> bool {
    engine.lookup(|catalog| {
        catalog
            .topics
            .by_id(topic)
            .is_some_and(|it| Keys::is_kafka_log(&it.meta.key))
    })
}

/// The position's blob, the mark that counts its commits, and the mark that repeats its clock.
fn names(topic: Id) -> [String; 3] {
    ["position", "commits", "clock"].map(|it| format!("jobs/kafka/{}/{it}", topic.0))
}

/// The number of commits so far, and the position after them.
pub(crate) async fn load_position(engine: &Engine, topic: Id) -> Result<(Option<u64>, Position)> {
    let [position, commits, _] = names(topic);
    // In this order, a commit between the two reads makes the next one fail.
    let commits = engine.mark(&commits).await?;
    let position = engine.blob(&position).await?.map(|it| decode(&it));
    Ok((commits, position.transpose()?.unwrap_or_default()))
}

pub(super) async fn load_clock(engine: &Engine, topic: Id) -> Result<Time> {
    let [.., clock] = names(topic);
    Ok(engine.mark(&clock).await?.unwrap_or(0))
}

/// Stores records with the position after them, unless there has been another commit since the given number.
pub(crate) fn save(topic: Id, commits: Option<u64>, commit: Commit) -> Transaction {
    let [position, count, clock] = names(topic);
    Transaction {
        expect: vec![(count.clone(), commits)],
        marks: vec![
            (count, Some(commits.unwrap_or(0) + 1)),
            (clock, Some(commit.position.clock)),
        ],
        blobs: vec![(position, Some(encode(&commit.position).into()))],
        publish: Vec::from_iter((!commit.batches.is_empty()).then_some((topic, commit.batches))),
        ..Transaction::default()
    }
}

/// Lets the input's next connection pass over records that Kafka no longer has.
pub(crate) async fn skip_lost(engine: &Engine, topic: Id) -> Result<()> {
    loop {
        let (commits, mut position) = load_position(engine, topic).await?;
        position.skips_lost = true;
        let batches = Vec::new();
        match engine
            .transact(save(topic, commits, Commit { batches, position }))
            .await
        {
            Err(Error::Conflict) => {}
            outcome => return Ok(outcome?),
        }
    }
}

/// Runs an edit that may delete Kafka logs of this job, and then removes their positions.
pub(crate) async fn deleting_logs(
    engine: &Engine,
    keys: Keys,
    edit: impl Future<Output = Result<()>>,
) -> Result<()> {
    let prefix = keys.key("kafka/");
    let mut logs: Vec<Id> = engine.lookup(|catalog| {
        let logs = catalog.topics.with_prefix(&prefix, None);
        logs.map(|it| it.meta.id).collect()
    });
    edit.await?;
    logs.retain(|it| !is_packed(engine, *it));
    for topic in logs {
        let [position, commits, clock] = names(topic);
        let removal = Transaction {
            marks: vec![(commits, None), (clock, None)],
            blobs: vec![(position, None)],
            ..Transaction::default()
        };
        engine.transact(removal).await?;
    }
    Ok(())
}

/// The feeds of a job's latest revision, by their logs.
pub(crate) type Feeds = BTreeMap<Id, Arc<Feed>>;

/// Joins the mover of one Kafka input to the job's run.
pub(crate) struct Feed {
    pub input: String,
    pub source: Source,
    pub state: watch::Sender<FeedState>,
    /// The time that the run waits for.
    pub awaited: watch::Sender<Option<Time>>,
    /// The run has got further in the log.
    pub has_read: Notify,
    /// Of the batches that were last read. They save the mover, checkpoints and the status from reading whole batches.
    pub(super) summaries: Mutex<VecDeque<Summary>>,
}

#[derive(Clone, Default)]
pub(crate) struct FeedState {
    /// As stored.
    pub clock: Time,
    /// Whether the offsets to start from are stored.
    pub has_offsets: bool,
    /// About how many records Kafka has that are not in the log.
    pub lag: u64,
    /// What is being retried.
    pub trouble: Option<ErrorReport>,
    /// Why the mover has ended.
    pub loss: Option<String>,
}

impl Feed {
    pub fn new(input: &str, source: &Source) -> Self {
        Self {
            input: input.into(),
            source: source.clone(),
            state: <_>::default(),
            awaited: <_>::default(),
            has_read: Notify::new(),
            summaries: <_>::default(),
        }
    }

    pub(super) fn remember(&self, summary: Summary) {
        let mut summaries = self.summaries.lock();
        if summaries.len() == SUMMARIES_MAX {
            summaries.pop_front();
        }
        summaries.push_back(summary);
    }

    /// Waits until the clock is past this time. Fails if it never will be.
    pub async fn passed(&self, clock: Time) -> Result<()> {
        let mut changes = self.state.subscribe();
        let state = changes
            .wait_for(|it| it.clock > clock || it.loss.is_some())
            .await;
        match state
            .ok()
            .filter(|it| it.clock <= clock)
            .and_then(|it| it.loss.clone())
        {
            Some(loss) => Err(crate::Error::Refused(loss)),
            None => Ok(()),
        }
    }
}
