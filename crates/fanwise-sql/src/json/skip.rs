//! Passes over JSON that a query does not read, checking it and building nothing.
//!
//! Each function takes a place in the text and gives the place after what it passed, or `None` if that is not valid.
//! It gives no reason, which keeps it quick: the scanner reads a flawed value again to find one.

use crate::float::read_float;
use crate::limits::NESTING;
use fanwise_json::plain_end;

#[inline(always)]
pub(super) fn spaces(bytes: &[u8], mut at: usize) -> usize {
    while let Some(&byte) = bytes.get(at)
        && byte <= b' '
        && matches!(byte, b' ' | b'\t' | b'\r' | b'\n')
    {
        at += 1;
    }
    at
}

/// `depth` is the number of arrays and objects around the value.
#[inline(always)]
pub(super) fn value(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    let at = spaces(bytes, at);
    match *bytes.get(at)? {
        b'"' => string(bytes, at),
        b'-' | b'0'..=b'9' => number(bytes, at),
        b'{' => items::<b'}'>(bytes, at, depth),
        b'[' => items::<b']'>(bytes, at, depth),
        _ => match bytes[at..] {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
            [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
            _ => None,
        },
    }
}

/// An object or an array, by the bracket that closes it.
#[inline(never)]
fn items<const CLOSE: u8>(bytes: &[u8], at: usize, depth: usize) -> Option<usize> {
    if depth >= NESTING {
        return None;
    }
    let mut at = spaces(bytes, at + 1);
    if *bytes.get(at)? == CLOSE {
        return Some(at + 1);
    }
    loop {
        if CLOSE == b'}' {
            at = find(bytes, at, b'"')?;
            at = find(bytes, string(bytes, at)?, b':')? + 1;
        }
        at = value(bytes, at, depth + 1)?;
        match find(bytes, at, b',') {
            Some(comma) => at = comma + 1,
            None => return Some(find(bytes, at, CLOSE)? + 1),
        }
    }
}

/// The place of `wanted`, if only white space comes before it.
#[inline(always)]
fn find(bytes: &[u8], at: usize, wanted: u8) -> Option<usize> {
    if *bytes.get(at)? == wanted {
        return Some(at);
    }
    let at = spaces(bytes, at);
    (*bytes.get(at)? == wanted).then_some(at)
}

#[inline(always)]
fn string(bytes: &[u8], quote: usize) -> Option<usize> {
    let mut at = quote + 1;
    loop {
        at = plain_end(bytes, at);
        if *bytes.get(at)? == b'"' {
            return Some(at + 1);
        }
        at = escape(bytes, at)?;
    }
}

fn escape(bytes: &[u8], at: usize) -> Option<usize> {
    match &bytes[at..] {
        [
            b'\\',
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't',
            ..,
        ] => Some(at + 2),
        [b'\\', b'u', rest @ ..] => {
            (rest.get(..4)?.iter().all(u8::is_ascii_hexdigit)).then_some(at + 6)
        }
        _ => None,
    }
}

#[inline(always)]
fn number(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start + usize::from(bytes[start] == b'-');
    at = match *bytes.get(at)? {
        b'0' => at + 1,
        _ => digits(bytes, at)?,
    };
    let is_long = at - start > f64::MAX_10_EXP as usize;
    if bytes.get(at) == Some(&b'.') {
        at = digits(bytes, at + 1)?;
    }
    if is_long || matches!(bytes.get(at), Some(b'e' | b'E')) {
        return large_number(bytes, start, at);
    }
    Some(at)
}

/// The rest of a number that could be too large for a float.
fn large_number(bytes: &[u8], start: usize, mut at: usize) -> Option<usize> {
    if let Some(b'e' | b'E') = bytes.get(at) {
        let sign = usize::from(matches!(bytes.get(at + 1), Some(b'+' | b'-')));
        at = digits(bytes, at + 1 + sign)?;
    }
    read_float(str::from_utf8(&bytes[start..at]).ok()?).map(|_| at)
}

/// At least one.
#[inline(always)]
fn digits(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start;
    while bytes.get(at).is_some_and(u8::is_ascii_digit) {
        at += 1;
    }
    (at > start).then_some(at)
}
