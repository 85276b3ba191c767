//! Watermarks. A query has one timeline or, with TIMESTAMP BY OVER, one for each key.

use super::pipeline::{Pipeline, Stage};
use super::waiting::Waiting;
use crate::error::RunError;
use crate::key::{Key, KeyMap, KeyRef, entry};
use crate::plan::{Graph, members};
use crate::time::{BEGINNING, NEVER};
use crate::value::Value;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::task::{Poll, ready};

/// Pending if the slice was over first. The same call then goes on from there.
pub(super) type Played = Poll<Result<(), Box<RunError>>>;

/// What bounds the timestamps of future events, besides the events so far.
#[derive(Clone, Copy)]
pub(super) struct Horizon<'a> {
    /// For each input: the clock less its late tolerance, or NEVER once it has ended.
    pub floors: &'a [i64],
    pub out_of_order: i64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Timeline {
    /// For each input, the latest timestamp accepted.
    pub newest: Vec<i64>,
    pub pipelines: Vec<Pipeline>,
}

impl Timeline {
    pub fn new(graph: &Graph) -> Self {
        Timeline {
            newest: vec![BEGINNING; graph.inputs.len()],
            pipelines: graph
                .pipelines
                .iter()
                .map(|_| Pipeline::new(graph))
                .collect(),
        }
    }

    #[inline]
    pub fn watermark(&self, input: usize, horizon: Horizon) -> i64 {
        (self.newest[input] - horizon.out_of_order).max(horizon.floors[input])
    }

    #[inline(always)]
    fn limit(&self, inputs: u64, horizon: Horizon) -> (i64, usize) {
        let mut least = (i64::MAX, 0);
        for input in members(inputs) {
            let watermark = self.watermark(input, horizon);
            if watermark < least.0 {
                least = (watermark, input);
            }
        }
        least
    }

    /// Adds the event, if any, and plays all that the watermarks allow.
    #[inline(always)]
    pub fn advance(
        &mut self,
        event: Option<&mut Waiting>,
        horizon: Horizon,
        stage: &mut Stage,
    ) -> Played {
        let graph = stage.graph;
        if let Some(event) = event {
            self.newest[event.input] = self.newest[event.input].max(event.time);
            if let [plan] = &graph.pipelines[..]
                && plan.inputs >> event.input & 1 == 1
                && self.pipelines[0].is_only_step(
                    event,
                    graph,
                    plan,
                    self.limit(plan.inputs, horizon),
                )
            {
                return self.pipelines[0].play_event(plan, event, stage);
            }
            self.hold(graph, event.take());
        }
        self.play(horizon, stage)
    }

    #[inline]
    fn hold(&mut self, graph: &Graph, event: Waiting) {
        let input = event.input;
        let mut readers = self
            .pipelines
            .iter_mut()
            .zip(&graph.pipelines)
            .filter(|(_, plan)| plan.inputs >> input & 1 == 1);
        if let Some((first, _)) = readers.next() {
            readers.for_each(|(pipeline, _)| pipeline.waiting.push(event.clone()));
            first.waiting.push(event);
        }
    }

    #[inline]
    fn play(&mut self, horizon: Horizon, stage: &mut Stage) -> Played {
        for (index, plan) in stage.graph.pipelines.iter().enumerate() {
            let limit = self.limit(plan.inputs, horizon);
            ready!(self.pipelines[index].play(plan, limit, stage))?;
        }
        Poll::Ready(Ok(()))
    }

    pub fn expire(&mut self, graph: &Graph, horizon: Horizon) {
        for (index, plan) in graph.pipelines.iter().enumerate() {
            let (watermark, _) = self.limit(plan.inputs, horizon);
            self.pipelines[index].expire(graph, plan, watermark);
        }
    }

    fn due(&self, graph: &Graph) -> Option<i64> {
        self.pipelines
            .iter()
            .zip(&graph.pipelines)
            .map(|(pipeline, plan)| pipeline.due(graph, plan))
            .min()
            .filter(|due| *due < NEVER)
    }

    /// Once the clock has carried the watermark past this, nothing here can affect a later event.
    fn forgotten_at(&self, graph: &Graph) -> i64 {
        self.newest
            .iter()
            .max()
            .map_or(BEGINNING, |newest| newest + graph.reach)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Substreams {
    /// Each with its time in `agenda`.
    timelines: KeyMap<(i64, Timeline)>,
    /// When each substream next has something to play or, failing that, can be forgotten.
    agenda: BTreeSet<(i64, Key)>,
}

impl Substreams {
    pub fn newest(&self, key: &[Value], input: usize) -> i64 {
        self.timelines
            .get(&KeyRef(key))
            .map_or(BEGINNING, |(_, timeline)| timeline.newest[input])
    }

    pub fn timelines(&self) -> impl Iterator<Item = &Timeline> {
        self.timelines.values().map(|(_, timeline)| timeline)
    }

    pub fn due(&self) -> Option<i64> {
        self.agenda.first().map(|(time, _)| *time)
    }

    /// Adds the event, if any, and plays its substream.
    pub fn accept(
        &mut self,
        key: &[Value],
        event: Option<&mut Waiting>,
        horizon: Horizon,
        stage: &mut Stage,
    ) -> Played {
        let graph = stage.graph;
        let (listed, timeline) = entry(&mut self.timelines, key, || (NEVER, Timeline::new(graph)));
        ready!(timeline.advance(event, horizon, stage))?;
        let next = timeline
            .due(graph)
            .unwrap_or_else(|| timeline.forgotten_at(graph));
        if next != *listed {
            let mut listing = (std::mem::replace(listed, next), Key::new(key));
            self.agenda.remove(&listing);
            listing.0 = next;
            self.agenda.insert(listing);
        }
        Poll::Ready(Ok(()))
    }

    /// Plays one instant of one key at a time, so that the order is the same however the clock moves.
    pub fn play(&mut self, horizon: Horizon, stage: &mut Stage) -> Played {
        let (graph, floor) = (
            stage.graph,
            horizon.floors.iter().copied().min().unwrap_or(NEVER),
        );
        while self.due().is_some_and(|due| due < floor)
            && let Some((now, key)) = self.agenda.pop_first()
        {
            let (listed, timeline) = &mut self.timelines[&key];
            let played = timeline.play(
                Horizon {
                    floors: &vec![now + 1; graph.inputs.len()],
                    ..horizon
                },
                stage,
            )?;
            if played.is_pending() {
                self.agenda.insert((now, key));
                return Poll::Pending;
            }
            *listed = timeline
                .due(graph)
                .unwrap_or_else(|| timeline.forgotten_at(graph));
            if *listed > now {
                self.agenda.insert((*listed, key));
            } else {
                self.timelines.swap_remove(&key);
            }
        }
        Poll::Ready(Ok(()))
    }
}
