//! Stories about the whole broker, told on the simulator through the wire protocol. Nothing here waits in real time.

pub mod client;
pub mod server;
pub mod writer;

mod admin;
mod background;
mod certificates;
pub mod cluster;
pub mod compaction;
mod connections;
mod damage;
mod disk_faults;
mod fetch;
mod format_compat;
mod groups;
mod isolation;
mod metadata;
mod offsets;
mod opening;
mod power_cuts;
mod produce;
mod quotas;
mod retention;
pub mod rights;
mod sasl;
pub mod settings;
mod start;

use std::time::Duration;

use self::client::{Link, batch, numbered};
use self::server::Server;
use crate::server::api::code;
use crate::testing::sim::{World, for_seeds};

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
