//! Whole requests against an engine in memory. The SDK tests in `testing/sdk` cover the flows that take time.

mod policies;
mod push;
mod routing;
mod sns;
mod sqs;

use bytes::Bytes;
use fanwise_aws::{Aws, Config};
use fanwise_engine::Engine;
use http::{Request, Response};
use serde_json::{Value, json};

const ACCOUNT: &str = "000000000000";

struct Api {
    aws: Aws,
    engine: Engine,
    key: &'static str,
    region: &'static str,
}

impl Api {
    fn new() -> Self {
        let engine = Engine::in_memory();
        Self {
            aws: Aws::start(engine.clone(), Config::default()),
            engine,
            key: "test",
            region: "us-east-1",
        }
    }

    /// Another caller of the same server.
    fn caller(&self, key: &'static str, region: &'static str) -> Self {
        Self {
            aws: self.aws.clone(),
            engine: self.engine.clone(),
            key,
            region,
        }
    }

    fn signed(&self, service: &str) -> http::request::Builder {
        let credential = format!(
            "{}/20260101/{}/{service}/aws4_request",
            self.key, self.region
        );
        Request::post("/").header("host", "shop.test:1").header(
            "authorization",
            format!("AWS4-HMAC-SHA256 Credential={credential}, Signature=0"),
        )
    }

    async fn send(&self, request: http::request::Builder, body: impl Into<Bytes>) -> Answer {
        let request = request.body(body.into()).unwrap();
        let response = self.aws.handle(request, &<_>::default()).await;
        assert_eq!(response.headers()["x-amzn-requestid"].len(), 36);
        Answer(response.map(|body| String::from_utf8(body.to_vec()).unwrap()))
    }

    async fn sqs(&self, action: &str, input: Value) -> Answer {
        self.send(
            self.signed("sqs")
                .header("x-amz-target", format!("AmazonSQS.{action}")),
            input.to_string(),
        )
        .await
    }

    /// The parameters are written `name=value`, unescaped.
    async fn query(&self, service: &str, action: &str, parameters: &[&str]) -> Answer {
        let mut form = url::form_urlencoded::Serializer::new(String::new());
        form.append_pair("Action", action)
            .extend_pairs(parameters.iter().map(|pair| pair.split_once('=').unwrap()));
        self.send(self.signed(service), form.finish()).await
    }

    async fn sns(&self, action: &str, parameters: &[&str]) -> Answer {
        self.query("sns", action, parameters).await
    }

    async fn create_queue(&self, name: &str) {
        let attributes = if name.ends_with(".fifo") {
            json!({"FifoQueue": "true"})
        } else {
            json!({})
        };
        self.sqs(
            "CreateQueue",
            json!({"QueueName": name, "Attributes": attributes}),
        )
        .await
        .json();
    }

    async fn receive_all(&self, queue: &str) -> Value {
        let input = json!({
            "QueueUrl": queue, "MaxNumberOfMessages": 10, "VisibilityTimeout": 0,
            "AttributeNames": ["All"], "MessageAttributeNames": ["All"],
        });
        self.sqs("ReceiveMessage", input).await.json()["Messages"].take()
    }
}

fn queue_arn(name: &str) -> String {
    format!("arn:aws:sqs:us-east-1:{ACCOUNT}:{name}")
}

#[derive(Debug)]
struct Answer(Response<String>);

impl Answer {
    /// The body of an answer that must be a success.
    #[track_caller]
    fn ok(&self) -> &str {
        assert_eq!(self.0.status(), 200, "{}", self.0.body());
        self.0.body()
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    /// The contents of each XML element with this name.
    fn all(&self, name: &str) -> Vec<&str> {
        let (open, close) = (format!("<{name}>"), format!("</{name}>"));
        self.0
            .body()
            .split(&open)
            .skip(1)
            .map(|rest| rest.split_once(&close).unwrap().0)
            .collect()
    }

    /// The status, Query code and message of an error in either protocol, as one line.
    fn refusal(&self) -> String {
        let status = self.0.status().as_u16();
        let Some(header) = self.0.headers().get("x-amzn-query-error") else {
            return format!(
                "{status} {}: {}",
                self.all("Code").concat(),
                self.all("Message").concat()
            );
        };
        let body: Value = serde_json::from_str(self.0.body()).unwrap();
        format!(
            "{status} {}: {}",
            header.to_str().unwrap().strip_suffix(";Sender").unwrap(),
            body["message"].as_str().unwrap()
        )
    }

    /// A `*` in `expected` stands for any text.
    #[track_caller]
    fn assert_refused(&self, expected: &str) {
        let refusal = self.refusal();
        let matches = match expected.split_once('*') {
            Some((start, end)) => refusal.starts_with(start) && refusal.ends_with(end),
            None => refusal == expected,
        };
        assert!(matches, "\n     got {refusal}\nexpected {expected}");
    }
}
