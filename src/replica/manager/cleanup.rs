//! A shard's two periodic cleanup tasks: retention and compaction.

use std::rc::Rc;
use std::time::Duration;

use super::ReplicaManager;
use crate::host::{Priority, yield_now};
use crate::metrics;
use crate::model::{Map, PartitionId};
use crate::replica::partition::Partition;
use crate::storage::ReadError;

/// How many partitions are processed before yielding to the shard's other tasks.
const PARTITIONS_PER_YIELD: usize = 64;
/// The minimum sleep between rounds, regardless of the settings.
const INTERVAL_MIN: Duration = Duration::from_millis(10);
/// The backoff after a log's compaction fails, so that it neither blocks other logs nor keeps the disk busy.
const FAILURE_BACKOFF: Duration = Duration::from_secs(300);

/// The cleaner is considered to be falling behind if a round takes this long and the next one finds work immediately.
const LONG_ROUND: Duration = Duration::from_secs(30);

impl ReplicaManager {
    /// The tasks end at shutdown. The next startup finishes any interrupted work, as it would after a crash.
    pub(super) fn start_cleanup(self: &Rc<Self>) {
        self.host.spawn(self.clone().run_retention());
        if self.config.is_cleaner_enabled {
            self.host.spawn(self.clone().run_compaction());
        }
    }

    /// Runs `job` on every partition. Logs the first failure and the number of failures.
    async fn for_each_partition(
        &self,
        task_name: &str,
        mut job: impl AsyncFnMut(&Rc<Partition>) -> Result<(), ReadError>,
    ) {
        let partitions: Vec<_> = self.replicas.borrow().partitions().cloned().collect();
        let (mut first, mut failures) = (None, 0);
        for chunk in partitions.chunks(PARTITIONS_PER_YIELD).take_while(|_| !self.stopping.get()) {
            for partition in chunk {
                if let Err(error) = job(partition).await {
                    (first, failures) = (first.or(Some(error)), failures + 1);
                }
            }
            yield_now().await;
        }
        if let Some(error) = first {
            metrics::with(|meters| meters.cleanup_failures.add(failures));
            tracing::warn!("{task_name} has failed for {failures} partitions, and is tried again later: {error}");
        }
    }

    async fn run_retention(self: Rc<Self>) {
        while !self.stopping.get() {
            self.host.sleep(self.config.retention_check_interval.max(INTERVAL_MIN)).await;
            // In Kafka, it is the cleaner that expires the segments of a compacted topic.
            let expire = async |partition: &Rc<Partition>| {
                let is_exempt = !self.config.is_cleaner_enabled && partition.config().cleanup.compact;
                if is_exempt { Ok(()) } else { partition.enforce_retention().await }
            };
            self.for_each_partition("retention", expire).await;
        }
    }

    /// Compacts the logs that need it, the dirtiest first.
    async fn run_compaction(self: Rc<Self>) {
        let (mut failed, mut priority) = (Map::<PartitionId, _>::default(), Priority::Idle);
        while !self.stopping.get() {
            failed.retain(|_, &mut since| self.host.now() - since < FAILURE_BACKOFF);
            let (mut due, began) = (Vec::new(), self.host.now());
            let collect_due = async |partition: &Rc<Partition>| {
                if !failed.contains_key(&partition.log().id()) {
                    due.extend(partition.dirtiness().await?.map(|dirtiness| (dirtiness, partition.clone())));
                }
                Ok(())
            };
            self.for_each_partition("looking for what to compact", collect_due).await;
            due.sort_by(|(one, _), (other, _)| other.total_cmp(one));
            let backoff = if due.is_empty() {
                self.applied_image().layers(&self.config).cleaner_backoff()
            } else {
                Duration::ZERO
            };
            for (_, partition) in due.into_iter().take_while(|_| !self.stopping.get()) {
                let mut result = partition.compact(priority).await;
                if result.as_ref().is_err_and(ReadError::is_starved) {
                    priority = Priority::Normal;
                    result = partition.compact(priority).await;
                }
                if let Err(error) = result {
                    metrics::with(|meters| meters.cleanup_failures.add(1));
                    // A corrupt log is compacted as soon as it is repaired, because other replicas' repairs may need that.
                    if partition.log().first_corrupt_offset().is_none() {
                        tracing::warn!("a compaction has failed, and is tried again in {FAILURE_BACKOFF:?}: {error}");
                        failed.insert(partition.log().id(), self.host.now());
                    }
                }
            }
            priority = if self.host.now() - began >= LONG_ROUND { Priority::Normal } else { Priority::Idle };
            self.host.sleep(backoff.max(INTERVAL_MIN)).await;
        }
    }
}
