//! Gives a CSV cell its type: null if empty, a bit for true and false, a number if it is written as one, else text.

use fanwise_sql::{Value, write_json_string};
use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Decimal {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

/// How a file writes numbers.
#[derive(Clone, Copy)]
pub(super) enum Numbers {
    Known(Decimal),
    /// Nothing shows the mark. In a file with semicolons even `1.234` may be a thousand.
    Unknown {
        point_may_group: bool,
    },
}

fn all_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The cell as a JSON number, if it is one with this mark. Digits that a number would lose, as in `007`, are text.
pub(super) fn number(cell: &str, decimal: Decimal) -> Option<String> {
    let (mark, other) = if decimal == Decimal::Point {
        ('.', ',')
    } else {
        (',', '.')
    };
    // Accountants write a negative amount as (2.25) or 2.25-.
    let bracketed = cell
        .strip_prefix('(')
        .and_then(|rest| rest.strip_suffix(')'));
    let owed = bracketed
        .or(cell.strip_suffix('-'))
        .filter(|amount| amount.contains(mark));
    let negative = cell.strip_prefix(['-', '\u{2212}']).or(owed);
    let (sign, unsigned) = negative.map_or(("", cell), |unsigned| ("-", unsigned));
    let (mantissa, exponent) =
        unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa
        .split_once(mark)
        .map_or((mantissa, None), |(whole, fraction)| {
            (whole, Some(fraction))
        });
    let mut groups = whole.split([other, '\'', '\u{a0}', '\u{202f}']);
    let (head, tail) = (groups.next()?, groups.collect::<Vec<_>>());
    let head = if whole.is_empty() && fraction.is_some() {
        "0"
    } else {
        head
    };
    // Four groups of three with dots are more likely an IP address.
    let is_grouped = head.len() <= 3
        && head != "0"
        && tail
            .iter()
            .all(|group| group.len() == 3 && all_digits(group));
    let is_grouped = is_grouped && (tail.len() != 3 || fraction.is_some() || !whole.contains('.'));
    let is_plain = all_digits(head)
        && (head == "0" || !head.starts_with('0'))
        && fraction.is_none_or(all_digits);
    // `12e3` is more likely a code.
    let has_fair_exponent =
        exponent.is_empty() || fraction.is_some() || exponent.contains(['+', '-']);
    if !(is_plain && (tail.is_empty() || is_grouped) && has_fair_exponent) {
        return None;
    }
    let json = [
        sign,
        head,
        &tail.concat(),
        fraction.map_or("", |_| "."),
        fraction.unwrap_or(""),
        exponent,
    ]
    .concat();
    let is_integer = fraction.is_none() && exponent.is_empty();
    let fits = if is_integer {
        json.parse::<i64>().is_ok()
    } else {
        json.parse().is_ok_and(f64::is_finite)
    };
    fits.then_some(json)
}

enum Typed<'a> {
    Null,
    Bit(bool),
    Integer(i64),
    /// As JSON writes it.
    Number(Cow<'a, str>),
    Text(&'a str),
}

pub(super) enum CellError {
    NotUtf8,
    Ambiguous(String),
}

/// It runs for every cell, so plain numbers, words and dates are recognised before [`number`] is asked.
#[inline(always)]
fn typed(cell: &[u8], numbers: Option<Numbers>) -> Result<Typed<'_>, CellError> {
    let text = || str::from_utf8(cell).map_err(|_| CellError::NotUtf8);
    let numbers = match (cell, numbers) {
        ([], _) => return Ok(Typed::Null),
        (_, None) => return text().map(Typed::Text),
        ([b'a'..=b'z' | b'A'..=b'Z', ..], _) if cell.eq_ignore_ascii_case(b"true") => {
            return Ok(Typed::Bit(true));
        }
        ([b'a'..=b'z' | b'A'..=b'Z', ..], _) if cell.eq_ignore_ascii_case(b"false") => {
            return Ok(Typed::Bit(false));
        }
        ([b'a'..=b'z' | b'A'..=b'Z', ..], _) => return text().map(Typed::Text),
        (_, Some(numbers)) => numbers,
    };
    let (sign, unsigned) = cell.strip_prefix(b"-").map_or((1, cell), |it| (-1, it));
    let (mut whole, mut rest) = (0i64, unsigned);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        (whole, rest) = (
            whole.wrapping_mul(10).wrapping_add(i64::from(digit - b'0')),
            after,
        );
    }
    let digits = unsigned.len() - rest.len();
    let is_plain = digits == 1 || (2..=18).contains(&digits) && unsigned[0] != b'0';
    let has_points = matches!(
        numbers,
        Numbers::Known(Decimal::Point)
            | Numbers::Unknown {
                point_may_group: false
            }
    );
    Ok(match rest {
        [] if is_plain => Typed::Integer(sign * whole),
        [b'.', fraction @ ..]
            if is_plain
                && has_points
                && !fraction.is_empty()
                && fraction.iter().all(u8::is_ascii_digit) =>
        {
            Typed::Number(text()?.into())
        }
        [b'-' | b'/' | b':' | b' ', ..] => Typed::Text(text()?),
        _ => match local_number(text()?, numbers).map_err(CellError::Ambiguous)? {
            Some(json) => Typed::Number(json.into()),
            None => Typed::Text(text()?),
        },
    })
}

