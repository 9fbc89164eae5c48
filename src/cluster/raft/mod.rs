//! The Raft quorum that orders the metadata log and makes it durable. Entries and snapshots are opaque bytes here.
//! [`RaftMember`] is a state machine with no I/O: its owner sends its messages, and stores its frames in the
//! [`RaftLogDir`].

mod file;
mod format;
mod log;
mod log_dir;
mod member;
mod membership;
mod message;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;

pub use self::format::RaftFrame;
pub use self::log::RaftLog;
pub use self::log_dir::RaftLogDir;
pub use self::log_dir::inspect;
#[cfg(test)]
pub use self::member::tests::fuzz;
pub use self::member::{Committed, JoinStatus, LogPosition, MemberProgress, RaftMember, Timing, VoterChangeError};
pub use self::membership::{Address, Membership, Peer};
pub use self::message::{Message, SnapshotChunks};
use crate::model::NodeId;
use crate::protocol::wire::stored::StoredError;

/// Only a sole voter may be restored from a copy. Any other voter would lose the votes and acknowledgements that it has
/// given since.
const REMEDY: &str = "if this node is the only voter, restore the directory from a copy, and otherwise name the others in \
     controller.quorum.bootstrap.servers, from which it is then fetched anew";

#[derive(Debug, thiserror::Error)]
pub enum RaftOpenError {
    #[error("cannot open the metadata log: {0}")]
    Io(#[from] io::Error),
    #[error(
        "{} holds no metadata log, but the log dirs belong to a cluster; set metadata.log.dir to the directory that \
         holds it, or {REMEDY}",
        .0.display()
    )]
    Empty(PathBuf),
    #[error(
        "this node is fenced, because `ringmill recover-quorum` has replaced its quorum; to join the new one with its \
         partitions, move {} aside and start the node again",
        .0.display()
    )]
    Fenced(PathBuf),
    #[error("the metadata log has lost its file {}; {REMEDY}", .0.display())]
    Missing(PathBuf),
    #[error("{} is corrupt at byte {position}: {cause}; {REMEDY}", path.display())]
    Corrupt { path: PathBuf, position: u64, cause: String },
    #[error("cannot read {}: {cause}", path.display())]
    Newer { path: PathBuf, cause: StoredError },
    #[error("{} belongs to node {owner}, but node.id is {node}; set node.id={owner} or use another directory", path.display())]
    OtherNode { path: PathBuf, owner: NodeId, node: NodeId },
}

/// Whether a proposal may use the space reserved for a full disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpaceClass {
    /// It grows the state, and can wait until there is free space.
    Ordinary,
    /// Existing partitions depend on it, and it does not grow the state.
    Vital,
}
