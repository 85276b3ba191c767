//! What the engine stores for a job. Notes, blobs, readers and marks (named counters) are the engine's kinds of record.
//! In a cluster they lie on one shard, whose owner runs the job. Only the reader of a topic lies with that topic's log.
//!
//! | Kind | Key | Holds |
//! |---|---|---|
//! | note | `jobs/named/NAME` | [`Record`] |
//! | note | `jobs/ID/revision/N` | [`StoredRevision`]: the latest, and the one that the checkpoint ran |
//! | blob | `jobs/ID/checkpoint` | [`Checkpoint`] |
//! | blob | `jobs/ID/state` | The query's state at the checkpoint, if it is stored whole; none at the start of a run |
//! | blob | `jobs/ID/state-parts`, `jobs/ID/part/HASH` | Otherwise the list of its parts, and each part: see [`StoredState`] |
//! | blob | `jobs/ID/loose-parts` | The list of parts that are written for a checkpoint that is not stored yet |
//! | reader | `jobs/ID/reader/TOPIC` | Keeps the log from where the next run would start to read, and at least what this run needs |
//! | topic | `jobs/ID/queue/KEY` | The log of a queue input |
//! | topic | `jobs/ID/kafka/TOPIC/INPUT` | The log of a Kafka input |
//! | blob, marks | `jobs/kafka/LOG/position`, `…/commits`, `…/clock` | How far that log has read Kafka |
//! | topics, readers | `jobs/ID/reference/DIGEST/NAME/versions`, `…/rows` | The versions of a reference query's result, and their rows |
//! | topic, reader | `jobs/files/NAME/DIGEST` | The rows of a large reference file |
//! | blob, mark | `jobs/ID/skips`, `jobs/ID/skips-sent` | [`Skips`], and how many of their dead letters were sent |
//! | mark | `jobs/ID/offered/OUTPUT` | The most rows that a database can have had from this run |
//! | mark | `jobs/ID/sent/OUTPUT` | The rows sent to a topic or queue |
//! | mark | `jobs/ID/dropped/OUTPUT`, `jobs/ID/dropped-to/OUTPUT` | How many rows were dropped, and the number after the last |
//! | mark | `jobs/ID/conflicts/OUTPUT` | How many rows went to the dead-letter queue because their key was taken |
//! | blob | `jobs/ID/conflicts-sent/OUTPUT` | The numbers of those that the output may yet be offered again |
//! | mark | `jobs/ID/rejected-to/TOPIC/INPUT` | The [`Position`] after the last event sent to the dead-letter queue |
//! | mark | `jobs/ID/stranded-to/N/INPUT` | The same for events that the edit to revision N leaves without a row, until it has taken over |

mod position;
mod sequence;
mod skips;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Edit, Engine, Transaction};
use fanwise_model::{Catalog, Change, Id, Note, Reader, Time};
use fanwise_outputs::Progress;
use fanwise_sql::{MissingField, StateSize, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::definition::Definition;
use crate::{Counts, Error, ErrorReport, Result, Source};
pub(crate) use position::Position;
pub(crate) use sequence::{Cut, Sequence};
pub(crate) use skips::{BadEvent, Skips};
pub(crate) use state::{NewState, StoredState};

const FORMAT_VERSION: u32 = 1;
pub(crate) const RECORDS: &str = "jobs/named/";

/// A job's entry in the catalog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub id: Id,
    pub name: String,
    /// Its shard in a cluster, unless that is the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub home: Option<u8>,
    pub revision: u64,
    pub is_started: bool,
    /// Why it stopped by itself.
    pub failure: Option<ErrorReport>,
    /// The event that caused the failure, if it can be skipped, and the reason for its dead letter.
    #[serde(default)]
    pub bad_event: Option<(BadEvent, String)>,
    /// As of its last stop or failure.
    #[serde(default)]
    pub written: Written,
    pub created: Time,
    pub modified: Time,
}

