//! Which queues a published message reaches, and in what form.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fanwise_engine::{Engine, Limits};
use fanwise_model::{Change, FilterSource, Message, Ordering, Reader};
use fanwise_store::MemoryStore;

use crate::support::*;

#[tokio::test]
async fn a_group_reaches_only_queues_with_the_topics_kind_of_ordering() {
    let engine = Engine::in_memory();
    for (name, from, to, expected) in [
        ("ff", FIFO, FIFO, vec![true]),
        ("fu", FIFO, Ordering::Unordered, vec![false]),
        ("uu", Ordering::Unordered, Ordering::Unordered, vec![true]),
        ("uf", Ordering::Unordered, FIFO, vec![]),
    ] {
        let (topic, queue) = (
            topic(&engine, name, from, |_| ()).await,
            queue(&engine, name, to).await,
        );
        subscribe(&engine, topic, name, |_| ()).await;
        engine.publish(topic, &[message("m")]).await.unwrap();
        let found = engine.peek(queue, 0, 10).await.unwrap();
        assert_eq!(
            found
                .iter()
                .map(|it| it.entry.group.is_some())
                .collect::<Vec<_>>(),
            expected,
            "{name}"
        );
    }
}

#[tokio::test]
async fn every_message_that_reaches_no_queue_is_counted() {
    let engine = Engine::in_memory();
    let topic = topic(&engine, "t", FIFO, |_| ()).await;
    let filter = FilterSource::BodyPolicy(r#"{"wanted": [true]}"#.into());
    subscribe(&engine, topic, "late", |it| it.filter = Some(filter)).await;
    let wanted = Message {
        dedup_id: Some("1".into()),
        ..message(r#"{"wanted": true}"#)
    };
    engine
        .publish(topic, &[message("{}"), wanted.clone(), wanted])
        .await
        .unwrap();
    let counters = engine.all_stats().topics[&topic];
    assert_eq!(
        (
            counters.unmatched,
            counters.undeliverable,
            counters.deduplicated
        ),
        (1, 1, 1)
    );
}

#[tokio::test]
async fn a_subscription_follows_its_queue_being_deleted_and_made_again() {
    let engine = Engine::in_memory();
    let topic = topic(&engine, "t", FIFO, |_| ()).await;
    let (first, dead) = (
        queue(&engine, "q", FIFO).await,
        queue(&engine, "dead", FIFO).await,
    );
    subscribe(&engine, topic, "q", |it| {
        it.dead_letter = Some("dead".into())
    })
    .await;
    engine.publish(topic, &[message(1)]).await.unwrap();
    change(&engine, Change::DeleteQueue(first)).await;
    engine.publish(topic, &[message(2)]).await.unwrap();
    let second = queue(&engine, "q", FIFO).await;
    engine.publish(topic, &[message(3)]).await.unwrap();
    assert_eq!(contents(&engine, dead).await, ["2"]);
    assert_eq!(contents(&engine, second).await, ["3"]);
}

#[tokio::test]
async fn one_bad_message_refuses_the_whole_publish() {
    let engine = Engine::in_memory();
    let (topic, queue) = (
        topic(&engine, "t", FIFO, |_| ()).await,
        queue(&engine, "q", FIFO).await,
    );
    subscribe(&engine, topic, "q", |_| ()).await;
    assert!(
        engine
            .publish(topic, &[message(1), Message::default()])
            .await
            .is_err()
    );
    assert!(contents(&engine, queue).await.is_empty());
}

#[tokio::test]
async fn an_edit_works_out_only_the_routes_that_it_concerns() {
    static ROUTES: AtomicUsize = AtomicUsize::new(0);
    let limits = Limits {
        delivery_rule: Some(|_, _| {
            ROUTES.fetch_add(1, Relaxed);
            true
        }),
        ..Limits::default()
    };
    let engine = Engine::start(Arc::new(MemoryStore::default()), limits).unwrap();
    let topic = topic(&engine, "t", FIFO, |_| ()).await;
    let routes_worked_out = async |body: &str| {
        engine.publish(topic, &[message(body)]).await.unwrap();
        ROUTES.swap(0, Relaxed)
    };
    for name in (0..50).map(|it| it.to_string()) {
        queue(&engine, &name, FIFO).await;
        subscribe(&engine, topic, &name, |_| ()).await;
    }
    assert_eq!(routes_worked_out("first").await, 50);

    let new = queue(&engine, "new", FIFO).await;
    assert_eq!(routes_worked_out("before").await, 0);
    let subscription = subscribe(&engine, topic, "new", |_| ()).await;
    assert_eq!(routes_worked_out("subscribed").await, 1);
    let settings = (*engine.queue("new").unwrap()).clone();
    change(&engine, Change::PutQueue(settings)).await;
    let reader = Reader::new("r".into(), topic, 0);
    change(&engine, Change::PutReader(reader)).await;
    assert_eq!(routes_worked_out("changed").await, 1);
    change(&engine, Change::DeleteSubscription(subscription)).await;
    assert_eq!(routes_worked_out("after").await, 0);
    assert_eq!(contents(&engine, new).await, ["subscribed", "changed"]);
    assert_eq!(engine.all_stats().topics[&topic].undeliverable, 0);
}
