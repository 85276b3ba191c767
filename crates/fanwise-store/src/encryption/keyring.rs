//! The keys of an encryption key file.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ring::aead::{AES_256_GCM, LessSafeKey};
use ring::hkdf::{HKDF_SHA256, Prk};

use crate::StoreError;
use crate::error::IoContext;

const KEY_BYTES: usize = 32;
/// Room for over a thousand keys. It stops a path such as `/dev/urandom` from being read for ever.
const FILE_BYTES_MAX: u64 = 64 << 10;

/// Names a key in stored data and in messages. It is a hash of the key, and no secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyId(pub [u8; 4]);

impl KeyId {
    /// The key that an encrypted value begins by naming.
    pub fn of(encrypted: &[u8]) -> Option<Self> {
        encrypted.first_chunk().copied().map(Self)
    }

    /// Reads what [`KeyId::join`] wrote.
    pub fn split(joined: &[u8]) -> impl Iterator<Item = Self> {
        joined.as_chunks().0.iter().copied().map(Self)
    }

    /// The ids, end to end.
    pub fn join(ids: impl IntoIterator<Item = Self>) -> Vec<u8> {
        ids.into_iter().flat_map(|id| id.0).collect()
    }
}

impl fmt::Display for KeyId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:08x}", u32::from_be_bytes(self.0))
    }
}

pub(super) struct Key {
    id: KeyId,
    secret: Prk,
}

impl Key {
    fn new(bytes: &[u8; KEY_BYTES]) -> Self {
        let (secret, mut hash) = (Prk::new_less_safe(HKDF_SHA256, bytes), [0; 32]);
        secret
            .expand(&[b"fanwise key id"], HKDF_SHA256)
            .and_then(|it| it.fill(&mut hash))
            .expect("HKDF gives one hash's length");
        let id = KeyId([hash[0], hash[1], hash[2], hash[3]]);
        Self { id, secret }
    }

    /// A cipher with a key of its own for each salt.
    pub(super) fn derive(&self, salt: &[u8]) -> LessSafeKey {
        let label = [b"fanwise data key", salt];
        let derived = self.secret.expand(&label, &AES_256_GCM);
        LessSafeKey::new(derived.expect("HKDF gives one hash's length").into())
    }
}

/// One or more keys. The first is the *current* one, which encrypts. Clones share them.
#[derive(Clone)]
pub struct Keyring {
    keys: Arc<[Key]>,
    file: Arc<Path>,
}

impl Keyring {
    /// A new random key, as a line of a key file without its ending.
    pub fn generate() -> Result<String, StoreError> {
        Ok(BASE64_STANDARD.encode(random::<KEY_BYTES>()?))
    }

    pub fn read(file: &Path) -> Result<Self, StoreError> {
        let mut text = Vec::new();
        File::open(file)
            .and_then(|it| it.take(FILE_BYTES_MAX).read_to_end(&mut text))
            .doing("read the encryption key file", file)?;
        Self::parse(file, &String::from_utf8_lossy(&text))
    }

    /// Takes a key from each line that is not empty or a `#` comment. No error quotes the text.
    pub fn parse(file: &Path, text: &str) -> Result<Self, StoreError> {
        let refuse = |detail: String| StoreError::BadKeyFile {
            file: file.into(),
            detail,
        };
        let mut keys = Vec::<Key>::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let line = line.split('#').next().unwrap_or_default().trim();
            if line.is_empty() {
                continue;
            }
            let decoded = BASE64_STANDARD
                .decode(line)
                .map_err(|_| refuse(format!("line {number} is not base64 in UTF-8 text")))?;
            let key = Key::new(decoded[..].try_into().map_err(|_| {
                let bytes = decoded.len();
                refuse(format!(
                    "line {number} is the base64 of {bytes} bytes, but a key has {KEY_BYTES}"
                ))
            })?);
            if keys.iter().any(|it| it.id == key.id) {
                return Err(refuse(format!("line {number} repeats the key {}", key.id)));
            }
            keys.push(key);
        }
        if keys.is_empty() {
            return Err(refuse("it holds no key".into()));
        }
        Ok(Self {
            keys: keys.into(),
            file: file.into(),
        })
    }

    pub fn current(&self) -> KeyId {
        self.keys[0].id
    }

    /// In the file's order.
    pub fn ids(&self) -> impl Iterator<Item = KeyId> {
        self.keys.iter().map(|key| key.id)
    }

    /// Fails, naming the first key that is missing.
    pub fn require(&self, needed: impl IntoIterator<Item = KeyId>) -> Result<(), StoreError> {
        needed
            .into_iter()
            .try_for_each(|id| self.find(id).map(drop))
    }

    pub(super) fn find(&self, id: KeyId) -> Result<&Key, StoreError> {
        let found = self.keys.iter().find(|key| key.id == id);
        found.ok_or_else(|| StoreError::WrongKey {
            needed: id,
            file: PathBuf::from(&*self.file),
        })
    }
}

pub(super) fn random<const N: usize>() -> Result<[u8; N], StoreError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| {
        StoreError::Backend(format!("the system gave no random bytes: {error}"))
    })?;
    Ok(bytes)
}
