//! Locks a node's data directories, and manages the identity file that names the cluster and node of each (Kafka:
//! `meta.properties`).

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::layout;
use crate::config::Config;
use crate::host::{Host, at_path, is_disk_failure};
use crate::model::{Map, NodeId, Set, Uuid};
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
        /// Where its file system was mounted. Blank if that is not known.
        mount_point: String [0..] tag 0,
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
    #[error("the data directory that was at {0:?} is missing or empty, and the metadata log with it; mount it")]
    Missing(String),
    #[error("no file system is mounted at {mount_point:?}, which held the data directory {}; mount it", path.display())]
    NotMounted { path: PathBuf, mount_point: String },
    #[error("{0}")]
    Unusable(String),
    #[error("{} and {} are directories of the same partition; move one of them away", .0.display(), .1.display())]
    DuplicatePartition(PathBuf, PathBuf),
}

/// The ids of a node's log dirs, as it registers them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DirIds {
    pub online: Vec<Uuid>,
    pub offline: Vec<Uuid>,
}

/// How the log dirs differ from those of the node's previous registration.
#[derive(Clone)]
pub struct DirChanges {
    pub ids: DirIds,
    /// Identifies the whole set of directories. It changes only when none of the previous ones is left.
    pub set_id: Uuid,
    /// A directory has been emptied or removed, so a replica that has no partition directory may have lost records.
    pub has_lost_dir: bool,
    /// The node has run without these log dirs, so their replicas may lack what it acknowledged meanwhile.
    pub outdated: Vec<PathBuf>,
    /// The log dirs that were not online in that registration.
    pub appeared: Vec<PathBuf>,
}

/// The locked directories. Dropping this unlocks them.
pub struct DataDirs {
    /// A failure on this host takes a log dir offline.
    host: Host,
    /// The separate directory of the metadata log, if there is one.
    metadata_only: Option<PathBuf>,
    /// Those that could be opened.
    dirs: Vec<(PathBuf, Option<DataDirIdentity>)>,
    _locks: Vec<Box<dyn Any>>,
}

impl DataDirs {
    /// Creates and locks the directories, and checks that they belong to this node. A log dir that the node has used and
    /// cannot open goes offline. `unusable` has the causes of those that are already known to fail.
    pub async fn claim(
        host: &Host,
        config: &Config,
        unusable: &Map<PathBuf, String>,
        timeout: Duration,
    ) -> Result<Self, DataDirError> {
        let metadata_only = Some(config.metadata_log_dir.clone()).filter(|dir| !config.log_dirs.contains(dir));
        let (mut dirs, mut locks, mut failed) = (Vec::new(), Vec::new(), Vec::new());
        for path in config.log_dirs.iter().chain(&metadata_only) {
            let open = async {
                unusable.get(path).map_or(Ok(()), |cause| Err(DataDirError::Unusable(cause.clone())))?;
                host.ensure_dir(path).await?;
                locks.push(lock(host, path, timeout).await?);
                read_identity(host, path).await
            };
            match open.await {
                Ok(Some(other)) if other.node != config.node_id => {
                    return Err(DataDirError::OtherNode { path: path.clone(), found: other.node });
                }
                Ok(identity) => dirs.push((path.clone(), identity)),
                Err(error) if error.is_disk_failure() => failed.push((path.clone(), error)),
                Err(error) => return Err(error),
            }
        }
        let mut claimed = Self { host: host.clone(), metadata_only, dirs, _locks: locks };
        failed.extend(claimed.unmounted().await);
        for (path, error) in failed {
            if claimed.missing_at(&path).is_none() || !host.try_take_offline(&path, &error) {
                return Err(error);
            }
            claimed.dirs.retain(|(other, _)| *other != path);
        }
        let is_new = |(path, identity): &(PathBuf, Option<_>)| *path == config.metadata_log_dir && identity.is_none();
        let lost = claimed.missing().next().filter(|_| config.cluster.is_standalone && claimed.dirs.iter().any(is_new));
        lost.map(|lost| DataDirError::Missing(lost.last_path.clone())).map_or(Ok(claimed), Err)
    }

