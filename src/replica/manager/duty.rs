//! A shard's round of its replicated partitions, and what it then tells the controller. An idle partition has no timer.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future;

use super::Broker;
use crate::cluster::controller::{Fault, IsrChange, LogEnd, Member};
use crate::cluster::metadata::{Image, PartitionState};
use crate::host::{Instant, Signal};
use crate::model::{BrokerId, Incarnation, LeaderEpoch, PartitionId};
use crate::replica::isr::Proposal;
use crate::replica::partition::Partition;

/// The time between two rounds, unless `replica.lag.time.max.ms` asks for less.
const ROUND: Duration = Duration::from_millis(200);
const ROUND_MIN: Duration = Duration::from_millis(10);
/// How long a partition waits before it asks again for the epoch that the controller could not commit.
const RENEWAL_PAUSE: Duration = Duration::from_millis(500);

const RENEWALS_MAX: usize = 128;

/// Whatever has no effect is found again in a later round.
#[derive(Default)]
struct Findings {
    changes: Vec<IsrChange>,
    faults: Vec<(PartitionId, Fault)>,
    ends: Vec<LogEnd>,
}

impl Broker {
    pub(super) async fn do_duty(&self) {
        let (findings, found) = (Cell::new(Findings::default()), Signal::default());
        let report = async {
            loop {
                found.wait().await;
                self.report(findings.take()).await;
            }
        };
        let go_rounds = self.go_rounds(|latest| {
            findings.set(latest);
            found.raise();
        });
        future::zip(self.renew_epochs(), future::zip(go_rounds, report)).await;
    }

    async fn go_rounds(&self, on_findings: impl Fn(Findings)) {
        let pause = (self.config.cluster.replica_lag_max / 4).clamp(ROUND_MIN, ROUND);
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
            let (mut findings, now) = (Findings::default(), self.host.now());
            replicated.iter().for_each(|partition| self.review(now, &image, partition, &mut findings));
            on_findings(findings);
            self.host.sleep(pause).await;
        }
    }

    fn review(&self, now: Instant, image: &Image, partition: &Rc<Partition>, findings: &mut Findings) {
        let log = partition.log();
        let is_live = |broker, incarnation| image.is_live(broker) && incarnation_of(image, broker) == Some(incarnation);
        if let Some(Proposal { revision, followers }) =
            partition.review(now, self.config.cluster.replica_lag_max, is_live)
        {
            let member = |(broker, incarnation): (BrokerId, Option<Incarnation>)| Member {
                broker,
                incarnation: incarnation.or(incarnation_of(image, broker)).unwrap_or_default(),
            };
            let isr = [(self.id, Some(self.incarnation))].into_iter().chain(followers).map(member).collect();
            findings.changes.push(IsrChange {
                partition: log.id(),
                leader_epoch: partition.leader_epoch(),
                revision,
                isr,
            });
        }
        let fault = match (partition.awaits_repair(), log.is_writable()) {
            (true, _) => Some(Fault::Damaged),
            (false, false) => Some(Fault::Unwritable),
            (false, true) => None,
        };
        if fault.is_none() && !partition.is_leaderless() {
            return;
        }
        let Some(state) = image.partition(log.id()) else { return };
        findings.faults.extend(fault.filter(|&fault| self.may_step_aside(state, fault)).map(|fault| (log.id(), fault)));
        if state.leader.is_none() && partition.is_at_rest() {
            let last_epoch = log.last_epoch().unwrap_or(LeaderEpoch(-1));
            findings.ends.push(LogEnd {
                partition: log.id(),
                leader_epoch: state.leader_epoch,
                last_epoch,
                end: log.end(),
            });
        }
    }

    fn may_step_aside(&self, state: &PartitionState, fault: Fault) -> bool {
        let is_eligible = state.eligible.contains(&self.id) || state.last_eligible.contains(&self.id);
        let is_counted_on = state.isr.contains(&self.id) || (is_eligible && fault == Fault::Damaged);
        is_counted_on && state.isr.iter().any(|&other| other != self.id)
    }

    async fn report(&self, Findings { changes, faults, ends }: Findings) {
        if !faults.is_empty() {
            let _ = self.controller.step_aside(self.id, self.incarnation, faults).await;
        }
        if !changes.is_empty() {
            let _ = self.controller.change_isr(self.id, self.incarnation, changes).await;
        }
        if !ends.is_empty() {
            let _ = self.controller.report_logs(self.id, self.incarnation, ends).await;
        }
    }

    async fn renew_epochs(&self) {
        let commons = self.replicas.borrow().commons().clone();
        loop {
            let renew = async |(partition, spent)| {
                while self.controller.renew_epoch(partition, spent).await.is_err() {
                    self.host.sleep(RENEWAL_PAUSE).await;
                }
            };
            // The controller commits together what it is asked together.
            futures_util::future::join_all(commons.next_spent_epochs(RENEWALS_MAX).await.into_iter().map(renew)).await;
        }
    }
}

fn incarnation_of(image: &Image, broker: BrokerId) -> Option<Incarnation> {
    Some(image.node(broker.split()?.0)?.incarnation)
}
