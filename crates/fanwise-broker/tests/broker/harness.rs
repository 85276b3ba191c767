//! A broker with its catalog, clock and store.

use std::collections::BTreeMap;

use bytes::Bytes;
use fanwise_broker::layout::{Key, locate};
use fanwise_broker::records::Records;
use fanwise_broker::{Broker, DedupKeys, Prepared, Recovery, Target};
use fanwise_model::{
    Accept, Accepted, Action, Api, Catalog, Change, Entry, Id, Meta, Millis, Ordering, Queue,
    Receipt, Receive, Settled, Settlement, Time, Topic, Unsettled,
};

pub struct Harness {
    pub broker: Broker,
    pub catalog: Catalog,
    pub now: Time,
    pub store: BTreeMap<Key, Bytes>,
}

impl Harness {
    pub fn new() -> Self {
        let (broker, catalog, now) = Recovery::new(1_800_000_000_000, [9; 32]).finish();
        let mut harness = Self {
            broker,
            catalog,
            now,
            store: BTreeMap::new(),
        };
        harness.commit();
        harness
    }

    pub fn commit(&mut self) {
        self.broker.assert_invariants();
        for write in self
            .broker
            .seal(self.now)
            .into_iter()
            .flat_map(|commit| commit.writes)
        {
            match write.value {
                Some(value) => self.store.insert(write.key, value),
                None => self.store.remove(&write.key),
            };
        }
    }

    /// Loses what is not committed.
    pub fn crash(&mut self) {
        let mut recovery = Recovery::new(self.now, [0; 32]);
        for (key, value) in self.store.iter().filter(|(key, _)| !key.is_body()) {
            recovery.read(key.as_bytes(), value).unwrap();
        }
        (self.broker, self.catalog, self.now) = recovery.finish();
    }

    pub fn restart(&mut self) {
        self.commit();
        self.crash();
    }

    pub fn run_timers(&mut self) {
        while self.broker.next_deadline().is_some_and(|at| at <= self.now) {
            self.broker.tick(self.now);
        }
    }

    pub fn advance(&mut self, duration: Millis) {
        self.commit();
        self.now += duration;
        self.run_timers();
    }

    pub fn edit(&mut self, change: Change) {
        self.broker
            .edit(self.now, &mut self.catalog, vec![change])
            .unwrap();
    }

    fn meta(&mut self, key: &str) -> Meta {
        Meta {
            id: self.broker.new_id(),
            key: key.into(),
            name: key.into(),
            api: Api::Aws,
            created: self.now,
            modified: self.now,
            details: BTreeMap::new(),
            tags: BTreeMap::new(),
            is_spread: false,
            home: None,
        }
    }

    pub fn queue(&mut self, key: &str, ordering: Ordering, adjust: impl FnOnce(&mut Queue)) -> Id {
        let mut queue = Queue::new(self.meta(key), ordering);
        adjust(&mut queue);
        let id = queue.meta.id;
        self.edit(Change::PutQueue(queue));
        id
    }

    pub fn topic(&mut self, key: &str, ordering: Ordering) -> Topic {
        let topic = Topic {
            meta: self.meta(key),
            ordering,
            archive: None,
        };
        self.edit(Change::PutTopic(topic.clone()));
        topic
    }

    pub fn prepare(
        &self,
        body: &str,
        group: &str,
        dedup_id: Option<&str>,
        queues: &[Id],
    ) -> Prepared {
        Prepared {
            payload: body.into(),
            size: body.len() as u32,
            group: group.into(),
            dedup: dedup_id.map(|id| DedupKeys::new(self.broker.secret(), group, id)),
            delay: None,
            targets: queues.iter().copied().map(Target::direct).collect(),
            undeliverable: 0,
        }
    }

    pub fn send(&mut self, queue: Id, group: &str, bodies: &[&str]) -> Vec<Accepted> {
        let messages: Vec<_> = bodies
            .iter()
            .map(|it| self.prepare(it, group, None, &[queue]))
            .collect();
        self.broker.send(self.now, &messages)
    }

    pub fn receive(&mut self, queue: Id, max: usize) -> Vec<Entry> {
        self.broker
            .receive(self.now, &Receive::new(queue, max))
            .unwrap()
    }

    pub fn receive_bodies(&mut self, queue: Id, max: usize) -> Vec<String> {
        let entries = self.receive(queue, max);
        self.commit();
        entries.iter().map(|entry| self.body(entry)).collect()
    }

    pub fn settle(
        &mut self,
        queue: Id,
        receipt: Receipt,
        accept: Accept,
        action: Action,
    ) -> Result<Settled, Unsettled> {
        self.broker
            .settle(
                self.now,
                queue,
                &[Settlement {
                    receipt,
                    accept,
                    action,
                }],
            )
            .unwrap()[0]
    }

    pub fn entries(&mut self, queue: Id) -> Vec<Entry> {
        self.broker.peek(self.now, queue, 0, usize::MAX).unwrap()
    }

    /// Reads a committed entry's body from the store.
    pub fn body(&self, entry: &Entry) -> String {
        let (block, place) = locate(entry.number);
        let record = Records::parse(&self.store[&Key::block(block)])
            .unwrap()
            .get(place)
            .unwrap();
        String::from_utf8(record.payload.to_vec()).unwrap()
    }

    /// Returns how many blocks were read.
    pub fn compaction_round(&mut self) -> usize {
        self.commit();
        let (mut cursor, mut read) = (0, 0);
        while let Some(blocks) = self.broker.blocks_to_compact(&mut cursor) {
            read += blocks.len();
            for block in blocks {
                self.broker
                    .compact_block(block, &self.store[&Key::block(block)]);
            }
        }
        self.commit();
        read
    }

    /// A block is read in the second round after it last lost a message.
    pub fn compact(&mut self) -> usize {
        self.compaction_round() + self.compaction_round()
    }

    pub fn stored_blocks(&self) -> usize {
        self.store.keys().filter(|key| key.is_body()).count()
    }
}
