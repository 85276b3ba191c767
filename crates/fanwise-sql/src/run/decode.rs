//! Turns an event into a row, and finds its times.

use super::{Cells, Event};
use crate::error::Problem;
use crate::eval::{Expr, Frame, eval_all};
use crate::json::{FieldReader, Spare, read_record_into};
use crate::plan::{Layout, Slot, Stream};
use crate::system::{ARRIVAL_FIELD, in_partition, system_field};
use crate::time::{MinuteCache, Timestamp};
use crate::value::{Record, Text, Value, same_name};
use std::mem::{replace, take};
use std::sync::Arc;

pub(super) struct Decoder {
    /// None if the query needs whole events.
    fields: Option<FieldReader>,
    /// A whole event from two events ago, whose memory is reused. Operators still share the last one.
    older: Value,
    spare: Spare,
    /// For events that come as cells: their names, and each field's slot with its column.
    names: Arc<[Text]>,
    columns: Vec<(usize, Option<usize>)>,
    minute: MinuteCache,
    has_metadata: bool,
    /// The slots that hold a system field or the whole event, apart from the first, which is always the arrival.
    system_slots: Vec<usize>,
    /// The substream of the last event.
    pub key: Vec<Value>,
}

pub(super) struct Times {
    pub arrival: Option<i64>,
    /// The value of TIMESTAMP BY.
    pub stated: Option<i64>,
}

impl Decoder {
    pub fn new(stream: &Stream) -> Self {
        let slots = &stream.layout.slots;
        let fields =
            (!stream.layout.needs_whole_events()).then(|| FieldReader::new(stream.layout.fields()));
        let is_system = |at: &usize| match &slots[*at] {
            Slot::Field(name) => system_field(name, &Value::Null).is_some(),
            slot => *slot == Slot::Whole,
        };
        Decoder {
            fields,
            older: Value::Null,
            spare: Spare::default(),
            minute: <_>::default(),
            names: Arc::default(),
            columns: Vec::new(),
            system_slots: (1..slots.len()).filter(is_system).collect(),
            has_metadata: slots.iter().any(Slot::is_metadata),
            key: Vec::new(),
        }
    }

    /// Overwrites every slot of `row`, or says why the event is malformed.
    #[inline(always)]
    pub fn decode(
        &mut self,
        stream: &Stream,
        event: &Event,
        row: &mut [Value],
    ) -> Result<Times, String> {
        if let Some(flaw) = event.kafka.as_ref().and_then(|it| it.flaw) {
            return Err(flaw.into());
        }
        match (&mut self.fields, event.cells) {
            (Some(fields), None) => fields.read(event.json, row)?,
            (Some(_), Some(cells)) => self.take_cells(&stream.layout, cells, row),
            (None, Some(cells)) => stream.layout.fill(&cells.to_record().into(), row),
            (None, None) => {
                let whole = stream.layout.slots.iter().position(|it| *it == Slot::Whole);
                let last = whole.map_or(Value::Null, |at| take(&mut row[at]));
                let mut record = replace(&mut self.older, last);
                read_record_into(event.json, &mut record, &mut self.spare)?;
                stream.layout.fill(&record, row);
            }
        }
        if event.has_system_fields && !self.system_slots.is_empty() {
            self.fill_system_fields(&stream.layout.slots, event, row);
        }
        if !stream.layout.declared.is_empty() {
            stream.layout.convert(row)?;
        }
        let arrival = match (event.arrival, &mut row[0]) {
            (None, Value::Null) => None,
            (None, field) => Some(
                field
                    .as_datetime()
                    .map_err(|reason| format!("{ARRIVAL_FIELD}: {reason}"))?,
            ),
            (Some(stamp), field @ Value::Null) => {
                *field = Value::DateTime(event.kafka.map_or(stamp, |it| it.timestamp));
                Some(stamp)
            }
            (stamp, _) => stamp,
        };
        if self.has_metadata {
            fill_metadata(&stream.layout.slots, event, arrival, row);
        }
        let arrival = arrival.map(Timestamp::ticks);
        let Some(timestamp) = &stream.timestamp else {
            return Ok(Times {
                arrival,
                stated: None,
            });
        };
        let stated = match timestamp.existing(row) {
            Some(Value::Text(text))
                if stream.substream_keys.is_empty()
                    && let Some(time) = self.minute.read(text) =>
            {
                time
            }
            _ => self
                .stated_time(
                    timestamp,
                    &stream.substream_keys,
                    Frame::new(arrival.unwrap_or(0), row),
                )
                .map_err(|reason| format!("TIMESTAMP BY: {reason}"))?,
        };
        Ok(Times {
            arrival,
            stated: Some(stated.ticks()),
        })
    }

