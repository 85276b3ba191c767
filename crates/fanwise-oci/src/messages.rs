//! Putting messages into a queue and getting them from a consumer group.

use std::time::Duration;

use fanwise_engine::Delivery;
use fanwise_model::{Catalog, Id, Message, Receive, Topic};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep_until};

use crate::attributes::{check_key, to_attribute, to_property};
use crate::layout::{Profile, find_queue};
use crate::limits::{self, MESSAGE_BYTES_MAX, PUT_BYTES_MAX, check_batch, check_name};
use crate::target::Resolved;
use crate::time::millis;
use crate::{Error, Metadata, Oci, Result, Target, Timestamp};

#[derive(Clone, Debug, Default, Deserialize)]
pub struct NewMessage {
    pub content: Option<String>,
    pub metadata: Option<Metadata>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PutMessage {
    pub id: u64,
    pub expire_after: Timestamp,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GetOptions {
    pub limit: Option<i64>,
    pub visibility_in_seconds: Option<i64>,
    pub timeout_in_seconds: Option<i64>,
    /// Takes from this channel only.
    pub channel_filter: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReceivedMessage {
    pub id: u64,
    pub content: String,
    pub receipt: String,
    pub delivery_count: u32,
    pub created_at: Timestamp,
    pub visible_after: Timestamp,
    pub expire_after: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
}

impl Oci {
    /// All or nothing, across messages and groups.
    pub async fn put_messages(
        &self,
        queue_id: &str,
        messages: Vec<NewMessage>,
    ) -> Result<Vec<PutMessage>> {
        let target = Target::new(queue_id, None);
        let find = |catalog: &Catalog| find_queue(catalog, target.queue_id).cloned();
        let topic = self.engine.lookup(find)?;
        if target.dead_letters {
            return Err(Error::invalid(
                "messages cannot be put into a dead-letter queue",
            ));
        }
        let profile = Profile::of(&topic)?;
        let messages = checked_messages(messages, profile.has_groups())?;
        let accepted = self.engine.publish(topic.meta.id, &messages).await?;
        let retention = millis(profile.settings.retention_in_seconds);
        let answers = accepted.into_iter().map(|it| PutMessage {
            id: it.id.number,
            expire_after: Timestamp(it.at + retention),
        });
        Ok(answers.collect())
    }

    pub async fn get_messages(
        &self,
        target: Target<'_>,
        options: GetOptions,
    ) -> Result<Vec<ReceivedMessage>> {
        let mut resolved = self.resolve(target)?;
        let max = limits::GET_COUNT.check_or(options.limit, 1)?;
        let visibility = limits::CALL_VISIBILITY.check_given(options.visibility_in_seconds)?;
        let timeout = resolved.profile.settings.timeout_in_seconds;
        let timeout = limits::TIMEOUT.check_or(options.timeout_in_seconds, timeout)?;
        let mut wait = millis(timeout);
        if !resolved.is_readable {
            // Answering at once would make the consumers of a disabled group spin.
            let deadline = Instant::now() + Duration::from_millis(wait);
            tokio::select! {
                enabled = self.until_readable_is(true, target, &mut resolved) => enabled?,
                () = sleep_until(deadline) => return Ok(Vec::new()),
                () = self.engine.draining() => return Ok(Vec::new()),
            }
            wait = deadline.duration_since(Instant::now()).as_millis() as u64;
        }
        let queue = resolved.queue;
        let receive = Receive {
            bytes_max: Some(limits::GET_BYTES_MAX),
            visibility: visibility.map(millis),
            wait,
            group: options.channel_filter,
            ..Receive::new(queue, max as usize)
        };
        let deliveries = tokio::select! {
            biased;
            deliveries = self.engine.receive(receive) => deliveries?,
            disabled = self.until_readable_is(false, target, &mut resolved), if wait > 0 => {
                disabled.map(|()| Vec::new())?
            }
        };
        let present = |delivery| self.received_message(queue, delivery);
        Ok(deliveries.into_iter().map(present).collect())
    }

    /// Waits for the group to be enabled or disabled, and fails if it is deleted.
    async fn until_readable_is(
        &self,
        wanted: bool,
        target: Target<'_>,
        resolved: &mut Resolved,
    ) -> Result<()> {
        while resolved.is_readable != wanted {
            self.engine.subscription_changed(&resolved.group).await;
            *resolved = self.resolve(target)?;
        }
        Ok(())
    }

    fn received_message(&self, queue: Id, delivery: Delivery) -> ReceivedMessage {
        let Delivery { entry, message, .. } = delivery;
        let metadata = Metadata {
            channel_id: entry.group.as_deref().map(str::to_owned),
            custom_properties: message.attributes.into_iter().map(to_property).collect(),
        };
        ReceivedMessage {
            id: entry.number,
            content: message.body,
            receipt: self.engine.identity().seal_receipt(queue, entry.receipt),
            delivery_count: entry.receipt.receives,
            created_at: Timestamp(entry.enqueued),
            visible_after: Timestamp(entry.hidden_until.unwrap_or_else(|| self.engine.now())),
            expire_after: Timestamp(entry.expires),
            metadata: (metadata != Metadata::default()).then_some(metadata),
        }
    }
}

impl NewMessage {
    /// Checks it as a put into `queue` does, and gives what that would store.
    pub fn into_message(self, queue: &Topic) -> Result<Message> {
        checked_message(self, Profile::of(queue)?.has_groups())
    }
}

fn checked_messages(messages: Vec<NewMessage>, has_groups: bool) -> Result<Vec<Message>> {
    check_batch("messages", &messages)?;
    let check = |(index, message)| {
        checked_message(message, has_groups).map_err(|it| it.at(format_args!("messages[{index}]")))
    };
    let messages = messages.into_iter().enumerate().map(check);
    let messages = messages.collect::<Result<Vec<_>>>()?;
    let size: usize = messages.iter().map(Message::size).sum();
    if size > PUT_BYTES_MAX {
        return Err(Error::invalid(format!(
            "the messages take {size} bytes together; the limit for one call is {PUT_BYTES_MAX}"
        )));
    }
    Ok(messages)
}

fn checked_message(message: NewMessage, has_groups: bool) -> Result<Message> {
    let metadata = message.metadata.unwrap_or_default();
    let properties = metadata.custom_properties;
    if has_groups {
        properties.keys().try_for_each(|key| check_key(key))?;
    }
    let channel = metadata.channel_id.filter(|it| !it.is_empty());
    if let Some(channel) = &channel {
        check_name("channelId", channel)?;
    }
    let message = Message {
        body: message.content.ok_or_else(|| Error::missing("content"))?,
        attributes: properties.into_iter().map(to_attribute).collect(),
        group: channel,
        ..Message::default()
    };
    match message.size() {
        ..=MESSAGE_BYTES_MAX => Ok(message),
        size => Err(Error::invalid(format!(
            "content and customProperties take {size} bytes; the limit is {MESSAGE_BYTES_MAX}"
        ))),
    }
}
