//! Reads the records that a fetch gave for one partition. Pure.
//!
//! The formats are those of <https://kafka.apache.org/documentation/#recordbatch>: the *record batch*, and the *message
//! set* that a topic may still hold from before Kafka 0.11. The decoder of `kafka-protocol` knows only the first, sets
//! no limit on decompression, and hides where a compacted batch ends.

use std::collections::HashSet;
use std::ops::Range;
use std::rc::Rc;

use super::NO_EPOCH;
use super::compression::decompress;
use crate::batch::Record;

// The bits of a batch's attributes.
const CODEC: u8 = 0b111;
const HAS_APPEND_TIME: u8 = 1 << 3;
const IS_TRANSACTIONAL: u8 = 1 << 4;
const IS_CONTROL: u8 = 1 << 5;

/// Where both formats have their version.
const MAGIC_AT: usize = 16;
const MALFORMED: &str = "it is malformed";

/// Reads Kafka's numbers and strings, from a place in some bytes on.
struct Fields<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Fields<'a> {
    fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at }
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let array = *self.bytes.get(self.at..)?.first_chunk()?;
        self.at += N;
        Some(array)
    }

    fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline]
    fn varint(&mut self) -> Option<i64> {
        let (mut zigzag, mut shift) = (0, 0);
        loop {
            let [byte] = self.array()?;
            zigzag |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
            shift += 7;
        }
    }

    /// Where the next bytes lie. A negative length stands for null, which is given as empty.
    #[inline]
    fn span(&mut self, length: i64) -> Option<Range<usize>> {
        let start = self.at;
        self.at = start.checked_add(usize::try_from(length.max(0)).ok()?)?;
        (self.at <= self.bytes.len()).then_some(start..self.at)
    }

    #[inline]
    fn after_varint(&mut self) -> Option<Range<usize>> {
        self.varint().and_then(|it| self.span(it))
    }

    fn after_i32(&mut self) -> Option<Range<usize>> {
        self.i32().and_then(|it| self.span(it.into()))
    }
}

/// A message of a message set. If it is compressed, its value is another set.
struct OldMessage {
    offset: i64,
    attributes: u8,
    timestamp: i64,
    key: Range<usize>,
    value: Range<usize>,
}

impl OldMessage {
    fn read(fields: &mut Fields) -> Option<Self> {
        let (offset, _size, _checksum) = (fields.i64()?, fields.i32()?, fields.i32()?);
        let [magic, attributes] = fields.array()?;
        Some(Self {
            offset,
            attributes,
            timestamp: if magic == 0 { -1 } else { fields.i64()? },
            key: fields.after_i32()?,
            value: fields.after_i32()?,
        })
    }
}

/// Records as they were fetched, still compressed.
#[derive(Default)]
pub(super) struct Batch {
    /// The offset after it. Compaction may have taken its last records.
    pub end: i64,
    /// Of the leader that wrote it.
    pub epoch: i32,
    is_message_set: bool,
    attributes: u8,
    producer: i64,
    base_offset: i64,
    base_timestamp: i64,
    max_timestamp: i64,
    count: i32,
    data: Vec<u8>,
}

