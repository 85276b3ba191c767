//! Backups restore whole or not at all, and what each format version wrote still reads.

use std::io;
use std::path::Path;

use fanwise_store::{MemoryStore, StoreError, Table, backup, ensure_whole, restore, verify};
use fastrand::Rng;

use crate::support::*;

/// A backup of several chunks, and what it holds.
fn sample() -> (Vec<u8>, Model) {
    let (store, mut random) = (MemoryStore::default(), Rng::with_seed(1));
    churn(&store, &mut Model::new(), &mut random, 20);
    for key in 0..4 {
        put(&store, Table::Bodies, &[key], &noise(&mut random, 300_000));
    }
    let (mut bytes, model) = (Vec::new(), contents(&store).unwrap());
    assert_eq!(
        backup(&store, &mut bytes).unwrap().records,
        model.len() as u64
    );
    (bytes, model)
}

#[test]
fn a_backup_moves_between_back_ends() {
    let (bytes, model) = sample();
    let files = after_session(&Files::new(), |store| {
        assert!(restore(&bytes[..], store).unwrap().bytes > 1_200_000)
    });
    after_session(&files, |store| {
        assert!(contents(store).unwrap() == model);
        let mut again = Vec::new();
        backup(store, &mut again).unwrap();
        assert!(again == bytes);
        assert!(matches!(
            restore(&bytes[..], store),
            Err(StoreError::NotEmpty)
        ));
    });
}

#[test]
fn an_empty_store_has_a_backup_too() {
    let (mut bytes, copy) = (Vec::new(), MemoryStore::default());
    backup(&MemoryStore::default(), &mut bytes).unwrap();
    restore(&bytes[..], &copy).unwrap();
    assert_eq!(contents(&copy).unwrap(), Model::new());
}

#[test]
fn a_damaged_backup_is_refused() {
    let (bytes, _) = sample();
    let mut random = Rng::with_seed(2);
    let edges = (0..24).chain(bytes.len() - 20..bytes.len());
    let inside = (0..fault_rounds() / 10).map(|_| random.usize(..bytes.len()));
    for at in edges.chain(inside) {
        let mut flipped = bytes.clone();
        flipped[at] ^= 1 << (at % 8);
        for damaged in [&flipped, &bytes[..at]] {
            let store = MemoryStore::default();
            assert!(
                matches!(restore(damaged, &store), Err(StoreError::BadBackup { .. })),
                "byte {at}"
            );
            assert!(matches!(ensure_whole(&store), Err(StoreError::Unfinished)));
        }
    }
    assert!(restore(&bytes.repeat(2)[..], &MemoryStore::default()).is_err());
}

#[test]
fn an_interrupted_restore_does_not_open_verify_or_back_up() {
    let (bytes, _) = sample();
    let files = after_session(&Files::new(), |store| {
        restore(&bytes[..bytes.len() - 1], store).unwrap_err();
        assert!(matches!(
            backup(store, io::sink()),
            Err(StoreError::Unfinished)
        ));
    });
    let dir = folder_of(&files);
    assert!(matches!(refusal(open(dir.path())), StoreError::Unfinished));
    assert!(!verify(dir.path(), None).unwrap().is_whole());
}

#[test]
fn a_writer_that_fails_fails_the_backup() {
    let store = MemoryStore::default();
    restore(&sample().0[..], &store).unwrap();
    assert!(matches!(
        backup(&store, &mut [0; 400_000][..]),
        Err(StoreError::BackupIo { .. })
    ));
}

#[test]
fn a_version_1_folder_and_its_backup_still_hold_the_same_records() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let restored = MemoryStore::default();
    restore(
        &std::fs::read(fixtures.join("v1.backup")).unwrap()[..],
        &restored,
    )
    .unwrap();
    let expected: Model = (0..300u32)
        .filter(|key| key % 3 == 0)
        .flat_map(|key| {
            Table::ALL.map(|table| {
                (
                    (table, key.to_be_bytes().into()),
                    format!("{table:?} {key}").into(),
                )
            })
        })
        .collect();
    assert_eq!(contents(&restored).unwrap(), expected);
    after_session(&read_files(&fixtures.join("v1")), |store| {
        assert_eq!(contents(store).unwrap(), expected)
    });
}

#[test]
fn files_travel_with_the_store_and_cannot_name_a_place_outside_their_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (source, contents) = (folder.path().join("source"), b"0123456789".repeat(60_000));
    std::fs::write(&source, &contents).unwrap();
    let restored = |name: &str| {
        let mut bytes = Vec::new();
        let mut writer = fanwise_store::BackupWriter::new(&mut bytes, None).unwrap();
        writer.add_store(&MemoryStore::default(), || ()).unwrap();
        writer.add_file(name.as_ref(), &source).unwrap();
        writer.finish().unwrap();
        let mut found = Vec::new();
        let mut take = |path: &std::path::Path, part: &[u8]| {
            assert_eq!(path.to_str(), Some(name));
            found.extend_from_slice(part);
            Ok(())
        };
        fanwise_store::restore_with_files(&bytes[..], &MemoryStore::default(), &mut take)
            .map(|_| found)
    };
    assert_eq!(restored("a/b.db").unwrap(), contents);
    for name in ["", "/b.db", "../b.db", "a/../../b.db"] {
        assert!(
            matches!(restored(name), Err(StoreError::BadBackup { .. })),
            "{name}"
        );
    }
}
