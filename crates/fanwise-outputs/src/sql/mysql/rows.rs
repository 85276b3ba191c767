//! The rows of a user's query as JSON.

use mysql_async::consts::ColumnType;
use mysql_async::{Row, Value};

use crate::sql::select::{Field, RowWriter, widen};

const BINARY_CHARSET: u16 = 63;

pub(super) fn json(row: &Row) -> String {
    let mut writer = RowWriter::default();
    for (at, column) in row.columns_ref().iter().enumerate() {
        let mut add = |field: Field| writer.add(&column.name_str(), field);
        match row.as_ref(at).unwrap_or(&Value::NULL) {
            // A date of zeros stands for none.
            Value::NULL | Value::Date(_, 0, ..) => add(Field::Null),
            Value::Int(number) => add(Field::Json(number)),
            Value::UInt(number) => add(Field::Json(number)),
            Value::Float(float) => add(Field::Float(widen(*float))),
            Value::Double(float) => add(Field::Float(*float)),
            Value::Date(year, month, day, hour, minute, second, micros) => {
                let date = format!("{year:04}-{month:02}-{day:02}");
                add(Field::Text(&match column.column_type() {
                    ColumnType::MYSQL_TYPE_DATE => date,
                    _ => format!("{date}T{hour:02}:{minute:02}:{second:02}.{micros:06}Z"),
                }));
            }
            Value::Time(is_negative, days, hours, minutes, seconds, micros) => {
                let (sign, hours) = (
                    if *is_negative { "-" } else { "" },
                    days * 24 + u32::from(*hours),
                );
                add(Field::Text(&format!(
                    "{sign}{hours:02}:{minutes:02}:{seconds:02}.{micros:06}"
                )));
            }
            Value::Bytes(bytes) => match (column.column_type(), str::from_utf8(bytes)) {
                (ColumnType::MYSQL_TYPE_BIT, _) => {
                    add(Field::Json(
                        &bytes
                            .iter()
                            .fold(0, |high: u64, low| high << 8 | u64::from(*low)),
                    ));
                }
                (ColumnType::MYSQL_TYPE_JSON, Ok(text)) => add(Field::Json(&text)),
                (ColumnType::MYSQL_TYPE_NEWDECIMAL, Ok(text)) => {
                    // JSON allows no zeros in front, which ZEROFILL adds.
                    let zeros = text
                        .as_bytes()
                        .windows(2)
                        .take_while(|it| it[0] == b'0' && it[1] != b'.');
                    add(Field::Json(&&text[zeros.count()..]));
                }
                (_, Ok(text)) if column.character_set() != BINARY_CHARSET => add(Field::Text(text)),
                _ => add(Field::Binary(bytes)),
            },
        }
    }
    writer.finish()
}
