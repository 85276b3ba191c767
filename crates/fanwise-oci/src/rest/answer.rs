//! Writing responses, and the JSON of the resources whose wire form differs from their type.

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use serde::Serialize;
use serde_json::{Value, json};

use crate::queues::QUEUE_STATE;
use crate::{Error, Operation, PATH_PREFIX, Page, Queue, Result, Timestamp, WorkRequest};

pub type Answer = Result<Response<Bytes>>;

pub fn empty(status: StatusCode) -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub fn ok(body: &impl Serialize) -> Answer {
    let json = serde_json::to_vec(body).map_err(Error::internal)?;
    Ok(with_json(StatusCode::OK, json))
}

/// `content_bytes` is what message contents add to the body, so that it is allocated once.
pub fn ok_sized(body: &impl Serialize, content_bytes: usize) -> Answer {
    let mut json = Vec::with_capacity(content_bytes + content_bytes / 8 + 1024);
    fanwise_json::write(body, &mut json).map_err(Error::internal)?;
    Ok(with_json(StatusCode::OK, json))
}

pub fn refusal(error: &Error) -> Response<Bytes> {
    with_json(error.code.status(), json!(error).to_string().into())
}

fn with_json(status: StatusCode, json: Vec<u8>) -> Response<Bytes> {
    let mut response = empty(status).map(|_| json.into());
    let media_type = HeaderValue::from_static("application/json");
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, media_type);
    response
}

fn with_header(mut response: Response<Bytes>, name: &'static str, value: &str) -> Answer {
    let value = HeaderValue::from_str(value).map_err(Error::internal)?;
    response.headers_mut().insert(name, value);
    Ok(response)
}

pub fn accepted(work: WorkRequest) -> Answer {
    with_header(empty(StatusCode::ACCEPTED), "opc-work-request-id", &work.id)
}

pub fn resource(body: &impl Serialize, etag: &str) -> Answer {
    with_header(ok(body)?, "etag", etag)
}

pub fn list<T, U: Serialize>(page: Page<T>, mut item: impl FnMut(T) -> U) -> Answer {
    let page = page.try_map(|it| Ok(item(it)))?;
    match &page.next {
        Some(next) => with_header(ok(&page)?, "opc-next-page", next),
        None => ok(&page),
    }
}

/// A list's item has no settings, and its capabilities are bare names.
pub fn queue_summary(queue: &Queue, endpoint: &str) -> Value {
    let mut body = json!(queue);
    body["lifecycleState"] = QUEUE_STATE.into();
    body["messagesEndpoint"] = endpoint.into();
    body
}

pub fn queue(queue: &Queue, endpoint: &str) -> Value {
    let mut body = queue_summary(queue, endpoint);
    let capabilities = queue.capabilities.iter();
    body["capabilities"] = capabilities.map(|it| json!({ "type": it })).collect();
    if let (Value::Object(body), Value::Object(settings)) = (&mut body, json!(queue.settings)) {
        body.extend(settings);
    }
    body
}

/// The kind of resource that an operation changes, and how. Terraform matches on both spellings.
fn effect(operation: Operation) -> (&'static str, &'static str) {
    match operation {
        Operation::CreateQueue => ("queue", "CREATED"),
        Operation::UpdateQueue | Operation::MoveQueue | Operation::PurgeQueue => {
            ("queue", "UPDATED")
        }
        Operation::DeleteQueue => ("queue", "DELETED"),
        Operation::CreateConsumerGroup => ("consumerGroup", "CREATED"),
        Operation::UpdateConsumerGroup => ("consumerGroup", "UPDATED"),
        Operation::DeleteConsumerGroup => ("consumerGroup", "DELETED"),
    }
}

pub fn work_request(work: WorkRequest) -> Value {
    let (entity, action) = effect(work.operation);
    let time = Timestamp(work.time);
    json!({
        "id": work.id,
        "compartmentId": work.compartment_id,
        "operationType": work.operation,
        "status": "SUCCEEDED",
        "percentComplete": 100.0,
        "timeAccepted": time,
        "timeStarted": time,
        "timeFinished": time,
        "resources": [{
            "entityType": entity,
            "actionType": action,
            "identifier": work.resource_id,
            "entityUri": format!("{PATH_PREFIX}{entity}s/{}", work.resource_id),
        }],
    })
}

pub fn work_log(work: &WorkRequest) -> Value {
    let (entity, action) = effect(work.operation);
    let message = format!("{entity} {} {}", work.resource_id, action.to_lowercase());
    json!({ "items": [{ "message": message, "timestamp": Timestamp(work.time) }] })
}
