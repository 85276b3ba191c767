//! Passes over JSON that a query does not read, checking it and building nothing.
//!
//! Each function takes a place in the text and gives the place after what it passed, or `None` if that is not valid.
//! It gives no reason, which keeps it quick: the scanner reads a flawed value again to find one.

use super::guess::{Guess, Names, Path};
use crate::float::read_float;
use crate::limits::NESTING;
use fanwise_json::plain_end;

/// The next byte that is not white space, with its place. At the end of the text it is zero, which is valid nowhere.
#[inline(always)]
pub(super) fn token(bytes: &[u8], at: usize) -> (usize, u8) {
    match bytes.get(at) {
        Some(&byte @ b'!'..) => (at, byte),
        Some(b' ') if let Some(&byte @ b'!'..) = bytes.get(at + 1) => (at + 1, byte),
        _ => token_after_spaces(bytes, at),
    }
}

#[cold]
#[inline(never)]
fn token_after_spaces(bytes: &[u8], mut at: usize) -> (usize, u8) {
    while let Some(b' ' | b'\t' | b'\r' | b'\n') = bytes.get(at) {
        at += 1;
    }
    (at, bytes.get(at).copied().unwrap_or(0))
}

/// `depth` is the number of arrays and objects around the value.
#[inline(always)]
pub(super) fn value(
    bytes: &[u8],
    at: usize,
    depth: usize,
    names: &mut Names,
    path: Path,
) -> Option<usize> {
    let (at, first) = token(bytes, at);
    if first == b'"' {
        string(bytes, at)
    } else if first <= b'9' {
        number(bytes, at)
    } else if first == b'{' {
        items::<b'}'>(bytes, at, depth, names, path)
    } else if first == b'[' {
        items::<b']'>(bytes, at, depth, names, path)
    } else {
        match bytes[at..] {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => Some(at + 4),
            [b'f', b'a', b'l', b's', b'e', ..] => Some(at + 5),
            _ => None,
        }
    }
}

/// An object or an array, by the bracket that closes it.
#[inline(never)]
fn items<const CLOSE: u8>(
    bytes: &[u8],
    at: usize,
    depth: usize,
    names: &mut Names,
    path: Path,
) -> Option<usize> {
    if depth >= NESTING {
        return None;
    }
    let (mut at, first) = token(bytes, at + 1);
    if first == CLOSE {
        return Some(at + 1);
    }
    let (mut inner, mut index) = (path, 0);
    loop {
        if CLOSE == b'}' {
            (inner, index) = (path.field(index), index + 1);
            let guess = names.at(inner);
            at = match guess.begins(&bytes[at..]) {
                true => at + guess.length,
                false => name(bytes, at, guess)?,
            };
        }
        match token(bytes, value(bytes, at, depth + 1, names, inner)?) {
            (comma, b',') => at = comma + 1,
            (end, byte) => return (byte == CLOSE).then_some(end + 1),
        }
    }
}

/// A field up to its value, which becomes the `guess`.
#[inline(always)]
fn name(bytes: &[u8], start: usize, guess: &mut Guess) -> Option<usize> {
    let (quote, b'"') = token(bytes, start) else {
        return None;
    };
    let (colon, b':') = token(bytes, string(bytes, quote)?) else {
        return None;
    };
    let (end, _) = token(bytes, colon + 1);
    *guess = Guess::new(&bytes[start..], end - start);
    Some(end)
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

#[inline(never)]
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
    let mut at = start + usize::from(*bytes.get(start)? == b'-');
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
#[inline(never)]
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
