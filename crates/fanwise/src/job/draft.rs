//! `fanwise job try`, `draft` and `export`: from a query to a job's file, and from a job back to its files.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use fanwise_admin::api::{DraftJob, QueryResult, TryQuery};
use fanwise_jobs::{Source, Tolerances};

use crate::admin::Client;
use crate::admin::output::{escape, say_json};

#[derive(clap::Args)]
pub struct Query {
    /// The SQL. It names topics and queues after FROM, in brackets
    query: String,

    /// With TIMESTAMP BY: how far an event's time may lie before its arrival
    #[arg(long, value_name = "DURATION", requires = "out_of_order")]
    late: Option<String>,

    /// With TIMESTAMP BY: how far an event's time may lie before that of an earlier event
    #[arg(long, value_name = "DURATION", requires = "late")]
    out_of_order: Option<String>,
}

impl Query {
    fn time(&self) -> Option<Tolerances> {
        Some(Tolerances {
            late: self.late.clone()?,
            out_of_order: self.out_of_order.clone()?,
        })
    }

    /// Prints the rows, and on standard error what they are made of.
    pub async fn try_out(self, client: &Client, job: Option<String>) -> Result<()> {
        let (time, query) = (self.time(), self.query);
        let QueryResult { report, inputs } = client
            .post(&["sql"], &TryQuery { query, job, time })
            .await?;
        for input in inputs {
            let arrived = input.from.zip(input.to);
            let arrived = arrived.map(|(from, to)| format!(", which arrived from {from} to {to}"));
            eprintln!(
                "read {} messages of {}{}",
                input.events,
                input.name,
                arrived.unwrap_or_default()
            );
        }
        let moved = (report.moved, "moved to a later time", report.first_move);
        for (count, fate, first) in [moved, (report.dropped, "dropped", report.first_drop)] {
            if let Some(first) = first {
                eprintln!("{count} events were {fate}; the first: {}", escape(&first));
            }
        }
        for output in report.outputs {
            eprintln!(
                "{}: {} of {} rows",
                output.name,
                output.rows.len(),
                output.total
            );
            output.rows.iter().try_for_each(say_json)?;
        }
        match report.failure {
            Some(failure) => bail!("{}", escape(&failure)),
            None => Ok(()),
        }
    }

    pub async fn draft(self, client: &Client, name: String) -> Result<String> {
        let (time, query) = (self.time(), self.query);
        let source: Source = client
            .post(&["jobs", "draft"], &DraftJob { name, query, time })
            .await?;
        ensure!(
            source.files.is_empty(),
            "a job of that name has further files; get them with `fanwise job export`"
        );
        Ok(source.toml.trim_end().into())
    }
}

/// Overwrites nothing.
pub async fn export(client: &Client, name: &str, folder: &Path) -> Result<String> {
    let source: Source = client.get(&["jobs", name, "export"]).await?;
    for file in source.stored.keys() {
        eprintln!(
            "{} is too large to be exported; put your own copy in place",
            escape(file)
        );
    }
    let mut files = Vec::<(PathBuf, String)>::new();
    for (name, text) in [(format!("{name}.toml"), source.toml)]
        .into_iter()
        .chain(source.files)
    {
        let path = folder.join(Path::new(&name).file_name().context("a file has no name")?);
        ensure!(
            !path.exists(),
            "{} exists already; name another folder with --to",
            path.display()
        );
        files.push((path, text));
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for (path, text) in &files {
        let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(Vec::from_iter(files.iter().map(|(path, _)| path.display().to_string())).join("\n"))
}
