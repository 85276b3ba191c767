//! JSON in and out. The reader is our own so that it can skip the fields that a query does not read, and fill the
//! others in place.

mod fields;
mod guess;
mod read;
mod skip;
mod write;

pub use fanwise_json::write_string as write_json_string;
pub(crate) use fields::FieldReader;
pub(crate) use read::{Spare, check_names, read_record, read_record_into, read_value};
pub(crate) use write::write_object;
