//! Accepting messages: deduplication, numbering and fan-out.

use std::sync::Arc;

use fanwise_model::{
    Accepted, DedupScope, Error, Format, Id, MessageRef, Millis, Ordering, Time, Topic,
};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::backlog::Arrival;
use crate::ops::{Fixed, Progress};
use crate::records::Record;
use crate::{Broker, DedupKeys, TransferAction};

/// A message that was encoded, hashed and filtered before the broker's lock was taken.
pub struct Prepared {
    pub payload: Vec<u8>,
    pub size: u32,
    /// Empty for none.
    pub group: Arc<str>,
    pub dedup: Option<DedupKeys>,
    pub delay: Option<Millis>,
    pub targets: Vec<Target>,
    /// Matching subscriptions with no queue to take the message.
    pub undeliverable: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Target {
    pub queue: Id,
    pub subscription: Option<Id>,
    pub format: Format,
    pub keeps_group: bool,
}

impl Target {
    /// For a message that is sent straight to a queue.
    pub fn direct(queue: Id) -> Self {
        Self {
            queue,
            subscription: None,
            format: Format::Raw,
            keeps_group: true,
        }
    }
}

/// The topic and the queues' backlogs that must remember one message's deduplication id, for each scope.
#[derive(Default)]
pub(crate) struct Takers {
    in_resource: Vec<Id>,
    in_group: Vec<Id>,
}

impl Takers {
    fn add(&mut self, ordering: Ordering, holder: Id) {
        match ordering {
            Ordering::Fifo(DedupScope::Resource) => self.in_resource.push(holder),
            Ordering::Fifo(DedupScope::Group) => self.in_group.push(holder),
            Ordering::Unordered => {}
        }
    }
}

impl Broker {
    /// Checks that [`Broker::publish`] and [`Broker::send`], which cannot fail, may take these.
    pub fn check_room<'a>(
        &self,
        messages: impl IntoIterator<Item = &'a Prepared>,
    ) -> Result<(), Error> {
        let mut added: HashMap<(Id, &str), u64> = HashMap::new();
        for message in messages {
            for target in &message.targets {
                let state = self.state(target.queue)?;
                let Some(max) = state.queue.group_bytes_max else {
                    continue;
                };
                let added = added.entry((target.queue, &message.group)).or_default();
                *added += u64::from(message.size);
                if state.backlog.group_bytes(&message.group) + *added > max {
                    return Err(Error::GroupFull {
                        group: message.group.to_string(),
                    });
                }
            }
        }
        Ok(())
    }

    pub fn publish(&mut self, now: Time, topic: &Topic, messages: &[Prepared]) -> Vec<Accepted> {
        self.dedup.advance(now);
        let at = self.timeline().time_of_day(now);
        let owner = topic.meta.id;
        let mut counters = self.topic_counters.get(&owner).copied().unwrap_or_default();
        let mut takers = Takers::default();
        let (feed, log_away) = (self.logs.feed(owner), self.log_elsewhere(owner));
        let is_read_by_job = feed.is_some_and(|it| it.is_read_by_job);
        let accept = |message: &Prepared| {
            if let Some(number) = self.original(message, topic.ordering, owner) {
                counters.deduplicated += 1;
                return Accepted {
                    id: MessageRef { owner, number },
                    at,
                    is_duplicate: true,
                };
            }
            counters.published += 1;
            counters.undeliverable += u64::from(message.undeliverable);
            counters.unmatched += u64::from(
                message.targets.is_empty() && message.undeliverable == 0 && !is_read_by_job,
            );
            takers.add(topic.ordering, owner);
            let number = self.fan_out(now, message, log_away.is_some(), &mut takers);
            let record = Record {
                number,
                arrived: now,
                payload: &message.payload,
            };
            if let Some(to) = log_away {
                self.transfer(to, number, record.payload.len(), TransferAction::Log(owner));
            } else if feed.is_some() {
                self.logs.append(owner, record, &mut self.out.commit);
            }
            Accepted {
                id: MessageRef { owner, number },
                at,
                is_duplicate: false,
            }
        };
        let accepted = messages.iter().map(accept).collect();
        self.topic_counters.insert(owner, counters);
        accepted
    }

    /// Takes messages that have exactly one target each.
    pub fn send(&mut self, now: Time, messages: &[Prepared]) -> Vec<Accepted> {
        self.dedup.advance(now);
        let at = self.timeline().time_of_day(now);
        let mut takers = Takers::default();
        let accept = |message: &Prepared| {
            let owner = message.targets[0].queue;
            let original = self.queue_original(message, owner);
            let number = original.unwrap_or_else(|| self.fan_out(now, message, false, &mut takers));
            Accepted {
                id: MessageRef { owner, number },
                at,
                is_duplicate: original.is_some(),
            }
        };
        messages.iter().map(accept).collect()
    }

    fn original(&self, message: &Prepared, ordering: Ordering, holder: Id) -> Option<u64> {
        let Ordering::Fifo(scope) = ordering else {
            return None;
        };
        self.dedup.original(message.dedup.as_ref()?, scope, holder)
    }

    /// The message that this one repeats in the queue, if any. Counts the repeat.
    fn queue_original(&mut self, message: &Prepared, queue: Id) -> Option<u64> {
        message.dedup?;
        let state = &self.queues[&queue];
        let number = self.original(message, state.queue.ordering, state.backlog.id)?;
        self.alter(queue, |state, _| state.counters.deduplicated += 1);
        Some(number)
    }

    pub(crate) fn fan_out(
        &mut self,
        now: Time,
        message: &Prepared,
        is_log_away: bool,
        takers: &mut Takers,
    ) -> u64 {
        let payload = if message.targets.is_empty() && !is_log_away {
            &[][..]
        } else {
            &message.payload
        };
        let number = self.out.add(now, payload);
        let no_group = Arc::default();
        let mut has_transfers = false;
        for target in &message.targets {
            if self.target_elsewhere(target, message).is_some() {
                has_transfers = true;
                continue;
            }
            if self.queue_original(message, target.queue).is_some() {
                continue;
            }
            self.alter(target.queue, |state, out| {
                let delay = message.delay.unwrap_or(state.queue.delay);
                let delayed = Progress {
                    hidden_until: now + delay,
                    ..Progress::default()
                };
                let arrival = Arrival {
                    fixed: Fixed {
                        number,
                        enqueued: now,
                        size: message.size,
                        subscription: target.subscription,
                        format: target.format,
                    },
                    group: if target.keeps_group {
                        &message.group
                    } else {
                        &no_group
                    },
                    progress: (delay > 0).then_some(delayed),
                    moved: None,
                };
                state.backlog.append(arrival, &state.queue, out);
                state.counters.enqueued += 1;
                takers.add(state.queue.ordering, state.backlog.id);
            });
        }
        if has_transfers {
            self.transfer_copies(number, message);
        }
        if let Some(keys) = &message.dedup {
            self.dedup
                .remember(now, keys, DedupScope::Resource, &takers.in_resource, number);
            self.dedup
                .remember(now, keys, DedupScope::Group, &takers.in_group, number);
        }
        takers.in_resource.clear();
        takers.in_group.clear();
        number
    }
}
