//! State for each key, forgotten once the key has been idle for a duration.

use crate::key::{Key, KeyRef};
use crate::time::BEGINNING;
use crate::value::{PREFETCHED, Value, prefetch};
use hashbrown::{HashMap, hash_map::RawEntryMut};
use indexmap::Equivalent;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::SerializeSeq};
use std::hash::BuildHasher;

/// The states lie in the hash table itself, so that finding one among many misses the processor's cache only once.
pub(crate) struct Partitions<V> {
    entries: HashMap<Key, Entry<V>>,
    /// How many entries have ever been made.
    made: u64,
    next_sweep: i64,
}

struct Entry<V> {
    /// Entries are saved in the order in which they were made, so that the saved bytes do not depend on hashes.
    number: u64,
    touched: i64,
    state: V,
}

impl<V> Default for Partitions<V> {
    fn default() -> Self {
        Partitions {
            entries: HashMap::new(),
            made: 0,
            next_sweep: BEGINNING,
        }
    }
}

impl<V> Partitions<V> {
    pub fn get(&self, key: &[Value]) -> Option<&V> {
        self.entries.get(&KeyRef(key)).map(|entry| &entry.state)
    }

    #[inline(always)]
    pub fn touch(&mut self, key: &[Value], now: i64, make: impl FnOnce() -> V) -> &mut V {
        let hash = self.entries.hasher().hash_one(KeyRef(key));
        let found = (self.entries.raw_entry_mut()).from_hash(hash, |it| KeyRef(key).equivalent(it));
        let entry = match found {
            RawEntryMut::Occupied(entry) => entry.into_mut(),
            RawEntryMut::Vacant(place) => {
                self.made += 1;
                let entry = Entry {
                    number: self.made,
                    touched: now,
                    state: make(),
                };
                place.insert_hashed_nocheck(hash, Key::new(key), entry).1
            }
        };
        entry.touched = now;
        &mut entry.state
    }

    /// Sweeps once in each duration, so an entry is looked at no more than twice for each touch.
    #[inline]
    pub fn expire(&mut self, now: i64, duration: i64) {
        if now >= self.next_sweep {
            self.sweep(now - duration);
            self.next_sweep = now + duration;
        }
    }

    /// Also shrinks the table after a burst of keys, since a sweep goes over all its room.
    fn sweep(&mut self, horizon: i64) {
        let before = self.entries.len();
        self.entries.retain(|_, entry| entry.touched > horizon);
        self.entries.shrink_to(2 * before);
    }
}

/// Saved as each key with its time and state, and then the time of the next sweep.
impl<V: Serialize> Serialize for Partitions<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (InOrder(&self.entries), self.next_sweep).serialize(serializer)
    }
}

struct InOrder<'a, V>(&'a HashMap<Key, Entry<V>>);

impl<V: Serialize> Serialize for InOrder<'_, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut entries = Vec::from_iter(self.0.iter().map(|(key, it)| (it.number, key, it)));
        entries.sort_unstable_by_key(|(number, ..)| *number);
        let mut list = serializer.serialize_seq(Some(entries.len()))?;
        for some in entries.chunks(PREFETCHED) {
            for (_, key, entry) in some {
                prefetch(*key);
                std::hint::black_box(entry.touched);
            }
            for (_, key, entry) in some {
                list.serialize_element(&(key, entry.touched, &entry.state))?;
            }
        }
        list.end()
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Partitions<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (saved, next_sweep) = <(Vec<(Key, (i64, V))>, i64)>::deserialize(deserializer)?;
        let made = saved.len() as u64;
        let entries = (saved.into_iter().zip(1..)).map(|((key, (touched, state)), number)| {
            (
                key,
                Entry {
                    number,
                    touched,
                    state,
                },
            )
        });
        Ok(Partitions {
            entries: entries.collect(),
            made,
            next_sweep,
        })
    }
}
