//! The flags of `fanwise serve` that make it a node of a cluster.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use fanwise_engine::{Engine, Limits};
use fanwise_postgres::{Cluster, PeerListener};
use fanwise_store::Keyring;
use tracing::info;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterOptions {
    /// Keep everything in PostgreSQL, as one of any number of nodes. Repeat it to use several databases
    #[arg(long, env = "FANWISE_STORE", value_name = "URL", conflicts_with_all = ["data", "memory"])]
    #[arg(value_delimiter = ' ', hide_env_values = true)]
    pub store: Vec<String>,

    /// Where the other nodes reach this one [default: the listening address]
    #[arg(
        long,
        env = "FANWISE_ADVERTISE",
        value_name = "HOST:PORT",
        requires = "store"
    )]
    advertise: Option<String>,

    /// The size that the tables in each database are to stay under; near it, publishes are refused [default: no limit]
    #[arg(long, env = "FANWISE_MAX_STORE_SIZE", value_name = "SIZE", requires = "store", value_parser = store_size)]
    max_store_size: Option<ByteSize>,

    /// Start on a database that could lose acknowledged commits
    #[arg(long, env = "FANWISE_ALLOW_UNSAFE_STORE", value_parser = clap::builder::FalseyValueParser::new())]
    allow_unsafe_store: bool,
}

impl ClusterOptions {
    pub fn is_wanted(&self) -> bool {
        !self.store.is_empty()
    }

    pub async fn join(
        &self,
        listening: SocketAddr,
        limits: Limits,
        keys: Option<Keyring>,
    ) -> Result<(Engine, PeerListener)> {
        ensure!(
            self.advertise.is_some() || !listening.ip().is_unspecified(),
            "other nodes cannot reach this one at {listening}; add --advertise HOST:PORT"
        );
        let address = self.advertise.clone().unwrap_or(listening.to_string());
        let has_port =
            |(host, port): (&str, &str)| !host.contains('/') && port.parse::<u16>().is_ok();
        ensure!(
            address.rsplit_once(':').is_some_and(has_port),
            "--advertise {address} is no HOST:PORT"
        );
        let cluster = Cluster::with_keys(&self.store, keys)?;
        if !self.allow_unsafe_store {
            cluster
                .check_durability()
                .await
                .context("cannot join the cluster")?;
        }
        let bytes_max = self.max_store_size.map(|it| it.0);
        let joined = cluster.join(address.clone(), limits, bytes_max).await;
        joined
            .inspect(|_| info!("joined the cluster as {address}"))
            .context("cannot join the cluster")
    }
}

fn store_size(text: &str) -> Result<ByteSize, String> {
    let size = Some(text.parse::<ByteSize>()?).filter(|it| *it >= ByteSize::mib(32));
    size.ok_or_else(|| "it must be at least 32MiB".into())
}
