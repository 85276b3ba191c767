//! Tells those who wait for it that the catalog has been edited.

use std::collections::BTreeMap;

use fanwise_model::{Catalog, Change, Id};
use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct CatalogSignals {
    any: watch::Sender<()>,
    /// Each is dropped when its subscription next changes, so that other edits wake nobody who waits on it.
    subscriptions: Mutex<BTreeMap<Id, watch::Sender<()>>>,
}

impl CatalogSignals {
    pub fn any_change(&self) -> watch::Receiver<()> {
        self.any.subscribe()
    }

    /// Call it under the catalog's lock, for a subscription that exists.
    pub fn next_change_of(&self, subscription: Id) -> watch::Receiver<()> {
        let mut subscriptions = self.subscriptions.lock();
        subscriptions.entry(subscription).or_default().subscribe()
    }

    /// Call it under the catalog's write lock, before the changes are applied.
    pub fn notify(&self, catalog: &Catalog, changes: &[Change]) {
        let mut subscriptions = self.subscriptions.lock();
        for change in changes {
            for id in catalog.subscriptions_changed_by(change) {
                subscriptions.remove(&id);
            }
        }
        self.any.send_replace(());
    }
}
