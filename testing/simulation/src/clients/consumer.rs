//! Receives, then deletes, extends, releases, abandons or forgets what it got, perhaps after its lease is over.

use std::collections::btree_map::Entry;

use fanwise_engine::{Delivery, Engine};
use fanwise_model::{Accept, Action, Id, Millis, Receipt, Receive, Settlement};

use crate::history::{Deletion, Key, Lease, Promise, Sent, Span, Violation, ensure};
use crate::resources::Role;
use crate::server::without_steps;
use crate::world::{Outcome, World};

/// A message in a consumer's hands.
pub struct Held {
    pub queue: Id,
    pub key: Key,
    pub receipt: Receipt,
}

pub async fn step(world: &World, role: Role) {
    let visibility = world.pick(&[0, 1, 4, 4]) * world.pace.consumer;
    let wait = world.pick(&[0, 3]) * world.pace.consumer;
    let held = receive(world, role, world.pick(&[1, 3, 10]), visibility, wait).await;
    let mut rest = &held[..];
    while !rest.is_empty() {
        let some;
        (some, rest) = rest.split_at(world.within(0..rest.len() as u64) as usize + 1);
        let scale = if world.one_in(8) {
            2 * world.pace.consumer
        } else {
            world.pace.network
        };
        world.pause(scale).await;
        let action = match world.within(0..12) {
            0 => return,
            1 => continue,
            2 | 3 => Action::Hide {
                duration: world.pick(&[0, 4]) * world.pace.consumer,
                total_max: None,
            },
            4 if role == Role::Loose => Action::Abandon {
                dead_letter: role.dead_letters().map(Role::key),
            },
            _ => Action::Delete,
        };
        settle(world, role, some, action).await;
    }
}

pub async fn receive(
    world: &World,
    role: Role,
    max: usize,
    visibility: Millis,
    wait: Millis,
) -> Vec<Held> {
    let number = world.stamp();
    let repeats =
        !world.is_calm() && world.specs[role as usize].ordering.is_fifo() && world.one_in(3);
    let receive = async |engine: &Engine| {
        let request = Receive {
            visibility: Some(visibility),
            wait,
            attempt_id: repeats.then(|| number.to_string()),
            ..Receive::new(role.id(engine)?, max)
        };
        Ok((request.queue, engine.receive(request).await?))
    };
    let mut held = Vec::new();
    for _ in 0..1 + u8::from(repeats) {
        let (span, Outcome::Done((queue, deliveries))) = world.call(&receive).await else {
            continue;
        };
        let taking = Taking {
            role,
            queue,
            number,
            span,
            visibility,
        };
        let recorded = deliveries
            .iter()
            .enumerate()
            .map(|(at, it)| taking.record(world, at, it));
        held = recorded
            .filter_map(|it| it.map_err(|violation| world.report(violation)).ok())
            .collect();
        world.count("deliveries", held.len() as u64);
    }
    held
}

/// One answered receive.
struct Taking {
    role: Role,
    queue: Id,
    number: u64,
    span: Span,
    visibility: Millis,
}

