//! Finds the logs that have only journal entries, and gives them directories where that decides which copy is current.
//!
//! A node with one log dir creates a partition's directory only when it drains the journal. If another log dir appears
//! before that, it may hold an older or a newer copy of the partition.

use std::io;
use std::path::{Path, PathBuf};

use super::checkpoint::{Checkpoint, Manifest};
use super::log::LogIdentity;
use super::strays::unless_offline;
use super::{DirChanges, PartitionLocations, journal, layout};
use crate::host::{Host, LogDirHealth, at_path};
use crate::model::{BrokerEpoch, Map, PartitionId, Set, ShardId, TopicName};
use crate::protocol::wire::stored;

/// Before the epoch of every directory, including those that record none.
const OLDEST: BrokerEpoch = BrokerEpoch(-1);

/// Creates an empty directory for each such log that is outdated or has another copy. `previous` is the epoch of the
/// node's last registration, and `topic_of` names the partitions that it has replicas of.
pub async fn create_journal_only_dirs(
    host: &Host,
    health: &LogDirHealth,
    changes: &DirChanges,
    previous: BrokerEpoch,
    topic_of: impl Fn(PartitionId) -> Option<TopicName>,
) -> io::Result<()> {
    let locations = PartitionLocations::find(host, health).await?;
    let mut journals = Map::<PartitionId, Vec<PathBuf>>::default();
    for log_dir in health.online() {
        for id in unless_offline(host, &log_dir, unlisted_logs(host, &log_dir).await)? {
            journals.entry(id).or_default().push(log_dir.clone());
        }
    }
    for (&log, log_dirs) in &journals {
        let Some(topic) = topic_of(log) else { continue };
        let has_copies = log_dirs.len() > 1 || locations.log_dir(log).is_some();
        for log_dir in log_dirs.iter().filter(|dir| has_copies || changes.outdated.contains(dir)) {
            let created_in = if changes.appeared.contains(log_dir) { OLDEST } else { previous };
            let identity = LogIdentity { log, created_in, ..LogIdentity::default() };
            let dir = log_dir.join(layout::partition_dir_name(&topic, log.index));
            unless_offline(host, log_dir, create_dir(host, &dir, &identity).await)?;
        }
    }
    Ok(())
}

/// The logs with journal entries that no checkpoint or manifest lists. Recovery reports the files that are corrupt, and
/// the listed logs whose directories are missing.
async fn unlisted_logs(host: &Host, log_dir: &Path) -> io::Result<Set<PartitionId>> {
    let list = async |dir: &Path| host.list_if_present(dir).await.map(Option::unwrap_or_default);
    let (mut logs, mut listed) = (Set::default(), Vec::new());
    for shard in list(&log_dir.join(layout::JOURNALS)).await?.iter().filter_map(|it| it.name.parse().ok().map(ShardId))
    {
        let dir = layout::journal_dir(log_dir, shard);
        let bytes = host.read_if_present(&dir.join(layout::CHECKPOINT)).await?;
        if let Some(checkpoint) = bytes.and_then(|bytes| stored::open::<Checkpoint>(&bytes).ok()) {
            logs.extend(journal::logs_with_entries(host, &dir, &checkpoint).await?);
            listed.extend(checkpoint.logs);
        }
        let bytes = host.read_if_present(&layout::manifest(log_dir, shard)).await?;
        listed.extend(bytes.and_then(|bytes| stored::open::<Manifest>(&bytes).ok()).unwrap_or_default().logs);
    }
    listed.iter().for_each(|point| _ = logs.swap_remove(&point.log));
    Ok(logs)
}

/// Changes nothing if the directory has any file but a temporary identity.
async fn create_dir(host: &Host, dir: &Path, identity: &LogIdentity) -> io::Result<()> {
    let is_temporary = |name: &str| name.starts_with(layout::LOG_IDENTITY) && name != layout::LOG_IDENTITY;
    match host.list_if_present(dir).await? {
        Some(entries) if !entries.iter().all(|entry| is_temporary(&entry.name)) => return Ok(()),
        Some(_) => {}
        None => _ = host.disk().create_dir(dir).await.map_err(at_path(dir))?,
    }
    host.fsync_dir(dir.parent().expect("it is in a log dir")).await?;
    host.replace_file(&dir.join(layout::LOG_IDENTITY), stored::seal(identity)).await
}
