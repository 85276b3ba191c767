//! A registry and a network in memory, with faults to switch on, for tests and the simulation.
//!
//! It runs in a paused runtime's virtual time. The seed decides delays and losses, so with a
//! [`Spawner`] that repeats its order, one seed gives one history.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fanwise_broker::ShardId;
use fanwise_engine::cluster::{
    CatalogLock, CatalogUpdate, LEASE, Member, Network, NodeId, NodeParts, PeerService, Registry,
    Report, SHORT_LEASE, Scheduler, Undelivered, View, founding,
};
use fanwise_engine::{Clock, Committer, Engine, Limits, StartError};
use fanwise_store::{Batch, ScanVisitor, SnapshotVisitor, Store, StoreError, Table};
use futures_util::future::BoxFuture;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

/// As in PostgreSQL, the catalog's lock is taken from a holder that stalls for this long.
const LOCK_TIME: Duration = Duration::from_secs(2);

/// Runs the tasks of all nodes.
pub type Spawner = Arc<dyn Fn(BoxFuture<'static, ()>) + Send + Sync>;

/// What is wrong with one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// None of its tasks runs, as after SIGSTOP.
    pub is_paused: bool,
    pub is_cut_from_registry: bool,
    /// As if the odd shards lay in a second database, which it cannot reach.
    pub is_cut_from_odd_stores: bool,
    /// Its next probe of that database must first connect, which takes this long.
    pub connect_time: Option<Duration>,
    /// Calls to and from it hang.
    pub is_cut_from_peers: bool,
    /// Its address refuses calls as a dead node's does, though it lives.
    pub refuses_peers: bool,
    /// The share of its calls and commits that fail, half of them after they took effect.
    pub loss: f64,
    /// Each of its calls and commits takes up to this many milliseconds longer.
    pub lag: u64,
}

#[derive(Clone)]
pub struct MemoryCluster {
    world: Arc<Mutex<World>>,
    spawner: Spawner,
    clock: Arc<dyn Clock>,
    secret: [u8; 32],
}

struct World {
    random: fastrand::Rng,
    last_id: NodeId,
    members: BTreeMap<NodeId, (String, Instant, Report)>,
    owners: [Option<NodeId>; ShardId::COUNT],
    /// Each with the number of its latest claim.
    stores: Vec<(Arc<dyn Store>, u64)>,
    updates: BTreeMap<u64, Bytes>,
    /// When the catalog's lock was taken, while it is held, and how often it has been.
    catalog_lock: (Option<Instant>, u64),
    machines: Vec<Condition>,
    calls: u64,
}

#[derive(Default)]
struct Condition {
    faults: Faults,
    is_dead: bool,
    service: Option<PeerService>,
    /// The tasks that would have run during a pause.
    held_up: Vec<Waker>,
}

/// One node's machine.
#[derive(Clone)]
pub struct Machine {
    cluster: MemoryCluster,
    number: usize,
}

impl MemoryCluster {
    /// Shard 0's store is empty, or holds a single server's data. The others are empty.
    pub fn new(
        stores: [Arc<dyn Store>; ShardId::COUNT],
        clock: Arc<dyn Clock>,
        spawner: Spawner,
        seed: u64,
    ) -> Result<Self, StartError> {
        let mut random = fastrand::Rng::with_seed(seed);
        let secret = std::array::from_fn(|_| random.u8(..));
        let founded = founding(&*stores[0], clock.wall(), secret)?;
        let world = World {
            random,
            last_id: 0,
            members: BTreeMap::new(),
            owners: <_>::default(),
            stores: stores.map(|store| (store, 0)).into(),
            updates: [(founded.catalog.version, founded.catalog.content)].into(),
            catalog_lock: (None, 0),
            machines: Vec::new(),
            calls: 0,
        };
        Ok(Self {
            world: Arc::new(Mutex::new(world)),
            spawner,
            clock,
            secret: founded.secret,
        })
    }

