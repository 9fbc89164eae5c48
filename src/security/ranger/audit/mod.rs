//! Counts decisions on the shards, and writes their summaries elsewhere.
//!
//! A verdict has a counter that only its connection raises. Raising it from zero puts it in a queue, and the auditor
//! sets it back when he writes it. So a verdict that is used all the time is queued once for each summary.

mod file;
mod record;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use self::file::AuditFile;
use self::record::{Event, Recorder, Summary};
use super::engine::Decision;
use super::{RangerError, Whereabouts};
use crate::config::{RangerAudit, RangerConfig};
use crate::model::{Map, Timestamp};
use crate::security::Question;

/// Beyond it, decisions are dropped and counted. A summary that has as many is written early.
pub(super) const QUEUED_MAX: usize = 1 << 16;

pub struct Queue {
    /// Nobody ever waits to receive, so sending takes no lock and makes no system call.
    sender: mpsc::SyncSender<Arc<Tally>>,
    pub(super) dropped: AtomicU64,
}

pub struct Tally {
    event: Event,
    uses: AtomicU64,
    queue: Arc<Queue>,
}

impl Tally {
    pub fn new(queue: &Arc<Queue>, question: &Question<'_>, decision: Decision) -> Arc<Self> {
        Arc::new(Self { event: Event::new(question, decision), uses: AtomicU64::new(0), queue: queue.clone() })
    }

    /// With the two counters of its `Arc`.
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
    queue: Arc<Queue>,
    queued: mpsc::Receiver<Arc<Tally>>,
    /// What the next summary holds, oldest first.
    open: Vec<(Arc<Tally>, Summary)>,
    interval: Duration,
    written: Timestamp,
    recorder: Recorder,
    file: AuditFile,
}

impl Auditor {
    pub(super) fn open(
        audit: &RangerAudit,
        config: &RangerConfig,
        whereabouts: &Whereabouts,
    ) -> Result<(Arc<Queue>, Self), RangerError> {
        let (sender, queued) = mpsc::sync_channel(QUEUED_MAX);
        let queue = Arc::new(Queue { sender, dropped: AtomicU64::new(0) });
        let auditor = Self {
            queue: queue.clone(),
            queued,
            open: Vec::new(),
            interval: audit.summary_interval,
            written: Timestamp::default(),
            recorder: Recorder::new(config, whereabouts),
            file: AuditFile::open(audit).map_err(|cause| RangerError::Audit(audit.file.clone(), cause))?,
        };
        Ok((queue, auditor))
    }

    /// To be called several times a second: the times in the records are those of these calls.
    pub fn tick(&mut self, now: Timestamp) {
        self.gather(now);
        if self.open.len() >= QUEUED_MAX || now < self.written || now.since(self.written) >= self.interval {
            self.write(now);
        }
    }

    /// Writes all that has been counted.
    pub fn finish(mut self, now: Timestamp) {
        self.gather(now);
        self.write(now);
    }

    fn gather(&mut self, now: Timestamp) {
        let new = self.queued.try_iter().take(QUEUED_MAX);
        self.open.extend(new.map(|tally| (tally, Summary { first: now, last: now, count: 0 })));
        for (tally, summary) in &mut self.open {
            let count = tally.uses.load(Ordering::Relaxed);
            if count != summary.count {
                (summary.count, summary.last) = (count, now);
            }
        }
    }

    fn write(&mut self, now: Timestamp) {
        self.written = now;
        let open = std::mem::take(&mut self.open);
        let mut merged = Map::<&Event, Summary>::default();
        for (tally, summary) in &open {
            let sum = merged.entry(&tally.event).or_insert(Summary { count: 0, ..*summary });
            sum.count += tally.uses.swap(0, Ordering::Relaxed);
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
