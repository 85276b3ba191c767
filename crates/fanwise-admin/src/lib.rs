//! What operators see of a running server: the admin API, the web console on top of it, metrics and backups.
//!
//! [`api`] holds the requests and answers, and `docs/admin-api.md` describes them. Looking never receives a message.

pub mod api;
mod assets;
mod backup;
mod control;
mod history;
mod listing;
mod metrics;
mod monitor;
mod needs;
mod operations;
mod permissions;
mod record;
mod redaction;
mod reply;
mod retries;
mod routes;
mod status;
mod watches;

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use fanwise_aws::Aws;
use fanwise_engine::Engine;
use fanwise_jobs::Jobs;
use http::{Method, Request, Response, StatusCode};
use tokio::sync::Semaphore;

use backup::Backups;
pub use backup::{OUTPUTS, with_body};
pub use control::{Command, Commands, Done};
pub use monitor::{CLIENT_GONE, Conditions, Monitor, Operation, Refusing, Rejection, Requests};
pub use permissions::Permission;
pub use redaction::Redaction;
pub use reply::{json, refuse, reply};
pub use routes::record_head;
use watches::Watches;

/// How many queries may be tried at once.
const TRIALS_MAX: usize = 2;

/// The admin API of one server. Clones share it.
#[derive(Clone)]
pub struct Admin {
    engine: Engine,
    aws: Aws,
    jobs: Jobs,
    backups: Backups,
    monitor: Arc<Monitor>,
    commands: Option<Commands>,
    watches: Arc<Watches>,
    trials: Arc<Semaphore>,
    topic_redrives: operations::TopicRedrives,
    history: Arc<history::History>,
    retries: Arc<retries::Retries>,
}

impl Admin {
    /// `data` is the server's data folder. Call it inside a tokio runtime: it starts a task that ends with the engine.
    pub fn start(engine: Engine, aws: Aws, jobs: Jobs, data: &Path) -> Self {
        let watches = Arc::new(Watches::new(engine.clone()));
        tokio::spawn(watches.clone().maintain());
        Self {
            backups: Backups::new(engine.clone(), data),
            monitor: Arc::default(),
            commands: None,
            engine,
            aws,
            jobs,
            watches,
            trials: Arc::new(Semaphore::new(TRIALS_MAX)),
            topic_redrives: <_>::default(),
            history: <_>::default(),
            retries: <_>::default(),
        }
    }

    /// Connects the API to the server around it. Without this it counts no requests, and refuses to reset or reload.
    pub fn on_server(self, monitor: Arc<Monitor>, commands: Commands) -> Self {
        Self {
            monitor,
            commands: Some(commands),
            ..self
        }
    }

    /// Whether the request is for the health check or one of the console's files, which hold no data and need no key.
    pub fn is_public<B>(request: &Request<B>) -> bool {
        let path = request.uri().path();
        matches!(*request.method(), Method::GET | Method::HEAD)
            && (matches!(path, "/health" | "/console") || path.starts_with("/console/"))
    }

    /// Answers a request that has passed [`Admin::authorize`], here or on another node.
    pub async fn handle(&self, request: Request<Bytes>) -> Response<Bytes> {
        if request.uri().path() == "/health" {
            return self.health();
        }
        if Self::is_public(&request)
            && let Some(file) = assets::find(request.uri().path())
        {
            return file;
        }
        self.route_once(request).await.unwrap_or_else(Into::into)
    }

    fn health(&self) -> Response<Bytes> {
        let (status, text) = match self.engine.failure() {
            None => (StatusCode::OK, "ok\n"),
            Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "storage has failed\n"),
        };
        reply(status, "text/plain; charset=utf-8", text)
    }
}
