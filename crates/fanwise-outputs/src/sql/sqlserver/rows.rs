//! The rows of a user's query as JSON.

use fanwise_sql::Timestamp;
use tiberius::time::{DateTime2, Time};
use tiberius::{ColumnData, Row};

use super::DAYS_TO_1970;
use crate::sql::cell::TICKS_A_DAY;
use crate::sql::select::{Field, RowWriter, widen};

/// `datetime` and `smalldatetime` count from 1900.
const DAYS_1900_TO_1970: i64 = 25_567;

pub(super) fn json(row: &Row) -> String {
    let mut writer = RowWriter::default();
    for (column, data) in row.cells() {
        add(data, |field| writer.add(column.name(), field));
    }
    writer.finish()
}

fn add(data: &ColumnData, add: impl FnOnce(Field)) {
    let at = |days: i64, ticks| Timestamp::from_ticks(days * TICKS_A_DAY + ticks);
    let ticks =
        |time: Time| time.increments() as i64 * 10_i64.pow(7 - u32::from(time.scale().min(7)));
    let instant = |it: DateTime2| at(i64::from(it.date().days()) - DAYS_TO_1970, ticks(it.time()));
    let text = match data {
        ColumnData::U8(Some(number)) => return add(Field::Json(number)),
        ColumnData::I16(Some(number)) => return add(Field::Json(number)),
        ColumnData::I32(Some(number)) => return add(Field::Json(number)),
        ColumnData::I64(Some(number)) => return add(Field::Json(number)),
        ColumnData::Bit(Some(bit)) => return add(Field::Json(bit)),
        ColumnData::F32(Some(float)) => return add(Field::Float(widen(*float))),
        ColumnData::F64(Some(float)) => return add(Field::Float(*float)),
        ColumnData::Numeric(Some(it)) if it.scale() == 0 => return add(Field::Json(&it.value())),
        ColumnData::Numeric(Some(number)) => return add(Field::Json(number)),
        ColumnData::Binary(Some(bytes)) => return add(Field::Binary(bytes)),
        ColumnData::String(Some(text)) => return add(Field::Text(text)),
        ColumnData::Guid(Some(id)) => id.to_string(),
        ColumnData::Xml(Some(xml)) => xml.to_string(),
        ColumnData::DateTime(Some(it)) => {
            // It counts in 300ths of a second, and is shown to the millisecond.
            let millis = (i64::from(it.seconds_fragments()) * 10 + 1) / 3;
            at(i64::from(it.days()) - DAYS_1900_TO_1970, millis * 10_000).to_string()
        }
        ColumnData::SmallDateTime(Some(it)) => {
            let minutes = i64::from(it.seconds_fragments());
            at(
                i64::from(it.days()) - DAYS_1900_TO_1970,
                minutes * 600_000_000,
            )
            .to_string()
        }
        ColumnData::Time(Some(time)) => at(0, ticks(*time)).civil().time().to_string(),
        ColumnData::Date(Some(it)) => at(i64::from(it.days()) - DAYS_TO_1970, 0)
            .civil()
            .date()
            .to_string(),
        ColumnData::DateTime2(Some(it)) => instant(*it).to_string(),
        // It travels in UTC.
        ColumnData::DateTimeOffset(Some(it)) => instant(it.datetime2()).to_string(),
        _ => return add(Field::Null),
    };
    add(Field::Text(&text));
}

#[cfg(test)]
mod tests {
    use tiberius::numeric::Numeric;
    use tiberius::time::{Date, DateTime, SmallDateTime};

    use super::*;

    #[test]
    fn numbers_and_times_keep_their_values() {
        let (date, time) = (Date::new(719_163), Time::new(61_500, 3));
        #[rustfmt::skip]
        let cases = [
            (ColumnData::Numeric(Some(Numeric::new_with_scale(-50, 2))), "-0.50"),
            (ColumnData::Numeric(Some(Numeric::new_with_scale(7, 0))), "7"),
            (ColumnData::F32(Some(0.1)), "0.1"),
            (ColumnData::I32(None), "null"),
            (ColumnData::Date(Some(date)), "\"1970-01-02\""),
            (ColumnData::Time(Some(time)), "\"00:01:01.5\""),
            (ColumnData::DateTime2(Some(DateTime2::new(date, time))), "\"1970-01-02T00:01:01.5000000Z\""),
            (ColumnData::DateTime(Some(DateTime::new(25_567, 302))), "\"1970-01-01T00:00:01.0070000Z\""),
            (ColumnData::SmallDateTime(Some(SmallDateTime::new(0, 61))), "\"1900-01-01T01:01:00.0000000Z\""),
        ];
        for (data, expected) in cases {
            let mut writer = RowWriter::default();
            add(&data, |field| writer.add("v", field));
            assert_eq!(writer.finish(), format!("{{\"v\":{expected}}}"));
        }
    }
}
