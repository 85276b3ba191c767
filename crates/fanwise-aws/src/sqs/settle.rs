//! Deleting received messages and changing their visibility, singly and in batches.

use fanwise_model::{Accept, Action, Millis, Queue, Settlement, Unsettled};
use serde::{Deserialize, Serialize};

use super::{BatchResult, bounded};
use crate::error::Service;
use crate::{Aws, Call, Code, Error, FailedEntry, Result, Text, batch};

const HIDDEN_MAX: Millis = 12 * 3_600_000;
const EXPIRED: &str = "The receipt handle has expired.";

/// The input of DeleteMessage or ChangeMessageVisibility, or one entry of their batch forms.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Settle<'a> {
    #[serde(borrow)]
    pub queue_url: Text<'a>,
    #[serde(borrow)]
    pub id: Text<'a>,
    #[serde(borrow)]
    pub receipt_handle: Text<'a>,
    pub visibility_timeout: Option<i64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SettleBatch<'a> {
    #[serde(borrow)]
    pub queue_url: Text<'a>,
    #[serde(
        borrow,
        alias = "DeleteMessageBatchRequestEntry",
        alias = "ChangeMessageVisibilityBatchRequestEntry"
    )]
    pub entries: Vec<Settle<'a>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct SettledEntry<'a> {
    pub id: Text<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Delete,
    ChangeVisibility,
}

impl Aws {
    pub async fn delete_message(&self, call: &Call<'_>, input: Settle<'_>) -> Result<()> {
        self.settle_one(call, input, Operation::Delete).await
    }

    pub async fn change_message_visibility(
        &self,
        call: &Call<'_>,
        input: Settle<'_>,
    ) -> Result<()> {
        self.settle_one(call, input, Operation::ChangeVisibility)
            .await
    }

    pub async fn delete_message_batch<'a>(
        &self,
        call: &Call<'_>,
        input: SettleBatch<'a>,
    ) -> Result<BatchResult<'a, SettledEntry<'a>>> {
        self.settle_batch(call, "DeleteMessageBatch", input, Operation::Delete)
            .await
    }

    pub async fn change_message_visibility_batch<'a>(
        &self,
        call: &Call<'_>,
        input: SettleBatch<'a>,
    ) -> Result<BatchResult<'a, SettledEntry<'a>>> {
        self.settle_batch(
            call,
            "ChangeMessageVisibilityBatch",
            input,
            Operation::ChangeVisibility,
        )
        .await
    }

    async fn settle_one(
        &self,
        call: &Call<'_>,
        input: Settle<'_>,
        operation: Operation,
    ) -> Result<()> {
        let queue = self.queue(call, &input.queue_url)?;
        let settlement = self.settlement(&queue, &input, operation)?;
        let outcomes = self.engine.settle(queue.meta.id, &[settlement]).await?;
        outcomes
            .into_iter()
            .find_map(|outcome| refusal(&input, operation, outcome.err()?))
            .map_or(Ok(()), Err)
    }

    async fn settle_batch<'a>(
        &self,
        call: &Call<'_>,
        action: &str,
        input: SettleBatch<'a>,
        operation: Operation,
    ) -> Result<BatchResult<'a, SettledEntry<'a>>> {
        let (queue, mut entries) = (self.queue(call, &input.queue_url)?, input.entries);
        batch::check(
            Service::Sqs,
            action,
            self.config.max_batch,
            &entries,
            |entry| &entry.id,
        )?;
        let mut settlements = Vec::with_capacity(entries.len());
        let mut result = BatchResult {
            successful: Vec::with_capacity(entries.len()),
            failed: Vec::new(),
        };
        entries.retain(|entry| {
            let settlement = self
                .settlement(&queue, entry, operation)
                .map(|settlement| settlements.push(settlement));
            settlement
                .map_err(|error| {
                    result
                        .failed
                        .push(FailedEntry::new(Service::Sqs, entry.id.clone(), error))
                })
                .is_ok()
        });
        let outcomes = self.engine.settle(queue.meta.id, &settlements).await?;
        for (entry, outcome) in entries.into_iter().zip(outcomes) {
            let error = outcome.err().and_then(|why| match why {
                // AWS gives a batch's entry another code than the single operation.
                Unsettled::Superseded | Unsettled::Lapsed => {
                    Some(Code::ReceiptHandleIsInvalid.because(EXPIRED))
                }
                _ => refusal(&entry, operation, why),
            });
            match error {
                Some(error) => result
                    .failed
                    .push(FailedEntry::new(Service::Sqs, entry.id, error)),
                None => result.successful.push(SettledEntry { id: entry.id }),
            }
        }
        Ok(result)
    }

    fn settlement(
        &self,
        queue: &Queue,
        input: &Settle,
        operation: Operation,
    ) -> Result<Settlement> {
        let handle = &*input.receipt_handle;
        if handle.is_empty() {
            return Err(Error::missing("ReceiptHandle"));
        }
        let action = match operation {
            Operation::Delete => Action::Delete,
            Operation::ChangeVisibility => {
                let seconds = bounded(
                    input.visibility_timeout,
                    "VisibilityTimeout",
                    0..=43_200,
                    "VisibilityTimeout must be an integer between 0 and 43200.",
                )?;
                let seconds = seconds.ok_or_else(|| Error::missing("VisibilityTimeout"))?;
                Action::Hide {
                    duration: seconds * 1000,
                    total_max: Some(HIDDEN_MAX),
                }
            }
        };
        let receipt = self
            .engine
            .identity()
            .open_receipt(queue.meta.id, handle)
            .ok_or_else(|| {
                Code::ReceiptHandleIsInvalid.because(format!(
                    "The input receipt handle \"{handle}\" is not a valid receipt handle."
                ))
            })?;
        // A standard queue honours old handles. In a FIFO queue that could let two consumers share a group.
        let accept = if queue.ordering.is_fifo() {
            Accept::InFlight
        } else {
            Accept::Any
        };
        Ok(Settlement {
            receipt,
            accept,
            action,
        })
    }
}

/// The error for a settlement that changed nothing, unless that counts as success.
fn refusal(input: &Settle, operation: Operation, why: Unsettled) -> Option<Error> {
    let of_handle = |reason| {
        Some(Error::invalid_value(
            &*input.receipt_handle,
            "ReceiptHandle",
            reason,
        ))
    };
    match why {
        Unsettled::Gone if operation == Operation::Delete => None,
        Unsettled::Gone => {
            of_handle("Message does not exist or is not available for visibility timeout change.")
        }
        Unsettled::Superseded | Unsettled::Lapsed => of_handle(EXPIRED),
        Unsettled::TooLong => Some(Error::invalid_value(
            input.visibility_timeout.unwrap_or_default(),
            "VisibilityTimeout",
            "Total VisibilityTimeout for the message is beyond the limit [43200 seconds]",
        )),
    }
}
