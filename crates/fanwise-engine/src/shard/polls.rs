//! Long polls. Each is served in the very commit that makes its message available.
//!
//! A poll over several shards cannot take a message here, since it might get one from another shard at the same time.
//! It waits here as a *watch*, which is only told that there is a message.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fanwise_account::Account;
use fanwise_broker::Broker;
use fanwise_model::{Id, Receive, Time};
use tokio::sync::oneshot;

use super::Reply;
use super::leasing::{Leased, Meter};
use crate::Result;

/// Waits end on multiples of this, so that thousands of idle ones cost few wake-ups.
const DEADLINE_STEP: Time = 50;

pub(super) type Answer = oneshot::Receiver<Result<Leased>>;

struct Poll {
    request: Receive,
    /// A watch has none.
    deadline: Option<Time>,
    answer: oneshot::Sender<Result<Leased>>,
}

/// Sorts the polls that wait for the same messages together, oldest first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Slot {
    queue: Id,
    group: Option<Arc<str>>,
    arrival: u64,
}

impl Slot {
    fn first(queue: Id, group: Option<Arc<str>>) -> Self {
        Self {
            queue,
            group,
            arrival: 0,
        }
    }
}

#[derive(Default)]
pub(super) struct Polls {
    parked: BTreeMap<Slot, Poll>,
    deadlines: BTreeSet<(Time, Slot)>,
    arrivals: u64,
    #[cfg(test)]
    tries: usize,
}

impl Polls {
    /// Without the watches.
    pub fn len(&self) -> usize {
        self.deadlines.len()
    }

    pub fn is_empty(&self) -> bool {
        self.parked.is_empty()
    }

    pub fn next_deadline(&self) -> Time {
        self.deadlines
            .first()
            .map_or(Time::MAX, |(deadline, _)| *deadline)
    }

    /// Without `until`, it parks a watch.
    pub fn park(&mut self, request: Receive, until: Option<Time>) -> (Slot, Answer) {
        let (answer, receiver) = oneshot::channel();
        self.arrivals += 1;
        let slot = Slot {
            queue: request.queue,
            group: request.group.as_deref().map(Arc::from),
            arrival: self.arrivals,
        };
        // One more millisecond, since the clock is truncated and a wait may not be short.
        let deadline = until.map(|it| (it + 1).next_multiple_of(DEADLINE_STEP));
        self.deadlines.extend(deadline.map(|it| (it, slot.clone())));
        let poll = Poll {
            request,
            deadline,
            answer,
        };
        self.parked.insert(slot.clone(), poll);
        (slot, receiver)
    }

    pub fn serve(
        &mut self,
        now: Time,
        broker: &mut Broker,
        account: &Account,
        replies: &mut Vec<Reply>,
    ) {
        for queue in broker.take_queues_to_poll() {
            let mut due = self.due(queue, broker);
            while let Some((_, slot)) = due.pop_first() {
                if self.try_to_answer(&slot, now, broker, account, replies) {
                    due.extend(self.next_like(&slot));
                }
            }
        }
    }

    /// By order of arrival: the oldest poll for the whole queue, and the oldest for each group with something new.
    fn due(&self, queue: Id, broker: &mut Broker) -> BTreeMap<u64, Slot> {
        let from = |group| {
            let slots = self.parked.range(Slot::first(queue, group)..);
            slots.map(|it| it.0).take_while(|it| it.queue == queue)
        };
        let Some(groups) = broker.take_groups_to_poll(queue) else {
            return from(None).map(|it| (it.arrival, it.clone())).collect();
        };
        let mut due = BTreeMap::from_iter(self.next_like(&Slot::first(queue, None)));
        if from(Some(Arc::default())).next().is_some() {
            let firsts = groups.map(|group| Slot::first(queue, Some(group.clone())));
            due.extend(firsts.filter_map(|first| self.next_like(&first)));
        }
        due
    }

    /// The next poll from this slot on, if it waits for the same queue and group.
    fn next_like(&self, slot: &Slot) -> Option<(u64, Slot)> {
        let (next, _) = self.parked.range(slot..).next()?;
        (next.queue == slot.queue && next.group == slot.group).then(|| (next.arrival, next.clone()))
    }

    /// Returns false if the poll has to go on waiting.
    fn try_to_answer(
        &mut self,
        slot: &Slot,
        now: Time,
        broker: &mut Broker,
        account: &Account,
        replies: &mut Vec<Reply>,
    ) -> bool {
        #[cfg(test)]
        {
            self.tries += 1;
        }
        let poll = &self.parked[slot];
        if poll.deadline.is_none() {
            if broker.is_available(now, slot.queue, slot.group.as_deref()) == Ok(false) {
                return false;
            }
            // Closing its channel wakes the watch before the sync, which the receive that follows waits for itself.
            self.unpark(slot);
            return true;
        }
        let entries = Meter::of(account, &poll.request).lease(broker, now, &poll.request, None);
        if entries.as_ref().is_ok_and(Leased::is_idle) {
            return false;
        }
        replies.extend(self.unpark(slot).map(|it| Reply::Received(it, entries)));
        true
    }

    pub fn expire(&mut self, now: Time, replies: &mut Vec<Reply>) {
        while let Some((_, slot)) = self.deadlines.first().filter(|(at, _)| *at <= now) {
            let answer = self.unpark(&slot.clone());
            replies.extend(answer.map(|it| Reply::Received(it, Ok(Leased::default()))));
        }
    }

    pub fn unpark(&mut self, slot: &Slot) -> Option<oneshot::Sender<Result<Leased>>> {
        let (slot, poll) = self.parked.remove_entry(slot)?;
        if let Some(deadline) = poll.deadline {
            self.deadlines.remove(&(deadline, slot));
        }
        Some(poll.answer)
    }
}

#[cfg(test)]
mod tests {
    use fanwise_broker::{Prepared, Recovery, Target};
    use fanwise_model::{Api, Change, Ordering, Queue};

    use super::*;
    use crate::Edit;

    #[test]
    fn a_send_tries_only_the_polls_that_could_take_it() {
        let (mut broker, mut catalog, now) = Recovery::new(1, [0; 32]).finish();
        let meta = Edit::new(&catalog, 0, now).new_meta(Api::Oci, "q".into(), "q".into());
        let (queue, put) = (meta.id, Queue::new(meta, Ordering::Unordered));
        broker.apply_edit(now, &mut catalog, vec![Change::PutQueue(put)]);
        let mut polls = Polls::default();
        for at in 0..1000 {
            let request = Receive {
                group: Some(format!("polled {at}")),
                ..Receive::new(queue, 1)
            };
            polls.park(request.clone(), None);
            polls.park(request.clone(), Some(1000));
            polls.park(request, Some(1000));
        }
        let mut send_to = |group: String| {
            let message = Prepared {
                payload: Vec::new(),
                size: 0,
                group: group.into(),
                dedup: None,
                delay: None,
                targets: vec![Target::direct(queue)],
                undeliverable: 0,
            };
            broker.send(now, &[message]);
            let mut replies = Vec::new();
            polls.serve(
                now,
                &mut broker,
                &Account::new(<_>::default()),
                &mut replies,
            );
            (std::mem::take(&mut polls.tries), replies.len())
        };
        for at in 0..100 {
            assert_eq!(send_to(format!("other {at}")), (0, 0));
            assert_eq!(send_to(format!("polled {at}")), (3, 1));
        }
    }
}
