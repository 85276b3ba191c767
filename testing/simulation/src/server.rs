//! The simulated machine: a clock, a disk, and the engine that runs on them between two crashes.

use std::cell::RefCell;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use fanwise_engine::{Clock, Committer, Engine, Parts, Sealed};
use fanwise_jobs::Jobs;
use fanwise_model::{Millis, Time};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::disk::{Disk, Flaw, INJECTED};
use crate::history::{Promise, Violation};
use crate::job;
use crate::world::World;

const EPOCH: Time = 1_800_000_000_000;

pub const YEAR: Millis = 365 * 86_400_000;

/// A time of day without the whole years by which the faults step the clock. Such times never go back.
pub fn without_steps(time: Time) -> Time {
    (time + YEAR - EPOCH + YEAR / 2) % YEAR
}

pub struct VirtualClock {
    started: Instant,
    /// How far the wall clock is ahead of the truth.
    pub skew: AtomicI64,
    /// Every call to the engine reads the clock, so this tells the committer when to look for work.
    was_read: Notify,
}

impl VirtualClock {
    pub fn start() -> Arc<Self> {
        Arc::new(Self {
            started: Instant::now(),
            skew: AtomicI64::new(0),
            was_read: Notify::new(),
        })
    }
}

impl Clock for VirtualClock {
    fn wall(&self) -> Time {
        (EPOCH + self.elapsed()).saturating_add_signed(self.skew.load(Relaxed))
    }

    fn elapsed(&self) -> Millis {
        self.was_read.notify_one();
        self.started.elapsed().as_millis() as Millis
    }
}

struct Process {
    engine: Engine,
    tasks: [usize; 2],
}

pub struct Server {
    pub disk: Arc<Disk>,
    pub clock: Arc<VirtualClock>,
    process: RefCell<Option<Process>>,
    jobs: RefCell<Option<Jobs>>,
}

impl Server {
    pub fn new(flaw: Option<Flaw>) -> Self {
        Self {
            disk: Arc::new(Disk::new(flaw)),
            clock: VirtualClock::start(),
            process: RefCell::new(None),
            jobs: RefCell::new(None),
        }
    }

    /// The latest engine. After a crash it answers every call with `Error::Stopped`.
    pub fn engine(&self) -> Engine {
        let process = self.process.borrow();
        process
            .as_ref()
            .expect("a history begins with a start")
            .engine
            .clone()
    }

    pub fn jobs(&self) -> Jobs {
        self.jobs
            .borrow()
            .clone()
            .expect("a history begins with a start")
    }

    pub async fn start(&self, world: &Rc<World>) -> Result<(), Violation> {
        let parts = Parts {
            store: self.disk.mount(),
            clock: self.clock.clone(),
            limits: world.limits(),
            secret: [world.within(0..256) as u8; 32],
            reads_inline: true,
        };
        let (engine, committer) = Engine::open(parts).map_err(|error| {
            Promise::Recovery.broken(format!("the server did not start: {error}"))
        })?;
        let tasks = [
            world.tasks.spawn(commit(
                world.clone(),
                self.clock.clone(),
                engine.clone(),
                committer,
            )),
            world.tasks.spawn(engine.clone().maintain()),
        ];
        self.process.replace(Some(Process {
            engine: engine.clone(),
            tasks,
        }));
        let jobs = Jobs::open(engine, job::options(world)).await;
        let jobs = jobs
            .map_err(|error| Promise::Recovery.broken(format!("the jobs did not load: {error}")))?;
        self.jobs.replace(Some(jobs));
        Ok(())
    }

    /// Loses all that is not stored, a sealed commit too.
    pub fn crash(&self, world: &World) -> Result<(), Violation> {
        let outcome = self.check_health();
        self.disk.cut_power();
        world.database.lock().servers += 1;
        let tasks = self.process.borrow().as_ref().map(|it| it.tasks);
        tasks
            .into_iter()
            .flatten()
            .for_each(|id| world.tasks.kill(id));
        outcome
    }

    /// An engine may stop only for a failure that the simulation caused.
    pub fn check_health(&self) -> Result<(), Violation> {
        match self.engine().failure().filter(|it| it != INJECTED) {
            Some(failure) => {
                Err(Promise::Recovery.broken(format!("the server stopped: {failure}")))
            }
            None => Ok(()),
        }
    }
}

/// Seals a commit. At the first after a start, and now and then later, it checks the broker's invariants.
pub fn seal(committer: &mut Committer, rounds: &mut u64) -> Sealed {
    let sealed = committer.seal();
    if rounds.is_multiple_of(16) {
        committer.assert_invariants();
    }
    *rounds += 1;
    sealed
}

/// Stands in for the committer's task and thread. Calls go on arriving while a commit syncs.
async fn commit(
    world: Rc<World>,
    clock: Arc<VirtualClock>,
    engine: Engine,
    mut committer: Committer,
) {
    let (was_read, mut rounds) = (&clock.was_read, 0);
    while engine.failure().is_none() {
        let idle = committer.time_to_work();
        if idle > 0 {
            // That reading was our own.
            pin!(was_read.notified()).enable();
            let pause = Duration::from_millis(idle.min(10_000));
            let _ = timeout(pause, was_read.notified()).await;
            continue;
        }
        world.pause(2).await;
        let sealed = seal(&mut committer, &mut rounds);
        let stall = !world.is_calm() && world.one_in(200);
        world
            .pause(if stall { 2000 } else { world.pace.sync })
            .await;
        committer.store(sealed);
        // Time must pass, or work that is always due would stop the clock.
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
