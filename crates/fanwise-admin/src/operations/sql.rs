//! Tries a query on the latest messages of topics and queues.

use fanwise_engine::{Delivery, Logged};
use fanwise_jobs::Trial;
use fanwise_model::{Error, Message};
use http::StatusCode;

use super::tail::LIMIT_MAX;
use crate::Admin;
use crate::api::{QueryInput, QueryResult, Refusal, Tail, TryQuery};
use crate::reply::Result;

impl Admin {
    pub(crate) async fn try_query(&self, request: TryQuery) -> Result<QueryResult> {
        // The permit goes with the work, which outlives a caller who gives up.
        let permit = self.trials.clone().try_acquire_owned();
        let permit = permit
            .map_err(|_| Error::Overloaded("other queries are being tried; try again".into()))?;
        let trial = match &request.job {
            Some(job) => self.jobs.trial(job, &request.query).await?,
            None => Trial::new(&request.query)?,
        };
        let (mut inputs, mut samples) = (Vec::new(), Vec::new());
        for (name, topic) in trial.inputs().collect::<Vec<_>>() {
            let sample = match topic {
                Some(topic) => match Trial::kafka_sample(&self.engine, topic, LIMIT_MAX).await? {
                    Some(records) => records,
                    None => {
                        self.follow_topic(topic, &Tail::last(LIMIT_MAX))
                            .await?
                            .messages
                    }
                },
                None => self.sample(name).await?,
            };
            inputs.push(QueryInput {
                name: name.into(),
                events: sample.len(),
            });
            samples.push(sample);
        }
        let engine = self.engine.clone();
        // Scripts end with the request, so that a shutdown need not wait for them.
        let (request, _while_awaited) = tokio::sync::oneshot::channel::<()>();
        let work = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            fanwise_jobs::interruptible(move || request.is_closed(), || trial.run(&engine, samples))
        });
        let report = work.await.ok().flatten().ok_or(Error::Stopped)??;
        Ok(QueryResult { report, inputs })
    }

    /// The latest messages of the topic with this name, or else the queue.
    async fn sample(&self, name: &str) -> Result<Vec<Logged>> {
        let (latest, is_missing) = (Tail::last(LIMIT_MAX), |it: &Refusal| {
            it.status == StatusCode::NOT_FOUND
        });
        let queue = match self.find_topic(name) {
            Err(refusal) if is_missing(&refusal) => self.find_queue(name),
            topic => return Ok(self.follow_topic(topic?.meta.id, &latest).await?.messages),
        };
        let queue = queue.map_err(|refusal| match is_missing(&refusal) {
            true => Refusal::new(
                refusal.status,
                format!("there is no topic or queue named {name:?}"),
            ),
            false => refusal,
        })?;
        let as_logged = |Delivery { entry, message, .. }| Logged {
            offset: entry.receipt.position,
            id: entry.id,
            arrived: entry.enqueued,
            era: 0,
            kafka: None,
            message: Message {
                group: entry.group.as_deref().map(Into::into),
                ..message
            },
        };
        Ok(self
            .follow_queue(&queue, &latest)
            .await?
            .messages
            .into_iter()
            .map(as_logged)
            .collect())
    }
}
