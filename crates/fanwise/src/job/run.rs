//! `fanwise job run`: a job over files, with no server.

use std::fmt::Write;
use std::path::PathBuf;

use anyhow::Result;
use fanwise_admin::OUTPUTS;
use fanwise_jobs::Problem;
use fanwise_jobs::history::{History, OutputReport, Report};
use fanwise_query::{Binding, Decimal};
use fanwise_server::config::job_file;

use crate::admin::output::{escape, say};

#[derive(clap::Args)]
pub struct Options {
    /// The job's TOML file
    file: PathBuf,
    /// Events for an input: JSON Lines, a JSON array, CSV or Parquet, perhaps in gzip. Repeat it to read files in turn
    #[arg(short, long, value_name = "NAME=FILE")]
    input: Vec<Binding>,
    /// The folder for local outputs, dead letters and the run's progress
    #[arg(
        long,
        env = "FANWISE_DATA",
        value_name = "DIR",
        default_value = "fanwise-data"
    )]
    data: PathBuf,
    /// Write every row, also those that an earlier run over these files wrote
    #[arg(long)]
    again: bool,
    /// The decimal mark of numbers in CSV [default: what the file's first rows show]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

pub fn run(options: Options) -> Result<()> {
    let history = History {
        source: job_file::read(&options.file)?,
        inputs: options.input,
        decimal: options.decimal,
        outputs: options.data.join(OUTPUTS),
        runs: options.data.join("runs"),
        again: options.again,
    };
    let report = history
        .run()
        .map_err(|error| match error.downcast::<Problem>() {
            Ok(problem) => job_file::locate(&options.file, problem),
            Err(error) => error,
        })?;
    for warning in &report.warnings {
        eprintln!("warning: {}", escape(warning));
    }
    Ok(say(summary(&report)?)?)
}

fn summary(report: &Report) -> Result<String> {
    let Report {
        job,
        events,
        outputs,
        ..
    } = report;
    let is_repeat =
        outputs.iter().all(|it| it.rows == it.earlier) && outputs.iter().any(|it| it.rows > 0);
    let mut text = match is_repeat {
        true => format!(
            "job {job} has already finished with these files, so nothing was written; give --again to write the rows anew"
        ),
        false => format!("job {job} finished; events: {events}"),
    };
    for OutputReport {
        name,
        rows,
        earlier,
        duplicates,
    } in outputs
    {
        write!(text, "\noutput {name}: rows: {rows}")?;
        for (count, what) in [
            (earlier, "from an earlier run"),
            (duplicates, "skipped as duplicates"),
        ] {
            if *count > 0 {
                write!(text, ", {what}: {count}")?;
            }
        }
    }
    if let Some((count, path)) = &report.dead_letters {
        write!(text, "\ndead letters: {count}, in {}", path.display())?;
    }
    Ok(text)
}
