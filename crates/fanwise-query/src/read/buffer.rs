//! The bytes of a file that have been read from it and not yet used. It grows to hold one whole event.

use super::Source;
use std::io::{self, ErrorKind, Read};

const CHUNK_BYTES: usize = 64 * 1024;

pub(super) struct Buffer {
    source: Source,
    bytes: Vec<u8>,
    /// The unread bytes are `start..end`.
    start: usize,
    end: usize,
    pub bytes_read: u64,
}

impl Buffer {
    pub fn new(source: Source) -> Self {
        Buffer {
            source,
            bytes: vec![0; CHUNK_BYTES],
            start: 0,
            end: 0,
            bytes_read: 0,
        }
    }

    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
    }

    /// The last `count` bytes that were consumed. A fill forgets them.
    #[inline]
    pub fn consumed(&self, count: usize) -> &[u8] {
        &self.bytes[self.start - count..self.start]
    }

    /// Reads more; false at the end of the file.
    pub fn fill(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.bytes.len() {
            self.bytes.resize(2 * self.end, 0);
        }
        let count = loop {
            match self.source.read(&mut self.bytes[self.end..]) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                read => break read?,
            }
        };
        self.end += count;
        self.bytes_read += count as u64;
        Ok(count > 0)
    }
}
