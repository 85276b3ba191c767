//! A deterministic engine for the Azure Stream Analytics SQL dialect. It reads no clock and does no I/O.
//!
//! [`compile`] turns a query into a [`Plan`]. A [`Run`] of that plan takes events and clock ticks and hands rows to a
//! callback. Each output's rows are a function of the events alone: ticks, pauses, saves and restores change when a row comes
//! out, never which rows do or their order.
//!
//! ```
//! use fanwise_sql::{Event, References, Run, TimePolicy, Timestamp, compile};
//!
//! let plan = compile("SELECT COUNT(*) AS n FROM clicks GROUP BY TumblingWindow(second, 10)")?;
//! let mut run = Run::new(&plan, TimePolicy::default(), &References::default())?;
//! let mut lines = Vec::new();
//! let mut sink = |row: fanwise_sql::Row| row.write_json(&mut lines);
//! run.push(Event::new(0, b"{}").arrived(Timestamp::from_millis(1_000)), &mut sink)?;
//! run.tick(run.next_tick().expect("a window is open"), &mut sink)?;
//! assert_eq!(lines, br#"{"n":1}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod compare;
mod decimal;
mod error;
mod eval;
mod float;
mod json;
mod key;
pub mod limits;
mod ops;
mod plan;
mod run;
mod script;
mod spelling;
mod syntax;
mod system;
mod time;
mod value;

pub use decimal::Decimal;
pub use error::{CompileError, EventOrigin, RunError, StartError};
pub use float::LongFloat;
pub use json::write_json_string;
pub use plan::{Input, Output, Plan, Selection, compile, compile_partitioned, compile_with};
pub use run::{
    Cells, Counters, Event, Fault, Index, Indexer, KafkaRecord, Metadata, MissingField, OnLate,
    Outcome, References, Row, Run, Sink, Slice, StateSize, TimePolicy,
};
pub use script::{Functions, ScriptError, interruptible};
pub use system::system_fields;
pub use time::{Timestamp, parse_duration};
pub use value::{Record, Text, Value, same_name};
