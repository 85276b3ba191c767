//! An overview's topics and queues in order of name, with labels, links and the figures that follow from those.

use std::collections::{HashMap, HashSet};

use fanwise_jobs::Status;

use crate::api::{ListedQueue, ListedTopic, Overview, Queue, Service, Subscription, Topic, Totals};

type Groups<'a, T> = HashMap<&'a str, Vec<T>>;

pub struct Resources<'a> {
    overview: &'a Overview,
    pub topics: Vec<ListedTopic>,
    pub queues: Vec<ListedQueue>,
    /// Each queue's place in `queues`.
    places: HashMap<String, usize>,
    subscriptions: HashMap<&'a str, &'a Subscription>,
    by_topic: Groups<'a, &'a Subscription>,
    by_queue: Groups<'a, &'a Subscription>,
    /// By their dead-letter queue.
    sources: Groups<'a, &'a str>,
}

impl<'a> Resources<'a> {
    pub fn new(overview: &'a Overview) -> Self {
        let subscriptions = || overview.subscriptions.iter();
        let rule = |it: &'a Queue| Some((&*it.dead_letter.as_ref()?.queue, &*it.id));
        let mut all = Self {
            overview,
            topics: Vec::new(),
            queues: Vec::new(),
            places: HashMap::new(),
            subscriptions: subscriptions().map(|it| (&*it.id, it)).collect(),
            by_topic: group(subscriptions().map(|it| (&*it.topic, it))),
            by_queue: group(subscriptions().map(|it| (&*it.queue, it))),
            sources: group(overview.queues.iter().filter_map(rule)),
        };
        let drops = all.topic_drops();
        all.queues = all.list_queues(&drops);
        let ids = all.queues.iter().map(|it| it.queue.id.clone());
        all.places = ids.zip(0..).collect();
        all.topics = all.list_topics(&drops);
        all
    }

    /// A message that matched no subscription is not lost if a job reads it, or an archive has it.
    fn topic_drops(&self) -> HashMap<&'a str, u64> {
        let inputs = self.jobs().flat_map(|it| &it.inputs);
        let read: HashSet<_> = inputs.filter_map(|it| it.source_id.as_ref()).collect();
        let drops = |it: &'a Topic| {
            let is_kept = it.archive_ms.is_some() || read.contains(&it.id);
            let unmatched = if is_kept { 0 } else { it.counters.unmatched };
            (&*it.id, it.counters.undeliverable + unmatched)
        };
        self.overview.topics.iter().map(drops).collect()
    }

    fn list_queues(&self, topic_drops: &HashMap<&str, u64>) -> Vec<ListedQueue> {
        let of_jobs = self.jobs().map(|it| &it.dead_letter_queue_id);
        let of_subscriptions = self.subscriptions.values().map(|it| &it.dead_letter_queue);
        let taking: HashSet<_> = of_jobs.chain(of_subscriptions).flatten().collect();
        let listed = |(label, it): (String, &Queue)| ListedQueue {
            label,
            dropped: it.counters.expired
                + it.counters.abandoned
                + topic_drops.get(&*it.id).unwrap_or(&0),
            subscription_count: self.subscriptions_into(&it.id).len(),
            source_count: self.sources_of(&it.id).len(),
            takes_dead_letters: taking.contains(&it.id) || self.sources.contains_key(&*it.id),
            queue: it.clone(),
        };
        let all = labelled(&self.overview.queues, |it| (&it.name, &it.id));
        all.into_iter().map(listed).collect()
    }

    fn list_topics(&self, drops: &HashMap<&str, u64>) -> Vec<ListedTopic> {
        let listed = |(label, it): (String, &Topic)| {
            let subscriptions = self.subscriptions_of(&it.id);
            let parts = subscriptions.iter().flat_map(|it| parts_of(it));
            let parts = parts.filter_map(|id| self.queue(&id)).map(|it| &it.queue);
            let parts = parts.filter(|it| it.api != Service::Sqs);
            ListedTopic {
                label,
                dropped: drops.get(&*it.id).copied().unwrap_or(0),
                subscription_count: subscriptions.len(),
                held: parts.map(|it| it.depth.total()).sum(),
                topic: it.clone(),
            }
        };
        let all = labelled(&self.overview.topics, |it| (&it.name, &it.id));
        all.into_iter().map(listed).collect()
    }

    pub fn jobs(&self) -> impl Iterator<Item = &'a Status> + use<'a> {
        self.overview.jobs.iter().map(|it| &it.status)
    }

    pub fn queue(&self, id: &str) -> Option<&ListedQueue> {
        self.queues.get(*self.places.get(id)?)
    }

    pub fn subscription(&self, id: &str) -> Option<&'a Subscription> {
        self.subscriptions.get(id).copied()
    }

    pub fn subscriptions_of(&self, topic: &str) -> &[&'a Subscription] {
        self.by_topic.get(topic).map_or(&[], Vec::as_slice)
    }

    pub fn subscriptions_into(&self, queue: &str) -> &[&'a Subscription] {
        self.by_queue.get(queue).map_or(&[], Vec::as_slice)
    }

    /// The queues whose dead letters go to this one.
    pub fn sources_of(&self, queue: &str) -> &[&'a str] {
        self.sources.get(queue).map_or(&[], Vec::as_slice)
    }

    pub fn dead_letter_queue(&self, queue: &str) -> Option<&String> {
        Some(&self.queue(queue)?.queue.dead_letter.as_ref()?.queue)
    }

    /// A subscription goes by its queue's label.
    pub fn label_of<'b>(&'b self, subscription: &'b Subscription) -> &'b str {
        let queue = self.queue(&subscription.queue);
        queue.map_or(&subscription.name, |it| &it.label)
    }

    pub fn totals(&self) -> Totals {
        let queues = || self.overview.queues.iter();
        let taking = |takes: bool| {
            let all = self.queues.iter();
            all.filter(move |it| it.takes_dead_letters == takes)
                .map(|it| &it.queue)
        };
        Totals {
            topics: self.topics.len(),
            queues: self.queues.len(),
            subscriptions: self.subscriptions.len(),
            enqueued: queues().map(|it| it.counters.enqueued).sum(),
            rate_in: total(self.topics.iter().map(|it| it.topic.rate_in)),
            rate_out: total(queues().map(|it| it.rates.rate_out)),
            queued: taking(false).map(|it| it.depth.total()).sum(),
            oldest_age_ms: taking(false).filter_map(|it| it.oldest_age_ms).max(),
            blocked_groups: queues().map(|it| it.blocked_groups).sum(),
            dead_letters: taking(true).map(|it| it.depth.total()).sum(),
        }
    }
}

