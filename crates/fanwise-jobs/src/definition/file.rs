//! Reads a job's TOML file, and refuses what is wrong with the line that holds it.

use fanwise_sql::{OnLate, TimePolicy};
use serde::Deserialize;
use toml::Spanned;

use super::Stream;
use super::inputs::{Input, input};
use super::outputs::{Output, output};
use super::references::{ReferenceOrigin, reference};
use super::section::{Keys, Lines, NAME_BYTES_MAX, Named, Section, Sections};
use crate::Problem;

#[derive(Debug)]
pub(crate) struct JobFile {
    pub name: String,
    pub query: Named<Query>,
    pub time: Option<TimePolicy>,
    pub inputs: Vec<Named<Input>>,
    pub references: Vec<Named<ReferenceOrigin>>,
    /// Each with the name of its file.
    pub functions: Vec<Named<String>>,
    pub outputs: Vec<Named<Output>>,
    pub dead_letter: Option<Named<Stream>>,
    pub drops_bad_events: bool,
}

#[derive(Debug)]
pub(crate) enum Query {
    /// `first_line` is where the text starts, if its lines are the file's.
    Inline {
        text: String,
        first_line: Option<usize>,
    },
    File(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: Spanned<String>,
    query: Option<Spanned<String>>,
    query_file: Option<Spanned<String>>,
    dead_letter_queue: Option<Spanned<String>>,
    on_bad_event: Option<Spanned<String>>,
    time: Option<Spanned<Keys>>,
    #[serde(default)]
    inputs: Sections,
    #[serde(default)]
    references: Sections,
    #[serde(default)]
    functions: Sections,
    #[serde(default)]
    outputs: Sections,
}

impl JobFile {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let lines = Lines::new(text);
        // The parser's own display quotes the line, which could hold a password.
        let file: File = toml::from_str(text).map_err(|error| Problem {
            line: error.span().map(|it| lines.at(it.start)),
            ..Problem::new(error.message())
        })?;
        let name = lines.named("name", file.name, |it| it);
        check_job_name(&name.value).map_err(|it| Problem::at(name.line, it))?;
        let query = match (file.query, file.query_file) {
            (Some(query), None) => {
                let quoted = text.get(query.span()).unwrap_or_default();
                let starts_below = quoted.lines().next().is_some_and(|it| it.len() == 3);
                let first_line = quoted
                    .contains('\n')
                    .then(|| lines.at(query.span().start) + usize::from(starts_below));
                lines.named("query", query, |text| Query::Inline { text, first_line })
            }
            (None, Some(file)) => lines.named("query_file", file, Query::File),
            (_, second) => {
                let line = second.map(|it| lines.at(it.span().start));
                return Err(Problem {
                    line,
                    ..Problem::new("a job needs either query or query_file")
                });
            }
        };
        let time = file
            .time
            .map(|keys| time(lines.section(lines.at(keys.span().start), keys.into_inner())));
        let policy = file
            .on_bad_event
            .map(|it| lines.named("on_bad_event", it, |it| it.to_lowercase()));
        if let Some(other) = policy
            .iter()
            .find(|it| !matches!(&*it.value, "fail" | "dead-letter"))
        {
            return Err(Problem::at(
                other.line,
                "on_bad_event must be one of fail, dead-letter",
            ));
        }
        Ok(Self {
            name: name.value,
            drops_bad_events: policy.is_some_and(|it| it.value == "dead-letter"),
            query,
            time: time.transpose()?,
            inputs: lines.sections(file.inputs, input)?,
            references: lines.sections(file.references, reference)?,
            functions: lines.sections(file.functions, |it| {
                it.allow(&["file"]).and_then(|()| it.require("file"))
            })?,
            outputs: lines.sections(file.outputs, output)?,
            dead_letter: file
                .dead_letter_queue
                .map(|it| lines.named("dead_letter_queue", it, Stream::Queue)),
        })
    }
}

pub(super) fn check_job_name(name: &str) -> Result<(), String> {
    let rule = || format!("name takes 1 to {NAME_BYTES_MAX} letters, digits, - and _");
    is_job_name(name).then_some(()).ok_or_else(rule)
}

/// Whether a job may have this name.
pub fn is_job_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len())
        && name
            .bytes()
            .all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
}

fn time(section: Section) -> Result<TimePolicy, Problem> {
    section.allow(&["late", "out_of_order", "on_late"])?;
    section
        .require("late")
        .and(section.require("out_of_order"))?;
    let on_late = if section.choice("on_late", &["adjust", "drop"])? == "drop" {
        OnLate::Drop
    } else {
        OnLate::Adjust
    };
    let policy = TimePolicy {
        late: section.duration("late")?,
        out_of_order: section.duration("out_of_order")?,
        on_late,
    };
    policy
        .check()
        .map(|()| policy)
        .map_err(|error| Problem::at(section.line, error))
}
