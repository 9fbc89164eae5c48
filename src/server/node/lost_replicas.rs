//! Tells the controller which replicas a change of the node's log directories has cost their records.

use std::path::PathBuf;

use super::{NodeError, registration};
use crate::cluster::controller::ReplicaFault;
use crate::cluster::driver::{ControllerClient, RaftDriver};
use crate::cluster::metadata::Node;
use crate::host::Host;
use crate::model::{BrokerId, Map};
use crate::storage::{self, DataDirError, DirChanges};

/// Call it before the node registers, because the new registration replaces the evidence.
pub async fn report(
    host: &Host,
    driver: &RaftDriver,
    client: &ControllerClient,
    previous: &Node,
    changes: &DirChanges,
    online: Vec<PathBuf>,
) -> Result<(), NodeError> {
    // If none of the previous directories is left, the registration itself says so.
    if changes.set_id != previous.directory_id || (!changes.has_lost_dir && changes.outdated.is_empty()) {
        return Ok(());
    }
    let its_host = host.clone();
    let locate = async move { storage::locate_partitions(&its_host, &online).await };
    let locations = host.uncancellable(locate).await.map_err(DataDirError::from)?;
    let mut lost = Map::<BrokerId, Vec<_>>::default();
    for (_, id, state) in driver.image().partitions() {
        let is_lost = locations.get(&id).map_or(changes.has_lost_dir, |dir| changes.outdated.contains(dir));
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
    Ok(())
}
