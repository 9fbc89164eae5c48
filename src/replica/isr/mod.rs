//! ISR rules, without I/O: how a leader tracks its followers' progress, and which replica a consumer should fetch from.
//! `docs/internals/replication.md` explains the design.

mod followers;
mod selector;
#[cfg(test)]
mod tests;

pub use self::followers::{FollowerPosition, Followers, IsrProposal};
pub use self::selector::select_read_replica;
