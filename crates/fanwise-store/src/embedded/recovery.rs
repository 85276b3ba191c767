//! Working out a store's state from its files, without changing them.
//!
//! Opening, verifying and salvaging all go through here. They differ in what they do with a fault.

use std::ops::Range;

use bytes::Bytes;

use super::file::Access;
use super::folder::{CHECKPOINT, Folder, SEGMENT_STEP, SYNC_MARK, is_log, segment_name};
use super::frame::{Frame, FrameReader, split_key};
use super::state::{State, active_log};
use super::sync_mark::SyncMark;
use super::{checkpoint, format};
use crate::StoreError;

/// Takes each fault found. It returns the fault to give up, or `Ok` to go on with what can be read.
pub type OnFault<'a> = dyn FnMut(StoreError) -> Result<(), StoreError> + 'a;

pub fn recover(folder: &mut Folder, on_fault: &mut OnFault<'_>) -> Result<State, StoreError> {
    let known_synced = identify(folder, on_fault)?;
    let loaded = checkpoint::read(folder);
    if let Some(damage) = loaded.damage {
        on_fault(damage)?;
    }
    let mut recovery = Recovery {
        folder,
        state: loaded.state,
        known_synced,
        on_fault,
    };
    if !loaded.gaps.is_empty() {
        recovery.rebuild(&loaded.gaps)?;
    }
    if loaded.has_manifest {
        recovery.check_segment_lengths()?;
        recovery.replay()?;
    }
    recovery.check_against_sync_mark()?;
    Ok(recovery.state)
}

/// Notes in the folder what its format file says, and returns the last commit known to have been synced.
fn identify(folder: &mut Folder, on_fault: &mut OnFault<'_>) -> Result<u64, StoreError> {
    let last_synced = SyncMark::read(folder);
    (folder.store_id, folder.is_encrypted) = match (format::read(folder), &last_synced) {
        (Ok(format), _) => format,
        (Err(fault @ StoreError::Damaged { .. }), Ok(last_synced)) => {
            on_fault(fault).map(|()| (last_synced.store_id, false))?
        }
        (Err(error), _) => return Err(error),
    };
    let fault = match last_synced {
        Ok(last_synced) if last_synced.store_id == folder.store_id => return Ok(last_synced.commit),
        Ok(_) => StoreError::damaged(
            folder.dir.join(SYNC_MARK),
            "it belongs to another data folder",
        ),
        Err(fault) => fault,
    };
    on_fault(fault).map(|()| 0)
}

struct Recovery<'a, 'f> {
    folder: &'a Folder,
    state: State,
    known_synced: u64,
    on_fault: &'a mut OnFault<'f>,
}

impl Recovery<'_, '_> {
    fn check_segment_lengths(&mut self) -> Result<(), StoreError> {
        for (id, segment) in &self.state.segments {
            let checked = self
                .folder
                .open_segment(*id, Access::Read)
                .and_then(|file| match file.length()? {
                    length if length >= segment.bytes => Ok(()),
                    length => Err(file.damaged(format!(
                        "it has {length} bytes, but should have {}",
                        segment.bytes
                    ))),
                });
            checked.or_else(&mut *self.on_fault)?;
        }
        Ok(())
    }

    /// Applies the commits that follow the checkpoint.
    fn replay(&mut self) -> Result<(), StoreError> {
        let mut expected = active_log(&self.state.segments);
        let mut logs = self.folder.segments()?;
        logs.retain(|segment| is_log(*segment) && *segment >= expected);
        for &log in &logs {
            if log != expected && !self.state.segments.contains_key(&expected) {
                self.fault_in(expected, "the file is missing".into())?;
            }
            expected = log.saturating_add(SEGMENT_STEP);
            self.replay_log(log, Some(&log) == logs.last())
                .or_else(&mut *self.on_fault)?;
        }
        Ok(())
    }

