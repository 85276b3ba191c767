//! What holds on one server holds across shards.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use fanwise_engine::Transaction;
use fanwise_model::{
    Archive, Change, DeadLetter, DeadLetterMoment, Error, FilterSource, Intervention,
    MessageChange, MoveRequest, MoveStatus, Note, Queue, Skipped,
};
use fanwise_sim::memory::Faults;
use fanwise_store::{Batch, Table};

use super::*;
use crate::support::{FIFO, bodies, change, long_poll, queue, subscribe, topic};

async fn adjust_queue(
    engine: &Engine,
    key: &str,
    adjust: impl FnOnce(&mut Queue),
) -> Result<(), Error> {
    let edited = engine.edit(|edit| {
        let mut queue = Queue::clone(edit.catalog().queues.get(key).unwrap());
        adjust(&mut queue);
        edit.push(Change::PutQueue(queue));
        Ok(())
    });
    edited.await
}

async fn depth(engine: &Engine, queue: Id) -> u64 {
    engine.queue_stats(queue).await.unwrap().depth.total()
}

#[tokio::test(start_paused = true)]
async fn every_pairing_of_placements_delivers_each_group_in_order_and_once() {
    let nodes = Nodes::three(3).await;
    let [a, b, c] = nodes.first_three();
    let queues = [
        ("whole", FIFO),
        ("spread", BY_GROUP),
        ("loose", Ordering::Unordered),
    ];
    for (key, ordering) in queues {
        queue(a, key, ordering).await;
    }
    for (round, ordering) in [FIFO, BY_GROUP].into_iter().enumerate() {
        let topic = topic(a, &format!("t{round}"), ordering, |_| ()).await;
        for (key, _) in queues {
            subscribe(c, topic, key, |_| ()).await;
        }
        let messages: Vec<_> = (0..80)
            .map(|at| numbered(at % 40, 2 * round + at / 40))
            .collect();
        let accepted = b.publish(topic, &messages).await.unwrap();
        assert!(
            c.publish(topic, &messages)
                .await
                .unwrap()
                .iter()
                .all(|it| it.is_duplicate)
        );
        let shards: BTreeSet<_> = accepted
            .iter()
            .map(|it| ShardId::of(it.id.number))
            .collect();
        assert_eq!(shards.len() > 1, ordering == BY_GROUP);
        assert!(accepted.iter().all(|it| it.id.number < 1 << 53));

        for (key, ordering) in queues {
            let id = a.queue(key).unwrap().meta.id;
            assert_eq!(depth(c, id).await, 80);
            assert_eq!(c.peek(id, 0, 100).await.unwrap().len(), 80);
            let deliveries = empty(a, id).await;
            assert_eq!(deliveries.len(), 80);
            if ordering.is_fifo() {
                assert_delivered(&deliveries, &messages);
            }
            for delivery in deliveries {
                let at = messages
                    .iter()
                    .position(|it| *it == delivery.message)
                    .unwrap();
                let published = delivery.published.unwrap();
                assert_eq!(
                    (published.id, published.at),
                    (accepted[at].id, accepted[at].at)
                );
            }
        }
    }
    assert_eq!(b.whole_stats().await.unwrap().transfers, 0);
}

#[tokio::test(start_paused = true)]
async fn a_queue_deduplicates_what_other_shards_send_it() {
    let nodes = Nodes::three(4).await;
    let [a, b, _] = nodes.first_three();
    let (topic, whole) = (
        topic(a, "t", BY_GROUP, |_| ()).await,
        queue(a, "q", FIFO).await,
    );
    subscribe(a, topic, "q", |_| ()).await;
    let same_id = |group| Message {
        dedup_id: Some("d".into()),
        ..numbered(group, 0)
    };
    b.publish(topic, &(0..20).map(same_id).collect::<Vec<_>>())
        .await
        .unwrap();
    assert_eq!(depth(a, whole).await, 1);
}

