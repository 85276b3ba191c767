//! Instants, units and durations. Inside the engine all three are counted in ticks of 100 ns.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, datetime};
use serde::{Deserialize, Serialize};
use std::{fmt, str::FromStr, time::Duration};

pub(crate) const MILLISECOND: i64 = 10_000;
pub(crate) const SECOND: i64 = 1_000 * MILLISECOND;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;
/// Before and after every instant, with room left to add any duration.
pub(crate) const BEGINNING: i64 = i64::MIN / 2;
pub(crate) const NEVER: i64 = i64::MAX / 2;
/// How far an event's time may run ahead of its arrival.
pub(crate) const EARLY_TOLERANCE: i64 = 5 * MINUTE;

const EPOCH: DateTime = datetime(1970, 1, 1, 0, 0, 0, 0);
const FIRST: i64 = -719_162 * DAY;
const LAST: i64 = 2_932_897 * DAY - 1;

/// An instant in UTC, in the years 1 to 9999, to 100 ns. It displays as `2026-03-02T09:00:10.0000000Z`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    /// From units of 100 ns since 1970, clamped to the range.
    pub fn from_ticks(ticks: i64) -> Self {
        Self(ticks.clamp(FIRST, LAST))
    }

    pub fn from_millis(millis: i64) -> Self {
        Self::from_ticks(millis.saturating_mul(MILLISECOND))
    }

    /// Units of 100 ns since 1970.
    pub fn ticks(self) -> i64 {
        self.0
    }

    /// Milliseconds since 1970, rounded down.
    pub fn millis(self) -> i64 {
        self.0.div_euclid(MILLISECOND)
    }

    /// Milliseconds since 1970, rounded up: use it to wait for [`Run::next_tick`](crate::Run::next_tick).
    pub fn millis_ceil(self) -> i64 {
        round_up(self.0, MILLISECOND) / MILLISECOND
    }

    /// The date and time in UTC.
    pub fn civil(self) -> DateTime {
        let nanos = self.0.rem_euclid(SECOND) as i32 * 100;
        EPOCH.saturating_add(SignedDuration::new(self.0.div_euclid(SECOND), nanos))
    }

    /// The text that it displays as.
    pub(crate) fn to_iso(self) -> [u8; 28] {
        let (civil, mut text) = (self.civil(), *b"0000-00-00T00:00:00.0000000Z");
        let mut put = |places: std::ops::Range<usize>, mut number: i32| {
            for digit in text[places].iter_mut().rev() {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
        };
        put(0..4, civil.year().into());
        put(5..7, civil.month().into());
        put(8..10, civil.day().into());
        put(11..13, civil.hour().into());
        put(14..16, civil.minute().into());
        put(17..19, civil.second().into());
        put(20..27, civil.subsec_nanosecond() / 100);
        text
    }

    pub(crate) fn checked(ticks: i64) -> Option<Self> {
        (FIRST..=LAST).contains(&ticks).then_some(Self(ticks))
    }

    pub(crate) fn from_civil(civil: DateTime) -> Option<Self> {
        let since = civil.duration_since(EPOCH);
        Self::checked(since.as_secs() * SECOND + i64::from(since.subsec_nanos() / 100))
    }

    /// Reads `2026-03-02[T09:00[:10[.5]][Z|+01:00]]`, with `T` or a space. It runs for every event, and fails
    /// quickly on other text.
    pub(crate) fn from_iso(text: &str) -> Option<Self> {
        let [y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, ref rest @ ..] = *text.as_bytes() else {
            return None;
        };
        let year = pair(y0, y1, 99)? * 100 + pair(y2, y3, 99)?;
        let date = Date::new(
            year as i16,
            pair(m0, m1, 12)? as i8,
            pair(d0, d1, 31)? as i8,
        )
        .ok()?;
        let midnight = date.duration_since(EPOCH.date()).as_secs() * SECOND;
        match rest {
            [] => Self::checked(midnight),
            [b'T' | b't' | b' ', time @ ..] => Self::checked(midnight + time_of_day(time)?),
            _ => None,
        }
    }
}

/// Reads the times of events that follow one another, which mostly lie in the same minute.
#[derive(Default)]
pub(crate) struct MinuteCache(Option<([u8; 16], i64)>);

impl MinuteCache {
    /// As [`Timestamp::from_iso`], for a text with a time of day.
    #[inline(always)]
    pub fn read(&mut self, text: &str) -> Option<Timestamp> {
        let (minute, rest) = text.as_bytes().split_first_chunk()?;
        let start = match &self.0 {
            Some((known, start)) if known == minute => *start,
            _ => {
                let start = Timestamp::from_iso(text.get(..minute.len())?)?.0;
                self.0.insert((*minute, start)).1
            }
        };
        Timestamp::checked(start + after_minute(rest)?)
    }
}

#[inline(always)]
fn pair(tens: u8, ones: u8, max: i64) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    let number = i64::from(tens) * 10 + i64::from(ones);
    (tens < 10 && ones < 10 && number <= max).then_some(number)
}

