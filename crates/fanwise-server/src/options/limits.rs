//! The flags of `fanwise serve` that bound what it takes on.

use std::time::Duration;

use bytesize::ByteSize;
use fanwise_engine::Limits;

use super::memory::share;
use crate::http::body::BODY_BYTES_MAX;

#[derive(clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitOptions {
    /// Open connections; lowered to fit the limit on open files
    #[arg(long, env = "FANWISE_MAX_CONNECTIONS", value_name = "COUNT", default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub max_connections: u32,

    /// Memory for the bodies of all requests under way
    #[arg(long, env = "FANWISE_MAX_BODY_MEMORY", value_name = "SIZE", default_value = "256MiB", value_parser = body_memory)]
    pub max_body_memory: usize,

    /// How long a request's body may take to arrive, and a client may leave its answer unread
    #[arg(long, env = "FANWISE_TRANSFER_TIMEOUT", value_name = "SECONDS", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..))]
    transfer_timeout: u32,

    /// Memory for queued messages' index and deduplication ids; past it, publishes are refused
    #[arg(long, env = "FANWISE_MAX_INDEX_MEMORY", value_name = "SIZE", default_value_t = share(3, Limits::default().index_bytes))]
    max_index_memory: ByteSize,

    /// One job's state as saved, which takes several times that in memory; past it, the job fails
    #[arg(long, env = "FANWISE_MAX_JOB_STATE", value_name = "SIZE", default_value_t = share(64, fanwise_jobs::Options::STATE_BYTES_MAX), value_parser = job_state)]
    pub max_job_state: ByteSize,

    /// Memory for a cache of message bodies
    #[arg(long, env = "FANWISE_CACHE_MEMORY", value_name = "SIZE", default_value_t = ByteSize(Limits::default().cache_bytes))]
    cache_memory: ByteSize,

    /// Disk for one topic's log; past it the oldest part goes, and a job that had not read it fails
    #[arg(long, env = "FANWISE_MAX_LOG_SIZE", value_name = "SIZE", default_value_t = ByteSize(Limits::default().log_bytes))]
    pub max_log_size: ByteSize,

    /// Receives that wait for a message at one time
    #[arg(long, env = "FANWISE_MAX_LONG_POLLS", value_name = "COUNT", default_value_t = Limits::default().long_polls)]
    max_long_polls: usize,
}

impl LimitOptions {
    pub fn transfer_time(&self) -> Duration {
        Duration::from_secs(self.transfer_timeout.into())
    }

    /// Queue policies bind deliveries only on a server with keys.
    pub fn of_engine(&self, has_keys: bool) -> Limits {
        Limits {
            index_bytes: self.max_index_memory.0,
            cache_bytes: self.cache_memory.0,
            log_bytes: self.max_log_size.0,
            long_polls: self.max_long_polls,
            delivery_rule: has_keys.then_some(fanwise_aws::may_deliver),
        }
    }
}

fn body_memory(text: &str) -> Result<usize, String> {
    let bytes = usize::try_from(text.parse::<ByteSize>()?.0).ok();
    let bytes =
        bytes.filter(|it| (BODY_BYTES_MAX..=tokio::sync::Semaphore::MAX_PERMITS).contains(it));
    bytes.ok_or_else(|| "it must hold the largest body, which is 8MiB".into())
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
