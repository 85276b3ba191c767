//! Where a job's results go: rows to its outputs, and what it drops to its dead-letter queue. Each is sent once.

mod attributes;
mod counted;
mod dead_letters;
mod delivery;
mod fence;
mod redrive;
mod rows;
mod stream;
mod writer;

pub(crate) use counted::RecentWrites;
pub(crate) use dead_letters::DeadLetters;
pub(crate) use delivery::{Delivery, DroppedRow, DroppedRows, Owner, Stall};
pub(crate) use fence::TermFence;
pub use redrive::{as_published, is_event, redrive_to_topic};
pub(crate) use rows::{RowMemory, Rows};
pub(crate) use writer::{BATCHES_WAITING, Writer};
