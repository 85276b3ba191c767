//! The server's statistics in the OpenMetrics text format. `docs/metrics.md` lists them.
//!
//! Every scrape reads the engine afresh, so a deleted resource leaves no series behind.

mod server;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use fanwise_aws::{SubscriberStatus, TriggerStatus};
use fanwise_engine::Stats;
use fanwise_engine::account::{Refusals, Usage};
use fanwise_engine::cluster::{NodeId, View};
use fanwise_jobs::{OutputStatus, State, Status};
use fanwise_model::{Api, Queue, QueueStats, Topic, TopicCounters};
use http::{Response, StatusCode};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::api::Refusal;
use crate::reply::{Result, reply};
use crate::{Admin, Monitor};

const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, its help text and how to read its value.
type Figure<T> = (&'static str, &'static str, fn(&T) -> u64);
/// A value of the label `reason` and how to read its count.
type Reason<T> = (&'static str, fn(&T) -> u64);

#[rustfmt::skip]
const QUEUE_GAUGES: [Figure<QueueStats>; 6] = [
    ("queue_visible_messages", "Messages that wait to be received.", |it| it.depth.visible),
    ("queue_in_flight_messages", "Messages that consumers hold.", |it| it.depth.in_flight),
    ("queue_delayed_messages", "Messages whose delay has not ended.", |it| it.depth.delayed),
    ("queue_size_bytes", "The size of all messages in the queue.", |it| it.depth.bytes),
    ("queue_groups", "Message groups or channels that hold a message.", |it| it.groups),
    ("queue_blocked_groups", "FIFO groups whose first message is hidden.", |it| it.blocked_groups),
];

#[rustfmt::skip]
const QUEUE_COUNTERS: [Figure<QueueStats>; 4] = [
    ("queue_messages_enqueued", "Messages that entered the queue.", |it| it.counters.enqueued),
    ("queue_messages_received", "Deliveries, repeated ones too.", |it| it.counters.received),
    ("queue_messages_deleted", "Messages that consumers deleted.", |it| it.counters.deleted),
    ("queue_messages_dead_lettered", "Messages moved to a dead-letter queue.", |it| it.counters.dead_lettered),
];

const QUEUE_DISCARDS: [Reason<QueueStats>; 4] = [
    ("duplicate", |it| it.counters.deduplicated),
    ("expired", |it| it.counters.expired),
    ("purged", |it| it.counters.purged),
    ("abandoned", |it| it.counters.abandoned),
];

const TOPIC_DISCARDS: [Reason<TopicCounters>; 3] = [
    ("duplicate", |it| it.deduplicated),
    ("unmatched", |it| it.unmatched),
    ("undeliverable", |it| it.undeliverable),
];

#[rustfmt::skip]
const JOB_COUNTERS: [Figure<Status>; 3] = [
    ("job_events", "Events that the query has read.", |it| it.counts.events),
    ("job_events_late", "Events beyond the late tolerance.", |it| it.counts.late),
    ("job_events_dropped", "Events sent to the job's dead-letter queue.", |it| it.counts.dropped),
];

#[rustfmt::skip]
const OUTPUT_COUNTERS: [Figure<OutputStatus>; 4] = [
    ("job_rows_written", "Rows that the output has confirmed.", |it| it.written),
    ("job_rows_dropped", "Rows that did not fit the output.", |it| it.dropped),
    ("job_rows_conflicting", "Rows whose key the table held with other values.", |it| it.conflicts),
    ("job_rows_duplicate", "Rows that were skipped because the table had them.", |it| it.duplicates),
];

#[rustfmt::skip]
const TRIGGER_GAUGES: [Figure<TriggerStatus>; 2] = [
    ("trigger_open_calls", "Calls that wait for the handler's answer.", |it| it.open_calls),
    ("trigger_backing_off", "1 while calls keep failing.", |it| it.backing_off.into()),
];

#[rustfmt::skip]
const TRIGGER_COUNTERS: [Figure<TriggerStatus>; 4] = [
    ("trigger_calls", "Calls to the handler that have ended.", |it| it.counters.calls),
    ("trigger_calls_failed", "Calls that failed as a whole.", |it| it.counters.failed_calls),
    ("trigger_messages_handled", "Messages that the handler took.", |it| it.counters.handled_messages),
    ("trigger_messages_failed", "Deliveries that failed.", |it| it.counters.failed_messages),
];

#[rustfmt::skip]
const SUBSCRIBER_GAUGES: [Figure<SubscriberStatus>; 1] = [
    ("subscription_failing", "1 if the latest post to the endpoint failed.", |it| it.failure.is_some().into()),
];

#[rustfmt::skip]
const SUBSCRIBER_COUNTERS: [Figure<SubscriberStatus>; 2] = [
    ("subscription_posts", "Posts to the endpoint that have ended.", |it| it.posts),
    ("subscription_posts_failed", "Posts that the endpoint did not take.", |it| it.failed_posts),
];

const JOB_STATES: [(&str, State); 5] = [
    ("running", State::Running),
    ("waiting", State::Waiting),
    ("paused", State::Paused),
    ("stopped", State::Stopped),
    ("failed", State::Failed),
];

impl Admin {
    pub(crate) async fn metrics(&self) -> Result<Response<Bytes>> {
        let jobs = self.in_time(self.jobs.list_here()).await?;
        let snapshot = Snapshot::of(self, jobs.unwrap_or_default());
        let mut registry = Registry::with_prefix("fanwise");
        registry.register_collector(Box::new(snapshot));
        let mut page = String::new();
        text::encode(&mut page, &registry)
            .map_err(|it| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, it))?;
        Ok(reply(StatusCode::OK, MEDIA_TYPE, page))
    }
}

