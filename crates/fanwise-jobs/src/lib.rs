//! Runs SQL over live topics and queues, and writes each result once.
//!
//! A job reads logs whose order and arrival times are fixed, and its query is a function of them. So each output's rows
//! are one numbered sequence: after any failure the job computes them again from its checkpoint, and the output skips
//! those it has. Time comes only from the engine and `tokio::time`, and databases only through a [`Connector`].
//!
//! A *job* has a *definition*, compiled from its file. Each `apply` stores that as a numbered *revision*. A *run* is
//! the query's work from an empty state: it outlasts stops and crashes, and ends with an edit of the query or a start
//! from a given time. Each module below uses only those before it: `definition`, `store`, `input`, `job`, `reference`,
//! `output`, `run`, `edit`, `service`. [`history`] runs a job over files instead.

mod backoff;
mod definition;
mod edit;
mod error;
pub mod history;
mod input;
mod job;
mod output;
mod reference;
mod run;
mod service;
mod status;
mod store;
mod time;

pub use definition::{
    Attachments, FilePart, InputSetting, Source, Tolerances, Uploads, check, is_job_name,
};
pub use edit::Start;
pub use error::{Error, Problem, Result};
pub use fanwise_outputs::{Access, AllowLists, Reach};
pub use job::Connector;
pub use output::{as_published, is_event, redrive_to_topic};
pub use service::{
    Applied, Effect, Force, Jobs, Options, Trial, TrialOutput, TrialPolicy, TrialReport,
    fail_started,
};
pub use status::{Counts, ErrorReport, InputStatus, OutputStatus, ReferenceStatus, State, Status};
