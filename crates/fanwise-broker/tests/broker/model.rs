//! Seeded random commands, clock moves and crashes, checked against the naive model at every step.

use fanwise_model::{
    Accept, Action, Change, DeadLetter, DeadLetterMoment, DedupScope, Depth, Entry, Id,
    Intervention, MessageChange, Ordering, Queue, Receipt, Receive, Skipped, Topic,
};
use fastrand::Rng;

use crate::harness::Harness;
use crate::naive::{NaiveQueue, Window};

const GROUPS: [&str; 4] = ["a", "b", "c", "d"];

/// Queues 0 to 3 take messages. Each of the rest takes the dead letters of the queue four before it.
const SOURCES: usize = 4;

#[derive(Clone)]
struct Model {
    queues: Vec<NaiveQueue>,
    topics: Vec<(Topic, Window)>,
    receipts: Vec<(usize, Receipt)>,
}

struct World {
    real: Harness,
    model: Model,
    /// The model as of the last commit.
    committed: Model,
    rng: Rng,
    sent: u64,
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut real, mut rng) = (Harness::new(), Rng::with_seed(seed));
        let scopes = [DedupScope::Resource, DedupScope::Group].map(Ordering::Fifo);
        let orderings = [
            scopes[0],
            scopes[1],
            Ordering::Unordered,
            Ordering::Unordered,
        ];
        let mut queues = Vec::new();
        for at in 0..2 * SOURCES {
            let id = real.queue(&format!("q{at}"), orderings[at % SOURCES], |queue| {
                queue.retention = [90_000, 400_000, 10_000_000][rng.usize(..3)];
                queue.expires_in_flight = rng.u8(..4) == 0;
                queue.dead_letter = (at < SOURCES && rng.u8(..4) > 0).then(|| DeadLetter {
                    queue: format!("q{}", at + SOURCES),
                    max_receives: rng.u32(1..4),
                    moment: if at == 3 {
                        DeadLetterMoment::LeaseEnd
                    } else {
                        DeadLetterMoment::NextReceive
                    },
                });
            });
            queues.push(NaiveQueue::new(Queue::clone(
                real.catalog.queues.by_id(id).unwrap(),
            )));
        }
        let topics =
            [0, 1].map(|at| (real.topic(&format!("t{at}"), scopes[at]), Window::default()));
        real.commit();
        real.broker.limit_journal(3);
        let model = Model {
            queues,
            topics: topics.into(),
            receipts: Vec::new(),
        };
        Self {
            real,
            committed: model.clone(),
            model,
            rng,
            sent: 0,
        }
    }

    fn step(&mut self) {
        let at = self.rng.usize(..2 * SOURCES);
        match self.rng.u8(..100) {
            0..15 => (0..self.rng.usize(1..12)).for_each(|_| self.publish()),
            15..25 => self.send(at % SOURCES),
            25..50 => self.receive(at),
            50..56 => self.intervene(at),
            56..72 => (0..self.rng.usize(1..6)).for_each(|_| self.settle()),
            72..84 => self.commit(),
            84..92 => {
                self.commit();
                self.real.now += [1, 999, 5_000, 30_000, 150_000][self.rng.usize(..5)];
                self.pass_time();
                // Or the next start would take the time for a stop, which the model knows nothing of.
                self.real.broker.request_commit();
                self.commit();
            }
            92..96 => {
                self.real.crash();
                self.real.broker.limit_journal(self.rng.usize(..8));
                self.model = self.committed.clone();
            }
            96..98 => self.change_settings(at),
            98 => self.purge_group(at),
            _ => {
                self.real
                    .edit(Change::PurgeQueue(self.model.queues[at].id()));
                self.model.queues[at] = NaiveQueue::new(self.model.queues[at].queue.clone());
            }
        }
        self.pass_time();
        self.compare();
    }

    fn commit(&mut self) {
        // It commits too.
        self.real.compaction_round();
        self.committed = self.model.clone();
        for queue in &self.model.queues {
            let bodies = self
                .real
                .entries(queue.id())
                .into_iter()
                .map(|it| self.real.body(&it));
            assert!(bodies.eq(queue.messages.iter().map(|it| it.body.clone())));
        }
    }

    fn pass_time(&mut self) {
        self.real.run_timers();
        for at in 0..2 * SOURCES {
            for dead in self.model.queues[at].advance(self.real.now) {
                self.model.queues[at + SOURCES].dead_letter(self.real.now, dead);
            }
        }
    }

    fn compare(&mut self) {
        for queue in &self.model.queues {
            let real = self.real.entries(queue.id());
            let real = real.iter().map(|it| {
                (
                    it.size as usize,
                    it.group.as_deref().unwrap(),
                    it.enqueued,
                    it.receipt.receives,
                    it.hidden_until,
                )
            });
            let naive = queue.messages.iter().map(|it| {
                (
                    it.body.len(),
                    &*it.group,
                    it.enqueued,
                    it.receives,
                    it.hidden_until,
                )
            });
            assert_eq!(
                real.collect::<Vec<_>>(),
                naive.collect::<Vec<_>>(),
                "{}",
                queue.queue.meta.key
            );
            let mut depth = Depth::default();
            for message in &queue.messages {
                depth.bytes += message.body.len() as u64;
                *match (message.hidden_until, message.position) {
                    (None, _) => &mut depth.visible,
                    (Some(_), Some(_)) => &mut depth.in_flight,
                    (Some(_), None) => &mut depth.delayed,
                } += 1;
            }
            assert_eq!(
                self.real
                    .broker
                    .queue_stats(self.real.now, queue.id())
                    .unwrap()
                    .depth,
                depth
            );
        }
    }

    /// A new body, a group and a deduplication id that often repeats.
    fn draft(&mut self) -> (String, &'static str, String) {
        self.sent += 1;
        let body = format!("{}{}", self.sent, "x".repeat(self.rng.usize(..900)));
        (
            body,
            GROUPS[self.rng.usize(..GROUPS.len())],
            self.rng.u16(..300).to_string(),
        )
    }

    fn publish(&mut self) {
        let ((body, group, dedup_id), now) = (self.draft(), self.real.now);
        let matching: Vec<usize> = (0..SOURCES).filter(|_| self.rng.u8(..4) > 0).collect();
        let ids: Vec<Id> = matching
            .iter()
            .map(|at| self.model.queues[*at].id())
            .collect();
        let (topic, window) = &mut self.model.topics[self.rng.usize(..2)];
        let message = self.real.prepare(&body, group, Some(&dedup_id), &ids);
        let accepted = self.real.broker.publish(now, topic, &[message])[0];
        let original = window.original(now, topic.ordering, group, &dedup_id);
        assert_eq!(
            accepted.is_duplicate.then_some(accepted.id.number),
            original
        );
        if original.is_none() {
            window.remember(now, group, &dedup_id, accepted.id.number);
            for at in matching {
                self.offer(at, &body, group, &dedup_id, accepted.id.number);
            }
        }
    }

    fn send(&mut self, at: usize) {
        let (body, group, dedup_id) = self.draft();
        let message =
            self.real
                .prepare(&body, group, Some(&dedup_id), &[self.model.queues[at].id()]);
        let accepted = self.real.broker.send(self.real.now, &[message])[0];
        let original = self.offer(at, &body, group, &dedup_id, accepted.id.number);
        assert_eq!(
            accepted.is_duplicate.then_some(accepted.id.number),
            original
        );
    }

    fn offer(
        &mut self,
        at: usize,
        body: &str,
        group: &str,
        dedup_id: &str,
        number: u64,
    ) -> Option<u64> {
        let (queue, now) = (&mut self.model.queues[at], self.real.now);
        let original = queue
            .window
            .original(now, queue.queue.ordering, group, dedup_id);
        if original.is_none() {
            queue.window.remember(now, group, dedup_id, number);
            queue.push(now, body, group);
        }
        original
    }

    /// The broker chooses among groups, so the model follows its choice and checks that it is allowed.
    fn receive(&mut self, at: usize) {
        let (id, now) = (self.model.queues[at].id(), self.real.now);
        let visibility = [0, 1_000, 30_000, 200_000][self.rng.usize(..4)];
        let group =
            (self.rng.u8(..5) == 0).then(|| GROUPS[self.rng.usize(..GROUPS.len())].to_owned());
        let request = Receive {
            visibility: Some(visibility),
            group,
            ..Receive::new(id, self.rng.usize(1..=10))
        };
        self.commit();
        let held = self.real.entries(id);
        let entries = self.real.broker.receive(now, &request).unwrap();

        let before = self.model.queues[at].clone();
        for group in GROUPS {
            let is_asked = request.group.as_deref().is_none_or(|it| it == group);
            let available = if is_asked {
                before.available(group)
            } else {
                Vec::new()
            };
            let is_spent = |it: &&&_| before.is_spent(it, DeadLetterMoment::NextReceive);
            let expected: Vec<_> = available
                .iter()
                .filter(|it| !is_spent(it))
                .map(|it| it.body.clone())
                .collect();
            let of_group = entries
                .iter()
                .filter(|it| it.group.as_deref() == Some(group));
            let taken: Vec<_> = of_group.map(|it| self.real.body(it)).collect();
            assert!(expected.starts_with(&taken), "a group is served in order");
            let must_be_whole = entries.len() < request.max
                || (before.is_fifo()
                    && !taken.is_empty()
                    && entries.last().unwrap().group.as_deref() != Some(group));
            assert!(
                !must_be_whole || taken == expected,
                "a receive takes all that fits"
            );
        }
        let queue = &mut self.model.queues[at];
        for entry in &entries {
            let index = queue.index_of(&self.real.body(entry));
            let message = &mut queue.messages[index];
            message.receives += 1;
            (message.hidden_until, message.position) =
                (Some(now + visibility), Some(entry.receipt.position));
            self.model.receipts.push((at, entry.receipt));
        }
        self.follow_dead_letters(at, &before, &held, &entries);
    }

    /// `held` are the broker's entries before the receive, which match `before` one to one.
    fn follow_dead_letters(
        &mut self,
        at: usize,
        before: &NaiveQueue,
        held: &[Entry],
        taken: &[Entry],
    ) {
        let left = self.real.entries(before.id());
        let is_gone =
            |(entry, _): &(&Entry, _)| left.iter().chain(taken).all(|it| it.id != entry.id);
        let mut dead: Vec<_> = held.iter().zip(&before.messages).filter(is_gone).collect();
        let dead_letter_queue = self.model.queues.get(at + SOURCES).map(NaiveQueue::id);
        let dead_lettered = dead_letter_queue
            .map(|id| self.real.entries(id))
            .unwrap_or_default();
        dead.sort_by_key(|(entry, _)| dead_lettered.iter().position(|it| it.id == entry.id));
        for (_, message) in dead {
            assert!(before.is_spent(message, DeadLetterMoment::NextReceive));
            assert!(before.available(&message.group).contains(&message));
            self.model.queues[at]
                .messages
                .retain(|it| it.body != message.body);
            self.model.queues[at + SOURCES].dead_letter(self.real.now, message.clone());
        }
    }

    fn settle(&mut self) {
        let count = self.model.receipts.len();
        let Some(index) = self.rng.choice(count.saturating_sub(20)..count) else {
            return;
        };
        let (at, receipt) = self.model.receipts[index];
        let accept = [Accept::InFlight, Accept::Latest, Accept::Any][self.rng.usize(..3)];
        let hide = self
            .rng
            .bool()
            .then(|| [0, 2_000, 60_000][self.rng.usize(..3)]);
        let action = hide.map_or(Action::Delete, |duration| Action::Hide {
            duration,
            total_max: None,
        });
        let queue = &mut self.model.queues[at];
        let outcome = self.real.settle(queue.id(), receipt, accept, action);
        assert_eq!(
            outcome.map(drop),
            queue.settle(self.real.now, receipt, accept, hide)
        );
        self.pass_time();
    }

    fn intervene(&mut self, at: usize) {
        use MessageChange::{DeadLetter, Delete, Move, Release};
        let (id, now) = (self.model.queues[at].id(), self.real.now);
        let intervention = Intervention {
            change: [Delete, Release, DeadLetter, Move(None)][self.rng.usize(..4)].clone(),
            takes_in_flight: self.rng.bool(),
        };
        let refusal = match intervention.change {
            DeadLetter if self.model.queues[at].queue.dead_letter.is_none() => {
                Some(Skipped::NoDestination)
            }
            Move(_) if at < SOURCES => Some(Skipped::NoOrigin),
            _ => None,
        };
        let entries = self.real.entries(id);
        let all = entries.iter().zip(self.model.queues[at].messages.clone());
        let (mut positions, mut expected) = (Vec::new(), Vec::new());
        for (entry, message) in all.filter(|_| self.rng.bool()) {
            let outcome =
                self.model.queues[at].intervene(now, &message.body, &intervention, refusal);
            positions.push(entry.receipt.position);
            expected.push(outcome.clone().map(drop));
            match (outcome, &intervention.change) {
                (Ok(Some(it)), DeadLetter) => self.model.queues[at + SOURCES].dead_letter(now, it),
                (Ok(Some(it)), Move(_)) => self.model.queues[at - SOURCES].take_back(now, it),
                _ => {}
            }
        }
        positions.push(self.real.broker.next_position(id).unwrap());
        expected.push(Err(Skipped::Gone));
        let outcomes = self
            .real
            .broker
            .intervene(now, id, &positions, &intervention);
        assert_eq!(outcomes.unwrap(), expected);
    }

    fn change_settings(&mut self, at: usize) {
        let queue = &mut self.model.queues[at].queue;
        queue.delay = [0, 0, 3_000][self.rng.usize(..3)];
        queue.retention = [90_000, 400_000, 10_000_000][self.rng.usize(..3)];
        self.real.edit(Change::PutQueue(queue.clone()));
        self.model.queues[at].apply_delay(self.real.now);
    }

    fn purge_group(&mut self, at: usize) {
        let (queue, group) = (
            &mut self.model.queues[at],
            GROUPS[self.rng.usize(..GROUPS.len())],
        );
        let end = self.real.broker.next_position(queue.id()).unwrap();
        assert!(
            self.real
                .broker
                .purge_group(self.real.now, queue.id(), group, end)
                .unwrap()
        );
        queue.messages.retain(|it| it.group != group);
    }

    /// Once everything has expired, only the head and the catalog may be left in the store.
    fn check_nothing_leaks(mut self) {
        self.real.advance(20_000_000);
        self.real.broker.limit_journal(0);
        self.real.broker.request_commit();
        self.real.commit();
        assert_eq!(
            self.real.store.len(),
            1 + self.model.queues.len() + self.model.topics.len()
        );
        assert_eq!(self.real.broker.index_size(), 0);
    }
}

#[test]
fn the_broker_agrees_with_the_naive_model() {
    let seeds = option_env!("FANWISE_SEEDS").map_or(40, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let history = || {
            let mut world = World::new(seed);
            (0..400).for_each(|_| world.step());
            world.check_nothing_leaks();
        };
        assert!(std::panic::catch_unwind(history).is_ok(), "seed {seed}");
    }
}
