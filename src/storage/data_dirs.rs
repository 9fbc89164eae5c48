//! Locks a node's data directories, and manages the identity file that names the cluster and node of each (Kafka:
//! `meta.properties`).

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::layout;
use crate::host::{Host, at_path};
use crate::model::{NodeId, Uuid};
use crate::protocol::wire::message;
use crate::protocol::wire::stored::{self, Stored, StoredError};

message! {
    /// The version of this file is the format version of the whole directory.
    pub struct DataDirIdentity {
        cluster: Uuid,
        node: NodeId,
        dir_id: Uuid,
        /// Every directory that the node has used, so that a missing one is detected.
        siblings: Vec<SiblingDir>,
    }

    pub struct SiblingDir {
        dir_id: Uuid,
        last_path: String,
    }
}

impl Stored for DataDirIdentity {
    const MAGIC: [u8; 4] = *b"RMDF";
    const VERSION: i16 = 0;
}

#[derive(Debug, thiserror::Error)]
pub enum DataDirError {
    #[error("cannot use the data directory {0}; let this user write to it, or name another in log.dirs")]
    Io(#[from] io::Error),
    #[error("another process is using the data directory {}; stop it, or name another directory in log.dirs", .0.display())]
    Locked(PathBuf),
    #[error("{} holds Apache Kafka's data, which ringmill cannot open; name an empty directory in log.dirs", .0.display())]
    Kafka(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    Unreadable(PathBuf, StoredError),
    #[error("the data directory {} belongs to node {found}; set node.id={found}, or name another in log.dirs", path.display())]
    OtherNode { path: PathBuf, found: NodeId },
    #[error("the data directory {} belongs to cluster {found}, and the metadata to {ours}; correct log.dirs", path.display())]
    OtherCluster { path: PathBuf, found: Uuid, ours: Uuid },
    #[error(
        "the data directory that was at {0:?} is missing or empty, and its partitions with it; mount it, or put it \
         back in log.dirs, or empty all of them so that the node is rebuilt from the other replicas"
    )]
    Missing(String),
    #[error("{} and {} are directories of the same partition; move one of them away", .0.display(), .1.display())]
    DuplicatePartition(PathBuf, PathBuf),
}

/// The locked directories. Dropping this unlocks them.
pub struct DataDirs {
    dirs: Vec<(PathBuf, Option<DataDirIdentity>)>,
    _locks: Vec<Box<dyn Any>>,
}

impl DataDirs {
    /// Creates and locks the directories. Checks that they belong to this node and that none is missing, except one at
    /// `replaceable`.
    pub async fn claim(
        host: &Host,
        paths: &[PathBuf],
        replaceable: Option<&Path>,
        node: NodeId,
        timeout: Duration,
    ) -> Result<Self, DataDirError> {
        let (mut dirs, mut locks) = (Vec::new(), Vec::new());
        for path in paths {
            host.ensure_dir(path).await?;
            locks.push(lock(host, path, timeout).await?);
            let identity = read_identity(host, path).await?;
            if let Some(other) = identity.as_ref().filter(|identity| identity.node != node) {
                return Err(DataDirError::OtherNode { path: path.clone(), found: other.node });
            }
            dirs.push((path.clone(), identity));
        }
        let known = || dirs.iter().filter_map(|(_, identity)| identity.as_ref());
        let mut siblings =
            known().flat_map(|identity| &identity.siblings).filter(|it| Some(Path::new(&it.last_path)) != replaceable);
        if let Some(lost) = siblings.find(|sibling| known().all(|identity| identity.dir_id != sibling.dir_id)) {
            return Err(DataDirError::Missing(lost.last_path.clone()));
        }
        Ok(Self { dirs, _locks: locks })
    }

    /// The cluster that the directories belong to, if any of them has joined one.
    pub fn cluster(&self) -> Option<Uuid> {
        self.identities().next().map(|identity| identity.cluster)
    }

    /// Identifies the whole set of joined directories by the id of one of them, preferring `former` if it is still
    /// present. A single directory cannot go missing unnoticed, so the id changes only when all are wiped.
    pub fn id(&self, former: Option<Uuid>) -> Uuid {
        let mut ids = self.identities().map(|identity| identity.dir_id);
        ids.clone().find(|&id| Some(id) == former).or(ids.next()).expect("the directories have joined a cluster")
    }

    fn identities(&self) -> impl Iterator<Item = &DataDirIdentity> + Clone {
        self.dirs.iter().filter_map(|(_, identity)| identity.as_ref())
    }

    /// Assigns the directories to the cluster. Each gets its own id before any other lists it, so a crash orphans none.
    pub async fn join(&mut self, host: &Host, cluster: Uuid, node: NodeId) -> Result<(), DataDirError> {
        let mut siblings = Vec::new();
        for (path, identity) in &mut self.dirs {
            if let Some(other) = identity.as_ref().filter(|identity| identity.cluster != cluster) {
                return Err(DataDirError::OtherCluster { path: path.clone(), found: other.cluster, ours: cluster });
            }
            let dir_id = identity.as_ref().map_or_else(|| host.random_uuid(), |known| known.dir_id);
            if identity.is_none() {
                let fresh = identity.insert(DataDirIdentity { cluster, node, dir_id, siblings: Vec::new() });
                host.replace_file(&path.join(layout::DIR_IDENTITY), stored::seal(fresh)).await?;
            } else {
                // The process that wrote the identity may have crashed before it fsynced the directory.
                host.fsync_dir(path).await;
            }
            siblings.push(SiblingDir { dir_id, last_path: path.display().to_string() });
        }
        for (path, identity) in &mut self.dirs {
            if let Some(outdated) = identity.as_mut().filter(|identity| identity.siblings != siblings) {
                outdated.siblings.clone_from(&siblings);
                host.replace_file(&path.join(layout::DIR_IDENTITY), stored::seal(outdated)).await?;
            }
        }
        Ok(())
    }
}

async fn lock(host: &Host, dir: &Path, timeout: Duration) -> Result<Box<dyn Any>, DataDirError> {
    let path = dir.join(layout::LOCK);
    match host.retry_while(io::ErrorKind::WouldBlock, timeout, || host.disk().lock(&path)).await {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(DataDirError::Locked(dir.to_owned())),
        other => Ok(other.map_err(at_path(dir))?),
    }
}

async fn read_identity(host: &Host, dir: &Path) -> Result<Option<DataDirIdentity>, DataDirError> {
    let path = dir.join(layout::DIR_IDENTITY);
    match host.read_if_present(&path).await? {
        Some(bytes) => stored::open(&bytes).map(Some).map_err(|error| DataDirError::Unreadable(path, error)),
        None if host.read_if_present(&dir.join("meta.properties")).await?.is_some() => {
            Err(DataDirError::Kafka(dir.to_owned()))
        }
        None => Ok(None),
    }
}
