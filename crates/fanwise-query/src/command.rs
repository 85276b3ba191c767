//! Runs the query: opens everything, feeds the events in, and reports.

use crate::args::{Binding, QueryArgs, assign};
use crate::input::{Inputs, Next};
use crate::progress::{self, Progress};
use crate::read::{Columns, ReadError, read_reference, read_text};
use crate::write::Outputs;
use anyhow::{Context, Result, anyhow, bail, ensure};
use fanwise_sql::{
    Counters, Fault, Functions, Outcome, Plan, References, Row, Run, compile_with, same_name,
};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

/// Skipped lines that are named one by one.
const SKIPS_SHOWN: u64 = 10;

/// The command, on the process's standard streams. A reader that hangs up, as `head` does, is no error.
pub fn run(args: &QueryArgs) -> Result<()> {
    let result = execute(args, &mut io::stdout().lock(), &mut io::stderr());
    progress::clear();
    let hung_up = |error: &anyhow::Error| {
        error
            .downcast_ref()
            .is_some_and(|e: &io::Error| e.kind() == io::ErrorKind::BrokenPipe)
    };
    result.or_else(|error| {
        if hung_up(&error) && args.output.is_empty() {
            Ok(())
        } else {
            Err(error)
        }
    })
}

/// The command, with rows going to `stdout` and counts to `log`.
pub fn execute(args: &QueryArgs, stdout: &mut dyn Write, log: &mut dyn Write) -> Result<()> {
    let plan = compile_with(&read_text(&args.query)?, &load_functions(args)?)
        .map_err(|error| anyhow!("{}, {error}", args.query.display()))?;
    let (references, reference_paths) = load_references(args, &plan)?;
    let run = Run::new(&plan, args.policy(), &references)?;
    drop(references);
    let input_paths = input_paths(args, &plan)?;
    let sources: Vec<_> = input_paths
        .iter()
        .flatten()
        .chain(&reference_paths)
        .chain([&args.query])
        .chain(args.function.iter().map(|it| &it.path))
        .cloned()
        .collect();
    ensure!(
        sources
            .iter()
            .filter(|path| *path == Path::new("-"))
            .count()
            <= 1,
        "standard input can be read only once"
    );
    let inputs = Inputs::open_without_json(&plan, input_paths, args.decimal)?;
    let outputs = Outputs::create(args, &plan, &sources, stdout)?;

    let mut feeder = Feeder {
        args,
        run,
        inputs,
        outputs,
        log,
        skipped: 0,
        unreadable: 0,
    };
    let fed = feeder.feed();
    // Rows released before a failure are final, so they are written too.
    let written = feeder.outputs.finish();
    fed.and(written)?;
    progress::clear();
    for field in feeder.run.missing_fields().filter(|it| it.has_events) {
        writeln!(
            feeder.log,
            "warning: {}",
            field.to_string().replace(char::is_control, " ")
        )?;
    }
    Ok(writeln!(
        feeder.log,
        "{}",
        summary(feeder.run.counters(), feeder.unreadable)
    )?)
}

fn columns(args: &QueryArgs, plan: &Plan, source: &str) -> Columns {
    Columns {
        decimal: args.decimal,
        text: plan.text_fields(source),
        selection: None,
    }
}

/// A function given without a name takes that of its file.
fn load_functions(args: &QueryArgs) -> Result<Functions> {
    let mut functions = Functions::default();
    for Binding { name, path } in &args.function {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        functions
            .insert(name.as_deref().unwrap_or(&stem), &read_text(path)?)
            .map_err(|error| anyhow!("{}: {error}", path.display()))?;
    }
    Ok(functions)
}

fn load_references(args: &QueryArgs, plan: &Plan) -> Result<(References, Vec<PathBuf>)> {
    let names: Vec<_> = plan.references().collect();
    let files = assign("reference", &args.reference, &names)?;
    let mut references = References::default();
    for (name, paths) in names.iter().zip(&files) {
        ensure!(
            !paths.is_empty(),
            "{name} is joined with no time bound, so it is reference data: give --reference {name}=FILE\n\
             help: to join it as a stream, add to ON a bound such as DATEDIFF(second, a, b) BETWEEN 0 AND 60"
        );
        let tables = paths
            .iter()
            .map(|path| read_reference(path, &columns(args, plan, name)))
            .collect::<Result<Vec<_>, _>>()?;
        references.insert(name, tables.iter().flatten())?;
    }
    Ok((references, files.concat()))
}

