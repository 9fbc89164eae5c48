//! A shard's scrubber. It reads and verifies all stored data, so that corruption is repaired before a second fault
//! turns it into data loss.

use std::ops::Range;
use std::rc::{Rc, Weak};
use std::time::Duration;

use super::ReplicaManager;
use crate::metrics::ScrubProgress;
use crate::model::Offset;
use crate::storage::Log;

/// Delays the first pass, because after startup followers need to catch up and caches need to fill.
const FIRST_PASS_DELAY: Duration = Duration::from_secs(60);
/// Each read is charged at least this size, so that many small logs do not cause a high read rate.
const READ_BYTES_MIN: usize = 64 << 10;

impl ReplicaManager {
    pub fn scrub_progress(&self) -> ScrubProgress {
        self.scrub.get()
    }

    /// Runs until shutdown.
    pub(super) async fn run_scrubber(self: Rc<Self>) {
        let mut delay = FIRST_PASS_DELAY.min(self.config.scrub_interval);
        while self.config.scrub_bytes_per_second > 0 && !self.stopping.get() {
            self.host.sleep(delay).await;
            let began = self.host.now();
            self.scrub_all().await;
            delay = self.config.scrub_interval.saturating_sub(self.host.now() - began);
        }
    }

    async fn scrub_all(&self) {
        let segments_of = |log: &Rc<Log>| {
            let log_ref = Rc::downgrade(log);
            log.segments().into_iter().map(move |(offsets, size)| (log_ref.clone(), offsets, size))
        };
        let mut segments = Vec::from_iter(self.replicas.borrow().partitions().flat_map(|it| segments_of(it.log())));
        // Start at a random segment. Otherwise a node that restarts more often than a pass takes would never verify the
        // later ones.
        let first = self.host.random() as usize % segments.len().max(1);
        segments.rotate_left(first);
        let mut remaining_bytes = segments.iter().map(|(.., size)| size).sum();
        for (log, offsets, size) in segments.into_iter().take_while(|_| !self.stopping.get()) {
            self.scrub.update(|progress| ScrubProgress { remaining_bytes, ..progress });
            self.scrub_segment(&log, offsets).await;
            remaining_bytes -= size;
        }
        self.scrub.update(|progress| ScrubProgress { passes: progress.passes + 1, remaining_bytes: 0, ..progress });
    }

    async fn scrub_segment(&self, log: &Weak<Log>, mut offsets: Range<Offset>) {
        while !offsets.is_empty() && !self.stopping.get() {
            let Some(log) = log.upgrade() else { return };
            let (next, bytes) = log.scrub(offsets.start).await.unwrap_or((offsets.end, 0));
            drop(log);
            offsets.start = next;
            self.scrub.update(|progress| ScrubProgress {
                verified_bytes: progress.verified_bytes + bytes as u64,
                remaining_bytes: progress.remaining_bytes.saturating_sub(bytes as u64),
                ..progress
            });
            let seconds = bytes.max(READ_BYTES_MIN) as f64 / self.config.scrub_bytes_per_second as f64;
            self.host.sleep(Duration::from_secs_f64(seconds)).await;
        }
    }
}