/// Unlike `sum`, it gives no negative zero for no rates.
fn total(mut rates: impl Iterator<Item = Option<f64>>) -> Option<f64> {
    rates.try_fold(0.0, |sum, it| Some(sum + it?))
}

/// The ids of a subscription's queue, and of the dead-letter queue that it has if it is a consumer group.
pub fn parts_of(subscription: &Subscription) -> [String; 2] {
    let queue = &subscription.queue;
    [queue.clone(), format!("{queue}-dlq")]
}

fn group<'a, T>(pairs: impl Iterator<Item = (&'a str, T)>) -> Groups<'a, T> {
    let mut groups = Groups::new();
    pairs.for_each(|(key, it)| groups.entry(key).or_default().push(it));
    groups
}

/// Gives each item a label that no other has, and sorts them by it.
fn labelled<T>(items: &[T], name_and_id: fn(&T) -> (&String, &String)) -> Vec<(String, &T)> {
    let mut all = Vec::with_capacity(items.len());
    for (name, namesakes) in group(items.iter().map(|it| (name_and_id(it).0.as_str(), it))) {
        if let [only] = namesakes[..] {
            all.push((name.to_owned(), only));
            continue;
        }
        let place = |it: &T, parts| place(name_and_id(it).1, parts);
        let regions: HashSet<_> = namesakes.iter().map(|it| place(it, 1)).collect();
        let parts = 1 + usize::from(regions.len() < namesakes.len());
        let label = |it| (format!("{name} ({})", place(it, parts)), it);
        all.extend(namesakes.into_iter().map(label));
    }
    all.sort_by_cached_key(|(label, _)| (sort_key(label), label.clone()));
    all
}

/// Of an ARN its region, and with two `parts` its account too. Of any other id its end.
fn place(id: &str, parts: usize) -> String {
    match id.starts_with("arn:") {
        true => Vec::from_iter(id.split(':').skip(3).take(parts)).join(", "),
        false => id[id.floor_char_boundary(id.len().saturating_sub(8))..].into(),
    }
}

/// Ignores letter case, and puts `q9` before `q10`.
fn sort_key(label: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(label.len() + 4);
    for run in (label.as_bytes()).chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            key.extend([b'0', run.len().min(255) as u8]);
        }
        key.extend(run.iter().map(u8::to_ascii_lowercase));
    }
    key
}
