//! Parquet. The library encodes and decodes columns, and these modules go between columns and rows.

mod leaf;
mod nesting;
mod read;
mod write;

pub use read::{ParquetReader, is_decoding};
pub(crate) use write::write_file;