    pub async fn start(&self, limits: Limits) -> Result<(Machine, Engine), StartError> {
        let number = {
            let machines = &mut self.world.lock().machines;
            machines.push(<_>::default());
            machines.len() - 1
        };
        let machine = self.machine(number);
        let joined = Engine::join(NodeParts {
            registry: Arc::new(machine.clone()),
            network: Arc::new(machine.clone()),
            clock: self.clock.clone(),
            limits,
            secret: self.secret,
            address: machine.address(),
            scheduler: Some(Arc::new(machine.clone())),
        });
        let (engine, service) = joined.await?;
        self.world.lock().machines[number].service = Some(service);
        Ok((machine, engine))
    }

    fn machine(&self, number: usize) -> Machine {
        Machine {
            cluster: self.clone(),
            number,
        }
    }

    pub fn view(&self) -> View {
        self.world.lock().view()
    }

    /// How many calls the nodes have made to each other.
    pub fn calls(&self) -> u64 {
        self.world.lock().calls
    }

    /// What a shard has stored, whoever holds it.
    pub fn store(&self, shard: ShardId) -> Arc<dyn Store> {
        self.world.lock().stores[shard.index()].0.clone()
    }
}

impl World {
    fn view(&self) -> View {
        let member =
            |(id, (address, renewed, report)): (&NodeId, &(String, Instant, Report))| Member {
                id: *id,
                address: address.clone(),
                age: renewed.elapsed(),
                report: report.clone(),
            };
        View {
            members: self.members.iter().map(member).collect(),
            owners: self
                .owners
                .map(|it| it.filter(|id| self.members.contains_key(id))),
            catalog_version: self.updates.last_key_value().map_or(0, |(it, _)| *it),
        }
    }

    fn updates_after(&self, version: u64) -> Vec<CatalogUpdate> {
        let updates = self.updates.range(version + 1..);
        updates
            .map(|(version, it)| CatalogUpdate {
                version: *version,
                content: it.clone(),
            })
            .collect()
    }

    fn is_unlucky(&mut self, machine: usize) -> bool {
        self.random.f64() < self.machines[machine].faults.loss / 2.0
    }
}

fn broken() -> StoreError {
    StoreError::Backend("the connection broke".into())
}

impl Machine {
    pub fn set_faults(&self, faults: Faults) {
        let held_up = {
            let condition = &mut self.world().machines[self.number];
            condition.faults = faults;
            std::mem::take(&mut condition.held_up)
        };
        held_up.into_iter().for_each(Waker::wake);
    }

    /// Ends the node without a word to anyone.
    pub fn kill(&self) {
        self.set_faults(Faults::default());
        let service = {
            let condition = &mut self.world().machines[self.number];
            condition.is_dead = true;
            condition.service.take()
        };
        service.inspect(|it| it.abort("killed"));
    }

    /// Runs a future as a part of this node's process: not during a pause, and never after a kill.
    pub async fn run<T>(&self, future: impl Future<Output = T>) -> Option<T> {
        let mut future = pin!(future);
        poll_fn(|context| {
            match &mut self.world().machines[self.number] {
                condition if condition.is_dead => return Poll::Ready(None),
                condition if condition.faults.is_paused => {
                    condition.held_up.push(context.waker().clone());
                    return Poll::Pending;
                }
                _ => {}
            }
            future.as_mut().poll(context).map(Some)
        })
        .await
    }

    /// Its member's address.
    pub fn address(&self) -> String {
        self.number.to_string()
    }

