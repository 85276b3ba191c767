//! Creating, changing and deleting topics, queues and subscriptions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// By the names that SNS, SQS or OCI Queue gives them, such as `VisibilityTimeout` or `visibilityInSeconds`.
pub type Settings = BTreeMap<String, serde_json::Value>;

/// The body of `POST /admin/topics` and `POST /admin/queues`. A name that ends in `.fifo` makes it FIFO.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Create {
    pub name: String,
    /// For a topic: makes it an OCI queue.
    #[serde(default)]
    pub oci: bool,
    /// By default the server's own.
    pub region: Option<String>,
    #[serde(default, deserialize_with = "super::distinct::names")]
    pub settings: Settings,
}

/// The body of `POST /admin/topics/{topic}/subscriptions`. It has one of `queue`, `url` and `group`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Subscribe {
    pub queue: Option<String>,
    pub url: Option<String>,
    /// The name of a new consumer group of an OCI queue.
    pub group: Option<String>,
    #[serde(default, deserialize_with = "super::distinct::names")]
    pub settings: Settings,
}

/// The body of a `PATCH`. Settings that it leaves out stay as they are.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Update {
    #[serde(deserialize_with = "super::distinct::names")]
    pub settings: Settings,
}

/// The answer to a [`Create`], [`Subscribe`] or [`Update`], and to a `GET` of `settings`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Configured {
    pub id: String,
    pub settings: Settings,
}
