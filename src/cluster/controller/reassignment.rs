//! The rules for moving replicas. A move completes by itself, when its partition settles with the new replicas in sync.

use super::command::Command;
use super::creation::check_replicas;
use super::revision::Revision;
use super::{Controller, Draft, Outcomes, Refusal};
use crate::cluster::metadata::{PartitionState, Replicas, node_of};
use crate::host::Instant;
use crate::model::{BrokerId, PartitionId};
use crate::protocol::wire::message;

message! {
    pub struct Reassignment {
        partition: PartitionId,
        /// `None` cancels the reassignment that is under way.
        target: Option<Vec<BrokerId>>,
    }

    pub struct Reassign {
        reassignments: Vec<Reassignment>,
        may_change_factor: bool,
    }
}

impl Command for Reassign {
    type Reply = Outcomes<()>;

    fn decide(self, controller: &mut Controller, now: Instant, draft: &mut Draft) -> Result<Outcomes<()>, Refusal> {
        let mut outcomes = vec![Err(Refusal::UnknownPartition); self.reassignments.len()];
        let edits = self.reassignments.iter().zip(&mut outcomes).map(|edit| (edit.0.partition, edit));
        controller.revise(now, draft, edits, |revision, (reassignment, outcome)| {
            *outcome = match &reassignment.target {
                Some(target) => begin(revision, target, self.may_change_factor),
                None => cancel(revision),
            };
        });
        Ok(outcomes)
    }
}

fn without(brokers: &[BrokerId], others: &[BrokerId]) -> Replicas {
    brokers.iter().copied().filter(|broker| !others.contains(broker)).collect()
}

pub(super) fn begin(revision: &mut Revision<'_>, target: &[BrokerId], may_change_factor: bool) -> Result<(), Refusal> {
    let target = check_replicas(revision.image, target).map_err(Refusal::InvalidAssignment)?;
    let factor = revision.state.replication_factor();
    if !may_change_factor && target.len() != factor {
        let message = format!("the replication factor would change from {factor} to {}", target.len());
        return Err(Refusal::InvalidReplicationFactor(message));
    }
    for from in revision.state.replicas.clone() {
        if let Some(&to) = target.iter().find(|&&to| node_of(to) == node_of(from)) {
            revision.rename(from, to);
        }
    }
    let state = &mut revision.state;
    // What an earlier reassignment has only begun to add need not wait to be removed.
    let is_needed = |broker: &BrokerId| {
        [&target, &state.isr, &state.eligible, &state.last_eligible].iter().any(|set| set.contains(broker))
    };
    state.replicas.retain(|broker| !state.adding.contains(broker) || is_needed(broker));
    state.adding = without(&target, &without(&state.replicas, &state.adding));
    state.removing = without(&state.replicas, &target);
    state.replicas = target.iter().chain(&state.removing).copied().collect();
    Ok(())
}

fn cancel(revision: &mut Revision<'_>) -> Result<(), Refusal> {
    let PartitionState { replicas, isr, eligible, last_eligible, adding, .. } = &revision.state;
    if !revision.state.is_being_reassigned() {
        return Err(Refusal::NoReassignment);
    }
    let best = [isr, eligible, last_eligible].into_iter().find(|set| !set.is_empty());
    if best.is_some_and(|best| without(best, adding).is_empty()) && !revision.allows_unclean() {
        let message = "only the new replicas are known to have all records, so cancelling needs an unclean election";
        return Err(Refusal::InvalidAssignment(message.into()));
    }
    revision.state.replicas = without(replicas, adding);
    std::mem::take(&mut revision.state.adding).into_iter().for_each(|added| revision.disqualify(added));
    revision.state.removing.clear();
    Ok(())
}
