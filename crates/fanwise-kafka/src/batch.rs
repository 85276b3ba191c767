//! Packs many records into one message of a log, which spreads the log's costs over them. Pure.
//!
//! The body holds each record's value, key and headers, end to end. One attribute holds the [`Header`], and another an
//! `Entry` for each record, followed by the lengths of that record's headers. Both are stored field by field, so a
//! change here is a change of the data format.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use fanwise_model::{Attribute, AttributeValue, MESSAGE_BYTES_MAX, Message, Time};
use serde::{Deserialize, Serialize};

use crate::Position;

/// The most records in a batch.
pub const RECORDS_MAX: u64 = 1 << 10;
/// A batch ends once its body is this long.
const BODY_BYTES: usize = 128 << 10;
/// Leaves room for the rest of a batch.
const RECORD_BYTES_MAX: usize = MESSAGE_BYTES_MAX - 2 * BODY_BYTES;
/// How much is kept of a value that is no event, for its dead letter.
const EXCERPT_BYTES: usize = 512 << 10;

/// A record as the client lends it.
pub(crate) trait Record {
    fn offset(&self) -> i64;
    fn timestamp(&self) -> Option<i64>;
    fn key(&self) -> Option<&[u8]>;
    fn value(&self) -> Option<&[u8]>;
    fn headers(&self) -> impl Iterator<Item = (&str, &[u8])>;
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    /// A hash of the topic's name.
    pub topic: u64,
    pub count: u64,
    /// As [`Position`] counts them.
    pub records_before: u64,
    pub bytes_before: u64,
    /// Every record that arrived at this time or later is in this batch or a later one.
    pub complete_since: Time,
    pub first_arrival: Time,
    pub last_arrival: Time,
}

/// Why a record holds no event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Flaw {
    NoValue,
    NotText,
    TooLarge,
}

impl Flaw {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoValue => "the Kafka record has no value, as a tombstone",
            Self::NotText => {
                "the Kafka record's value is not UTF-8 text; up to 512 KiB of it are given in base64"
            }
            Self::TooLarge => {
                "the Kafka record is larger than 1.75 MiB; only the start of its value is given"
            }
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    /// After the batch's first.
    arrival: u64,
    /// How far the record's own timestamp lies after its arrival.
    skew: i64,
    partition: i32,
    offset: i64,
    flaw: Option<Flaw>,
    value_bytes: usize,
    key_bytes: usize,
    headers: usize,
}

#[derive(Serialize, Deserialize)]
struct HeaderEntry {
    name_bytes: usize,
    value_bytes: usize,
    is_base64: bool,
}

/// Fills the batches of one commit.
pub(crate) struct Packer {
    full: Vec<Message>,
    header: Header,
    body: String,
    entries: Vec<u8>,
    headers: Vec<HeaderEntry>,
}

impl Packer {
    pub fn new(topic: &str) -> Self {
        Self {
            full: Vec::new(),
            header: Header {
                topic: xxhash_rust::xxh3::xxh3_64(topic.as_bytes()),
                ..Header::default()
            },
            body: String::new(),
            entries: Vec::new(),
            headers: Vec::new(),
        }
    }

