//! Floats that were written with more digits than 64 bits can hold.

use crate::eval::Number;
use crate::value::{Text, Value};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Any 15 digits survive the trip through an f64 that is not subnormal, and one byte is the point.
const SURE_BYTES: usize = 16;

/// A float that remembers how it was written, so that a query which only passes it on loses no digit. To everything
/// that computes, it is the nearest `f64`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LongFloat {
    nearest: f64,
    digits: Arc<Text>,
}

impl LongFloat {
    /// The nearest `f64`, which is finite.
    pub fn to_f64(&self) -> f64 {
        self.nearest
    }

    /// The JSON number as it was written. It may have an exponent.
    pub fn digits(&self) -> &str {
        &self.digits
    }
}

/// Reads a JSON number that is not a bigint. None if it is beyond the range of floats.
#[inline]
pub(crate) fn read_float(json: &str) -> Option<Value> {
    let nearest: f64 = json.parse().ok()?;
    if json.len() <= SURE_BYTES && nearest.is_normal() {
        return Some(Value::Float(nearest));
    }
    nearest
        .is_finite()
        .then(|| match prints_back(nearest, json) {
            true => Value::Float(nearest),
            false => Value::LongFloat(LongFloat {
                nearest,
                digits: Arc::new(json.into()),
            }),
        })
}

/// The value of a short JSON number that has a point and no exponent, from its `digits`, of which `places` follow the
/// point. Those and the power of ten are exact as floats, so the one division rounds correctly.
#[inline]
pub(crate) fn short_float(json: &[u8], digits: i64, places: usize) -> Option<f64> {
    const POWERS: [f64; SURE_BYTES - 1] = [
        1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14,
    ];
    let sign = if json.starts_with(b"-") { -1.0 } else { 1.0 };
    (json.len() <= SURE_BYTES).then(|| sign * digits as f64 / POWERS[places])
}

/// Whether `float` prints as a number of the same value. A whole number must also keep its form, having no exponent.
fn prints_back(float: f64, json: &str) -> bool {
    let mut buffer = zmij::Buffer::new();
    let printed = buffer.format(float);
    printed == json || json.contains(['.', 'e', 'E']) && significant(printed).eq(significant(json))
}

/// The digits from the first to the last that is not zero.
fn significant(number: &str) -> impl Iterator<Item = u8> {
    let mantissa = number.split(['e', 'E']).next().unwrap_or(number);
    let trimmed = mantissa.trim_matches(['-', '0', '.']);
    trimmed.bytes().filter(|byte| *byte != b'.')
}

/// The digits of a number, or of text that spells one, if an `f64` would lose some of them.
pub(crate) fn long_digits(value: &Value) -> Option<String> {
    match value {
        Value::LongFloat(long) => Some(long.digits().into()),
        Value::Text(text) => long_digits(&Value::number(text)?),
        _ => None,
    }
}

impl Value {
    /// Reads a valid JSON number as an event's would be read. None if it is beyond the range of floats.
    #[inline]
    pub fn from_json_number(json: &str) -> Option<Value> {
        json.parse()
            .ok()
            .map(Value::BigInt)
            .or_else(|| read_float(json))
    }

    /// Reads a number as an event's would be read, but also in forms that JSON lacks, such as `+1` and `.5`.
    pub fn number(text: &str) -> Option<Value> {
        let plain = Value::from(Number::read(text)?);
        Some(match crate::json::read_value(text.as_bytes()) {
            Ok(long @ Value::LongFloat(_)) => long,
            _ => plain,
        })
    }
}
