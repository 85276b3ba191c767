//! Finds a CSV file's separator, header row and decimal mark from its first rows.

use super::cell::{Decimal, Numbers, number};
use super::row::filled_rows;
use fanwise_sql::Timestamp;
use std::borrow::Cow;

/// Of two that fit equally well the later wins: a comma is the likeliest to be part of a value.
const SEPARATORS: [u8; 4] = [b',', b'|', b';', b'\t'];

pub(super) struct Dialect {
    pub separator: u8,
    /// Rows above the header, not counting empty ones.
    pub title_rows: usize,
    pub numbers: Numbers,
}

type Row<'a> = Vec<Cow<'a, [u8]>>;

fn filled(row: &Row) -> usize {
    row.iter().filter(|cell| !cell.is_empty()).count()
}

/// How many rows have the commonest width above one, and that width.
fn commonest_width(rows: &[Row]) -> Option<(usize, usize)> {
    let widths = rows.iter().map(Row::len);
    let (count, width) = widths
        .clone()
        .filter(|&w| w > 1)
        .map(|w| (widths.clone().filter(|&other| other == w).count(), w))
        .max()?;
    (2 * count >= rows.len() || count > 1 && rows.last()?.len() == width).then_some((count, width))
}

pub(super) fn detect(sample: &[u8], decimal: Option<Decimal>) -> Dialect {
    let separator = match sample {
        [b's', b'e', b'p', b'=', named, b'\r' | b'\n', ..] => *named,
        _ => {
            let fits = SEPARATORS.into_iter().filter_map(|separator| {
                Some((commonest_width(&filled_rows(sample, separator))?, separator))
            });
            fits.max_by_key(|(fit, _)| *fit)
                .map_or(b',', |(_, separator)| separator)
        }
    };
    let rows = filled_rows(sample, separator);
    let width = commonest_width(&rows).map_or(1, |(_, width)| width);
    let fullest = rows
        .iter()
        .filter(|row| row.len() == width)
        .map(filled)
        .max()
        .unwrap_or(0);
    // One column, such as an index, may have no name.
    let lacks_one_name = |row: &Row| {
        let has_data = row
            .iter()
            .any(|cell| str::from_utf8(cell).is_ok_and(is_data));
        row.len() == width
            && filled(row) + 1 == fullest
            && (filled(row) > 1 || row[0].is_empty())
            && !has_data
    };
    let is_header =
        |row: &Row| (filled(row) >= fullest || lacks_one_name(row)) && !is_remark(row, width);
    let title_rows = rows.iter().position(is_header).unwrap_or(0);
    let cells = || {
        rows.iter()
            .skip(title_rows + 1)
            .flatten()
            .filter_map(|cell| str::from_utf8(cell).ok())
    };
    let shows = |mark, other| {
        cells().any(|cell| number(cell, mark).is_some() && number(cell, other).is_none())
    };
    let numbers = match (
        decimal,
        shows(Decimal::Point, Decimal::Comma),
        shows(Decimal::Comma, Decimal::Point),
    ) {
        (Some(decimal), ..) => Numbers::Known(decimal),
        (None, true, false) => Numbers::Known(Decimal::Point),
        (None, false, true) => Numbers::Known(Decimal::Comma),
        _ => Numbers::Unknown {
            point_may_group: separator == b';',
        },
    };
    Dialect {
        separator,
        title_rows,
        numbers,
    }
}

fn is_remark(row: &Row, width: usize) -> bool {
    row[0].starts_with(b"sep=")
        || row[0].starts_with(b"# ")
        || row[0].starts_with(b"#") && row.len() != width
}

/// Whether a cell is a value that nobody would use as a column's name.
pub(super) fn is_data(cell: &str) -> bool {
    let is_year = cell.len() == 4
        && cell
            .parse()
            .is_ok_and(|year: u16| (1900..2100).contains(&year));
    let is_number = [Decimal::Point, Decimal::Comma]
        .iter()
        .any(|mark| number(cell, *mark).is_some());
    is_number && !is_year || cell.parse::<Timestamp>().is_ok()
}
