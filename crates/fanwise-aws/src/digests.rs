//! The MD5 digests of bodies sent or delivered lately, so that a body is hashed once, however many queues get it.

use std::sync::OnceLock;

use fanwise_model::Time;
use parking_lot::Mutex;

use crate::Md5Hex;

/// Message numbers come in short runs that start at multiples of a power of two. A prime spreads them over the slots.
const SLOTS: u64 = 20_011;

/// A stored message's number and the time at which it was published or sent.
pub type BodyKey = (u64, Time);

type Slot = Mutex<Option<(BodyKey, Md5Hex)>>;

#[derive(Default)]
pub struct Digests(OnceLock<Box<[Slot]>>);

impl Digests {
    fn slot(&self, key: BodyKey) -> &Slot {
        let slots = (self.0).get_or_init(|| (0..SLOTS).map(|_| Slot::default()).collect());
        &slots[(key.0 % SLOTS) as usize]
    }

    /// `digest` must be that of the body stored under `key`.
    pub fn remember(&self, key: BodyKey, digest: Md5Hex) {
        *self.slot(key).lock() = Some((key, digest));
    }

    /// `body` must be the one stored under `key`, unchanged.
    pub fn of(&self, key: BodyKey, body: &str) -> Md5Hex {
        // The lock is held while hashing, since the other queues' consumers often ask at the same moment.
        match &mut *self.slot(key).lock() {
            Some((known, digest)) if *known == key => *digest,
            slot => slot.insert((key, Md5Hex::of_body(body))).1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bodies_that_share_a_slot_keep_their_own_digests() {
        let digests = Digests::default();
        let bodies = [((1, 5), "a"), ((1 + SLOTS, 5), "b"), ((1, 6), "c")];
        for (key, body) in bodies.repeat(2).into_iter().flat_map(|it| [it, it]) {
            assert_eq!(digests.of(key, body), Md5Hex::of_body(body));
        }
    }
}
