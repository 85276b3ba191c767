//! Conversions between types: CAST, and those that operators and functions make unasked.

use super::Computed;
use crate::decimal::Decimal;
use crate::time::Timestamp;
use crate::value::Value;
use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Type {
    BigInt,
    Float,
    Text,
    DateTime,
    Bit,
    Record,
    Array,
    Decimal { precision: u8, scale: u8 },
}

impl Type {
    pub const NAMES: [(&str, Type); 9] = [
        ("bigint", Type::BigInt),
        ("float", Type::Float),
        ("nvarchar", Type::Text),
        ("datetime", Type::DateTime),
        ("bit", Type::Bit),
        ("record", Type::Record),
        ("array", Type::Array),
        ("decimal", Type::PLAIN_DECIMAL),
        ("numeric", Type::PLAIN_DECIMAL),
    ];

    /// `decimal` without arguments, as in T-SQL.
    const PLAIN_DECIMAL: Type = Type::Decimal {
        precision: 18,
        scale: 0,
    };

    pub fn cast(self, value: &Value) -> Computed {
        match (self, value) {
            (_, Value::Null)
            | (Type::Text, Value::Text(_))
            | (Type::Record, Value::Record(_))
            | (Type::Array, Value::Array(_)) => Ok(value.clone()),
            (Type::BigInt, _) => value.as_integer().map(Value::BigInt),
            (Type::Float, _) => value.as_float().map(Value::Float),
            (Type::Text, _) => Ok(Value::Text(value.as_text().into())),
            (Type::DateTime, _) => value.as_datetime().map(Value::DateTime),
            (Type::Bit, _) => value.as_bit().map(Value::Bit),
            (Type::Decimal { precision, scale }, _) => {
                value.as_decimal(precision, scale).map(Value::Decimal)
            }
            (Type::Record, _) => Err(value.is_not("a record")),
            (Type::Array, _) => Err(value.is_not("an array")),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Number {
    Integer(i64),
    Float(f64),
    Decimal(Decimal),
}

impl From<Number> for Value {
    fn from(number: Number) -> Self {
        match number {
            Number::Integer(integer) => Value::BigInt(integer),
            Number::Float(float) => Value::Float(float),
            Number::Decimal(decimal) => Value::Decimal(decimal),
        }
    }
}

impl Number {
    pub fn read(text: &str) -> Option<Number> {
        // Spares most text both parsers. They read `inf` and `nan`, but those are not finite.
        if text.starts_with(|first: char| first.is_ascii_alphabetic()) {
            return None;
        }
        let text = text.trim();
        let float = || text.parse().ok().filter(|float: &f64| float.is_finite());
        let integer = text.parse().ok().map(Number::Integer);
        integer.or_else(|| float().map(Number::Float))
    }

    pub fn float(self) -> f64 {
        match self {
            Number::Integer(integer) => integer as f64,
            Number::Float(float) => float,
            Number::Decimal(decimal) => decimal.to_f64(),
        }
    }

    /// The same number as a decimal, unless it is a float.
    pub fn exact(self) -> Option<Decimal> {
        match self {
            Number::Integer(integer) => Some(integer.into()),
            Number::Float(_) => None,
            Number::Decimal(decimal) => Some(decimal),
        }
    }
}

impl Value {
    #[cold]
    pub(crate) fn is_not(&self, kind: &str) -> String {
        format!("{} is not {kind}", self.quoted())
    }

    #[inline]
    pub(crate) fn as_number(&self) -> Computed<Number> {
        match self {
            Value::BigInt(integer) => Ok(Number::Integer(*integer)),
            Value::Float(float) => Ok(Number::Float(*float)),
            Value::LongFloat(long) => Ok(Number::Float(long.to_f64())),
            Value::Decimal(decimal) => Ok(Number::Decimal(*decimal)),
            Value::Bit(bit) => Ok(Number::Integer(i64::from(*bit))),
            Value::Text(text) => Number::read(text).ok_or_else(|| self.is_not("a number")),
            _ => Err(self.is_not("a number")),
        }
    }

    pub(crate) fn as_float(&self) -> Computed<f64> {
        self.as_number().map(Number::float)
    }

    /// Cuts off a fraction.
    pub(crate) fn as_integer(&self) -> Computed<i64> {
        let integer = match self.as_number()? {
            Number::Integer(integer) => Some(integer),
            Number::Float(float) => (float.abs() < i64::MAX as f64).then_some(float as i64),
            Number::Decimal(decimal) => decimal.split().0.try_into().ok(),
        };
        integer.ok_or_else(|| format!("{} does not fit in a bigint", self.quoted()))
    }

    /// Rounds the digits that the value is written with, so the float 19.99 gives exactly 19.99.
    fn as_decimal(&self, precision: u8, scale: u8) -> Computed<Decimal> {
        let decimal = match (self, self.as_number()?) {
            (_, Number::Integer(integer)) => Decimal::from(integer).rescale(scale),
            (_, Number::Decimal(decimal)) => decimal.rescale(scale),
            (Value::Text(text), _) => Decimal::read(text.trim(), scale),
            (Value::LongFloat(long), _) => Decimal::read(long.digits(), scale),
            (_, Number::Float(float)) => Decimal::read(zmij::Buffer::new().format(float), scale),
        };
        decimal
            .filter(|decimal| decimal.fits(precision))
            .ok_or_else(|| {
                format!(
                    "{} does not fit in decimal({precision},{scale})",
                    self.quoted()
                )
            })
    }

    pub(crate) fn as_bit(&self) -> Computed<bool> {
        match self {
            Value::Text(text) if text.trim().eq_ignore_ascii_case("true") => Ok(true),
            Value::Text(text) if text.trim().eq_ignore_ascii_case("false") => Ok(false),
            _ => self
                .as_float()
                .map(|number| number != 0.0)
                .map_err(|_| self.is_not("true or false")),
        }
    }

    pub(crate) fn as_text(&self) -> Cow<'_, str> {
        match self {
            Value::Text(text) => Cow::Borrowed(text),
            other => Cow::Owned(other.to_string()),
        }
    }

    pub(crate) fn as_datetime(&self) -> Computed<Timestamp> {
        match self {
            Value::DateTime(timestamp) => Ok(*timestamp),
            Value::Text(text) => text.parse(),
            Value::BigInt(_) | Value::Float(_) | Value::LongFloat(_) | Value::Decimal(_) => Err(self.is_not(
                "a datetime; for Unix time write DATEADD(second, x, '1970-01-01'), or millisecond",
            )),
            _ => Err(self.is_not("a datetime")),
        }
    }
}
