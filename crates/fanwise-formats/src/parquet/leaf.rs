//! One primitive column of a Parquet file: its levels, and its values as JSON.

use std::io::Write;

use base64::{Engine, prelude::BASE64_STANDARD};
use fanwise_sql::{Decimal, Timestamp, Value, write_json_string};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use serde_json::value::RawValue;

const TICKS_A_DAY: i64 = 86_400 * 10_000_000;

/// What a column's integers or bytes stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Plain,
    Unsigned,
    Decimal { scale: i32 },
    Date,
    Time { nanos: i64 },
    Timestamp { nanos: i64 },
    Interval,
    Text,
    Json,
    Uuid,
    Float16,
}

impl Meaning {
    /// The library fills in the older, converted type wherever a logical type has one.
    fn of(column: &ColumnDescriptor) -> Self {
        use ConvertedType as Old;
        let nanos = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Time(time)), _) => Self::Time {
                nanos: nanos(&time.unit),
            },
            (Some(LogicalType::Timestamp(time)), _) => Self::Timestamp {
                nanos: nanos(&time.unit),
            },
            (Some(LogicalType::Uuid), _) => Self::Uuid,
            (Some(LogicalType::Float16), _) => Self::Float16,
            (_, Old::TIME_MILLIS) => Self::Time { nanos: 1_000_000 },
            (_, Old::TIME_MICROS) => Self::Time { nanos: 1_000 },
            (_, Old::TIMESTAMP_MILLIS) => Self::Timestamp { nanos: 1_000_000 },
            (_, Old::TIMESTAMP_MICROS) => Self::Timestamp { nanos: 1_000 },
            (_, Old::UINT_8 | Old::UINT_16 | Old::UINT_32 | Old::UINT_64) => Self::Unsigned,
            (_, Old::DECIMAL) => Self::Decimal {
                scale: column.type_scale(),
            },
            (_, Old::DATE) => Self::Date,
            (_, Old::INTERVAL) => Self::Interval,
            (_, Old::UTF8 | Old::ENUM) => Self::Text,
            (_, Old::JSON) => Self::Json,
            _ => Self::Plain,
        }
    }

    /// `unsigned` is the same bits, read as a number without a sign.
    fn write_integer(self, number: i64, unsigned: u64, out: &mut Vec<u8>) -> Option<()> {
        let instant = |nanos: i64| {
            let ticks = (i128::from(number) * i128::from(nanos)).div_euclid(100);
            Timestamp::from_ticks(ticks.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
        };
        match self {
            Self::Unsigned => write!(out, "{unsigned}").ok(),
            Self::Decimal { scale } => write_decimal(number.into(), scale, out),
            Self::Date => write!(out, "\"{}\"", instant(TICKS_A_DAY * 100).civil().date()).ok(),
            Self::Time { nanos } => write!(out, "\"{}\"", instant(nanos).civil().time()).ok(),
            Self::Timestamp { nanos } => write_value(Value::DateTime(instant(nanos)), out),
            _ => write_value(Value::BigInt(number), out),
        }
    }

    fn write_bytes(self, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Json if serde_json::from_slice::<&RawValue>(bytes).is_ok() => out.extend(bytes),
            Self::Text | Self::Json => write_json_string(str::from_utf8(bytes).ok()?, out),
            Self::Decimal { scale } => {
                let sign = i128::from(*bytes.first()? as i8 >> 7);
                let push =
                    |units: i128, byte: &u8| Some(units.checked_mul(256)? | i128::from(*byte));
                write_decimal(bytes.iter().try_fold(sign, push)?, scale, out)?;
            }
            Self::Uuid => write!(out, "\"{}\"", uuid::Uuid::from_slice(bytes).ok()?).ok()?,
            Self::Float16 => {
                write_float(half_float(u16::from_le_bytes(bytes.try_into().ok()?)), out)?
            }
            Self::Interval => {
                let parts: [[u8; 4]; 3] = bytes.as_chunks().0.try_into().ok()?;
                let [months, days, millis] = parts.map(u32::from_le_bytes);
                write!(
                    out,
                    r#"{{"months":{months},"days":{days},"milliseconds":{millis}}}"#
                )
                .ok()?;
            }
            _ => write_json_string(&BASE64_STANDARD.encode(bytes), out),
        }
        Some(())
    }
}

fn write_value(value: Value, out: &mut Vec<u8>) -> Option<()> {
    value.write_json(out);
    Some(())
}

/// The language has no infinity and no NaN.
fn write_float(float: f64, out: &mut Vec<u8>) -> Option<()> {
    write_value(
        if float.is_finite() {
            Value::Float(float)
        } else {
            Value::Null
        },
        out,
    )
}

fn write_decimal(units: i128, scale: i32, out: &mut Vec<u8>) -> Option<()> {
    write_value(
        Value::Decimal(Decimal::new(units, scale.try_into().ok()?)?),
        out,
    )
}

