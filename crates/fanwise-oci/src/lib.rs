//! The OCI Queue API over the engine. It translates and validates; the engine delivers.
//!
//! Each operation is a typed method of [`Oci`], and [`Oci::handle`] puts them on HTTP. The
//! `layout` module says how queues and consumer groups are kept in the catalog.

mod attributes;
mod error;
mod groups;
mod layout;
mod limits;
mod messages;
mod ocid;
mod page;
mod purge;
mod queues;
mod rest;
mod settle;
mod stats;
mod tags;
mod target;
mod time;
mod work;

use fanwise_engine::Engine;

pub use attributes::Metadata;
pub use error::{Code, Error};
pub use groups::{Group, GroupDetails, GroupQuery};
pub use layout::{Capability, Settings};
pub use messages::{GetOptions, NewMessage, PutMessage, ReceivedMessage};
pub use page::{Page, Paging, SortBy, SortOrder, Sorting};
pub use purge::{PurgeDetails, PurgeType};
pub use queues::{CapabilityDetails, Queue, QueueDetails, QueueQuery};
pub use rest::{ACTIONS, OPERATIONS, record_head, refuse};
pub use stats::{Backlog, Stats};
pub use tags::{TagDetails, Tags};
pub use target::Target;
pub use time::Timestamp;
pub use work::{Operation, WorkQuery, WorkRequest};

/// Every path of the API starts with this.
pub const PATH_PREFIX: &str = "/20210201/";

/// For a queue that fanwise's own configuration or console creates without naming one.
pub const COMPARTMENT_DEFAULT: &str = "ocid1.compartment.oc1..local";

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub struct Oci {
    engine: Engine,
    refuses_encryption: bool,
}

impl Oci {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            refuses_encryption: false,
        }
    }

    /// If `refuses`, no queue reports a `customEncryptionKeyId`, and a request that gives one is refused.
    pub fn refusing_encryption(self, refuses: bool) -> Self {
        Self {
            refuses_encryption: refuses,
            ..self
        }
    }

    /// The same API on another engine.
    pub fn with_engine(&self, engine: Engine) -> Self {
        Self { engine, ..*self }
    }
}
