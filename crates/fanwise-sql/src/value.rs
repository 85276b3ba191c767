//! Values and records.

use crate::decimal::Decimal;
use crate::float::LongFloat;
use crate::time::Timestamp;
use serde::{Deserialize, Serialize};
use std::{fmt, sync::Arc};

/// A string that needs no allocation up to 24 bytes.
pub type Text = compact_str::CompactString;

/// A value. Types belong to values, not columns. It displays as JSON, except that text and datetimes have no quotes.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Value {
    #[default]
    Null,
    Bit(bool),
    BigInt(i64),
    /// Always finite.
    Float(f64),
    Text(Text),
    DateTime(Timestamp),
    Array(Arc<Vec<Value>>),
    Record(Arc<Record>),
    // Saved states hold each variant's position, so new ones go last.
    /// A float to the language, which is written out with the digits that it was read with.
    LongFloat(LongFloat),
    /// A `decimal(p,s)`.
    Decimal(Decimal),
}

const _: () = assert!(size_of::<Value>() <= 24);

/// Written out for `clone_from`. A column mostly keeps its type from row to row, and overwriting a value where it lies
/// is several times quicker than dropping it and moving a new one in.
impl Clone for Value {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Value::Null => Value::Null,
            Value::Bit(bit) => Value::Bit(*bit),
            Value::BigInt(integer) => Value::BigInt(*integer),
            Value::Float(float) => Value::Float(*float),
            Value::Text(text) => Value::Text(text.clone()),
            Value::DateTime(timestamp) => Value::DateTime(*timestamp),
            Value::Array(items) => Value::Array(items.clone()),
            Value::Record(record) => Value::Record(record.clone()),
            Value::LongFloat(long) => Value::LongFloat(long.clone()),
            Value::Decimal(decimal) => Value::Decimal(*decimal),
        }
    }

    #[inline(always)]
    fn clone_from(&mut self, source: &Self) {
        // The commonest types first: a chain of tests is quicker than a jump by the pair of types.
        if let (Value::Text(old), Value::Text(new)) = (&mut *self, source) {
            old.clone_from(new);
        } else if let (Value::BigInt(old), Value::BigInt(new)) = (&mut *self, source) {
            *old = *new;
        } else if !(self.is_null() && source.is_null()) {
            self.replace_with_clone(source);
        }
    }
}

impl Value {
    /// About what it takes in memory, with all that it shares with other values.
    #[inline]
    pub fn memory(&self) -> usize {
        let all = |values: &[Value]| values.iter().map(Value::memory).sum::<usize>();
        let held = match self {
            Value::Text(text) if text.is_heap_allocated() => text.len(),
            Value::Array(items) => all(items),
            Value::Record(record) => size_of_val(&*record.names) + all(&record.values),
            _ => 0,
        };
        size_of::<Value>() + held
    }
}

/// Named values in order. No two names differ only by case.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub(crate) names: Vec<Text>,
    pub(crate) values: Vec<Value>,
    /// In a whole event, its arrival time or null. Its system fields can then be read by name, but are not listed.
    pub(crate) arrival: Option<Value>,
}

impl PartialEq for Record {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names && self.values == other.values
    }
}

/// The arrival is saved as a value with no name, so that other records take no more room.
impl Serialize for Record {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.arrival {
            None => (&self.names, &self.values).serialize(serializer),
            Some(arrival) => {
                let values = Vec::from_iter(self.values.iter().chain([arrival]));
                (&self.names, values).serialize(serializer)
            }
        }
    }
}

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (names, mut values) = <(Vec<Text>, Vec<Value>)>::deserialize(deserializer)?;
        let arrival = (values.len() > names.len()).then(|| values.pop()).flatten();
        Ok(Self {
            names,
            values,
            arrival,
        })
    }
}

/// Whether two names of fields, inputs or outputs match, as they do in any case.
#[inline]
pub fn same_name(a: &str, b: &str) -> bool {
    match (a.as_bytes(), b.as_bytes()) {
        ([a @ ..0x80, ..], [b @ ..0x80, ..]) if !a.eq_ignore_ascii_case(b) => false,
        _ => a.eq_ignore_ascii_case(b) || same_beyond_ascii(a, b),
    }
}

fn same_beyond_ascii(a: &str, b: &str) -> bool {
    !(a.is_ascii() && b.is_ascii()) && folded(a).eq(folded(b))
}

/// `a == b`. Short texts are compared by two pieces that may overlap, which is quicker than a call of `memcmp`.
#[inline(always)]
pub(crate) fn same_text(a: &str, b: &str) -> bool {
    #[inline(always)]
    fn same_ends<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        a.first_chunk::<N>() == b.first_chunk() && a.last_chunk::<N>() == b.last_chunk()
    }
    let (a, b) = (a.as_bytes(), b.as_bytes());
    a.len() == b.len()
        && match a.len() {
            2..4 => same_ends::<2>(a, b),
            4..8 => same_ends::<4>(a, b),
            8..=16 => same_ends::<8>(a, b),
            _ => a == b,
        }
}

/// How many things are best given to [`prefetch`] in a row.
pub(crate) const PREFETCHED: usize = 32;