    fn world(&self) -> MutexGuard<'_, World> {
        self.cluster.world.lock()
    }

    fn delay(&self) -> Duration {
        let world = &mut *self.world();
        let lag = world.machines[self.number].faults.lag;
        Duration::from_millis(world.random.u64(..3 + lag))
    }

    async fn travel(&self) {
        sleep(self.delay()).await;
    }

    fn at_registry<T>(&self, act: impl FnOnce(&mut World) -> T) -> Result<T, StoreError> {
        let world = &mut *self.world();
        if world.machines[self.number].faults.is_cut_from_registry || world.is_unlucky(self.number)
        {
            return Err(broken());
        }
        Some(act(world))
            .filter(|_| !world.is_unlucky(self.number))
            .ok_or_else(broken)
    }

    fn reach(&self, shard: ShardId) -> Result<(), StoreError> {
        let faults = self.world().machines[self.number].faults;
        match faults.is_cut_from_odd_stores && shard.0 % 2 == 1 {
            true => Err(broken()),
            false => Ok(()),
        }
    }

    async fn request<T>(&self, act: impl FnOnce(&mut World) -> T) -> Result<T, StoreError> {
        self.travel().await;
        let outcome = self.at_registry(act);
        self.travel().await;
        outcome
    }

    /// Gives the peer's service, if it takes calls.
    async fn cross(&self, peer: usize) -> Result<Option<PeerService>, Undelivered> {
        self.travel().await;
        let is_cut = [self.number, peer]
            .iter()
            .any(|it| self.world().machines[*it].faults.is_cut_from_peers);
        if is_cut {
            sleep(Duration::from_secs(5)).await;
        }
        let world = &mut *self.world();
        if is_cut || world.is_unlucky(self.number) {
            return Err(Undelivered::Lost);
        }
        let condition = &world.machines[peer];
        Ok((condition.service.clone()).filter(|_| !condition.faults.refuses_peers))
    }
}

impl Scheduler for Machine {
    fn spawn(&self, task: BoxFuture<'static, ()>) {
        let machine = self.clone();
        (self.cluster.spawner)(Box::pin(async move {
            machine.run(task).await;
        }));
    }

    fn spawn_committer(&self, mut committer: Committer) {
        let machine = self.clone();
        self.spawn(Box::pin(async move {
            let mut rounds = 0;
            while committer.has_work().await {
                let sealed = crate::server::seal(&mut committer, &mut rounds);
                sleep(machine.delay().max(Duration::from_millis(1))).await;
                committer.store(sealed);
            }
        }));
    }
}

#[async_trait]
impl Network for Machine {
    async fn call(&self, address: &str, call: Vec<u8>) -> Result<Vec<u8>, Undelivered> {
        let peer = address.parse().map_err(|_| Undelivered::NotSent)?;
        self.world().calls += 1;
        let service = self.cross(peer).await?.ok_or(Undelivered::Refused)?;
        let machine: Arc<dyn Scheduler> = Arc::new(self.cluster.machine(peer));
        let answer = machine.run(async move { service.answer(call).await });
        let answer = answer.await.map_err(|_| Undelivered::Lost)?;
        self.cross(peer)
            .await?
            .map(|_| answer)
            .ok_or(Undelivered::Lost)
    }

    fn hang_up(&self, _: &str) {}
}

#[async_trait]
impl Registry for Machine {
    async fn join(&self, address: &str) -> Result<NodeId, StoreError> {
        let joined = self.request(|world| {
            world.last_id += 1;
            world.members.insert(
                world.last_id,
                (address.into(), Instant::now(), Report::default()),
            );
            world.last_id
        });
        joined.await
    }

    async fn renew(&self, node: NodeId, report: &Report) -> Result<Option<View>, StoreError> {
        let renewed = self.request(|world| {
            let member = world.members.get_mut(&node)?;
            (member.1, member.2) = (Instant::now(), report.clone());
            Some(world.view())
        });
        renewed.await
    }

    async fn view(&self) -> Result<View, StoreError> {
        self.request(|world| world.view()).await
    }

    async fn probe(&self) -> Result<(), StoreError> {
        let connect_time = self.world().machines[self.number].faults.connect_time;
        if let Some(time) = connect_time {
            sleep(time).await;
            self.world().machines[self.number].faults.connect_time = None;
        }
        self.reach(ShardId(1))
    }

    async fn evict(&self, gone: &[NodeId]) -> Result<(), StoreError> {
        let lease = |id: &NodeId| {
            if gone.contains(id) {
                SHORT_LEASE
            } else {
                LEASE
            }
        };
        self.request(|world| world.members.retain(|id, it| it.1.elapsed() < lease(id)))
            .await
    }

    async fn leave(&self, node: NodeId) -> Result<(), StoreError> {
        self.request(|world| drop(world.members.remove(&node)))
            .await
    }

