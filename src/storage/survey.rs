//! Clearing the log dirs, at a start, of all that is no existing partition's.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::log::LogIdentity;
use super::{FolderError, for_all, layout, scrap};
use crate::host::{Host, at_path};
use crate::model::{Map, TopicId, TopicName};
use crate::protocol::wire::stored;

/// What the metadata says of a partition's folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Exists,
    Deleted,
    Unknown,
}

/// Removes the folders of deleted topics, sets aside those that nobody knows, so that a new topic of the same name cannot
/// inherit their records, and checks that no partition has two. `owner` gets the topic id if the folder names one.
pub async fn survey(
    host: &Host,
    log_dirs: &[PathBuf],
    delete_delay: Duration,
    owner: impl Fn(&TopicName, Option<TopicId>, i32) -> Owner,
) -> Result<(), FolderError> {
    let seen = RefCell::new(Map::default());
    for dir in log_dirs {
        let entries = host.disk().list(dir).await.map_err(at_path(dir))?;
        let folders = entries.iter().filter(|entry| entry.is_folder);
        let partitions = folders.filter_map(|it| Some((&it.name, layout::partition_of_folder(&it.name)?)));
        for_all(partitions, async |(name, (topic, index))| {
            let path = dir.join(name);
            match judge(host, &path, |id| owner(&topic, id, index)).await? {
                Owner::Exists => match seen.borrow_mut().insert((topic, index), dir) {
                    Some(other) => Err(FolderError::Twice(other.join(name), path)),
                    None => Ok(()),
                },
                Owner::Deleted => Ok(scrap::make_delayed(host, &path, dir, delete_delay).await.map(drop)?),
                Owner::Unknown => Ok(set_aside(host, dir, name).await?),
            }
        })
        .await?;
        // The process before this one may have died between a rename and its sync.
        host.sync_folder(dir).await;
        scrap::sweep(host, dir).await?;
    }
    Ok(())
}

async fn judge(host: &Host, folder: &Path, owner: impl Fn(Option<TopicId>) -> Owner) -> io::Result<Owner> {
    if let Some(bytes) = host.read_if_present(&folder.join(layout::LOG_IDENTITY)).await? {
        return Ok(owner(stored::open::<LogIdentity>(&bytes).ok().map(|identity| identity.log.topic)));
    }
    // A crash has interrupted the making of this folder, unless there is more in it than a draft of its identity.
    let entries = host.disk().list(folder).await.map_err(at_path(folder))?;
    Ok(if entries.iter().all(|entry| entry.name.starts_with(layout::LOG_IDENTITY)) {
        Owner::Deleted
    } else {
        owner(None)
    })
}

async fn set_aside(host: &Host, dir: &Path, name: &str) -> io::Result<()> {
    let (path, aside) = (dir.join(name), dir.join(layout::STRAYS).join(host.random_uuid().to_string()));
    host.ensure_folder(&aside).await?;
    host.disk().rename(&path, &aside.join(name)).await.map_err(at_path(&path))?;
    host.sync_folder(&aside).await;
    tracing::warn!("{} belongs to no partition, and was moved to {}", path.display(), aside.display());
    Ok(())
}
