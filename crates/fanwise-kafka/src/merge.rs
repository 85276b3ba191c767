//! Merges a topic's partitions into one order, by their records' timestamps. Pure.
//!
//! The earliest record can go once every partition has a later one. A partition that has none might still get an
//! earlier one, and silence proves nothing, since its connection may be cut. So the reader asks the brokers where the
//! partitions end. A record goes when all the others were read to their ends a little while after it was seen to exist.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use fanwise_model::{Millis, Time};

use crate::batch::Record;

/// How long a new record waits for earlier ones that are still on their way to other partitions.
const HOLD_MIN: Millis = 100;
/// A record that is written long after its timestamp is being copied from elsewhere. Order then matters more than delay.
const HOLD_MAX: Millis = 3_000;
/// A timestamp that is further ahead of the server's clock is a mistake. It is Azure's tolerance for early events.
const AHEAD_MAX: Millis = 300_000;
/// How many ends are remembered for a partition that is behind.
const ENDS_MAX: usize = 128;

/// As an end: all that the client has fetched.
const FETCHED: i64 = i64::MAX;

/// What a partition's queue gave.
pub(crate) enum Polled<R> {
    Record(R),
    /// The queue is empty, and no record before this offset is to come.
    Nothing(i64),
}

/// A partition's end, as its broker gave it.
struct End {
    offset: i64,
    /// The records before it existed by then.
    seen_at: Time,
    /// No record after it existed then.
    confirmed_at: Time,
}

struct Partition<R> {
    head: Option<R>,
    /// Every record before this offset has been taken.
    reached: i64,
    /// Those beyond `reached`, oldest first.
    ends: VecDeque<End>,
    /// Every record that existed at this time has been taken.
    drained_at: Time,
    /// The time by which its last record was ordered.
    last_time: Time,
}

impl<R> Partition<R> {
    fn reach(&mut self, offset: i64) {
        self.reached = self.reached.max(offset);
        while let Some(end) = self.ends.pop_front_if(|it| it.offset <= self.reached) {
            self.drained_at = end.confirmed_at;
        }
    }
}

pub(crate) struct Merge<R> {
    partitions: Vec<Partition<R>>,
    /// The time and partition of each head.
    heads: BinaryHeap<Reverse<(Time, usize)>>,
    /// The partitions without a head, and the earliest `drained_at` among them.
    empty: Vec<usize>,
    drained_at: Time,
    /// Records that were seen then are a backlog, and not being written any more.
    started_at: Time,
}

impl<R: Record> Merge<R> {
    /// Starts at these offsets, with the partitions' ends as of `now`. The last record so far arrived at `last_arrival`.
    pub fn new(offsets: &[i64], ends: &[i64], last_arrival: Time, now: Time) -> Self {
        let partition = |offset: &i64| Partition {
            head: None,
            reached: *offset,
            ends: VecDeque::new(),
            drained_at: 0,
            last_time: last_arrival,
        };
        let mut merge = Self {
            partitions: offsets.iter().map(partition).collect(),
            heads: BinaryHeap::new(),
            empty: (0..offsets.len()).collect(),
            drained_at: 0,
            started_at: now,
        };
        merge.note_ends(ends, now, now);
        merge
    }

    /// Takes in where the partitions ended at some moment between the two times.
    pub fn note_ends(&mut self, ends: &[i64], asked_at: Time, answered_at: Time) {
        for (partition, &offset) in self.partitions.iter_mut().zip(ends) {
            // Some brokers give an end inside their last batch, which the client fetches whole.
            let is_short = partition.head.is_some() && offset <= partition.reached;
            let offset = if is_short { FETCHED } else { offset };
            match partition.ends.back_mut() {
                Some(last) if last.offset >= offset => last.confirmed_at = asked_at,
                _ => {
                    partition.ends.truncate(ENDS_MAX - 1);
                    partition.ends.push_back(End {
                        offset,
                        seen_at: answered_at,
                        confirmed_at: asked_at,
                    });
                }
            }
            partition.reach(0);
        }
        self.find_drained_at();
    }

    fn find_drained_at(&mut self) {
        let each = self.empty.iter().map(|it| self.partitions[*it].drained_at);
        self.drained_at = each.min().unwrap_or(Time::MAX);
    }