fn half_float(bits: u16) -> f64 {
    let (exponent, fraction) = (i32::from(bits >> 10 & 31), f64::from(bits & 1023));
    let size = match exponent {
        0 => fraction * 2f64.powi(-24),
        31 => f64::NAN,
        _ => (1024.0 + fraction) * 2f64.powi(exponent - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

/// The entries of some whole rows.
#[derive(Default)]
struct Batch {
    entries: usize,
    /// Empty where the level can only be 0.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    /// The values that are not null, and where each ends.
    json: Vec<u8>,
    ends: Vec<usize>,
    next_entry: usize,
    next_value: usize,
}

impl Batch {
    fn read<T: DataType>(
        reader: &mut ColumnReaderImpl<T>,
        rows: usize,
        write: impl Fn(&T::T, &mut Vec<u8>) -> Option<()>,
    ) -> Result<Self> {
        let (mut batch, mut values) = (Self::default(), Vec::new());
        let (definitions, repetitions) =
            (Some(&mut batch.definitions), Some(&mut batch.repetitions));
        (_, _, batch.entries) = reader.read_records(rows, definitions, repetitions, &mut values)?;
        for value in &values {
            let unreadable = "a value is not of its type, or is a decimal of more than 38 digits";
            write(value, &mut batch.json)
                .ok_or_else(|| ParquetError::General(unreadable.into()))?;
            batch.ends.push(batch.json.len());
        }
        Ok(batch)
    }
}

pub(super) struct Leaf {
    column: ColumnDescPtr,
    reader: ColumnReader,
    batch: Batch,
}

impl Leaf {
    pub fn new(column: ColumnDescPtr, reader: ColumnReader) -> Self {
        Self {
            column,
            reader,
            batch: Batch::default(),
        }
    }

    /// Reads the entries of the next rows.
    pub fn fill(&mut self, rows: usize) -> Result<()> {
        use ColumnReader::*;
        let meaning = Meaning::of(&self.column);
        let batch = match &mut self.reader {
            BoolColumnReader(reader) => {
                Batch::read(reader, rows, |it, out| write_value(Value::Bit(*it), out))
            }
            Int32ColumnReader(reader) => Batch::read(reader, rows, |it, out| {
                meaning.write_integer((*it).into(), it.cast_unsigned().into(), out)
            }),
            Int64ColumnReader(reader) => Batch::read(reader, rows, |it, out| {
                meaning.write_integer(*it, it.cast_unsigned(), out)
            }),
            // Spark's and Impala's timestamps.
            Int96ColumnReader(reader) => Batch::read(reader, rows, |it, out| {
                Meaning::Timestamp { nanos: 1_000 }.write_integer(it.to_micros(), 0, out)
            }),
            // By way of its digits, so that 0.1 does not become 0.10000000149.
            FloatColumnReader(reader) => Batch::read(reader, rows, |it, out| {
                write_float(it.to_string().parse().ok()?, out)
            }),
            DoubleColumnReader(reader) => {
                Batch::read(reader, rows, |it, out| write_float(*it, out))
            }
            ByteArrayColumnReader(reader) => {
                Batch::read(reader, rows, |it, out| meaning.write_bytes(it.data(), out))
            }
            FixedLenByteArrayColumnReader(reader) => {
                Batch::read(reader, rows, |it, out| meaning.write_bytes(it.data(), out))
            }
        };
        self.batch = batch.map_err(|error| match error {
            ParquetError::General(message) => self.error(message),
            other => self.error(other),
        })?;
        Ok(())
    }

    fn error(&self, message: impl std::fmt::Display) -> ParquetError {
        ParquetError::General(format!("the column {}: {message}", self.column.path()))
    }

    /// Of the next entry, which must exist.
    pub fn definition(&self) -> Result<i16> {
        let Batch {
            entries,
            definitions,
            next_entry,
            ..
        } = &self.batch;
        match next_entry < entries {
            true => Ok(definitions.get(*next_entry).copied().unwrap_or(0)),
            false => Err(self.error("it ends early")),
        }
    }

    /// Of the next entry, if the batch has one.
    pub fn repetition(&self) -> Option<i16> {
        self.batch.repetitions.get(self.batch.next_entry).copied()
    }

    /// Moves past an entry without a value.
    pub fn skip(&mut self) {
        self.batch.next_entry += 1;
    }

    /// Moves past an entry, and gives its value.
    pub fn take(&mut self) -> Result<&[u8]> {
        let at = self.batch.next_value;
        let end = *self
            .batch
            .ends
            .get(at)
            .ok_or_else(|| self.error("it ends early"))?;
        let start = at
            .checked_sub(1)
            .map_or(0, |before| self.batch.ends[before]);
        (self.batch.next_entry, self.batch.next_value) = (self.batch.next_entry + 1, at + 1);
        Ok(&self.batch.json[start..end])
    }
}
