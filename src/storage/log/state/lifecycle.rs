//! Whether a log accepts appends, and what it owns on disk.

use crate::storage::owners::Lease;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Open,
    /// Its files are left for another log, on any shard, to adopt.
    Released,
    /// Its files are deleted.
    Deleted,
    /// Its log dir is offline, and its files stay as they are.
    Offline,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DirState {
    /// An existing directory with this name may still belong to a deleted topic.
    Missing,
    /// Created by this log, but not yet known to be durable.
    Created,
    Ready,
}

/// Invariant: a log that is not open is not writable, and never becomes so again.
pub struct Lifecycle {
    status: Status,
    /// Set while the log is not writable, to the free space that its repair requires.
    room_needed: Option<u64>,
    /// Without the lease, the log must not write anything to disk.
    lease: Option<Lease>,
    dir: DirState,
}

impl Lifecycle {
    pub fn new(lease: Option<Lease>) -> Self {
        Self { status: Status::Open, room_needed: None, lease, dir: DirState::Missing }
    }

    pub fn is_open(&self) -> bool {
        self.status == Status::Open
    }

    pub fn is_writable(&self) -> bool {
        self.room_needed.is_none()
    }

    /// The free space needed to make the log writable again. `None` if it is writable or closed.
    pub fn room_needed(&self) -> Option<u64> {
        self.room_needed.filter(|_| self.is_open())
    }

    pub fn on_failed(&mut self, room_needed: u64) {
        self.room_needed = Some(room_needed);
    }

    pub fn on_repaired(&mut self) {
        assert!(self.is_open());
        self.room_needed = None;
    }

    pub fn on_released(&mut self) {
        (self.status, self.room_needed) = (Status::Released, Some(0));
    }

    /// Returns the previous status. The unwritten batches must have been rolled back.
    pub fn close(&mut self, status: Status) -> Status {
        assert!(!self.is_writable());
        std::mem::replace(&mut self.status, status)
    }

    pub fn dir(&self) -> DirState {
        self.dir
    }

    pub fn set_dir(&mut self, dir: DirState) {
        self.dir = dir;
    }

    pub fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref()
    }

    pub fn set_lease(&mut self, lease: Lease) {
        assert!(self.lease.replace(lease).is_none(), "a partition has one lease");
    }

    pub fn take_lease(&mut self) -> Option<Lease> {
        self.lease.take()
    }

    /// The directory that the partition's previous log left behind has been opened or deleted.
    pub fn clear_inherited_dir(&mut self) {
        self.lease.iter_mut().for_each(Lease::clear_inherited);
    }
}
