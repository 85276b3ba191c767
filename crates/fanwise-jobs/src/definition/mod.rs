//! What a job's author asks for: the file is parsed, its query compiled, and the two are matched. Pure.

mod csv;
mod draft;
mod file;
mod inputs;
mod outputs;
mod references;
pub(crate) mod rows;
mod section;
mod source;
mod stream;

use std::time::Duration;

use fanwise_outputs::{Access, Select, Target};
use fanwise_sql::{
    CompileError, Functions, Plan, References, Run, StartError, TimePolicy, compile_partitioned,
    same_name,
};

use crate::Problem;
pub use draft::{InputSetting, Tolerances};
pub use file::is_job_name;
use file::{JobFile, Query};
pub(crate) use inputs::{Input, InputOrigin};
pub(crate) use outputs::{Destination, Output};
pub(crate) use references::{Reference, ReferenceOrigin};
pub(crate) use section::Named;
use section::header;
pub use source::{Attachments, FilePart, Source, Uploads};
pub(crate) use stream::{Resolved, Stream};

/// A job's query, with the inputs, references and outputs that it names.
pub(crate) struct Definition {
    pub name: String,
    pub query: String,
    pub plan: Plan,
    pub policy: TimePolicy,
    /// In the plan's order.
    pub references: Vec<Named<Reference>>,
    /// In the plan's order.
    pub inputs: Vec<Named<Input>>,
    /// In the plan's order.
    pub outputs: Vec<Named<Output>>,
    pub dead_letter: Option<Named<Stream>>,
    /// `on_bad_event = "dead-letter"`.
    pub drops_bad_events: bool,
}

/// Checks all that can be checked without a server, and gives the job's name.
pub fn check(source: &Source) -> Result<String, Problem> {
    let definition = Definition::compile(source)?;
    let access = Access::new("outputs".into());
    definition.check_targets(|it| it.check(&access))?;
    definition.check_origins(|it| it.check(&access), |it| it.check(&access))?;
    Ok(definition.name)
}

impl Definition {
    pub fn compile(source: &Source) -> Result<Self, Problem> {
        source.check_size()?;
        let job_file = JobFile::parse(&source.toml)?;
        let query_line = job_file.query.line;
        let query = match &job_file.query.value {
            Query::Inline { text, .. } => text.as_str(),
            Query::File(file) => attached(source, file, query_line)?,
        };
        // Saved state is tied to the text, which a checkout on Windows must not change.
        let query = query.replace("\r\n", "\n").trim_end().to_owned();
        let functions = functions(source, &job_file.functions)?;
        let plan = compile_partitioned(&query, &functions, partitioned(&job_file.inputs))
            .map_err(|error| query_problem(&job_file.query, error))?;
        if plan.uses_timestamp_by() && job_file.time.is_none() {
            let message = "a query with TIMESTAMP BY needs a [time] section, such as late = \"1h\" and out_of_order = \"10s\"";
            return Err(Problem::at(query_line, message));
        }
        let names = plan.inputs().iter().map(|it| &*it.name);
        let inputs = matched("inputs", job_file.inputs, names, query_line)?;
        let names = plan.outputs().iter().map(|it| &*it.name);
        let outputs = matched("outputs", job_file.outputs, names, query_line)?;
        outputs::check_attributes(&outputs, &plan)?;
        let tables = matched(
            "references",
            job_file.references,
            plan.references(),
            query_line,
        )?;
        let compile = |(at, table)| Reference::compile(table, source, &plan, at);
        let references = tables
            .into_iter()
            .enumerate()
            .map(compile)
            .collect::<Result<_, _>>()?;
        let policy = job_file
            .time
            .filter(|_| plan.uses_timestamp_by())
            .unwrap_or_default();
        Run::new(&plan, policy, &References::empty(&plan))
            .map_err(|error| Problem::at(query_line, error))?;
        Ok(Self {
            name: job_file.name,
            query,
            plan,
            policy,
            references,
            inputs,
            outputs,
            dead_letter: job_file.dead_letter,
            drops_bad_events: job_file.drops_bad_events,
        })
    }

    /// The query with a saved state, or with none. A reference table that is not attached is empty in it.
    pub fn query_from(&self, state: Option<&[u8]>) -> Result<Run, StartError> {
        let references = References::empty(&self.plan);
        let mut query = match state {
            Some(state) => Run::restore(&self.plan, self.policy, &references, state)?,
            None => Run::new(&self.plan, self.policy, &references)?,
        };
        for (_, index) in self.references.iter().flat_map(|it| &it.value.attached) {
            query.set_reference(index);
        }
        if self.drops_bad_events {
            query.drop_bad_events();
        }
        Ok(query)
    }

