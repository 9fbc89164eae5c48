//! The rules that hold for a partition whatever has happened to it: who is in sync, who is eligible, and who leads.
//!
//! A command makes its own small edit, and [`Revision::settle`] draws all the consequences.

use std::cell::OnceCell;

use super::broker_config::Policy;
use super::leadership::Reports;
use super::{Controller, Draft};
use crate::cluster::metadata::{Image, PartitionState, Replicas, Standing, Topic, node_of};
use crate::host::Instant;
use crate::model::{BrokerId, Map, PartitionId};

/// The next state of one partition, in the making.
pub(super) struct Revision<'a> {
    pub id: PartitionId,
    pub state: PartitionState,
    pub image: &'a Image,
    /// Whether it is committed even if nothing else has changed, which voids the leader's proposals under way.
    pub is_forced: bool,
    pub raises_epoch: bool,
    old: &'a PartitionState,
    topic: &'a Topic,
    controller: &'a Controller,
    /// Parsed only when a rule asks, and shared by the partitions of a topic.
    policy: &'a OnceCell<Policy>,
    now: Instant,
}

impl Controller {
    /// Edits and settles every partition, in linear time.
    pub(super) fn revise_all(&self, now: Instant, draft: &mut Draft, mut edit: impl FnMut(&mut Revision<'_>)) {
        let ids = draft.image().partitions().map(|(_, id, _)| (id, ())).collect::<Vec<_>>();
        self.revise(now, draft, ids, |revision, ()| edit(revision));
    }

    /// Edits and settles those of the partitions that exist. One that is named twice is edited twice.
    pub(super) fn revise<T>(
        &self,
        now: Instant,
        draft: &mut Draft,
        edits: impl IntoIterator<Item = (PartitionId, T)>,
        mut edit: impl FnMut(&mut Revision<'_>, T),
    ) {
        let (image, mut states) = (draft.image(), Map::<PartitionId, PartitionState>::default());
        let mut current: Option<(&Topic, OnceCell<Policy>)> = None;
        for (id, detail) in edits {
            if current.as_ref().is_none_or(|(topic, _)| topic.id != id.topic) {
                current = image.topic_by_id(id.topic).map(|topic| (&**topic, OnceCell::new()));
            }
            let Some((topic, policy)) = &current else { continue };
            let Some(old) = states.get(&id).or_else(|| topic.partition(id.index)) else { continue };
            let (state, controller) = (old.clone(), self);
            let mut revision = Revision {
                id,
                state,
                image,
                is_forced: false,
                raises_epoch: false,
                old,
                topic,
                controller,
                policy,
                now,
            };
            edit(&mut revision, detail);
            if let Some(state) = revision.settle() {
                states.insert(id, state);
            }
        }
        draft.update(states);
    }
}

impl Revision<'_> {
    fn policy(&self) -> Policy {
        *self.policy.get_or_init(|| Policy::of(&self.controller.config, self.image, self.topic))
    }

    pub fn allows_unclean(&self) -> bool {
        self.policy().allows_unclean
    }

    /// The first live one of `brokers`, in the order of the replicas.
    pub fn first_live(&self, brokers: &[BrokerId]) -> Option<BrokerId> {
        self.state.replicas.iter().copied().find(|&broker| brokers.contains(&broker) && self.image.is_live(broker))
    }

    pub fn has_live_peer_in_sync(&self, broker: BrokerId) -> bool {
        self.state.isr.iter().any(|&other| other != broker && self.image.is_live(other))
    }

    /// It has everything committed so far. If the ISR turns out large enough to commit more, it is not eligible after all.
    pub fn leave_isr(&mut self, broker: BrokerId) {
        if remove(&mut self.state.isr, broker) {
            self.state.eligible.push(broker);
        }
    }

    /// It may have lost what it had not synced.
    pub fn doubt(&mut self, broker: BrokerId) {
        if remove(&mut self.state.isr, broker) || remove(&mut self.state.eligible, broker) {
            self.state.last_eligible.push(broker);
        }
    }

    /// Nothing is known of its log any more.
    pub fn disqualify(&mut self, broker: BrokerId) {
        let state = &mut self.state;
        for set in [&mut state.isr, &mut state.eligible, &mut state.last_eligible] {
            remove(set, broker);
        }
    }

    /// Moves a replica to another core of its node. The new epoch fences the core that had it.
    pub fn rename(&mut self, from: BrokerId, to: BrokerId) {
        let PartitionState { leader, replicas, isr, eligible, last_eligible, adding, removing, .. } = &mut self.state;
        let brokers = [replicas, isr, eligible, last_eligible, adding, removing].into_iter().flatten().chain(leader);
        brokers.filter(|broker| **broker == from).for_each(|broker| *broker = to);
        self.raises_epoch |= from != to;
    }

    /// Makes the longest log that is known the truth, though it may lack committed records.
    pub fn elect_uncleanly(&mut self) -> bool {
        let longest = self.reports().and_then(|reports| reports.longest(self.image, &self.state.replicas));
        let Some(leader) = longest.or_else(|| self.first_live(&self.state.replicas)) else { return false };
        tracing::warn!(
            "broker {leader} leads {}-{} by an unclean election, and may lack committed records",
            self.topic.name,
            self.id.index
        );
        self.state.eligible.clear();
        self.state.last_eligible.clear();
        self.crown(leader);
        true
    }

    fn reports(&self) -> Option<&Reports> {
        self.controller.reports.get(&self.id).filter(|reports| reports.is_about(self.old))
    }

    fn crown(&mut self, leader: BrokerId) {
        self.state.leader = Some(leader);
        if !self.state.isr.contains(&leader) {
            self.state.isr.push(leader);
        }
    }

    /// The new state, if there is anything to commit.
    fn settle(mut self) -> Option<PartitionState> {
        self.drop_absent();
        self.ensure_leader();
        if self.complete_reassignment() {
            self.ensure_leader();
        }
        self.tidy_sets();
        // Nobody can replace a sole replica, so its absence needs no epoch of its own.
        let is_mere_absence = self.state.leader.is_none() && self.old.replicas.len() == 1;
        if self.raises_epoch || (self.state.leader != self.old.leader && !is_mere_absence) {
            self.state.leader_epoch = self.old.leader_epoch.next();
        }
        (self.is_forced || self.state != *self.old)
            .then(|| PartitionState { revision: self.old.revision + 1, ..self.state })
    }

    /// Only live replicas stay in the ISR, and a leader that is leaving but has nobody to hand over to.
    fn drop_absent(&mut self) {
        for broker in self.state.isr.clone() {
            let stays = match self.image.standing(broker) {
                Standing::Live => true,
                Standing::Leaving => self.state.leader == Some(broker) && !self.has_live_peer_in_sync(broker),
                Standing::Fenced => false,
            };
            if !stays {
                self.leave_isr(broker);
            }
        }
    }

    fn ensure_leader(&mut self) {
        if self.state.leader.is_some_and(|leader| self.state.isr.contains(&leader)) {
            return;
        }
        self.state.leader = None;
        if let Some(leader) = self.safe_leader() {
            self.crown(leader);
        } else if self.knows_longest_log() && self.allows_unclean() {
            self.elect_uncleanly();
        }
    }

    /// A sole replica has nobody to be compared with, and reports nothing.
    fn knows_longest_log(&self) -> bool {
        let replicas = &self.state.replicas;
        replicas.len() == 1 || self.reports().is_some_and(|reports| reports.is_ripe(self.now, self.image, replicas))
    }

    /// A replica that has all that any replica still has of the committed records.
    fn safe_leader(&self) -> Option<BrokerId> {
        let state = &self.state;
        self.first_live(&state.isr).or_else(|| self.first_live(&state.eligible)).or_else(|| {
            if state.replicas.len() == 1 {
                return self.first_live(&state.last_eligible);
            }
            let reports = self.reports().filter(|_| state.eligible.is_empty())?;
            let have_reported = state.last_eligible.iter().all(|&broker| reports.has(self.image, broker));
            reports.longest(self.image, &state.last_eligible).filter(|_| have_reported)
        })
    }

    /// Drops the replicas that are to go once the new ones are in sync. As in Kafka, a partition that is to have fewer
    /// replicas waits for all that remain.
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

    /// Puts the sets in the order of the replicas, and forgets who was eligible once the high watermark can move again.
    fn tidy_sets(&mut self) {
        let state = &self.state;
        let those = |set: &Replicas, unless: &[BrokerId]| -> Replicas {
            state.replicas.iter().copied().filter(|broker| set.contains(broker) && !unless.contains(broker)).collect()
        };
        let isr = those(&state.isr, &[]);
        let mut waiting = (those(&state.eligible, &isr), those(&state.last_eligible, &isr));
        // After an outage, members that merely have not been fenced yet may have lost more than those who wait.
        let heard = || isr.iter().filter(|&&member| self.controller.heard.contains(&node_of(member))).count();
        if waiting != Default::default() && heard() >= self.policy().min_insync(state).min(state.replicas.len()) {
            waiting = Default::default();
        }
        (self.state.isr, (self.state.eligible, self.state.last_eligible)) = (isr, waiting);
    }
}

fn remove(set: &mut Replicas, broker: BrokerId) -> bool {
    set.iter().position(|&member| member == broker).map(|place| set.remove(place)).is_some()
}