impl Batch {
    /// The whole batches of a fetch, which may end with part of one. Those that hold no record for us come empty: the
    /// markers that end transactions, and the batches of `aborted` ones, each given by its first offset and producer.
    pub fn split(fetched: &[u8], mut aborted: Vec<(i64, i64)>) -> Result<Vec<Self>, &'static str> {
        aborted.sort_unstable_by(|a, b| b.cmp(a));
        let (mut batches, mut aborting, mut rest) = (Vec::new(), HashSet::new(), fetched);
        while let Some(span) = Fields::new(rest, 8).after_i32() {
            let whole;
            (whole, rest) = rest.split_at(span.end);
            let mut batch = Self::check(whole).and_then(|()| Self::read(whole).ok_or(MALFORMED))?;
            while let Some((_, producer)) = aborted.pop_if(|(first, _)| *first < batch.end) {
                aborting.insert(producer);
            }
            let is_marker = batch.attributes & IS_CONTROL != 0;
            let is_aborted =
                batch.attributes & IS_TRANSACTIONAL != 0 && aborting.contains(&batch.producer);
            if is_marker {
                aborting.remove(&batch.producer);
            }
            if is_marker || is_aborted || batch.count <= 0 {
                (batch.count, batch.attributes, batch.data) = (0, 0, Vec::new());
            }
            batches.push(batch);
        }
        Ok(batches)
    }

    fn check(whole: &[u8]) -> Result<(), &'static str> {
        let (at, checksum): (_, fn(&[u8]) -> u32) = match whole.get(MAGIC_AT) {
            Some(0 | 1) => (MAGIC_AT - 4, crc_fast::crc32_iso_hdlc),
            Some(2) => (MAGIC_AT + 1, crc_fast::crc32_iscsi),
            _ => return Err("its format is unknown"),
        };
        match whole[at..].split_first_chunk() {
            Some((stated, rest)) if u32::from_be_bytes(*stated) == checksum(rest) => Ok(()),
            _ => Err("its checksum is wrong"),
        }
    }

    fn read(whole: &[u8]) -> Option<Self> {
        let mut fields = Fields::new(whole, 0);
        if whole[MAGIC_AT] < 2 {
            let message = OldMessage::read(&mut fields)?;
            let is_compressed = message.attributes & CODEC != 0;
            return Some(Self {
                end: message.offset.checked_add(1)?,
                epoch: NO_EPOCH,
                is_message_set: true,
                attributes: message.attributes & (CODEC | HAS_APPEND_TIME),
                max_timestamp: message.timestamp,
                count: 1,
                data: if is_compressed {
                    &whole[message.value]
                } else {
                    whole
                }
                .into(),
                ..Self::default()
            });
        }
        let (base_offset, _size, epoch) = (fields.i64()?, fields.i32()?, fields.i32()?);
        let [_magic, _, _, _, _, _, attributes] = fields.array()?;
        let end = base_offset.checked_add(i64::from(fields.i32()?) + 1)?;
        let (base_timestamp, max_timestamp) = (fields.i64()?, fields.i64()?);
        let (producer, _producer_epoch_and_sequence) = (fields.i64()?, fields.array::<6>()?);
        Some(Self {
            end,
            epoch,
            is_message_set: false,
            attributes,
            producer,
            base_offset,
            base_timestamp,
            max_timestamp,
            count: fields.i32()?,
            data: whole[fields.at..].into(),
        })
    }

    pub fn memory(&self) -> usize {
        size_of::<Self>() + self.data.len()
    }

    /// Decompresses it.
    pub fn open(mut self) -> Result<Records, String> {
        let data = std::mem::take(&mut self.data);
        let bytes = match self.attributes & CODEC {
            0 => data,
            codec => decompress(codec, &data).map_err(|error| error.to_string())?,
        };
        if self.is_message_set {
            // The offsets inside may count from any start. Only the last one's is known.
            let (mut fields, mut last) = (Fields::new(&bytes, 0), 0);
            self.count = 0;
            while fields.at < bytes.len() {
                last = OldMessage::read(&mut fields).ok_or(MALFORMED)?.offset;
                self.count += 1;
            }
            self.base_offset = (self.end - 1).checked_sub(last).ok_or(MALFORMED)?;
        }
        Ok(Records {
            batch: self,
            bytes: Rc::new(bytes),
            at: 0,
        })
    }
}

/// What is left to read of a batch.
#[derive(Default)]
pub(super) struct Records {
    pub batch: Batch,
    bytes: Rc<Vec<u8>>,
    at: usize,
}

impl Records {
    pub fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// Frees the batch's bytes, and says how many they were.
    pub fn release(&mut self) -> usize {
        match self.memory() {
            0 => 0,
            _ => std::mem::take(&mut self.bytes).capacity(),
        }
    }

    #[inline]
    pub fn take(&mut self) -> Result<Option<KafkaRecord>, &'static str> {
        if self.batch.count == 0 {
            return Ok(None);
        }
        self.batch.count -= 1;
        self.read().map(Some).ok_or(MALFORMED)
    }

    #[inline]
    fn read(&mut self) -> Option<KafkaRecord> {
        let (batch, mut fields) = (&self.batch, Fields::new(&self.bytes, self.at));
        let (offset, timestamp, key, value, headers);
        if batch.is_message_set {
            OldMessage {
                offset,
                timestamp,
                key,
                value,
                ..
            } = OldMessage::read(&mut fields)?;
            headers = fields.at..fields.at;
        } else {
            let span = fields.after_varint()?;
            // Its first byte is unused.
            fields = Fields::new(&self.bytes[..span.end], span.start + 1);
            timestamp = batch.base_timestamp.wrapping_add(fields.varint()?);
            offset = fields.varint()?;
            (key, value) = (fields.after_varint()?, fields.after_varint()?);
            let _header_count = fields.varint()?;
            headers = fields.at..span.end;
        }
        self.at = headers.end;
        Some(KafkaRecord {
            bytes: self.bytes.clone(),
            offset: batch
                .base_offset
                .checked_add(offset)
                .filter(|it| *it < batch.end)?,
            timestamp: match batch.attributes & HAS_APPEND_TIME {
                0 => timestamp,
                _ => batch.max_timestamp,
            },
            epoch: batch.epoch,
            key,
            value,
            headers,
        })
    }
}

