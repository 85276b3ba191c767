//! The space of finished messages comes back while their neighbours in a block still wait.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fanwise_broker::layout::Key;
use fanwise_engine::{Engine, Limits, Parts, SystemClock, repair};
use fanwise_model::{Change, FilterSource, Id, Ordering, Receive};
use fanwise_store::{Batch, MemoryStore, Store, Table};
use futures_util::FutureExt;
use tokio::time::sleep;

use crate::support::*;

const SMALL: &str = r#"{"audit": true}"#;

/// Commits on a task, so that time can be paused.
fn start(store: &Arc<MemoryStore>) -> Engine {
    let parts = Parts {
        store: store.clone(),
        clock: Arc::new(SystemClock),
        limits: Limits::default(),
        secret: [0; 32],
        reads_inline: true,
    };
    let (engine, mut committer) = Engine::open(parts).unwrap();
    tokio::spawn(engine.clone().maintain());
    tokio::spawn(async move {
        while committer.has_work().await {
            let sealed = committer.seal();
            committer.store(sealed);
        }
    });
    engine
}

/// The first queue gets 100 messages, and the second the ten small ones among them.
async fn fill(engine: &Engine) -> (Id, Id) {
    let topic = topic(engine, "t", Ordering::Unordered, |_| ()).await;
    let fast = queue(engine, "fast", Ordering::Unordered).await;
    let slow = queue(engine, "slow", Ordering::Unordered).await;
    let filter = FilterSource::BodyPolicy(r#"{"audit": [true]}"#.into());
    subscribe(engine, topic, "fast", |_| ()).await;
    subscribe(engine, topic, "slow", |it| it.filter = Some(filter)).await;
    let mut batch = vec![message("x".repeat(800)); 9];
    batch.push(message(SMALL));
    for _ in 0..10 {
        engine.publish(topic, &batch).await.unwrap();
    }
    (fast, slow)
}

fn records(store: &MemoryStore, table: Table) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut all = Vec::new();
    let mut add = |key: &[u8], value: &[u8]| {
        all.push((key.to_vec(), value.to_vec()));
        ControlFlow::Continue(())
    };
    store.scan(table, &[], None, &mut add).unwrap();
    all
}

async fn purge_and_compact(engine: &Engine, store: &MemoryStore, queue: Id) {
    change(engine, Change::PurgeQueue(queue)).await;
    sleep(Duration::from_secs(16)).await;
    let blocks = records(store, Table::Bodies);
    assert!(blocks.len() == 10 && blocks.iter().all(|(_, it)| it.len() < 100));
}

#[tokio::test(start_paused = true)]
async fn a_read_that_compaction_overtakes_leaves_out_what_was_purged() {
    let store = Arc::default();
    let engine = start(&store);
    let (fast, slow) = fill(&engine).await;
    let mut receive = pin!(engine.receive(Receive::new(fast, 10)));
    assert!(receive.as_mut().now_or_never().is_none());
    purge_and_compact(&engine, &store, fast).await;
    assert_eq!(bodies(receive.await.unwrap()), [SMALL]);
    assert_eq!(contents(&engine, slow).await, [SMALL; 10]);
}

#[tokio::test(start_paused = true)]
async fn a_repair_drops_entries_that_came_back_without_their_messages() {
    let store = Arc::default();
    let engine = start(&store);
    let (fast, slow) = fill(&engine).await;
    let index = records(&store, Table::Index);
    purge_and_compact(&engine, &store, fast).await;
    engine.stop().await;
    let mut undo = Batch::default();
    for (key, value) in index
        .into_iter()
        .filter(|it| it.0 != Key::head().as_bytes())
    {
        undo.put(Table::Index, &key, value.into());
    }
    store.commit(undo).unwrap();

    let losses = repair(&*store).unwrap();
    assert_eq!(
        losses,
        [r#"queue fast has lost 90 messages, of the groups ["g"]"#]
    );
    let engine = start(&store);
    for queue in [fast, slow] {
        assert_eq!(contents(&engine, queue).await, [SMALL; 10]);
    }
}
