//! What only the process that runs a job can do with it. In a cluster, any node sends these there as JSON.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Force, ShardJobs, kafka};
use crate::{FilePart, Result, Source, Start, reference};

/// Each string is a job's name.
#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    Apply(Source, Force),
    Upload(String, FilePart),
    Start(String, Start),
    Skip(String),
    Stop(String),
    Delete(String, Force),
    Status(String),
    List,
}

impl Command {
    pub fn only_reads(&self) -> bool {
        matches!(self, Self::Status(_) | Self::List)
    }
}

fn json(answer: impl Serialize) -> Value {
    serde_json::to_value(answer).expect("every key is a string")
}

impl ShardJobs {
    pub(super) async fn execute(self: &Arc<Self>, command: Command) -> Result<Value> {
        match command.only_reads() {
            true => self.clone().run(command).await,
            false => self.detached(|shared| shared.run(command)).await,
        }
    }

    async fn run(self: Arc<Self>, command: Command) -> Result<Value> {
        match command {
            Command::Apply(source, force) => {
                let applied = self.apply(source, force).await?;
                if let Ok(job) = self.find(&applied.job.name) {
                    kafka::await_latest(&job).await;
                }
                Ok(json(applied))
            }
            Command::Upload(name, part) => {
                let _alone = self.lock_for(&name).await?;
                (reference::upload(&self.context.engine, &name, part).await).map(json)
            }
            Command::Start(name, start) => self.start(&name, start).await.map(json),
            Command::Skip(name) => self.skip(&name).await.map(json),
            Command::Stop(name) => self.stop(&name).await.map(json),
            Command::Delete(name, force) => self.delete(&name, force).await.map(json),
            Command::Status(name) => self.find(&name)?.status().await.map(json),
            Command::List => self.list().await.map(json),
        }
    }
}
