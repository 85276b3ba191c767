//! The operations on HTTP: each arm reads a request, calls one typed method and writes the answer.

mod answer;
mod authorize;
mod call;
mod record;
mod route;

use bytes::Bytes;
use fanwise_access::{Identity, Reason, Refusal, RequestRecord};
use http::{HeaderValue, Request, Response, StatusCode};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::limits::required;
use crate::settle::{ReceiptEntry, Settle};
use crate::{Code, Error, Group, NewMessage, Oci, PATH_PREFIX, Target, ocid};
use answer::{Answer, accepted, list, ok};
use call::Call;
pub use record::record_head;
pub use route::{ACTIONS, OPERATIONS};
use route::{Operation, Route};

const REQUEST_ID: &str = "opc-request-id";

/// The query parameters that narrow a message call.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    consumer_group_id: Option<String>,
    channel_id: Option<String>,
    channel_filter: Option<String>,
}

impl Scope {
    fn target<'a>(&'a self, queue: &'a str) -> Target<'a> {
        Target::new(queue, self.consumer_group_id.as_deref())
    }
}

#[derive(Deserialize, Serialize)]
struct Messages<T> {
    messages: T,
}

#[derive(Deserialize)]
struct Entries {
    entries: Option<Vec<ReceiptEntry>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Destination {
    compartment_id: Option<String>,
}

/// The answer to a request that the server refused before routing it, such as one without a valid key.
pub fn refuse<B>(request: &Request<B>, refusal: &Refusal) -> Response<Bytes> {
    with_request_id(request, answer::refusal(&refusal.clone().into()))
}

fn with_request_id<B>(request: &Request<B>, mut response: Response<Bytes>) -> Response<Bytes> {
    let given = request.headers().get(REQUEST_ID).cloned();
    if let Some(id) = given.or_else(|| HeaderValue::try_from(ocid::random(32)).ok()) {
        response.headers_mut().insert(REQUEST_ID, id);
    }
    response
}

impl Oci {
    /// Answers a request whose path starts with [`PATH_PREFIX`], and fills in `record`.
    pub async fn handle(&self, request: Request<Bytes>, record: &RequestRecord) -> Response<Bytes> {
        let answer = self.answer(&request, record).await;
        with_request_id(
            &request,
            answer.unwrap_or_else(|error| answer::refusal(&error)),
        )
    }

    async fn answer(&self, request: &Request<Bytes>, record: &RequestRecord) -> Answer {
        let path = request.uri().path();
        let rest = path.strip_prefix(PATH_PREFIX);
        let rest = rest.ok_or_else(|| Error::not_found("path", path))?;
        let decode = |segment| percent_decode_str(segment).decode_utf8_lossy();
        let segments: Vec<_> = rest.split('/').map(decode).collect();
        let segments: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();
        let route = Route::parse(request.method(), &segments)?;
        record::record_call(route, Call(request), record);
        self.authorize(route, Call(request)).inspect_err(|error| {
            // The answer itself cannot be told from that for a resource which does not exist.
            if error.code == Code::NotAuthorizedOrNotFound {
                record.set_refusal(Reason::Denied);
            }
        })?;
        self.run(route, Call(request)).await
    }

