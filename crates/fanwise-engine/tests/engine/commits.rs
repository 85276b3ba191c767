//! When replies leave, and what happens when storage fails.

use std::ops::ControlFlow;
use std::sync::Arc;

use fanwise_engine::{Committer, Engine, Limits, Parts, SystemClock, Transaction};
use fanwise_model::{Change, Error, Id, Note, Receive};
use fanwise_store::{Batch, MemoryStore, Store, Table};
use tokio::task::yield_now;

use crate::support::*;

/// An engine with one queue, whose commits happen only when the test makes them.
async fn by_hand() -> (Engine, Committer, Id) {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
    let first = Engine::start(store.clone(), Limits::default()).unwrap();
    let queue = queue(&first, "q", FIFO).await;
    first.stop().await;
    let clock = Arc::new(SystemClock);
    let parts = Parts {
        store,
        clock,
        limits: Limits::default(),
        secret: [0; 32],
        reads_inline: true,
    };
    let (engine, committer) = Engine::open(parts).unwrap();
    (engine, committer, queue)
}

#[tokio::test]
async fn no_reply_leaves_before_the_commit_that_it_saw() {
    let (engine, mut committer, queue) = by_hand().await;
    let [a, b, c] = [(); 3].map(|()| engine.clone());
    let poll = tokio::spawn(async move { a.receive(long_poll(queue)).await });
    yield_now().await;
    let send = tokio::spawn(async move { b.send(queue, &[message("m")]).await });
    yield_now().await;
    let sealed = committer.seal();
    let stats = tokio::spawn(async move { c.queue_stats(queue).await });
    yield_now().await;
    assert!(!poll.is_finished() && !send.is_finished() && !stats.is_finished());

    committer.store(sealed);
    assert_eq!(
        bodies(poll.await.unwrap().unwrap()),
        ["m"],
        "one commit both sends and delivers"
    );
    assert!(send.await.unwrap().is_ok());
    assert_eq!(stats.await.unwrap().unwrap().depth.in_flight, 1);
}

#[tokio::test]
async fn nothing_is_acknowledged_once_the_committer_is_gone() {
    let (engine, committer, queue) = by_hand().await;
    let sender = engine.clone();
    let send = tokio::spawn(async move { sender.send(queue, &[message("m")]).await });
    yield_now().await;
    drop(committer);
    assert_eq!(send.await.unwrap(), Err(Error::Stopped));
    assert_eq!(engine.queue_stats(queue).await, Err(Error::Stopped));
    assert!(engine.failure().is_some());
}

#[tokio::test]
async fn a_long_poll_whose_client_has_gone_takes_nothing() {
    let engine = Engine::in_memory();
    let queue = queue(&engine, "q", FIFO).await;
    let poller = engine.clone();
    let poll = tokio::spawn(async move { poller.receive(long_poll(queue)).await });
    eventually(|| engine.all_stats().long_polls == 1).await;
    poll.abort();
    assert!(poll.await.is_err());
    assert_eq!(engine.all_stats().long_polls, 0);
    engine.send(queue, &[message("m")]).await.unwrap();
    assert_eq!(
        engine.receive(Receive::new(queue, 1)).await.unwrap()[0]
            .entry
            .receipt
            .receives,
        1
    );
}

#[tokio::test]
async fn a_long_poll_wakes_when_a_lease_ends_and_when_its_queue_goes() {
    let engine = Engine::in_memory();
    let queue = queue(&engine, "q", FIFO).await;
    engine.send(queue, &[message("m")]).await.unwrap();
    engine
        .receive(Receive {
            visibility: Some(50),
            ..Receive::new(queue, 1)
        })
        .await
        .unwrap();
    assert_eq!(
        bodies(engine.receive(long_poll(queue)).await.unwrap()),
        ["m"]
    );
    let (polled, ()) = tokio::join!(
        engine.receive(long_poll(queue)),
        change(&engine, Change::DeleteQueue(queue))
    );
    assert_eq!(polled.unwrap_err(), Error::NoSuchQueue);
}

#[tokio::test]
async fn a_lost_block_stops_the_engine_rather_than_being_skipped() {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::default());
    let engine = Engine::start(store.clone(), Limits::default()).unwrap();
    let queue = queue(&engine, "q", FIFO).await;
    engine.send(queue, &[message("m")]).await.unwrap();
    engine.stop().await;
    let mut loss = Batch::default();
    let mut lose = |key: &[u8], _: &[u8]| {
        loss.delete(Table::Bodies, key);
        ControlFlow::Continue(())
    };
    store.scan(Table::Bodies, &[], None, &mut lose).unwrap();
    store.commit(loss).unwrap();

    let engine = Engine::start(store, Limits::default()).unwrap();
    assert_eq!(
        engine.receive(Receive::new(queue, 1)).await.unwrap_err(),
        Error::Stopped
    );
    assert!(engine.failure().unwrap().contains("lost block"));
}

#[tokio::test]
async fn a_name_too_long_for_a_key_is_refused_and_stops_nothing() {
    let engine = Engine::in_memory();
    let (queue, long) = (queue(&engine, "q", FIFO).await, "x".repeat(5000));
    engine.send(queue, &[message("m")]).await.unwrap();
    let note = Note {
        key: long.clone(),
        value: String::new(),
        expires: None,
    };
    let edit = engine.edit(|edit| {
        edit.push(Change::PutNote(note));
        Ok::<_, Error>(())
    });
    let attempt = Receive {
        attempt_id: Some(long.clone()),
        ..Receive::new(queue, 1)
    };
    let mark = Transaction {
        marks: vec![(long.clone(), Some(1))],
        ..Transaction::default()
    };
    let blob = Transaction {
        blobs: vec![(long, None)],
        ..Transaction::default()
    };
    for outcome in [
        edit.await,
        engine.receive(attempt).await.map(drop),
        engine.transact(mark).await,
        engine.transact(blob).await,
    ] {
        assert!(matches!(outcome, Err(Error::Invalid(_))), "{outcome:?}");
    }
    assert_eq!(contents(&engine, queue).await, ["m"]);
}

#[tokio::test]
async fn a_store_in_memory_refuses_sends_at_its_capacity() {
    let engine = Engine::start(
        Arc::new(MemoryStore::with_capacity(100_000)),
        Limits::default(),
    )
    .unwrap();
    let (queue, large) = (
        queue(&engine, "q", FIFO).await,
        [message("m".repeat(100_000))],
    );
    engine.send(queue, &large).await.unwrap();
    assert!(matches!(
        engine.send(queue, &large).await,
        Err(Error::Overloaded(_))
    ));
    change(&engine, Change::PurgeQueue(queue)).await;
    assert!(engine.send(queue, &large).await.is_ok());
}