    pub fn query_digest(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.query.as_bytes())
    }

    /// How far the watermark trails the clock while no event arrives.
    pub fn lateness(&self) -> Duration {
        match self.plan.uses_timestamp_by() {
            true => self.policy.late,
            false => Duration::ZERO,
        }
    }

    /// Refuses the first database output that `check` refuses.
    pub fn check_targets<E: ToString>(
        &self,
        check: impl Fn(&Target) -> Result<(), E>,
    ) -> Result<(), Problem> {
        for output in &self.outputs {
            if let Destination::Database(target) = &output.value.destination {
                check(target).map_err(|error| Problem::at(output.line, error))?;
            }
        }
        Ok(())
    }

    /// Refuses the first Kafka input or reference query that its check refuses.
    pub fn check_origins(
        &self,
        check_kafka: impl Fn(&fanwise_kafka::Source) -> Result<(), String>,
        check_query: impl Fn(&Select) -> Result<(), String>,
    ) -> Result<(), Problem> {
        for input in &self.inputs {
            let checked = input.value.kafka().map_or(Ok(()), &check_kafka);
            checked.map_err(|error| Problem::at(input.line, error))?;
        }
        for table in &self.references {
            if let ReferenceOrigin::Query { select, .. } = &table.value.origin {
                check_query(select).map_err(|error| Problem::at(table.line, error))?;
            }
        }
        Ok(())
    }

    /// This definition's settings for an output of another revision, or that output's own if this one lacks it.
    pub fn output_like<'a>(&'a self, other: &'a Named<Output>) -> &'a Named<Output> {
        let own = self.outputs.iter().find(|it| it.key() == other.key());
        own.unwrap_or(other)
    }

    /// Whether the two make the same rows of the same messages.
    pub fn computes_as(&self, other: &Self) -> bool {
        let is_text = |input: &Named<Input>| input.value.is_text;
        let digest = |table: &Named<Reference>| table.value.digest.clone();
        (&self.query, self.policy) == (&other.query, other.policy)
            && self.plan.functions() == other.plan.functions()
            && self.drops_bad_events == other.drops_bad_events
            && (self.references.iter().map(digest)).eq(other.references.iter().map(digest))
            && (self.inputs.iter().map(is_text)).eq(other.inputs.iter().map(is_text))
    }
}

/// The name of the queue that a job gets if it names no dead-letter queue.
pub(crate) fn default_dead_letter_queue(job: &str) -> String {
    format!("{job}-dead-letters")
}

fn attached<'a>(source: &'a Source, file: &str, line: usize) -> Result<&'a str, Problem> {
    let missing = || Problem::at(line, format!("the file {file} did not come with the job"));
    let text = source.files.get(file).ok_or_else(missing)?;
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

fn functions(source: &Source, sections: &[Named<String>]) -> Result<Functions, Problem> {
    let mut functions = Functions::default();
    for Named {
        name,
        line,
        value: file,
    } in sections
    {
        functions
            .insert(name, attached(source, file, *line)?)
            .map_err(|error| {
                Problem {
                    line: error.line,
                    ..Problem::new(error.message)
                }
                .in_file(file)
            })?;
    }
    Ok(functions)
}

/// The message, the place in the query, and any advice.
pub(crate) fn explain(error: &CompileError) -> String {
    let help = error.help.as_ref().map(|it| format!("\nhelp: {it}"));
    format!(
        "{}\n{}{}",
        error.message,
        error.excerpt,
        help.unwrap_or_default()
    )
}

fn query_problem(query: &Named<Query>, error: CompileError) -> Problem {
    let message = explain(&error);
    match &query.value {
        Query::Inline { first_line, .. } => Problem::at(
            first_line.map_or(query.line, |it| it + error.line - 1),
            message,
        ),
        Query::File(file) => Problem::at(error.line, message).in_file(file),
    }
}

/// Puts the sections in the order of the query's names, and refuses any without a partner.
fn matched<'a, T>(
    kind: &str,
    mut sections: Vec<Named<T>>,
    names: impl Iterator<Item = &'a str>,
    query_line: usize,
) -> Result<Vec<Named<T>>, Problem> {
    let mut ordered = Vec::new();
    for name in names {
        let at = sections.iter().position(|it| same_name(&it.name, name));
        let at = at.ok_or_else(|| {
            Problem::at(
                query_line,
                format!("the query needs a section {}", header(kind, name)),
            )
        })?;
        ordered.push(sections.remove(at));
    }
    match sections.first() {
        Some(Named { name, line, .. }) => Err(Problem::at(
            *line,
            format!("the query does not use {}", header(kind, name)),
        )),
        None => Ok(ordered),
    }
}

/// The names of the inputs that have partitions.
pub(crate) fn partitioned(inputs: &[Named<Input>]) -> Vec<fanwise_sql::Text> {
    let inputs = inputs.iter().filter(|it| it.value.kafka().is_some());
    inputs.map(|it| it.name.as_str().into()).collect()
}
