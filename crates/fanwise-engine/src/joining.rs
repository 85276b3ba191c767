//! Moves an empty queue of a cluster to the home of the topic that it is about to subscribe to, so that fan-out is one commit.
//!
//! 1. An edit marks the queue as [`Joining`]. From then on no shard takes a message for it, and every node holds its calls.
//! 2. The queue's home waits until every node knows of that, and until all transfers have arrived.
//! 3. If the queue is still vacant, a second edit changes its home. Either way, that edit removes the mark.
//!
//! Nothing is copied, so a crash loses nothing, and the shard's next owner goes on from the mark.

use std::sync::Arc;
use std::time::Duration;

use fanwise_broker::{MOVES_MAX, ShardId};
use fanwise_model::{Catalog, Change, Error, Id, Joining, Queue};
use tokio::time::{sleep, timeout};

use crate::Result;
use crate::membership::{CALL_TIMEOUT, RETRY};
use crate::router::Router;
use crate::router::operations::{Flush, IsVacant};
use crate::shard::Shard;

/// After this the queue stays, well before the calls that wait for it give up.
const FLUSH_TIME_MAX: Duration = Duration::from_secs(6);

/// The queue and where it should go, if the catalog allows that move.
///
/// Other subscriptions and dead letters cannot be held, so a queue that gets either stays. So does one that gets either
/// while it is joining: see `membership::placement`.
fn wanted_move(catalog: &Catalog, queue: &str, topic: Id) -> Option<(Arc<Queue>, ShardId)> {
    let (found, topic) = (catalog.queues.get(queue)?, catalog.topics.by_id(topic)?);
    let home = ShardId::holding(&topic.meta, "")?;
    let may_move = ShardId::holding(&found.meta, "")? != home
        && found.ordering.is_fifo()
        && found.joining.is_none()
        && found.moves < MOVES_MAX
        && catalog.subscriptions_into(queue).next().is_none()
        && catalog.dead_letter_sources(queue).next().is_none();
    may_move.then(|| (found.clone(), home))
}

/// Takes the first step, if the queue may move.
pub(crate) async fn begin(router: &Router, queue: &str, topic: Id) -> Result<()> {
    let Some((found, _)) = router.lookup(|it| wanted_move(it, queue, topic)) else {
        return Ok(());
    };
    // So that a queue in use is not held up.
    let (home, is_vacant) = (ShardId::home(&found.meta), IsVacant(found.meta.id));
    if !router.call(home, &is_vacant).await? {
        return Ok(());
    }
    let marking = router.edit(|edit| {
        if let Some((found, ShardId(home))) = wanted_move(edit.catalog(), queue, topic) {
            let attempt = edit.new_id();
            edit.sets_placement = true;
            edit.push(Change::PutQueue(Queue {
                joining: Some(Joining { home, attempt }),
                ..Queue::clone(&found)
            }));
        }
        Ok(())
    });
    marking.await
}

/// Takes the other steps for the queues on `home`, until that shard's term ends.
pub(crate) async fn run(term: &Router, home: &Shard) -> Result<()> {
    let mut changes = home.catalog_changes();
    loop {
        let leaving: Vec<_> = home.lookup(|catalog| {
            let is_here = |it: &&Arc<Queue>| ShardId::home(&it.meta) == home.id();
            catalog.joining_queues().filter(is_here).cloned().collect()
        });
        if leaving.is_empty() {
            changes.changed().await.map_err(|_| Error::Stopped)?;
            continue;
        }
        match finish(term, home, &leaving).await {
            Ok(()) => {}
            Err(Error::Stopped) => return Err(Error::Stopped),
            Err(_) => sleep(RETRY).await,
        }
    }
}

async fn finish(term: &Router, home: &Shard, leaving: &[Arc<Queue>]) -> Result<()> {
    let flush = async {
        term.sync_catalog().await?;
        term.call_all(&Flush()).await
    };
    let is_flushed = matches!(timeout(FLUSH_TIME_MAX, flush).await, Ok(Ok(_)));
    let are_vacant = home.call(|broker, _| {
        Ok(Vec::from_iter(
            leaving.iter().map(|it| broker.is_vacant(it.meta.id)),
        ))
    });
    let are_vacant = are_vacant.await?;
    let deciding = term.edit(|edit| {
        edit.sets_placement = true;
        for (seen, is_vacant) in leaving.iter().zip(are_vacant) {
            let current = edit.catalog().queues.by_id(seen.meta.id);
            let Some(current) = current.filter(|it| it.joining == seen.joining) else {
                continue;
            };
            let mut queue = Queue::clone(current);
            if let Some(joining) = queue.joining.take().filter(|_| is_flushed && is_vacant) {
                (queue.meta.home, queue.moves) = (Some(joining.home), queue.moves + 1);
            }
            edit.push(Change::PutQueue(queue));
        }
        Ok(())
    });
    deciding.await
}

/// Makes a call for a queue once that is not joining, and again if the call finds that it has left its shard.
pub(crate) async fn at_home<T, F: Future<Output = Result<T>>>(
    router: &Router,
    queue: Id,
    call: impl Fn() -> F,
) -> Result<T> {
    const PAUSE: Duration = Duration::from_millis(5);
    let is_joining = || router.lookup(|it| it.joining_queues().any(|it| it.meta.id == queue));
    let exists = || router.lookup(|it| it.queues.by_id(queue).is_some());
    // Only the pauses count, since a long poll may have waited for any time.
    for _ in 0..CALL_TIMEOUT.as_millis() / PAUSE.as_millis() {
        if !is_joining() {
            match call().await {
                Err(Error::NoSuchQueue) if exists() => {}
                outcome => return outcome,
            }
        }
        sleep(PAUSE).await;
    }
    Err(Error::Unavailable)
}