    /// Polls the partitions that have no head.
    pub fn refill<E>(
        &mut self,
        now: Time,
        mut poll: impl FnMut(usize) -> Result<Polled<R>, E>,
    ) -> Result<(), E> {
        self.drained_at = Time::MAX;
        for at in std::mem::take(&mut self.empty) {
            self.accept(at, poll(at)?, now);
        }
        Ok(())
    }

    #[inline]
    fn accept(&mut self, at: usize, polled: Polled<R>, now: Time) {
        let partition = &mut self.partitions[at];
        match polled {
            Polled::Record(record) => {
                partition.reach(record.offset());
                let stated = record.timestamp().and_then(|it| Time::try_from(it).ok());
                partition.last_time = match stated.filter(|it| (1..=now + AHEAD_MAX).contains(it)) {
                    Some(time) => time,
                    // In a backlog it stays beside the record before it, so that it holds up none of those behind it.
                    None if !partition.ends.is_empty() && partition.last_time > 0 => {
                        partition.last_time
                    }
                    None => now,
                };
                self.heads.push(Reverse((partition.last_time, at)));
                partition.head = Some(record);
            }
            Polled::Nothing(reached) => {
                partition.ends.pop_back_if(|it| it.offset == FETCHED);
                partition.reach(reached);
                self.drained_at = self.drained_at.min(partition.drained_at);
                self.empty.push(at);
            }
        }
    }

    /// The next record with its partition and time, if it may go. `poll` gives the one behind it.
    #[inline]
    pub fn take<E>(
        &mut self,
        now: Time,
        poll: impl FnOnce(usize) -> Result<Polled<R>, E>,
    ) -> Result<Option<(usize, R, Time)>, E> {
        let Some(&Reverse((time, at))) = self.heads.peek() else {
            return Ok(None);
        };
        let partition = &mut self.partitions[at];
        let is_clear = |end: &End| match end.seen_at == self.started_at {
            true => end.seen_at + HOLD_MIN <= self.drained_at,
            false => held_until(time, end.seen_at) <= self.drained_at,
        };
        let may_go = self.empty.is_empty() || partition.ends.front().is_some_and(is_clear);
        let Some(record) = partition.head.take_if(|_| may_go) else {
            return Ok(None);
        };
        self.heads.pop();
        partition.reach(record.offset() + 1);
        self.accept(at, poll(at)?, now);
        Ok(Some((at, record, time)))
    }

    /// The partitions that have no record waiting here.
    pub fn empty(&self) -> &[usize] {
        &self.empty
    }

    fn has_heads(&self) -> bool {
        !self.heads.is_empty()
    }

    /// A partition that has records which the client has yet to fetch.
    pub fn awaited(&self) -> Option<usize> {
        self.empty
            .iter()
            .copied()
            .find(|it| !self.partitions[*it].ends.is_empty())
    }

    /// If no record is known to be left: a time at which there was none.
    pub fn drained_at(&self) -> Option<Time> {
        (!self.has_heads() && self.awaited().is_none()).then_some(self.drained_at)
    }

    /// About how many records are left.
    pub fn lag(&self) -> u64 {
        let lag = |it: &Partition<R>| {
            let end = it.ends.iter().rfind(|end| end.offset != FETCHED);
            end.map_or(0, |end| end.offset.abs_diff(it.reached))
        };
        self.partitions.iter().map(lag).sum()
    }
}

