//! Converts a value for a kind of column. What a database would silently change is refused here.

use std::borrow::Cow;

use fanwise_sql::{Timestamp, Value};

use crate::digits;

/// Every integer up to this size is also a float.
pub(super) const EXACT_FLOAT_MAX: u64 = 1 << 53;
pub(super) const TICKS_A_DAY: i64 = 86_400 * 10_000_000;

/// What a column holds, as far as conversion cares.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Bit,
    Integer,
    Float,
    Decimal,
    Text,
    DateTime,
    Json,
    /// MySQL's `BIGINT UNSIGNED`, which reaches beyond an `i64`.
    Unsigned,
    /// MySQL's `YEAR`, which would read 5 as 2005.
    Year,
    /// SQLite's integer and numeric columns: they hold any value, but turn text that looks like a number into one.
    Numeric,
    /// SQLite's columns without a type, which hold any value as it is.
    Any,
    /// The database converts and checks the value.
    #[default]
    Other,
}

impl Kind {
    /// The kind of column that is created for a value.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Bit(_) => Self::Bit,
            Value::BigInt(_) => Self::Integer,
            Value::Float(_) => Self::Float,
            Value::LongFloat(_) if digits::exact_float(value).is_some() => Self::Float,
            Value::LongFloat(_) | Value::Decimal(_) => Self::Decimal,
            Value::Null | Value::Text(_) => Self::Text,
            Value::DateTime(_) => Self::DateTime,
            Value::Array(_) | Value::Record(_) => Self::Json,
        }
    }

    /// The kind of a column whose type a database server calls `name`.
    pub fn named(name: &str) -> Self {
        match name {
            "boolean" => Self::Bit,
            "tinyint" | "smallint" | "mediumint" | "int" | "integer" | "bigint" => Self::Integer,
            "real" | "float" | "double" | "double precision" => Self::Float,
            "decimal" | "numeric" | "money" | "smallmoney" => Self::Decimal,
            "json" | "jsonb" => Self::Json,
            "char" | "varchar" | "nchar" | "nvarchar" | "character" | "character varying"
            | "text" | "ntext" | "citext" | "tinytext" | "mediumtext" | "longtext" => Self::Text,
            "date"
            | "datetime"
            | "datetime2"
            | "smalldatetime"
            | "datetimeoffset"
            | "timestamp"
            | "timestamp with time zone"
            | "timestamp without time zone" => Self::DateTime,
            _ => Self::Other,
        }
    }
}

/// A parameter of a statement. A null has its column's kind, since SQL Server wants a type for it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Cell<'a> {
    /// The row has no such column. Where it is sent nevertheless, it is a null.
    Absent(Kind),
    Null(Kind),
    Bit(bool),
    Integer(i64),
    Float(f64),
    Text(Cow<'a, str>),
    DateTime(Timestamp),
}

