//! Inspects, tunes and measures the machine for running a node. `docs/tuning.md` is the manual.
#![allow(clippy::disallowed_methods, reason = "it measures the real machine")]

mod changes;
pub mod direct;
mod disk_benchmark;
mod doctor;
mod system;
#[cfg(test)]
mod tests;
mod tunables;

pub use self::changes::{Change, apply, undo};
pub use self::disk_benchmark::measure_disk;
pub use self::doctor::{Finding, Severity, examine};
pub use self::system::System;
pub use self::tunables::{Deployment, tunables};
