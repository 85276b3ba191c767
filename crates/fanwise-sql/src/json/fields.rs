//! Reads chosen top-level fields of an event into a row.
//!
//! Events of one input nearly always list the same names in the same order. The reader remembers the last event's, so
//! a name usually costs one comparison of bytes: no unescaping, case folding, look-up or search for duplicates.

use super::read::{Scan, Scanner, check_distinct};
use crate::value::{Text, Value, folded};
use hashbrown::HashMap;

pub(crate) struct FieldReader {
    /// By lower-case name.
    slots: HashMap<Text, usize>,
    /// The fields of the last event.
    shape: Vec<Field>,
    /// The slots that `shape` does not fill; none while `shape` is unchecked.
    absent: Option<Vec<usize>>,
    /// For each slot, the array or record from two events ago. Operators still share the last event's.
    older: Vec<Value>,
}

struct Field {
    /// All that is written between the value before and this field's value: the comma, the name and the colon.
    written: Text,
    /// The first sixteen bytes of that, and a mask of those that it has, for comparing them at once.
    start: (u128, u128),
    name: Text,
    slot: Option<usize>,
}

impl Field {
    fn new(written: &str, name: Text, slot: Option<usize>) -> Self {
        let (mut bytes, mut mask) = ([0; 16], [0; 16]);
        for (at, byte) in written.bytes().take(16).enumerate() {
            (bytes[at], mask[at]) = (byte, u8::MAX);
        }
        Field {
            written: written.into(),
            start: (u128::from_le_bytes(bytes), u128::from_le_bytes(mask)),
            name,
            slot,
        }
    }

    #[inline(always)]
    fn begins(&self, rest: &[u8]) -> bool {
        match rest.first_chunk() {
            Some(chunk) if self.written.len() <= 16 => {
                u128::from_le_bytes(*chunk) & self.start.1 == self.start.0
            }
            _ => rest.starts_with(self.written.as_bytes()),
        }
    }
}

impl FieldReader {
    pub fn new<'a>(wanted: impl Iterator<Item = (&'a str, usize)>) -> Self {
        let slots = wanted
            .map(|(name, slot)| (folded(name).collect(), slot))
            .collect();
        Self {
            slots,
            shape: Vec::new(),
            absent: None,
            older: Vec::new(),
        }
    }

    /// Overwrites each wanted slot of `row`, reusing the memory of earlier values.
    pub fn read(&mut self, json: &[u8], row: &mut [Value]) -> Result<(), String> {
        let mut scanner = Scanner::new(json)?;
        scanner.expect_object()?;
        let mut count = 0;
        loop {
            let slot = match self.shape.get(count) {
                Some(field) if field.begins(scanner.rest()) => {
                    scanner.at += field.written.len();
                    field.slot
                }
                _ => {
                    let start = scanner.at;
                    let more = match count {
                        0 => !scanner.eat(b'}'),
                        _ => scanner.more(b'}')?,
                    };
                    if !more {
                        break;
                    }
                    self.learn_field(&mut scanner, start, count)?
                }
            };
            match slot {
                Some(slot) => {
                    if let Value::Array(_) | Value::Record(_) = row[slot] {
                        self.older.resize(row.len(), Value::Null);
                        std::mem::swap(&mut row[slot], &mut self.older[slot]);
                    }
                    scanner.read(&mut row[slot], 1)?
                }
                None => scanner.skip(1)?,
            }
            count += 1;
        }
        scanner.end()?;
        if count < self.shape.len() || self.absent.is_none() {
            self.check_shape(count, row.len())?;
        }
        for &slot in self.absent.iter().flatten() {
            row[slot] = Value::Null;
        }
        Ok(())
    }

    /// Reads the name of a field whose text began at `start`, and gives its slot.
    #[inline(never)]
    fn learn_field(
        &mut self,
        scanner: &mut Scanner,
        start: usize,
        index: usize,
    ) -> Scan<Option<usize>> {
        let mut name = Text::default();
        scanner.name(&mut name)?;
        scanner.peek();
        let slot = self.slots.get(&folded(&name).collect::<Text>()).copied();
        let field = Field::new(&scanner.text[start..scanner.at], name, slot);
        self.absent = None;
        match self.shape.get_mut(index) {
            Some(known) => *known = field,
            None => self.shape.push(field),
        }
        Ok(slot)
    }

    fn check_shape(&mut self, count: usize, width: usize) -> Scan {
        self.absent = None;
        self.shape.truncate(count);
        check_distinct(self.shape.iter().map(|field| &field.name))?;
        let mut filled = vec![false; width];
        self.shape
            .iter()
            .filter_map(|field| field.slot)
            .for_each(|slot| filled[slot] = true);
        self.absent = Some(
            self.slots
                .values()
                .copied()
                .filter(|&slot| !filled[slot])
                .collect(),
        );
        Ok(())
    }
}
