//! Free disk space, and how much of it to hold back so that a nearly full store can still drain.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::folder::Folder;
use super::state::Segments;
use crate::Room;

const MIN_SEGMENT_BYTES: u64 = 64 << 10;
const MAX_SEGMENT_BYTES: u64 = 32 << 20;
const RESERVED_SEGMENTS: u64 = 8;
const READING_LIFE: Duration = Duration::from_millis(100);

/// Space comes back a segment at a time, so a small disk gets small segments.
pub fn segment_bytes_for(disk_bytes: u64) -> u64 {
    match disk_bytes {
        0 => MAX_SEGMENT_BYTES,
        _ => (disk_bytes / 64).clamp(MIN_SEGMENT_BYTES, MAX_SEGMENT_BYTES),
    }
}

fn size_of_all(segments: &Segments) -> u64 {
    segments.values().map(|it| it.bytes).sum()
}

pub struct Space {
    segment_bytes: u64,
    reading: Mutex<Reading>,
}

struct Reading {
    taken: Option<Instant>,
    free_bytes: u64,
    used_bytes: u64,
    checkpoint_bytes: u64,
}

impl Space {
    pub fn new(segment_bytes: u64, checkpoint_bytes: u64, segments: &Segments) -> Self {
        Self {
            segment_bytes,
            reading: Mutex::new(Reading {
                taken: None,
                free_bytes: u64::MAX,
                used_bytes: size_of_all(segments),
                checkpoint_bytes,
            }),
        }
    }

    /// Counts a write against the last reading, since a fast writer could use up the reserve before the next.
    pub fn note_write(&self, bytes: u64, checkpoint_bytes: u64) {
        let mut reading = self.reading.lock();
        reading.free_bytes = reading.free_bytes.saturating_sub(bytes);
        reading.used_bytes += bytes;
        reading.checkpoint_bytes = checkpoint_bytes;
    }

    pub fn note_segments(&self, segments: &Segments) {
        self.reading.lock().used_bytes = size_of_all(segments);
    }

    pub fn note_files_deleted(&self) {
        self.reading.lock().taken = None;
    }

    /// The free space besides what checkpoints need.
    pub fn spare_bytes(&self, folder: &Folder) -> u64 {
        let mut reading = self.reading.lock();
        if reading
            .taken
            .is_none_or(|taken| taken.elapsed() >= READING_LIFE)
        {
            reading.taken = Some(Instant::now());
            // A file system that gives no figures is taken to have room; a commit that finds none fails safely.
            reading.free_bytes = folder
                .disk_bytes()
                .ok()
                .filter(|(size, _)| *size > 0)
                .map_or(u64::MAX, |(_, free)| free);
        }
        reading
            .free_bytes
            .saturating_sub(2 * reading.checkpoint_bytes)
    }

    pub fn room(&self, folder: &Folder) -> Room {
        let (spare, reserve) = (
            self.spare_bytes(folder),
            RESERVED_SEGMENTS * self.segment_bytes,
        );
        Room {
            used: self.reading.lock().used_bytes,
            free: spare.saturating_sub(reserve),
            free_for_jobs: spare.saturating_sub(reserve / 2),
        }
    }

    pub fn is_short(&self, folder: &Folder) -> bool {
        let room = self.room(folder);
        room.free < 3 * RESERVED_SEGMENTS * self.segment_bytes || room.is_short()
    }

    /// Whether dead records would soon take the room that a full queue has left for the others.
    pub fn must_reclaim(&self, folder: &Folder) -> bool {
        let room = self.room(folder);
        room.free == 0 || room.is_less_free_than(25)
    }

    pub fn is_nearly_full(&self, folder: &Folder) -> bool {
        self.spare_bytes(folder) < RESERVED_SEGMENTS * self.segment_bytes
    }
}
