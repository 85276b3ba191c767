//! The flags of `fanwise serve` that say who can reach it, and what it can reach.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::FalseyValueParser;
use fanwise_access::HostRule;
use fanwise_jobs::AllowLists;
use tracing::warn;

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessOptions {
    /// Listen on any address without keys, so that anyone who reaches it can do anything; for containers and CI
    #[arg(long, env = "FANWISE_NO_AUTH", value_parser = FalseyValueParser::new())]
    pub no_auth: bool,

    /// Serve HTTPS with this PEM file: the server's certificate, then any intermediate ones
    #[arg(long, env = "FANWISE_TLS_CERT", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// The PEM file with that certificate's private key
    #[arg(long, env = "FANWISE_TLS_KEY", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// With keys: the private names and networks that HTTP subscriptions and triggers may point to, such as '*.internal,10.0.0.0/8'
    #[arg(long, env = "FANWISE_PUSH_HOSTS", value_name = "HOSTS", value_delimiter = ',', value_parser = push_host)]
    pub push_hosts: Vec<HostRule>,

    /// With keys: the database hosts that jobs may name, such as 'db.internal:5432,10.0.0.0/8'
    #[arg(
        long,
        env = "FANWISE_JOB_HOSTS",
        value_name = "HOSTS",
        value_delimiter = ','
    )]
    job_hosts: Vec<HostRule>,

    /// With keys: the server's variables that jobs may read, such as 'STATS_URL,JOB_*'
    #[arg(
        long,
        env = "FANWISE_JOB_VARIABLES",
        value_name = "PATTERNS",
        value_delimiter = ','
    )]
    job_variables: Vec<String>,

    /// With keys: the files and folders from which jobs may read certificates
    #[arg(
        long,
        env = "FANWISE_JOB_FILES",
        value_name = "PATHS",
        value_delimiter = ','
    )]
    job_files: Vec<PathBuf>,
}

impl AccessOptions {
    pub fn for_jobs(&self) -> AllowLists {
        AllowLists {
            hosts: self.job_hosts.clone(),
            variables: self.job_variables.clone(),
            files: self.job_files.clone(),
        }
    }

    /// Whether the lists for jobs lack an entry that `old` has.
    pub fn takes_from_jobs(&self, old: &Self) -> bool {
        fn lacks<T: PartialEq>(new: &[T], old: &[T]) -> bool {
            old.iter().any(|it| !new.contains(it))
        }
        lacks(&self.job_hosts, &old.job_hosts)
            || lacks(&self.job_variables, &old.job_variables)
            || lacks(&self.job_files, &old.job_files)
    }

    /// The certificate's file and its key's.
    pub fn tls_files(&self) -> Result<Option<(&Path, &Path)>> {
        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "--tls-cert and --tls-key need each other"
        );
        Ok(self.tls_cert.as_deref().zip(self.tls_key.as_deref()))
    }

    pub fn check(&self, address: SocketAddr, has_keys: bool) -> Result<()> {
        ensure!(
            !(self.no_auth && has_keys),
            "--no-auth is set, but the configuration file has keys; remove one or the other"
        );
        ensure!(
            has_keys || self.no_auth || is_loopback(address),
            "--listen {address} is not a loopback address, and the server has no access keys; make one with `fanwise key new` and give --config, or give --no-auth to let anyone in"
        );
        Ok(())
    }

    pub fn warn_of_exposure(&self, address: SocketAddr) {
        if is_loopback(address) {
            return;
        }
        if self.no_auth {
            warn!("anyone who can reach {address} can read, change and delete everything");
        } else if self.tls_cert.is_none() {
            warn!(
                "without --tls-cert or a proxy that has TLS, messages and the admin API's secrets cross the network unencrypted"
            );
        }
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

fn push_host(text: &str) -> Result<HostRule, &'static str> {
    let rule: HostRule = text.parse()?;
    if rule.has_port() {
        Err("a host for subscriptions takes no port")
    } else {
        Ok(rule)
    }
}
