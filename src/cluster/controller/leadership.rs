//! Commands that change a partition's leader or ISR, from leaders, replicas and operators.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::broker_config::ElectionPolicy;
use super::command::Command;
use super::membership::node_at_epoch;
use super::partition_change::PartitionChangeBuilder;
use super::{ChangeResults, Controller, ControllerError, MetadataDelta};
use crate::cluster::metadata::{Image, Node, PartitionState, Record};
use crate::host::Instant;
use crate::model::{BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionId};
use crate::protocol::wire::{choice, message};

/// How long an unclean election waits for live replicas that have not reported their logs.
pub const REPORT_TIMEOUT: Duration = Duration::from_secs(5);
/// The most preferred-leader elections in one tick. Each one makes clients refresh their metadata.
const REBALANCED_MAX: usize = 1000;

choice! {
    #[derive(Copy)]
    pub enum ReplicaFault {
        /// The log is intact, but cannot be appended to.
        Unwritable = 0,
        /// The log holds a corrupt batch.
        Corrupt = 1,
        /// The log's files are gone.
        Lost = 2,
        /// Recovery at startup truncated a corrupt tail, which may have been acknowledged.
        Torn = 3,
    }

    #[derive(Copy)]
    pub enum ElectionType {
        Preferred = 0,
        Unclean = 1,
    }
}

message! {
    #[derive(Copy, Eq)]
    pub struct BrokerAndEpoch {
        broker: BrokerId,
        broker_epoch: BrokerEpoch,
    }

    /// Applies only if the leader epoch and partition epoch still match, and then always bumps the partition epoch.
    pub struct IsrChange {
        partition: PartitionId,
        leader_epoch: LeaderEpoch,
        partition_epoch: i32,
        isr: Vec<BrokerAndEpoch>,
    }

    pub struct AlterPartition {
        leader: BrokerAndEpoch,
        changes: Vec<IsrChange>,
    }

    /// Bumps the leader epoch above `current`, unless it is already higher or the partition has been deleted.
    pub struct BumpLeaderEpoch {
        partition: PartitionId,
        current: LeaderEpoch,
    }

    pub struct ReportReplicaFaults {
        replica: BrokerAndEpoch,
        faults: Vec<(PartitionId, ReplicaFault)>,
        /// The replicas are in an offline log directory, and can do nothing until their node registers again.
        are_offline: bool [..] tag 0,
    }

    #[derive(Copy)]
    pub struct LogEnd {
        partition: PartitionId,
        /// The leader epoch of the leaderless state.
        leader_epoch: LeaderEpoch,
        /// The leader epoch of the last batch, or -1 if there never was one.
        last_epoch: LeaderEpoch,
        end: Offset,
    }

    pub struct ReportLogEnds {
        replica: BrokerAndEpoch,
        logs: Vec<LogEnd>,
    }

    pub struct ElectLeaders {
        election: ElectionType,
        partitions: Vec<PartitionId>,
        /// Whether to fail with `AwaitingLogEnds` while an unclean election could miss the longest log.
        needs_all_reports: bool [..] tag 0,
    }
}

impl BrokerAndEpoch {
    pub(super) fn check(self, image: &Image) -> Result<(), ControllerError> {
        node_at_epoch(image, self.broker.node, self.broker_epoch).map(drop)
    }

    fn is_live(self, image: &Image) -> bool {
        self.check(image).is_ok() && image.is_live(self.broker)
    }
}

impl Command for AlterPartition {
    type Reply = ();

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<(), ControllerError> {
        self.leader.check(delta.image())?;
        let leader = self.leader.broker;
        let changes = self.changes.iter().map(|change| (change.partition, change));
        controller.change_partitions(now, delta, changes, |builder, change| {
            let state = &builder.state;
            if (state.leader, state.leader_epoch, state.partition_epoch)
                != (Some(leader), change.leader_epoch, change.partition_epoch)
            {
                return;
            }
            builder.is_forced = true;
            for replica in state.replicas.clone().into_iter().filter(|&replica| replica != leader) {
                match change.isr.iter().find(|member| member.broker == replica) {
                    None => builder.leave_isr(replica),
                    Some(_) if builder.image.is_in_offline_dir(replica, builder.id) => {}
                    Some(member) if member.is_live(builder.image) && !builder.state.isr.contains(&replica) => {
                        builder.state.isr.push(replica);
                    }
                    Some(_) => {}
                }
            }
        });
        Ok(())
    }
}

