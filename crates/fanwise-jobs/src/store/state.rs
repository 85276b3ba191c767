//! Stores a query's state in parts, so that a checkpoint writes only what has changed, in small commits.
//!
//! The saved bytes are divided by content-defined chunking, and each part is named by its hash. So a change, also one
//! of length, gives new names only to the parts around it. The new parts are written first. One last commit then
//! replaces the list of parts together with the checkpoint, and deletes the parts that are no longer listed.

use std::collections::BTreeSet;
use std::io;

use bytes::Bytes;
use fanwise_engine::{Engine, Transaction};
use fastcdc::v2020::FastCDC;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Checkpoint, Keys};
use crate::{Error, Result};

const PART_BYTES_MIN: usize = 16 << 10;
/// A state that is no larger is stored whole.
const PART_BYTES_AVERAGE: usize = 64 << 10;
const PART_BYTES_MAX: usize = 256 << 10;
/// Other requests share these commits, and wait for them.
const COMMIT_BYTES: usize = 1 << 20;

type PartId = u128;
type Blobs = Vec<(String, Option<Bytes>)>;

/// What the store has of a job's state. Load it again after a failed commit.
pub(crate) struct StoredState {
    keys: Keys,
    /// Keeps a publisher from choosing parts with the same hash.
    seed: u64,
    /// The parts of the stored checkpoint, in order.
    listed: Vec<PartId>,
    /// Parts of a later checkpoint, which may have been written. They are listed apart so that a crash leaks none.
    loose: BTreeSet<PartId>,
}

/// A state that is yet to be stored.
#[derive(Default)]
pub(crate) struct NewState {
    /// Only if it has no parts.
    whole: Option<Bytes>,
    listed: Vec<PartId>,
    unwritten: Vec<(PartId, Bytes)>,
}

impl NewState {
    pub fn unwritten_bytes(&self) -> usize {
        let parts = self.unwritten.iter().map(|(_, part)| part);
        parts.chain(&self.whole).map(Bytes::len).sum()
    }

    /// Whether what is left of it can go in the checkpoint's own commit.
    pub fn fits_one_commit(&self) -> bool {
        self.unwritten_bytes() <= COMMIT_BYTES
    }
}

impl StoredState {
    pub async fn load(engine: &Engine, keys: Keys) -> Result<Self> {
        let secret = engine.identity().tag("job state", keys.key("").as_bytes());
        Ok(Self {
            keys,
            seed: u128::from_be_bytes(secret) as u64,
            listed: ids_of(engine.blob(&keys.state_parts()).await?),
            loose: ids_of(engine.blob(&keys.loose_parts()).await?),
        })
    }

    /// The saved state that goes with the stored checkpoint.
    pub async fn read(&self, engine: &Engine, checkpoint: &Checkpoint) -> Result<Option<Bytes>> {
        let lost =
            || Error::Refused("the job has lost its saved state; start it with --from".into());
        if self.listed.is_empty() {
            let state = engine.blob(&self.keys.state()).await?;
            return match state.is_some() == checkpoint.has_state {
                true => Ok(state),
                false => Err(lost()),
            };
        }
        let mut state = Vec::new();
        for id in &self.listed {
            state.extend_from_slice(&engine.blob(&self.keys.part(*id)).await?.ok_or_else(lost)?);
        }
        Ok(Some(state.into()))
    }

    /// Divides what `save` writes, and keeps only the parts that the store lacks.
    pub fn divide(
        &self,
        save: impl FnOnce(&mut dyn io::Write) -> io::Result<()>,
    ) -> io::Result<NewState> {
        let mut divider = Divider {
            seed: self.seed,
            known: self.listed.iter().copied().collect(),
            undivided: Vec::new(),
            state: NewState::default(),
        };
        save(&mut divider)?;
        if divider.state.listed.is_empty() && divider.undivided.len() <= PART_BYTES_AVERAGE {
            divider.state.whole = Some(divider.undivided.into());
        } else {
            divider.divide_down_to(0);
        }
        Ok(divider.state)
    }

