//! A strict JSON scanner that reads or skips one value at a time.

use super::skip;
use crate::error::shorten;
use crate::limits::NESTING;
use crate::value::{Record, Text, Value, folded, overwrite};
use fanwise_json::plain_end;
use std::sync::Arc;

/// Why the text is unusable. A thin pointer keeps the scanner's results in registers.
pub(super) struct Invalid(Box<Reason>);
struct Reason(String);
pub(super) type Scan<T = ()> = Result<T, Invalid>;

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
    let (mut scanner, mut value) = (Scanner::new(json)?, Value::Null);
    scanner.read(&mut value, 0)?;
    scanner.end()?;
    Ok(value)
}

pub(crate) fn read_record(json: &[u8]) -> Result<Value, String> {
    let mut record = Value::Null;
    read_record_into(json, &mut record).map(|()| record)
}

/// Reuses the memory of what `record` holds, as [`Scanner::read`] does.
pub(crate) fn read_record_into(json: &[u8], record: &mut Value) -> Result<(), String> {
    let mut scanner = Scanner::new(json)?;
    scanner.expect_object()?;
    scanner.at -= 1;
    scanner.read(record, 0)?;
    Ok(scanner.end()?)
}

/// Refuses a record that the reader would refuse for its names.
pub(crate) fn check_names(record: &Record) -> Result<(), String> {
    Ok(check_distinct(record.names.iter())?)
}

