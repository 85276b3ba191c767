//! The 23 operations of SQS. An input's aliases are its members' names in the Query protocol.

mod access;
pub(crate) mod attributes;
mod missing;
mod moves;
mod peek;
mod queues;
mod receive;
mod redrive;
mod send;
mod settle;

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::sync::Arc;

use fanwise_model::{Catalog, Change, Queue};
use serde::{Deserialize, Serialize};

pub use access::*;
pub use moves::*;
pub use queues::*;
pub use receive::*;
pub use send::*;
pub use settle::*;

use crate::error::Service;
use crate::{Aws, Call, Error, FailedEntry, Result, Text, arn};

/// The input of an operation that takes nothing but a queue.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct OfQueue<'a> {
    #[serde(borrow)]
    pub queue_url: Text<'a>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct BatchResult<'a, T> {
    pub successful: Vec<T>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<FailedEntry<'a>>,
}

impl Call<'_> {
    pub fn queue_url(&self, queue: &Queue) -> String {
        self.link(&["/", arn::account_of(&queue.meta.key), "/", &queue.meta.name])
    }

    /// Resolves a queue URL by its path alone. A bare name, or ElasticMQ's `/queue/NAME`, is in the caller's account.
    fn queue_arn(&self, url: &str) -> Result<String> {
        let url = if url.is_empty() { self.path } else { url };
        let mut steps = url.trim_end_matches('/').rsplit('/');
        let name = steps
            .next()
            .filter(|name| !name.is_empty())
            .ok_or_else(|| Error::missing("QueueUrl"))?;
        let account = steps
            .next()
            .filter(|account| !matches!(*account, "" | "queue"))
            .unwrap_or(self.caller.account);
        let arn = arn::build("sqs", self.caller.region, account, name);
        self.authorize(&arn).map(|()| arn)
    }
}

impl Aws {
    /// The queue as it stands, to validate an operation on its messages.
    fn queue(&self, call: &Call, url: &str) -> Result<Arc<Queue>> {
        let arn = call.queue_arn(url)?;
        self.engine.lookup(|catalog| find(catalog, &arn).cloned())
    }

    /// The queue as it is stored, for an answer that reports it.
    async fn stored_queue(&self, arn: &str) -> Result<Arc<Queue>> {
        self.engine
            .catalog(|catalog| find(catalog, arn).cloned())
            .await?
    }

    async fn edit_queue(
        &self,
        call: &Call<'_>,
        url: &str,
        change: impl FnOnce(&mut Queue, &Catalog, u64) -> Result<()>,
    ) -> Result<()> {
        let arn = call.queue_arn(url)?;
        self.engine
            .edit(|edit| {
                let mut queue = Queue::clone(find(edit.catalog(), &arn)?);
                change(&mut queue, edit.catalog(), edit.now())?;
                self.check_policy(Service::Sqs, &queue.meta)?;
                edit.push(Change::PutQueue(queue));
                Ok(())
            })
            .await
    }
}

/// Whether a request's path is that of a queue's URL.
pub(crate) fn is_queue_path(path: &str) -> bool {
    let folder = path.trim_end_matches('/').rsplit('/').nth(1);
    folder.is_some_and(|it| it == "queue" || crate::is_account(it))
}

fn find<'c>(catalog: &'c Catalog, arn: &str) -> Result<&'c Arc<Queue>> {
    catalog.queues.get(arn).ok_or_else(|| {
        missing::log_namesakes(catalog, arn);
        Error::no_queue()
    })
}

/// Checks an optional number. `reason` is what AWS says of one outside the range.
fn bounded(
    value: Option<i64>,
    parameter: &str,
    range: RangeInclusive<u64>,
    reason: impl Display + Copy,
) -> Result<Option<u64>> {
    let check = |value: i64| {
        let within = u64::try_from(value)
            .ok()
            .filter(|value| range.contains(value));
        within.ok_or_else(|| Error::invalid_value(value, parameter, reason))
    };
    value.map(check).transpose()
}

fn check_fifo_id(id: Option<&str>, parameter: &str) -> Result<()> {
    match id {
        Some(id) if !crate::message::is_fifo_id(id) => Err(Error::invalid_value(
            id,
            parameter,
            format_args!(
                "{parameter} can only include alphanumeric and punctuation characters. 1 to \
                 128 in length."
            ),
        )),
        _ => Ok(()),
    }
}
