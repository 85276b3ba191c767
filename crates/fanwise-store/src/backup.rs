//! The backup format: one snapshot of any store, as a stream of checksummed chunks.
//!
//! After the header, a chunk is `length:u32 records checksum:u64`, and a record is
//! `table:u8 key_length:u16 value_length:u32 key value`, all little-endian. An empty chunk ends the stream. Each
//! checksum is seeded with the one before, so chunks cannot be dropped, repeated or reordered.
//!
//! In an encrypted backup, the header names the key and each chunk's records are one encrypted value. Its context is
//! the tag of the one before, and the last is empty, so that only the key's holder can reorder or shorten them.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use bytes::{Buf, BufMut, Bytes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::encryption::{Decryptor, Encryptor, OVERHEAD_BYTES, TAG_BYTES};
use crate::error::IoContext;
use crate::import::Import;
use crate::{
    KeyId, Keyring, MAX_KEY_BYTES, MAX_VALUE_BYTES, Store, StoreError, Table, Totals, ensure_whole,
};

const MAGIC: &[u8] = b"fanwise-backup\n";
const PLAIN_VERSION: u32 = 1;
const ENCRYPTED_VERSION: u32 = 2;
/// A cluster's backup has a version this much higher.
const CLUSTER_STEP: u32 = 2;
/// In place of a table, marks a record whose key is a path and whose value is the next part of that file.
const FILE_PART: u8 = 0xff;
const CHUNK_BYTES: usize = 256 << 10;
const RECORD_HEADER_BYTES: usize = 7;
const MAX_CHUNK_BYTES: usize =
    CHUNK_BYTES + RECORD_HEADER_BYTES + MAX_KEY_BYTES + MAX_VALUE_BYTES + OVERHEAD_BYTES;

/// Writes every record as of one commit, while later commits go on. Flushes `writer`; syncing it is the caller's job.
pub fn backup(store: &dyn Store, writer: impl Write) -> Result<Totals, StoreError> {
    let mut backup = BackupWriter::new(writer, store.keyring())?;
    let totals = backup.add_store(store, || ())?;
    backup.finish().map(|()| totals)
}

/// A backup that also carries files: first one store, then any number of those.
pub struct BackupWriter<W>(ChunkWriter<W>);

impl<W: Write> BackupWriter<W> {
    /// With `keys`, the backup is encrypted.
    pub fn new(writer: W, keys: Option<&Keyring>) -> Result<Self, StoreError> {
        ChunkWriter::new(writer, keys, false).map(Self)
    }

