//! The requests and answers of the admin API, which the server and the commands share.
//!
//! Times are RFC 3339 in UTC. Cursors and positions are opaque.

mod distinct;
mod encryption;
mod history;
mod jobs;
mod listing;
mod messages;
mod resources;
mod selection;
mod server;
mod settings;
mod transfer;

use http::StatusCode;
use serde::{Deserialize, Serialize};

pub use self::encryption::*;
pub use self::history::*;
pub use self::jobs::*;
pub use self::listing::*;
pub use self::messages::*;
pub use self::resources::*;
pub use self::selection::*;
pub use self::server::*;
pub use self::settings::*;
pub use self::transfer::*;

/// The body of a request or an answer that has nothing to say.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

/// The body of every answer whose status is an error.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: Refusal,
}

/// Why the server did not do something.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    /// Travels as the answer's HTTP status.
    #[serde(skip)]
    pub status: StatusCode,
    pub message: String,
    /// For a fault in a query or a job's files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// Whether the change may have been made all the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string(),
            file: None,
            line: None,
            in_doubt: false,
        }
    }

    /// The request itself is wrong.
    pub fn invalid(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// It is not possible as things stand.
    pub fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    /// What the request names does not exist.
    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }
}

impl From<Refusal> for fanwise_jobs::Problem {
    fn from(refusal: Refusal) -> Self {
        Self {
            file: refusal.file,
            line: refusal.line,
            message: refusal.message,
        }
    }
}
