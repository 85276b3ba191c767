//! The faults of a cluster. Two run at a time, and often strike the topic's home.

use std::rc::Rc;
use std::time::Duration;

use crate::memory::Faults;
use fanwise_engine::cluster::LEASE;
use tokio::time::Instant;

use super::Cluster;
use super::node::Node;
use crate::disk::Failure;
use crate::ending::rest;
use crate::history::Violation;
use crate::world::World;

const NODES_MAX: usize = 5;

/// Returns once the load's time is over, and the nodes have settled.
pub async fn inflict(world: &Rc<World>, cluster: &Cluster) -> Result<(), Violation> {
    let end = Instant::now() + Duration::from_millis(world.pace.load);
    let strike = async || {
        while Instant::now() < end {
            world.pause(world.pace.fault).await;
            cluster.check_health()?;
            match world.within(0..16) {
                0..3 => strike_disk(world, cluster).await,
                3 => strike_database(world, cluster).await,
                4 if cluster.nodes.borrow().len() < NODES_MAX => {
                    world.count("joins", 1);
                    cluster.join(world).await?;
                }
                _ => strike_node(world, cluster).await?,
            }
        }
        Ok(())
    };
    tokio::try_join!(biased; strike(), strike())?;
    cluster.settle().await
}

/// In milliseconds, on either side of the lease.
fn length(world: &World) -> u64 {
    let scale = world.pick(&[1000, 7000, 12_000]);
    world.within(scale / 2..scale)
}

async fn strike_disk(world: &World, cluster: &Cluster) {
    // Most shards are idle, so a failure waits on several.
    let disks = cluster.disks.iter().filter(|_| world.one_in(3));
    let disks: Vec<_> = disks.collect();
    if world.one_in(4) {
        world.count("spells of a nearly full disk", 1);
        disks.iter().for_each(|disk| disk.set_nearly_full(true));
        rest(length(world)).await;
        return disks.iter().for_each(|disk| disk.set_nearly_full(false));
    }
    let (failure, name) = world.pick(&[
        (Failure::CommitLost, "failed commits"),
        (Failure::CommitKept, "ambiguous commits"),
        (Failure::Read, "failed reads"),
    ]);
    disks.iter().for_each(|disk| disk.prepare(failure));
    rest(2 * world.pace.producer).await;
    let struck = disks.iter().filter(|disk| disk.disarm());
    world.count(name, struck.count() as u64);
}

async fn strike_database(world: &World, cluster: &Cluster) {
    world.count("outages of the database", 1);
    let mut nodes = cluster.nodes.borrow().clone();
    nodes.retain(|node| !node.is_struck.replace(true));
    let faults = Faults {
        is_cut_from_registry: true,
        ..Faults::default()
    };
    nodes.iter().for_each(|it| it.machine.set_faults(faults));
    rest(length(world)).await;
    nodes.iter().for_each(|node| heal(node));
}

fn heal(node: &Node) {
    node.machine.set_faults(Faults::default());
    node.is_struck.set(false);
}

async fn strike_node(world: &Rc<World>, cluster: &Cluster) -> Result<(), Violation> {
    let home = cluster
        .nodes
        .borrow()
        .iter()
        .find(|it| it.has_topic())
        .cloned();
    let node = home.filter(|_| world.one_in(3));
    let node = node.unwrap_or_else(|| cluster.any(world));
    if node.is_struck.replace(true) {
        return Ok(());
    }
    let (mut faults, length) = (Faults::default(), length(world));
    let name = match world.within(0..13) {
        0 | 1 => {
            world.count("crashes", 1);
            node.check_health()?;
            return replace(world, cluster, &node, length).await;
        }
        2 => {
            world.count("graceful leaves", 1);
            node.leave().await;
            node.check_health()?;
            return replace(world, cluster, &node, length).await;
        }
        3..6 => {
            // Slow first, so that the pause is likely to catch a commit on its way.
            faults.lag = 200;
            node.machine.set_faults(faults);
            world.pause(500).await;
            (faults.is_paused, faults.lag) = (true, 0);
            match Duration::from_millis(length) > LEASE {
                true => "pauses past the lease",
                false => "short pauses",
            }
        }
        6 => {
            faults.is_cut_from_peers = true;
            "cuts from peers"
        }
        7 => {
            (faults.is_cut_from_registry, faults.is_cut_from_peers) = (true, world.one_in(3));
            "cuts from the database"
        }
        8 | 9 => {
            // To its peers it looks dead, while its clients still reach it.
            (faults.refuses_peers, faults.is_cut_from_registry) = (true, !world.one_in(4));
            "living nodes that refuse their peers"
        }
        10 => {
            faults.is_cut_from_odd_stores = true;
            "cuts from one of two databases"
        }
        _ => {
            (faults.loss, faults.lag) = (world.pick(&[0.02, 0.2]), world.pick(&[0, 50, 500]));
            "spells of loss and lag"
        }
    };
    world.count(name, 1);
    node.machine.set_faults(faults);
    rest(length).await;
    heal(&node);
    Ok(())
}

/// Ends a node's process, and usually starts another after a while.
async fn replace(
    world: &Rc<World>,
    cluster: &Cluster,
    node: &Rc<Node>,
    length: u64,
) -> Result<(), Violation> {
    node.kill();
    rest(length).await;
    if cluster.nodes.borrow().len() == 1 || !world.one_in(4) {
        cluster.join(world).await?;
    }
    let mut nodes = cluster.nodes.borrow_mut();
    nodes.retain(|it| !Rc::ptr_eq(it, node));
    Ok(())
}
