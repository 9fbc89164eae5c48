//! The node's registry of who owns each partition's directory.
//!
//! A partition can move to another core, or come back, while its previous log is still being closed or deleted.
//! Ownership therefore has two levels:
//!
//! - A shard *claims* a partition for as long as it hosts the replica. So a replica is on one shard at a time.
//! - A log holds the *lease* from before its first write until no journal, checkpoint or manifest of its core refers to
//!   it. So the disks never hold two instances of one partition. A deleted log's lease outlasts its shard's claim.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use super::Log;
use super::checkpoint::RecoveryPoint;
use super::log_dir::ReclaimRequest;
use crate::host::mailbox::{self, Receiver, Sender};
use crate::model::{BrokerEpoch, Map, PartitionId, Set, ShardId};

/// Distinguishes the logs of one process, including logs of the same partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogSerial(u64);

/// The result of a shard's attempt to claim a partition.
#[derive(Debug, PartialEq, Eq)]
pub enum Claim {
    /// There is no directory to take over.
    New,
    /// The shard must adopt the directory that another log has released in this log dir.
    Released { log_dir: PathBuf },
    /// Another shard still has the claim.
    InUse,
    /// Its files are, or may be, in an offline log dir. The claim is not taken.
    Offline,
}

/// Which earlier log of the partition, if any, the holder of a lease continues.
#[derive(Clone, Copy)]
pub enum LeasePurpose {
    /// That of the previous process
    Recovery,
    /// One that has been released
    Adoption,
    NewLog,
}

/// Clones share one table. It is not on the produce or fetch path.
#[derive(Clone)]
pub struct PartitionOwners(Arc<Shared>);

struct Shared {
    broker_epoch: BrokerEpoch,
    table: Mutex<Table>,
    /// One per shard, notified when any shard gives up a claim.
    wakeups: Vec<(Sender<()>, Receiver<()>)>,
}

#[derive(Default)]
struct Table {
    serials: u64,
    /// A partition that is unclaimed and vacant has no entry.
    entries: Map<PartitionId, Entry>,
    /// Passed from the first phase of recovery to the second, which may run on another shard.
    recovery_points: Map<PartitionId, RecoveryPoint>,
    /// Each shard's log dirs whose journal, checkpoint and manifest may still be the previous process's.
    unrenewed: Set<(ShardId, PathBuf)>,
    /// The partitions that those files name. A new log of one must not write, or a startup would apply them to it.
    named_at_startup: Set<PartitionId>,
    /// The directories that a newer one of the same partition has replaced, until recovery has passed over them.
    superseded: Set<PathBuf>,
    /// One for each log dir of each shard, since all of them hold preallocated space.
    reclaimers: Vec<Sender<ReclaimRequest>>,
}

#[derive(Default, PartialEq)]
struct Entry {
    is_claimed: bool,
    /// Never reset, because a second directory must not be created while the first may return.
    is_offline: bool,
    files: Files,
}

#[derive(Default, PartialEq)]
enum Files {
    #[default]
    Vacant,
    Leased,
    Released {
        by: LogSerial,
        dir: PathBuf,
    },
}

impl Entry {
    fn is_left_by(&self, log: LogSerial) -> bool {
        !self.is_claimed && matches!(self.files, Files::Released { by, .. } if by == log)
    }
}

impl PartitionOwners {
    pub fn new(cores: u16, broker_epoch: BrokerEpoch) -> Self {
        let wakeups = (0..cores).map(|_| mailbox::queue(1)).collect();
        Self(Arc::new(Shared { broker_epoch, table: Mutex::default(), wakeups }))
    }

    pub(super) fn broker_epoch(&self) -> BrokerEpoch {
        self.0.broker_epoch
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.0.table.lock().expect("a panic ends the process")
    }

