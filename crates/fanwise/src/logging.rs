//! The server's log, on standard error.

use std::io::{IsTerminal, stderr};

use fanwise_server::LogFormat;
use tokio::sync::watch;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

/// The target of the event that says that the server is ready. It is logged at any level.
pub const READY: &str = "ready";

/// Changes how much is logged.
pub struct Log(reload::Handle<Targets, Registry>);

pub fn start(level: Level, format: LogFormat) -> Log {
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(stderr);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let (filter, handle) = reload::Layer::new(wanted(level));
    tracing_subscriber::registry()
        .with(filter)
        .with(lines)
        .init();
    Log(handle)
}

impl Log {
    pub async fn follow(self, mut level: watch::Receiver<Level>) {
        while level.changed().await.is_ok() {
            // It fails only once the subscriber is gone.
            let _ = self.0.reload(wanted(*level.borrow_and_update()));
        }
    }
}

fn wanted(level: Level) -> Targets {
    // SQL Server's driver reports every transaction.
    Targets::new()
        .with_default(level)
        .with_target(READY, Level::INFO)
        .with_target("tiberius", LevelFilter::OFF)
}
