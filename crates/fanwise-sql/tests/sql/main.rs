//! The engine through its public API. `docs/sql.md` holds further examples, which `fanwise-query` runs.

mod anomaly;
mod bad_events;
mod batch;
mod determinism;
mod events;
mod expressions;
mod fields;
mod fuzz;
mod geospatial;
mod harness;
mod javascript;
mod numbers;
mod pauses;
mod queries;
mod refusals;
mod regex;
mod shortcuts;
mod time;
mod upgrade;