impl Command for BumpLeaderEpoch {
    type Reply = ();

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<(), ControllerError> {
        controller.change_partitions(now, delta, [(self.partition, self.current)], |builder, current| {
            builder.bumps_leader_epoch = builder.state.leader_epoch <= current;
        });
        Ok(())
    }
}

impl Command for ReportReplicaFaults {
    type Reply = ();

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<(), ControllerError> {
        self.replica.check(delta.image())?;
        let replica = self.replica.broker;
        if self.are_offline {
            controller.add_offline_replicas(delta, replica, self.faults.iter().map(|(id, _)| *id));
        }
        for &(id, _) in self.faults.iter().filter(|(_, fault)| *fault != ReplicaFault::Lost) {
            controller.await_heartbeat_of_only_peer(delta.image(), id, replica);
        }
        controller.change_partitions(now, delta, self.faults, |builder, fault| {
            // A peer that looks live may have just lost power. So a replica that still has its records stays a
            // candidate, until enough other replicas are in sync.
            let has_peer = builder.has_other_live_isr_member(replica);
            match fault {
                _ if !builder.state.replicas.contains(&replica) => return,
                ReplicaFault::Unwritable | ReplicaFault::Corrupt if !has_peer => return,
                ReplicaFault::Unwritable => builder.leave_isr(replica),
                ReplicaFault::Torn | ReplicaFault::Corrupt => builder.move_to_last_known_elr(replica),
                ReplicaFault::Lost => builder.remove_from_isr_and_elr(replica),
            }
            // Force a new partition epoch: the leader may be about to add the replica to the ISR, based on a log that
            // it no longer has.
            builder.is_forced =
                matches!(fault, ReplicaFault::Corrupt | ReplicaFault::Lost) && builder.state.leader.is_some();
        });
        Ok(())
    }
}

impl Controller {
    /// With `min.insync.replicas=1`, one peer is enough to clear the ELR and the last known ELR. This makes that wait
    /// for the peer's next heartbeat, which shows that it has outlived the fault of `leaving`.
    fn await_heartbeat_of_only_peer(&mut self, image: &Image, id: PartitionId, leaving: BrokerId) {
        let Some((topic, state)) = image.topic_by_id(id.topic).zip(image.partition(id)) else { return };
        let peer = match state.isr[..] {
            [one, other] | [other, one] if one == leaving => other.node,
            _ => return,
        };
        if peer != self.config.node_id && ElectionPolicy::of(&self.config, image, topic).min_insync(state) == 1 {
            self.heartbeated.remove(&peer);
        }
    }
}

/// The log ends that a partition's replicas reported during one leaderless period, in which no log can grow.
pub(super) struct LogEndReports {
    leader_epoch: LeaderEpoch,
    since: Instant,
    logs: BTreeMap<BrokerId, (BrokerEpoch, (LeaderEpoch, Offset))>,
}

impl LogEndReports {
    pub fn applies_to(&self, state: &PartitionState) -> bool {
        state.leader.is_none() && state.leader_epoch == self.leader_epoch
    }

    fn length(&self, image: &Image, broker: BrokerId) -> Option<(LeaderEpoch, Offset)> {
        let &(broker_epoch, length) = self.logs.get(&broker)?;
        BrokerAndEpoch { broker, broker_epoch }.is_live(image).then_some(length)
    }

    /// Whether the broker is live, and has reported since it last started.
    pub fn has(&self, image: &Image, broker: BrokerId) -> bool {
        self.length(image, broker).is_some()
    }

    /// The broker with the longest log. The first one wins a tie.
    pub fn longest(&self, image: &Image, among: &[BrokerId]) -> Option<BrokerId> {
        let lengths = among.iter().rev().filter_map(|&broker| Some((broker, self.length(image, broker)?)));
        lengths.max_by_key(|&(_, length)| length).map(|(broker, _)| broker)
    }

    /// Whether an unclean election may proceed: all live replicas have reported, or the wait has timed out.
    pub fn is_complete(&self, now: Instant, image: &Image, replicas: &[BrokerId]) -> bool {
        let is_awaited = |&broker: &BrokerId| image.is_live(broker) && !self.has(image, broker);
        self.longest(image, replicas).is_some()
            && (now >= self.since + REPORT_TIMEOUT || !replicas.iter().any(is_awaited))
    }
}

