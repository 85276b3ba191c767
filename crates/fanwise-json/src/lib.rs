//! JSON where most of the bytes are users' text: answers that carry messages, and a query's events and rows.
//!
//! `serde_json` looks at a string a byte at a time, which is most of the cost of delivering a large message. This crate
//! looks at sixteen. Everything else in fanwise uses `serde_json`.

mod escape;
mod plain;
mod serializer;

pub use escape::write_string;
pub use plain::plain_end;
pub use serializer::{Error, write};
