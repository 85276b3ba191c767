//! Topics are shared among the nodes, and an empty queue joins its topic.

use fanwise_engine::{Transaction, queue_sequence};
use fanwise_model::{DEDUP_WINDOW, DeadLetter, DeadLetterMoment};
use futures_util::future::join_all;

use super::*;
use crate::support::{FIFO, bodies, change, contents, long_poll, queue, subscribe, topic};

async fn join(engine: &Engine, topic: Id, queue: &str) {
    engine.join_topic(queue, topic).await.unwrap();
    subscribe(engine, topic, queue, |_| ()).await;
}

/// Makes topics with three queues each, which come before their topic, after it, and after their subscription.
async fn fan_outs(engine: &Engine, numbers: std::ops::Range<usize>) {
    for number in numbers {
        let keys = ["before", "after", "last"].map(|it| format!("{it}{number}"));
        queue(engine, &keys[0], FIFO).await;
        let topic = topic(engine, &format!("t{number}"), FIFO, |_| ()).await;
        queue(engine, &keys[1], FIFO).await;
        join_all(keys.iter().map(|it| join(engine, topic, it))).await;
        let last = queue(engine, &keys[2], FIFO).await;
        let accepted = engine.publish(topic, &[numbered(0, 0)]).await.unwrap();
        let shard = ShardId::of(accepted[0].id.number);
        assert_eq!(keys.map(|it| home(engine, &it)), [shard; 3]);
        // The same stored message, so the same commit.
        let copy = engine.peek(last, 0, 1).await.unwrap().remove(0);
        assert_eq!(copy.entry.number, accepted[0].id.number);
    }
}

fn topics_of_each_node(nodes: &Nodes) -> Vec<Vec<Id>> {
    let mut each = vec![Vec::new(); nodes.engines.len()];
    for topic in nodes.engines[0].lookup(|it| Vec::from_iter(it.topics.iter().cloned())) {
        each[nodes.owner_of(ShardId::home(&topic.meta))].push(topic.meta.id);
    }
    each
}

fn most_on_a_node(nodes: &Nodes) -> usize {
    let each = topics_of_each_node(nodes);
    each.iter().map(Vec::len).max().unwrap()
}

#[tokio::test(start_paused = true)]
async fn topics_are_shared_evenly_with_their_queues_also_after_some_have_gone() {
    for count in 2..=5 {
        let mut nodes = Nodes::three(70).await;
        for _ in 3..count {
            nodes.add().await;
        }
        for engine in nodes.engines.drain(count..) {
            engine.stop().await;
        }
        seconds(3).await;
        let engine = &nodes.engines[1];
        fan_outs(engine, 0..32).await;
        assert_eq!(most_on_a_node(&nodes), 32_usize.div_ceil(count));
        let gone = topics_of_each_node(&nodes).remove(0);
        for topic in &gone {
            change(engine, Change::DeleteTopic(*topic)).await;
        }
        fan_outs(engine, 32..32 + gone.len()).await;
        assert_eq!(most_on_a_node(&nodes), 32_usize.div_ceil(count));
    }
}

#[tokio::test(start_paused = true)]
async fn topics_that_were_made_on_three_nodes_are_shared_among_four() {
    let mut nodes = Nodes::three(71).await;
    for number in 0..32 {
        topic(&nodes.engines[0], &format!("t{number}"), FIFO, |_| ()).await;
    }
    nodes.add().await;
    seconds(3).await;
    assert!(most_on_a_node(&nodes) * 100 <= 32 * 35);
}

/// The topic `t` on the first node, and the queue `q` on the last.
async fn apart(seed: u64) -> (Nodes, Id, Id) {
    let nodes = Nodes::three(seed).await;
    let highest_of = |node| {
        ShardId::all()
            .filter(|it| nodes.owner_of(*it) == node)
            .max()
    };
    let engine = &nodes.engines[1];
    let topic = topic_on(engine, "t", ShardId::FIRST).await;
    let queue = queue_on(engine, "q", highest_of(2).unwrap()).await;
    (nodes, topic, queue)
}

#[tokio::test(start_paused = true)]
async fn waiting_polls_follow_a_queue_that_joins() {
    let (nodes, topic, id) = apart(72).await;
    let (engine, started) = (&nodes.engines[1], Instant::now());
    let poll = Receive {
        max: 1,
        ..long_poll(id)
    };
    let polls = join_all(nodes.engines.iter().map(|it| it.receive(poll.clone())));
    let publish = async {
        seconds(1).await;
        join(engine, topic, "q").await;
        assert_eq!(home(engine, "q"), home(engine, "t"));
        engine.publish(topic, &two_rounds()[..3]).await.unwrap();
    };
    for received in tokio::join!(polls, publish).0 {
        assert_eq!(bodies(received.unwrap()), ["0"]);
    }
    assert!(started.elapsed() < Duration::from_secs(2));
}

