//! Computes a partition's next leader, ISR and ELR after any event (Kafka's PartitionChangeBuilder).
//!
//! A command makes its own small edit, and [`PartitionChangeBuilder::build`] derives the rest.

use std::cell::OnceCell;

use super::broker_config::ElectionPolicy;
use super::leadership::LogEndReports;
use super::{Controller, MetadataDelta};
use crate::cluster::metadata::{BrokerState, Image, PartitionState, Replicas, Topic};
use crate::host::Instant;
use crate::model::{BrokerId, Map, PartitionId};

/// Builds the next state of one partition.
pub(super) struct PartitionChangeBuilder<'a> {
    pub id: PartitionId,
    pub state: PartitionState,
    pub image: &'a Image,
    /// Whether to bump the partition epoch even if nothing else changed, which invalidates the leader's in-flight
    /// AlterPartition.
    pub is_forced: bool,
    pub bumps_leader_epoch: bool,
    old: &'a PartitionState,
    topic: &'a Topic,
    controller: &'a Controller,
    /// Parsed only when a rule asks, and shared by the partitions of a topic.
    policy: &'a OnceCell<ElectionPolicy>,
    now: Instant,
}

impl Controller {
    /// Edits and rebuilds every partition, in linear time.
    pub(super) fn change_all_partitions(
        &self,
        now: Instant,
        delta: &mut MetadataDelta,
        mut edit: impl FnMut(&mut PartitionChangeBuilder<'_>),
    ) {
        let ids = delta.image().partitions().map(|(_, id, _)| (id, ())).collect::<Vec<_>>();
        self.change_partitions(now, delta, ids, |builder, ()| edit(builder));
    }

    /// Edits and rebuilds the given partitions, skipping unknown ones. A partition that is listed twice is edited
    /// twice.
    pub(super) fn change_partitions<T>(
        &self,
        now: Instant,
        delta: &mut MetadataDelta,
        edits: impl IntoIterator<Item = (PartitionId, T)>,
        mut edit: impl FnMut(&mut PartitionChangeBuilder<'_>, T),
    ) {
        let (image, mut states) = (delta.image(), Map::<PartitionId, PartitionState>::default());
        let mut current: Option<(&Topic, OnceCell<ElectionPolicy>)> = None;
        for (id, detail) in edits {
            if current.as_ref().is_none_or(|(topic, _)| topic.id != id.topic) {
                current = image.topic_by_id(id.topic).map(|topic| (&**topic, OnceCell::new()));
            }
            let Some((topic, policy)) = &current else { continue };
            let Some(old) = states.get(&id).or_else(|| topic.partition(id.index)) else { continue };
            let (state, controller) = (old.clone(), self);
            let mut builder = PartitionChangeBuilder {
                id,
                state,
                image,
                is_forced: false,
                bumps_leader_epoch: false,
                old,
                topic,
                controller,
                policy,
                now,
            };
            edit(&mut builder, detail);
            if let Some(state) = builder.build() {
                states.insert(id, state);
            }
        }
        delta.update(states);
    }
}

impl PartitionChangeBuilder<'_> {
    fn policy(&self) -> ElectionPolicy {
        *self.policy.get_or_init(|| ElectionPolicy::of(&self.controller.config, self.image, self.topic))
    }

    pub fn allows_unclean(&self) -> bool {
        self.policy().allows_unclean
    }

    /// The first live one of `brokers`, in the order of the replicas.
    pub fn first_live(&self, brokers: &[BrokerId]) -> Option<BrokerId> {
        let is_usable = |broker| self.image.is_live(broker) && !self.image.is_in_offline_dir(broker, self.id);
        self.state.replicas.iter().copied().find(|&broker| brokers.contains(&broker) && is_usable(broker))
    }

    pub fn has_other_live_isr_member(&self, broker: BrokerId) -> bool {
        self.state.isr.iter().any(|&other| other != broker && self.image.is_live(other))
    }

    /// Moves the broker from the ISR to the ELR, since it has all committed records. It leaves the ELR again if the ISR
    /// is large enough to commit more.
    pub fn leave_isr(&mut self, broker: BrokerId) {
        if remove(&mut self.state.isr, broker) {
            self.state.elr.push(broker);
        }
    }

    /// For a broker that may have lost data that it had not fsynced, or cannot read all of its log.
    pub fn move_to_last_known_elr(&mut self, broker: BrokerId) {
        if remove(&mut self.state.isr, broker) || remove(&mut self.state.elr, broker) {
            self.state.last_known_elr.push(broker);
        }
    }

    /// For a broker whose log can no longer be trusted at all.
    pub fn remove_from_isr_and_elr(&mut self, broker: BrokerId) {
        let state = &mut self.state;
        for set in [&mut state.isr, &mut state.elr, &mut state.last_known_elr] {
            remove(set, broker);
        }
    }

    /// Moves a replica to another core of its node. The new epoch fences the core that had it.
    pub fn move_to_core(&mut self, from: BrokerId, to: BrokerId) {
        let PartitionState { leader, replicas, isr, elr, last_known_elr, adding, removing, fsyncing, .. } =
            &mut self.state;
        let brokers =
            [replicas, isr, elr, last_known_elr, adding, removing, fsyncing].into_iter().flatten().chain(leader);
        brokers.filter(|broker| **broker == from).for_each(|broker| *broker = to);
        self.bumps_leader_epoch |= from != to;
    }

    /// Elects the replica with the longest known log, although it may lack committed records.
    pub fn elect_uncleanly(&mut self) -> bool {
        let longest = self.reports().and_then(|reports| reports.longest(self.image, &self.state.replicas));
        let Some(leader) = longest.or_else(|| self.first_live(&self.state.replicas)) else { return false };
        tracing::warn!(
            "broker {leader} leads {}-{} by an unclean election, and may lack committed records",
            self.topic.name,
            self.id.index
        );
        self.state.elr.clear();
        self.state.last_known_elr.clear();
        self.set_leader(leader);
        true
    }

    fn reports(&self) -> Option<&LogEndReports> {
        self.controller.reports.get(&self.id).filter(|reports| reports.applies_to(self.old))
    }

    fn set_leader(&mut self, leader: BrokerId) {
        self.state.leader = Some(leader);
        if !self.state.isr.contains(&leader) {
            self.state.isr.push(leader);
        }
    }

    /// The new state, if there is anything to commit.
    fn build(mut self) -> Option<PartitionState> {
        self.remove_unavailable_from_isr();
        self.elect_leader_if_needed();
        if self.complete_reassignment() {
            self.elect_leader_if_needed();
        }
        self.normalize_sets();
        // No other replica can replace a sole replica, so going offline needs no new leader epoch.
        let is_sole_replica_offline = self.state.leader.is_none() && self.old.replicas.len() == 1;
        if self.bumps_leader_epoch || (self.state.leader != self.old.leader && !is_sole_replica_offline) {
            self.state.leader_epoch = self.old.leader_epoch.next();
        }
        (self.is_forced || self.state != *self.old)
            .then(|| PartitionState { partition_epoch: self.old.partition_epoch + 1, ..self.state })
    }

    /// Keeps only live replicas in the ISR, and a leader in controlled shutdown that has no successor.
    fn remove_unavailable_from_isr(&mut self) {
        for broker in self.state.isr.clone() {
            let stays = match self.image.broker_state(broker) {
                BrokerState::Unfenced => true,
                BrokerState::ControlledShutdown => {
                    self.state.leader == Some(broker) && !self.has_other_live_isr_member(broker)
                }
                BrokerState::Fenced => false,
            };
            if !stays {
                self.leave_isr(broker);
            }
        }
    }

    fn elect_leader_if_needed(&mut self) {
        if self.state.leader.is_some_and(|leader| self.state.isr.contains(&leader)) {
            return;
        }
        self.state.leader = None;
        if let Some(leader) = self.safe_leader() {
            self.set_leader(leader);
        } else if self.knows_longest_log() && self.allows_unclean() {
            self.elect_uncleanly();
        }
    }

    /// A sole replica needs no comparison, and sends no report.
    fn knows_longest_log(&self) -> bool {
        let replicas = &self.state.replicas;
        replicas.len() == 1 || self.reports().is_some_and(|reports| reports.is_complete(self.now, self.image, replicas))
    }

    /// A replica that has every committed record that any replica still has.
    fn safe_leader(&self) -> Option<BrokerId> {
        let state = &self.state;
        self.first_live(&state.isr).or_else(|| self.first_live(&state.elr)).or_else(|| {
            if state.replicas.len() == 1 {
                return self.first_live(&state.last_known_elr);
            }
            let reports = self.reports()?;
            reports.longest(self.image, &state.last_known_elr).filter(|_| self.has_enough_reports(reports))
        })
    }

    /// Whether no replica that is yet to report can have committed records which the reported logs lack.
    fn has_enough_reports(&self, reports: &LogEndReports) -> bool {
        let state = &self.state;
        let reported = || state.last_known_elr.iter().filter(|&&broker| reports.has(self.image, broker));
        // An fsyncing replica is in this set only for a torn or corrupt log. A torn tail is usually a write that was
        // never acknowledged, but could be corruption. Two replicas are not corrupt in the same batch.
        let has_two_fsynced_logs = reported().filter(|broker| state.fsyncing.contains(broker)).count() >= 2;
        (state.elr.is_empty() && reported().count() == state.last_known_elr.len())
            || (has_two_fsynced_logs && reports.is_complete(self.now, self.image, &state.last_known_elr))
    }

    /// Drops the replicas being removed, once the new ones are in the ISR. As in Kafka, a partition whose replication
    /// factor shrinks waits for all remaining replicas.
    fn complete_reassignment(&mut self) -> bool {
        let state = &self.state;
        if !state.is_being_reassigned() {
            return false;
        }
        let target: Replicas =
            state.replicas.iter().copied().filter(|broker| !state.removing.contains(broker)).collect();
        let awaited = if state.adding.len() < state.removing.len() { &target } else { &state.adding };
        if !awaited.iter().all(|broker| state.isr.contains(broker)) {
            return false;
        }
        self.state.isr.retain(|broker| target.contains(broker));
        self.state.replicas = target;
        self.state.adding.clear();
        self.state.removing.clear();
        true
    }

    /// Sorts the sets in replica order, and clears the ELR and last known ELR once the high watermark can advance
    /// again.
    fn normalize_sets(&mut self) {
        let state = &self.state;
        let those = |set: &Replicas, unless: &[BrokerId]| -> Replicas {
            state.replicas.iter().copied().filter(|broker| set.contains(broker) && !unless.contains(broker)).collect()
        };
        let isr = those(&state.isr, &[]);
        // A sole replica leads after power loss anyway.
        let fsyncing = if state.replicas.len() > 1 { those(&state.fsyncing, &[]) } else { Replicas::new() };
        let mut waiting = (those(&state.elr, &isr), those(&state.last_known_elr, &isr));
        // Count only members that have sent a heartbeat. After an outage, an ISR member that is not fenced yet may have
        // lost more than the ELR members.
        let heartbeated = || isr.iter().filter(|&&member| self.controller.heartbeated.contains(&member.node)).count();
        if waiting != Default::default() && heartbeated() >= self.policy().min_insync(state).min(state.replicas.len()) {
            waiting = Default::default();
        }
        (self.state.isr, (self.state.elr, self.state.last_known_elr)) = (isr, waiting);
        self.state.fsyncing = fsyncing;
    }
}

fn remove(set: &mut Replicas, broker: BrokerId) -> bool {
    set.iter().position(|&member| member == broker).map(|place| set.remove(place)).is_some()
}
