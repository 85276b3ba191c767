//! `fanwise query`: runs a stream query over files. Jobs read their reference data and history with the same readers.

mod args;
mod command;
mod input;
pub mod progress;
mod read;
mod write;

pub use args::{Binding, QueryArgs, assign};
pub use command::{execute, run};
pub use input::{Inputs, Next};
pub use read::{Columns, Decimal, ReadError, Record, RecordReader, read_reference};
