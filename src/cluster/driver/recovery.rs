//! Makes a new quorum from the metadata log of a stopped node, which becomes its only voter.

use std::any::Any;
use std::io;
use std::path::PathBuf;

use super::context::own_entry;
use crate::cluster::controller::{self, METADATA_TOPIC};
use crate::cluster::metadata::{self, BadRecords, Image};
use crate::cluster::raft::{LogPosition, Membership, Peer, RaftLog, RaftLogDir, RaftOpenError};
use crate::config::Config;
use crate::host::{Host, at_path};
use crate::model::NodeId;
use crate::storage;

#[derive(Debug, thiserror::Error)]
pub enum QuorumRecoveryError {
    #[error("this node is to become the only voter, so add controller to its process.roles")]
    NotController,
    #[error("a node is running on {}; stop it first", .0.display())]
    Running(PathBuf),
    #[error("{} holds no metadata log; give the settings of a node that has one", .0.display())]
    NoLog(PathBuf),
    #[error(transparent)]
    Log(#[from] RaftOpenError),
    #[error("cannot replay the metadata log: {0}")]
    Records(#[from] BadRecords),
    #[error("the epochs of this cluster are too high for another recovery")]
    EpochsExhausted,
    #[error("the node's controller listeners have an address that is too long")]
    InvalidAddress,
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// What a node knows of its cluster.
pub struct SurvivorSummary {
    pub cluster: String,
    /// Of several survivors, the one with the highest term, and then index, has the newest metadata.
    pub last_entry: LogPosition,
    pub voters: Vec<NodeId>,
    pub topics: usize,
    /// The partitions of which this node had every committed record, as far as it knows.
    pub in_sync: usize,
    pub out_of_sync: usize,
    pub without_replica: usize,
}

/// The metadata log of a stopped node. The node cannot start while this exists.
pub struct QuorumRecovery {
    host: Host,
    me: Peer,
    dir: RaftLogDir,
    log: RaftLog,
    image: Image,
    _lock: Box<dyn Any>,
}

impl QuorumRecovery {
    /// Replays the whole log, because the other voters may have committed entries that this node has only stored.
    pub async fn open(host: &Host, config: &Config, host_name: &str) -> Result<Self, QuorumRecoveryError> {
        if !config.cluster.is_controller {
            return Err(QuorumRecoveryError::NotController);
        }
        let (home, path) = (&config.metadata_log_dir, config.metadata_log_dir.join(METADATA_TOPIC));
        if host.list_if_present(&path).await?.is_none() {
            return Err(QuorumRecoveryError::NoLog(home.clone()));
        }
        let lock = host.disk().lock(&home.join(storage::LOCK)).await.map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => QuorumRecoveryError::Running(home.clone()),
            _ => at_path(home)(error).into(),
        })?;
        let (dir, log) = RaftLogDir::open(host, &path, config.node_id, false).await.map_err(|error| match error {
            RaftOpenError::Empty(_) => QuorumRecoveryError::NoLog(home.clone()),
            other => other.into(),
        })?;
        let mut image = Image::default();
        log.data().try_for_each(|data| image.replay_stored(data))?;
        let me = own_entry(config, dir.raft_id(), host_name);
        Ok(Self { host: host.clone(), me, dir, log, image, _lock: lock })
    }

    pub fn summary(&self) -> SurvivorSummary {
        let is_in_sync = self.image.partitions().filter_map(|(_, _, state)| {
            state.replica_on(self.me.node).map(|replica| state.isr.contains(&replica) || state.elr.contains(&replica))
        });
        let (in_sync, out_of_sync): (Vec<_>, Vec<_>) = is_in_sync.partition(|&is_in_sync| is_in_sync);
        SurvivorSummary {
            cluster: self.image.advertised_cluster_id(),
            last_entry: self.log.last_position(),
            voters: self.log.last_membership().voters().map(|voter| voter.node).collect(),
            topics: self.image.topics().len(),
            in_sync: in_sync.len(),
            out_of_sync: out_of_sync.len(),
            without_replica: self.image.partition_count() - in_sync.len() - out_of_sync.len(),
        }
    }

    /// Replaces the log with one snapshot. A crash leaves either the old log or the new one.
    pub async fn commit(self) -> Result<(), QuorumRecoveryError> {
        let image = controller::recovered(&self.image, self.host.random_uuid());
        let data = metadata::encode(image.ok_or(QuorumRecoveryError::EpochsExhausted)?.snapshot());
        let membership = Membership::from_initial_voters(vec![self.me]);
        if !membership.is_valid() {
            return Err(QuorumRecoveryError::InvalidAddress);
        }
        Ok(self.dir.store(&mut self.log.restarted(membership, data)).await?)
    }
}
