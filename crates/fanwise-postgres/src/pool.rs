//! Connections to one database, each use of which has a deadline.
//!
//! No statement is prepared by name and no setting outlives its transaction, so a pooler can serve.

use std::error::Error;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};
use tokio_util::task::AbortOnDropHandle;

use crate::connector::Connector;
use crate::{Result, failure};

pub const STATEMENT_TIME: Duration = Duration::from_secs(4);
const CONNECT_TIME: Duration = Duration::from_secs(5);

/// A step that fails or is dropped after this long makes every connection to its database suspect, so none is used again.
const STALL: Duration = Duration::from_millis(900);

/// How long a shard's reads and commits are tried again. It outlasts a restart of the database.
pub const PERSISTENCE: Duration = Duration::from_secs(10);
pub const PAUSE: Duration = Duration::from_millis(100);

/// Drives connections, so that renewals and reads never queue behind clients' requests.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .thread_name("postgres")
        .enable_all()
        .build();
    runtime.expect("a thread can be started")
});

pub type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];

/// Dropping it closes it, which ends its transaction.
pub struct Connection {
    pub client: Client,
    _socket: AbortOnDropHandle<()>,
    /// Its database's count of stalls when it was made.
    stalls: u64,
}

pub struct Pool {
    connector: Connector,
    idle: Mutex<Vec<Connection>>,
    permits: Semaphore,
    /// Shared by a database's pools, so that after a failover not each must wait for a dead connection in turn.
    stalls: Arc<AtomicU64>,
    is_driven_by_caller: bool,
}

impl Pool {
    pub fn new(connector: &Connector, size: usize) -> Self {
        Self {
            connector: connector.clone(),
            idle: <_>::default(),
            permits: Semaphore::new(size),
            stalls: <_>::default(),
            is_driven_by_caller: false,
        }
    }

    /// Another pool for the same database.
    pub fn sibling(&self, size: usize) -> Self {
        Self {
            stalls: self.stalls.clone(),
            ..Self::new(&self.connector, size)
        }
    }

    /// Has each connection run on the runtime that first needs it, rather than on [`RUNTIME`].
    pub fn driven_by_caller(self) -> Self {
        Self {
            is_driven_by_caller: true,
            ..self
        }
    }

    pub fn name(&self) -> &str {
        &self.connector.name
    }

    /// How many hosts its URL names. More than one are candidates for a failover.
    pub fn host_count(&self) -> usize {
        self.connector.candidates.len()
    }

    /// A connection for a transaction, beyond the pool's size.
    pub async fn take(&self) -> Result<Connection> {
        let stalls = self.stalls.load(Relaxed);
        let is_sound = |it: &Connection| it.stalls == stalls && !it.client.is_closed();
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(is_sound);
        if let Some(connection) = idle {
            return Ok(connection);
        }
        let connector = self.connector.clone();
        let runtime = match self.is_driven_by_caller {
            true => Handle::current(),
            false => RUNTIME.handle().clone(),
        };
        let connecting = AbortOnDropHandle::new(runtime.spawn(async move {
            let (client, socket) = connector.connect().await?;
            let _socket = AbortOnDropHandle::new(tokio::spawn(async { drop(socket.await) }));
            Ok(Connection {
                client,
                _socket,
                stalls,
            })
        }));
        self.within(CONNECT_TIME, async {
            match connecting.await {
                Ok(connected) => connected,
                // Its runtime is ending.
                Err(_) => std::future::pending().await,
            }
        })
        .await
    }

    pub fn give_back(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }

    /// After an error, the connection that `step` used must be dropped.
    pub async fn within<T>(
        &self,
        time: Duration,
        step: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T> {
        // Also if this future is dropped: whatever stalled one connection has most likely cut the others.
        struct OnFailure<'a>(&'a Pool, Instant);
        impl Drop for OnFailure<'_> {
            fn drop(&mut self) {
                self.0.idle.lock().clear();
                if self.1.elapsed() >= STALL {
                    self.0.stalls.fetch_add(1, Relaxed);
                }
            }
        }
        let on_failure = OnFailure(self, Instant::now());
        let cause = match timeout(time, step).await {
            Ok(Ok(outcome)) => {
                std::mem::forget(on_failure);
                return Ok(outcome);
            }
            // The detail of a database's error can quote a whole row.
            Ok(Err(error)) => match (error.as_db_error(), error.source()) {
                (Some(refusal), _) => refusal.message().into(),
                (None, Some(cause)) => format!("{error}: {cause}"),
                (None, None) => error.to_string(),
            },
            Err(_) => "no answer in time".into(),
        };
        Err(failure(format!("PostgreSQL at {}: {cause}", self.name())))
    }

    /// One statement, in one round trip.
    pub async fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.query_within(STATEMENT_TIME, sql, parameters).await
    }

    pub async fn query_within(
        &self,
        time: Duration,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>> {
        let _permit = self.permits.acquire().await.map_err(failure)?;
        let connection = self.take().await?;
        let rows = self
            .within(time, connection.client.query_typed(sql, parameters))
            .await?;
        self.give_back(connection);
        Ok(rows)
    }

    /// For a statement that may be repeated.
    pub async fn persist(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        let (give_up, mut time) = (Instant::now() + PERSISTENCE, STATEMENT_TIME);
        loop {
            match self.query_within(time, sql, parameters).await {
                Err(_) if Instant::now() < give_up => sleep(PAUSE).await,
                outcome => return outcome,
            }
            // A large value may simply need longer.
            time = 5 * STATEMENT_TIME;
        }
    }
}

/// Waits on this thread, which may be any but the runtime's own.
pub fn block_on<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = std::sync::mpsc::sync_channel(1);
    RUNTIME.spawn(async move { sender.send(work.await).ok() });
    receiver.recv().map_err(failure)?
}