    fn with_entry<T>(&self, partition: PartitionId, change: impl FnOnce(&mut Entry) -> T) -> T {
        let entries = &mut self.table().entries;
        let entry = entries.entry(partition).or_default();
        let result = change(entry);
        if *entry == Entry::default() {
            entries.swap_remove(&partition);
        }
        result
    }

    pub fn claim(&self, partition: PartitionId) -> Claim {
        self.with_entry(partition, |entry| match &entry.files {
            _ if entry.is_offline => Claim::Offline,
            _ if std::mem::replace(&mut entry.is_claimed, true) => Claim::InUse,
            Files::Released { dir, .. } => {
                Claim::Released { log_dir: dir.parent().expect("it is in a log dir").into() }
            }
            Files::Vacant | Files::Leased => Claim::New,
        })
    }

    /// Called once the partition's log has been released or deleted.
    pub fn unclaim(&self, partition: PartitionId) {
        self.with_entry(partition, |entry| entry.is_claimed = false);
        self.0.wakeups.iter().for_each(|(sender, _)| sender.try_send(()));
    }

    /// Every later claim gets [`Claim::Offline`].
    pub fn mark_offline(&self, partition: PartitionId) {
        self.with_entry(partition, |entry| entry.is_offline = true);
    }

    pub(super) fn is_offline(&self, partition: PartitionId) -> bool {
        self.with_entry(partition, |entry| entry.is_offline)
    }

    pub(super) fn add_superseded(&self, dir: PathBuf) {
        self.table().superseded.insert(dir);
    }

    pub(super) fn is_superseded(&self, dir: &Path) -> bool {
        self.table().superseded.contains(dir)
    }

    pub(super) fn take_superseded(&self) -> Set<PathBuf> {
        std::mem::take(&mut self.table().superseded)
    }

    /// Waits until some claim has been given up since the shard's last call.
    pub async fn wait_for_unclaim(&self, shard: ShardId) {
        let _ = self.0.wakeups[usize::from(shard.0)].1.receive().await;
    }

    /// Whether `log` has released a directory that no shard has claimed since.
    pub fn is_left_by(&self, log: &Log) -> bool {
        self.with_entry(log.id(), |entry| entry.is_left_by(log.serial()))
    }

    pub(super) fn next_serial(&self) -> LogSerial {
        let mut table = self.table();
        table.serials += 1;
        LogSerial(table.serials)
    }

    /// Called before the files of that shard and log dir are recovered.
    pub(super) fn expect_renewal(&self, shard: ShardId, log_dir: &Path) {
        self.table().unrenewed.insert((shard, log_dir.to_owned()));
    }

    pub(super) fn add_named_at_startup(&self, partitions: impl Iterator<Item = PartitionId>) {
        self.table().named_at_startup.extend(partitions);
    }

    /// The shard's files in that log dir now name only its open logs.
    pub(super) fn on_renewed(&self, shard: ShardId, log_dir: &Path) {
        let mut table = self.table();
        if table.unrenewed.swap_remove(&(shard, log_dir.to_owned())) && table.unrenewed.is_empty() {
            table.named_at_startup = Set::default();
        }
    }

    /// Succeeds only if no file on this node belongs to the partition or names it.
    pub(super) fn lease_vacant(&self, partition: PartitionId) -> Option<Lease> {
        let is_named = self.table().named_at_startup.contains(&partition);
        self.lease_if(partition, |entry| entry.files == Files::Vacant && !is_named)
    }

    /// Also succeeds if a released log has left its directory behind.
    pub(super) fn lease(&self, partition: PartitionId, purpose: LeasePurpose) -> Option<Lease> {
        let is_named = self.table().named_at_startup.contains(&partition);
        self.lease_if(partition, |entry| match (&entry.files, purpose) {
            (Files::Leased, _) => false,
            (_, LeasePurpose::Recovery) | (Files::Released { .. }, LeasePurpose::Adoption) => true,
            _ => !is_named,
        })
    }

