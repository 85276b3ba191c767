//! The rows of a user's query as JSON.

use rusqlite::types::ValueRef;
use rusqlite::{Connection, InterruptHandle};
use tokio::sync::mpsc::Sender;

use super::fault;
use crate::Error;
use crate::sql::connection::Fault;
use crate::sql::select::{Field, RowWriter, not_a_query};

const SEND_BYTES: usize = 256 << 10;

/// Ends a query that nobody waits for any more.
pub(super) struct Interrupter(pub InterruptHandle);

impl Drop for Interrupter {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

/// Blocks while the receiver is busy.
pub(super) fn send(
    database: &Connection,
    sql: &str,
    sender: &Sender<Vec<String>>,
) -> Result<(), Fault> {
    let mut statement = database.prepare(sql).map_err(fault)?;
    // `ATTACH` and `VACUUM INTO` reach other files, even from a read-only connection. They give no columns.
    if statement.column_count() == 0 || !statement.readonly() {
        return Err(not_a_query());
    }
    let names = Vec::from_iter(statement.column_names().map(String::from));
    let (mut rows, mut found, mut bytes) = (statement.query([]).map_err(fault)?, Vec::new(), 0);
    while let Some(row) = rows.next().map_err(fault)? {
        let mut writer = RowWriter::default();
        for (at, name) in names.iter().enumerate() {
            match row.get_ref(at).map_err(fault)? {
                ValueRef::Null => writer.add(name, Field::Null),
                ValueRef::Integer(number) => writer.add(name, Field::Json(&number)),
                ValueRef::Real(float) => writer.add(name, Field::Float(float)),
                ValueRef::Text(text) => {
                    writer.add(name, Field::Text(&String::from_utf8_lossy(text)))
                }
                ValueRef::Blob(blob) => writer.add(name, Field::Binary(blob)),
            }
        }
        let json = writer.finish();
        bytes += json.len();
        found.push(json);
        if bytes >= SEND_BYTES {
            sender
                .blocking_send(std::mem::take(&mut found))
                .map_err(Error::unavailable)?;
            bytes = 0;
        }
    }
    Ok(sender.blocking_send(found).map_err(Error::unavailable)?)
}
