//! The saved form of a run: a version byte, a fingerprint of query and policy, the state in postcard, a checksum.
//!
//! The state mirrors the plan's operators and slots. A change to any saved type, to how queries are planned or to
//! `stable_hash` therefore needs a new version, with a way to read the old one.

use super::{Progress, policy::Tolerances};
use crate::error::StartError;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
use std::io::{self, BufWriter, Write};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

const VERSION: u8 = 1;
/// The version, the fingerprint and the checksum.
const FRAME_BYTES: u64 = 17;
const BUFFER_BYTES: usize = 64 << 10;
/// What one saved number, tag or length stands for in memory, on average: its word, and a share of the vectors and
/// tables around it.
const FIELD_MEMORY: u64 = 20;

/// How large a run's state is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StateSize {
    pub saved: u64,
    /// An estimate.
    pub in_memory: u64,
}

pub(super) fn fingerprint(query: &str, tolerances: Tolerances) -> u64 {
    let Tolerances {
        late,
        out_of_order,
        drops,
    } = tolerances;
    xxh3_64(format!("{late} {out_of_order} {drops} {query}").as_bytes())
}

pub(super) fn encode(progress: &Progress, fingerprint: u64, out: &mut dyn Write) -> io::Result<()> {
    let mut buffer = BufWriter::with_capacity(BUFFER_BYTES, Summing(Xxh3::new(), out));
    buffer.write_all(&[VERSION])?;
    buffer.write_all(&fingerprint.to_le_bytes())?;
    postcard::to_io(progress, &mut buffer).map_err(io::Error::other)?;
    let Summing(sum, out) = buffer.into_inner().map_err(|it| it.into_error())?;
    out.write_all(&sum.digest().to_le_bytes())
}

/// Keeps the checksum of what passes through it.
struct Summing<'a>(Xxh3, &'a mut dyn Write);

impl Write for Summing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        self.1.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.1.flush()
    }
}

pub(super) fn measure(progress: &Progress) -> StateSize {
    let frame = Measuring(StateSize {
        saved: FRAME_BYTES,
        in_memory: 0,
    });
    postcard::serialize_with_flavor(progress, frame)
        .expect("every collection in the state knows its length")
}

struct Measuring(StateSize);

impl Flavor for Measuring {
    type Output = StateSize;

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.try_extend(&[byte])
    }

    #[inline]
    fn try_extend(&mut self, field: &[u8]) -> postcard::Result<()> {
        self.0.saved += field.len() as u64;
        self.0.in_memory += FIELD_MEMORY.max(field.len() as u64);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<StateSize> {
        Ok(self.0)
    }
}

pub(super) fn decode(bytes: &[u8], fingerprint: u64) -> Result<Progress, StartError> {
    let intact = bytes
        .split_last_chunk()
        .filter(|(body, sum)| xxh3_64(body) == u64::from_le_bytes(**sum));
    let Some(([version, rest @ ..], _)) = intact else {
        return Err(StartError::Damaged);
    };
    if *version != VERSION {
        return Err(StartError::UnknownVersion(*version));
    }
    let state = rest
        .strip_prefix(&fingerprint.to_le_bytes())
        .ok_or(StartError::OtherQuery)?;
    postcard::from_bytes(state).map_err(|_| StartError::Damaged)
}
