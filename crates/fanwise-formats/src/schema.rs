//! Finds the columns, and the type of each, that hold all rows so far without a loss.

use std::io::{self, Read};

use fanwise_sql::{Decimal, Text, Value};
use serde::{Deserialize, Serialize};

use crate::{Columns, digits, spool};

const COLUMNS_MAX: usize = 2000;
const NAME_BYTES_MAX: usize = 1024;
/// Every integer up to this size is also a float.
const EXACT_FLOAT_MAX: u64 = 1 << 53;

/// It only ever gains columns and widens types.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Schema {
    columns: Columns,
    /// One for each column.
    pub(crate) seen: Vec<Seen>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    #[default]
    Null,
    Bit,
    Integer,
    Float,
    Decimal,
    DateTime,
    Json,
    Text,
}

/// What a column's values have been.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Seen {
    widest: Kind,
    has_floats: bool,
    has_large_integers: bool,
    /// The most digits before the point. Floats count only after [`Schema::measure_decimals`].
    whole: usize,
    /// The same after the point.
    pub scale: usize,
}

impl Seen {
    fn add(&mut self, value: &Value) {
        let kind = match value {
            Value::Null => return,
            Value::Bit(_) => Kind::Bit,
            Value::BigInt(number) => {
                let size = number.unsigned_abs();
                self.has_large_integers |= size > EXACT_FLOAT_MAX;
                self.whole = self
                    .whole
                    .max(size.checked_ilog10().map_or(0, |it| it as usize + 1));
                Kind::Integer
            }
            Value::Float(_) => Kind::Float,
            Value::LongFloat(_) if digits::exact_float(value).is_some() => Kind::Float,
            Value::LongFloat(_) | Value::Decimal(_) => {
                self.measure(value);
                Kind::Decimal
            }
            Value::DateTime(_) => Kind::DateTime,
            Value::Array(_) | Value::Record(_) => Kind::Json,
            Value::Text(_) => Kind::Text,
        };
        self.has_floats |= kind == Kind::Float;
        self.widest = match (self.widest, kind) {
            (known, new) if known == new => known,
            (Kind::Null, new) => new,
            (Kind::Integer, Kind::Float) | (Kind::Float, Kind::Integer) => Kind::Float,
            (Kind::Integer | Kind::Float, Kind::Decimal)
            | (Kind::Decimal, Kind::Integer | Kind::Float) => Kind::Decimal,
            _ => Kind::Text,
        };
    }

    fn measure(&mut self, number: &Value) {
        let Some(digits) = digits::of(number) else {
            self.widest = Kind::Text;
            return;
        };
        let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
        self.whole = self.whole.max(whole.trim_start_matches(['-', '0']).len());
        self.scale = self.scale.max(match number {
            Value::Decimal(decimal) => decimal.scale().into(),
            _ => fraction.len(),
        });
    }

    pub fn kind(&self) -> Kind {
        let kind = match self.widest {
            Kind::Float if self.has_large_integers => Kind::Decimal,
            kind => kind,
        };
        match kind {
            Kind::Decimal if self.whole + self.scale > Decimal::DIGITS.into() => Kind::Text,
            kind => kind,
        }
    }
}

impl Schema {
    /// Has these columns even if no row comes.
    pub fn new(names: &[Text]) -> Self {
        Self {
            columns: Columns::new(names),
            seen: vec![Seen::default(); names.len()],
        }
    }

    pub fn columns(&self) -> &Columns {
        &self.columns
    }

    /// Whether one that was read back from storage is safe to use.
    pub fn is_whole(&self) -> bool {
        self.seen.len() == self.columns.0.len()
    }

    /// Appends a row to the spool of a CSV or Parquet file. If it cannot, gives the reason and changes nothing.
    pub fn spool<'a>(
        &mut self,
        fields: impl ExactSizeIterator<Item = (&'a str, &'a Value)>,
        spool: &mut Vec<u8>,
    ) -> Result<(), String> {
        let (mut cells, mut next) = (Vec::with_capacity(fields.len()), 0);
        for (name, value) in fields {
            let column = self.columns.find_or_add(name, next);
            if column >= COLUMNS_MAX || name.len() > NAME_BYTES_MAX {
                self.columns.0.truncate(self.seen.len());
                return Err(format!(
                    "a CSV or Parquet file may have {COLUMNS_MAX} columns, each named in up to {NAME_BYTES_MAX} bytes"
                ));
            }
            cells.extend((!value.is_null()).then_some((column, value)));
            next = column + 1;
        }
        if self.columns.0.is_empty() {
            return Err("a CSV or Parquet file needs a column, and the row has none".into());
        }
        self.seen.resize(self.columns.0.len(), Seen::default());
        cells
            .iter()
            .for_each(|(column, value)| self.seen[*column].add(value));
        spool::append(&cells, spool);
        Ok(())
    }

    /// Counts the digits of floats that share a column with decimals. That is slow and rare, so it takes a pass of its own.
    pub(crate) fn measure_decimals(&mut self, spool: impl Read) -> io::Result<()> {
        let is_mixed = |seen: &Seen| seen.has_floats && seen.kind() == Kind::Decimal;
        if !self.seen.iter().any(is_mixed) {
            return Ok(());
        }
        let mut rows = spool::Reader::new(spool);
        while let Some(cells) = rows.read()? {
            for (column, value) in cells {
                if is_mixed(&self.seen[column]) {
                    self.seen[column].measure(&value);
                }
            }
        }
        Ok(())
    }
}
