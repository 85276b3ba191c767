//! A backlog: the entries of one queue since its last purge. An entry is one message's place in the queue, and its
//! position is its number there. No operation here scans them.
//!
//! Each group has a list in order of arrival. In a FIFO backlog every entry stays on that list, and
//! the group is ready while its head is visible. In an unordered one an entry leaves the list when
//! it is first hidden, and waits in `aside` whenever it is visible again.

mod groups;
mod invariants;
mod leases;
mod pages;
mod stored;
mod timers;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;

use fanwise_model::{DeadLetter, Entry, Id, Queue, QueueCounters, Time};
use hashbrown::HashMap;

use self::groups::{GroupRef, Groups};
use self::pages::{NO_POSITION, PAGE_POSITIONS, Page, Pages, Slot};
use crate::journal::{DirtyPage, Journal};
use crate::layout::{Key, tag};
use crate::memory::ENTRY_BYTES;
use crate::ops::{Fixed, Moved, Op, Progress};
use crate::output::Output;

/// What an operation on a backlog needs besides the backlog.
pub struct Context<'a> {
    pub now: Time,
    pub queue: &'a Queue,
    /// The queue's rule, while its dead-letter queue exists.
    pub dead_letter: Option<&'a DeadLetter>,
    pub counters: &'a mut QueueCounters,
    pub out: &'a mut Output,
    /// Entries taken out for the dead-letter queue. Their messages stay stored until the caller releases them.
    pub dead: Vec<Entry>,
}

pub struct Arrival<'a> {
    pub fixed: Fixed,
    pub group: &'a Arc<str>,
    pub progress: Option<Progress>,
    pub moved: Option<Moved>,
}

pub struct Backlog {
    pub id: Id,
    queue: Id,
    is_fifo: bool,
    pages: Pages,
    groups: Groups,
    progress: HashMap<u64, Progress>,
    moved: HashMap<u64, Moved>,
    /// When each hidden entry becomes visible.
    hidden: BTreeSet<(Time, u64)>,
    aside: BTreeSet<(GroupRef, u64)>,
    /// Dead letters that kept their enqueue time, and so do not expire in order of position.
    backdated: BTreeSet<(Time, u64)>,
    /// Entries below this position are past their retention, and go when their lease ends.
    expiry_cursor: u64,
    /// Entries from this position on may still have a FIFO queue's former delay.
    delay_cursor: Option<u64>,
    pub next_position: u64,
    count: u64,
    bytes: u64,
    in_flight: u64,
    /// No lease, delay or retention ends before this.
    pub due: Time,
    /// Set when a receive that found nothing might now find something.
    pub wakes_polls: bool,
}

impl Backlog {
    pub fn new(id: Id, queue: Id, is_fifo: bool) -> Self {
        Self {
            id,
            queue,
            is_fifo,
            pages: Pages::default(),
            groups: Groups::default(),
            progress: HashMap::new(),
            moved: HashMap::new(),
            hidden: BTreeSet::new(),
            aside: BTreeSet::new(),
            backdated: BTreeSet::new(),
            expiry_cursor: 0,
            delay_cursor: None,
            next_position: 0,
            count: 0,
            bytes: 0,
            in_flight: 0,
            due: Time::MAX,
            wakes_polls: false,
        }
    }

