//! AES-256-GCM for single values. An encrypted one is `key_id[4] salt[16] count:u32 ciphertext tag[16]`.
//!
//! Each [`Encryptor`] draws a salt, derives a key of its own from it, and counts its nonces from zero. Nothing is
//! carried from one to the next, so neither a restore, a machine's snapshot nor a second node can repeat a nonce.
//!
//! A value's *context* says where it belongs. It is authenticated but not stored, so a value cannot be moved.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use ring::aead::{Aad, LessSafeKey, NONCE_LEN, Nonce};

use super::keyring::{KeyId, Keyring, random};
use crate::StoreError;

const ID_BYTES: usize = size_of::<KeyId>();
const SALT_BYTES: usize = 16;
/// The key's id and the salt.
type Prefix = [u8; ID_BYTES + SALT_BYTES];
const HEADER_BYTES: usize = size_of::<Prefix>() + size_of::<u32>();
pub const TAG_BYTES: usize = 16;
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + TAG_BYTES;

fn nonce(count: [u8; 4]) -> Nonce {
    let mut nonce = [0; NONCE_LEN];
    nonce[..count.len()].copy_from_slice(&count);
    Nonce::assume_unique_for_key(nonce)
}

/// Encrypts the values of one commit or one backup.
pub struct Encryptor {
    prefix: Prefix,
    cipher: LessSafeKey,
    counts: Range<u32>,
}

impl Encryptor {
    pub fn new(keys: &Keyring) -> Result<Self, StoreError> {
        let (id, mut prefix): (_, Prefix) = (keys.current(), random()?);
        prefix[..ID_BYTES].copy_from_slice(&id.0);
        Ok(Self {
            cipher: keys.find(id)?.derive(&prefix[ID_BYTES..]),
            prefix,
            counts: 0..u32::MAX,
        })
    }

    pub fn encrypt(&mut self, context: &[u8], plain: &[u8]) -> Vec<u8> {
        let count = self
            .counts
            .next()
            .expect("no commit or backup has 4 billion parts")
            .to_le_bytes();
        let mut value = Vec::with_capacity(plain.len() + OVERHEAD_BYTES);
        value.extend_from_slice(&self.prefix);
        value.extend_from_slice(&count);
        value.extend_from_slice(plain);
        let tag = self
            .cipher
            .seal_in_place_separate_tag(
                nonce(count),
                Aad::from(context),
                &mut value[HEADER_BYTES..],
            )
            .expect("no value in memory reaches the cipher's limit of 64 GiB");
        value.extend_from_slice(tag.as_ref());
        value
    }
}

/// Decrypts values. It keeps the last derived key, since neighbours often come from one commit.
pub struct Decryptor {
    keys: Keyring,
    last: Option<(Prefix, LessSafeKey)>,
}

impl Decryptor {
    pub fn new(keys: &Keyring) -> Self {
        Self {
            keys: keys.clone(),
            last: None,
        }
    }

    /// Decrypts in place, and says where the plain text lies. `None` if the value is not one that was encrypted there.
    pub fn decrypt(
        &mut self,
        context: &[u8],
        value: &mut [u8],
    ) -> Result<Option<Range<usize>>, StoreError> {
        let Some((prefix, rest)) = value.split_first_chunk_mut::<{ size_of::<Prefix>() }>() else {
            return Ok(None);
        };
        let (Some(id), Some((count, rest))) = (KeyId::of(prefix), rest.split_first_chunk_mut())
        else {
            return Ok(None);
        };
        let (_, cipher) = match &mut self.last {
            Some(last) if last.0 == *prefix => last,
            other => other.insert((*prefix, self.keys.find(id)?.derive(&prefix[ID_BYTES..]))),
        };
        let plain = cipher.open_in_place(nonce(*count), Aad::from(context), rest);
        Ok(plain.ok().map(|it| HEADER_BYTES..HEADER_BYTES + it.len()))
    }

    /// As [`Decryptor::decrypt`], for a value that must decrypt. `store` is named in the error.
    pub fn require(
        &mut self,
        store: &Path,
        context: &[u8],
        mut value: Vec<u8>,
    ) -> Result<Bytes, StoreError> {
        let plain = self.decrypt(context, &mut value)?.ok_or_else(|| {
            let context = Bytes::copy_from_slice(context);
            StoreError::damaged(store, format!("the value at {context:x} fails to decrypt"))
        })?;
        Ok(Bytes::from(value).slice(plain))
    }

    /// For a store that is partly encrypted: `None` if the value is still plain text.
    pub fn attempt(&mut self, context: &[u8], value: &[u8]) -> Option<Bytes> {
        self.keys.find(KeyId::of(value)?).ok()?;
        let mut value = value.to_vec();
        let plain = self.decrypt(context, &mut value).ok()??;
        Some(Bytes::from(value).slice(plain))
    }
}

/// For values that are kept outside a store.
impl Keyring {
    /// Encrypts with the current key. The value decrypts only with the same `context`.
    pub fn encrypt(&self, context: &[u8], plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        Ok(Encryptor::new(self)?.encrypt(context, plain))
    }

    /// `place` is named in an error.
    pub fn decrypt(
        &self,
        place: &str,
        context: &[u8],
        value: Vec<u8>,
    ) -> Result<Bytes, StoreError> {
        Decryptor::new(self).require(place.as_ref(), context, value)
    }
}
