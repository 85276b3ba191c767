//! `fanwise message`: deletes, releases or moves one message, or all that a search finds.

use anyhow::{Result, bail};
use fanwise_admin::api::{Selection, SelectionPage};
use fanwise_model::Skipped;

use super::output::{progress, say, say_json};
use super::{Client, Shared};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Delete them
    Delete(Shared<Options>),
    /// End their leases, so that they can be received again at once
    Release(Shared<Options>),
    /// Move them to the queue's dead-letter queue
    DeadLetter(Shared<Options>),
    /// Move them back to where they failed, or to another queue or a topic
    Redrive(Shared<RedriveOptions>),
}

#[derive(clap::Args)]
pub struct Options {
    /// The queue's name, ARN or OCID
    queue: String,

    /// The id of one message
    #[arg(required_unless_present_any = ["search", "group", "all"])]
    id: Option<String>,

    /// The messages that `fanwise peek --search TEXT` finds
    #[arg(long, short, value_name = "TEXT")]
    search: Option<String>,

    /// The messages of this group or channel
    #[arg(long, short)]
    group: Option<String>,

    /// Every message
    #[arg(long, conflicts_with_all = ["id", "search", "group"])]
    all: bool,

    /// Also those that a consumer holds. Their FIFO groups go on, though the consumer may still be at work
    #[arg(long)]
    force: bool,

    /// Only count them
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct RedriveOptions {
    #[command(flatten)]
    options: Options,

    /// The queue or topic to move to [default: the queue where each message failed]
    #[arg(long, value_name = "NAME")]
    to: Option<String>,
}

impl Command {
    pub fn run(self) -> Result<()> {
        let (shared, route, verb) = match self {
            Self::Delete(it) => (it, "delete", "deleted"),
            Self::Release(it) => (it, "release", "released"),
            Self::DeadLetter(it) => (it, "dead-letter", "dead-lettered"),
            Self::Redrive(it) => {
                return it.run(async |client, it, json| {
                    act(client, ("redrive", "moved"), it.options, it.to, json).await
                });
            }
        };
        shared.run(async |client, it, json| act(client, (route, verb), it, None, json).await)
    }
}

async fn act(
    client: &Client,
    (route, verb): (&str, &str),
    options: Options,
    to: Option<String>,
    json: bool,
) -> Result<()> {
    let mut selection = Selection {
        id: options.id,
        search: options.search,
        group: options.group,
        all: options.all,
        force: options.force,
        dry_run: options.dry_run,
        to,
        ..Selection::default()
    };
    let (steps, mut sum) = (
        ["queues", &options.queue, "messages", route],
        SelectionPage::default(),
    );
    loop {
        let page = client.post(&steps, &selection).await;
        progress("");
        let page: SelectionPage = page.map_err(|error| match sum.done {
            0 => error,
            done => error.context(format!("after {done} messages were {verb}")),
        })?;
        (sum.matched, sum.done) = (sum.matched + page.matched, sum.done + page.done);
        for (cause, count) in page.skipped {
            *sum.skipped.entry(cause).or_default() += count;
        }
        selection.cursor = page.cursor;
        if selection.cursor.is_none() {
            break;
        }
        progress(format_args!(
            "{} messages found, {} {verb}",
            sum.matched, sum.done
        ));
    }
    match (json, options.dry_run) {
        (true, _) => say_json(&sum),
        (_, true) => say(format_args!("{} messages match", sum.matched)),
        _ => say(format_args!(
            "{verb} {} of {} messages",
            sum.done, sum.matched
        )),
    }?;
    if let (Some(id), 0) = (selection.id, sum.matched) {
        bail!("{} holds no message {id}", options.queue);
    }
    // A release of many meets some that have no lease, which is as it was meant to leave them.
    sum.skipped.remove(&Skipped::NotInFlight);
    let cause = |(cause, count): (&Skipped, _)| match cause {
        Skipped::InFlight => format!("{count} {cause}, which --force takes too"),
        _ => format!("{count} {cause}"),
    };
    match Vec::from_iter(sum.skipped.iter().map(cause)) {
        causes if causes.is_empty() => Ok(()),
        causes => bail!("left out: {}", causes.join("; ")),
    }
}
