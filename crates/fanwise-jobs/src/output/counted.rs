//! Keeps an output within the server's account: its open files and, if it writes beside the store, its share of the disk.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fanwise_engine::account::{Holder, Reservation};
use fanwise_outputs::{Error, Output, Progress, Row, Written};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::job::Job;

/// A database writes a row to its log and then to its table, and may have indexes.
const COPIES: u64 = 3;
/// A SQLite database has a log and an index of that beside it.
const LOCAL_FILES: u64 = 3;
/// By then a write shows in the store's reading of the free space.
const READING_DELAY: Duration = Duration::from_secs(1);

/// What the outputs of all jobs have lately been allowed to write, oldest first.
#[derive(Default)]
pub(crate) struct RecentWrites(Mutex<(VecDeque<(Instant, u64)>, u64)>);

impl RecentWrites {
    /// Allows as many of the first `sizes` as fit in `room`, and gives their number.
    fn allow(&self, room: u64, sizes: impl Iterator<Item = u64>) -> usize {
        let (now, (writes, total)) = (Instant::now(), &mut *self.0.lock());
        while let Some((_, bytes)) = writes.pop_front_if(|(at, _)| now - *at >= READING_DELAY) {
            *total -= bytes;
        }
        let (mut count, before) = (0, *total);
        for size in sizes {
            if *total + size > room {
                break;
            }
            (count, *total) = (count + 1, *total + size);
        }
        writes.push_back((now, *total - before));
        count
    }
}

pub(super) struct Counted {
    job: Arc<Job>,
    output: Box<dyn Output>,
    /// Held while the output is open.
    files: Option<Reservation>,
    /// What a commit of the rows that the output holds will write, at most.
    uncommitted: u64,
}

impl Counted {
    pub fn new(job: Arc<Job>, output: Box<dyn Output>) -> Self {
        Self {
            job,
            output,
            files: None,
            uncommitted: 0,
        }
    }

    /// What the output has on the server's disk, and how much more it may have. `None` if there is no limit.
    fn disk(&self) -> Option<(u64, u64)> {
        let held = self.output.bytes_on_disk()?;
        Some((held, self.job.engine().room_on_disk(held)?))
    }

    /// How many writes of these sizes there is room for: at least one, or else an error.
    async fn fitting(
        &mut self,
        sizes: impl ExactSizeIterator<Item = u64> + Clone,
    ) -> Result<usize, Error> {
        while let Some((held, room)) = self.disk()
            && let Some(first) = sizes.clone().next()
        {
            let holder = format!("the job {}", self.job.name);
            (self.job.engine().admit_to_disk(&holder, held, first)).map_err(Error::unavailable)?;
            match (self.job.context.recent_writes).allow(room.max(first), sizes.clone()) {
                0 => sleep(READING_DELAY / 10).await,
                count => return Ok(count),
            }
        }
        Ok(sizes.len())
    }
}

fn size_on_disk(row: &Row) -> u64 {
    COPIES * row.columns.memory() as u64
}

#[async_trait]
impl Output for Counted {
    async fn progress(&mut self) -> Result<Option<Progress>, Error> {
        if self.files.is_none() {
            let count = self.output.bytes_on_disk().map_or(1, |_| LOCAL_FILES);
            // Unnamed, since a job that held its share would wait for ever to open its next output.
            let files =
                (self.job.engine().account().job_files).try_reserve(&Holder::Unnamed, count);
            self.files = Some(files.map_err(Error::unavailable)?);
        }
        self.output.progress().await
    }

    async fn write(&mut self, from: Progress, rows: &[Row]) -> Result<Written, Error> {
        let count = self.fitting(rows.iter().map(size_on_disk)).await?;
        let mut written = self.output.write(from, &rows[..count]).await?;
        if let Written::Held { bytes, wait, .. } = &mut written {
            self.uncommitted = *bytes as u64 / 2;
            // Held rows are committed all at once, so they must not grow past the room.
            if self
                .disk()
                .is_some_and(|(_, room)| self.uncommitted > room / 4)
            {
                *wait = Duration::ZERO;
            }
        }
        Ok(written)
    }

    async fn commit(&mut self) -> Result<Progress, Error> {
        if self.uncommitted > 0 {
            self.fitting(std::iter::once(self.uncommitted)).await?;
        }
        self.output.commit().await
    }

    fn note_computed(&mut self, rows: u64) {
        self.output.note_computed(rows);
    }

    async fn skip(&mut self, from: Progress, to: Progress) -> Result<(), Error> {
        self.output.skip(from, to).await
    }

    fn has_table(&self) -> bool {
        self.output.has_table()
    }

    fn close(&mut self) {
        self.output.close();
        self.files = None;
    }
}
