//! Shares of memory and storage, and quotas: what fills up is refused, and its neighbours go on.

use std::sync::Arc;

use fanwise_engine::account::{Account, KeyQuota, Quota, Quotas, Reason, Sizes};
use fanwise_engine::{Engine, Limits, Transaction};
use fanwise_model::{
    Accept, Action, Archive, Change, Error, FilterSource, Id, Message, MoveRequest, Ordering,
    Purpose, Receive, Settlement,
};
use fanwise_store::MemoryStore;

use crate::support::{
    FIFO, change, contents, eventually, long_poll, message, queue, subscribe, topic,
};

fn start(store: Arc<MemoryStore>, adjust: impl FnOnce(&mut Sizes)) -> Engine {
    let mut sizes = Sizes::default();
    adjust(&mut sizes);
    let limits = Limits {
        account: Account::new(sizes),
        ..Limits::default()
    };
    Engine::start(store, limits).unwrap()
}

fn with_index(bytes: u64) -> Engine {
    start(Arc::default(), |it| it.index = bytes)
}

/// How many calls were accepted before the first refusal, and its message.
async fn until_refused<T>(mut call: impl AsyncFnMut(usize) -> Result<T, Error>) -> (usize, String) {
    for count in 0..100_000 {
        match call(count).await {
            Ok(_) => {}
            Err(Error::Overloaded(message)) => return (count, message.into()),
            Err(other) => panic!("{other}"),
        }
    }
    panic!("nothing was refused")
}

fn refusals(engine: &Engine, reason: Reason) -> u64 {
    let all = engine.account().refusals();
    all.iter().find(|it| it.reason == reason).unwrap().count
}

fn set_quota(engine: &Engine, key: &str, messages: Option<u64>, bytes: Option<u64>) {
    let resources = [(key.into(), Quota { messages, bytes })].into();
    engine.account().set_quotas(Quotas {
        resources,
        ..Quotas::default()
    });
}

#[tokio::test]
async fn a_full_queue_is_refused_by_name_with_every_publish_that_would_reach_it() {
    let engine = with_index(100_000);
    let (stuck, other) = (
        queue(&engine, "stuck", FIFO).await,
        queue(&engine, "other", FIFO).await,
    );
    let topic = topic(&engine, "t", FIFO, |_| {}).await;
    for name in ["stuck", "other"] {
        subscribe(&engine, topic, name, |_| {}).await;
    }
    let refused = until_refused(async |_| engine.send(stuck, &[message("m")]).await).await;
    let reason = "the queue stuck has used its share of the server's memory for queued messages and deduplication ids";
    assert_eq!(refused, (272, reason.into()));
    assert_eq!(
        engine.publish(topic, &[message("m")]).await,
        Err(Error::Overloaded(reason.into()))
    );
    engine.send(other, &[message("own")]).await.unwrap();
    assert_eq!(contents(&engine, other).await, ["own"]);
    assert_eq!(refusals(&engine, Reason::IndexMemory), 2);
    change(&engine, Change::PurgeQueue(stuck)).await;
    engine.publish(topic, &[message("m")]).await.unwrap();
}

#[tokio::test]
async fn a_topic_with_many_stuck_queues_leaves_as_much_room_as_one_queue() {
    let engine = with_index(1_000_000);
    let topic = topic(&engine, "t", FIFO, |_| {}).await;
    for name in (0..100).map(|it| format!("q{it}")) {
        queue(&engine, &name, FIFO).await;
        subscribe(&engine, topic, &name, |_| {}).await;
    }
    until_refused(async |_| engine.publish(topic, &[message("m")]).await).await;
    assert!((600_000..710_000).contains(&engine.account().index.used()));
}

#[tokio::test]
async fn receives_dead_letters_and_moves_need_no_more_memory_and_ignore_quotas() {
    let engine = with_index(100_000);
    let (work, dead) = (
        queue(&engine, "work", FIFO).await,
        queue(&engine, "dead", FIFO).await,
    );
    let (count, _) = until_refused(async |_| engine.send(work, &[message("m")]).await).await;
    let admitted = engine.account().index.used();
    set_quota(&engine, "dead", Some(1), None);
    let deliveries = engine.receive(Receive::new(work, count)).await.unwrap();
    assert_eq!(engine.account().index.used(), admitted);
    let give_up = deliveries.iter().map(|it| Settlement {
        receipt: it.entry.receipt,
        accept: Accept::Latest,
        action: Action::Abandon {
            dead_letter: Some("dead".into()),
        },
    });
    engine
        .settle(work, &give_up.collect::<Vec<_>>())
        .await
        .unwrap();
    assert_eq!(contents(&engine, dead).await.len(), count);
    set_quota(&engine, "work", Some(1), None);
    let request = MoveRequest {
        source: dead,
        destination: Some("work".into()),
        rate: None,
    };
    engine.start_move(request).await.unwrap();
    eventually(|| engine.all_stats().queues[&work].depth.total() == count as u64).await;
    assert_eq!(engine.account().index.used(), admitted);
}