/// A record, which shares its batch's bytes.
pub(crate) struct KafkaRecord {
    bytes: Rc<Vec<u8>>,
    offset: i64,
    timestamp: i64,
    /// Of the leader that wrote it.
    pub epoch: i32,
    key: Range<usize>,
    value: Range<usize>,
    headers: Range<usize>,
}

impl Record for KafkaRecord {
    fn offset(&self) -> i64 {
        self.offset
    }

    fn timestamp(&self) -> Option<i64> {
        Some(self.timestamp).filter(|it| *it >= 0)
    }

    fn key(&self) -> Option<&[u8]> {
        self.bytes.get(self.key.clone())
    }

    fn value(&self) -> Option<&[u8]> {
        self.bytes.get(self.value.clone())
    }

    /// Leaves out those without a value, and those whose name is not UTF-8, which the protocol forbids.
    fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let mut fields = Fields::new(&self.bytes[..self.headers.end], self.headers.start);
        let each = std::iter::from_fn(move || {
            let (name, length) = (fields.after_varint()?, fields.varint()?);
            Some((name, fields.span(length)?, length < 0))
        });
        each.filter_map(|(name, value, is_null)| {
            let name = str::from_utf8(&self.bytes[name])
                .ok()
                .filter(|_| !is_null)?;
            Some((name, &self.bytes[value]))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A batch of one record with the key `k`, the value `v` and the header `h`, whose checksum is still to be set.
    fn batch(offset: i64, attributes: u8, producer: i64) -> Vec<u8> {
        let record = b"\x18\0\x02\0\x02k\x02v\x02\x02h\x02x";
        let size = 49 + record.len() as i32;
        let (times, count) = ([7_i64, 9].map(i64::to_be_bytes), 1_i32.to_be_bytes());
        let (offset, producer) = (offset.to_be_bytes(), producer.to_be_bytes());
        let head = [
            &offset[..],
            &size.to_be_bytes(),
            &[0, 0, 0, 0, 2, 0, 0, 0, 0, 0, attributes],
        ];
        let rest = [
            &[0; 4],
            times.as_flattened(),
            &producer,
            &[0; 6],
            &count,
            record,
        ];
        [head.concat(), rest.concat()].concat()
    }

    fn sealed(mut batch: Vec<u8>) -> Vec<u8> {
        let checksum = crc_fast::crc32_iscsi(&batch[21..]);
        batch[17..21].copy_from_slice(&checksum.to_be_bytes());
        batch
    }

    fn read(fetched: &[u8], aborted: &[(i64, i64)]) -> Result<Vec<KafkaRecord>, String> {
        let mut found = Vec::new();
        for batch in Batch::split(fetched, aborted.into())? {
            let mut records = batch.open()?;
            while let Some(record) = records.take()? {
                found.push(record);
            }
        }
        Ok(found)
    }

    #[test]
    fn aborted_records_markers_and_a_partial_batch_are_left_out() {
        let (data, marker) = (IS_TRANSACTIONAL, IS_TRANSACTIONAL | IS_CONTROL);
        #[rustfmt::skip]
        let log = [(data, 1), (data, 2), (marker, 1), (data, 1), (marker, 2), (HAS_APPEND_TIME, 1), (data, 2), (0, 3)];
        let each = (0..)
            .zip(log)
            .map(|(at, (bits, producer))| sealed(batch(at, bits, producer)));
        let fetched = Vec::from_iter(each).concat();
        let found = read(&fetched[..fetched.len() - 1], &[(3, 1), (1, 2)]).unwrap();
        let places = Vec::from_iter(found.iter().map(|it| (it.offset, it.timestamp)));
        assert_eq!(places, [(0, 8), (5, 9), (6, 8)]);
        assert_eq!(
            (found[0].key(), found[0].value()),
            (Some(&b"k"[..]), Some(&b"v"[..]))
        );
        assert!(found[0].headers().eq([("h", &b"x"[..])]));
    }

    #[test]
    fn damage_is_an_error_and_never_a_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut flipped = sealed(batch(0, 0, 0));
        flipped[70] ^= 1;
        assert_eq!(read(&flipped, &[]).err().unwrap(), "its checksum is wrong");
        for _ in 0..5000 {
            let mut damaged = batch(0, 0, 0);
            for _ in 0..3 {
                damaged[random.usize(..74)] = random.u8(..);
            }
            for record in read(&sealed(damaged), &[]).unwrap_or_default() {
                assert!(record.value().is_some() && record.headers().count() < 7);
            }
        }
    }
}
