//! What goes into a run and what comes out of it.

use super::Cells;
use crate::time::Timestamp;
use crate::value::{Record, Text, Value};
use serde::{Deserialize, Serialize};
use std::{fmt, time::Duration};

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// An index into [`Plan::inputs`](crate::Plan::inputs).
    pub input: usize,
    /// One JSON object.
    pub json: &'a [u8],
    /// Read in place of `json`.
    pub cells: Option<&'a Cells>,
    /// The broker's stamp, which advances the run's clock; one before that clock counts as the clock. An event from a
    /// file has none, and its `EventEnqueuedUtcTime` field serves if it has one.
    pub arrival: Option<Timestamp>,
    /// A line or sequence number, by which an error names the event.
    pub position: u64,
    pub metadata: Metadata<'a>,
    /// False leaves out `PartitionId` and `EventProcessedUtcTime`, for computing again rows that were made without them.
    pub has_system_fields: bool,
    pub kafka: Option<KafkaRecord>,
}

/// What an event has from its Kafka record, besides its [`Metadata`].
#[derive(Clone, Copy, Debug)]
pub struct KafkaRecord {
    /// `PartitionId`.
    pub partition: i32,
    /// `EventEnqueuedUtcTime`. The arrival differs from it if the record came after later ones.
    pub timestamp: Timestamp,
    /// Why the record holds no event, which makes it malformed.
    pub flaw: Option<&'static str>,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn new(input: usize, json: &'a [u8]) -> Self {
        Event {
            input,
            json,
            cells: None,
            arrival: None,
            position: 0,
            metadata: Metadata::default(),
            has_system_fields: true,
            kafka: None,
        }
    }

    pub fn arrived(self, arrival: Timestamp) -> Self {
        Event {
            arrival: Some(arrival),
            ..self
        }
    }
}

/// What `GetMetadataPropertyValue` reads.
#[derive(Clone, Copy, Debug, Default)]
pub struct Metadata<'a> {
    /// `EventId`, shown as a GUID. It must be the same on every replay.
    pub event_id: u128,
    /// `GroupId`.
    pub group_id: Option<&'a str>,
    /// `SequenceNumber` and `Offset`: the place of its message in the input.
    pub sequence_number: u64,
    /// `User`, and `User.NAME`.
    pub attributes: &'a [(&'a str, Value)],
}

/// What became of an event.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Accepted,
    /// Accepted with a later timestamp.
    Adjusted(Fault),
    Dropped(Fault),
}

/// It displays as a reason fit for a log or a dead letter.
#[derive(Clone, Debug, PartialEq)]
pub enum Fault {
    /// Not a JSON object, or without a usable timestamp or declared type.
    Malformed(String),
    /// Its time is this far after its arrival.
    Early(Duration),
    /// Its time is this far before its arrival.
    Late(Duration),
    /// Its time is this far before the latest so far.
    OutOfOrder(Duration),
    /// The query cannot compute it. See [`Run::drop_bad_events`](super::Run::drop_bad_events).
    Failed(String),
}

impl Fault {
    /// `malformed`, `early`, `late`, `out-of-order` or `failed`.
    pub fn kind(&self) -> &'static str {
        match self {
            Fault::Malformed(_) => "malformed",
            Fault::Early(_) => "early",
            Fault::Late(_) => "late",
            Fault::OutOfOrder(_) => "out-of-order",
            Fault::Failed(_) => "failed",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (kind, by, than) = match self {
            Fault::Malformed(reason) | Fault::Failed(reason) => return f.write_str(reason),
            Fault::Early(by) => ("early", by, "after its arrival"),
            Fault::Late(by) => ("late", by, "before its arrival"),
            Fault::OutOfOrder(by) => ("out of order", by, "before that of an earlier event"),
        };
        let by = jiff::SignedDuration::try_from(*by).unwrap_or(jiff::SignedDuration::MAX);
        write!(f, "the event is {kind}: its time is {by:#} {than}")
    }
}

/// Totals since the run began. They are saved with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// Every event pushed.
    pub events: u64,
    pub malformed: u64,
    pub early: u64,
    /// Adjusted or dropped. An event can be both late and out of order.
    pub late: u64,
    pub out_of_order: u64,
    /// For any [`Fault`].
    pub dropped: u64,
    /// Over all outputs.
    pub rows: u64,
}

/// A result, borrowed for the length of a call to the sink.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// An index into [`Plan::outputs`](crate::Plan::outputs).
    pub output: usize,
    pub timestamp: Timestamp,
    pub names: &'a [Text],
    pub values: &'a [Value],
    /// If `*` passes an event on: its arrival, from which [`system_fields`](crate::system_fields) follow.
    pub arrival: Option<&'a Value>,
}

/// Takes each row as it is released. Order is promised within an output, not between outputs.
pub type Sink<'a> = &'a mut dyn FnMut(Row);

/// A [`Sink`] that can also make the run pause, which bounds the time and the rows of one call.
pub trait Slice {
    fn take(&mut self, row: Row);

    /// Asked between any two small pieces of work, such as two rows or two candidates of a join. It must be cheap.
    fn is_over(&mut self) -> bool;
}

impl<'a> Row<'a> {
    /// About what [`Row::to_record`] would take in memory.
    #[inline]
    pub fn memory(&self) -> usize {
        size_of_val(self.names) + self.values.iter().map(Value::memory).sum::<usize>()
    }

    pub fn columns(&self) -> impl ExactSizeIterator<Item = (&'a str, &'a Value)> + use<'a> {
        self.names.iter().map(Text::as_str).zip(self.values)
    }

    /// Appends the row as one JSON object, with no line break.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        crate::json::write_object(self.names, self.values, out);
    }

    pub fn to_record(&self) -> Record {
        Record {
            names: self.names.to_vec(),
            values: self.values.to_vec(),
            arrival: None,
        }
    }
}
