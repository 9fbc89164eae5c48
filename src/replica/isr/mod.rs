//! The rules of in-sync replication, without I/O: what a leader makes of its followers' progress, and which replica
//! a consumer should read from. `docs/replication.md` gives the reasons.

mod followers;
mod selector;
#[cfg(test)]
mod tests;

pub use self::followers::{Followers, Place, Proposal};
pub use self::selector::choose;
