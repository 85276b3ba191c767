//! Rows on their way to a CSV or Parquet file. Each is its length, and then its values with their columns' numbers.

use std::io::{self, BufRead, BufReader, Read};

use fanwise_sql::Value;

/// A column's number and its value, which is not null.
pub(crate) type Cell = (usize, Value);

pub(crate) fn append(cells: &[(usize, &Value)], spool: &mut Vec<u8>) {
    let start = spool.len();
    spool.extend([0; 4]);
    postcard::to_io(cells, &mut *spool).expect("the buffer grows");
    let length = (spool.len() - start - 4) as u32;
    spool[start..][..4].copy_from_slice(&length.to_le_bytes());
}

pub(crate) struct Reader<R> {
    spool: BufReader<R>,
    row: Vec<u8>,
    pub bytes_read: usize,
}

impl<R: Read> Reader<R> {
    pub fn new(spool: R) -> Self {
        Self {
            spool: BufReader::with_capacity(1 << 16, spool),
            row: Vec::new(),
            bytes_read: 0,
        }
    }

    pub fn read(&mut self) -> io::Result<Option<Vec<Cell>>> {
        if self.spool.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut length = [0; 4];
        self.spool.read_exact(&mut length)?;
        self.row.resize(u32::from_le_bytes(length) as usize, 0);
        self.spool.read_exact(&mut self.row)?;
        self.bytes_read += self.row.len();
        postcard::from_bytes(&self.row)
            .map(Some)
            .map_err(io::Error::other)
    }
}
