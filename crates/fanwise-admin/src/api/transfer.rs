//! Export and import of messages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Draft;

/// The query string of a topic's or queue's `export` route.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Export {
    pub cursor: Option<String>,
}

/// The answer to an [`Export`].
#[derive(Debug, Serialize, Deserialize)]
pub struct ExportPage {
    pub messages: Vec<Record>,
    /// `None` at the end.
    pub cursor: Option<String>,
    /// How many messages the queue or archive holds now.
    pub total: u64,
}

/// One exported message: a [`Draft`], with the id and time that it had.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub id: Option<String>,
    pub time: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedup_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    #[serde(default, deserialize_with = "super::distinct::names")]
    pub attributes: BTreeMap<String, Box<RawValue>>,
    pub body: String,
}

/// The body of a topic's or queue's `import` route. If one message is wrong, the refusal's `line` is its number from 1.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Import {
    pub messages: Vec<Draft>,
}

impl Import {
    /// The most messages in one request.
    pub const MESSAGES_MAX: usize = 500;
}

/// The answer to an [`Import`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Imported {
    pub imported: u64,
    /// Discarded for their deduplication ids, and not among `imported`.
    pub duplicates: u64,
    /// Each message's id, in order. For a duplicate, the original's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ids: Vec<String>,
}