/// What a run's outputs have confirmed, which may be more than its checkpoint counts. Only a status reads it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Written {
    pub run: String,
    /// Each output's rows, and the duplicates among them.
    pub outputs: BTreeMap<String, (u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredRevision {
    pub source: Source,
    /// In the plan's order.
    pub inputs: Vec<Binding>,
    /// The hidden topics that hold its reference data.
    #[serde(default)]
    pub reference_logs: Vec<Id>,
}

/// One `apply` of a job, compiled.
#[derive(Clone)]
pub(crate) struct Revision {
    pub number: u64,
    pub definition: Arc<Definition>,
    /// In the plan's order.
    pub inputs: Vec<Binding>,
}

impl Revision {
    pub fn load(engine: &Engine, keys: Keys, number: u64) -> Result<Self> {
        let stored = keys.load_revision(engine, number)?;
        Ok(Self {
            number,
            definition: Arc::new(Definition::compile(&stored.source)?),
            inputs: stored.inputs,
        })
    }

    pub fn topics(&self) -> impl Iterator<Item = Id> {
        self.inputs.iter().map(|it| it.topic)
    }
}

/// The log that an input reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub topic: Id,
    /// The key of the queue whose messages are moved there.
    pub queue: Option<String>,
}

/// A point from which a run can go on. Every output has confirmed the rows before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    /// Names the numbering of rows. It changes when the query does, or the job starts from a given time.
    pub run: String,
    pub revision: u64,
    /// The era of `clock`: it changes when the system clock is set back.
    #[serde(default)]
    pub era: u64,
    #[serde(default, skip_serializing_if = "OtherShards::is_empty")]
    pub other_shards: OtherShards,
    /// Every event that arrived before this has been taken, and none since.
    pub clock: Time,
    pub watermark: Option<Timestamp>,
    /// In the plan's order.
    pub cursors: Vec<Cursor>,
    pub outputs: BTreeMap<String, OutputState>,
    pub counts: Counts,
    pub notice: Option<String>,
    pub last_error: Option<ErrorReport>,
    /// Whether a state goes with it. A run must not start afresh because that was lost.
    pub has_state: bool,
    #[serde(default)]
    pub state_size: StateSize,
    /// The fields that the query reads and no event has had. `None` until the run has begun to look.
    #[serde(default)]
    pub missing_fields: Option<Vec<MissingField>>,
    /// Events that arrived before this get the first release's results, since it may have made rows of them. It
    /// is 0 in a run that began later, and `None` as that release stored it.
    #[serde(default)]
    pub upgraded_at: Option<Time>,
}

/// What a run needs to know of the clock's steps if, in a cluster, some of its logs lie on other shards than the job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct OtherShards {
    /// Their eras, since each shard names its own. One that is missing is in its first.
    pub eras: BTreeMap<ShardId, u64>,
    /// The shards whose eras the run is ending, perhaps with the job's own.
    pub ending: BTreeSet<ShardId>,
    /// Where the run's clock stood when it last ended an era of other shards alone. Reference data never goes back before it.
    pub tables_since: Time,
}

impl OtherShards {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Checkpoint {
    /// The era in which the run reads a log.
    pub fn era_of(&self, engine: &Engine, topic: Id) -> u64 {
        match engine.shard_of_log(topic) {
            shard if shard == engine.shard() => self.era,
            shard => self.other_shards.eras.get(&shard).copied().unwrap_or(0),
        }
    }

    pub fn set_era(&mut self, engine: &Engine, shard: ShardId, era: u64) {
        if shard == engine.shard() {
            (self.era, self.other_shards.tables_since) = (era, 0);
        } else {
            self.other_shards.eras.insert(shard, era);
        }
    }

    /// The era of whichever shard has begun one last.
    pub fn latest_era(&self) -> u64 {
        (self.other_shards.eras.values().copied()).fold(self.era, u64::max)
    }

