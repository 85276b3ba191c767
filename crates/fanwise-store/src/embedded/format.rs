//! Telling a store from an empty or foreign folder, reading its version, and making a new one.

use std::hash::{BuildHasher, RandomState};

use xxhash_rust::xxh3::xxh3_64;

use super::checkpoint;
use super::file::Access;
use super::folder::{CHECKPOINT, FIRST_LOG, FORMAT, Folder, NEW_CHECKPOINT, NEW_FORMAT, SYNC_MARK};
use super::folder::{parse_segment_name, segment_name};
use super::state::State;
use super::sync_mark::SyncMark;
use crate::StoreError;

const PLAIN_VERSION: u32 = 1;
/// The files are the same, but a fanwise that knows no encryption must not take their values for plain text.
const ENCRYPTED_VERSION: u32 = 2;
/// Every version's format file begins with this and its number.
const TITLE: &str = "fanwise data folder, format ";
/// What file systems and file managers put in a folder that its owner would call empty.
const CLUTTER: [&str; 2] = ["lost+found", ".DS_Store"];

/// Whether the folder holds a store, whole or not. `false` means that one may be made there.
pub fn holds_store(folder: &Folder) -> Result<bool, StoreError> {
    let mut names = folder.names()?;
    names.retain(|name| !CLUTTER.contains(&name.as_str()));
    let has = |wanted: &str| names.iter().any(|name| name == wanted);

    let first_files = [
        NEW_FORMAT,
        SYNC_MARK,
        NEW_CHECKPOINT,
        CHECKPOINT,
        &segment_name(FIRST_LOG),
    ];
    let is_half_made = has(NEW_FORMAT)
        && names
            .iter()
            .all(|name| first_files.contains(&name.as_str()));
    if names.is_empty() || is_half_made {
        return Ok(false);
    }
    let has_title = has(FORMAT) && read_text(folder)?.starts_with(TITLE);
    if has_title
        || (has(SYNC_MARK)
            && (has(CHECKPOINT) || names.iter().any(|name| parse_segment_name(name).is_some())))
    {
        return Ok(true);
    }
    Err(StoreError::ForeignFolder {
        dir: folder.dir.clone(),
    })
}

/// Checks the version. Returns the store's id, and whether it is encrypted.
pub fn read(folder: &Folder) -> Result<(u64, bool), StoreError> {
    let path = folder.dir.join(FORMAT);
    let text = read_text(folder)?;
    let mut lines = text.lines();
    let version = lines
        .next()
        .and_then(|line| line.strip_prefix(TITLE)?.parse().ok());
    if let Some(found) = version.filter(|found| *found > ENCRYPTED_VERSION) {
        return Err(StoreError::NewerFormat {
            path,
            found,
            supported: ENCRYPTED_VERSION,
        });
    }
    let is_encrypted = version == Some(ENCRYPTED_VERSION);
    lines
        .next()
        .and_then(|line| u64::from_str_radix(line.split(' ').nth(1)?, 16).ok())
        .filter(|store_id| text == text_for(*store_id, is_encrypted))
        .map(|store_id| (store_id, is_encrypted))
        .ok_or_else(|| StoreError::damaged(path, "it fails its checksum"))
}

/// Makes an empty store. The format file gets its name last, so a crash before then leaves a folder to start over in.
pub fn create(folder: &mut Folder) -> Result<(), StoreError> {
    folder.store_id = RandomState::new().hash_one(&folder.dir);
    write_new(folder, false)?;
    folder.sync()?;

    SyncMark::create(folder)?;
    folder.open_segment(FIRST_LOG, Access::Create)?.sync()?;
    let mut state = State::default();
    state.add_segment(FIRST_LOG, 0, 0);
    checkpoint::write(folder, &state.view())?;
    folder.rename(NEW_FORMAT, FORMAT)?;
    folder.sync()
}

pub fn mark_encrypted(folder: &Folder) -> Result<(), StoreError> {
    write_new(folder, true)?;
    folder.rename(NEW_FORMAT, FORMAT)?;
    folder.sync()
}

fn write_new(folder: &Folder, is_encrypted: bool) -> Result<(), StoreError> {
    let format = folder.open(NEW_FORMAT, Access::Create)?;
    format.write(text_for(folder.store_id, is_encrypted).as_bytes(), 0)?;
    format.sync()
}

fn read_text(folder: &Folder) -> Result<String, StoreError> {
    Ok(String::from_utf8_lossy(&folder.open(FORMAT, Access::Read)?.read_start(4096)?).into_owned())
}

fn text_for(store_id: u64, is_encrypted: bool) -> String {
    let version = if is_encrypted {
        ENCRYPTED_VERSION
    } else {
        PLAIN_VERSION
    };
    format!(
        "{TITLE}{version}\nid {store_id:016x} {:016x}\n",
        xxh3_64(&store_id.to_le_bytes())
    )
}
