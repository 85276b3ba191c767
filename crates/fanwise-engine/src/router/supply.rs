//! Which nodes a receive from a spread queue should ask, by what they last answered.
//!
//! A node's own shards cost no call, and a full answer costs fewer commits for each message, so those come first. No node
//! is passed over for long, since what is known of it soon expires. Nor does one that has few consumers of its own wait
//! for that: it takes equal turns with the local shards.

use std::collections::BTreeMap;
use std::time::Duration;

use fanwise_model::Id;
use tokio::time::Instant;

use crate::membership::NodeId;

/// How long an answer counts, and so the longest that a node with messages goes unasked while receives keep coming.
const FRESH: Duration = Duration::from_millis(100);

/// A receive's weight in the demand falls to a third in about this time.
const DEMAND_TIME: Duration = Duration::from_millis(500);

/// A queue without a receive for this long is forgotten.
const IDLE: Duration = Duration::from_secs(10);

/// A peer, or with `None` this node.
pub(super) type Source = Option<NodeId>;

/// When a node is asked. Nodes of equal rank take turns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// It may fill the receive.
    First,
    /// So may this peer, but its own consumers are taking its messages.
    Attended,
    /// It may have a few messages.
    Few,
    /// It had none, or only a few that its own consumers will take. A long poll only watches it.
    Last,
}

struct Answer {
    at: Instant,
    was_full: bool,
    had_messages_at: Option<Instant>,
    demand: f32,
}

impl Answer {
    fn had_messages(&self, now: Instant) -> bool {
        self.had_messages_at.is_some_and(|at| now - at < FRESH)
    }
}

/// What one node knows of one queue.
pub(super) struct Supply {
    /// The recent receives that clients made at this node, as of `counted_at`.
    demand: f32,
    counted_at: Instant,
    answers: BTreeMap<Source, Answer>,
}

impl Supply {
    pub fn count_receive(&mut self, now: Instant) {
        (self.demand, self.counted_at) = (self.demand(now) + 1.0, now);
        self.answers.retain(|_, it| now - it.at < FRESH);
    }

    pub fn demand(&self, now: Instant) -> f32 {
        self.demand * (-(now - self.counted_at).div_duration_f32(DEMAND_TIME)).exp()
    }

    /// Notes that a node gave `count` of `max` messages, and the demand that it has of its own.
    pub fn note(&mut self, now: Instant, source: Source, count: usize, max: usize, demand: f32) {
        let earlier = self.answers.get(&source).and_then(|it| it.had_messages_at);
        let answer = Answer {
            at: now,
            was_full: count >= max,
            had_messages_at: (count > 0).then_some(now).or(earlier),
            demand,
        };
        self.answers.insert(source, answer);
    }

    /// Has the next receive ask this node.
    pub fn forget(&mut self, source: Source) {
        self.answers.remove(&source);
    }

    /// Whether a node that is not ranked last has had messages lately.
    pub fn has_likely_source(&self, now: Instant) -> bool {
        let mut answers = self.answers.iter();
        answers.any(|(source, it)| it.had_messages(now) && self.rank(now, *source) != Rank::Last)
    }

    pub fn rank(&self, now: Instant, source: Source) -> Rank {
        let Some(answer) = self.answers.get(&source).filter(|it| now - it.at < FRESH) else {
            return Rank::First;
        };
        let is_attended = source.is_some() && 2.0 * answer.demand >= self.demand;
        let has_own = self
            .answers
            .get(&None)
            .is_some_and(|it| it.had_messages(now));
        match (answer.was_full, is_attended) {
            (true, false) => Rank::First,
            (true, true) => Rank::Attended,
            _ if source.is_none() => Rank::Few,
            _ if answer.had_messages(now) && !(is_attended && has_own) => Rank::Few,
            _ => Rank::Last,
        }
    }
}

/// The spread queues that were received from lately.
#[derive(Default)]
pub(super) struct Supplies {
    by_queue: BTreeMap<Id, Supply>,
    swept_at: Option<Instant>,
}

impl Supplies {
    pub fn get(&mut self, queue: Id) -> Option<&mut Supply> {
        self.by_queue.get_mut(&queue)
    }

    pub fn get_or_add(&mut self, now: Instant, queue: Id) -> &mut Supply {
        if self.swept_at.is_none_or(|at| now - at >= IDLE) {
            self.by_queue.retain(|_, it| now - it.counted_at < IDLE);
            self.swept_at = Some(now);
        }
        self.by_queue.entry(queue).or_insert_with(|| Supply {
            demand: 0.0,
            counted_at: now,
            answers: BTreeMap::new(),
        })
    }
}
