//! A local folder as a store of files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use async_trait::async_trait;
use bytes::Bytes;

use super::store::{Store, Version, progress_has_changed};
use crate::Error;
use crate::access::check_links;

pub(super) struct LocalStore {
    /// The server's outputs folder, which only its owner may read.
    pub outputs: PathBuf,
    pub folder: PathBuf,
}

impl LocalStore {
    /// Does blocking work on the file with this name.
    async fn on<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (outputs, path) = (self.outputs.clone(), self.folder.join(name));
        let working = tokio::task::spawn_blocking(move || {
            check_links(&outputs, &path).map_err(io::Error::other)?;
            let made = DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(outputs);
            made.and_then(|()| work(&path))
        });
        let outcome = working.await.map_err(Error::unavailable)?;
        outcome.map_err(|error| Error::unavailable(format!("{name}: {error}")))
    }
}

#[async_trait]
impl Store for LocalStore {
    async fn get(&self, name: &str) -> Result<Option<(Bytes, Version)>, Error> {
        let content = self.on(name, |path| unless_missing(fs::read(path))).await?;
        Ok(content.map(|it| {
            let version = version_of(&it);
            (it.into(), version)
        }))
    }

    async fn put(&self, name: &str, content: Bytes) -> Result<(), Error> {
        self.on(name, move |path| {
            let folder = open_folder_of(path)?;
            write(path, &content).and_then(|()| folder.sync_all())
        })
        .await
    }

    async fn replace(
        &self,
        name: &str,
        old: Option<&Version>,
        content: Bytes,
    ) -> Result<Version, Error> {
        let old = old.cloned();
        let replacing = self.on(name, move |path| {
            let folder = open_folder_of(path)?;
            // A call that was given up may still be running.
            folder.lock()?;
            if unless_missing(fs::read(path))?.map(|it| version_of(&it)) != old {
                return Ok(None);
            }
            let new = path.with_extension("new");
            write(&new, &content)?;
            fs::rename(new, path)?;
            folder.sync_all().map(|()| Some(version_of(&content)))
        });
        replacing.await?.ok_or_else(progress_has_changed)
    }

    async fn publish(&self, staged: &str, name: &str, _: Option<Bytes>) -> Result<(), Error> {
        let staged = self.folder.join(staged);
        self.on(name, move |path| {
            let folder = open_folder_of(path)?;
            fs::rename(staged, path).and_then(|()| folder.sync_all())
        })
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        let prefix = folder.to_owned();
        self.on(folder, move |path| {
            let name = |entry: fs::DirEntry| format!("{prefix}/{}", entry.file_name().display());
            path.read_dir()?.map(|it| it.map(name)).collect()
        })
        .await
    }

    async fn delete(&self, name: &str) -> Result<(), Error> {
        self.on(name, |path| unless_missing(fs::remove_file(path)).map(drop))
            .await
    }
}

/// How much of the disk a folder takes. Its readers may remove files, so each session measures it anew.
pub(super) struct Usage {
    folder: PathBuf,
    pub bytes: u64,
    /// A large folder is slow to measure, so that gets at most a hundredth of the time.
    trusted_until: Instant,
}

impl Usage {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            bytes: 0,
            trusted_until: Instant::now(),
        }
    }

    pub async fn measure(&mut self) {
        let (began, folder) = (Instant::now(), self.folder.clone());
        if began < self.trusted_until {
            return;
        }
        let measuring = tokio::task::spawn_blocking(move || {
            let size = |name: &PathBuf| folder.join(name).metadata().map_or(0, |it| it.len());
            crate::list_files(&folder).map(|names| names.iter().map(size).sum())
        });
        // If the folder cannot be read, the session fails and says so.
        if let Ok(Ok(bytes)) = measuring.await {
            self.bytes = bytes;
        }
        self.trusted_until = began + began.elapsed() * 100;
    }
}

fn version_of(content: &[u8]) -> Version {
    Version(xxhash_rust::xxh3::xxh3_128(content).to_string())
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    // A new file cannot be a link to another.
    unless_missing(fs::remove_file(path))?;
    let mut file = File::create_new(path)?;
    file.write_all(content).and_then(|()| file.sync_all())
}

/// Makes the folder if it is missing, in a way that outlasts a power cut.
fn open_folder_of(path: &Path) -> io::Result<File> {
    let folder = path.parent().ok_or(ErrorKind::NotFound)?;
    if !folder.try_exists()? {
        let outer = open_folder_of(folder)?;
        fs::create_dir_all(folder)?;
        outer.sync_all()?;
    }
    File::open(folder)
}
