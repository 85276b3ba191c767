//! Whole clusters in memory, in virtual time.

mod account;
mod calls;
mod clocks;
mod failover;
mod faults;
mod jobs;
mod membership;
mod placement;
mod replays;
mod rules;
#[path = "../../../../crates/fanwise-engine/tests/engine/support.rs"]
#[allow(dead_code, reason = "the engine's own tests use the rest")]
mod support;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use fanwise_engine::account::{Account, Sizes};
use fanwise_engine::cluster::ShardId;
use fanwise_engine::{Clock, Delivery, Engine, Limits};
use fanwise_model::{
    Accept, Action, Api, Change, DedupScope, Error, Id, Message, Ordering, Queue, Receive,
    Settlement, Topic,
};
use fanwise_sim::memory::{Machine, MemoryCluster};
use fanwise_store::{MemoryStore, Store};
use tokio::time::{Instant, sleep};

const BY_GROUP: Ordering = Ordering::Fifo(DedupScope::Group);

struct VirtualClock {
    started: Instant,
    /// How far the time of day is ahead.
    error: AtomicU64,
}

impl Clock for VirtualClock {
    fn wall(&self) -> u64 {
        4_000_000_000_000 + self.elapsed() + self.error.load(Relaxed)
    }

    fn elapsed(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}

struct Nodes {
    cluster: MemoryCluster,
    clock: Arc<VirtualClock>,
    sizes: Sizes,
    machines: Vec<Machine>,
    engines: Vec<Engine>,
}

impl Nodes {
    async fn three(seed: u64) -> Self {
        Self::three_on(Arc::new(MemoryStore::default()), seed).await
    }

    async fn three_on(home: Arc<dyn Store>, seed: u64) -> Self {
        Self::three_with(home, Sizes::default(), seed).await
    }

    async fn three_with(home: Arc<dyn Store>, sizes: Sizes, seed: u64) -> Self {
        let mut stores = std::array::from_fn(|_| Arc::new(MemoryStore::default()) as _);
        stores[0] = home;
        let clock = Arc::new(VirtualClock {
            started: Instant::now(),
            error: <_>::default(),
        });
        let spawner = Arc::new(|task| drop(tokio::spawn(task)));
        let cluster = MemoryCluster::new(stores, clock.clone(), spawner, seed).unwrap();
        let mut nodes = Self {
            cluster,
            clock,
            sizes,
            machines: Vec::new(),
            engines: Vec::new(),
        };
        for _ in 0..3 {
            nodes.add().await;
        }
        seconds(3).await;
        nodes
    }

    async fn add(&mut self) {
        let limits = Limits {
            account: Account::new(self.sizes),
            ..Limits::default()
        };
        let (machine, engine) = self.cluster.start(limits).await.unwrap();
        self.machines.push(machine);
        self.engines.push(engine);
    }

    fn first_three(&self) -> [&Engine; 3] {
        std::array::from_fn(|at| &self.engines[at])
    }

    /// The index of a shard's owner.
    fn owner_of(&self, shard: ShardId) -> usize {
        let owner = self.cluster.view().owners[shard.index()];
        let is_owner = |it: &Engine| it.cluster_view().map(|(id, _)| id) == owner;
        self.engines.iter().position(is_owner).unwrap()
    }

    /// How many shards each member holds.
    fn shares(&self) -> Vec<usize> {
        let view = self.cluster.view();
        let share = |id| view.owners.iter().filter(|it| **it == Some(id)).count();
        view.members.iter().map(|it| share(it.id)).collect()
    }
}

/// The home of the topic with this key, or else of the queue.
fn home(engine: &Engine, key: &str) -> ShardId {
    match engine.topic(key) {
        Some(topic) => engine.home_of(&topic.meta),
        None => engine.home_of(&engine.queue(key).unwrap().meta),
    }
}

/// A FIFO queue on a chosen shard. Only a job's resources can choose theirs.
async fn queue_on(engine: &Engine, key: &str, shard: ShardId) -> Id {
    let engine = engine.on_shard(shard);
    let made = engine.edit(|edit| {
        let meta = edit.new_meta(Api::Jobs, key.into(), key.into());
        edit.push(Change::PutQueue(Queue::new(meta.clone(), support::FIFO)));
        Ok::<_, Error>(meta.id)
    });
    made.await.unwrap()
}

/// As [`queue_on`].
async fn topic_on(engine: &Engine, key: &str, shard: ShardId) -> Id {
    let adjust = |it: &mut Topic| (it.meta.api, it.meta.home) = (Api::Jobs, Some(shard.0));
    support::topic(engine, key, support::FIFO, adjust).await
}

async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

fn numbered(group: usize, number: usize) -> Message {
    Message {
        body: number.to_string(),
        group: Some(format!("g{group}")),
        dedup_id: Some(format!("{group}/{number}")),
        ..Message::default()
    }
}

/// Two messages in each of forty groups.
fn two_rounds() -> Vec<Message> {
    (0..80).map(|at| numbered(at % 40, at / 40)).collect()
}

fn settlements(deliveries: &[Delivery], action: Action) -> Vec<Settlement> {
    let settlement = |it: &Delivery| Settlement {
        receipt: it.entry.receipt,
        accept: Accept::Latest,
        action: action.clone(),
    };
    deliveries.iter().map(settlement).collect()
}

/// Receives and deletes until a short poll finds nothing.
async fn empty(engine: &Engine, queue: Id) -> Vec<Delivery> {
    let mut all = Vec::new();
    loop {
        let some = engine.receive(Receive::new(queue, 10)).await.unwrap();
        if some.is_empty() {
            return all;
        }
        let deleted = engine
            .settle(queue, &settlements(&some, Action::Delete))
            .await;
        assert!(deleted.unwrap().iter().all(Result::is_ok));
        all.extend(some);
    }
}

fn by_group<'a>(messages: impl IntoIterator<Item = &'a Message>) -> BTreeMap<String, Vec<String>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for message in messages {
        groups
            .entry(message.group.clone().unwrap())
            .or_default()
            .push(message.body.clone());
    }
    groups
}

#[track_caller]
fn assert_delivered(deliveries: &[Delivery], messages: &[Message]) {
    assert_eq!(
        by_group(deliveries.iter().map(|it| &it.message)),
        by_group(messages)
    );
}
