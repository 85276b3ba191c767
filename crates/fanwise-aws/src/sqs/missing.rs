//! Logs where a missing queue is. A client with the wrong region or account is told only that it does not exist.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanwise_model::Catalog;
use parking_lot::Mutex;

use crate::arn::Arn;

const REPEAT_AFTER: Duration = Duration::from_secs(60);
const RECENT_MAX: usize = 100;
const NAMED_MAX: usize = 3;

/// The ARNs that were logged lately, so that a consumer that retries does not flood the log.
static RECENT: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

/// The SQS queues that have this ARN's name, in any region and account.
pub fn namesakes<'a>(catalog: &'a Catalog, arn: &'a str) -> impl Iterator<Item = Arn<'a>> {
    let name = Arn::parse(arn).map_or("", |it| it.resource);
    let named = catalog.queues.named(name);
    named.filter_map(|it| Arn::parse_queue(&it.meta.key))
}

/// `arn` names no queue.
pub fn log_namesakes(catalog: &Catalog, arn: &str) {
    let place = |it: Arn| {
        format!(
            "region {} and account {}",
            it.region,
            it.account.escape_debug()
        )
    };
    let places: Vec<_> = namesakes(catalog, arn).take(NAMED_MAX).map(place).collect();
    if let Some(asked) = Arn::parse(arn)
        && !places.is_empty()
        && is_due(arn)
    {
        let (name, places) = (asked.resource, places.join(", and in "));
        tracing::warn!(
            "a client asked for the queue {name} in {}, but it is in {places}",
            place(asked)
        );
    }
}

fn is_due(arn: &str) -> bool {
    let mut recent = RECENT.lock();
    recent.retain(|_, logged| logged.elapsed() < REPEAT_AFTER);
    let is_due = recent.len() < RECENT_MAX && !recent.contains_key(arn);
    if is_due {
        recent.insert(arn.into(), Instant::now());
    }
    is_due
}
