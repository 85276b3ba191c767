//! The flags of `fanwise serve`.

pub mod access;
mod aws;
mod cluster;
pub mod limits;
mod machine;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::builder::FalseyValueParser;
use fanwise_store::Keyring;
use tracing::Level;

use crate::config::Config;

/// The form of the log's lines.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The arguments that a server was started with, which also win over the file when that is reloaded.
#[derive(Clone, Default)]
pub struct CommandLine {
    /// They start with the command's name.
    pub(crate) arguments: Vec<OsString>,
    pub(crate) reads_variables: bool,
}

impl CommandLine {
    /// `arguments` start with the command's name. `FANWISE_*` variables fill in what they leave unsaid.
    pub fn new(arguments: impl IntoIterator<Item: Into<OsString>>) -> Self {
        Self {
            arguments: arguments.into_iter().map(Into::into).collect(),
            reads_variables: true,
        }
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// A TOML file with access keys, and with any of these settings that no flag or variable gives
    #[arg(long, env = "FANWISE_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// The folder that holds all data; made if missing
    #[arg(
        long,
        env = "FANWISE_DATA",
        value_name = "DIR",
        default_value = "fanwise-data"
    )]
    pub data: PathBuf,

    /// Keep nothing: everything is gone when the server stops
    #[arg(long, env = "FANWISE_MEMORY", conflicts_with = "data", value_parser = FalseyValueParser::new())]
    pub memory: bool,

    /// Encrypt all data and backups with the first key of this file: 32 random bytes as base64, a key a line
    #[arg(long, env = "FANWISE_ENCRYPTION_KEY_FILE", value_name = "FILE")]
    pub encryption_key_file: Option<PathBuf>,

    /// The address for every API. A socket from systemd wins over it
    #[arg(
        long,
        env = "FANWISE_LISTEN",
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:4566"
    )]
    pub listen: String,

    #[arg(skip)]
    pub socket: Option<std::net::TcpListener>,

    /// Once serving, run this folder's executables in order of name, with AWS_ENDPOINT_URL set
    #[arg(long, env = "FANWISE_INIT_DIR", value_name = "DIR")]
    pub init_dir: Option<PathBuf>,

    /// Run no job; their inputs go on collecting
    #[arg(long, env = "FANWISE_PAUSE_JOBS", value_parser = FalseyValueParser::new())]
    pub pause_jobs: bool,

    /// The least severe events to log: error, warn, info, debug or trace
    #[arg(
        long,
        env = "FANWISE_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    pub log_level: Level,

    /// Log lines for people, or one JSON object a line
    #[arg(
        long,
        env = "FANWISE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    pub log_format: LogFormat,

    /// Append a JSON line to this file for each change of a resource, admin read of messages and refused request
    #[arg(long, env = "FANWISE_AUDIT_LOG", value_name = "FILE")]
    pub audit_log: Option<PathBuf>,

    #[arg(skip)]
    pub(crate) command_line: CommandLine,

    /// Each flag's values as text, wherever they came from.
    #[arg(skip)]
    pub(crate) values: BTreeMap<String, Vec<OsString>>,

    #[command(flatten)]
    pub aws: aws::AwsOptions,

    #[command(flatten)]
    pub cluster: cluster::ClusterOptions,

    #[command(flatten)]
    pub access: access::AccessOptions,

    #[command(flatten)]
    pub limits: limits::LimitOptions,
}

impl Options {
    /// A server without access keys is for development, where it accepts a production system's settings as they are.
    pub(crate) fn refuses_encryption(&self, has_keys: bool) -> bool {
        has_keys && self.encryption_key_file.is_none()
    }

    pub(crate) fn encryption_keys(&self) -> Result<Option<Keyring>> {
        let Some(file) = &self.encryption_key_file else {
            return Ok(None);
        };
        let keys = Keyring::read(file)?;
        let uses_folder = !self.memory && !self.cluster.is_wanted();
        if let (true, Ok(file), Ok(data)) =
            (uses_folder, file.canonicalize(), self.data.canonicalize())
        {
            ensure!(
                !file.starts_with(data),
                "{} is inside the data folder, so every copy of the data would hold its key; move it out",
                file.display()
            );
        }
        Ok(Some(keys))
    }

    /// Parses flags as `fanwise serve` does, but reads no `FANWISE_*` variable, which might lead to real data.
    pub fn from_flags(flags: impl IntoIterator<Item: Into<OsString> + Clone>) -> Result<Self> {
        let arguments = ["serve".into()]
            .into_iter()
            .chain(flags.into_iter().map(Into::into));
        Config::default().options(&CommandLine {
            arguments: arguments.collect(),
            reads_variables: false,
        })
    }

    /// The flags whose values `other` does not share.
    pub(crate) fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let differing =
            (self.values.iter()).filter(|(flag, own)| other.values.get(*flag) != Some(own));
        differing.map(|(flag, _)| flag.as_str())
    }
}
