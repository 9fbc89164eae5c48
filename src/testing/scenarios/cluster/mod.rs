//! Scenarios with several nodes, each on its own simulated machine, and the randomized run that generates thousands
//! more.

pub mod balancer;
pub mod harness;

mod admin;
mod basics;
mod coordinator;
mod corruption;
mod defaults;
mod durability;
mod followers;
mod isolation;
mod log_dir_moves;
mod log_dirs;
mod moves;
mod power_cut;
mod quorum;
mod quotas;
mod random;
mod repair;
mod replication;
mod rolling_security;
mod secured;
mod share;
mod silence;
mod state_limits;
mod txn_rpc;

use self::harness::{Cluster, Role};
use super::*;

/// Runs a scenario on a started cluster whose nodes, numbered from 1, have both roles and two cores.
fn scenario(nodes: usize, settings: &[&str], body: impl AsyncFnOnce(&mut Cluster)) {
    scenario_of(&vec![Role::Both; nodes], settings, body);
}

fn scenario_of(roles: &[Role], settings: &[&str], body: impl AsyncFnOnce(&mut Cluster)) {
    let world = World::new(1);
    let mut cluster = Cluster::new(&world, roles, settings);
    world.run(async {
        cluster.start().await;
        body(&mut cluster).await;
    });
}
