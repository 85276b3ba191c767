//! A backlog's non-empty groups, and the round-robin list of those that a receive can take from.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use fanwise_model::Depth;
use hashbrown::{DefaultHashBuilder, HashTable};

use super::pages::NO_POSITION;
use crate::memory::group_bytes;

pub type GroupRef = u32;

const NO_GROUP: GroupRef = GroupRef::MAX;

pub struct Group {
    /// Empty for the messages that have no group.
    pub name: Arc<str>,
    /// The first and last position of the group's linked list of entries.
    pub head: u64,
    pub tail: u64,
    pub bytes: u64,
    pub count: u32,
    pub in_flight: u32,
    pub delayed: u32,
    /// How many of its visible entries are not on that list, but in the backlog's `aside` set.
    pub aside: u32,
    previous_turn: GroupRef,
    next_turn: GroupRef,
    is_ready: bool,
}

impl Group {
    fn new(name: Arc<str>) -> Self {
        Self {
            name,
            head: NO_POSITION,
            tail: NO_POSITION,
            bytes: 0,
            count: 0,
            in_flight: 0,
            delayed: 0,
            aside: 0,
            previous_turn: NO_GROUP,
            next_turn: NO_GROUP,
            is_ready: false,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready
    }

    pub fn depth(&self) -> Depth {
        Depth {
            visible: (self.count - self.in_flight - self.delayed).into(),
            in_flight: self.in_flight.into(),
            delayed: self.delayed.into(),
            bytes: self.bytes,
        }
    }
}

pub struct Groups {
    groups: Vec<Group>,
    free: Vec<GroupRef>,
    by_name: HashTable<GroupRef>,
    hasher: DefaultHashBuilder,
    first_turn: GroupRef,
    last_turn: GroupRef,
    ready: usize,
    /// How often a group has joined the end of the list since [`Groups::take_newly_ready`].
    joined: usize,
    name_bytes: usize,
}

impl Default for Groups {
    fn default() -> Self {
        Self {
            groups: Vec::new(),
            free: Vec::new(),
            by_name: HashTable::new(),
            hasher: DefaultHashBuilder::default(),
            first_turn: NO_GROUP,
            last_turn: NO_GROUP,
            ready: 0,
            joined: 0,
            name_bytes: 0,
        }
    }
}

impl Groups {
    pub fn len(&self) -> usize {
        self.by_name.len()
    }

    pub fn memory(&self) -> u64 {
        group_bytes(self.len(), self.name_bytes)
    }

    pub fn ready_len(&self) -> usize {
        self.ready
    }

    pub fn iter(&self) -> impl Iterator<Item = (GroupRef, &Group)> {
        (0..).zip(&self.groups).filter(|(_, group)| group.count > 0)
    }

    pub fn find(&self, name: &str) -> Option<GroupRef> {
        self.by_name
            .find(self.hasher.hash_one(name), |at| &*self[*at].name == name)
            .copied()
    }

    /// Counts one more entry in the group, making the group if need be.
    pub fn join(&mut self, name: &str, own_name: impl FnOnce() -> Arc<str>, size: u32) -> GroupRef {
        let at = self.find(name).unwrap_or_else(|| self.add(own_name()));
        self[at].count += 1;
        self[at].bytes += u64::from(size);
        at
    }

    fn add(&mut self, name: Arc<str>) -> GroupRef {
        let hash = self.hasher.hash_one(&*name);
        self.name_bytes += name.len();
        let at = self.free.pop().unwrap_or(self.groups.len() as GroupRef);
        match self.groups.get_mut(at as usize) {
            Some(unused) => *unused = Group::new(name),
            None => self.groups.push(Group::new(name)),
        }
        let Self {
            by_name,
            groups,
            hasher,
            ..
        } = self;
        by_name.insert_unique(hash, at, |at| hasher.hash_one(&*groups[*at as usize].name));
        at
    }

    /// Counts one entry less. Returns whether the group still exists.
    pub fn leave(&mut self, at: GroupRef, size: u32) -> bool {
        self[at].count -= 1;
        self[at].bytes -= u64::from(size);
        if self[at].count > 0 {
            return true;
        }
        self.set_ready(at, false);
        let name = std::mem::take(&mut self[at].name);
        self.name_bytes -= name.len();
        if let Ok(found) = self
            .by_name
            .find_entry(self.hasher.hash_one(&*name), |it| *it == at)
        {
            found.remove();
        }
        self.free.push(at);
        if self.by_name.is_empty() && self.groups.len() > 1024 {
            *self = Self::default();
        }
        false
    }

    pub fn first_ready(&self) -> Option<GroupRef> {
        (self.first_turn != NO_GROUP).then_some(self.first_turn)
    }

    /// The ready groups in their turn, and then the others.
    pub fn in_turn(&self) -> impl Iterator<Item = &Group> {
        let after = |at: &GroupRef| Some(self[*at].next_turn).filter(|it| *it != NO_GROUP);
        let ready = std::iter::successors(self.first_ready(), after).map(|at| &self[at]);
        ready.chain(self.iter().map(|(_, it)| it).filter(|it| !it.is_ready))
    }

    /// Puts the group at the end of the round-robin list or takes it off, unless it is so already.
    pub fn set_ready(&mut self, at: GroupRef, is_ready: bool) {
        if std::mem::replace(&mut self[at].is_ready, is_ready) == is_ready {
            return;
        }
        if is_ready {
            self.ready += 1;
            self.joined += 1;
            self.link(self.last_turn, at);
            self.link(at, NO_GROUP);
        } else {
            self.ready -= 1;
            self.link(self[at].previous_turn, self[at].next_turn);
        }
    }

    /// Sends a ready group behind the others.
    pub fn end_turn(&mut self, at: GroupRef) {
        if self[at].is_ready {
            self.set_ready(at, false);
            self.set_ready(at, true);
        }
    }

    /// The end of the list, as far back as any group that has joined it since the last call can be.
    pub fn take_newly_ready(&mut self) -> impl Iterator<Item = &Group> {
        let count = std::mem::take(&mut self.joined).min(self.ready);
        let (groups, mut at) = (&*self, self.last_turn);
        (0..count).map(move |_| {
            let group = &groups[at];
            at = group.previous_turn;
            group
        })
    }

    fn link(&mut self, before: GroupRef, after: GroupRef) {
        match before {
            NO_GROUP => self.first_turn = after,
            _ => self[before].next_turn = after,
        }
        match after {
            NO_GROUP => self.last_turn = before,
            _ => self[after].previous_turn = before,
        }
    }
}

impl Index<GroupRef> for Groups {
    type Output = Group;

    fn index(&self, at: GroupRef) -> &Group {
        &self.groups[at as usize]
    }
}

impl IndexMut<GroupRef> for Groups {
    fn index_mut(&mut self, at: GroupRef) -> &mut Group {
        &mut self.groups[at as usize]
    }
}
