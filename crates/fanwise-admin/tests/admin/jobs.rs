//! Jobs in the overview and the metrics, and trying SQL.

use serde_json::{Value, json};

use crate::metrics::{scrape, value};
use crate::support::{Server, arn};

const JOB: &str = r#"
name = "totals"
query = "SELECT s.amount, r.city INTO result FROM sales s JOIN shops r ON s.shop = r.id"
inputs.sales.topic = "orders"
references.shops.file = "shops.json"
outputs.result = { kind = "queue", queue = "totals" }
"#;

async fn server_with_a_stopped_job() -> Server {
    let server = Server::new().await;
    server.topic("orders").await;
    server.queue("totals", &[]).await;
    let files = json!({ "shops.json": r#"{"id": 1, "city": "Oslo"}"# });
    server
        .post("/admin/jobs", json!({ "toml": JOB, "files": files }))
        .await;
    for body in [
        r#"{"shop":1,"amount":2}"#,
        "not JSON",
        r#"{"shop":1,"amount":3}"#,
    ] {
        server
            .post("/admin/topics/orders/messages", json!({ "body": body }))
            .await;
    }
    server
}

#[tokio::test]
async fn a_job_shows_its_links_and_its_lag() {
    let server = server_with_a_stopped_job().await;
    let job = server.get("/admin/overview").await["jobs"][0].take();
    assert_eq!(job["inputs"][0]["source_id"], arn("sns", "orders"));
    assert_eq!(job["outputs"][0]["target_id"], arn("sqs", "totals"));
    let page = scrape(&server.engine).await;
    assert_eq!(
        value(&page, r#"job_backlog_events{job_name="totals"}"#),
        3.0
    );
    assert_eq!(
        value(&page, r#"job_state{job_name="totals",state="stopped"}"#),
        1.0
    );
    assert_eq!(
        value(&page, r#"job_state{job_name="totals",state="running"}"#),
        0.0
    );
}

#[tokio::test]
async fn a_trial_borrows_a_jobs_inputs_and_references_and_writes_nothing() {
    let server = server_with_a_stopped_job().await;
    let query = "SELECT r.city, SUM(s.amount) AS total FROM sales s JOIN shops r ON s.shop = r.id \
                 GROUP BY r.city, SessionWindow(minute, 5, 60)";
    let report = server
        .post("/admin/sql", json!({ "query": query, "job": "totals" }))
        .await;
    assert_eq!(
        report["outputs"][0]["rows"],
        json!([{ "city": "Oslo", "total": 5 }])
    );
    assert_eq!(
        (&report["dropped"], &report["failure"]),
        (&json!(1), &Value::Null)
    );
    assert_eq!(server.get("/admin/jobs/totals").await["backlog"], 3);
    assert_eq!(
        server.get("/admin/queues/totals").await["depth"]["visible"],
        0
    );
}

#[tokio::test]
async fn a_trial_reads_a_queue_by_its_name_and_places_its_faults() {
    let server = Server::new().await;
    let queue = server.queue("inbox", &[]).await;
    let trial = json!({ "query": "SELECT n FROM inbox" });
    assert_eq!(
        server.post("/admin/sql", trial.clone()).await["inputs"][0]["events"],
        0
    );
    server
        .post(
            "/admin/queues/inbox/messages",
            json!({ "body": r#"{"n":7}"# }),
        )
        .await;
    server.consume(queue, 1).await;
    assert_eq!(
        server.post("/admin/sql", trial).await["outputs"][0]["rows"],
        json!([{ "n": 7 }])
    );

    let broken = server
        .call("POST", "/admin/sql", json!({ "query": "SELECT n\nFROM" }))
        .await;
    assert_eq!(
        (broken.status().as_u16(), &broken.body()["error"]["line"]),
        (400, &json!(2))
    );
    let lost = server
        .call(
            "POST",
            "/admin/sql",
            json!({ "query": "SELECT n FROM other" }),
        )
        .await;
    assert_eq!(lost.status(), 404);
}

#[tokio::test]
async fn a_query_becomes_a_job_whose_file_can_be_saved_and_applied_again() {
    let server = server_with_a_stopped_job().await;
    server.topic("prices.fifo").await;
    let query =
        "SELECT 'a\\b' AS [c\"\"\"], 'it''s' AS d\nINTO [x.y] FROM [prices.fifo] TIMESTAMP BY at";
    let time = json!({ "late": "1h", "out_of_order": "10s" });
    let draft = server
        .post(
            "/admin/jobs/draft",
            json!({ "name": "new", "query": query, "time": time }),
        )
        .await;
    let job = server.post("/admin/jobs", draft).await["job"].take();
    assert_eq!(job["outputs"][0]["place"], "path new.db, table x.y");
    assert_eq!(server.get("/admin/jobs/new/query").await["query"], query);

    let toml = format!("# kept\n{}", JOB.replace("shops.json", "../data/shops.csv"));
    let files = json!({ "../data/shops.csv": r#"{"id": 1}"# });
    server
        .post("/admin/jobs", json!({ "toml": toml, "files": files }))
        .await;
    let query = "SELECT r.id INTO result FROM sales s JOIN shops r ON s.shop = r.id";
    let edit = server
        .post(
            "/admin/jobs/draft",
            json!({ "name": "totals", "query": query }),
        )
        .await;
    server.post("/admin/jobs", edit).await;
    assert_eq!(server.get("/admin/jobs/totals/query").await["query"], query);
    let saved = server.get("/admin/jobs/totals/export").await;
    assert_eq!(
        saved["files"],
        json!({ "data_shops.csv.jsonl": r#"{"id": 1}"# })
    );
    assert!(saved["toml"].as_str().unwrap().starts_with("# kept\n"));
    server.post("/admin/jobs/check", saved).await;
}

#[tokio::test]
async fn a_trial_of_large_messages_reads_the_latest() {
    let server = Server::new().await;
    let topic = server.topic("large").await;
    let trial = json!({ "query": "SELECT MIN(n) AS a, MAX(n) AS b FROM large GROUP BY SessionWindow(minute, 5, 60)" });
    server.post("/admin/sql", trial.clone()).await;
    for n in 100..200 {
        let body = json!({ "n": n, "pad": "x".repeat(200_000) }).to_string();
        server
            .engine
            .publish(
                topic,
                &[fanwise_model::Message {
                    body,
                    ..<_>::default()
                }],
            )
            .await
            .unwrap();
    }
    let report = server.post("/admin/sql", trial).await;
    assert_eq!(
        report["outputs"][0]["rows"],
        json!([{ "a": 117, "b": 199 }])
    );
    assert_eq!(report["inputs"][0]["bound"], "size");
}
