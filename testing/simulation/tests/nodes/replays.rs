//! A replay goes live on every shard at one point of the log.

use fanwise_engine::Transaction;
use fanwise_model::{Archive, Change, FilterSource, Replay, ReplayStatus, Subscription};
use fanwise_sim::memory::Faults;

use super::*;
use crate::support::{FIFO, change, queue, subscribe, topic};

const FROM_THE_START: Option<Replay> = Some(Replay {
    from: 0,
    until: None,
    status: ReplayStatus::Pending,
});

/// An archived topic, and the queue `q`.
async fn topic_and_queue(engine: &Engine, orderings: [Ordering; 2]) -> (Id, Id) {
    let archive = Some(Archive {
        keep: 3_600_000,
        since: engine.now(),
    });
    (
        topic(engine, "t", orderings[0], |it| it.archive = archive).await,
        queue(engine, "q", orderings[1]).await,
    )
}

/// Makes both spread, and lists first the node that runs the topic's replays.
async fn spread_with_home_on_first(nodes: &mut Nodes) -> (Id, Id) {
    let made = topic_and_queue(&nodes.engines[0], [BY_GROUP, BY_GROUP]).await;
    let first = nodes.owner_of(home(&nodes.engines[0], "t"));
    nodes.engines.swap(0, first);
    nodes.machines.swap(0, first);
    made
}

fn current(engine: &Engine, subscription: Id) -> Subscription {
    engine.lookup(|it| Subscription::clone(it.subscriptions.by_id(subscription).unwrap()))
}

async fn reaches(engine: &Engine, subscription: Id, status: ReplayStatus) {
    let reached = async {
        while current(engine, subscription).replay.unwrap().status != status {
            sleep(Duration::from_millis(1)).await;
        }
    };
    let time_limit = Duration::from_secs(30);
    tokio::time::timeout(time_limit, reached).await.unwrap();
}

fn rounds(count: usize) -> Vec<Message> {
    (0..40 * count)
        .map(|at| numbered(at % 40, at / 40))
        .collect()
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_has_caught_up_is_filtered_and_fed_by_the_publish() {
    let placements = [
        [BY_GROUP, BY_GROUP],
        [BY_GROUP, FIFO],
        [FIFO, BY_GROUP],
        [FIFO, FIFO],
    ];
    for (seed, orderings) in (20..).zip(placements) {
        let nodes = Nodes::three(seed).await;
        let [a, b, c] = nodes.first_three();
        let (topic, id) = topic_and_queue(a, orderings).await;
        let messages = rounds(3);
        b.publish(topic, &messages[..40]).await.unwrap();
        let subscription = subscribe(c, topic, "q", |it| it.replay = FROM_THE_START).await;
        reaches(b, subscription, ReplayStatus::Completed).await;
        assert_eq!(b.lookup(|it| it.readers().count()), 0);

        b.publish(topic, &messages[40..80]).await.unwrap();
        assert_eq!(b.queue_stats(id).await.unwrap().depth.total(), 80);
        b.publish(topic, &messages[80..]).await.unwrap();
        let filtered = Subscription {
            filter: Some(FilterSource::AttributePolicy(r#"{"a":["b"]}"#.into())),
            ..current(a, subscription)
        };
        change(a, Change::PutSubscription(filtered)).await;
        b.publish(topic, &[numbered(0, 3)]).await.unwrap();
        change(a, Change::DeleteSubscription(subscription)).await;

        let deliveries = empty(c, id).await;
        assert_delivered(&deliveries, &messages);
        for it in deliveries {
            assert_eq!(it.published.unwrap().replayed, it.message.body == "0");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_replay_goes_live_under_load_though_a_node_dies_at_that_moment() {
    for (seed, victim) in (30..).zip([None, Some(0), Some(2)]) {
        let mut nodes = Nodes::three(seed).await;
        let (topic, id) = spread_with_home_on_first(&mut nodes).await;
        let [_, b, c] = nodes.first_three();
        let messages = rounds(60);
        b.publish(topic, &messages[..1200]).await.unwrap();
        let subscription = subscribe(c, topic, "q", |it| it.replay = FROM_THE_START).await;
        let publish = async {
            for batch in messages[1200..].chunks(40) {
                // Half the groups come by a transaction, whose messages are transferred twice.
                let transaction = Transaction {
                    publish: vec![(topic, batch[20..].to_vec())],
                    ..Transaction::default()
                };
                while b.transact(transaction.clone()).await.is_err() {}
                while b.publish(topic, &batch[..20]).await.is_err() {}
            }
        };
        let strike = async {
            reaches(b, subscription, ReplayStatus::Closing).await;
            victim.inspect(|it| nodes.machines[*it].kill());
            reaches(b, subscription, ReplayStatus::Completed).await;
        };
        tokio::join!(publish, strike);
        let deliveries = empty(b, id).await;
        assert_delivered(&deliveries, &messages);
        let is_live = |it: &Delivery| !it.published.as_ref().unwrap().replayed;
        assert!(deliveries.iter().any(is_live));
    }
}

#[tokio::test(start_paused = true)]
async fn what_is_on_its_way_when_a_replay_is_called_off_does_not_follow_live_messages() {
    let mut nodes = Nodes::three(40).await;
    let (topic, id) = spread_with_home_on_first(&mut nodes).await;
    let [a, b, _] = nodes.first_three();
    let messages = rounds(2);
    b.publish(topic, &messages[..40]).await.unwrap();
    let subscription = subscribe(a, topic, "q", |it| it.replay = FROM_THE_START).await;
    reaches(a, subscription, ReplayStatus::Running { next_offset: 0 }).await;
    nodes.machines[2].set_faults(Faults {
        is_cut_from_peers: true,
        ..Faults::default()
    });
    seconds(2).await;
    assert!(a.all_stats().transfers > 0);
    let live = Subscription {
        replay: None,
        ..current(a, subscription)
    };
    change(a, Change::PutSubscription(live)).await;
    b.publish(topic, &messages[40..]).await.unwrap();
    seconds(10).await;
    let deliveries = empty(b, id).await;
    let groups = by_group(deliveries.iter().map(|it| &it.message));
    assert_eq!(groups.len(), 40);
    assert!(groups.values().all(|it| *it == ["0", "1"] || *it == ["1"]));
    assert!(groups.values().any(|it| *it == ["1"]));
    assert_eq!(b.lookup(|it| it.readers().count()), 0);
}
