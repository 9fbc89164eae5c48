//! Claiming a node's data folders: the lock, and the file that says whose each folder is.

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
    /// Its version is that of the folder as a whole.
    pub struct FolderIdentity {
        cluster: Uuid,
        node: NodeId,
        folder: Uuid,
        /// Every folder that the node has used, so that one that goes missing is noticed.
        siblings: Vec<Sibling>,
    }

    pub struct Sibling {
        folder: Uuid,
        last_path: String,
    }
}

impl Stored for FolderIdentity {
    const MAGIC: [u8; 4] = *b"RMDF";
    const VERSION: i16 = 0;
}

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("cannot use the data folder {0}; let this user write to it, or name another in log.dirs")]
    Io(#[from] io::Error),
    #[error("another process is using the data folder {}; stop it, or name another folder in log.dirs", .0.display())]
    Taken(PathBuf),
    #[error("{} holds Apache Kafka's data, which ringmill cannot open; name an empty folder in log.dirs", .0.display())]
    Kafka(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    Unreadable(PathBuf, StoredError),
    #[error("the data folder {} belongs to node {found}; set node.id={found}, or name another in log.dirs", path.display())]
    OtherNode { path: PathBuf, found: NodeId },
    #[error("the data folder {} belongs to cluster {found}, and the metadata to {ours}; correct log.dirs", path.display())]
    OtherCluster { path: PathBuf, found: Uuid, ours: Uuid },
    #[error(
        "the data folder that was at {0:?} is missing or empty, and its partitions with it; mount it, or put it back in \
         log.dirs, or empty all of them so that the node is rebuilt from the other replicas"
    )]
    Missing(String),
    #[error("{} and {} are folders of the same partition; move one of them away", .0.display(), .1.display())]
    Twice(PathBuf, PathBuf),
}

/// The locked folders. Dropping this unlocks them.
pub struct DataFolders {
    folders: Vec<(PathBuf, Option<FolderIdentity>)>,
    _locks: Vec<Box<dyn Any>>,
}

impl DataFolders {
    /// Creates and locks the folders, and checks that they are this node's and that none is missing, but for
    /// one at `replaceable`.
    pub async fn claim(
        host: &Host,
        paths: &[PathBuf],
        replaceable: Option<&Path>,
        node: NodeId,
        patience: Duration,
    ) -> Result<Self, FolderError> {
        let (mut folders, mut locks) = (Vec::new(), Vec::new());
        for path in paths {
            host.ensure_folder(path).await?;
            locks.push(lock(host, path, patience).await?);
            let identity = read_identity(host, path).await?;
            if let Some(other) = identity.as_ref().filter(|identity| identity.node != node) {
                return Err(FolderError::OtherNode { path: path.clone(), found: other.node });
            }
            folders.push((path.clone(), identity));
        }
        let known = || folders.iter().filter_map(|(_, identity)| identity.as_ref());
        let mut siblings =
            known().flat_map(|identity| &identity.siblings).filter(|it| Some(Path::new(&it.last_path)) != replaceable);
        if let Some(lost) = siblings.find(|sibling| known().all(|identity| identity.folder != sibling.folder)) {
            return Err(FolderError::Missing(lost.last_path.clone()));
        }
        Ok(Self { folders, _locks: locks })
    }

    /// The cluster that the folders belong to, if any does yet.
    pub fn cluster(&self) -> Option<Uuid> {
        self.identities().next().map(|identity| identity.cluster)
    }

    /// Names the joined folders as a whole, by one of them: the `former` if it is still there. None can go missing
    /// alone, so the name changes only when all are wiped.
    pub fn id(&self, former: Option<Uuid>) -> Uuid {
        let mut ids = self.identities().map(|identity| identity.folder);
        ids.clone().find(|&id| Some(id) == former).or(ids.next()).expect("the folders have joined a cluster")
    }

    fn identities(&self) -> impl Iterator<Item = &FolderIdentity> + Clone {
        self.folders.iter().filter_map(|(_, identity)| identity.as_ref())
    }

    /// Makes the folders the cluster's. Each gets its own id before any other lists it, so a crash orphans none.
    pub async fn join(&mut self, host: &Host, cluster: Uuid, node: NodeId) -> Result<(), FolderError> {
        let mut siblings = Vec::new();
        for (path, identity) in &mut self.folders {
            if let Some(other) = identity.as_ref().filter(|identity| identity.cluster != cluster) {
                return Err(FolderError::OtherCluster { path: path.clone(), found: other.cluster, ours: cluster });
            }
            let folder = identity.as_ref().map_or_else(|| host.random_uuid(), |known| known.folder);
            if identity.is_none() {
                let fresh = identity.insert(FolderIdentity { cluster, node, folder, siblings: Vec::new() });
                host.replace_file(&path.join(layout::FOLDER_IDENTITY), stored::seal(fresh)).await?;
            } else {
                // The process that wrote the identity may have died before it synced the name.
                host.sync_folder(path).await;
            }
            siblings.push(Sibling { folder, last_path: path.display().to_string() });
        }
        for (path, identity) in &mut self.folders {
            if let Some(outdated) = identity.as_mut().filter(|identity| identity.siblings != siblings) {
                outdated.siblings.clone_from(&siblings);
                host.replace_file(&path.join(layout::FOLDER_IDENTITY), stored::seal(outdated)).await?;
            }
        }
        Ok(())
    }
}

async fn lock(host: &Host, folder: &Path, patience: Duration) -> Result<Box<dyn Any>, FolderError> {
    let path = folder.join(layout::LOCK);
    match host.retry_while(io::ErrorKind::WouldBlock, patience, || host.disk().lock(&path)).await {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(FolderError::Taken(folder.to_owned())),
        other => Ok(other.map_err(at_path(folder))?),
    }
}

async fn read_identity(host: &Host, folder: &Path) -> Result<Option<FolderIdentity>, FolderError> {
    let path = folder.join(layout::FOLDER_IDENTITY);
    match host.read_if_present(&path).await? {
        Some(bytes) => stored::open(&bytes).map(Some).map_err(|error| FolderError::Unreadable(path, error)),
        None if host.read_if_present(&folder.join("meta.properties")).await?.is_some() => {
            Err(FolderError::Kafka(folder.to_owned()))
        }
        None => Ok(None),
    }
}
