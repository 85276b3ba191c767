//! Reads a Kafka topic for a job.
//!
//! A [`Reader`] merges the topic's partitions by their records' timestamps, and packs the records into [batches](batch).
//! It hands those over together with the [`Position`] after them. The caller stores both in one commit, so each record
//! is read once. Nothing is stored in Kafka, and no consumer group is joined.

mod address;
pub mod batch;
mod client;
mod merge;
mod position;
mod reader;
mod session;

pub use address::Source;
pub use client::KnownBrokers;
pub use position::{Position, Start};
pub use reader::{Commit, Failure, Reader, Settings};
