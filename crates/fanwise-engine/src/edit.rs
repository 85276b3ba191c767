//! One atomic change to the catalog, from the caller's decision to the checked list of changes.

use fanwise_broker::{ShardId, validate};
use fanwise_model::{Api, Catalog, Change, Id, Meta, Time};

use crate::Result;

/// Expired notes that one edit clears away.
const NOTES_SWEPT: usize = 16;

/// A catalog edit in the making.
pub struct Edit<'a> {
    catalog: &'a Catalog,
    now: Time,
    pub(crate) last_id: u32,
    pub(crate) changes: Vec<Change>,
    pub(crate) shard: Option<ShardId>,
    /// Whether it moves queues. Any other edit leaves resources where they are, whatever it puts.
    pub(crate) sets_placement: bool,
}

impl<'a> Edit<'a> {
    pub(crate) fn new(catalog: &'a Catalog, last_id: u32, now: Time) -> Self {
        let expired = catalog.expired_notes(now).take(NOTES_SWEPT);
        let changes = expired.map(|key| Change::DeleteNote(key.into())).collect();
        Self {
            catalog,
            now,
            last_id,
            changes,
            shard: None,
            sets_placement: false,
        }
    }

    /// Lets the caller fill the edit in. If that fails, the edit is left empty.
    pub(crate) fn decide<T, E>(
        &mut self,
        decide: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        decide(self).inspect_err(|_| self.changes.clear())
    }

    /// Gives the changes, unless they break what the broker relies on.
    pub(crate) fn finish(self) -> Result<Vec<Change>> {
        validate(self.catalog, &self.changes).map(|()| self.changes)
    }

    pub(crate) fn new_id(&mut self) -> Id {
        self.last_id += 1;
        Id(self.last_id)
    }

    /// As it was before this edit.
    pub fn catalog(&self) -> &'a Catalog {
        self.catalog
    }

    /// The time of day.
    pub fn now(&self) -> Time {
        self.now
    }

    /// In a cluster, the [shard of the handle](crate::Engine::shard) that makes this edit.
    pub fn shard(&self) -> Option<ShardId> {
        self.shard
    }

    /// For a new resource. The key may still be set afterwards, from the id.
    ///
    /// A job's hidden topic lies on [`Edit::shard`].
    pub fn new_meta(&mut self, api: Api, key: String, name: String) -> Meta {
        let (id, created, modified) = (self.new_id(), self.now, self.now);
        Meta {
            id,
            key,
            name,
            api,
            created,
            modified,
            details: <_>::default(),
            tags: <_>::default(),
            is_spread: false,
            home: self.shard.filter(|_| api == Api::Jobs).map(|it| it.0),
        }
    }

    /// Changes apply in order. The caller keeps `meta.modified` up to date.
    pub fn push(&mut self, change: Change) {
        self.changes.push(change);
    }
}
