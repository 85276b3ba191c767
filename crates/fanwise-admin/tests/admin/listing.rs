//! Pages of resources.

use serde_json::{Value, json};

use crate::support::{Server, arn, each, numbered};

fn ids(names: &[&str]) -> Value {
    names.iter().map(|it| arn("sqs", it)).collect()
}

#[tokio::test]
async fn a_page_has_only_its_own_queues_and_the_totals_have_all() {
    let server = Server::new().await;
    server.queue("dead", &[]).await;
    let policy = json!({ "deadLetterTargetArn": arn("sqs", "dead"), "maxReceiveCount": 9 });
    let policy = policy.to_string();
    for number in 0..300 {
        let (name, settings) = (format!("q{number}"), [("RedrivePolicy", &*policy)]);
        let queue = server.queue(&name, &settings).await;
        if number % 100 == 99 {
            let messages = numbered(0..number / 99);
            server.engine.send(queue, &messages).await.unwrap();
        }
    }
    #[rustfmt::skip]
    let cases = [
        (json!({ "list": "queues", "offset": 9, "limit": 3 }), 301, ids(&["q8", "q9", "q10"])),
        (json!({ "list": "queues", "offset": 301, "limit": 2, "descending": true }), 301, ids(&["q299", "q298"])),
        (json!({ "list": "queues", "sort": "waiting", "descending": true, "limit": 2 }), 301, ids(&["q299", "q199"])),
        (json!({ "list": "queues", "search": " Q29", "limit": 2 }), 11, ids(&["q29", "q290"])),
        (json!({ "list": "blocked", "with": [arn("sqs", "q7")] }), 1, ids(&["q7"])),
    ];
    for (request, found, page) in cases {
        let answer = server.post("/admin/list", request).await;
        assert_eq!((&answer["found"], &answer["page"]), (&json!(found), &page));
        // The dead-letter queue comes along.
        let queues = answer["queues"].as_array().unwrap();
        assert_eq!(queues.len(), page.as_array().unwrap().len() + 1);
        assert_eq!(queues[0]["source_count"], 300);
        assert_eq!(answer["totals"]["queued"], 6);
    }
    let map = server.post("/admin/list", json!({ "list": "map" })).await;
    assert_eq!(each(&map["lanes"], "more"), json!([275]));
    assert_eq!(map["queues"].as_array().unwrap().len(), 26);
    for wrong in [json!({ "limit": 0 }), json!({ "list": "subscriptions" })] {
        let answer = server.call("POST", "/admin/list", wrong).await;
        assert_eq!(answer.status(), 400);
    }
}