    /// Calls `on_snapshot` as soon as it is settled which commit the backup shows.
    pub fn add_store(
        &mut self,
        store: &dyn Store,
        on_snapshot: impl FnOnce(),
    ) -> Result<Totals, StoreError> {
        ensure_whole(store)?;
        let (mut totals, mut written, mut on_snapshot) =
            (Totals::default(), Ok(()), Some(on_snapshot));
        store.snapshot(&mut |table, key, value| {
            on_snapshot.take().into_iter().for_each(|call| call());
            totals.add(key, value);
            written = self.0.push(table as u8, key, value);
            if written.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        on_snapshot.into_iter().for_each(|call| call());
        written.map_err(unwritten).map(|()| totals)
    }

    /// Stores the file at `source` under the relative path `name`.
    pub fn add_file(&mut self, name: &Path, source: &Path) -> Result<(), StoreError> {
        let mut file = File::open(source).doing("open", source)?;
        loop {
            let mut part = Vec::new();
            (&mut file)
                .take(CHUNK_BYTES as u64)
                .read_to_end(&mut part)
                .doing("read", source)?;
            self.0
                .push(FILE_PART, name.as_os_str().as_bytes(), &part)
                .map_err(unwritten)?;
            if part.len() < CHUNK_BYTES {
                return Ok(());
            }
        }
    }

    pub fn finish(self) -> Result<(), StoreError> {
        self.0.finish().map_err(unwritten)
    }
}

fn header(key: Option<KeyId>, is_of_cluster: bool) -> Vec<u8> {
    let version =
        key.map_or(PLAIN_VERSION, |_| ENCRYPTED_VERSION) + CLUSTER_STEP * u32::from(is_of_cluster);
    [MAGIC, &version.to_le_bytes(), &KeyId::join(key)].concat()
}

pub(crate) fn unwritten(cause: io::Error) -> StoreError {
    StoreError::BackupIo {
        action: "write",
        cause,
    }
}

/// Takes the relative path and the next part of a file in a backup.
pub type FileVisitor<'a> = dyn FnMut(&Path, &[u8]) -> Result<(), StoreError> + 'a;

/// Fills an empty store from a backup, leaving its files out.
pub fn restore(reader: impl Read, store: &dyn Store) -> Result<Totals, StoreError> {
    restore_with_files(reader, store, &mut |_, _| Ok(()))
}

/// Fills an empty store from a backup. Until this succeeds, the store fails [`ensure_whole`] and will not open again.
///
/// An encrypted backup is read with the store's keys.
pub fn restore_with_files(
    reader: impl Read,
    store: &dyn Store,
    take_file: &mut FileVisitor<'_>,
) -> Result<Totals, StoreError> {
    let mut import = Import::begin(store)?;
    let chunks = ChunkReader::open(reader)?.decrypting(store.keyring())?;
    if chunks.is_of_cluster {
        return Err(bad("it holds a cluster's shards, not one store".into()));
    }
    let totals = read(
        chunks,
        |table, key, value| import.put(table, key, value),
        take_file,
    )?;
    import.finish().map(|()| totals)
}

/// Reads a backup to its end. The totals count the parts of files too.
pub fn verify_backup(reader: impl Read, keys: Option<&Keyring>) -> Result<Totals, StoreError> {
    count(ChunkReader::open(reader)?.decrypting(keys)?)
}

/// What can be told of a backup without a key.
#[derive(Debug, PartialEq, Eq)]
pub enum BackupContents {
    Plain(Totals),
    Encrypted { key: KeyId, bytes: u64 },
}

/// Reads a backup to its end, but decrypts nothing.
pub fn verify_backup_checksums(reader: impl Read) -> Result<BackupContents, StoreError> {
    let mut chunks = ChunkReader::open(reader)?;
    let Some(key) = chunks.key else {
        return count(chunks).map(BackupContents::Plain);
    };
    while chunks.next_chunk()?.is_some() {}
    let bytes = chunks.position as u64;
    Ok(BackupContents::Encrypted { key, bytes })
}

/// A whole backup, whose header has been looked at.
pub struct CheckedBackup<R> {
    /// If so, it is read as a [`crate::ClusterBackup`].
    pub is_of_cluster: bool,
    whole: io::Chain<io::Cursor<Vec<u8>>, R>,
}

impl<R: Read> Read for CheckedBackup<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.whole.read(buffer)
    }
}

/// Refuses keys that cannot read the backup, before anything is made for it.
pub fn check_backup_key<R: Read>(
    reader: R,
    keys: Option<&Keyring>,
) -> Result<CheckedBackup<R>, StoreError> {
    let chunks = ChunkReader::open(reader)?.decrypting(keys)?;
    let header = io::Cursor::new(header(chunks.key, chunks.is_of_cluster));
    Ok(CheckedBackup {
        is_of_cluster: chunks.is_of_cluster,
        whole: Read::chain(header, chunks.reader),
    })
}

fn count(mut chunks: ChunkReader<impl Read>) -> Result<Totals, StoreError> {
    if chunks.is_of_cluster {
        // A restore does not count the preamble either.
        chunks.next_records()?;
    }
    read(chunks, |_, _, _| Ok(()), &mut |_, _| Ok(()))
}

