//! A store whose values are encrypted in another. Keys stay as they are, since their order matters.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use pollster::block_on;

use super::{Decryptor, Encryptor, KeyUse, Keyring, rewrite};
use crate::import::is_empty;
use crate::{Batch, Committing, Room, ScanVisitor, SnapshotVisitor, Store, StoreError, Table};

pub struct EncryptedStore {
    pub(super) inner: Box<dyn Store>,
    pub(super) keys: Keyring,
    pub(super) name: PathBuf,
    pub(super) number: u8,
    pub(super) key_use: Mutex<KeyUse>,
    /// Held for each commit, and by a rewrite from reading values until it has replaced them.
    pub(super) writing: futures_util::lock::Mutex<()>,
}

/// Has `keys`, if any, encrypt a store. A key that it needs and that is missing is refused before anything changes.
///
/// Values in plain text are encrypted before this returns, and those of an older key in the background.
/// `name` stands in messages. `number` tells apart the stores of one database, so that no value can move between them.
pub fn encrypt(
    store: impl Store,
    keys: Option<Keyring>,
    name: impl AsRef<Path>,
    number: u8,
) -> Result<Arc<dyn Store>, StoreError> {
    let Some(keys) = keys else {
        return Ok(Arc::new(store));
    };
    let record = store.get(Table::Index, KeyUse::RECORD)?;
    let mut key_use = KeyUse::decode(record.as_deref());
    keys.require(key_use.needed.iter().copied())?;
    if record.is_none() && is_empty(&store)? {
        key_use.has_plain_text = false;
    }
    if key_use.needed.insert(keys.current()) {
        key_use.save(&store)?;
    }
    let store = Arc::new(EncryptedStore {
        inner: Box::new(store),
        keys,
        name: name.as_ref().into(),
        number,
        key_use: Mutex::new(key_use.clone()),
        writing: <_>::default(),
    });
    if key_use.has_plain_text {
        rewrite::encrypt_plain_text(&store)?;
    } else if key_use.needed.len() > 1 {
        rewrite::start_rotation(&store)?;
    }
    Ok(store)
}

/// What binds a value to its record.
pub fn record_context(number: u8, table: Table, key: &[u8]) -> Vec<u8> {
    [&[number, table as u8], key].concat()
}

impl EncryptedStore {
    pub(super) fn encrypted(&self, plain: &Batch) -> Result<Batch, StoreError> {
        let (mut encryptor, mut batch) = (Encryptor::new(&self.keys)?, Batch::default());
        for op in plain.ops() {
            match op.value {
                Some(value) => {
                    let context = record_context(self.number, op.table, op.key);
                    batch.put(op.table, op.key, encryptor.encrypt(&context, value).into());
                }
                None => batch.delete(op.table, op.key),
            }
        }
        Ok(batch)
    }

    pub(super) fn decrypted(
        &self,
        decryptor: &mut Decryptor,
        table: Table,
        key: &[u8],
        value: impl Into<Vec<u8>>,
    ) -> Result<Bytes, StoreError> {
        decryptor.require(
            &self.name,
            &record_context(self.number, table, key),
            value.into(),
        )
    }

    /// Decrypts for `visit` the records that `read` yields.
    fn read_decrypted(
        &self,
        visit: &mut SnapshotVisitor<'_>,
        read: impl FnOnce(&mut SnapshotVisitor<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let (mut decryptor, mut outcome) = (Decryptor::new(&self.keys), Ok(()));
        read(&mut |table, key, value| {
            if KeyUse::is_record(table, key) {
                return ControlFlow::Continue(());
            }
            match self.decrypted(&mut decryptor, table, key, value) {
                Ok(plain) => visit(table, key, &plain),
                Err(error) => {
                    outcome = Err(error);
                    ControlFlow::Break(())
                }
            }
        })?;
        outcome
    }
}

#[deny(
    clippy::missing_trait_methods,
    reason = "a default would hide what the inner store says"
)]
impl Store for EncryptedStore {
    fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        let batch = self.encrypted(&batch)?;
        let _writing = block_on(self.writing.lock());
        self.inner.commit(batch)
    }

    fn commit_async(&self, batch: Batch) -> Committing<'_> {
        Box::pin(async move {
            let batch = self.encrypted(&batch)?;
            let _writing = self.writing.lock().await;
            self.inner.commit_async(batch).await
        })
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        let decrypt = |value| self.decrypted(&mut Decryptor::new(&self.keys), table, key, value);
        self.inner.get(table, key)?.map(decrypt).transpose()
    }

    fn get_many(&self, table: Table, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>, StoreError> {
        let mut decryptor = Decryptor::new(&self.keys);
        let values = keys.iter().zip(self.inner.get_many(table, keys)?);
        let decrypt = |(key, value): (&&[u8], Option<Bytes>)| {
            let decrypted = value.map(|it| self.decrypted(&mut decryptor, table, key, it));
            decrypted.transpose()
        };
        values.map(decrypt).collect()
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<(), StoreError> {
        self.read_decrypted(&mut |_, key, value| visit(key, value), |take| {
            self.inner
                .scan(table, from, to, &mut |key, value| take(table, key, value))
        })
    }

    fn snapshot(&self, visit: &mut SnapshotVisitor<'_>) -> Result<(), StoreError> {
        self.read_decrypted(visit, |take| self.inner.snapshot(take))
    }

    fn is_nearly_full(&self) -> bool {
        self.inner.is_nearly_full()
    }

    fn room(&self) -> Option<Room> {
        self.inner.room()
    }

    fn is_short_of_space(&self) -> bool {
        self.inner.is_short_of_space()
    }

    fn commit_bytes_max(&self) -> u64 {
        self.inner.commit_bytes_max()
    }

    fn erase_old_values(&self) -> Result<(), StoreError> {
        self.inner.erase_old_values()
    }

    fn keyring(&self) -> Option<&Keyring> {
        Some(&self.keys)
    }

    fn key_use(&self) -> Option<KeyUse> {
        Some(self.key_use.lock().clone())
    }
}
