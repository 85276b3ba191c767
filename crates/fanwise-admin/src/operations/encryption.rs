//! Which encryption keys the data needs.

use http::StatusCode;

use crate::Admin;
use crate::api::{Encryption, EncryptionKey, Refusal};
use crate::reply::Result;

impl Admin {
    pub(crate) async fn encryption(&self) -> Result<Encryption> {
        let unavailable = |error| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error);
        let Some((keys, key_use)) = self.engine.encryption().await.map_err(unavailable)? else {
            return Ok(Encryption {
                keys: Vec::new(),
                has_plain_text: true,
            });
        };
        let needed = key_use.needed.iter().copied();
        let others = needed.filter(|id| keys.ids().all(|own| own != *id));
        let describe = |id| EncryptionKey {
            needed: key_use.needed.contains(&id),
            current: id == keys.current(),
            id: id.to_string(),
        };
        Ok(Encryption {
            keys: keys.ids().chain(others).map(describe).collect(),
            has_plain_text: key_use.has_plain_text,
        })
    }
}
