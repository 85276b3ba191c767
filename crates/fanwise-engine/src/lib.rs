//! The one API behind SNS, SQS, OCI Queue and jobs.
//!
//! An [`Engine`] passes each call through a router to the shards that it concerns. A shard is a broker with its own
//! store and committer. A single server has one, and a node of a cluster has those that its membership gives it.
//! Every `async` call returns only once all that it did or saw is synced.
//!
//! | Module | Job |
//! |---|---|
//! | `api` | The methods of [`Engine`]: which shards to ask, and how to combine their answers |
//! | `router` | The table of operations, and getting each to its shard |
//! | `shard` | What one shard does with an operation |
//! | `membership` | A node's lease, its shards and its copy of the catalog |

mod api;
mod clock;
mod edit;
mod identity;
mod joining;
mod lifecycle;
mod membership;
mod replay;
mod router;
mod shard;
mod signals;

pub use api::{Engine, Service, Tap};
pub use clock::{Clock, SystemClock};
pub use edit::Edit;
pub use fanwise_account as account;
pub use fanwise_broker::queue_sequence;
pub use identity::Identity;
pub use shard::{
    CommitStats, Committer, Delivery, Encoded, FromKafka, Frontier, Limits, Logged, Parts,
    Published, Sealed, StartError, Stats, Transaction, candidate, compile_filter, describe_record,
    repair,
};

/// What it takes to run an engine as a node of a cluster. `docs/architecture.md` explains the design.
///
/// A node meets the world only through a [`Registry`](cluster::Registry) and a [`Network`](cluster::Network), so
/// whole clusters can run inside one test.
pub mod cluster {
    pub use fanwise_broker::{Secret, ShardId};

    pub use crate::membership::{
        CatalogLock, CatalogUpdate, Founding, LEASE, Member, Network, NodeId, NodeParts, Registry,
        Report, SHORT_LEASE, Scheduler, Undelivered, View, cut_off, founding, least_loaded,
    };
    pub use crate::router::PeerService;
    pub use crate::shard::merge;
}

/// The outcome of an engine's call.
pub type Result<T, E = fanwise_model::Error> = std::result::Result<T, E>;
