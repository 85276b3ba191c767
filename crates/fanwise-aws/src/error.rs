//! Refusals, with the code, JSON shape and status that AWS gives each.

use std::fmt::Display;

use fanwise_access::{Reason, Refusal};
use http::StatusCode;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: Code,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Sns,
    Sqs,
    Sts,
}

/// Each variant is named as on the wire, but for the exceptions in `query_code` and `json_shape`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    // Any service, though each may spell it in its own way.
    AccessDenied,
    BatchEntryIdsNotDistinct,
    BatchRequestTooLong,
    EmptyBatchRequest,
    IncompleteSignature,
    InternalError,
    InvalidAction,
    InvalidBatchEntryId,
    InvalidClientTokenId,
    InvalidParameter,
    InvalidRequest,
    MalformedInput,
    MissingAction,
    MissingAuthenticationToken,
    RequestEntityTooLarge,
    RequestTimeout,
    ResourceNotFound,
    ServiceUnavailable,
    SignatureDoesNotMatch,
    TooManyEntriesInBatchRequest,
    // SQS
    InvalidAttributeName,
    InvalidAttributeValue,
    InvalidMessageContents,
    MissingParameter,
    OverLimit,
    PurgeQueueInProgress,
    QueueDoesNotExist,
    QueueNameExists,
    ReceiptHandleIsInvalid,
    UnsupportedOperation,
    // SNS
    InvalidState,
    NotFound,
    ParameterValueInvalid,
    TagLimitExceeded,
    ValidationError,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Error {
        Error {
            code: self,
            message: message.into(),
        }
    }

    /// The code of the Query protocol, which JSON answers carry in a header.
    pub(crate) fn query_code(self, service: Service) -> String {
        let is_sqs = service == Service::Sqs;
        let name = match self {
            Self::AccessDenied if !is_sqs => "AuthorizationError".into(),
            Self::InvalidParameter if is_sqs => "InvalidParameterValue".into(),
            Self::QueueDoesNotExist => "NonExistentQueue".into(),
            Self::QueueNameExists => "QueueAlreadyExists".into(),
            Self::ResourceNotFound if is_sqs => "ResourceNotFoundException".into(),
            _ => format!("{self:?}"),
        };
        match self {
            Self::BatchEntryIdsNotDistinct
            | Self::BatchRequestTooLong
            | Self::EmptyBatchRequest
            | Self::InvalidBatchEntryId
            | Self::PurgeQueueInProgress
            | Self::QueueDoesNotExist
            | Self::TooManyEntriesInBatchRequest
            | Self::UnsupportedOperation
                if is_sqs =>
            {
                format!("AWS.SimpleQueueService.{name}")
            }
            _ => name,
        }
    }

    /// The error's name in the JSON protocol of SQS.
    pub(crate) fn json_shape(self) -> String {
        match self {
            Self::AccessDenied | Self::ResourceNotFound => format!("{self:?}Exception"),
            Self::InvalidParameter => "InvalidParameterValueException".into(),
            Self::MalformedInput => "SerializationException".into(),
            Self::MissingParameter => "MissingRequiredParameterException".into(),
            _ => format!("{self:?}"),
        }
    }

    pub fn status(self) -> StatusCode {
        match self {
            Self::AccessDenied
            | Self::InvalidClientTokenId
            | Self::MissingAuthenticationToken
            | Self::SignatureDoesNotMatch
            | Self::OverLimit
            | Self::PurgeQueueInProgress => StatusCode::FORBIDDEN,
            Self::NotFound | Self::ResourceNotFound => StatusCode::NOT_FOUND,
            Self::RequestEntityTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::InternalError => StatusCode::INTERNAL_SERVER_ERROR,
            Self::ServiceUnavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_REQUEST,
        }
    }

    pub(crate) fn fault(self) -> &'static str {
        if self.status().is_server_error() {
            "Receiver"
        } else {
            "Sender"
        }
    }
}

impl Error {
    /// SNS's wording for nearly every bad parameter.
    pub(crate) fn invalid(what: impl Display) -> Self {
        Code::InvalidParameter.because(format!("Invalid parameter: {what}"))
    }

    /// SQS's wording for a bad parameter.
    pub(crate) fn invalid_value(
        value: impl Display,
        parameter: &str,
        reason: impl Display,
    ) -> Self {
        Code::InvalidParameter.because(format!(
            "Value {value} for parameter {parameter} is invalid. Reason: {reason}"
        ))
    }

    /// SQS's wording for a bad attribute of a queue.
    pub(crate) fn invalid_attribute(name: &str, reason: impl Display) -> Self {
        Code::InvalidAttributeValue.because(format!(
            "Invalid value for the parameter {name}. Reason: {reason}"
        ))
    }

    pub(crate) fn missing(parameter: &str) -> Self {
        Code::MissingParameter.because(format!(
            "The request must contain the parameter {parameter}."
        ))
    }

    pub(crate) fn no_queue() -> Self {
        Code::QueueDoesNotExist.because("The specified queue does not exist.")
    }

    pub(crate) fn no_topic() -> Self {
        Code::NotFound.because("Topic does not exist")
    }

    pub(crate) fn internal(cause: impl Display) -> Self {
        tracing::error!("{cause}");
        Code::InternalError.because(cause.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal.reason {
            Reason::NoCredentials => Code::MissingAuthenticationToken,
            Reason::MalformedCredentials => Code::IncompleteSignature,
            Reason::UnknownKey => Code::InvalidClientTokenId,
            Reason::WrongSignature => Code::SignatureDoesNotMatch,
            Reason::Denied | Reason::ForeignSite => Code::AccessDenied,
            Reason::TooLarge => Code::RequestEntityTooLarge,
            Reason::TooSlow => Code::RequestTimeout,
            Reason::Unreadable => Code::MalformedInput,
            Reason::Overloaded => Code::ServiceUnavailable,
        };
        code.because(refusal.message)
    }
}

impl From<fanwise_model::Error> for Error {
    fn from(error: fanwise_model::Error) -> Self {
        use fanwise_model::Error as Core;
        match error {
            Core::NoSuchTopic => Self::no_topic(),
            Core::NoSuchQueue => Self::no_queue(),
            Core::NoSuchMoveTask => Code::ResourceNotFound.because("Task does not exist."),
            Core::MoveTaskRunning => Code::InvalidParameter.because(
                "There is already a task running. Only one active task is allowed \
                 for a source queue arn at a given time.",
            ),
            Core::AttemptInvalid => Code::InvalidParameter.because(format!(
                "The ReceiveRequestAttemptId is no longer valid: {error}."
            )),
            Core::GroupFull { .. } | Core::Invalid(_) => {
                Code::InvalidParameter.because(error.to_string())
            }
            Core::Overloaded(_) | Core::Unavailable | Core::Stopped => {
                Code::ServiceUnavailable.because(error.to_string())
            }
            Core::Conflict | Core::LogTrimmed { .. } => Self::internal(error),
        }
    }
}
