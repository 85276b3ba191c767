//! Where a job's events come from. Each input is a log: a topic's messages in order, stored until the job has read them.

pub(crate) mod binding;
mod clocks;
mod event;
pub(crate) mod kafka;
pub(crate) mod log;
mod merge;
mod queue;
mod read_ahead;
mod split;

pub(crate) use event::{EventReader, Part, Rejected, read_event};
pub(crate) use log::{seek, seek_stored};
pub(crate) use merge::{MergedLogs, READ_BYTES};
pub(crate) use queue::{hide, move_messages, publish_received};
