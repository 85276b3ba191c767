//! Encryption at rest: a store that encrypts the values of another. `docs/storage.md` gives the formats.

mod cipher;
mod key_use;
mod keyring;
mod rewrite;
mod store;

pub(crate) use cipher::{Decryptor, Encryptor, OVERHEAD_BYTES, TAG_BYTES};
pub use key_use::KeyUse;
pub use keyring::{KeyId, Keyring};
pub use store::encrypt;
pub(crate) use store::record_context;
