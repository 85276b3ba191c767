//! A strict JSON scanner that reads or skips one value at a time.
//!
//! Its methods take a place in the text and give the place after what they passed, so that it stays in a register.

use super::guess::{Names, Path};
use super::skip::{self, token};
use crate::error::shorten;
use crate::float::short_float;
use crate::limits::NESTING;
use crate::value::{Record, Text, Value, cut, folded, same_text};
use fanwise_json::plain_end;
use std::sync::Arc;

/// The most items that are kept for reuse, and the most bytes of the buffer for strings.
const SPARE_ITEMS: usize = 16;
const SPARE_BYTES: usize = 4096;

/// Why the text is unusable. A thin pointer keeps the scanner's results in registers.
pub(super) struct Invalid(Box<Reason>);
struct Reason(String);
pub(super) type Scan<T = usize> = Result<T, Invalid>;

impl Invalid {
    #[cold]
    fn new(reason: String) -> Self {
        Invalid(Box::new(Reason(reason)))
    }
}

impl From<Invalid> for String {
    fn from(invalid: Invalid) -> String {
        invalid.0.0
    }
}

pub(crate) fn read_value(json: &[u8]) -> Result<Value, String> {
    let (mut spare, mut value) = (Spare::default(), Value::Null);
    let mut scanner = Scanner::new(json, &mut spare)?;
    let end = scanner.read(0, &mut value, 0)?;
    scanner.end(end)?;
    Ok(value)
}

pub(crate) fn read_record(json: &[u8]) -> Result<Value, String> {
    let mut record = Value::Null;
    read_record_into(json, &mut record, &mut Spare::default()).map(|()| record)
}

/// Reuses the memory of what `record` holds, as [`Scanner::read`] does.
pub(crate) fn read_record_into(
    json: &[u8],
    record: &mut Value,
    spare: &mut Spare,
) -> Result<(), String> {
    let mut scanner = Scanner::new(json, spare)?;
    let brace = scanner.expect_object()? - 1;
    let end = scanner.read(brace, record, 0)?;
    Ok(scanner.end(end)?)
}

/// Refuses a record that the reader would refuse for its names.
pub(crate) fn check_names(record: &Record) -> Result<(), String> {
    Ok(check_distinct(record.names.iter())?)
}

/// Refuses names that are the same in some case, since a query could not tell them apart.
pub(super) fn check_distinct<'a>(
    names: impl ExactSizeIterator<Item = &'a Text> + Clone,
) -> Scan<()> {
    const FEW: usize = 24;
    let repeats = |(index, name): (usize, &Text)| {
        names
            .clone()
            .take(index)
            .any(|earlier| earlier.eq_ignore_ascii_case(name))
    };
    if names.len() <= FEW
        && names.clone().all(|name| name.is_ascii())
        && !names.clone().enumerate().any(repeats)
    {
        return Ok(());
    }

    let lower = |name: &Text| {
        if name.is_ascii() {
            name.to_ascii_lowercase()
        } else {
            folded(name).collect()
        }
    };
    let mut names: Vec<(Text, &Text)> = names.map(|name| (lower(name), name)).collect();
    names.sort_unstable();
    let Some(pair) = names.windows(2).find(|pair| pair[0].0 == pair[1].0) else {
        return Ok(());
    };
    let (first, second) = (shorten(pair[0].1), shorten(pair[1].1));
    Err(Invalid::new(match first == second {
        true => format!("the field {first:?} appears twice"),
        false => format!("the fields {first:?} and {second:?} differ only by case"),
    }))
}

/// Memory that is reused from one event to the next.
#[derive(Default)]
pub(crate) struct Spare {
    /// The records that an array lost when it was read over with a shorter one.
    items: Vec<Value>,
    unescaped: String,
}

pub(super) struct Scanner<'a> {
    pub text: &'a str,
    spare: &'a mut Spare,
}

