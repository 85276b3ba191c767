//! Blocks give up the space of finished messages while others in them still wait.

use fanwise_broker::layout::Key;
use fanwise_model::{Accept, Action, Change, Id, Ordering};

use crate::harness::Harness;

const BLOCKS: usize = 5000;

/// Each block has nine large messages for the first queue, and a small one for the second.
fn mixed_blocks(count: usize) -> (Harness, Id, Id) {
    let mut harness = Harness::new();
    let [fast, slow] = ["fast", "slow"].map(|it| harness.queue(it, Ordering::Unordered, |_| ()));
    let large = "x".repeat(890);
    for at in 0..count {
        harness.send(fast, "", &[&*large; 9]);
        harness.send(slow, "", &[&format!("{at:016}")]);
    }
    // A start would otherwise read purged entries back from the journal, and free them again.
    harness.broker.limit_journal(0);
    harness.commit();
    (harness, fast, slow)
}

fn purge(harness: &mut Harness, queue: Id) {
    harness.edit(Change::PurgeQueue(queue));
    harness.run_timers();
    harness.commit();
}

fn stored_bytes(harness: &Harness) -> usize {
    let blocks = harness.store.range(Key::block(0)..Key::block(u64::MAX));
    blocks.map(|(_, value)| value.len()).sum()
}

#[test]
fn a_crash_does_not_stop_compaction_and_a_start_does_not_repeat_it() {
    let (mut harness, fast, slow) = mixed_blocks(BLOCKS);
    assert_eq!(harness.compact(), 0, "a full block is never read");
    purge(&mut harness, fast);
    harness.crash();
    harness.run_timers();
    assert_eq!(harness.compact(), BLOCKS);
    assert!(stored_bytes(&harness) <= 80 * BLOCKS);

    harness.restart();
    harness.run_timers();
    assert_eq!(harness.compact(), 0);
    let expected = (0..BLOCKS).map(|at| format!("{at:016}"));
    assert_eq!(
        harness.receive_bodies(slow, BLOCKS),
        Vec::from_iter(expected)
    );
}

#[test]
fn a_store_that_was_never_compacted_is_looked_through() {
    let (mut harness, fast, _) = mixed_blocks(20);
    purge(&mut harness, fast);
    let is_mark = |key: &Key| key.as_bytes().ends_with(b"compaction/first");
    harness.store.retain(|key, _| !is_mark(key));
    harness.crash();
    harness.run_timers();
    assert_eq!(harness.compact(), 20);
    assert!(stored_bytes(&harness) <= 80 * 20);
}

#[test]
fn a_block_that_is_being_emptied_or_is_mostly_live_is_not_rewritten() {
    let (mut harness, fast, _) = mixed_blocks(1);
    let whole = stored_bytes(&harness);
    for entry in harness.receive(fast, 2) {
        let deleted = harness.settle(fast, entry.receipt, Accept::Latest, Action::Delete);
        assert!(deleted.is_ok());
        assert_eq!(harness.compaction_round(), 0);
    }
    assert_eq!(harness.compaction_round(), 1);
    assert_eq!(stored_bytes(&harness), whole);
}