    async fn claim(
        &self,
        node: NodeId,
        shard: ShardId,
    ) -> Result<Option<Arc<dyn Store>>, StoreError> {
        let claimed = self.request(|world| {
            let is_taken = world.view().owners[shard.index()].is_some_and(|it| it != node);
            if is_taken || !world.members.contains_key(&node) {
                return None;
            }
            world.owners[shard.index()] = Some(node);
            let (store, epoch) = &mut world.stores[shard.index()];
            *epoch += 1;
            let (machine, store, epoch) = (self.clone(), store.clone(), *epoch);
            Some(Arc::new(Fenced {
                machine,
                shard,
                store,
                epoch,
            }) as Arc<dyn Store>)
        });
        claimed.await
    }

    async fn release(&self, node: NodeId, shard: ShardId) -> Result<(), StoreError> {
        self.request(|world| _ = world.owners[shard.index()].take_if(|it| *it == node))
            .await
    }

    async fn updates_after(&self, version: u64) -> Result<Vec<CatalogUpdate>, StoreError> {
        self.request(|world| world.updates_after(version)).await
    }

    async fn lock_catalog(
        &self,
        version: u64,
    ) -> Result<(Box<dyn CatalogLock>, Vec<CatalogUpdate>), StoreError> {
        loop {
            let locked = self.request(|world| {
                let (since, count) = &mut world.catalog_lock;
                if since.is_some_and(|since| since.elapsed() < LOCK_TIME) {
                    return None;
                }
                (*since, *count) = (Some(Instant::now()), *count + 1);
                Some((*count, world.updates_after(version)))
            });
            if let Some((lock_number, updates)) = locked.await? {
                let machine = self.clone();
                return Ok((
                    Box::new(Locked {
                        machine,
                        lock_number,
                    }),
                    updates,
                ));
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
}

struct Locked {
    machine: Machine,
    lock_number: u64,
}

impl Drop for Locked {
    fn drop(&mut self) {
        let (since, count) = &mut self.machine.world().catalog_lock;
        since.take_if(|_| *count == self.lock_number);
    }
}

#[async_trait]
impl CatalogLock for Locked {
    async fn append(
        self: Box<Self>,
        update: CatalogUpdate,
        summary: Option<CatalogUpdate>,
    ) -> Result<(), StoreError> {
        let appended = self.machine.request(|world| {
            if world.catalog_lock.1 != self.lock_number {
                return Err(broken());
            }
            if summary.is_some() {
                world.updates.clear();
            }
            let updates = summary.into_iter().chain([update]);
            world
                .updates
                .extend(updates.map(|it| (it.version, it.content)));
            Ok(())
        });
        appended.await?
    }

    async fn unlock(self: Box<Self>) {}
}

/// A shard's store, for as long as nobody claims it again.
struct Fenced {
    machine: Machine,
    shard: ShardId,
    store: Arc<dyn Store>,
    epoch: u64,
}

impl Fenced {
    fn with<T>(&self, act: impl FnOnce() -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.machine.reach(self.shard)?;
        self.machine
            .at_registry(|world| match world.stores[self.shard.index()].1 {
                epoch if epoch == self.epoch => act(),
                _ => Err(StoreError::Backend("another node has the shard".into())),
            })?
    }
}

impl Store for Fenced {
    fn commit(&self, batch: Batch) -> Result<(), StoreError> {
        self.with(|| self.store.commit(batch))
    }

    fn get(&self, table: Table, key: &[u8]) -> Result<Option<Bytes>, StoreError> {
        self.with(|| self.store.get(table, key))
    }

    fn scan(
        &self,
        table: Table,
        from: &[u8],
        to: Option<&[u8]>,
        visit: &mut ScanVisitor<'_>,
    ) -> Result<(), StoreError> {
        self.with(|| Ok(()))?;
        self.store.scan(table, from, to, visit)
    }

    fn snapshot(&self, visit: &mut SnapshotVisitor<'_>) -> Result<(), StoreError> {
        self.with(|| Ok(()))?;
        self.store.snapshot(visit)
    }

    fn is_nearly_full(&self) -> bool {
        self.store.is_nearly_full()
    }

    fn room(&self) -> Option<fanwise_store::Room> {
        self.store.room()
    }
}
