//! Writes one output's rows to its file.

use super::Format;
use super::grid::Grid;
use anyhow::{Context, Result, anyhow};
use fanwise_formats::Schema;
use fanwise_sql::{Row, Text};
use flate2::Compression;
use flate2::write::GzEncoder;
use std::fs::File;
use std::io::{self, Seek, Write};

const FLUSH_BYTES: usize = 64 * 1024;

pub(super) enum Target<'a> {
    Stdout {
        stream: &'a mut dyn Write,
        is_terminal: bool,
    },
    File(File),
    Gzip(Box<GzEncoder<File>>),
}

impl Target<'_> {
    pub fn file(file: File, is_gzip: bool) -> Self {
        match is_gzip {
            true => Self::Gzip(GzEncoder::new(file, Compression::default()).into()),
            false => Self::File(file),
        }
    }

    fn stream(&mut self) -> &mut dyn Write {
        match self {
            Self::Stdout { stream, .. } => stream,
            Self::File(file) => file,
            Self::Gzip(encoder) => encoder,
        }
    }
}

enum Encoding {
    Jsonl,
    Grid(Grid),
    /// The last row can still change a column's type, so the rows wait in a temporary file until then.
    Parquet {
        schema: Schema,
        spool: File,
    },
}

pub(super) struct Writer<'a> {
    label: String,
    target: Target<'a>,
    encoding: Encoding,
    buffer: Vec<u8>,
}

impl<'a> Writer<'a> {
    /// `columns` are those that the query lists, if it does.
    pub fn new(
        label: String,
        target: Target<'a>,
        format: Format,
        columns: Option<&[Text]>,
    ) -> Result<Self> {
        let encoding = match format {
            Format::Jsonl => Encoding::Jsonl,
            Format::Csv | Format::Table => {
                Encoding::Grid(Grid::new(columns, format == Format::Table))
            }
            Format::Parquet => Encoding::Parquet {
                schema: Schema::new(columns.unwrap_or_default()),
                spool: tempfile::tempfile().context("cannot make a temporary file")?,
            },
        };
        Ok(Self {
            label,
            target,
            encoding,
            buffer: Vec::new(),
        })
    }

    #[inline]
    pub fn write(&mut self, row: Row) -> Result<()> {
        match &mut self.encoding {
            Encoding::Jsonl => {
                row.write_json(&mut self.buffer);
                self.buffer.push(b'\n');
            }
            Encoding::Grid(grid) => grid.write(row, &mut self.buffer)?,
            Encoding::Parquet { schema, .. } => schema
                .spool(row.columns(), &mut self.buffer)
                .map_err(|reason| anyhow!("cannot write to {}: {reason}", self.label))?,
        }
        if self.buffer.len() >= FLUSH_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.buffer.is_empty() {
            return Ok(());
        }
        let (written, place) = match (&mut self.encoding, &mut self.target) {
            (Encoding::Parquet { spool, .. }, _) => {
                (spool.write_all(&self.buffer), "a temporary file")
            }
            (
                _,
                Target::Stdout {
                    stream,
                    is_terminal,
                },
            ) => {
                if *is_terminal {
                    crate::progress::clear();
                }
                (
                    stream.write_all(&self.buffer).and_then(|()| stream.flush()),
                    &*self.label,
                )
            }
            (_, file) => (file.stream().write_all(&self.buffer), &*self.label),
        };
        self.buffer.clear();
        written.with_context(|| format!("cannot write to {place}"))
    }

    pub fn finish(&mut self) -> Result<()> {
        if let Encoding::Grid(grid) = &mut self.encoding {
            grid.release_sample(&mut self.buffer)?;
        }
        self.flush()?;
        self.end_file()
            .with_context(|| format!("cannot write to {}", self.label))
    }

    fn end_file(&mut self) -> io::Result<()> {
        if let Encoding::Parquet { schema, spool } = &mut self.encoding {
            let format = fanwise_formats::Format::Parquet;
            match &mut self.target {
                Target::File(file) => format.write_file(schema, spool, file)?,
                // The library needs a writer that can change threads, which a lock on standard output cannot.
                stream => {
                    let mut file = tempfile::tempfile()?;
                    format.write_file(schema, spool, &mut file)?;
                    file.rewind()?;
                    io::copy(&mut file, stream.stream())?;
                }
            }
        }
        match &mut self.target {
            Target::Gzip(encoder) => encoder.try_finish(),
            plain => plain.stream().flush(),
        }
    }
}
