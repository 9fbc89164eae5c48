//! A read-write lock that separates disk reads from the deletion and replacement of segments.

use std::cell::Cell;

use crate::host::Event;

#[derive(Default)]
pub struct SegmentLock {
    /// Incremented when the write lock is taken, and again when it is released. A location looked up under an earlier
    /// version may now be in another file or in none. Nothing is ever loaded under the intermediate version.
    version: Cell<u64>,
    readers: Cell<usize>,
    is_write_locked: Cell<bool>,
    changed: Event,
}

pub struct ReadGuard<'a>(&'a SegmentLock);
pub struct WriteGuard<'a>(&'a SegmentLock);

impl SegmentLock {
    pub fn version(&self) -> u64 {
        self.version.get()
    }

    pub fn is_write_locked(&self) -> bool {
        self.is_write_locked.get()
    }

    /// Returns `None` if the segments have changed since `version`.
    pub async fn read(&self, version: u64) -> Option<ReadGuard<'_>> {
        self.changed.until(|| !self.is_write_locked.get()).await;
        (version == self.version()).then(|| {
            self.readers.set(self.readers.get() + 1);
            ReadGuard(self)
        })
    }

    /// Waits for the reads in progress, and blocks new ones. The caller holds the maintenance lock.
    pub async fn write(&self) -> WriteGuard<'_> {
        assert!(!self.is_write_locked.replace(true));
        self.version.set(self.version() + 1);
        self.changed.until(|| self.readers.get() == 0).await;
        WriteGuard(self)
    }
}

impl Drop for ReadGuard<'_> {
    fn drop(&mut self) {
        if self.0.readers.replace(self.0.readers.get() - 1) == 1 {
            self.0.changed.notify();
        }
    }
}

impl Drop for WriteGuard<'_> {
    fn drop(&mut self) {
        self.0.version.set(self.0.version() + 1);
        self.0.is_write_locked.set(false);
        self.0.changed.notify();
    }
}