impl Command for ReportLogEnds {
    type Reply = ();

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<(), ControllerError> {
        self.replica.check(delta.image())?;
        let BrokerAndEpoch { broker, broker_epoch } = self.replica;
        for log in &self.logs {
            let fresh = || LogEndReports { leader_epoch: log.leader_epoch, since: now, logs: BTreeMap::new() };
            let state = delta.image().partition(log.partition);
            if state.is_some_and(|state| fresh().applies_to(state) && state.replicas.contains(&broker)) {
                let reports = controller.reports.entry(log.partition).or_insert_with(fresh);
                if reports.leader_epoch != log.leader_epoch {
                    *reports = fresh();
                }
                reports.logs.insert(broker, (broker_epoch, (log.last_epoch, log.end)));
            }
        }
        controller.change_partitions(now, delta, self.logs.iter().map(|log| (log.partition, ())), |_, ()| {});
        Ok(())
    }
}

impl Command for ElectLeaders {
    type Reply = ChangeResults<()>;

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<ChangeResults<()>, ControllerError> {
        if self.needs_all_reports && self.partitions.iter().any(|&id| controller.awaits_log_end(delta.image(), id)) {
            return Err(ControllerError::AwaitingLogEnds);
        }
        let mut results = vec![Err(ControllerError::UnknownPartition); self.partitions.len()];
        controller.change_partitions(now, delta, self.partitions.into_iter().zip(&mut results), |builder, result| {
            *result = match self.election {
                ElectionType::Preferred => elect_preferred(builder),
                ElectionType::Unclean if builder.state.leader.is_some() => Err(ControllerError::ElectionNotNeeded),
                ElectionType::Unclean => builder.elect_uncleanly().then_some(()).ok_or(ControllerError::NoLiveReplica),
            };
        });
        Ok(results)
    }
}

fn elect_preferred(builder: &mut PartitionChangeBuilder<'_>) -> Result<(), ControllerError> {
    let preferred = Some(builder.state.replicas[0]);
    if builder.state.leader == preferred {
        return Err(ControllerError::ElectionNotNeeded);
    }
    if builder.first_live(&builder.state.isr) != preferred {
        return Err(ControllerError::PreferredUnavailable);
    }
    builder.state.leader = preferred;
    Ok(())
}

impl Controller {
    /// Whether the partition has no leader, and several live replicas that cannot all be compared yet.
    fn awaits_log_end(&self, image: &Image, id: PartitionId) -> bool {
        let Some(state) = image.partition(id).filter(|state| state.leader.is_none()) else { return false };
        let reports = self.reports.get(&id).filter(|reports| reports.applies_to(state));
        let live = || state.replicas.iter().filter(|&&broker| image.is_live(broker));
        live().count() > 1 && live().any(|&broker| reports.is_none_or(|reports| !reports.has(image, broker)))
    }

    fn add_offline_replicas(
        &mut self,
        delta: &mut MetadataDelta,
        broker: BrokerId,
        partitions: impl Iterator<Item = PartitionId>,
    ) {
        let node = delta.image().node(broker.node).expect("its broker epoch was checked");
        let mut offline = BTreeSet::from_iter(node.offline_replicas.iter().copied());
        for id in partitions {
            offline.insert(id);
            self.reports.get_mut(&id).map(|reports| reports.logs.remove(&broker));
        }
        let offline_replicas = Vec::from_iter(offline.into_iter().filter(|&id| delta.image().partition(id).is_some()));
        if offline_replicas != node.offline_replicas {
            delta.push(Record::Node(Node { offline_replicas, ..node.clone() }));
        }
    }

    /// Drops stale reports, and runs the elections that have waited long enough.
    pub(super) fn process_log_reports(&mut self, now: Instant, delta: &mut MetadataDelta) {
        self.reports.retain(|&id, reports| delta.image().partition(id).is_some_and(|state| reports.applies_to(state)));
        self.change_partitions(now, delta, self.reports.keys().map(|&id| (id, ())), |_, ()| {});
    }

    /// Moves leadership back to the preferred replicas. Returns `false` if it hit the per-tick limit.
    pub(super) fn rebalance(&self, now: Instant, delta: &mut MetadataDelta) -> bool {
        let mut left = REBALANCED_MAX;
        self.change_all_partitions(now, delta, |builder| {
            if left > 0 && elect_preferred(builder).is_ok() {
                left -= 1;
            }
        });
        left > 0
    }
}
