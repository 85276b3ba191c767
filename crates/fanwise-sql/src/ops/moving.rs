//! Aggregates over values that expire, at a constant cost for each value however long the window.
//!
//! This is the two-stacks algorithm. Values that expire together share a pane, with one partial aggregate. The oldest
//! panes are folded: each one's partial covers itself and the folded panes after it. One more partial covers all the
//! newer panes. A result merges two partials, and nothing is ever subtracted, so floats do not drift.

use super::aggregate::{Aggregate, Partial};
use crate::error::Result;
use crate::eval::Frame;
use crate::value::Value;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

#[derive(Serialize, Deserialize)]
pub(crate) struct Moving {
    panes: VecDeque<Pane>,
    folded: usize,
    /// Covers the panes that are not folded; or all of them, where a partial keeps its values.
    recent: Vec<Partial>,
}

#[derive(Serialize, Deserialize)]
struct Pane {
    expiry: i64,
    partials: Vec<Partial>,
}

fn empty_partials(aggregates: &[Aggregate]) -> Vec<Partial> {
    aggregates.iter().map(Aggregate::empty_for_moving).collect()
}

impl Moving {
    pub fn new(aggregates: &[Aggregate]) -> Self {
        Moving {
            panes: VecDeque::new(),
            folded: 0,
            recent: empty_partials(aggregates),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.panes.is_empty()
    }

    /// Adds a row, and says whether that opened a pane.
    pub fn add(&mut self, aggregates: &[Aggregate], frame: Frame, expiry: i64) -> Result<bool> {
        let opens = self.panes.len() == self.folded
            || self.panes.back().is_some_and(|pane| pane.expiry != expiry);
        if opens {
            self.panes.push_back(Pane {
                expiry,
                partials: empty_partials(aggregates),
            });
        }
        let last = self.panes.len() - 1;
        for ((aggregate, own), recent) in aggregates
            .iter()
            .zip(&mut self.panes[last].partials)
            .zip(&mut self.recent)
        {
            aggregate.add(frame, [own, recent])?;
        }
        Ok(opens)
    }

    /// Drops the values that expire at or before `now`.
    pub fn evict(&mut self, aggregates: &[Aggregate], now: i64) {
        while let Some(oldest) = self.panes.pop_front_if(|pane| pane.expiry <= now) {
            self.recent
                .iter_mut()
                .zip(&oldest.partials)
                .for_each(|(recent, oldest)| recent.retract(oldest));
            match self.folded {
                0 => self.fold(aggregates),
                _ => self.folded -= 1,
            }
        }
    }

    fn fold(&mut self, aggregates: &[Aggregate]) {
        let mut newest_first = self.panes.iter_mut().rev().peekable();
        while let (Some(later), Some(earlier)) = (newest_first.next(), newest_first.peek_mut()) {
            for ((aggregate, earlier), later) in aggregates
                .iter()
                .zip(&mut earlier.partials)
                .zip(&later.partials)
            {
                aggregate.merge(earlier, later);
            }
        }
        self.folded = self.panes.len();
        for (aggregate, recent) in aggregates
            .iter()
            .zip(&mut self.recent)
            .filter(|pair| !pair.1.keeps_values())
        {
            *recent = aggregate.empty();
        }
    }

    /// Appends each aggregate's result.
    pub fn results(&self, aggregates: &[Aggregate], row: &mut Vec<Value>) -> Result {
        for (index, aggregate) in aggregates.iter().enumerate() {
            row.push(self.result(aggregate, index)?);
        }
        Ok(())
    }

    /// The result of the aggregate that is at `index` among them.
    pub fn result(&self, aggregate: &Aggregate, index: usize) -> Result<Value> {
        let recent = &self.recent[index];
        if self.folded == 0 || recent.keeps_values() {
            return aggregate.result(recent);
        }
        let mut all = self.panes[0].partials[index].clone();
        aggregate.merge(&mut all, recent);
        aggregate.result(&all)
    }
}
