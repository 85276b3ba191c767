//! The store in a local folder: an append-only log of commits, and a map in memory from each key to its value's place.
//!
//! `docs/storage.md` describes the files and why they are safe.

mod checkpoint;
mod encrypted;
mod file;
mod folder;
mod format;
mod frame;
mod inspect;
mod key_map;
mod leaf;
mod log;
mod pack;
mod plan;
mod recovery;
mod space;
mod state;
mod sync_mark;
mod upkeep;
mod values;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

pub use self::encrypted::{create_folder, open_folder};
use self::folder::{Folder, NEW_CHECKPOINT, segment_name};
use self::frame::{full_key, split_key};
pub use self::inspect::{LostRecord, Report, salvage, verify};
use self::leaf::Entries;
use self::log::Log;
use self::space::Space;
use self::state::{Pin, State, active_log};
use self::sync_mark::SyncMark;
use self::upkeep::{Upkeep, Wakeup};
use self::values::{GO_ON, MAX_STEP_BYTES, MAX_STEP_ENTRIES};
use crate::error::IoContext;
use crate::import::marks_unfinished;
use crate::{Batch, Keyring, Room, ScanVisitor, SnapshotVisitor, Store, StoreError, Table};

/// A scan reads this many records first and then twice as many each time, since its visitor may want only a few.
const FIRST_STEP_ENTRIES: usize = 16;
/// Index values lie scattered among the bodies. After a reboot, reading them is bound by the disk's latency, not the CPU.
const CHECK_THREADS: usize = 16;
const MIN_LEAVES_PER_THREAD: usize = 32;

/// A store in a local folder. Dropping it closes it cleanly.
pub struct EmbeddedStore {
    shared: Arc<Shared>,
    upkeep_thread: Option<JoinHandle<()>>,
}

/// What callers and the upkeep thread share. Locks nest in the order `upkeep`, `log`, `state`.
struct Shared {
    upkeep: Mutex<Upkeep>,
    log: Mutex<Log>,
    state: RwLock<State>,
    /// Logs that nothing needs any more, kept for their files to be reused.
    spare_logs: Mutex<Vec<u32>>,
    sync_mark: SyncMark,
    space: Space,
    wakeup: Wakeup,
    failure: OnceLock<String>,
    segment_bytes: u64,
    folder: Folder,
}

impl EmbeddedStore {
    /// Opens the store in `dir`, or makes one if `dir` is missing or empty. A refusal leaves every file as it was.
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        Self::open_with_segment_bytes(dir, None)
    }

    /// Like [`open`](Self::open), with a chosen size of file. Small ones let a test reach every path with little data.
    pub fn open_with_segment_bytes(
        dir: &Path,
        segment_bytes: Option<u64>,
    ) -> Result<Self, StoreError> {
        Self::open_with(dir, segment_bytes, None)
    }

    /// Also opens a folder that `keys` encrypt. Its values show as they are stored until [`encrypt`](Self::encrypt).
    pub fn open_with(
        dir: &Path,
        segment_bytes: Option<u64>,
        keys: Option<&Keyring>,
    ) -> Result<Self, StoreError> {
        Folder::make(dir)?;
        let mut folder = Folder::lock(dir)?;
        if !format::holds_store(&folder)? {
            format::create(&mut folder)?;
        }
        let mut state = recovery::recover(&mut folder, &mut Err)?;
        encrypted::check_keys(&folder, &state, keys)?;
        check_index(&folder, &mut state)?;

        // A killed process may have renamed a checkpoint without syncing, and files are about to go on its word.
        folder.sync()?;
        folder.discard(NEW_CHECKPOINT);
        for leftover in folder
            .segments()?
            .into_iter()
            .filter(|id| !state.segments.contains_key(id))
        {
            folder.discard(&segment_name(leftover));
        }
        let disk_bytes = folder.disk_bytes().map_or(0, |(size, _)| size);
        let segment_bytes = segment_bytes
            .unwrap_or(space::segment_bytes_for(disk_bytes))
            .max(1);
        let active = active_log(&state.segments);
        let length = state
            .segments
            .get(&active)
            .map_or(0, |segment| segment.bytes);
        let log = Log::resume(&folder, active, length, state.commit, segment_bytes)?;
        let sync_mark = SyncMark::open(&folder)?;
        sync_mark.record(state.commit)?;
        sync_mark.sync()?;

        let shared = Arc::new(Shared {
            upkeep: Mutex::default(),
            log: Mutex::new(log),
            space: Space::new(segment_bytes, state.keys.leaf_bytes(), &state.segments),
            state: RwLock::new(state),
            spare_logs: Mutex::default(),
            sync_mark,
            wakeup: Wakeup::default(),
            failure: OnceLock::new(),
            segment_bytes,
            folder,
        });
        let for_upkeep = shared.clone();
        let thread = thread::Builder::new()
            .name("store-upkeep".into())
            .spawn(move || upkeep::run(&for_upkeep))
            .doing("start the upkeep of", dir)?;
        Ok(Self {
            shared,
            upkeep_thread: Some(thread),
        })
    }

    /// Panics if what the store has in memory contradicts itself or the folder. It reads every key, so it is for tests.
    pub fn assert_invariants(&self) {
        let shared = &self.shared;
        let (_upkeep, _log) = (shared.upkeep.lock(), shared.log.lock());
        let state = &mut *shared.state.write();
        state.assert_invariants();
        for (id, segment) in &state.segments {
            let file = shared.folder.dir.join(segment_name(*id)).metadata();
            assert!(
                file.is_ok_and(|it| it.len() >= segment.bytes),
                "a segment's file holds all its frames"
            );
        }
    }

    /// Gives back now the disk space that an idle store would give back within seconds.
    pub fn compact(&self) -> Result<(), StoreError> {
        self.shared.check_running()?;
        while self.shared.upkeep.lock().step(&self.shared, true)? {}
        Ok(())
    }
}

