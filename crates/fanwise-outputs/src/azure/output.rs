//! The output for both services: it connects, turns rows into items and overwrites them.

use std::sync::Arc;

use async_trait::async_trait;

use super::cosmos::Container;
use super::overwrite::{Item, Keyed, Latest};
use super::table::Table;
use super::{Azure, Client};
use crate::{Access, Error, Origin, Output, Progress, Row, Url, Written};

/// A container or table that has been reached.
pub(super) trait Collection: Keyed + Send {
    /// Converts as many of the first rows as one write takes.
    fn items(&self, origin: &Origin, rows: &[Row]) -> Result<Vec<Item>, Error>;

    /// For each request, the positions of the items that go in it.
    fn requests(&self, items: &[Item]) -> Vec<Vec<usize>>;
}

pub(crate) struct AzureOutput {
    url: Url,
    place: Azure,
    origin: Origin,
    access: Arc<Access>,
    open: Option<Arc<dyn Collection>>,
    /// An error that stopped a write after its first rows. It is the next write's answer, so that the caller learns of
    /// both: it waits as the service asked, and then goes on from the row that was refused.
    interruption: Option<Error>,
}

impl AzureOutput {
    pub fn new(url: Url, place: Azure, origin: Origin, access: Arc<Access>) -> Self {
        Self {
            url,
            place,
            origin,
            access,
            open: None,
            interruption: None,
        }
    }

    async fn collection(&mut self) -> Result<Arc<dyn Collection>, Error> {
        if let Some(open) = &self.open {
            return Ok(open.clone());
        }
        let client = Client::new(self.place.service(), &self.url, &self.access)?;
        let open: Arc<dyn Collection> = match self.place.clone() {
            Azure::Cosmos {
                database,
                container,
                id,
            } => {
                let is_fenced = self.access.fence().is_some();
                Arc::new(Container::open(client, &database, &container, id, is_fenced).await?)
            }
            Azure::Table { name, keys } => {
                let table = Table {
                    client,
                    name,
                    key_columns: keys,
                };
                if !self.origin.has_table {
                    table.create_if_missing().await?;
                    self.origin.has_table = true;
                }
                Arc::new(table)
            }
        };
        Ok(self.open.insert(open).clone())
    }
}

#[async_trait]
impl Output for AzureOutput {
    async fn progress(&mut self) -> Result<Option<Progress>, Error> {
        self.collection().await.map(|_| None)
    }

    async fn write(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error> {
        self.interruption.take().map_or(Ok(()), Err)?;
        let collection = self.collection().await?;
        let latest = Latest::of(collection.items(&self.origin, rows)?);
        let (sets, fence) = (collection.requests(&latest.items), self.access.fence());
        let (rows, error) = latest.overwrite(&*collection, sets, fence).await;
        match error {
            Some(error) if rows == 0 => return Err(error),
            // The row that does not fit will show again, and need not be the next one.
            Some(Error::Unfit(_)) => {}
            error => self.interruption = error,
        }
        Ok(Written::Committed(from.after(rows)))
    }

    async fn skip(&mut self, _: Progress, _: Progress) -> Result<(), Error> {
        Ok(())
    }

    fn has_table(&self) -> bool {
        self.origin.has_table
    }

    fn close(&mut self) {
        self.open = None;
    }
}
