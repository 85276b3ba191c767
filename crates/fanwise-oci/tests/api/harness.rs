//! A client that calls `Oci::handle` directly.

use bytes::Bytes;
use fanwise_engine::Engine;
use fanwise_oci::Oci;
use http::{HeaderMap, Request};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Client {
    pub engine: Engine,
    oci: Oci,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|it| it.to_str().unwrap())
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.status < 300, "{self:?}");
        self.body
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, code: &str, words: &str) {
        assert_eq!((self.status, text(&self.body["code"])), (status, code));
        assert!(text(&self.body["message"]).contains(words), "{self:?}");
    }

    #[track_caller]
    pub fn assert_invalid(&self, words: &str) {
        self.assert_refused(400, "InvalidParameter", words);
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// One field of each object in an array.
pub fn column<'a>(array: &'a Value, field: &str) -> Vec<&'a str> {
    let rows = array.as_array().unwrap();
    rows.iter().map(|row| text(&row[field])).collect()
}

fn merged(mut base: Value, more: Value) -> Value {
    let more = more.as_object().unwrap().clone();
    base.as_object_mut().unwrap().extend(more);
    base
}

impl Client {
    pub fn new() -> Self {
        let engine = Engine::in_memory();
        let oci = Oci::new(engine.clone());
        Self { engine, oci }
    }

    /// `line` is a method and a path, like `GET /queues`.
    pub async fn raw(&self, line: &str, headers: &[(&str, &str)], body: String) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder()
            .method(method)
            .uri(format!("/20210201{path}"))
            .header("host", "queue.test:8080");
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let request = request.body(Bytes::from(body)).unwrap();
        let (head, body) = self.oci.handle(request, &<_>::default()).await.into_parts();
        Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        }
    }

    pub async fn send(&self, line: &str, body: Value) -> Reply {
        self.raw(line, &[], body.to_string()).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.raw(&format!("GET {path}"), &[], String::new()).await
    }

    pub async fn created(&self, reply: Reply) -> String {
        assert_eq!(reply.status, 202, "{reply:?}");
        let work = reply.header("opc-work-request-id").unwrap();
        let work = self.get(&format!("/workRequests/{work}")).await.ok();
        text(&work["resources"][0]["identifier"]).into()
    }

    pub async fn queue(&self, fields: Value) -> String {
        let details = merged(json!({"displayName": "q", "compartmentId": "c"}), fields);
        self.created(self.send("POST /queues", details).await).await
    }

    pub async fn queue_with_groups(&self, fields: Value) -> String {
        let capabilities = json!({"capabilities": [{"type": "CONSUMER_GROUPS"}]});
        self.queue(merged(capabilities, fields)).await
    }

    pub async fn group(&self, queue: &str, fields: Value) -> String {
        let details = merged(json!({"displayName": "g", "queueId": queue}), fields);
        let reply = self.send("POST /consumerGroups", details).await;
        self.created(reply).await
    }

    pub async fn update_queue(&self, queue: &str, fields: Value) -> Reply {
        self.send(&format!("PUT /queues/{queue}"), fields).await
    }

    pub async fn update_group(&self, group: &str, fields: Value) -> Reply {
        let line = format!("PUT /consumerGroups/{group}");
        self.send(&line, fields).await
    }

    pub async fn put(&self, queue: &str, messages: Value) -> Reply {
        let line = format!("POST /queues/{queue}/messages");
        self.send(&line, json!({ "messages": messages })).await
    }

    /// Gets up to 20 messages without waiting.
    pub async fn take(&self, queue: &str, query: &str) -> Value {
        let path = format!("/queues/{queue}/messages?limit=20&timeoutInSeconds=0&{query}");
        self.get(&path).await.ok()["messages"].take()
    }

    /// How many messages the group holds, and how many dead letters.
    pub async fn held(&self, queue: &str, query: &str) -> [u64; 2] {
        let stats = self.get(&format!("/queues/{queue}/stats?{query}")).await;
        let stats = stats.ok();
        let count = |part: &str, state: &str| stats[part][state].as_u64().unwrap();
        ["queue", "dlq"].map(|it| count(it, "visibleMessages") + count(it, "inFlightMessages"))
    }
}

pub fn in_group(group: &str) -> String {
    format!("consumerGroupId={group}")
}

pub fn in_channel(channel: &str) -> Value {
    json!({"content": channel, "metadata": {"channelId": channel}})
}
