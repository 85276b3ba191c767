//! Values as keys of groups, partitions and joins.

use crate::compare::beside_float;
use crate::value::{Record, Value, same_text};
use indexmap::map::raw_entry_v1::{RawEntryApiV1, RawEntryMut};
use indexmap::{Equivalent, IndexMap};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::cmp::Ordering;
use std::hash::{BuildHasher, Hash, Hasher};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A map whose order never depends on its hashes.
pub(crate) type KeyMap<V> = IndexMap<Key, V, hashbrown::DefaultHashBuilder>;

/// A group's values. Nulls are equal, and numbers are equal by value.
#[derive(Clone, Debug)]
pub(crate) enum Key {
    /// Most keys are one value, which then lies in the map itself.
    One(Value),
    Many(Box<[Value]>),
}

impl Key {
    #[inline]
    pub fn new(values: &[Value]) -> Self {
        match values {
            [value] => Key::One(value.clone()),
            _ => Key::Many(values.into()),
        }
    }

    #[inline]
    pub fn values(&self) -> &[Value] {
        match self {
            Key::One(value) => std::slice::from_ref(value),
            Key::Many(values) => values,
        }
    }
}

/// Saved as a list of values.
impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.values().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(|values| Key::new(&values))
    }
}

/// Looks a key up without building it.
pub(crate) struct KeyRef<'a>(pub &'a [Value]);

/// The entry for `key`, made if missing. Only a new entry allocates.
#[inline(always)]
pub(crate) fn entry<'m, V>(
    map: &'m mut KeyMap<V>,
    key: &[Value],
    make: impl FnOnce() -> V,
) -> &'m mut V {
    let hash = map.hasher().hash_one(KeyRef(key));
    let found = (map.raw_entry_mut_v1()).from_hash(hash, |known| KeyRef(key).equivalent(known));
    match found {
        RawEntryMut::Occupied(entry) => entry.into_mut(),
        RawEntryMut::Vacant(entry) => entry.insert_hashed_nocheck(hash, Key::new(key), make()).1,
    }
}

/// Orders any two values: by type, then by value.
#[inline]
pub(crate) fn total_order(a: &Value, b: &Value) -> Ordering {
    match (a, b) {
        (Value::BigInt(a), Value::BigInt(b)) => a.cmp(b),
        (Value::Text(a), Value::Text(b)) => a.cmp(b),
        _ => order_of_others(a, b),
    }
}

fn order_of_others(a: &Value, b: &Value) -> Ordering {
    use Value::*;
    match (a, b) {
        (Float(a), Float(b)) => a.partial_cmp(b).unwrap_or(Ordering::Equal),
        (BigInt(a), Float(b)) => integer_to_float(*a, *b),
        (Float(a), BigInt(b)) => integer_to_float(*b, *a).reverse(),
        (LongFloat(a), _) => total_order(&Float(a.to_f64()), b),
        (_, LongFloat(b)) => total_order(a, &Float(b.to_f64())),
        (Decimal(a), Decimal(b)) => a.compare(*b),
        (Decimal(a), BigInt(b)) => a.compare((*b).into()),
        (Decimal(a), Float(b)) => a.compare_to_float(*b),
        (BigInt(_) | Float(_), Decimal(_)) => total_order(b, a).reverse(),
        (Bit(a), Bit(b)) => a.cmp(b),
        (DateTime(a), DateTime(b)) => a.cmp(b),
        (Array(a), Array(b)) => slice_order(a, b),
        (Record(a), Record(b)) => {
            let ((a_names, a_values), (b_names, b_values)) = (by_name(a), by_name(b));
            a_names
                .cmp(&b_names)
                .then_with(|| slice_order(&a_values, &b_values))
        }
        _ => type_order(a).cmp(&type_order(b)),
    }
}

/// Exact, also where the float cannot hold the integer.
fn integer_to_float(integer: i64, float: f64) -> Ordering {
    let rounded = (integer as f64)
        .partial_cmp(&float)
        .unwrap_or(Ordering::Equal);
    rounded.then_with(|| i128::from(integer).cmp(&(float as i128)))
}

fn by_name(record: &Record) -> (Vec<String>, Vec<Value>) {
    let mut fields: Vec<_> = record
        .fields()
        .map(|(name, value)| (name.to_lowercase(), value.clone()))
        .collect();
    fields.sort_by(|a, b| a.0.cmp(&b.0));
    fields.into_iter().unzip()
}

fn slice_order(a: &[Value], b: &[Value]) -> Ordering {
    let mut orders = a.iter().zip(b).map(|(a, b)| total_order(a, b));
    orders
        .find(|order| order.is_ne())
        .unwrap_or(a.len().cmp(&b.len()))
}

fn type_order(value: &Value) -> u8 {
    match value {
        Value::Null => 0,
        Value::Bit(_) => 1,
        Value::BigInt(_) | Value::Float(_) | Value::LongFloat(_) | Value::Decimal(_) => 2,
        Value::DateTime(_) => 3,
        Value::Text(_) => 4,
        Value::Array(_) => 5,
        Value::Record(_) => 6,
    }
}

/// Folds a value into `seed`, so that values which `=` finds equal give one hash. Saved joins hold these hashes.
pub(crate) fn stable_hash(value: &Value, seed: u64) -> u64 {
    match value {
        Value::Text(text) => match value.meaning() {
            Some(meant) => stable_hash(&meant, seed),
            None => xxh3_64_with_seed(text.as_bytes(), seed),
        },
        Value::Array(items) => items
            .iter()
            .fold(seed, |seed, item| stable_hash(item, seed)),
        _ => xxh3_64_with_seed(&word(value).to_le_bytes(), seed),
    }
}

/// A number that equal values share.
fn word(value: &Value) -> i64 {
    match value {
        Value::Null => 0,
        Value::Bit(bit) => i64::from(*bit),
        Value::BigInt(integer) => *integer,
        Value::Float(float) if float.fract() == 0.0 && float.abs() < 1e19 => *float as i64,
        Value::Float(float) => float.to_bits() as i64,
        Value::LongFloat(long) => word(&Value::Float(long.to_f64())),
        Value::Decimal(decimal) => word(&beside_float(*decimal)),
        Value::DateTime(timestamp) => timestamp.ticks(),
        Value::Text(_) | Value::Array(_) => stable_hash(value, 0) as i64,
        Value::Record(record) => {
            (record.values.iter()).fold(0, |sum: u64, v| sum.wrapping_add(stable_hash(v, 0))) as i64
        }
    }
}

impl Hash for KeyRef<'_> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        for value in self.0 {
            match value {
                Value::Text(text) => hasher.write(text.as_bytes()),
                Value::BigInt(integer) => hasher.write_i64(*integer),
                other => hasher.write_i64(word(other)),
            }
        }
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        KeyRef(self.values()).hash(hasher);
    }
}

impl Equivalent<Key> for KeyRef<'_> {
    #[inline(always)]
    fn equivalent(&self, key: &Key) -> bool {
        match (self.0, key) {
            ([Value::Text(a)], Key::One(Value::Text(b))) => same_text(a, b),
            ([Value::BigInt(a)], Key::One(Value::BigInt(b))) => a == b,
            _ => slice_order(self.0, key.values()).is_eq(),
        }
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        match (self, other) {
            (Key::One(a), Key::One(b)) => total_order(a, b),
            _ => slice_order(self.values(), other.values()),
        }
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Key {}
