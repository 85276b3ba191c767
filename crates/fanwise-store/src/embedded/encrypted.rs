//! What is particular to an encrypted folder: its format version, and a check of the keys that changes no file.

use std::path::Path;
use std::sync::Arc;

use super::folder::Folder;
use super::frame::full_key;
use super::state::State;
use super::{EmbeddedStore, format, values};
use crate::import::is_empty;
use crate::{KeyUse, Keyring, Store, StoreError, Table, encrypt};

/// Opens or makes the store in `dir`. With `keys` it is encrypted, also if it was not before.
pub fn open_folder(dir: &Path, keys: Option<Keyring>) -> Result<Arc<dyn Store>, StoreError> {
    EmbeddedStore::open_with(dir, None, keys.as_ref())?.encrypt(keys)
}

/// As [`open_folder`], but it refuses a folder that holds data, rather than encrypting that.
pub fn create_folder(dir: &Path, keys: Option<Keyring>) -> Result<Arc<dyn Store>, StoreError> {
    let store = EmbeddedStore::open_with(dir, None, keys.as_ref())?;
    if !is_empty(&store)? {
        return Err(StoreError::NotEmpty);
    }
    store.encrypt(keys)
}

impl EmbeddedStore {
    /// Has `keys`, if any, encrypt this store from now on.
    pub fn encrypt(self, keys: Option<Keyring>) -> Result<Arc<dyn Store>, StoreError> {
        let folder = &self.shared.folder;
        let dir = folder.dir.clone();
        if keys.is_some() && !folder.is_encrypted {
            // There is no way back from here, and a server that is encrypting cannot be drained.
            if self.is_nearly_full() && !is_empty(&self)? {
                return Err(StoreError::NoRoomToEncrypt { store: dir });
            }
            format::mark_encrypted(folder)?;
        }
        encrypt(self, keys, dir, 0)
    }
}

/// Refuses keys that cannot read the folder. Gives `None` if it is not encrypted.
pub fn check_keys(
    folder: &Folder,
    state: &State,
    keys: Option<&Keyring>,
) -> Result<Option<KeyUse>, StoreError> {
    let key = full_key(Table::Index, KeyUse::RECORD);
    let location = state.keys.get(&key);
    if !folder.is_encrypted && location.is_none() {
        return Ok(None);
    }
    let keys = keys.ok_or_else(|| StoreError::NoKey {
        store: folder.dir.clone(),
    })?;
    let record = location.map(|it| values::read_one(folder, &key, it));
    let key_use = KeyUse::decode(record.transpose()?.as_deref());
    keys.require(key_use.needed.iter().copied())?;
    Ok(Some(key_use))
}
