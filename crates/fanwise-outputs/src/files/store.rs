//! What a files output needs of a local folder or an object store.

use async_trait::async_trait;
use bytes::Bytes;

use crate::Error;

/// Tells one content of a file from the next.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Version(pub String);

/// Names are relative to the output's folder, with `/` between their parts. A change is durable once its call returns.
#[async_trait]
pub(super) trait Store: Send + Sync {
    async fn get(&self, name: &str) -> Result<Option<(Bytes, Version)>, Error>;

    /// After a failure, a part of the file may be there.
    async fn put(&self, name: &str, content: Bytes) -> Result<(), Error>;

    /// Compare-and-set: it fails unless the file has the version `old`, or is missing if that is `None`.
    async fn replace(
        &self,
        name: &str,
        old: Option<&Version>,
        content: Bytes,
    ) -> Result<Version, Error>;

    /// Moves a file, which appears whole or not at all. `content` saves reading it, if the caller has that.
    async fn publish(&self, staged: &str, name: &str, content: Option<Bytes>) -> Result<(), Error>;

    /// The files directly in a folder.
    async fn list(&self, folder: &str) -> Result<Vec<String>, Error>;

    /// Succeeds if the file is missing.
    async fn delete(&self, name: &str) -> Result<(), Error>;
}

pub(super) fn progress_has_changed() -> Error {
    Error::unavailable("the job's progress file in _fanwise has changed")
}
