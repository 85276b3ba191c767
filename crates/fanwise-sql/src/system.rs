//! The fields that Stream Analytics adds to every event. An event's own field of such a name wins, unless it is null.

use crate::time::Timestamp;
use crate::value::{Record, Value, same_name};

/// When the event arrived. In a file, this field says so.
pub(crate) const ARRIVAL_FIELD: &str = "EventEnqueuedUtcTime";
pub(crate) const PROCESSED_FIELD: &str = "EventProcessedUtcTime";
pub(crate) const PARTITION_FIELD: &str = "PartitionId";

/// The partition of every event that is not from Kafka, so that a join on it always matches.
pub(crate) static PARTITION: Value = Value::BigInt(0);

/// An arrival that also names a partition. Any other arrival is a time or null.
pub(crate) fn in_partition(time: Timestamp, partition: i32) -> Value {
    Value::Array(vec![Value::DateTime(time), Value::BigInt(partition.into())].into())
}

fn time_and_partition(arrival: &Value) -> (&Value, &Value) {
    match arrival {
        Value::Array(pair) if pair.len() == 2 => (&pair[0], &pair[1]),
        time => (time, &PARTITION),
    }
}

/// The system field with this name, of an event that arrived at `arrival`.
///
/// An event counts as processed when it arrives: the real time would differ on a replay.
pub(crate) fn system_field<'a>(name: &str, arrival: &'a Value) -> Option<&'a Value> {
    let (time, partition) = time_and_partition(arrival);
    if same_name(name, PARTITION_FIELD) {
        return Some(partition);
    }
    (same_name(name, ARRIVAL_FIELD) || same_name(name, PROCESSED_FIELD)).then_some(time)
}

/// A record of the system fields of an event that arrived at `arrival`.
pub fn system_fields(arrival: &Value) -> Value {
    let ((time, partition), mut record) = (time_and_partition(arrival), Record::default());
    record.set(PROCESSED_FIELD, time.clone());
    record.set(PARTITION_FIELD, partition.clone());
    record.set(ARRIVAL_FIELD, time.clone());
    record.into()
}
