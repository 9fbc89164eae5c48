//! Ranger's audit log: counts decisions on the shards, and writes summaries on another thread.
//!
//! Each decision has a counter that only its connection increments. Incrementing it from zero queues it, and the
//! auditor resets it when it writes it. So a decision in constant use is queued once per summary.

mod file;
mod record;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use self::file::AuditFile;
use self::record::{AuditEvent, AuditSummary, Recorder};
use super::engine::Evaluation;
use super::{ProcessInfo, RangerError};
use crate::config::{RangerAudit, RangerConfig};
use crate::model::{Map, Timestamp};
use crate::security::AccessRequest;

/// Beyond this many queued counters, decisions are dropped and counted. A summary that reaches this size is written
/// early.
pub(super) const QUEUED_MAX: usize = 1 << 16;

pub struct AuditQueue {
    /// The receiver never blocks, so sending takes no lock and makes no system call.
    sender: mpsc::SyncSender<Arc<AuditCounter>>,
    pub(super) dropped: AtomicU64,
}

pub struct AuditCounter {
    event: AuditEvent,
    uses: AtomicU64,
    queue: Arc<AuditQueue>,
}

impl AuditCounter {
    pub fn new(queue: &Arc<AuditQueue>, request: &AccessRequest<'_>, decision: Evaluation) -> Arc<Self> {
        Arc::new(Self { event: AuditEvent::new(request, decision), uses: AtomicU64::new(0), queue: queue.clone() })
    }

    /// Its size, including the two counts of its `Arc`.
    pub fn bytes(&self) -> usize {
        size_of::<(usize, usize, Self)>() + self.event.heap_bytes()
    }

    pub fn count(self: &Arc<Self>) {
        if self.uses.fetch_add(1, Ordering::Relaxed) == 0 && self.queue.sender.try_send(self.clone()).is_err() {
            self.queue.dropped.fetch_add(self.uses.swap(0, Ordering::Relaxed), Ordering::Relaxed);
        }
    }
}

pub struct Auditor {
    queue: Arc<AuditQueue>,
    queued: mpsc::Receiver<Arc<AuditCounter>>,
    /// The contents of the next summary, oldest first.
    open: Vec<(Arc<AuditCounter>, AuditSummary)>,
    interval: Duration,
    written: Timestamp,
    recorder: Recorder,
    file: AuditFile,
}

impl Auditor {
    pub(super) fn open(
        audit: &RangerAudit,
        config: &RangerConfig,
        process: &ProcessInfo,
    ) -> Result<(Arc<AuditQueue>, Self), RangerError> {
        let (sender, queued) = mpsc::sync_channel(QUEUED_MAX);
        let queue = Arc::new(AuditQueue { sender, dropped: AtomicU64::new(0) });
        let auditor = Self {
            queue: queue.clone(),
            queued,
            open: Vec::new(),
            interval: audit.summary_interval,
            written: Timestamp::default(),
            recorder: Recorder::new(config, process),
            file: AuditFile::open(audit).map_err(|cause| RangerError::Audit(audit.file.clone(), cause))?,
        };
        Ok((queue, auditor))
    }

    /// Call this several times a second: the records' timestamps are the times of these calls.
    pub fn tick(&mut self, now: Timestamp) {
        self.collect(now);
        if self.open.len() >= QUEUED_MAX || now < self.written || now.since(self.written) >= self.interval {
            self.write(now);
        }
    }

    /// Writes all that has been counted.
    pub fn finish(mut self, now: Timestamp) {
        self.collect(now);
        self.write(now);
    }

    fn collect(&mut self, now: Timestamp) {
        let new = self.queued.try_iter().take(QUEUED_MAX);
        self.open.extend(new.map(|counter| (counter, AuditSummary { first: now, last: now, count: 0 })));
        for (counter, summary) in &mut self.open {
            let count = counter.uses.load(Ordering::Relaxed);
            if count != summary.count {
                (summary.count, summary.last) = (count, now);
            }
        }
    }

    fn write(&mut self, now: Timestamp) {
        self.written = now;
        let open = std::mem::take(&mut self.open);
        let mut merged = Map::<&AuditEvent, AuditSummary>::default();
        for (counter, summary) in &open {
            let sum = merged.entry(&counter.event).or_insert(AuditSummary { count: 0, ..*summary });
            sum.count += counter.uses.swap(0, Ordering::Relaxed);
            sum.last = sum.last.max(summary.last);
        }
        if !merged.is_empty() {
            let lines = merged.iter().map(|(event, summary)| self.recorder.line(event, summary));
            if let Err(error) = self.file.append(lines) {
                let count: u64 = merged.values().map(|summary| summary.count).sum();
                tracing::error!("Ranger's audit has lost up to {count} decisions: cannot write {}: {error}", self.file);
            }
        }
        let dropped = self.queue.dropped.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            tracing::warn!("Ranger's audit has dropped {dropped} decisions, which came faster than it could write");
        }
    }
}
