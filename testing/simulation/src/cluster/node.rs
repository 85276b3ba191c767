//! One node's process: its engine and its jobs, as `fanwise serve` runs them.

use std::cell::Cell;
use std::rc::Rc;

use crate::memory::Machine;
use fanwise_engine::Engine;
use fanwise_jobs::Jobs;
use fanwise_model::Error;

use crate::history::{Promise, Violation};
use crate::world::World;
use crate::{job, resources};

pub struct Node {
    pub machine: Machine,
    pub engine: Engine,
    pub jobs: Jobs,
    /// Set while a fault has it, so that no other does.
    pub is_struck: Cell<bool>,
    is_killed: Cell<bool>,
}

impl Node {
    pub async fn start(world: &World, machine: Machine, engine: Engine) -> Rc<Self> {
        let jobs = Jobs::open(engine.clone(), job::options(world)).await;
        Rc::new(Self {
            machine,
            engine,
            jobs: jobs.expect("a node loads its jobs in the background"),
            is_struck: Cell::new(false),
            is_killed: Cell::new(false),
        })
    }

    /// Whether it owns the topic's home, with its log and its replay.
    pub fn has_topic(&self) -> bool {
        let (topic, view) = (
            self.engine.topic(resources::TOPIC),
            self.engine.cluster_view(),
        );
        topic.zip(view).is_some_and(|(topic, (own, view))| {
            view.owners[self.engine.home_of(&topic.meta).index()] == Some(own)
        })
    }

    /// The connection breaks when the process ends.
    pub async fn call<T>(
        &self,
        call: impl AsyncFnOnce(&Engine) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let answer = self.machine.run(async {
            tokio::select! {
                biased;
                answer = call(&self.engine) => answer,
                () = self.engine.stopped() => Err(Error::Stopped),
            }
        });
        answer.await.unwrap_or(Err(Error::Stopped))
    }

    /// As on SIGTERM.
    pub async fn leave(&self) {
        self.engine.drain();
        self.jobs.close().await;
        self.engine.stop().await;
    }

    pub fn kill(&self) {
        self.is_killed.set(true);
        self.machine.kill();
    }

    /// A node gives a shard up when its disk fails, but never stops by itself.
    pub fn check_health(&self) -> Result<(), Violation> {
        match self.engine.failure().filter(|_| !self.is_killed.get()) {
            Some(failure) => Err(Promise::Recovery.broken(format!("a node stopped: {failure}"))),
            None => Ok(()),
        }
    }
}
