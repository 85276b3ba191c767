//! Reads chosen top-level fields of an event into a row.
//!
//! Events of one input nearly always list the same names in the same order. The reader remembers the last event's, so
//! a name usually costs one comparison of bytes: no unescaping, case folding, look-up or search for duplicates.

use super::guess::{Guess, Names, Path};
use super::read::{Scan, Scanner, Spare, check_distinct};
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
    spare: Spare,
    nested_names: Box<Names>,
}

struct Field {
    /// All that is written between the value before and this field's value: the comma, the name and the colon.
    written: Text,
    /// The same, for comparing at once.
    guess: Guess,
    name: Text,
    slot: Option<usize>,
}

impl Field {
    #[inline(always)]
    fn begins(&self, rest: &[u8]) -> bool {
        self.guess.begins(rest) || rest.starts_with(self.written.as_bytes())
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
            spare: Spare::default(),
            nested_names: Names::new(),
        }
    }

    /// Overwrites each wanted slot of `row`, reusing the memory of earlier values.
    #[inline]
    pub fn read(&mut self, json: &[u8], row: &mut [Value]) -> Result<(), String> {
        Ok(self.scan(json, row)?)
    }

    #[inline(never)]
    fn scan(&mut self, json: &[u8], row: &mut [Value]) -> Scan<()> {
        let mut scanner = Scanner::new(json, &mut self.spare)?;
        let bytes = scanner.text.as_bytes();
        let (mut at, mut count) = (scanner.expect_object()?, 0);
        loop {
            let field = match self.shape.get(count) {
                Some(field) if field.begins(&bytes[at..]) => field,
                _ => match scanner.more(at, b'}', count == 0)? {
                    (end, false) => break scanner.end(end)?,
                    (name, true) => {
                        let field = learn_field(&mut scanner, at, name, &self.slots)?;
                        self.absent = None;
                        match self.shape.get_mut(count) {
                            Some(known) => *known = field,
                            None => self.shape.push(field),
                        }
                        &self.shape[count]
                    }
                },
            };
            at += field.guess.length;
            at = match field.slot {
                Some(slot) => {
                    if let Value::Array(_) | Value::Record(_) = row[slot] {
                        self.older.resize(row.len(), Value::Null);
                        std::mem::swap(&mut row[slot], &mut self.older[slot]);
                    }
                    scanner.read(at, &mut row[slot], 1)?
                }
                None => {
                    scanner.skip(at, 1, &mut self.nested_names, Path::default().field(count))?
                }
            };
            count += 1;
        }
        if count < self.shape.len() || self.absent.is_none() {
            self.check_shape(count, row.len())?;
        }
        for &slot in self.absent.as_deref().unwrap_or_default() {
            row[slot].clone_from(&Value::Null);
        }
        Ok(())
    }

    #[inline(never)]
    fn check_shape(&mut self, count: usize, width: usize) -> Scan<()> {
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

/// Reads the field whose text begins at `start`, and its name at `at`, up to its value.
#[inline(never)]
fn learn_field(
    scanner: &mut Scanner,
    start: usize,
    at: usize,
    slots: &HashMap<Text, usize>,
) -> Scan<Field> {
    let mut name = Text::default();
    let after_colon = scanner.name(at, &mut name, &mut false)?;
    let (end, _) = scanner.token(after_colon);
    let slot = slots.get(&folded(&name).collect::<Text>()).copied();
    Ok(Field {
        written: scanner.text[start..end].into(),
        guess: Guess::new(&scanner.text.as_bytes()[start..], end - start),
        name,
        slot,
    })
}