#[tokio::test(start_paused = true)]
async fn a_queue_stays_while_it_has_messages_or_ids_and_its_sequence_numbers_go_on_rising() {
    let (nodes, topic, id) = apart(73).await;
    let (engine, before) = (&nodes.engines[1], nodes.engines[1].queue("q").unwrap());
    let first = engine.send(id, &[numbered(0, 0)]).await.unwrap()[0];
    engine.join_topic("q", topic).await.unwrap();
    let held = empty(engine, id).await;
    engine.join_topic("q", topic).await.unwrap();
    assert_eq!(engine.queue("q").unwrap(), before);
    assert!(engine.send(id, &[numbered(0, 0)]).await.unwrap()[0].is_duplicate);

    seconds(DEDUP_WINDOW / 1000 * 11 / 10).await;
    engine.join_topic("q", topic).await.unwrap();
    let after = engine.queue("q").unwrap();
    let second = engine.send(id, &[numbered(0, 1)]).await.unwrap()[0];
    assert!(second.id.number < first.id.number);
    let sequence = queue_sequence(&after, second.id.number);
    assert!(sequence > queue_sequence(&before, first.id.number));
    assert_eq!(queue_sequence(&before, second.id.number), sequence);

    let stale = settlements(&held, Action::Delete);
    assert!(engine.settle(id, &stale).await.unwrap()[0].is_err());
    assert_eq!(contents(engine, id).await, ["1"]);
}

#[tokio::test(start_paused = true)]
async fn a_queue_that_gets_other_messages_by_itself_stays() {
    let (nodes, first, _) = apart(74).await;
    let engine = &nodes.engines[1];
    let second = topic_on(engine, "other", ShardId(1)).await;
    join(engine, first, "q").await;
    join(engine, second, "q").await;
    assert_eq!(home(engine, "q"), home(engine, "t"));

    queue_on(engine, "dead", ShardId(2)).await;
    let source = Queue {
        dead_letter: Some(DeadLetter {
            queue: "dead".into(),
            max_receives: 1,
            moment: DeadLetterMoment::LeaseEnd,
        }),
        ..Queue::clone(&engine.queue("q").unwrap())
    };
    // The rule comes while the queue is joining, and calls that off.
    let add_rule = async {
        until_joining(engine, "dead").await;
        change(engine, Change::PutQueue(source)).await;
    };
    nodes.machines[2].set_faults(fanwise_sim::memory::Faults {
        lag: 200,
        ..<_>::default()
    });
    tokio::join!(engine.join_topic("dead", first), add_rule)
        .0
        .unwrap();
    engine.join_topic("dead", first).await.unwrap();
    assert_eq!(home(engine, "dead"), ShardId(2));
}

async fn until_joining(engine: &Engine, key: &str) {
    let mut changes = engine.catalog_changes();
    while engine.queue(key).unwrap().joining.is_none() {
        changes.changed().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn sends_at_any_moment_of_a_move_arrive_once_and_in_order() {
    let (nodes, topic, _) = apart(75).await;
    let ([a, b, c], far) = (nodes.first_three(), home(&nodes.engines[0], "q"));
    let mut moves = Vec::new();
    for millis in 0..60 {
        let key = format!("q{millis}");
        let id = queue_on(a, &key, far).await;
        let send = async {
            sleep(Duration::from_millis(millis / 2)).await;
            for number in 0..3 {
                let (messages, mut transaction) =
                    (vec![numbered(0, number)], Transaction::default());
                transaction.send.push((id, messages.clone()));
                match millis % 2 {
                    0 => drop(b.send(id, &messages).await.unwrap()),
                    _ => b.transact(transaction).await.unwrap(),
                }
            }
        };
        tokio::join!(c.join_topic(&key, topic), send).0.unwrap();
        assert_eq!(bodies(empty(a, id).await), ["0", "1", "2"]);
        moves.push(c.queue(&key).unwrap().moves);
    }
    assert!(moves.contains(&0) && moves.contains(&1), "{moves:?}");
}

#[tokio::test(start_paused = true)]
async fn a_move_is_settled_though_a_node_dies_in_the_middle() {
    for victim in [0, 2] {
        let (nodes, topic, id) = apart(76).await;
        let [a, b, _] = nodes.first_three();
        let strike = async {
            until_joining(a, "q").await;
            nodes.machines[victim].kill();
            b.send(id, &[numbered(0, 0)]).await.unwrap();
        };
        let _ = tokio::join!(a.join_topic("q", topic), strike);
        seconds(15).await;
        assert_eq!(b.queue("q").unwrap().joining, None);
        b.send(id, &[numbered(0, 1)]).await.unwrap();
        assert_eq!(bodies(empty(b, id).await), ["0", "1"]);
    }
}
