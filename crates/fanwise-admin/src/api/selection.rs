//! Deleting, releasing and moving chosen messages.

use std::collections::BTreeMap;

use fanwise_model::Skipped;
use serde::{Deserialize, Serialize};

/// The body of the routes under `/admin/queues/{queue}/messages/`.
///
/// It chooses messages by `positions`, by any of `id`, `search` and `group`, or with `all`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub positions: Vec<String>,
    /// A whole message id.
    pub id: Option<String>,
    /// As in a [`Peek`](super::Peek).
    pub search: Option<String>,
    pub group: Option<String>,
    pub all: bool,
    /// Also takes messages that a consumer holds.
    pub force: bool,
    /// For a redrive, the queue or topic to move to. By default each message returns to where it failed.
    pub to: Option<String>,
    /// Only counts.
    pub dry_run: bool,
    pub cursor: Option<String>,
}

/// The answer to a [`Selection`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SelectionPage {
    pub matched: u64,
    pub done: u64,
    pub skipped: BTreeMap<Skipped, u64>,
    /// `None` at the end.
    pub cursor: Option<String>,
    /// The cursor that goes over the same messages from the start, and over none that came since.
    pub start: Option<String>,
}
