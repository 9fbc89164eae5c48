//! Moving what is only in the journal into the segments, so that the journal's files can be used again.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::Store;
use super::syncing::STEP_BYTES;
use crate::host::{Haste, Instant};
use crate::model::Offset;
use crate::storage::pacer::Pacer;
use crate::storage::{Log, UPKEEP_WIDTH, for_all};

/// Repairs and snapshots wait for a drain, so after this long it hurries.
const GENTLE_TIME_MAX: Duration = Duration::from_secs(4);
/// Over a whole drain, new batches may fill this share of the journal's free room before it hurries,
const FILLED_MAX: f64 = 0.6;
/// and this share before it stops resting between its steps.
const FILLED_AT_EASE: f64 = 0.25;
/// It is taken to be this much further than it is, or it would be behind from its first step on.
const HEAD_START: f64 = 0.25;
/// Logs that have about this much between them share a step, and so its waits for the disk.
const SHARED_STEP_BYTES: u64 = STEP_BYTES / 2;

impl Store {
    fn is_drain_urgent(&self) -> bool {
        self.urgent_lap.get().is_some_and(|lap| lap >= self.first_undrained_lap.get())
    }

    pub(super) fn drain_due(&self) -> Option<Instant> {
        self.journal.drain_due(if self.is_drain_urgent() { Duration::ZERO } else { self.resources.limits.journal_age })
    }

    pub(super) async fn drain(&self) -> io::Result<()> {
        if self.is_due(self.drain_due()) {
            let (first_undrained, logs) = self.journal.seal();
            let left = self.drain_gently(&logs).await;
            // A sync empties the disk's cache for every file, so those after the first find little left to do.
            for_all(left, async |log| log.store().await).await?;
            for_all(left, async |log| log.sync().await).await?;
            self.first_undrained_lap.set(first_undrained);
            self.checkpoint_is_stale.set(true);
        }
        Ok(())
    }

    /// Writes and syncs in small steps, so that no append waits long for the disk. It keeps that up while nothing fails
    /// and it would end with room left in the journal, and returns the logs that it has not finished.
    async fn drain_gently<'a>(&self, logs: &'a [Rc<Log>]) -> &'a [Rc<Log>] {
        let (host, (held, room)) = (&self.resources.host, self.journal.held_and_free_bytes());
        let (journalled, stored) = (self.journal.written_bytes(), self.stored_bytes.get());
        let (deadline, mut pacer) = (host.now() + GENTLE_TIME_MAX, Pacer::new(host, Haste::Gentle));
        let width = (SHARED_STEP_BYTES * logs.len() as u64 / held.max(1)).clamp(1, UPKEEP_WIDTH as u64) as usize;
        for finished in (0..logs.len()).step_by(width) {
            let left = &logs[finished..];
            let mut behind: Vec<_> = left.iter().take(width).map(|log| (log, log.end())).collect();
            while !behind.is_empty() {
                let by_bytes = (self.stored_bytes.get() - stored) as f64 / held as f64;
                let progress = by_bytes.max(finished as f64 / logs.len() as f64).min(1.0);
                let filled = (self.journal.written_bytes() - journalled) as f64 / room as f64;
                let is_behind = room == 0 || filled > FILLED_MAX * (HEAD_START + progress);
                if is_behind || host.now() >= deadline || self.is_drain_urgent() || self.is_stopping() {
                    return left;
                }
                pacer.haste =
                    if filled > FILLED_AT_EASE * (HEAD_START + progress) { Haste::Hurried } else { Haste::Gentle };
                let Ok(()) = self.step(&mut behind).await else { return left };
                pacer.rest().await;
            }
        }
        &[]
    }

    /// Stores and syncs each log some way towards its offset, and keeps those that have not got there.
    async fn step(&self, logs: &mut Vec<(&Rc<Log>, Offset)>) -> io::Result<()> {
        let bytes = STEP_BYTES as usize / logs.len();
        let stores = join_all(logs.iter().map(|(log, end)| log.store_some(*end, bytes))).await;
        let mut arrivals = stores.into_iter().collect::<io::Result<Vec<_>>>()?.into_iter();
        self.unflushed_bytes.set(0);
        join_all(logs.iter().map(|(log, _)| log.sync())).await.into_iter().collect::<io::Result<()>>()?;
        logs.retain(|_| arrivals.next() == Some(false));
        Ok(())
    }
}
