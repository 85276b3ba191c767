//! New ids, in the shape of Oracle Cloud's.

use fanwise_model::{Catalog, Time};
use xxhash_rust::xxh3::xxh3_128_with_seed;

pub fn new(kind: &str) -> String {
    format!("ocid1.{kind}.oc1..{}", random(40))
}

/// The id that `name` has in every store, so that programs can hold it in their settings. The formula must never change.
///
/// A resource that was renamed keeps its id, so a new one with its former name gets a random id.
pub fn stable(catalog: &Catalog, kind: &str, name: &str) -> String {
    let [first, second] = [0, 1].map(|seed| xxh3_128_with_seed(name.as_bytes(), seed));
    let id = format!("ocid1.{kind}.oc1..{first:032x}{:08x}", second as u32);
    match catalog.queues.get(&id) {
        None => id,
        Some(_) => new(kind),
    }
}

/// An id that sorts before those made earlier.
pub fn newest_first(kind: &str, now: Time) -> String {
    format!("ocid1.{kind}.oc1..{:016x}{}", !now, random(24))
}

/// Ids name things and grant nothing, so they need not be unguessable.
pub fn random(length: usize) -> String {
    (0..length).map(|_| fastrand::digit(36)).collect()
}
