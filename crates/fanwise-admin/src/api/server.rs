//! The server as a whole: its problems and its configuration.

use std::collections::BTreeMap;
use std::fmt;

use fanwise_jobs::Source;
use serde::{Deserialize, Serialize};

/// The answer to `GET /admin/status`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerStatus {
    pub version: String,
    /// Empty when all is well.
    pub problems: Vec<Problem>,
}

/// Something that is wrong now. It quotes no message and no secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// A word for programs, such as `job_failed`. `docs/troubleshooting.md` lists them.
    pub kind: String,
    /// What it is about, such as a job's name or a reason for refusal.
    pub resource: Option<String>,
    /// In a cluster, the address of the node that has it, unless it is the whole cluster's.
    pub node: Option<String>,
    pub message: String,
    pub cure: String,
}

impl Problem {
    pub fn new(kind: &str, message: impl ToString, cure: impl ToString) -> Self {
        Self {
            kind: kind.into(),
            resource: None,
            node: None,
            message: message.to_string(),
            cure: cure.to_string(),
        }
    }

    pub fn about(self, resource: &str) -> Self {
        Self {
            resource: Some(resource.into()),
            ..self
        }
    }
}

/// The body of `POST /admin/reload`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reload {
    /// In a cluster: apply the file's declarations even if they are older than the cluster's.
    pub force: bool,
}

/// The body of `POST /admin/config/check`. The server opens none of the files that it names: their text comes along.
///
/// Each key's secret and the setting `store` are replaced by their SHA-256, in hexadecimal digits.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    /// What errors call the file.
    pub name: String,
    pub toml: String,
    /// When it was last changed, in milliseconds since 1970.
    pub modified_ms: Option<u64>,
    /// The files of keys, by the names that the TOML uses.
    pub files: BTreeMap<String, String>,
    /// The files of jobs, by the names that the TOML uses.
    pub jobs: BTreeMap<String, Source>,
}

/// What a reload did, or would do.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Changes {
    pub changes: Vec<Change>,
    /// What the file asks for and a reload does not do.
    pub warnings: Vec<String>,
}

/// One thing that a configuration file changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// Such as `queue orders` or `key shop`.
    pub resource: String,
    /// Such as `created`, or `updated: VisibilityTimeout`.
    pub effect: String,
}

impl Change {
    pub fn new(resource: impl ToString, effect: impl ToString) -> Self {
        Self {
            resource: resource.to_string(),
            effect: effect.to_string(),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.resource, self.effect)
    }
}
