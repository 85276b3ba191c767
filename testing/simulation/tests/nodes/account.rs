//! A node's limits hold for all its shards together, and a quota for all nodes together.

use fanwise_engine::account::{Quota, Quotas};
use fanwise_model::Error;

use super::*;
use crate::support::{FIFO, queue, subscribe, topic};

async fn with_index(index: u64, seed: u64) -> Nodes {
    let sizes = Sizes {
        index,
        ..Sizes::default()
    };
    Nodes::three_with(Arc::new(MemoryStore::default()), sizes, seed).await
}

#[tokio::test(start_paused = true)]
async fn a_spread_queue_cannot_fill_a_node() {
    let nodes = with_index(50_000, 61).await;
    let a = &nodes.engines[0];
    let (stuck, other) = (
        queue(a, "stuck", BY_GROUP).await,
        queue(a, "other", BY_GROUP).await,
    );
    let mut refused = 0;
    for number in 0..1000 {
        refused += usize::from(
            a.send(stuck, &[numbered(number % 64, number)])
                .await
                .is_err(),
        );
    }
    assert!(refused > 500, "{refused}");
    for engine in &nodes.engines {
        assert!((35_000..50_000).contains(&engine.all_stats().index_bytes));
        assert_eq!(
            engine.account().index.used(),
            engine.all_stats().index_bytes
        );
    }
    a.send(other, &[numbered(0, 0)]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_publish_is_refused_for_a_full_queue_on_another_node() {
    let nodes = with_index(50_000, 62).await;
    let a = &nodes.engines[0];
    let (_, other) = (queue(a, "stuck", FIFO).await, queue(a, "other", FIFO).await);
    let topic = topic(a, "t", BY_GROUP, |_| {}).await;
    subscribe(a, topic, "stuck", |_| {}).await;
    let mut last = Ok(Vec::new());
    for number in 0..400 {
        last = a.publish(topic, &[numbered(number % 16, number)]).await;
        sleep(Duration::from_millis(100)).await;
    }
    assert!(matches!(last, Err(Error::Overloaded(it)) if it.starts_with("the queue stuck")));
    a.send(other, &[numbered(0, 0)]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_quota_counts_a_queue_on_all_nodes() {
    let nodes = Nodes::three(63).await;
    let [a, b, _] = nodes.first_three();
    let capped = queue(a, "capped", BY_GROUP).await;
    let quota = Quota {
        messages: Some(50),
        bytes: None,
    };
    let quotas = Quotas {
        resources: [("capped".into(), quota)].into(),
        ..Quotas::default()
    };
    nodes
        .engines
        .iter()
        .for_each(|it| it.account().set_quotas(quotas.clone()));
    let mut accepted = 0;
    for number in 0..100 {
        accepted += usize::from(a.send(capped, &[numbered(number, number)]).await.is_ok());
        sleep(Duration::from_millis(100)).await;
    }
    assert!((50..=53).contains(&accepted), "{accepted}");
    assert_eq!(empty(b, capped).await.len(), accepted);
    seconds(1).await;
    b.send(capped, &[numbered(0, 100)]).await.unwrap();
}
