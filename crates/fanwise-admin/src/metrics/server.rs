//! The metrics of the process as a whole: requests, refusals, storage, configuration and its place in a cluster.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use fanwise_engine::CommitStats;
use fanwise_engine::account::{Reason, Unit, Usage};
use fanwise_engine::cluster::{ShardId, cut_off};
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::{Figure, Snapshot, families, family, gauge, single};

#[rustfmt::skip]
const BUDGET_GAUGES: [Figure<Usage>; 2] = [
    ("budget_used", "How much of the budget is in use.", |it| it.used),
    ("budget_limit", "The budget's size.", |it| it.limit),
];

impl Snapshot {
    pub(super) fn encode_server(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let help = "1, with the server's version as a label.";
        let version = [([("version", env!("CARGO_PKG_VERSION"))], 1)];
        family(page, "build_info", help, version.into_iter(), gauge)?;
        self.encode_requests(page)?;
        self.encode_refusals(page)?;
        self.encode_budgets(page)?;
        self.encode_engine(page)?;
        self.encode_conditions(page)?;
        self.encode_cluster(page)
    }

    /// An operation has no series until it is used, or most of the page would be zeros.
    fn encode_requests(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let operations = || self.monitor.requests.iter();
        let counts: Vec<_> = operations()
            .flat_map(|it| {
                it.statuses()
                    .map(move |(status, count)| (it, status, count))
            })
            .collect();
        let series = counts.iter().map(|(it, status, count)| {
            (
                [("api", it.api), ("operation", &it.name), ("status", status)],
                *count,
            )
        });
        family(
            page,
            "requests",
            "Requests that have ended.",
            series,
            ConstCounter::new,
        )?;

        let (name, help) = (
            "request_duration_seconds",
            "From a request's head to its answer.",
        );
        let mut histograms = page.encode_descriptor(name, help, None, MetricType::Histogram)?;
        for operation in operations() {
            let (seconds, buckets) = operation.durations();
            let count = buckets.iter().map(|(_, count)| count).sum();
            if count > 0 {
                let labels = [("api", operation.api), ("operation", &operation.name)];
                let mut histogram = histograms.encode_family(&labels)?;
                histogram.encode_histogram::<NoLabelSet>(seconds, count, &buckets, None)?;
            }
        }
        Ok(())
    }

    /// Every reason has a series from the start, so that `increase` sees the first refusal.
    fn encode_refusals(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let for_room = self.refusals.iter().map(|it| (it.reason.name(), it.count));
        let counts = self.monitor.rejections().chain(for_room);
        let series = counts.map(|(reason, count)| ([("reason", reason)], count));
        family(
            page,
            "refusals",
            "Work that was turned away.",
            series,
            ConstCounter::new,
        )
    }

    fn encode_budgets(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let unit = |it: &Usage| match it.unit {
            Unit::Bytes => "bytes",
            Unit::Count => "count",
        };
        let all = self.budgets.iter();
        let series = all
            .clone()
            .map(|it| ([("budget", it.name), ("unit", unit(it))], it));
        families(page, &BUDGET_GAUGES, series, gauge)?;
        let find = |reason: Reason| all.clone().find(|it| it.name == reason.name());
        if let Some(storage) = find(Reason::Storage) {
            let help = "Free space, less what is held back so that consumers can drain the queues.";
            let free = storage.limit.saturating_sub(storage.used);
            single(page, "storage_free_bytes", help, gauge(free))?;
        }
        let open = find(Reason::Connections).map_or(0, |it| it.used);
        single(
            page,
            "connections",
            "Open connections of clients.",
            gauge(open),
        )
    }

    fn encode_engine(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let commits = &self.stats.commits;
        let bounds = CommitStats::BOUNDS.into_iter();
        let buckets: Vec<_> = bounds.zip(commits.buckets).collect();
        let help = "How long the store took to write and sync a commit.";
        page.encode_descriptor("commit_duration_seconds", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(commits.seconds, commits.count, &buckets, None)?;
        let bytes = ConstCounter::new(commits.bytes);
        single(page, "commit_bytes", "Bytes given to the store.", bytes)?;
        let polls = gauge(self.stats.long_polls as u64);
        single(page, "long_polls", "Receives that are waiting.", polls)?;
        let help = "Memory for queued messages and deduplication ids, without bodies.";
        single(page, "index_bytes", help, gauge(self.stats.index_bytes))
    }

    fn encode_conditions(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let conditions = self.monitor.conditions.lock().clone();
        if let Some(expiry) = conditions.certificate_expiry {
            let name = "tls_certificate_expiry_timestamp_seconds";
            let help = "When the certificate that is being served expires.";
            single(page, name, help, ConstGauge::new(expiry.as_second()))?;
        }
        let is_well = gauge(conditions.reload_failure.is_none().into());
        let help = "0 from a failed reload until one succeeds.";
        single(page, "config_last_reload_successful", help, is_well)?;
        let help = "1 while this node's file is not the one that its cluster follows.";
        single(
            page,
            "config_outdated",
            help,
            gauge(conditions.is_file_outdated.into()),
        )?;
        let lost = ConstCounter::new(self.monitor.audit_lines_lost.load(Relaxed));
        single(
            page,
            "audit_lines_lost",
            "Lines that the audit log could not take.",
            lost,
        )
    }

    fn encode_cluster(&self, page: &mut DescriptorEncoder) -> fmt::Result {
        let Some((own, view)) = &self.cluster else {
            return Ok(());
        };
        let shards_of = |owner| view.owners.iter().filter(|it| **it == owner).count();
        let is_leader = view.owners[ShardId::FIRST.index()] == Some(*own);
        #[rustfmt::skip]
        let figures = [
            ("cluster_nodes", "Members of the cluster.", view.members.len()),
            ("cluster_nodes_cut_off", "Members that cannot reach the others or a database.", cut_off(view).len()),
            ("cluster_shards_owned", "Shards that this node holds.", shards_of(Some(*own))),
            ("cluster_shards_unowned", "Shards that no node holds.", shards_of(None)),
            ("cluster_leader", "1 on the node that answers the admin API.", is_leader.into()),
            ("cluster_node_ready", "1 while this node takes requests.", self.is_ready.into()),
            ("cluster_transfers", "Messages on their way from this node's shards to others.", self.stats.transfers as usize),
        ];
        let mut figures = figures.into_iter();
        figures.try_for_each(|(name, help, value)| single(page, name, help, gauge(value as u64)))
    }
}
