//! Reading a queue's entries, groups and statistics without changing them.

use std::collections::BinaryHeap;
use std::sync::Arc;

use fanwise_model::{
    Depth, Entry, GroupStatus, MessageRef, Queue, QueueCounters, QueueStats, Receipt,
};

use super::Backlog;
use super::groups::GroupRef;
use super::pages::Slot;
use crate::ops::Progress;

impl Backlog {
    pub fn entry(&self, position: u64, queue: &Queue) -> Entry {
        let progress = self.progress.get(&position).copied().unwrap_or_default();
        self.describe(position, self.pages.slot(position), progress, queue)
    }

    pub(super) fn describe(
        &self,
        position: u64,
        slot: &Slot,
        progress: Progress,
        queue: &Queue,
    ) -> Entry {
        let fixed = slot.fixed();
        let moved = self.moved.get(&position);
        let group = &self.groups[slot.group].name;
        Entry {
            receipt: Receipt {
                position,
                receives: progress.receives,
            },
            id: moved.map_or(
                MessageRef {
                    owner: self.queue,
                    number: fixed.number,
                },
                |it| it.id,
            ),
            sequence: moved.map_or(fixed.number, |it| it.sequence),
            number: fixed.number,
            size: fixed.size,
            group: (!group.is_empty()).then(|| group.clone()),
            enqueued: fixed.enqueued,
            expires: fixed.enqueued.saturating_add(queue.retention),
            first_received: (progress.first_received != 0).then_some(progress.first_received),
            hidden_until: progress.is_hidden().then_some(progress.hidden_until),
            subscription: fixed.subscription,
            format: fixed.format,
            dead_letter_source: moved.and_then(|it| it.dead_letter_source.clone()),
        }
    }

    /// The numbers and sizes of about `count` messages that receives of `turn` each are likely to take next, soonest first.
    pub fn upcoming(&self, turn: usize, count: usize) -> Vec<(u64, u32)> {
        let turn = if self.is_fifo { turn.max(1) } else { 1 };
        let depth = turn.max(count / self.groups.len().max(1));
        let mut upcoming = Vec::with_capacity(count);
        for group in self.groups.in_turn().take(count) {
            let first = self.pages.get(group.head);
            let listed = std::iter::successors(first, |slot| self.pages.get(slot.next));
            let slots = listed.take(depth).enumerate();
            upcoming.extend(slots.map(|(at, slot)| (at / turn, slot.number(), slot.size())));
            if upcoming.len() >= count {
                break;
            }
        }
        upcoming.sort_by_key(|(round, ..)| *round);
        upcoming.into_iter().map(|it| (it.1, it.2)).collect()
    }

    pub fn positions_from(&self, position: u64) -> impl Iterator<Item = u64> {
        self.pages.from(position).map(|(position, _)| position)
    }

    /// Whether no entry must leave the queue before this one. In an unordered backlog, none must.
    pub fn is_first(&self, position: u64) -> bool {
        !self.is_fifo || self.groups[self.pages.slot(position).group].head == position
    }

    /// `None` if there is no such entry.
    pub fn is_in_flight(&self, position: u64) -> Option<bool> {
        self.pages.get(position)?;
        let progress = self.progress.get(&position);
        Some(progress.is_some_and(Progress::is_in_flight))
    }

    pub fn stats(&self, counters: QueueCounters) -> QueueStats {
        let hidden = self.hidden.len() as u64;
        let first = self.pages.from(0).next().map(|(_, slot)| slot.enqueued());
        let first_backdated = self.backdated.first().map(|(enqueued, _)| *enqueued);
        let unready = self.groups.len() - self.groups.ready_len();
        QueueStats {
            depth: Depth {
                visible: self.count - hidden,
                in_flight: self.in_flight,
                delayed: hidden - self.in_flight,
                bytes: self.bytes,
            },
            groups: self.groups.len() as u64,
            blocked_groups: if self.is_fifo { unready as u64 } else { 0 },
            oldest_enqueued: first.into_iter().chain(first_backdated).min(),
            counters,
        }
    }

    pub fn group_bytes(&self, name: &str) -> u64 {
        self.groups.find(name).map_or(0, |at| self.groups[at].bytes)
    }

    pub fn group_status(&self, name: &str, queue: &Queue) -> Option<GroupStatus> {
        self.groups.find(name).map(|at| self.status_of(at, queue))
    }

    fn status_of(&self, at: GroupRef, queue: &Queue) -> GroupStatus {
        let group = &self.groups[at];
        let head = self.is_fifo.then(|| self.entry(group.head, queue));
        GroupStatus {
            name: group.name.clone(),
            depth: group.depth(),
            head,
        }
    }

    /// FIFO groups whose head is hidden, those that free first coming first.
    pub fn blocked_groups(&self, limit: usize, queue: &Queue) -> Vec<GroupStatus> {
        let limit = limit.min(self.stats(QueueCounters::default()).blocked_groups as usize);
        let blocks = |&(_, position): &(_, u64)| {
            Some(self.pages.slot(position).group).filter(|at| self.groups[*at].head == position)
        };
        self.hidden
            .iter()
            .filter_map(blocks)
            .take(limit)
            .map(|at| self.status_of(at, queue))
            .collect()
    }

    /// Looks at every group, since keeping them sorted would slow each send.
    pub fn group_names(&self, after: &str, limit: usize) -> Vec<Arc<str>> {
        let mut least = BinaryHeap::new();
        for (_, group) in self.groups.iter().filter(|(_, group)| &*group.name > after) {
            if least.len() < limit {
                least.push(&group.name);
            } else if let Some(mut greatest) = least.peek_mut().filter(|it| group.name < ***it) {
                *greatest = &group.name;
            }
        }
        least.into_sorted_vec().into_iter().cloned().collect()
    }

    /// The positions of up to `limit` of a group's entries below `end`, whether visible or hidden.
    pub fn members(&self, name: &str, end: u64, limit: usize) -> Vec<u64> {
        let Some(at) = self.groups.find(name) else {
            return Vec::new();
        };
        let group = &self.groups[at];
        let next = |position: &u64| self.pages.get(*position).map(|slot| slot.next);
        let listed = std::iter::successors(Some(group.head), next).take_while(|it| *it < end);
        let aside = self
            .aside
            .range((at, 0)..(at, end))
            .map(|(_, position)| *position);
        let unlisted = if self.is_fifo {
            0
        } else {
            group.in_flight + group.delayed
        };
        let hidden = self.hidden.iter().map(|(_, position)| *position);
        let hidden = hidden
            .filter(|it| self.pages.slot(*it).group == at)
            .take(unlisted as usize);
        listed
            .chain(aside)
            .chain(hidden.filter(|it| *it < end))
            .take(limit)
            .collect()
    }
}
