//! The output to files, in a local folder or an object store. It holds rows, and commits them as one file for each hour.
//!
//! No store can add several files at once. So a commit takes three steps:
//!
//! 1. It writes the files under hidden names: it *stages* them.
//! 2. It replaces the progress file, by compare-and-set, with one that counts their rows and lists them. That is the commit.
//! 3. It *publishes* them under their real names.
//!
//! After a failure, the next [`Session`] publishes the staged files that the progress file lists, and deletes the others.

mod bucket;
mod held;
mod layout;
mod local;
mod object;
mod session;
mod store;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fanwise_formats::Format;

use crate::{Access, Error, Origin, Output, Progress, Row, Url, Written};
pub(crate) use bucket::{Bucket, Prefix};
use held::Held;
pub(crate) use layout::is_output_file;
use local::Usage;
use session::Session;
use store::Store;

/// Where a files output writes.
#[derive(Clone, Debug, PartialEq)]
pub enum Folder {
    /// Inside the server's outputs folder.
    Local(PathBuf),
    /// `credentials` names the variable that holds the connection string.
    Remote { url: Url, credentials: String },
}

impl Folder {
    fn open(&self, access: &Access) -> Result<Box<dyn Store>, Error> {
        Ok(match self {
            Self::Local(path) => {
                let (outputs, folder) = access.output_folder(path).map_err(Error::unavailable)?;
                Box::new(local::LocalStore { outputs, folder })
            }
            Self::Remote { url, credentials } => {
                let bucket =
                    Bucket::resolve(url, credentials, access).map_err(Error::unavailable)?;
                Box::new(object::RemoteStore::new(bucket)?)
            }
        })
    }
}

type OpenStore = Box<dyn Fn(&Access) -> Result<Box<dyn Store>, Error> + Send + Sync>;

pub(crate) struct FilesOutput {
    open_store: OpenStore,
    format: Format,
    every: Duration,
    origin: Origin,
    access: Arc<Access>,
    session: Option<Session>,
    /// It outlasts a session, so that a commit can be tried again.
    held: Option<Arc<Held>>,
    /// Only for a local folder.
    usage: Option<Usage>,
}

impl FilesOutput {
    pub fn new(
        folder: Folder,
        format: Format,
        every: Duration,
        origin: Origin,
        access: Arc<Access>,
    ) -> Self {
        let usage = match &folder {
            Folder::Local(path) => access
                .output_folder(path)
                .ok()
                .map(|(_, it)| Usage::new(it)),
            Folder::Remote { .. } => None,
        };
        Self {
            usage,
            open_store: Box::new(move |access| folder.open(access)),
            format,
            every,
            origin,
            access,
            session: None,
            held: None,
        }
    }

    async fn session(&mut self) -> Result<&mut Session, Error> {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                if let Some(usage) = &mut self.usage {
                    usage.measure().await;
                }
                let store = (self.open_store)(&self.access)?;
                Session::open(store, &self.origin, self.access.fence()).await?
            }
        };
        Ok(self.session.insert(session))
    }
}

#[async_trait]
impl Output for FilesOutput {
    async fn progress(&mut self) -> Result<Option<Progress>, Error> {
        let rows = self.session().await?.rows();
        // A commit that seemed to fail may have happened.
        self.held.take_if(|it| it.first != rows);
        Ok(Some(Progress {
            rows,
            duplicates: 0,
        }))
    }

    async fn write(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error> {
        if self.held.is_none() {
            let schema = self.session().await?.schema().clone();
            self.held = Some(Held::new(from.rows, self.format, schema).into());
        }
        let held = Arc::make_mut(self.held.as_mut().expect("it was just set"));
        debug_assert_eq!(held.end(), from.rows);
        let (taken, wait) = match held.add(rows) {
            Ok(taken) if taken == rows.len() => (taken, self.every),
            Ok(taken) => (taken, Duration::ZERO),
            Err(reason) => {
                self.held.take_if(|it| it.end() == it.first);
                return Err(Error::Unfit(reason));
            }
        };
        Ok(Written::Held {
            rows: taken,
            bytes: held.memory(),
            wait,
        })
    }

    async fn commit(&mut self) -> Result<Progress, Error> {
        if let Some(held) = self.held.clone() {
            let encoding = tokio::task::spawn_blocking(move || held.encode());
            let files = encoding
                .await
                .map_err(Error::unavailable)?
                .map_err(Error::unavailable)?;
            if let Some(usage) = &mut self.usage {
                usage.bytes += files
                    .contents
                    .iter()
                    .map(|(_, it)| it.len() as u64)
                    .sum::<u64>();
            }
            self.session().await?.commit(files).await?;
            self.held = None;
        }
        Ok(Progress {
            rows: self.session().await?.rows(),
            duplicates: 0,
        })
    }

    async fn skip(&mut self, from: Progress, to: Progress) -> Result<(), Error> {
        self.session().await?.skip(from.rows, to.rows).await
    }

    fn bytes_on_disk(&self) -> Option<u64> {
        Some(self.usage.as_ref()?.bytes + self.held.as_ref().map_or(0, |it| it.bytes() as u64))
    }

    fn close(&mut self) {
        self.session = None;
    }
}
