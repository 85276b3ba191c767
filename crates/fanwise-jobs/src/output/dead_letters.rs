//! Sends what a job drops to its dead-letter queue. A counter in the engine (a mark) commits with each
//! send, so a replay sends nothing twice.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use fanwise_engine::{Engine, Transaction};
use fanwise_model::{Api, Attribute, AttributeValue, Change, Error, Message, Ordering, Queue};
use fanwise_sql::Fault;

use super::delivery::{DroppedRow, DroppedRows};
use crate::Result;
use crate::backoff::Backoff;
use crate::definition::{Definition, Resolved, Stream, default_dead_letter_queue};
use crate::input::{Rejected, read_event};
use crate::job::Job;
use crate::store::{Cursor, Position, Skips};

const RETENTION: u64 = 14 * 86_400_000;
/// Bounds one commit of letters, each of which repeats its message's attributes.
const COMMIT_BYTES: usize = 4 << 20;
const REASON_CHARS_MAX: usize = 1000;
/// SQS's limit. Only a row can be longer.
const BODY_BYTES_MAX: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct DeadLetters {
    job: std::sync::Arc<Job>,
    /// Without one, the job has a queue of its own.
    named: Option<Stream>,
}

impl DeadLetters {
    pub fn new(job: std::sync::Arc<Job>, definition: &Definition) -> Self {
        Self {
            job,
            named: definition.dead_letter.as_ref().map(|it| it.value.clone()),
        }
    }

    fn engine(&self) -> &Engine {
        self.job.engine()
    }

    pub async fn send_events(&self, rejected: Vec<Rejected>, cursors: &[Cursor]) -> Result<()> {
        let mut by_input: Vec<Vec<Rejected>> = cursors.iter().map(|_| Vec::new()).collect();
        rejected
            .into_iter()
            .for_each(|it| by_input[it.input].push(it));
        for (cursor, events) in cursors
            .iter()
            .zip(by_input)
            .filter(|(_, events)| !events.is_empty())
        {
            self.send_once(events, cursor, &self.job.keys.rejected_to(cursor))
                .await?;
        }
        Ok(())
    }

    /// Sends those of one input's events that lie beyond `mark`, and moves it past them.
    pub async fn send_once(
        &self,
        mut events: Vec<Rejected>,
        cursor: &Cursor,
        mark: &str,
    ) -> Result<()> {
        let sent_to = Position::from(self.engine().mark(mark).await?.unwrap_or(0));
        events.retain(|it| it.part.position(&it.logged) >= sent_to);
        let (mut letters, mut bytes) = (Vec::new(), 0);
        for (index, event) in events.iter().enumerate() {
            let letter = self.event_letter(event, &cursor.input);
            bytes += letter.size();
            letters.push(letter);
            if bytes >= COMMIT_BYTES || index + 1 == events.len() {
                self.note(event, &cursor.input);
                let marks = vec![(mark.into(), Some(event.part.end(&event.logged).into()))];
                self.send(std::mem::take(&mut letters), marks, Vec::new())
                    .await?;
                bytes = 0;
            }
        }
        Ok(())
    }

    /// Sends the event that was last skipped, unless that was done before.
    pub async fn send_skipped(&self) -> Result<()> {
        let (engine, keys) = (self.engine(), self.job.keys);
        let Skips {
            count,
            last: Some((event, reason)),
            ..
        } = Skips::load(engine, keys).await?
        else {
            return Ok(());
        };
        if engine.mark(&keys.skips_sent()).await? < Some(count)
            && let Some((logged, part)) = read_event(engine, &event).await?
        {
            let rejected = Rejected {
                input: 0,
                logged: logged.into(),
                part,
                fault: Fault::Failed(reason),
            };
            self.note(&rejected, &event.input);
            let letters = vec![self.event_letter(&rejected, &event.input)];
            self.send(letters, vec![(keys.skips_sent(), Some(count))], Vec::new())
                .await?;
        }
        Ok(())
    }

    fn note(
        &self,
        Rejected {
            logged,
            part,
            fault,
            ..
        }: &Rejected,
        input: &str,
    ) {
        let dropped = format!(
            "input {input}: dropped event {}",
            part.id(self.engine(), logged)
        );
        let report = self.job.error(format!("{dropped} as {}", fault.kind()));
        self.job.note(
            report
                .quoting(format!("{dropped}: {fault}"))
                .about(part.body(logged)),
        );
    }

    /// It holds only this event, even if its message had several.
    fn event_letter(
        &self,
        Rejected {
            logged,
            part,
            fault,
            ..
        }: &Rejected,
        input: &str,
    ) -> Message {
        let message = Message {
            body: part.body(logged).into(),
            attributes: logged.message.attributes.clone(),
            group: logged.message.group.clone(),
            ..Message::default()
        };
        let id = part.id(self.engine(), logged).to_string();
        self.letter(message, input, fault.kind(), &fault.to_string(), &id)
    }

    fn row_letter(&self, output: &str, kind: &str, row: DroppedRow) -> Message {
        let mut body = row.json;
        body.truncate(body.floor_char_boundary(BODY_BYTES_MAX));
        let id = format!("{}-{}", self.job.keys.0.0, row.number);
        let message = Message {
            body,
            ..Message::default()
        };
        self.letter(message, output, kind, &row.reason, &id)
    }

