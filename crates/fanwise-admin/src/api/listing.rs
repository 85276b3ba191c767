//! One page of a server's resources, for servers whose whole overview is too large to ask for often.

use fanwise_aws::TriggerStatus;
use fanwise_model::Millis;
use serde::{Deserialize, Serialize};

use super::{Job, Queue, Subscription, Topic};

/// The body of `POST /admin/list`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct List {
    pub list: Option<ListKind>,
    /// For a list of subscriptions, the id of their topic.
    pub topic: Option<String>,
    /// A part of a label, in any letter case.
    pub search: String,
    /// For topics and queues. A figure that they lack leaves them in order of name.
    pub sort: Sort,
    pub descending: bool,
    pub offset: usize,
    pub limit: Option<usize>,
    /// The ids or labels of further topics, queues and jobs to give, and the ids of subscriptions.
    pub with: Vec<String>,
}

/// What a [`List`] pages through.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ListKind {
    Topics,
    Queues,
    /// The queues that have a blocked group, and those named in `with`.
    Blocked,
    Subscriptions,
    /// [`Lane`]s. The limit counts their branches.
    Map,
}

/// The figure that a [`List`] is sorted by.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    #[default]
    Name,
    Waiting,
    InFlight,
    Delayed,
    Blocked,
    Oldest,
    Subscriptions,
    Published,
    Dropped,
    RateIn,
    RateOut,
}

/// The answer to a [`List`]. It has the resources that were asked for, those that they lead to, and all jobs and triggers.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub now: String,
    pub counted_since: String,
    pub cluster: bool,
    pub totals: Totals,
    /// How many items or lanes the search found.
    pub found: usize,
    /// Zero if the one that was asked for lies past the end.
    pub offset: usize,
    /// The ids of the items, in order.
    pub page: Vec<String>,
    pub lanes: Vec<Lane>,
    pub topics: Vec<ListedTopic>,
    pub queues: Vec<ListedQueue>,
    pub subscriptions: Vec<Subscription>,
    pub triggers: Vec<TriggerStatus>,
    pub jobs: Vec<Job>,
}

/// Figures over all resources, whatever the search.
#[derive(Debug, Serialize, Deserialize)]
pub struct Totals {
    pub topics: usize,
    pub queues: usize,
    pub subscriptions: usize,
    pub enqueued: u64,
    /// Published to topics, each second.
    pub rate_in: Option<f64>,
    /// Deleted from queues, each second.
    pub rate_out: Option<f64>,
    /// This and the age leave out dead-letter queues.
    pub queued: u64,
    pub oldest_age_ms: Option<Millis>,
    pub blocked_groups: u64,
    pub dead_letters: u64,
}

/// A topic, with the figures that depend on other resources.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedTopic {
    #[serde(flatten)]
    pub topic: Topic,
    /// Its name, with its region or the end of its id if another has that name too.
    pub label: String,
    /// Messages that reached no one.
    pub dropped: u64,
    pub subscription_count: usize,
    /// Messages in the queues that are part of it: its consumer groups' and its HTTP subscriptions'.
    pub held: u64,
}

/// A queue, with the figures that depend on other resources.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedQueue {
    #[serde(flatten)]
    pub queue: Queue,
    /// As a [`ListedTopic`]'s.
    pub label: String,
    /// Messages that expired or were given up on. An OCI queue's primary group also has the queue's own drops.
    pub dropped: u64,
    pub subscription_count: usize,
    /// How many queues send it their dead letters.
    pub source_count: usize,
    /// Whether any queue, subscription or job does.
    pub takes_dead_letters: bool,
}

/// A row of the map: where messages come from, and what gets them. Each of those is a branch.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lane {
    /// The id of a topic or queue, or the words for a job's other input. `None` for the queues that no topic feeds.
    pub source: Option<String>,
    pub subscriptions: Vec<String>,
    pub jobs: Vec<String>,
    pub queues: Vec<String>,
    /// How many branches were left out.
    pub more: usize,
}
