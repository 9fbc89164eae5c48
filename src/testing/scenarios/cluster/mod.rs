//! Stories about several nodes, each on a machine of its own, and the random run that tells them by the thousand.

pub mod harness;

mod admin;
mod basics;
mod coordinator;
mod corruption;
mod defaults;
mod durability;
mod errands;
mod followers;
mod isolation;
mod moves;
mod quorum;
mod quotas;
mod random;
mod repair;
mod replication;
mod secured;

use self::harness::{Cluster, Role};
use super::*;

/// Tells a story about a running cluster whose nodes, numbered from 1, have both roles and two cores.
fn story(nodes: usize, settings: &[&str], tell: impl AsyncFnOnce(&mut Cluster)) {
    story_of(&vec![Role::Both; nodes], settings, tell);
}

fn story_of(roles: &[Role], settings: &[&str], tell: impl AsyncFnOnce(&mut Cluster)) {
    let world = World::new(1);
    let mut cluster = Cluster::new(&world, roles, settings);
    world.run(async {
        cluster.start().await;
        tell(&mut cluster).await;
    });
}
