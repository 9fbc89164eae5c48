//! At startup, leaves each partition at most one directory, and clears the log dirs of all others.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::log::LogIdentity;
use super::{DataDirError, PartitionOwners, for_each_concurrent, layout, trash};
use crate::host::{Host, LogDirHealth, at_path, is_disk_failure};
use crate::model::{BrokerEpoch, Map, PartitionId, Set, TopicId, TopicName};
use crate::protocol::wire::stored;

/// The status of a partition directory according to the metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirStatus {
    Exists,
    Deleted,
    Unknown,
}

/// A directory that is named after a partition.
struct FoundDir {
    path: PathBuf,
    topic: TopicName,
    index: i32,
    /// `None` if `partition.meta` is missing or corrupt.
    identity: Option<(TopicId, BrokerEpoch)>,
    /// It is a complete copy from a move between log dirs, which does not have the partition's name yet.
    is_future: bool,
    /// It holds nothing but a temporary identity file, because a crash interrupted its creation.
    is_unfinished: bool,
}

async fn list_partition_dirs(host: &Host, log_dir: &Path) -> io::Result<Vec<FoundDir>> {
    let (entries, found) = (host.disk().list(log_dir).await.map_err(at_path(log_dir))?, RefCell::new(Vec::new()));
    for_each_concurrent(entries.iter().filter(|entry| entry.is_dir), async |entry| {
        let (path, future) = (log_dir.join(&entry.name), layout::parse_future_dir(&entry.name));
        let is_future = future.is_some();
        let Some((topic, index)) = future.or_else(|| layout::parse_partition_dir(&entry.name)) else { return Ok(()) };
        let bytes = host.read_if_present(&path.join(layout::LOG_IDENTITY)).await?;
        let is_unfinished = bytes.is_none() && {
            let entries = host.disk().list(&path).await.map_err(at_path(&path))?;
            entries.iter().all(|entry| entry.name.starts_with(layout::LOG_IDENTITY))
        };
        let identity = bytes.and_then(|bytes| stored::open::<LogIdentity>(&bytes).ok());
        let identity = identity.map(|identity| (identity.log.topic, identity.created_in));
        found.borrow_mut().push(FoundDir { path, topic, index, identity, is_future, is_unfinished });
        Ok::<_, io::Error>(())
    })
    .await?;
    Ok(found.into_inner())
}

/// Each partition's current directory, in the online log dirs.
pub struct PartitionLocations(Map<PartitionId, PathBuf>);

impl PartitionLocations {
    /// A log dir that cannot be read goes offline.
    pub async fn find(host: &Host, health: &LogDirHealth) -> io::Result<Self> {
        let mut all = Vec::new();
        for log_dir in health.online() {
            let found = unless_offline(host, &log_dir, list_partition_dirs(host, &log_dir).await)?;
            for FoundDir { path, index, identity, .. } in found.into_iter().filter(|dir| !dir.is_future) {
                all.extend(identity.map(|(topic, created_in)| (created_in, PartitionId { topic, index }, path)));
            }
        }
        all.sort();
        Ok(Self(all.into_iter().map(|(_, id, path)| (id, path)).collect()))
    }

    pub fn log_dir(&self, id: PartitionId) -> Option<&Path> {
        self.0.get(&id)?.parent()
    }

    /// Makes the directories in `log_dirs` count as created in `epoch`, so that they supersede any copy that cannot be
    /// seen now.
    pub async fn renew(&self, host: &Host, log_dirs: &[PathBuf], epoch: BrokerEpoch) -> io::Result<()> {
        let renew = async |dir: &PathBuf| {
            let path = dir.join(layout::LOG_IDENTITY);
            let identity = stored::open::<LogIdentity>(&host.disk().read_file(&path).await.map_err(at_path(&path))?);
            let identity = LogIdentity { created_in: epoch, ..identity.map_err(io::Error::other)? };
            host.replace_file(&path, stored::seal(&identity)).await
        };
        for log_dir in log_dirs {
            let renewed = for_each_concurrent(self.0.values().filter(|dir| dir.starts_with(log_dir)), &renew).await;
            unless_offline(host, log_dir, renewed)?;
        }
        Ok(())
    }
}

struct Sweep<'a, S> {
    host: &'a Host,
    health: &'a LogDirHealth,
    delete_delay: Duration,
    status_of: S,
    /// The directory of each partition that has one so far.
    current: Map<(TopicName, i32), FoundDir>,
}

