//! Periodically checks a shard's replicated partitions, and reports ISR changes, faults, log end offsets and fsync
//! promises to the controller. An idle partition needs no timer of its own.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::ReplicaManager;
use crate::cluster::controller::{
    AlterFsyncPromises, BrokerAndEpoch, ControllerError, FsyncPromiseChange, IsrChange, LogEnd, ReplicaFault,
};
use crate::cluster::metadata::{Image, Node, PartitionState};
use crate::host::{Instant, Signal};
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId};
use crate::replica::isr::IsrProposal;
use crate::replica::partition::Partition;

/// The interval between checks, unless `replica.lag.time.max.ms` requires a shorter one.
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
const CHECK_INTERVAL_MIN: Duration = Duration::from_millis(10);
/// The backoff before retrying a leader epoch bump that the controller could not commit.
const RENEWAL_BACKOFF: Duration = Duration::from_millis(500);

const RENEWALS_MAX: usize = 128;

/// A report needs no retry: anything that does not take effect is detected again by a later check.
#[derive(Default)]
struct ReplicaReport {
    changes: Vec<IsrChange>,
    faults: Vec<(PartitionId, ReplicaFault)>,
    ends: Vec<LogEnd>,
    promises: Vec<FsyncPromiseChange>,
}

impl ReplicaManager {
    pub(super) async fn run_isr_monitor(&self) {
        let (report, report_ready) = (Cell::new(ReplicaReport::default()), Signal::default());
        let send_reports = async {
            loop {
                report_ready.wait().await;
                self.send_report(report.take()).await;
            }
        };
        let check_replicas = self.check_replicas(|latest| {
            report.set(latest);
            report_ready.notify();
        });
        future::zip(self.renew_epochs(), future::zip(check_replicas, send_reports)).await;
    }

    async fn check_replicas(&self, on_report: impl Fn(ReplicaReport)) {
        let interval = (self.config.cluster.replica_lag_max / 4).clamp(CHECK_INTERVAL_MIN, CHECK_INTERVAL);
        let (mut listed_at, mut replicated) = (None, Vec::new());
        loop {
            let image = self.image();
            if listed_at.replace(self.changes()) != Some(self.changes()) {
                replicated = self.replicas.borrow().replicated().cloned().collect();
            }
            if replicated.is_empty() {
                self.new_image.until(|| listed_at != Some(self.changes())).await;
                continue;
            }
            let (mut report, now) = (ReplicaReport::default(), self.host.now());
            replicated.iter().for_each(|partition| self.check_replica(now, &image, partition, &mut report));
            on_report(report);
            self.host.sleep(interval).await;
        }
    }

    fn check_replica(&self, now: Instant, image: &Image, partition: &Rc<Partition>, report: &mut ReplicaReport) {
        let log = partition.log();
        let is_live =
            |broker, broker_epoch| image.is_live(broker) && broker_epoch_of(image, broker) == Some(broker_epoch);
        if let Some(IsrProposal { partition_epoch, followers }) =
            partition.check_isr(now, self.config.cluster.replica_lag_max, is_live)
        {
            let member = |(broker, broker_epoch): (BrokerId, Option<BrokerEpoch>)| BrokerAndEpoch {
                broker,
                broker_epoch: broker_epoch.or(broker_epoch_of(image, broker)).unwrap_or_default(),
            };
            let isr = [(self.id, Some(self.broker_epoch))].into_iter().chain(followers).map(member).collect();
            report.changes.push(IsrChange {
                partition: log.id(),
                leader_epoch: partition.leader_epoch(),
                partition_epoch,
                isr,
            });
        }
        if let Some(fsyncs) = partition.check_fsync_promise()
            && image.partition(log.id()).is_some_and(|state| !fsyncs || !state.last_known_elr.contains(&self.id))
        {
            let leader_epoch = partition.leader_epoch();
            report.promises.push(FsyncPromiseChange { partition: log.id(), leader_epoch, fsyncs });
        }
        let fault = match (partition.awaits_repair(), log.is_writable()) {
            (true, _) => Some(ReplicaFault::Corrupt),
            (false, false) => Some(ReplicaFault::Unwritable),
            (false, true) => None,
        };
        if fault.is_none() && !partition.is_leaderless() {
            return;
        }
        let Some(state) = image.partition(log.id()) else { return };
        report
            .faults
            .extend(fault.filter(|&fault| self.should_report_fault(state, fault)).map(|fault| (log.id(), fault)));
        if state.leader.is_none() && partition.is_quiescent() {
            let last_epoch = log.last_epoch().unwrap_or(LeaderEpoch(-1));
            report.ends.push(LogEnd {
                partition: log.id(),
                leader_epoch: state.leader_epoch,
                last_epoch,
                end: log.log_end_offset(),
            });
        }
    }

    fn should_report_fault(&self, state: &PartitionState, fault: ReplicaFault) -> bool {
        let is_eligible = state.elr.contains(&self.id);
        let is_relied_on = state.isr.contains(&self.id) || (is_eligible && fault == ReplicaFault::Corrupt);
        is_relied_on && state.isr.iter().any(|&other| other != self.id)
    }

    async fn send_report(&self, ReplicaReport { changes, faults, ends, promises }: ReplicaReport) {
        if !faults.is_empty() {
            let _ = self.controller.report_replica_faults(self.id, self.broker_epoch, faults).await;
        }
        if !changes.is_empty() {
            let _ = self.controller.alter_partition(self.id, self.broker_epoch, changes).await;
        }
        if !ends.is_empty() {
            let _ = self.controller.report_log_ends(self.id, self.broker_epoch, ends).await;
        }
        if !promises.is_empty() {
            self.send_promises(promises).await;
        }
    }

    async fn send_promises(&self, promises: Vec<FsyncPromiseChange>) {
        let is_older = |node: &&Node| node.peer_version_max < AlterFsyncPromises::PEER_VERSION;
        let older = self.image().nodes().find(is_older).map(|node| node.id);
        let cause = match older {
            Some(node) => format!("node {node} has not been upgraded or removed"),
            None => match self.controller.alter_fsync_promises(self.id, self.broker_epoch, promises).await {
                Err(error @ ControllerError::Incompatible(_)) => error.to_string(),
                _ => return,
            },
        };
        let warning =
            format_args!("after a power cut, topics with flush.messages=1 would still await every node: {cause}");
        self.promise_warnings.warn(&self.host, warning);
    }

    async fn renew_epochs(&self) {
        let shared = self.replicas.borrow().shared().clone();
        loop {
            let renew = async |(partition, stale_epoch)| {
                while self.controller.bump_leader_epoch(partition, stale_epoch).await.is_err() {
                    self.host.sleep(RENEWAL_BACKOFF).await;
                }
            };
            // The controller commits concurrent requests in one batch.
            futures_util::future::join_all(shared.next_epochs_to_bump(RENEWALS_MAX).await.into_iter().map(renew)).await;
        }
    }
}

fn broker_epoch_of(image: &Image, broker: BrokerId) -> Option<BrokerEpoch> {
    Some(image.node(broker.node)?.broker_epoch)
}
