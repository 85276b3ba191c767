//! Publishes and sends. Each message is checked by its resource's own API, so that all of that API's rules hold.

use fanwise_aws::sns::Publish;
use fanwise_aws::sqs::SendMessage;
use fanwise_aws::{AttributeField, AttributeFields};
use fanwise_model::{Accepted, Api, Message, Meta, Ordering, Topic};
use fanwise_oci::{Metadata, NewMessage};

use super::Destination;
use super::describe::queue_api;
use crate::Admin;
use crate::api::{Attribute, Draft, Import, Imported, Published, Refusal, Service};
use crate::reply::Result;

impl Destination {
    pub(crate) fn meta(&self) -> &Meta {
        match self {
            Self::Topic(topic) => &topic.meta,
            Self::Queue(queue) => &queue.meta,
        }
    }

    fn is_fifo(&self) -> bool {
        match self {
            Self::Topic(topic) => topic.ordering.is_fifo(),
            Self::Queue(queue) => queue.ordering.is_fifo(),
        }
    }

    fn takes_subjects(&self) -> bool {
        matches!(self, Self::Topic(topic) if topic.meta.api == Api::Aws)
    }
}

impl Admin {
    pub(crate) async fn publish(&self, to: &Destination, draft: Draft) -> Result<Published> {
        let accepted = self.deliver(to, &[self.check(to, draft)?]).await?;
        let id = accepted
            .first()
            .map(|it| self.message_id(to.meta().api, it.id));
        Ok(Published {
            id: id.unwrap_or_default(),
            duplicate: accepted.iter().any(|it| it.is_duplicate),
        })
    }

    /// Takes all of the messages or none. They may come from another kind of resource, so fields that `to` lacks are dropped.
    pub(crate) async fn import(&self, to: &Destination, request: Import) -> Result<Imported> {
        if !(1..=Import::MESSAGES_MAX).contains(&request.messages.len()) {
            let max = Import::MESSAGES_MAX;
            return Err(Refusal::invalid(format!("a batch has 1 to {max} messages")));
        }
        let check = |(number, mut draft): (usize, Draft)| {
            draft.subject.take_if(|_| !to.takes_subjects());
            draft.dedup_id.take_if(|_| !to.is_fifo());
            self.check(to, draft).map_err(|refusal| Refusal {
                line: Some(number),
                ..refusal
            })
        };
        let messages = (1..)
            .zip(request.messages)
            .map(check)
            .collect::<Result<Vec<_>>>()?;
        let accepted = self.deliver(to, &messages).await?;
        let duplicates = accepted.iter().filter(|it| it.is_duplicate).count();
        Ok(Imported {
            imported: (accepted.len() - duplicates) as u64,
            duplicates: duplicates as u64,
            ids: (accepted.iter())
                .map(|it| self.message_id(to.meta().api, it.id))
                .collect(),
        })
    }

    async fn deliver(&self, to: &Destination, messages: &[Message]) -> Result<Vec<Accepted>> {
        Ok(match to {
            Destination::Topic(topic) => self.engine.publish(topic.meta.id, messages).await?,
            Destination::Queue(queue) => self.engine.send(queue.meta.id, messages).await?,
        })
    }

    pub(super) fn check(&self, to: &Destination, draft: Draft) -> Result<Message> {
        match to {
            Destination::Topic(topic) if topic.meta.api == Api::Oci => check_for_oci(topic, draft),
            _ if draft.body.is_empty() => Err(Refusal::invalid("the body must not be empty")),
            Destination::Topic(topic) => {
                let input = Publish {
                    message_attributes: aws_attributes(&draft)?,
                    message_deduplication_id: dedup_id(topic.ordering, draft.dedup_id),
                    message: draft.body,
                    subject: draft.subject,
                    message_group_id: draft.group,
                    ..Publish::default()
                };
                Ok(input.into_message(&self.aws.own_call(), topic)?)
            }
            Destination::Queue(queue) if queue_api(&queue.meta) != Service::Sqs => {
                let name = &queue.meta.name;
                Err(Refusal::invalid(format!(
                    "{name} gets its messages from its topic only"
                )))
            }
            Destination::Queue(_) if draft.subject.is_some() => {
                Err(Refusal::invalid("only an SNS topic takes a subject"))
            }
            Destination::Queue(queue) => {
                let input = SendMessage {
                    message_attributes: Some(aws_attributes(&draft)?),
                    message_deduplication_id: dedup_id(queue.ordering, draft.dedup_id),
                    message_body: draft.body,
                    message_group_id: draft.group,
                    ..SendMessage::default()
                };
                Ok(input.into_message(&self.aws.own_call(), queue)?)
            }
        }
    }
}

fn check_for_oci(queue: &Topic, draft: Draft) -> Result<Message> {
    if draft.subject.is_some() || draft.dedup_id.is_some() {
        return Err(Refusal::invalid(
            "an OCI queue takes neither a subject nor a deduplication id",
        ));
    }
    let properties = draft.typed_attributes(Api::Oci)?.into_iter();
    let metadata = Metadata {
        custom_properties: properties.map(|(name, it)| (name, it.value)).collect(),
        channel_id: draft.group,
    };
    let message = NewMessage {
        content: Some(draft.body),
        metadata: Some(metadata),
    };
    Ok(message.into_message(queue)?)
}

/// Whoever sends the same text twice by hand means it to arrive twice.
fn dedup_id(ordering: Ordering, given: Option<String>) -> Option<String> {
    given.or_else(|| {
        ordering
            .is_fifo()
            .then(|| format!("{:032x}", fastrand::u128(..)))
    })
}

fn aws_attributes(draft: &Draft) -> Result<AttributeFields> {
    let field = |(name, typed): (String, Attribute)| {
        let (string_value, binary_value) = match typed.is_binary() {
            true => (None, Some(typed.value)),
            false => (Some(typed.value), None),
        };
        (
            name,
            AttributeField {
                string_value,
                binary_value,
                data_type: typed.data_type,
                ..AttributeField::default()
            },
        )
    };
    Ok(draft
        .typed_attributes(Api::Aws)?
        .into_iter()
        .map(field)
        .collect())
}
