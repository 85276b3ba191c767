//! `fanwise why`.

use anyhow::Result;
use fanwise_admin::api::{Diagnosis, Why};

use super::Client;
use super::messages::describe;
use super::output::{escape, say, say_json};

#[derive(clap::Args)]
pub struct Options {
    /// The queue's name, ARN or OCID
    queue: String,

    /// One message group or channel
    group: Option<String>,

    /// The most blocked groups to show; those received most often come first
    #[arg(long, short = 'n', value_name = "COUNT", default_value = "5")]
    limit: u8,

    /// How many blocked groups to pass over first
    #[arg(long, value_name = "COUNT", default_value = "0")]
    offset: usize,
}

pub async fn run(client: &Client, options: Options, json: bool) -> Result<()> {
    let query = Why {
        group: options.group,
        offset: options.offset,
        limit: Some(options.limit.into()),
    };
    let answer: Diagnosis = client
        .query(&["queues", &options.queue, "why"], &query)
        .await?;
    if json {
        return Ok(say_json(&answer)?);
    }
    answer.findings.iter().try_for_each(|it| say(escape(it)))?;
    for group in answer.groups {
        say(format_args!(
            "\n{}: {}",
            escape(&group.name),
            escape(&group.reason)
        ))?;
        if let Some(head) = group.head {
            say(format_args!("  {}", describe(&head, true)))?;
        }
    }
    Ok(())
}
