//! The rows that wait for their files. Pure.

use std::collections::BTreeMap;
use std::io::{self, Cursor};

use bytes::Bytes;
use fanwise_formats::{Format, Schema};
use fanwise_sql::Value;

use super::layout::Hour;
use crate::Row;

/// A commit is due at either.
const BYTES_MAX: usize = 64 << 20;
const HOURS_MAX: usize = 32;

#[derive(Clone)]
pub(super) struct Held {
    /// The number of the first row.
    pub first: u64,
    rows: usize,
    format: Format,
    /// It goes on from the last commit's, so that a column keeps its place and its type from file to file.
    schema: Schema,
    spools: BTreeMap<Hour, Vec<u8>>,
    spooled_bytes: usize,
}

/// What one commit adds: the rows from `first` to before `end`.
pub(super) struct Files {
    pub first: u64,
    pub end: u64,
    pub format: Format,
    pub schema: Schema,
    pub contents: Vec<(Hour, Bytes)>,
}

impl Held {
    pub fn new(first: u64, format: Format, schema: Schema) -> Self {
        Self {
            first,
            rows: 0,
            format,
            schema,
            spools: BTreeMap::new(),
            spooled_bytes: 0,
        }
    }

    pub fn end(&self) -> u64 {
        self.first + self.rows as u64
    }

    /// Roughly the size of the files. A CSV line has a comma for each column, also for those that its row lacks.
    pub fn bytes(&self) -> usize {
        self.spooled_bytes + self.rows * self.schema.columns().names().len()
    }

    /// The most that it takes, which is during its commit.
    pub fn memory(&self) -> usize {
        self.spools.values().map(Vec::capacity).sum::<usize>() + self.bytes()
    }

    /// Takes rows until it is full or one does not fit, which is an error only for the first. Gives how many it took.
    pub fn add(&mut self, rows: &[Row]) -> Result<usize, String> {
        for (taken, row) in rows.iter().enumerate() {
            let hour = Hour::of(row.timestamp);
            let is_crowded = self.spools.len() == HOURS_MAX && !self.spools.contains_key(&hour);
            if is_crowded || self.bytes() >= BYTES_MAX {
                return Ok(taken);
            }
            match self.add_row(hour, row) {
                Ok(()) => self.rows += 1,
                Err(reason) if taken == 0 => return Err(reason),
                Err(_) => return Ok(taken),
            }
        }
        Ok(rows.len())
    }

    fn add_row(&mut self, hour: Hour, row: &Row) -> Result<(), String> {
        let Value::Record(columns) = &row.columns else {
            return Err("the row is not a record".into());
        };
        let spool = self.spools.entry(hour).or_default();
        let before = spool.len();
        self.format.spool(columns, &mut self.schema, spool)?;
        self.spooled_bytes += spool.len() - before;
        Ok(())
    }

    pub fn encode(&self) -> io::Result<Files> {
        let (mut schema, mut contents) = (self.schema.clone(), Vec::new());
        for (hour, spool) in self.spools.iter().filter(|(_, it)| !it.is_empty()) {
            let mut file = Vec::with_capacity(spool.len());
            self.format
                .write_file(&mut schema, Cursor::new(spool), &mut file)?;
            contents.push((*hour, file.into()));
        }
        Ok(Files {
            first: self.first,
            end: self.end(),
            format: self.format,
            schema,
            contents,
        })
    }
}
