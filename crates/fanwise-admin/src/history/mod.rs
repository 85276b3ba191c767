//! The last hour of every topic, queue and job, for graphs. It is kept in memory, by the server that answers the admin API.

mod samples;

use std::collections::BTreeMap;
use std::time::Duration;

use fanwise_jobs::Status;
use fanwise_model::{Catalog, Id, QueueStats, Time};
use parking_lot::Mutex;

use self::samples::{INTERVAL, Reading, Samples};
use crate::Admin;
use crate::api::{self, Point};
use crate::operations::rfc3339;
use crate::reply::Result;

/// A last interval that is shorter would give a wild rate.
const INTERVAL_MIN: Time = 2000;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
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

pub type History = Mutex<Samples<Subject>>;

impl Admin {
    /// Starts the task that takes readings until the engine stops. In a cluster only the leader needs it.
    pub fn keeping_history(self) -> Self {
        let admin = self.clone();
        let work = async move {
            loop {
                // After a failure the next interval is just longer.
                if let Ok((now, readings)) = admin.read_all().await {
                    admin.history.lock().record(now, readings);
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
        let mut samples = self.history.lock().read(&subject);
        samples.retain(|(time, _)| time + INTERVAL_MIN <= now);
        samples.extend(readings.get(&subject).map(|it| (now, *it)));
        let earlier = samples.first().into_iter().chain(&samples);
        let points = earlier.zip(&samples).map(|((began, before), (time, it))| {
            let seconds = time.saturating_sub(*began).max(1) as f64 / 1000.0;
            Point {
                time: rfc3339(*time),
                depth: it.depth,
                age_ms: if it.oldest == 0 {
                    0
                } else {
                    time.saturating_sub(it.oldest)
                },
                // A counter falls when a shard of a cluster moves to another node.
                rate_in: it.entered.saturating_sub(before.entered) as f64 / seconds,
                rate_out: it.left.saturating_sub(before.left) as f64 / seconds,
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
