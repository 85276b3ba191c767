//! Reads CSV rows as events.

use super::buffer::Buffer;
use super::cell::{CellError, Numbers, read_cell, write_cell};
use super::dialect;
use super::row::{End, Row};
use super::{Columns, FormatError, RECORD_BYTES, Selection, Source, too_long};
use fanwise_sql::{Cells, Text, same_name, write_json_string};
use std::collections::HashSet;
use std::io::{BufRead, BufReader, Cursor, Read};

const SAMPLE_LINES: usize = 100;

pub(super) struct CsvReader {
    pub buffer: Buffer,
    /// The line that the unread bytes start on.
    line: u64,
    after_carriage_return: bool,
    separator: u8,
    numbers: Numbers,
    header: Vec<Vec<u8>>,
    /// The cells up to the last that the header names.
    width: usize,
    /// The columns to read.
    columns: Vec<Column>,
    /// It lies in the bytes that were consumed last.
    row: Row,
    /// The event, unless it is wanted as JSON.
    cells: Option<Cells>,
    json: Vec<u8>,
}

struct Column {
    in_row: usize,
    /// Its place among the columns that have a name.
    in_event: usize,
    name: Text,
    /// Whether its cells stay as they are written.
    is_text: bool,
}

fn at_line(error: CellError, line: u64) -> FormatError {
    match error {
        CellError::NotUtf8 => {
            FormatError::Line(line, "the text is not UTF-8; save the file as UTF-8".into())
        }
        CellError::Ambiguous(reason) => FormatError::File(line, reason),
    }
}

impl CsvReader {
    pub fn new(source: Source, columns: &Columns) -> Result<Self, FormatError> {
        let (mut source, mut sample) = (BufReader::new(source), Vec::new());
        for _ in 0..SAMPLE_LINES {
            source
                .by_ref()
                .take((RECORD_BYTES - sample.len()) as u64)
                .read_until(b'\n', &mut sample)?;
        }
        // A file with bare CRs is one long line to `read_until`.
        let lines = sample
            .split_inclusive(|byte| *byte == b'\r')
            .take(SAMPLE_LINES)
            .map(<[u8]>::len)
            .sum();
        let dialect = dialect::detect(&sample[..lines], columns.decimal);
        let mut reader = CsvReader {
            buffer: Buffer::new(Box::new(Cursor::new(sample).chain(source))),
            line: 1,
            after_carriage_return: false,
            separator: dialect.separator,
            numbers: dialect.numbers,
            header: Vec::new(),
            width: 0,
            columns: Vec::new(),
            row: Row::default(),
            cells: None,
            json: Vec::new(),
        };
        for _ in 0..dialect.title_rows {
            reader.next_row()?;
        }
        if let Some(line) = reader.next_row()? {
            reader.take_header(line, columns)?;
        }
        Ok(reader)
    }

    /// Moves to the next row that is not empty, and gives its line.
    #[inline]
    fn next_row(&mut self) -> Result<Option<u64>, FormatError> {
        loop {
            match self.buffer.unread().first().copied() {
                Some(byte @ (b'\r' | b'\n')) => {
                    self.line += u64::from(byte == b'\r' || !self.after_carriage_return);
                    self.after_carriage_return = byte == b'\r';
                    self.buffer.consume(1);
                }
                Some(_) => {
                    let line = self.line;
                    self.split_row()?;
                    let bytes = self.buffer.consumed(self.row.length);
                    if !self.row.is_blank(bytes) {
                        return Ok(Some(line));
                    }
                }
                None if self.buffer.fill()? => {}
                None => return Ok(None),
            }
        }
    }

    #[inline]
    fn split_row(&mut self) -> Result<(), FormatError> {
        loop {
            let end = self.row.split(self.buffer.unread(), self.separator);
            let fault = match end {
                End::Line => break,
                _ if self.row.length > RECORD_BYTES => {
                    format!("{}; is a quote left open?", too_long())
                }
                _ if self.fill_further()? => continue,
                End::Bytes => break,
                End::OpenQuote => "a quote is opened and never closed".into(),
            };
            return Err(FormatError::File(self.line, fault));
        }
        if self.row.has_runaway_quote(self.buffer.unread()) {
            let last = self.line + self.row.line_ends;
            let fault = format!("a quote is left open, and its row runs on to line {last}");
            return Err(FormatError::File(self.line, fault));
        }
        self.buffer.consume(self.row.length);
        self.line += self.row.line_ends;
        self.after_carriage_return = false;
        Ok(())
    }