    pub fn len(&self) -> u64 {
        self.count
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The most memory that its entries can come to take. Receiving or moving one adds nothing to that.
    pub fn memory(&self) -> u64 {
        ENTRY_BYTES * self.count + self.groups.memory()
    }

    pub fn append(&mut self, arrival: Arrival, queue: &Queue, out: &mut Output) {
        let Arrival {
            fixed,
            group: name,
            progress,
            moved,
        } = arrival;
        let position = self.next_position;
        self.next_position += 1;
        let group = self.groups.join(name, || name.clone(), fixed.size);
        self.insert_slot(position, Slot::new(fixed, group), &mut out.journal);
        out.journal
            .ops
            .push(self.id, position, &Op::Append(fixed, name));
        out.blocks.retain(fixed.number);
        self.due = self.due.min(fixed.enqueued.saturating_add(queue.retention));

        if let Some(moved) = moved {
            out.journal
                .ops
                .push(self.id, position, &Op::Moved(moved.clone()));
            self.moved.insert(position, moved);
        }
        if let Some(progress) = progress {
            out.journal
                .ops
                .push(self.id, position, &Op::Progress(progress));
            self.progress.insert(position, progress);
        }
        if self.file(position, group, fixed.enqueued, progress) {
            match std::mem::replace(&mut self.groups[group].tail, position) {
                NO_POSITION => self.groups[group].head = position,
                tail => self.pages.slot_mut(tail).next = position,
            }
        }
        self.refresh(group);
    }

    /// Enters a new or restored entry in the indexes. Returns whether it belongs on its group's list.
    fn file(
        &mut self,
        position: u64,
        group: GroupRef,
        enqueued: Time,
        progress: Option<Progress>,
    ) -> bool {
        let is_backdated = self.is_backdated(position);
        if is_backdated {
            self.backdated.insert((enqueued, position));
        }
        let is_listed = self.is_fifo || (progress.is_none() && !is_backdated);
        match progress.filter(Progress::is_hidden) {
            Some(progress) => self.hide(position, group, progress),
            None if is_listed => {}
            None => self.set_aside(position, group),
        }
        is_listed
    }

    fn is_backdated(&self, position: u64) -> bool {
        !self.is_fifo
            && self
                .moved
                .get(&position)
                .is_some_and(|it| it.dead_letter_source.is_some())
    }

    /// Takes an entry out, and releases its stored message.
    pub fn remove(&mut self, position: u64, out: &mut Output) -> u64 {
        let number = self.detach(position, out);
        out.release(number);
        number
    }

    /// Takes an entry out. The caller must release the message number that this returns.
    pub fn detach(&mut self, position: u64, out: &mut Output) -> u64 {
        let slot = *self.pages.slot(position);
        let hidden = self.progress.remove(&position).filter(Progress::is_hidden);
        if let Some(progress) = hidden {
            self.unhide(position, slot.group, progress);
        }
        if self.is_fifo {
            self.unlink(position, &slot);
        } else if hidden.is_none() {
            self.withdraw(position, &slot);
        }
        if self.moved.remove(&position).is_some() {
            self.backdated.remove(&(slot.enqueued(), position));
        }
        out.journal.ops.push(self.id, position, &Op::Remove);
        if self.remove_slot(position, out) {
            self.refresh(slot.group);
        }
        shrink_if_sparse(&mut self.progress);
        shrink_if_sparse(&mut self.moved);
        slot.number()
    }

    fn insert_slot(&mut self, position: u64, slot: Slot, journal: &mut Journal) {
        let name = self.page_name(position);
        let page = self.pages.make(position);
        page.insert(position, slot);
        mark_dirty(page, name, journal);
        self.count += 1;
        self.bytes += u64::from(slot.size());
    }

    /// Returns whether the entry's group still exists.
    fn remove_slot(&mut self, position: u64, out: &mut Output) -> bool {
        let name = self.page_name(position);
        let Some(page) = self.pages.0.get_mut(&name.page) else {
            return false;
        };
        let Some(slot) = page.remove(position) else {
            return false;
        };
        if page.is_empty() {
            if page.is_stored {
                out.commit.delete(page_key(self.id, name.page));
            }
            self.pages.0.remove(&name.page);
        } else {
            mark_dirty(page, name, &mut out.journal);
        }
        self.count -= 1;
        self.bytes -= u64::from(slot.size());
        self.groups.leave(slot.group, slot.size())
    }

    fn page_name(&self, position: u64) -> DirtyPage {
        DirtyPage {
            queue: self.queue,
            backlog: self.id,
            page: position / PAGE_POSITIONS,
        }
    }

    fn touch(&mut self, position: u64, journal: &mut Journal) {
        let name = self.page_name(position);
        if let Some(page) = self.pages.0.get_mut(&name.page) {
            mark_dirty(page, name, journal);
        }
    }

    /// Takes an entry off its group's list.
    fn unlink(&mut self, position: u64, slot: &Slot) {
        let before = self.listed_before(position, slot.group);
        let group = &mut self.groups[slot.group];
        match before {
            NO_POSITION => group.head = slot.next,
            _ => self.pages.slot_mut(before).next = slot.next,
        }
        if group.tail == position {
            group.tail = before;
        }
    }

    /// The entry before this one on its group's list.
    ///
    /// Receives, expiry and moves all work from the oldest on, so it is nearly always near the head. An operator may
    /// delete any entry, and for one deep in a long list the way back through the pages is shorter.
    fn listed_before(&self, position: u64, group: GroupRef) -> u64 {
        const NEAR_HEAD: usize = 64;
        let (mut before, mut at) = (NO_POSITION, self.groups[group].head);
        for _ in 0..NEAR_HEAD {
            if at == position {
                return before;
            }
            (before, at) = (at, self.pages.slot(at).next);
        }
        // An entry that has left its list keeps a stale link.
        let is_listed =
            |at: u64| self.is_fifo || !(self.is_hidden(at) || self.aside.contains(&(group, at)));
        let pages = self.pages.0.range(..=position / PAGE_POSITIONS).rev();
        let mut earlier = pages.flat_map(|(number, page)| page.iter(*number));
        let found =
            earlier.find(|(at, it)| it.next == position && it.group == group && is_listed(*at));
        found.expect("an entry behind the head is linked to").0
    }

    /// Takes a visible entry of an unordered backlog from wherever it waits.
    fn withdraw(&mut self, position: u64, slot: &Slot) {
        let group = &mut self.groups[slot.group];
        if group.aside > 0 && self.aside.remove(&(slot.group, position)) {
            group.aside -= 1;
        } else {
            self.unlink(position, slot);
        }
    }

    fn set_aside(&mut self, position: u64, group: GroupRef) {
        self.aside.insert((group, position));
        self.groups[group].aside += 1;
    }

    fn hide(&mut self, position: u64, group: GroupRef, progress: Progress) {
        self.hidden.insert((progress.hidden_until, position));
        self.due = self.due.min(progress.hidden_until);
        if progress.is_in_flight() {
            self.in_flight += 1;
            self.groups[group].in_flight += 1;
        } else {
            self.groups[group].delayed += 1;
        }
    }

    fn unhide(&mut self, position: u64, group: GroupRef, progress: Progress) {
        self.hidden.remove(&(progress.hidden_until, position));
        if progress.is_in_flight() {
            self.in_flight -= 1;
            self.groups[group].in_flight -= 1;
        } else {
            self.groups[group].delayed -= 1;
        }
    }

    pub fn is_hidden(&self, position: u64) -> bool {
        self.progress
            .get(&position)
            .is_some_and(Progress::is_hidden)
    }

    /// The entry that a receive would take first from this group. A FIFO group has none while its head is hidden.
    fn first_available(&self, at: GroupRef) -> Option<u64> {
        let group = &self.groups[at];
        let mut first = group.head;
        if self.is_fifo && group.in_flight + group.delayed > 0 && self.is_hidden(first) {
            return None;
        }
        if group.aside > 0 {
            first = self
                .aside
                .range((at, 0)..)
                .next()
                .map_or(first, |(_, it)| first.min(*it));
        }
        (first != NO_POSITION).then_some(first)
    }

    /// Brings the group's place on the round-robin list up to date.
    fn refresh(&mut self, group: GroupRef) {
        let is_ready = self.first_available(group).is_some();
        self.wakes_polls |= is_ready && !self.groups[group].is_ready();
        self.groups.set_ready(group, is_ready);
    }
}

/// Otherwise each queue that a backlog has passed through would keep tables of that backlog's size.
fn shrink_if_sparse<T>(map: &mut HashMap<u64, T>) {
    if map.capacity() > 512 && map.len() < map.capacity() / 4 {
        map.shrink_to(256.max(2 * map.len()));
    }
}

fn mark_dirty(page: &mut Page, name: DirtyPage, journal: &mut Journal) {
    if !std::mem::replace(&mut page.is_dirty, true) {
        journal.note_dirty(name);
    }
}

fn page_key(backlog: Id, page: u64) -> Key {
    Key::new(tag::PAGE).id(backlog).number(page)
}