impl<'a> Scanner<'a> {
    #[inline(always)]
    pub fn new(json: &'a [u8], spare: &'a mut Spare) -> Scan<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let text = simdutf8::basic::from_utf8(json).or_else(|_| str::from_utf8(json));
        text.map(|text| Scanner { text, spare }).map_err(|error| {
            Invalid::new(format!("invalid UTF-8 at byte {}", error.valid_up_to() + 1))
        })
    }

    #[inline(always)]
    fn byte(&self, at: usize) -> Option<u8> {
        self.text.as_bytes().get(at).copied()
    }

    /// See [`token`].
    #[inline(always)]
    pub fn token(&self, at: usize) -> (usize, u8) {
        token(self.text.as_bytes(), at)
    }

    #[cold]
    fn expected(&self, at: usize, what: &str) -> Invalid {
        Invalid::new(
            match self.text.get(at..).and_then(|rest| rest.chars().next()) {
                Some(found) => format!(
                    "invalid JSON: expected {what} at byte {}, found {found:?}",
                    at + 1
                ),
                None => format!("invalid JSON: expected {what}, but the text ends"),
            },
        )
    }

    /// Arrays and further objects are refused here only when the text could not be split into events. What kept it from
    /// that, a flaw further on, is then the better reason.
    #[cold]
    fn unwanted(&mut self, mut at: usize, wanted: &str) -> Invalid {
        let refusal = self.expected(at, wanted);
        let mut names = Names::new();
        while let (start, b'[' | b'{') = self.token(at) {
            match self.skip(start, 0, &mut names, Path::default()) {
                Ok(end) => at = end,
                Err(flaw) => return flaw,
            }
        }
        refusal
    }

    /// Passes the brace that opens the text.
    #[inline(always)]
    pub fn expect_object(&mut self) -> Scan {
        match self.token(0) {
            (at, b'{') => Ok(at + 1),
            (at, _) => Err(self.unwanted(at, "an object")),
        }
    }

    #[inline(always)]
    pub fn end(&mut self, at: usize) -> Scan<()> {
        let length = self.text.len();
        if at == length || self.token(at).0 == length {
            return Ok(());
        }
        Err(self.unwanted(self.token(at).0, "nothing more"))
    }

    /// Passes a comma or `close`, and says whether another item follows. `is_first` if there has been no item yet.
    #[inline(always)]
    pub fn more(&self, at: usize, close: u8, is_first: bool) -> Scan<(usize, bool)> {
        match self.token(at) {
            (at, byte) if byte == close => Ok((at + 1, false)),
            (at, _) if is_first => Ok((at, true)),
            (at, b',') => Ok((at + 1, true)),
            (at, _) if close == b'}' => Err(self.expected(at, "',' or '}'")),
            (at, _) => Err(self.expected(at, "',' or ']'")),
        }
    }

    /// Reads a field's name into `name`, and passes the colon after it. Sets `is_new` if that changed `name`.
    #[inline(always)]
    pub fn name(&mut self, at: usize, name: &mut Text, is_new: &mut bool) -> Scan {
        let (quote, first) = self.token(at);
        if first != b'"' {
            return Err(self.expected(quote, "a name in double quotes"));
        }
        let end = self.string(quote + 1, |text| {
            if !same_text(text, name) {
                (*name, *is_new) = (text.into(), true);
            }
        })?;
        match self.token(end) {
            (colon, b':') => Ok(colon + 1),
            (at, _) => Err(self.expected(at, "':'")),
        }
    }

    /// Gives `take` the string whose text begins at `start`.
    #[inline(always)]
    fn string(&mut self, start: usize, take: impl FnOnce(&str)) -> Scan {
        let end = plain_end(self.text.as_bytes(), start);
        let (text, end) = match self.byte(end) {
            Some(b'"') => (&self.text[start..end], end),
            _ => {
                let end = self.unescape(start, end)?;
                (self.spare.unescaped.as_str(), end)
            }
        };
        take(text);
        Ok(end + 1)
    }

    /// Builds the string that is plain from `start` to `at`, and gives the place of its closing quote.
    #[inline(never)]
    fn unescape(&mut self, start: usize, mut at: usize) -> Scan {
        self.spare.unescaped.clear();
        self.spare.unescaped.shrink_to(SPARE_BYTES);
        self.spare.unescaped.push_str(&self.text[start..at]);
        while self.byte(at) == Some(b'\\') {
            let escaped = match self.byte(at + 1) {
                Some(byte @ (b'"' | b'\\' | b'/')) => Some(char::from(byte)),
                Some(b'b') => Some('\x08'),
                Some(b'f') => Some('\x0c'),
                Some(b'n') => Some('\n'),
                Some(b'r') => Some('\r'),
                Some(b't') => Some('\t'),
                _ => None,
            };
            let plain = match escaped {
                Some(character) => {
                    self.spare.unescaped.push(character);
                    at + 2
                }
                None => self.code_units(at)?,
            };
            at = plain_end(self.text.as_bytes(), plain);
            self.spare.unescaped.push_str(&self.text[plain..at]);
        }
        match self.byte(at) {
            Some(b'"') => Ok(at),
            _ => Err(self.expected(at, "a closing quote")),
        }
    }

    /// Unescapes a run of `\uXXXX`, in which two may make one character.
    fn code_units(&mut self, mut at: usize) -> Scan {
        let mut units = Vec::new();
        while units.is_empty() || self.text[at..].starts_with("\\u") {
            let digits =
                (self.text.get(at + 1..at + 6)).and_then(|escape| escape.strip_prefix('u'));
            let unit = digits
                .filter(|d| !d.starts_with('+'))
                .and_then(|d| u16::from_str_radix(d, 16).ok());
            units.push(unit.ok_or_else(|| self.expected(at + 1, "an escape"))?);
            at += 6;
        }
        let characters =
            char::decode_utf16(units).map(|it| it.unwrap_or(char::REPLACEMENT_CHARACTER));
        self.spare.unescaped.extend(characters);
        Ok(at)
    }

    /// Appends at least one digit to `number`, which is right for up to 18.
    #[inline(always)]
    fn digits(&self, start: usize, number: &mut i64) -> Scan {
        let mut at = start;
        while let Some(digit @ 0..=9) = self.byte(at).map(|it| it.wrapping_sub(b'0')) {
            *number = number.wrapping_mul(10).wrapping_add(digit.into());
            at += 1;
        }
        match at > start {
            true => Ok(at),
            false => Err(self.expected(at, "a digit")),
        }
    }

    #[inline(always)]
    fn number(&self, start: usize, is_negative: bool, value: &mut Value) -> Scan {
        let (first, mut whole) = (start + usize::from(is_negative), 0);
        let end = match self.byte(first) {
            Some(b'0') => first + 1,
            _ => self.digits(first, &mut whole)?,
        };
        if end - start > 18 || matches!(self.byte(end), Some(b'.' | b'e' | b'E')) {
            return self.long_number(start, end, whole, value);
        }
        value.set_integer(if is_negative { -whole } else { whole });
        Ok(end)
    }

    /// The number that began at `start`, whose whole part ends at `point` and has the given `digits`.
    #[inline(never)]
    fn long_number(&self, start: usize, point: usize, mut digits: i64, value: &mut Value) -> Scan {
        let mut at = point;
        if self.byte(at) == Some(b'.') {
            at = self.digits(at + 1, &mut digits)?;
        }
        if let Some(b'e' | b'E') = self.byte(at) {
            let sign = usize::from(matches!(self.byte(at + 1), Some(b'+' | b'-')));
            at = self.digits(at + 1 + sign, &mut 0)?;
        } else if at > point
            && let Some(float) =
                short_float(&self.text.as_bytes()[start..at], digits, at - point - 1)
        {
            *value = Value::Float(float);
            return Ok(at);
        }
        let text = &self.text[start..at];
        *value = Value::from_json_number(text).ok_or_else(|| {
            Invalid::new(format!(
                "the number {} is too large for a float",
                shorten(text)
            ))
        })?;
        Ok(at)
    }

    #[inline(never)]
    fn word(&self, at: usize, value: &mut Value) -> Scan {
        let (length, word) = match self.text.as_bytes()[at..] {
            [b't', b'r', b'u', b'e', ..] => (4, Value::Bit(true)),
            [b'f', b'a', b'l', b's', b'e', ..] => (5, Value::Bit(false)),
            [b'n', b'u', b'l', b'l', ..] => (4, Value::Null),
            _ => return Err(self.expected(at, "a value")),
        };
        *value = word;
        Ok(at + length)
    }

    /// Overwrites `value` with the next one, reusing its memory where nothing else shares it. Events of one input are
    /// much alike, so reading each over an earlier one seldom allocates.
    #[inline(always)]
    pub fn read(&mut self, at: usize, value: &mut Value, depth: usize) -> Scan {
        let (at, first) = self.token(at);
        if first == b'"' {
            self.string(at + 1, |text| value.set_text(text))
        } else if first.is_ascii_digit() || first == b'-' {
            self.number(at, first == b'-', value)
        } else if first == b'{' || first == b'[' {
            self.nested(at, value, depth)
        } else {
            self.word(at, value)
        }
    }

    /// A value that fails halfway is dropped, since its names may be unchecked.
    #[inline(never)]
    fn nested(&mut self, at: usize, value: &mut Value, depth: usize) -> Scan {
        if depth >= NESTING {
            return Err(Invalid::new(format!(
                "the JSON is nested more than {NESTING} levels deep"
            )));
        }
        let is_record = self.byte(at) == Some(b'{');
        let end = loop {
            match value {
                Value::Record(old) if is_record => break self.record(at + 1, unshare(old), depth),
                Value::Array(old) if !is_record => break self.array(at + 1, unshare(old), depth),
                _ if is_record => *value = Value::Record(Arc::default()),
                _ => *value = Value::Array(Arc::default()),
            }
        };
        end.inspect_err(|_| *value = Value::Null)
    }

    #[inline(always)]
    fn record(&mut self, at: usize, record: &mut Record, depth: usize) -> Scan {
        let Record { names, values, .. } = record;
        let (mut at, mut more) = self.more(at, b'}', true)?;
        let (mut count, mut has_new_names) = (0, false);
        while more {
            if count == names.len() {
                names.push(Text::default());
                values.push(Value::Null);
                has_new_names = true;
            }
            at = self.name(at, &mut names[count], &mut has_new_names)?;
            at = self.read(at, &mut values[count], depth + 1)?;
            count += 1;
            (at, more) = self.more(at, b'}', false)?;
        }
        record.cut(count);
        record.arrival = None;
        if has_new_names {
            check_distinct(record.names.iter())?;
        }
        Ok(at)
    }

    #[inline(always)]
    fn array(&mut self, at: usize, items: &mut Vec<Value>, depth: usize) -> Scan {
        let (mut at, mut more) = self.more(at, b']', true)?;
        let mut count = 0;
        while more {
            if count == items.len() {
                items.push(self.spare.items.pop().unwrap_or_default());
            }
            at = self.read(at, &mut items[count], depth + 1)?;
            count += 1;
            (at, more) = self.more(at, b']', false)?;
        }
        while items.len() > count
            && self.spare.items.len() < SPARE_ITEMS
            && let Some(record) = items.pop_if(|it| matches!(it, Value::Record(_)))
        {
            self.spare.items.push(record);
        }
        cut(items, count);
        Ok(at)
    }

    /// Checks a value without building it.
    #[inline(always)]
    pub fn skip(&mut self, at: usize, depth: usize, names: &mut Names, path: Path) -> Scan {
        match skip::value(self.text.as_bytes(), at, depth, names, path) {
            Some(end) => Ok(end),
            None => self.find_flaw(at, depth),
        }
    }

    #[cold]
    #[inline(never)]
    fn find_flaw(&mut self, at: usize, depth: usize) -> Scan {
        self.read(at, &mut Value::Null, depth)
    }
}

/// The value to overwrite: the old one, or an empty one if others still use that.
#[inline]
fn unshare<T: Clone + Default>(shared: &mut Arc<T>) -> &mut T {
    if Arc::strong_count(shared) > 1 {
        *shared = Arc::default();
    }
    Arc::make_mut(shared)
}
