//! A log's locks, and guards that prove to a function that its caller holds them.

use std::rc::Rc;

use super::Log;
use super::segment_lock::{SegmentLock, WriteGuard};
use super::writer::Writer;
use crate::host::{Mutex, MutexGuard};

/// The locks are taken in the order of the fields.
#[derive(Default)]
pub struct Locks {
    /// Held while closed segments or pages of aborted transactions are deleted or replaced.
    pub maintenance: Mutex,
    pub snapshotting: Mutex,
    pub segments: SegmentLock,
    /// Taken through [`Writer`].
    pub writer: Mutex,
}

/// Excludes retention, compaction and snapshots, but neither reads nor writes.
pub struct BackgroundPaused<'a> {
    log: &'a Rc<Log>,
    _guards: (MutexGuard<'a>, MutexGuard<'a>),
}

impl<'a> BackgroundPaused<'a> {
    pub async fn lock(log: &'a Rc<Log>) -> Self {
        Self { log, _guards: (log.locks.maintenance.lock().await, log.locks.snapshotting.lock().await) }
    }

    pub async fn lock_rest(self) -> Exclusive<'a> {
        let _segments = self.log.locks.segments.write().await;
        Exclusive { _segments, writer: Writer::lock(self.log).await, _paused: self }
    }
}

/// Excludes everything that reads or modifies the log's files.
pub struct Exclusive<'a> {
    _segments: WriteGuard<'a>,
    writer: Writer<'a>,
    _paused: BackgroundPaused<'a>,
}

impl<'a> Exclusive<'a> {
    pub async fn lock(log: &'a Rc<Log>) -> Self {
        BackgroundPaused::lock(log).await.lock_rest().await
    }

    pub fn writer(&self) -> &Writer<'a> {
        &self.writer
    }

    pub fn log(&self) -> &'a Rc<Log> {
        self.writer.log()
    }
}
