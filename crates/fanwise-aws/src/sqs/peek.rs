//! LocalStack's `/_aws/sqs/messages`, which lists a queue's messages in the form of ReceiveMessage's answer and takes none.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use compact_str::ToCompactString;
use fanwise_access::{Field, Identity, RequestRecord, Resource};
use fanwise_engine::account::Holder;
use fanwise_model::{Catalog, Queue};
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, Response};
use serde_json::{Value, json};

use super::{OfQueue, Received, find};
use crate::arn::{self, Arn};
use crate::codec::{Form, Input, Protocol, Reply, random_uuid};
use crate::error::Service;
use crate::{Aws, Call, Code, Error, Result};

const PATH: &str = "/_aws/sqs/messages";
const ACTION: &str = "ReceiveMessage";
/// The admin API's permission to look at messages.
const PERMISSION: &str = "fanwise:ReadMessages";
/// LocalStack's stand-in. It deletes nothing.
const RECEIPT_HANDLE: &str = "SQS/BACKDOOR/ACCESS";

/// The whole queue goes in one answer, in which each message also takes about this much for its ids and attributes.
const OVERHEAD_BYTES: usize = 512;
const BYTES_MAX: usize = 32 << 20;
const READ_BATCH: usize = 32;

impl Aws {
    /// Answers `/_aws/sqs/messages?QueueUrl=URL`, `/_aws/sqs/messages/REGION/ACCOUNT/NAME`, and an SDK's ReceiveMessage there.
    pub async fn handle_peek(
        &self,
        request: Request<Bytes>,
        record: &RequestRecord,
    ) -> Response<Bytes> {
        let reply = Reply {
            service: Service::Sqs,
            action: ACTION,
            protocol: Protocol::of(&request),
        };
        let listed = self.peek(&request, reply.protocol, record).await;
        let answer = listed.and_then(|it| match reply.protocol {
            Protocol::QueryJson => localstack_json(&it),
            _ => reply.success(&it),
        });
        answer.unwrap_or_else(|error| reply.recorded_failure(&error, record))
    }

