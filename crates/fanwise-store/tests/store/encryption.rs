//! Encrypted stores and their backups hold no plain text, and open only with their keys.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use fanwise_store::{
    BackupContents, EmbeddedStore, KeyId, KeyUse, Keyring, MemoryStore, Store, StoreError, Table,
    backup, create_folder, encrypt, restore, salvage, verify, verify_backup,
    verify_backup_checksums,
};
use fastrand::Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::support::*;

const TEXT: &[u8] = b"a text that no file may show";

fn line(key: u8) -> String {
    BASE64_STANDARD.encode([key; 32])
}

/// Each key is one byte, repeated. Without any there is no keyring.
fn keyring(keys: &[u8]) -> Option<Keyring> {
    let lines: Vec<_> = keys.iter().copied().map(line).collect();
    Keyring::parse("keys".as_ref(), &lines.join("\n")).ok()
}

fn id(key: u8) -> KeyId {
    keyring(&[key]).unwrap().current()
}

fn open_stored(dir: &Path, keys: &[u8]) -> Result<EmbeddedStore, StoreError> {
    EmbeddedStore::open_with(dir, Some(SEGMENT_BYTES), keyring(keys).as_ref())
}

pub fn open_with(dir: &Path, keys: &[u8]) -> Result<Arc<dyn Store>, StoreError> {
    open_stored(dir, keys)?.encrypt(keyring(keys))
}

fn in_memory(keys: &[u8]) -> Arc<dyn Store> {
    encrypt(MemoryStore::default(), keyring(keys), "memory", 0).unwrap()
}

fn holds(files: &Files, text: &[u8]) -> bool {
    files
        .values()
        .any(|it| memchr::memmem::find(it, text).is_some())
}

/// A folder with [`TEXT`] in live and in overwritten records, in several steps' worth of data.
fn sample(keys: &[u8]) -> (Files, Model) {
    let (dir, mut random) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let store = open_with(dir.path(), keys).unwrap();
    for round in 0..24 {
        churn(&*store, &mut Model::new(), &mut random, 2);
        put(&*store, Table::Index, &[round % 4], TEXT);
        put(&*store, Table::Bodies, &[round % 12], &TEXT.repeat(2000));
    }
    let model = contents(&*store).unwrap();
    drop(store);
    (read_files(dir.path()), model)
}

#[test]
fn a_key_file_may_be_saved_in_any_usual_way() {
    let (one, two) = (line(1), line(2));
    let text = format!("\u{feff}# newest first\r\n\r\n  {one}  # since May\r\n{two}");
    let keys = Keyring::parse("keys".as_ref(), &text).unwrap();
    assert_eq!(keys.ids().collect::<Vec<_>>(), [id(1), id(2)]);

    for (text, cause) in [
        ("\n# none\n".into(), "holds no key"),
        (format!("{one}\nhunter2!"), "line 2 is not base64"),
        ("ab".repeat(32), "line 1 is the base64 of 48 bytes"),
        (format!("{one}\n{two}\n{one}"), "line 3 repeats"),
    ] {
        let error = refusal(Keyring::parse("keys".as_ref(), &text)).to_string();
        assert!(
            error.contains(cause) && !error.contains("hunter2") && !error.contains(&one),
            "{error}"
        );
    }
}

#[test]
fn a_missing_or_wrong_key_is_refused_and_changes_nothing() {
    let (files, model) = sample(&[1]);
    assert!(!holds(&files, TEXT));
    assert!(files["format"].starts_with(b"fanwise data folder, format 2\n"));
    let dir = folder_of(&files);
    for (keys, cause) in [
        (&[][..], "--encryption-key-file".into()),
        (&[2, 3], id(1).to_string()),
    ] {
        assert!(
            refusal(open_with(dir.path(), keys))
                .to_string()
                .contains(&cause)
        );
        assert!(
            refusal(verify(dir.path(), keyring(keys).as_ref()))
                .to_string()
                .contains(&cause)
        );
        assert!(read_files(dir.path()) == files);
    }
    assert!(
        verify(dir.path(), keyring(&[1]).as_ref())
            .unwrap()
            .is_whole()
    );
    assert!(contents(&*open_with(dir.path(), &[1]).unwrap()).unwrap() == model);
}

#[test]
fn no_salt_and_count_come_twice_even_from_copies_of_one_folder() {
    let (files, mut headers) = (sample(&[1]).0, BTreeSet::new());
    for _ in 0..2 {
        let dir = folder_of(&files);
        let mut batch = fanwise_store::Batch::default();
        batch.put(Table::Index, b"one", TEXT.into());
        batch.put(Table::Index, b"two", TEXT.into());
        open_with(dir.path(), &[1]).unwrap().commit(batch).unwrap();
        let stored = open_stored(dir.path(), &[1]).unwrap();
        for key in [b"one", b"two"] {
            assert!(headers.insert(stored.get(Table::Index, key).unwrap().unwrap().slice(..24)));
        }
    }
}

