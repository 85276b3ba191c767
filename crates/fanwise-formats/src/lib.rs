//! Rows as JSON Lines, CSV and Parquet, for `fanwise query` and for jobs. The caller does the I/O.
//!
//! A query's types belong to its values, and under `*` even its columns vary, but a CSV or Parquet file declares both
//! once. So rows first go to a *spool*, a compact copy, while a [`Schema`] learns from them. The file is made from that.

mod columns;
pub mod csv;
pub mod digits;
mod parquet;
mod schema;
mod spool;

use std::io::{self, Read, Seek, Write};

use fanwise_sql::Record;
use serde::{Deserialize, Serialize};

pub use self::parquet::{ParquetReader, is_decoding};
pub use columns::Columns;
pub use schema::Schema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Jsonl,
    Csv,
    Parquet,
}

impl Format {
    /// Without the dot.
    pub fn extension(self) -> &'static str {
        match self {
            Self::Jsonl => "jsonl",
            Self::Csv => "csv",
            Self::Parquet => "parquet",
        }
    }

    /// Appends a row to a spool. If no file of this format could hold it, gives the reason and changes nothing.
    pub fn spool(
        self,
        row: &Record,
        schema: &mut Schema,
        spool: &mut Vec<u8>,
    ) -> Result<(), String> {
        if self != Self::Jsonl {
            return schema.spool(row.fields(), spool);
        }
        row.write_json(spool);
        spool.push(b'\n');
        Ok(())
    }

    /// Writes a whole file. `schema` must have seen every row of the spool.
    pub fn write_file(
        self,
        schema: &mut Schema,
        mut spool: impl Read + Seek,
        mut file: impl Write + Send,
    ) -> io::Result<()> {
        spool.rewind()?;
        match self {
            Self::Jsonl => io::copy(&mut spool, &mut file).map(drop),
            Self::Csv => csv::write_file(schema.columns(), spool, file),
            Self::Parquet => {
                schema.measure_decimals(&mut spool)?;
                spool.rewind()?;
                parquet::write_file(schema, spool, file)
            }
        }
    }
}
