//! The last hour of every topic, queue and job, for graphs. It is kept in memory, by the server that answers the admin API.

mod rates;
mod samples;

use std::collections::BTreeMap;
use std::time::Duration;

use fanwise_jobs::Status;
use fanwise_model::{Catalog, Id, QueueStats, Time};
use parking_lot::Mutex;

use self::samples::{INTERVAL, Reading, Samples};
use crate::Admin;
use crate::api::{self, Point, Rates};
use crate::operations::rfc3339;
use crate::reply::Result;

/// A last interval that is shorter would give a wild rate.
const INTERVAL_MIN: Time = 2000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A topic or a queue.
    Resource(Id),
    /// A job, by its name and the time of its creation.
    Job(String, String),
}

impl Subject {
    pub fn of_job(job: &Status) -> Self {
        Self::Job(job.name.clone(), job.created.clone())
    }
}

#[derive(Default)]
pub struct History {
    samples: Mutex<Samples<Subject>>,
    latest: Mutex<rates::Latest>,
}

impl History {
    pub fn topic_rate(&self, topic: Id, published: u64, now: Time) -> Option<f64> {
        let reading = Reading {
            entered: published,
            ..Reading::default()
        };
        let latest = self.latest.lock();
        latest
            .rates(&Subject::Resource(topic), now, reading)
            .rate_in
    }

    pub fn queue_rates(&self, queue: Id, stats: &QueueStats, now: Time) -> Rates {
        let latest = self.latest.lock();
        latest.rates(&Subject::Resource(queue), now, of_queue(stats))
    }

    pub fn job_rates(&self, job: &Status, now: Time) -> Rates {
        let latest = self.latest.lock();
        latest.rates(&Subject::of_job(job), now, of_job(job, now))
    }
}

impl Admin {
    /// Starts the task that takes readings until the engine stops. In a cluster only the leader needs it.
    pub fn keeping_history(self) -> Self {
        let admin = self.clone();
        let work = async move {
            loop {
                // After a failure the next interval is just longer.
                if let Ok((now, readings)) = admin.read_all().await {
                    admin.history.latest.lock().record(now, &readings);
                    admin.history.samples.lock().record(now, readings);
                }
                tokio::time::sleep(Duration::from_millis(INTERVAL)).await;
            }
        };
        let engine = self.engine.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = engine.stopped() => {}
                _ = work => {}
            }
        });
        self
    }

    async fn read_all(&self) -> Result<(Time, BTreeMap<Subject, Reading>)> {
        let (jobs, stats) = (self.jobs.list().await?, self.engine.whole_stats().await?);
        let of_topic = |catalog: &Catalog, topic: Id, published| {
            let mut sum = QueueStats::default();
            for subscription in catalog.subscriptions_of(topic) {
                let queue = catalog.queues.get(&subscription.queue);
                let part = queue.and_then(|it| stats.queues.get(&it.meta.id));
                sum += part.copied().unwrap_or_default();
            }
            Reading {
                entered: published,
                ..of_queue(&sum)
            }
        };
        let topics = stats.topics.iter().map(|(id, counters)| {
            let reading = self
                .engine
                .lookup(|it| of_topic(it, *id, counters.published));
            (Subject::Resource(*id), reading)
        });
        let queues = stats.queues.iter();
        let queues = queues.map(|(id, it)| (Subject::Resource(*id), of_queue(it)));
        let jobs = jobs
            .iter()
            .map(|it| (Subject::of_job(it), of_job(it, stats.now)));
        Ok((stats.now, topics.chain(queues).chain(jobs).collect()))
    }

    pub(crate) async fn history(&self, subject: Subject) -> Result<api::History> {
        let (now, readings) = self.read_all().await?;
        let mut samples = self.history.samples.lock().read(&subject);
        samples.retain(|(time, _)| time + INTERVAL_MIN <= now);
        samples.extend(readings.get(&subject).map(|it| (now, *it)));
        let earlier = samples.first().into_iter().chain(&samples);
        let points = earlier.zip(&samples).map(|(before, (time, it))| {
            let (rate_in, rate_out) = rates::between(*before, (*time, *it));
            Point {
                time: rfc3339(*time),
                depth: it.depth,
                age_ms: if it.oldest == 0 {
                    0
                } else {
                    time.saturating_sub(it.oldest)
                },
                rate_in,
                rate_out,
            }
        });
        Ok(api::History {
            points: points.collect(),
        })
    }
}

fn of_queue(stats: &QueueStats) -> Reading {
    Reading {
        depth: stats.depth.total(),
        oldest: stats.oldest_enqueued.unwrap_or(0),
        entered: stats.counters.enqueued,
        left: stats.counters.deleted,
    }
}

fn of_job(job: &Status, now: Time) -> Reading {
    Reading {
        depth: job.backlog,
        oldest: (job.watermark_delay_ms).map_or(0, |it| now.saturating_sub(it)),
        entered: job.counts.events,
        left: job.outputs.iter().map(|it| it.written).sum(),
    }
}
