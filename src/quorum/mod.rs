//! This node's member of the Raft quorum, which orders the metadata log and keeps it durable. To it, entries and
//! snapshots are only bytes.
//!
//! The quorum has one voter. That voter elects itself when it has something to commit, and so needs no timer.

mod file;
mod folder;
mod format;
mod log;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use raft::{RawNode, StateRole};

use self::folder::Folder;
use self::format::{Frame, HardState, Members, Snapshot};
use self::log::Log;
use crate::host::{BLOCK, Host};
use crate::model::NodeId;
use crate::wire::stored::StoredError;

const ELECTION_TICKS: usize = 10;
const HEARTBEAT_TICKS: usize = 2;
/// More than a frame adds to the data of its entries, with its padding.
const FRAME_OVERHEAD: u64 = 2 * BLOCK as u64;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot open the metadata log: {0}")]
    Io(#[from] io::Error),
    #[error(
        "{} holds no metadata log, but the log dirs belong to a cluster; set metadata.log.dir to the folder that \
         holds it, or restore it from a copy",
        .0.display()
    )]
    Empty(PathBuf),
    #[error("the metadata log has lost its file {}; restore its folder from a copy", .0.display())]
    Missing(PathBuf),
    #[error("{} is damaged at byte {position}: {cause}; restore its folder from a copy", path.display())]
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

pub struct Quorum {
    host: Host,
    raft: RawNode<Log>,
    folder: Folder,
    /// The last index that has been put in `committed`.
    delivered: u64,
    committed: Vec<Bytes>,
}

impl Quorum {
    /// Recovers the log in the folder `path`. If there is none, founds a quorum whose first snapshot is `founding`.
    pub async fn open(host: &Host, path: &Path, node: NodeId, founding: Option<Bytes>) -> Result<Self, OpenError> {
        let opened = Folder::open(host, path, node, founding.is_some()).await?;
        let (mut folder, mut log) = opened.ok_or_else(|| OpenError::Empty(path.into()))?;
        if let Some(state) = founding.filter(|_| folder.is_empty()) {
            folder.reserve(state.len() as u64).await?;
            let mut frame = founding_frame(folder.raft_id(), state);
            folder.store(&mut frame).await?;
            log.absorb(frame);
        }
        let Snapshot { index: delivered, data, .. } = log.last_snapshot().clone();
        let raft = start_raft(folder.raft_id(), log, delivered);
        let mut quorum = Self { host: host.clone(), raft, folder, delivered, committed: vec![data] };
        quorum.lead().await?;
        Ok(quorum)
    }

    /// The data that has been committed since the last call, in order. At first that is the snapshot's and the log's.
    pub fn take_committed(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.committed)
    }

    /// Commits an entry. One that is refused for lack of room leaves no trace. After a failed write it is dropped, but
    /// may turn up whole if the node stops before its next commit.
    pub async fn commit(&mut self, data: Bytes, need: Need) -> io::Result<()> {
        let bytes = data.len() as u64 + FRAME_OVERHEAD;
        match self.folder.reserve(bytes).await {
            Err(_) if need == Need::Vital && self.folder.room() >= bytes => {}
            reserved => reserved?,
        }
        self.lead().await?;
        self.raft.propose(Vec::new(), data.into()).expect("a lone leader drops no proposal");
        self.settle().await
    }

    /// Whether to call [`Quorum::compact`], given how many bytes the log may grow between snapshots.
    pub fn is_due_for_snapshot(&self, limit: u64) -> bool {
        self.folder.is_due_for_snapshot(limit)
    }

    /// Replaces the committed entries, all of which must have been taken, with the `state` that they lead to.
    pub async fn compact(&mut self, state: Bytes) -> io::Result<()> {
        assert!(self.committed.is_empty(), "a snapshot covers every entry that it replaces");
        let frame = self.raft.store().compacted(self.delivered, state);
        self.store(frame).await
    }

    async fn lead(&mut self) -> io::Result<()> {
        if self.raft.raft.state != StateRole::Leader {
            self.raft.campaign().expect("a voter may campaign");
            self.settle().await?;
            assert_eq!(self.raft.raft.state, StateRole::Leader, "a lone voter wins its election");
        }
        Ok(())
    }

    /// Does what Raft asks until it asks nothing more.
    async fn settle(&mut self) -> io::Result<()> {
        while self.raft.has_ready() {
            let mut ready = self.raft.ready();
            let has_peers = !ready.messages().is_empty() || !ready.persisted_messages().is_empty();
            assert!(!has_peers && ready.snapshot().is_empty(), "a lone voter has nobody to talk to");
            if ready.ss().is_some() {
                self.draw_election_timeout();
            }
            if ready.must_sync() {
                let hard_state = (&self.raft.raft.hard_state()).into();
                let entries = ready.entries().iter().map(Into::into).collect();
                self.store(Frame { hard_state, entries, ..Frame::default() }).await.inspect_err(|_| self.restart())?;
            }
            self.deliver(ready.take_committed_entries());
            let mut after = self.raft.advance(ready);
            self.deliver(after.take_committed_entries());
            self.raft.advance_apply();
            let commit = self.raft.raft.hard_state().commit;
            self.raft.mut_store().note_commit(commit);
        }
        Ok(())
    }

    async fn store(&mut self, mut frame: Frame) -> io::Result<()> {
        self.folder.store(&mut frame).await?;
        self.raft.mut_store().absorb(frame);
        Ok(())
    }

    fn deliver(&mut self, entries: Vec<raft::eraftpb::Entry>) {
        for entry in entries {
            self.delivered = entry.index;
            // Each new leader commits an empty entry.
            self.committed.extend((!entry.data.is_empty()).then_some(entry.data));
        }
    }

    /// Raft cannot take back what it has asked to be stored, but it does survive a crash. So after a failed write it
    /// starts again from what is durable.
    fn restart(&mut self) {
        let log = std::mem::take(self.raft.mut_store());
        self.raft = start_raft(self.folder.raft_id(), log, self.delivered);
    }

    /// With each change of role the crate draws one from the operating system, which no simulation could replay.
    fn draw_election_timeout(&mut self) {
        let extra = self.host.random() % ELECTION_TICKS as u64;
        self.raft.raft.set_randomized_election_timeout(ELECTION_TICKS + extra as usize);
    }
}

fn start_raft(id: u64, log: Log, applied: u64) -> RawNode<Log> {
    let config = raft::Config {
        id,
        applied,
        election_tick: ELECTION_TICKS,
        heartbeat_tick: HEARTBEAT_TICKS,
        pre_vote: true,
        check_quorum: true,
        ..raft::Config::default()
    };
    RawNode::new(&config, log, &slog::Logger::root(slog::Discard, slog::o!())).expect("the settings are valid")
}

fn founding_frame(raft_id: u64, data: Bytes) -> Frame {
    let members = Members { voters: vec![raft_id], ..Members::default() };
    Frame {
        hard_state: HardState { term: 1, vote: 0, commit: 1 },
        snapshot: Snapshot { term: 1, index: 1, members, data },
        ..Frame::default()
    }
}
