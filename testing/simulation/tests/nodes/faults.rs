//! Checked load while nodes die, leave, join and lose their links at random.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fanwise_model::Archive;
use fanwise_sim::memory::Faults;
use fanwise_store::Table;
use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;

use super::*;
use crate::support::{FIFO, queue, subscribe, topic};

const GROUPS: usize = 8;

/// Stands for a load balancer that knows nothing of its nodes' health.
struct Front {
    engines: Mutex<Vec<Engine>>,
    random: Mutex<Rng>,
    is_over: AtomicBool,
}

impl Front {
    async fn any(&self) -> Engine {
        let pause = self.random.lock().u64(..150);
        sleep(Duration::from_millis(pause)).await;
        let engines = self.engines.lock();
        engines[self.random.lock().usize(..engines.len())].clone()
    }

    /// Returns how many messages each of its groups got.
    async fn publish(&self, topic: Id, first_group: usize) -> usize {
        let mut count = 0;
        while !self.is_over.load(Relaxed) {
            let batch: Vec<_> = (0..GROUPS)
                .map(|at| numbered(first_group + at, count))
                .collect();
            while self.any().await.publish(topic, &batch).await.is_err() {}
            count += 1;
        }
        count
    }

    async fn consume(&self, queue: Id, groups: &Mutex<BTreeMap<String, Progress>>) {
        let mut idle_since = Instant::now();
        while !self.is_over.load(Relaxed) || idle_since.elapsed().as_secs() < 12 {
            let request = Receive {
                wait: 2000,
                visibility: Some(4000),
                ..Receive::new(queue, 10)
            };
            let deliveries = self.any().await.receive(request).await.unwrap_or_default();
            let place = |it: &Delivery| {
                (
                    it.message.group.clone().unwrap(),
                    it.message.body.parse::<usize>().unwrap(),
                )
            };
            for (group, number) in deliveries.iter().map(place) {
                idle_since = Instant::now();
                let mut groups = groups.lock();
                let progress = groups.entry(group.clone()).or_default();
                assert!(number <= progress.seen, "{group} skipped to {number}");
                progress.seen = progress.seen.max(number + 1);
            }
            for delivery in &deliveries {
                let (group, number) = place(delivery);
                let deleted_at = groups.lock()[&group].deleted.get(&number).copied();
                let receives = delivery.entry.receipt.receives;
                assert!(
                    deleted_at.is_none_or(|last| receives < last),
                    "{group} repeated {number}"
                );
            }
            let deletions = settlements(&deliveries, Action::Delete);
            let outcomes = self
                .any()
                .await
                .settle(queue, &deletions)
                .await
                .unwrap_or_default();
            for (delivery, _) in deliveries.iter().zip(outcomes).filter(|(_, it)| it.is_ok()) {
                let ((group, number), receives) =
                    (place(delivery), delivery.entry.receipt.receives);
                let earlier = groups
                    .lock()
                    .get_mut(&group)
                    .unwrap()
                    .deleted
                    .insert(number, receives);
                assert_eq!(earlier, None, "{group} had {number} twice");
            }
        }
    }

    async fn disturb(&self, nodes: &mut Nodes) {
        for _ in 0..6 {
            let (victim, kind, length) = {
                let mut random = self.random.lock();
                (
                    random.usize(..nodes.engines.len()),
                    random.u8(..6),
                    random.u64(1..10),
                )
            };
            let machine = nodes.machines[victim].clone();
            match kind {
                0 => machine.kill(),
                1 => nodes.engines[victim].stop().await,
                2 => machine.set_faults(Faults {
                    loss: 0.05,
                    ..Faults::default()
                }),
                _ => machine.set_faults(Faults {
                    is_cut_from_registry: kind != 3,
                    is_cut_from_peers: kind != 4,
                    ..Faults::default()
                }),
            }
            seconds(length).await;
            if kind < 2 {
                nodes.machines.remove(victim);
                nodes.engines.remove(victim);
                nodes.add().await;
                self.engines.lock().clone_from(&nodes.engines);
            } else {
                machine.set_faults(Faults::default());
            }
            seconds(length % 4).await;
        }
        seconds(10).await;
        self.is_over.store(true, Relaxed);
    }
}

#[derive(Default)]
struct Progress {
    seen: usize,
    /// With the receive count of the receipt that did it.
    deleted: BTreeMap<usize, u32>,
}

async fn run(seed: u64) -> [usize; 2] {
    let mut nodes = Nodes::three(seed).await;
    let first = nodes.engines[0].clone();
    let archive = Some(Archive {
        keep: 3_600_000,
        since: 0,
    });
    let topics = [
        topic(&first, "whole", FIFO, |_| ()).await,
        topic(&first, "spread", BY_GROUP, |it| it.archive = archive).await,
    ];
    let queues = [
        queue(&first, "whole", FIFO).await,
        queue(&first, "spread", BY_GROUP).await,
    ];
    for topic in topics {
        subscribe(&first, topic, "whole", |_| ()).await;
        subscribe(&first, topic, "spread", |_| ()).await;
    }
    let front = Front {
        engines: Mutex::new(nodes.engines.clone()),
        random: Mutex::new(Rng::with_seed(seed)),
        is_over: false.into(),
    };
    let progress = [Mutex::default(), Mutex::default()];
    let consumers = (0..6).map(|at| front.consume(queues[at % 2], &progress[at % 2]));
    let (whole, spread, _, ()) = tokio::join!(
        biased;
        front.publish(topics[0], 0),
        front.publish(topics[1], GROUPS),
        join_all(consumers),
        front.disturb(&mut nodes)
    );

    let expected: Vec<usize> = [[whole; GROUPS], [spread; GROUPS]].concat();
    let engine = &nodes.engines[0];
    for (queue, progress) in queues.into_iter().zip(progress.map(Mutex::into_inner)) {
        let seen: Vec<usize> = (0..2 * GROUPS)
            .map(|group| progress[&format!("g{group}")].seen)
            .collect();
        assert_eq!(seen, expected);
        let stats = engine.queue_stats(queue).await.unwrap();
        assert_eq!(stats.depth.total(), 0);
    }
    let log = engine
        .read_log(topics[1], 0..u64::MAX, usize::MAX)
        .await
        .unwrap();
    let published: Vec<_> = (0..spread * GROUPS)
        .map(|at| numbered(GROUPS + at % GROUPS, at / GROUPS))
        .collect();
    assert_eq!(
        by_group(log.iter().map(|it| &it.message)),
        by_group(&published)
    );
    for shard in ShardId::all().filter(|it| *it != home(engine, "spread")) {
        let mut leaked = |key: &[u8], _: &[u8]| panic!("{shard:?} still stores {key:?}");
        nodes
            .cluster
            .store(shard)
            .scan(Table::Bodies, &[], None, &mut leaked)
            .unwrap();
    }
    [whole, spread]
}

fn run_in_virtual_time(seed: u64) -> [usize; 2] {
    println!("seed {seed}");
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(run(seed))
}

/// `FANWISE_SEEDS=1000` tries more.
#[test]
fn nothing_is_lost_repeated_or_reordered() {
    let seeds = std::env::var("FANWISE_SEEDS").map_or(2, |it| it.parse().unwrap());
    for seed in 0..seeds {
        assert!(run_in_virtual_time(seed).iter().all(|count| *count > 20));
    }
}