pub(crate) fn read(
    mut chunks: ChunkReader<impl Read>,
    mut take: impl FnMut(Table, &[u8], Bytes) -> Result<(), StoreError>,
    take_file: &mut FileVisitor<'_>,
) -> Result<Totals, StoreError> {
    let mut totals = Totals::default();
    while let Some(mut records) = chunks.next_records()? {
        let malformed = || {
            bad(format!(
                "a record before byte {} is malformed",
                chunks.position
            ))
        };
        while !records.is_empty() {
            let (kind, key, value) = take_record(&mut records).ok_or_else(malformed)?;
            totals.add(&key, &value);
            match Table::from_byte(kind) {
                Some(table) => take(table, &key, value)?,
                None => take_file(file_name(kind, &key).ok_or_else(malformed)?, &value)?,
            }
        }
    }
    Ok(totals)
}

/// Only a path that stays inside the folder it is joined to.
fn file_name(kind: u8, key: &[u8]) -> Option<&Path> {
    let name = Path::new(OsStr::from_bytes(key));
    let stays_inside = name
        .components()
        .all(|it| matches!(it, Component::Normal(_)));
    (kind == FILE_PART && !key.is_empty() && stays_inside).then_some(name)
}

pub(crate) struct ChunkWriter<W> {
    writer: W,
    records: Vec<u8>,
    checksum: u64,
    encryptor: Option<Encryptor>,
    last_tag: [u8; TAG_BYTES],
}

impl<W: Write> ChunkWriter<W> {
    /// Writes the header.
    pub fn new(
        mut writer: W,
        keys: Option<&Keyring>,
        is_of_cluster: bool,
    ) -> Result<Self, StoreError> {
        let header = header(keys.map(Keyring::current), is_of_cluster);
        writer.write_all(&header).map_err(unwritten)?;
        Ok(Self {
            writer,
            records: Vec::new(),
            // So that a damaged version cannot pass for the other kind's.
            checksum: is_of_cluster.into(),
            encryptor: keys.map(Encryptor::new).transpose()?,
            last_tag: [0; TAG_BYTES],
        })
    }

    pub fn push(&mut self, kind: u8, key: &[u8], value: &[u8]) -> io::Result<()> {
        if self.records.len() >= CHUNK_BYTES {
            self.write_chunk()?;
        }
        self.records.put_u8(kind);
        self.records.put_u16_le(key.len() as u16);
        self.records.put_u32_le(value.len() as u32);
        self.records.put_slice(key);
        self.records.put_slice(value);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        if !self.records.is_empty() {
            self.write_chunk()?;
        }
        if self.encryptor.is_some() {
            self.write_chunk()?;
            self.encryptor = None;
        }
        self.write_chunk()?;
        self.writer.flush()
    }

    pub fn write_chunk(&mut self) -> io::Result<()> {
        if let Some(encryptor) = &mut self.encryptor {
            self.records = encryptor.encrypt(&self.last_tag, &self.records);
            self.last_tag = self.records.last_chunk().copied().unwrap_or_default();
        }
        self.checksum = xxh3_64_with_seed(&self.records, self.checksum);
        self.writer
            .write_all(&(self.records.len() as u32).to_le_bytes())?;
        self.writer.write_all(&self.records)?;
        self.records.clear();
        self.writer.write_all(&self.checksum.to_le_bytes())
    }
}

pub(crate) struct ChunkReader<R> {
    reader: R,
    position: usize,
    checksum: u64,
    key: Option<KeyId>,
    is_of_cluster: bool,
    decryptor: Option<Decryptor>,
    last_tag: [u8; TAG_BYTES],
}

impl<R: Read> ChunkReader<R> {
    /// Reads the header.
    pub fn open(reader: R) -> Result<Self, StoreError> {
        let mut chunks = Self {
            reader,
            position: 0,
            checksum: 0,
            key: None,
            is_of_cluster: false,
            decryptor: None,
            last_tag: [0; TAG_BYTES],
        };
        if chunks.take_up_to(MAGIC.len())? != MAGIC {
            return Err(bad("it does not begin as a fanwise backup does".into()));
        }
        let found = chunks.take(4)?.get_u32_le();
        chunks.is_of_cluster = found > ENCRYPTED_VERSION;
        chunks.checksum = chunks.is_of_cluster.into();
        match found - CLUSTER_STEP * u32::from(chunks.is_of_cluster) {
            PLAIN_VERSION => {}
            ENCRYPTED_VERSION => chunks.key = KeyId::of(&chunks.take(size_of::<KeyId>())?),
            _ => {
                return Err(bad(format!(
                    "it has format version {found}, but this fanwise reads up to version {}",
                    ENCRYPTED_VERSION + CLUSTER_STEP
                )));
            }
        }
        Ok(chunks)
    }

