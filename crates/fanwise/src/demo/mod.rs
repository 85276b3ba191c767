//! `fanwise demo`: a server in memory, with something to look at.

mod billing;
mod prices;

use std::time::Duration;

use anyhow::{Context, Result};
use fanwise_engine::{Delivery, Engine};
use fanwise_model::{Accept, Action, Receive, Settlement};
use fanwise_server::config::Config;

use crate::admin::output::say;

const RESOURCES: &str = include_str!("resources.toml");

#[derive(clap::Args)]
pub struct Options {
    /// A loopback address for every API and the console
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:4566")]
    listen: String,
}

pub fn run(options: Options) -> Result<()> {
    let flags = ["--memory", "--log-level=warn", "--listen", &options.listen];
    let options = fanwise_server::Options::from_flags(flags)?;
    crate::serve::run_with(options, <_>::default(), async |server| {
        let resources = Config::parse("resources.toml".as_ref(), RESOURCES.into())?;
        resources.declare(&server.services()).await?;
        prices::start(&server.services()).await?;
        billing::start(&server.services().engine)?;
        let url = server.url();
        Ok(say(format_args!(
            "The demo is running, with price and billing traffic and a stream job.

    Console: {url}/console

Or look from another terminal:

    export FANWISE_ENDPOINT={url}
    fanwise ls
    fanwise tail prices.fifo
    fanwise why retail.fifo

Nothing is stored. Press Ctrl+C to stop."
        ))?)
    })
}

/// Runs one of the demo's producers or consumers until the server stops.
fn spawn(engine: &Engine, actor: impl Future<Output = Result<()>> + Send + 'static) {
    let engine = engine.clone();
    tokio::spawn(async move {
        if let Err(error) = actor.await {
            // During a stop, an actor's call fails a moment before the engine has stopped.
            let stop = tokio::time::timeout(Duration::from_secs(5), engine.stopped());
            if stop.await.is_err() {
                tracing::warn!("a part of the demo has ended: {error:#}");
            }
        }
    });
}

/// A pause around `mean_ms` that swells and ebbs, so that rates have a shape.
async fn pause(engine: &Engine, mean_ms: f64) {
    let wave = (engine.now() as f64 / (mean_ms * 40.0 + 3000.0)).sin();
    let millis = mean_ms * (1.0 + 0.45 * wave) * (0.5 + fastrand::f64());
    tokio::time::sleep(Duration::from_secs_f64(millis / 1000.0)).await;
}

/// Takes up to `batch` messages at a time, deletes those that it can handle, and rests.
fn consume(
    engine: &Engine,
    name: &str,
    batch: usize,
    rest: Duration,
    handles: fn(&Delivery) -> bool,
) -> Result<()> {
    let queue = engine.lookup(|it| it.queues.named(name).next().cloned());
    let queue = queue.with_context(|| format!("no queue {name}"))?.meta.id;
    let own = engine.clone();
    spawn(engine, async move {
        loop {
            let received = own
                .receive(Receive {
                    wait: 20_000,
                    ..Receive::new(queue, batch)
                })
                .await?;
            let deletions = received
                .iter()
                .filter(|it| handles(it))
                .map(|it| Settlement {
                    receipt: it.entry.receipt,
                    accept: Accept::Latest,
                    action: Action::Delete,
                });
            own.settle(queue, &deletions.collect::<Vec<_>>()).await?;
            tokio::time::sleep(rest).await;
        }
    });
    Ok(())
}
