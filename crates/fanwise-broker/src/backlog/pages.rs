//! A queue's entries in memory, in pages of 64 positions. An entry's slot takes 32 bytes, and a page keeps at most
//! three for each of its entries, however sparse it is.

use std::collections::BTreeMap;

use fanwise_model::{Format, Id, MESSAGE_BYTES_MAX, Time};

use super::groups::GroupRef;
use crate::ops::Fixed;

pub const PAGE_POSITIONS: u64 = u64::BITS as u64;

/// The end of a group's list.
pub const NO_POSITION: u64 = u64::MAX;

const SIZE_BITS: u32 = 22;
const ENVELOPE_FLAG: u64 = 1 << 63;
const _: () = assert!(MESSAGE_BYTES_MAX < 1 << SIZE_BITS && size_of::<Slot>() == 32);

#[derive(Clone, Copy)]
pub struct Slot {
    number_and_format: u64,
    /// The 42 bits of time last until the year 2109.
    enqueued_and_size: u64,
    subscription: u32,
    pub group: GroupRef,
    /// The next position in the group's list.
    pub next: u64,
}

impl Slot {
    pub fn new(fixed: Fixed, group: GroupRef) -> Self {
        let flag = if fixed.format == Format::Envelope {
            ENVELOPE_FLAG
        } else {
            0
        };
        Self {
            number_and_format: fixed.number | flag,
            enqueued_and_size: fixed.enqueued << SIZE_BITS | u64::from(fixed.size),
            subscription: fixed.subscription.map_or(0, |id| id.0),
            group,
            next: NO_POSITION,
        }
    }

    pub fn number(&self) -> u64 {
        self.number_and_format & !ENVELOPE_FLAG
    }

    pub fn enqueued(&self) -> Time {
        self.enqueued_and_size >> SIZE_BITS
    }

    pub fn size(&self) -> u32 {
        self.enqueued_and_size as u32 & ((1 << SIZE_BITS) - 1)
    }

    pub fn fixed(&self) -> Fixed {
        let is_envelope = self.number_and_format & ENVELOPE_FLAG != 0;
        Fixed {
            number: self.number(),
            enqueued: self.enqueued(),
            size: self.size(),
            subscription: (self.subscription != 0).then_some(Id(self.subscription)),
            format: if is_envelope {
                Format::Envelope
            } else {
                Format::Raw
            },
        }
    }
}

#[derive(Default)]
pub struct Page {
    /// A bit for each position that has an entry.
    present: u64,
    /// A bit for each position that has a slot. A removed entry leaves its slot behind, which spares moving the others.
    allotted: u64,
    slots: Vec<Slot>,
    /// Whether it has changed since it was last stored.
    pub is_dirty: bool,
    pub is_stored: bool,
}

impl Page {
    /// An empty page to read a stored one into, with room for all of it.
    pub fn stored() -> Self {
        Self {
            slots: Vec::with_capacity(PAGE_POSITIONS as usize),
            is_stored: true,
            ..Self::default()
        }
    }

    fn bit(position: u64) -> u64 {
        1 << (position % PAGE_POSITIONS)
    }

    fn rank(&self, position: u64) -> usize {
        (self.allotted & (Self::bit(position) - 1)).count_ones() as usize
    }

    fn find(&self, position: u64) -> Option<usize> {
        (self.present & Self::bit(position) != 0).then(|| self.rank(position))
    }

    pub fn is_empty(&self) -> bool {
        self.present == 0
    }

    pub fn contains(&self, position: u64) -> bool {
        self.find(position).is_some()
    }

    pub fn insert(&mut self, position: u64, slot: Slot) {
        let bit = Self::bit(position);
        if self.allotted < bit {
            self.slots.push(slot);
        } else {
            self.shrink();
            self.slots.insert(self.rank(position), slot);
        }
        self.present |= bit;
        self.allotted |= bit;
    }

    /// Frees the slots that hold no entry.
    pub fn shrink(&mut self) {
        if self.allotted != self.present {
            let mut places = bits(self.allotted);
            let is_present = |place: u64| self.present >> place & 1 == 1;
            self.slots.retain(|_| places.next().is_some_and(is_present));
            self.allotted = self.present;
        }
        self.slots.shrink_to_fit();
    }

    pub fn remove(&mut self, position: u64) -> Option<Slot> {
        let slot = self.slots[self.find(position)?];
        self.present &= !Self::bit(position);
        if !self.is_empty() && 3 * (self.present.count_ones() as usize) < self.slots.capacity() {
            self.shrink();
        }
        Some(slot)
    }

    /// Each entry's slot with its position, given the page's own number.
    pub fn iter(&self, number: u64) -> impl Iterator<Item = (u64, &Slot)> {
        let positions = bits(self.allotted).map(move |place| number * PAGE_POSITIONS + place);
        (positions.zip(&self.slots))
            .filter(|(position, _)| self.present & Self::bit(*position) != 0)
    }

    pub fn iter_mut_newest_first(&mut self, number: u64) -> impl Iterator<Item = (u64, &mut Slot)> {
        self.shrink();
        let mut bits = self.present;
        self.slots.iter_mut().rev().map(move |slot| {
            let highest = bits.ilog2();
            bits ^= 1 << highest;
            (number * PAGE_POSITIONS + u64::from(highest), slot)
        })
    }
}

/// The places of the bits that are set, lowest first.
fn bits(word: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|rest| *rest != 0)
        .map(|rest| rest.trailing_zeros().into())
}

#[derive(Default)]
pub struct Pages(pub BTreeMap<u64, Page>);

impl Pages {
    /// The page for a position, made if need be. It is nearly always the last, which takes no search.
    pub fn make(&mut self, position: u64) -> &mut Page {
        let number = position / PAGE_POSITIONS;
        if self
            .0
            .last_key_value()
            .is_some_and(|(last, _)| *last == number)
        {
            return self.0.last_entry().expect("it was just seen").into_mut();
        }
        self.0.entry(number).or_default()
    }

    pub fn get(&self, position: u64) -> Option<&Slot> {
        let page = self.0.get(&(position / PAGE_POSITIONS))?;
        page.find(position).map(|rank| &page.slots[rank])
    }

    /// Panics if there is no such entry, so the position must come from one of the backlog's indexes.
    pub fn slot(&self, position: u64) -> &Slot {
        self.get(position).expect("indexes name only live entries")
    }

    pub fn slot_mut(&mut self, position: u64) -> &mut Slot {
        let page = self.0.get_mut(&(position / PAGE_POSITIONS));
        let slot = page.and_then(|page| page.find(position).map(|rank| &mut page.slots[rank]));
        slot.expect("indexes name only live entries")
    }

    /// The entries from `position` on.
    pub fn from(&self, position: u64) -> impl Iterator<Item = (u64, &Slot)> {
        self.0
            .range(position / PAGE_POSITIONS..)
            .flat_map(|(number, page)| page.iter(*number))
            .skip_while(move |(at, _)| *at < position)
    }
}
