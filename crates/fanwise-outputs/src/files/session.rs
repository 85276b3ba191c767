//! One writer's turn at a folder, from reading the progress file until a request fails.

use std::collections::BTreeSet;

use bytes::Bytes;
use fanwise_formats::Schema;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::held::Files;
use super::layout::{Commit, Names, ProgressFile};
use super::store::{Store, Version, progress_has_changed};
use crate::{Error, Fence, Origin};

const REQUESTS_AT_ONCE: usize = 4;

pub(super) struct Session {
    store: Box<dyn Store>,
    names: Names,
    progress: ProgressFile,
    /// Of the stored progress file, if there is one.
    version: Option<Version>,
}

impl Session {
    /// Shuts out every earlier session, and completes what they left half done.
    pub async fn open(
        store: Box<dyn Store>,
        origin: &Origin,
        fence: Option<&dyn Fence>,
    ) -> Result<Self, Error> {
        let names = Names::new(origin);
        let (stored, version) = read_progress(&*store, &names).await?.unzip();
        // A successor that starts after this either makes the replacement below fail, or shuts this session out.
        if let Some(fence) = fence {
            fence.confirm().await?;
        }
        let progress = stored.unwrap_or_else(|| ProgressFile::new(origin));
        let next = ProgressFile {
            epoch: progress.epoch + 1,
            ..progress.clone()
        };
        let mut session = Self {
            store,
            names,
            progress,
            version,
        };
        session.replace_progress(next).await?;
        session.recover().await?;
        Ok(session)
    }

    pub fn rows(&self) -> u64 {
        self.progress.rows
    }

    pub fn schema(&self) -> &Schema {
        &self.progress.schema
    }

    /// Also publishes for the job's other runs, since one that has ended will not come back to do it.
    async fn recover(&self) -> Result<(), Error> {
        let mut staged = BTreeSet::from_iter(self.store.list(&self.names.folder).await?);
        let owners = staged
            .iter()
            .filter_map(|it| Some(self.names.parse_staged(it)?.0));
        for owner in BTreeSet::from_iter(owners) {
            let commit = match owner == self.names {
                true => self.progress.last_commit.clone(),
                false => read_progress(&*self.store, &owner)
                    .await?
                    .and_then(|(it, _)| it.last_commit),
            };
            let Some(commit) = commit else { continue };
            for hour in &commit.hours {
                if let Some(name) = staged.take(&owner.staged(&commit, *hour)) {
                    self.store
                        .publish(&name, &owner.published(&commit, *hour), None)
                        .await?;
                }
            }
        }
        // The others' files, and those of a later session, may yet be committed.
        let is_abandoned = |(owner, epoch)| owner == self.names && epoch < self.progress.epoch;
        for name in staged {
            if self.names.parse_staged(&name).is_some_and(is_abandoned) {
                self.store.delete(&name).await?;
            }
        }
        Ok(())
    }

    pub async fn commit(&mut self, files: Files) -> Result<(), Error> {
        let commit = Commit {
            epoch: self.progress.epoch,
            first: files.first,
            format: files.format,
            hours: files.contents.iter().map(|(hour, _)| *hour).collect(),
        };
        let moves: Vec<(String, String, Bytes)> = (files.contents.into_iter())
            .map(|(hour, content)| {
                (
                    self.names.staged(&commit, hour),
                    self.names.published(&commit, hour),
                    content,
                )
            })
            .collect();
        let next = ProgressFile {
            last_commit: Some(commit),
            schema: files.schema,
            ..self.advanced(files.first, files.end)?
        };
        let staging = moves
            .iter()
            .map(|(staged, _, content)| self.store.put(staged, content.clone()));
        run_all(staging.collect()).await?;
        self.replace_progress(next).await?;
        let publishing = (moves.iter())
            .map(|(staged, name, content)| self.store.publish(staged, name, Some(content.clone())));
        run_all(publishing.collect()).await
    }

    pub async fn skip(&mut self, from: u64, to: u64) -> Result<(), Error> {
        self.replace_progress(self.advanced(from, to)?).await
    }

    fn advanced(&self, from: u64, to: u64) -> Result<ProgressFile, Error> {
        match self.progress.rows == from {
            true => Ok(ProgressFile {
                rows: to,
                ..self.progress.clone()
            }),
            false => Err(progress_has_changed()),
        }
    }

    async fn replace_progress(&mut self, next: ProgressFile) -> Result<(), Error> {
        let (name, content) = (self.names.progress(), next.encode().into());
        self.version = Some(
            self.store
                .replace(&name, self.version.as_ref(), content)
                .await?,
        );
        self.progress = next;
        Ok(())
    }
}

async fn read_progress(
    store: &dyn Store,
    names: &Names,
) -> Result<Option<(ProgressFile, Version)>, Error> {
    let name = names.progress();
    let decode = |(json, version): (Bytes, _)| Ok((ProgressFile::decode(&name, &json)?, version));
    store.get(&name).await?.map(decode).transpose()
}

async fn run_all(requests: Vec<impl Future<Output = Result<(), Error>>>) -> Result<(), Error> {
    stream::iter(requests)
        .buffer_unordered(REQUESTS_AT_ONCE)
        .try_collect()
        .await
}