#[derive(Debug)]
struct Snapshot {
    stats: Stats,
    jobs: Vec<Status>,
    triggers: Vec<TriggerStatus>,
    subscribers: Vec<SubscriberStatus>,
    monitor: Arc<Monitor>,
    cluster: Option<(NodeId, Arc<View>)>,
    is_ready: bool,
    budgets: Vec<Usage>,
    refusals: Vec<Refusals>,
    queues: Vec<(Arc<Queue>, QueueStats)>,
    topics: Vec<(Arc<Topic>, TopicCounters)>,
}

impl Snapshot {
    fn of(admin: &Admin, jobs: Vec<Status>) -> Self {
        let (engine, stats) = (&admin.engine, admin.engine.all_stats());
        let (queues, topics) = engine.lookup(|catalog| {
            let queue = |it: &Arc<Queue>| Some((it.clone(), *stats.queues.get(&it.meta.id)?));
            let topic = |it: &Arc<Topic>| Some((it.clone(), *stats.topics.get(&it.meta.id)?));
            let queues = catalog.queues.iter().filter_map(queue).collect();
            let topics = catalog.topics.iter().filter(|it| it.meta.api != Api::Jobs);
            (queues, topics.filter_map(topic).collect())
        });
        Self {
            stats,
            jobs,
            triggers: admin.aws.triggers(),
            subscribers: admin.aws.subscribers(),
            monitor: admin.monitor.clone(),
            cluster: engine.cluster_view(),
            is_ready: engine.unreadiness().is_none(),
            budgets: engine.budgets(),
            refusals: engine.account().refusals(),
            queues,
            topics,
        }
    }

    fn encode_queues(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        // Names need not be unique, so each series has the resource's key too.
        let queues = self.queues.iter().map(|(queue, stats)| {
            let meta = &queue.meta;
            ([("queue", &*meta.name), ("queue_id", &*meta.key)], stats)
        });
        families(page, &QUEUE_GAUGES, queues.clone(), gauge)?;
        let age = |stats: &QueueStats| {
            let oldest = stats.oldest_enqueued.unwrap_or(self.stats.now);
            ConstGauge::new(self.stats.now.saturating_sub(oldest) as f64 / 1000.0)
        };
        let help = "How long the oldest message has been in the queue.";
        let name = "queue_oldest_message_age_seconds";
        family(page, name, help, queues.clone(), age)?;
        families(page, &QUEUE_COUNTERS, queues.clone(), ConstCounter::new)?;
        discards(page, "queue_messages_discarded", queues, &QUEUE_DISCARDS)
    }

    fn encode_topics(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let topics = self.topics.iter().map(|(topic, counters)| {
            let meta = &topic.meta;
            ([("topic", &*meta.name), ("topic_id", &*meta.key)], counters)
        });
        let (name, help) = ("topic_messages_published", "Messages that were accepted.");
        let published = |it: &TopicCounters| ConstCounter::new(it.published);
        family(page, name, help, topics.clone(), published)?;
        discards(page, "topic_messages_discarded", topics, &TOPIC_DISCARDS)?;

        let oci = self.topics.iter().filter(|(it, _)| it.meta.api == Api::Oci);
        let dropped = oci.map(|(it, counters)| ([("queue_id", &*it.meta.key)], counters.unmatched));
        let help = "Messages put into an OCI queue that no enabled consumer group took.";
        let name = "oci_messages_dropped";
        family(page, name, help, dropped, ConstCounter::new)
    }

