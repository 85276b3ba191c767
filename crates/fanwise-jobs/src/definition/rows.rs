//! Reference rows as text. They are sent and stored in *parts*, each of whole lines that hold one row each.

use serde_json::value::RawValue;
use xxhash_rust::xxh3::Xxh3;

use super::Source;
use crate::Problem;

/// The most that a part holds, and so a row.
pub(crate) const PART_BYTES: usize = 1 << 20;

/// The rows of JSON lines, or of one JSON array.
pub(crate) fn rows_of(text: &str) -> Result<Vec<&str>, Problem> {
    let rows: Result<Vec<&RawValue>, _> = match text.trim_start().starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::Deserializer::from_str(text)
            .into_iter()
            .collect(),
    };
    let rows = rows.map_err(|error| {
        Problem::at(
            error.line(),
            format!("reference data must be JSON: {error}"),
        )
    })?;
    Ok(rows.into_iter().map(RawValue::get).collect())
}

/// JSON has line breaks only where a space means the same.
fn push_line(row: &str, lines: &mut String) {
    match row.contains(['\n', '\r']) {
        true => lines.push_str(&row.replace(['\n', '\r'], " ")),
        false => lines.push_str(row),
    }
    lines.push('\n');
}

/// Tells one table from another, however it is divided into parts.
#[derive(Default)]
pub(crate) struct Digest(Xxh3);

impl Digest {
    pub fn of<'a>(rows: impl IntoIterator<Item = &'a str>) -> String {
        let (mut digest, mut line) = (Self::default(), String::new());
        for row in rows {
            line.clear();
            push_line(row, &mut line);
            digest.add(&line);
        }
        digest.finish()
    }

    pub fn add(&mut self, part: &str) {
        self.0.update(part.as_bytes());
    }

    pub fn finish(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }

    pub fn is_valid(text: &str) -> bool {
        text.len() == 32 && text.bytes().all(|it| it.is_ascii_hexdigit())
    }
}

/// A whole table.
#[derive(Default)]
pub(crate) struct Parts {
    pub parts: Vec<String>,
    pub rows: u64,
    pub bytes: usize,
}

impl Parts {
    pub fn push(&mut self, row: &str) -> Result<(), String> {
        (self.rows, self.bytes) = (self.rows + 1, self.bytes + row.len() + 1);
        if row.len() >= PART_BYTES {
            return Err(format!(
                "row {} has more than {} MiB",
                self.rows,
                PART_BYTES >> 20
            ));
        } else if self.bytes > Source::TABLE_BYTES_MAX {
            return Err(Source::table_is_too_large());
        }
        match self.parts.last_mut() {
            Some(last) if last.len() + row.len() < PART_BYTES => push_line(row, last),
            last => {
                last.into_iter().for_each(String::shrink_to_fit);
                push_line(row, self.parts.push_mut(String::new()));
            }
        }
        Ok(())
    }

    pub fn digest(&self) -> String {
        let mut digest = Digest::default();
        self.parts.iter().for_each(|it| digest.add(it));
        digest.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_hold_whole_rows_and_have_the_digest_of_their_file() {
        let row = format!("{{\r\n  \"v\": \"{}\"\n}}", "x".repeat(300_000));
        let text = format!("[{}]", [&*row; 7].join(",\n"));
        let (rows, mut parts) = (rows_of(&text).unwrap(), Parts::default());
        rows.iter().for_each(|it| parts.push(it).unwrap());
        assert_eq!(
            Vec::from_iter(parts.parts.iter().map(|it| it.lines().count())),
            [3, 3, 1]
        );
        assert_eq!(parts.digest(), Digest::of(rows));
        assert_eq!(
            parts.push(&"x".repeat(PART_BYTES)),
            Err("row 8 has more than 1 MiB".into())
        );
    }
}
