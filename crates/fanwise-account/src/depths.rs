//! What a node of a cluster knows of the queues and logs that lie on several shards, or on other nodes.
//!
//! Asking every shard at each publish would be slow. So a task measures the depths that quotas have asked about
//! several times a second, and the node adds what it has admitted since.

use std::ops::Add;

use fanwise_model::Id;
use hashbrown::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::Reason;

/// What nobody has asked about for this many measurements is no longer measured.
const IDLE_ROUNDS_MAX: u32 = 240;

/// The messages in a queue or log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub messages: u64,
    pub bytes: u64,
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            messages: self.messages + other.messages,
            bytes: self.bytes + other.bytes,
        }
    }
}

#[derive(Debug, Default)]
pub struct Depths {
    state: Mutex<State>,
    wanted: Notify,
}

#[derive(Debug, Default)]
struct State {
    estimates: HashMap<Id, Estimate>,
    /// The queues and logs that have used their share of some node's memory, or of a database.
    past_share: HashMap<Id, Reason>,
    /// For how many more measurements `past_share` is wanted.
    rounds_left: u32,
}

#[derive(Debug, Default)]
struct Estimate {
    /// The last measurement, and what was admitted until the next one began.
    before: Load,
    since: Load,
    idle_rounds: u32,
}

impl Depths {
    /// What a queue or log holds on all shards. It is measured from now on.
    pub fn estimate(&self, id: Id) -> Load {
        let mut state = self.state.lock();
        let estimate = state.estimates.entry(id).or_insert_with(|| {
            self.wake();
            Estimate::default()
        });
        estimate.idle_rounds = 0;
        estimate.before + estimate.since
    }

    /// Notes what this node has admitted.
    pub fn add(&self, id: Id, load: Load) {
        if let Some(estimate) = self.state.lock().estimates.get_mut(&id) {
            estimate.since = estimate.since + load;
        }
    }

    /// The first of these queues and logs that has used its share of something, with what that is.
    pub fn first_past_share(&self, mut ids: impl Iterator<Item = Id>) -> Option<(Id, Reason)> {
        let mut state = self.state.lock();
        if std::mem::replace(&mut state.rounds_left, IDLE_ROUNDS_MAX) == 0 {
            self.wake();
        }
        if state.past_share.is_empty() {
            return None;
        }
        ids.find_map(|id| Some((id, *state.past_share.get(&id)?)))
    }

    pub(crate) fn wake(&self) {
        self.wanted.notify_one();
    }

    /// Waits until there may be something to measure.
    pub async fn until_wanted(&self) {
        self.wanted.notified().await;
    }

    /// Begins a measurement, and gives the queues and logs for it. `None` if none is needed.
    pub fn begin(&self) -> Option<Vec<Id>> {
        let mut state = self.state.lock();
        state.rounds_left = state.rounds_left.saturating_sub(1);
        state.estimates.retain(|_, it| {
            it.before = it.before + std::mem::take(&mut it.since);
            it.idle_rounds += 1;
            it.idle_rounds <= IDLE_ROUNDS_MAX
        });
        let mut ids: Vec<Id> = state.estimates.keys().copied().collect();
        ids.sort_unstable();
        (state.rounds_left > 0 || !ids.is_empty() || !state.past_share.is_empty()).then_some(ids)
    }

    /// Ends the measurement.
    pub fn finish(
        &self,
        loads: impl Iterator<Item = (Id, Load)>,
        past_share: impl Iterator<Item = (Id, Reason)>,
    ) {
        let mut state = self.state.lock();
        state.past_share = past_share.collect();
        for (id, load) in loads {
            if let Some(estimate) = state.estimates.get_mut(&id) {
                estimate.before = load;
            }
        }
    }
}
