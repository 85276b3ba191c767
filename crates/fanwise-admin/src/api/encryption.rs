//! Encryption at rest.

use serde::{Deserialize, Serialize};

/// The answer to `GET /admin/encryption`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Encryption {
    /// Those of the server's key file, in its order, and any others that a cluster needs. Empty without encryption.
    pub keys: Vec<EncryptionKey>,
    /// Whether any data is not encrypted.
    pub has_plain_text: bool,
}

/// One encryption key. Its id is a hash, and no secret.
#[derive(Debug, Serialize, Deserialize)]
pub struct EncryptionKey {
    pub id: String,
    /// Whether the server encrypts new data with it.
    pub current: bool,
    /// Whether the server would refuse to start without it.
    pub needed: bool,
}
