//! `fanwise job run`: a job's query over files, into its outputs, with no server.
//!
//! It saves no state of the query. After an interruption it reads the files from their start, and each output skips the
//! rows that it has, as after a crash of a server.

mod dead_letters;
mod pass;
mod state;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use fanwise_outputs::Access;
use fanwise_query::{Binding, Decimal, assign};
use fanwise_sql::{Index, Indexer};

use crate::definition::rows::Parts;
use crate::definition::{Definition, Destination, ReferenceOrigin};
use crate::{Problem, Source};
use pass::{Ended, Pass, Skips};
use state::StateFile;

/// What to run.
pub struct History {
    pub source: Source,
    pub inputs: Vec<Binding>,
    pub decimal: Option<Decimal>,
    /// The folder for local outputs.
    pub outputs: PathBuf,
    /// The folder for what the run must remember, and for its dead letters.
    pub runs: PathBuf,
    /// Write every row, whatever earlier runs over these files wrote.
    pub again: bool,
}

/// What a run came to.
#[derive(Debug)]
pub struct Report {
    pub job: String,
    pub events: u64,
    pub outputs: Vec<OutputReport>,
    /// Their number and their file, if there are any.
    pub dead_letters: Option<(u64, PathBuf)>,
    pub warnings: Vec<String>,
}

#[derive(Debug)]
pub struct OutputReport {
    pub name: String,
    /// All that the query gives it, including those that became dead letters or duplicates.
    pub rows: u64,
    /// How many of them an earlier run had dealt with.
    pub earlier: u64,
    pub duplicates: u64,
}

/// What every pass over the files shares.
struct Setup {
    definition: Definition,
    /// In the plan's order.
    files: Vec<Vec<PathBuf>>,
    decimal: Option<Decimal>,
    /// The results of the reference queries.
    tables: Vec<Index>,
    access: Arc<Access>,
    runtime: tokio::runtime::Runtime,
}

impl History {
    /// Blocks until the files have been read and every row is in its output. A fault of the job's file is a [`Problem`].
    pub fn run(self) -> Result<Report> {
        let (definition, access) = (
            Definition::compile(&self.source)?,
            Access::new(self.outputs),
        );
        check_outputs(&definition, &access)?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let setup = Setup {
            files: input_files(&definition, &self.inputs)?,
            tables: runtime.block_on(select_tables(&definition, &access))?,
            definition,
            decimal: self.decimal,
            access: access.into(),
            runtime,
        };
        let mut state = StateFile::open(&self.runs, &setup, &self.source, self.again)?;
        let (mut skips, mut earlier) = (Skips::new(), None);
        loop {
            let pass = Pass::start(&setup, &mut state, &skips)?;
            let earlier = earlier.get_or_insert_with(|| pass.rows_found());
            match pass.run(earlier)? {
                Ended::Finished(report) => return Ok(report),
                Ended::AtBadEvent(event, skip) => {
                    if skips.get(&event).is_some_and(|it| it.contains(&skip)) {
                        bail!("{}", skip.reason);
                    }
                    skips.entry(event).or_default().push(skip);
                }
            }
        }
    }
}

fn check_outputs(definition: &Definition, access: &Access) -> Result<(), Problem> {
    for output in &definition.outputs {
        if let Destination::Stream { stream, .. } = &output.value.destination {
            let message = format!(
                "the {stream} is on a server, and `job run` uses none; give this output kind = \"files\" or a database, or \
                 apply the job on a server and send it the events with `fanwise publish --lines`"
            );
            return Err(Problem::at(output.line, message));
        }
    }
    definition.check_targets(|it| it.check(access).and_then(|()| it.check_environment(access)))
}

/// Runs each reference query once. Files of reference data came with the definition.
async fn select_tables(definition: &Definition, access: &Access) -> Result<Vec<Index>> {
    let mut tables = Vec::new();
    for (at, table) in definition.references.iter().enumerate() {
        if let ReferenceOrigin::Query { select, .. } = &table.value.origin {
            select
                .check(access)
                .map_err(|it| Problem::at(table.line, it))?;
            let (mut indexer, mut parts) = (Indexer::new(&definition.plan, at), Parts::default());
            let selected = select.run(access, |row| parts.push(row)).await;
            selected.with_context(|| format!("reference {} cannot be read", table.name))?;
            let mut rows = parts.parts.iter().flat_map(|it| it.lines());
            let indexed = rows.try_for_each(|it| indexer.push(it.as_bytes()));
            indexed.map_err(|it| Problem::at(table.line, it))?;
            tables.push(indexer.finish());
        }
    }
    Ok(tables)
}

fn input_files(definition: &Definition, bindings: &[Binding]) -> Result<Vec<Vec<PathBuf>>> {
    let names = Vec::from_iter(definition.plan.inputs().iter().map(|it| &*it.name));
    let files = assign("input", bindings, &names)?;
    for (name, paths) in names.iter().zip(&files) {
        ensure!(
            !paths.is_empty(),
            "the query reads {name}: give --input {name}=FILE"
        );
        for path in paths {
            let found = || {
                path.metadata()
                    .with_context(|| format!("cannot read {}", path.display()))
            };
            ensure!(
                path != Path::new("-") && found()?.is_file(),
                "--input {name} must be a file, since a run that is interrupted reads it again"
            );
        }
    }
    Ok(files)
}
