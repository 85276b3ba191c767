//! A cluster's shards become one store.

use fanwise_broker::{Merge, ShardId};
use fanwise_model::{Id, Ordering, Time};

use crate::harness::Harness;

const DAY: Time = 86_400_000;

fn times_sent(shard: &mut Harness, queue: Id) -> Vec<Time> {
    shard.entries(queue).iter().map(|it| it.enqueued).collect()
}

/// Each shard's stop began with its own last commit, so afterwards their steady times differ.
#[test]
fn messages_from_before_and_after_a_long_stop_keep_their_times() {
    let (mut first, mut second) = (Harness::new(), Harness::new());
    let started = first.now;
    second.broker.become_shard(ShardId(1));
    let queue = second.queue("q", Ordering::Unordered, |it| {
        (it.meta.home, it.retention) = (Some(1), 14 * DAY);
    });
    second.advance(300_000);
    let send = |shard: &mut Harness| {
        shard.send(queue, "", &["a"]);
        shard.commit();
    };
    send(&mut second);
    for shard in [&mut first, &mut second] {
        shard.now = started + 3 * DAY;
        shard.crash();
        shard.advance(1000);
    }
    send(&mut second);
    let sent = [started + 300_000, started + 3 * DAY + 1000];
    assert_eq!(times_sent(&mut second, queue), sent);

    let mut merge = Merge::new(std::mem::take(&mut second.catalog));
    for (id, shard) in ShardId::all().zip([&first, &second]) {
        for (key, value) in shard.store.iter().filter(|(key, _)| !key.is_body()) {
            merge.read(id, key.as_bytes(), value).unwrap();
        }
    }
    let mut merged = Harness::new();
    merged.now = started + 3 * DAY + 2000;
    let (writes, _) = merge.finish(merged.now, [9; 32], queue.0).unwrap();
    merged.store = (writes.into_iter().map(|it| (it.key, it.value.unwrap()))).collect();
    merged.crash();
    assert_eq!(times_sent(&mut merged, queue), sent);
}