    fn replay_log(&mut self, log: u32, is_last: bool) -> Result<(), StoreError> {
        let file = self.folder.open_segment(log, Access::Read)?;
        let mut reader = FrameReader::new(&file)?;
        if !self.state.segments.contains_key(&log) {
            self.state.add_segment(log, 0, 0);
        }
        let mut offset = self.state.segments[&log].bytes;
        while let Some(frame) = self.next_commit(&mut reader, offset)? {
            let expected = self.state.commit + 1;
            if frame.offset != offset || frame.commit != expected {
                let lost = describe_commits(expected, frame.commit.saturating_sub(1));
                self.fault_in(
                    log,
                    format!(
                        "{lost} should come before byte {}, but cannot be read",
                        frame.offset
                    ),
                )?;
            }
            self.state.apply(&frame);
            offset = frame.end;
        }
        // Each commit is synced before the next is written, so only the end of the last log can be torn.
        if !is_last && offset < reader.file_length {
            self.fault_in(log, format!("it cannot be read from byte {offset} on"))?;
        }
        Ok(())
    }

    /// The first frame from `offset` on that was written whole.
    fn next_commit(
        &mut self,
        reader: &mut FrameReader,
        mut offset: u64,
    ) -> Result<Option<Frame>, StoreError> {
        while let Some(frame) = reader.frame_from(offset)? {
            // Even a torn frame shows that the commit before it was synced.
            self.known_synced = self.known_synced.max(frame.commit.saturating_sub(1));
            // A known_synced frame was synced, so a bad value in it is damage, which is found when the value is read.
            if frame.commit <= self.known_synced || reader.has_whole_values(&frame)? {
                return Ok(Some(frame));
            }
            offset = frame.end;
        }
        Ok(None)
    }

    fn check_against_sync_mark(&mut self) -> Result<(), StoreError> {
        if self.state.commit >= self.known_synced {
            return Ok(());
        }
        let log = active_log(&self.state.segments);
        let end = self
            .state
            .segments
            .get(&log)
            .map_or(0, |segment| segment.bytes);
        let lost = describe_commits(self.state.commit + 1, self.known_synced);
        self.fault_in(log, format!("acknowledged {lost} should follow byte {end} or be in a later log, but cannot be read"))
    }

    /// Finds the keys in the `gaps` of a damaged checkpoint by replaying every frame that is left, oldest first.
    fn rebuild(&mut self, gaps: &[Range<Vec<u8>>]) -> Result<(), StoreError> {
        for gap in gaps {
            let (start, end) = (describe_key(&gap.start), describe_key(&gap.end));
            let detail = format!(
                "the keys from {start} to {end} have to be looked for in the segments, where deleted records may turn up too"
            );
            (self.on_fault)(StoreError::damaged(
                self.folder.dir.join(CHECKPOINT),
                detail,
            ))?;
        }
        let mut places = Vec::new();
        for segment in self.folder.segments()? {
            self.list_frames(segment, &mut places)
                .or_else(&mut *self.on_fault)?;
        }
        places.sort_unstable();
        let has_manifest = !self.state.segments.is_empty();
        for (commit, segment, offset) in places {
            let file = self.folder.segment(segment)?;
            let Some(frame) = FrameReader::new(&file)?.frame_at(offset)? else {
                continue;
            };
            for (key, location) in frame.writes() {
                if gaps.iter().any(|gap| *gap.start <= *key && *key < *gap.end) {
                    self.state.set(key, location);
                }
            }
            if !has_manifest {
                self.state.commit = commit;
            }
        }
        Ok(())
    }

    fn list_frames(
        &mut self,
        segment: u32,
        places: &mut Vec<(u64, u32, u64)>,
    ) -> Result<(), StoreError> {
        let file = self.folder.segment(segment)?;
        let mut reader = FrameReader::new(&file)?;
        let mut offset = 0;
        while let Some(frame) = self.next_commit(&mut reader, offset)? {
            places.push((frame.commit, segment, frame.offset));
            offset = frame.end;
        }
        Ok(())
    }

    fn fault_in(&mut self, segment: u32, detail: String) -> Result<(), StoreError> {
        (self.on_fault)(StoreError::damaged(
            self.folder.dir.join(segment_name(segment)),
            detail,
        ))
    }
}

fn describe_commits(first: u64, last: u64) -> String {
    if first >= last {
        format!("commit {first}")
    } else {
        format!("commits {first} to {last}")
    }
}

fn describe_key(full_key: &[u8]) -> String {
    match (full_key, split_key(full_key)) {
        ([], _) => "the first".into(),
        ([u8::MAX], _) => "the last".into(),
        (_, (table, key)) => format!("{table:?} key {:x}", Bytes::copy_from_slice(key)),
    }
}
