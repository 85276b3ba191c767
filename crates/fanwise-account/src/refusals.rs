//! Why work is refused for lack of room, and how often it has been.

use fanwise_model::Error;
use parking_lot::Mutex;

macro_rules! reasons {
    ($($variant:ident, $name:literal, $subject:literal, $cure:literal;)*) => {
        /// What ran out.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Reason {
            $($variant),*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its label in metrics, which is also the name of its budget.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name),*
                }
            }

            /// What ran out, in words that fit after "the server's".
            pub fn subject(self) -> &'static str {
                match self {
                    $(Self::$variant => $subject),*
                }
            }

            /// What an operator can do about it.
            pub fn cure(self) -> &'static str {
                match self {
                    $(Self::$variant => $cure),*
                }
            }
        }
    };
}

reasons! {
    IndexMemory, "index_memory", "memory for queued messages and deduplication ids",
        "Drain, purge or delete the queue that the refusal names, or give the server more memory.";
    Storage, "storage", "storage",
        "Drain, purge or delete the queue that the refusal names, start the job or shorten the archive that keeps a topic's log, or free some disk.";
    WriteRate, "write_rate", "disk",
        "Publish more slowly, or use a faster disk.";
    RequestMemory, "request_memory", "memory for request bodies",
        "Send fewer large requests at once, or give the server more memory.";
    AnswerMemory, "answer_memory", "memory for answers",
        "Look for consumers that read large messages slowly, or give the server more memory.";
    PostMemory, "post_memory", "room for HTTP posts",
        "Look for slow HTTP subscribers and triggers, or give the server more memory and open files.";
    JobMemory, "job_memory", "memory for jobs",
        "Stop a job or shorten its windows, or give the server more memory.";
    JobFiles, "job_files", "open files for jobs",
        "Stop a job, or raise the server's limit on open files.";
    Connections, "connections", "connections",
        "Have clients share connections, or give the server more memory and open files.";
    LongPolls, "long_polls", "waiting receives",
        "Run fewer idle consumers, or raise --max-long-polls.";
    ResourceQuota, "resource_quota", "quota of a queue or topic",
        "Drain the queue that the refusal names, or raise its quota and reload.";
    KeyQuota, "key_quota", "quota of a key",
        "Slow the client down, or raise its key's quota and reload.";
}

/// A refusal that has been counted. It is worth trying again.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    pub reason: Reason,
    pub message: String,
}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        Self::Overloaded(refused.message.into())
    }
}

/// The refusals for one reason.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusals {
    pub reason: Reason,
    pub count: u64,
    /// Empty while there has been none.
    pub last_message: String,
}

#[derive(Debug, Default)]
pub(crate) struct RefusalCounts([Mutex<(u64, String)>; Reason::ALL.len()]);

impl RefusalCounts {
    pub fn count(&self, reason: Reason, message: String) -> Refused {
        let (count, last_message) = &mut *self.0[reason as usize].lock();
        *count += 1;
        last_message.clone_from(&message);
        Refused { reason, message }
    }

    pub fn all(&self) -> Vec<Refusals> {
        let of = |&reason: &Reason| {
            let (count, last_message) = self.0[reason as usize].lock().clone();
            Refusals {
                reason,
                count,
                last_message,
            }
        };
        Reason::ALL.iter().map(of).collect()
    }
}
