//! What the server counts and notes about itself, for metrics and `fanwise status`. It outlasts a reset.

mod refusing;
mod requests;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use fanwise_access::Reason;
use jiff::Timestamp;
use parking_lot::Mutex;

pub use self::refusing::Refusing;
pub use self::requests::{CLIENT_GONE, Operation, Requests};

/// Why a request was turned away, apart from a lack of room, which the engine's account counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rejection {
    Unauthenticated,
    Denied,
    TooLarge,
    TooSlow,
    /// The node cannot reach the rest of its cluster.
    NotReady,
}

impl Rejection {
    const ALL: [Self; 5] = [
        Self::Unauthenticated,
        Self::Denied,
        Self::TooLarge,
        Self::TooSlow,
        Self::NotReady,
    ];

    pub fn of(reason: Reason) -> Option<Self> {
        match reason {
            Reason::NoCredentials
            | Reason::MalformedCredentials
            | Reason::UnknownKey
            | Reason::WrongSignature => Some(Self::Unauthenticated),
            Reason::Denied | Reason::ForeignSite => Some(Self::Denied),
            Reason::TooLarge => Some(Self::TooLarge),
            Reason::TooSlow => Some(Self::TooSlow),
            _ => None,
        }
    }

    /// Its label in metrics, and its outcome in the audit log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Unauthenticated => "unauthenticated",
            Self::Denied => "denied",
            Self::TooLarge => "too_large",
            Self::TooSlow => "too_slow",
            Self::NotReady => "not_ready",
        }
    }
}

/// What holds for this process until something changes it.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    pub certificate_expiry: Option<Timestamp>,
    /// Why the latest reload failed, if it did.
    pub reload_failure: Option<String>,
    /// Whether this node's file declares other resources than the one that its cluster follows.
    pub is_file_outdated: bool,
    /// Why the latest write to the audit log failed, if it did.
    pub audit_failure: Option<String>,
}

/// The figures of one process.
#[derive(Debug, Default)]
pub struct Monitor {
    pub requests: Requests,
    pub refusing: Refusing,
    pub conditions: Mutex<Conditions>,
    /// Lines that the audit log could not take.
    pub audit_lines_lost: AtomicU64,
    rejections: [AtomicU64; Rejection::ALL.len()],
}

impl Monitor {
    pub fn count_rejection(&self, rejection: Rejection) {
        self.rejections[rejection as usize].fetch_add(1, Relaxed);
    }

    pub(crate) fn rejections(&self) -> impl Iterator<Item = (&'static str, u64)> + Clone {
        let count = |it: Rejection| (it.name(), self.rejections[it as usize].load(Relaxed));
        Rejection::ALL.into_iter().map(count)
    }
}
