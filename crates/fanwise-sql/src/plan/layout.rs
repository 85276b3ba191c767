//! What a query reads from the events of one input, and where in a row each thing goes.

use crate::error::{Result, Span};
use crate::eval::Type;
use crate::limits::COLUMNS;
use crate::value::{Text, Value, same_name};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Slot {
    Field(Text),
    Whole,
    EventId,
    GroupId,
    Arrival,
    Attributes,
    SequenceNumber,
    Partition,
}

impl Slot {
    pub fn is_metadata(&self) -> bool {
        !matches!(self, Slot::Field(_) | Slot::Whole)
    }
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub name: Text,
    pub slots: Vec<Slot>,
    /// The fields that CREATE TABLE gives a type, with their slots.
    pub declared: Vec<(Text, usize, Type)>,
    /// The slot of a field named as the input itself, which holds the whole event where there is no such field.
    pub event_if_missing: Option<usize>,
}

impl Layout {
    pub fn new(name: &str, slots: Vec<Slot>) -> Self {
        Layout {
            name: name.into(),
            slots,
            declared: Vec::new(),
            event_if_missing: None,
        }
    }

    /// Finds or adds a slot.
    pub fn slot(&mut self, wanted: Slot, span: Span) -> Result<usize> {
        let found = self.slots.iter().position(|slot| match (slot, &wanted) {
            (Slot::Field(a), Slot::Field(b)) => same_name(a, b),
            _ => *slot == wanted,
        });
        match found {
            Some(slot) => Ok(slot),
            None if self.slots.len() > COLUMNS => span.fail(format!(
                "a query may read at most {COLUMNS} fields of an input"
            )),
            None => {
                self.slots.push(wanted);
                Ok(self.slots.len() - 1)
            }
        }
    }

    /// The name and place of each slot that holds a field.
    pub fn fields(&self) -> impl Iterator<Item = (&str, usize)> {
        self.slots
            .iter()
            .zip(0..)
            .filter_map(|(slot, at)| match slot {
                Slot::Field(name) => Some((name.as_str(), at)),
                _ => None,
            })
    }

    /// Fills the row's fields from an event that was read whole.
    pub fn fill(&self, event: &Value, row: &mut [Value]) {
        for (slot, value) in self.slots.iter().zip(&mut *row) {
            match slot {
                Slot::Field(name) => value.clone_from(event.field(name)),
                Slot::Whole => *value = event.clone(),
                _ => {}
            }
        }
        if let Some(slot) = self.event_if_missing.filter(|slot| row[*slot].is_null()) {
            row[slot] = event.clone();
        }
    }

    /// Whether [`Layout::fill`] needs more of an event than the fields that have slots.
    pub fn needs_whole_events(&self) -> bool {
        self.slots.contains(&Slot::Whole) || self.event_if_missing.is_some()
    }

    /// Converts the declared fields, also inside the whole event.
    #[inline]
    pub fn convert(&self, row: &mut [Value]) -> Result<(), String> {
        for (name, slot, target) in &self.declared {
            let value = target
                .cast(&row[*slot])
                .map_err(|reason| format!("the field {name}: {reason}"))?;
            if let Some(whole) = self.slots.iter().position(|slot| *slot == Slot::Whole)
                && let Value::Record(record) = &mut row[whole]
            {
                Arc::make_mut(record).set(name, value.clone());
            }
            row[*slot] = value;
        }
        Ok(())
    }
}