#[tokio::test]
async fn a_deleted_topic_frees_its_ids_for_good_and_leaves_those_of_others() {
    let store = Arc::new(MemoryStore::default());
    let engine = start(store.clone(), |it| it.index = 400_000);
    let (noisy, quiet) = (
        topic(&engine, "noisy", FIFO, |_| {}).await,
        topic(&engine, "quiet", FIFO, |_| {}).await,
    );
    let with_id = |id: usize| Message {
        dedup_id: Some(id.to_string()),
        ..message("m")
    };
    let (rounds, reason) = until_refused(async |round| {
        engine.publish(quiet, &[with_id(round)]).await.unwrap();
        let batch: Vec<_> = (100 * round..100 * (round + 1)).map(with_id).collect();
        engine.publish(noisy, &batch).await
    })
    .await;
    assert!(
        rounds > 60 && reason.starts_with("the topic noisy"),
        "{rounds} {reason}"
    );
    change(&engine, Change::DeleteTopic(noisy)).await;
    let check = async |engine: &Engine| {
        eventually(|| engine.account().index.used() == 44 * (rounds as u64 + 1) + 84).await;
        let again: Vec<_> = (0..=rounds).map(with_id).collect();
        assert!(
            engine
                .publish(quiet, &again)
                .await
                .unwrap()
                .iter()
                .all(|it| it.is_duplicate)
        );
    };
    check(&engine).await;
    engine.stop().await;
    check(&start(store, |_| {})).await;
}

#[tokio::test]
async fn a_queue_or_an_archive_that_fills_the_store_leaves_room_for_others() {
    let engine = start(MemoryStore::with_capacity(1_000_000).into(), |_| {});
    let (stuck, other) = (
        queue(&engine, "stuck", FIFO).await,
        queue(&engine, "other", FIFO).await,
    );
    let archive = Some(Archive {
        keep: 86_400_000,
        since: 0,
    });
    let archived = topic(&engine, "archived", FIFO, |it| it.archive = archive).await;
    let large = [message("m".repeat(10_000))];
    let (count, reason) = until_refused(async |_| engine.send(stuck, &large).await).await;
    assert!((65..=71).contains(&count), "{count}");
    assert_eq!(
        reason,
        "the queue stuck has used its share of the server's storage"
    );
    let (count, reason) = until_refused(async |_| engine.publish(archived, &large).await).await;
    assert!((10..=17).contains(&count), "{count}");
    assert_eq!(
        reason,
        "the topic archived has used its share of the server's storage"
    );
    engine.send(other, &large).await.unwrap();
}