    /// Adds a record, and counts it in `position`. Arrivals must not go back.
    #[inline]
    pub fn push(
        &mut self,
        partition: usize,
        record: &impl Record,
        arrival: Time,
        position: &mut Position,
    ) {
        if self.header.count == 0 {
            self.header.records_before = position.records;
            self.header.bytes_before = position.bytes;
            self.header.complete_since = position.last_arrival.map_or(arrival, |it| it + 1);
            self.header.first_arrival = arrival;
        }
        let (start, entries_start) = (self.body.len(), self.entries.len());
        let value = record.value().unwrap_or_default();
        let mut flaw = match simdutf8::basic::from_utf8(value) {
            _ if value.is_empty() => self.add("null", Some(Flaw::NoValue)),
            Ok(text) => self.add(text, None),
            Err(_) => {
                let excerpt = BASE64_STANDARD.encode(&value[..value.len().min(EXCERPT_BYTES)]);
                self.add(&excerpt, Some(Flaw::NotText))
            }
        };
        let mut value_bytes = self.body.len() - start;
        let (mut key_bytes, _) = self.add_bytes(record.key().unwrap_or_default());
        self.headers.clear();
        for (name, value) in record.headers() {
            self.body.push_str(name);
            let (value_bytes, is_base64) = self.add_bytes(value);
            self.headers.push(HeaderEntry {
                name_bytes: name.len(),
                value_bytes,
                is_base64,
            });
        }
        if self.body.len() - start + size_of_val(&self.headers[..]) > RECORD_BYTES_MAX {
            self.body.truncate(
                self.body
                    .floor_char_boundary(start + value_bytes.min(EXCERPT_BYTES)),
            );
            (value_bytes, key_bytes, flaw) = (self.body.len() - start, 0, Some(Flaw::TooLarge));
            self.headers.clear();
        }
        let entry = Entry {
            arrival: arrival - self.header.first_arrival,
            skew: record
                .timestamp()
                .filter(|it| *it >= 0)
                .map_or(0, |it| it - arrival as i64),
            partition: partition as i32,
            offset: record.offset(),
            flaw,
            value_bytes,
            key_bytes,
            headers: self.headers.len(),
        };
        append(&entry, &mut self.entries);
        self.headers
            .iter()
            .for_each(|it| append(it, &mut self.entries));
        (self.header.count, self.header.last_arrival) = (self.header.count + 1, arrival);
        position.last_arrival = Some(arrival);
        position.records += 1;
        position.bytes += (self.body.len() - start + self.entries.len() - entries_start) as u64;
        if self.header.count == RECORDS_MAX || self.body.len() + self.entries.len() >= BODY_BYTES {
            self.close_batch();
            self.body.reserve(BODY_BYTES + BODY_BYTES / 8);
        }
    }

    fn add(&mut self, text: &str, flaw: Option<Flaw>) -> Option<Flaw> {
        self.body.push_str(text);
        flaw
    }

    /// Adds text as it is, and anything else in base64. Gives the length, and whether it did the latter.
    fn add_bytes(&mut self, bytes: &[u8]) -> (usize, bool) {
        let (start, text) = (self.body.len(), str::from_utf8(bytes));
        match text {
            Ok(text) => self.body.push_str(text),
            Err(_) => BASE64_STANDARD.encode_string(bytes, &mut self.body),
        }
        (self.body.len() - start, text.is_err())
    }

    fn close_batch(&mut self) {
        let mut header = Vec::new();
        append(&self.header, &mut header);
        let attribute = |(name, bytes): (&str, _)| Attribute {
            name: name.into(),
            data_type: "Binary".into(),
            value: AttributeValue::Binary(bytes),
        };
        let attributes = [
            ("header", header),
            ("entries", std::mem::take(&mut self.entries)),
        ];
        self.full.push(Message {
            body: std::mem::take(&mut self.body),
            attributes: attributes.map(attribute).into(),
            ..Message::default()
        });
        self.header.count = 0;
    }

    pub fn take(&mut self) -> Vec<Message> {
        if self.header.count > 0 {
            self.close_batch();
        }
        std::mem::take(&mut self.full)
    }
}

#[inline]
fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("it has known lengths");
}

/// A record of a batch.
#[derive(Debug, PartialEq)]
pub struct Unpacked {
    pub arrival: Time,
    pub timestamp: i64,
    pub partition: i32,
    pub offset: i64,
    pub flaw: Option<Flaw>,
    /// With the value as its body, the key as its group and the headers as its attributes.
    pub message: Message,
}

/// `None` if the message is no batch.
pub fn header(batch: &Message) -> Option<Header> {
    postcard::from_bytes(batch.attributes.first()?.value.as_bytes()).ok()
}

