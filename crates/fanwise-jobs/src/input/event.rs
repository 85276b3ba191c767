//! Turns a message from a log into the events that a query sees.

use std::ops::Range;
use std::sync::Arc;

use fanwise_engine::{Engine, Logged};
use fanwise_model::{Attribute, AttributeValue, Error, Time};
use fanwise_sql::{Event, Fault, KafkaRecord, Metadata, Plan, Timestamp, Value, write_json_string};
use uuid::Uuid;

use super::log;
use super::queue::MESSAGE_ID;
use super::split::split;
use crate::Result;
use crate::store::{BadEvent, Position};
use crate::time::timestamp;

/// The part of a message that is one event.
#[derive(Clone, Debug)]
pub(crate) enum Part {
    Whole,
    /// An item of an array or a line, with its index and its bytes in the body.
    Item(u32, Range<usize>),
}

impl Part {
    pub fn position(&self, logged: &Logged) -> Position {
        let index = match self {
            Self::Whole => 0,
            Self::Item(index, _) => *index,
        };
        Position {
            offset: logged.offset,
            index,
        }
    }

    /// The first position after the event.
    pub fn end(&self, logged: &Logged) -> Position {
        match self {
            Self::Whole => (logged.offset + 1).into(),
            Self::Item(index, _) => Position {
                offset: logged.offset,
                index: index + 1,
            },
        }
    }

    pub fn body<'a>(&self, logged: &'a Logged) -> &'a str {
        match self {
            Self::Whole => &logged.message.body,
            Self::Item(_, bytes) => &logged.message.body[bytes.clone()],
        }
    }

    /// The message id that the sender was given or, for an item, one that is derived from it.
    pub fn id(&self, engine: &Engine, logged: &Logged) -> Uuid {
        let moved = logged
            .message
            .detail(MESSAGE_ID)
            .and_then(|it| it.parse().ok());
        let id = match logged.kafka {
            // Every job gives a record the same id.
            Some(it) => {
                let place = [it.partition.into(), it.offset, it.timestamp].map(i64::to_be_bytes);
                derived_id(place.as_flattened(), it.topic)
            }
            None => moved.unwrap_or_else(|| engine.identity().uuid(logged.id)),
        };
        match self {
            Self::Whole => id,
            Self::Item(index, _) => derived_id(id.as_bytes(), u64::from(*index)),
        }
    }
}

fn derived_id(bytes: &[u8], seed: u64) -> Uuid {
    let digest = xxhash_rust::xxh3::xxh3_128_with_seed(bytes, seed);
    uuid::Builder::from_random_bytes(digest.to_be_bytes()).into_uuid()
}

/// An event that the query dropped.
pub(crate) struct Rejected {
    pub input: usize,
    pub logged: Arc<Logged>,
    pub part: Part,
    pub fault: Fault,
}

/// Reads one input's messages as events.
pub(crate) struct EventReader {
    engine: Engine,
    input: usize,
    is_text: bool,
    uses_metadata: bool,
    /// Messages before this offset are taken whole.
    pub unsplit_before: u64,
    /// Events that arrived before this have no system fields.
    pub upgraded_at: Time,
}

impl EventReader {
    /// With `is_text`, each message is the event `{"body": …}`.
    pub fn new(engine: &Engine, plan: &Plan, input: usize, is_text: bool) -> Self {
        Self {
            engine: engine.clone(),
            input,
            is_text,
            uses_metadata: plan.uses_metadata(),
            unsplit_before: 0,
            upgraded_at: 0,
        }
    }

    #[inline]
    pub fn parts(&self, logged: &Logged) -> impl Iterator<Item = Part> + use<> {
        let may_split = !self.is_text && logged.offset >= self.unsplit_before && !has_flaw(logged);
        parts(may_split.then(|| split(&logged.message.body)).flatten())
    }

    /// Lends an event to `take`, as a query sees it.
    #[inline]
    pub fn lend<T>(&self, logged: &Logged, part: &Part, take: impl FnOnce(Event) -> T) -> T {
        let (message, mut wrapped) = (&logged.message, Vec::new());
        let mut event =
            Event::new(self.input, part.body(logged).as_bytes()).arrived(timestamp(logged.arrived));
        event.position = part.position(logged).into();
        event.has_system_fields = (logged.era, logged.arrived) >= (0, self.upgraded_at);
        event.kafka = logged.kafka.map(|it| KafkaRecord {
            partition: it.partition,
            timestamp: Timestamp::from_millis(it.timestamp),
            flaw: it.flaw,
        });
        if self.is_text {
            wrapped.reserve(message.body.len() + 16);
            wrapped.extend(b"{\"body\":");
            write_json_string(&message.body, &mut wrapped);
            wrapped.push(b'}');
            event.json = &wrapped;
        }
        let values: Vec<_>;
        if self.uses_metadata {
            let attributes = message.attributes.iter();
            values = attributes
                .map(|it| (it.name.as_str(), attribute_value(it)))
                .collect();
            event.metadata = Metadata {
                event_id: part.id(&self.engine, logged).as_u128(),
                group_id: message.group.as_deref(),
                sequence_number: logged.kafka.map_or(logged.offset, |it| it.offset as u64),
                attributes: &values,
            };
        }
        take(event)
    }
}

fn has_flaw(logged: &Logged) -> bool {
    logged.kafka.is_some_and(|it| it.flaw.is_some())
}

fn parts(items: Option<Vec<Range<usize>>>) -> impl Iterator<Item = Part> {
    let whole = items.is_none().then_some(Part::Whole);
    let items = (0..).zip(items.unwrap_or_default());
    whole
        .into_iter()
        .chain(items.map(|(index, bytes)| Part::Item(index, bytes)))
}

/// Finds a bad event's message again, unless the log no longer has it.
pub(crate) async fn read_event(
    engine: &Engine,
    event: &BadEvent,
) -> Result<Option<(Logged, Part)>> {
    let Position { offset, index } = event.position;
    let logged = match log::read(engine, event.topic, offset..offset + 1, 0).await {
        Err(Error::LogTrimmed { .. } | Error::NoSuchTopic) => None,
        read => read?.pop(),
    };
    Ok(logged.and_then(|logged| {
        let items = (!event.is_text && !has_flaw(&logged)).then(|| split(&logged.message.body));
        let part = parts(items.flatten()).nth(index as usize)?;
        Some((logged, part))
    }))
}

fn attribute_value(attribute: &Attribute) -> Value {
    use base64::{Engine as _, prelude::BASE64_STANDARD};
    match &attribute.value {
        AttributeValue::Text(text) if attribute.data_type.starts_with("Number") => {
            Value::number(text).unwrap_or_else(|| text.as_str().into())
        }
        AttributeValue::Text(text) => text.as_str().into(),
        AttributeValue::Binary(bytes) => BASE64_STANDARD.encode(bytes).as_str().into(),
    }
}
