//! The commands that look into a running server and act on it, through its admin API.

mod batches;
mod client;
mod config;
mod configure;
mod history;
mod ls;
mod messages;
pub mod output;
mod publish;
mod redrive;
mod selection;
mod status;
mod transfer;
mod why;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use fanwise_admin::api::{Empty, QueueDetails, Refusal, TopicDetails};

pub use self::client::{Client, Connection, exit_code};
pub use self::history::points as history_table;
pub use self::ls::jobs as job_table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show what is wrong with a server now, and how to cure it; exits with 1 if anything is
    Status(Shared<status::Options>),
    /// List topics, subscriptions, queues and jobs, with their depths
    Ls(Shared<ls::Options>),
    /// Create, show, change or delete an SNS topic or an OCI queue
    #[command(subcommand)]
    Topic(configure::Topic),
    /// Create, show, change or delete an SQS queue
    #[command(subcommand)]
    Queue(configure::Queue),
    /// Create, show, change or delete a subscription or a consumer group, with its filter
    #[command(subcommand)]
    Subscription(configure::Subscription),
    /// Publish a message to a topic, or send it to a queue
    Publish(Shared<publish::Options>),
    /// Show or search a queue's messages without receiving them
    Peek(Shared<messages::PeekOptions>),
    /// Print a topic's or queue's messages as they arrive, without taking them
    Tail(Shared<messages::TailOptions>),
    /// Explain why a queue, or one of its groups, is not moving
    Why(Shared<why::Options>),
    /// Show the last hour of a topic or queue: depth, age and rates
    History(Shared<Target>),
    /// Delete, release or move one message, or all that a search finds
    #[command(subcommand)]
    Message(selection::Command),
    /// Move a dead-letter queue's messages back
    Redrive(Shared<redrive::Options>),
    /// Print a queue's messages, or a topic's archive, as JSON Lines, without taking them
    Export(Shared<Target>),
    /// Send or publish the messages on standard input, as `export` prints them
    Import(Shared<transfer::ImportOptions>),
    /// Return a server that runs with --memory to its declared resources, with no messages
    Reset(Connection),
    /// Have a server read its configuration file and certificate again, as SIGHUP does
    Reload(Shared<config::ReloadOptions>),
    /// Work with a configuration file
    #[command(subcommand)]
    Config(config::Command),
}

#[derive(clap::Args)]
pub struct Shared<T: clap::Args> {
    #[command(flatten)]
    own: T,

    /// Print JSON, one value a line
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection: Connection,
}

impl<T: clap::Args> Shared<T> {
    fn run(self, command: impl AsyncFnOnce(&Client, T, bool) -> Result<()>) -> Result<()> {
        self.connection
            .run(async |client| command(client, self.own, self.json).await)
    }
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Status(it) => it.run(status::run),
        Command::Reload(it) => it.run(config::reload),
        Command::Config(config::Command::Check(it)) => it.run(config::check),
        Command::Ls(it) => it.run(ls::run),
        Command::Topic(it) => it.run(),
        Command::Queue(it) => it.run(),
        Command::Subscription(it) => it.run(),
        Command::History(it) => it.run(history::run),
        Command::Message(it) => it.run(),
        Command::Publish(it) => it.run(publish::run),
        Command::Peek(it) => it.run(messages::peek),
        Command::Tail(it) => it.run(messages::tail),
        Command::Why(it) => it.run(why::run),
        Command::Redrive(it) => it.run(redrive::run),
        Command::Export(it) => it.run(transfer::export),
        Command::Import(it) => it.run(transfer::import),
        Command::Reset(it) => {
            it.run(async |client| client.post(&["reset"], &Empty {}).await.map(|Empty {}| ()))
        }
    }
}

/// Refuses a name that is given twice, since one of its values would be lost.
fn distinct<T>(kind: &str, pairs: Vec<(String, T)>) -> Result<BTreeMap<String, T>> {
    let mut all = BTreeMap::new();
    for (name, value) in pairs {
        ensure!(!all.contains_key(&name), "the {kind} {name} is given twice");
        all.insert(name, value);
    }
    Ok(all)
}

/// A topic or a queue.
#[derive(clap::Args)]
pub struct Target {
    /// The name, ARN or OCID of a topic or queue
    name: String,

    /// The name is a topic's, even if a queue has it too
    #[arg(long, conflicts_with = "queue")]
    topic: bool,

    /// The name is a queue's, even if a topic has it too
    #[arg(long)]
    queue: bool,
}

impl Target {
    /// `topics` or `queues`, as the routes have it.
    async fn collection(&self, client: &Client) -> Result<&'static str> {
        if self.topic || self.queue {
            return Ok(if self.topic { "topics" } else { "queues" });
        }
        let name = &self.name;
        let topic = client.get::<TopicDetails>(&["topics", name]).await;
        let queue = client.get::<QueueDetails>(&["queues", name]).await;
        let is = |error: &anyhow::Error, status: u16| {
            error
                .downcast_ref::<Refusal>()
                .is_some_and(|it| it.status == status)
        };
        // A key that is limited to one of the two is refused the other, whether or not that exists.
        let is_absent = |error: &anyhow::Error| is(error, 404) || is(error, 403);
        match (topic, queue) {
            // An OCI queue is a topic, and shares its id with its primary group.
            (Ok(topic), Ok(queue)) if topic.topic.id == queue.queue.id => Ok("topics"),
            (Ok(_), Ok(_)) => {
                anyhow::bail!("{name} is both a topic and a queue; add --topic or --queue")
            }
            (Ok(_), Err(error)) if is_absent(&error) => Ok("topics"),
            (Err(error), Ok(_)) if is_absent(&error) => Ok("queues"),
            (Err(one), Err(other)) if is(&one, 404) && is(&other, 404) => {
                Err(Refusal::not_found(format!("there is no topic or queue named {name:?}")).into())
            }
            (Err(one), Err(other)) if is(&one, 404) => Err(other),
            (Err(error), _) | (_, Err(error)) => Err(error),
        }
    }
}
