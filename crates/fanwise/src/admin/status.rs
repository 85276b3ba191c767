//! `fanwise status`.

use anyhow::{Result, bail};
use fanwise_admin::api::{Problem, ServerStatus};

use super::Client;
use super::output::{escape, say, say_json};

#[derive(clap::Args)]
pub struct Options {}

pub async fn run(client: &Client, Options {}: Options, json: bool) -> Result<()> {
    let status: ServerStatus = client.get(&["status"]).await?;
    if json {
        say_json(&status)?;
    } else if status.problems.is_empty() {
        say("No problems.")?;
    } else {
        say(Vec::from_iter(status.problems.iter().map(describe)).join("\n\n"))?;
    }
    match status.problems.len() {
        0 => Ok(()),
        1 => bail!("the server has a problem"),
        count => bail!("the server has {count} problems"),
    }
}

fn describe(problem: &Problem) -> String {
    let node = problem.node.as_ref().map(|it| format!("On {it}: "));
    let message = escape(&(node.unwrap_or_default() + &problem.message));
    format!("{message}\n    {}", escape(&problem.cure))
}
