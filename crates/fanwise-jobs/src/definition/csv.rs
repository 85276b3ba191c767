//! Reference data that a client sent as CSV, as the console does. The commands turn it into JSON themselves.

use fanwise_query::{Columns, ReadError, RecordReader};

use super::Source;
use crate::Problem;

impl Source {
    /// The same job, with JSON lines in each reference file that is named as CSV and does not hold JSON already.
    pub fn with_csv_as_json(mut self) -> Result<Self, Problem> {
        let is_csv = |name: &str, text: &str| {
            let (name, first) = (name.to_lowercase(), text.trim_start().chars().next());
            (name.ends_with(".csv") || name.ends_with(".tsv"))
                && first.is_some_and(|it| !"{[".contains(it))
        };
        if !self.files.iter().any(|(name, text)| is_csv(name, text)) {
            return Ok(self);
        }
        self.check_size_without(&[])?;
        let mut room = Self::BYTES_MAX;
        for name in self.attachments()?.references {
            let Some(text) = self.files.get(&name).filter(|it| is_csv(&name, it)) else {
                continue;
            };
            let columns = Columns {
                text: self.text_columns(&name).unwrap_or_default(),
                ..Columns::default()
            };
            let rows = rows(text, &columns, room).map_err(|it| it.in_file(&name))?;
            room -= rows.len();
            self.files.insert(name, rows);
        }
        Ok(self)
    }
}

fn rows(csv: &str, columns: &Columns, room: usize) -> Result<String, Problem> {
    let problem = |error: ReadError| match error {
        ReadError::BadLine { line, reason, .. } | ReadError::BadFile { line, reason, .. } => {
            Problem::at(line as usize, reason)
        }
        ReadError::Io { cause, .. } => Problem::new(cause),
    };
    let text = csv.trim_start_matches('\u{feff}').into();
    let mut reader = RecordReader::of_csv("", text, columns).map_err(problem)?;
    let mut rows = String::new();
    while let Some(record) = reader.read().map_err(problem)? {
        if !rows.is_empty() {
            rows.push('\n');
        }
        rows += &String::from_utf8_lossy(record.json);
        if rows.len() > room {
            return Err(Problem::new(format!(
                "as JSON, this reference data is over {} MiB; apply the job with `fanwise job apply`, which sends it in parts",
                Source::BYTES_MAX >> 20
            )));
        }
    }
    Ok(rows)
}