fn time_of_day(text: &[u8]) -> Option<i64> {
    let [h0, h1, b':', m0, m1, ref rest @ ..] = *text else {
        return None;
    };
    Some(pair(h0, h1, 23)? * HOUR + pair(m0, m1, 59)? * MINUTE + after_minute(rest)?)
}

/// What the seconds and the zone add.
#[inline(always)]
fn after_minute(mut rest: &[u8]) -> Option<i64> {
    let mut ticks = 0;
    if let [b':', s0, s1, after @ ..] = rest {
        ticks += pair(*s0, *s1, 59)? * SECOND;
        rest = after;
        if let [b'.' | b',', b'0'..=b'9', ..] = rest {
            rest = &rest[1..];
            let mut scales = [1_000_000, 100_000, 10_000, 1_000, 100, 10, 1].iter();
            while let [digit @ b'0'..=b'9', after @ ..] = rest {
                ticks += i64::from(digit - b'0') * scales.next().unwrap_or(&0);
                rest = after;
            }
        }
    }
    Some(ticks - zone_offset(rest)?)
}

/// Reads nothing, `Z`, `+01`, `+0100` or `+01:00`.
#[inline]
pub(crate) fn zone_offset(text: &[u8]) -> Option<i64> {
    let (sign, hours, minutes) = match *text {
        [] | [b'Z' | b'z'] => return Some(0),
        [sign, h0, h1] => (sign, pair(h0, h1, 23)?, 0),
        [sign, h0, h1, m0, m1] | [sign, h0, h1, b':', m0, m1] => {
            (sign, pair(h0, h1, 23)?, pair(m0, m1, 59)?)
        }
        _ => return None,
    };
    match sign {
        b'+' => Some(hours * HOUR + minutes * MINUTE),
        b'-' => Some(-hours * HOUR - minutes * MINUTE),
        _ => None,
    }
}

impl FromStr for Timestamp {
    type Err = String;

    /// Reads ISO 8601 and other spellings that have only one meaning. No zone means UTC.
    fn from_str(text: &str) -> Result<Self, String> {
        Self::from_iso(text).map_or_else(|| crate::spelling::read_datetime(text), Ok)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.to_iso()))
    }
}

/// The first multiple of `step` at or after `ticks`.
pub(crate) fn round_up(ticks: i64, step: i64) -> i64 {
    ticks + (-ticks).rem_euclid(step)
}

pub(crate) fn to_duration(ticks: i64) -> Duration {
    let ticks = ticks.max(0);
    Duration::new((ticks / SECOND) as u64, (ticks % SECOND) as u32 * 100)
}

/// Reads a duration such as `500ms`, `5s`, `1h 30m` or `20d`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let day_is_24_hours = jiff::SpanRelativeTo::days_are_24_hours();
    let signed = match text.trim() {
        "0" => Ok(SignedDuration::ZERO),
        text => text
            .to_lowercase()
            .parse::<jiff::Span>()
            .and_then(|span| span.to_duration(day_is_24_hours)),
    };
    let duration = signed
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok());
    duration.ok_or_else(|| {
        format!("{text:?} is not a duration; write one like 500ms, 5s, 10m, 1h or 2d")
    })
}

/// A unit of a window, or a part of a date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unit {
    Year,
    Quarter,
    Month,
    DayOfYear,
    Week,
    Weekday,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
}

impl Unit {
    pub const NAMES: [(Unit, &[&str]); 12] = [
        (Unit::Year, &["year", "yy", "yyyy"]),
        (Unit::Quarter, &["quarter", "qq", "q"]),
        (Unit::Month, &["month", "mm", "m"]),
        (Unit::DayOfYear, &["dayofyear", "dy", "y"]),
        (Unit::Week, &["week", "wk", "ww"]),
        (Unit::Weekday, &["weekday", "dw", "w"]),
        (Unit::Day, &["day", "dd", "d"]),
        (Unit::Hour, &["hour", "hh"]),
        (Unit::Minute, &["minute", "mi", "n"]),
        (Unit::Second, &["second", "ss", "s"]),
        (Unit::Millisecond, &["millisecond", "ms"]),
        (Unit::Microsecond, &["microsecond", "mcs"]),
    ];

    pub fn named(name: &str) -> Option<Unit> {
        let singular = name.strip_suffix(['s', 'S']).unwrap_or(name);
        let spelled = |names: &[&str]| {
            names[0].eq_ignore_ascii_case(singular)
                || names.iter().any(|known| known.eq_ignore_ascii_case(name))
        };
        Self::NAMES
            .iter()
            .find(|(_, names)| spelled(names))
            .map(|(unit, _)| *unit)
    }

    /// The length of a unit that windows accept.
    pub fn ticks(self) -> Option<i64> {
        match self {
            Unit::Day => Some(DAY),
            Unit::Hour => Some(HOUR),
            Unit::Minute => Some(MINUTE),
            Unit::Second => Some(SECOND),
            Unit::Millisecond => Some(MILLISECOND),
            Unit::Microsecond => Some(10),
            _ => None,
        }
    }
}
