//! Whole-broker scenarios that run in the simulator and use the wire protocol. Nothing here waits in real time.

pub mod client;
pub mod server;
pub mod txn_producer;

mod admin;
pub mod authorization;
mod background;
mod certificates;
pub mod cluster;
pub mod compaction;
mod connections;
mod corruption;
mod disk_faults;
mod dynamic_settings;
mod features;
mod fetch;
mod format_compat;
mod full_disk;
mod groups;
mod isolation;
mod metadata;
mod offsets;
mod one_port;
mod power_cuts;
mod produce;
mod quotas;
mod retention;
mod sasl;
pub mod settings;
pub mod share;
mod slow_clients;
mod startup;
mod txn_verification;

use std::time::Duration;

use self::client::{TestConnection, batch, numbered};
use self::server::Server;
use crate::server::api::code;
use crate::testing::sim::{World, for_seeds};

const SECOND: Duration = Duration::from_secs(1);

/// Runs a scenario against a started two-core node. `settings` override the defaults.
fn scenario(settings: &[&str], test: impl AsyncFnOnce(&mut Server)) {
    let world = World::new(1);
    let mut server = Server::new(&world, settings);
    world.run(async {
        server.start().await;
        test(&mut server).await;
    });
}

/// Runs a scenario a second time, with three cores behind one port, so that most of its requests are forwarded.
fn in_both_views(settings: &[&str], test: impl AsyncFn(&mut Server)) {
    scenario(settings, &test);
    scenario(&[settings, &["advertised.brokers=nodes", "cores=3"]].concat(), &test);
}