/// Gives each record to `take`. `None` if the message is no batch.
pub fn unpack(batch: &Message, mut take: impl FnMut(Unpacked)) -> Option<()> {
    let header = header(batch)?;
    let (mut body, mut entries) = (&*batch.body, batch.attributes.get(1)?.value.as_bytes());
    let mut text = |bytes| {
        let (text, rest) = body.split_at_checked(bytes)?;
        body = rest;
        Some(text)
    };
    for _ in 0..header.count {
        let entry: Entry;
        (entry, entries) = postcard::take_from_bytes(entries).ok()?;
        let mut message = Message {
            body: text(entry.value_bytes)?.into(),
            group: Some(text(entry.key_bytes)?)
                .filter(|it| !it.is_empty())
                .map(Into::into),
            ..Message::default()
        };
        for _ in 0..entry.headers {
            let lengths: HeaderEntry;
            (lengths, entries) = postcard::take_from_bytes(entries).ok()?;
            let (name, value) = (text(lengths.name_bytes)?.into(), text(lengths.value_bytes)?);
            let (data_type, value) = match lengths.is_base64 {
                true => (
                    "Binary".into(),
                    AttributeValue::Binary(BASE64_STANDARD.decode(value).ok()?),
                ),
                false => ("String".into(), AttributeValue::Text(value.into())),
            };
            message.attributes.push(Attribute {
                name,
                data_type,
                value,
            });
        }
        let arrival = header.first_arrival + entry.arrival;
        take(Unpacked {
            arrival,
            timestamp: arrival as i64 + entry.skew,
            partition: entry.partition,
            offset: entry.offset,
            flaw: entry.flaw,
            message,
        });
    }
    Some(())
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    #[derive(Clone, Default)]
    pub struct TestRecord {
        pub offset: i64,
        pub timestamp: Option<i64>,
        pub key: Option<Vec<u8>>,
        pub value: Option<Vec<u8>>,
        pub headers: Vec<(&'static str, Vec<u8>)>,
    }

    impl Record for TestRecord {
        fn offset(&self) -> i64 {
            self.offset
        }
        fn timestamp(&self) -> Option<i64> {
            self.timestamp
        }
        fn key(&self) -> Option<&[u8]> {
            self.key.as_deref()
        }
        fn value(&self) -> Option<&[u8]> {
            self.value.as_deref()
        }
        fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
            self.headers.iter().map(|(name, value)| (*name, &value[..]))
        }
    }

    fn round_trip(records: &[TestRecord]) -> Vec<Unpacked> {
        let (mut packer, mut position, mut found) =
            (Packer::new("t"), Position::default(), Vec::new());
        for (at, record) in records.iter().enumerate() {
            packer.push(at % 3, record, 1000 + at as u64, &mut position);
        }
        for batch in packer.take() {
            assert!(batch.size() <= MESSAGE_BYTES_MAX);
            let header = header(&batch).unwrap();
            assert!((1..=RECORDS_MAX).contains(&header.count));
            assert_eq!(header.records_before, found.len() as u64);
            unpack(&batch, |it| found.push(it)).unwrap();
        }
        found
    }

    #[test]
    fn records_come_back_as_they_were() {
        let mut random = fastrand::Rng::with_seed(1);
        let records = (0..5000).map(|offset| TestRecord {
            offset,
            timestamp: Some(random.i64(0..i64::MAX)),
            key: Some(format!("é{offset}").into()),
            value: Some("ü".repeat(random.usize(1..150)).into()),
            headers: vec![("a", b"text".into()), ("b", vec![0xff, offset as u8])],
        });
        let records: Vec<_> = records.collect();
        let found = round_trip(&records);
        assert_eq!(found.len(), records.len());
        for (at, (found, record)) in found.iter().zip(&records).enumerate() {
            assert_eq!(
                (found.arrival, found.partition),
                (1000 + at as u64, at as i32 % 3)
            );
            assert_eq!(
                (found.offset, Some(found.timestamp), found.flaw),
                (record.offset, record.timestamp, None)
            );
            assert_eq!(Some(found.message.body.as_bytes()), record.value());
            assert_eq!(
                found.message.group.as_deref().map(str::as_bytes),
                record.key()
            );
            let attributes = found.message.attributes.iter();
            assert!(
                attributes
                    .map(|it| (&*it.name, it.value.as_bytes()))
                    .eq(record.headers())
            );
        }
    }

    #[test]
    fn a_record_that_holds_no_event_is_marked_and_fits() {
        let valued = |value: &[u8]| TestRecord {
            value: Some(value.into()),
            ..TestRecord::default()
        };
        let many_headers = TestRecord {
            headers: vec![("", Vec::new()); 1_000_000],
            ..valued(b"{}")
        };
        let records = [
            TestRecord::default(),
            valued(&[0xff]),
            valued(&vec![b'x'; BODY_BYTES - 100]),
            valued(&vec![b'x'; RECORD_BYTES_MAX]),
            valued("€".repeat(1 << 20).as_bytes()),
            many_headers,
        ];
        let found = round_trip(&records);
        let (no_value, not_text, too_large) = (
            Some(Flaw::NoValue),
            Some(Flaw::NotText),
            Some(Flaw::TooLarge),
        );
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| it.flaw)),
            [no_value, not_text, None, None, too_large, too_large]
        );
        assert_eq!(
            (&*found[0].message.body, &*found[1].message.body),
            ("null", "/w==")
        );
    }
}
