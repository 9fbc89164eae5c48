//! Counts events on the shards, and writes summaries on another thread.
//!
//! Each event has a counter that only its connection increments. Incrementing it from zero queues it, and the auditor
//! resets it when it writes it. So an event that keeps recurring is queued once per summary.

use std::hash::Hash;
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::file::AuditFile;
use crate::config::AuditConfig;
use crate::model::{Map, Timestamp};

/// Beyond this many queued counters, events are dropped and counted. A summary of a quarter of it is written early.
pub const QUEUED_MAX: usize = 1 << 16;

/// The lines of one kind of audit file.
pub trait AuditFormat {
    /// What log messages call the file.
    const NAME: &str;
    /// Equal events are summarised in one line.
    type Event: Eq + Hash;

    /// Without its line break.
    fn line(&mut self, event: &Self::Event, summary: &AuditSummary) -> Vec<u8>;
}

#[derive(Clone, Copy)]
pub struct AuditSummary {
    pub first: Timestamp,
    pub last: Timestamp,
    pub count: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot write {name} to {}: {cause}", path.display())]
pub struct AuditError {
    name: &'static str,
    path: PathBuf,
    cause: io::Error,
}

pub struct AuditQueue<E> {
    /// The receiver never blocks, so sending takes no lock and makes no system call.
    sender: mpsc::SyncSender<Arc<AuditCounter<E>>>,
    len: AtomicUsize,
    pub dropped: AtomicU64,
}

impl<E> AuditQueue<E> {
    /// How many counters wait to be written.
    pub fn len(&self) -> usize {
        self.len.load(Ordering::Relaxed)
    }
}

pub struct AuditCounter<E> {
    pub event: E,
    uses: AtomicU64,
    queue: Arc<AuditQueue<E>>,
}

impl<E> AuditCounter<E> {
    pub fn new(queue: &Arc<AuditQueue<E>>, event: E) -> Arc<Self> {
        Arc::new(Self { event, uses: AtomicU64::new(0), queue: queue.clone() })
    }

    pub fn count(self: &Arc<Self>) {
        if self.uses.fetch_add(1, Ordering::Relaxed) > 0 {
            return;
        }
        self.queue.len.fetch_add(1, Ordering::Relaxed);
        if self.queue.sender.try_send(self.clone()).is_err() {
            self.queue.len.fetch_sub(1, Ordering::Relaxed);
            self.queue.dropped.fetch_add(self.uses.swap(0, Ordering::Relaxed), Ordering::Relaxed);
        }
    }
}

pub struct Auditor<F: AuditFormat> {
    queue: Arc<AuditQueue<F::Event>>,
    queued: mpsc::Receiver<Arc<AuditCounter<F::Event>>>,
    /// The contents of the next summary, oldest first.
    open: Vec<(Arc<AuditCounter<F::Event>>, AuditSummary)>,
    interval: Duration,
    written: Timestamp,
    format: F,
    file: AuditFile,
}

impl<F: AuditFormat> Auditor<F> {
    pub fn open(config: &AuditConfig, format: F) -> Result<Self, AuditError> {
        let (sender, queued) = mpsc::sync_channel(QUEUED_MAX);
        Ok(Self {
            queue: Arc::new(AuditQueue { sender, len: AtomicUsize::new(0), dropped: AtomicU64::new(0) }),
            queued,
            open: Vec::new(),
            interval: config.summary_interval,
            written: Timestamp::default(),
            format,
            file: AuditFile::open(config).map_err(|cause| AuditError {
                name: F::NAME,
                path: config.file.clone(),
                cause,
            })?,
        })
    }

    pub fn queue(&self) -> Arc<AuditQueue<F::Event>> {
        self.queue.clone()
    }

    /// Call this several times a second: the records' timestamps are the times of these calls.
    pub fn tick(&mut self, now: Timestamp) {
        self.collect(now);
        if self.open.len() >= QUEUED_MAX / 4 || now < self.written || now.since(self.written) >= self.interval {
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
        self.queue.len.fetch_sub(open.len(), Ordering::Relaxed);
        let mut merged = Map::<&F::Event, AuditSummary>::default();
        for (counter, summary) in &open {
            let sum = merged.entry(&counter.event).or_insert(AuditSummary { count: 0, ..*summary });
            sum.count += counter.uses.swap(0, Ordering::Relaxed);
            sum.last = sum.last.max(summary.last);
        }
        if !merged.is_empty() {
            let lines = merged.iter().map(|(event, summary)| [self.format.line(event, summary), b"\n".into()].concat());
            if let Err(error) = self.file.append(lines) {
                let count: u64 = merged.values().map(|summary| summary.count).sum();
                tracing::error!("{} has lost up to {count} events: cannot write {}: {error}", F::NAME, self.file);
            }
        }
        let dropped = self.queue.dropped.swap(0, Ordering::Relaxed);
        if dropped > 0 {
            tracing::warn!("{} has dropped {dropped} events, which came faster than it could write", F::NAME);
        }
    }
}
