//! What the server learns of one request as it is handled, for metrics, the debug log and the audit log.
//!
//! Only a request's API knows its operation and resource, so the server passes a record in and reads it afterwards.

use std::sync::OnceLock;

use crate::Reason;

/// A client chooses the names, and a log must not grow with them.
const NAME_CHARS_MAX: usize = 400;

/// Whose list of operations a request's operation is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Sqs,
    Sns,
    Sts,
    /// A request to SNS, SQS or STS that was not read far enough to tell which.
    Aws,
    Oci,
    Admin,
    LocalStack,
}

/// A name that a request gives or implies.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    /// The access key's id.
    Key,
    Resource,
    /// A second resource, such as a subscription's endpoint.
    Target,
    Account,
    Region,
}

/// Each fact keeps the first value that it is given. The default keeps no names, and so never allocates.
#[derive(Debug, Default)]
pub struct RequestRecord {
    operation: OnceLock<(Service, Option<usize>)>,
    refusal: OnceLock<Reason>,
    names: Option<Box<[OnceLock<String>; 5]>>,
}

impl RequestRecord {
    /// A record for a request that may be logged.
    pub fn with_names() -> Self {
        Self {
            names: Some(Box::default()),
            ..Self::default()
        }
    }

    /// Whether it is worth working out a name.
    pub fn keeps_names(&self) -> bool {
        self.names.is_some()
    }

    /// `index` is the operation's place in the service's list, if it is there.
    pub fn set_operation(&self, service: Service, index: Option<usize>) {
        self.operation.get_or_init(|| (service, index));
    }

    pub fn operation(&self) -> Option<(Service, Option<usize>)> {
        self.operation.get().copied()
    }

    /// Says that the request was turned away, whatever its answer's status suggests.
    pub fn set_refusal(&self, reason: Reason) {
        self.refusal.get_or_init(|| reason);
    }

    pub fn refusal(&self) -> Option<Reason> {
        self.refusal.get().copied()
    }

    /// `name` must hold no secret.
    pub fn set(&self, field: Field, name: &str) {
        if let Some(names) = &self.names {
            names[field as usize].get_or_init(|| name.chars().take(NAME_CHARS_MAX).collect());
        }
    }

    pub fn get(&self, field: Field) -> Option<&str> {
        Some(self.names.as_ref()?[field as usize].get()?)
    }
}
