//! What a job reports about itself. Times are in UTC.

use fanwise_model::Time;
use fanwise_sql::{Counters, MissingField};
use serde::{Deserialize, Serialize};

use crate::time::rfc3339;

const ROW_CHARS_MAX: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub name: String,
    pub state: State,
    /// In a cluster, the address of the node that runs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    pub created: String,
    pub modified: String,
    /// Events that the query has not taken yet.
    pub backlog: u64,
    /// No future row is stamped before this.
    pub watermark: Option<String>,
    /// The clock less the watermark.
    pub watermark_delay_ms: Option<u64>,
    pub counts: Counts,
    pub inputs: Vec<InputStatus>,
    #[serde(default)]
    pub references: Vec<ReferenceStatus>,
    pub outputs: Vec<OutputStatus>,
    pub dead_letter_queue: String,
    /// Its ARN, once it exists.
    pub dead_letter_queue_id: Option<String>,
    /// Something to know that is no error, such as an edit that has yet to take effect.
    pub notice: Option<String>,
    /// While the job is waiting or has failed, the cause.
    pub last_error: Option<ErrorReport>,
    /// Whether it has failed on one event, which [`Jobs::skip`](crate::Jobs::skip) can pass over.
    #[serde(default)]
    pub can_skip: bool,
    /// The fields that the query reads and no event has had.
    #[serde(default)]
    pub missing_fields: Vec<MissingField>,
}

impl Status {
    /// Removes all that may quote an event or a row, for a caller who may not read messages.
    pub fn hide_messages(&mut self) {
        let of_references = self.references.iter_mut().flat_map(|it| &mut it.error);
        for error in self.last_error.iter_mut().chain(of_references) {
            (error.message, error.row) = (error.summary.clone(), None);
        }
        self.missing_fields
            .iter_mut()
            .for_each(|it| it.nearest = None);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Running,
    /// Started, but retrying something. It goes on by itself once the cause is removed.
    Waiting,
    /// Started, on a server that was told to run no job.
    Paused,
    Stopped,
    /// Stopped by an error that retrying cannot cure.
    Failed,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.pad(match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        })
    }
}

/// Events since the job was made. One that is read again is not counted again, but for `events` after a start from a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub events: u64,
    pub malformed: u64,
    pub early: u64,
    pub late: u64,
    pub out_of_order: u64,
    /// The query could not compute them.
    #[serde(default)]
    pub failed: u64,
    /// Sent to the dead-letter queue, for any of those reasons.
    pub dropped: u64,
}

impl Counts {
    pub(crate) fn add(&mut self, before: Counters, after: Counters) {
        self.events += after.events - before.events;
        self.malformed += after.malformed - before.malformed;
        self.early += after.early - before.early;
        self.late += after.late - before.late;
        self.out_of_order += after.out_of_order - before.out_of_order;
        self.dropped += after.dropped - before.dropped;
    }

    /// Counts an event that a query had accepted.
    pub(crate) fn add_dropped(&mut self, fault: &fanwise_sql::Fault) {
        use fanwise_sql::Fault::{Early, Failed, Late, Malformed, OutOfOrder};
        self.dropped += 1;
        *match fault {
            Malformed(_) => &mut self.malformed,
            Early(_) => &mut self.early,
            Late(_) => &mut self.late,
            OutOfOrder(_) => &mut self.out_of_order,
            Failed(_) => &mut self.failed,
        } += 1;
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputStatus {
    pub name: String,
    /// Such as `topic prices.fifo`.
    pub source: String,
    /// The ARN or OCID of that, while it exists.
    pub source_id: Option<String>,
    pub backlog: u64,
    /// The log holds every event that arrived since.
    pub kept_since: String,
}

/// A table of reference data. For a file, all but the first two fields are `None`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReferenceStatus {
    pub name: String,
    /// Such as `file prices.csv`.
    pub source: String,
    /// The rows of the latest version, and since when it applies.
    pub rows: Option<u64>,
    pub changed: Option<String>,
    /// When the query last succeeded, if it has since the job was started.
    pub checked: Option<String>,
    /// While the query fails: since when, and why.
    pub failing_since: Option<String>,
    pub error: Option<ErrorReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputStatus {
    pub name: String,
    pub kind: String,
    /// Such as `path stats.db, table prices`.
    #[serde(default)]
    pub place: String,
    /// The ARN or OCID of the topic or queue that it writes to.
    pub target_id: Option<String>,
    pub written: u64,
    /// Skipped because the table already had them or, under `on_conflict = "skip"`, their key.
    pub duplicates: u64,
    /// Sent to the dead-letter queue because the table had another row with their key.
    pub conflicts: u64,
    /// Sent to the dead-letter queue because they did not fit.
    pub dropped: u64,
    /// Computed and not yet confirmed.
    pub pending: u64,
}

/// An error that a job met.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ErrorReport {
    pub time: String,
    /// It may quote an event, a row, or a database's message about one.
    pub message: String,
    /// The same with no such quote, for logs and for callers who may not read messages.
    #[serde(default = "unknown_summary")]
    pub summary: String,
    /// The start of the row or event that it is about.
    pub row: Option<String>,
}

fn unknown_summary() -> String {
    "an error whose text may quote a message".into()
}

impl ErrorReport {
    /// `message` must quote no event or row.
    pub(crate) fn new(time: Time, message: impl ToString) -> Self {
        Self {
            time: rfc3339(time),
            message: message.to_string(),
            summary: message.to_string(),
            row: None,
        }
    }

    /// Gives the full message. The one so far stays as its summary.
    pub(crate) fn quoting(self, message: String) -> Self {
        Self { message, ..self }
    }

    pub(crate) fn about(self, row: &str) -> Self {
        Self {
            row: Some(row.chars().take(ROW_CHARS_MAX).collect()),
            ..self
        }
    }
}
