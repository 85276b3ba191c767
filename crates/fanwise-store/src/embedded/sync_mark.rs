//! The number of the last synced commit, kept outside the log, in the file `witness`.
//!
//! It tells a torn tail, which is harmless, from a log that has lost acknowledged commits. It is written after each
//! commit's sync and synced in the background, so a power cut can make it lag but nothing can make it lead.

use bytes::Buf;
use xxhash_rust::xxh3::xxh3_64;

use super::file::{Access, DataFile};
use super::folder::{Folder, SYNC_MARK};
use crate::StoreError;

/// `store_id:u64 commit:u64 checksum:u64`. Two slots take turns, since write-back may catch one half changed.
const SLOT_BYTES: usize = 24;

pub struct SyncMark {
    file: DataFile,
    store_id: u64,
}

/// What the file says.
pub struct LastSynced {
    pub store_id: u64,
    pub commit: u64,
}

impl SyncMark {
    pub fn create(folder: &Folder) -> Result<(), StoreError> {
        let file = folder.open(SYNC_MARK, Access::Create)?;
        file.write(&slot(folder.store_id, 0).repeat(2), 0)?;
        file.sync()
    }

    pub fn open(folder: &Folder) -> Result<Self, StoreError> {
        Ok(Self {
            file: folder.open(SYNC_MARK, Access::Write)?,
            store_id: folder.store_id,
        })
    }

    pub fn read(folder: &Folder) -> Result<LastSynced, StoreError> {
        let file = folder.open(SYNC_MARK, Access::Read)?;
        let mut slots = [0; 2 * SLOT_BYTES];
        file.read(&mut slots, 0)?;
        let parse = |stored: &[u8]| {
            let mut fields = stored;
            let (store_id, commit) = (fields.get_u64_le(), fields.get_u64_le());
            (slot(store_id, commit) == stored).then_some(LastSynced { store_id, commit })
        };
        let latest = slots
            .chunks(SLOT_BYTES)
            .filter_map(parse)
            .max_by_key(|last_synced| last_synced.commit);
        latest.ok_or_else(|| file.damaged("it fails its checksum"))
    }

    pub fn record(&self, commit: u64) -> Result<(), StoreError> {
        self.file
            .write(&slot(self.store_id, commit), commit % 2 * SLOT_BYTES as u64)
    }

    pub fn sync(&self) -> Result<(), StoreError> {
        self.file.sync()
    }
}

fn slot(store_id: u64, commit: u64) -> [u8; SLOT_BYTES] {
    let mut slot = [0; SLOT_BYTES];
    let (fields, checksum) = slot.split_at_mut(16);
    fields.copy_from_slice([store_id, commit].map(u64::to_le_bytes).as_flattened());
    checksum.copy_from_slice(&xxh3_64(fields).to_le_bytes());
    slot
}
