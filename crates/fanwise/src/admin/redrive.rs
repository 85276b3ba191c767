//! `fanwise redrive`.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fanwise_admin::api::{QueueDetails, Redrive, RedriveStatus, StartRedrive};

use super::Client;
use super::output::{progress, say, say_json};

const PAUSE: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// The dead-letter queue's name, ARN or OCID
    queue: String,

    /// The queue or topic to move to [default: the queue where each message failed]
    #[arg(long, value_name = "NAME")]
    to: Option<String>,

    /// The most messages to move each second
    #[arg(long, value_name = "COUNT")]
    rate: Option<NonZeroU32>,

    /// Return at once. The move goes on in the server, as it does if this command is interrupted
    #[arg(long)]
    no_wait: bool,

    /// Stop the move that is running
    #[arg(long, conflicts_with_all = ["to", "rate", "no_wait"])]
    cancel: bool,
}

pub async fn run(client: &Client, options: Options, json: bool) -> Result<()> {
    let steps = ["queues", &options.queue, "redrive"];
    let request = StartRedrive {
        to: options.to,
        rate: options.rate,
    };
    let mut task: Redrive = match options.cancel {
        true => client.delete(&steps).await?,
        false => client.post(&steps, &request).await?,
    };
    let moved = |task: &Redrive| {
        let note = task.note.as_ref().map(|it| format!("; {it}"));
        format!(
            "{} of {} messages moved{}",
            task.moved,
            task.total,
            note.unwrap_or_default()
        )
    };
    while task.status == RedriveStatus::Running && !options.no_wait {
        progress(moved(&task));
        tokio::time::sleep(PAUSE).await;
        let queue = client.get::<QueueDetails>(&steps[..2]).await;
        progress("");
        let found = queue?.redrives.into_iter().find(|it| it.id == task.id);
        task = found.context("the server no longer knows the move")?;
    }
    let summary = format!("{}: {}", task.status, moved(&task));
    if json {
        say_json(&task)?;
    }
    if let Some(failure) = task.failure {
        bail!("{summary}; {failure}");
    }
    ensure!(
        options.cancel || task.status != RedriveStatus::Cancelled,
        "{summary}"
    );
    if !json {
        say(summary)?;
    }
    Ok(())
}