fn local_number(cell: &str, numbers: Numbers) -> Result<Option<String>, String> {
    let point_may_group = match numbers {
        Numbers::Known(decimal) => return Ok(number(cell, decimal)),
        Numbers::Unknown { point_may_group } => point_may_group,
    };
    match (number(cell, Decimal::Point), number(cell, Decimal::Comma)) {
        (Some(a), Some(b)) if a != b && (point_may_group || cell.contains(',')) => Err(format!(
            "{cell} could be {a} or {b}; give --decimal point or --decimal comma"
        )),
        (point, comma) => Ok(point.or(comma.filter(|_| point_may_group))),
    }
}

/// Appends the cell as JSON. Without `numbers`, its column is declared as text.
pub(super) fn write_cell(
    cell: &[u8],
    numbers: Option<Numbers>,
    out: &mut Vec<u8>,
) -> Result<(), CellError> {
    match typed(cell, numbers)? {
        Typed::Null => Value::Null.write_json(out),
        Typed::Bit(bit) => Value::Bit(bit).write_json(out),
        Typed::Integer(integer) => Value::BigInt(integer).write_json(out),
        Typed::Number(json) => out.extend_from_slice(json.as_bytes()),
        Typed::Text(text) => write_json_string(text, out),
    }
    Ok(())
}

/// Makes `value` what reading the JSON of [`write_cell`] would give.
#[inline(always)]
pub(super) fn read_cell(
    cell: &[u8],
    numbers: Option<Numbers>,
    value: &mut Value,
) -> Result<(), CellError> {
    match typed(cell, numbers)? {
        Typed::Null => *value = Value::Null,
        Typed::Bit(bit) => *value = Value::Bit(bit),
        Typed::Integer(integer) => value.set_integer(integer),
        Typed::Number(json) => *value = Value::from_json_number(&json).unwrap_or_default(),
        Typed::Text(text) => value.set_text(text),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quick_tests_agree_with_the_full_reading_of_numbers() {
        const PIECES: [&str; 15] = [
            "0",
            "1",
            "25",
            "300",
            "999999999",
            ".",
            ",",
            "-",
            "e",
            "+",
            "(",
            ")",
            "'",
            "\u{a0}",
            "\u{2212}",
        ];
        let unknown = |point_may_group| Numbers::Unknown { point_may_group };
        let notations = [
            Numbers::Known(Decimal::Point),
            Numbers::Known(Decimal::Comma),
            unknown(true),
            unknown(false),
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30_000 {
            let cell: String = (0..random.usize(1..6))
                .map(|_| PIECES[random.usize(..PIECES.len())])
                .collect();
            for numbers in notations {
                let read = |json: &str| Value::from_json_number(json).unwrap();
                let mut value = Value::Null;
                let quick = read_cell(cell.as_bytes(), Some(numbers), &mut value)
                    .ok()
                    .map(|()| value);
                let full = local_number(&cell, numbers)
                    .ok()
                    .map(|it| it.map_or(cell.as_str().into(), |it| read(&it)));
                assert_eq!(quick, full, "{cell}");
            }
        }
    }
}
