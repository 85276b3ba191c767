//! Which folders open, and which are refused.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fanwise_store::{EmbeddedStore, Store, StoreError, Table, verify};
use fastrand::Rng;

use crate::support::*;

#[test]
fn a_missing_folder_is_made_private() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("deep/data");
    let store = open(&dir).unwrap();
    churn(&store, &mut Model::new(), &mut Rng::with_seed(1), 100);
    store.compact().unwrap();
    drop(store);
    for path in fs::read_dir(&dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([dir.clone()])
    {
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o077,
            0,
            "{path:?}"
        );
    }
}

#[test]
fn a_folder_in_use_is_refused_until_it_is_closed() {
    let dir = tempfile::tempdir().unwrap();
    let first = EmbeddedStore::open(dir.path()).unwrap();
    assert!(
        refusal(EmbeddedStore::open(dir.path()))
            .to_string()
            .contains("in use by another fanwise process")
    );
    assert!(matches!(
        verify(dir.path(), None),
        Err(StoreError::Locked { .. })
    ));
    put(&first, Table::Index, b"key", b"value");
    drop(first);
    assert_eq!(
        EmbeddedStore::open(dir.path())
            .unwrap()
            .get(Table::Index, b"key")
            .unwrap()
            .unwrap(),
        "value"
    );
}

#[test]
fn a_foreign_folder_is_refused_untouched() {
    for name in ["notes.txt", "format", "checkpoint", "0000000002.log"] {
        let files = Files::from([(name.into(), b"mine".into())]);
        let dir = folder_of(&files);
        assert!(
            matches!(refusal(open(dir.path())), StoreError::ForeignFolder { .. }),
            "{name}"
        );
        assert_eq!(read_files(dir.path()), files);
    }
}

#[test]
fn a_new_disk_counts_as_empty_and_other_files_may_join_a_store() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("lost+found")).unwrap();
    assert!(matches!(
        verify(dir.path(), None),
        Err(StoreError::NoStore { .. })
    ));
    drop(open(dir.path()).unwrap());
    fs::write(dir.path().join("4.log"), "mine").unwrap();
    drop(open(dir.path()).unwrap());
    assert_eq!(fs::read(dir.path().join("4.log")).unwrap(), b"mine");
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let files = Files::from([("format".into(), b"fanwise data folder, format 3\n".into())]);
    let dir = folder_of(&files);
    assert!(matches!(
        refusal(open(dir.path())),
        StoreError::NewerFormat {
            found: 3,
            supported: 2,
            ..
        }
    ));
    assert!(matches!(
        verify(dir.path(), None),
        Err(StoreError::NewerFormat { .. })
    ));
    assert_eq!(read_files(dir.path()), files);
}

#[test]
fn a_crash_while_making_the_store_starts_over() {
    let mut files = after_session(&Files::new(), |_| ());
    files.remove("format");
    files.insert("format.new".into(), b"fanw".into());
    files.insert("witness".into(), Vec::new());
    after_session(&files, |store| {
        assert_eq!(contents(store).unwrap(), Model::new())
    });
}