    /// The cluster that the directories belong to, if any of them has joined one.
    pub fn cluster(&self) -> Option<Uuid> {
        self.identities().next().map(|identity| identity.cluster)
    }

    fn identities(&self) -> impl Iterator<Item = &DataDirIdentity> {
        self.dirs.iter().filter_map(|(_, identity)| identity.as_ref())
    }

    fn siblings(&self) -> impl Iterator<Item = &SiblingDir> {
        self.identities().flat_map(|identity| &identity.siblings)
    }

    /// The directories that the node has used, and that it could not open or no longer has.
    fn missing(&self) -> impl Iterator<Item = &SiblingDir> {
        self.siblings().filter(|sibling| self.identities().all(|identity| identity.dir_id != sibling.dir_id))
    }

    fn missing_at(&self, path: &Path) -> Option<&SiblingDir> {
        self.missing().find(|sibling| Path::new(&sibling.last_path) == path)
    }

    /// The directories that are empty because their file systems are not mounted, as opposed to replaced.
    async fn unmounted(&self) -> Vec<(PathBuf, DataDirError)> {
        let mut unmounted = Vec::new();
        for (path, _) in self.dirs.iter().filter(|(_, identity)| identity.is_none()) {
            if let Some(SiblingDir { mount_point: former, .. }) = self.missing_at(path)
                && let Some(current) = mount_point(&self.host, path).await
                && Path::new(former).ancestors().skip(1).any(|ancestor| ancestor == current)
            {
                unmounted
                    .push((path.clone(), DataDirError::NotMounted { path: path.clone(), mount_point: former.clone() }));
            }
        }
        unmounted
    }

    /// Assigns the directories to the cluster. Each gets its own id before any other lists it, so a crash orphans none.
    pub async fn join(&mut self, cluster: Uuid, node: NodeId) -> Result<(), DataDirError> {
        let host = &self.host;
        for (path, identity) in &mut self.dirs {
            match identity {
                Some(other) if other.cluster != cluster => {
                    return Err(DataDirError::OtherCluster { path: path.clone(), found: other.cluster, ours: cluster });
                }
                // The process that wrote the identity may have crashed before it fsynced the directory. A failure takes
                // the directory offline.
                Some(_) => _ = host.fsync_dir(path).await,
                None => {
                    let fresh = DataDirIdentity { cluster, node, dir_id: host.random_uuid(), siblings: Vec::new() };
                    host.replace_file(&path.join(layout::DIR_IDENTITY), stored::seal(identity.insert(fresh))).await?;
                }
            }
        }
        Ok(())
    }