#[test]
fn a_value_that_was_moved_changed_or_planted_is_damage() {
    let dir = folder_of(&sample(&[1]).0);
    let stored = open_stored(dir.path(), &[1]).unwrap();
    let value = stored.get(Table::Index, &[0]).unwrap().unwrap();
    let mut changed = value.to_vec();
    changed[30] ^= 1;
    let places = [
        (Table::Index, [1]),
        (Table::Bodies, [0]),
        (Table::Index, [2]),
        (Table::Index, [3]),
    ];
    for ((table, key), value) in places.iter().zip([&value[..], &value, &changed, b"plain"]) {
        put(&stored, *table, key, value);
    }
    let store = stored.encrypt(keyring(&[1])).unwrap();
    for (table, key) in places {
        assert!(matches!(
            store.get(table, &key),
            Err(StoreError::Damaged { .. })
        ));
    }
    assert!(matches!(contents(&*store), Err(StoreError::Damaged { .. })));
    drop(store);
    assert_eq!(
        verify(dir.path(), keyring(&[1]).as_ref())
            .unwrap()
            .lost_count,
        4
    );
}

#[test]
fn encrypting_a_used_folder_leaves_no_plain_text() {
    let (files, model) = sample(&[]);
    assert!(holds(&files, TEXT));
    assert!(files["format"].starts_with(b"fanwise data folder, format 1\n"));
    let dir = folder_of(&files);
    assert!(matches!(
        create_folder(dir.path(), keyring(&[1])),
        Err(StoreError::NotEmpty)
    ));
    assert_eq!(read_files(dir.path())["format"], files["format"]);

    let store = open_with(dir.path(), &[1]).unwrap();
    assert!(contents(&*store).unwrap() == model);
    drop(store);
    assert!(!holds(&read_files(dir.path()), TEXT));
    open_stored(dir.path(), &[1]).unwrap().assert_invariants();
}

/// Passes on a number of commits, and then fails as if the process had died.
struct Dying(EmbeddedStore, std::sync::Mutex<std::ops::Range<u32>>);

