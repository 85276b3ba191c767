//! Damage gives whole data or a refusal that changes nothing; `verify` agrees, and `salvage` owns up to what it lost.

use fanwise_store::{Batch, MemoryStore, Report, Store, StoreError, Table, salvage, verify};
use fastrand::Rng;

use crate::support::*;

/// Checks every promise on a damaged folder, and says whether it was refused.
fn is_refused(files: &Files, model: &Model, case: &str) -> bool {
    let dir = folder_of(files);
    let verified = verify(dir.path(), None);
    let copy = MemoryStore::default();
    if let Ok(report) = salvage(dir.path(), &copy) {
        let saved = contents(&copy).unwrap();
        if report.faults.is_empty() {
            let mut expected = model.clone();
            report.lost.iter().for_each(|lost| {
                assert!(expected.remove(&(lost.table, lost.key.clone())).is_some())
            });
            assert!(
                saved == expected,
                "{case}: salvage lost something without saying so"
            );
        }
    }
    assert!(
        read_files(dir.path()) == *files,
        "{case}: verify or salvage changed the folder"
    );

    let refused = match open(dir.path()) {
        Err(error) => {
            assert!(
                matches!(
                    error,
                    StoreError::Damaged { .. } | StoreError::NewerFormat { .. }
                ),
                "{case}: {error}"
            );
            assert!(
                read_files(dir.path()) == *files,
                "{case}: a refusal changed the folder"
            );
            true
        }
        Ok(store) => {
            let mut refused = false;
            for ((table, key), value) in model {
                match store.get(*table, key) {
                    Err(StoreError::Damaged { .. }) if *table == Table::Bodies => refused = true,
                    found => assert_eq!(found.unwrap().as_ref(), Some(value), "{case}"),
                }
            }
            assert!(
                contents(&store).ok().as_ref() == (!refused).then_some(model),
                "{case}"
            );
            refused
        }
    };
    assert_eq!(
        verified.is_ok_and(|report| report.is_whole()),
        !refused,
        "{case}: verify disagrees"
    );
    refused
}

/// Damages one seeded file a round.
fn try_faults(what: &str, damage: impl Fn(&mut Vec<u8>, &mut Rng)) {
    let mut random = Rng::with_seed(1);
    let (mut files, mut model, mut refusals) = (Files::new(), Model::new(), 0);
    for round in 0..fault_rounds() {
        if round % 100 == 0 {
            (files, model) = used_store(&mut random);
        }
        let name = random.choice(files.keys()).unwrap();
        let mut damaged = files.clone();
        damage(damaged.get_mut(name).unwrap(), &mut random);
        refusals += u64::from(is_refused(
            &damaged,
            &model,
            &format!("round {round}, {name}"),
        ));
    }
    println!(
        "{what}: {refusals} refused, {} whole",
        fault_rounds() - refusals
    );
    assert!(refusals > 0);
}

#[test]
fn flipped_bits() {
    try_faults("flipped bits", |file, random| {
        let at = random.usize(..file.len());
        file[at] ^= 1 << random.u8(..8);
    });
}

#[test]
fn truncated_files() {
    try_faults("truncated files", |file, random| {
        file.truncate(random.usize(..file.len()))
    });
}

#[test]
fn zeroed_or_misplaced_sectors() {
    try_faults("zeroed or misplaced sectors", |file, random| {
        let length = file.len().min(512);
        let [from, to] = [(); 2].map(|()| random.usize(..=file.len() - length));
        if random.bool() {
            file[to..to + length].fill(0)
        } else {
            file.copy_within(from..from + length, to)
        }
    });
}

#[test]
fn any_missing_file_is_refused() {
    let (files, model) = used_store(&mut Rng::with_seed(2));
    for name in files.keys() {
        let mut damaged = files.clone();
        damaged.remove(name);
        assert!(is_refused(&damaged, &model, name), "{name}");
    }
}

