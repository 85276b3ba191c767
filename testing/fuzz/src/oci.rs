//! OCI Queue's requests, through to their answers.

use std::sync::LazyLock;

use fanwise_oci::Oci;
use http::{Request, StatusCode};
use serde_json::Value;

use crate::forms::IDLE;
use crate::sync_engine::{Record, SyncEngine};

/// A queue with a group and a message in flight, and the variables that stand for their ids.
struct Sample {
    records: Vec<Record>,
    variables: [(&'static str, String); 3],
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    let mut sync = SyncEngine::start(&[]).expect("an empty store");
    let mut ask = |method, path: &str, body: &str, field| {
        let path = format!("/20210201/{path}");
        let (status, answer) = call(&mut sync, method, &path, body).expect("an answer");
        assert!(status.is_success(), "{method} {path}: {answer}");
        let found = answer.pointer(field).and_then(Value::as_str);
        found.unwrap_or_default().to_owned()
    };
    let details =
        r#"{"displayName":"q","compartmentId":"c","capabilities":[{"type":"CONSUMER_GROUPS"}]}"#;
    ask("POST", "queues", details, "");
    let queue = ask("GET", "queues", "", "/items/0/id");
    let details = format!(r#"{{"displayName":"first","queueId":"{queue}"}}"#);
    ask("POST", "consumerGroups", &details, "");
    let groups = format!("consumerGroups?queueId={queue}&displayName=first");
    let group = ask("GET", &groups, "", "/items/0/id");
    let path = format!("queues/{queue}/messages");
    let messages = r#"{"messages":[{"content":"a"},{"content":"b","metadata":{"channelId":"c"}}]}"#;
    ask("POST", &path, messages, "");
    let receipt = ask("GET", &(path + "?limit=1"), "", "/messages/0/receipt");
    let variables = [("$QUEUE", queue), ("$GROUP", group), ("$RECEIPT", receipt)];
    assert!(variables.iter().all(|(_, value)| !value.is_empty()));
    Sample {
        records: sync.records(),
        variables,
    }
});

/// A method, a URI and a body. No request may be answered with a server error.
pub fn requests(input: &[u8]) {
    let [method, uri, body] = crate::parts(input).map(|part| {
        let text = String::from_utf8_lossy(part).into_owned();
        (SAMPLE.variables.iter()).fold(text, |text, (name, value)| text.replace(name, value))
    });
    let mut sync = SyncEngine::start(&SAMPLE.records).expect("the sample");
    if let Some((status, answer)) = call(&mut sync, &method, &uri, &body) {
        assert!(!status.is_server_error(), "{answer}");
    }
}

fn call(sync: &mut SyncEngine, method: &str, uri: &str, body: &str) -> Option<(StatusCode, Value)> {
    let _inside = IDLE.enter();
    let request = Request::builder().method(method).uri(uri);
    let request = request.header("host", "localhost");
    let request = request.body(body.to_owned().into()).ok()?;
    let oci = Oci::new(sync.engine.clone());
    let answer = sync.block_on(oci.handle(request, &<_>::default()))?;
    let json = match answer.body().is_empty() {
        true => Value::Null,
        false => serde_json::from_slice(answer.body()).expect("an answer is JSON"),
    };
    Some((answer.status(), json))
}
