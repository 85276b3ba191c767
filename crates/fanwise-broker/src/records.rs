//! How several messages are stored in one value, a block or a log segment: their records, then the offset where each ends.
//!
//! In a compacted block, the place of a finished message holds no bytes.

use bytes::Bytes;
use fanwise_model::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub number: u64,
    pub arrived: Time,
    pub payload: &'a [u8],
}

#[derive(Default)]
pub(crate) struct RecordsWriter {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl RecordsWriter {
    pub fn count(&self) -> usize {
        self.ends.len()
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, record: Record) {
        self.bytes.extend_from_slice(&record.number.to_le_bytes());
        self.bytes.extend_from_slice(&record.arrived.to_le_bytes());
        self.bytes.extend_from_slice(record.payload);
        self.ends.push(self.bytes.len() as u32);
    }

    /// Leaves places empty, so that the next record gets this one.
    pub fn skip_to(&mut self, place: usize) {
        self.ends.resize(place, self.bytes.len() as u32);
    }

    /// Gives the value, sized exactly since it may be cached, and starts over.
    pub fn finish(&mut self) -> Bytes {
        let mut value = Vec::with_capacity(self.bytes.len() + 4 * self.ends.len() + 4);
        value.extend_from_slice(&self.bytes);
        value.extend(self.ends.iter().flat_map(|end| end.to_le_bytes()));
        value.extend_from_slice(&(self.ends.len() as u32).to_le_bytes());
        self.clear();
        value.into()
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(128 * 1024);
        self.ends.clear();
    }
}

#[derive(Clone, Copy)]
pub struct Records<'a> {
    bytes: &'a [u8],
    ends: &'a [[u8; 4]],
}

impl<'a> Records<'a> {
    pub fn parse(value: &'a [u8]) -> Option<Self> {
        let (rest, count) = value.split_last_chunk()?;
        let ends_size = 4 * u32::from_le_bytes(*count) as usize;
        let (bytes, ends) = rest.split_at(rest.len().checked_sub(ends_size)?);
        Some(Self {
            bytes,
            ends: ends.as_chunks().0,
        })
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// `None` for a place that is empty or damaged.
    pub fn get(&self, place: usize) -> Option<Record<'a>> {
        let end_of = |place: usize| Some(u32::from_le_bytes(*self.ends.get(place)?) as usize);
        let start = if place == 0 { 0 } else { end_of(place - 1)? };
        let (number, rest) = self.bytes.get(start..end_of(place)?)?.split_first_chunk()?;
        let (arrived, payload) = rest.split_first_chunk()?;
        Some(Record {
            number: u64::from_le_bytes(*number),
            arrived: u64::from_le_bytes(*arrived),
            payload,
        })
    }
}
