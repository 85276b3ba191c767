//! The sets of topics and backlogs that hold deduplication ids. Each distinct set is kept once, with a count of its uses.

use std::collections::VecDeque;
use std::sync::Arc;

use fanwise_model::Id;
use hashbrown::{HashMap, HashSet};

use crate::memory::{DEDUP_ID_BYTES, Holdings};

#[derive(Default)]
pub struct HolderSets {
    sets: Vec<(Arc<[Id]>, u64)>,
    places: HashMap<Arc<[Id]>, u32>,
    free: Vec<u32>,
    /// What the sets and their ids take, by each set's first holder.
    pub memory: Holdings,
    /// The holders that no longer exist, while an id may still name them.
    gone: HashSet<Id>,
    /// Each of those, with the place in the ring from which no id names it.
    gone_until: VecDeque<(u64, Id)>,
}

fn memory_of(holders: &[Id]) -> u64 {
    (80 + size_of_val(holders)) as u64
}

impl HolderSets {
    pub fn get(&self, place: u32) -> &[Id] {
        &self.sets[place as usize].0
    }

    pub fn has(&self, holder: Id) -> bool {
        self.sets.iter().any(|(set, _)| set.contains(&holder))
    }

    /// Counts `ids` more ids with these holders. There must be at least one of each.
    pub fn retain(&mut self, holders: &[Id], ids: u64) -> u32 {
        self.memory.add(holders[0], DEDUP_ID_BYTES * ids);
        if let Some(&place) = self.places.get(holders) {
            self.sets[place as usize].1 += ids;
            return place;
        }
        self.memory.add(holders[0], memory_of(holders));
        let place = self.free.pop().unwrap_or_else(|| {
            self.sets.push(Default::default());
            self.sets.len() as u32 - 1
        });
        let holders: Arc<[Id]> = holders.into();
        self.sets[place as usize] = (holders.clone(), ids);
        self.places.insert(holders, place);
        place
    }

    pub fn release(&mut self, place: u32) {
        let (holders, uses) = &mut self.sets[place as usize];
        self.memory.remove(holders[0], DEDUP_ID_BYTES);
        *uses -= 1;
        if *uses == 0 {
            self.memory.remove(holders[0], memory_of(holders));
            self.places.remove(&std::mem::take(holders));
            self.free.push(place);
        }
    }

    /// Notes that a holder is gone, when the ring ends at `end`. Says whether some id may now have none.
    pub fn forget(&mut self, holder: Id, end: u64) -> bool {
        self.gone.insert(holder);
        self.gone_until.push_back((end, holder));
        self.memory.holders().any(|it| self.gone.contains(&it))
    }

    pub fn is_gone(&self, place: u32) -> bool {
        self.get(place).iter().all(|it| self.gone.contains(it))
    }

    /// Notes that the ring now starts here.
    pub fn advance(&mut self, start: u64) {
        while let Some((_, holder)) = self.gone_until.pop_front_if(|(end, _)| *end <= start) {
            self.gone.remove(&holder);
        }
    }
}