/// Refuses names that are the same in some case, since a query could not tell them apart.
pub(super) fn check_distinct<'a>(names: impl ExactSizeIterator<Item = &'a Text> + Clone) -> Scan {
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

pub(super) struct Scanner<'a> {
    pub text: &'a str,
    pub at: usize,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(json: &'a [u8]) -> Scan<Self> {
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let text = simdutf8::basic::from_utf8(json).or_else(|_| str::from_utf8(json));
        text.map(|text| Scanner { text, at: 0 }).map_err(|error| {
            Invalid::new(format!("invalid UTF-8 at byte {}", error.valid_up_to() + 1))
        })
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    #[inline]
    fn byte(&self) -> Option<u8> {
        self.text.as_bytes().get(self.at).copied()
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Option<u8> {
        self.at = skip::spaces(self.text.as_bytes(), self.at);
        self.byte()
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[cold]
    fn expected(&self, what: &str) -> Invalid {
        Invalid::new(
            match self
                .text
                .get(self.at..)
                .and_then(|rest| rest.chars().next())
            {
                Some(found) => format!(
                    "invalid JSON: expected {what} at byte {}, found {found:?}",
                    self.at + 1
                ),
                None => format!("invalid JSON: expected {what}, but the text ends"),
            },
        )
    }

    /// Arrays and further objects are refused here only when the text could not be split into events. What kept it from
    /// that, a flaw further on, is then the better reason.
    #[cold]
    fn unwanted(&mut self, wanted: &str) -> Invalid {
        let refusal = self.expected(wanted);
        while let Some(b'[' | b'{') = self.peek() {
            if let Err(flaw) = self.skip(0) {
                return flaw;
            }
        }
        refusal
    }

    #[inline]
    pub fn expect_object(&mut self) -> Scan {
        if self.eat(b'{') {
            Ok(())
        } else {
            Err(self.unwanted("an object"))
        }
    }

    #[inline]
    pub fn end(&mut self) -> Scan {
        self.peek()
            .map_or(Ok(()), |_| Err(self.unwanted("nothing more")))
    }

    /// After an item: whether another follows before `close`.
    #[inline]
    pub fn more(&mut self, close: u8) -> Scan<bool> {
        match self.peek() {
            Some(byte) if byte == b',' || byte == close => {
                self.at += 1;
                Ok(byte == b',')
            }
            _ => Err(self.expected(if close == b'}' {
                "',' or '}'"
            } else {
                "',' or ']'"
            })),
        }
    }

    /// Reads a field's name into `name`, and the colon after it. Says whether that changed `name`.
    #[inline(always)]
    pub fn name(&mut self, name: &mut Text) -> Scan<bool> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a name in double quotes"));
        }
        self.at += 1;
        let plain = self.plain();
        let is_new = self.byte() != Some(b'"') || plain != name.as_str();
        match is_new {
            true => self.finish_string(plain, name)?,
            false => self.at += 1,
        }
        if self.eat(b':') {
            Ok(is_new)
        } else {
            Err(self.expected("':'"))
        }
    }

    #[inline(always)]
    fn plain(&mut self) -> &'a str {
        let start = self.at;
        self.at = plain_end(self.text.as_bytes(), start);
        &self.text[start..self.at]
    }

    /// Makes `text` the string that starts with `plain`, which was just passed.
    #[inline(always)]
    fn finish_string(&mut self, plain: &str, text: &mut Text) -> Scan {
        overwrite(text, plain);
        if self.byte() != Some(b'"') {
            self.unescape(text)?;
        }
        self.at += 1;
        Ok(())
    }

    /// Appends the rest of a string, up to its closing quote.
    fn unescape(&mut self, text: &mut Text) -> Scan {
        while self.byte() == Some(b'\\') {
            self.at += 1;
            let simple = b"\"\\/bfnrt"
                .iter()
                .position(|&letter| Some(letter) == self.byte());
            if let Some(index) = simple {
                text.push(char::from(b"\"\\/\x08\x0c\n\r\t"[index]));
                self.at += 1;
            } else {
                let mut units = vec![self.code_unit()?];
                while self.rest().starts_with(b"\\u") {
                    self.at += 1;
                    units.push(self.code_unit()?);
                }
                text.push_str(&String::from_utf16_lossy(&units));
            }
            text.push_str(self.plain());
        }
        if self.byte() != Some(b'"') {
            return Err(self.expected("a closing quote"));
        }
        Ok(())
    }

    fn code_unit(&mut self) -> Scan<u16> {
        let digits = self
            .text
            .get(self.at..self.at + 5)
            .and_then(|escape| escape.strip_prefix('u'));
        let unit = digits
            .filter(|d| !d.starts_with('+'))
            .and_then(|d| u16::from_str_radix(d, 16).ok());
        let unit = unit.ok_or_else(|| self.expected("an escape"))?;
        self.at += 5;
        Ok(unit)
    }

    /// At least one digit. The result is right for up to 18.
    #[inline]
    fn digits(&mut self) -> Scan<i64> {
        let (start, mut number) = (self.at, 0i64);
        while let Some(digit @ b'0'..=b'9') = self.byte() {
            number = number
                .wrapping_mul(10)
                .wrapping_add(i64::from(digit - b'0'));
            self.at += 1;
        }
        if self.at > start {
            Ok(number)
        } else {
            Err(self.expected("a digit"))
        }
    }

    /// Passes a number's sign and whole part, and gives them if they are all of it and surely fit a bigint.
    #[inline(always)]
    fn short_integer(&mut self) -> Scan<Option<i64>> {
        let start = self.at;
        let negative = self.byte() == Some(b'-');
        self.at += usize::from(negative);
        let magnitude = if self.byte() == Some(b'0') {
            self.at += 1;
            0
        } else {
            self.digits()?
        };
        if self.at - start > 18 || matches!(self.byte(), Some(b'.' | b'e' | b'E')) {
            return Ok(None);
        }
        Ok(Some(if negative { -magnitude } else { magnitude }))
    }

    /// The number that began at `start`, of which the whole part has been passed.
    fn long_number(&mut self, start: usize) -> Scan<Value> {
        if self.byte() == Some(b'.') {
            self.at += 1;
            self.digits()?;
        }
        if let Some(b'e' | b'E') = self.byte() {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), Some(b'+' | b'-')));
            self.digits()?;
        }
        let text = &self.text[start..self.at];
        Value::from_json_number(text).ok_or_else(|| {
            Invalid::new(format!(
                "the number {} is too large for a float",
                shorten(text)
            ))
        })
    }

    fn word(&mut self) -> Scan<Value> {
        let (length, value) = match self.rest() {
            [b't', b'r', b'u', b'e', ..] => (4, Value::Bit(true)),
            [b'f', b'a', b'l', b's', b'e', ..] => (5, Value::Bit(false)),
            [b'n', b'u', b'l', b'l', ..] => (4, Value::Null),
            _ => return Err(self.expected("a value")),
        };
        self.at += length;
        Ok(value)
    }

    /// Passes the opening bracket that is next, and says whether an item follows.
    #[inline]
    fn open(&mut self, close: u8, depth: usize) -> Scan<bool> {
        if depth >= NESTING {
            return Err(Invalid::new(format!(
                "the JSON is nested more than {NESTING} levels deep"
            )));
        }
        self.at += 1;
        Ok(!self.eat(close))
    }

    /// Overwrites `value` with the next one, reusing its memory where nothing else shares it. Events of one input are
    /// much alike, so reading each over an earlier one seldom allocates.
    #[inline(always)]
    pub fn read(&mut self, value: &mut Value, depth: usize) -> Scan {
        match self.peek() {
            Some(b'"') => {
                self.at += 1;
                let plain = self.plain();
                if !matches!(value, Value::Text(_)) {
                    *value = Value::Text(Text::default());
                }
                if let Value::Text(text) = value {
                    self.finish_string(plain, text)?;
                }
            }
            Some(b'-' | b'0'..=b'9') => {
                let start = self.at;
                match self.short_integer()? {
                    Some(integer) => value.set_integer(integer),
                    None => *value = self.long_number(start)?,
                }
            }
            _ => self.read_other(value, depth)?,
        }
        Ok(())
    }

    /// A value that fails halfway is dropped, since its names may be unchecked.
    fn read_other(&mut self, value: &mut Value, depth: usize) -> Scan {
        *value = match (self.byte(), std::mem::take(value)) {
            (Some(b'{'), Value::Record(old)) => Value::Record(self.record(old, depth)?),
            (Some(b'{'), _) => Value::Record(self.record(Arc::default(), depth)?),
            (Some(b'['), Value::Array(old)) => Value::Array(self.array(old, depth)?),
            (Some(b'['), _) => Value::Array(self.array(Arc::default(), depth)?),
            _ => self.word()?,
        };
        Ok(())
    }

    fn record(&mut self, mut shared: Arc<Record>, depth: usize) -> Scan<Arc<Record>> {
        let Record {
            names,
            values,
            arrival,
        } = unshare(&mut shared);
        let (mut more, mut count, mut has_new_names) = (self.open(b'}', depth)?, 0, false);
        while more {
            if count == names.len() {
                names.push(Text::default());
                values.push(Value::Null);
                has_new_names = true;
            }
            has_new_names |= self.name(&mut names[count])?;
            self.read(&mut values[count], depth + 1)?;
            count += 1;
            more = self.more(b'}')?;
        }
        cut(names, count);
        cut(values, count);
        *arrival = None;
        if has_new_names {
            check_distinct(names.iter())?;
        }
        Ok(shared)
    }

    fn array(&mut self, mut shared: Arc<Vec<Value>>, depth: usize) -> Scan<Arc<Vec<Value>>> {
        let items = unshare(&mut shared);
        let (mut more, mut count) = (self.open(b']', depth)?, 0);
        while more {
            if count == items.len() {
                items.push(Value::Null);
            }
            self.read(&mut items[count], depth + 1)?;
            count += 1;
            more = self.more(b']')?;
        }
        cut(items, count);
        Ok(shared)
    }

    /// Checks a value without building it.
    #[inline(always)]
    pub fn skip(&mut self, depth: usize) -> Scan {
        match skip::value(self.text.as_bytes(), self.at, depth) {
            Some(end) => self.at = end,
            None => self.find_flaw(depth)?,
        }
        Ok(())
    }

    #[cold]
    fn find_flaw(&mut self, depth: usize) -> Scan {
        self.read(&mut Value::Null, depth)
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

/// Also gives back the room of a much longer predecessor, since a window may keep the value for long.
#[inline]
fn cut<T>(items: &mut Vec<T>, count: usize) {
    items.truncate(count);
    if items.capacity() > 4 * count + 16 {
        items.shrink_to_fit();
    }
}
