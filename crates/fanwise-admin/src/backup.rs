//! `GET /admin/backup`: streams the store and the jobs' SQLite files, all as of one commit.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use fanwise_engine::Engine;
use fanwise_outputs::Snapshot;
use fanwise_store::{BackupWriter, Store, Totals};
use http::{Method, Response, StatusCode};
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tracing::{error, info};

use crate::api::Refusal;
use crate::reply::reply;

/// The folder, within a data folder and a backup, of the files that jobs write.
pub const OUTPUTS: &str = "outputs";

/// Each running backup holds a thread, and keeps disk space from being given back.
const RUNNING_MAX: usize = 2;
const CHUNKS_WAITING: usize = 4;

#[derive(Clone)]
pub struct Backups {
    engine: Engine,
    outputs: PathBuf,
    permits: Arc<Semaphore>,
}

/// Handlers return whole bodies, so a backup rides in its response's extensions until [`with_body`] streams it.
#[derive(Clone)]
struct Download {
    engine: Engine,
    outputs: PathBuf,
    _permit: Arc<OwnedSemaphorePermit>,
}

impl Backups {
    pub fn new(engine: Engine, data: &Path) -> Self {
        Self {
            engine,
            outputs: data.join(OUTPUTS),
            permits: Arc::new(Semaphore::new(RUNNING_MAX)),
        }
    }

    pub fn handle(&self, method: &Method) -> Result<Response<Bytes>, Refusal> {
        // HEAD would take a whole backup and send none of it.
        if method != Method::GET {
            return Err(Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "a backup is fetched with GET",
            ));
        }
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            return Err(Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "two backups are running already; try again after one ends",
            ));
        };
        let mut response = reply(StatusCode::OK, "application/octet-stream", Bytes::new());
        response.extensions_mut().insert(Download {
            engine: self.engine.clone(),
            outputs: self.outputs.clone(),
            _permit: Arc::new(permit),
        });
        Ok(response)
    }
}

/// Gives any response its body. For a backup, that starts the work.
pub fn with_body(mut response: Response<Bytes>) -> Response<Either<Full<Bytes>, Chunks>> {
    match response.extensions_mut().remove::<Download>() {
        Some(download) => response.map(|_| Either::Right(download.start())),
        None => response.map(|body| Either::Left(Full::new(body))),
    }
}

impl Download {
    fn start(self) -> Chunks {
        let (sender, chunks) = mpsc::channel(CHUNKS_WAITING);
        tokio::task::spawn_blocking(move || {
            if let Err(cause) = self.write(BufWriter::new(ChunkWriter(sender.clone()))) {
                error!("a backup failed: {cause:#}");
                // Breaks the connection, so that no client takes what it got for a whole answer.
                let _ = sender.blocking_send(Err(io::Error::other(cause)));
            }
        });
        Chunks {
            chunks,
            has_yielded: false,
        }
    }

    fn write(&self, writer: impl Write) -> Result<()> {
        let totals = match self.engine.store() {
            Some(store) => self.write_with_files(&**store, writer)?,
            // A cluster's nodes keep no files.
            None => self.engine.back_up(writer)?,
        };
        info!("sent a backup of {} records", totals.records);
        Ok(())
    }

    fn write_with_files(&self, store: &dyn Store, writer: impl Write) -> Result<Totals> {
        let mut backup = BackupWriter::new(writer, store.keyring())?;
        // While no job can write, a database has every row that a checkpoint counts, and none from input that comes later.
        let (databases, pause) =
            Snapshot::take_all(&self.outputs).context("cannot read the jobs' databases")?;
        let totals = backup.add_store(store, || drop(pause))?;
        for database in databases {
            let scratch = tempfile::tempdir().context("cannot make a temporary folder")?;
            let (name, copy) = (
                Path::new(OUTPUTS).join(&database.name),
                scratch.path().join("copy"),
            );
            database
                .copy_to(&copy)
                .context("cannot copy a database to the temporary folder")?;
            backup.add_file(&name, &copy)?;
        }
        backup.finish()?;
        Ok(totals)
    }
}

struct ChunkWriter(mpsc::Sender<io::Result<Bytes>>);

impl Write for ChunkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(bytes)));
        sent.map(|()| bytes.len())
            .map_err(|_| io::Error::other("the client has gone"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A response body that another thread writes.
pub struct Chunks {
    chunks: mpsc::Receiver<io::Result<Bytes>>,
    has_yielded: bool,
}

impl Body for Chunks {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        // Lets the response's head out first. After an early error the client would otherwise see no answer at all.
        if !std::mem::replace(&mut self.has_yielded, true) {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        self.chunks.poll_recv(context).map_ok(Frame::data)
    }
}
