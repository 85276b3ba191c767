//! Explains in words why a queue, or one of its groups, is not moving.

use std::cmp::Reverse;

use fanwise_aws::TriggerStatus;
use fanwise_model::{Catalog, Depth, Entry, GroupStatus, Millis, Queue, QueueStats, Time};
use jiff::SignedDuration;

use super::describe::why_not_live;
use super::{counted, limit, rfc3339};
use crate::Admin;
use crate::api::{Diagnosis, GroupDiagnosis, Message, Why};
use crate::reply::Result;

/// How many blocked groups are looked at, to find the worst.
const RANKED_MAX: usize = 5000;
const BODY_BYTES_MAX: usize = 16 << 10;

impl Admin {
    pub(crate) async fn why(&self, queue: &Queue, request: Why) -> Result<Diagnosis> {
        let (id, limit) = (queue.meta.id, limit(request.limit, 20, 100)?);
        let stats = self.engine.queue_stats(id).await?;
        let mut groups = match &request.group {
            Some(name) => Vec::from_iter(self.engine.group(id, name).await?),
            None => self.engine.blocked_groups(id, RANKED_MAX).await?,
        };
        // A group that a healthy consumer holds is blocked too, but for the first time and not for long.
        groups.sort_by_key(|it| {
            it.head
                .as_ref()
                .map(|it| (Reverse(it.receipt.receives), it.enqueued))
        });
        groups.drain(..request.offset.min(groups.len()));
        groups.truncate(limit);
        let (now, on_failure) = (
            self.engine.now(),
            self.engine.lookup(|catalog| OnFailure::of(catalog, queue)),
        );
        let mut findings = match (&request.group, groups.first()) {
            (Some(name), None) => vec![format!("Group {name:?} holds no messages.")],
            (Some(name), Some(group)) => {
                vec![format!("Group {name:?} holds {}.", contents(group.depth))]
            }
            (None, _) => self
                .engine
                .lookup(|catalog| findings(catalog, queue, &stats, now)),
        };
        let posting = self.aws.posting().await?;
        let own = posting
            .triggers
            .iter()
            .filter(|it| it.queue == queue.meta.key);
        findings.extend(own.map(|it| trigger_finding(it, now)));
        let subscription = queue.meta.key.strip_prefix("push:");
        let failure = subscription
            .and_then(|it| super::describe::post_failures(posting.subscribers).remove(it));
        findings.extend(failure.map(|it| format!("The last post failed: {}.", it.cause)));
        let mut shown = Vec::new();
        for group in groups {
            let head = self.show_head(queue, group.head.clone()).await?;
            if head.is_none() && request.group.is_none() {
                // It has just been freed.
                continue;
            }
            shown.push(GroupDiagnosis {
                name: group.name.to_string(),
                depth: group.depth,
                blocked: group
                    .head
                    .as_ref()
                    .is_some_and(|it| it.hidden_until.is_some()),
                reason: reason(&group, &on_failure, now),
                head,
            });
        }
        Ok(Diagnosis {
            now: rfc3339(now),
            findings,
            blocked_groups: stats.blocked_groups,
            groups: shown,
        })
    }

    /// Gives nothing for a message that has just been deleted.
    async fn show_head(&self, queue: &Queue, head: Option<Entry>) -> Result<Option<Message>> {
        let Some(head) = head else { return Ok(None) };
        let position = head.receipt.position;
        let found = self.engine.peek(queue.meta.id, position, 1).await?.pop();
        let Some(mut delivery) = found.filter(|it| it.entry.receipt.position == position) else {
            return Ok(None);
        };
        delivery.entry = head;
        let mut shown = self.show_queued(queue, delivery).await?;
        shown.truncated = shown.body.len() > BODY_BYTES_MAX;
        shown
            .body
            .truncate(shown.body.floor_char_boundary(BODY_BYTES_MAX));
        Ok(Some(shown))
    }
}

/// What becomes of a message that keeps failing.
enum OnFailure {
    Stays,
    Moves { to: String, after: u32 },
    DeadLetterQueueMissing,
}

impl OnFailure {
    fn of(catalog: &Catalog, queue: &Queue) -> Self {
        let Some(rule) = &queue.dead_letter else {
            return Self::Stays;
        };
        match catalog.queues.get(&rule.queue) {
            Some(it) if it.meta.id == queue.meta.id => Self::Stays,
            Some(it) => Self::Moves {
                to: it.meta.name.clone(),
                after: rule.max_receives,
            },
            None => Self::DeadLetterQueueMissing,
        }
    }
}

