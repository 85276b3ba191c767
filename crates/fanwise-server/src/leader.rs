//! The work that only a cluster's leader does, and the forwarding of requests to it.
//!
//! One node at a time leads. It runs the jobs, so it also answers the admin API for every node.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use fanwise_admin::Admin;
use fanwise_admin::api::{Problem, ServerStatus};
use fanwise_aws::Aws;
use fanwise_engine::Engine;
use fanwise_engine::cluster::LeaderService;
use fanwise_jobs::Jobs;
use http::{Request, Response, StatusCode, header};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::services::Setup;

/// Metrics and the status must come also while the leader or the database is away, for which any other call would wait.
const REPORT_TIME_MAX: Duration = Duration::from_secs(5);

/// What a node runs from when it becomes the leader until it loses the lead.
pub struct Term {
    pub jobs: Jobs,
    admin: Admin,
}

/// A request whose key and permissions the forwarding node has checked.
#[derive(Serialize, Deserialize)]
struct ForwardedRequest {
    method: String,
    uri: String,
    content_type: Option<Vec<u8>>,
    body: Bytes,
}

#[derive(Serialize, Deserialize)]
struct ForwardedResponse {
    status: u16,
    headers: Vec<(String, Vec<u8>)>,
    body: Bytes,
}

/// A node's way to the leader, which may be the node itself.
pub struct Leader {
    engine: Engine,
    term: Mutex<Weak<Term>>,
}

impl Leader {
    /// Starts the task that does the leader's work whenever this node leads.
    pub fn start(engine: Engine, aws: Aws, setup: Arc<Setup>) -> Arc<Self> {
        let leader = Arc::new(Self {
            engine,
            term: <_>::default(),
        });
        let own = leader.clone();
        tokio::spawn(async move {
            while let Some(engine) = own.engine.lead().await {
                match setup.open_jobs(&engine).await {
                    Ok(jobs) => {
                        let data = &setup.options.data;
                        let admin = Admin::start(engine.clone(), aws.clone(), jobs.clone(), data)
                            .on_server(setup.monitor.clone(), setup.commands.clone());
                        let admin = admin.keeping_history();
                        own.serve_term(engine, Arc::new(Term { jobs, admin })).await;
                    }
                    Err(error) => {
                        warn!("{error:#}");
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                }
            }
        });
        leader
    }

    /// `leader` is a handle on the engine that stops when the lead passes to another node.
    async fn serve_term(&self, leader: Engine, term: Arc<Term>) {
        info!("this node runs the jobs now");
        *self.term.lock() = Arc::downgrade(&term);
        leader.serve_as_leader(&(term.clone() as _));
        leader.stopped().await;
        // The jobs can no longer checkpoint, but closing them ends their tasks and connections.
        tokio::spawn(async move { term.jobs.close().await });
    }

    /// `None` unless this node leads.
    pub fn own_term(&self) -> Option<Arc<Term>> {
        self.term.lock().upgrade()
    }

    /// Whether the leader answers for this path.
    pub fn answers(path: &str) -> bool {
        path.starts_with("/admin/") && !matches!(path, "/admin/reload" | "/admin/config/check")
    }

    /// This node's metrics with those of the jobs, if it leads and their figures can be read.
    pub async fn metrics(&self, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let term = self.own_term();
        let term = term.filter(|_| self.engine.unreadiness().is_none())?;
        let answer = timeout(REPORT_TIME_MAX, term.admin.handle(request)).await;
        answer.ok().filter(|it| it.status().is_success())
    }

    /// Adds to this node's own problems those that the leader knows: its own, the cluster's and the jobs'.
    pub async fn status(&self, mut problems: Vec<Problem>) -> ServerStatus {
        let asking = async {
            let request = Request::get("/admin/status").body(Bytes::new())?;
            let answer = timeout(REPORT_TIME_MAX, self.forward(request)).await??;
            anyhow::Ok(serde_json::from_slice::<ServerStatus>(answer.body())?)
        };
        match asking.await {
            Ok(leaders) if self.own_term().is_some() => return leaders,
            Ok(leaders) => problems.extend(leaders.problems),
            Err(_) => problems.push(Problem::new(
                "no_leader",
                "No leader answers, so jobs, triggers and HTTP deliveries may be standing still.",
                "After a node fails, another takes over within seconds. If this lasts, see `fanwise cluster status`.",
            )),
        }
        ServerStatus::new(problems)
    }

    /// Has the leader answer a request.
    pub async fn forward(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let forwarded = ForwardedRequest {
            method: request.method().to_string(),
            uri: request.uri().to_string(),
            content_type: request
                .headers()
                .get(header::CONTENT_TYPE)
                .map(|it| it.as_bytes().into()),
            body: request.into_body(),
        };
        let answer = self
            .engine
            .call_leader(postcard::to_allocvec(&forwarded)?.into())
            .await?;
        let ForwardedResponse {
            status,
            headers,
            body,
        } = postcard::from_bytes(&answer)?;
        let mut response = Response::builder().status(StatusCode::from_u16(status)?);
        for (name, value) in headers {
            response = response.header(name, value);
        }
        Ok(response.body(body)?)
    }
}

impl Term {
    async fn try_answer(&self, request: &[u8]) -> Result<Vec<u8>> {
        let ForwardedRequest {
            method,
            uri,
            content_type,
            body,
        } = postcard::from_bytes(request)?;
        let mut request = Request::builder().method(&*method).uri(uri);
        if let Some(content_type) = content_type {
            request = request.header(header::CONTENT_TYPE, content_type);
        }
        let (head, body) = self.admin.handle(request.body(body)?).await.into_parts();
        let headers = head
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        Ok(postcard::to_allocvec(&ForwardedResponse {
            status: head.status.as_u16(),
            headers: headers.collect(),
            body,
        })?)
    }
}

#[async_trait]
impl LeaderService for Term {
    /// On a failure the answer is empty, which the forwarding node cannot decode and so reports as an error.
    async fn answer(&self, request: Bytes) -> Bytes {
        self.try_answer(&request).await.unwrap_or_default().into()
    }
}
