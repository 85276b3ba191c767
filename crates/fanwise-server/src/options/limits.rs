//! The flags of `fanwise serve` that override the sizes which the account derives from the machine.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use fanwise_engine::Limits;
use fanwise_engine::account::{Account, Machine, Sizes};

use super::machine::{MEMORY, open_files};

/// A state of small values takes 16 times its saved size in memory, and one job may have 70% of the jobs' budget.
const JOB_MEMORY_FACTOR: u64 = 24;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitOptions {
    /// Open connections; lowered to fit the limit on open files [default: by memory and open files]
    #[arg(long, env = "FANWISE_MAX_CONNECTIONS", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    max_connections: Option<u32>,

    /// The bodies of all requests under way, which take up to four times that in memory [default: by memory]
    #[arg(long, env = "FANWISE_MAX_BODY_MEMORY", value_name = "SIZE", value_parser = body_memory)]
    max_body_memory: Option<ByteSize>,

    /// How long a request's body may take to arrive, and a client may leave its answer unread
    #[arg(long, env = "FANWISE_TRANSFER_TIMEOUT", value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    transfer_timeout: u32,

    /// Memory for queued messages' index and deduplication ids; one queue may have 70% of it [default: by memory]
    #[arg(long, env = "FANWISE_MAX_INDEX_MEMORY", value_name = "SIZE")]
    max_index_memory: Option<ByteSize>,

    /// One job's state as saved; past it, the job fails. Setting it also gives jobs the memory for such a state [default: by memory]
    #[arg(long, env = "FANWISE_MAX_JOB_STATE", value_name = "SIZE", value_parser = job_state)]
    max_job_state: Option<ByteSize>,

    /// Memory for a cache of message bodies [default: by memory]
    #[arg(long, env = "FANWISE_CACHE_MEMORY", value_name = "SIZE")]
    cache_memory: Option<ByteSize>,

    /// Disk for one topic's log; past it the oldest part goes, and a job that had not read it fails
    #[arg(long, env = "FANWISE_MAX_LOG_SIZE", value_name = "SIZE", default_value_t = ByteSize(Limits::default().log_bytes))]
    pub max_log_size: ByteSize,

    /// Receives that wait for a message at one time
    #[arg(long, env = "FANWISE_MAX_LONG_POLLS", value_name = "COUNT", default_value_t = Sizes::default().long_polls)]
    max_long_polls: u64,
}

impl LimitOptions {
    pub fn transfer_time(&self) -> Duration {
        Duration::from_secs(self.transfer_timeout.into())
    }

    pub fn job_state_bytes(&self) -> u64 {
        let derived = (*MEMORY / 64).min(fanwise_jobs::Options::STATE_BYTES_MAX);
        self.max_job_state.map_or(derived, |it| it.0)
    }

    /// Makes the process's account.
    pub fn account(&self, stores_in_memory: bool, is_node: bool) -> Result<Arc<Account>> {
        let (memory, files) = (*MEMORY, open_files()?);
        let sizes = self.applied_to(Machine {
            memory,
            files,
            stores_in_memory,
            is_node,
        });
        tracing::info!(
            "with {} of memory and {files} open files, there is room for {} connections and {} of queued messages' index",
            ByteSize(memory),
            sizes.connections,
            ByteSize(sizes.index),
        );
        Ok(Account::new(sizes))
    }

    /// Queue policies bind deliveries only on a server with keys.
    pub fn of_engine(&self, account: Arc<Account>, has_keys: bool) -> Limits {
        Limits {
            cache_bytes: account.sizes().cache,
            account,
            log_bytes: self.max_log_size.0,
            delivery_rule: has_keys.then_some(fanwise_aws::may_deliver),
        }
    }

    fn applied_to(&self, machine: Machine) -> Sizes {
        let (derived, room) = (
            Sizes::of(machine),
            Sizes::files_for_connections(machine.files),
        );
        Sizes {
            index: self.max_index_memory.map_or(derived.index, |it| it.0),
            cache: self.cache_memory.map_or(derived.cache, |it| it.0),
            requests: self.max_body_memory.map_or(derived.requests, |it| {
                it.0.saturating_mul(Sizes::BODY_COPIES)
            }),
            connections: self
                .max_connections
                .map_or(derived.connections, |it| room.min(it.into())),
            jobs: (derived.jobs).max(self.max_job_state.map_or(0, |it| it.0 * JOB_MEMORY_FACTOR)),
            long_polls: self.max_long_polls,
            ..derived
        }
    }
}

fn body_memory(text: &str) -> Result<ByteSize, String> {
    let size = Some(text.parse::<ByteSize>()?).filter(|it| it.0 >= Sizes::BODY_BYTES_MAX);
    size.ok_or_else(|| "it must hold the largest body, which is 8MiB".into())
}

fn job_state(text: &str) -> Result<ByteSize, String> {
    let (size, max) = (
        text.parse()?,
        ByteSize(fanwise_jobs::Options::STATE_BYTES_MAX),
    );
    (size <= max)
        .then_some(size)
        .ok_or_else(|| format!("it may be at most {max}"))
}