impl Taking {
    /// Makes the checks that need one delivery only.
    fn record(&self, world: &World, place: usize, delivery: &Delivery) -> Result<Held, Violation> {
        let (
            Self { role, queue, .. },
            Delivery {
                entry,
                message,
                published,
                ..
            },
        ) = (self, delivery);
        let history = &mut *world.history.borrow_mut();
        let key = Sent::key_of(message).filter(|key| *key < history.sent.len());
        let key = key
            .ok_or_else(|| Promise::NothingInvented.broken(format!("{role:?} gave {message:?}")))?;
        let sent = history.sent[key].message(key);
        ensure!(
            (&message.body, &message.attributes) == (&sent.body, &sent.attributes),
            NothingInvented,
            "{role:?} changed message {key}"
        );
        let spec = &world.specs[*role as usize];
        ensure!(
            !spec.ordering.is_fifo() || entry.group.as_deref() == sent.group.as_deref(),
            NothingInvented,
            "{role:?} gave message {key} in group {:?}",
            entry.group
        );

        let until = entry.hidden_until.map_or(0, without_steps);
        let at = until.saturating_sub(self.visibility);
        history.latest_time = history.latest_time.max(at);
        let receives = entry.receipt.receives;
        let is_moved = entry.sequence != entry.number;
        ensure!(
            is_moved || at >= without_steps(entry.enqueued) + spec.delay,
            Locks,
            "{role:?} gave message {key} during its delay"
        );
        if let Some(rule) = &spec.dead_letter {
            ensure!(
                receives <= rule.max_receives,
                DeadLetters,
                "{role:?} gave message {key} {receives} times"
            );
        }
        if entry.dead_letter_source.is_some() {
            let rule = world.specs[role.family() as usize].dead_letter.as_ref();
            ensure!(
                rule.is_some_and(|it| receives > it.max_receives),
                DeadLetters,
                "message {key} reached {role:?} after {} receives",
                receives - 1
            );
            *history.counts.entry("dead letters delivered").or_default() += 1;
        }

        match history
            .leases
            .entry(((*queue, entry.receipt.position), receives))
        {
            Entry::Occupied(mut earlier) => {
                ensure!(
                    earlier.get().receive.0 == self.number,
                    Locks,
                    "{role:?} gave two consumers the same receipt for message {key}"
                );
                earlier.get_mut().until = until;
            }
            Entry::Vacant(new) => {
                new.insert(Lease {
                    spec: *role as usize,
                    key,
                    number: published.as_ref().map_or(entry.number, |it| it.id.number),
                    sequence: entry.sequence,
                    receive: (self.number, place),
                    span: self.span,
                    at,
                    until,
                });
            }
        }
        Ok(Held {
            queue: *queue,
            key,
            receipt: entry.receipt,
        })
    }
}

pub async fn settle(world: &World, role: Role, held: &[Held], action: Action) {
    let Some(queue) = held.first().map(|it| it.queue) else {
        return;
    };
    let is_any_good = !world.specs[role as usize].ordering.is_fifo() && action == Action::Delete;
    let accept = if is_any_good {
        Accept::Any
    } else {
        world.pick(&[Accept::Latest, Accept::InFlight])
    };
    let settlement = |it: &Held| Settlement {
        receipt: it.receipt,
        accept,
        action: action.clone(),
    };
    let settlements: Vec<_> = held.iter().map(settlement).collect();
    let adjust = |held: &Held, change: &dyn Fn(&mut Lease)| {
        let name = ((queue, held.receipt.position), held.receipt.receives);
        world.history.borrow_mut().leases.get_mut(&name).map(change);
    };
    let settle = async |engine: &Engine| {
        if let Action::Hide { duration, .. } = action {
            // Without an answer, the lease has either its old end or this one.
            let end = without_steps(engine.now()) + duration;
            held.iter()
                .for_each(|it| adjust(it, &|lease| lease.until = lease.until.min(end)));
        }
        engine.settle(queue, &settlements).await
    };
    let (span, outcome) = world.call(settle).await;
    for (at, it) in held.iter().enumerate() {
        let settled = match &outcome {
            Outcome::Done(outcomes) if outcomes[at].is_ok() => outcomes[at].ok(),
            Outcome::Unknown => None,
            Outcome::Done(_) | Outcome::Refused => continue,
        };
        match (&action, settled) {
            (Action::Delete, _) => record_deletion(world, role, it, span, settled.is_some()),
            (Action::Hide { .. }, Some(settled)) => {
                adjust(it, &|lease| lease.until = without_steps(settled.visible_at))
            }
            _ => {}
        }
    }
}

pub fn record_deletion(world: &World, role: Role, held: &Held, span: Span, is_answered: bool) {
    let deletion = Deletion {
        spec: role as usize,
        key: held.key,
        span,
        is_answered,
    };
    world.history.borrow_mut().deletions.push(deletion);
}
