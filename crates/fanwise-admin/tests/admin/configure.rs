//! Creating, changing and deleting resources, and repeating a request.

use fanwise_model::{Change, Error, Note};
use serde_json::{Value, json};

use crate::support::{Server, arn, each, request};

async fn refusal(server: &Server, method: &str, path: &str, body: Value) -> (u16, String) {
    let response = server.call(method, path, body).await;
    let message = response.body()["error"]["message"]
        .as_str()
        .unwrap_or("none");
    (response.status().as_u16(), message.into())
}

#[tokio::test]
async fn aws_resources_are_made_by_name_and_changed_in_one_step() {
    let server = Server::new().await;
    server
        .post("/admin/queues", json!({ "name": "dead.fifo" }))
        .await;
    let policy = json!({ "deadLetterTargetArn": "dead.fifo", "maxReceiveCount": 3 });
    let settings = json!({ "VisibilityTimeout": 60, "RedrivePolicy": policy });
    let made = server
        .post(
            "/admin/queues",
            json!({ "name": "work.fifo", "settings": settings }),
        )
        .await;
    assert_eq!(made["settings"]["VisibilityTimeout"], "60");
    let queue = server.get("/admin/queues/work.fifo").await;
    assert_eq!(queue["dead_letter"]["queue"], arn("sqs", "dead.fifo"));
    server
        .post("/admin/topics", json!({ "name": "orders.fifo" }))
        .await;
    server
        .post(
            "/admin/topics/orders.fifo/subscriptions",
            json!({ "queue": "work.fifo" }),
        )
        .await;

    // A nested policy is refused under the old scope, so the two must change together.
    let path = "/admin/subscriptions/orders.fifo%2Fwork.fifo";
    let nested =
        json!({ "FilterPolicy": { "a": { "b": [1] } }, "FilterPolicyScope": "MessageBody" });
    assert_eq!(
        server
            .call("PATCH", path, json!({ "settings": nested }))
            .await
            .status(),
        200
    );
    let half_wrong =
        json!({ "settings": { "FilterPolicy": null, "RawMessageDelivery": "perhaps" } });
    assert_eq!(server.call("PATCH", path, half_wrong).await.status(), 400);
    let topic = server.get("/admin/topics/orders.fifo").await;
    assert_eq!(
        topic["subscriptions"][0]["filter"],
        json!({ "kind": "body", "text": r#"{"a":{"b":[1]}}"# })
    );

    // What is shown can be sent back.
    for path in ["/admin/topics/orders.fifo", "/admin/queues/work.fifo"] {
        let settings = server.get(&format!("{path}/settings")).await["settings"].take();
        let answer = server
            .call("PATCH", path, json!({ "settings": settings }))
            .await;
        assert_eq!(answer.body()["settings"], settings);
    }
    let abroad = json!({ "name": "work.fifo", "region": "eu-west-1" });
    assert_eq!(
        server.post("/admin/queues", abroad).await["id"],
        "arn:aws:sqs:eu-west-1:000000000000:work.fifo"
    );
}

#[tokio::test]
async fn the_apis_own_rules_refuse_and_no_message_is_lost_without_force() {
    let server = Server::new().await;
    server.queue("q", &[]).await;
    server.queue("f.fifo", &[]).await;
    server.topic("t").await;
    server
        .post("/admin/topics", json!({ "name": "o", "oci": true }))
        .await;
    server
        .post(
            "/admin/topics/o/subscriptions",
            json!({ "group": "g", "settings": { "filter": ":a" } }),
        )
        .await;
    server
        .post(
            "/admin/topics/o/messages",
            json!({ "body": "x", "attributes": { "a": "1" } }),
        )
        .await;
    server
        .post("/admin/queues/q/messages", json!({ "body": "x" }))
        .await;
    #[rustfmt::skip]
    let cases = [
        ("POST", "/admin/queues", json!({ "name": "a b" }), 400, "alphanumeric"),
        ("POST", "/admin/queues", json!({ "name": "q" }), 409, "exists already"),
        ("POST", "/admin/topics", json!({ "name": "o", "oci": true }), 409, "exists already"),
        ("POST", "/admin/queues", json!({ "name": "r", "region": "a:b" }), 400, "region"),
        ("PATCH", "/admin/queues/q", json!({ "settings": { "VisibilityTimeout": -1 } }), 400, "VisibilityTimeout"),
        ("PATCH", "/admin/queues/o%2Fg", json!({ "settings": {} }), 400, "no SQS queue"),
        ("PATCH", "/admin/topics/o", json!({ "settings": { "visibilityInSeconds": 0 } }), 400, "from 1 to 43200"),
        ("PATCH", "/admin/topics/o", json!({ "settings": { "visibilityInSeconds": "x" } }), 400, "visibilityInSeconds: "),
        ("PATCH", "/admin/topics/o", json!({ "settings": { "retentionInSeconds": 60 } }), 400, "cannot be set"),
        ("POST", "/admin/topics/t/subscriptions", json!({ "queue": "f.fifo" }), 400, "FIFO SQS Queues"),
        ("POST", "/admin/topics/t/subscriptions", json!({ "queue": "nope" }), 404, "no queue"),
        ("POST", "/admin/topics/t/subscriptions", json!({ "group": "g" }), 400, "either"),
        ("POST", "/admin/topics/o/subscriptions", json!({ "group": "G" }), 409, "already has"),
        ("DELETE", "/admin/queues/q", json!({}), 409, "holds 1 message,"),
        ("DELETE", "/admin/subscriptions/o%2Fg", json!({}), 409, "holds 1 message,"),
        ("DELETE", "/admin/topics/o", json!({}), 409, "holds 2 messages"),
    ];
    for (method, path, body, status, words) in cases {
        let (got, message) = refusal(&server, method, path, body).await;
        assert!(
            got == status && message.contains(words),
            "{path}: {got} {message}"
        );
    }
    for path in [
        "queues/q?force=true",
        "queues/f.fifo",
        "topics/t",
        "topics/o?force=true",
    ] {
        assert_eq!(
            server
                .call("DELETE", &format!("/admin/{path}"), json!({}))
                .await
                .status(),
            200
        );
    }
    let all = server.get("/admin/overview").await;
    assert_eq!((&all["topics"], &all["queues"]), (&json!([]), &json!([])));
}

#[tokio::test]
async fn a_request_that_is_repeated_with_its_id_is_done_once() {
    let server = Server::new().await;
    server.queue("q", &[]).await;
    let send = |id: &str, body: &str| {
        let (path, body) = (
            format!("/admin/queues/q/messages?request_id={id}"),
            json!({ "body": body }),
        );
        let server = &server;
        async move { server.post(&path, body).await }
    };
    let (first, repeat) = tokio::join!(send("1", "a"), send("1", "a"));
    assert_eq!(first, repeat);
    send("2", "a").await;
    send("2", "b").await;
    let held = server.get("/admin/queues/q/messages").await;
    assert_eq!(each(&held["messages"], "body"), json!(["a", "a", "b"]));

    // The catalog is all that a successor has. A note without an answer is what a crash in the middle leaves.
    let successor = Server::on(server.engine.clone()).await;
    let repeat = || {
        successor.call(
            "POST",
            "/admin/queues/q/messages?request_id=1",
            json!({ "body": "a" }),
        )
    };
    assert_eq!(repeat().await.into_body(), first);
    let interrupt = server.engine.edit(|edit| {
        for note in edit.catalog().notes("admin/request/", None) {
            edit.push(Change::PutNote(Note {
                value: String::new(),
                ..note.clone()
            }));
        }
        Ok::<_, Error>(())
    });
    interrupt.await.unwrap();
    let answer = repeat().await;
    assert_eq!(answer.status(), 409);
    assert_eq!(answer.body()["error"]["in_doubt"], true);
    assert_eq!(server.get("/admin/queues/q").await["depth"]["visible"], 3);
}

#[tokio::test]
async fn a_name_that_is_given_twice_is_refused() {
    let server = Server::new().await;
    server.queue("q", &[]).await;
    #[rustfmt::skip]
    let cases = [
        ("POST", "/admin/queues/q/messages", r#"{"body": "m", "attributes": {"a": 1, "a": 2}}"#),
        ("POST", "/admin/queues/q/import", r#"{"messages": [{"body": "m", "attributes": {"a": 1, "\u0061": 2}}]}"#),
        ("PATCH", "/admin/queues/q", r#"{"settings": {"DelaySeconds": 1, "DelaySeconds": 2}}"#),
    ];
    for (method, path, body) in cases {
        let request = request(method, path, &json!(null)).map(|_| body.into());
        let answer = server.admin.handle(request).await;
        assert_eq!(answer.status(), 400);
        assert!(String::from_utf8_lossy(answer.body()).contains("is given twice"));
    }
}

#[tokio::test]
async fn a_refused_consumer_group_leaves_its_queue_as_it_was() {
    let server = Server::new().await;
    let queue = json!({ "name": "bills", "oci": true });
    let id = server.post("/admin/topics", queue).await["id"].take();
    let stored = || server.engine.topic(id.as_str().unwrap());
    let (before, path) = (stored(), "/admin/topics/bills/subscriptions");
    let group = json!({ "group": "g", "settings": { "filter": "=" } });
    assert_eq!(server.call("POST", path, group).await.status(), 400);
    assert_eq!(stored(), before);
}

#[tokio::test]
async fn pointing_messages_at_a_queue_needs_the_right_to_send_there() {
    let server = Server::new().await;
    server.topic("t").await;
    server.queue("q", &[]).await;
    server.subscribe("t", "q", &[]).await;
    let (topic, queue, dead) = (arn("sns", "t"), arn("sqs", "q"), arn("sqs", "dead"));
    let settings = json!({ "RedrivePolicy": r#"{"deadLetterTargetArn": "dead"}"# });
    #[rustfmt::skip]
    let cases = [
        ("POST", "/admin/queues", json!({ "name": "q", "settings": settings }), vec![("CreateResource", &queue), ("Publish", &dead)]),
        ("PATCH", "/admin/queues/q", json!({ "settings": settings }), vec![("UpdateResource", &queue), ("Publish", &dead)]),
        ("POST", "/admin/topics/t/subscriptions", json!({ "queue": "q" }), vec![("Subscribe", &topic), ("Publish", &queue), ("ReadMessages", &topic)]),
        ("PATCH", "/admin/subscriptions/t%2Fq", json!({ "settings": settings }), vec![("Subscribe", &topic), ("Publish", &dead), ("ReadMessages", &topic)]),
        ("POST", "/admin/queues/q/messages/delete", json!({ "search": "x" }), vec![("DeleteMessages", &queue), ("ReadMessages", &queue)]),
        ("POST", "/admin/queues/q/messages/redrive", json!({ "all": true, "to": dead }), vec![("Redrive", &queue), ("Publish", &dead)]),
    ];
    for (method, path, body, wanted) in cases {
        let needed = server.admin.permissions(&request(method, path, &body));
        let needed = needed
            .iter()
            .map(|it| (&it.action["fanwise:".len()..], &it.resource));
        assert_eq!(Vec::from_iter(needed), wanted, "{path}");
    }
}
