//! Reads a Parquet file's rows as JSON objects.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, FileReader, SerializedFileReader};

use super::leaf::Leaf;
use super::nesting::Node;

const BATCH_ROWS: u64 = 256;

thread_local! {
    static IS_DECODING: Cell<bool> = const { Cell::new(false) };
}

/// Whether a panic on this thread will become the error of a damaged file. A panic hook must then let it unwind.
pub fn is_decoding() -> bool {
    IS_DECODING.get()
}

/// The library panics on some damaged files.
fn decode<T>(work: impl FnOnce() -> Result<T>) -> Result<T, String> {
    IS_DECODING.set(true);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IS_DECODING.set(false);
    match outcome {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("the Parquet file is damaged".into()),
    }
}

pub struct ParquetReader {
    file: Box<dyn FileReader>,
    root: Node,
    /// The columns of the open row group.
    leaves: Vec<Leaf>,
    next_group: usize,
    left_in_group: u64,
    left_in_batch: u64,
    json: Vec<u8>,
}

impl ParquetReader {
    pub fn new(file: impl ChunkReader + 'static) -> Result<Self, String> {
        decode(|| {
            let file = SerializedFileReader::new(file)?;
            Ok(Self {
                root: Node::root(file.metadata().file_metadata().schema())?,
                file: Box::new(file),
                leaves: Vec::new(),
                next_group: 0,
                left_in_group: 0,
                left_in_batch: 0,
                json: Vec::new(),
            })
        })
    }

    /// How many rows the file says that it has.
    pub fn rows(&self) -> u64 {
        self.file.metadata().file_metadata().num_rows().max(0) as u64
    }

    /// The next row. After an error the reader is of no use.
    pub fn read(&mut self) -> Result<Option<&[u8]>, String> {
        Ok(decode(|| self.advance())?.then_some(&self.json))
    }

    /// The row that was read last.
    pub fn row(&self) -> &[u8] {
        &self.json
    }

    fn advance(&mut self) -> Result<bool> {
        while self.left_in_batch == 0 && self.left_in_group == 0 {
            if self.next_group == self.file.num_row_groups() {
                return Ok(false);
            }
            let group = self.file.get_row_group(self.next_group)?;
            let columns = group.metadata().columns().iter().enumerate();
            self.leaves = columns
                .map(|(at, it)| {
                    Ok(Leaf::new(
                        it.column_descr_ptr(),
                        group.get_column_reader(at)?,
                    ))
                })
                .collect::<Result<_>>()?;
            self.left_in_group = (group.metadata().num_rows().try_into())
                .map_err(|_| ParquetError::General("a negative number of rows".into()))?;
            self.next_group += 1;
        }
        if self.left_in_batch == 0 {
            let rows = self.left_in_group.min(BATCH_ROWS);
            self.leaves
                .iter_mut()
                .try_for_each(|it| it.fill(rows as usize))?;
            (self.left_in_batch, self.left_in_group) = (rows, self.left_in_group - rows);
        }
        self.left_in_batch -= 1;
        self.json.clear();
        self.root.write(&mut self.leaves, &mut self.json)?;
        Ok(true)
    }
}
