//! A cluster's backup: the chunks of a single server's, with other records in them.
//!
//! The first chunk has one record, with an empty key. It is the *preamble*, which holds what lies outside the shards.
//! Every later key starts with its shard. The index of each shard comes first, in order, and then the bodies of each.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use crate::backup::{ChunkReader, ChunkWriter, bad, read, take_record, unwritten};
use crate::encryption::{Decryptor, record_context};
use crate::{Import, KeyUse, Keyring, Store, StoreError, Table, Totals};

pub struct ClusterBackupWriter<W> {
    chunks: ChunkWriter<W>,
    decryptor: Option<Decryptor>,
    totals: Totals,
}

impl<W: Write> ClusterBackupWriter<W> {
    /// With `keys`, the shards are encrypted, and so is the backup.
    pub fn new(writer: W, keys: Option<&Keyring>, preamble: &[u8]) -> Result<Self, StoreError> {
        let mut chunks = ChunkWriter::new(writer, keys, true)?;
        let pushed = chunks.push(Table::Index as u8, &[], preamble);
        pushed
            .and_then(|()| chunks.write_chunk())
            .map_err(unwritten)?;
        Ok(Self {
            chunks,
            decryptor: keys.map(Decryptor::new),
            totals: Totals::default(),
        })
    }

    /// Takes a record as it lies in the database, which `place` names.
    pub fn add(
        &mut self,
        place: &str,
        (shard, table, key): (u8, Table, &[u8]),
        stored: &[u8],
    ) -> Result<(), StoreError> {
        if KeyUse::is_record(table, key) {
            return Ok(());
        }
        let context = record_context(shard, table, key);
        let decrypt = |it: &mut Decryptor| it.require(Path::new(place), &context, stored.into());
        let plain = self.decryptor.as_mut().map(decrypt).transpose()?;
        let value = plain.as_deref().unwrap_or(stored);
        let key = [&[shard], key].concat();
        self.totals.add(&key, value);
        (self.chunks.push(table as u8, &key, value)).map_err(unwritten)
    }

    pub fn finish(self) -> Result<Totals, StoreError> {
        self.chunks.finish().map_err(unwritten)?;
        Ok(self.totals)
    }
}

pub struct ClusterBackup<R> {
    pub preamble: Bytes,
    chunks: ChunkReader<R>,
}

impl<R: Read> ClusterBackup<R> {
    /// Reads as far as the preamble.
    pub fn open(reader: R, keys: Option<&Keyring>) -> Result<Self, StoreError> {
        let mut chunks = ChunkReader::open(reader)?.decrypting(keys)?;
        let mut first = chunks.next_records()?.unwrap_or_default();
        match take_record(&mut first) {
            Some((_, key, preamble)) if key.is_empty() && first.is_empty() => {
                Ok(Self { preamble, chunks })
            }
            _ => Err(bad("it does not begin as a cluster's backup does".into())),
        }
    }

    /// Gives `take` each record with its shard, which is below `shard_count`.
    pub fn read(
        self,
        shard_count: usize,
        mut take: impl FnMut(u8, Table, &[u8], Bytes) -> Result<(), StoreError>,
    ) -> Result<Totals, StoreError> {
        let stray = || bad("it has a record of no shard".into());
        let take = |table, key: &[u8], value| match key.split_first() {
            Some((shard, key)) if usize::from(*shard) < shard_count => {
                take(*shard, table, key, value)
            }
            _ => Err(stray()),
        };
        read(self.chunks, take, &mut |_, _| Err(stray()))
    }

    /// Fills an empty store for each shard.
    pub fn restore(self, stores: &[Arc<dyn Store>]) -> Result<Totals, StoreError> {
        let imports = stores.iter().map(|it| Import::begin(&**it));
        let mut imports = imports.collect::<Result<Vec<_>, _>>()?;
        let totals = self.read(stores.len(), |shard, table, key, value| {
            imports[usize::from(shard)].put(table, key, value)
        })?;
        imports.into_iter().try_for_each(Import::finish)?;
        Ok(totals)
    }
}
