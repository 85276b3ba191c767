//! Checking a closed store, and copying what is readable out of a damaged one. Neither changes the folder.

use std::path::Path;

use bytes::Bytes;

use super::folder::Folder;
use super::frame::split_key;
use super::values::{self, GO_ON};
use super::{encrypted, format, recovery};
use crate::encryption::{Decryptor, record_context};
use crate::import::{Import, marks_unfinished};
use crate::{KeyUse, Keyring, Store, StoreError, Table, Totals};

/// A lost file can take millions of records with it; past this many they are only counted.
const MAX_LISTED_RECORDS: usize = 1000;

/// What [`verify`] or [`salvage`] found.
#[derive(Debug, Default)]
pub struct Report {
    /// The records that could be read.
    pub readable: Totals,
    /// Faults in the store's structure, such as a missing file or unreadable commits.
    ///
    /// What an unreadable commit wrote is unknown, so its keys keep the state that they had before it.
    pub faults: Vec<StoreError>,
    /// How many records have a known key but no readable value.
    pub lost_count: u64,
    /// The first 1,000 of those.
    pub lost: Vec<LostRecord>,
}

/// A record whose value cannot be read.
#[derive(Debug)]
pub struct LostRecord {
    pub table: Table,
    pub key: Vec<u8>,
    pub cause: StoreError,
}

impl Report {
    /// Whether nothing is damaged or lost.
    pub fn is_whole(&self) -> bool {
        self.faults.is_empty() && self.lost_count == 0
    }
}

/// Reads every record of the store in `dir`, which must not be in use, and reports what is damaged.
pub fn verify(dir: &Path, keys: Option<&Keyring>) -> Result<Report, StoreError> {
    read_records(dir, keys, |_, _, _| Ok(()))
}

/// Copies every readable record of the store in `dir` into an empty store, and reports what was not readable.
///
/// An encrypted folder is read with the new store's keys.
pub fn salvage(dir: &Path, new_store: &dyn Store) -> Result<Report, StoreError> {
    let mut import = Import::begin(new_store)?;
    let copy = |table, key: &[u8], value| import.put(table, key, value);
    let report = read_records(dir, new_store.keyring(), copy)?;
    import.finish()?;
    Ok(report)
}

fn read_records(
    dir: &Path,
    keys: Option<&Keyring>,
    mut take: impl FnMut(Table, &[u8], Bytes) -> Result<(), StoreError>,
) -> Result<Report, StoreError> {
    let mut folder = Folder::lock(dir)?;
    if !format::holds_store(&folder)? {
        return Err(StoreError::NoStore { dir: dir.into() });
    }
    let mut report = Report::default();
    let mut state = recovery::recover(&mut folder, &mut |fault| {
        report.faults.push(fault);
        Ok(())
    })?;
    let key_use = match encrypted::check_keys(&folder, &state, keys) {
        // The record of the keys is reported with the others below. Each value names its own key.
        Err(StoreError::Damaged { .. }) => Some(KeyUse::default()),
        checked => checked?,
    };
    // After a fault, a record that is missing or out of date must not let ciphertext pass for plain text.
    let has_plain_text =
        report.faults.is_empty() && key_use.as_ref().is_some_and(|it| it.has_plain_text);
    let mut decryptor = key_use.and(keys).map(Decryptor::new);
    let mut decrypt = |table, key: &[u8], value: &[u8]| {
        let (context, as_it_is) = (record_context(0, table, key), || {
            Bytes::copy_from_slice(value)
        });
        match &mut decryptor {
            None => Ok(as_it_is()),
            Some(it) if has_plain_text => Ok(it.attempt(&context, value).unwrap_or_else(as_it_is)),
            Some(it) => it.require(dir, &context, value.into()),
        }
    };
    let visit = |key: &[u8], _, value: Result<&[u8], StoreError>| {
        let (table, key) = split_key(key);
        if KeyUse::is_record(table, key) {
            report.faults.extend(value.err());
            return GO_ON;
        }
        match value.and_then(|it| decrypt(table, key, it)) {
            _ if marks_unfinished(table, key) => report.faults.push(StoreError::Unfinished),
            Ok(value) => {
                report.readable.add(key, &value);
                take(table, key, value)?;
            }
            Err(wrong @ StoreError::WrongKey { .. }) => return Err(wrong),
            Err(cause) => {
                report.lost_count += 1;
                if report.lost.len() < MAX_LISTED_RECORDS {
                    report.lost.push(LostRecord {
                        table,
                        key: key.into(),
                        cause,
                    });
                }
            }
        }
        GO_ON
    };
    values::read_leaves(&folder, &state.view().leaves, |_, _| true, visit)?;
    Ok(report)
}
