//! An event that comes as a row of a table, and so need not be written as JSON and read back.

use crate::json::check_names;
use crate::value::{Record, Text, Value};
use std::sync::Arc;

/// A table's column names, and the values of one row. A reader keeps one and overwrites its values.
#[derive(Clone, Debug, Default)]
pub struct Cells {
    pub(crate) names: Arc<[Text]>,
    values: Vec<Value>,
}

impl Cells {
    /// All null. Fails if two names are the same in some case.
    pub fn new(names: Vec<Text>) -> Result<Self, String> {
        let cells = Cells {
            values: vec![Value::Null; names.len()],
            names: names.into(),
        };
        check_names(&cells.to_record()).map(|()| cells)
    }

    pub fn values(&self) -> &[Value] {
        &self.values
    }

    pub fn values_mut(&mut self) -> &mut [Value] {
        &mut self.values
    }

    pub(crate) fn to_record(&self) -> Record {
        Record {
            names: self.names.to_vec(),
            values: self.values.clone(),
            arrival: None,
        }
    }
}
