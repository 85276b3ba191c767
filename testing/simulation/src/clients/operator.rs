//! Changes things under load: purges, subscriptions, replays, move tasks and the job.

use fanwise_engine::{Edit, Engine};
use fanwise_model::{Change, Error, MoveRequest, Replay, ReplayStatus, Subscription};

use super::producer::produce;
use crate::history::Purge;
use crate::job;
use crate::resources::{self, Role};
use crate::world::{Outcome, World};

pub async fn step(world: &World) {
    match world.within(0..11) {
        0 | 1 => purge(world).await,
        2..5 => toggle(world).await,
        5 => replay(world).await,
        6 => job::interrupt(world).await,
        _ => redrive(world).await,
    }
}

async fn purge(world: &World) {
    let group = world.one_in(3).then(|| world.within(0..world.pace.groups));
    let replaces = world.one_in(2);
    if let Some(group) = group.filter(|_| world.site.is_cluster()) {
        // If this were answered before its transfer to another shard, the purge could overtake it.
        produce(world, false, group, 1).await;
    }
    let purge = async |engine: &Engine| {
        if let Some(group) = group {
            let queue = Role::Purged.id(engine)?;
            return engine.purge_groups(queue, &[group.to_string()]).await;
        }
        let edit = |edit: &mut Edit| {
            let queue = edit.catalog().queues.get(&Role::Purged.key());
            let queue = queue.ok_or(Error::NoSuchQueue)?.meta.id;
            if replaces {
                let fresh = world.specs[Role::Purged as usize].queue(edit);
                edit.push(Change::DeleteQueue(queue));
                edit.push(Change::PutQueue(fresh));
            } else {
                edit.push(Change::PurgeQueue(queue));
            }
            Ok(())
        };
        engine.edit(edit).await
    };
    let (mut span, outcome) = world.call(purge).await;
    let is_answered = match outcome {
        Outcome::Done(()) => true,
        Outcome::Unknown => false,
        Outcome::Refused => return,
    };
    if !is_answered && world.site.is_cluster() {
        // It may still be spreading among the nodes. Any later edit waits for that.
        let wait = async |engine: &Engine| engine.edit(|_| Ok(())).await;
        span.ended = world.insist(wait).await.0.ended;
    }
    world.count("purges", is_answered.into());
    world.history.borrow_mut().purges.push(Purge {
        group,
        span,
        is_answered,
    });
}

async fn toggle(world: &World) {
    let subscribes = world.history.borrow().toggles.len() % 2 == 1;
    let toggle = async |engine: &Engine| {
        let topic = resources::topic(engine)?;
        let edit = |edit: &mut Edit| {
            match edit.catalog().subscriptions.get(&Role::Toggled.key()) {
                Some(present) if !subscribes => {
                    edit.push(Change::DeleteSubscription(present.meta.id))
                }
                None if subscribes => {
                    let subscription = resources::subscription(edit, topic, Role::Toggled);
                    edit.push(Change::PutSubscription(subscription));
                }
                _ => {}
            }
            Ok(())
        };
        engine.edit(edit).await
    };
    let (span, ()) = world.insist(toggle).await;
    world.count("subscription changes", 1);
    world.history.borrow_mut().toggles.push(span);
}

/// Starts the one replay, unless it has been started.
pub async fn replay(world: &World) {
    let subscribe = async |engine: &Engine| {
        let topic = resources::topic(engine)?;
        engine.join_topic(&Role::Replayed.key(), topic).await?;
        let edit = |edit: &mut Edit| {
            let is_new = edit
                .catalog()
                .subscriptions
                .get(&Role::Replayed.key())
                .is_none();
            if is_new {
                let replay = Some(Replay {
                    from: 0,
                    until: None,
                    status: ReplayStatus::Pending,
                });
                let subscription = resources::subscription(edit, topic, Role::Replayed);
                edit.push(Change::PutSubscription(Subscription {
                    replay,
                    ..subscription
                }));
            }
            Ok::<_, Error>(is_new)
        };
        engine.edit(edit).await
    };
    let (_, is_new) = world.insist(subscribe).await;
    world.count("replays under load", (is_new && !world.is_calm()).into());
    if is_new && !world.is_calm() && world.site.is_cluster() {
        // Going live takes some milliseconds, which the producers' usual pace would seldom hit.
        for _ in 0..10 {
            produce(world, false, world.within(0..world.pace.groups), 1).await;
        }
    }
}

async fn redrive(world: &World) {
    let role = world.pick(&[Role::FragileDead, Role::LooseDead]);
    // A message that was abandoned does not know where it came from.
    let destination = (role == Role::LooseDead).then(|| role.family().key());
    let (rate, cancels) = (world.pick(&[None, Some(5), Some(100)]), world.one_in(4));
    let redrive = async |engine: &Engine| {
        let source = role.id(engine)?;
        let task = engine
            .start_move(MoveRequest {
                source,
                destination,
                rate,
            })
            .await?;
        world.count("move tasks", (task.total > 0).into());
        if cancels {
            world.pause(world.pace.producer).await;
            engine.cancel_move(task.id).await?;
        }
        Ok(())
    };
    world.call(redrive).await;
}