fn findings(catalog: &Catalog, queue: &Queue, stats: &QueueStats, now: Time) -> Vec<String> {
    let mut found = vec![match stats.oldest_enqueued {
        None => "The queue is empty.".into(),
        Some(oldest) => {
            let age = span(now.saturating_sub(oldest));
            format!(
                "The queue holds {}. The oldest came {age} ago.",
                contents(stats.depth)
            )
        }
    }];
    if stats.depth.visible > 0 && stats.counters.received == 0 {
        found.push("No consumer has received a message from it since the server started.".into());
    } else if stats.depth.total() > 0
        && stats.counters.received > stats.depth.in_flight
        && stats.counters.deleted == 0
    {
        found.push(
            "Consumers receive messages, but have deleted none since the server started.".into(),
        );
    }
    if queue.ordering.is_fifo() && stats.groups > 0 {
        let (blocked, groups) = (stats.blocked_groups, counted(stats.groups, "group"));
        found.push(format!(
            "Blocked by a first message that is in flight or delayed: {blocked} of {groups}."
        ));
    }
    if matches!(
        OnFailure::of(catalog, queue),
        OnFailure::DeadLetterQueueMissing
    ) {
        found.push("Its dead-letter queue does not exist, so failing messages stay.".into());
    }
    for subscription in catalog
        .subscriptions_into(&queue.meta.key)
        .filter(|it| it.queue == queue.meta.key)
    {
        let topic = catalog.topics.by_id(subscription.topic);
        if let Some((topic, reason)) = topic.zip(why_not_live(subscription)) {
            found.push(format!(
                "It gets no new messages from {}. {reason}",
                topic.meta.name
            ));
        }
    }
    found
}

fn trigger_finding(trigger: &TriggerStatus, now: Time) -> String {
    let TriggerStatus {
        name,
        endpoint,
        open_calls,
        concurrency,
        ..
    } = trigger;
    let mut finding = match trigger.backing_off {
        true => format!(
            "The trigger {name} is backing off, since its calls to {endpoint} keep failing."
        ),
        false => format!(
            "The trigger {name} posts its messages to {endpoint}, with {open_calls} of {concurrency} calls open."
        ),
    };
    if let Some(failure) = &trigger.last_failure {
        let age = span(now.saturating_sub(failure.time_ms));
        finding += &format!(" The last failure was {age} ago: {}.", failure.cause);
    }
    finding
}

fn reason(group: &GroupStatus, on_failure: &OnFailure, now: Time) -> String {
    let Some(head) = &group.head else {
        return "The queue keeps no order, so no message holds up another.".into();
    };
    let receives = head.receipt.receives;
    let times = match receives {
        1 => "once".into(),
        _ => format!("{receives} times"),
    };
    let state = match (
        head.hidden_until.map(|it| span(it.saturating_sub(now))),
        receives,
    ) {
        (None, 0) => return "Nothing blocks it: its first message waits for a consumer.".into(),
        (Some(left), 0) => return format!("Its first message is delayed for another {left}."),
        (None, _) => format!(
            "Its first message was received {times} and not deleted, and can be received again now."
        ),
        (Some(left), _) => format!(
            "A consumer holds its first message, received {times}. The group frees when that is deleted, or in {left}."
        ),
    };
    match on_failure {
        OnFailure::Moves { to, after } => format!(
            "{state} After {} it moves to {to}.",
            counted((*after).into(), "receive")
        ),
        _ if receives > 1 => {
            let left = span(head.expires.saturating_sub(now));
            format!("{state} With no dead-letter queue, it comes back until it expires in {left}.")
        }
        _ => state,
    }
}

fn contents(depth: Depth) -> String {
    let Depth {
        visible,
        in_flight,
        delayed,
        ..
    } = depth;
    format!(
        "{}: {visible} waiting, {in_flight} in flight, {delayed} delayed",
        counted(depth.total(), "message")
    )
}

fn span(millis: Millis) -> String {
    format!(
        "{:#}",
        SignedDuration::from_secs(millis.div_ceil(1000) as i64)
    )
}
