//! Drains the journal: moves the batches that only it holds into their segments, so that its files can be reused.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::LogDir;
use super::fsync::STEP_BYTES;
use crate::host::{Instant, Priority};
use crate::model::Offset;
use crate::storage::pacer::Pacer;
use crate::storage::{Log, MAINTENANCE_CONCURRENCY, for_each_concurrent, log};

/// Repairs and snapshots wait for a drain, so it switches to full speed after this long.
const PACED_TIME_MAX: Duration = Duration::from_secs(4);
/// The fraction of the journal's free space that new batches may fill during a drain before it switches to full speed.
const FILLED_MAX: f64 = 0.6;
/// The fraction that they may fill before the drain stops pausing between steps.
const FILLED_PACED_MAX: f64 = 0.25;
/// Added to the drain's progress, which would otherwise be behind from the first step.
const HEAD_START: f64 = 0.25;
/// Logs with about this many bytes in total share one step, and thus its disk waits.
const SHARED_STEP_BYTES: u64 = STEP_BYTES / 2;

impl LogDir {
    fn is_drain_urgent(&self) -> bool {
        self.urgent_cycle.get().is_some_and(|cycle| cycle >= self.first_undrained_cycle.get())
    }

    pub(super) fn drain_due(&self) -> Option<Instant> {
        self.journal.drain_due(if self.is_drain_urgent() { Duration::ZERO } else { self.resources.limits.journal_age })
    }

    pub(super) async fn drain(&self) -> io::Result<()> {
        if self.is_due(self.drain_due()) {
            let (first_undrained, logs) = self.journal.seal();
            let remaining = self.drain_paced(&logs).await;
            // An fsync flushes the disk cache for all files, so those after the first are cheap.
            self.for_each_log(remaining, async |log| log::store(log).await).await?;
            self.for_each_log(remaining, async |log| log::sync(log).await).await?;
            self.first_undrained_cycle.set(first_undrained);
            self.checkpoint_is_stale.set(true);
        }
        Ok(())
    }

    /// Writes and fsyncs in small steps, so that no append waits long for the disk. Continues while nothing fails and
    /// the journal is not on course to fill up. Returns the unfinished logs.
    async fn drain_paced<'a>(&self, logs: &'a [Rc<Log>]) -> &'a [Rc<Log>] {
        let (host, (held, room)) = (&self.resources.host, self.journal.held_and_free_bytes());
        let (journalled, stored) = (self.journal.written_bytes(), self.stored_bytes.get());
        let (deadline, mut pacer) = (host.now() + PACED_TIME_MAX, Pacer::new(host, Priority::Idle));
        let width =
            (SHARED_STEP_BYTES * logs.len() as u64 / held.max(1)).clamp(1, MAINTENANCE_CONCURRENCY as u64) as usize;
        for finished in (0..logs.len()).step_by(width) {
            let remaining = &logs[finished..];
            let mut behind: Vec<_> = remaining.iter().take(width).map(|log| (log, log.log_end_offset())).collect();
            while !behind.is_empty() {
                let by_bytes = (self.stored_bytes.get() - stored) as f64 / held as f64;
                let progress = by_bytes.max(finished as f64 / logs.len() as f64).min(1.0);
                let filled = (self.journal.written_bytes() - journalled) as f64 / room as f64;
                let is_behind = room == 0 || filled > FILLED_MAX * (HEAD_START + progress);
                if is_behind || host.now() >= deadline || self.is_drain_urgent() || self.is_stopping() {
                    return remaining;
                }
                pacer.priority =
                    if filled > FILLED_PACED_MAX * (HEAD_START + progress) { Priority::Normal } else { Priority::Idle };
                let Ok(()) = self.step(&mut behind).await else { return remaining };
                pacer.pause().await;
            }
        }
        &[]
    }

    /// Stores and fsyncs each log one step towards its offset, and retains in `logs` those that have not reached it.
    async fn step(&self, logs: &mut Vec<(&Rc<Log>, Offset)>) -> io::Result<()> {
        let bytes = STEP_BYTES as usize / logs.len();
        let stores = join_all(logs.iter().map(|(log, end)| log::store_some(log, *end, bytes))).await;
        let mut finished_flags = stores.into_iter().collect::<io::Result<Vec<_>>>()?.into_iter();
        self.unflushed_bytes.set(0);
        for_each_concurrent(logs.iter(), async |(log, _)| log::sync(log).await).await?;
        logs.retain(|_| finished_flags.next() == Some(false));
        Ok(())
    }
}