    /// Evaluates TIMESTAMP BY, and the keys of its OVER.
    #[inline(never)]
    fn stated_time(
        &mut self,
        timestamp: &Expr,
        keys: &[Expr],
        frame: Frame,
    ) -> Result<Timestamp, String> {
        let stated = match &*timestamp.get(frame).map_err(Problem::into_message)? {
            Value::Null => Err("the value is missing or null".into()),
            Value::Text(text) if let Some(time) = self.minute.read(text) => Ok(time),
            value => value.as_datetime(),
        };
        eval_all(keys, frame, &mut self.key).map_err(Problem::into_message)?;
        stated
    }

    #[inline]
    fn take_cells(&mut self, layout: &Layout, cells: &Cells, row: &mut [Value]) {
        let Self { names, columns, .. } = self;
        if !Arc::ptr_eq(names, &cells.names) || columns.is_empty() {
            let column = |name| cells.names.iter().position(|it| same_name(it, name));
            *columns = layout
                .fields()
                .map(|(name, slot)| (slot, column(name)))
                .collect();
            *names = cells.names.clone();
        }
        for &(slot, column) in &*columns {
            row[slot].clone_from(column.map_or(&Value::Null, |at| &cells.values()[at]));
        }
    }

    fn fill_system_fields(&self, slots: &[Slot], event: &Event, row: &mut [Value]) {
        let stated = Some(&row[0]).filter(|it| !it.is_null());
        let arrival = event.arrival.or_else(|| stated?.as_datetime().ok());
        let arrival = match event.kafka {
            Some(record) => in_partition(record.timestamp, record.partition),
            None => arrival.map_or(Value::Null, Value::DateTime),
        };
        for &at in &self.system_slots {
            match (&slots[at], &mut row[at]) {
                (Slot::Whole, Value::Record(record)) => {
                    Arc::make_mut(record).arrival = Some(arrival.clone())
                }
                (Slot::Field(name), value @ Value::Null) => {
                    *value = system_field(name, &arrival).cloned().unwrap_or_default()
                }
                _ => {}
            }
        }
    }
}

fn fill_metadata(slots: &[Slot], event: &Event, arrival: Option<Timestamp>, row: &mut [Value]) {
    for (slot, value) in slots.iter().zip(row) {
        *value = match slot {
            Slot::Field(_) | Slot::Whole => continue,
            Slot::EventId => {
                let hex = format!("{:032x}", event.metadata.event_id);
                Value::Text(
                    [
                        &hex[..8],
                        &hex[8..12],
                        &hex[12..16],
                        &hex[16..20],
                        &hex[20..],
                    ]
                    .join("-")
                    .into(),
                )
            }
            Slot::GroupId => event.metadata.group_id.map_or(Value::Null, Value::from),
            Slot::Arrival => (event.kafka.map(|it| it.timestamp).or(arrival))
                .map_or(Value::Null, Value::DateTime),
            Slot::Partition => Value::BigInt(event.kafka.map_or(0, |it| it.partition.into())),
            Slot::SequenceNumber => Value::BigInt(event.metadata.sequence_number as i64),
            Slot::Attributes => {
                let mut record = Record::default();
                event
                    .metadata
                    .attributes
                    .iter()
                    .for_each(|(name, value)| record.set(name, value.clone()));
                record.into()
            }
        };
    }
}
