//! Creating, listing, configuring, purging and deleting queues.

use fanwise_model::{Api, Change, DedupScope, Depth, Millis, Note, Ordering, Queue};
use serde::{Deserialize, Serialize};

use super::{OfQueue, access, attributes, bounded, find, redrive};
use crate::error::Service;
use crate::setting::{differs, parse_bool};
use crate::{Aws, Call, Code, Error, Result, Strings, arn, page};

const PAGE_SIZE_MAX: u64 = 1000;
const PURGE_INTERVAL: Millis = 60_000;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct CreateQueue {
    pub queue_name: String,
    #[serde(alias = "Attribute")]
    pub attributes: Option<Strings>,
    #[serde(rename = "tags", alias = "Tag", alias = "Tags")]
    pub tags: Option<Strings>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GetQueueUrl {
    pub queue_name: String,
    #[serde(rename = "QueueOwnerAWSAccountId")]
    pub owner: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct QueueUrl {
    pub queue_url: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ListQueues {
    pub queue_name_prefix: Option<String>,
    pub max_results: Option<i64>,
    pub next_token: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct QueueUrls {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub queue_urls: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_token: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ListDeadLetterSourceQueues {
    pub queue_url: String,
    pub max_results: Option<i64>,
    pub next_token: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct SourceQueueUrls {
    #[serde(rename = "queueUrls")]
    pub queue_urls: Vec<String>,
    #[serde(rename = "NextToken", skip_serializing_if = "Option::is_none")]
    pub next_token: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct GetQueueAttributes {
    pub queue_url: String,
    #[serde(alias = "AttributeName")]
    pub attribute_names: Option<Vec<String>>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct QueueAttributes {
    #[serde(skip_serializing_if = "Strings::is_empty")]
    pub attributes: Strings,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct SetQueueAttributes {
    pub queue_url: String,
    #[serde(alias = "Attribute")]
    pub attributes: Option<Strings>,
}

impl Aws {
    /// Succeeds on an existing queue if each attribute given equals its current value.
    pub async fn create_queue(&self, call: &Call<'_>, input: CreateQueue) -> Result<QueueUrl> {
        let (name, given) = (input.queue_name, input.attributes.unwrap_or_default());
        let ordering = ordering_of(&name, &given)?;
        let mut tags = Strings::new();
        access::add_tags(&name, &mut tags, input.tags.unwrap_or_default())?;
        let arn = call.caller.arn("sqs", &name);
        call.authorize(&arn)?;
        redrive::authorize(call, &given)?;
        self.engine
            .edit(|edit| {
                let existing = edit.catalog().queues.get(&arn);
                let mut queue = match existing {
                    Some(existing) => Queue::clone(existing),
                    None => Queue::new(edit.new_meta(Api::Aws, arn, name), ordering),
                };
                attributes::apply(&mut queue, &given, edit.catalog(), &self.config)?;
                self.check_policy(Service::Sqs, &queue.meta)?;
                let queue_url = call.queue_url(&queue);
                match existing {
                    Some(existing) => check_unchanged(existing, &queue, &given, &self.config)?,
                    None => {
                        queue.meta.tags = tags;
                        edit.push(Change::PutQueue(queue));
                    }
                }
                Ok(QueueUrl { queue_url })
            })
            .await
    }

    pub async fn get_queue_url(&self, call: &Call<'_>, input: GetQueueUrl) -> Result<QueueUrl> {
        if input.queue_name.is_empty() {
            return Err(Error::missing("QueueName"));
        }
        let owner = input.owner.as_deref().filter(|it| !it.is_empty());
        let account = owner.unwrap_or(call.caller.account);
        let arn = arn::build("sqs", call.caller.region, account, &input.queue_name);
        call.authorize(&arn)?;
        Ok(QueueUrl {
            queue_url: call.queue_url(&*self.stored_queue(&arn).await?),
        })
    }

    pub async fn list_queues(&self, call: &Call<'_>, input: ListQueues) -> Result<QueueUrls> {
        let prefix = call
            .caller
            .arn("sqs", &input.queue_name_prefix.unwrap_or_default());
        call.authorize_list(&prefix)?;
        self.page_of_queues(call, &prefix, input.max_results, input.next_token, |_| true)
            .await
    }

    pub async fn list_dead_letter_source_queues(
        &self,
        call: &Call<'_>,
        input: ListDeadLetterSourceQueues,
    ) -> Result<SourceQueueUrls> {
        let target = self.queue(call, &input.queue_url)?;
        let prefix = target
            .meta
            .key
            .strip_suffix(&target.meta.name)
            .unwrap_or_default();
        let is_source = |queue: &Queue| {
            queue
                .dead_letter
                .as_ref()
                .is_some_and(|it| it.queue == target.meta.key)
        };
        let page = self
            .page_of_queues(call, prefix, input.max_results, input.next_token, is_source)
            .await?;
        Ok(SourceQueueUrls {
            queue_urls: page.queue_urls,
            next_token: page.next_token,
        })
    }

    async fn page_of_queues(
        &self,
        call: &Call<'_>,
        prefix: &str,
        max_results: Option<i64>,
        token: Option<String>,
        keep: impl Fn(&Queue) -> bool,
    ) -> Result<QueueUrls> {
        let size = bounded(
            max_results,
            "MaxResults",
            1..=PAGE_SIZE_MAX,
            "MaxResults must be an integer between 1 and 1000.",
        )?;
        let after = page::after(token.as_deref())?;
        let (queues, token) = self
            .engine
            .catalog(|catalog| {
                let queues = catalog
                    .queues
                    .with_prefix(prefix, after.as_deref())
                    .filter(|queue| keep(queue));
                page::take(
                    queues.cloned(),
                    size.unwrap_or(PAGE_SIZE_MAX) as usize,
                    |queue| queue.meta.key.clone(),
                )
            })
            .await?;
        Ok(QueueUrls {
            queue_urls: queues.iter().map(|queue| call.queue_url(queue)).collect(),
            // AWS pages only for a caller who gave a page size.
            next_token: size.and(token),
        })
    }

    pub async fn get_queue_attributes(
        &self,
        call: &Call<'_>,
        input: GetQueueAttributes,
    ) -> Result<QueueAttributes> {
        let queue = self
            .stored_queue(&call.queue_arn(&input.queue_url)?)
            .await?;
        let depth = self.engine.queue_stats(queue.meta.id).await?.depth;
        let mut attributes = attributes::describe(&queue, depth, &self.config);
        let names = input.attribute_names.unwrap_or_default();
        let is_known = |name: &str| {
            name == "All" || attributes.contains_key(name) || attributes::OPTIONAL.contains(&name)
        };
        if let Some(name) = names.iter().find(|name| !is_known(name)) {
            return Err(attributes::unknown(name));
        }
        attributes.retain(|name, _| names.iter().any(|asked| asked == "All" || asked == name));
        Ok(QueueAttributes { attributes })
    }

    pub async fn set_queue_attributes(
        &self,
        call: &Call<'_>,
        input: SetQueueAttributes,
    ) -> Result<()> {
        let given = input
            .attributes
            .ok_or_else(|| Error::missing("Attribute.Name"))?;
        redrive::authorize(call, &given)?;
        self.edit_queue(call, &input.queue_url, |queue, catalog, now| {
            queue.meta.modified = now;
            attributes::apply(queue, &given, catalog, &self.config)
        })
        .await
    }

    pub async fn purge_queue(&self, call: &Call<'_>, input: OfQueue<'_>) -> Result<()> {
        let arn = call.queue_arn(&input.queue_url)?;
        self.engine
            .edit(|edit| {
                let queue = &find(edit.catalog(), &arn)?.meta;
                if !self.config.allow_repeated_purge {
                    let key = format!("aws/purged/{}", queue.id.0);
                    let (now, end) = (
                        edit.now(),
                        edit.catalog().note(&key).and_then(|it| it.expires),
                    );
                    // A later end was set by a clock that was ahead.
                    if end.is_some_and(|end| now < end && end <= now + 2 * PURGE_INTERVAL) {
                        let message = format!(
                            "Only one PurgeQueue operation on {} is allowed every 60 seconds.",
                            queue.name
                        );
                        return Err(Code::PurgeQueueInProgress.because(message));
                    }
                    edit.push(Change::PutNote(Note {
                        key,
                        value: String::new(),
                        expires: Some(edit.now() + PURGE_INTERVAL),
                    }));
                }
                edit.push(Change::PurgeQueue(queue.id));
                Ok(())
            })
            .await
    }

    pub async fn delete_queue(&self, call: &Call<'_>, input: OfQueue<'_>) -> Result<()> {
        let arn = call.queue_arn(&input.queue_url)?;
        self.engine
            .edit(|edit| {
                edit.push(Change::DeleteQueue(find(edit.catalog(), &arn)?.meta.id));
                Ok(())
            })
            .await
    }
}

/// Checks a new queue's name, whose suffix must agree with `FifoQueue`.
fn ordering_of(name: &str, given: &Strings) -> Result<Ordering> {
    let is_fifo = given
        .get("FifoQueue")
        .is_some_and(|text| parse_bool(text) == Some(true));
    match (
        is_fifo,
        arn::is_name(name, 80) && name.ends_with(arn::FIFO_SUFFIX) == is_fifo,
    ) {
        (true, true) => Ok(Ordering::Fifo(DedupScope::Resource)),
        (false, true) => Ok(Ordering::Unordered),
        (true, false) => Err(Code::InvalidParameter.because(
            "The name of a FIFO queue can only include alphanumeric characters, hyphens, or \
             underscores, must end with .fifo suffix and be 1 to 80 in length.",
        )),
        (false, false) => Err(Code::InvalidParameter.because(
            "Can only include alphanumeric characters, hyphens, or underscores. 1 to 80 in \
             length",
        )),
    }
}

fn check_unchanged(
    existing: &Queue,
    wanted: &Queue,
    given: &Strings,
    config: &crate::Config,
) -> Result<()> {
    let [existing, wanted] =
        [existing, wanted].map(|queue| attributes::describe(queue, Depth::default(), config));
    match given.keys().find(|name| differs(name, &existing, &wanted)) {
        Some(name) => Err(Code::QueueNameExists.because(format!(
            "A queue already exists with the same name and a different value for attribute {name}"
        ))),
        None => Ok(()),
    }
}