    fn encode_triggers(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let triggers = self.triggers.iter();
        let triggers = triggers.map(|it| ([("trigger", &*it.name), ("queue_id", &*it.queue)], it));
        families(page, &TRIGGER_GAUGES, triggers.clone(), gauge)?;
        families(page, &TRIGGER_COUNTERS, triggers, ConstCounter::new)
    }

    fn encode_subscribers(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let all = (self.subscribers.iter()).map(|it| {
            (
                [
                    ("endpoint", &*it.endpoint),
                    ("subscription_id", &*it.subscription),
                ],
                it,
            )
        });
        families(page, &SUBSCRIBER_GAUGES, all.clone(), gauge)?;
        families(page, &SUBSCRIBER_COUNTERS, all, ConstCounter::new)
    }

    fn encode_jobs(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        // Prometheus keeps the label `job` for itself.
        let jobs = self.jobs.iter().map(|it| ([("job_name", &*it.name)], it));
        let states = jobs.clone().flat_map(|([name], job)| {
            JOB_STATES
                .map(|(label, state)| ([name, ("state", label)], u64::from(job.state == state)))
        });
        family(
            page,
            "job_state",
            "1 for the state that the job is in.",
            states,
            gauge,
        )?;
        let help = "Events that the query has not taken yet.";
        family(page, "job_backlog_events", help, jobs.clone(), |it| {
            gauge(it.backlog)
        })?;
        let delays = jobs
            .clone()
            .filter_map(|(labels, it)| Some((labels, it.watermark_delay_ms? as f64 / 1000.0)));
        family(
            page,
            "job_watermark_delay_seconds",
            "The clock less the watermark.",
            delays,
            ConstGauge::new,
        )?;
        families(page, &JOB_COUNTERS, jobs.clone(), ConstCounter::new)?;
        let references = jobs.clone().flat_map(|([name], job)| {
            (job.references.iter()).map(move |it| ([name, ("reference", &*it.name)], it))
        });
        let help = "1 while the query that refreshes the reference data fails.";
        family(page, "job_reference_stale", help, references, |it| {
            gauge(it.failing_since.is_some().into())
        })?;
        let outputs = jobs.flat_map(|([name], job)| {
            job.outputs
                .iter()
                .map(move |it| ([name, ("output", &*it.name)], it))
        });
        families(page, &OUTPUT_COUNTERS, outputs.clone(), ConstCounter::new)?;
        let help = "Rows that are computed and not yet confirmed.";
        family(page, "job_pending_rows", help, outputs, |it| {
            gauge(it.pending)
        })
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        self.encode_queues(&mut page)?;
        self.encode_topics(&mut page)?;
        self.encode_triggers(&mut page)?;
        self.encode_subscribers(&mut page)?;
        self.encode_jobs(&mut page)?;
        self.encode_server(&mut page)
    }
}

type Labels<'a, const N: usize> = [(&'static str, &'a str); N];

fn gauge(value: u64) -> ConstGauge<u64> {
    ConstGauge::new(value)
}

fn single(
    page: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    metric: impl EncodeMetric,
) -> fmt::Result {
    metric.encode(page.encode_descriptor(name, help, None, metric.metric_type())?)
}

fn family<'a, const N: usize, T, M: EncodeMetric + TypedMetric>(
    page: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    mut series: impl Iterator<Item = (Labels<'a, N>, T)>,
    metric: impl Fn(T) -> M,
) -> fmt::Result {
    let mut encoder = page.encode_descriptor(name, help, None, M::TYPE)?;
    series.try_for_each(|(labels, value)| metric(value).encode(encoder.encode_family(&labels)?))
}

fn families<'a, const N: usize, T: 'a, M: EncodeMetric + TypedMetric>(
    page: &mut DescriptorEncoder,
    figures: &[Figure<T>],
    series: impl Iterator<Item = (Labels<'a, N>, &'a T)> + Clone,
    metric: fn(u64) -> M,
) -> fmt::Result {
    for (name, help, read) in figures {
        family(page, name, help, series.clone(), |it| metric(read(it)))?;
    }
    Ok(())
}

fn discards<'a, T: 'a>(
    page: &mut DescriptorEncoder,
    name: &str,
    resources: impl Iterator<Item = (Labels<'a, 2>, &'a T)>,
    reasons: &[Reason<T>],
) -> fmt::Result {
    let series = resources.flat_map(|([name, key], counts)| {
        let reasons = reasons.iter();
        reasons.map(move |(reason, read)| ([name, key, ("reason", *reason)], read(counts)))
    });
    let help = "Messages that were dropped by a rule.";
    family(page, name, help, series, ConstCounter::new)
}
