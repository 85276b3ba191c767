//! What a request costs in calls between nodes, and that saving calls leaves no shard waiting.

use std::ops::Range;

use fanwise_engine::cluster::ShardId;
use futures_util::future::join_all;

use super::*;
use crate::support::{FIFO, long_poll, queue};

/// Three nodes ping each other six times a second.
const PINGS: u64 = 6;

impl Nodes {
    /// The calls that `work` makes, and perhaps one round of pings.
    async fn calls_of(&self, work: impl Future) -> u64 {
        let (before, started) = (self.cluster.calls(), Instant::now());
        work.await;
        (self.cluster.calls() - before).saturating_sub(PINGS * started.elapsed().as_secs())
    }

    /// The index of the node that has this shard.
    fn holder(&self, shard: ShardId) -> usize {
        self.cluster.view().owners[shard.index()].unwrap() as usize - 1
    }

    /// A message in each of these groups, for the spread queue `q`, if `node` has that group.
    fn messages_on(&self, node: usize, groups: Range<usize>) -> Vec<Message> {
        let meta = self.engines[0].queue("q").unwrap().meta.clone();
        let shard = |it: &Message| ShardId::accepting(&meta, it.group.as_ref().unwrap());
        let messages = groups.map(|group| numbered(group, 0));
        messages
            .filter(|it| self.holder(shard(it)) == node)
            .collect()
    }
}

/// Receives ten messages, `count` times.
async fn receive_full(engine: &Engine, queue: Id, count: usize) -> Vec<Delivery> {
    let mut all = Vec::new();
    for _ in 0..count {
        all.extend(engine.receive(long_poll(queue)).await.unwrap());
    }
    assert_eq!(all.len(), 10 * count);
    all
}

fn one_in_each(groups: Range<usize>) -> Vec<Message> {
    groups.map(|group| numbered(group, 0)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_batch_for_every_shard_is_one_call_to_each_peer() {
    let nodes = Nodes::three(70).await;
    let a = &nodes.engines[0];
    let id = queue(a, "q", BY_GROUP).await;
    let send = async {
        for _ in 0..20 {
            a.send(id, &two_rounds()).await.unwrap();
        }
    };
    assert!((40..=40 + PINGS).contains(&nodes.calls_of(send).await));
}

#[tokio::test(start_paused = true)]
async fn a_poll_of_a_busy_queue_on_another_node_is_one_call() {
    let nodes = Nodes::three(71).await;
    let id = queue(&nodes.engines[0], "q", FIFO).await;
    let sent = nodes.engines[0].send(id, &[numbered(99, 0)]).await.unwrap();
    let holder = nodes.holder(ShardId::of(sent[0].id.number));
    let (near, far) = (&nodes.engines[holder], &nodes.engines[(holder + 1) % 3]);
    empty(near, id).await;
    let polls = async {
        for group in 0..20 {
            let send = async {
                sleep(Duration::from_millis(20)).await;
                near.send(id, &[numbered(group, 0)]).await.unwrap()
            };
            let (received, _) = tokio::join!(far.receive(long_poll(id)), send);
            assert_eq!(received.unwrap().len(), 1);
        }
    };
    assert!(nodes.calls_of(polls).await <= 20 + PINGS);
}

#[tokio::test(start_paused = true)]
async fn nodes_that_all_have_consumers_mostly_serve_their_own() {
    let nodes = Nodes::three(72).await;
    let id = queue(&nodes.engines[0], "q", BY_GROUP).await;
    let messages = one_in_each(0..4000);
    nodes.engines[0].send(id, &messages).await.unwrap();
    let consumers = nodes.engines.iter().map(|it| receive_full(it, id, 100));
    let calls = nodes.calls_of(join_all(consumers)).await;
    // Asking nodes at random would take 200.
    assert!(calls < 50, "{calls}");
}

#[tokio::test(start_paused = true)]
async fn consumers_on_one_node_take_from_all_alike() {
    let nodes = Nodes::three(73).await;
    let a = &nodes.engines[0];
    let id = queue(a, "q", BY_GROUP).await;
    a.send(id, &one_in_each(0..4000)).await.unwrap();
    let mut counts = [0; 3];
    for delivery in receive_full(a, id, 150).await {
        counts[nodes.holder(ShardId::of(delivery.entry.receipt.position))] += 1;
    }
    assert!(counts.iter().all(|it| *it > 300), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_node_without_messages_is_seldom_asked_but_soon_once_it_has_one() {
    let nodes = Nodes::three(74).await;
    let a = &nodes.engines[0];
    let id = queue(a, "q", BY_GROUP).await;
    a.send(id, &nodes.messages_on(1, 0..8000)).await.unwrap();
    let calls = nodes.calls_of(receive_full(a, id, 100)).await;
    assert!(calls < 120, "{calls}");

    let rare = &nodes.messages_on(2, 0..100)[..1];
    a.send(id, rare).await.unwrap();
    let sent = Instant::now();
    let is_rare = |it: &Delivery| it.entry.group.as_deref() == rare[0].group.as_deref();
    while !a.receive(long_poll(id)).await.unwrap().iter().any(is_rare) {
        assert!(sent.elapsed() < Duration::from_millis(200));
    }
}

#[tokio::test(start_paused = true)]
async fn a_poll_that_has_only_just_begun_to_wait_is_served_no_later_than_an_old_one() {
    let nodes = Nodes::three(76).await;
    let [a, b, _] = nodes.first_three();
    let id = queue(a, "q", BY_GROUP).await;
    let mut waits = [Duration::ZERO; 2];
    for (at, message) in nodes.messages_on(1, 0..600).into_iter().enumerate() {
        sleep(Duration::from_millis(200)).await;
        // So that the poll asks nobody, and goes straight to watching.
        assert!(a.receive(Receive::new(id, 10)).await.unwrap().is_empty());
        let send = async {
            sleep(Duration::from_millis([0, 50][at % 2])).await;
            let sent = Instant::now();
            b.send(id, &[message]).await.map(|_| sent).unwrap()
        };
        let receive = async { (a.receive(long_poll(id)).await.unwrap(), Instant::now()) };
        let ((deliveries, received), sent) = tokio::join!(biased; receive, send);
        assert_eq!(deliveries.len(), 1);
        waits[at % 2] += received - sent;
        let deletions = settlements(&deliveries, Action::Delete);
        a.settle(id, &deletions).await.unwrap();
    }
    assert!(
        waits[0] < waits[1] + Duration::from_millis(200),
        "{waits:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_short_poll_asks_a_node_that_was_empty_just_before() {
    let nodes = Nodes::three(75).await;
    let a = &nodes.engines[0];
    let id = queue(a, "q", BY_GROUP).await;
    for message in one_in_each(0..20) {
        assert!(a.receive(Receive::new(id, 10)).await.unwrap().is_empty());
        a.send(id, &[message]).await.unwrap();
        assert_eq!(a.receive(Receive::new(id, 10)).await.unwrap().len(), 1);
    }
}
