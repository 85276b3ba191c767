//! Searches, sorts and pages an overview. Pure, so that it can also work on the part that a team's key may see.

mod map;
mod resources;

use std::collections::HashSet;

use self::resources::{Resources, parts_of};
use crate::api::{
    List, ListKind, ListedQueue, ListedTopic, Listing, Overview, Refusal, Sort, Subscription,
};
use crate::operations::limit;
use crate::reply::Result;

const NAMED_MAX: usize = 200;
/// Of the subscriptions and queues that feed a queue, only so many come along with it.
const FEEDS_MAX: usize = 5;

pub fn list(overview: Overview, request: &List) -> Result<Listing> {
    let limit = limit(request.limit, 100, 1000)?;
    if request.with.len() > NAMED_MAX {
        let message = format!("`with` takes at most {NAMED_MAX} names");
        return Err(Refusal::invalid(message));
    }
    let (all, search) = (Resources::new(&overview), Search::new(&request.search));
    let (mut chosen, mut lanes) = (Chosen::new(&all), Vec::new());
    let mut found = find(&all, request, &search)?;
    let mut count = found.len();
    let offset = Some(request.offset).filter(|it| *it < count).unwrap_or(0);
    found.drain(..offset);
    found.truncate(limit);
    for &id in &found {
        match request.list {
            Some(ListKind::Topics) => chosen.add_topic(id),
            Some(ListKind::Subscriptions) => chosen.add_subscription(id),
            _ => chosen.add_queue(id),
        }
    }
    if request.list == Some(ListKind::Map) {
        (lanes, count) = map::lanes(&mut chosen, &search, limit);
    }
    chosen.add_named(&request.with);
    let topics = all.topics.iter();
    let queues = all.queues.iter();
    let subscriptions = overview.subscriptions.iter();
    Ok(Listing {
        now: overview.now.clone(),
        counted_since: overview.counted_since.clone(),
        cluster: overview.cluster,
        totals: all.totals(),
        found: count,
        offset,
        page: found.into_iter().map(Into::into).collect(),
        lanes,
        topics: (topics.filter(|it| chosen.ids.contains(&*it.topic.id)))
            .cloned()
            .collect(),
        queues: (queues.filter(|it| chosen.ids.contains(&*it.queue.id)))
            .cloned()
            .collect(),
        subscriptions: (subscriptions.filter(|it| chosen.subscriptions.contains(&*it.id)))
            .cloned()
            .collect(),
        triggers: overview.triggers.clone(),
        jobs: overview.jobs.clone(),
    })
}

struct Search(String);

impl Search {
    fn new(text: &str) -> Self {
        Self(text.trim().to_lowercase())
    }

    fn finds(&self, label: &str) -> bool {
        self.0.is_empty() || label.to_lowercase().contains(&self.0)
    }
}

/// The ids of all that a list has, in its order.
fn find<'a>(all: &'a Resources, request: &List, search: &Search) -> Result<Vec<&'a str>> {
    let mut found: Vec<(f64, &str)> = match request.list {
        None | Some(ListKind::Map) => Vec::new(),
        Some(ListKind::Topics) => (all.topics.iter())
            .filter(|it| search.finds(&it.label))
            .map(|it| (topic_figure(it, request.sort), &*it.topic.id))
            .collect(),
        Some(ListKind::Subscriptions) => {
            let topic = request.topic.as_deref();
            let topic = topic.ok_or_else(|| Refusal::invalid("give the id of a `topic`"))?;
            (all.subscriptions_of(topic).iter())
                .filter(|it| search.finds(all.label_of(it)))
                .map(|it| (0.0, &*it.id))
                .collect()
        }
        Some(kind) => (all.queues.iter())
            .filter(|it| {
                kind == ListKind::Queues
                    || it.queue.blocked_groups > 0
                    || request.with.contains(&it.queue.id)
            })
            .filter(|it| search.finds(&it.label))
            .map(|it| (queue_figure(it, request.sort), &*it.queue.id))
            .collect(),
    };
    // They come in order of name, which equal figures keep.
    match (request.sort, request.descending) {
        (Sort::Name, true) => found.reverse(),
        (_, true) => found.sort_by(|a, b| b.0.total_cmp(&a.0)),
        (_, false) => found.sort_by(|a, b| a.0.total_cmp(&b.0)),
    }
    Ok(found.into_iter().map(|it| it.1).collect())
}

