//! Tells the controller which replicas a change of the node's log directories has cost their records.

use super::{NodeError, registration};
use crate::cluster::controller::ReplicaFault;
use crate::cluster::driver::{ControllerClient, RaftDriver};
use crate::cluster::metadata::Node;
use crate::host::{Host, LogDirHealth};
use crate::model::{BrokerEpoch, BrokerId, Map};
use crate::storage::{DataDirError, DataDirs, DirChanges, DirIds, PartitionLocations, create_journal_only_dirs};

/// Returns what the node must register. It must do so only afterwards, because that replaces the evidence.
pub async fn report(
    host: &Host,
    driver: &RaftDriver,
    client: &ControllerClient,
    health: &LogDirHealth,
    dirs: &DataDirs,
    previous: Option<Node>,
) -> Result<DirChanges, NodeError> {
    let Some(previous) = previous else { return Ok(dirs.changes_since(DirIds::default(), None)) };
    let ids = DirIds { online: previous.online_dirs, offline: previous.offline_dirs };
    let changes = dirs.changes_since(ids.clone(), Some(previous.directory_id));
    if !changes.has_lost_dir && changes.appeared.is_empty() {
        return Ok(changes);
    }
    let (disk_host, its_health, image) = (host.with_log_dirs(health), health.clone(), driver.image());
    let locate = host.uncancellable(async move {
        let topic_of = |id| {
            image.partition(id)?.replica_on(previous.id)?;
            Some(image.topic_by_id(id.topic)?.name.clone())
        };
        create_journal_only_dirs(&disk_host, &its_health, &changes, previous.broker_epoch, topic_of).await?;
        PartitionLocations::find(&disk_host, &its_health).await
    });
    let locations = locate.await.map_err(DataDirError::from)?;
    // This and the renewal may take a directory offline.
    let changes = dirs.changes_since(ids.clone(), Some(previous.directory_id));
    let mut lost = Map::<BrokerId, Vec<_>>::default();
    // If none of the previous directories is left, the registration itself says so.
    for (_, id, state) in driver.image().partitions().filter(|_| changes.set_id == previous.directory_id) {
        let is_lost =
            locations.log_dir(id).map_or(changes.has_lost_dir, |dir| changes.outdated.iter().any(|it| it == dir));
        if let Some(replica) = state.replica_on(previous.id).filter(|_| is_lost) {
            lost.entry(replica).or_default().push((id, ReplicaFault::Lost));
        }
    }
    if !lost.is_empty() {
        tracing::warn!(
            "a log directory has been emptied or removed, or has returned after that; its replicas ({}) are copied from \
             other nodes, and a partition that has no other replica stays offline until an unclean election",
            lost.values().map(Vec::len).sum::<usize>()
        );
    }
    for (replica, faults) in lost {
        while let Err(error) = client.report_replica_faults(replica, previous.broker_epoch, faults.clone()).await {
            registration::back_off_or_fail(host, driver, error).await?;
        }
    }
    let (disk_host, outdated) = (host.with_log_dirs(health), changes.outdated.clone());
    let renew = async move { locations.renew(&disk_host, &outdated, BrokerEpoch(previous.broker_epoch.0 + 1)).await };
    host.uncancellable(renew).await.map_err(DataDirError::from)?;
    Ok(dirs.changes_since(ids, Some(previous.directory_id)))
}