    async fn peek(
        &self,
        request: &Request<Bytes>,
        protocol: Protocol,
        record: &RequestRecord,
    ) -> Result<Received<'static>> {
        let is_json = protocol == Protocol::Json;
        let form_body: &[u8] = if is_json { b"" } else { request.body() };
        let form = Form::parse(request.uri().query().unwrap_or_default(), form_body)?;
        let action = match crate::call::header(request, "x-amz-target") {
            Some(target) => target.trim_start_matches("AmazonSQS."),
            None => form.get("Action").unwrap_or(ACTION),
        };
        if action != ACTION {
            return Err(
                Code::InvalidRequest.because("This endpoint only accepts ReceiveMessage calls")
            );
        }
        let call = Call::of_request(&self.config, request, (!is_json).then_some(&form), ACTION);
        let rest = request.uri().path().strip_prefix(PATH).unwrap_or_default();
        let arn = match rest.trim_matches('/').split('/').collect::<Vec<_>>()[..] {
            [region, account, name] => arn::build("sqs", region, account, name),
            [""] => {
                let url = match is_json {
                    true => Input::Json(request.body()).decode::<OfQueue>()?.queue_url,
                    false => form.get("QueueUrl").unwrap_or_default().into(),
                };
                if url.is_empty() {
                    return Err(Error::missing("QueueUrl"));
                }
                let arn = call.queue_arn(&url)?;
                self.engine
                    .lookup(|catalog| choose_region(catalog, &call, &url, arn))
            }
            _ => return Err(Error::no_queue()),
        };
        record.set(Field::Resource, &arn);
        let name = Arn::parse(&arn).map_or("", |it| it.resource);
        Identity::of(request).require(PERMISSION, Resource { name, id: &arn })?;
        let queue = self.engine.lookup(|catalog| find(catalog, &arn).cloned())?;
        let is_on = |flag| {
            form.get(flag)
                .is_some_and(|it| it == "1" || it.eq_ignore_ascii_case("true"))
        };
        self.list(&call, &queue, is_on("ShowInvisible"), is_on("ShowDelayed"))
            .await
    }

    async fn list(
        &self,
        call: &Call<'_>,
        queue: &Queue,
        shows_invisible: bool,
        shows_delayed: bool,
    ) -> Result<Received<'static>> {
        let (mut messages, mut position, mut bytes) = (Vec::new(), 0, 0);
        let mut memory = self.engine.account().answers.charge(&Holder::Unnamed, 0);
        // As in LocalStack, a message that waits behind one in flight counts as invisible too.
        let mut locked_groups: HashSet<Option<Arc<str>>> = HashSet::new();
        loop {
            let deliveries = self
                .engine
                .peek(queue.meta.id, position, READ_BATCH)
                .await?;
            if deliveries.is_empty() {
                return Ok(Received { messages });
            }
            for delivery in deliveries {
                let entry = &delivery.entry;
                position = entry.receipt.position + 1;
                bytes += entry.size as usize + OVERHEAD_BYTES;
                if bytes > BYTES_MAX {
                    return Err(Code::UnsupportedOperation.because(
                        "The queue holds too much for one answer. Use `fanwise peek` or `fanwise export`.",
                    ));
                }
                // Once as a list, and once as the answer.
                memory
                    .try_resize(2 * bytes as u64)
                    .map_err(fanwise_model::Error::from)?;
                let is_delayed = entry.hidden_until.is_some() && entry.receipt.receives == 0;
                let is_in_flight = entry.hidden_until.is_some() && !is_delayed;
                if is_in_flight && queue.ordering.is_fifo() {
                    locked_groups.insert(entry.group.clone());
                }
                let is_invisible = is_in_flight || locked_groups.contains(&entry.group);
                if !(if is_delayed {
                    shows_delayed
                } else {
                    shows_invisible || !is_invisible
                }) {
                    continue;
                }
                let is_unreceived = entry.first_received.is_none();
                let mut message = self.render(call, queue, delivery).await?;
                message.receipt_handle = Some(RECEIPT_HANDLE.into());
                let attributes = &mut message.attributes.0;
                attributes.extend(
                    is_unreceived.then(|| ("ApproximateFirstReceiveTimestamp", "0".into())),
                );
                attributes.extend(
                    shows_invisible.then(|| ("IsVisible", (!is_in_flight).to_compact_string())),
                );
                attributes
                    .extend(shows_delayed.then(|| ("IsDelayed", is_delayed.to_compact_string())));
                messages.push(message);
            }
        }
    }
}

/// `arn` is in the region of the request's signature, but `curl` signs nothing. So prefer a region that `url` names, as
/// LocalStack's URLs do, and else the only one that has such a queue.
fn choose_region(catalog: &Catalog, call: &Call, url: &str, arn: String) -> String {
    let account = arn::account_of(&arn);
    let found: Vec<_> = super::missing::namesakes(catalog, &arn)
        .filter(|it| it.account == account)
        .collect();
    let is_in_url = |it: &&Arn| url.split(['/', '.']).any(|part| part == it.region);
    let only = found
        .first()
        .filter(|_| found.len() == 1 && call.caller.signed_for.is_none());
    match found.iter().find(is_in_url).or(only) {
        Some(it) => arn::build("sqs", it.region, it.account, it.resource),
        None => arn,
    }
}

/// LocalStack converts its XML to JSON, so a repeated element is a list only if there are several.
fn localstack_json(received: &Received) -> Result<Response<Bytes>> {
    let repeated = |mut items: Vec<Value>| match items.len() {
        1 => items.remove(0),
        _ => items.into(),
    };
    let mut messages = Vec::new();
    for message in &received.messages {
        let mut fields = serde_json::to_value(message).map_err(Error::internal)?;
        for (map, element) in [
            ("Attributes", "Attribute"),
            ("MessageAttributes", "MessageAttribute"),
        ] {
            if let Some(Value::Object(map)) =
                fields.as_object_mut().and_then(|it| it.shift_remove(map))
            {
                let pair = |(name, value): (String, Value)| json!({"Name": name, "Value": value});
                fields[element] = repeated(map.into_iter().map(pair).collect());
            }
        }
        messages.push(fields);
    }
    let result = (!messages.is_empty()).then(|| json!({"Message": repeated(messages)}));
    let document = json!({"ReceiveMessageResponse": {
        "ReceiveMessageResult": result,
        "ResponseMetadata": {"RequestId": random_uuid()},
    }});
    let mut response = Response::new(document.to_string().into());
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}
