//! Rows under a header, as they come: CSV or a table.

use anyhow::{Result, bail};
use fanwise_formats::{Columns, csv};
use fanwise_sql::{Record, Row, Text, Value};
use std::io::Write;

/// Rows held back to find a table's widths, or the columns under `*`.
const SAMPLE_ROWS: usize = 1_000;
/// A longer cell overflows its column instead of widening it.
const WIDEST_COLUMN: usize = 60;

pub(super) struct Grid {
    columns: Columns,
    /// Each column's width in a table. None for CSV.
    widths: Option<Vec<usize>>,
    /// None once the header is written.
    sample: Option<Vec<Record>>,
    sample_rows: usize,
}

impl Grid {
    /// `names` are the columns, if the query lists them.
    pub fn new(names: Option<&[Text]>, is_table: bool) -> Self {
        let listed = names.unwrap_or_default();
        Self {
            columns: Columns::new(listed),
            widths: is_table.then(|| vec![0; listed.len()]),
            sample: Some(Vec::new()),
            sample_rows: if is_table || names.is_none() {
                SAMPLE_ROWS
            } else {
                1
            },
        }
    }

    pub fn write(&mut self, row: Row, out: &mut Vec<u8>) -> Result<()> {
        let Some(sample) = &mut self.sample else {
            return self.write_row(row.columns(), out);
        };
        sample.push(row.to_record());
        if sample.len() == self.sample_rows {
            self.release_sample(out)
        } else {
            Ok(())
        }
    }

    pub fn release_sample(&mut self, out: &mut Vec<u8>) -> Result<()> {
        let Some(sample) = self.sample.take() else {
            return Ok(());
        };
        for (index, (name, value)) in sample.iter().flat_map(|record| record.fields().enumerate()) {
            let column = self.columns.find_or_add(name, index);
            if let Some(widths) = &mut self.widths {
                // Rows that lack a column show a null.
                widths.resize(self.columns.names().len(), "null".len());
                let width = printable(value).chars().count().min(WIDEST_COLUMN);
                widths[column] = widths[column].max(width);
            }
        }
        let names = self.columns.names();
        match &mut self.widths {
            _ if names.is_empty() => {}
            None => csv::Writer::new(&mut *out).header(&self.columns)?,
            Some(widths) => {
                for (width, name) in widths.iter_mut().zip(names) {
                    *width = name.chars().count().max(*width);
                }
                write_padded(
                    names.iter().map(|it| printable(&it.as_str().into())),
                    widths,
                    out,
                )?;
                write_padded(widths.iter().map(|it| "-".repeat(*it)), widths, out)?;
            }
        }
        sample
            .iter()
            .try_for_each(|record| self.write_row(record.fields(), out))
    }

    fn write_row<'v>(
        &self,
        fields: impl Iterator<Item = (&'v str, &'v Value)>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let mut values = vec![&Value::Null; self.columns.names().len()];
        for (index, (name, value)) in fields.enumerate() {
            let Some(column) = self.columns.find(name, index) else {
                bail!(
                    "the column {name:?} first appears after {SAMPLE_ROWS} rows, so the header lacks it\nhelp: list the columns in SELECT, or write JSON Lines"
                );
            };
            values[column] = value;
        }
        match &self.widths {
            None => Ok(csv::Writer::new(out).row(values)?),
            Some(widths) => write_padded(values.into_iter().map(printable), widths, out),
        }
    }
}

/// Text stays text: a terminal does not obey it.
fn printable(value: &Value) -> String {
    let escape = |c: char| match c.is_control() {
        true => c.escape_default().collect(),
        false => c.to_string(),
    };
    value.to_string().chars().map(escape).collect()
}

fn write_padded(
    cells: impl Iterator<Item = String>,
    widths: &[usize],
    out: &mut Vec<u8>,
) -> Result<()> {
    let pad = |(cell, width): (String, &usize)| {
        let blanks = " ".repeat(width.saturating_sub(cell.chars().count()));
        cell + &blanks
    };
    let padded = Vec::from_iter(cells.zip(widths).map(pad));
    Ok(writeln!(out, "{}", padded.join("  ").trim_end())?)
}
