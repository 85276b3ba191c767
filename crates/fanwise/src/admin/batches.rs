//! Sends the messages of standard input's lines in batches, since each request waits for a sync.

use anyhow::{Context, Error, Result};
use fanwise_admin::api::{Draft, Import, Imported, Published, Refusal};

use super::Client;
use super::output::{progress, say_json};

/// A batch ends once its messages take this much, which keeps it within the server's limits on a request.
pub const BATCH_BYTES: usize = 256 << 10;

/// Sends one batch at a time, so each group keeps its order. At a wrong line, every line before it has been sent.
pub struct Batches<'a> {
    client: &'a Client,
    steps: [&'a str; 3],
    /// What the command calls a message that was sent: "imported" or "published".
    verb: &'static str,
    batch: Import,
    /// Of the messages in `batch`.
    line_numbers: Vec<u64>,
    bytes: usize,
    pub prints_ids: bool,
    pub sent: u64,
}

impl<'a> Batches<'a> {
    pub fn new(client: &'a Client, collection: &'a str, name: &'a str, verb: &'static str) -> Self {
        Self {
            client,
            steps: [collection, name, "import"],
            verb,
            batch: Import::default(),
            line_numbers: Vec::new(),
            bytes: 0,
            prints_ids: false,
            sent: 0,
        }
    }

    pub async fn push(&mut self, line: u64, draft: Draft) -> Result<()> {
        self.bytes += serde_json::to_vec(&draft)?.len();
        self.batch.messages.push(draft);
        self.line_numbers.push(line);
        if self.bytes >= BATCH_BYTES || self.line_numbers.len() == Import::MESSAGES_MAX {
            self.flush().await?;
        }
        Ok(())
    }

    /// Sends the lines before a wrong one, and then fails.
    pub async fn stop_at(&mut self, line: u64, error: Error) -> Result<()> {
        self.flush().await?;
        Err(error.context(self.place(line)))
    }

    pub async fn flush(&mut self) -> Result<()> {
        let lines = std::mem::take(&mut self.line_numbers);
        let error = match self.send().await {
            Ok(ids) => return self.report(ids),
            Err(error) => error,
        };
        let wrong = error
            .downcast_ref::<Refusal>()
            .and_then(|it| it.line?.checked_sub(1));
        let Some(wrong) = wrong.filter(|it| *it < lines.len()) else {
            return Err(error.context(format!("the batch from {}", self.place(lines[0]))));
        };
        // The server took none of the batch.
        self.batch.messages.truncate(wrong);
        let ids = self.send().await.with_context(|| self.place(lines[0]))?;
        self.report(ids)?;
        Err(error.context(self.place(lines[wrong])))
    }

    async fn send(&mut self) -> Result<Vec<String>> {
        if self.batch.messages.is_empty() {
            return Ok(Vec::new());
        }
        let answer: Imported = self.client.post(&self.steps, &self.batch).await?;
        self.batch.messages.clear();
        self.bytes = 0;
        self.sent += answer.imported;
        Ok(answer.ids)
    }

    /// Sends a message outside any batch. Unlike an import, this refuses a field that the destination has no use for.
    pub async fn publish(&mut self, line: u64, draft: &Draft) -> Result<()> {
        self.flush().await?;
        let [collection, name, _] = self.steps;
        let answer = self
            .client
            .post(&[collection, name, "messages"], draft)
            .await;
        let answer: Published = answer.with_context(|| self.place(line))?;
        self.sent += 1;
        self.report(vec![answer.id])
    }

    fn report(&self, ids: Vec<String>) -> Result<()> {
        if !self.prints_ids {
            if !ids.is_empty() {
                progress(format_args!("{} messages {}", self.sent, self.verb));
            }
            return Ok(());
        }
        for id in ids {
            let duplicate = false;
            // A closed pipe must not pass for success while lines are left.
            say_json(&Published { id, duplicate })
                .ok()
                .context("standard output was closed")?;
        }
        Ok(())
    }

    fn place(&self, line: u64) -> String {
        let Self { sent, verb, .. } = self;
        format!("line {line}, after {sent} messages were {verb}")
    }
}
