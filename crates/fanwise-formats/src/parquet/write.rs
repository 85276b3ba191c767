//! Writes spooled rows as a Parquet file with flat, optional columns.

use std::io::{self, Read, Write};
use std::sync::Arc;

use fanwise_sql::{Decimal, Value};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, Int64Type,
};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;

use crate::schema::{Kind, Schema, Seen};
use crate::{digits, spool};

/// A row group is in memory while it is written. It ends with either.
const GROUP_CELLS: usize = 1 << 20;
const GROUP_BYTES: usize = 16 << 20;

pub(crate) fn write_file(
    schema: &Schema,
    spool: impl Read,
    file: impl Write + Send,
) -> io::Result<()> {
    let fields = schema.columns().names().iter().zip(&schema.seen);
    let fields = fields.map(|(name, seen)| column_type(name, seen).map(Arc::new));
    let mut fields = fields.collect::<Result<Vec<_>>>()?;
    // `SELECT *` without a row has no column, and readers refuse such a file.
    if fields.is_empty() {
        fields.push(column_type("empty", &Seen::default())?.into());
    }
    let root = Type::group_type_builder("schema").with_fields(fields);
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    let mut writer =
        SerializedFileWriter::new(file, root.build()?.into(), properties.build().into())?;
    let mut rows = spool::Reader::new(spool);
    while let Some(chunks) = read_group(&mut rows, schema.seen.len())? {
        let mut group = writer.next_row_group()?;
        for (chunk, seen) in chunks.into_iter().zip(&schema.seen) {
            let mut column = group
                .next_column()?
                .expect("the schema has as many columns");
            chunk.write(seen, &mut column)?;
            column.close()?;
        }
        group.close()?;
    }
    writer.close()?;
    Ok(())
}

fn column_type(name: &str, seen: &Seen) -> Result<Type> {
    let of = |physical, logical| {
        Type::primitive_type_builder(name, physical)
            .with_repetition(Repetition::OPTIONAL)
            .with_logical_type(logical)
    };
    let (precision, scale) = (Decimal::DIGITS.into(), seen.scale as i32);
    match seen.kind() {
        Kind::Bit => of(Physical::BOOLEAN, None),
        Kind::Integer => of(Physical::INT64, None),
        Kind::Float => of(Physical::DOUBLE, None),
        Kind::Decimal => of(
            Physical::FIXED_LEN_BYTE_ARRAY,
            Some(LogicalType::decimal(scale, precision)),
        )
        .with_length(size_of::<i128>() as i32)
        .with_precision(precision)
        .with_scale(scale),
        // Nanoseconds would end in the year 2262, and many readers refuse them.
        Kind::DateTime => of(
            Physical::INT64,
            Some(LogicalType::timestamp(true, TimeUnit::MICROS)),
        ),
        Kind::Json => of(Physical::BYTE_ARRAY, Some(LogicalType::Json)),
        Kind::Null | Kind::Text => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
    }
    .build()
}

/// One column of a row group.
#[derive(Clone, Default)]
struct Chunk {
    /// Those that are not null.
    values: Vec<Value>,
    /// For each row, 0 if it is null and else 1.
    levels: Vec<i16>,
}

fn read_group(
    spool: &mut spool::Reader<impl Read>,
    columns: usize,
) -> io::Result<Option<Vec<Chunk>>> {
    let (mut chunks, mut rows) = (vec![Chunk::default(); columns], 0);
    let end = spool.bytes_read + GROUP_BYTES;
    while rows * columns < GROUP_CELLS
        && spool.bytes_read < end
        && let Some(cells) = spool.read()?
    {
        chunks.iter_mut().for_each(|it| it.levels.push(0));
        for (column, value) in cells {
            chunks[column].levels[rows] = 1;
            chunks[column].values.push(value);
        }
        rows += 1;
    }
    Ok((rows > 0).then_some(chunks))
}

impl Chunk {
    fn write(self, seen: &Seen, column: &mut SerializedColumnWriter) -> Result<()> {
        match seen.kind() {
            Kind::Bit => self.write_as::<BoolType>(column, |it| Some(it == Value::Bit(true))),
            Kind::Integer | Kind::DateTime => self.write_as::<Int64Type>(column, |it| match it {
                Value::BigInt(number) => Some(number),
                _ => Some(it.instant()?.ticks().div_euclid(10)),
            }),
            Kind::Float => self.write_as::<DoubleType>(column, |it| match it {
                Value::BigInt(number) => Some(number as f64),
                _ => it.float(),
            }),
            Kind::Decimal => self.write_as::<FixedLenByteArrayType>(column, |it| {
                Some(units(&it, seen.scale)?.to_be_bytes().to_vec().into())
            }),
            Kind::Null | Kind::Json | Kind::Text => self
                .write_as::<ByteArrayType>(column, |it| Some(it.to_string().into_bytes().into())),
        }
    }

    fn write_as<T: DataType>(
        self,
        column: &mut SerializedColumnWriter,
        convert: impl Fn(Value) -> Option<T::T>,
    ) -> Result<()> {
        let values: Option<Vec<_>> = self.values.into_iter().map(convert).collect();
        let values = values.ok_or_else(|| {
            ParquetError::General("a value does not have its column's type".into())
        })?;
        column
            .typed::<T>()
            .write_batch(&values, Some(&self.levels), None)
            .map(drop)
    }
}

/// The number's digits without the point, when it has `scale` digits after that.
fn units(number: &Value, scale: usize) -> Option<i128> {
    let digits = digits::of(number)?;
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    format!("{whole}{fraction:0<scale$}").parse().ok()
}
