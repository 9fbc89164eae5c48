//! Stories about the whole broker, told on the simulator through the wire protocol. Nothing here waits in real time.

mod client;
mod server;
mod writer;

mod admin;
mod certificates;
mod cluster;
mod compaction;
mod connections;
mod damage;
mod disk_faults;
mod fetch;
mod groups;
mod isolation;
mod metadata;
mod offsets;
mod opening;
mod power_cuts;
mod produce;
mod quotas;
mod retention;
mod rights;
mod sasl;
mod settings;
mod start;

use std::time::Duration;

use self::client::{Link, batch, numbered};
use self::server::Server;
use crate::api::code;
use crate::sim::{World, for_seeds};

const SECOND: Duration = Duration::from_secs(1);

/// Tells a story about a running node of two cores, whose `settings` win over the usual ones.
fn story(settings: &[&str], tell: impl AsyncFnOnce(&mut Server)) {
    let world = World::new(1);
    let mut server = Server::new(&world, settings);
    world.run(async {
        server.start().await;
        tell(&mut server).await;
    });
}
