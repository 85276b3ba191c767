//! A cluster follows its database's clock, and loses nothing when that is wrong.

use fanwise_model::{Change, DeadLetter, DeadLetterMoment, Queue};

use super::*;
use crate::support::{change, queue};

const YEAR: u64 = 365 * 86_400_000;

#[tokio::test(start_paused = true)]
async fn a_year_ahead_and_back_expires_nothing_though_shards_move_meanwhile() {
    let nodes = Nodes::three(50).await;
    let [a, b, _] = nodes.first_three();
    let id = queue(a, "q", BY_GROUP).await;
    let messages: Vec<_> = (0..120).map(|at| numbered(at % 40, at / 40)).collect();
    for (round, error) in messages.chunks(40).zip([0, YEAR, 0]) {
        nodes.clock.error.store(error, Relaxed);
        if error > 0 {
            nodes.machines[2].kill();
        }
        seconds(10).await;
        for accepted in b.send(id, round).await.unwrap() {
            assert!(accepted.at.abs_diff(nodes.clock.wall()) < 1000);
        }
        assert!(a.now().abs_diff(nodes.clock.wall()) < 1000);
    }
    assert_delivered(&empty(a, id).await, &messages);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_keeps_its_times_on_a_shard_that_saw_other_steps() {
    let nodes = Nodes::three(51).await;
    let [a, ..] = nodes.first_three();
    let (source, dead) = (
        queue(a, "q", BY_GROUP).await,
        queue_on(a, "dead", ShardId::FIRST).await,
    );
    let rule = DeadLetter {
        queue: "dead".into(),
        max_receives: 1,
        moment: DeadLetterMoment::LeaseEnd,
    };
    let settings = Queue {
        dead_letter: Some(rule),
        ..Queue::clone(&a.queue("q").unwrap())
    };
    change(a, Change::PutQueue(settings)).await;
    // The shards that move take the step for a stop, and shard 0 does not.
    nodes.machines[2].kill();
    nodes.clock.error.store(YEAR, Relaxed);
    seconds(20).await;
    a.send(source, &two_rounds()[..40]).await.unwrap();
    while !a
        .receive(Receive::new(source, 10))
        .await
        .unwrap()
        .is_empty()
    {}
    let received = a.now();
    seconds(40).await;
    let letters = empty(a, dead).await;
    assert_eq!(letters.len(), 40);
    for letter in letters {
        assert!(letter.entry.first_received.unwrap().abs_diff(received) < 2000);
    }
}
