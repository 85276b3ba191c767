//! Durable state: two ordered key-value tables changed by atomic, synced commits.
//!
//! This crate knows nothing of what the records mean. `docs/storage.md` gives its promises and file formats.

mod backup;
mod batch;
mod cluster_backup;
mod embedded;
mod encryption;
mod error;
mod import;
mod memory;

use std::ops::ControlFlow;
use std::pin::Pin;

use bytes::Bytes;

pub use backup::{
    BackupContents, BackupWriter, CheckedBackup, FileVisitor, backup, check_backup_key, restore,
    restore_with_files, verify_backup, verify_backup_checksums,
};
pub use batch::{Batch, MAX_KEY_BYTES, MAX_VALUE_BYTES, Op};
pub use cluster_backup::{ClusterBackup, ClusterBackupWriter};
pub use embedded::{
    EmbeddedStore, LostRecord, Report, create_folder, open_folder, salvage, verify,
};
pub use encryption::{KeyId, KeyUse, Keyring, encrypt};
pub use error::StoreError;
pub use import::{Import, Totals, ensure_whole, marks_unfinished};
pub use memory::MemoryStore;

/// The two key spaces of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Table {
    /// Small records, scanned whole at start.
    Index = 0,
    /// Large records, read one at a time and never at start.
    Bodies = 1,
}

impl Table {
    /// Every table, in the order in which a snapshot visits them.
    pub const ALL: [Table; 2] = [Table::Index, Table::Bodies];

    /// The table that `table as u8` stands for in a file.
    fn from_byte(byte: u8) -> Option<Table> {
        Table::ALL.get(usize::from(byte)).copied()
    }
}

/// Receives the key and value of each record of a scan.
pub type ScanVisitor<'a> = dyn FnMut(&[u8], &[u8]) -> ControlFlow<()> + 'a;

/// Receives the table, key and value of each record of a snapshot.
pub type SnapshotVisitor<'a> = dyn FnMut(Table, &[u8], &[u8]) -> ControlFlow<()> + 'a;

/// A commit that is under way.
pub type Committing<'a> = Pin<Box<dyn Future<Output = Result<(), StoreError>> + Send + 'a>>;

/// How full a store is, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub used: u64,
    /// What is left before the store is nearly full.
    pub free: u64,
    /// Also half of what is held back for draining, since a job frees its log only by writing its rows.
    pub free_for_jobs: u64,
}

impl Room {
    /// Deleted data frees its space only after a while, so this comes well before the first refusal, which is that of
    /// a queue that has 70% of the room.
    pub fn is_short(self) -> bool {
        self.free == 0 || self.is_less_free_than(40)
    }

    fn is_less_free_than(self, percent: u64) -> bool {
        self.free < self.used.saturating_add(self.free) / 100 * percent
    }
}

/// An ordered key-value space. A read never shows a write that is not yet synced.
pub trait Store: Send + Sync + 'static {
    /// Applies the batch atomically and syncs it before returning.
    ///
    /// One caller at a time. After an error the batch may or may not survive a restart, and every later commit fails.
    fn commit(&self, batch: Batch) -> Result<(), StoreError>;

    /// As [`Store::commit`], for a store across a network, which waits without blocking.
    ///
    /// Commits of one database that are first polled together share a transaction.
    fn commit_async(&self, batch: Batch) -> Committing<'_> {
        Box::pin(async { self.commit(batch) })
    }

    /// Reads one record, from any thread, also during a commit.
    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StoreError>;

    /// As [`Store::get`] for each key, in one round trip.
    fn get_many(&self, table: Table, keys: &[&[u8]]) -> Result<Vec<Option<Bytes>>, StoreError> {
        keys.iter().map(|key| self.get(table, key)).collect()
    }

    /// Visits the records with `from <= key < to` in key order, until `visit` breaks.
    ///
    /// `visit` may use the store. A commit made during the scan may be seen in part.
    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<(), StoreError>;

    /// Visits every record as of one commit, by table and then by key, while later commits go on.
    fn snapshot(&self, visit: &mut SnapshotVisitor<'_>) -> Result<(), StoreError>;

    /// Removes what earlier commits overwrote or deleted from the store's files, where it can. It may take long.
    fn erase_old_values(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// The keys that encrypt the store, and so its backups too.
    fn keyring(&self) -> Option<&Keyring> {
        None
    }

    /// Which keys its values need, if they are encrypted.
    fn key_use(&self) -> Option<KeyUse> {
        None
    }

    /// Whether new data should be refused. Commits that drain the store still have room. Cheap to call.
    fn is_nearly_full(&self) -> bool;

    /// `None` if the store cannot tell. Cheap to call.
    fn room(&self) -> Option<Room> {
        None
    }

    /// Whether it is time to delete data that is kept but not needed, such as a log that has been read, so that it does not get nearly full. Cheap to call.
    fn is_short_of_space(&self) -> bool {
        self.is_nearly_full()
    }

    /// The most that one commit should write, so that a burst of them cannot use up the room to drain. Cheap to call.
    fn commit_bytes_max(&self) -> u64 {
        u64::MAX
    }
}
