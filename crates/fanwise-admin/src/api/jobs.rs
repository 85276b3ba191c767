//! Stream jobs and trials of queries. A job's definition and status are the types of `fanwise_jobs`.

use fanwise_jobs::{Status, Tolerances, TrialReport};
use serde::{Deserialize, Serialize};

/// The answer to `GET /admin/jobs`.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobList {
    pub jobs: Vec<Status>,
}

/// The answer to `POST /admin/jobs/check`.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobName {
    pub name: String,
}

/// The answer to `GET /admin/jobs/{job}/query`.
#[derive(Debug, Serialize, Deserialize)]
pub struct JobQuery {
    pub query: String,
}

/// The body of `POST /admin/jobs/{job}/start`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StartJob {
    /// `last-stopped`, which is the default, `now` or a time.
    pub from: Option<String>,
}

/// The body of `POST /admin/sql`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TryQuery {
    pub query: String,
    /// A job whose inputs, reference data and time policy the query borrows.
    pub job: Option<String>,
    /// For a query with `TIMESTAMP BY`. By default the job's, or else the widest.
    pub time: Option<Tolerances>,
}

/// The answer to a [`TryQuery`].
#[derive(Debug, Serialize, Deserialize)]
pub struct QueryResult {
    #[serde(flatten)]
    pub report: TrialReport,
    pub inputs: Vec<QueryInput>,
}

/// The messages that a tried query read from one input.
#[derive(Debug, Serialize, Deserialize)]
pub struct QueryInput {
    pub name: String,
    /// How many messages.
    pub events: usize,
    /// When the first and the last of them arrived.
    pub from: Option<String>,
    pub to: Option<String>,
    /// Why earlier messages were left out, if the server has any.
    pub bound: Option<SampleBound>,
    /// Whether they end with the event that failed the job, rather than with the latest.
    pub ends_at_failure: bool,
}

/// The limit that a trial's sample reached.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SampleBound {
    Count,
    Size,
}

/// The body of `POST /admin/jobs/draft`, whose answer is a job's files. Nothing is applied.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DraftJob {
    /// Of a new job, or of one whose query is to be replaced.
    pub name: String,
    pub query: String,
    /// For a new job whose query has `TIMESTAMP BY`.
    pub time: Option<Tolerances>,
}
