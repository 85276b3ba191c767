//! Searching, and acting on what is found.

use fanwise_model::Receive;
use serde_json::{Value, json};

use crate::support::{Server, arn, each, numbered};

async fn bodies(server: &Server, queue: &str, query: &str) -> Value {
    let page = server
        .get(&format!("/admin/queues/{queue}/messages?{query}"))
        .await;
    each(&page["messages"], "body")
}

#[tokio::test]
async fn a_search_finds_text_however_the_json_spells_it() {
    let server = Server::new().await;
    server.topic("t.fifo").await;
    server.queue("q.fifo", &[]).await;
    server
        .subscribe("t.fifo", "q.fifo", &[("RawMessageDelivery", "true")])
        .await;
    let body = r#"{"order":47123,"who":"M\u00fcller \ud83d\ude00","url":"a\/b","n": [1, 2]}"#;
    let draft =
        json!({ "body": body, "group": "g", "dedup_id": "once-only", "subject": "Invoice" });
    let id = server.post("/admin/topics/t.fifo/messages", draft).await["id"].take();
    let id = id.as_str().unwrap();
    let found = [
        r#""order": 47123"#,
        " 47123 ",
        "MÜLLER 😀",
        r"m\u00FCller",
        "a/b",
        "[1,2]",
        "once-",
        "invoice",
        &id[..8],
    ];
    let missed = ["47 123", "Muller", r"\u12", &id[1..9]];
    for (texts, count) in [(&found[..], 1), (&missed[..], 0)] {
        for text in texts {
            let query = serde_urlencoded::to_string([("search", text)]).unwrap();
            assert_eq!(
                bodies(&server, "q.fifo", &query)
                    .await
                    .as_array()
                    .unwrap()
                    .len(),
                count,
                "{text}"
            );
        }
    }
}

#[tokio::test]
async fn a_selection_goes_on_from_its_cursor_and_leaves_later_arrivals() {
    let server = Server::new().await;
    let queue = server.queue("deep", &[]).await;
    server
        .engine
        .send(queue, &numbered(0..21_000))
        .await
        .unwrap();
    let path = "/admin/queues/deep/messages/delete";
    let counted = server
        .post(path, json!({ "search": "99", "dry_run": true }))
        .await;
    assert_eq!(
        (&counted["matched"], &counted["done"]),
        (&json!(560), &json!(0))
    );
    server.engine.send(queue, &numbered(99..100)).await.unwrap();
    let (mut cursor, mut done) = (counted["start"].clone(), 0);
    while !cursor.is_null() {
        let mut page = server
            .post(path, json!({ "search": "99", "cursor": cursor }))
            .await;
        (done, cursor) = (done + page["done"].as_u64().unwrap(), page["cursor"].take());
    }
    assert_eq!(done, 579);
    assert_eq!(
        server.get("/admin/queues/deep").await["depth"]["visible"],
        21_001 - 579
    );
    for nothing in [
        json!({}),
        json!({ "search": " " }),
        json!({ "all": true, "group": "g" }),
    ] {
        assert_eq!(server.call("POST", path, nothing).await.status(), 400);
    }
}

#[tokio::test]
async fn a_held_message_needs_force_and_a_group_moves_in_order() {
    let server = Server::new().await;
    server.queue("dead.fifo", &[]).await;
    let policy =
        json!({ "deadLetterTargetArn": arn("sqs", "dead.fifo"), "maxReceiveCount": 9 }).to_string();
    let queue = server.queue("q.fifo", &[("RedrivePolicy", &policy)]).await;
    for body in ["bad 1", "bad 2", "good", "bad 3"] {
        server
            .post(
                "/admin/queues/q.fifo/messages",
                json!({ "body": body, "group": "g" }),
            )
            .await;
    }
    server.engine.receive(Receive::new(queue, 1)).await.unwrap();
    let path = "/admin/queues/q.fifo/messages/dead-letter";
    let held = server.post(path, json!({ "search": "bad" })).await;
    assert_eq!(held["skipped"], json!({ "in_flight": 1, "not_first": 2 }));
    let forced = server
        .post(path, json!({ "search": "bad", "force": true }))
        .await;
    assert_eq!(
        (&forced["done"], &forced["skipped"]),
        (&json!(2), &json!({ "not_first": 1 }))
    );
    assert_eq!(
        bodies(&server, "dead.fifo", "").await,
        json!(["bad 1", "bad 2"])
    );
    server
        .post(
            "/admin/queues/dead.fifo/messages/redrive",
            json!({ "all": true }),
        )
        .await;
    assert_eq!(
        bodies(&server, "q.fifo", "").await,
        json!(["good", "bad 3", "bad 1", "bad 2"])
    );
}

#[tokio::test]
async fn chosen_messages_go_to_a_topic_by_the_same_rules() {
    let server = Server::new().await;
    let queue = server.queue("q.fifo", &[]).await;
    server.topic("t").await;
    server.queue("copy", &[]).await;
    server
        .subscribe("t", "copy", &[("RawMessageDelivery", "true")])
        .await;
    let large = format!("bad{}", " ".repeat(300 << 10));
    #[rustfmt::skip]
    let sent = [
        ("bad 1", "held"), ("bad 2", "held"), ("bad 3", "free"), ("good", "free"), ("bad 4", "free"), (&large, "large"),
    ];
    for (body, group) in sent {
        let draft = json!({ "body": body, "group": group });
        server.post("/admin/queues/q.fifo/messages", draft).await;
    }
    server.engine.receive(Receive::new(queue, 1)).await.unwrap();
    let path = "/admin/queues/q.fifo/messages/redrive";
    let first = server
        .post(path, json!({ "search": "bad", "to": "t" }))
        .await;
    let skipped = json!({ "in_flight": 1, "not_first": 2, "not_for_topic": 1 });
    assert_eq!((&first["done"], &first["skipped"]), (&json!(1), &skipped));
    let behind = server
        .post(path, json!({ "search": "bad 2", "to": "t" }))
        .await;
    assert_eq!(behind["skipped"], json!({ "not_first": 1 }));
    let forced = json!({ "search": "bad", "to": "t", "force": true });
    assert_eq!(server.post(path, forced).await["done"], 2);
    let copies = json!(["bad 3", "bad 1", "bad 2"]);
    assert_eq!(bodies(&server, "copy", "").await, copies);
    let left = json!(["good", "bad 4", large]);
    assert_eq!(bodies(&server, "q.fifo", "").await, left);
    let gone = json!({ "positions": ["0", "99999999"], "to": "t" });
    assert_eq!(
        server.post(path, gone).await["skipped"],
        json!({ "gone": 2 })
    );
}

#[tokio::test]
async fn the_history_ends_with_the_present() {
    let server = Server::new().await;
    server.topic("t").await;
    for name in ["a", "b"] {
        server.queue(name, &[]).await;
        server.subscribe("t", name, &[]).await;
    }
    server
        .post("/admin/topics/t/messages", json!({ "body": "x" }))
        .await;
    for (path, depth) in [("topics/t", 2), ("queues/a", 1)] {
        let history = server.get(&format!("/admin/{path}/history")).await;
        assert_eq!(each(&history["points"], "depth"), json!([depth]));
    }
}
