//! Logs, replay and transactions.

use std::sync::Arc;

use fanwise_engine::{Engine, Limits, Parts, SystemClock, Transaction};
use fanwise_model::{
    Archive, Attribute, AttributeValue, Change, Error, Id, Reader, Replay, ReplayStatus,
};
use fanwise_store::MemoryStore;

use crate::support::*;

const ARCHIVE: Option<Archive> = Some(Archive {
    keep: 86_400_000,
    since: 0,
});

fn replay_status(engine: &Engine, subscription: Id) -> ReplayStatus {
    engine.lookup(|catalog| {
        catalog
            .subscriptions
            .by_id(subscription)
            .unwrap()
            .replay
            .unwrap()
            .status
    })
}

async fn topic_with_reader(engine: &Engine) -> Id {
    let topic = topic(engine, "t", FIFO, |_| ()).await;
    change(
        engine,
        Change::PutReader(Reader::new("job".into(), topic, 0)),
    )
    .await;
    topic
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_joins_a_busy_topic_without_a_gap_or_a_repeat() {
    let engine = Engine::in_memory();
    let topic = topic(&engine, "t", FIFO, |it| it.archive = ARCHIVE).await;
    let queue = queue(&engine, "q", FIFO).await;
    engine
        .publish(topic, &(0..5000).map(message).collect::<Vec<_>>())
        .await
        .unwrap();
    let replay = Replay {
        from: 0,
        until: None,
        status: ReplayStatus::Pending,
    };
    let subscription = subscribe(&engine, topic, "q", |it| it.replay = Some(replay)).await;
    let (mut count, mut live) = (5000, 0);
    while live < 10 {
        live += usize::from(replay_status(&engine, subscription) == ReplayStatus::Completed);
        engine.publish(topic, &[message(count)]).await.unwrap();
        count += 1;
    }
    assert_eq!(
        contents(&engine, queue).await,
        (0..count).map(|it| it.to_string()).collect::<Vec<_>>()
    );
}

#[tokio::test]
async fn a_replay_with_an_end_keeps_the_original_identity_and_stays_paused() {
    let engine = Engine::in_memory();
    let topic = topic(&engine, "t", FIFO, |it| it.archive = ARCHIVE).await;
    let queue = queue(&engine, "q", FIFO).await;
    let mut accepted = Vec::new();
    for number in 0..3 {
        accepted.extend(engine.publish(topic, &[message(number)]).await.unwrap());
        eventually(|| engine.now() > accepted[number].at).await;
    }
    let replay = Replay {
        from: accepted[1].at,
        until: Some(accepted[1].at),
        status: ReplayStatus::Pending,
    };
    let subscription = subscribe(&engine, topic, "q", |it| it.replay = Some(replay)).await;
    eventually(|| replay_status(&engine, subscription) == ReplayStatus::Completed).await;
    engine.publish(topic, &[message("live")]).await.unwrap();

    let found = engine.peek(queue, 0, 10).await.unwrap();
    let published = found[0].published.clone().unwrap();
    assert_eq!(
        (published.id, published.at, published.replayed),
        (accepted[1].id, accepted[1].at, true)
    );
    assert_eq!(bodies(found), ["1"]);
}

#[tokio::test]
async fn a_replay_counts_an_undeliverable_message_and_goes_on() {
    let engine = Engine::in_memory();
    let topic = topic(&engine, "t", FIFO, |it| it.archive = ARCHIVE).await;
    let queue = queue(&engine, "q", FIFO).await;
    let mut messages = [1, 2, 3].map(message);
    messages[1].attributes.push(Attribute {
        name: "one too many".into(),
        data_type: "String".into(),
        value: AttributeValue::Text("x".into()),
    });
    engine.publish(topic, &messages).await.unwrap();
    let replay = Replay {
        from: 0,
        until: None,
        status: ReplayStatus::Pending,
    };
    let subscription = subscribe(&engine, topic, "q", |it| {
        (it.replay, it.attributes_max) = (Some(replay), Some(0));
    })
    .await;
    eventually(|| replay_status(&engine, subscription) == ReplayStatus::Completed).await;
    assert_eq!(contents(&engine, queue).await, ["1", "3"]);
    assert_eq!(engine.all_stats().topics[&topic].undeliverable, 1);
}

#[tokio::test]
async fn a_log_is_kept_for_its_reader_and_trimmed_behind_it() {
    let engine = Engine::in_memory();
    let topic = topic_with_reader(&engine).await;
    for number in 0..3 {
        engine.publish(topic, &[message(number)]).await.unwrap();
    }
    let marks = vec![("job".to_owned(), Some(2))];
    engine
        .transact(Transaction {
            marks,
            ..Transaction::default()
        })
        .await
        .unwrap();
    eventually(|| engine.all_stats().logs[&topic].first == 2).await;
    assert_eq!(
        engine.read_log(topic, 2..9, 1000).await.unwrap()[0]
            .message
            .body,
        "2"
    );
    let trimmed = engine.read_log(topic, 1..9, 1000).await.unwrap_err();
    assert_eq!(
        trimmed,
        Error::LogTrimmed {
            offset: 1,
            first: 2
        }
    );
    change(&engine, Change::DeleteReader("job".into())).await;
    eventually(|| engine.all_stats().logs.is_empty()).await;
}

#[tokio::test]
async fn past_its_cap_a_log_is_cut_and_the_reader_is_told() {
    let limits = Limits {
        log_bytes: 1500,
        ..Limits::default()
    };
    let engine = Engine::start(Arc::new(MemoryStore::default()), limits).unwrap();
    let topic = topic_with_reader(&engine).await;
    for _ in 0..3 {
        engine
            .publish(topic, &[message("x".repeat(1000))])
            .await
            .unwrap();
    }
    eventually(|| engine.all_stats().logs[&topic].first == 2).await;
    // Unlike the statistics, this waits for the commit.
    assert_eq!(engine.log_status(topic).await.unwrap().first, 2);
    assert!(matches!(
        engine.read_log(topic, 0..3, 1000).await,
        Err(Error::LogTrimmed { .. })
    ));
}

#[tokio::test]
async fn a_transaction_that_is_tried_twice_lands_once() {
    let engine = Engine::in_memory();
    let queue = queue(&engine, "q", FIFO).await;
    let transaction = Transaction {
        expect: vec![("rows".into(), None)],
        marks: vec![("rows".into(), Some(1))],
        blobs: vec![("state".into(), Some("saved".into()))],
        send: vec![(queue, vec![message("row")])],
        ..Transaction::default()
    };
    assert_eq!(engine.transact(transaction.clone()).await, Ok(()));
    assert_eq!(engine.transact(transaction).await, Err(Error::Conflict));
    assert_eq!(contents(&engine, queue).await, ["row"]);
    assert_eq!(engine.blob("state").await.unwrap().unwrap(), "saved");
}

#[tokio::test]
async fn a_replay_that_was_stored_without_a_reader_goes_on_from_its_status() {
    let store = Arc::new(MemoryStore::default());
    let engine = Engine::start(store.clone(), Limits::default()).unwrap();
    let topic = topic(&engine, "t", FIFO, |it| it.archive = ARCHIVE).await;
    let queue = queue(&engine, "q", FIFO).await;
    engine
        .publish(topic, &[0, 1, 2, 3].map(message))
        .await
        .unwrap();
    engine.stop().await;

    // With no background work, so that the replay is stored as release 0.1.0 left it.
    let (engine, mut committer) = Engine::open(Parts {
        store: store.clone(),
        clock: Arc::new(SystemClock),
        limits: Limits::default(),
        secret: [0; 32],
        reads_inline: true,
    })
    .unwrap();
    let replay = Replay {
        from: 0,
        until: None,
        status: ReplayStatus::Running { next_offset: 2 },
    };
    let (subscription, ()) = tokio::join!(biased; subscribe(&engine, topic, "q", |it| it.replay = Some(replay)), async {
        let sealed = committer.seal();
        committer.store(sealed);
    });
    drop(committer);

    let engine = Engine::start(store, Limits::default()).unwrap();
    eventually(|| replay_status(&engine, subscription) == ReplayStatus::Completed).await;
    assert_eq!(contents(&engine, queue).await, ["2", "3"]);
}

#[tokio::test]
async fn a_reader_that_waits_is_woken_only_by_its_own_log() {
    let engine = Engine::in_memory();
    let (topic, queue) = (
        topic_with_reader(&engine).await,
        queue(&engine, "q", FIFO).await,
    );
    let (ends, mut wakings) = ([(topic, 0)], 0);
    let waiting = engine.clone();
    let reader = tokio::spawn(async move {
        let mut grown = std::pin::pin!(waiting.log_grown(&ends));
        let counted = std::future::poll_fn(|context| {
            wakings += 1;
            grown.as_mut().poll(context)
        });
        counted.await.unwrap();
        wakings
    });
    for n in 0..20 {
        engine.send(queue, &[message(n)]).await.unwrap();
    }
    assert!(!reader.is_finished());
    engine.publish(topic, &[message(0)]).await.unwrap();
    assert!(reader.await.unwrap() <= 3);
}
