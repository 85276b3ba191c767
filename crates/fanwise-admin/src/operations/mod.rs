//! The operations of the admin API.

mod configure;
mod describe;
mod draft;
mod encryption;
mod export;
mod filters;
mod peek;
mod publish;
mod redrive;
mod render;
mod sample;
mod search;
mod selection;
mod sql;
mod tail;
mod topic_redrive;
mod topic_selection;
mod why;

use std::sync::Arc;

use fanwise_model::{Api, Listing, Meta, Queue, Resource, Time, Topic};
use http::StatusCode;

use crate::Admin;
use crate::api::Refusal;
use crate::reply::Result;
pub use configure::dead_letter_target;
pub use redrive::Destination;
pub use topic_redrive::TopicRedrives;

impl Admin {
    pub(crate) fn find_topic(&self, name: &str) -> Result<Arc<Topic>> {
        self.engine
            .lookup(|catalog| find(&catalog.topics, "topic", name))
    }

    pub(crate) fn find_queue(&self, name: &str) -> Result<Arc<Queue>> {
        self.engine
            .lookup(|catalog| find(&catalog.queues, "queue", name))
    }
}

/// Jobs keep topics and queues of their own, which the admin API neither shows nor changes.
fn is_public(meta: &Meta) -> bool {
    meta.api != Api::Jobs
}

/// By key, or by a name that only one resource has.
fn find<T: Resource>(listing: &Listing<T>, kind: &str, name: &str) -> Result<Arc<T>> {
    if let Some(found) = listing.get(name).filter(|it| is_public(it.meta())) {
        return Ok(found.clone());
    }
    let mut named = listing.named(name).filter(|it| is_public(it.meta()));
    match (named.next(), named.next()) {
        (Some(only), None) => Ok(only.clone()),
        (None, _) => Err(Refusal::not_found(format!(
            "there is no {kind} named {name:?}"
        ))),
        (Some(one), Some(other)) => {
            let (one, other) = (&one.meta().key, &other.meta().key);
            let message = format!(
                "more than one {kind} is named {name:?}; give its id, such as {one} or {other}"
            );
            Err(Refusal::new(StatusCode::CONFLICT, message))
        }
    }
}

pub fn rfc3339(time: Time) -> String {
    let time = i64::try_from(time)
        .ok()
        .and_then(|it| jiff::Timestamp::from_millisecond(it).ok());
    format!("{:.3}", time.unwrap_or(jiff::Timestamp::MAX))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn limit(given: Option<usize>, default: usize, max: usize) -> Result<usize> {
    let limit = given.unwrap_or(default);
    match (1..=max).contains(&limit) {
        true => Ok(limit),
        false => Err(Refusal::invalid(format!("limit must be from 1 to {max}"))),
    }
}

/// The position that a cursor of one number stands for. Without a cursor, it is the start.
fn position(cursor: Option<&str>) -> Result<u64> {
    cursor.map_or(Ok(0), |it| it.parse().map_err(|_| wrong_cursor()))
}

fn wrong_cursor() -> Refusal {
    Refusal::invalid("the cursor is not one that this route gave")
}
