//! The machine as a home for a node: what it has, how it is set, and what it can do. `docs/tuning.md` is the manual.
#![allow(clippy::disallowed_methods, reason = "it measures the real machine")]

mod changes;
pub mod direct;
mod doctor;
mod knobs;
mod system;
#[cfg(test)]
mod tests;
mod trial;

pub use self::changes::{Change, apply, undo};
pub use self::doctor::{Finding, Verdict, examine};
pub use self::knobs::{Site, knobs};
pub use self::system::System;
pub use self::trial::try_disk;
