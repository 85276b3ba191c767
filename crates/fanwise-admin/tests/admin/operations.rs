//! Looking at queues, publishing, testing filters and redriving.

use std::time::Duration;

use fanwise_aws::sqs::CreateQueue;
use fanwise_model::Receive;
use serde_json::{Value, json};

use crate::support::{Server, arn, each, numbered, request};

#[tokio::test]
async fn peek_shows_what_a_consumer_would_get_and_takes_nothing() {
    let server = Server::new().await;
    server.topic("events").await;
    server.queue("wrapped", &[]).await;
    server.queue("raw", &[]).await;
    server.subscribe("events", "wrapped", &[]).await;
    server
        .subscribe("events", "raw", &[("RawMessageDelivery", "true")])
        .await;
    let draft =
        json!({ "body": r#"{"kind":"Sale"}"#, "attributes": { "price": 5, "shop": "north" } });
    let id = server.post("/admin/topics/events/messages", draft).await["id"].take();

    let raw = server.get("/admin/queues/raw/messages").await["messages"][0].take();
    assert_eq!(raw["body"], r#"{"kind":"Sale"}"#);
    assert_eq!(
        raw["attributes"]["price"],
        json!({ "type": "Number", "value": "5" })
    );
    for search in ["%22kind%22:%22sale", "NORTH", id.as_str().unwrap()] {
        let found = server
            .get(&format!("/admin/queues/wrapped/messages?search={search}"))
            .await;
        let message = &found["messages"][0];
        let envelope: Value = serde_json::from_str(message["body"].as_str().unwrap()).unwrap();
        assert_eq!(envelope["MessageId"], id);
        assert_eq!(
            (&message["state"], &message["receives"]),
            (&json!("visible"), &json!(0))
        );
    }
}

#[tokio::test]
async fn a_search_stops_after_a_bounded_scan_and_goes_on_from_its_cursor() {
    let server = Server::new().await;
    let queue = server.queue("deep", &[]).await;
    server
        .engine
        .send(queue, &numbered(0..25_000))
        .await
        .unwrap();
    let first = server
        .get("/admin/queues/deep/messages?search=m24999")
        .await;
    assert_eq!(
        (&first["messages"], &first["scanned"]),
        (&json!([]), &json!(20_000))
    );
    let cursor = first["cursor"].as_str().unwrap();
    let rest = server
        .get(&format!(
            "/admin/queues/deep/messages?search=m24999&cursor={cursor}"
        ))
        .await;
    assert_eq!(each(&rest["messages"], "body"), json!(["m24999"]));
    assert_eq!(
        (&rest["cursor"], &rest["scanned"]),
        (&Value::Null, &json!(5000))
    );
}

#[tokio::test]
async fn the_filter_tester_agrees_with_a_publish() {
    let server = Server::new().await;
    server.topic("prices").await;
    let policies = [
        ("cheap", r#"{"price":[{"numeric":["<",10]}]}"#),
        ("dear", r#"{"price":[{"numeric":[">",10]}]}"#),
    ];
    for (queue, policy) in policies {
        server.queue(queue, &[]).await;
        server
            .subscribe("prices", queue, &[("FilterPolicy", policy)])
            .await;
    }
    server.subscribe("prices", "missing", &[]).await;
    let draft = json!({ "body": "x", "attributes": { "price": 5 } });
    let verdicts = server
        .post("/admin/topics/prices/match", draft.clone())
        .await["subscriptions"]
        .take();
    assert_eq!(each(&verdicts, "reached"), json!([true, false, false]));
    assert!(verdicts[1]["reason"].as_str().unwrap().contains("price"));
    assert_eq!(
        verdicts[2]["reason"],
        "The filter takes the message, but its queue does not exist. The copy is lost."
    );

    server.post("/admin/topics/prices/messages", draft).await;
    let depths = each(&server.get("/admin/overview").await["queues"], "depth");
    assert_eq!(each(&depths, "visible"), json!([1, 0]));
}

#[tokio::test]
async fn why_names_the_failing_message_first_and_redrive_returns_it() {
    let server = Server::new().await;
    server.queue("dead.fifo", &[]).await;
    let policy =
        json!({ "deadLetterTargetArn": arn("sqs", "dead.fifo"), "maxReceiveCount": 2 }).to_string();
    let queue = server
        .queue("work.fifo", &[("RedrivePolicy", &policy)])
        .await;
    for (group, body) in [("fine", "a"), ("stuck", "poison"), ("stuck", "b")] {
        server
            .post(
                "/admin/queues/work.fifo/messages",
                json!({ "group": group, "body": body }),
            )
            .await;
    }
    let receive = async |group: &str, visibility| {
        let request = Receive {
            group: Some(group.into()),
            visibility: Some(visibility),
            ..Receive::new(queue, 1)
        };
        server.engine.receive(request).await.unwrap();
    };
    receive("fine", 10_000).await;
    receive("stuck", 0).await;
    receive("stuck", 1000).await;
    let why = server.get("/admin/queues/work.fifo/why").await;
    assert_eq!(each(&why["groups"], "name"), json!(["stuck", "fine"]));
    let stuck = &why["groups"][0];
    assert_eq!(
        (&stuck["head"]["body"], &stuck["head"]["receives"]),
        (&json!("poison"), &json!(2))
    );
    assert!(
        stuck["reason"]
            .as_str()
            .unwrap()
            .ends_with("or in 1s. After 2 receives it moves to dead.fifo.")
    );

    tokio::time::sleep(Duration::from_millis(1100)).await;
    receive("stuck", 0).await;
    assert_eq!(
        server
            .post("/admin/queues/dead.fifo/redrive", json!({}))
            .await["total"],
        1
    );
    while server.get("/admin/queues/dead.fifo").await["redrives"][0]["status"] == "running" {}
    let group = server
        .get("/admin/queues/work.fifo/messages?group=stuck")
        .await;
    assert_eq!(each(&group["messages"], "body"), json!(["b", "poison"]));
    assert_eq!(
        server
            .post("/admin/queues/work.fifo/purge", json!({}))
            .await["purged"],
        3
    );
    assert_eq!(
        server.get("/admin/queues/work.fifo/why").await["findings"],
        json!(["The queue is empty."])
    );
}

#[tokio::test]
async fn a_name_that_two_regions_use_needs_the_id() {
    let server = Server::new().await;
    server.queue("twin", &[]).await;
    let mut call = server.aws.own_call();
    call.caller.region = "eu-west-1";
    let input = CreateQueue {
        queue_name: "twin".into(),
        ..CreateQueue::default()
    };
    server.aws.create_queue(&call, input).await.unwrap();
    assert_eq!(
        server
            .call("GET", "/admin/queues/twin", Value::Null)
            .await
            .status(),
        409
    );
    let path = "/admin/queues/arn%3Aaws%3Asqs%3Aeu-west-1%3A000000000000%3Atwin";
    server
        .post(&format!("{path}/messages"), json!({ "body": "x" }))
        .await;
    assert_eq!(server.get(path).await["depth"]["visible"], 1);
}

#[tokio::test]
async fn bad_requests_are_refused_with_their_cause() {
    let server = Server::new().await;
    server.queue("q", &[]).await;
    server.queue("f.fifo", &[]).await;
    #[rustfmt::skip]
    let cases = [
        ("GET", "/admin/nothing", json!({}), 404, "no such route"),
        ("PUT", "/admin/queues/q/messages", json!({}), 405, "GET or POST"),
        ("GET", "/admin/queues/other", json!({}), 404, "no queue named \"other\""),
        ("GET", "/admin/queues/q/messages?limit=0", json!({}), 400, "from 1 to 1000"),
        ("GET", "/admin/queues/q/messages?serch=x", json!({}), 400, "unknown field `serch`"),
        ("GET", "/admin/queues/q/tail?cursor=x", json!({}), 400, "cursor"),
        ("POST", "/admin/queues/q/messages", json!({ "body": "x", "attributes": { "a": null } }), 400, "attribute \"a\""),
        ("POST", "/admin/queues/f.fifo/messages", json!({ "body": "x" }), 400, "MessageGroupId"),
        ("POST", "/admin/queues/q/redrive", json!({ "to": "f.fifo" }), 400, "same API and ordering"),
        ("POST", "/admin/queues/f.fifo/redrive", json!({}), 400, "f.fifo is no queue's dead-letter queue"),
        ("POST", "/admin/queues/q/purge", json!({ "group": "a" }), 400, "unknown field `group`"),
    ];
    for (method, path, body, status, words) in cases {
        let response = server.call(method, path, body).await;
        let message = response.body()["error"]["message"].as_str().unwrap();
        assert!(
            response.status() == status && message.contains(words),
            "{path}: {message}"
        );
    }
    let mut from_a_form = request("POST", "/admin/queues/q/purge", &json!({}));
    from_a_form
        .headers_mut()
        .insert("content-type", "text/plain".parse().unwrap());
    assert_eq!(server.admin.handle(from_a_form).await.status(), 415);
}

#[tokio::test]
async fn a_request_needs_its_action_on_each_resource_that_it_names() {
    let server = Server::new().await;
    server.queue("a", &[]).await;
    server.queue("b", &[]).await;
    let needs = |method, path, body| {
        let all = server.admin.permissions(&request(method, path, &body));
        Vec::from_iter(all.into_iter().map(|it| (it.action, it.resource)))
    };
    assert_eq!(
        needs("GET", "/metrics", json!({})),
        [("fanwise:GetMetrics", "*".into())]
    );
    assert_eq!(
        needs("HEAD", "/admin/queues/%61/tail", json!({})),
        [("fanwise:ReadMessages", arn("sqs", "a"))]
    );
    assert_eq!(
        needs("POST", "/admin/queues/a/redrive", json!({ "to": "b" })),
        [
            ("fanwise:Redrive", arn("sqs", "a")),
            ("fanwise:Publish", arn("sqs", "b"))
        ]
    );
}
