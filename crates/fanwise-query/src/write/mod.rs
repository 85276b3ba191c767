//! Pairs each output with its file and format.

mod grid;
mod writer;

use crate::args::{QueryArgs, assign};
use crate::read::extensions;
use anyhow::{Context, Result, bail, ensure};
use fanwise_sql::{Plan, Row};
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use writer::{Target, Writer};

/// A file with such a name would mislead whoever opens it next.
const OTHER_FORMATS: [&str; 12] = [
    "arrow", "avro", "bz2", "feather", "lz4", "orc", "tsv", "xls", "xlsx", "xz", "zip", "zst",
];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Jsonl,
    Csv,
    Parquet,
    Table,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        Ok(match extensions(path).0.as_str() {
            "csv" => Self::Csv,
            "parquet" | "parq" | "pq" => Self::Parquet,
            other if OTHER_FORMATS.contains(&other) => bail!(
                "cannot write {}: fanwise writes no .{other} files\nhelp: end the name in .jsonl, .csv or .parquet, or give --format",
                path.display()
            ),
            _ => Self::Jsonl,
        })
    }
}

pub(crate) struct Outputs<'a> {
    writers: Vec<Writer<'a>>,
    /// The sink cannot fail, so the first error waits here.
    error: Option<anyhow::Error>,
}

impl<'a> Outputs<'a> {
    /// `sources` are the files being read, which no output may overwrite.
    pub fn create(
        args: &QueryArgs,
        plan: &Plan,
        sources: &[PathBuf],
        stdout: &'a mut dyn Write,
    ) -> Result<Self> {
        let names: Vec<_> = plan
            .outputs()
            .iter()
            .map(|output| output.name.as_str())
            .collect();
        let files = assign("output", &args.output, &names)?;
        let mut taken: Vec<_> = sources.iter().map(|path| resolved(path)).collect();
        let mut paths = Vec::new();
        for (name, files) in names.iter().zip(&files) {
            ensure!(files.len() <= 1, "--output is given twice for {name}");
            let path = files.first().filter(|path| *path != Path::new("-"));
            match path {
                None => ensure!(
                    paths.iter().all(|(path, _)| Option::is_some(path)),
                    "the query has several outputs: give --output {name}=FILE"
                ),
                Some(path) if path.exists() && !path.is_file() => {}
                Some(path) => {
                    ensure!(
                        !taken.contains(&resolved(path)),
                        "--output {name} would overwrite {}, which this run uses",
                        path.display()
                    );
                    taken.push(resolved(path));
                }
            }
            let format = match (args.format, path) {
                (Some(format), _) => format,
                (None, Some(path)) => Format::of(path)?,
                (None, None) => Format::Jsonl,
            };
            paths.push((path, format));
        }
        let (mut stdout, mut writers) = (Some(stdout), Vec::new());
        for ((path, format), output) in paths.into_iter().zip(plan.outputs()) {
            let label = path.map_or("standard output".into(), |path| path.display().to_string());
            let target = match path {
                Some(path) => {
                    let file =
                        File::create(path).with_context(|| format!("cannot create {label}"))?;
                    Target::file(file, extensions(path).1)
                }
                None => {
                    let is_terminal = std::io::stdout().is_terminal();
                    ensure!(
                        !is_terminal || format != Format::Parquet,
                        "a terminal cannot show Parquet: give --output FILE.parquet"
                    );
                    let stream = stdout.take().context("two outputs go to standard output")?;
                    Target::Stdout {
                        stream,
                        is_terminal,
                    }
                }
            };
            writers.push(Writer::new(
                label,
                target,
                format,
                output.columns.as_deref(),
            )?);
        }
        Ok(Outputs {
            writers,
            error: None,
        })
    }

    #[inline]
    pub fn write(&mut self, row: Row) {
        if self.error.is_none()
            && let Err(error) = self.writers[row.output].write(row)
        {
            self.error = Some(error);
        }
    }

    pub fn flush(&mut self) {
        if self.error.is_none() {
            self.error = self.writers.iter_mut().try_for_each(Writer::flush).err();
        }
    }

    #[inline]
    pub fn check(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    /// Ends every file, even after an error in another.
    pub fn finish(&mut self) -> Result<()> {
        let ended = Vec::from_iter(self.writers.iter_mut().map(Writer::finish));
        self.check().and(ended.into_iter().collect())
    }
}

/// The path without links or dots, also for a file that does not exist yet.
fn resolved(path: &Path) -> PathBuf {
    let absolute = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let in_parent = || {
        Some(
            absolute
                .parent()?
                .canonicalize()
                .ok()?
                .join(absolute.file_name()?),
        )
    };
    path.canonicalize()
        .ok()
        .or_else(in_parent)
        .unwrap_or(absolute)
}
