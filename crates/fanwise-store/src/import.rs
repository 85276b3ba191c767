//! Filling an empty store over many commits, so that a fill that is cut short cannot pass for a whole store.

use std::mem;
use std::ops::ControlFlow;

use bytes::Bytes;

use crate::{Batch, Store, StoreError, Table};

/// This Index key exists from the first commit of an import to its last.
const UNFINISHED_KEY: &[u8] = b"\xff\xffunfinished import";
const COMMIT_BYTES: usize = 1 << 20;

/// A count of records, and of the bytes of their keys and values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub records: u64,
    pub bytes: u64,
}

impl Totals {
    pub(crate) fn add(&mut self, key: &[u8], value: &[u8]) {
        self.records += 1;
        self.bytes += (key.len() + value.len()) as u64;
    }
}

/// Refuses a store whose restore or salvage did not finish. A back end that outlives its process calls this on opening.
pub fn ensure_whole(store: &dyn Store) -> Result<(), StoreError> {
    match store.get(Table::Index, UNFINISHED_KEY)? {
        Some(_) => Err(StoreError::Unfinished),
        None => Ok(()),
    }
}

/// Whether this is the record that an [`Import`] keeps until it has finished.
pub fn marks_unfinished(table: Table, key: &[u8]) -> bool {
    table == Table::Index && key == UNFINISHED_KEY
}

pub(crate) fn is_empty(store: &dyn Store) -> Result<bool, StoreError> {
    let mut is_empty = true;
    for table in Table::ALL {
        store.scan(table, &[], None, &mut |_, _| {
            is_empty = false;
            ControlFlow::Break(())
        })?;
    }
    Ok(is_empty)
}

/// Fills an empty store, which fails [`ensure_whole`] until [`Import::finish`].
pub struct Import<'a> {
    store: &'a dyn Store,
    batch: Batch,
}

impl<'a> Import<'a> {
    pub fn begin(store: &'a dyn Store) -> Result<Self, StoreError> {
        if !is_empty(store)? {
            return Err(StoreError::NotEmpty);
        }
        let mut batch = Batch::default();
        batch.put(Table::Index, UNFINISHED_KEY, Bytes::new());
        store.commit(batch)?;
        Ok(Self {
            store,
            batch: Batch::default(),
        })
    }

    pub fn put(&mut self, table: Table, key: &[u8], value: Bytes) -> Result<(), StoreError> {
        if marks_unfinished(table, key) {
            return Err(StoreError::Unfinished);
        }
        self.batch.put(table, key, value);
        if self.batch.size_bytes() + self.batch.len() >= COMMIT_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// Commits what has been put so far.
    pub fn flush(&mut self) -> Result<(), StoreError> {
        self.store.commit(mem::take(&mut self.batch))
    }

    pub fn finish(mut self) -> Result<(), StoreError> {
        self.batch.delete(Table::Index, UNFINISHED_KEY);
        self.store.commit(self.batch)
    }
}