/// Deletes the directories of deleted topics, and finishes or undoes the moves between log dirs. Moves unknown
/// directories to `stray`, so that a new topic with the same name cannot inherit their records. Tells `owners` which
/// are superseded. `status_of` gets the topic id if the directory records one.
pub async fn sweep_log_dirs(
    host: &Host,
    health: &LogDirHealth,
    owners: &PartitionOwners,
    delete_delay: Duration,
    status_of: impl Fn(&TopicName, Option<TopicId>, i32) -> DirStatus,
) -> Result<(), DataDirError> {
    let mut sweep = Sweep { host, health, delete_delay, status_of, current: Map::default() };
    let (mut futures, mut promoted) = (Vec::new(), Set::default());
    for log_dir in health.online() {
        for dir in unless_offline(host, &log_dir, sweep.keep_existing(&log_dir).await)? {
            if dir.is_future {
                futures.push((log_dir.clone(), dir));
            } else {
                sweep.add(dir)?.into_iter().for_each(|older| owners.add_superseded(older));
            }
        }
    }
    for (log_dir, future) in futures {
        let key = (future.topic.clone(), future.index);
        if promoted.contains(&key) {
            return Err(DataDirError::DuplicatePartition(sweep.current[&key].path.clone(), future.path));
        }
        let is_promoted = unless_offline(host, &log_dir, sweep.settle_future(&log_dir, future).await)?;
        promoted.extend(is_promoted.then_some(key));
    }
    for log_dir in health.online() {
        let remove_trash = async {
            // The previous process may have crashed between a rename and its fsync.
            host.fsync_dir(&log_dir).await?;
            trash::sweep(host, &log_dir).await
        };
        unless_offline(host, &log_dir, remove_trash.await)?;
    }
    Ok(())
}

/// An error takes the log dir offline, if the node can run without it.
pub(super) fn unless_offline<T: Default>(host: &Host, log_dir: &Path, result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if is_disk_failure(&error) && host.try_take_offline(log_dir, &error) => Ok(T::default()),
        result => result,
    }
}

impl<S: Fn(&TopicName, Option<TopicId>, i32) -> DirStatus> Sweep<'_, S> {
    /// Returns the directories that belong to a replica of this node, and removes the others.
    async fn keep_existing(&self, log_dir: &Path) -> io::Result<Vec<FoundDir>> {
        let kept = RefCell::new(Vec::new());
        let sort = async |dir: FoundDir| match (self.status_of)(&dir.topic, dir.identity.map(|it| it.0), dir.index) {
            status if status == DirStatus::Deleted || dir.is_unfinished => self.trash(log_dir, &dir.path).await,
            DirStatus::Unknown => move_to_strays(self.host, log_dir, &dir.path, "belongs to no partition").await,
            _ => {
                kept.borrow_mut().push(dir);
                Ok(())
            }
        };
        for_each_concurrent(list_partition_dirs(self.host, log_dir).await?, sort).await?;
        Ok(kept.into_inner())
    }

    async fn trash(&self, log_dir: &Path, dir: &Path) -> io::Result<()> {
        trash::move_to_trash_delayed(self.host, dir, log_dir, self.delete_delay).await.map(drop)
    }

    /// If the partition now has two directories, returns the older one.
    fn add(&mut self, dir: FoundDir) -> Result<Option<PathBuf>, DataDirError> {
        let key = (dir.topic.clone(), dir.index);
        let Some(other) = self.current.swap_remove(&key) else {
            self.current.insert(key, dir);
            return Ok(None);
        };
        let (older, newer) = match other.identity.zip(dir.identity) {
            Some((first, second)) if first.1 < second.1 => (other, dir),
            Some((first, second)) if first.1 > second.1 => (dir, other),
            _ => return Err(DataDirError::DuplicatePartition(other.path, dir.path)),
        };
        self.current.insert(key, newer);
        Ok(Some(older.path))
    }

    /// Returns whether the copy has become the partition's directory.
    async fn settle_future(&mut self, log_dir: &Path, future: FoundDir) -> io::Result<bool> {
        let (host, key) = (self.host, (future.topic.clone(), future.index));
        if self.current.contains_key(&key) {
            return self.trash(log_dir, &future.path).await.map(|()| false);
        }
        // The original's rename to trash must be durable first. A failure takes that log dir offline.
        for log_dir in self.health.online() {
            _ = host.fsync_dir(&log_dir).await;
        }
        // The original may be in an offline log dir.
        if self.health.has_offline() {
            return Ok(false);
        }
        let path = log_dir.join(layout::partition_dir_name(&future.topic, future.index));
        host.disk().rename(&future.path, &path).await.map_err(at_path(&future.path))?;
        self.current.insert(key, FoundDir { path, is_future: false, ..future });
        Ok(true)
    }
}

/// Moves the superseded directories to `stray`. Call it between the two phases of recovery: until then, journals and
/// manifests refer to them.
pub async fn remove_superseded(host: &Host, owners: &PartitionOwners) -> io::Result<()> {
    for dir in owners.take_superseded() {
        let log_dir = dir.parent().expect("it is in a log dir");
        let moved = move_to_strays(host, log_dir, &dir, "has been replaced by a newer copy").await;
        unless_offline(host, log_dir, moved)?;
    }
    Ok(())
}

async fn move_to_strays(host: &Host, log_dir: &Path, dir: &Path, reason: &str) -> io::Result<()> {
    let stray_dir = layout::strays(log_dir, host.random_uuid());
    host.ensure_dir(&stray_dir).await?;
    let name = dir.file_name().expect("it has a partition's name");
    host.disk().rename(dir, &stray_dir.join(name)).await.map_err(at_path(dir))?;
    host.fsync_dir(&stray_dir).await?;
    host.fsync_dir(log_dir).await?;
    tracing::warn!("{} {reason}, and was moved to {}", dir.display(), stray_dir.display());
    Ok(())
}
