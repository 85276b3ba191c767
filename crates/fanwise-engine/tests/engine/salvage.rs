//! A store that has lost or garbled any of its records: repair makes it serve, and nothing panics.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use fanwise_engine::{Engine, Limits, repair};
use fanwise_model::{
    Accept, Action, Archive, Change, Error, Message, MoveRequest, Ordering, Reader, Receive,
    Settlement,
};
use fanwise_store::{Batch, MemoryStore, Store, Table};

use crate::support::*;

type Record = (Table, Vec<u8>, Vec<u8>);

fn records(store: &dyn Store) -> Vec<Record> {
    let mut all = Vec::new();
    let mut add = |table, key: &[u8], value: &[u8]| {
        all.push((table, key.to_vec(), value.to_vec()));
        ControlFlow::Continue(())
    };
    store.snapshot(&mut add).unwrap();
    all
}

fn store_of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Arc<MemoryStore> {
    let (store, mut batch) = (Arc::new(MemoryStore::default()), Batch::default());
    records
        .into_iter()
        .for_each(|(table, key, value)| batch.put(*table, key, value.clone().into()));
    store.commit(batch).unwrap();
    store
}

/// Six messages, each from a commit of its own, in the queues `a` and `b` and in a log.
async fn sample() -> Vec<Record> {
    let store = Arc::new(MemoryStore::default());
    let engine = Engine::start(store.clone(), Limits::default()).unwrap();
    let archive = Some(Archive {
        keep: 86_400_000,
        since: 0,
    });
    let topic = topic(&engine, "t", FIFO, |it| it.archive = archive).await;
    let (a, b) = (
        queue(&engine, "a", FIFO).await,
        queue(&engine, "b", Ordering::Unordered).await,
    );
    subscribe(&engine, topic, "a", |_| ()).await;
    subscribe(&engine, topic, "b", |_| ()).await;
    change(
        &engine,
        Change::PutReader(Reader::new("r".into(), topic, 0)),
    )
    .await;
    for number in 0..6 {
        let message = Message {
            dedup_id: Some(number.to_string()),
            ..message(number)
        };
        engine.publish(topic, &[message]).await.unwrap();
    }
    let attempt = Receive {
        visibility: Some(0),
        attempt_id: Some("x".into()),
        ..Receive::new(a, 2)
    };
    engine.receive(attempt).await.unwrap();
    engine
        .start_move(MoveRequest {
            source: b,
            destination: Some("b".into()),
            rate: Some(1),
        })
        .await
        .unwrap();
    engine.stop().await;
    records(&*store)
}

/// Publishes once more, reads every log, and empties every queue. Gives what the queue `a` held.
async fn exercise(engine: &Engine) -> Result<Vec<String>, Error> {
    if let Some(topic) = engine.topic("t") {
        engine.publish(topic.meta.id, &[message("new")]).await?;
    }
    for (topic, log) in engine.all_stats().logs {
        let read = engine
            .read_log(topic, log.first..log.end, usize::MAX)
            .await?;
        if read.len() as u64 != log.end.saturating_sub(log.first) {
            return Err(Error::Invalid("the log has a hole".into()));
        }
    }
    let mut held = Vec::new();
    for queue in engine.lookup(|catalog| catalog.queues.iter().cloned().collect::<Vec<_>>()) {
        let deliveries = engine.receive(Receive::new(queue.meta.id, 100)).await?;
        let delete = |it: &fanwise_engine::Delivery| Settlement {
            receipt: it.entry.receipt,
            accept: Accept::Latest,
            action: Action::Delete,
        };
        engine
            .settle(
                queue.meta.id,
                &deliveries.iter().map(delete).collect::<Vec<_>>(),
            )
            .await?;
        if queue.meta.key == "a" {
            held = bodies(deliveries);
        }
    }
    Ok(held)
}

async fn repair_and_exercise(store: Arc<MemoryStore>) -> (Vec<String>, Vec<String>) {
    let losses = repair(&*store).unwrap();
    let engine = Engine::start(store, Limits::default()).unwrap();
    let held = exercise(&engine)
        .await
        .unwrap_or_else(|error| panic!("{error}: {:?}", engine.failure()));
    engine.stop().await;
    (held, losses)
}

