//! Tries a query on the latest messages of topics and queues, and makes a job's file of it.

use fanwise_engine::Logged;
use fanwise_jobs::{InputSetting, Source, Trial};
use fanwise_model::{Api, Error};

use super::describe::queue_api;
use super::{Destination, rfc3339};
use crate::Admin;
use crate::api::{DraftJob, QueryInput, QueryResult, Refusal, Service, TryQuery};
use crate::reply::Result;

impl Admin {
    pub(crate) async fn try_query(&self, request: TryQuery) -> Result<QueryResult> {
        let permit = self.trials.try_acquire();
        let _permit = permit
            .map_err(|_| Error::Overloaded("other queries are being tried; try again".into()))?;
        let mut trial = match &request.job {
            Some(job) => self.jobs.trial(job, &request.query).await?,
            None => Trial::new(&request.query)?,
        };
        if let Some(time) = &request.time {
            trial = trial.tolerating(time)?;
        }
        let failure = request.job.and_then(|job| self.jobs.failed_at(&job));
        let (mut inputs, mut samples) = (Vec::new(), Vec::new());
        for (name, topic) in trial.inputs().collect::<Vec<_>>() {
            // A query that is to cure a failure must meet the event that caused it.
            let last = failure.filter(|it| Some(it.0) == topic).map(|it| it.1);
            let sample = match topic {
                Some(topic) => self.sample_topic(topic, last).await?,
                None => match self.find_input(name)? {
                    Destination::Topic(topic) => self.sample_topic(topic.meta.id, None).await?,
                    Destination::Queue(queue) => self.sample_queue(&queue).await?,
                },
            };
            let arrived = |it: &Logged| rfc3339(it.arrived);
            inputs.push(QueryInput {
                name: name.into(),
                events: sample.messages.len(),
                from: sample.messages.front().map(arrived),
                to: sample.messages.back().map(arrived),
                bound: sample.bound,
                ends_at_failure: last.is_some(),
            });
            samples.push(sample.messages.into());
        }
        let report = self.jobs.run_trial(trial, samples).await?;
        Ok(QueryResult { report, inputs })
    }

    pub(crate) fn draft_job(&self, DraftJob { name, query, time }: DraftJob) -> Result<Source> {
        match self.jobs.source(&name) {
            Err(fanwise_jobs::Error::NoSuchJob(_)) => {
                let keeps_files = self.engine.store().is_some();
                Source::draft(&name, &query, time, keeps_files, |input| {
                    self.input_setting(input)
                })
            }
            source => Ok(source?.with_query(&query)?),
        }
    }

    fn input_setting(&self, name: &str) -> Result<InputSetting> {
        let key = match self.find_input(name)? {
            Destination::Topic(topic) if topic.meta.api == Api::Oci => "oci_queue",
            Destination::Topic(_) => "topic",
            Destination::Queue(queue) if queue_api(&queue.meta) == Service::Sqs => "queue",
            Destination::Queue(_) => {
                let message =
                    format!("a job cannot read {name}; name the topic or OCI queue that feeds it");
                return Err(Refusal::invalid(message));
            }
        };
        Ok((key, name.into()))
    }
}
