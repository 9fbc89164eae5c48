//! A member of the Raft quorum, which orders the metadata log and keeps it durable. To it, entries and snapshots are
//! only bytes. [`Member`] decides and does no I/O; its owner carries its messages, and its frames to the [`Folder`].

mod file;
mod folder;
mod format;
mod log;
mod member;
mod message;
mod roster;
#[cfg(test)]
mod tests;

use std::io;
use std::path::PathBuf;

pub use self::folder::Folder;
pub use self::folder::inspect;
pub use self::log::Log;
#[cfg(test)]
pub use self::member::tests::fuzz;
pub use self::member::{Admission, Committed, Member, Position, Progress, Timing, VoterRefusal};
pub use self::message::{Message, Pieces};
pub use self::roster::{Address, Peer, Roster};
use crate::model::NodeId;
use crate::protocol::wire::stored::StoredError;

/// A copy would make any other voter break what it has promised since.
const REMEDY: &str = "if this node is the only voter, restore the folder from a copy, and otherwise name the others in \
                      controller.quorum.bootstrap.servers, from which it is then fetched anew";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the metadata log: {0}")]
    Io(#[from] io::Error),
    #[error(
        "{} holds no metadata log, but the log dirs belong to a cluster; set metadata.log.dir to the folder that \
         holds it, or {REMEDY}",
        .0.display()
    )]
    Empty(PathBuf),
    #[error("the metadata log has lost its file {}; {REMEDY}", .0.display())]
    Missing(PathBuf),
    #[error("{} is damaged at byte {position}: {cause}; {REMEDY}", path.display())]
    Damaged { path: PathBuf, position: u64, cause: String },
    #[error("cannot read {}: {cause}", path.display())]
    Newer { path: PathBuf, cause: StoredError },
    #[error("{} belongs to node {owner}, but node.id is {node}; set node.id={owner} or use another folder", path.display())]
    OtherNode { path: PathBuf, owner: NodeId, node: NodeId },
}

/// Whether a proposal may use the room that is kept for a full disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// It makes the state larger, and can wait until there is room.
    Ordinary,
    /// Existing partitions depend on it, and it leaves the state as large as it was.
    Vital,
}
