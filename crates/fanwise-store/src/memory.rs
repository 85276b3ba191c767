//! The back end that keeps nothing beyond the life of the process.

use std::collections::BTreeMap;
use std::ops::Bound;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::{Batch, Room, ScanVisitor, SnapshotVisitor, Store, StoreError, Table};

/// A scan copies this many records at a time, so that its visitor runs with no lock held.
const SCAN_STEP: usize = 256;
/// What the map and the allocator add to a record.
const RECORD_BYTES: usize = 128;

/// A store in memory.
#[derive(Debug, Default)]
pub struct MemoryStore {
    state: RwLock<State>,
    capacity: Option<u64>,
}

impl MemoryStore {
    /// A store that counts as nearly full once its records take this much memory.
    pub fn with_capacity(bytes: u64) -> Self {
        Self {
            capacity: Some(bytes),
            ..Self::default()
        }
    }
}

#[derive(Debug, Default)]
struct State {
    tables: [BTreeMap<Box<[u8]>, Bytes>; 2],
    bytes: u64,
    failure: Option<String>,
}

impl Store for MemoryStore {
    fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        let mut state = self.state.write();
        if let Some(cause) = state.failure.clone() {
            return Err(StoreError::Stopped { cause });
        }
        batch
            .check_limits()
            .inspect_err(|error| state.failure = Some(error.to_string()))?;
        for op in batch.ops() {
            let table = &mut state.tables[op.table as usize];
            let old = match op.value {
                Some(value) => table.insert(op.key.into(), value.clone()),
                None => table.remove(op.key),
            };
            let size = |value: &Bytes| (RECORD_BYTES + op.key.len() + value.len()) as u64;
            state.bytes = state.bytes + op.value.map_or(0, size) - old.as_ref().map_or(0, size);
        }
        Ok(())
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        Ok(self.state.read().tables[table as usize].get(key).cloned())
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<(), StoreError> {
        let mut start = Bound::Included(Box::<[u8]>::from(from));
        loop {
            let mut step: Vec<_> = self.state.read().tables[table as usize]
                .range((start, Bound::Unbounded))
                .take_while(|(key, _)| to.is_none_or(|to| ***key < *to))
                .take(SCAN_STEP)
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect();
            if step.iter().any(|(key, value)| visit(key, value).is_break()) {
                return Ok(());
            }
            match step.pop() {
                Some((last, _)) => start = Bound::Excluded(last),
                None => return Ok(()),
            }
        }
    }

    fn snapshot(&self, visit: &mut SnapshotVisitor<'_>) -> Result<(), StoreError> {
        let tables = self.state.read().tables.clone();
        let _ = Table::ALL.into_iter().try_for_each(|table| {
            tables[table as usize]
                .iter()
                .try_for_each(|(key, value)| visit(table, key, value))
        });
        Ok(())
    }

    fn room(&self) -> Option<Room> {
        let (capacity, used) = (self.capacity?, self.state.read().bytes);
        Some(Room {
            used,
            free: capacity.saturating_sub(used),
            free_for_jobs: capacity.saturating_add(capacity / 8).saturating_sub(used),
        })
    }

    fn is_short_of_space(&self) -> bool {
        self.capacity
            .is_some_and(|capacity| self.state.read().bytes >= capacity / 2)
    }

    fn is_nearly_full(&self) -> bool {
        self.capacity
            .is_some_and(|capacity| self.state.read().bytes >= capacity)
    }
}
