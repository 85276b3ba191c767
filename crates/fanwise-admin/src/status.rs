//! `GET /admin/status`: what is wrong now, and what to do about it. `docs/troubleshooting.md` lists the kinds.

use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use fanwise_aws::declared::DECLARED;
use fanwise_aws::{Posting, SubscriberStatus, TriggerStatus};
use fanwise_engine::account::{Reason, Usage};
use fanwise_engine::cluster::{ShardId, cut_off};
use fanwise_jobs::{State, Status};
use fanwise_model::Error::Unavailable;
use jiff::{SignedDuration, Timestamp};

use crate::Admin;
use crate::api::{Problem, ServerStatus};
use crate::reply::Result;

/// Each shard answers with the problems of the node that owns it.
const SERVICE: &str = "problems";

/// Tools that renew certificates have done so well before this.
const CERTIFICATE_NOTICE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Less than the time for which another node waits for the leader's status.
const REPORT_TIME_MAX: Duration = Duration::from_secs(3);

/// An endpoint that confirms by itself has done so by then.
const CONFIRMATION_MILLIS: u64 = 60_000;

impl ServerStatus {
    pub fn new(problems: Vec<Problem>) -> Self {
        let version = env!("CARGO_PKG_VERSION").into();
        Self { version, problems }
    }
}

impl Admin {
    pub(crate) async fn status(&self) -> Result<ServerStatus> {
        let mut problems = self.node_problems();
        problems.extend(self.cluster_problems());
        let Some((others, jobs, posting)) = self.in_time(self.ask_all_nodes()).await? else {
            problems.push(Problem::new(
                "node_silent",
                "A node does not answer, so its problems are not known, and its jobs, triggers and HTTP deliveries may be standing still.",
                "After a node fails, the others take over within seconds. If this lasts, see `fanwise cluster status`.",
            ));
            return Ok(ServerStatus::new(problems));
        };
        problems.extend(others);
        problems.extend(jobs.iter().flat_map(job_problems));
        problems.extend(Self::trigger_problems(posting.triggers));
        problems.extend(self.subscriber_problems(posting.subscribers));
        Ok(ServerStatus::new(problems))
    }

    async fn ask_all_nodes(&self) -> Result<(Vec<Problem>, Vec<Status>, Posting)> {
        let others = self.problems_of_other_nodes().await?;
        Ok((others, self.jobs.list().await?, self.aws.posting().await?))
    }

    /// Of those that own a shard.
    async fn problems_of_other_nodes(&self) -> fanwise_engine::Result<Vec<Problem>> {
        let (own, view) = self.engine.cluster_view().unwrap_or_default();
        let others = view.members.iter().filter(|it| it.id != own);
        let shard_of = |id| ShardId::all().find(|it| view.owners[it.index()] == Some(id));
        let shards = Vec::from_iter(others.filter_map(|it| shard_of(it.id)));
        let mut all = Vec::new();
        for shard in shards {
            let answer = (self.engine.call_service(shard, SERVICE, Bytes::new(), true)).await?;
            all.extend(serde_json::from_slice::<Vec<Problem>>(&answer).map_err(|_| Unavailable)?);
        }
        Ok(all)
    }

    /// Tells a cluster's leader of this node's problems whenever it asks, until the node stops.
    pub async fn serve_problems(self) {
        let serve = |term: fanwise_engine::Engine| {
            let admin = self.clone();
            let service = term.serve(SERVICE, move |_| {
                let json = serde_json::to_vec(&admin.node_problems());
                ready(Ok(json.expect("every key is a string").into()))
            });
            async move {
                term.stopped().await;
                drop(service);
            }
        };
        self.engine.in_each_term(serve).await;
    }

