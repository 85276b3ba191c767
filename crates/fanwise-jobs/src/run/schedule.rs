//! Says when the next checkpoint is due. Pure.
//!
//! A checkpoint goes over the whole state, and all that it saves is doing the work since the last one again after a
//! crash. So a large state waits until that work is about as large, and a trickle of events costs a trickle of writes.

use std::time::Duration;

use tokio::time::Instant;

use super::Batch;

const PAUSE_MIN: Duration = Duration::from_secs(1);
/// However busy the job, checkpoints go over no more state than this. A second of computing counts as this much work.
const BYTES_A_SECOND_MAX: f64 = (2 << 20) as f64;
/// However quiet the job, they may go over this much.
const BYTES_A_SECOND_MIN: f64 = (64 << 10) as f64;
/// A store with little room is not helped by checkpoints that free less.
const PRESSING_WORK_MIN: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Schedule {
    /// When the last checkpoint was taken, and the size of its state, or less if that has shrunk.
    last: Option<(Instant, u64)>,
    /// The bytes of input and rows since, unless nothing has happened.
    work: Option<u64>,
}

impl Schedule {
    pub fn note(&mut self, batch: &Batch, state_bytes: u64) {
        if let Some((_, size)) = &mut self.last {
            *size = state_bytes.min(*size);
        }
        let computing = batch.time.as_secs_f64() * BYTES_A_SECOND_MAX;
        self.note_work((batch.input_bytes + batch.row_bytes) as u64 + computing as u64);
    }

    pub fn note_work(&mut self, bytes: u64) {
        *self.work.get_or_insert(0) += bytes;
    }

    pub fn note_checkpoint(&mut self, now: Instant, state_bytes: u64) {
        (self.last, self.work) = (Some((now, state_bytes)), None);
    }

    pub fn due(&self, now: Instant) -> Option<Instant> {
        let work = self.work?;
        let Some((taken, size)) = self.last else {
            return Some(now);
        };
        let busy = size as f64 / BYTES_A_SECOND_MAX;
        let quiet = size.saturating_sub(work) as f64 / BYTES_A_SECOND_MIN;
        Some(taken + PAUSE_MIN.max(Duration::from_secs_f64(busy.max(quiet))))
    }

    /// Whether the rows since the last checkpoint may soon have used up the store's `room`. Only a checkpoint lets
    /// their input go, and it needs those rows to be written first.
    pub fn is_pressing(&self, room: u64) -> bool {
        let size = self.last.map_or(0, |(_, size)| size);
        self.work >= Some((room / 4).max(size).max(PRESSING_WORK_MIN))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_state_waits_for_as_much_work() {
        let (now, mut schedule) = (Instant::now(), Schedule::default());
        assert_eq!(schedule.due(now), None);
        for (size, work, seconds) in [
            (1_000, 100, 1),
            (64 << 20, 0, 1024),
            (64 << 20, 32 << 20, 512),
            (64 << 20, 1 << 30, 32),
        ] {
            schedule.note_checkpoint(now, size);
            schedule.note_work(work);
            assert_eq!(schedule.due(now), Some(now + Duration::from_secs(seconds)));
        }
    }
}