    async fn run(&self, route: Route<'_>, call: Call<'_>) -> Answer {
        use Operation::*;
        let id = route.id;
        match route.operation {
            CreateQueue => accepted(
                self.create_queue(&call.body()?, call.retry_token()?)
                    .await?,
            ),
            ListQueues => {
                let (query, sorting, paging) = (call.query()?, call.query()?, call.query()?);
                let (page, origin) = (self.list_queues(&query, sorting, &paging), call.origin()?);
                list(page.await?, |queue| answer::queue_summary(&queue, &origin))
            }
            GetQueue => {
                let queue = self.get_queue(id).await?;
                answer::resource(&answer::queue(&queue, &call.origin()?), &queue.etag)
            }
            UpdateQueue => {
                let details = call.body()?;
                accepted(self.update_queue(id, &details, call.if_match()?).await?)
            }
            DeleteQueue => accepted(self.delete_queue(id, call.if_match()?).await?),
            ChangeQueueCompartment => {
                let to = required("compartmentId", call.body::<Destination>()?.compartment_id)?;
                accepted(self.move_queue(id, &to, call.if_match()?).await?)
            }
            PurgeQueue => {
                let details = call.body()?;
                accepted(self.purge_queue(id, &details, call.if_match()?).await?)
            }

            CreateConsumerGroup => accepted(
                self.create_group(&call.body()?, call.retry_token()?)
                    .await?,
            ),
            ListConsumerGroups => {
                let (query, sorting, paging) = (call.query()?, call.query()?, call.query()?);
                let summary = |group| Group {
                    dead_letter_queue_delivery_count: None,
                    ..group
                };
                list(self.list_groups(&query, sorting, &paging).await?, summary)
            }
            GetConsumerGroup => {
                let group = self.get_group(id).await?;
                answer::resource(&group, &group.etag)
            }
            UpdateConsumerGroup => {
                let details = call.body()?;
                accepted(self.update_group(id, &details, call.if_match()?).await?)
            }
            DeleteConsumerGroup => accepted(self.delete_group(id, call.if_match()?).await?),

            ListWorkRequests => {
                let (query, paging) = (call.query()?, call.query()?);
                let page = self.list_work_requests(&query, &paging).await?;
                list(page, answer::work_request)
            }
            GetWorkRequest => ok(&answer::work_request(self.get_work_request(id).await?)),
            ListWorkRequestErrors => {
                // A call that fails is refused and leaves no work request.
                self.get_work_request(id).await?;
                ok(&json!({ "items": [] }))
            }
            ListWorkRequestLogs => ok(&answer::work_log(&self.get_work_request(id).await?)),

            PutMessages => {
                let body: Messages<Option<Vec<NewMessage>>> = call.body()?;
                let messages = required("messages", body.messages)?;
                if let Some(topic) = self.engine.topic(id) {
                    self.engine
                        .admit_key(Identity::of(call.0).key_id(), topic.meta.id)
                        .await?;
                }
                let messages = self.put_messages(id, messages).await?;
                ok(&Messages { messages })
            }
            GetMessages => {
                let (scope, options): (Scope, _) = (call.query()?, call.query()?);
                let messages = self.get_messages(scope.target(id), options).await?;
                let content_bytes = messages.iter().map(|it| it.content.len()).sum();
                answer::ok_sized(&Messages { messages }, content_bytes)
            }
            DeleteMessage => {
                let scope: Scope = call.query()?;
                let entry = ReceiptEntry {
                    receipt: Some(route.receipt.into()),
                    visibility_in_seconds: None,
                };
                self.settle_one(scope.target(id), Settle::Delete, entry)
                    .await?;
                Ok(answer::empty(StatusCode::NO_CONTENT))
            }
            UpdateMessage => {
                let scope: Scope = call.query()?;
                let entry = ReceiptEntry {
                    receipt: Some(route.receipt.into()),
                    ..call.body()?
                };
                ok(&self
                    .settle_one(scope.target(id), Settle::Update, entry)
                    .await?)
            }
            DeleteMessages | UpdateMessages => {
                let how = match route.operation {
                    DeleteMessages => Settle::Delete,
                    _ => Settle::Update,
                };
                let (scope, body): (Scope, Entries) = (call.query()?, call.body()?);
                let entries = required("entries", body.entries)?;
                ok(&self.settle_batch(scope.target(id), how, &entries).await?)
            }
            GetStats => {
                let scope: Scope = call.query()?;
                let channel = scope.channel_id.as_deref();
                ok(&self.get_stats(scope.target(id), channel).await?)
            }
            ListChannels => {
                let (scope, paging): (Scope, _) = (call.query()?, call.query()?);
                let only = scope.channel_filter.as_deref();
                let page = self.list_channels(scope.target(id), only, &paging);
                list(page.await?, |name| name)
            }
        }
    }
}