    /// Writes one commit's worth of parts. The stored checkpoint stays as it is.
    pub async fn write_some(&mut self, engine: &Engine, state: &mut NewState) -> Result<()> {
        let (mut blobs, mut bytes, known) = (Blobs::new(), 0, self.loose.len());
        self.loose.extend(state.unwritten.iter().map(|(id, _)| id));
        if self.loose.len() > known {
            blobs.push((self.keys.loose_parts(), list_of(&self.loose)));
        }
        while let Some((id, part)) = state
            .unwritten
            .pop_if(|it| bytes + it.1.len() <= COMMIT_BYTES)
        {
            bytes += part.len();
            blobs.push((self.keys.part(id), Some(part)));
        }
        write(engine, blobs).await
    }

    /// Deletes the parts of a state that will not be stored after all.
    pub async fn abandon(&mut self, engine: &Engine) -> Result<()> {
        let loose = std::mem::take(&mut self.loose);
        let names = loose.into_iter().map(|id| self.keys.part(id));
        let names = names.chain([self.keys.loose_parts()]);
        write(engine, names.map(|it| (it, None)).collect()).await
    }

    /// The changes that leave the job with no state.
    pub async fn erase(engine: &Engine, keys: Keys) -> Result<Blobs> {
        Ok(Self::load(engine, keys).await?.replace(NewState::default()))
    }

    /// The changes that make this the stored state.
    pub fn replace(&mut self, state: NewState) -> Blobs {
        let (keys, mut blobs) = (self.keys, vec![(self.keys.state(), state.whole)]);
        if !self.loose.is_empty() {
            blobs.push((keys.loose_parts(), None));
        }
        if self.listed != state.listed {
            blobs.push((keys.state_parts(), list_of(&state.listed)));
        }
        let mut unused = std::mem::take(&mut self.loose);
        unused.extend(std::mem::replace(&mut self.listed, state.listed));
        for id in &self.listed {
            unused.remove(id);
        }
        blobs.extend(unused.into_iter().map(|id| (keys.part(id), None)));
        let written = state.unwritten.into_iter();
        blobs.extend(written.map(|(id, part)| (keys.part(id), Some(part))));
        blobs
    }
}

async fn write(engine: &Engine, blobs: Blobs) -> Result<()> {
    let transaction = Transaction {
        blobs,
        ..Transaction::default()
    };
    Ok(engine.transact(transaction).await?)
}

fn list_of<'a>(ids: impl IntoIterator<Item = &'a PartId>) -> Option<Bytes> {
    let list = Bytes::from_iter(ids.into_iter().flat_map(|it| it.to_be_bytes()));
    Some(list).filter(|it| !it.is_empty())
}

fn ids_of<T: FromIterator<PartId>>(list: Option<Bytes>) -> T {
    let list = list.unwrap_or_default();
    let ids = list.as_chunks().0.iter();
    ids.map(|it| PartId::from_be_bytes(*it)).collect()
}

struct Divider {
    seed: u64,
    /// The parts that are stored, or among those to be written.
    known: BTreeSet<PartId>,
    undivided: Vec<u8>,
    state: NewState,
}

impl Divider {
    fn divide_down_to(&mut self, bytes_left: usize) {
        let bytes = &self.undivided[..];
        let chunker = FastCDC::new(bytes, PART_BYTES_MIN, PART_BYTES_AVERAGE, PART_BYTES_MAX);
        let mut start = 0;
        while bytes.len() - start > bytes_left {
            let (_, end) = chunker.cut(start, bytes.len() - start);
            let part = &bytes[start..end];
            let id = xxh3_128_with_seed(part, self.seed);
            self.state.listed.push(id);
            if self.known.insert(id) {
                (self.state.unwritten).push((id, Bytes::copy_from_slice(part)));
            }
            start = end;
        }
        self.undivided.drain(..start);
    }
}

impl io::Write for Divider {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.undivided.extend_from_slice(bytes);
        if self.undivided.len() >= 4 * PART_BYTES_MAX {
            // Where a part ends is only known once the longest possible one is there.
            self.divide_down_to(PART_BYTES_MAX);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
