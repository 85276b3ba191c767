//! A shard's catalog. A single server edits it here, and a cluster's shards follow the registry's.

use fanwise_model::{Catalog, Change, Time};
use tokio::sync::watch;

use super::directory::Directory;
use super::{Core, Shard, Unsynced};
use crate::signals::CatalogSignals;
use crate::{Edit, Result};

impl Shard {
    pub fn lookup<T>(&self, read: impl FnOnce(&Catalog) -> T) -> T {
        read(&self.0.directory.read().catalog)
    }

    pub fn catalog_signals(&self) -> &CatalogSignals {
        &self.0.catalog_signals
    }

    pub fn catalog_changes(&self) -> watch::Receiver<()> {
        self.0.catalog_signals.any_change()
    }

    /// Runs a single server's edit.
    pub fn edit<T, E>(
        &self,
        decide: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<Unsynced<Result<T, E>>> {
        let mut directory = self.0.directory.write();
        let (mut core, now) = self.lock()?;
        let broker = &mut core.broker;
        broker.check_ids()?;
        let mut edit = Edit::new(
            &directory.catalog,
            broker.last_id(),
            broker.timeline().time_of_day(now),
        );
        let decision = edit.decide(decide);
        broker.use_ids(edit.last_id);
        let applied = edit
            .finish()
            .and_then(|changes| self.change(&mut directory, &mut core, now, changes));
        Ok(self.unlock(core, applied.map(|()| decision)))
    }

    /// Applies a cluster's edit. Nobody waits for the commit: a shard that loses it catches up when it is next opened.
    pub fn follow(&self, changes: &[Change]) {
        let matters = |it: &&Change| !matches!(it, Change::PutNote(_));
        let changes = changes.iter().filter(matters).cloned().collect();
        let mut directory = self.0.directory.write();
        // Even if it has been told to stop, since its last commit runs timers too.
        let mut core = self.0.core.lock();
        let now = core.now(&*self.0.clock);
        let applied = self.change(&mut directory, &mut core, now, changes);
        self.unlock_and_wake(core);
        if let Err(error) = applied {
            self.finish(Err(error.to_string()));
        }
    }

    /// Changes nothing if a filter does not compile.
    fn change(
        &self,
        directory: &mut Directory,
        core: &mut Core,
        now: Time,
        changes: Vec<Change>,
    ) -> Result<()> {
        if !changes.is_empty() {
            let effects = directory.effects(&changes)?;
            self.0.catalog_signals.notify(&directory.catalog, &changes);
            core.broker.apply_edit(now, &mut directory.catalog, changes);
            directory.follow(effects);
        }
        Ok(())
    }
}