    /// For metrics and the status, which must come also while a node or the database is away. Then it gives `None`.
    pub(crate) async fn in_time<T, E>(
        &self,
        report: impl Future<Output = Result<T, E>>,
    ) -> Result<Option<T>, E> {
        if !self.engine.is_node() {
            return report.await.map(Some);
        }
        if self.engine.unreadiness().is_some() {
            return Ok(None);
        }
        let outcome = tokio::time::timeout(REPORT_TIME_MAX, report).await;
        Ok(outcome.ok().and_then(Result::ok))
    }

    /// The problems that only this process knows of. In a cluster, the leader gathers the rest.
    pub fn node_problems(&self) -> Vec<Problem> {
        let conditions = self.monitor.conditions.lock().clone();
        let mut problems = self.monitor.refusing.sample(self.engine.account());
        problems.extend(self.engine.budgets().iter().filter_map(budget_problem));
        problems.extend(self.engine.unreadiness().map(|reason| {
            let cure = "Check the network between this node, the others and the database. The node rejoins by itself.";
            Problem::new("not_ready", format_args!("Every request is refused: {reason}."), cure)
        }));
        problems.extend(conditions.certificate_expiry.and_then(certificate_problem));
        problems.extend(conditions.reload_failure.map(|cause| {
            let cure = "Correct that and run `fanwise reload`. Until then, a restart may fail in the same way.";
            Problem::new("reload_failed", format_args!("The last reload failed: {cause}"), cure)
        }));
        problems.extend(conditions.is_file_outdated.then(|| {
            let message = "The cluster follows a later configuration file than this node's.";
            let cure = "Give the node that file and run `fanwise reload`. To go back to this one, run `fanwise reload --force`.";
            Problem::new("config_outdated", message, cure)
        }));
        problems.extend(conditions.audit_failure.map(|cause| {
            let cure =
                "Make room on its disk, or give --audit-log another file and run `fanwise reload`.";
            Problem::new(
                "audit_log_failing",
                format_args!("The audit log cannot be written: {cause}"),
                cure,
            )
        }));
        if let Some((own, view)) = self.engine.cluster_view() {
            let address = view.member(own).map(|it| &it.address);
            problems
                .iter_mut()
                .for_each(|it| it.node = address.cloned());
        }
        problems
    }

    fn cluster_problems(&self) -> Vec<Problem> {
        let Some((_, view)) = self.engine.cluster_view() else {
            return Vec::new();
        };
        let apart = cut_off(&view).into_iter().filter_map(|id| view.member(id));
        let mut problems = Vec::from_iter(apart.map(|node| {
            let message = format_args!(
                "The node at {} cannot reach the others or a database.",
                node.address
            );
            let cure = "Check its network, and that its --advertise address is right.";
            Problem::new("node_cut_off", message, cure).about(&node.address)
        }));
        let unowned = view.owners.iter().filter(|it| it.is_none()).count();
        problems.extend((unowned > 0).then(|| {
            let message = format_args!("No node holds {unowned} of the {} shards, so their messages wait.", ShardId::COUNT);
            let cure = "After a node joins or fails, this passes within seconds. If it lasts, see `fanwise cluster status` and the nodes' logs.";
            Problem::new("shards_unowned", message, cure)
        }));
        problems
    }

    fn trigger_problems(triggers: Vec<TriggerStatus>) -> impl Iterator<Item = Problem> {
        triggers.into_iter().filter(|it| it.backing_off).map(|trigger| {
            let (name, cause) = (&trigger.name, trigger.last_failure.map(|it| it.cause));
            let message = format_args!(
                "The calls of the trigger {name} keep failing: {}",
                cause.unwrap_or_default()
            );
            let cure = format_args!(
                "Repair the handler at {}. Its messages wait, and the trigger goes on by itself.",
                trigger.endpoint
            );
            Problem::new("trigger_failing", message, cure).about(name)
        })
    }

