//! Reads a file of JSON Lines, JSON arrays, CSV or Parquet as a stream of JSON objects.

mod buffer;
mod cell;
mod dialect;
mod json;
mod row;
mod source;
mod table;

pub use cell::Decimal;

use fanwise_formats::ParquetReader;
use fanwise_sql::{Cells, References, Selection, Text, limits::QUERY_BYTES};
use source::{Opened, Source};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::path::Path;

/// The most bytes in one event.
const RECORD_BYTES: usize = 16 * 1024 * 1024;

/// What is known of a CSV file's columns before it is read.
#[derive(Default)]
pub struct Columns {
    pub decimal: Option<Decimal>,
    /// Those declared as strings, where `1.10` must not become `1.1`.
    pub text: Vec<Text>,
    /// With this, a row comes as [`Record::cells`] instead of JSON, and its other columns are null.
    pub selection: Option<Selection>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {file}: {cause}")]
    Io { file: String, cause: io::Error },
    /// Reading can go on with the next line.
    #[error("{file}, line {line}: {reason}")]
    BadLine {
        file: String,
        line: u64,
        reason: String,
    },
    /// Nothing after this can be trusted.
    #[error("{file}, line {line}: {reason}")]
    BadFile {
        file: String,
        line: u64,
        reason: String,
    },
}

/// A [`ReadError`] that does not yet know its file.
enum FormatError {
    Io(io::Error),
    Line(u64, String),
    File(u64, String),
}

impl From<io::Error> for FormatError {
    fn from(error: io::Error) -> Self {
        FormatError::Io(error)
    }
}

impl FormatError {
    fn in_file(self, file: &str) -> ReadError {
        let file = file.to_owned();
        match self {
            FormatError::Io(cause) => ReadError::Io { file, cause },
            FormatError::Line(line, reason) => ReadError::BadLine { file, line, reason },
            FormatError::File(line, reason) => ReadError::BadFile { file, line, reason },
        }
    }
}

fn too_long() -> String {
    format!("the event is longer than {} MiB", RECORD_BYTES >> 20)
}

pub struct Record<'a> {
    /// Where it starts, from 1.
    pub line: u64,
    /// Its place among the file's records, from 1.
    pub number: u64,
    /// Not yet checked.
    pub json: &'a [u8],
    /// In place of the JSON: see [`Columns::selection`].
    pub cells: Option<&'a Cells>,
}

pub struct RecordReader {
    label: String,
    format: Format,
    is_pipe: bool,
    compressed: Option<File>,
    records: u64,
    /// Where the last record starts.
    line: u64,
}

enum Format {
    Json(json::JsonReader),
    Csv(Box<table::CsvReader>),
    /// With the file's size. Its rows count as lines.
    Parquet(Box<ParquetReader>, u64),
}

