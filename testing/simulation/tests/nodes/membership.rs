//! Who holds which shards.

use fanwise_sim::memory::Faults;
use futures_util::future::join_all;

use super::*;
use crate::support::{FIFO, queue, subscribe};

#[tokio::test(start_paused = true)]
async fn shards_follow_nodes_as_they_join_leave_and_die() {
    let mut nodes = Nodes::three(1).await;
    assert_eq!(nodes.shares(), [6, 5, 5]);
    nodes.add().await;
    seconds(2).await;
    assert_eq!(nodes.shares(), [4, 4, 4, 4]);
    nodes.engines[1].stop().await;
    seconds(1).await;
    assert_eq!(nodes.shares(), [6, 5, 5]);
    nodes.machines[0].kill();
    seconds(8).await;
    assert_eq!(nodes.shares(), [8, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_no_peer_reaches_stands_aside_until_they_do() {
    let nodes = Nodes::three(2).await;
    nodes.machines[0].set_faults(Faults {
        is_cut_from_peers: true,
        ..Faults::default()
    });
    seconds(7).await;
    assert_eq!(nodes.shares(), [0, 8, 8]);
    assert!(nodes.engines[0].unreadiness().is_some());
    let made = queue(&nodes.engines[1], "q", FIFO).await;
    assert_eq!(nodes.engines[0].queue("q").unwrap().meta.id, made);
    nodes.machines[0].set_faults(Faults::default());
    seconds(5).await;
    assert_eq!(nodes.shares(), [6, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_leaves_fails_no_call_that_cannot_be_repeated() {
    let nodes = Nodes::three(52).await;
    let [a, b, _] = nodes.first_three();
    let id = queue(a, "q", Ordering::Unordered).await;
    nodes.machines[0].set_faults(Faults {
        lag: 40,
        ..Faults::default()
    });
    let send = |group| async move {
        for number in 0..20 {
            a.send(id, &[numbered(group, number)]).await.unwrap();
        }
    };
    tokio::join!(join_all((0..40).map(send)), b.stop());
    assert_eq!(a.queue_stats(id).await.unwrap().depth.total(), 800);
}

fn cut_from_odd_stores(machine: &Machine) {
    machine.set_faults(Faults {
        is_cut_from_odd_stores: true,
        ..Faults::default()
    });
}

#[tokio::test(start_paused = true)]
async fn a_node_that_loses_one_of_two_databases_stands_aside_until_it_is_back() {
    let nodes = Nodes::three(50).await;
    let [a, b, _] = nodes.first_three();
    let (id, messages) = (queue(a, "q", BY_GROUP).await, two_rounds());
    a.send(id, &messages[..40]).await.unwrap();
    cut_from_odd_stores(&nodes.machines[0]);
    let cut = Instant::now();
    a.send(id, &messages[40..]).await.unwrap();
    assert!(cut.elapsed().as_secs() < 7);
    seconds(1).await;
    assert_eq!(nodes.shares(), [0, 8, 8]);
    assert_delivered(&empty(b, id).await, &messages);
    nodes.machines[0].set_faults(Faults::default());
    seconds(4).await;
    assert_eq!(nodes.shares(), [6, 5, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_database_that_all_nodes_lose_moves_no_shard() {
    let nodes = Nodes::three(51).await;
    let (id, owners) = (
        queue_on(&nodes.engines[0], "q", ShardId::FIRST).await,
        nodes.cluster.view().owners,
    );
    nodes.machines.iter().for_each(cut_from_odd_stores);
    for round in 0..150 {
        if round == 80 {
            nodes
                .machines
                .iter()
                .for_each(|it| it.set_faults(Faults::default()));
        }
        nodes.engines[1]
            .send(id, &[numbered(0, round)])
            .await
            .unwrap();
        sleep(Duration::from_millis(100)).await;
        assert_eq!(nodes.cluster.view().owners, owners);
    }
}

#[tokio::test(start_paused = true)]
async fn a_database_that_is_slow_to_connect_to_moves_no_shard() {
    let nodes = Nodes::three(52).await;
    nodes.machines[0].set_faults(Faults {
        connect_time: Some(Duration::from_millis(1500)),
        ..Faults::default()
    });
    for _ in 0..10 {
        seconds(1).await;
        assert_eq!(nodes.shares(), [6, 5, 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn messages_that_wait_for_a_lost_database_hold_up_no_other_group() {
    let nodes = Nodes::three(53).await;
    let a = &nodes.engines[0];
    let topic = topic_on(a, "t", ShardId::FIRST).await;
    let id = queue(a, "q", BY_GROUP).await;
    subscribe(a, topic, "q", |_| ()).await;
    let meta = a.queue("q").unwrap().meta.clone();
    let bound_for = |shard| {
        let mut messages = (0..).map(|group| numbered(group, 0));
        messages.find(|it| ShardId::accepting(&meta, it.group.as_ref().unwrap()) == ShardId(shard))
    };
    let messages = [1, 2].map(|shard| bound_for(shard).unwrap());
    nodes.machines.iter().for_each(cut_from_odd_stores);
    assert!(a.publish(topic, &messages[..1]).await.is_err());
    a.publish(topic, &messages[1..]).await.unwrap();
    for machine in &nodes.machines {
        machine.set_faults(Faults::default());
    }
    seconds(10).await;
    assert_delivered(&empty(a, id).await, &messages);
}
