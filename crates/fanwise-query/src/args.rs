//! The command line, and how its files pair with the query's names.

use crate::read::Decimal;
use crate::write::Format;
use anyhow::{Result, bail};
use clap::ValueEnum;
use fanwise_sql::{Fault, OnLate, TimePolicy, parse_duration, same_name};
use std::{convert::Infallible, path::PathBuf, str::FromStr, time::Duration};

#[derive(clap::Args, Debug)]
pub struct QueryArgs {
    /// The file with the query
    #[arg(value_name = "FILE.sql")]
    pub(crate) query: PathBuf,
    /// Events for an input: JSON Lines, a JSON array, CSV or Parquet, perhaps in gzip; - is standard input. Repeat it to read files in turn
    #[arg(short, long, value_name = "NAME=FILE")]
    pub(crate) input: Vec<Binding>,
    /// A table for a join with no time bound
    #[arg(short, long, value_name = "NAME=FILE")]
    pub(crate) reference: Vec<Binding>,
    /// A JavaScript function or aggregate, which the query calls as UDF.NAME or UDA.NAME
    #[arg(long, value_name = "NAME=FILE")]
    pub(crate) function: Vec<Binding>,
    /// A file for an output. One output may be left to standard output
    #[arg(short, long, value_name = "NAME=FILE")]
    pub(crate) output: Vec<Binding>,
    /// How rows are written [default: by the file's extension, else jsonl]
    #[arg(long)]
    pub(crate) format: Option<Format>,
    /// How long before its arrival an event's time may be, such as 5s
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    late: Option<Duration>,
    /// How long before an earlier event's time an event's may be
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    out_of_order: Option<Duration>,
    /// What happens to an event beyond either tolerance
    #[arg(long, value_name = "ACTION")]
    on_late: Option<Action>,
    /// Count and skip lines that cannot be used, instead of stopping
    #[arg(long)]
    pub(crate) skip_bad_lines: bool,
    /// The decimal mark of numbers in CSV [default: what the file's first rows show]
    #[arg(long, value_name = "MARK")]
    pub(crate) decimal: Option<Decimal>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Action {
    /// Move its timestamp up to the tolerance
    Adjust,
    /// Leave it out, and count it
    Drop,
}

/// `NAME=FILE`, or just `FILE`.
#[derive(Clone, Debug)]
pub struct Binding {
    pub(crate) name: Option<String>,
    pub(crate) path: PathBuf,
}

impl FromStr for Binding {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(match text.split_once('=') {
            Some((name, path)) => Binding {
                name: Some(name.into()),
                path: path.into(),
            },
            None => Binding {
                name: None,
                path: text.into(),
            },
        })
    }
}

/// The files given for each of `names`. The name may be left out where the query has only one.
pub fn assign(option: &str, bindings: &[Binding], names: &[&str]) -> Result<Vec<Vec<PathBuf>>> {
    let mut files = vec![Vec::new(); names.len()];
    let known = if names.is_empty() {
        "none".into()
    } else {
        names.join(", ")
    };
    for Binding { name, path } in bindings {
        let index = match name {
            Some(name) => names.iter().position(|known| same_name(known, name)),
            None => (names.len() == 1).then_some(0),
        };
        match (index, name) {
            (Some(index), _) => files[index].push(path.clone()),
            (None, Some(name)) => bail!("the query has no {option} named {name}; it has {known}"),
            (None, None) => bail!(
                "write --{option} NAME={}; the query's names are {known}",
                path.display()
            ),
        }
    }
    Ok(files)
}

impl QueryArgs {
    fn states_policy(&self) -> bool {
        self.late.is_some() || self.out_of_order.is_some() || self.on_late.is_some()
    }

    pub(crate) fn policy(&self) -> TimePolicy {
        let azure = TimePolicy::default();
        // With no policy the first fault stops the run, and that event must give no row.
        let drops = self.on_late == Some(Action::Drop) || !self.states_policy();
        TimePolicy {
            late: self.late.unwrap_or(azure.late),
            out_of_order: self.out_of_order.unwrap_or(azure.out_of_order),
            on_late: if drops { OnLate::Drop } else { OnLate::Adjust },
        }
    }

    /// What the user must say before an event with this fault may be moved or dropped; none if they have said it.
    pub(crate) fn missing_consent(&self, fault: &Fault) -> Option<String> {
        let tolerance = |option: &str, by: &Duration| {
            let seconds = by.as_secs() + u64::from(by.subsec_nanos() > 0);
            format!(
                "give --{option} {seconds}s or more to keep its time, or --on-late adjust or --on-late drop"
            )
        };
        match fault {
            Fault::Malformed(_) if !self.skip_bad_lines => Some("give --skip-bad-lines to skip such lines".into()),
            Fault::Early(_) if !self.states_policy() => {
                Some("an event more than 5 minutes early is always dropped; give --on-late adjust or --on-late drop to go on".into())
            }
            Fault::Late(by) if self.late.is_none() && self.on_late.is_none() => Some(tolerance("late", by)),
            Fault::OutOfOrder(by) if self.out_of_order.is_none() && self.on_late.is_none() => Some(tolerance("out-of-order", by)),
            _ => None,
        }
    }
}