    pub fn decrypting(mut self, keys: Option<&Keyring>) -> Result<Self, StoreError> {
        if let Some(needed) = self.key {
            let keys = keys.ok_or_else(|| StoreError::NoKey {
                store: "the backup".into(),
            })?;
            keys.require([needed])?;
            self.decryptor = Some(Decryptor::new(keys));
        }
        Ok(self)
    }

    /// The records of the next chunk, decrypted, or `None` at the end.
    pub fn next_records(&mut self) -> Result<Option<Bytes>, StoreError> {
        let (start, chunk) = (self.position, self.next_chunk()?);
        let Some(decryptor) = &mut self.decryptor else {
            return Ok(chunk);
        };
        let forged = || bad(format!("the chunk at byte {start} fails to decrypt"));
        let mut chunk = Vec::from(chunk.ok_or_else(forged)?);
        let tag = chunk.last_chunk().copied().ok_or_else(forged)?;
        let records = decryptor
            .decrypt(&self.last_tag, &mut chunk)?
            .ok_or_else(forged)?;
        self.last_tag = tag;
        if records.is_empty() {
            return self.next_chunk()?.map_or(Ok(None), |_| Err(forged()));
        }
        Ok(Some(Bytes::from(chunk).slice(records)))
    }

    /// The next chunk as it is stored, or `None` at the end mark.
    fn next_chunk(&mut self) -> Result<Option<Bytes>, StoreError> {
        let start = self.position;
        let damaged = || bad(format!("the chunk at byte {start} is damaged"));
        let length = self.take(4)?.get_u32_le() as usize;
        if length > MAX_CHUNK_BYTES {
            return Err(damaged());
        }
        let records = self.take(length)?;
        self.checksum = xxh3_64_with_seed(&records, self.checksum);
        if self.take(8)?.get_u64_le() != self.checksum {
            return Err(damaged());
        }
        if length == 0 && !self.take_up_to(1)?.is_empty() {
            return Err(bad(format!(
                "other data follows its end at byte {}",
                self.position - 1
            )));
        }
        Ok((length > 0).then_some(records))
    }

    fn take(&mut self, length: usize) -> Result<Bytes, StoreError> {
        let bytes = self.take_up_to(length)?;
        if bytes.len() < length {
            return Err(bad(format!(
                "it is cut short or damaged: more data should follow byte {}",
                self.position
            )));
        }
        Ok(bytes)
    }

    fn take_up_to(&mut self, length: usize) -> Result<Bytes, StoreError> {
        // A damaged length must not reserve memory that the stream does not fill.
        let mut bytes = Vec::with_capacity(length.min(2 * CHUNK_BYTES));
        self.position += (&mut self.reader)
            .take(length as u64)
            .read_to_end(&mut bytes)
            .map_err(|cause| StoreError::BackupIo {
                action: "read",
                cause,
            })?;
        Ok(bytes.into())
    }
}

pub(crate) fn take_record(records: &mut Bytes) -> Option<(u8, Bytes, Bytes)> {
    let kind = records.try_get_u8().ok()?;
    let key_length = usize::from(records.try_get_u16_le().ok()?);
    let value_length = records.try_get_u32_le().ok()? as usize;
    let mut take = |length| (length <= records.len()).then(|| records.split_to(length));
    Some((kind, take(key_length)?, take(value_length)?))
}

pub(crate) fn bad(detail: String) -> StoreError {
    StoreError::BadBackup { detail }
}
