//! `fanwise serve`: gives the server its configuration file, log, threads and signals.

use anyhow::Result;
use fanwise_server::config::Config;
use fanwise_server::{CommandLine, LogFormat, Options, Server};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use crate::admin::output::say;

pub fn run(mut options: Options) -> Result<()> {
    let mut config = Config::default();
    if let Some(path) = &options.config {
        config = Config::read(path)?;
        options = config.options(&CommandLine::new(std::env::args_os().skip(1)))?;
    }
    options.inherit_socket()?;
    let format = options.log_format;
    // Init scripts share standard output, and may leave their last line unfinished.
    let line = match options.init_dir {
        Some(_) => "\nReady.",
        None => "Ready.",
    };
    run_with(options, config, async |server| {
        tokio::spawn(announce(server.ready(), format, line));
        Ok(())
    })
}

/// Testcontainers and LocalStack users' scripts wait for exactly this line on standard output.
async fn announce(ready: impl Future<Output = bool>, format: LogFormat, line: &str) {
    match (ready.await, format) {
        (false, _) => {}
        // Nobody may be reading standard output, which is no reason to stop serving.
        (true, LogFormat::Text) => drop(say(line)),
        // A collector that reads both streams expects JSON on every line.
        (true, LogFormat::Json) => tracing::info!(target: crate::logging::READY, "Ready."),
    }
}

/// Serves until SIGTERM or SIGINT, and reloads at each SIGHUP. `prepare` runs just before the first request is taken.
pub fn run_with(
    options: Options,
    config: Config,
    prepare: impl AsyncFnOnce(&Server) -> Result<()>,
) -> Result<()> {
    let log = crate::logging::start(options.log_level, options.log_format);
    // With threads of their own, busy jobs share the cores with requests instead of holding up their tasks.
    let jobs = Builder::new_multi_thread()
        .thread_name("jobs")
        .enable_all()
        .build()?;
    // The store closes when the runtime drops the last task that holds the engine.
    Runtime::new()?.block_on(async {
        // Before the data is loaded, since an unhandled SIGHUP ends the process.
        let mut hangup = signal(SignalKind::hangup())?;
        let server = Server::open(options, config, jobs.handle().clone()).await?;
        let reloader = server.reloader();
        tokio::spawn(async move {
            while hangup.recv().await.is_some() {
                // The server logs the outcome, and shows a failure in its status.
                let _ = reloader.reload().await;
            }
        });
        tokio::spawn(log.follow(server.log_level()));
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        prepare(&server).await?;
        let stop = async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        };
        server.start().run_until(stop).await
    })
}
