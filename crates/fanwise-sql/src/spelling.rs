//! Datetimes that are not in ISO 8601's extended form. A spelling with two meanings is refused.

use crate::error::shorten;
use crate::time::{Timestamp, zone_offset};
use jiff::civil::{Date, Time};

const YEAR_FIRST: [&str; 4] = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"];
const NAMED_MONTH: [&str; 6] = [
    "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%d/%b/%Y",
];
/// Dots put the day first everywhere; slashes and dashes differ by country.
const YEAR_LAST: [&str; 5] = ["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"];
const TIMES: [&str; 5] = [
    "%H:%M:%S%.f",
    "%H:%M",
    "%I:%M:%S%.f%p",
    "%I:%M%p",
    "%H%M%S%.f",
];
const WEEKDAYS: [&str; 7] = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];
const LONGEST: usize = 80;

pub(crate) fn read_datetime(text: &str) -> Result<Timestamp, String> {
    let cause = match readings(text).as_deref() {
        Some([only]) => return Ok(*only),
        Some([_, _, ..]) => "could have the day or the month first",
        _ => "is not a datetime",
    };
    Err(format!(
        "{:?} {cause}; write it like 2026-03-02T09:00:00Z",
        shorten(text)
    ))
}

/// A quick test that spares most text the search for a format: is there a year, and another number?
pub(crate) fn resembles_datetime(text: &str) -> bool {
    // Most text is ruled out by its count of digits alone.
    if !(8..=LONGEST).contains(&text.len()) || text.bytes().filter(u8::is_ascii_digit).count() < 5 {
        return false;
    }
    let numbers = text.as_bytes().split(|byte| !byte.is_ascii_digit());
    let mut numbers = numbers.filter(|digits| !digits.is_empty());
    numbers.clone().any(|digits| matches!(digits.len(), 4 | 8)) && numbers.nth(1).is_some()
}

pub(crate) fn check_unambiguous(text: &str) -> Result<(), String> {
    match resembles_datetime(text) && readings(text).is_some_and(|found| found.len() > 1) {
        true => read_datetime(text).map(drop),
        false => Ok(()),
    }
}

fn readings(text: &str) -> Option<Vec<Timestamp>> {
    let text = Some(text.trim()).filter(|text| text.len() <= LONGEST)?;
    if let Some(timestamp) = Timestamp::from_iso(text) {
        return Some(vec![timestamp]);
    }
    let (date, time) = split(text);
    let (time, offset) = read_time(&time)?;
    let dates = YEAR_FIRST.iter().chain(&NAMED_MONTH).chain(&YEAR_LAST);
    // A year of two digits could be in either century, and at either end of the date.
    let dates = dates.filter_map(|format| Date::strptime(format, &date).ok());
    let dates = dates.filter(|read| read.year() >= 1000 && date.contains(&read.year().to_string()));
    // Only the eight-digit form says where the month ends.
    let dates = dates.filter(|_| date.len() >= 8);
    let local = dates.filter_map(|date| Timestamp::from_civil(date.to_datetime(time)));
    let mut found: Vec<_> = local
        .filter_map(|local| Timestamp::checked(local.ticks() - offset))
        .collect();
    found.dedup();
    Some(found)
}

/// The date's words joined by spaces, and the time's joined by nothing.
fn split(text: &str) -> (String, String) {
    let mut text = text.to_uppercase();
    let is_separator = |w: &[u8]| w[0].is_ascii_digit() && w[1] == b'T' && w[2].is_ascii_digit();
    let separator = text.as_bytes().windows(3).position(is_separator);
    let time_after_separator = separator.map(|at| text.split_off(at + 1));
    let words = text
        .split(|c: char| c.is_whitespace() || c == ',')
        .filter(|word| !word.is_empty());
    let words: Vec<_> = words
        .skip_while(|word| WEEKDAYS.iter().any(|day| word.starts_with(day)))
        .collect();
    match time_after_separator {
        Some(time) => (words.join(" "), time[1..].replace(' ', "")),
        None => {
            let time_starts = words
                .iter()
                .position(|word| word.contains(':'))
                .unwrap_or(words.len());
            (
                words[..time_starts].join(" "),
                words[time_starts..].concat(),
            )
        }
    }
}

fn read_time(text: &str) -> Option<(Time, i64)> {
    if text.is_empty() {
        return Some((Time::midnight(), 0));
    }
    let text = text.replace("UTC", "").replace("GMT", "");
    let (clock, zone) = text.split_at(text.find(['+', '-', 'Z']).unwrap_or(text.len()));
    let time = TIMES
        .iter()
        .find_map(|format| Time::strptime(format, clock).ok())?;
    Some((time, zone_offset(zone.as_bytes())?))
}
