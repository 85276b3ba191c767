//! Every stored key. A key is a tag and big-endian numbers, so start-up reads records in this order.
//!
//! | Tag | Rest of key | Value | Life |
//! |---|---|---|---|
//! | head | | format version, secret, counters, clock | rewritten by each commit |
//! | topic, queue, subscription | id | JSON | the resource's |
//! | reader, note | key | JSON | the resource's |
//! | move task | id | JSON | the ten latest of a queue |
//! | mark | name | a number, such as a reader's position or a step of the clock | until removed |
//! | log | topic | its extent | while it has an archive, a reader or a message |
//! | attempt | backlog, attempt id | receipts | the deduplication window |
//! | dedup | commit | the ids that the commit accepted | the deduplication window |
//! | page | backlog, number | the entries among 64 positions | until all are done |
//! | journal | commit | the commit's changes to entries | until its changes are in the pages |
//! | transfers | shard, number | messages bound for another shard | until that shard has taken them |
//!
//! These go to a table of bodies, which start-up does not read:
//!
//! | Tag | Rest of key | Value | Life |
//! |---|---|---|---|
//! | block | number | messages, each once whatever its fan-out | rewritten as they finish, until the last has |
//! | segment | topic, end offset | part of a topic's log | until trimmed |
//! | blob | name | opaque | until removed |

use fanwise_model::{Error, Id};

/// The version of the keys and values described here.
pub const FORMAT_VERSION: u32 = 1;

pub(crate) mod tag {
    pub const HEAD: u8 = 1;
    pub const TOPIC: u8 = 2;
    pub const QUEUE: u8 = 3;
    pub const SUBSCRIPTION: u8 = 4;
    pub const READER: u8 = 5;
    pub const NOTE: u8 = 6;
    pub const MOVE_TASK: u8 = 7;
    pub const MARK: u8 = 8;
    pub const LOG: u8 = 9;
    pub const ATTEMPT: u8 = 10;
    pub const DEDUP: u8 = 11;
    pub const PAGE: u8 = 12;
    pub const JOURNAL: u8 = 13;
    pub const TRANSFERS: u8 = 14;
    pub const BLOCK: u8 = 32;
    pub const SEGMENT: u8 = 33;
    pub const BLOB: u8 = 34;
}

/// Refuses a stored count or time that no server can have reached, so that adding to one never overflows.
pub(crate) fn reachable(number: u64) -> Option<u64> {
    (number < 1 << 62).then_some(number)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Vec<u8>);

impl Key {
    pub(crate) fn new(tag: u8) -> Self {
        let mut bytes = Vec::with_capacity(16);
        bytes.push(tag);
        Self(bytes)
    }

    pub(crate) fn id(self, id: Id) -> Self {
        self.then(&id.0.to_be_bytes())
    }

    pub(crate) fn number(self, number: u64) -> Self {
        self.then(&number.to_be_bytes())
    }

    pub(crate) fn text(self, text: &str) -> Self {
        self.then(text.as_bytes())
    }

    fn then(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn head() -> Self {
        Self::new(tag::HEAD)
    }

    pub fn block(block: u64) -> Self {
        Self::new(tag::BLOCK).number(block)
    }

    /// Keyed by its end, so that a scan from `offset + 1` starts at the segment holding `offset`.
    pub fn segment(topic: Id, end: u64) -> Self {
        Self::new(tag::SEGMENT).id(topic).number(end)
    }

    pub fn blob(name: &str) -> Self {
        Self::new(tag::BLOB).text(name)
    }

    pub fn is_body(&self) -> bool {
        self.0[0] >= tag::BLOCK
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// The longest name that goes into a key. A store refuses a long key, and a refused commit stops the server.
pub const NAME_BYTES_MAX: usize = 2000;

pub fn check_name(name: &str) -> Result<(), Error> {
    if name.len() > NAME_BYTES_MAX {
        return Err(Error::Invalid(format!(
            "a stored name may have at most {NAME_BYTES_MAX} bytes"
        )));
    }
    Ok(())
}

/// What a record holds, in words for a report of damage.
pub fn describe(key: &[u8]) -> String {
    let (tag, rest) = key.split_first().unwrap_or((&0, &[]));
    let (id, number) = (
        split_id(rest).map_or(0, |(id, _)| id.0),
        last_number(rest).unwrap_or(0),
    );
    let name = String::from_utf8_lossy(rest);
    match *tag {
        tag::HEAD => "the server's secret and counters".into(),
        tag::TOPIC => format!("the settings of topic {id}"),
        tag::QUEUE => format!("the settings of queue {id}"),
        tag::SUBSCRIPTION => format!("the settings of subscription {id}"),
        tag::READER | tag::NOTE | tag::MARK | tag::BLOB => format!("the record {name:?}"),
        tag::MOVE_TASK => format!("move task {id}"),
        tag::LOG => format!("the extent of the log of topic {id}"),
        tag::ATTEMPT => "a receive attempt id".into(),
        tag::DEDUP => format!("the deduplication ids of commit {number}"),
        tag::PAGE => format!("a page of up to 64 queue entries (backlog {id}, page {number})"),
        tag::JOURNAL => format!("the sends, leases and deletes of commit {number}"),
        tag::TRANSFERS => format!("batch {number} of messages for another shard"),
        tag::BLOCK => format!("the message bodies of block {number}"),
        tag::SEGMENT => format!("the messages before offset {number} in the log of topic {id}"),
        _ => format!("the record with key {key:02x?}"),
    }
}

pub(crate) fn split_id(rest: &[u8]) -> Option<(Id, &[u8])> {
    let (id, rest) = rest.split_first_chunk()?;
    Some((Id(u32::from_be_bytes(*id)), rest))
}

/// The number that ends a key, such as a segment's end offset.
pub fn last_number(key: &[u8]) -> Option<u64> {
    key.last_chunk().copied().map(u64::from_be_bytes)
}

/// Small enough that reading one message is cheap. A larger message has a block to itself.
pub const BLOCK_BYTES: usize = 8 * 1024;

/// A message's number is its block's, followed by this many bits for its place there.
pub(crate) const PLACE_BITS: u32 = 8;

/// The block that holds a message, and its place in that block.
pub fn locate(number: u64) -> (u64, usize) {
    (
        number >> PLACE_BITS,
        (number & ((1 << PLACE_BITS) - 1)) as usize,
    )
}
