//! Message move tasks, which take dead letters back to a working queue.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use fanwise_model::{Catalog, Id, MoveRequest, MoveStatus, MoveTask, Queue};
use serde::{Deserialize, Serialize};

use super::bounded;
use crate::arn::Arn;
use crate::{Aws, Call, Code, Error, Result};

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct StartMessageMoveTask {
    pub source_arn: String,
    pub destination_arn: Option<String>,
    pub max_number_of_messages_per_second: Option<i64>,
}

/// The answer to StartMessageMoveTask and the input of CancelMessageMoveTask.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TaskHandle {
    pub task_handle: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct CancelledTask {
    pub approximate_number_of_messages_moved: u64,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ListMessageMoveTasks {
    pub source_arn: String,
    pub max_results: Option<i64>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct MoveTasks {
    pub results: Vec<ListedTask>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct ListedTask {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_handle: Option<String>,
    pub status: &'static str,
    pub source_arn: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination_arn: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_number_of_messages_per_second: Option<u32>,
    pub approximate_number_of_messages_moved: u64,
    pub approximate_number_of_messages_to_move: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_reason: Option<&'static str>,
    pub started_timestamp: u64,
}

/// What a task handle holds, as JSON in base64.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Handle {
    task_id: String,
    source_arn: String,
}

impl Aws {
    pub async fn start_message_move_task(
        &self,
        call: &Call<'_>,
        input: StartMessageMoveTask,
    ) -> Result<TaskHandle> {
        let source = self.source_queue(call, &input.source_arn)?;
        call.authorize_consume(&source.meta.key)?;
        let rate = bounded(
            input.max_number_of_messages_per_second,
            "MaxNumberOfMessagesPerSecond",
            1..=500,
            "Must be between 1 and 500, if provided.",
        )?;
        if !self.engine.lookup(|it| takes_dead_letters(it, &source)) {
            return Err(Code::InvalidParameter
                .because("Source queue must be configured as a Dead Letter Queue."));
        }
        let destination = input.destination_arn.filter(|arn| !arn.is_empty());
        if let Some(arn) = &destination {
            call.authorize_send(arn)?;
            let queue = self.queue_by_arn(call, arn, "DestinationArn")?;
            if queue.meta.id == source.meta.id {
                return Err(Code::InvalidParameter
                    .because("The source and destination must be different queues."));
            }
            if queue.ordering.is_fifo() != source.ordering.is_fifo() {
                return Err(Code::UnsupportedOperation
                    .because("The source and destination queues must be of the same type."));
            }
        }
        let request = MoveRequest {
            source: source.meta.id,
            destination,
            rate: rate.map(|rate| rate as u32),
        };
        let task = self.engine.start_move(request).await?;
        Ok(TaskHandle {
            task_handle: self.handle_of(task.id, &source),
        })
    }

    pub async fn cancel_message_move_task(
        &self,
        call: &Call<'_>,
        input: TaskHandle,
    ) -> Result<CancelledTask> {
        let json = BASE64_STANDARD
            .decode(&input.task_handle)
            .unwrap_or_default();
        let handle: Handle = serde_json::from_slice(&json).map_err(|_| {
            Code::InvalidParameter.because("Value for parameter TaskHandle is invalid.")
        })?;
        let source = self.source_queue(call, &handle.source_arn)?;
        let tasks = self.engine.moves(source.meta.id).await?;
        let task = tasks
            .iter()
            .find(|task| handle.task_id == self.uuid_of(task.id).to_string())
            .ok_or(fanwise_model::Error::NoSuchMoveTask)?;
        Ok(CancelledTask {
            approximate_number_of_messages_moved: self.engine.cancel_move(task.id).await?.moved,
        })
    }

    pub async fn list_message_move_tasks(
        &self,
        call: &Call<'_>,
        input: ListMessageMoveTasks,
    ) -> Result<MoveTasks> {
        let source = self.source_queue(call, &input.source_arn)?;
        let count = bounded(
            input.max_results,
            "MaxResults",
            1..=10,
            "Must be between 1 and 10, if provided.",
        )?;
        let tasks = self
            .engine
            .moves(source.meta.id)
            .await?
            .into_iter()
            .take(count.unwrap_or(1) as usize);
        Ok(MoveTasks {
            results: tasks
                .map(|task| list(self.handle_of(task.id, &source), task, &source))
                .collect(),
        })
    }

    fn handle_of(&self, task: Id, source: &Queue) -> String {
        let handle = Handle {
            task_id: self.uuid_of(task).to_string(),
            source_arn: source.meta.key.clone(),
        };
        BASE64_STANDARD.encode(serde_json::json!(handle).to_string())
    }

    fn source_queue(&self, call: &Call, arn: &str) -> Result<Arc<Queue>> {
        call.authorize(arn)?;
        self.queue_by_arn(call, arn, "SourceArn")
    }

    fn queue_by_arn(&self, call: &Call, arn: &str, parameter: &str) -> Result<Arc<Queue>> {
        if arn.is_empty() {
            return Err(Error::missing(parameter));
        }
        let parsed = Arn::parse(arn).ok_or_else(|| {
            Code::InvalidParameter.because(format!(
                "You must use this format to specify the {parameter}: \
                 arn:<partition>:<service>:<region>:<account-id>:<resource-id>"
            ))
        })?;
        self.engine
            .queue(arn)
            .filter(|_| parsed.region == call.caller.region)
            .ok_or_else(|| {
                Code::ResourceNotFound.because(format!(
                    "The resource that you specified for the {parameter} parameter doesn't exist."
                ))
            })
    }
}

/// Whether it is some queue's dead-letter queue.
/// A subscription's dead letters do not count, since they have no queue to return to.
pub fn takes_dead_letters(catalog: &Catalog, queue: &Queue) -> bool {
    catalog
        .dead_letter_sources(&queue.meta.key)
        .next()
        .is_some()
}

fn list(handle: String, task: MoveTask, source: &Queue) -> ListedTask {
    let (status, failure_reason) = match task.status {
        MoveStatus::Running => ("RUNNING", None),
        MoveStatus::Completed => ("COMPLETED", None),
        MoveStatus::Cancelled => ("CANCELLED", None),
        MoveStatus::FailedUnknownOrigin => ("FAILED", Some("CouldNotDetermineMessageSource")),
        MoveStatus::FailedNoDestination => {
            ("FAILED", Some("AWS.SimpleQueueService.NonExistentQueue"))
        }
    };
    ListedTask {
        task_handle: (task.status == MoveStatus::Running).then_some(handle),
        status,
        source_arn: source.meta.key.clone(),
        destination_arn: task.request.destination,
        max_number_of_messages_per_second: task.request.rate,
        approximate_number_of_messages_moved: task.moved,
        approximate_number_of_messages_to_move: task.total,
        failure_reason,
        started_timestamp: task.started,
    }
}
