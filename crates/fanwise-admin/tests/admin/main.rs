//! The admin API and the metrics, through `Admin::handle` on an engine in memory.

mod configure;
mod jobs;
mod listing;
mod metrics;
mod operations;
mod selection;
mod support;
mod tail;
