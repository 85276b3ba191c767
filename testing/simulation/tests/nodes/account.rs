//! A node's limits hold for all its shards together, and a quota for all nodes together.

use fanwise_engine::account::{Quota, Quotas};
use fanwise_model::{Error, MoveRequest, Reader};

use super::*;
use crate::support::{FIFO, change, queue, subscribe, topic};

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

/// Shard 0 has a store of this size.
async fn with_storage(bytes: u64, seed: u64) -> Nodes {
    Nodes::three_on(Arc::new(MemoryStore::with_capacity(bytes)), seed).await
}

fn large(number: usize) -> [Message; 1] {
    [Message {
        body: "x".repeat(10_000),
        ..numbered(1, number)
    }]
}

/// Gives how many were accepted, and the refusal.
async fn publish_until_refused(engine: &Engine, topic: Id) -> (usize, String) {
    for number in 0..200 {
        match engine.publish(topic, &large(number)).await {
            Ok(_) => sleep(Duration::from_millis(200)).await,
            Err(Error::Overloaded(refusal)) => return (number, refusal.into()),
            Err(error) => panic!("{error} after {number}"),
        }
    }
    panic!("nothing was refused");
}

/// A spread topic whose log lies on shard 0, and has a reader, as for a job there that is stopped.
async fn spread_topic_with_log(engine: &Engine) -> Id {
    let spread = |it: &mut Topic| (it.meta.api, it.meta.is_spread) = (Api::Jobs, true);
    let id = topic(engine, "t", BY_GROUP, spread).await;
    let reader = Reader::new("jobs/reader".into(), id, 0);
    change(engine, Change::PutReader(reader)).await;
    let meta = &engine.topic("t").unwrap().meta;
    assert_ne!(ShardId::accepting(meta, "g1"), ShardId::FIRST);
    id
}

#[tokio::test(start_paused = true)]
async fn a_queue_or_a_log_on_another_shard_than_the_publish_gets_only_its_share_of_the_storage() {
    for holder in ["the queue stuck", "the topic t"] {
        let nodes = with_storage(1_000_000, 64).await;
        let a = &nodes.engines[0];
        let topic = if holder == "the topic t" {
            spread_topic_with_log(a).await
        } else {
            let topic = topic_on(a, "t", ShardId(15)).await;
            queue_on(a, "stuck", ShardId::FIRST).await;
            subscribe(a, topic, "stuck", |_| {}).await;
            topic
        };
        let (accepted, refusal) = publish_until_refused(a, topic).await;
        assert!(refusal.starts_with(holder) && refusal.contains("storage"));
        assert!((60..85).contains(&accepted), "{accepted}");
        let other = queue_on(a, "other", ShardId::FIRST).await;
        a.send(other, &large(0)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn messages_that_move_into_a_full_store_arrive_as_their_queue_is_drained() {
    let nodes = with_storage(200_000, 65).await;
    let a = &nodes.engines[0];
    let (source, to) = (
        queue_on(a, "source", ShardId(15)).await,
        queue_on(a, "to", ShardId::FIRST).await,
    );
    let filler = queue_on(a, "filler", ShardId::FIRST).await;
    let filling = Vec::from_iter((0..25).flat_map(large));
    a.send(filler, &filling).await.unwrap();
    assert!(a.send(to, &[numbered(0, 1)]).await.is_err());
    let request = MoveRequest {
        source,
        destination: Some("to".into()),
        rate: None,
    };
    let messages = [numbered(0, 0), numbered(0, 1)];
    for message in messages.chunks(1) {
        a.send(source, message).await.unwrap();
        a.start_move(request.clone()).await.unwrap();
        seconds(1).await;
    }
    assert_eq!(a.whole_stats().await.unwrap().transfers, 1);
    for message in messages.chunks(1) {
        assert_delivered(&empty(a, to).await, message);
        seconds(1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_move_task_goes_no_faster_than_the_other_shard_takes_its_messages() {
    let nodes = Nodes::three(67).await;
    let a = &nodes.engines[0];
    let source = queue_on(a, "source", ShardId::FIRST).await;
    let to = queue_on(a, "to", ShardId(15)).await;
    let messages = Vec::from_iter((0..1000).flat_map(large));
    a.send(source, &messages).await.unwrap();
    nodes.machines[nodes.owner_of(ShardId(15))].set_faults(fanwise_sim::memory::Faults {
        lag: 200,
        ..<_>::default()
    });
    let request = MoveRequest {
        source,
        destination: Some("to".into()),
        rate: None,
    };
    a.start_move(request).await.unwrap();
    let mut most = 0;
    for _ in 0..1000 {
        most = most.max(a.all_stats().transfers);
        sleep(Duration::from_millis(10)).await;
    }
    assert!((100..500).contains(&most), "{most}");
    assert_eq!(a.queue_stats(to).await.unwrap().depth.total(), 1000);
}

#[tokio::test(start_paused = true)]
async fn a_quota_of_a_topic_counts_its_log_on_another_shard() {
    let nodes = Nodes::three(66).await;
    let topic = spread_topic_with_log(&nodes.engines[0]).await;
    set_quota(&nodes, "t", 20);
    let (accepted, refusal) = publish_until_refused(&nodes.engines[0], topic).await;
    assert!((19..=22).contains(&accepted), "{accepted}");
    assert!(refusal.starts_with("the topic t would exceed its quota"));
}

fn set_quota(nodes: &Nodes, key: &str, messages: u64) {
    let quota = Quota {
        messages: Some(messages),
        bytes: None,
    };
    let quotas = Quotas {
        resources: [(key.into(), quota)].into(),
        ..Quotas::default()
    };
    for engine in &nodes.engines {
        engine.account().set_quotas(quotas.clone());
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_counts_a_queue_on_all_nodes() {
    let nodes = Nodes::three(63).await;
    let [a, b, _] = nodes.first_three();
    let capped = queue(a, "capped", BY_GROUP).await;
    set_quota(&nodes, "capped", 50);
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