impl Store for Dying {
    fn commit(&self, batch: fanwise_store::Batch) -> Result<(), StoreError> {
        let left = self.1.lock().unwrap().next();
        left.map_or(Err(StoreError::Backend("died".into())), |_| {
            self.0.commit(batch)
        })
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<bytes::Bytes>, StoreError> {
        self.0.get(table, key)
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut fanwise_store::ScanVisitor<'_>,
    ) -> Result<(), StoreError> {
        self.0.scan(table, from, to, visit)
    }

    fn snapshot(&self, visit: &mut fanwise_store::SnapshotVisitor<'_>) -> Result<(), StoreError> {
        self.0.snapshot(visit)
    }

    fn is_nearly_full(&self) -> bool {
        false
    }
}

#[test]
fn encrypting_goes_on_after_a_crash_at_any_commit_also_with_a_newer_key() {
    let (files, model) = sample(&[]);
    for commits in 0.. {
        let dir = folder_of(&files);
        let dying = Dying(open(dir.path()).unwrap(), (0..commits).into());
        if encrypt(dying, keyring(&[1]), "data", 0).is_ok() {
            assert!(commits > 3, "the sample takes several steps");
            break;
        }
        let salvaged = in_memory(&[1]);
        assert!(salvage(dir.path(), &*salvaged).unwrap().is_whole());
        assert!(contents(&*salvaged).unwrap() == model);

        drop(open_with(dir.path(), &[2, 1]).unwrap());
        assert!(!holds(&read_files(dir.path()), TEXT));
        assert!(contents(&*open_with(dir.path(), &[2]).unwrap()).unwrap() == model);
    }
}

#[test]
fn a_rotation_loses_no_commit_and_erases_all_that_the_old_key_could_read() {
    let (files, mut model) = sample(&[1]);
    let (dir, mut random) = (folder_of(&files), Rng::with_seed(2));
    let store = open_with(dir.path(), &[2, 1]).unwrap();
    let done = KeyUse {
        needed: [id(2)].into(),
        has_plain_text: false,
    };
    let deadline = Instant::now() + Duration::from_secs(120);
    while store.key_use().as_ref() != Some(&done) {
        assert!(Instant::now() < deadline, "the rotation does not end");
        churn(&*store, &mut model, &mut random, 1);
    }
    drop(store);
    // The record of the keys named both until the end, but a value has its salt after the id.
    let salts = files.values().flat_map(|file| {
        let starts: Vec<_> = memchr::memmem::find_iter(file, &id(1).0).collect();
        starts.into_iter().filter_map(|at| file.get(at..at + 20))
    });
    let (salts, after): (BTreeSet<_>, _) = (salts.collect(), read_files(dir.path()));
    assert!(salts.len() > 24 && !salts.iter().any(|salt| holds(&after, salt)));
    assert!(matches!(
        open_with(dir.path(), &[1]),
        Err(StoreError::WrongKey { .. })
    ));
    assert!(contents(&*open_with(dir.path(), &[2]).unwrap()).unwrap() == model);
}

#[test]
fn a_salvage_needs_nothing_but_the_key() {
    let dir = tempfile::tempdir().unwrap();
    let store = open_with(dir.path(), &[1]).unwrap();
    put(&*store, Table::Bodies, b"kept", TEXT);
    let model = contents(&*store).unwrap();
    drop(store);
    let mut files = read_files(dir.path());
    // The first commit holds only the record of the keys: a flag, and then the id.
    let file = files.get_mut("0000000002.log").unwrap();
    let at = memchr::memmem::find(file, &id(1).0).unwrap();
    file[at] ^= 1;
    let (dir, salvaged) = (folder_of(&files), in_memory(&[1]));
    assert!(matches!(
        open_with(dir.path(), &[1]),
        Err(StoreError::Damaged { .. })
    ));
    assert!(matches!(
        salvage(dir.path(), &*in_memory(&[2])),
        Err(StoreError::WrongKey { .. })
    ));
    assert_eq!(salvage(dir.path(), &*salvaged).unwrap().faults.len(), 1);
    assert!(contents(&*salvaged).unwrap() == model);
}

/// A backup of several chunks, and what it holds.
fn backup_with(keys: &[u8]) -> (Vec<u8>, Model) {
    let (store, mut bytes) = (in_memory(keys), Vec::new());
    for key in 0..3 {
        put(&*store, Table::Bodies, &[key], &TEXT.repeat(10_000));
    }
    backup(&*store, &mut bytes).unwrap();
    (bytes, contents(&*store).unwrap())
}

#[test]
fn a_backup_restores_only_with_its_key_and_a_plain_one_with_any() {
    let (bytes, model) = backup_with(&[1]);
    assert!(memchr::memmem::find(&bytes, TEXT).is_none());
    let (key, length) = (id(1), bytes.len() as u64);
    assert_eq!(
        verify_backup_checksums(&bytes[..]).unwrap(),
        BackupContents::Encrypted { key, bytes: length }
    );
    assert!(matches!(
        verify_backup(&bytes[..], None),
        Err(StoreError::NoKey { .. })
    ));
    assert!(matches!(
        restore(&bytes[..], &*in_memory(&[2])),
        Err(StoreError::WrongKey { .. })
    ));
    for bytes in [bytes, backup_with(&[]).0] {
        let store = in_memory(&[2, 1]);
        restore(&bytes[..], &*store).unwrap();
        assert!(contents(&*store).unwrap() == model);
    }
}

#[test]
fn a_backup_with_chunks_left_out_or_reordered_is_refused_despite_right_checksums() {
    let bytes = backup_with(&[1]).0;
    let ((header, mut rest), mut chunks) = (bytes.split_at(23), Vec::new());
    while let Some((length, after)) = rest.split_first_chunk() {
        let (chunk, after) = after.split_at(u32::from_le_bytes(*length) as usize);
        chunks.push(chunk);
        rest = &after[8..];
    }
    let verify_of = |order: &[usize]| {
        let (mut bytes, mut checksum) = (header.to_vec(), 0);
        for chunk in order.iter().map(|at| chunks[*at]) {
            checksum = xxh3_64_with_seed(chunk, checksum);
            bytes.extend(
                [
                    &(chunk.len() as u32).to_le_bytes(),
                    chunk,
                    &checksum.to_le_bytes(),
                ]
                .concat(),
            );
        }
        verify_backup(&bytes[..], keyring(&[1]).as_ref())
    };
    assert_eq!(verify_of(&[0, 1, 2, 3, 4]).unwrap().records, 3);
    for order in [
        &[0, 2, 3, 4][..],
        &[1, 0, 2, 3, 4],
        &[0, 1, 4],
        &[0, 1, 2, 3, 3, 4],
    ] {
        assert!(
            matches!(verify_of(order), Err(StoreError::BadBackup { .. })),
            "{order:?}"
        );
    }
}