#[tokio::test]
async fn a_quota_refuses_only_what_would_reach_its_queue_and_can_be_replaced() {
    let engine = Engine::in_memory();
    let (capped, free) = (
        queue(&engine, "capped", FIFO).await,
        queue(&engine, "free", FIFO).await,
    );
    let topic = topic(&engine, "t", FIFO, |_| {}).await;
    let filter = Some(FilterSource::BodyPolicy(r#"{"k":[1]}"#.into()));
    subscribe(&engine, topic, "capped", |it| it.filter = filter).await;
    subscribe(&engine, topic, "free", |_| {}).await;
    subscribe(&engine, topic, "missing", |it| {
        it.dead_letter = Some("free".into())
    })
    .await;
    set_quota(&engine, "capped", Some(3), None);
    let matching = [message(r#"{"k":1}"#)];
    let refused = until_refused(async |_| engine.publish(topic, &matching).await).await;
    assert_eq!(
        refused,
        (
            3,
            "the queue capped would exceed its quota of 3 messages".into()
        )
    );
    engine.publish(topic, &[message("{}")]).await.unwrap();
    assert_eq!(contents(&engine, free).await.len(), 2 * 4);
    let letter = |ignores_quotas| Transaction {
        send: vec![(capped, vec![message("")])],
        ignores_quotas,
        ..Transaction::default()
    };
    assert!(engine.transact(letter(false)).await.is_err());
    engine.transact(letter(true)).await.unwrap();
    set_quota(&engine, "capped", None, Some(35));
    let refused = until_refused(async |_| engine.send(capped, &matching).await).await;
    assert_eq!(
        refused,
        (
            2,
            "the queue capped would exceed its quota of 35 bytes".into()
        )
    );
    set_quota(&engine, "t", Some(10), None);
    let refused = until_refused(async |_| engine.publish(topic, &[message("{}")]).await).await;
    assert_eq!(
        refused,
        (
            1,
            "the queue free would exceed its quota of 10 messages".into()
        )
    );
}

#[tokio::test]
async fn a_keys_bytes_are_those_of_the_queues_that_it_reaches_also_after_a_restart() {
    let store = Arc::new(MemoryStore::default());
    let boot = || {
        let engine = start(store.clone(), |_| {});
        let keys = [(
            "shop".into(),
            KeyQuota {
                bytes: Some(100),
                ..KeyQuota::default()
            },
        )]
        .into();
        engine.account().set_quotas(Quotas {
            keys,
            ..Quotas::default()
        });
        engine
    };
    let engine = boot();
    let (first, second) = (
        queue(&engine, "first", FIFO).await,
        queue(&engine, "second", FIFO).await,
    );
    let topic = topic(&engine, "t", FIFO, |_| {}).await;
    subscribe(&engine, topic, "first", |_| {}).await;
    engine
        .send(second, &[message("m".repeat(50))])
        .await
        .unwrap();
    let (count, _) = until_refused(async |_| {
        engine.admit_key(Some("shop"), topic).await?;
        engine.publish(topic, &[message("m".repeat(10))]).await
    })
    .await;
    assert_eq!(count, 10);
    engine.stop().await;
    let engine = boot();
    assert!(engine.admit_key(Some("shop"), second).await.is_err());
    engine.admit_key(Some("other"), second).await.unwrap();
    change(&engine, Change::DeleteQueue(first)).await;
    engine.admit_key(Some("shop"), second).await.unwrap();
}

async fn filled(engine: &Engine, name: &str, count: usize, bytes: usize) -> Id {
    let id = queue(engine, name, Ordering::Unordered).await;
    engine
        .send(id, &vec![message("m".repeat(bytes)); count])
        .await
        .unwrap();
    id
}

#[tokio::test]
async fn a_large_receive_waits_for_memory_with_nothing_hidden_while_small_ones_go_on() {
    let engine = start(Arc::default(), |it| it.answers = 1_000_000);
    let (large, small) = (
        filled(&engine, "large", 10, 100_000).await,
        filled(&engine, "small", 10, 100).await,
    );
    let first = engine.receive(Receive::new(large, 1000)).await.unwrap();
    assert_eq!(first.len(), 2);
    let (second, ()) = tokio::join!(biased; engine.receive(long_poll(large)), async {
        assert_eq!(engine.receive(Receive::new(small, 10)).await.unwrap().len(), 10);
        assert_eq!(engine.queue_stats(large).await.unwrap().depth.in_flight, 2);
        drop(first);
    });
    assert_eq!(second.unwrap().len(), 2);
    assert_eq!(engine.account().answers.used(), 0);
}

#[tokio::test]
async fn a_slow_subscriber_leaves_room_for_another_to_be_posted_to() {
    let engine = start(Arc::default(), |it| it.open_posts = 20);
    let (slow, fast) = (
        filled(&engine, "slow", 100, 1).await,
        filled(&engine, "fast", 1, 1).await,
    );
    let pushed = |queue| {
        engine.receive(Receive {
            purpose: Purpose::Push,
            ..Receive::new(queue, 16)
        })
    };
    let mut open = Vec::new();
    until_refused(async |_| pushed(slow).await.map(|it| open.extend(it))).await;
    assert_eq!(open.len(), 14);
    assert_eq!(pushed(fast).await.unwrap().len(), 1);
    open.pop();
    assert_eq!(pushed(slow).await.unwrap().len(), 1);
    assert_eq!(refusals(&engine, Reason::PostMemory), 1);
}
