//! `fanwise topic`, `fanwise queue` and `fanwise subscription`: create, show, set and delete.

use anyhow::{Context, Result};
use fanwise_admin::api::{Configured, Create, Empty, Settings, Subscribe, Update};
use reqwest::Method;
use serde_json::Value;

use super::output::{say, say_json, table};
use super::{Client, Shared, distinct};

#[derive(clap::Subcommand)]
pub enum Topic {
    /// Create an SNS topic or an OCI queue
    Create(Shared<NewTopic>),
    #[command(flatten)]
    Existing(Existing),
}

#[derive(clap::Subcommand)]
pub enum Queue {
    /// Create an SQS queue
    Create(Shared<New>),
    #[command(flatten)]
    Existing(Existing),
}

#[derive(clap::Subcommand)]
pub enum Subscription {
    /// Subscribe a queue or URL to a topic, or add a consumer group to an OCI queue
    Create(Shared<NewSubscription>),
    #[command(flatten)]
    Existing(Existing),
}

#[derive(clap::Subcommand)]
pub enum Existing {
    /// Show its settings
    Show(Shared<Named>),
    /// Change some of its settings
    Set(Shared<Change>),
    /// Delete it
    Delete(Shared<Deletion>),
}

#[derive(clap::Args)]
pub struct Given {
    /// By the name that SNS, SQS or OCI Queue gives it, such as VisibilityTimeout=60. An empty value removes a policy
    #[arg(value_name = "SETTING=VALUE", value_parser = setting)]
    settings: Vec<(String, Value)>,
}

#[derive(clap::Args)]
pub struct New {
    /// One that ends in .fifo makes it FIFO
    name: String,

    #[command(flatten)]
    given: Given,

    /// [default: the server's own]
    #[arg(long)]
    region: Option<String>,
}

#[derive(clap::Args)]
pub struct NewTopic {
    #[command(flatten)]
    new: New,

    /// Make it an OCI queue
    #[arg(long, conflicts_with = "region")]
    oci: bool,
}

#[derive(clap::Args)]
pub struct NewSubscription {
    /// The name, ARN or OCID of the topic or OCI queue
    topic: String,

    #[command(flatten)]
    given: Given,

    /// The SQS queue that gets the messages
    #[arg(long, group = "to", required_unless_present_any = ["url", "group"])]
    queue: Option<String>,

    /// The HTTP endpoint that gets the messages
    #[arg(long, group = "to")]
    url: Option<String>,

    /// The name of the new consumer group
    #[arg(long, group = "to", value_name = "NAME")]
    group: Option<String>,
}

#[derive(clap::Args)]
pub struct Named {
    /// Its name, ARN or OCID. A subscription's name is TOPIC/QUEUE, and a consumer group's QUEUE/GROUP
    name: String,
}

#[derive(clap::Args)]
#[command(mut_arg("settings", |it| it.required(true)))]
pub struct Change {
    #[command(flatten)]
    named: Named,

    #[command(flatten)]
    given: Given,
}

#[derive(clap::Args)]
pub struct Deletion {
    #[command(flatten)]
    named: Named,

    /// Also if it holds messages, which destroys them
    #[arg(long)]
    force: bool,
}

/// OCI Queue's settings have types. SNS and SQS take a number or a flag as its text.
fn setting(given: &str) -> Result<(String, Value)> {
    let (name, text) = given.split_once('=').context("write SETTING=VALUE")?;
    let typed = serde_json::from_str::<Value>(text).ok();
    let typed = typed.filter(|it| it.is_boolean() || it.is_i64());
    Ok((name.into(), typed.unwrap_or(text.into())))
}

impl Given {
    fn read(self) -> Result<Settings> {
        distinct("setting", self.settings)
    }
}

impl New {
    async fn create(self, client: &Client, collection: &str, oci: bool, json: bool) -> Result<()> {
        let request = Create {
            name: self.name,
            oci,
            region: self.region,
            settings: self.given.read()?,
        };
        say_id(&client.post(&[collection], &request).await?, json)
    }
}

fn say_id(created: &Configured, json: bool) -> Result<()> {
    Ok(if json {
        say_json(created)
    } else {
        say(&created.id)
    }?)
}

fn say_settings(resource: &Configured, json: bool) -> Result<()> {
    let row = |(name, value): (&String, &Value)| {
        [
            name.clone(),
            value.as_str().map_or(value.to_string(), Into::into),
        ]
    };
    Ok(match json {
        true => say_json(resource),
        false => say(table(
            ["SETTING", "VALUE"],
            resource.settings.iter().map(row),
        )),
    }?)
}

impl Topic {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create(it) => {
                it.run(async |client, it, json| it.new.create(client, "topics", it.oci, json).await)
            }
            Self::Existing(it) => it.run("topics"),
        }
    }
}

impl Queue {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create(it) => {
                it.run(async |client, it, json| it.create(client, "queues", false, json).await)
            }
            Self::Existing(it) => it.run("queues"),
        }
    }
}

impl Subscription {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Create(it) => it.run(async |client, it, json| {
                let request = Subscribe {
                    queue: it.queue,
                    url: it.url,
                    group: it.group,
                    settings: it.given.read()?,
                };
                let steps = ["topics", &it.topic, "subscriptions"];
                say_id(&client.post(&steps, &request).await?, json)
            }),
            Self::Existing(it) => it.run("subscriptions"),
        }
    }
}

impl Existing {
    fn run(self, collection: &str) -> Result<()> {
        match self {
            Self::Show(it) => it.run(async |client, Named { name }, json| {
                say_settings(&client.get(&[collection, &name, "settings"]).await?, json)
            }),
            Self::Set(it) => it.run(async |client, Change { named, given }, json| {
                let update = Update {
                    settings: given.read()?,
                };
                say_settings(
                    &client.patch(&[collection, &named.name], &update).await?,
                    json,
                )
            }),
            Self::Delete(it) => it.run(async |client, Deletion { named, force }, json| {
                let steps = [collection, &named.name];
                let answer: Empty = client
                    .force(Method::DELETE, &steps, &Empty {}, force)
                    .await?;
                Ok(match json {
                    true => say_json(&answer),
                    false => say(format_args!("{} deleted", named.name)),
                }?)
            }),
        }
    }
}
