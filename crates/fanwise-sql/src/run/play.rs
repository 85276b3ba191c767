//! The calls that move a run on. Each pauses once its [`Slice`] is over, and goes on when it is made again.

use super::flow::Paused;
use super::pipeline::Stage;
use super::timeline::{Horizon, Played};
use super::waiting::Waiting;
use super::{Event, Fault, Outcome, Run, Slice};
use crate::error::RunError;
use crate::time::{BEGINNING, NEVER, Timestamp};
use crate::value::Value;
use std::ops::Range;
use std::task::{Poll, ready};

type Sliced<T = ()> = Poll<Result<T, RunError>>;

/// What a paused call was doing.
pub(super) enum Unfinished {
    /// Releasing what the clock or the end of an input allows.
    Clock(Release),
    /// Trying an event: see [`Run::drop_bad_events`].
    Trial(Trial),
    /// Releasing what an event allows.
    Event(Release),
}

/// One advance of the watermarks.
#[derive(Clone, Copy)]
pub(super) struct Release {
    /// The run's count of rows when it began.
    rows_before: u64,
    /// The input and position of the event that caused it.
    pushed: Option<(usize, u64)>,
}

pub(super) struct Trial {
    event: Waiting,
    /// The pipeline that is trying it.
    pipeline: usize,
    paused: Vec<Paused>,
}

impl Run {
    /// Whether the last call was pending. The only way on is to make that call again, with the same event or clock.
    pub fn is_paused(&self) -> bool {
        self.unfinished.is_some()
    }

    /// As [`Run::push`], but pending if the slice is over first.
    #[inline(always)]
    pub fn push_in(&mut self, mut event: Event, slice: &mut dyn Slice) -> Sliced<Outcome> {
        ready!(self.push_event(&mut event, slice)).map_err(|failure| *failure)?;
        Poll::Ready(Ok(match self.outcome {
            Outcome::Accepted => Outcome::Accepted,
            _ => std::mem::replace(&mut self.outcome, Outcome::Accepted),
        }))
    }

    #[inline(never)]
    fn push_event(&mut self, event: &mut Event, slice: &mut dyn Slice) -> Played {
        self.check_alive()?;
        if let Some(unfinished) = self.unfinished.take() {
            match *unfinished {
                Unfinished::Clock(release) => ready!(self.release_by_clock(release, slice))?,
                Unfinished::Trial(trial) => return self.try_and_take(trial, slice),
                Unfinished::Event(release) => return self.release_by_event(release, None, slice),
            }
        }
        if let Some(arrival) = &mut event.arrival {
            ready!(self.advance_clock(*arrival, slice))?;
            *arrival = Timestamp::from_ticks(self.progress.clock);
        }
        let input = event.input;
        let width = self.plan.0.streams[input].layout.slots.len();
        let mut row = self.workspace.spare_rows[input]
            .pop()
            .unwrap_or_else(|| vec![Value::Null; width].into());
        self.progress.counters.events += 1;
        let time = self.admit(event, &mut row).unwrap_or_else(|reason| {
            self.progress.counters.malformed += 1;
            self.outcome = Outcome::Dropped(Fault::Malformed(reason));
            BEGINNING
        });
        self.last_stamp = time;
        let mut event = Waiting {
            time,
            input,
            sequence: self.progress.counters.events,
            position: event.position,
            row,
        };
        if self.drops_bad_events && !self.is_dropping() {
            let trial = Trial {
                event,
                pipeline: 0,
                paused: Vec::new(),
            };
            return self.try_and_take(trial, slice);
        }
        self.take(&mut event, slice)
    }

    /// As [`Run::tick`], but pending if the slice is over first.
    pub fn tick_in(&mut self, clock: Timestamp, slice: &mut dyn Slice) -> Sliced {
        ready!(self.resume_clock(slice)).map_err(|failure| *failure)?;
        ready!(self.advance_clock(clock, slice)).map_err(|failure| *failure)?;
        let horizon = Horizon {
            floors: &self.progress.floors,
            out_of_order: self.tolerances.out_of_order,
        };
        self.progress.main.expire(&self.plan.0, horizon);
        Poll::Ready(Ok(()))
    }

    /// As [`Run::finish`], but pending if the slice is over first.
    pub fn finish_in(&mut self, slice: &mut dyn Slice) -> Sliced {
        self.end_inputs(0..self.progress.floors.len(), slice)
    }

    pub(super) fn end_inputs(&mut self, inputs: Range<usize>, slice: &mut dyn Slice) -> Sliced {
        ready!(self.resume_clock(slice)).map_err(|failure| *failure)?;
        self.progress.floors[inputs].fill(NEVER);
        (self.release_by_clock(self.new_release(None), slice)).map_err(|failure| *failure)
    }

