//! Writes CSV: a header, commas, and quotes where a cell needs them.

use std::io::{self, Read, Write};

use fanwise_sql::Value;

use crate::{Columns, spool};

pub struct Writer<W: Write>(csv::Writer<W>);

impl<W: Write> Writer<W> {
    pub fn new(file: W) -> Self {
        Self(
            csv::WriterBuilder::new()
                .buffer_capacity(256)
                .from_writer(file),
        )
    }

    pub fn header(&mut self, columns: &Columns) -> io::Result<()> {
        let names = Vec::from_iter(columns.names().iter().cloned().map(Value::Text));
        self.row(&names)
    }

    /// Text stays text: a spreadsheet does not run it.
    pub fn row<'a>(&mut self, values: impl IntoIterator<Item = &'a Value>) -> io::Result<()> {
        for value in values {
            match value {
                Value::Null => self.0.write_field(""),
                Value::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => {
                    self.0.write_field(format!("'{text}"))
                }
                Value::Text(text) => self.0.write_field(text.as_bytes()),
                _ => self.0.write_field(value.to_string()),
            }?;
        }
        Ok(self.0.write_record(None::<&[u8]>)?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub(crate) fn write_file(columns: &Columns, spool: impl Read, file: impl Write) -> io::Result<()> {
    let (mut rows, mut writer) = (spool::Reader::new(spool), Writer::new(file));
    writer.header(columns)?;
    let mut values = vec![Value::Null; columns.names().len()];
    while let Some(cells) = rows.read()? {
        values.fill(Value::Null);
        cells
            .into_iter()
            .for_each(|(column, value)| values[column] = value);
        writer.row(&values)?;
    }
    writer.finish()
}