fn input_paths(args: &QueryArgs, plan: &Plan) -> Result<Vec<Vec<PathBuf>>> {
    let names: Vec<_> = plan
        .inputs()
        .iter()
        .map(|input| input.name.as_str())
        .collect();
    let mut files = assign("input", &args.input, &names)?;
    for (name, paths) in names
        .iter()
        .zip(&mut files)
        .filter(|(_, paths)| paths.is_empty())
    {
        ensure!(
            names.iter().all(|only| same_name(only, name)) && !io::stdin().is_terminal(),
            "the query reads {name}: give --input {name}=FILE"
        );
        paths.push("-".into());
    }
    Ok(files)
}

struct Feeder<'a> {
    args: &'a QueryArgs,
    run: Run,
    inputs: Inputs,
    outputs: Outputs<'a>,
    log: &'a mut dyn Write,
    skipped: u64,
    /// Skipped lines that never reached the engine.
    unreadable: u64,
}

impl Feeder<'_> {
    fn feed(&mut self) -> Result<()> {
        let mut progress = Progress::new(self.inputs.size());
        while let Some(input) = self.run.input_to_read() {
            if self.inputs.may_wait(input) {
                self.outputs.flush();
            }
            self.feed_one(input)?;
            self.outputs.check()?;
            progress.show(self.run.counters().events, || self.inputs.bytes_read());
        }
        Ok(())
    }

    #[inline(always)]
    fn feed_one(&mut self, input: usize) -> Result<()> {
        match self.inputs.advance(input) {
            Ok(true) => {}
            other => return self.go_without_event(input, other.err()),
        }
        let event = self.inputs.event(input);
        let position = event.position;
        match self
            .run
            .push(event, &mut |row: Row| self.outputs.write(row))
        {
            Ok(Outcome::Accepted) => Ok(()),
            Ok(Outcome::Adjusted(fault) | Outcome::Dropped(fault)) => {
                self.tolerate(input, position, &fault)
            }
            Err(error) => Err(self.inputs.explain(error)),
        }
    }

    #[cold]
    fn go_without_event(&mut self, input: usize, error: Option<Box<ReadError>>) -> Result<()> {
        match self.inputs.without_event(input, error)? {
            Next::Event(_) | Next::File => Ok(()),
            Next::Unreadable { position, reason } => {
                self.unreadable += 1;
                self.tolerate(input, position, &Fault::Malformed(reason))
            }
            Next::End => (self.run)
                .finish_input(input, &mut |row: Row| self.outputs.write(row))
                .map_err(|it| self.inputs.explain(it)),
        }
    }

    /// Stops the run unless the user has said what to do about such an event.
    fn tolerate(&mut self, input: usize, position: u64, fault: &Fault) -> Result<()> {
        let place = || self.inputs.describe(input, position);
        if let Some(help) = self.args.missing_consent(fault) {
            bail!("{}: {fault}\nhelp: {help}", place());
        }
        if let Fault::Malformed(reason) = fault {
            self.skipped += 1;
            if self.skipped <= SKIPS_SHOWN {
                progress::clear();
                writeln!(self.log, "skipped {}: {reason}", place())
                    .context("cannot write to standard error")?;
            }
        }
        Ok(())
    }
}

fn summary(counters: Counters, unreadable: u64) -> String {
    let Counters {
        events,
        malformed,
        early,
        late,
        out_of_order,
        dropped,
        rows,
    } = counters;
    let (events, skipped, dropped) = (
        events + unreadable,
        malformed + unreadable,
        dropped - malformed,
    );
    format!(
        "events: {events}, rows: {rows}, early: {early}, late: {late}, out of order: {out_of_order}, dropped: {dropped}, skipped: {skipped}"
    )
}
