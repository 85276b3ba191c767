//! The engine through its public API, on a store in memory.

mod commits;
mod compaction;
mod logs;
mod routing;
mod salvage;
mod support;
