//! The background work: syncing the last commit's number, writing checkpoints and giving space back.
//! It sleeps when there is none.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::folder::{is_log, segment_name};
use super::plan::{Pace, Situation};
use super::state::{LogAmount, Segment, active_log};
use super::{Shared, checkpoint, pack};
use crate::StoreError;

const TICK: Duration = Duration::from_millis(500);
/// The store counts as idle after this many ticks with no commit.
const IDLE_TICKS: u32 = 4;
const MAX_SPARE_LOGS: usize = 8;
/// Half of what a nearly full disk still has room for.
const SEGMENTS_ERASED_AT_ONCE: usize = 4;

/// How other threads call on the upkeep thread.
#[derive(Default)]
pub struct Wakeup {
    signals: Mutex<Signals>,
    changed: Condvar,
}

#[derive(Default)]
struct Signals {
    has_committed: bool,
    is_urgent: bool,
    is_asleep: bool,
    is_closing: bool,
}

impl Wakeup {
    /// Notes a commit. An urgent one does not wait for the next tick.
    pub fn committed(&self, is_urgent: bool) {
        let mut signals = self.signals.lock();
        signals.has_committed = true;
        signals.is_urgent |= is_urgent;
        if signals.is_asleep || is_urgent {
            self.changed.notify_one();
        }
    }

    pub fn close(&self) {
        self.signals.lock().is_closing = true;
        self.changed.notify_one();
    }

    /// Waits a tick, after first sleeping until a commit if asked to. Says whether there was one; `None` on closing.
    fn wait(&self, sleep: bool) -> Option<bool> {
        let mut signals = self.signals.lock();
        signals.is_asleep = sleep;
        self.changed.wait_while(&mut signals, |signals| {
            sleep && !signals.has_committed && !signals.is_closing
        });
        signals.is_asleep = false;
        self.changed.wait_while_for(
            &mut signals,
            |signals| !signals.is_urgent && !signals.is_closing,
            TICK,
        );
        signals.is_urgent = false;
        (!signals.is_closing).then(|| std::mem::take(&mut signals.has_committed))
    }
}

/// The body of the upkeep thread.
pub fn run(shared: &Shared) {
    let (mut quiet_ticks, mut sleep, mut was_failing) = (0u32, false, false);
    while let Some(has_committed) = shared.wakeup.wait(sleep) {
        quiet_ticks = if has_committed {
            0
        } else {
            quiet_ticks.saturating_add(1)
        };
        if has_committed && let Err(error) = shared.sync_mark.sync() {
            shared.stop(&error);
        }
        if let Err(error) = shared.check_running() {
            tracing::error!("{error}");
            return;
        }
        let is_idle = quiet_ticks >= IDLE_TICKS;
        let mut upkeep = shared.upkeep.lock();
        let outcome = upkeep.step(shared, is_idle);
        sleep = is_idle && matches!(outcome, Ok(false)) && upkeep.retired.is_empty();
        match &outcome {
            Err(error @ StoreError::Damaged { .. }) => shared.stop(error),
            // Commits do not depend on this work, and a full disk may have room again at the next tick.
            Err(error) if !was_failing => {
                tracing::warn!("cannot give disk space back for now: {error}")
            }
            _ => {}
        }
        was_failing = outcome.is_err();
    }
}

/// Replaces every segment with a copy of its live records, while commits go on.
pub fn erase_old_values(shared: &Shared) -> Result<(), StoreError> {
    let old: Vec<u32> = {
        let mut upkeep = shared.upkeep.lock();
        upkeep.is_erasing = true;
        upkeep.release_files(shared, Pace::Idle);
        shared.with_log(|log| shared.roll(log))?;
        let segments = &shared.state.read().segments;
        let active = active_log(segments);
        segments
            .keys()
            .copied()
            .filter(|id| *id != active)
            .collect()
    };
    for segments in old.chunks(SEGMENTS_ERASED_AT_ONCE) {
        let mut upkeep = shared.upkeep.lock();
        pack::empty_segments(shared, &segments.iter().copied().collect())?;
        upkeep.write_checkpoint(shared)?;
        upkeep.release_files(shared, Pace::Idle);
    }
    // A backup may still be reading some.
    loop {
        let mut upkeep = shared.upkeep.lock();
        upkeep.release_files(shared, Pace::Idle);
        if upkeep.retired.is_empty() {
            upkeep.is_erasing = false;
            return Ok(());
        }
        drop(upkeep);
        std::thread::sleep(TICK);
    }
}

