//! Deleting received messages and changing their visibility, one at a time or in batches.

use fanwise_model::{Accept, Action, Settlement, Unsettled};
use serde::{Deserialize, Serialize};

use crate::limits::{CALL_VISIBILITY, check_batch, required};
use crate::time::millis;
use crate::{Code, Error, Oci, Result, Target, Timestamp};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceiptEntry {
    pub receipt: Option<String>,
    /// Read by updates only, and counted from now.
    pub visibility_in_seconds: Option<i64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Updated {
    pub id: u64,
    pub visible_after: Timestamp,
}

/// The outcome of each entry, in the order of the request.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    /// Always zero: a fault of the server fails the whole call.
    pub server_failures: usize,
    pub client_failures: usize,
    pub entries: Vec<BatchEntry>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub enum BatchEntry {
    Deleted {},
    Updated(Updated),
    Failed {
        /// The HTTP status that the entry would have had alone.
        error_code: u16,
        error_message: String,
    },
}

/// What a call does to the messages that its receipts name.
#[derive(Clone, Copy)]
pub enum Settle {
    Delete,
    Update,
}

impl Settle {
    fn action(self, entry: &ReceiptEntry) -> Result<Action> {
        let Self::Update = self else {
            return Ok(Action::Delete);
        };
        let seconds = required("visibilityInSeconds", entry.visibility_in_seconds)?;
        Ok(Action::Hide {
            duration: millis(CALL_VISIBILITY.check(seconds)?),
            total_max: None,
        })
    }
}

impl Oci {
    pub(crate) async fn settle_one(
        &self,
        target: Target<'_>,
        how: Settle,
        entry: ReceiptEntry,
    ) -> Result<Updated> {
        let outcome = self.settle(target, how, &[entry]).await?.pop();
        outcome.ok_or_else(unanswered)?
    }

    pub(crate) async fn settle_batch(
        &self,
        target: Target<'_>,
        how: Settle,
        entries: &[ReceiptEntry],
    ) -> Result<Batch> {
        let outcomes = self.settle(target, how, entries).await?;
        let entry = |outcome: Result<Updated>| match (outcome, how) {
            (Ok(_), Settle::Delete) => BatchEntry::Deleted {},
            (Ok(updated), Settle::Update) => BatchEntry::Updated(updated),
            (Err(error), _) => BatchEntry::Failed {
                error_code: error.code.status().as_u16(),
                error_message: error.message,
            },
        };
        Ok(Batch {
            server_failures: 0,
            client_failures: outcomes.iter().filter(|it| it.is_err()).count(),
            entries: outcomes.into_iter().map(entry).collect(),
        })
    }

    async fn settle(
        &self,
        target: Target<'_>,
        how: Settle,
        entries: &[ReceiptEntry],
    ) -> Result<Vec<Result<Updated>>> {
        let queue = self.resolve(target)?.queue;
        check_batch("entries", entries)?;
        let check = |entry: &ReceiptEntry| -> Result<Settlement> {
            let text = required("receipt", entry.receipt.as_ref())?;
            let receipt = self.engine.identity().open_receipt(queue, text);
            Ok(Settlement {
                action: how.action(entry)?,
                receipt: receipt.ok_or_else(foreign_receipt)?,
                accept: Accept::Latest,
            })
        };
        let checked: Vec<_> = entries.iter().map(check).collect();
        let settlements: Vec<_> = checked.iter().flatten().cloned().collect();
        let mut answers = self.engine.settle(queue, &settlements).await?.into_iter();
        let outcome = |checked: Result<Settlement>| {
            checked?;
            let answer = answers.next().ok_or_else(unanswered)?;
            let settled = answer.map_err(dead_receipt)?;
            Ok(Updated {
                id: settled.number,
                visible_after: Timestamp(settled.visible_at),
            })
        };
        Ok(checked.into_iter().map(outcome).collect())
    }
}

fn unanswered() -> Error {
    Error::internal("the engine left a receipt unanswered")
}

fn foreign_receipt() -> Error {
    Error::new(
        Code::NotAuthorizedOrNotFound,
        "the receipt is not from this queue and consumer group: give the queue id and consumerGroupId of the get",
    )
}

fn dead_receipt(reason: Unsettled) -> Error {
    let message = match reason {
        Unsettled::Gone => "the message has been deleted, dead-lettered or purged, or has expired",
        Unsettled::Superseded => "the message has been delivered again, with a new receipt",
        Unsettled::Lapsed | Unsettled::TooLong => "the receipt is no longer valid",
    };
    Error::new(Code::NotAuthorizedOrNotFound, message)
}
