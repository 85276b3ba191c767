//! The output to one of the server's own topics or queues. Its count of rows is a counter in the engine (a mark),
//! which commits with the messages.

use async_trait::async_trait;
use fanwise_engine::{Engine, Transaction};
use fanwise_model::Message;
use fanwise_outputs::{Error, Origin, Output, Progress, Row, Written, fitting};

use super::attributes::attributes;
use crate::definition::{Resolved, Stream};

const BATCH_ROWS_MAX: usize = 1000;
const BATCH_BYTES_MAX: usize = 2 << 20;
const GROUP_BYTES_MAX: usize = 128;

pub(crate) struct StreamOutput {
    pub engine: Engine,
    pub stream: Stream,
    pub group_column: Option<String>,
    pub attribute_columns: Vec<String>,
    pub origin: Origin,
    pub mark: String,
}

impl StreamOutput {
    fn message(&self, target: &Resolved, number: u64, row: &Row) -> Result<Message, Error> {
        let bytes_max = if matches!(self.stream, Stream::Queue(_)) {
            1 << 20
        } else {
            256 << 10
        };
        let message = Message {
            body: row.json(),
            attributes: attributes(&self.attribute_columns, row)?,
            ..Message::default()
        };
        if message.size() > bytes_max {
            return Err(Error::Unfit(format!(
                "the row has {} bytes, and the {} takes {bytes_max}",
                message.size(),
                self.stream
            )));
        }
        let group = match &self.group_column {
            Some(column) => Some(row.key(column)?),
            None => target.is_fifo().then(|| self.origin.job.clone()),
        };
        if group.as_ref().is_some_and(|it| {
            it.is_empty() || it.len() > GROUP_BYTES_MAX || it.contains(char::is_control)
        }) {
            return Err(Error::Unfit(format!(
                "a group id has 1 to {GROUP_BYTES_MAX} bytes and no control character"
            )));
        }
        let output = xxhash_rust::xxh3::xxh3_64(self.origin.output.as_bytes());
        let dedup_id = target
            .is_fifo()
            .then(|| format!("{}-{output:x}-{number}", self.origin.run));
        Ok(Message {
            group,
            dedup_id,
            ..message
        })
    }

    fn advance(&self, from: Progress, to: Progress) -> Transaction {
        let stored = |progress: Progress| {
            vec![(self.mark.clone(), Some(progress.rows).filter(|it| *it > 0))]
        };
        Transaction {
            expect: stored(from),
            marks: stored(to),
            ..Transaction::default()
        }
    }
}

#[async_trait]
impl Output for StreamOutput {
    async fn progress(&mut self) -> Result<Option<Progress>, Error> {
        let rows = self
            .engine
            .mark(&self.mark)
            .await
            .map_err(Error::unavailable)?;
        Ok(Some(Progress {
            rows: rows.unwrap_or(0),
            duplicates: 0,
        }))
    }

    async fn write(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error> {
        let target = self
            .engine
            .lookup(|catalog| self.stream.find(catalog))
            .map_err(Error::unavailable)?;
        let (mut number, mut bytes) = (from.rows, 0);
        let messages = fitting(&rows[..rows.len().min(BATCH_ROWS_MAX)], |row| {
            let message = self.message(&target, number, row)?;
            (number, bytes) = (number + 1, bytes + message.size());
            (bytes <= BATCH_BYTES_MAX)
                .then_some(message)
                .ok_or_else(|| Error::unavailable("the batch is full"))
        })?;
        let to = from.after(messages.len());
        let mut transaction = self.advance(from, to);
        target.deliver(messages, &mut transaction);
        self.engine
            .transact(transaction)
            .await
            .map(|()| Written::Committed(to))
            .map_err(Error::unavailable)
    }

    async fn skip(&mut self, from: Progress, to: Progress) -> Result<(), Error> {
        self.engine
            .transact(self.advance(from, to))
            .await
            .map_err(Error::unavailable)
    }

    fn close(&mut self) {}
}
