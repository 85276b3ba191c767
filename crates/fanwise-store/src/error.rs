//! What can go wrong in a store, worded for the person who runs the server.

use std::io;
use std::path::{Path, PathBuf};

use crate::KeyId;

/// A failure to open, read or change a store.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("{} is in use by another fanwise process; stop that one or choose another folder", dir.display())]
    Locked { dir: PathBuf },

    #[error("{} is not empty and is not a fanwise data folder; choose an empty or new folder", dir.display())]
    ForeignFolder { dir: PathBuf },

    #[error("{} has format version {found}, but this fanwise reads up to version {supported}; use a newer fanwise", path.display())]
    NewerFormat {
        path: PathBuf,
        found: u32,
        supported: u32,
    },

    #[error("{} is damaged: {detail}", path.display())]
    Damaged { path: PathBuf, detail: String },

    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },

    #[error("a {what} of {bytes} bytes is over the store's limit of {limit}")]
    TooLarge {
        what: &'static str,
        bytes: usize,
        limit: usize,
    },

    #[error("the store takes no more commits after an earlier failure: {cause}")]
    Stopped { cause: String },

    #[error("{} holds no fanwise data", dir.display())]
    NoStore { dir: PathBuf },

    #[error("the store to copy into already holds data; choose an empty one")]
    NotEmpty,

    #[error(
        "the store holds a restore or salvage that did not finish; remove it and run that again"
    )]
    Unfinished,

    #[error("cannot use the backup: {detail}")]
    BadBackup { detail: String },

    #[error("cannot {action} the backup: {cause}")]
    BackupIo {
        action: &'static str,
        cause: io::Error,
    },

    #[error("cannot use the encryption key file {}: {detail}", file.display())]
    BadKeyFile { file: PathBuf, detail: String },

    #[error("{} is encrypted; give its key with --encryption-key-file", store.display())]
    NoKey { store: PathBuf },

    #[error("the data is encrypted with the key {needed}, which {} does not hold", file.display())]
    WrongKey { needed: KeyId, file: PathBuf },

    #[error("the disk of {} is too full to encrypt its data; free some space", store.display())]
    NoRoomToEncrypt { store: PathBuf },

    /// A failure of a back end that is not made of local files.
    #[error("{0}")]
    Backend(String),
}

impl StoreError {
    pub(crate) fn damaged(path: impl Into<PathBuf>, detail: impl Into<String>) -> Self {
        Self::Damaged {
            path: path.into(),
            detail: detail.into(),
        }
    }
}

/// Adds to an I/O error what was being done, and to which file.
pub(crate) trait IoContext<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StoreError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StoreError> {
        self.map_err(|cause| StoreError::Io {
            action,
            path: path.into(),
            cause,
        })
    }
}
