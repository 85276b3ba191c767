//! How soon a node's shards pass to others, and that it answers nothing from then on.

use fanwise_sim::memory::Faults;

use super::*;
use crate::support::{FIFO, queue};

const STEP: Duration = Duration::from_millis(10);

/// Strikes the first node, and gives the time until every shard has taken a message.
async fn outage(seed: u64, strike: impl FnOnce(&Machine)) -> Duration {
    let nodes = Nodes::three(seed).await;
    let id = queue(&nodes.engines[1], "q", BY_GROUP).await;
    // Each seed strikes at another point between two renewals and two pings.
    sleep(STEP * 13 * seed as u32).await;
    strike(&nodes.machines[0]);
    let struck = Instant::now();
    nodes.engines[1].send(id, &two_rounds()).await.unwrap();
    struck.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_killed_nodes_shards_serve_again_after_the_short_lease() {
    for seed in 0..8 {
        let outage = outage(seed, Machine::kill).await;
        assert!((1450..2300).contains(&outage.as_millis()), "{outage:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_frozen_node_keeps_the_whole_lease() {
    let faults = Faults {
        is_paused: true,
        ..Faults::default()
    };
    let outage = outage(1, |it| it.set_faults(faults)).await;
    assert!((4450..6000).contains(&outage.as_millis()), "{outage:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_that_renews_is_not_evicted_for_refusing_its_peers() {
    let nodes = Nodes::three(1).await;
    nodes.machines[0].set_faults(Faults {
        refuses_peers: true,
        ..Faults::default()
    });
    seconds(10).await;
    assert_eq!(nodes.cluster.view().members[0].id, 1);
    assert_eq!(nodes.shares(), [0, 8, 8]);
}

#[tokio::test(start_paused = true)]
async fn a_late_renewal_delays_calls_and_fails_none() {
    let nodes = Nodes::three(2).await;
    let a = &nodes.engines[0];
    let (id, owners) = (queue(a, "q", FIFO).await, nodes.cluster.view().owners);
    nodes.machines[0].set_faults(Faults {
        is_cut_from_registry: true,
        ..Faults::default()
    });
    seconds(2).await;
    assert_eq!(a.unreadiness(), None);
    let heal = async {
        seconds(1).await;
        nodes.machines[0].set_faults(Faults::default());
    };
    let (count, stats, ()) = tokio::join!(
        a.catalog(|it| it.queues.iter().count()),
        a.queue_stats(id),
        heal
    );
    assert_eq!((count, stats.unwrap().depth.total()), (Ok(1), 0));
    assert_eq!(nodes.cluster.view().owners, owners);
}

#[tokio::test(start_paused = true)]
async fn a_living_node_that_is_taken_for_dead_answers_nothing_after_its_eviction() {
    for seed in 0..4 {
        let nodes = Nodes::three(seed).await;
        let a = &nodes.engines[0];
        queue(a, "q", FIFO).await;
        sleep(STEP * 13 * seed as u32).await;
        nodes.machines[0].set_faults(Faults {
            refuses_peers: true,
            is_cut_from_registry: true,
            ..Faults::default()
        });
        let struck = Instant::now();
        while nodes.cluster.view().member(1).is_some() {
            sleep(STEP).await;
        }
        assert!(struck.elapsed().as_millis() < 2300);
        // The first node holds shard 0, where marks are.
        let (mark, count) = tokio::join!(a.mark("m"), a.catalog(|it| it.queues.iter().count()));
        assert!(mark.is_err() && count.is_err());
    }
}