#[tokio::test]
async fn a_whole_store_loses_nothing_by_repair() {
    let (held, losses) = repair_and_exercise(store_of(&sample().await)).await;
    assert_eq!(held, ["0", "1", "2", "3", "4", "5", "new"]);
    assert_eq!(losses, [""; 0]);
}

#[tokio::test]
async fn whichever_record_is_lost_the_rest_is_served_and_a_missing_message_is_reported() {
    let (all, mut reports) = (sample().await, BTreeSet::new());
    for lost in &all {
        let (mut held, losses) =
            repair_and_exercise(store_of(all.iter().filter(|it| *it != lost))).await;
        held.retain(|body| body != "new");
        let what = fanwise_engine::describe_record(&lost.1);
        let is_reported = !losses.is_empty() || what.starts_with("the sends");
        assert!(
            held.is_sorted() && (held.len() == 6 || is_reported),
            "{what}: {held:?}"
        );
        assert!(
            held.len() >= 5 || what.starts_with("the settings of queue"),
            "{what}: {held:?}"
        );
        reports.extend(losses);
    }
    assert!(
        reports.contains(r#"queue a has lost 1 messages, of the groups ["g"]"#),
        "{reports:#?}"
    );
    assert!(
        reports.contains(
            "the log of topic t has lost its first 3 messages, up to the last damaged one"
        )
    );
    assert!(
        reports.contains(
            "6 messages are dropped because their queue is lost, or was purged or deleted"
        )
    );
}

#[tokio::test]
async fn any_set_of_records_can_be_repaired() {
    let (all, mut rng) = (sample().await, fastrand::Rng::with_seed(1));
    for _ in 0..100 {
        let (held, _) = repair_and_exercise(store_of(all.iter().filter(|_| rng.u8(..5) > 0))).await;
        assert!(held.is_sorted());
    }
}

/// Checksums stop such records in real life. This tries the decoders behind them.
#[tokio::test]
async fn a_garbled_record_is_refused_or_read_without_a_panic() {
    let (all, mut rng, mut refused) = (sample().await, fastrand::Rng::with_seed(2), 0);
    for _ in 0..1500 {
        let mut records = all.clone();
        let (_, _, value) = &mut records[rng.usize(..all.len())];
        let at = rng.usize(..value.len());
        match rng.u8(..4) {
            0 => value.truncate(at),
            1 => value.insert(at, rng.u8(..)),
            2 => value[at] = rng.u8(..),
            _ => value[at] ^= 1 << rng.u8(..8),
        }
        refused += usize::from(is_refused(&records).await);
    }
    assert!((300..1400).contains(&refused), "{refused}");
}

#[tokio::test]
async fn a_stored_number_at_the_end_of_its_range_overflows_nothing() {
    const LARGEST: [u8; 10] = [255, 255, 255, 255, 255, 255, 255, 255, 255, 1];
    let (all, mut refused) = (sample().await, 0);
    let is_packed = |(table, _, value): &Record| *table == Table::Index && value[0] != b'{';
    for record in (0..all.len()).filter(|it| is_packed(&all[*it])) {
        let value = &all[record].2;
        for at in 0..value.len() {
            let length = value[at..].iter().take_while(|it| **it >= 0x80).count() + 1;
            let rest = value.get(at + length..).unwrap_or_default();
            // As a distance, 1 stands for -1.
            for number in [&LARGEST[..], &[1]] {
                let mut records = all.clone();
                records[record].2 = [&value[..at], number, rest].concat();
                refused += usize::from(is_refused(&records).await);
            }
        }
    }
    assert!(refused > 100, "{refused}");
}

async fn is_refused(records: &[Record]) -> bool {
    let Ok(engine) = Engine::start(store_of(records), Limits::default()) else {
        return true;
    };
    let outcome = exercise(&engine).await;
    engine.stop().await;
    assert_ne!(engine.failure().as_deref(), Some("the committer ended"));
    outcome.is_err()
}
