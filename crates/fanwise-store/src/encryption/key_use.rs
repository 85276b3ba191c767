//! The one record that an encrypted store keeps in plain text: which keys its other values may need.

use std::collections::BTreeSet;

use crate::{Batch, KeyId, Store, StoreError, Table};

/// What it takes to read some data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyUse {
    /// A key is added before the first value is written with it, and removed once the last is erased.
    pub needed: BTreeSet<KeyId>,
    /// Whether values from before the data was encrypted may be left.
    pub has_plain_text: bool,
}

impl KeyUse {
    /// The record's key, in [`Table::Index`].
    pub const RECORD: &[u8] = b"\xff\xffencryption";

    pub(crate) fn is_record(table: Table, key: &[u8]) -> bool {
        table == Table::Index && key == Self::RECORD
    }

    /// Reads the record's value. A store that lacks the record is all plain text.
    pub fn decode(value: Option<&[u8]>) -> Self {
        let (flag, ids) = value.and_then(<[u8]>::split_first).unwrap_or((&1, &[]));
        Self {
            needed: KeyId::split(ids).collect(),
            has_plain_text: *flag != 0,
        }
    }

    pub(super) fn save(&self, store: &dyn Store) -> Result<(), StoreError> {
        let mut value = vec![self.has_plain_text.into()];
        value.extend(KeyId::join(self.needed.iter().copied()));
        let mut batch = Batch::default();
        batch.put(Table::Index, Self::RECORD, value.into());
        store.commit(batch)
    }
}