/// Until when others may still be written that belong beside a record with this time, which was seen at `seen_at`.
pub(crate) fn held_until(time: Time, seen_at: Time) -> Time {
    seen_at + seen_at.saturating_sub(time).clamp(HOLD_MIN, HOLD_MAX)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::batch::tests::TestRecord;

    const NOW: Time = 1_000_000_000;

    /// Partitions of timestamps, of which the client has fetched only some.
    struct Topic {
        written: Vec<Vec<i64>>,
        fetched: Vec<usize>,
        polled: Vec<usize>,
        merge: Merge<TestRecord>,
    }

    impl Topic {
        fn new(written: Vec<Vec<i64>>) -> Self {
            let (count, ends) = (
                written.len(),
                Vec::from_iter(written.iter().map(|it| it.len() as i64)),
            );
            Self {
                merge: Merge::new(&vec![0; count], &ends, 0, NOW),
                fetched: vec![usize::MAX; count],
                polled: vec![0; count],
                written,
            }
        }

        fn ask(&mut self, now: Time) {
            let ends = Vec::from_iter(self.written.iter().map(|it| it.len() as i64));
            self.merge.note_ends(&ends, now, now);
        }

        /// The times of all the records that may go.
        fn take(&mut self, now: Time) -> Vec<Time> {
            let mut poll = |at: usize| {
                let offset = self.polled[at];
                let Some(&time) = self.written[at]
                    .get(offset)
                    .filter(|_| offset < self.fetched[at])
                else {
                    return Ok::<_, ()>(Polled::Nothing(0));
                };
                self.polled[at] += 1;
                Ok(Polled::Record(TestRecord {
                    offset: offset as i64,
                    timestamp: Some(time),
                    ..TestRecord::default()
                }))
            };
            self.merge.refill(now, &mut poll).unwrap();
            std::iter::from_fn(|| Some(self.merge.take(now, &mut poll).unwrap()?.2)).collect()
        }
    }

    #[test]
    fn a_backlog_comes_in_order_however_its_partitions_are_fetched() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut partition = || {
                let mut times =
                    Vec::from_iter((0..random.usize(0..40)).map(|_| random.i64(1..500)));
                times.sort();
                times
            };
            let mut topic = Topic::new((0..4).map(|_| partition()).collect());
            let mut expected =
                Vec::from_iter(topic.written.concat().into_iter().map(|it| it as Time));
            expected.sort();
            topic.fetched.fill(0);
            let mut taken = Vec::new();
            for step in 0..300 {
                topic.fetched[random.usize(0..4)] += random.usize(0..10);
                topic.ask(NOW + step * 50);
                taken.extend(topic.take(NOW + step * 50));
            }
            assert_eq!((taken, topic.merge.lag()), (expected, 0), "seed {seed}");
        }
    }

    #[test]
    fn a_new_record_waits_until_the_other_partitions_are_known_to_have_no_earlier_one() {
        let mut topic = Topic::new(vec![vec![], vec![]]);
        topic.written[0].push(NOW as i64 + 20);
        assert_eq!(topic.take(NOW + 60_000), [0; 0], "silence is no proof");
        topic.ask(NOW + 30);
        topic.written[1].push(NOW as i64 + 10);
        topic.fetched[1] = 0;
        topic.ask(NOW + 500);
        assert_eq!(
            (topic.take(NOW + 500), topic.merge.awaited()),
            (vec![], Some(1))
        );
        topic.fetched[1] = 1;
        assert_eq!(topic.take(NOW + 600), [NOW + 10, NOW + 20]);
        assert_eq!(topic.merge.drained_at(), Some(NOW + 500));
    }

    #[test]
    fn old_records_that_are_written_a_partition_at_a_time_come_in_order() {
        let mut topic = Topic::new(vec![vec![], vec![]]);
        topic.written[0] = vec![2, 4];
        for wait in [1000, 3000] {
            topic.ask(NOW + wait);
            assert_eq!(topic.take(NOW + wait), [0; 0]);
        }
        topic.written[1] = vec![1, 3];
        topic.ask(NOW + 4000);
        assert_eq!(topic.take(NOW + 4000), [1, 2, 3, 4]);
    }

    #[test]
    fn records_beyond_an_end_that_is_given_too_low_still_go() {
        let mut topic = Topic::new(vec![vec![], vec![]]);
        topic.written[0] = vec![1, 2, 3];
        let mut taken = Vec::new();
        for now in (NOW + 1..NOW + 10_000).step_by(1000) {
            topic.merge.note_ends(&[1, 0], now, now);
            taken.extend(topic.take(now));
        }
        assert_eq!((taken, topic.merge.awaited()), (vec![1, 2, 3], None));
    }

    #[test]
    fn a_wrong_timestamp_in_a_backlog_holds_up_nothing() {
        let mut topic = Topic::new(vec![vec![1, i64::MAX, -1, 3], vec![2, 4]]);
        topic.ask(NOW + HOLD_MIN);
        assert_eq!(topic.take(NOW + HOLD_MIN), [1, 1, 1, 2, 3, 4]);
    }
}
