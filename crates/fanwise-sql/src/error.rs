//! Errors, and their place in the query's text.

use crate::time::Timestamp;
use std::fmt;

/// A range of bytes in the query.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span {
            start: self.start,
            end: last.end,
        }
    }

    pub fn of(self, query: &str) -> &str {
        query.get(self.start..self.end).unwrap_or_default()
    }

    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem(Box::new(Detail {
            span: self,
            message: message.into(),
            help: None,
        }))
    }

    pub fn fail<T>(self, message: impl Into<String>) -> Result<T> {
        Err(self.problem(message))
    }

    fn line_and_column(self, query: &str) -> (usize, usize) {
        let before = query.get(..self.start).unwrap_or(query);
        let line_start = before.rfind('\n').map_or(0, |at| at + 1);
        (
            before.matches('\n').count() + 1,
            before[line_start..].chars().count() + 1,
        )
    }
}

/// What went wrong at a span. Boxed, so that results on the hot path stay small.
#[derive(Debug)]
pub(crate) struct Problem(Box<Detail>);

#[derive(Debug)]
struct Detail {
    span: Span,
    message: String,
    help: Option<String>,
}

pub(crate) type Result<T = (), E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.0.help = Some(help.into());
        self
    }

    /// Suggests the candidate that `written` most likely misspells, if any.
    pub fn suggest<'a>(self, written: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        match nearest(written, candidates) {
            Some((edits, name))
                if edits > 0 && edits <= written.len().min(COMPARED_CHARS).div_ceil(4) =>
            {
                self.help(format!("did you mean {name}?"))
            }
            _ => self,
        }
    }

    pub fn into_message(self) -> String {
        self.0.message
    }

    pub fn into_compile_error(self, query: &str) -> CompileError {
        const CONTEXT: usize = 80;
        let Detail {
            span,
            message,
            help,
        } = *self.0;
        let (line, column) = span.line_and_column(query);
        let skipped = (column - 1).saturating_sub(CONTEXT);
        let source = query
            .lines()
            .nth(line - 1)
            .unwrap_or_default()
            .chars()
            .skip(skipped);
        let printable = source.map(|c| if c.is_control() { ' ' } else { c });
        let shown: String = printable.take(2 * CONTEXT).collect();
        let marked = span
            .of(query)
            .lines()
            .next()
            .unwrap_or_default()
            .chars()
            .count();
        let (indent, marks) = (
            " ".repeat(column - 1 - skipped),
            "^".repeat(marked.clamp(1, CONTEXT)),
        );
        CompileError {
            message,
            line,
            column,
            help,
            excerpt: format!("  | {shown}\n  | {indent}{marks}"),
        }
    }

    pub fn into_run_error(self, query: &str) -> RunError {
        let Detail { span, message, .. } = *self.0;
        let (line, column) = span.line_and_column(query);
        let expression = shorten(span.of(query));
        RunError {
            message,
            line,
            column,
            expression,
            event: None,
            timestamp: None,
        }
    }
}

/// How much of a name counts when looking for a similar one, which takes quadratic time.
const COMPARED_CHARS: usize = 64;

/// The candidate that is the fewest edits away from `written`, and their number.
pub(crate) fn nearest<'a>(
    written: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<(usize, &'a str)> {
    let start = |name: &str| String::from_iter(crate::value::folded(name).take(COMPARED_CHARS));
    let written = start(written);
    let with_distance = |name| (strsim::osa_distance(&written, &start(name)), name);
    candidates.into_iter().map(with_distance).min()
}

/// Cuts text to a length that suits a message.
pub(crate) fn shorten(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((at, _)) => format!("{}…", &text[..at]),
        None => text.to_owned(),
    }
}

/// Why a query was refused. It displays with the quoted source and the suggested fix.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct CompileError {
    pub message: String,
    /// Counted from 1.
    pub line: usize,
    /// Counted from 1, in characters.
    pub column: usize,
    pub help: Option<String>,
    /// The source line, and below it a line that marks the place.
    pub excerpt: String,
}

impl fmt::Display for CompileError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            line,
            column,
            message,
            excerpt,
            help,
        } = self;
        write!(f, "line {line}, column {column}: {message}\n{excerpt}")?;
        help.iter().try_for_each(|help| write!(f, "\nhelp: {help}"))
    }
}

/// Which event was being processed.
#[derive(Clone, Debug, PartialEq)]
pub struct EventOrigin {
    pub input: String,
    /// The `position` that the event was pushed with.
    pub position: u64,
    /// None if it failed in the call that pushed it. Otherwise it had waited for the watermark, and this says in which
    /// part of the query it failed, for [`Run::skip`](crate::Run::skip).
    pub part: Option<u64>,
    /// The run's count of rows that cannot have come from this event, nor from its timestamp.
    pub rows_before: u64,
    /// Another `part` and `rows_before`, which take back only the event's own rows. Skipped in that way it still moves
    /// the watermark, so the rows that it released stand.
    pub as_waiting: Option<(u64, u64)>,
}

/// A failed CAST, an overflow or the like. The run is over: every later call gives the same error.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct RunError {
    pub message: String,
    pub line: usize,
    pub column: usize,
    /// The failing expression as the query spells it.
    pub expression: String,
    /// Absent when the row came from a closing window or an unmatched join.
    pub event: Option<Box<EventOrigin>>,
    /// The timestamp of the row that failed.
    pub timestamp: Option<Timestamp>,
}

impl fmt::Display for RunError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            message,
            expression,
            line,
            column,
            ..
        } = self;
        write!(
            f,
            "{message}, in {expression} (query line {line}, column {column})"
        )?;
        match (&self.event, self.timestamp) {
            (Some(event), _) => write!(f, ", for event {} of {}", event.position, event.input),
            (None, Some(timestamp)) => write!(f, ", for the row at {timestamp}"),
            (None, None) => Ok(()),
        }
    }
}

/// Why a run could not be started or restored.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum StartError {
    #[error("the {name} tolerance may be at most {days} days")]
    Tolerance { name: &'static str, days: u64 },
    #[error("the query joins {0} with no time bound, so it needs reference data of that name")]
    MissingReference(String),
    #[error("row {row} of reference data {name}: {reason}")]
    BadReference {
        name: String,
        row: usize,
        reason: String,
    },
    #[error("the saved state has format version {0}, which this release cannot read")]
    UnknownVersion(u8),
    #[error("the saved state is damaged")]
    Damaged,
    #[error("the saved state belongs to another query or time policy")]
    OtherQuery,
}
