//! The receive attempt ids of the last five minutes, with the messages that each got, so that a retry gets the same ones.

use std::collections::BTreeSet;

use fanwise_model::{DEDUP_WINDOW, Id, Receipt, Time};
use hashbrown::HashMap;

use crate::SLICE;
use crate::layout::{Key, tag};
use crate::memory::Holdings;
use crate::output::Commit;

/// A backlog and an attempt id.
type Name = (Id, String);

/// When it expires, and the position and receive count of each message.
type Attempt = (Time, Vec<(u64, u32)>);

#[derive(Default)]
pub struct Attempts {
    by_name: HashMap<Name, Attempt>,
    by_expiry: BTreeSet<(Time, Name)>,
    /// By backlog.
    pub memory: Holdings,
}

fn key((backlog, attempt_id): &Name) -> Key {
    Key::new(tag::ATTEMPT).id(*backlog).text(attempt_id)
}

fn memory_of((_, receipts): &Attempt) -> u64 {
    (400 + size_of_val(&receipts[..])) as u64
}

impl Attempts {
    pub fn find(&self, now: Time, name: &Name) -> Option<Vec<Receipt>> {
        let (_, receipts) = self
            .by_name
            .get(name)
            .filter(|(expires, _)| *expires > now)?;
        Some(
            receipts
                .iter()
                .map(|&(position, receives)| Receipt { position, receives })
                .collect(),
        )
    }

    pub fn remember(
        &mut self,
        now: Time,
        name: Name,
        receipts: impl Iterator<Item = Receipt>,
        commit: &mut Commit,
    ) {
        let attempt = (
            now + DEDUP_WINDOW,
            receipts.map(|it| (it.position, it.receives)).collect(),
        );
        commit.put_packed(key(&name), &attempt);
        self.insert(name, attempt);
    }

    pub fn insert(&mut self, name: Name, attempt: Attempt) {
        if let Some(former) = self.by_name.remove(&name) {
            self.memory.remove(name.0, memory_of(&former));
            self.by_expiry.remove(&(former.0, name.clone()));
        }
        self.memory.add(name.0, memory_of(&attempt));
        self.by_expiry.insert((attempt.0, name.clone()));
        self.by_name.insert(name, attempt);
    }

    pub fn sweep(&mut self, now: Time, commit: &mut Commit) {
        let expired = self
            .by_expiry
            .extract_if(..(now + 1, (Id(0), String::new())), |_| true);
        for (_, name) in expired.take(SLICE) {
            commit.delete(key(&name));
            if let Some(attempt) = self.by_name.remove(&name) {
                self.memory.remove(name.0, memory_of(&attempt));
            }
        }
    }

    pub fn due(&self) -> Option<Time> {
        self.by_expiry
            .first()
            .map(|(expires, _)| expires.next_multiple_of(1000))
    }
}