    /// `previous` and `set_id` are from the node's last registration. The directories must have joined the cluster.
    pub fn changes_since(&self, mut previous: DirIds, set_id: Option<Uuid>) -> DirChanges {
        let holds_logs = |path: &Path| self.metadata_only.as_deref() != Some(path);
        if previous == DirIds::default() {
            // The node, or its controller, ran a release that registers no directories.
            // A directory that returns after its removal still lists itself, so all others must too.
            let lists = || self.identities().map(|identity| &identity.siblings).filter(|list| !list.is_empty());
            let is_in_all = |id: &Uuid| lists().all(|list| list.iter().any(|it| it.dir_id == *id));
            let is_listed = set_id.is_some_and(|id| self.siblings().any(|it| it.dir_id == id));
            let siblings =
                self.siblings().filter(|it| is_listed && holds_logs(it.last_path.as_ref())).map(|it| it.dir_id);
            previous.online =
                siblings.filter(|id| is_in_all(id) || self.missing().any(|it| it.dir_id == *id)).collect();
        }
        let log_dirs = self.dirs.iter().filter(|(path, _)| holds_logs(path));
        let all = log_dirs.filter_map(|(path, identity)| Some((path, identity.as_ref()?.dir_id)));
        let (failed, present): (Vec<_>, Vec<_>) = all.partition(|(path, _)| self.host.is_offline(path));
        let unopened = self.missing().filter(|it| self.host.is_offline(it.last_path.as_ref())).map(|it| it.dir_id);
        // One that the last registration lacks is outdated, and must stay so until it can be read.
        let offline =
            Set::from_iter(unopened.chain(failed.iter().map(|(_, id)| *id)).filter(|id| previous.contains(id)));
        let ids = DirIds { online: present.iter().map(|(_, id)| *id).collect(), offline: Vec::from_iter(offline) };
        let has_lost_dir = previous.all().any(|id| !ids.contains(id));
        // A replica may have left an offline directory, and have been created anew in one that cannot be read now.
        let may_be_superseded = has_lost_dir || !ids.offline.is_empty();
        let is_current =
            |id: &Uuid| previous.online.contains(id) || (previous.offline.contains(id) && !may_be_superseded);
        let paths_unless = |is_left_out: &dyn Fn(&Uuid) -> bool| {
            present.iter().filter(|(_, id)| !is_left_out(id)).map(|(path, _)| path.to_path_buf()).collect()
        };
        let (outdated, appeared) = (paths_unless(&is_current), paths_unless(&|id| previous.online.contains(id)));
        let continues = |former: &Uuid| ids.online.contains(former) || ids.all().any(|id| previous.contains(id));
        DirChanges { set_id: set_id.filter(continues).unwrap_or(ids.online[0]), ids, has_lost_dir, outdated, appeared }
    }

    /// Makes each directory list all the others, which forgets those that have been emptied or removed.
    pub async fn record_siblings(&mut self) -> io::Result<()> {
        let (host, mut siblings) = (&self.host, Vec::new());
        for (path, identity) in &self.dirs {
            let dir_id = identity.as_ref().expect("the directories have joined a cluster").dir_id;
            let mount_point = mount_point(host, path).await.unwrap_or_default().display().to_string();
            siblings.push(SiblingDir { dir_id, last_path: path.display().to_string(), mount_point });
        }
        for offline in self.missing().filter(|it| host.is_offline(it.last_path.as_ref())) {
            siblings.extend((!siblings.contains(offline)).then(|| offline.clone()));
        }
        for (path, identity) in &mut self.dirs {
            let Some(outdated) = identity.as_mut().filter(|identity| identity.siblings != siblings) else { continue };
            outdated.siblings.clone_from(&siblings);
            // A full disk must not prevent a start, and the metadata has the ids too.
            match host.replace_file(&path.join(layout::DIR_IDENTITY), stored::seal(outdated)).await {
                Err(error) if is_disk_failure(&error) && !host.try_take_offline(path, &error) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}

impl DirIds {
    fn all(&self) -> impl Iterator<Item = &Uuid> {
        self.online.iter().chain(&self.offline)
    }

    fn contains(&self, id: &Uuid) -> bool {
        self.all().any(|known| known == id)
    }
}

impl DataDirError {
    fn is_disk_failure(&self) -> bool {
        match self {
            Self::Io(error) => is_disk_failure(error),
            Self::Unreadable(_, error) => !matches!(error, StoredError::Newer { .. }),
            other => matches!(other, Self::Unusable(_)),
        }
    }
}

/// The highest ancestor of `path` on the same file system. Returns `None` if mounts cannot be told apart.
async fn mount_point(host: &Host, path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let (mount, mut highest) = (host.raw_disk().mount_id(&path).await.ok()?, path.as_path());
    while let Some(parent) = highest.parent()
        && host.raw_disk().mount_id(parent).await.ok() == Some(mount)
    {
        highest = parent;
    }
    Some(highest.to_owned())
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
