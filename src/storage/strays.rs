//! At startup, clears the log dirs of directories that belong to no existing partition.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::log::LogIdentity;
use super::{DataDirError, for_each_concurrent, layout, trash};
use crate::host::{Host, at_path};
use crate::model::{Map, TopicId, TopicName};
use crate::protocol::wire::stored;

/// The status of a partition directory according to the metadata.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DirStatus {
    Exists,
    Deleted,
    Unknown,
}

/// Deletes the directories of deleted topics, and checks that no partition has two directories. Moves unknown ones to
/// `stray`, so that a new topic with the same name cannot inherit their records. `status_of` gets the topic id if the
/// directory records one.
pub async fn sweep_stray_dirs(
    host: &Host,
    log_dirs: &[PathBuf],
    delete_delay: Duration,
    status_of: impl Fn(&TopicName, Option<TopicId>, i32) -> DirStatus,
) -> Result<(), DataDirError> {
    let seen = RefCell::new(Map::default());
    for dir in log_dirs {
        let entries = host.disk().list(dir).await.map_err(at_path(dir))?;
        let subdirs = entries.iter().filter(|entry| entry.is_dir);
        let partitions = subdirs.filter_map(|it| Some((&it.name, layout::parse_partition_dir(&it.name)?)));
        for_each_concurrent(partitions, async |(name, (topic, index))| {
            let path = dir.join(name);
            match classify(host, &path, |id| status_of(&topic, id, index)).await? {
                DirStatus::Exists => match seen.borrow_mut().insert((topic, index), dir) {
                    Some(other) => Err(DataDirError::DuplicatePartition(other.join(name), path)),
                    None => Ok(()),
                },
                DirStatus::Deleted => {
                    Ok(trash::move_to_trash_delayed(host, &path, dir, delete_delay).await.map(drop)?)
                }
                DirStatus::Unknown => Ok(move_to_strays(host, dir, name).await?),
            }
        })
        .await?;
        // The previous process may have crashed between a rename and its fsync.
        host.fsync_dir(dir).await;
        trash::sweep(host, dir).await?;
    }
    Ok(())
}

async fn classify(host: &Host, dir: &Path, status_of: impl Fn(Option<TopicId>) -> DirStatus) -> io::Result<DirStatus> {
    if let Some(bytes) = host.read_if_present(&dir.join(layout::LOG_IDENTITY)).await? {
        return Ok(status_of(stored::open::<LogIdentity>(&bytes).ok().map(|identity| identity.log.topic)));
    }
    // If the directory holds nothing but a temporary identity file, a crash interrupted its creation.
    let entries = host.disk().list(dir).await.map_err(at_path(dir))?;
    Ok(if entries.iter().all(|entry| entry.name.starts_with(layout::LOG_IDENTITY)) {
        DirStatus::Deleted
    } else {
        status_of(None)
    })
}

async fn move_to_strays(host: &Host, dir: &Path, name: &str) -> io::Result<()> {
    let (path, stray_dir) = (dir.join(name), layout::strays(dir, host.random_uuid()));
    host.ensure_dir(&stray_dir).await?;
    host.disk().rename(&path, &stray_dir.join(name)).await.map_err(at_path(&path))?;
    host.fsync_dir(&stray_dir).await;
    tracing::warn!("{} belongs to no partition, and was moved to {}", path.display(), stray_dir.display());
    Ok(())
}
