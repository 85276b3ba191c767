//! The clients of a history. Each repeats one step until the world is calm.

pub mod consumer;
mod joiner;
pub mod operator;
pub mod producer;
pub mod relay;

use std::rc::Rc;

use fanwise_model::Millis;

use crate::resources::Role;
use crate::world::World;

pub fn start(world: &Rc<World>) {
    world.set_calm(false);
    let pace = &world.pace;
    for is_direct in [false, false, true] {
        repeat(world, pace.producer, async move |world| {
            producer::step(world, is_direct).await
        });
    }
    // Some queues get no consumer and build a backlog; others get rivals.
    for role in Role::ALL {
        for _ in 0..world.pick(&[0, 0, 1, 2]) {
            repeat(world, pace.consumer, async move |world| match role {
                Role::RelayIn => relay::step(world).await,
                _ => consumer::step(world, role).await,
            });
        }
    }
    repeat(world, 3 * pace.producer, operator::step);
    if world.site.is_cluster() {
        repeat(world, pace.producer, joiner::step);
    }
}

fn repeat(world: &Rc<World>, pause: Millis, step: impl AsyncFn(&World) + 'static) {
    world.clients.update(|count| count + 1);
    let own = world.clone();
    world.tasks.spawn(async move {
        while !own.is_calm() {
            step(&own).await;
            own.pause(pause).await;
        }
        own.clients.update(|count| count - 1);
    });
}
