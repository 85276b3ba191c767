//! What a cluster's backup holds besides its shards: the secret and the catalog.

use bytes::{Buf, Bytes};
use fanwise_broker::Secret;
use fanwise_model::{Catalog, Time};
use fanwise_store::StoreError;

use super::catalog::Replayed;
use super::{CatalogUpdate, Founding};

impl Founding {
    /// For a cluster whose registry has these updates.
    pub fn of_cluster(secret: Secret, updates: Vec<CatalogUpdate>) -> Result<Self, StoreError> {
        let catalog = Replayed::new(&updates)?.summary();
        Ok(Self { secret, catalog })
    }

    /// A backup's preamble: `secret[32] version:u64 catalog`, little-endian.
    pub fn encode(&self) -> Vec<u8> {
        let CatalogUpdate { version, content } = &self.catalog;
        [&self.secret[..], &version.to_le_bytes(), content].concat()
    }

    /// Reads a backup's preamble.
    pub fn decode(preamble: &Bytes) -> Result<Self, StoreError> {
        let (mut content, mut secret) = (preamble.clone(), Secret::default());
        let version = content
            .try_copy_to_slice(&mut secret)
            .and_then(|()| content.try_get_u64_le());
        let version = version.map_err(|_| StoreError::BadBackup {
            detail: "its catalog is cut short".into(),
        })?;
        let catalog = CatalogUpdate { version, content };
        Ok(Self { secret, catalog })
    }

    /// Also gives the last resource id that the cluster can have used by now.
    pub(crate) fn read_catalog(&self, now: Time) -> Result<(Catalog, u32), StoreError> {
        Ok(Replayed::new(std::slice::from_ref(&self.catalog))?.into_catalog(now))
    }
}
