//! Writes jobs' files: a new one for a tried query, an old one with another query, and one to save to a folder.

use std::fmt::Write;

use fanwise_sql::{Plan, compile};
use serde::{Deserialize, Serialize};
use toml::{Spanned, Value};

use super::file::check_job_name;
use super::section::header;
use super::{Source, explain};
use crate::Problem;

/// A job's `[time]` section.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tolerances {
    pub late: String,
    pub out_of_order: String,
}

/// As an input's section names it: `topic`, `queue` or `oci_queue`, and a name or id.
pub type InputSetting = (&'static str, String);

impl Source {
    /// A job that runs `query`. `find` says what an input's name stands for.
    ///
    /// It writes each output to a table in SQLite or, on a server that keeps no files, to a queue.
    pub fn draft<E: From<Problem>>(
        name: &str,
        query: &str,
        time: Option<Tolerances>,
        keeps_files: bool,
        find: impl Fn(&str) -> Result<InputSetting, E>,
    ) -> Result<Self, E> {
        check_job_name(name).map_err(Problem::new)?;
        let plan: Plan = compile(query).map_err(|it| Problem::at(it.line, explain(&it)))?;
        let mut toml = format!("name = {}\nquery = {}\n", Value::from(name), literal(query));
        let mut section = |header: &str, keys: &[(&str, &str)]| {
            write!(toml, "\n{header}\n").ok();
            for (key, value) in keys {
                writeln!(toml, "{key} = {}", Value::from(*value)).ok();
            }
        };
        if let Some(time) = time.filter(|_| plan.uses_timestamp_by()) {
            let keys = [("late", &*time.late), ("out_of_order", &*time.out_of_order)];
            section("[time]", &keys);
        }
        for input in plan.inputs() {
            let (key, stream) = find(&input.name)?;
            section(&header("inputs", &input.name), &[(key, &stream)]);
        }
        let path = format!("{name}.db");
        for output in plan.outputs() {
            let queue = format!("{name}-{}", output.name);
            let keys: &[(&str, &str)] = match keeps_files {
                true => &[("kind", "sqlite"), ("path", &path), ("table", &output.name)],
                false => &[("kind", "queue"), ("queue", &queue)],
            };
            section(&header("outputs", &output.name), keys);
        }
        Ok(Self {
            toml,
            ..Self::default()
        })
    }

    /// The same job with another query. Its comments and layout stay.
    pub fn with_query(mut self, query: &str) -> Result<Self, Problem> {
        #[derive(Deserialize)]
        struct Inline {
            query: Spanned<String>,
        }
        match self.attachments()?.query {
            Some(file) => drop(self.files.insert(file, format!("{}\n", query.trim_end()))),
            None => {
                self.toml = self.toml.trim_start_matches('\u{feff}').into();
                let old = toml::from_str::<Inline>(&self.toml);
                let old = old.map_err(|it| Problem::new(it.message()))?;
                self.toml.replace_range(old.query.span(), &literal(query));
            }
        }
        Ok(self)
    }

    /// The same job with files that can be saved side by side and applied again.
    ///
    /// Their names lose any folder. Reference data is stored as JSON Lines whatever it came as, so its name says that.
    pub fn for_one_folder(mut self) -> Result<Self, Problem> {
        let references = self.attachments()?.references;
        let is_plain = |it: char| it.is_alphanumeric() || "._-".contains(it);
        for (old, text) in std::mem::take(&mut self.files) {
            let flat = old.replace(|it| !is_plain(it), "_");
            let mut new = flat.trim_start_matches(['.', '_']).to_owned();
            if references.contains(&old) && !new.ends_with(".json") && !new.ends_with(".jsonl") {
                new += ".jsonl";
            }
            while new.is_empty() || self.files.contains_key(&new) {
                new.insert(0, '_');
            }
            for quoted in [format!("{old:?}"), format!("'{old}'")] {
                self.toml = self.toml.replace(&quoted, &format!("\"{new}\""));
            }
            self.files.insert(new, text);
        }
        Ok(self)
    }
}

/// A TOML string of several lines, so that a fault's line is one of the file's.
fn literal(query: &str) -> String {
    Value::from(format!("{}\n", query.replace("\r\n", "\n").trim_end())).to_string()
}