    /// Where a run that took over here would start to write. `reach` is how long an event can wait for its row.
    pub fn next_from(&self, reach: Duration) -> Option<Timestamp> {
        let each = self
            .outputs
            .values()
            .map(|it| it.sequence.next_from(self.watermark, reach));
        each.min().flatten()
    }
}

/// A run's place in the log of one input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Cursor {
    pub input: String,
    pub topic: Id,
    /// The offset of the next message.
    pub next: u64,
    /// Where the job's input began. An archive may hold older messages.
    pub origin: u64,
    /// Earlier runs have counted the events before this.
    pub seen: Position,
    /// After a start from a time, the events from here to `seen` count as read once more, as their rows do.
    #[serde(default)]
    pub recounted: Option<Position>,
    /// In a run that took over after an edit, the events from here on are known to have had no row.
    pub unwritten: Option<Position>,
    /// Earlier messages are never split into events: the first release has dead-lettered those that hold several.
    #[serde(default)]
    pub unsplit_before: u64,
}

impl Cursor {
    /// Runs have read the events before this, or a start has passed over them.
    pub fn passed(&self) -> Position {
        self.seen.max(self.next.into())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct OutputState {
    pub sequence: Sequence,
    pub duplicates: u64,
    /// The fingerprint of the destination that is known to have this run's count.
    pub destination: Option<u64>,
    /// Whether that destination's table has existed during this run.
    #[serde(default)]
    pub has_table: bool,
    /// The fingerprints of the last destinations that edits have left, each with the count that it had then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left: Vec<(u64, u64)>,
}

impl OutputState {
    /// Remembers the present destination's count, if the output is about to go to another.
    pub fn leave_for(&mut self, destination: u64) {
        const LEFT_MAX: usize = 16;
        if let Some(old) = self.destination.filter(|it| *it != destination) {
            self.left.retain(|(it, _)| *it != old);
            self.left.insert(0, (old, self.sequence.rows));
            self.left.truncate(LEFT_MAX);
        }
    }

    /// The count at which the output last left this destination.
    pub fn left_at(&self, destination: u64) -> Option<u64> {
        Some(self.left.iter().find(|(it, _)| *it == destination)?.1)
    }

    pub fn progress(&self) -> Progress {
        Progress {
            rows: self.sequence.rows,
            duplicates: self.duplicates,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    value: T,
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(&Versioned {
        version: FORMAT_VERSION,
        value,
    })
    .expect("every key is a string")
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    match serde_json::from_slice(json) {
        Ok(Versioned {
            version: FORMAT_VERSION,
            value,
        }) => Ok(value),
        _ => Err(Error::Refused(
            "a job was stored by a later release, and this one cannot read it".into(),
        )),
    }
}

fn put(key: String, value: &impl Serialize) -> Change {
    Change::PutNote(Note {
        key,
        value: encode(value),
        expires: None,
    })
}

impl Record {
    pub fn all(catalog: &Catalog) -> Result<Vec<Self>> {
        catalog
            .notes(RECORDS, None)
            .map(|note| decode(note.value.as_bytes()))
            .collect()
    }

    pub fn find(catalog: &Catalog, name: &str) -> Result<Option<Self>> {
        let note = catalog.note(&format!("{RECORDS}{name}"));
        note.map(|it| decode(it.value.as_bytes())).transpose()
    }

    pub fn home(&self) -> ShardId {
        self.home.map_or(ShardId::FIRST, ShardId)
    }

    pub fn put(&self) -> Change {
        put(format!("{RECORDS}{}", self.name), self)
    }
}

/// Spells one job's keys.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Keys(pub Id);

impl Keys {
    pub fn key(self, rest: impl std::fmt::Display) -> String {
        format!("{}{}/{rest}", fanwise_model::Reader::JOB_PREFIX, self.0.0)
    }

    pub fn revision(self, number: u64) -> String {
        self.key(format_args!("revision/{number}"))
    }

    pub fn reader(self, topic: Id) -> String {
        self.key(format_args!("reader/{}", topic.0))
    }

    fn state(self) -> String {
        self.key("state")
    }

    fn state_parts(self) -> String {
        self.key("state-parts")
    }

    fn loose_parts(self) -> String {
        self.key("loose-parts")
    }

    fn part(self, id: u128) -> String {
        self.key(format_args!("part/{id:032x}"))
    }

    pub fn queue_log(self, queue_key: &str) -> String {
        self.key(format_args!("queue/{queue_key}"))
    }

    pub fn kafka_log(self, input: &str, topic: &str) -> String {
        self.key(format_args!("kafka/{topic}/{input}"))
    }

    pub fn is_kafka_log(key: &str) -> bool {
        let rest = key.strip_prefix("jobs/").and_then(|it| it.split_once('/'));
        rest.is_some_and(|(id, rest)| id.parse::<u64>().is_ok() && rest.starts_with("kafka/"))
    }

    pub fn sent(self, output: &str) -> String {
        self.key(format_args!("sent/{output}"))
    }

    pub fn offered(self, output: &str) -> String {
        self.key(format_args!("offered/{output}"))
    }

    pub fn skips(self) -> String {
        self.key("skips")
    }

    pub fn skips_sent(self) -> String {
        self.key("skips-sent")
    }

    pub fn dropped(self, output: &str) -> String {
        self.key(format_args!("dropped/{output}"))
    }

    pub fn dropped_to(self, output: &str) -> String {
        self.key(format_args!("dropped-to/{output}"))
    }

    pub fn conflicts(self, output: &str) -> String {
        self.key(format_args!("conflicts/{output}"))
    }

    pub fn conflicts_sent(self, output: &str) -> String {
        self.key(format_args!("conflicts-sent/{output}"))
    }

    pub fn rejected_to(self, cursor: &Cursor) -> String {
        let Cursor { topic, input, .. } = cursor;
        self.key(format_args!("rejected-to/{}/{input}", topic.0))
    }

    pub fn orphaned_to(self, revision: u64, cursor: &Cursor) -> String {
        self.key(format_args!("stranded-to/{revision}/{}", cursor.input))
    }

    /// The marks of a checkpoint's inputs and outputs.
    fn marks(self, checkpoint: &Checkpoint) -> BTreeSet<String> {
        let outputs = checkpoint.outputs.keys().flat_map(|it| {
            [
                self.sent(it),
                self.dropped(it),
                self.dropped_to(it),
                self.conflicts(it),
            ]
        });
        outputs
            .chain(checkpoint.cursors.iter().map(|it| self.rejected_to(it)))
            .collect()
    }

    pub fn put_revision(self, number: u64, revision: &StoredRevision) -> Change {
        put(self.revision(number), revision)
    }

    pub fn load_revision(self, engine: &Engine, number: u64) -> Result<StoredRevision> {
        let key = self.revision(number);
        let json = engine.lookup(|catalog| catalog.note(&key).map(|it| it.value.clone()));
        let lost = || Error::Refused(format!("the job has lost revision {number}"));
        decode(json.ok_or_else(lost)?.as_bytes())
    }

    pub async fn load_checkpoint(self, engine: &Engine) -> Result<Option<Checkpoint>> {
        let json = engine.blob(&self.key("checkpoint")).await?;
        json.map(|json| decode(&json)).transpose()
    }

    /// Commits `saving`, which stores `checkpoint`. Each cursor's log is then kept from that cursor's offset in
    /// `keep_from`. A store that is short of space may cut it up to that in `need_from`, if there is one.
    ///
    /// Readers on other shards follow afterwards, so one that goes back needs [`Keys::hold`] first.
    pub async fn save(
        self,
        engine: &Engine,
        mut saving: Transaction,
        checkpoint: &Checkpoint,
        (keep_from, need_from): (&[u64], &[u64]),
    ) -> Result<()> {
        let mut by_shard = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (index, (cursor, &kept)) in checkpoint.cursors.iter().zip(keep_from).enumerate() {
            let marks = by_shard
                .entry(engine.shard_of_log(cursor.topic))
                .or_default();
            let (reader, needed) = (self.reader(cursor.topic), need_from.get(index).copied());
            for (mark, offset) in [(Reader::needed_mark(&reader), needed), (reader, Some(kept))] {
                let lowest = marks.entry(mark).or_insert(offset);
                *lowest = offset.min(*lowest);
            }
        }
        (saving.marks).extend(by_shard.remove(&engine.shard()).unwrap_or_default());
        engine.transact(saving).await?;
        for (shard, marks) in by_shard {
            let moving = Transaction {
                marks: marks.into_iter().collect(),
                ..Transaction::default()
            };
            engine.on_shard(shard).transact(moving).await?;
        }
        Ok(())
    }

    /// Keeps a log from this position of its reader on, or from an earlier one, even if the store is short of space.
    pub async fn hold(self, engine: &Engine, topic: Id, position: u64) -> Result<()> {
        let (home, reader) = (engine.beside_log(topic), self.reader(topic));
        let mut holding = Transaction::default();
        holding.marks.push((Reader::needed_mark(&reader), None));
        if home.mark(&reader).await? > Some(position) {
            holding.marks.push((reader, Some(position)));
        }
        Ok(home.transact(holding).await?)
    }

    /// Replaces the stored checkpoint, and leaves its state.
    pub fn rewrite(self, checkpoint: &Checkpoint) -> Transaction {
        let blobs = vec![(self.key("checkpoint"), Some(encode(checkpoint).into()))];
        Transaction {
            blobs,
            ..Transaction::default()
        }
    }

    /// Removes the marks that only the run of `old` has a use for.
    pub fn forget_marks(self, old: &Checkpoint, new: &Checkpoint) -> Vec<(String, Option<u64>)> {
        let offered = old.outputs.keys().map(|it| self.offered(it));
        self.marks(old)
            .difference(&self.marks(new))
            .cloned()
            .chain(offered)
            .map(|mark| (mark, None))
            .collect()
    }

    /// Removes the blobs that mean nothing outside the checkpoint's run.
    pub fn forget_blobs(self, old: &Checkpoint) -> impl Iterator<Item = (String, Option<Bytes>)> {
        old.outputs
            .keys()
            .map(move |it| (self.conflicts_sent(it), None))
    }

    /// Removes everything but the job's record, revisions and logs.
    pub async fn erase(self, engine: &Engine, checkpoint: &Checkpoint) -> Result<()> {
        let mut marks = self.forget_marks(checkpoint, &Checkpoint::default());
        marks.push((self.skips_sent(), None));
        let mut blobs = StoredState::erase(engine, self).await?;
        blobs.extend([self.key("checkpoint"), self.skips()].map(|it| (it, None)));
        blobs.extend(self.forget_blobs(checkpoint));
        let transaction = Transaction {
            blobs,
            marks,
            ..Transaction::default()
        };
        Ok(engine.transact(transaction).await?)
    }

    /// Deletes every revision but those `kept`, and every reader and hidden topic but theirs and those of `topics`.
    pub fn delete_unused(self, edit: &mut Edit, kept: &[u64], topics: &[Id]) {
        let catalog = edit.catalog();
        let (prefix, revisions) = (self.key(""), self.key("revision/"));
        let (kept, notes): (Vec<_>, Vec<_>) = (catalog.notes(&revisions, None))
            .partition(|note| kept.iter().any(|it| self.revision(*it) == note.key));
        let needed: BTreeSet<Id> = kept
            .into_iter()
            .flat_map(reference_logs)
            .chain(topics.iter().copied())
            .collect();
        let own = catalog
            .topics
            .with_prefix(&prefix, None)
            .map(|it| it.meta.id);
        let logs: BTreeSet<Id> = own
            .chain(notes.iter().flat_map(|it| reference_logs(it)))
            .collect();
        let readers = catalog.readers().filter(|it| {
            (it.key.starts_with(&prefix) || logs.contains(&it.topic)) && !needed.contains(&it.topic)
        });
        let changes: Vec<_> = (notes.iter().map(|it| Change::DeleteNote(it.key.clone())))
            .chain(readers.map(|it| Change::DeleteReader(it.key.clone())))
            .chain(logs.difference(&needed).map(|it| Change::DeleteTopic(*it)))
            .collect();
        changes.into_iter().for_each(|change| edit.push(change));
    }
}

/// [`StoredRevision::reference_logs`], of a revision's note.
pub(crate) fn reference_logs(revision: &Note) -> Vec<Id> {
    #[derive(Default, Deserialize)]
    struct Logs {
        #[serde(default)]
        reference_logs: Vec<Id>,
    }
    decode::<Logs>(revision.value.as_bytes())
        .unwrap_or_default()
        .reference_logs
}