    fn letter(
        &self,
        mut message: Message,
        source: &str,
        kind: &str,
        reason: &str,
        id: &str,
    ) -> Message {
        let reason: String = reason
            .chars()
            .take(REASON_CHARS_MAX)
            .map(|it| if it.is_control() { ' ' } else { it })
            .collect();
        message
            .attributes
            .retain(|it| !it.name.starts_with("fanwise."));
        for (name, value) in [
            ("job", self.job.name.as_str()),
            ("source", source),
            ("kind", kind),
            ("reason", &reason),
            ("id", id),
        ] {
            let (name, value) = (
                format!("fanwise.{name}"),
                AttributeValue::Text(value.into()),
            );
            message.attributes.push(Attribute {
                name,
                data_type: "String".into(),
                value,
            });
        }
        let digest =
            xxhash_rust::xxh3::xxh3_128(format!("{}/{source}/{id}", self.job.name).as_bytes());
        Message {
            dedup_id: Some(format!("{digest:x}")),
            details: Vec::new(),
            ..message
        }
    }

    /// Waits for as long as the queue is missing or the server is full: a dead letter is never skipped.
    async fn send(
        &self,
        letters: Vec<Message>,
        marks: Vec<(String, Option<u64>)>,
        blobs: Vec<(String, Option<Bytes>)>,
    ) -> Result<()> {
        const SUBJECT: &str = "dead-letter queue";
        let mut transaction = Transaction {
            blobs,
            ignores_quotas: true,
            ..Transaction::default()
        };
        for (mark, value) in marks {
            transaction
                .expect
                .push((mark.clone(), self.engine().mark(&mark).await?));
            transaction.marks.push((mark, value));
        }
        let mut backoff = Backoff::default();
        loop {
            match self.attempt(letters.clone(), transaction.clone()).await {
                // The marks have moved only if an attempt that got no answer did commit.
                Ok(()) | Err(Error::Conflict) => {
                    self.job.recover(SUBJECT);
                    return Ok(());
                }
                Err(Error::Stopped) => return Err(Error::Stopped.into()),
                Err(error) => self
                    .job
                    .stall(SUBJECT, self.job.error(format!("{SUBJECT}: {error}"))),
            }
            tokio::time::sleep(backoff.next(None)).await;
        }
    }

    async fn attempt(
        &self,
        mut letters: Vec<Message>,
        mut transaction: Transaction,
    ) -> Result<(), Error> {
        let queue = match &self.named {
            Some(stream) => self
                .engine()
                .lookup(|catalog| stream.find(catalog))
                .map_err(Error::Invalid)?,
            None => self.own_queue().await?,
        };
        for letter in &mut letters {
            match queue.is_fifo() {
                true => drop(letter.group.get_or_insert_with(|| self.job.name.clone())),
                false => letter.dedup_id = None,
            }
        }
        queue.deliver(letters, &mut transaction);
        self.engine().transact(transaction).await
    }

    /// Makes the queue when it is first needed.
    async fn own_queue(&self) -> Result<Resolved, Error> {
        let name = default_dead_letter_queue(&self.job.name);
        let key = format!("{}{name}", self.job.context.queue_arn_prefix);
        if let Some(queue) = self.engine().queue(&key) {
            return Ok(Resolved::Queue(queue));
        }
        let creating = self.engine().edit(|edit| {
            if let Some(queue) = edit.catalog().queues.get(&key) {
                return Ok(Resolved::Queue(queue.clone()));
            }
            let queue = Queue {
                retention: RETENTION,
                ..Queue::new(edit.new_meta(Api::Aws, key, name), Ordering::Unordered)
            };
            edit.push(Change::PutQueue(queue.clone()));
            Ok(Resolved::Queue(queue.into()))
        });
        creating.await
    }
}

/// Each row is counted too.
#[async_trait]
impl DroppedRows for DeadLetters {
    async fn send_unfit(&self, output: &str, row: DroppedRow) -> Result<()> {
        let keys = self.job.keys;
        let (count, mark) = (keys.dropped(output), keys.dropped_to(output));
        if self.engine().mark(&mark).await? > Some(row.number) {
            return Ok(());
        }
        let dropped = self.engine().mark(&count).await?.unwrap_or(0) + 1;
        let marks = vec![(count, Some(dropped)), (mark, Some(row.number + 1))];
        self.send(
            vec![self.row_letter(output, "unfit", row)],
            marks,
            Vec::new(),
        )
        .await
    }

    /// Each row's number is kept, and not just the last, since another attempt may find earlier ones.
    async fn send_conflicts(
        &self,
        output: &str,
        first: u64,
        mut rows: Vec<DroppedRow>,
    ) -> Result<()> {
        let keys = self.job.keys;
        let (count, blob) = (keys.conflicts(output), keys.conflicts_sent(output));
        let stored = self.engine().blob(&blob).await?.unwrap_or_default();
        let sent = stored
            .as_chunks()
            .0
            .iter()
            .map(|it| u64::from_be_bytes(*it));
        let mut sent: BTreeSet<u64> = sent.filter(|it| *it >= first).collect();
        rows.retain(|it| sent.insert(it.number));
        if rows.is_empty() {
            return Ok(());
        }
        let conflicts = self.engine().mark(&count).await?.unwrap_or(0) + rows.len() as u64;
        let letters = rows
            .into_iter()
            .map(|it| self.row_letter(output, "conflict", it));
        let sent = sent.into_iter().flat_map(u64::to_be_bytes).collect();
        self.send(
            letters.collect(),
            vec![(count, Some(conflicts))],
            vec![(blob, Some(sent))],
        )
        .await
    }
}
