//! The fanwise server as a library: HTTP, credentials, configuration, and a node's part in a cluster.
//!
//! The caller owns the runtime, signals and the log's subscriber.
//!
//! ```no_run
//! use fanwise_server::config::Config;
//! use fanwise_server::{Options, Server};
//! use tokio::runtime::Handle;
//!
//! # async fn example() -> anyhow::Result<()> {
//! let options = Options::from_flags(["--memory", "--listen", "127.0.0.1:0"])?;
//! let server = Server::open(options, Config::default(), Handle::current()).await?;
//! println!("the endpoint is {}", server.url());
//! server.start().stop().await
//! # }
//! ```

mod audit;
pub mod config;
mod http;
mod init;
mod leader;
mod options;
mod reload;
mod server;
mod services;
mod systemd;

pub use self::options::{CommandLine, LogFormat, Options};
pub use self::reload::check_offline;
pub use self::server::{Reloader, Server, ServerHandle};
pub use self::services::Services;
