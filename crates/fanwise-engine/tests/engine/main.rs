//! The engine through its public API, on a store in memory.

mod account;
mod commits;
mod compaction;
mod logs;
mod routing;
mod salvage;
mod support;
