//! Which of the engine's queues a message call addresses.

use std::sync::Arc;

use fanwise_model::{Catalog, Id, Subscription};

use crate::layout::{DEAD_LETTER_SUFFIX, GroupQueues, Profile, find_group_of, find_queue};
use crate::{Oci, Result};

/// The messages, or the dead letters, of one consumer group.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    pub queue_id: &'a str,
    /// Without it, the primary group.
    pub group_id: Option<&'a str>,
    pub dead_letters: bool,
}

impl<'a> Target<'a> {
    /// Reads a queue id that may end in `-dlq`.
    pub fn new(queue_id: &'a str, group_id: Option<&'a str>) -> Self {
        let stem = queue_id.strip_suffix(DEAD_LETTER_SUFFIX);
        Self {
            queue_id: stem.unwrap_or(queue_id),
            group_id,
            dead_letters: stem.is_some(),
        }
    }
}

pub struct Resolved {
    /// The queue that the call is about.
    pub queue: Id,
    pub dead_letters: Id,
    pub group: Arc<Subscription>,
    /// A disabled group hands out no messages, except for its dead letters.
    pub is_readable: bool,
    pub profile: Profile,
}

impl Oci {
    pub(crate) fn resolve(&self, target: Target) -> Result<Resolved> {
        self.engine.lookup(|catalog| resolve(catalog, target))
    }
}

fn resolve(catalog: &Catalog, target: Target) -> Result<Resolved> {
    let topic = find_queue(catalog, target.queue_id)?;
    let profile = Profile::of(topic)?;
    if target.group_id.is_some() {
        profile.require_groups()?;
    }
    let group = find_group_of(catalog, topic, target.group_id)?;
    let queues = GroupQueues::of(catalog, group)?;
    let (messages, dead_letters) = (queues.messages.meta.id, queues.dead_letters.meta.id);
    Ok(Resolved {
        queue: if target.dead_letters {
            dead_letters
        } else {
            messages
        },
        dead_letters,
        group: group.clone(),
        is_readable: group.enabled || target.dead_letters,
        profile,
    })
}
