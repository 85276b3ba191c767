//! HTTP answers, and the one place where each part's errors become refusals.

use bytes::Bytes;
use fanwise_access::Reason;
use fanwise_jobs::Problem;
use fanwise_model::Error;
use http::{HeaderValue, Response, StatusCode, header};
use serde::Serialize;

use crate::api::{ErrorBody, Refusal};

pub type Result<T, E = Refusal> = std::result::Result<T, E>;

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NoSuchTopic | Error::NoSuchQueue | Error::NoSuchMoveTask => {
                StatusCode::NOT_FOUND
            }
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::Overloaded(_) | Error::Unavailable | Error::Stopped => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            _ => StatusCode::CONFLICT,
        };
        Self {
            in_doubt: matches!(error, Error::Unavailable | Error::Stopped),
            ..Self::new(status, error)
        }
    }
}

impl From<fanwise_aws::Error> for Refusal {
    fn from(error: fanwise_aws::Error) -> Self {
        Self::new(error.code.status(), error.message)
    }
}

impl From<fanwise_oci::Error> for Refusal {
    fn from(error: fanwise_oci::Error) -> Self {
        Self::new(error.code.status(), error.message)
    }
}

impl From<Problem> for Refusal {
    fn from(
        Problem {
            file,
            line,
            message,
        }: Problem,
    ) -> Self {
        Self {
            file,
            line,
            ..Self::invalid(message)
        }
    }
}

impl From<fanwise_jobs::Error> for Refusal {
    fn from(error: fanwise_jobs::Error) -> Self {
        match error {
            fanwise_jobs::Error::Definition(problem) => problem.into(),
            fanwise_jobs::Error::Engine(error) => error.into(),
            fanwise_jobs::Error::NoSuchJob(_) => Self::new(StatusCode::NOT_FOUND, error),
            _ => Self::new(StatusCode::CONFLICT, error),
        }
    }
}

impl From<fanwise_access::Refusal> for Refusal {
    fn from(refusal: fanwise_access::Refusal) -> Self {
        let status = match refusal.reason {
            Reason::NoCredentials
            | Reason::MalformedCredentials
            | Reason::UnknownKey
            | Reason::WrongSignature => StatusCode::UNAUTHORIZED,
            Reason::Denied | Reason::ForeignSite => StatusCode::FORBIDDEN,
            Reason::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Reason::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Reason::Unreadable => StatusCode::BAD_REQUEST,
            Reason::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, refusal.message)
    }
}

impl From<Refusal> for Response<Bytes> {
    fn from(error: Refusal) -> Self {
        let status = error.status;
        let mut response = json(ErrorBody { error });
        *response.status_mut() = status;
        if status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(
                header::WWW_AUTHENTICATE,
                HeaderValue::from_static("Basic realm=\"fanwise\", charset=\"UTF-8\""),
            );
        }
        response
    }
}

/// The answer to a request that was turned away before it reached its route.
pub fn refuse(refusal: &fanwise_access::Refusal) -> Response<Bytes> {
    Refusal::from(refusal.clone()).into()
}

/// A successful answer in JSON.
pub fn json(body: impl Serialize) -> Response<Bytes> {
    match serde_json::to_vec(&body) {
        Ok(body) => reply(StatusCode::OK, "application/json", body),
        Err(error) => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error).into(),
    }
}

/// An answer that no browser caches, or takes for another type.
pub fn reply(
    status: StatusCode,
    media_type: &'static str,
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}
