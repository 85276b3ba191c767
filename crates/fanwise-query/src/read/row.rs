//! Cuts one CSV row into cells, where it lies.
//!
//! The `csv` crate reads the same, but copies every cell, counts lines by LF alone and takes an open quote for a long cell.

use std::borrow::Cow;
use std::ops::Range;
use wide::u8x16;

#[derive(Default)]
pub(super) struct Row {
    /// With their quotes.
    cells: Vec<Range<usize>>,
    /// Without the line end that follows.
    pub length: usize,
    /// Those inside quotes. CR, LF and CRLF are one each.
    pub line_ends: u64,
}

/// What ended a row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Line,
    Bytes,
    /// The bytes ended inside quotes.
    OpenQuote,
}

impl Row {
    /// Takes the row at the start of `bytes`. A quote opens only as a cell's first byte.
    #[inline(never)]
    pub fn split(&mut self, bytes: &[u8], separator: u8) -> End {
        self.cells.clear();
        self.line_ends = 0;
        let (mut start, mut ends) = (0, Finder::new(separator, bytes, 0));
        loop {
            let closed = match bytes.get(start) {
                Some(b'"') => self.pass_quoted(bytes, start + 1),
                _ => Some(start),
            };
            let end = closed.and_then(|at| ends.find(at));
            self.length = end.unwrap_or(bytes.len());
            self.cells.push(start..self.length);
            match (end, closed) {
                (Some(end), _) if bytes[end] == separator => start = end + 1,
                (Some(_), _) => return End::Line,
                (None, Some(_)) => return End::Bytes,
                (None, None) => return End::OpenQuote,
            }
        }
    }

    /// The place after the closing quote.
    fn pass_quoted(&mut self, bytes: &[u8], mut at: usize) -> Option<usize> {
        let mut quotes = Finder::new(b'"', bytes, at);
        loop {
            at = quotes.find(at)?;
            match bytes[at..] {
                [b'"', b'"', ..] => at += 1,
                [b'"', ..] => return Some(at + 1),
                [b'\r', b'\n', ..] => {}
                _ => self.line_ends += 1,
            }
            at += 1;
        }
    }

    /// Whether a cell of several lines goes on after its closing quote. That quote then opens a later row's cell, and
    /// the rows in between would be lost in this one.
    #[inline(always)]
    pub fn has_runaway_quote(&self, bytes: &[u8]) -> bool {
        let is_runaway = |cell: &[u8]| match cell.trim_ascii_end() {
            _ if !cell.starts_with(b"\"") || memchr::memchr2(b'\n', b'\r', cell).is_none() => false,
            [b'"', inside @ .., b'"'] => {
                (inside.split(|byte| *byte != b'"')).any(|quotes| quotes.len() % 2 == 1)
            }
            _ => true,
        };
        self.line_ends > 0 && self.cells.iter().any(|it| is_runaway(&bytes[it.clone()]))
    }

    pub fn len(&self) -> usize {
        self.cells.len()
    }

    /// A cell's text, without its quotes or white space around it. `bytes` are those that were split.
    #[inline(always)]
    pub fn cell<'a>(&self, bytes: &'a [u8], column: usize) -> Cow<'a, [u8]> {
        match &bytes[self.cells[column].clone()] {
            [b'"', quoted @ ..] => unquote(quoted),
            plain @ [b'!'..=0xff, .., b'!'..=0xff] => plain.into(),
            plain => plain.trim_ascii().into(),
        }
    }

    #[inline]
    pub fn is_blank(&self, bytes: &[u8]) -> bool {
        !bytes[self.cells[0].clone()]
            .first()
            .is_some_and(u8::is_ascii_alphanumeric)
            && self.cells(bytes).all(|cell| cell.is_empty())
    }

    pub fn cells<'a>(&self, bytes: &'a [u8]) -> impl Iterator<Item = Cow<'a, [u8]>> {
        (0..self.len()).map(|column| self.cell(bytes, column))
    }
}

/// Finds each `wanted` byte or line end. Cells are too short for a call of `memchr` to pay, so it looks at several at once.
struct Finder<'a> {
    wanted: u8,
    bytes: &'a [u8],
    /// A bit for each of the [`Finder::STEP`] bytes from `start` on.
    found: u32,
    start: usize,
}

impl<'a> Finder<'a> {
    const STEP: usize = 32;

    #[inline(always)]
    fn new(wanted: u8, bytes: &'a [u8], start: usize) -> Self {
        let rest = bytes.get(start..).unwrap_or_default();
        let in_chunk = |chunk: &[u8; 16]| {
            let equal_to = |byte| u8x16::from_array(*chunk).simd_eq(u8x16::splat(byte));
            (equal_to(wanted) | equal_to(b'\n') | equal_to(b'\r')).to_bitmask()
        };
        let found = match rest.as_chunks().0 {
            [first, second, ..] => in_chunk(first) | in_chunk(second) << 16,
            _ => memchr::memchr3_iter(wanted, b'\n', b'\r', rest)
                .map(|at| 1 << at)
                .sum(),
        };
        Finder {
            wanted,
            bytes,
            found,
            start,
        }
    }

    /// The first place from `at` on, which is no earlier than in the call before.
    #[inline(always)]
    fn find(&mut self, mut at: usize) -> Option<usize> {
        while at < self.bytes.len() {
            if at >= self.start + Self::STEP {
                *self = Finder::new(self.wanted, self.bytes, at);
            }
            match self.found >> (at - self.start) {
                0 => at = self.start + Self::STEP,
                found => return Some(at + found.trailing_zeros() as usize),
            }
        }
        None
    }
}

/// What follows the closing quote is kept as it is.
fn unquote(mut rest: &[u8]) -> Cow<'_, [u8]> {
    let mut text = Vec::new();
    while let Some(at) = memchr::memchr(b'"', rest) {
        let (before, after) = (&rest[..at], &rest[at + 1..]);
        if text.is_empty() && after.is_empty() {
            return before.trim_ascii().into();
        }
        text.extend_from_slice(before);
        rest = after;
        match after {
            [b'"', after @ ..] => {
                text.push(b'"');
                rest = after;
            }
            _ => break,
        }
    }
    text.extend_from_slice(rest);
    text.trim_ascii().to_vec().into()
}

/// The rows of some bytes, apart from empty ones. The last may be cut short.
pub(super) fn filled_rows(mut bytes: &[u8], separator: u8) -> Vec<Vec<Cow<'_, [u8]>>> {
    let (mut row, mut rows) = (Row::default(), Vec::new());
    while !bytes.is_empty() {
        row.split(bytes, separator);
        if !row.is_blank(bytes) {
            rows.push(row.cells(bytes).collect());
        }
        bytes = bytes.get(row.length + 1..).unwrap_or_default();
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_those_of_the_csv_crate() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..8_000 {
            let text: Vec<u8> = (0..random.usize(..40))
                .map(|_| b"ab ,,\"\"\"\r\n"[random.usize(..10)])
                .flat_map(|byte| vec![byte; if byte == b'b' { 13 } else { 1 }])
                .collect();
            let reader = csv::ReaderBuilder::new()
                .has_headers(false)
                .flexible(true)
                .trim(csv::Trim::All)
                .from_reader(&text[..]);
            let expected: Vec<Vec<Vec<u8>>> = (reader.into_byte_records().flatten())
                .filter(|row| row.iter().any(|cell| !cell.is_empty()))
                .map(|row| row.iter().map(Vec::from).collect())
                .collect();
            assert_eq!(
                filled_rows(&text, b','),
                expected,
                "{:?}",
                str::from_utf8(&text)
            );
        }
    }
}
