//! The broker in virtual time, on a store that is only a map.

mod compaction;
mod harness;
mod merge;
mod model;
mod naive;
mod rules;
