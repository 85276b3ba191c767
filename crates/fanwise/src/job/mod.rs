//! `fanwise job`: manages a running server's jobs through its admin API.

mod draft;
mod report;
mod run;

use std::path::PathBuf;

use anyhow::Result;
use fanwise_admin::api::{Empty, JobList, Refusal, StartJob};
use fanwise_jobs::{Applied, Effect, Start, State, Status};
use fanwise_server::config::job_file;
use reqwest::Method;
use serde_json::to_string_pretty;

use crate::admin::output::say;
use crate::admin::{Client, Connection, history_table, job_table};

#[derive(clap::Args)]
pub struct Options {
    #[command(subcommand)]
    command: Action,

    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    #[command(flatten)]
    Manage(Command),
    /// Run a job over files, by their own times and into its outputs, without a server
    Run(run::Options),
}

#[derive(clap::Subcommand)]
enum Command {
    /// Create or update a job; its inputs collect from then on
    Apply {
        /// The job's TOML file
        file: PathBuf,
        /// Also if the edit drops a queue whose messages the job has taken and not read, which destroys them
        #[arg(long)]
        force: bool,
    },
    /// Check a job's file and query, without a server
    Check {
        /// The job's TOML file
        file: PathBuf,
    },
    /// Try a query on the latest messages of its inputs, and print its rows; nothing is taken or written
    Try {
        #[command(flatten)]
        query: draft::Query,
        /// Use this job's inputs, functions, reference data and tolerances
        #[arg(long, value_name = "NAME", value_parser = job_name)]
        job: Option<String>,
    },
    /// Print a job's file for a query, to edit and apply
    Draft {
        /// The job's name
        #[arg(value_parser = job_name)]
        name: String,
        #[command(flatten)]
        query: draft::Query,
    },
    /// Save a job's file as last applied, and the files that it names
    Export {
        /// The job's name
        #[arg(value_parser = job_name)]
        name: String,
        /// The folder to save to
        #[arg(long, value_name = "DIR", default_value = ".")]
        to: PathBuf,
    },
    /// Show a job's last hour: backlog, watermark delay and rates
    History {
        /// The job's name
        #[arg(value_parser = job_name)]
        name: String,
    },
    /// Start a job
    Start {
        /// The job's name
        #[arg(value_parser = job_name)]
        name: String,
        /// The time of the first row: last-stopped, now, or a time such as 2026-03-02T09:00:00Z
        #[arg(long, value_name = "WHEN", default_value = "last-stopped", value_parser = start)]
        from: String,
    },
    /// Stop a job; its windows stay open and its inputs go on collecting
    Stop {
        /// The job's name
        #[arg(value_parser = job_name)]
        name: String,
    },
    /// Send the event that failed a job to its dead-letter queue, and start the job
    Skip {
        /// The job's name
        #[arg(value_parser = job_name)]
        name: String,
    },
    /// Show a job's state, backlog, counts and last error
    Status {
        /// The job's name
        #[arg(value_parser = job_name)]
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the jobs
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a job and its collected input; its tables and dead letters stay
    Delete {
        /// The job's name
        #[arg(value_parser = job_name)]
        name: String,
        /// Also if it has taken messages from a queue and not read them, which destroys them
        #[arg(long)]
        force: bool,
    },
}

fn job_name(text: &str) -> Result<String, &'static str> {
    fanwise_jobs::is_job_name(text)
        .then(|| text.into())
        .ok_or("give the job's name, as `fanwise job list` shows it")
}

fn start(text: &str) -> Result<String, String> {
    text.parse::<Start>().map(|_| text.into())
}

pub fn run(
    Options {
        command,
        connection,
    }: Options,
) -> Result<()> {
    match command {
        Action::Manage(command) => {
            connection.run(async |client| match execute(command, client).await? {
                text if text.is_empty() => Ok(()),
                text => Ok(say(text)?),
            })
        }
        Action::Run(options) => run::run(options),
    }
}

async fn execute(command: Command, client: &Client) -> Result<String> {
    Ok(match command {
        Command::Check { file } => {
            let name = fanwise_jobs::check(&job_file::read(&file)?)
                .map_err(|it| job_file::locate(&file, it))?;
            format!("job {name} is valid")
        }
        Command::Apply { file, force } => {
            let mut source = job_file::read(&file)?;
            let uploads = source
                .take_large_files()
                .map_err(|it| job_file::locate(&file, it))?;
            for part in uploads.parts() {
                let Empty {} = client.post(&["jobs", &uploads.job, "files"], &part).await?;
            }
            let answer = client.force(Method::POST, &["jobs"], &source, force).await;
            let answer = answer.map_err(|error| match error.downcast::<Refusal>() {
                Ok(refusal) if refusal.status == 400 => job_file::locate(&file, refusal.into()),
                Ok(refusal) => refusal.into(),
                Err(error) => error,
            });
            let Applied { effect, job } = answer?;
            match effect {
                Effect::Created => format!(
                    "job {0} created and collecting input; run it with: fanwise job start {0}",
                    job.name
                ),
                Effect::Updated if job.state == State::Stopped => {
                    format!("job {} updated; it is stopped", job.name)
                }
                Effect::Updated => format!("job {} updated", job.name),
                Effect::Unchanged => format!("job {} unchanged", job.name),
            }
        }
        Command::Try { query, job } => query.try_out(client, job).await.map(|()| String::new())?,
        Command::Draft { name, query } => query.draft(client, name).await?,
        Command::Export { name, to } => draft::export(client, &name, &to).await?,
        Command::History { name } => history_table(&client.get(&["jobs", &name, "history"]).await?),
        Command::Start { name, from } => {
            let job: Status = client
                .post(&["jobs", &name, "start"], &StartJob { from: Some(from) })
                .await?;
            let notice = job.notice.map(|it| format!("; {it}"));
            format!("job {name} started{}", notice.unwrap_or_default())
        }
        Command::Stop { name } => {
            let _: Status = client.post(&["jobs", &name, "stop"], &Empty {}).await?;
            format!("job {name} stopped")
        }
        Command::Skip { name } => {
            let job: Status = client.post(&["jobs", &name, "skip"], &Empty {}).await?;
            format!(
                "job {name} started; the event goes to the queue {}",
                job.dead_letter_queue
            )
        }
        Command::Delete { name, force } => {
            let Empty {} = client
                .force(Method::DELETE, &["jobs", &name], &Empty {}, force)
                .await?;
            format!("job {name} deleted")
        }
        Command::Status { name, json } => match client.get(&["jobs", &name]).await? {
            job if json => to_string_pretty::<Status>(&job)?,
            job => report::status(&job),
        },
        Command::List { json } => match client.get::<JobList>(&["jobs"]).await?.jobs {
            jobs if json => to_string_pretty(&jobs)?,
            jobs => job_table(&jobs),
        },
    })
}