    /// Reads until the row may have ended, so that a long one from a pipe is not split again for each small read.
    fn fill_further(&mut self) -> Result<bool, FormatError> {
        let mut seen = self.row.length;
        while seen <= RECORD_BYTES && self.buffer.fill()? {
            let new = &self.buffer.unread()[seen..];
            seen += new.len();
            if memchr::memchr2(b'\n', b'\r', new).is_some() {
                break;
            }
        }
        Ok(seen > self.row.length)
    }

    fn take_header(&mut self, line: u64, columns: &Columns) -> Result<(), FormatError> {
        let bytes = self.buffer.consumed(self.row.length);
        self.header = self.row.cells(bytes).map(Vec::from).collect();
        let (mut seen, mut names) = (HashSet::new(), Vec::new());
        for (in_row, cell) in self.header.iter().enumerate() {
            let name = str::from_utf8(cell).map_err(|_| at_line(CellError::NotUtf8, line))?;
            if dialect::is_data(name)
                || name.contains(|c: char| c.is_control() && !c.is_whitespace())
            {
                let shown: String = name.chars().take(40).collect();
                return Err(FormatError::File(
                    line,
                    format!("expected a CSV header row with the columns' names, found {shown:?}"),
                ));
            }
            if name.is_empty() {
                continue;
            }
            if !seen.insert(name.to_lowercase()) {
                return Err(FormatError::File(
                    line,
                    format!("two columns are named {name:?}"),
                ));
            }
            let is_among = |names: &[Text]| names.iter().any(|it| same_name(it, name));
            if !matches!(&columns.selection, Some(Selection::Only(wanted)) if !is_among(wanted)) {
                self.columns.push(Column {
                    in_row,
                    in_event: names.len(),
                    name: name.into(),
                    is_text: is_among(&columns.text),
                });
            }
            names.push(name.into());
            self.width = in_row + 1;
        }
        let cells = columns.selection.is_some().then(|| Cells::new(names));
        self.cells = (cells.transpose()).map_err(|reason| FormatError::File(line, reason))?;
        Ok(())
    }

    /// Gives the next row's line. The event is then in [`CsvReader::event`].
    #[inline(never)]
    pub fn read(&mut self) -> Result<Option<u64>, FormatError> {
        let line = loop {
            match self.next_row()? {
                None => return Ok(None),
                // Files that were joined end to end repeat the header.
                Some(_) if self.is_at_header() => {}
                Some(line) => break line,
            }
        };
        let (row, width) = (&self.row, self.width);
        let bytes = self.buffer.consumed(row.length);
        if row.len() < width || (width..row.len()).any(|at| !row.cell(bytes, at).is_empty()) {
            return Err(FormatError::Line(
                line,
                format!(
                    "the row has {} cells, but the header names {width}",
                    row.len()
                ),
            ));
        }
        self.json.clear();
        for column in &self.columns {
            let cell = row.cell(bytes, column.in_row);
            let numbers = (!column.is_text).then_some(self.numbers);
            match &mut self.cells {
                Some(cells) => {
                    let value = &mut cells.values_mut()[column.in_event];
                    read_cell(&cell, numbers, value)
                }
                None => {
                    self.json
                        .push(if column.in_event == 0 { b'{' } else { b',' });
                    write_json_string(&column.name, &mut self.json);
                    self.json.push(b':');
                    write_cell(&cell, numbers, &mut self.json)
                }
            }
            .map_err(|error| at_line(error, line))?;
        }
        if self.cells.is_none() {
            self.json.push(b'}');
        }
        Ok(Some(line))
    }

    #[inline]
    fn is_at_header(&self) -> bool {
        let bytes = self.buffer.consumed(self.row.length);
        let is_name = |column: usize| *self.row.cell(bytes, column) == *self.header[column];
        self.header.len() > 1
            && self.header.len() == self.row.len()
            && (0..self.row.len()).all(is_name)
    }

    /// The last row, as JSON or else as cells.
    #[inline]
    pub fn event(&self) -> (&[u8], Option<&Cells>) {
        (&self.json, self.cells.as_ref())
    }
}
