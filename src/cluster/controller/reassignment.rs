//! Partition reassignment. A reassignment completes automatically, once the new replicas are in the ISR.

use super::command::Command;
use super::creation::check_replicas;
use super::partition_change::PartitionChangeBuilder;
use super::{ChangeResults, Controller, ControllerError, MetadataDelta};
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
    type Reply = ChangeResults<()>;

    fn decide(
        self,
        controller: &mut Controller,
        now: Instant,
        delta: &mut MetadataDelta,
    ) -> Result<ChangeResults<()>, ControllerError> {
        let mut results = vec![Err(ControllerError::UnknownPartition); self.reassignments.len()];
        let edits = self.reassignments.iter().zip(&mut results).map(|edit| (edit.0.partition, edit));
        controller.change_partitions(now, delta, edits, |builder, (reassignment, result)| {
            *result = match &reassignment.target {
                Some(target) => begin(builder, target, self.may_change_factor),
                None => cancel(builder),
            };
        });
        Ok(results)
    }
}

fn without(brokers: &[BrokerId], others: &[BrokerId]) -> Replicas {
    brokers.iter().copied().filter(|broker| !others.contains(broker)).collect()
}

pub(super) fn begin(
    builder: &mut PartitionChangeBuilder<'_>,
    target: &[BrokerId],
    may_change_factor: bool,
) -> Result<(), ControllerError> {
    let target = check_replicas(builder.image, target).map_err(ControllerError::InvalidAssignment)?;
    let factor = builder.state.replication_factor();
    if !may_change_factor && target.len() != factor {
        let message = format!("the replication factor would change from {factor} to {}", target.len());
        return Err(ControllerError::InvalidReplicationFactor(message));
    }
    for from in builder.state.replicas.clone() {
        if let Some(&to) = target.iter().find(|&&to| node_of(to) == node_of(from)) {
            builder.move_to_core(from, to);
        }
    }
    let state = &mut builder.state;
    // Replicas that an earlier reassignment had only begun to add are removed at once.
    let is_needed = |broker: &BrokerId| {
        [&target, &state.isr, &state.elr, &state.last_known_elr].iter().any(|set| set.contains(broker))
    };
    state.replicas.retain(|broker| !state.adding.contains(broker) || is_needed(broker));
    state.adding = without(&target, &without(&state.replicas, &state.adding));
    state.removing = without(&state.replicas, &target);
    state.replicas = target.iter().chain(&state.removing).copied().collect();
    Ok(())
}

fn cancel(builder: &mut PartitionChangeBuilder<'_>) -> Result<(), ControllerError> {
    let PartitionState { replicas, isr, elr, last_known_elr, adding, .. } = &builder.state;
    if !builder.state.is_being_reassigned() {
        return Err(ControllerError::NoReassignment);
    }
    let best = [isr, elr, last_known_elr].into_iter().find(|set| !set.is_empty());
    if best.is_some_and(|best| without(best, adding).is_empty()) && !builder.allows_unclean() {
        let message = "only the new replicas are known to have all records, so cancelling needs an unclean election";
        return Err(ControllerError::InvalidAssignment(message.into()));
    }
    builder.state.replicas = without(replicas, adding);
    std::mem::take(&mut builder.state.adding).into_iter().for_each(|added| builder.remove_from_isr_and_elr(added));
    builder.state.removing.clear();
    Ok(())
}
