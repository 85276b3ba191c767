//! Restarts, and the files that a crash or a power cut can leave.

use fanwise_store::{Batch, EmbeddedStore, Store, StoreError, Table, verify};
use fastrand::Rng;

use crate::support::*;

#[test]
fn restarts_and_compactions_keep_every_record() {
    let dir = tempfile::tempdir().unwrap();
    let (mut random, mut model) = (Rng::with_seed(1), Model::new());
    for _ in 0..30 {
        let store = open(dir.path()).unwrap();
        assert_eq!(contents(&store).unwrap(), model);
        for _ in 0..random.u8(..3) {
            let commits = random.usize(..40);
            churn(&store, &mut model, &mut random, commits);
            if random.bool() {
                store.compact().unwrap();
            }
        }
    }
    assert!(verify(dir.path(), None).unwrap().is_whole());
}

#[test]
fn a_torn_last_commit_is_dropped_whole_and_the_store_goes_on() {
    let mut random = Rng::with_seed(2);
    let (mut before, mut model) = used_store(&mut random);
    for round in 0..fault_rounds() {
        let batch = random_batch(&mut random);
        let after = after_session(&before, |store| store.commit(batch).unwrap());
        let name = last_log(&after);
        let (start, mut log) = (before.get(&name).map_or(0, Vec::len), after[&name].clone());
        let from = random.usize(start..log.len());
        let to = random.usize(from + 1..=log.len());
        match random.u8(..3) {
            0 => log.truncate(from),
            1 => log[from..to].fill(0),
            _ => random.fill(&mut log[from..to]),
        }
        if random.bool() {
            log.resize(log.len().max(SEGMENT_BYTES as usize), 0);
        }
        if log.starts_with(&after[&name]) {
            continue;
        }

        // The sync never returned, so the sync mark is still the earlier one.
        before.insert(name, log);
        assert!(
            verify(folder_of(&before).path(), None).unwrap().is_whole(),
            "round {round}"
        );
        before = after_session(&before, |store| {
            assert_eq!(contents(store).unwrap(), model, "round {round}");
            churn(store, &mut model, &mut random, 1);
            store.compact().unwrap();
        });
    }
}

#[test]
fn zeros_written_ahead_of_small_commits_cost_no_commit_of_any_size() {
    let (mut random, mut model) = (Rng::with_seed(5), Model::new());
    let mut files = after_session(&Files::new(), |_| ());
    for _ in 0..8 {
        let dir = folder_of(&files);
        assert!(verify(dir.path(), None).unwrap().is_whole());
        let store = EmbeddedStore::open_with_segment_bytes(dir.path(), Some(8 << 20)).unwrap();
        assert_eq!(contents(&store).unwrap(), model);
        for key in 0..6 {
            let length = random.choice([10, 3000, 60_000, 70_000, 300_000]).unwrap();
            let mut batch = Batch::default();
            batch.put(Table::Bodies, &[key], noise(&mut random, length));
            apply(&mut model, &batch);
            store.commit(batch).unwrap();
        }
        // As a kill would leave it, with its zeros.
        let name = last_log(&files);
        let log = std::fs::read(dir.path().join(&name)).unwrap();
        files.insert(name, log);
    }
}

#[test]
fn commits_that_the_sync_mark_missed_are_kept_and_damage_among_them_is_refused() {
    let (mut random, mut model) = (Rng::with_seed(3), Model::new());
    let empty = after_session(&Files::new(), |_| ());
    let mut files = after_session(&empty, |store| churn(store, &mut model, &mut random, 4));
    let protected_bytes = files[&last_log(&files)].len();
    files = after_session(&files, |store| churn(store, &mut model, &mut random, 1));
    files.insert("witness".into(), empty["witness"].clone());
    after_session(&files, |store| assert_eq!(contents(store).unwrap(), model));

    for _ in 0..fault_rounds() {
        let mut damaged = files.clone();
        damaged.get_mut(&last_log(&files)).unwrap()[random.usize(..protected_bytes)] ^= 1;
        assert!(matches!(
            refusal(open(folder_of(&damaged).path())),
            StoreError::Damaged { .. }
        ));
    }
}

#[test]
fn a_crash_on_either_side_of_a_checkpoint_loses_nothing() {
    let (before, model) = used_store(&mut Rng::with_seed(4));
    let before = after_session(&before, |store| {
        let mut garbage = Batch::default();
        garbage.put(Table::Bodies, b"garbage", vec![1; 40_000].into());
        garbage.delete(Table::Bodies, b"garbage");
        store.commit(garbage).unwrap();
    });
    let after = after_session(&before, |store| store.compact().unwrap());
    assert_ne!(before["checkpoint"], after["checkpoint"]);
    for kept in [&before, &after] {
        let mut files: Files = before.clone().into_iter().chain(after.clone()).collect();
        files.insert("checkpoint".into(), kept["checkpoint"].clone());
        files.insert("checkpoint.new".into(), b"half".into());
        let left = after_session(&files, |store| assert_eq!(contents(store).unwrap(), model));
        assert!(
            left.keys()
                .all(|name| kept.contains_key(name) || *name == last_log(&after)),
            "{:?}",
            left.keys()
        );
    }
}