#[tokio::test(start_paused = true)]
async fn placement_is_fixed_and_a_scope_that_it_cannot_honour_is_refused() {
    let nodes = Nodes::three(5).await;
    let [a, b, _] = nodes.first_three();
    queue(a, "whole", FIFO).await;
    queue(a, "spread", BY_GROUP).await;
    adjust_queue(b, "whole", |it| it.ordering = BY_GROUP)
        .await
        .unwrap();
    assert!(!a.queue("whole").unwrap().meta.is_spread);
    adjust_queue(b, "whole", |it| it.ordering = FIFO)
        .await
        .unwrap();
    let refused = adjust_queue(b, "spread", |it| it.ordering = FIFO).await;
    assert!(matches!(refused, Err(Error::Invalid(text)) if text.contains("spread over")));
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_one_shard_refuses_reaches_none() {
    let nodes = Nodes::three(6).await;
    let [a, b, _] = nodes.first_three();
    let id = queue(a, "q", Ordering::Unordered).await;
    adjust_queue(a, "q", |it| it.group_bytes_max = Some(100))
        .await
        .unwrap();
    let mut messages = two_rounds();
    messages[50].body = "x".repeat(101);
    assert!(matches!(
        b.send(id, &messages).await,
        Err(Error::GroupFull { .. })
    ));
    assert_eq!(depth(a, id).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_wakes_for_any_shard_and_takes_nothing_once_dropped() {
    let nodes = Nodes::three(7).await;
    let [a, b, c] = nodes.first_three();
    for (key, ordering) in [("spread", BY_GROUP), ("whole", FIFO)] {
        let id = queue(a, key, ordering).await;
        for group in 0..12 {
            let started = Instant::now();
            let send = async {
                seconds(1).await;
                b.send(id, &[numbered(group, 0)]).await.unwrap()
            };
            let (received, _) = tokio::join!(c.receive(long_poll(id)), send);
            assert_eq!(bodies(received.unwrap()), ["0"]);
            assert!(started.elapsed() < Duration::from_millis(1100));
        }
        let dropped = tokio::time::timeout(Duration::from_secs(1), c.receive(long_poll(id)));
        assert!(dropped.await.is_err());
        a.send(id, &[numbered(99, 7)]).await.unwrap();
        seconds(1).await;
        assert_eq!(
            bodies(b.receive(Receive::new(id, 10)).await.unwrap()),
            ["7"]
        );

        let (started, request) = (
            Instant::now(),
            Receive {
                wait: 3000,
                ..Receive::new(id, 1)
            },
        );
        assert!(c.receive(request).await.unwrap().is_empty());
        assert_eq!(started.elapsed().as_secs(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_id_finds_its_shard_from_any_node() {
    let nodes = Nodes::three(8).await;
    let id = queue(&nodes.engines[0], "q", BY_GROUP).await;
    nodes.engines[0].send(id, &two_rounds()).await.unwrap();
    let request = Receive {
        attempt_id: Some("once".into()),
        ..Receive::new(id, 10)
    };
    let mut receipts = Vec::new();
    for engine in nodes.engines.iter().chain(&nodes.engines) {
        let received = engine.receive(request.clone()).await.unwrap();
        receipts.push(
            received
                .iter()
                .map(|it| it.entry.receipt)
                .collect::<Vec<_>>(),
        );
    }
    assert!(!receipts[0].is_empty() && receipts.iter().all(|it| *it == receipts[0]));
}

#[tokio::test(start_paused = true)]
async fn dead_letters_cross_shards_and_move_back_at_the_given_rate() {
    let nodes = Nodes::three(9).await;
    let [a, b, c] = nodes.first_three();
    for (key, orderings) in [("x", [BY_GROUP, FIFO]), ("y", [FIFO, BY_GROUP])] {
        let dead_key = format!("{key}-dead");
        let (source, dead) = (
            queue(a, key, orderings[0]).await,
            queue(a, &dead_key, orderings[1]).await,
        );
        let rule = DeadLetter {
            queue: dead_key,
            max_receives: 1,
            moment: DeadLetterMoment::LeaseEnd,
        };
        adjust_queue(b, key, |it| it.dead_letter = Some(rule))
            .await
            .unwrap();
        let accepted = a.send(source, &two_rounds()).await.unwrap();
        while !b
            .receive(Receive::new(source, 10))
            .await
            .unwrap()
            .is_empty()
        {}
        seconds(65).await;
        let letters = c.peek(dead, 0, 100).await.unwrap();
        assert_delivered(&letters, &two_rounds());
        assert!(
            letters
                .iter()
                .all(|it| accepted.iter().any(|sent| sent.id == it.entry.id))
        );

        let request = MoveRequest {
            source: dead,
            destination: None,
            rate: Some(10),
        };
        assert_eq!(c.start_move(request.clone()).await.unwrap().total, 80);
        assert_eq!(b.start_move(request).await, Err(Error::MoveTaskRunning));
        seconds(4).await;
        assert!((35..=56).contains(&a.moves(dead).await.unwrap()[0].moved));
        seconds(6).await;
        let task = a.moves(dead).await.unwrap().remove(0);
        assert_eq!((task.status, task.moved), (MoveStatus::Completed, 80));
        assert_delivered(&empty(b, source).await, &two_rounds());
    }
}

#[tokio::test(start_paused = true)]
async fn an_operator_moves_messages_across_shards_in_their_groups_order() {
    let nodes = Nodes::three(9).await;
    let [a, b, c] = nodes.first_three();
    let (source, target) = (queue(a, "x", BY_GROUP).await, queue(a, "y", FIFO).await);
    a.send(source, &two_rounds()).await.unwrap();
    let held = b.receive(Receive::new(source, 1)).await.unwrap();
    let all = c.peek(source, 0, 100).await.unwrap();
    let positions = Vec::from_iter(all.iter().map(|it| it.entry.receipt.position));
    let mut moving = Intervention {
        change: MessageChange::Move(Some("y".into())),
        takes_in_flight: false,
    };
    let outcomes = c.intervene(source, &positions, &moving).await.unwrap();
    let skipped = all
        .iter()
        .zip(outcomes)
        .filter_map(|(it, outcome)| Some((&it.entry.group, outcome.err()?)));
    let group = &held[0].entry.group;
    assert_eq!(
        Vec::from_iter(skipped),
        [(group, Skipped::InFlight), (group, Skipped::NotFirst)]
    );
    moving.takes_in_flight = true;
    let outcomes = a.intervene(source, &positions, &moving).await.unwrap();
    assert_eq!(
        outcomes
            .iter()
            .filter(|it| **it == Err(Skipped::Gone))
            .count(),
        78
    );
    seconds(1).await;
    assert_delivered(&empty(b, target).await, &two_rounds());
}

#[tokio::test(start_paused = true)]
async fn a_purge_reaches_a_shard_that_was_down_and_messages_on_their_way() {
    let nodes = Nodes::three(10).await;
    let [a, b, _] = nodes.first_three();
    let (topic, id) = (
        topic_on(a, "t", ShardId::FIRST).await,
        queue(a, "q", BY_GROUP).await,
    );
    subscribe(a, topic, "q", |_| ()).await;
    a.publish(topic, &two_rounds()).await.unwrap();
    nodes.machines[2].kill();
    let late: Vec<_> = (0..40).map(|group| numbered(group, 2)).collect();
    let purge = async {
        seconds(1).await;
        assert!(a.all_stats().transfers > 0);
        change(b, Change::PurgeQueue(id)).await;
    };
    tokio::join!(a.publish(topic, &late), purge).0.unwrap();
    assert_eq!(depth(b, id).await, 0);
    let after: Vec<_> = (0..40).map(|group| numbered(group, 3)).collect();
    a.publish(topic, &after).await.unwrap();
    assert_delivered(&empty(b, id).await, &after);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_outlives_an_earlier_purge_during_a_hand_over() {
    let nodes = Nodes::three(16).await;
    let [a, b, _] = nodes.first_three();
    let (source, dead) = (
        queue_on(a, "q", ShardId::FIRST).await,
        queue_on(a, "dead", ShardId::FIRST).await,
    );
    let rule = DeadLetter {
        queue: "dead".into(),
        max_receives: 1,
        moment: DeadLetterMoment::LeaseEnd,
    };
    let adjust = |it: &mut Queue| (it.dead_letter, it.visibility) = (Some(rule), 1500);
    adjust_queue(a, "q", adjust).await.unwrap();
    let topic = topic_on(a, "t", ShardId::FIRST).await;
    queue(a, "spread", BY_GROUP).await;
    subscribe(a, topic, "spread", |_| ()).await;
    a.send(source, &[numbered(0, 0)]).await.unwrap();
    assert_eq!(a.receive(Receive::new(source, 1)).await.unwrap().len(), 1);

    // A publish that waits for a dead node holds the hand-over up until the message's lease has ended.
    nodes.machines[2].kill();
    let stop = async {
        sleep(Duration::from_millis(100)).await;
        a.stop().await;
    };
    let purge = async {
        sleep(Duration::from_millis(500)).await;
        change(b, Change::PurgeQueue(dead)).await;
    };
    let messages = two_rounds();
    let _ = tokio::join!(a.publish(topic, &messages), stop, purge);
    assert_eq!((depth(b, source).await, depth(b, dead).await), (0, 1));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_reaches_spread_resources_once_and_only_in_the_present_term() {
    let nodes = Nodes::three(12).await;
    let [a, b, c] = nodes.first_three();
    let (topic, id) = (
        topic(a, "t", BY_GROUP, |_| ()).await,
        queue(a, "q", BY_GROUP).await,
    );
    subscribe(a, topic, "q", |_| ()).await;
    let transaction = Transaction {
        expect: vec![("rows".into(), None)],
        marks: vec![("rows".into(), Some(80))],
        publish: vec![(topic, two_rounds()[..40].to_vec())],
        ..Transaction::default()
    };
    let leader = a.lead(ShardId::FIRST).await.unwrap();
    leader.transact(transaction.clone()).await.unwrap();
    assert_eq!(b.transact(transaction).await, Err(Error::Conflict));
    assert!(
        c.publish(topic, &two_rounds()[..40])
            .await
            .unwrap()
            .iter()
            .all(|it| it.is_duplicate)
    );

    nodes.machines[0].set_faults(Faults {
        is_cut_from_registry: true,
        ..Faults::default()
    });
    let successor = tokio::select! {
        it = b.lead(ShardId::FIRST) => it.unwrap(),
        it = c.lead(ShardId::FIRST) => it.unwrap(),
    };
    let send = Transaction {
        send: vec![(id, two_rounds()[40..].to_vec())],
        ..Transaction::default()
    };
    assert!(leader.mark("rows").await.is_err());
    nodes.machines[0].set_faults(Faults::default());
    let late = leader.edit(|edit| {
        edit.push(Change::DeleteQueue(id));
        Ok::<_, Error>(())
    });
    assert!(late.await.is_err());
    leader.stopped().await;
    assert_eq!(leader.transact(send.clone()).await, Err(Error::Stopped));
    successor.transact(send).await.unwrap();
    assert_delivered(&empty(b, id).await, &two_rounds());
}

#[tokio::test(start_paused = true)]
async fn a_node_that_missed_a_thousand_edits_catches_up_from_the_summary() {
    let nodes = Nodes::three(13).await;
    let [a, _, c] = nodes.first_three();
    let gone = queue(a, "gone", FIFO).await;
    nodes.machines[2].set_faults(Faults {
        is_cut_from_registry: true,
        ..Faults::default()
    });
    change(a, Change::DeleteQueue(gone)).await;
    for count in 0..1100 {
        change(
            a,
            Change::PutNote(Note {
                key: "n".into(),
                value: count.to_string(),
                expires: None,
            }),
        )
        .await;
    }
    assert_eq!(c.catalog(|_| ()).await, Err(Error::Unavailable));
    nodes.machines[2].set_faults(Faults::default());
    seconds(2).await;
    assert!(c.queue("gone").is_none());
    assert_eq!(
        c.catalog(|it| it.note("n").unwrap().value.clone())
            .await
            .unwrap(),
        "1099"
    );
}

#[tokio::test(start_paused = true)]
async fn a_damaged_body_stops_the_node_that_reads_it() {
    let nodes = Nodes::three(15).await;
    let [a, b, c] = nodes.first_three();
    let id = queue_on(a, "q", ShardId::FIRST).await;
    a.send(id, &[numbered(0, 0)]).await.unwrap();
    nodes.machines[0].kill();
    let (store, mut batch) = (nodes.cluster.store(ShardId::FIRST), Batch::default());
    let scanned = store.scan(Table::Bodies, &[], None, &mut |key, _| {
        batch.delete(Table::Bodies, key);
        ControlFlow::Continue(())
    });
    scanned.unwrap();
    store.commit(batch).unwrap();
    seconds(10).await;
    let _ = b.receive(Receive::new(id, 10)).await;
    seconds(2).await;
    let failure = b.failure().or(c.failure()).unwrap();
    assert!(failure.contains("has lost block"), "{failure}");
}

#[test]
fn a_single_servers_data_becomes_shard_0() {
    let runtime = |is_paused| {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(is_paused)
            .build()
            .unwrap()
    };
    let store = Arc::new(MemoryStore::default());
    let (id, handle) = runtime(false).block_on(async {
        let engine = Engine::start(store.clone(), Limits::default()).unwrap();
        let id = queue(&engine, "q", BY_GROUP).await;
        adjust_queue(&engine, "q", |it| it.retention = u64::MAX)
            .await
            .unwrap();
        let accepted = engine.send(id, &two_rounds()[..40]).await.unwrap();
        engine.stop().await;
        (id, (accepted[0].id, engine.identity().uuid(accepted[0].id)))
    });
    runtime(true).block_on(async {
        let nodes = Nodes::three_on(store, 14).await;
        let [a, b, c] = nodes.first_three();
        assert_eq!(c.identity().uuid(handle.0), handle.1);
        assert!(queue(a, "new", BY_GROUP).await > id);
        b.send(id, &two_rounds()[40..]).await.unwrap();
        assert_delivered(&empty(c, id).await, &two_rounds());
    });
}

#[tokio::test(start_paused = true)]
async fn a_full_home_shard_still_takes_what_is_only_logged() {
    let sizes = Sizes {
        index: 20_000,
        ..Sizes::default()
    };
    let nodes = Nodes::three_with(Arc::new(MemoryStore::default()), sizes, 54).await;
    let a = &nodes.engines[0];
    let archive = Some(Archive {
        keep: 86_400_000,
        since: 0,
    });
    let archived = topic(a, "t", BY_GROUP, |it| it.archive = archive).await;
    let full = queue_on(a, "q", home(a, "t")).await;
    let mut refused = Ok(Vec::new());
    for number in 0..100 {
        refused = a.send(full, &[numbered(0, number)]).await;
    }
    assert!(matches!(refused, Err(Error::Overloaded(_))));
    let accepted = a.publish(archived, &[numbered(1, 0)]).await.unwrap();
    assert_ne!(ShardId::of(accepted[0].id.number), home(a, "t"));
    assert_eq!(a.log_status(archived).await.unwrap().end, 1);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_has_lost_its_latest_catalog_updates_gives_out_new_ids() {
    let (lost, restored) = tokio::join!(Nodes::three(55), Nodes::three(55));
    let mut last = Id(0);
    for number in 0..100 {
        last = queue(&lost.engines[0], &format!("q{number}"), FIFO).await;
    }
    seconds(10).await;
    assert!(queue(&restored.engines[0], "q0", FIFO).await > last);
}

#[tokio::test(start_paused = true)]
async fn blocks_are_compacted_even_if_their_shard_has_changed_hands() {
    let nodes = Nodes::three(1).await;
    let engine = &nodes.engines[1];
    let topic = topic(engine, "t", BY_GROUP, |_| ()).await;
    let (fast, slow) = (
        queue(engine, "fast", BY_GROUP).await,
        queue(engine, "slow", BY_GROUP).await,
    );
    let filter = FilterSource::BodyPolicy(r#"{"audit": [true]}"#.into());
    subscribe(engine, topic, "fast", |_| ()).await;
    subscribe(engine, topic, "slow", |it| it.filter = Some(filter)).await;
    let mut messages = two_rounds();
    let (large, small) = messages.split_at_mut(40);
    large.iter_mut().for_each(|it| it.body = "x".repeat(900));
    small
        .iter_mut()
        .for_each(|it| it.body = r#"{"audit": true}"#.into());
    engine.publish(topic, &messages).await.unwrap();
    change(engine, Change::PurgeQueue(fast)).await;
    seconds(1).await;
    nodes.machines[0].kill();
    seconds(30).await;

    let mut stored = 0;
    for shard in ShardId::all() {
        let mut count = |_: &[u8], value: &[u8]| {
            stored += value.len();
            ControlFlow::Continue(())
        };
        nodes
            .cluster
            .store(shard)
            .scan(Table::Bodies, &[], None, &mut count)
            .unwrap();
    }
    assert!(stored < 40 * 80, "{stored}");
    assert_delivered(&empty(engine, slow).await, &messages[40..]);
}