impl<'a> Cell<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::Text(text.into())
    }

    pub fn is_given(&self) -> bool {
        !matches!(self, Self::Absent(_))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Absent(_) | Self::Null(_))
    }

    /// `None` if a column of this kind cannot hold the value.
    pub fn new(value: &'a Value, kind: Kind) -> Option<Self> {
        use Kind::{Any, Bit, DateTime, Decimal, Float, Integer, Json, Numeric, Other, Text};
        Some(match (kind, value) {
            (_, Value::Null) => Self::Null(kind),
            (Json, _) => {
                let mut json = Vec::new();
                value.write_json(&mut json);
                Self::Text(String::from_utf8(json).ok()?.into())
            }
            (Numeric, Value::Text(text)) if looks_numeric(text) => {
                Self::new(value, Integer).or_else(|| Self::new(value, Float))?
            }
            // SQL Server would read it as 0.
            (Decimal, Value::Text(text)) if text.trim().is_empty() => return None,
            (Text | Decimal | Numeric | Any | Other, Value::Text(text)) => Self::text(text),
            (Numeric | Any, Value::LongFloat(_) | Value::Decimal(_)) => Self::new(value, Integer)
                .or_else(|| digits::exact_float(value).map(Self::Float))
                .or_else(|| Self::new(value, Text).filter(|_| kind == Any))?,
            (Text, _)
            | (
                Other,
                Value::BigInt(_) | Value::Float(_) | Value::LongFloat(_) | Value::Decimal(_),
            )
            | (Numeric | Any | Other, Value::Array(_) | Value::Record(_)) => {
                Self::Text(value.to_string().into())
            }
            (Bit | Numeric | Any, Value::Bit(bit)) => Self::Bit(*bit),
            (Integer | Numeric | Any, Value::BigInt(number)) => Self::Integer(*number),
            (Float | Numeric | Any, Value::Float(number)) => Self::Float(*number),
            (DateTime, _) | (Numeric | Any | Other, Value::DateTime(_)) => {
                Self::DateTime(value.instant()?)
            }
            (Bit, Value::BigInt(number @ (0 | 1))) => Self::Bit(*number == 1),
            (Bit, _) => return None,
            (Integer, _) => Self::Integer(whole(value)?),
            (Kind::Unsigned, _) => Self::Text(whole::<u64>(value)?.to_string().into()),
            (Kind::Year, _) => Self::Integer(whole(value).filter(|it| !(1..100).contains(it))?),
            (Decimal | Other, Value::Bit(bit)) => Self::text(if *bit { "1" } else { "0" }),
            // As it stands, unless it has an exponent, so that a column without a scale keeps the zeros of 1.50.
            (Decimal, Value::LongFloat(_) | Value::Decimal(_)) => match value.to_string() {
                text if text.contains(['e', 'E']) => Self::Text(digits::plain(&text)?.into()),
                text => Self::Text(text.into()),
            },
            (Decimal, _) => Self::Text(digits::of(value)?.into()),
            (Float, Value::BigInt(number)) if number.unsigned_abs() <= EXACT_FLOAT_MAX => {
                Self::Float(*number as f64)
            }
            (Float, Value::LongFloat(number)) => Self::Float(number.to_f64()),
            (Float, Value::Decimal(number)) => Self::Float(number.to_f64()),
            (Float, Value::Text(text)) => {
                Self::Float(spelled_by(text).filter(|it: &f64| it.is_finite())?)
            }
            (Float, _) => return None,
        })
    }

    /// Writes it as PostgreSQL reads it. A null is nothing.
    pub fn write_text(&self, out: &mut impl std::fmt::Write) {
        let written = match self {
            Self::Absent(_) | Self::Null(_) => Ok(()),
            Self::Bit(bit) => out.write_str(if *bit { "1" } else { "0" }),
            Self::Integer(number) => out.write_str(itoa::Buffer::new().format(*number)),
            Self::Float(number) => write!(out, "{number:?}"),
            Self::Text(text) => out.write_str(text),
            Self::DateTime(timestamp) => write!(out, "{timestamp}"),
        };
        written.expect("the buffer grows");
    }

    /// Writes it as an element in the literal of a PostgreSQL array.
    pub fn push_element(&self, literal: &mut String) {
        if self.is_null() {
            return literal.push_str("NULL");
        }
        literal.push('"');
        match self {
            Self::Text(text) if text.contains(['\\', '"']) => {
                literal.push_str(&text.replace('\\', "\\\\").replace('"', "\\\""));
            }
            _ => self.write_text(literal),
        }
        literal.push('"');
    }

    /// Roughly the bytes that it takes to send.
    pub fn size(&self) -> usize {
        match self {
            Self::Text(text) => text.len() + 8,
            _ => 16,
        }
    }
}

/// The literal of a PostgreSQL array with elements of this kind.
pub(super) fn array_literal(items: &[Value], kind: Kind) -> Option<String> {
    let element = |item: &Value| match item {
        Value::Array(inner) if kind != Kind::Json => array_literal(inner, kind),
        _ => {
            let mut text = String::new();
            Cell::new(item, kind)?.push_element(&mut text);
            Some(text)
        }
    };
    let elements: Option<Vec<_>> = items.iter().map(element).collect();
    Some(format!("{{{}}}", elements?.join(",")))
}

fn whole<T: std::str::FromStr + ToString + From<bool>>(value: &Value) -> Option<T> {
    match value {
        Value::Bit(bit) => Some(T::from(*bit)),
        Value::Text(text) => spelled_by(text),
        _ => digits::of(value)?.parse().ok(),
    }
}

fn looks_numeric(text: &str) -> bool {
    text.trim().parse::<f64>().is_ok() && text.contains(|it: char| it.is_ascii_digit())
}

/// The number that is written just so, but for zeros that end a fraction. `007`, `+1` and `1e5` may be codes.
fn spelled_by<T: std::str::FromStr + ToString>(text: &str) -> Option<T> {
    let digits = match text.split_once('.') {
        Some((whole, fraction))
            if !fraction.is_empty() && fraction.bytes().all(|it| it == b'0') =>
        {
            whole
        }
        Some(_) => text.trim_end_matches('0'),
        None => text,
    };
    digits
        .parse()
        .ok()
        .filter(|it: &T| it.to_string() == digits)
}