pub(crate) fn label(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// The extension that names a file's format, in lower case, and whether `.gz` follows it.
pub(crate) fn extensions(path: &Path) -> (String, bool) {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let plain = name.strip_suffix(".gz");
    let extension = plain.unwrap_or(&name).rsplit_once('.').map(|it| it.1);
    (extension.unwrap_or_default().into(), plain.is_some())
}

/// A query's text, cut a little after the limit that the compiler then reports.
pub(crate) fn read_text(path: &Path) -> Result<String, ReadError> {
    let mut text = String::new();
    let read = Opened::new(path).and_then(|source| {
        source
            .text()
            .take(2 * QUERY_BYTES as u64)
            .read_to_string(&mut text)
    });
    read.map(|_| text)
        .map_err(|cause| FormatError::Io(cause).in_file(&label(path)))
}

/// All of a file's rows, each a checked JSON object, for [`References::insert`].
pub fn read_reference(path: &Path, columns: &Columns) -> Result<Vec<String>, ReadError> {
    let mut reader = RecordReader::open(path, columns)?;
    let mut rows = Vec::new();
    while let Some(Record { line, json, .. }) = reader.read()? {
        References::check_row(json)
            .map_err(|reason| FormatError::Line(line, reason).in_file(&label(path)))?;
        rows.push(String::from_utf8_lossy(json).into_owned());
    }
    Ok(rows)
}

impl RecordReader {
    /// The path `-` is standard input. The extension gives the format or, if it is unknown, the first bytes do.
    pub fn open(path: &Path, columns: &Columns) -> Result<Self, ReadError> {
        let label = label(path);
        let open = || {
            let opened = Opened::new(path)?;
            Ok((opened.compressed()?, Format::open(opened, path, columns)?))
        };
        let (compressed, format) = open().map_err(|it: FormatError| it.in_file(&label))?;
        Ok(RecordReader {
            label,
            format,
            is_pipe: !path.is_file(),
            compressed,
            records: 0,
            line: 0,
        })
    }

    /// Reads CSV that is already in memory. `label` is what errors call it.
    pub fn of_csv(label: &str, text: String, columns: &Columns) -> Result<Self, ReadError> {
        let reader = table::CsvReader::new(Box::new(Cursor::new(text)), columns);
        let reader = reader.map_err(|it| it.in_file(label))?;
        Ok(RecordReader {
            label: label.into(),
            format: Format::Csv(Box::new(reader)),
            is_pipe: false,
            compressed: None,
            records: 0,
            line: 0,
        })
    }

    pub fn read(&mut self) -> Result<Option<Record<'_>>, ReadError> {
        Ok(self.advance().map_err(|it| *it)?.then(|| self.record()))
    }

    /// Moves to the next record; false at the end of the file. The error is boxed so that the result fits in registers.
    pub(crate) fn advance(&mut self) -> Result<bool, Box<ReadError>> {
        self.records += 1;
        let in_file = |trouble: FormatError| Box::new(trouble.in_file(&self.label));
        let line = match &mut self.format {
            Format::Json(reader) => reader.read().map_err(in_file)?,
            Format::Csv(reader) => reader.read().map_err(in_file)?,
            Format::Parquet(reader, _) => (reader.read())
                .map_err(|reason| in_file(FormatError::File(self.records, reason)))?
                .map(|_| self.records),
        };
        self.line = line.unwrap_or(0);
        Ok(line.is_some())
    }

    /// The record that [`RecordReader::advance`] moved to.
    #[inline(always)]
    pub(crate) fn record(&self) -> Record<'_> {
        let (json, cells) = match &self.format {
            Format::Json(reader) => (reader.event(), None),
            Format::Csv(reader) => reader.event(),
            Format::Parquet(reader, _) => (reader.row(), None),
        };
        Record {
            line: self.line,
            number: self.records,
            json,
            cells,
        }
    }

    /// Whether the next read might wait for a writer at the other end.
    #[inline]
    pub fn may_wait(&self) -> bool {
        self.is_pipe && !matches!(&self.format, Format::Json(reader) if reader.has_line())
    }

    /// Of the file as it is stored.
    pub fn bytes_read(&self) -> u64 {
        if let Some(mut file) = self.compressed.as_ref() {
            return file.stream_position().unwrap_or(0);
        }
        match &self.format {
            Format::Json(reader) => reader.buffer.bytes_read,
            Format::Csv(reader) => reader.buffer.bytes_read,
            Format::Parquet(reader, size) => {
                (*size as f64 * (self.records as f64 / reader.rows().max(1) as f64).min(1.0)) as u64
            }
        }
    }
}

impl Format {
    fn open(opened: Opened, path: &Path, columns: &Columns) -> Result<Format, FormatError> {
        let (extension, _) = extensions(path);
        let is_csv = matches!(&*extension, "csv" | "tsv");
        if extension == "parquet" || opened.starts_as_parquet && !is_csv {
            let file = opened.seekable()?;
            let size = file.metadata()?.len();
            let reader = ParquetReader::new(file).map_err(io::Error::other)?;
            return Ok(Format::Parquet(reader.into(), size));
        }
        let mut source = BufReader::new(opened.text());
        let mut blank = Vec::new();
        while blank.len() < RECORD_BYTES
            && let Some(&byte) = source
                .fill_buf()?
                .first()
                .filter(|byte| byte.is_ascii_whitespace())
        {
            blank.push(byte);
            source.consume(1);
        }
        let is_json = matches!(&*extension, "json" | "jsonl" | "ndjson")
            || !is_csv && matches!(source.fill_buf()?.first(), None | Some(b'{' | b'['));
        let source = Box::new(Cursor::new(blank).chain(source));
        Ok(match is_json {
            true => Format::Json(json::JsonReader::new(source)),
            false => Format::Csv(Box::new(table::CsvReader::new(source, columns)?)),
        })
    }
}
