//! Moves messages from one queue to another and counts them in a mark, all in one transaction.

use fanwise_engine::{Engine, Transaction};
use fanwise_model::{Error, Message};

use super::consumer::{Held, receive, record_deletion};
use crate::resources::Role;
use crate::world::{Outcome, World};

pub const MARK: &str = "relayed";

/// The handle on the shard that has the mark.
pub fn beside_input(engine: &Engine) -> Result<Engine, Error> {
    let input = engine.queue(&Role::RelayIn.key());
    Ok(engine.on_shard(engine.home_of(&input.ok_or(Error::NoSuchQueue)?.meta)))
}

pub async fn step(world: &World) {
    let visibility = world.pick(&[1, 4]) * world.pace.consumer;
    let held = receive(
        world,
        Role::RelayIn,
        world.pick(&[1, 10]),
        visibility,
        world.pace.consumer,
    )
    .await;
    if world.one_in(8) {
        world.pause(2 * world.pace.consumer).await;
    }
    relay(world, &held).await;
}

pub async fn relay(world: &World, held: &[Held]) {
    if held.is_empty() {
        return;
    }
    // With no deduplication id, only the transaction keeps a message from arriving twice.
    let copy = |it: &Held| Message {
        dedup_id: None,
        ..world.history.borrow().sent[it.key].message(it.key)
    };
    let transact = async |engine: &Engine| {
        let engine = &beside_input(engine)?;
        let count = engine.mark(MARK).await?;
        let transaction = Transaction {
            expect: vec![(MARK.into(), count)],
            marks: vec![(MARK.into(), Some(count.unwrap_or(0) + held.len() as u64))],
            consume: held.iter().map(|it| (it.queue, it.receipt)).collect(),
            send: vec![(Role::RelayOut.id(engine)?, held.iter().map(copy).collect())],
            ..Transaction::default()
        };
        engine.transact(transaction).await
    };
    let (span, outcome) = world.call(transact).await;
    let is_answered = match outcome {
        Outcome::Done(()) => true,
        Outcome::Unknown => false,
        Outcome::Refused => return world.count("transactions refused", 1),
    };
    world.count("transactions", is_answered.into());
    held.iter()
        .for_each(|it| record_deletion(world, Role::RelayIn, it, span, is_answered));
}
