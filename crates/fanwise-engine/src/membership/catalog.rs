//! The cluster's catalog: a list of updates in the registry, which every node and shard follows.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use fanwise_broker::{FIRST_LOCAL_ID, Secret, id_after};
use fanwise_model::{Catalog, Change, Error, ReplayStatus, Time};
use fanwise_store::{Store, StoreError};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::placement::place;
use super::{CALL_TIMEOUT, Call, CatalogUpdate, HEARTBEAT, Member, Membership, RETRY};
use crate::shard::{check_filters, recover};
use crate::signals::CatalogSignals;
use crate::{Edit, Result, StartError};

/// After this many updates, one summary replaces them.
const SUMMARY_EVERY: u64 = 1024;

#[derive(Default)]
pub(super) struct Replica {
    pub catalog: Catalog,
    version: u64,
    last_id: u32,
    founded: Founded,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Founded {
    at: Time,
    last_id: u32,
}

impl Founded {
    /// Ids keep pace with time, so that a database which was restored gives out none of its lost ones.
    fn least_id(self, now: Time) -> u32 {
        id_after(self.last_id, now.saturating_sub(self.at))
    }
}

/// An update's content, as JSON.
#[derive(Serialize, Deserialize)]
struct Content {
    last_id: u32,
    founded: Founded,
    /// Whether the changes start from an empty catalog rather than from the version before.
    is_summary: bool,
    /// Release 0.1.0 would overlook resources' homes. Under this name it cannot read the update, and so never acts on it.
    #[serde(rename = "placed_changes", alias = "changes")]
    changes: Vec<Change>,
}

impl Content {
    fn summary(catalog: &Catalog, last_id: u32, founded: Founded) -> Self {
        Self {
            last_id,
            founded,
            is_summary: true,
            changes: Catalog::default().changes_to(catalog),
        }
    }

    /// Fails unless the update can follow this version.
    fn read(update: &CatalogUpdate, before: u64) -> Result<Self, StoreError> {
        let (content, version) = (serde_json::from_slice(&update.content).ok(), update.version);
        let follows = |it: &Self| it.is_summary || version == before + 1;
        content.filter(follows).ok_or_else(|| {
            StoreError::Backend(format!(
                "version {version} of the catalog cannot be understood"
            ))
        })
    }

    fn update(&self, version: u64) -> CatalogUpdate {
        let content = serde_json::to_vec(self)
            .expect("records have only string keys")
            .into();
        CatalogUpdate { version, content }
    }
}

/// What a new cluster takes over from a single server's data, which becomes its shard 0.
pub struct Founding {
    /// The store's own, so that its receipts and message ids stay valid.
    pub secret: Secret,
    /// The first version of the catalog.
    pub catalog: CatalogUpdate,
}

/// Reads a single server's data, or an empty store, for the cluster that takes it over.
pub fn founding(store: &dyn Store, now: Time, secret: Secret) -> Result<Founding, StartError> {
    let (broker, mut catalog, _) = recover(store, now, secret)?;
    for change in catalog.unplaced() {
        catalog.apply(change);
    }
    let replays = catalog
        .subscriptions
        .iter()
        .filter_map(|it| Some((it, it.replay?.status)));
    if let Some((running, _)) = replays
        .into_iter()
        .find(|(_, it)| matches!(it, ReplayStatus::Running { .. }))
    {
        let key = &running.meta.key;
        return Err(Error::Invalid(format!(
            "a replay into {key} was under way: let it end, then take another backup"
        ))
        .into());
    }
    if !broker.fits_first_shard() {
        let message = "this server was restored from a cluster's backup, and cannot become a cluster again: \
            restore that backup instead, or move the messages with `fanwise export` and `fanwise import`";
        return Err(Error::Invalid(message.into()).into());
    }
    let last_id = broker.last_id();
    check_ids(last_id)?;
    Ok(Founding {
        secret: *broker.secret(),
        catalog: Content::summary(&catalog, last_id, Founded { at: now, last_id }).update(1),
    })
}

/// The catalog that updates lead to, given from the last summary on.
pub(super) struct Replayed(Replica);

impl Replayed {
    pub fn new(updates: &[CatalogUpdate]) -> Result<Self, StoreError> {
        let mut replica = Replica::default();
        for update in updates {
            let content = Content::read(update, replica.version)?;
            if content.is_summary {
                replica.catalog = Catalog::default();
            }
            content
                .changes
                .into_iter()
                .for_each(|it| replica.catalog.apply(it));
            (replica.version, replica.last_id, replica.founded) =
                (update.version, content.last_id, content.founded);
        }
        Ok(Self(replica))
    }

    pub fn summary(&self) -> CatalogUpdate {
        let Replica {
            catalog,
            version,
            last_id,
            founded,
        } = &self.0;
        Content::summary(catalog, *last_id, *founded).update(*version.max(&1))
    }

    /// Also gives the last resource id that the cluster can have used by now.
    pub fn into_catalog(self, now: Time) -> (Catalog, u32) {
        let Replica {
            catalog,
            last_id,
            founded,
            ..
        } = self.0;
        (catalog, founded.least_id(now).max(last_id))
    }
}

fn check_ids(last_id: u32) -> Result<()> {
    if last_id >= FIRST_LOCAL_ID {
        return Err(Error::Invalid(
            "a cluster has only 2 billion resource ids, and they are used up".into(),
        ));
    }
    Ok(())
}

fn unavailable(error: StoreError) -> Error {
    tracing::warn!("cannot use the catalog: {error}");
    Error::Unavailable
}

impl Membership {
    pub fn lookup<T>(&self, read: impl FnOnce(&Catalog) -> T) -> T {
        read(&self.0.replica.read().catalog)
    }

