//! Several nodes on a simulated registry and network, with a disk for each shard.

mod faults;
mod node;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::memory::MemoryCluster;
use fanwise_engine::Engine;
use fanwise_engine::cluster::ShardId;
use fanwise_jobs::Jobs;
use tokio::time::Instant;

pub use self::faults::inflict;
use self::node::Node;
use crate::disk::{Disk, Flaw};
use crate::ending::rest;
use crate::history::{Promise, Violation, ensure};
use crate::server::VirtualClock;
use crate::tasks::Tasks;
use crate::world::World;

/// How long after the last fault the shards must be served and shared evenly.
const RECOVERY_MAX: Duration = Duration::from_secs(10);

pub struct Cluster {
    pub disks: [Arc<Disk>; ShardId::COUNT],
    memory: MemoryCluster,
    /// Those that the load balancer lists, dead ones too until they are replaced. Never none.
    nodes: RefCell<Vec<Rc<Node>>>,
}

impl Cluster {
    pub fn new(seed: u64, flaw: Option<Flaw>, tasks: &Tasks) -> Self {
        let disks: [_; ShardId::COUNT] = std::array::from_fn(|_| Arc::new(Disk::new(flaw)));
        let stores = disks.each_ref().map(Disk::mount);
        let memory = MemoryCluster::new(stores, VirtualClock::start(), tasks.spawner(), seed);
        Self {
            disks,
            memory: memory.expect("empty disks found a cluster"),
            nodes: RefCell::default(),
        }
    }

    pub async fn start(&self, world: &Rc<World>) -> Result<(), Violation> {
        for _ in 0..world.pick(&[2, 3, 3, 4]) {
            self.join(world).await?;
        }
        self.settle().await
    }

    pub async fn restart(&self, world: &Rc<World>) -> Result<(), Violation> {
        self.check_health()?;
        self.kill_all();
        self.start(world).await
    }

    pub fn kill_all(&self) {
        self.nodes.take().iter().for_each(|node| node.kill());
    }

    async fn join(&self, world: &Rc<World>) -> Result<(), Violation> {
        let started = self.memory.start(world.limits()).await;
        let (machine, engine) = started
            .map_err(|error| Promise::Recovery.broken(format!("a node did not start: {error}")))?;
        let node = Node::start(world, machine, engine).await;
        self.nodes.borrow_mut().push(node);
        Ok(())
    }

    /// Waits until only the running nodes are members, with even shares.
    async fn settle(&self) -> Result<(), Violation> {
        let started = Instant::now();
        loop {
            self.check_health()?;
            let (view, nodes) = (self.memory.view(), self.nodes.borrow().clone());
            let share = |id| view.owners.iter().filter(|it| **it == Some(id)).count();
            let shares: Vec<usize> = view.members.iter().map(|it| share(it.id)).collect();
            if shares.len() == nodes.len()
                && shares.iter().sum::<usize>() == ShardId::COUNT
                && shares.iter().all(|it| *it >= ShardId::COUNT / nodes.len())
                && shares
                    .iter()
                    .all(|it| *it <= ShardId::COUNT.div_ceil(nodes.len()))
                && nodes.iter().all(|it| it.engine.unreadiness().is_none())
            {
                return Ok(());
            }
            ensure!(
                started.elapsed() < RECOVERY_MAX,
                Progress,
                "{} nodes have not settled, and hold {shares:?} shards",
                nodes.len()
            );
            rest(100).await;
        }
    }

    /// As a load balancer that knows nothing of its nodes' health would choose.
    pub fn any(&self, world: &World) -> Rc<Node> {
        let nodes = self.nodes.borrow();
        nodes[world.within(0..nodes.len() as u64) as usize].clone()
    }

    pub fn engine(&self) -> Engine {
        self.nodes.borrow()[0].engine.clone()
    }

    pub fn jobs(&self) -> Jobs {
        self.nodes.borrow()[0].jobs.clone()
    }

    pub fn check_health(&self) -> Result<(), Violation> {
        let nodes = self.nodes.borrow();
        nodes.iter().try_for_each(|node| node.check_health())
    }
}
