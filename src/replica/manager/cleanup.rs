//! A shard's two tasks that go round its partitions: one enforces retention, and the other compacts.

use std::rc::Rc;
use std::time::Duration;

use super::Broker;
use crate::host::{Haste, yield_now};
use crate::metrics;
use crate::model::{Map, PartitionId};
use crate::replica::partition::Partition;
use crate::storage::ReadError;

/// How many partitions are looked at before the shard's other tasks have a turn.
const PER_TURN: usize = 64;
/// However the settings go, a round that found nothing to do is followed by a rest.
const REST_MIN: Duration = Duration::from_millis(10);
/// A log whose compaction has failed is left alone this long, so that it keeps neither the others nor the disk busy.
const FAILURE_PAUSE: Duration = Duration::from_secs(300);

/// The cleaner is falling behind if a round has taken this long, and the next finds work at once.
const LONG_ROUND: Duration = Duration::from_secs(30);

impl Broker {
    /// The tasks end when the broker stops. What they leave half done, a start finishes as it would after a crash.
    pub(super) fn start_cleanup(self: &Rc<Self>) {
        self.host.spawn(self.clone().keep_retention());
        self.host.spawn(self.clone().keep_compacted());
    }

    /// Reports the first failure of a round, and how many there were.
    async fn go_round(&self, doing: &str, mut job: impl AsyncFnMut(&Rc<Partition>) -> Result<(), ReadError>) {
        let partitions: Vec<_> = self.replicas.borrow().partitions().cloned().collect();
        let (mut first, mut failures) = (None, 0);
        for some in partitions.chunks(PER_TURN).take_while(|_| !self.stopping.get()) {
            for partition in some {
                if let Err(error) = job(partition).await {
                    (first, failures) = (first.or(Some(error)), failures + 1);
                }
            }
            yield_now().await;
        }
        if let Some(error) = first {
            metrics::with(|meters| meters.cleanup_failures.add(failures));
            tracing::warn!("{doing} has failed for {failures} partitions, and is tried again later: {error}");
        }
    }

    async fn keep_retention(self: Rc<Self>) {
        while !self.stopping.get() {
            self.host.sleep(self.config.retention_check_interval.max(REST_MIN)).await;
            self.go_round("retention", async |partition| partition.enforce_retention().await).await;
        }
    }

    /// Compacts the logs that need it, the dirtiest first.
    async fn keep_compacted(self: Rc<Self>) {
        let (mut failed, mut haste) = (Map::<PartitionId, _>::default(), Haste::Gentle);
        while !self.stopping.get() {
            failed.retain(|_, &mut since| self.host.now() - since < FAILURE_PAUSE);
            let (mut due, began) = (Vec::new(), self.host.now());
            let look = async |partition: &Rc<Partition>| {
                if !failed.contains_key(&partition.log().id()) {
                    due.extend(partition.dirtiness().await?.map(|dirtiness| (dirtiness, partition.clone())));
                }
                Ok(())
            };
            self.go_round("looking for what to compact", look).await;
            due.sort_by(|(one, _), (other, _)| other.total_cmp(one));
            let rest = if due.is_empty() { self.config.cleaner_backoff } else { Duration::ZERO };
            for (_, partition) in due.into_iter().take_while(|_| !self.stopping.get()) {
                let mut outcome = partition.compact(haste).await;
                if outcome.as_ref().is_err_and(ReadError::is_starved) {
                    haste = Haste::Hurried;
                    outcome = partition.compact(haste).await;
                }
                if let Err(error) = outcome {
                    metrics::with(|meters| meters.cleanup_failures.add(1));
                    tracing::warn!("a compaction has failed, and is tried again in {FAILURE_PAUSE:?}: {error}");
                    failed.insert(partition.log().id(), self.host.now());
                }
            }
            haste = if self.host.now() - began >= LONG_ROUND { Haste::Hurried } else { Haste::Gentle };
            self.host.sleep(rest.max(REST_MIN)).await;
        }
    }
}
