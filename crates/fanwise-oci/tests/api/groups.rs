//! The rules of consumer groups.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use crate::harness::{Client, column, in_group, text};

#[tokio::test]
async fn groups_turn_off_only_when_the_primary_is_alone() {
    let client = Client::new();
    let queue = client.queue_with_groups(json!({})).await;
    let group = client.group(&queue, json!({})).await;
    let disable = json!({"isEnabled": false});
    client.update_group(&queue, disable).await.ok();
    let again = json!({"capabilities": [{"type": "CONSUMER_GROUPS"}]});
    client.update_queue(&queue, again).await.ok();
    let primary = format!("/consumerGroups/{queue}");
    assert_eq!(
        client.get(&primary).await.ok()["lifecycleState"],
        "INACTIVE"
    );

    let off = || client.update_queue(&queue, json!({"capabilities": []}));
    off().await.assert_invalid("must keep CONSUMER_GROUPS");
    let delete = format!("DELETE /consumerGroups/{group}");
    client.send(&delete, json!(null)).await.ok();
    off().await.ok();
    assert_eq!(client.get(&primary).await.status, 404);
    assert_eq!(client.get("/consumerGroups").await.ok()["items"], json!([]));
    client.put(&queue, json!([{"content": "m"}])).await.ok();
    assert_eq!(column(&client.take(&queue, "").await, "content"), ["m"]);
}

#[tokio::test]
async fn a_delivery_count_follows_the_queue_unless_the_group_has_its_own() {
    let client = Client::new();
    let capability =
        json!({"type": "CONSUMER_GROUPS", "primaryConsumerGroupDeadLetterQueueDeliveryCount": 2});
    let queue = client.queue(json!({ "capabilities": [capability] })).await;
    let count = |count: i32| json!({ "deadLetterQueueDeliveryCount": count });
    let group = client.group(&queue, count(7)).await;
    client.update_group(&group, count(-1)).await.ok();
    client.update_group(&queue, count(2)).await.ok();
    client.update_queue(&queue, count(1)).await.ok();
    client.put(&queue, json!([{"content": "m"}])).await.ok();
    for (group, held) in [(&group, [0, 1]), (&queue, [1, 0])] {
        let peek = in_group(group) + "&visibilityInSeconds=0";
        client.take(&queue, &peek).await;
        assert_eq!(client.held(&queue, &in_group(group)).await, held);
    }
}

#[tokio::test]
async fn a_disabled_group_keeps_its_backlog_for_a_waiting_poll() {
    let client = Client::new();
    let queue = client.queue_with_groups(json!({})).await;
    let group = client.group(&queue, json!({})).await;
    let enable = |is_enabled: bool| client.update_group(&group, json!({"isEnabled": is_enabled}));
    client.put(&queue, json!([{"content": "kept"}])).await.ok();
    enable(false).await.ok();
    client.put(&queue, json!([{"content": "lost"}])).await.ok();
    assert_eq!(client.take(&queue, &in_group(&group)).await, json!([]));

    let path = format!("/queues/{queue}/messages?limit=9&{}", in_group(&group));
    let poll_while = |is_enabled| {
        let change = async move {
            sleep(Duration::from_millis(50)).await;
            enable(is_enabled).await.ok();
        };
        async { tokio::join!(client.get(&path), change).0.ok() }
    };
    let on_enabling = poll_while(true).await;
    assert_eq!(column(&on_enabling["messages"], "content"), ["kept"]);
    let on_disabling = tokio::time::timeout(Duration::from_secs(20), poll_while(false));
    assert_eq!(on_disabling.await.unwrap()["messages"], json!([]));
}

#[tokio::test]
async fn a_stop_answers_a_poll_on_a_disabled_group() {
    let client = Client::new();
    let queue = client.queue_with_groups(json!({})).await;
    let group = client.group(&queue, json!({"isEnabled": false})).await;
    let path = format!("/queues/{queue}/messages?{}", in_group(&group));
    let stop = async {
        sleep(Duration::from_millis(50)).await;
        client.engine.drain();
    };
    let poll = tokio::time::timeout(Duration::from_secs(20), client.get(&path));
    let (answer, ()) = tokio::join!(poll, stop);
    assert_eq!(answer.unwrap().ok()["messages"], json!([]));
}

#[tokio::test]
async fn a_receipt_works_only_in_its_own_group() {
    let client = Client::new();
    let queue = client.queue_with_groups(json!({})).await;
    let group = client.group(&queue, json!({})).await;
    client.put(&queue, json!([{"content": "m"}])).await.ok();
    client.take(&queue, "").await;
    let taken = client.take(&queue, &in_group(&group)).await;
    let receipt = text(&taken[0]["receipt"]);
    let delete = format!("DELETE /queues/{queue}/messages/{receipt}");
    let in_primary = client.send(&delete, json!(null)).await;
    in_primary.assert_refused(404, "NotAuthorizedOrNotFound", "consumerGroupId");
    let delete = format!("{delete}?{}", in_group(&group));
    assert_eq!(client.send(&delete, json!(null)).await.status, 204);
    assert_eq!(client.send(&delete, json!(null)).await.status, 404);
    assert_eq!(client.held(&queue, "").await, [1, 0]);
}

#[tokio::test]
async fn names_clash_in_any_case_and_script() {
    let client = Client::new();
    let queue = client.queue_with_groups(json!({})).await;
    let named = |name: &str| json!({"queueId": queue, "displayName": name});
    let group = client.group(&queue, named("Prüfung")).await;
    client.update_group(&group, named("prüfung")).await.ok();
    for name in ["PRÜFUNG", "primary consumer group"] {
        let reply = client.send("POST /consumerGroups", named(name)).await;
        reply.assert_refused(409, "Conflict", "already has");
    }
}

#[tokio::test]
async fn edits_of_other_queues_do_not_wake_a_waiting_poll() {
    struct Wakes(AtomicUsize);
    impl Wake for Wakes {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    let client = Client::new();
    let queue = client.queue(json!({})).await;
    let (path, wakes) = (
        format!("/queues/{queue}/messages"),
        Arc::new(Wakes(0.into())),
    );
    let (mut poll, waker) = (pin!(client.get(&path)), Waker::from(wakes.clone()));
    assert!(
        poll.as_mut()
            .poll(&mut Context::from_waker(&waker))
            .is_pending()
    );
    let other = client.queue_with_groups(json!({})).await;
    client.group(&other, json!({})).await;
    assert_eq!(wakes.0.load(Relaxed), 0);
    client.put(&queue, json!([{"content": "m"}])).await.ok();
    assert_eq!(column(&poll.await.ok()["messages"], "content"), ["m"]);
}
