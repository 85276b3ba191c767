//! The limits that an operator sets for one queue, topic or key.

use std::collections::BTreeMap;

use crate::Load;

/// The most that a queue may hold. A topic's bounds its log, and each queue that its publishes reach.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub messages: Option<u64>,
    pub bytes: Option<u64>,
}

impl Quota {
    /// The limit that this load would pass, with its unit.
    pub fn passed_by(self, load: Load) -> Option<(u64, &'static str)> {
        let messages = self.messages.filter(|most| load.messages > *most);
        let bytes = self.bytes.filter(|most| load.bytes > *most);
        (messages.map(|it| (it, "messages"))).or(bytes.map(|it| (it, "bytes")))
    }
}

/// What one access key may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeyQuota {
    pub requests_per_second: Option<u64>,
    pub connections: Option<u64>,
    /// What waits in the queues and logs that the key has sent or published to.
    pub bytes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Quotas {
    /// By the ARN or OCID of a queue or topic, which need not exist.
    pub resources: BTreeMap<String, Quota>,
    /// By the key's id.
    pub keys: BTreeMap<String, KeyQuota>,
}

impl Quotas {
    /// Whether any of them depends on what is stored.
    pub fn bound_storage(&self) -> bool {
        !self.resources.is_empty() || self.keys.values().any(|it| it.bytes.is_some())
    }
}
