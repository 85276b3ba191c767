//! What a request's head shows of its sender, so that most bad credentials are refused before a body is read.

use std::sync::Arc;

use ring::digest::{SHA256, digest};

use crate::sigv4::Unfinished;
use crate::{Identity, Key, Reason, Refusal};

/// Credentials in which the head shows no fault.
#[derive(Debug)]
pub struct Credentials(pub(crate) Evidence);

#[derive(Debug)]
pub(crate) enum Evidence {
    None,
    /// The key's secret itself.
    Secret(Arc<Key>),
    /// The key's signature, which names the SHA-256 of the body.
    SignedHash(Arc<Key>, [u8; 32]),
    /// A signature that cannot be checked until the body is there. Anyone who knows a key's id can get this far.
    Unfinished(Unfinished),
}

impl Credentials {
    pub const NONE: Self = Self(Evidence::None);

    pub fn are_absent(&self) -> bool {
        matches!(self.0, Evidence::None)
    }

    /// Whether the head alone shows that the sender has a key.
    pub fn are_proven(&self) -> bool {
        matches!(self.0, Evidence::Secret(_) | Evidence::SignedHash(..))
    }

    /// Finishes the check, once the body is there.
    pub fn confirm(self, body: &[u8]) -> Result<Identity, Refusal> {
        match self.0 {
            Evidence::None => Ok(Identity::Anonymous),
            Evidence::Secret(key) => Ok(Identity::Key(key)),
            Evidence::SignedHash(key, hash) if hash == sha256(body) => Ok(Identity::Key(key)),
            Evidence::SignedHash(..) => Err(Reason::WrongSignature
                .because("the body does not have the SHA-256 hash that was signed")),
            Evidence::Unfinished(signature) => signature.finish(&sha256(body)).map(Identity::Key),
        }
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> [u8; 32] {
    let mut hash = [0; 32];
    hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
    hash
}