#[derive(Default)]
pub struct Upkeep {
    /// No log's file is reused meanwhile, since it would keep old values beyond its new end.
    is_erasing: bool,
    earlier_live_bytes: BTreeMap<u32, u64>,
    checkpointed: LogAmount,
    /// Empty segments that the checkpoint on disk may still need.
    dead: Vec<(u32, Segment)>,
    /// Empty segments that only a reader may still need.
    retired: Vec<(u32, Segment)>,
}

impl Upkeep {
    /// Does one bounded round of work, and says whether there was any.
    pub fn step(&mut self, shared: &Shared, is_idle: bool) -> Result<bool, StoreError> {
        let pace = match (is_idle, shared.space.must_reclaim(&shared.folder)) {
            (_, true) => Pace::NearlyFull,
            (true, false) => Pace::Idle,
            (false, false) => Pace::Busy,
        };
        self.release_files(shared, pace);

        let (segments, applied, checkpoint_bytes) = {
            let mut state = shared.state.write();
            state.settle();
            (
                state.segments.clone(),
                state.applied,
                state.keys.leaf_bytes(),
            )
        };
        shared.space.note_segments(&segments);
        let situation = Situation {
            pace,
            segments: &segments,
            earlier_live_bytes: &self.earlier_live_bytes,
            since_checkpoint: LogAmount {
                bytes: applied.bytes - self.checkpointed.bytes,
                writes: applied.writes - self.checkpointed.writes,
            },
            checkpoint_bytes,
            segment_bytes: shared.segment_bytes,
            spare_disk_bytes: shared.space.spare_bytes(&shared.folder),
        };
        let (should_roll, plan) = (situation.should_roll(), situation.plan());
        self.earlier_live_bytes = segments
            .into_iter()
            .map(|(id, segment)| (id, segment.live_bytes))
            .collect();

        if should_roll {
            shared.with_log(|log| shared.roll(log))?;
            return Ok(true);
        }
        if plan.is_none() && self.dead.is_empty() {
            return Ok(false);
        }
        let packed = match plan.filter(|plan| !plan.segments_to_empty.is_empty()) {
            Some(plan) => pack::empty_segments(shared, &plan.segments_to_empty),
            None => Ok(()),
        };
        // When copying fails for lack of room, a checkpoint can still free the segments that are empty already.
        if !matches!(packed, Err(StoreError::Damaged { .. })) {
            self.write_checkpoint(shared)?;
            self.release_files(shared, pace);
        }
        packed.map(|()| true)
    }

    fn write_checkpoint(&mut self, shared: &Shared) -> Result<(), StoreError> {
        let view = {
            let mut state = shared.state.write();
            self.dead.extend(state.remove_dead_segments());
            state.view()
        };
        checkpoint::write(&shared.folder, &view)?;
        self.checkpointed = view.applied;
        self.retired.append(&mut self.dead);
        Ok(())
    }

    /// Deletes the retired segments that no reader needs, but keeps a few logs for reuse while commits are coming.
    fn release_files(&mut self, shared: &Shared, pace: Pace) {
        let max_spares = if pace == Pace::Busy {
            MAX_SPARE_LOGS
        } else {
            0
        };
        let mut unwanted = Vec::new();
        for (id, _) in self
            .retired
            .extract_if(.., |(_, segment)| segment.pin.is_last())
        {
            shared.folder.close_segment(id);
            if is_log(id) && !self.is_erasing {
                shared.spare_logs.lock().push(id)
            } else {
                unwanted.push(id)
            }
        }
        {
            let mut spares = shared.spare_logs.lock();
            let kept = spares.len().min(max_spares);
            unwanted.extend(spares.drain(kept..));
        }
        for id in unwanted {
            shared.folder.discard(&segment_name(id));
            shared.space.note_files_deleted();
        }
    }
}
