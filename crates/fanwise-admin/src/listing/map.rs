//! Chooses what the console's map shows: a lane for each source of messages, with a branch for each receiver.

use std::collections::{HashMap, HashSet};

use fanwise_jobs::Status;

use super::resources::Resources;
use super::{Chosen, Search};
use crate::api::{Lane, Subscription};

const LANE_BRANCHES_MAX: usize = 25;

#[derive(Clone, Copy)]
enum Branch<'a> {
    Subscription(&'a Subscription),
    Job(&'a Status),
    Queue(&'a str),
}

struct Source<'a> {
    id: Option<&'a str>,
    label: &'a str,
    branches: Vec<Branch<'a>>,
}

impl<'a> Branch<'a> {
    /// The queue that it delivers to, if it is not a job's, and those that take its dead letters.
    fn queues(self, all: &'a Resources) -> impl Iterator<Item = &'a str> {
        let (queue, other) = match self {
            Self::Subscription(it) => (Some(&*it.queue), it.dead_letter_queue.as_deref()),
            Self::Job(it) => (None, it.dead_letter_queue_id.as_deref()),
            Self::Queue(id) => (Some(id), None),
        };
        let behind = queue.and_then(|it| all.dead_letter_queue(it));
        [queue, behind.map(String::as_str), other]
            .into_iter()
            .flatten()
    }

    fn is_found(self, all: &'a Resources, search: &Search) -> bool {
        let is_found = |id: &str| all.queue(id).is_some_and(|it| search.finds(&it.label));
        self.queues(all).any(is_found)
            || match self {
                Self::Subscription(it) => search.finds(&it.name),
                Self::Job(job) => {
                    search.finds(&job.name)
                        || job.outputs.iter().any(|it| {
                            search.finds(&it.name) || it.target_id.as_deref().is_some_and(is_found)
                        })
                }
                Self::Queue(_) => false,
            }
    }
}

/// Every topic, then jobs' other inputs, then one source for the queues that are on the map in no other way.
fn sources<'a>(all: &'a Resources<'a>) -> Vec<Source<'a>> {
    let mut sources = Vec::from_iter(all.topics.iter().map(|it| {
        let mut subscriptions = all.subscriptions_of(&it.topic.id).to_vec();
        subscriptions.sort_by_key(|it| !it.live);
        Source {
            id: Some(&it.topic.id),
            label: &it.label,
            branches: subscriptions
                .into_iter()
                .map(Branch::Subscription)
                .collect(),
        }
    }));
    let mut places: HashMap<_, _> = sources.iter().map(|it| it.id).zip(0..).collect();
    for job in all.jobs() {
        for input in &job.inputs {
            let id = input.source_id.as_deref().unwrap_or(&input.source);
            let place = *places.entry(Some(id)).or_insert_with(|| {
                sources.push(Source {
                    id: Some(id),
                    label: all.queue(id).map_or(&input.source, |it| &it.label),
                    branches: Vec::new(),
                });
                sources.len() - 1
            });
            let branches = &mut sources[place].branches;
            if !matches!(branches.last(), Some(Branch::Job(it)) if it.name == job.name) {
                branches.push(Branch::Job(job));
            }
        }
    }
    let branches = sources.iter().flat_map(|it| &it.branches);
    let mut placed: HashSet<_> = branches.flat_map(|it| it.queues(all)).collect();
    placed.extend(sources.iter().filter_map(|it| it.id));
    let rest = all.queues.iter().map(|it| &*it.queue.id);
    let rest = rest.filter(|id| !placed.contains(id));
    // A dead-letter queue is drawn behind its sources.
    let rest =
        rest.filter(|id| all.dead_letter_queue(id).is_some() || all.sources_of(id).is_empty());
    let branches = Vec::from_iter(rest.map(Branch::Queue));
    if !branches.is_empty() {
        sources.push(Source {
            id: None,
            label: "",
            branches,
        });
    }
    sources
}

/// Gives the first lanes that the search finds, with about `room` branches in all, and how many lanes it finds.
pub(super) fn lanes(chosen: &mut Chosen, search: &Search, mut room: usize) -> (Vec<Lane>, usize) {
    let (all, mut lanes, mut found) = (chosen.all, Vec::new(), 0);
    for mut source in sources(all) {
        if !search.finds(source.label) {
            source.branches.retain(|it| it.is_found(all, search));
            if source.branches.is_empty() {
                continue;
            }
        }
        found += 1;
        if room == 0 {
            continue;
        }
        let mut lane = Lane {
            source: source.id.map(Into::into),
            more: source.branches.len().saturating_sub(LANE_BRANCHES_MAX),
            ..Lane::default()
        };
        source.branches.truncate(LANE_BRANCHES_MAX);
        room = room.saturating_sub(source.branches.len().max(1));
        chosen.ids.extend(lane.source.clone());
        for branch in source.branches {
            match branch {
                Branch::Subscription(it) => {
                    chosen.add_with_ends(it);
                    lane.subscriptions.push(it.id.clone());
                }
                Branch::Job(it) => {
                    chosen.add_job(it);
                    lane.jobs.push(it.name.clone());
                }
                Branch::Queue(id) => {
                    chosen.add_queue(id);
                    lane.queues.push(id.into());
                }
            }
        }
        lanes.push(lane);
    }
    (lanes, found)
}
