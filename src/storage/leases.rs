//! Leases that decide which [`Log`](super::Log) on a node owns a partition's files.
//!
//! A partition can move to another core, or come back, while its previous log is still being closed. Each log therefore
//! takes a lease before it writes anything, and keeps it until no journal, checkpoint or manifest of its core refers to
//! it. So the disks never hold two instances of one partition.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::checkpoint::RecoveryPoint;
use crate::model::{Map, PartitionId};

/// Distinguishes the logs of one process, including logs of the same partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogSerial(u64);

/// Clones share one table, which has an entry for each replica on the node.
#[derive(Clone, Debug, Default)]
pub struct LogLeases(Arc<Mutex<LeaseTable>>);

#[derive(Debug, Default)]
struct LeaseTable {
    serials: u64,
    states: Map<PartitionId, LeaseState>,
    /// Passed from the first phase of recovery to the second, which may run on another shard.
    recovery_points: Map<PartitionId, RecoveryPoint>,
}

#[derive(Debug)]
enum LeaseState {
    Held,
    Released { by: LogSerial, dir: PathBuf },
}

pub struct Lease {
    leases: LogLeases,
    log: PartitionId,
    /// The table entry to set when the lease is dropped.
    state_on_drop: Option<LeaseState>,
}

impl LogLeases {
    fn table(&self) -> MutexGuard<'_, LeaseTable> {
        self.0.lock().expect("a panic ends the process")
    }

    pub(super) fn next_serial(&self) -> LogSerial {
        let mut table = self.table();
        table.serials += 1;
        LogSerial(table.serials)
    }

    /// Succeeds only if the partition has no files on this node.
    pub(super) fn lease_vacant(&self, log: PartitionId) -> Option<Lease> {
        self.lease_if(log, |state| state.is_none())
    }

    /// Also succeeds if a released log has left its directory behind.
    pub(super) fn lease(&self, log: PartitionId) -> Option<Lease> {
        self.lease_if(log, |state| !matches!(state, Some(LeaseState::Held)))
    }

    /// Succeeds only if no other log has taken over the directory that this log released.
    pub(super) fn reclaim(&self, log: PartitionId, serial: LogSerial) -> Option<Lease> {
        self.lease_if(log, |state| matches!(state, Some(LeaseState::Released { by, .. }) if *by == serial))
    }

    fn lease_if(&self, log: PartitionId, is_free: impl Fn(Option<&LeaseState>) -> bool) -> Option<Lease> {
        let states = &mut self.table().states;
        let state_on_drop = is_free(states.get(&log)).then(|| states.insert(log, LeaseState::Held))?;
        Some(Lease { leases: self.clone(), log, state_on_drop })
    }

    pub(super) fn save_recovery_points(&self, known: impl IntoIterator<Item = RecoveryPoint>) {
        let mut table = self.table();
        known.into_iter().for_each(|known| known.merge_into(&mut table.recovery_points));
    }

    pub(super) fn take_recovery_point(&self, log: PartitionId) -> Option<RecoveryPoint> {
        self.table().recovery_points.swap_remove(&log)
    }
}

impl Lease {
    /// The directory that the previous log left behind, until [`Self::clear_inherited`] is called.
    pub fn inherited(&self) -> Option<&Path> {
        match &self.state_on_drop {
            Some(LeaseState::Released { dir, .. }) => Some(dir),
            _ => None,
        }
    }

    /// Called once the inherited directory has been opened or deleted.
    pub fn clear_inherited(&mut self) {
        self.state_on_drop = None;
    }

    pub fn release(mut self, by: LogSerial, dir: PathBuf) {
        self.state_on_drop = Some(LeaseState::Released { by, dir });
    }

    /// Keeps the lease held forever. References to the log remain on disk, so this process must not create another for
    /// the partition.
    pub fn poison(mut self) {
        self.state_on_drop = Some(LeaseState::Held);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let states = &mut self.leases.table().states;
        match self.state_on_drop.take() {
            Some(state) => states.insert(self.log, state),
            None => states.swap_remove(&self.log),
        };
    }
}