/// Reads every Index value, so that damage to one is refused before any file is changed.
fn check_index(folder: &Folder, state: &mut State) -> Result<(), StoreError> {
    let in_index = |key: &[u8]| split_key(key).0 == Table::Index;
    let mut leaves = state.view().leaves;
    leaves.truncate(leaves.partition_point(|leaf| in_index(&leaf.first_key())));
    let check = |key: &[u8], _, value: Result<&[u8], StoreError>| {
        let (table, key) = split_key(key);
        if marks_unfinished(table, key) {
            Err(StoreError::Unfinished)
        } else {
            value.and(GO_ON)
        }
    };
    let check_part = |part| values::read_leaves(folder, part, |key, _| in_index(key), check);
    let mut parts = leaves.chunks(
        leaves
            .len()
            .div_ceil(CHECK_THREADS)
            .max(MIN_LEAVES_PER_THREAD),
    );
    thread::scope(|scope| {
        let own_part = parts.next().unwrap_or_default();
        let others: Vec<_> = parts
            .map(|part| thread::Builder::new().spawn_scoped(scope, move || check_part(part)))
            .collect();
        check_part(own_part)?;
        others.into_iter().try_for_each(|other| {
            other
                .doing("start a check of", &folder.dir)?
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

impl Shared {
    fn check_running(&self) -> Result<(), StoreError> {
        self.failure.get().map_or(Ok(()), |cause| {
            Err(StoreError::Stopped {
                cause: cause.clone(),
            })
        })
    }

    fn stop(&self, error: &StoreError) {
        self.failure.get_or_init(|| error.to_string());
    }

    /// Changes the log. A failure leaves its content unknown, so it stops the store.
    fn with_log(
        &self,
        change: impl FnOnce(&mut Log) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut log = self.log.lock();
        self.check_running()?;
        change(&mut log).inspect_err(|error| self.stop(error))
    }

    fn roll(&self, log: &mut Log) -> Result<(), StoreError> {
        let spare = self.spare_logs.lock().pop();
        let next = log.roll(&self.folder, spare)?;
        self.state.write().add_segment(next, 0, 0);
        Ok(())
    }

    fn append(&self, log: &mut Log, batch: &Batch) -> Result<(), StoreError> {
        batch.check_limits()?;
        let rolls = log.is_full();
        if rolls {
            self.roll(log)?;
        }
        let frame = log.append(batch)?;
        self.sync_mark.record(frame.commit)?;
        let checkpoint_bytes = {
            let mut state = self.state.write();
            state.apply(&frame);
            state.keys.leaf_bytes()
        };
        self.space
            .note_write(frame.end - frame.offset, checkpoint_bytes);
        self.wakeup
            .committed(rolls && self.space.must_reclaim(&self.folder));
        Ok(())
    }

    /// Fills `entries` with up to `limit` from `[from, to)`, and pins their segments.
    fn list(
        &self,
        from: &[u8],
        to: &[u8],
        limit: usize,
        entries: &mut Entries,
    ) -> BTreeMap<u32, Option<Pin>> {
        let state = self.state.read();
        let mut pins = BTreeMap::new();
        entries.clear();
        for (_, leaf) in state.keys.leaves_from(from) {
            let mut cursor = leaf.cursor();
            while let Some((key, location)) = cursor.advance() {
                if key >= to || entries.len() >= limit || entries.value_bytes >= MAX_STEP_BYTES {
                    return pins;
                }
                if key >= from {
                    entries.push(key, location);
                    pins.entry(location.file)
                        .or_insert_with(|| state.pin(location.file));
                }
            }
        }
        pins
    }
}

impl Store for EmbeddedStore {
    fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        self.shared.with_log(|log| {
            if batch.is_empty() {
                Ok(())
            } else {
                self.shared.append(log, &batch)
            }
        })
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        let key = full_key(table, key);
        let (location, _pin) = {
            let state = self.shared.state.read();
            let Some(location) = state.keys.get(&key) else {
                return Ok(None);
            };
            (location, state.pin(location.file))
        };
        values::read_one(&self.shared.folder, &key, location).map(Some)
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<(), StoreError> {
        let mut from = full_key(table, from);
        let to = to.map_or(vec![table as u8 + 1], |to| full_key(table, to));
        let mut visit =
            |key: &[u8], _, value: Result<&[u8], StoreError>| Ok(visit(split_key(key).1, value?));
        let (mut entries, mut buffer, mut limit) =
            (Entries::default(), Vec::new(), FIRST_STEP_ENTRIES);
        self.shared.state.write().settle();
        loop {
            let _pins = self.shared.list(&from, &to, limit, &mut entries);
            let Some((last, _)) = entries.iter().next_back() else {
                return Ok(());
            };
            if values::read_many(&self.shared.folder, &entries, &mut buffer, &mut visit)?.is_break()
            {
                return Ok(());
            }
            from = [last, &[0]].concat();
            limit = (2 * limit).min(MAX_STEP_ENTRIES);
        }
    }

    fn snapshot(&self, visit: &mut SnapshotVisitor<'_>) -> Result<(), StoreError> {
        let view = self.shared.state.write().view();
        let visit = |key: &[u8], _, value: Result<&[u8], StoreError>| {
            let (table, key) = split_key(key);
            Ok(visit(table, key, value?))
        };
        values::read_leaves(&self.shared.folder, &view.leaves, |_, _| true, visit)
    }

    fn erase_old_values(&self) -> Result<(), StoreError> {
        upkeep::erase_old_values(&self.shared)
    }

    fn is_nearly_full(&self) -> bool {
        self.shared.space.is_nearly_full(&self.shared.folder)
    }

    fn room(&self) -> Option<Room> {
        Some(self.shared.space.room(&self.shared.folder))
    }

    fn is_short_of_space(&self) -> bool {
        self.shared.space.is_short(&self.shared.folder)
    }

    fn commit_bytes_max(&self) -> u64 {
        // One commit may be syncing while the next fills, and a log keeps a second copy of a message.
        self.shared.space.spare_bytes(&self.shared.folder) / 4
    }
}

impl Drop for EmbeddedStore {
    fn drop(&mut self) {
        let shared = &self.shared;
        shared.wakeup.close();
        if let Some(thread) = self.upkeep_thread.take() {
            let _ = thread.join();
        }
        for spare in shared.spare_logs.lock().drain(..) {
            shared.folder.discard(&segment_name(spare));
        }
        // Every commit is durable already; this only spares the next start a search of the log's unused end.
        if let Err(error) = shared.log.lock().trim().and(shared.sync_mark.sync()) {
            tracing::warn!("cannot close the store cleanly: {error}");
        }
    }
}
