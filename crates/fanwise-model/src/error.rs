//! Why an operation failed. Each API maps these to its own codes in one place.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// Unless it is [`Error::Stopped`] or [`Error::Unavailable`], the operation changed nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    #[error("the topic does not exist")]
    NoSuchTopic,
    #[error("the queue does not exist")]
    NoSuchQueue,
    #[error("no such move task is running")]
    NoSuchMoveTask,
    #[error("a move task is already running on this queue")]
    MoveTaskRunning,
    #[error("a message of this receive attempt has since been deleted, changed or received again")]
    AttemptInvalid,
    #[error("group {group:?} has reached its size limit")]
    GroupFull { group: String },
    #[error("a mark or receipt that the transaction depends on has changed")]
    Conflict,
    #[error("the log no longer holds offset {offset}: it starts at {first}")]
    LogTrimmed { offset: u64, first: u64 },
    /// The request breaks one of the engine's rules, which an API should have checked.
    #[error("{0}")]
    Invalid(String),
    /// Worth trying again later.
    #[error("{0}")]
    Overloaded(Cow<'static, str>),
    /// Another node or the database did not answer in time. The operation may or may not have happened.
    #[error("part of the cluster is not answering; try again")]
    Unavailable,
    /// The server is stopping or its storage failed. The operation may or may not have happened.
    #[error("the server is stopping")]
    Stopped,
}