fn topic_figure(it: &ListedTopic, sort: Sort) -> f64 {
    match sort {
        Sort::Subscriptions => it.subscription_count as f64,
        Sort::Published => it.topic.counters.published as f64,
        Sort::Dropped => it.dropped as f64,
        Sort::RateIn => it.topic.rate_in.unwrap_or_default(),
        _ => 0.0,
    }
}

fn queue_figure(it: &ListedQueue, sort: Sort) -> f64 {
    let queue = &it.queue;
    match sort {
        Sort::Waiting => queue.depth.visible as f64,
        Sort::InFlight => queue.depth.in_flight as f64,
        Sort::Delayed => queue.depth.delayed as f64,
        Sort::Blocked => queue.blocked_groups as f64,
        Sort::Oldest => queue.oldest_age_ms.map_or(-1.0, |it| it as f64),
        Sort::Subscriptions => it.subscription_count as f64,
        Sort::Dropped => it.dropped as f64,
        Sort::RateIn => queue.rates.rate_in.unwrap_or_default(),
        Sort::RateOut => queue.rates.rate_out.unwrap_or_default(),
        Sort::Name | Sort::Published => 0.0,
    }
}

/// What goes in the answer. Each resource brings those that its settings name, so one that is absent does not exist.
struct Chosen<'a> {
    all: &'a Resources<'a>,
    /// Of topics and queues.
    ids: HashSet<String>,
    subscriptions: HashSet<&'a str>,
}

impl<'a> Chosen<'a> {
    fn new(all: &'a Resources<'a>) -> Self {
        Self {
            all,
            ids: HashSet::new(),
            subscriptions: HashSet::new(),
        }
    }

    fn add_topic(&mut self, id: &str) {
        self.ids.insert(id.into());
    }

    fn add_queue(&mut self, id: &str) {
        self.ids.insert(id.into());
        self.ids.extend(self.all.dead_letter_queue(id).cloned());
        for feed in self.all.subscriptions_into(id).iter().take(FEEDS_MAX) {
            self.add_with_ends(feed);
        }
    }

    fn add_subscription(&mut self, id: &str) {
        if let Some(subscription) = self.all.subscription(id) {
            self.add_with_ends(subscription);
        }
    }

    fn add_with_ends(&mut self, subscription: &'a Subscription) {
        self.subscriptions.insert(&subscription.id);
        let behind = self.all.dead_letter_queue(&subscription.queue);
        let others = [behind, subscription.dead_letter_queue.as_ref()];
        self.ids.extend(others.into_iter().flatten().cloned());
        self.ids.extend(parts_of(subscription));
        self.ids.insert(subscription.topic.clone());
    }

    fn add_job(&mut self, job: &fanwise_jobs::Status) {
        let inputs = job.inputs.iter().map(|it| &it.source_id);
        let all = inputs.chain(job.outputs.iter().map(|it| &it.target_id));
        let all = all.chain([&job.dead_letter_queue_id]);
        self.ids.extend(all.flatten().cloned());
    }

    /// A dead-letter queue also brings the places where its messages may have failed.
    fn add_named(&mut self, names: &[String]) {
        let (all, is_named) = (self.all, |id, label| {
            names.contains(id) || names.contains(label)
        });
        for it in &all.topics {
            if is_named(&it.topic.id, &it.label) {
                self.add_topic(&it.topic.id);
            }
        }
        names.iter().for_each(|it| self.add_subscription(it));
        for it in all.jobs().filter(|it| names.contains(&it.name)) {
            self.add_job(it);
        }
        let queues = all.queues.iter();
        for ListedQueue { queue, .. } in queues.filter(|it| is_named(&it.queue.id, &it.label)) {
            self.add_queue(&queue.id);
            let sources = all.sources_of(&queue.id).iter().take(FEEDS_MAX);
            sources.for_each(|it| self.add_queue(it));
            let jobs = all.jobs();
            let jobs = jobs.filter(|it| it.dead_letter_queue_id.as_ref() == Some(&queue.id));
            jobs.for_each(|it| self.add_job(it));
        }
    }
}