#[test]
fn a_file_from_an_earlier_time_or_another_store_is_never_believed() {
    let mut random = Rng::with_seed(3);
    let (earlier, mut model) = used_store(&mut random);
    let (other, _) = used_store(&mut Rng::with_seed(3));
    for compacts in [false, true] {
        let mut model_now = model.clone();
        let now = after_session(&earlier, |store| {
            churn(store, &mut model_now, &mut random, 3);
            if compacts {
                store.compact().unwrap();
            }
        });
        for (name, bytes) in earlier.iter().chain(&other) {
            let mut mixed = now.clone();
            mixed.insert(name.clone(), bytes.clone());
            is_refused(&mixed, &model_now, name);
        }
    }

    let now = after_session(&earlier, |store| churn(store, &mut model, &mut random, 1));
    let mut rolled_back = earlier;
    rolled_back.insert("witness".into(), now["witness"].clone());
    let message = refusal(open(folder_of(&rolled_back).path())).to_string();
    assert!(message.contains("acknowledged commit 241 "), "{message}");
}

#[test]
fn damage_late_in_a_large_index_is_refused_at_open() {
    let mut batch = Batch::default();
    (0..12_000u32).for_each(|key| batch.put(Table::Index, &key.to_be_bytes(), "value".into()));
    let mut files = after_session(&Files::new(), |store| store.commit(batch).unwrap());
    *files.get_mut("0000000002.log").unwrap().last_mut().unwrap() ^= 1;
    let message = refusal(open(folder_of(&files).path())).to_string();
    assert!(message.contains("Index key 00002edf"), "{message}");
}

fn salvaged(files: &Files) -> (Report, Model) {
    let copy = MemoryStore::default();
    (
        salvage(folder_of(files).path(), &copy).unwrap(),
        contents(&copy).unwrap(),
    )
}

#[test]
fn a_damaged_body_is_named_and_the_rest_is_saved() {
    let (files, model) = used_store(&mut Rng::with_seed(4));
    let mut files = after_session(&files, |store| {
        put(store, Table::Bodies, b"victim", b"a body")
    });
    let name = last_log(&files);
    *files.get_mut(&name).unwrap().last_mut().unwrap() ^= 1;

    let (report, saved) = salvaged(&files);
    assert_eq!(saved, model);
    assert_eq!(
        (
            report.faults.len(),
            report.lost_count,
            report.readable.records
        ),
        (0, 1, model.len() as u64)
    );
    assert_eq!(report.lost[0].key, b"victim");
    assert!(report.lost[0].cause.to_string().contains(&name));
}

#[test]
fn salvage_saves_every_record_whatever_befell_the_format_sync_mark_or_checkpoint() {
    let mut random = Rng::with_seed(5);
    let (files, model) = used_store(&mut random);
    for (round, name) in ["format", "witness", "checkpoint"]
        .into_iter()
        .cycle()
        .take(45)
        .enumerate()
    {
        let mut damaged = files.clone();
        let file = damaged.get_mut(name).unwrap();
        let at = random.usize(..file.len());
        match round / 3 {
            0 => drop(damaged.remove(name)),
            1..5 => file.truncate(at),
            _ => file[at] ^= 0x80,
        }
        let (report, saved) = salvaged(&damaged);
        assert!(
            model
                .iter()
                .all(|(key, value)| saved.get(key) == Some(value)),
            "round {round}: {report:?}"
        );
        assert!(
            saved == model || (name == "checkpoint" && !report.is_whole()),
            "round {round}"
        );
    }
}

#[test]
fn salvage_goes_on_past_an_unreadable_commit() {
    let mut files = after_session(&Files::new(), |store| {
        (1..=3).for_each(|key| put(store, Table::Index, &[key], b"v"))
    });
    let log = files.get_mut("0000000002.log").unwrap();
    let second_frame = log.len() / 3;
    log[second_frame] ^= 1;

    let (report, saved) = salvaged(&files);
    assert_eq!(
        saved.into_keys().map(|(_, key)| key).collect::<Vec<_>>(),
        [[1], [3]]
    );
    assert!(
        report.faults[0].to_string().contains("commit 2 "),
        "{report:?}"
    );
}
