//! `fanwise reload` and `fanwise config check`.

use std::path::PathBuf;

use anyhow::Result;
use fanwise_admin::api::{Changes, Reload};
use fanwise_server::check_offline;
use fanwise_server::config::Config;

use super::client::Unreachable;
use super::output::{escape, say, say_json};
use super::{Client, Shared};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Try a file, and show what a reload with it would change; exits with 1 if the server would refuse it
    Check(Shared<CheckOptions>),
}

#[derive(clap::Args)]
pub struct CheckOptions {
    /// It is sent to the server without its keys' secrets, and neither stored nor applied
    file: PathBuf,

    /// Ask no server: try the file as a new server without data would
    #[arg(long)]
    offline: bool,
}

#[derive(clap::Args)]
pub struct ReloadOptions {
    /// In a cluster: apply the file's declarations even if the cluster follows a later file
    #[arg(long)]
    force: bool,
}

pub async fn reload(
    client: &Client,
    ReloadOptions { force }: ReloadOptions,
    json: bool,
) -> Result<()> {
    let changes = client.post(&["reload"], &Reload { force }).await?;
    print(
        &changes,
        json,
        "Reloaded. Nothing has changed.",
        "Reloaded:",
    )
}

pub async fn check(client: &Client, options: CheckOptions, json: bool) -> Result<()> {
    let config = Config::read(&options.file)?;
    if !options.offline {
        match client.post(&["config", "check"], &config.to_send()?).await {
            Ok(changes) => {
                let none = "The file is good. A reload would change nothing.";
                return print(&changes, json, none, "The file is good. After a reload:");
            }
            Err(error) => {
                let Unreachable(endpoint, cause) = error.downcast()?;
                eprintln!(
                    "warning: cannot reach {endpoint} ({cause}), so the file is tried as on a new server"
                );
            }
        }
    }
    let changes = check_offline(config).await?;
    print(
        &changes,
        json,
        "The file is good.",
        "The file is good. On a new server:",
    )
}

fn print(report: &Changes, json: bool, if_none: &str, heading: &str) -> Result<()> {
    if json {
        return Ok(say_json(report)?);
    }
    say(if report.changes.is_empty() {
        if_none
    } else {
        heading
    })?;
    for change in &report.changes {
        say(format_args!("    {}", escape(&change.to_string())))?;
    }
    for warning in &report.warnings {
        eprintln!("warning: {}", escape(warning));
    }
    Ok(())
}