    /// Succeeds only if nobody has claimed or leased the directory since `log` released it.
    pub(super) fn lease_back(&self, partition: PartitionId, log: LogSerial) -> Option<Lease> {
        self.lease_if(partition, |entry| entry.is_left_by(log))
    }

    fn lease_if(&self, partition: PartitionId, is_free: impl Fn(&Entry) -> bool) -> Option<Lease> {
        let take = |entry: &mut Entry| is_free(entry).then(|| std::mem::replace(&mut entry.files, Files::Leased));
        Some(Lease { files_on_drop: self.with_entry(partition, take)?, owners: self.clone(), partition })
    }

    /// The queue holds one request, and further senders wait.
    pub(super) fn add_reclaimer(&self) -> Receiver<ReclaimRequest> {
        let (sender, requests) = mailbox::queue(1);
        self.table().reclaimers.push(sender);
        requests
    }

    pub(super) fn reclaimers(&self) -> Vec<Sender<ReclaimRequest>> {
        self.table().reclaimers.clone()
    }

    pub(super) fn save_recovery_points(&self, known: impl IntoIterator<Item = RecoveryPoint>) {
        let mut table = self.table();
        known.into_iter().for_each(|known| known.merge_into(&mut table.recovery_points));
    }

    pub(super) fn take_recovery_point(&self, partition: PartitionId) -> Option<RecoveryPoint> {
        self.table().recovery_points.swap_remove(&partition)
    }
}

pub struct Lease {
    owners: PartitionOwners,
    partition: PartitionId,
    /// What the table shows once the lease is dropped.
    files_on_drop: Files,
}

impl Lease {
    /// The directory that the previous log left behind, until [`Self::clear_inherited`] is called.
    pub fn inherited(&self) -> Option<&Path> {
        match &self.files_on_drop {
            Files::Released { dir, .. } => Some(dir),
            _ => None,
        }
    }

    /// Called once the inherited directory has been opened or deleted.
    pub fn clear_inherited(&mut self) {
        self.files_on_drop = Files::Vacant;
    }

    pub fn release(mut self, by: LogSerial, dir: PathBuf) {
        self.files_on_drop = Files::Released { by, dir };
    }

    /// Keeps the lease held forever. References to the log remain on disk, so this process must not create another for
    /// the partition.
    pub fn poison(mut self) {
        self.files_on_drop = Files::Leased;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.owners.with_entry(self.partition, |entry| entry.files = std::mem::take(&mut self.files_on_drop));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Uuid;

    const PARTITION: PartitionId = PartitionId { topic: Uuid([7; 16]), index: 0 };

    #[test]
    fn a_released_directory_goes_to_the_next_shard_that_claims_it_and_cannot_be_taken_back() {
        let owners = PartitionOwners::new(2, BrokerEpoch(0));
        let log = owners.next_serial();
        assert_eq!(owners.claim(PARTITION), Claim::New);
        owners.lease_vacant(PARTITION).unwrap().release(log, "/a/t-0".into());
        assert_eq!(owners.claim(PARTITION), Claim::InUse);
        owners.unclaim(PARTITION);
        assert_eq!(owners.claim(PARTITION), Claim::Released { log_dir: "/a".into() });
        assert!(owners.lease_back(PARTITION, log).is_none());
        assert_eq!(owners.lease(PARTITION, LeasePurpose::Adoption).unwrap().inherited(), Some(Path::new("/a/t-0")));
    }

    #[test]
    fn a_replica_that_returns_during_its_deletion_is_new_but_waits_for_the_lease() {
        let owners = PartitionOwners::new(1, BrokerEpoch(0));
        let deleting = owners.lease_vacant(PARTITION).unwrap();
        assert_eq!(owners.claim(PARTITION), Claim::New);
        assert!(owners.lease(PARTITION, LeasePurpose::Adoption).is_none());
        drop(deleting);
        assert!(owners.lease(PARTITION, LeasePurpose::Adoption).is_some());
        owners.unclaim(PARTITION);
        assert!(owners.table().entries.is_empty());
    }
}