    fn resume_clock(&mut self, slice: &mut dyn Slice) -> Played {
        self.check_alive()?;
        match self.unfinished.take().map(|it| *it) {
            None => Poll::Ready(Ok(())),
            Some(Unfinished::Clock(release)) => self.release_by_clock(release, slice),
            Some(_) => panic!("a paused push must be finished first"),
        }
    }

    #[inline]
    fn advance_clock(&mut self, clock: Timestamp, slice: &mut dyn Slice) -> Played {
        ready!(self.pass_upgrade(clock, slice))?;
        self.move_clock(clock, slice)
    }

    #[inline]
    pub(super) fn move_clock(&mut self, clock: Timestamp, slice: &mut dyn Slice) -> Played {
        if clock.ticks() <= self.progress.clock {
            return Poll::Ready(Ok(()));
        }
        self.progress.clock = clock.ticks();
        for input in 0..self.progress.floors.len() {
            self.progress.floors[input] =
                self.progress.floors[input].max(clock.ticks() - self.lateness(input));
        }
        self.release_by_clock(self.new_release(None), slice)
    }

    fn try_and_take(&mut self, mut trial: Trial, slice: &mut dyn Slice) -> Played {
        let graph = &*self.plan.0;
        let stage = &mut Stage {
            graph,
            workspace: &mut self.workspace,
            rows: &mut self.progress.counters.rows,
            slice,
            has_stepped: false,
        };
        let pipelines = self.progress.main.pipelines.iter_mut();
        for (pipeline, plan) in pipelines.zip(&graph.pipelines).skip(trial.pipeline) {
            if plan.inputs >> trial.event.input & 1 == 1
                && let Err(error) = pipeline.try_event(plan, &trial.event, &mut trial.paused, stage)
            {
                let error = error.into_run_error(&graph.query);
                self.outcome = Outcome::Dropped(Fault::Failed(error.to_string()));
                break;
            }
            if !trial.paused.is_empty() {
                self.unfinished = Some(Box::new(Unfinished::Trial(trial)));
                return Poll::Pending;
            }
            trial.pipeline += 1;
        }
        self.take(&mut trial.event, slice)
    }

    #[inline(always)]
    pub(super) fn is_dropping(&self) -> bool {
        matches!(self.outcome, Outcome::Dropped(_))
    }

    #[inline(always)]
    fn take(&mut self, event: &mut Waiting, slice: &mut dyn Slice) -> Played {
        if self.is_dropping() {
            self.progress.counters.dropped += 1;
            self.workspace.recycle(event);
            return Poll::Ready(Ok(()));
        }
        let release = self.new_release(Some((event.input, event.position)));
        self.release_by_event(release, Some(event), slice)
    }

    #[inline]
    fn new_release(&self, pushed: Option<(usize, u64)>) -> Release {
        Release {
            rows_before: self.progress.counters.rows,
            pushed,
        }
    }

    #[inline(never)]
    fn release_by_clock(&mut self, release: Release, slice: &mut dyn Slice) -> Played {
        let released = self.release(release, None, slice);
        if released.is_pending() {
            self.unfinished = Some(Box::new(Unfinished::Clock(release)));
        }
        released
    }

    #[inline(always)]
    fn release_by_event(
        &mut self,
        release: Release,
        event: Option<&mut Waiting>,
        slice: &mut dyn Slice,
    ) -> Played {
        let released = self.release(release, event, slice);
        if released.is_pending() {
            self.unfinished = Some(Box::new(Unfinished::Event(release)));
        }
        released
    }

    /// Adds the event, if any, and plays all that the watermarks allow.
    #[inline(always)]
    fn release(
        &mut self,
        release: Release,
        event: Option<&mut Waiting>,
        slice: &mut dyn Slice,
    ) -> Played {
        let progress = &mut self.progress;
        let (main, substreams) = (&mut progress.main, &mut progress.substreams);
        let horizon = Horizon {
            floors: &progress.floors,
            out_of_order: self.tolerances.out_of_order,
        };
        let stage = &mut Stage {
            graph: &self.plan.0,
            workspace: &mut self.workspace,
            rows: &mut progress.counters.rows,
            slice,
            has_stepped: false,
        };
        let played = match (release.pushed, self.has_substreams) {
            (None, true) => substreams.play(horizon, stage),
            (Some((input, _)), true) => {
                main.newest[input] = main.newest[input].max(self.last_stamp);
                substreams.accept(&self.decoders[input].key, event, horizon, stage)
            }
            (_, false) => main.advance(event, horizon, stage),
        };
        played.map_err(|failure| self.fail(failure, release))
    }

    #[cold]
    fn fail(&mut self, mut failure: Box<RunError>, release: Release) -> Box<RunError> {
        if let Some(origin) = &mut failure.event {
            let input = self.plan.input_index(&origin.input);
            let is_pushed = release.pushed == input.zip(Some(origin.position));
            origin.rows_before = release.rows_before;
            origin.part = origin.part.filter(|_| !is_pushed);
        }
        self.failure.insert(failure).clone()
    }
}
