//! The calm end of a history: drains every queue, and makes the checks that need a server at rest.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use fanwise_broker::layout::Key;
use fanwise_engine::Stats;
use fanwise_model::{Action, DEDUP_WINDOW, Millis, QueueStats};
use fanwise_store::Table;
use tokio::time::{Instant, sleep};

use crate::clients::{consumer, operator, producer, relay};
use crate::history::{Promise, Violation, ensure};
use crate::job;
use crate::resources::Role;
use crate::world::World;

/// Longer than any drain.
const LONG: Millis = 3_600_000;
const DRAIN_ROUNDS: usize = 40;

pub async fn run(world: &Rc<World>) -> Result<(), Violation> {
    world.set_calm(true);
    while world.clients.get() > 0 {
        rest(world.pace.consumer).await;
        world.site.check_health()?;
    }
    operator::replay(world).await;
    // So that what is drained comes from the disk.
    world.site.restart(world).await?;
    drain_beside_a_stuck_group(world).await?;
    wake_a_long_poll(world).await?;
    drain_all(world).await?;
    let (_, relayed) = world
        .insist(async |engine| relay::beside_input(engine)?.mark(relay::MARK).await)
        .await;
    world.history.borrow_mut().relayed = relayed.unwrap_or(0);
    job::finish(world).await?;
    check_leaks(world).await?;
    let commits = world.site.disks().iter().map(|disk| disk.commits());
    world.count("commits", commits.sum());
    world.site.check_health()
}

pub async fn rest(millis: Millis) {
    sleep(Duration::from_millis(millis)).await;
}

async fn stats(world: &World, role: Role) -> Result<QueueStats, Violation> {
    let engine = world.site.engine();
    let stats = async { engine.queue_stats(role.id(&engine)?).await }.await;
    world.site.check_health()?;
    stats.map_err(|error| Promise::NothingLost.broken(format!("{role:?}: {error}")))
}

async fn whole_stats(world: &World) -> Result<Stats, Violation> {
    let stats = world.site.engine().whole_stats().await;
    stats.map_err(|error| Promise::Progress.broken(format!("no statistics: {error}")))
}

/// Takes all that is available now.
async fn drain(world: &World, role: Role) {
    loop {
        // No lease may end before its deletion, or a fragile queue would give the message up.
        let held = consumer::receive(world, role, 50, 10_000, 0).await;
        match role {
            _ if held.is_empty() || world.history.borrow().violation.is_some() => return,
            Role::RelayIn => relay::relay(world, &held).await,
            _ => consumer::settle(world, role, &held, Action::Delete).await,
        }
    }
}

async fn drain_beside_a_stuck_group(world: &World) -> Result<(), Violation> {
    // Until every lease and delay of the load is over.
    rest(5 * world.pace.consumer).await;
    let stuck = consumer::receive(world, Role::Plain, 1, LONG, 0).await;
    drain(world, Role::Plain).await;
    let groups = stats(world, Role::Plain).await?.groups;
    ensure!(
        groups == stuck.len() as u64,
        Progress,
        "{groups} groups wait while {} is stuck",
        stuck.len()
    );
    consumer::settle(world, Role::Plain, &stuck, Action::Delete).await;
    drain(world, Role::Plain).await;
    Ok(())
}

async fn wake_a_long_poll(world: &World) -> Result<(), Violation> {
    let started = Instant::now();
    let publish = async {
        rest(200).await;
        producer::produce(world, false, 0, 1).await;
    };
    let (held, ()) =
        tokio::join!(biased; consumer::receive(world, Role::Plain, 1, LONG, 60_000), publish);
    let took = started.elapsed().as_millis() as Millis;
    let delay = world.specs[Role::Plain as usize].delay;
    ensure!(
        held.len() == 1 && took < 2 * delay + 2000,
        Progress,
        "a long poll got {} after {took} ms",
        held.len()
    );
    consumer::settle(world, Role::Plain, &held, Action::Delete).await;
    Ok(())
}

async fn drain_all(world: &World) -> Result<(), Violation> {
    let mut left = Vec::new();
    for _ in 0..DRAIN_ROUNDS {
        rest(world.pace.consumer + 1000).await;
        for role in Role::ALL {
            drain(world, role).await;
        }
        // Twice, since a move task may take a message to a queue that was just looked at.
        left.clear();
        for role in Role::ALL.into_iter().chain(Role::ALL) {
            left.extend((stats(world, role).await?.depth.total() > 0).then_some(role));
        }
        if left.is_empty() && whole_stats(world).await?.transfers == 0 {
            return Ok(());
        }
    }
    Err(Promise::Progress.broken(format!("these queues cannot be drained: {left:?}")))
}

/// Empty queues hold no memory and no block once the deduplication window has passed.
async fn check_leaks(world: &World) -> Result<(), Violation> {
    rest(DEDUP_WINDOW * 11 / 10).await;
    let bytes = whole_stats(world).await?.index_bytes;
    ensure!(
        bytes == 0,
        NoLeaks,
        "an empty server counts {bytes} bytes of index"
    );
    let (from, to, mut blocks) = (Key::block(0), Key::block(u64::MAX), 0);
    let mut count = |_: &[u8], _: &[u8]| {
        blocks += 1;
        ControlFlow::Continue(())
    };
    let (from, to) = (from.as_bytes(), Some(to.as_bytes()));
    let mut disks = world.site.disks().iter();
    let scanned = disks.try_for_each(|disk| disk.mount().scan(Table::Bodies, from, to, &mut count));
    ensure!(
        scanned.is_ok() && blocks == 0,
        NoLeaks,
        "an empty server stores {blocks} blocks"
    );
    Ok(())
}
