//! Which [`Log`](super::Log) of a node may have a partition's files.
//!
//! A partition can leave a core and come to another, or come back, while its former log is still being put away. Each
//! log therefore takes a lease before it writes anything, and keeps it until no journal, checkpoint or roster of its
//! core names it. So the disks never hold two lives of one partition.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::checkpoint::Known;
use crate::model::{Map, PartitionId};

/// Tells apart the logs of one process, also those of the same partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Serial(u64);

/// Its clones are one and the same. It has an entry for each replica of the node.
#[derive(Clone, Debug, Default)]
pub struct Tenancy(Arc<Mutex<Register>>);

#[derive(Debug, Default)]
struct Register {
    serials: u64,
    tenants: Map<PartitionId, Tenant>,
    /// What the first step of recovery leaves for the second, which may be another shard's.
    known: Map<PartitionId, Known>,
}

#[derive(Debug)]
enum Tenant {
    Present,
    Left { by: Serial, folder: PathBuf },
}

pub struct Lease {
    tenancy: Tenancy,
    log: PartitionId,
    /// What the register says once the lease is dropped.
    afterwards: Option<Tenant>,
}

impl Tenancy {
    fn register(&self) -> MutexGuard<'_, Register> {
        self.0.lock().expect("a panic ends the process")
    }

    pub(super) fn next_serial(&self) -> Serial {
        let mut register = self.register();
        register.serials += 1;
        Serial(register.serials)
    }

    /// Only if the partition has no files on the node.
    pub(super) fn lease_vacant(&self, log: PartitionId) -> Option<Lease> {
        self.lease_if(log, |tenant| tenant.is_none())
    }

    /// Also if a log that was released has left its folder.
    pub(super) fn lease(&self, log: PartitionId) -> Option<Lease> {
        self.lease_if(log, |tenant| !matches!(tenant, Some(Tenant::Present)))
    }

    /// Only if nobody has come for the folder that this log has left.
    pub(super) fn lease_again(&self, log: PartitionId, serial: Serial) -> Option<Lease> {
        self.lease_if(log, |tenant| matches!(tenant, Some(Tenant::Left { by, .. }) if *by == serial))
    }

    fn lease_if(&self, log: PartitionId, is_free: impl Fn(Option<&Tenant>) -> bool) -> Option<Lease> {
        let tenants = &mut self.register().tenants;
        let afterwards = is_free(tenants.get(&log)).then(|| tenants.insert(log, Tenant::Present))?;
        Some(Lease { tenancy: self.clone(), log, afterwards })
    }

    pub(super) fn pass_on(&self, known: impl IntoIterator<Item = Known>) {
        let mut register = self.register();
        known.into_iter().for_each(|known| known.merge_into(&mut register.known));
    }

    pub(super) fn take_known(&self, log: PartitionId) -> Option<Known> {
        self.register().known.swap_remove(&log)
    }
}

impl Lease {
    /// The folder that the log before this one has left, until it is settled.
    pub fn inherited(&self) -> Option<&Path> {
        match &self.afterwards {
            Some(Tenant::Left { folder, .. }) => Some(folder),
            _ => None,
        }
    }

    /// The inherited folder has been opened or removed.
    pub fn settle(&mut self) {
        self.afterwards = None;
    }

    pub fn leave(mut self, by: Serial, folder: PathBuf) {
        self.afterwards = Some(Tenant::Left { by, folder });
    }

    /// Traces of the log remain, so this process must not begin another.
    pub fn forfeit(mut self) {
        self.afterwards = Some(Tenant::Present);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let tenants = &mut self.tenancy.register().tenants;
        match self.afterwards.take() {
            Some(tenant) => tenants.insert(self.log, tenant),
            None => tenants.swap_remove(&self.log),
        };
    }
}