    fn subscriber_problems(&self, subscribers: Vec<SubscriberStatus>) -> Vec<Problem> {
        let failing = subscribers.into_iter().filter_map(|it| {
            let (endpoint, cause) = (it.endpoint, it.failure?.cause);
            let message = format_args!("Posts to {endpoint} for {} fail: {cause}", it.subscription);
            let cure = "Repair the endpoint, or end the subscription. A message whose retries run out goes to its dead-letter queue, or is lost if it has none.";
            Some(Problem::new("subscriber_failing", message, cure).about(&it.subscription))
        });
        let (mut problems, now) = (Vec::from_iter(failing), self.engine.now());
        self.engine.lookup(|catalog| {
            let pending = catalog.subscriptions.iter().filter(|it| !it.enabled);
            let overdue = pending.map(|it| &it.meta).filter(|it| {
                it.details.contains_key(DECLARED) && it.created + CONFIRMATION_MILLIS < now
            });
            problems.extend(overdue.map(|it| {
                let message = format_args!("{} has not confirmed the declared subscription {}, and so gets no messages.", it.name, it.key);
                let cure = "Have it visit the SubscribeURL that it is sent. `fanwise reload` sends that again.";
                Problem::new("subscription_unconfirmed", message, cure).about(&it.key)
            }));
        });
        problems
    }
}

/// Only these two stay full until someone acts. The largest backlog is refused from 70% on.
fn budget_problem(budget: &Usage) -> Option<Problem> {
    let mut lasting = [Reason::Storage, Reason::IndexMemory].into_iter();
    let reason = lasting.find(|it| it.name() == budget.name)?;
    let percent = (u128::from(budget.used) * 100).checked_div(budget.limit.into());
    let percent = Some(percent.unwrap_or(100)).filter(|it| *it >= 66)?;
    let message = format_args!("The server's {} is {percent}% full.", reason.subject());
    let cure = "Drain or purge the deepest queues, which `fanwise ls` shows, or give the server more of it.";
    Some(Problem::new("nearly_full", message, cure).about(budget.name))
}

fn certificate_problem(expiry: Timestamp) -> Option<Problem> {
    let left = expiry.duration_since(Timestamp::now());
    let verb = if left.is_negative() {
        "expired"
    } else {
        "expires"
    };
    (left < CERTIFICATE_NOTICE).then(|| {
        let cure = "Put a new one in its files, and run `fanwise reload`.";
        Problem::new(
            "certificate_expiring",
            format_args!("The TLS certificate {verb} at {expiry}."),
            cure,
        )
    })
}

fn job_problems(job: &Status) -> Vec<Problem> {
    // The full message may quote an event.
    let (name, cause) = (
        &job.name,
        job.last_error.as_ref().map_or("", |it| &it.summary),
    );
    let stalled = match job.state {
        State::Failed => Some(Problem::new(
            "job_failed",
            format_args!("The job {name} has failed: {cause}"),
            format_args!(
                "See `fanwise job status {name}`. Skip a bad event with `fanwise job skip {name}`, or correct the job and apply it. Its input goes on collecting."
            ),
        )),
        State::Waiting => Some(Problem::new(
            "job_waiting",
            format_args!("The job {name} is waiting: {cause}"),
            format_args!(
                "Remove that cause, and the job goes on by itself. `fanwise job status {name}` has more."
            ),
        )),
        State::Paused => Some(Problem::new(
            "job_paused",
            format_args!("The job {name} is paused"),
            "Start the server without --pause-jobs. The job's input goes on collecting.",
        )),
        State::Running | State::Stopped => None,
    };
    let stale = job.references.iter().filter_map(|reference| {
        let (table, since, error) = (&reference.name, reference.failing_since.as_ref()?, reference.error.as_ref()?);
        let message = format_args!("The job {name} has not been able to refresh {table} since {since}: {}", error.summary);
        let cure = "Repair that database or the query. The job goes on with the rows that it has, and tries again by itself.";
        Some(Problem::new("reference_stale", message, cure))
    });
    let all = stalled.into_iter().chain(stale);
    all.map(|it| it.about(name)).collect()
}
