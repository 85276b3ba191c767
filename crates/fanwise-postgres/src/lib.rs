//! Connections to PostgreSQL, and what a node of a cluster stands on: PostgreSQL as its store and registry, and links to its peers.
//!
//! What nodes do with these is in `fanwise_engine::cluster`. `docs/cluster.md` describes the whole.

mod backup;
mod clock;
mod connector;
mod durability;
mod encryption;
mod memory;
mod peers;
mod pool;
mod reader;
mod recent;
mod registry;
mod schema;
mod setup;
mod space;
mod store;
mod url;
mod writer;

use std::io::Read;
use std::sync::Arc;

use fanwise_engine::account::Sizes;
use fanwise_engine::cluster::{NodeParts, Registry, ShardId, View};
use fanwise_engine::{Engine, Limits, StartError};
use fanwise_store::{CheckedBackup, Keyring, StoreError, Totals};

pub use crate::connector::Connector;
pub use crate::peers::{PeerListener, is_peer};
use crate::pool::RUNTIME;
use crate::registry::Postgres;
use crate::setup::State;
pub use crate::url::{DatabaseUrl, is_loopback};

type Result<T, E = StoreError> = std::result::Result<T, E>;

fn failure(text: impl ToString) -> StoreError {
    StoreError::Backend(text.to_string())
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum exchange, but builds quickly"
)]
fn cryptography() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The databases of one cluster. The first also holds its members and its catalog.
pub struct Cluster(Arc<Postgres>);

impl Cluster {
    /// Only reads the URLs.
    pub fn new(urls: &[String]) -> Result<Self> {
        Self::with_keys(urls, None)
    }

    /// With `keys`, joining or restoring encrypts the cluster, also if it was not before.
    pub fn with_keys(urls: &[String], keys: Option<Keyring>) -> Result<Self> {
        Postgres::new(urls, keys).map(|it| Self(Arc::new(it)))
    }

    /// The hosts and database of a shard, without credentials.
    pub fn database_of(&self, shard: ShardId) -> &str {
        self.0.database(shard).control.name()
    }

    /// Fails if a database's settings could lose an acknowledged commit. It changes nothing.
    pub async fn check_durability(&self) -> Result<()> {
        for database in &self.0.databases {
            durability::check(&database.control).await?;
        }
        Ok(())
    }

    /// Starts a node that peers reach at `address`, and founds the cluster if the databases are empty.
    ///
    /// With `bytes_max`, it refuses messages before its tables in any one database reach that size.
    pub async fn join(
        self,
        address: String,
        limits: Limits,
        bytes_max: Option<u64>,
    ) -> Result<(Engine, PeerListener), StartError> {
        let keys = setup::establish(&self.0, State::Forming).await?;
        let tls = peers::Tls::new(&keys)?;
        self.0.view().await?;
        let recent_writes = Sizes::recent_writes(limits.cache_bytes);
        (self.0.databases[0].memory).set_limit(recent_writes as usize);
        for database in &self.0.databases {
            if let Some(limit) = bytes_max {
                database.space.watch(&database.control, limit).await?;
            }
        }
        let (engine, service) = Engine::join(NodeParts {
            clock: self.0.clock.clone(),
            registry: self.0,
            network: Arc::new(peers::Links::new(tls.connector)),
            limits,
            secret: keys.secret,
            address,
            scheduler: None,
        })
        .await?;
        Ok((engine, PeerListener::new(tls.acceptor, service)))
    }

    /// Blocks, and changes nothing.
    pub fn view(&self) -> Result<View> {
        RUNTIME.block_on(setup::verify(&self.0))?;
        RUNTIME.block_on(self.0.view())
    }

    /// Founds a cluster from a cluster's backup, or with a single server's as its shard 0. Blocks. No node starts until it succeeds.
    pub fn restore(&self, backup: CheckedBackup<impl Read>) -> Result<Totals, StartError> {
        backup::restore(&self.0, backup)
    }

    /// The registry alone, as a node would use it.
    pub async fn registry(self) -> Result<Arc<dyn Registry>> {
        setup::establish(&self.0, State::Forming).await?;
        Ok(self.0)
    }
}
