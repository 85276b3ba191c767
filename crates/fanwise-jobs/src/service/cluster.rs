//! Gives each job a shard, runs those of the shards that this node owns, and takes a command to its job's shard.
//!
//! A single server has one shard, so all of this comes down to a call.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fanwise_engine::Engine;
use fanwise_engine::cluster::{ShardId, least_loaded};
use fanwise_model::Error::{Conflict, Stopped, Unavailable};
use fanwise_model::Id;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::command::Command;
use super::{Applied, Force, Jobs, ShardJobs};
use crate::definition::Resolved;
use crate::job::Job;
use crate::store::Record;
use crate::{Error, Result, Source};

const SERVICE: &str = "jobs";
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// The jobs of each shard that a node owns.
pub(super) type Terms = Arc<Mutex<BTreeMap<ShardId, Arc<ShardJobs>>>>;

fn encode(value: &impl serde::Serialize) -> Bytes {
    let json = serde_json::to_vec(value).expect("every key is a string");
    json.into()
}

/// Which input a job would rather lie beside. A queue's messages are moved to the job's shard wherever that is, while a
/// topic's log stays at its home.
fn rank(input: &Resolved) -> (bool, Id) {
    (matches!(input, Resolved::Queue(_)), input.meta().id)
}

impl Jobs {
    fn engine(&self) -> &Engine {
        &self.shared.context.engine
    }

    /// Runs until the node stops.
    pub(super) async fn run_terms(self) {
        self.engine().in_each_term(|it| self.run_term(it)).await;
    }

    async fn run_term(&self, term: Engine) {
        let context = self.shared.context.on(term.clone());
        let shared = ShardJobs::new(context, self.shared.runtime.clone());
        match shared.detached(|it| async move { it.load().await }).await {
            Ok(()) => {
                self.terms.lock().insert(term.shard(), shared.clone());
                let own = shared.clone();
                let _service = term.serve(SERVICE, move |it| own.clone().answer(it));
                term.stopped().await;
                self.terms.lock().remove(&term.shard());
                // The jobs can no longer checkpoint, but closing them ends their tasks and connections.
                tokio::spawn(term.scheduled(async move { shared.close().await }));
            }
            Err(error) => {
                if error != Error::Engine(Stopped) {
                    warn!("cannot load the jobs of shard {}: {error}", term.shard().0);
                }
                shared.close().await;
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            }
        }
    }

    /// What runs jobs in this process.
    pub(super) fn here(&self) -> Vec<Arc<ShardJobs>> {
        match self.engine().is_node() {
            true => self.terms.lock().values().cloned().collect(),
            false => vec![self.shared.clone()],
        }
    }

    /// How many jobs each shard has, if any.
    pub(super) fn jobs_by_shard(&self) -> Result<BTreeMap<ShardId, usize>> {
        let mut counts = BTreeMap::new();
        for record in self.engine().lookup(Record::all)? {
            *counts.entry(self.home_of(&record)).or_default() += 1;
        }
        Ok(counts)
    }

    fn home_of(&self, record: &Record) -> ShardId {
        match self.engine().is_node() {
            true => record.home(),
            false => ShardId::FIRST,
        }
    }

    /// A job to read from, wherever it runs.
    pub(super) fn stored(&self, name: &str) -> Result<Arc<Job>> {
        if !self.engine().is_node() {
            return self.shared.find(name);
        }
        let record = self.shared.record(name)?;
        let engine = self.engine().on_shard(self.home_of(&record));
        Ok(Job::load(self.shared.context.on(engine).into(), record))
    }

    /// Shard 0 answers for a job that does not exist.
    pub(super) async fn ask_about<T: DeserializeOwned>(
        &self,
        name: &str,
        command: impl FnOnce(String) -> Command,
    ) -> Result<T> {
        let home = self.shared.record(name).map(|it| self.home_of(&it));
        (self.ask(home.unwrap_or(ShardId::FIRST), command(name.into()))).await
    }

    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        shard: ShardId,
        command: Command,
    ) -> Result<T> {
        let answer = if self.engine().is_node() {
            let (request, is_repeatable) = (encode(&command), command.only_reads());
            let answer = (self.engine()).call_service(shard, SERVICE, request, is_repeatable);
            serde_json::from_slice(&answer.await?)
        } else {
            serde_json::from_value(self.shared.execute(command).await?).map(Ok)
        };
        answer.map_err(|_| Unavailable)?
    }

    pub(super) async fn apply_in_cluster(&self, source: Source, force: Force) -> Result<Applied> {
        let apply = async |source: Source| {
            let (own, given) = (self.clone(), source.clone());
            let home = self.shared.detached(|_| async move { own.place(&given) });
            self.ask(home.await?, Command::Apply(source, force)).await
        };
        match apply(source.clone()).await {
            // It was made meanwhile, and so has a shard now.
            Err(Error::Engine(Conflict)) => apply(source).await,
            outcome => outcome,
        }
    }

    /// A job keeps its shard. A new one goes to the home of an input, or without one to where there are fewest jobs.
    fn place(&self, source: &Source) -> Result<ShardId> {
        source.check_size_without(&[])?;
        let definition = self.shared.compile(source)?;
        if let Ok(record) = self.shared.record(&definition.name) {
            return Ok(self.home_of(&record));
        }
        let inputs = self.shared.resolve(&definition)?;
        if let Some(input) = inputs.iter().flatten().min_by_key(|it| rank(it)) {
            return Ok(ShardId::home(input.meta()));
        }
        let (counts, (_, view)) = (
            self.jobs_by_shard()?,
            self.engine().cluster_view().unwrap_or_default(),
        );
        let load = |shard| counts.get(&shard).copied().unwrap_or(0);
        Ok(least_loaded(&view, load, self.engine().now()))
    }
}

impl ShardJobs {
    async fn answer(self: Arc<Self>, request: Bytes) -> fanwise_engine::Result<Bytes> {
        let command = serde_json::from_slice(&request).map_err(|_| Unavailable)?;
        match self.execute(command).await {
            // The term has ended, which is not the caller's stop.
            Err(Error::Engine(Stopped)) => Err(Unavailable),
            outcome => Ok(encode(&outcome)),
        }
    }
}