/// Brings an enum into the processor's cache. Doing so for many in a row overlaps the waits for memory, which
/// would otherwise come one after another as each is used.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    std::hint::black_box(std::mem::discriminant(item));
}

/// Reuses the memory of `text`, but not that of a much longer one, since a window may hold the value for long.
#[inline(always)]
fn overwrite(text: &mut Text, new: &str) {
    if text.is_heap_allocated() && text.capacity() <= 4 * new.len() + 64 {
        text.clear();
        text.push_str(new);
    } else {
        *text = Text::new(new);
    }
}

/// Keeps the first `count`. Also gives back the room of a much longer predecessor, since a window may keep the value for long.
#[inline]
pub(crate) fn cut<T>(items: &mut Vec<T>, count: usize) {
    if items.len() > count {
        items.truncate(count);
    }
    if items.capacity() > 4 * count + 16 {
        items.shrink_to_fit();
    }
}

pub(crate) fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_lowercase)
}

impl Record {
    /// The names must differ.
    pub(crate) fn of<const N: usize>(fields: [(&str, Value); N]) -> Self {
        let (names, values) = fields
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .unzip();
        Record {
            names,
            values,
            arrival: None,
        }
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.position(name).map(|at| &self.values[at])
    }

    pub fn fields(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.names.iter().map(Text::as_str).zip(&self.values)
    }

    /// Appends the record as one JSON object, with no line break.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        crate::json::write_object(&self.names, &self.values, out);
    }

    #[inline]
    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        // A name is mostly spelt alike, which is quicker to see.
        let exact = self.names.iter().position(|known| same_text(known, name));
        exact.or_else(|| self.names.iter().position(|known| same_name(known, name)))
    }

    pub(crate) fn clear(&mut self) {
        self.names.clear();
        self.values.clear();
        self.arrival = None;
    }

    /// See [`cut`].
    #[inline]
    pub(crate) fn cut(&mut self, count: usize) {
        cut(&mut self.names, count);
        cut(&mut self.values, count);
    }

    /// Adds a field, or replaces the value of the one with this name.
    pub(crate) fn set(&mut self, name: &str, value: Value) {
        match self.position(name) {
            Some(at) => self.values[at] = value,
            None => {
                self.names.push(name.into());
                self.values.push(value);
            }
        }
    }
}

impl Value {
    #[inline(never)]
    fn replace_with_clone(&mut self, source: &Value) {
        match (self, source) {
            (Value::Float(old), Value::Float(new)) => *old = *new,
            (Value::DateTime(old), Value::DateTime(new)) => *old = *new,
            (old, new) => *old = new.clone(),
        }
    }

    #[inline(never)]
    fn replace_with_text(&mut self, new: &str) {
        *self = new.into();
    }

    /// Makes this the given text, in the memory of the text that it was.
    #[inline(always)]
    pub fn set_text(&mut self, new: &str) {
        match self {
            Value::Text(text) => overwrite(text, new),
            other => other.replace_with_text(new),
        }
    }

    #[inline(always)]
    pub fn set_integer(&mut self, new: i64) {
        match self {
            Value::BigInt(integer) => *integer = new,
            other => *other = Value::BigInt(new),
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Value::Null)
    }

    /// The type's name, as `GetType` gives it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Value::Null => "null",
            Value::Bit(_) => "bit",
            Value::BigInt(_) => "bigint",
            Value::Float(_) | Value::LongFloat(_) => "float",
            Value::Decimal(_) => "decimal",
            Value::Text(_) => "nvarchar(max)",
            Value::DateTime(_) => "datetime",
            Value::Array(_) => "array",
            Value::Record(_) => "record",
        }
    }

    /// The `f64` of a float, however it was written.
    #[inline]
    pub fn float(&self) -> Option<f64> {
        match self {
            Value::Float(float) => Some(*float),
            Value::LongFloat(long) => Some(long.to_f64()),
            _ => None,
        }
    }

    /// The instant of a datetime or of an ISO 8601 string.
    pub fn instant(&self) -> Option<Timestamp> {
        match self {
            Value::DateTime(timestamp) => Some(*timestamp),
            Value::Text(text) => Timestamp::from_iso(text),
            _ => None,
        }
    }

    pub(crate) fn field(&self, name: &str) -> &Value {
        match self {
            Value::Record(record) => (record.get(name).filter(|own| !own.is_null()))
                .or_else(|| crate::system::system_field(name, record.arrival.as_ref()?))
                .unwrap_or(&Value::Null),
            _ => &Value::Null,
        }
    }

    /// The value as a message quotes it.
    pub(crate) fn quoted(&self) -> String {
        let mut json = Vec::new();
        self.write_json(&mut json);
        crate::error::shorten(&String::from_utf8_lossy(&json))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Value::Text(text.into())
    }
}

impl From<Record> for Value {
    fn from(record: Record) -> Self {
        Value::Record(Arc::new(record))
    }
}

impl From<Vec<Value>> for Value {
    fn from(items: Vec<Value>) -> Self {
        Value::Array(Arc::new(items))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Value::Text(text) => f.write_str(text),
            Value::DateTime(timestamp) => write!(f, "{timestamp}"),
            _ => {
                let mut json = Vec::new();
                self.write_json(&mut json);
                f.write_str(&String::from_utf8_lossy(&json))
            }
        }
    }
}