    pub fn catalog_signals(&self) -> &CatalogSignals {
        &self.0.catalog_signals
    }

    /// Edits under the registry's lock, and waits until every member has the result.
    ///
    /// `may_edit` is asked once the lock is held.
    pub async fn edit<T, E: From<Error>>(
        &self,
        may_edit: impl FnOnce() -> Result<()>,
        decide: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> Result<T, E> {
        let editing = timeout(CALL_TIMEOUT, self.0.editing.lock())
            .await
            .map_err(|_| Error::Unavailable)?;
        let locked = self
            .0
            .parts
            .registry
            .lock_catalog(self.catalog_version())
            .await;
        let (lock, missed) = locked.map_err(unavailable)?;
        self.adopt(missed).map_err(unavailable)?;
        may_edit()?;
        let (decision, updates) = self.draft(decide);
        match updates {
            Ok(Some((update, summary))) => {
                lock.append(update.clone(), summary)
                    .await
                    .map_err(unavailable)?;
                self.adopt(vec![update]).map_err(unavailable)?;
            }
            unchanged => {
                lock.unlock().await;
                unchanged?;
            }
        }
        drop(editing);
        self.broadcast_catalog().await?;
        decision
    }

    /// Runs an edit. Also gives the update to append, if any, and a summary if one is due.
    fn draft<T, E>(
        &self,
        decide: impl FnOnce(&mut Edit) -> Result<T, E>,
    ) -> (Result<T, E>, Result<Option<Drafted>>) {
        let now = self.now();
        let Replica {
            catalog,
            version,
            last_id,
            founded,
        } = &*self.0.replica.read();
        let last_id = founded.least_id(now).max(*last_id);
        let mut edit = Edit::new(catalog, last_id, now);
        let decision = edit.decide(decide);
        let new_last_id = edit.last_id;
        if decision.is_err() || (edit.changes.is_empty() && new_last_id == last_id) {
            return (decision, Ok(None));
        }
        // Shards cannot refuse an update, so everything that they rely on is checked here.
        let checked = check_ids(new_last_id)
            .and_then(|()| match edit.sets_placement {
                true => Ok(()),
                false => place(catalog, &self.view(), &mut edit.changes),
            })
            .and_then(|()| check_filters(&edit.changes))
            .and_then(|()| edit.finish());
        let content = |changes| Content {
            last_id: new_last_id,
            founded: *founded,
            is_summary: false,
            changes,
        };
        let is_due = (version + 1).is_multiple_of(SUMMARY_EVERY);
        let summary = is_due.then(|| Content::summary(catalog, last_id, *founded).update(*version));
        (
            decision,
            checked.map(|it| Some((content(it).update(version + 1), summary))),
        )
    }

    pub(super) fn catalog_version(&self) -> u64 {
        self.0.replica.read().version
    }

    pub(super) async fn catch_up(&self, version: u64) -> Result<(), StoreError> {
        if self.catalog_version() < version {
            let _alone = self.0.catching_up.lock().await;
            let own = self.catalog_version();
            if own < version {
                self.adopt(self.0.parts.registry.updates_after(own).await?)?;
            }
        }
        Ok(())
    }

    pub(super) async fn catch_up_fully(&self) -> Result<(), StoreError> {
        let registry = &self.0.parts.registry;
        self.adopt(registry.updates_after(self.catalog_version()).await?)
    }

    /// Applies the updates that are new here, to every running shard too.
    fn adopt(&self, updates: Vec<CatalogUpdate>) -> Result<(), StoreError> {
        for update in updates {
            let (replica, version) = (&mut *self.0.replica.write(), update.version);
            if version <= replica.version {
                continue;
            }
            let Content {
                last_id,
                founded,
                is_summary,
                mut changes,
            } = Content::read(&update, replica.version)?;
            if is_summary {
                let mut whole = Catalog::default();
                changes.into_iter().for_each(|change| whole.apply(change));
                changes = replica.catalog.changes_to(&whole);
            }
            self.running_shards()
                .iter()
                .for_each(|it| it.follow(&changes));
            self.0.catalog_signals.notify(&replica.catalog, &changes);
            changes
                .into_iter()
                .for_each(|change| replica.catalog.apply(change));
            (replica.version, replica.last_id, replica.founded) = (version, last_id, founded);
        }
        Ok(())
    }

    /// Waits until every member has what this node has of the catalog. Later members start with it.
    pub async fn broadcast_catalog(&self) -> Result<()> {
        let version = self.catalog_version();
        let mut informed = BTreeSet::from([self.0.state.read().id]);
        let inform = async {
            while self.0.broadcast_version.load(Relaxed) < version {
                let mut behind = self.0.parts.registry.view().await?.members;
                behind
                    .retain(|it| it.report.catalog_version < version && !informed.contains(&it.id));
                let tell = async |peer: &Member| {
                    let told = timeout(HEARTBEAT, self.transmit(peer, &Call::CatchUp)).await;
                    matches!(told, Ok(Ok(_))).then_some(peer.id)
                };
                informed.extend(
                    join_all(behind.iter().map(tell))
                        .await
                        .into_iter()
                        .flatten(),
                );
                if behind.iter().all(|it| informed.contains(&it.id)) {
                    self.0.broadcast_version.fetch_max(version, Relaxed);
                } else {
                    // It will catch up at its next renewal, or be evicted.
                    sleep(4 * RETRY).await;
                }
            }
            Ok(())
        };
        timeout(CALL_TIMEOUT, inform)
            .await
            .map_err(|_| Error::Unavailable)?
            .map_err(unavailable)
    }
}

type Drafted = (CatalogUpdate, Option<CatalogUpdate>);
