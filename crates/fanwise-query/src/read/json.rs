//! Cuts a JSON file into events without parsing them.
//!
//! JSON Lines is cut at line ends, so one bad line spoils no other. Arrays and indented objects are cut by counting
//! brackets.

use super::buffer::Buffer;
use super::{FormatError, RECORD_BYTES, Source, too_long};
use memchr::memchr2;
use std::io;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Lines,
    Nested,
}

pub(super) struct JsonReader {
    pub buffer: Buffer,
    /// The line that the unread bytes start on.
    line: u64,
    after_carriage_return: bool,
    layout: Option<Layout>,
    in_array: bool,
    /// The length of the last event, which lies in the bytes that were consumed last.
    length: usize,
}

/// Follows brackets and strings, a byte at a time.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Whether this byte closes the outermost bracket.
    fn closes(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'\\' if self.in_string => self.escaped = true,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => {
                self.depth = self.depth.saturating_sub(1);
                return self.depth == 0;
            }
            _ => {}
        }
        false
    }
}

impl JsonReader {
    pub fn new(source: Source) -> Self {
        JsonReader {
            buffer: Buffer::new(source),
            line: 1,
            after_carriage_return: false,
            layout: None,
            in_array: false,
            length: 0,
        }
    }

    pub fn has_line(&self) -> bool {
        self.layout == Some(Layout::Lines)
            && memchr2(b'\n', b'\r', self.buffer.unread().trim_ascii_start()).is_some()
    }

    /// Passes one byte, counting CR, LF and CRLF as one line end each.
    #[inline(always)]
    fn pass(&mut self) {
        let byte = self.buffer.unread()[0];
        self.line += u64::from(byte == b'\r' || byte == b'\n' && !self.after_carriage_return);
        self.after_carriage_return = byte == b'\r';
        self.buffer.consume(1);
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> io::Result<Option<u8>> {
        while !self.buffer.unread().is_empty() || self.buffer.fill()? {
            if !self.buffer.unread()[0].is_ascii_whitespace() {
                self.after_carriage_return = false;
                return Ok(Some(self.buffer.unread()[0]));
            }
            self.pass();
        }
        Ok(None)
    }

    /// How many unread bytes come before the one that `find` picks, or before the file ends. `find` sees each byte
    /// once. None if they are too many.
    #[inline(always)]
    fn length_until(
        &mut self,
        mut find: impl FnMut(&[u8]) -> Option<usize>,
    ) -> io::Result<Option<usize>> {
        let mut seen = 0;
        loop {
            if let Some(at) = find(&self.buffer.unread()[seen..]) {
                return Ok(Some(seen + at));
            }
            seen = self.buffer.unread().len();
            if seen >= RECORD_BYTES {
                return Ok(None);
            }
            if !self.buffer.fill()? {
                return Ok(Some(seen));
            }
        }
    }

    #[inline(always)]
    fn line_length(&mut self) -> io::Result<Option<usize>> {
        self.length_until(|bytes| memchr2(b'\n', b'\r', bytes))
    }

    /// The last event.
    #[inline(always)]
    pub fn event(&self) -> &[u8] {
        self.buffer.consumed(self.length)
    }

    /// Gives the next event's line. The event is then in [`JsonReader::event`].
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<u64>, FormatError> {
        let first = self.peek()?;
        let layout = match self.layout {
            Some(layout) => layout,
            None => self.choose_layout(first)?,
        };
        match (layout, first) {
            (Layout::Nested, _) => self.read_nested(),
            (Layout::Lines, None) => Ok(None),
            (Layout::Lines, Some(_)) => self.read_line().map(Some),
        }
    }

    fn choose_layout(&mut self, first: Option<u8>) -> Result<Layout, FormatError> {
        let is_nested = first == Some(b'[') || {
            let length = self.line_length()?.unwrap_or(0);
            matches!(
                self.buffer.unread()[..length].trim_ascii_end(),
                [b'{'] | [b'{', .., b'{' | b'[' | b',']
            )
        };
        Ok(*self.layout.insert(if is_nested {
            Layout::Nested
        } else {
            Layout::Lines
        }))
    }

    #[inline(always)]
    fn read_line(&mut self) -> Result<u64, FormatError> {
        let mut is_whole = true;
        let length = loop {
            match self.line_length()? {
                Some(length) => break length,
                None => {
                    self.buffer.consume(self.buffer.unread().len());
                    is_whole = false;
                }
            }
        };
        self.buffer.consume(length);
        self.length = length;
        match is_whole {
            true => Ok(self.line),
            false => Err(FormatError::Line(self.line, too_long())),
        }
    }

    #[inline(never)]
    fn read_nested(&mut self) -> Result<Option<u64>, FormatError> {
        loop {
            match (self.peek()?, self.in_array) {
                (None, false) => return Ok(None),
                (None, true) => {
                    return Err(FormatError::File(
                        self.line,
                        "the file ends before the array's closing ]".into(),
                    ));
                }
                (Some(b','), _) => {}
                (Some(b'['), false) | (Some(b']'), true) => self.in_array = !self.in_array,
                (Some(first), _) => return self.read_element(first).map(Some),
            }
            self.pass();
        }
    }

    fn read_element(&mut self, first: u8) -> Result<u64, FormatError> {
        let mut nesting = Nesting::default();
        let is_scalar = !matches!(first, b'{' | b'[');
        let mut ends = |&byte: &u8| {
            nesting.closes(byte) || is_scalar && !nesting.in_string && matches!(byte, b',' | b'\n')
        };
        let length = self.length_until(|bytes| bytes.iter().position(&mut ends))?;
        let length = length.ok_or_else(|| FormatError::File(self.line, too_long()))?;
        let length = (length + usize::from(!is_scalar)).clamp(1, self.buffer.unread().len());
        let line = self.line;
        (0..length).for_each(|_| self.pass());
        self.length = length;
        Ok(line)
    }
}
