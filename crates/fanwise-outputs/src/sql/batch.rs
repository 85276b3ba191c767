//! Fits rows to a table's columns.

use fanwise_sql::{Timestamp, Value};

use super::cell::{Cell, Kind, TICKS_A_DAY, array_literal};
use super::table::{Column, Table};
use crate::{Error, Row, digits, fields};

/// Converts the first row, and the following ones for as long as they fit the table as it is.
///
/// Each row gets one cell for each of the table's columns. A row must give a value for every column in `required`.
pub(super) fn convert<'a>(
    table: &Table,
    rows: &'a [Row],
    required: &[usize],
) -> Result<Vec<Cell<'a>>, Error> {
    let mut cells = Vec::with_capacity(rows.len() * table.columns.len());
    for row in rows {
        let start = cells.len();
        cells.extend(table.columns.iter().map(|it| Cell::Absent(it.kind)));
        match fill(table, row, required, &mut cells[start..]) {
            Ok(()) => {}
            Err(reason) if start == 0 => return Err(Error::Unfit(reason)),
            Err(_) => {
                cells.truncate(start);
                break;
            }
        }
    }
    Ok(cells)
}

fn fill<'a>(
    table: &Table,
    row: &'a Row,
    required: &[usize],
    cells: &mut [Cell<'a>],
) -> Result<(), String> {
    for (guess, (name, value)) in row.fields().enumerate() {
        let at = table.position(name, guess).ok_or_else(|| {
            let shown: String = name.chars().take(80).collect();
            format!("the table has no column {shown:?}")
        })?;
        cells[at] = cell(table, at, value)?;
    }
    if !cells.iter().any(Cell::is_given) {
        return Err("the row has no columns".into());
    }
    for (name, value) in fields(&row.optional) {
        let is_open = |at: &usize| !cells[*at].is_given() && !table.columns[*at].is_computed;
        if let Some(at) = table.position(name, 0).filter(is_open) {
            cells[at] = cell(table, at, value)?;
        }
    }
    match required.iter().find(|at| cells[**at].is_null()) {
        Some(at) => Err(format!(
            "the key column {:?} is missing or null; to update by other columns, name them with `key`",
            table.columns[*at].name
        )),
        None => Ok(()),
    }
}

fn cell<'a>(table: &Table, at: usize, value: &'a Value) -> Result<Cell<'a>, String> {
    let column = &table.columns[at];
    let Column {
        name, type_name, ..
    } = column;
    if column.is_computed {
        return Err(format!("the table computes the column {name:?} itself"));
    }
    let cell = match (column.element, value) {
        (Some(kind), Value::Array(items)) => {
            array_literal(items, kind).map(|it| Cell::Text(it.into()))
        }
        (_, Value::Null) if column.replaces_null => None,
        // MySQL would round the last half second of a day up to the next.
        _ if type_name == "date" => value
            .instant()
            .map(|it| Cell::DateTime(start_of_day(it)))
            .or_else(|| Cell::new(value, column.kind)),
        _ => Cell::new(value, column.kind),
    };
    // Nobody chose the types of a table that fanwise created, so a value must not be converted or rounded to fit them.
    let is_altered = |cell: &Cell| {
        table.is_ours && (column.better_kind(value).is_some() || alters(column, cell, value))
    };
    cell.filter(|it| holds(column, it) && !is_altered(it))
        .ok_or_else(|| {
            let found = match (column.kind, Kind::of(value)) {
                (Kind::Float | Kind::Numeric | Kind::Decimal, Kind::Decimal) => {
                    "number with all its digits; CAST it to float or to nvarchar(max)"
                }
                _ => value.type_name(),
            };
            format!("the column {name:?} is {type_name} and cannot hold this {found}")
        })
}

fn start_of_day(at: Timestamp) -> Timestamp {
    Timestamp::from_ticks(at.ticks() - at.ticks().rem_euclid(TICKS_A_DAY))
}

fn holds(column: &Column, cell: &Cell) -> bool {
    let Cell::Text(text) = cell else {
        return true;
    };
    let is_long = |length| text.len() > length && text.chars().count() > length;
    // MySQL reads a number that is no member as a position, even if it comes as text.
    let is_position = |labels: &Vec<String>| {
        text.trim().parse::<i128>().is_ok() && !labels.iter().any(|it| it == text)
    };
    !column.length.is_some_and(is_long) && !column.labels.as_ref().is_some_and(is_position)
}

/// Whether the value would read back as another.
fn alters(column: &Column, cell: &Cell, value: &Value) -> bool {
    match (cell, value) {
        (Cell::Integer(number), Value::Text(text)) => number.to_string() != text.as_str(),
        (Cell::Float(number), Value::Text(text)) => number.to_string() != text.as_str(),
        (Cell::Float(_), Value::LongFloat(_) | Value::Decimal(_)) => {
            digits::exact_float(value).is_none()
        }
        (Cell::Text(text), _) if column.kind == Kind::Decimal => {
            digits::plain(text).is_none_or(|plain| {
                let scale = plain.split_once('.').map_or(0, |it| it.1.len());
                column.scale.is_some_and(|it| scale > it)
                    || matches!(value, Value::Text(_)) && plain != *text
            })
        }
        _ => false,
    }
}
