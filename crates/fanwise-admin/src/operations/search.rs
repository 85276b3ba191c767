//! Finds messages in a queue. One scan does a bounded amount of work, and says where to go on.

use fanwise_engine::Delivery;
use fanwise_model::{Api, AttributeValue, Id, MessageRef, Queue};

use crate::Admin;
use crate::reply::Result;

const SCANNED_MAX: usize = 20_000;
const SCANNED_BYTES_MAX: usize = 32 << 20;
/// Shorter text would be the start of some id by chance.
const ID_START_MIN: usize = 6;

/// What a message must have. It may be nothing.
pub struct Search<'a> {
    text: Option<String>,
    group: Option<&'a str>,
    pub id: Option<&'a str>,
}

impl<'a> Search<'a> {
    pub fn new(text: Option<&str>, group: Option<&'a str>) -> Self {
        let text = text.map(|it| fold(it.trim())).filter(|it| !it.is_empty());
        Self {
            text,
            group,
            id: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_none() && self.group.is_none() && self.id.is_none()
    }

    /// It reads the message as it was sent, since an envelope would escape the quotes in its body.
    pub fn finds(&self, admin: &Admin, queue: &Queue, delivery: &Delivery) -> bool {
        let (entry, message) = (&delivery.entry, &delivery.message);
        // An OCI message keeps its number wherever it is moved.
        let own = match queue.meta.api {
            Api::Oci => MessageRef {
                number: entry.number,
                ..entry.id
            },
            _ => entry.id,
        };
        let ids = || {
            let published = delivery.published.iter().map(|it| it.id);
            published
                .chain([own])
                .map(|id| admin.message_id(queue.meta.api, id))
        };
        let mentions = |wanted: &String| {
            let has = |text: &str| fold(text).contains(wanted);
            let fields = [
                entry.group.as_deref(),
                message.dedup_id.as_deref(),
                message.detail("Subject"),
            ];
            has(&message.body)
                || fields.into_iter().flatten().any(has)
                || message.attributes.iter().any(|it| {
                    has(&it.name) || matches!(&it.value, AttributeValue::Text(text) if has(text))
                })
                || ids().any(|id| {
                    id == *wanted || (wanted.len() >= ID_START_MIN && id.starts_with(wanted))
                })
        };
        self.group
            .is_none_or(|it| entry.group.as_deref() == Some(it))
            && self
                .id
                .is_none_or(|it| ids().any(|id| id.eq_ignore_ascii_case(it)))
            && self.text.as_ref().is_none_or(mentions)
    }
}

/// The one form of all the ways to write the same JSON: in lower case, without escapes of characters, and without the
/// spaces around punctuation.
fn fold(text: &str) -> String {
    let is_punctuation = |it: char| ":,{}[]".contains(it);
    let (mut folded, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = rest.chars().next() {
        let (char, length) = unescape(rest).unwrap_or((first, first.len_utf8()));
        rest = &rest[length..];
        if is_punctuation(char) {
            folded.truncate(folded.trim_end().len());
            rest = rest.trim_start();
        }
        match char.is_ascii() {
            true => folded.push(char.to_ascii_lowercase()),
            false => folded.extend(char.to_lowercase()),
        }
    }
    folded
}

/// The character of the JSON escape at the start of `text`, and the escape's length.
fn unescape(text: &str) -> Option<(char, usize)> {
    let length = match text.as_bytes() {
        [
            b'\\',
            b'u',
            b'd' | b'D',
            b'8'..=b'9' | b'a'..=b'b' | b'A'..=b'B',
            ..,
        ] => 12,
        [b'\\', b'u', ..] => 6,
        [b'\\', char @ (b'/' | b'"'), ..] => return Some((char::from(*char), 2)),
        _ => return None,
    };
    let char = serde_json::from_str(&format!("\"{}\"", text.get(..length)?));
    Some((char.ok()?, length))
}

/// How far a scan came.
pub struct Scanned {
    pub count: usize,
    /// `None` at the queue's end.
    pub next: Option<u64>,
}

impl Admin {
    /// Shows `visit` the messages from `position` on, read `batch` at a time, for as long as it asks for more.
    pub(super) async fn scan(
        &self,
        queue: Id,
        mut position: u64,
        batch: usize,
        mut visit: impl FnMut(Delivery) -> bool,
    ) -> Result<Scanned> {
        let (mut count, mut bytes, mut wants_more) = (0, 0, true);
        loop {
            let deliveries = self.engine.peek(queue, position, batch).await?;
            if deliveries.is_empty() {
                return Ok(Scanned { count, next: None });
            }
            for delivery in deliveries {
                if !wants_more || count == SCANNED_MAX || bytes >= SCANNED_BYTES_MAX {
                    return Ok(Scanned {
                        count,
                        next: Some(position),
                    });
                }
                position = delivery.entry.receipt.position + 1;
                (count, bytes) = (count + 1, bytes + delivery.entry.size as usize);
                wants_more = visit(delivery);
            }
        }
    }
}
