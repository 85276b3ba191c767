//! A data folder: its lock, the names of its files, and a bounded set of them kept open for reading.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::file::{Access, DataFile};
use crate::StoreError;
use crate::error::IoContext;

pub const FORMAT: &str = "format";
pub const NEW_FORMAT: &str = "format.new";
pub const SYNC_MARK: &str = "witness";
pub const CHECKPOINT: &str = "checkpoint";
pub const NEW_CHECKPOINT: &str = "checkpoint.new";

/// Segments are numbered: logs with even numbers and packs with odd ones. Other files take the number 0.
pub const FIRST_LOG: u32 = 2;
pub const FIRST_PACK: u32 = 1;
pub const SEGMENT_STEP: u32 = 2;

/// A killed process holds its lock until the kernel has cleared it away.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);
const MAX_OPEN_SEGMENTS: usize = 64;

pub fn is_log(segment: u32) -> bool {
    segment.is_multiple_of(SEGMENT_STEP)
}

pub fn segment_name(segment: u32) -> String {
    format!(
        "{segment:010}.{}",
        if is_log(segment) { "log" } else { "pack" }
    )
}

pub fn parse_segment_name(name: &str) -> Option<u32> {
    let segment = name.split_once('.')?.0.parse().ok()?;
    (segment_name(segment) == name).then_some(segment)
}

/// A folder that no other process can open while this value lives.
pub struct Folder {
    pub dir: PathBuf,
    /// Random, and fixed when the store is made. Zero until the format file has been read.
    pub store_id: u64,
    /// What the format file said when the folder was opened.
    pub is_encrypted: bool,
    handle: File,
    open_segments: Mutex<VecDeque<Arc<DataFile>>>,
}

impl Folder {
    /// Makes `dir` and its missing parents, durably.
    pub fn make(dir: &Path) -> Result<(), StoreError> {
        let dir = std::path::absolute(dir).doing("find", dir)?;
        let missing = dir.ancestors().take_while(|path| !path.exists()).count();
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&dir)
            .doing("make the folder", &dir)?;
        dir.ancestors()
            .skip(1)
            .take(missing)
            .try_for_each(|parent| {
                File::open(parent)
                    .and_then(|parent| parent.sync_all())
                    .doing("sync", parent)
            })
    }

    /// Locks the folder itself, so there is no lock file to leave behind or to delete by mistake.
    pub fn lock(dir: &Path) -> Result<Self, StoreError> {
        let handle = File::open(dir).doing("open", dir)?;
        let started = Instant::now();
        loop {
            match handle.try_lock() {
                Ok(()) => {
                    return Ok(Self {
                        dir: dir.into(),
                        store_id: 0,
                        is_encrypted: false,
                        handle,
                        open_segments: Mutex::default(),
                    });
                }
                Err(TryLockError::Error(cause)) => return Err(cause).doing("lock", dir),
                Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_TIMEOUT => {
                    thread::sleep(LOCK_TIMEOUT / 50)
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(StoreError::Locked { dir: dir.into() });
                }
            }
        }
    }

    pub fn names(&self) -> Result<Vec<String>, StoreError> {
        fs::read_dir(&self.dir)
            .and_then(|entries| {
                entries
                    .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                    .collect()
            })
            .doing("list", &self.dir)
    }

    /// The numbers of the segments present, rising.
    pub fn segments(&self) -> Result<Vec<u32>, StoreError> {
        let mut segments: Vec<_> = self
            .names()?
            .iter()
            .filter_map(|name| parse_segment_name(name))
            .collect();
        segments.sort_unstable();
        Ok(segments)
    }

    pub fn open(&self, name: &str, access: Access) -> Result<DataFile, StoreError> {
        DataFile::open(self.dir.join(name), access, self.store_id, 0)
    }

    pub fn open_segment(&self, segment: u32, access: Access) -> Result<DataFile, StoreError> {
        DataFile::open(
            self.dir.join(segment_name(segment)),
            access,
            self.store_id,
            segment,
        )
    }

    /// A segment to read from, kept open for the next reader.
    pub fn segment(&self, segment: u32) -> Result<Arc<DataFile>, StoreError> {
        let mut open = self.open_segments.lock();
        if let Some(file) = open.iter().find(|file| file.id == segment) {
            return Ok(file.clone());
        }
        let file = Arc::new(self.open_segment(segment, Access::Read)?);
        open.truncate(MAX_OPEN_SEGMENTS - 1);
        open.push_front(file.clone());
        Ok(file)
    }

    /// Closes a segment that has no more readers; a deleted file keeps its space for as long as it is open.
    pub fn close_segment(&self, segment: u32) {
        self.open_segments.lock().retain(|file| file.id != segment);
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<(), StoreError> {
        let from = self.dir.join(from);
        fs::rename(&from, self.dir.join(to)).doing("rename", &from)
    }

    /// Deletes a file that nothing refers to. One that stays only wastes space, until the next start tries again.
    pub fn discard(&self, name: &str) {
        let path = self.dir.join(name);
        if let Err(error) = fs::remove_file(&path)
            && error.kind() != std::io::ErrorKind::NotFound
        {
            tracing::warn!("cannot delete {}: {error}", path.display());
        }
    }

    /// Makes the names of the files durable.
    pub fn sync(&self) -> Result<(), StoreError> {
        self.handle.sync_all().doing("sync", &self.dir)
    }

    /// The size of the disk, and how much of it is free, in bytes.
    pub fn disk_bytes(&self) -> Result<(u64, u64), StoreError> {
        let disk = rustix::fs::fstatvfs(&self.handle)
            .map_err(Into::into)
            .doing("measure the disk of", &self.dir)?;
        Ok((
            disk.f_blocks.saturating_mul(disk.f_frsize),
            disk.f_bavail.saturating_mul(disk.f_frsize),
        ))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the handle.
        let _ = self.handle.unlock();
    }
}
