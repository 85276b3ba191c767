//! The forwarding of admin requests to a cluster's leader, which is the node with shard 0.
//!
//! One node answers them all, since the console's history and tails rest on what that node keeps in memory.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use fanwise_admin::Admin;
use fanwise_admin::api::{Problem, ServerStatus};
use fanwise_engine::Engine;
use fanwise_engine::cluster::ShardId;
use fanwise_model::Error;
use http::{Request, Response, StatusCode, header};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tracing::info;

const SERVICE: &str = "admin";

/// The status must come also while the leader or the database is away, for which any other call would wait.
const STATUS_TIME_MAX: Duration = Duration::from_secs(5);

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
}

impl Leader {
    /// Starts the task that answers whenever this node leads. `admin` is given the handle of each such term.
    pub fn start(engine: Engine, admin: impl Fn(Engine) -> Admin + Send + 'static) -> Self {
        let own = engine.clone();
        tokio::spawn(async move {
            while let Some(term) = own.lead(ShardId::FIRST).await {
                info!("this node leads now");
                let admin = admin(term.clone());
                let _service = term.serve(SERVICE, move |request| {
                    let admin = admin.clone();
                    async move { (answer(&admin, &request).await).map_err(|_| Error::Unavailable) }
                });
                term.stopped().await;
            }
        });
        Self { engine }
    }

    /// Whether the leader answers for this path.
    pub fn answers(path: &str) -> bool {
        path.starts_with("/admin/")
            && !matches!(
                path,
                "/admin/backup" | "/admin/reload" | "/admin/config/check"
            )
    }

    /// Adds to this node's own problems those that the leader gathers: the other nodes', the cluster's and the jobs'.
    pub async fn status(&self, mut problems: Vec<Problem>) -> ServerStatus {
        let asking = async {
            let request = Request::get("/admin/status").body(Bytes::new())?;
            let answer = timeout(STATUS_TIME_MAX, self.forward(request)).await??;
            anyhow::Ok(serde_json::from_slice::<ServerStatus>(answer.body())?)
        };
        match asking.await {
            Ok(all) => {
                let is_other = |it: &Problem| it.node.as_deref() != self.engine.address();
                problems.extend(all.problems.into_iter().filter(is_other));
            }
            Err(_) => problems.push(Problem::new(
                "no_leader",
                "No leader answers, so the problems of other nodes, and of jobs, triggers and HTTP deliveries, are not known.",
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
        let request = postcard::to_allocvec(&forwarded)?.into();
        let answer = (self.engine).call_service(ShardId::FIRST, SERVICE, request, false);
        let answer = answer.await?;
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

async fn answer(admin: &Admin, request: &[u8]) -> Result<Bytes> {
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
    let (head, body) = admin.handle(request.body(body)?).await.into_parts();
    let headers = head
        .headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.as_bytes().into()));
    Ok(postcard::to_allocvec(&ForwardedResponse {
        status: head.status.as_u16(),
        headers: headers.collect(),
        body,
    })?
    .into())
}
