//! Partition reassignment. A reassignment completes automatically, once the new replicas are in the ISR.

use super::broker_config::check_uncordoned;
use super::command::Command;
use super::creation::check_replicas;
use super::partition_change::PartitionChangeBuilder;
use super::placement::CorePicker;
use super::{ChangeResults, Controller, ControllerError, MetadataDelta, balancer};
use crate::cluster::metadata::{Image, PartitionState, Replicas};
use crate::host::Instant;
use crate::model::{BrokerId, Map, PartitionId};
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
        let targets = pick_cores(delta.image(), &self.reassignments);
        let edits = self.reassignments.iter().map(|it| it.partition).zip(targets.into_iter().zip(&mut results));
        controller.change_partitions(now, delta, edits, |builder, (target, result)| {
            *result = match target {
                Some(target) => check_uncordoned(builder.image, &target, &builder.state.replicas)
                    .map_err(ControllerError::InvalidAssignment)
                    .and_then(|()| begin(builder, &target, self.may_change_factor)),
                None => cancel(builder),
            };
        });
        let replaced = || self.reassignments.iter().zip(&results).filter(|(_, result)| result.is_ok());
        balancer::release_moves(delta, |id| replaced().any(|(it, _)| it.partition == id));
        Ok(results)
    }
}

/// The target of each reassignment, with a core for each replica that names only a node.
fn pick_cores(image: &Image, reassignments: &[Reassignment]) -> Vec<Option<Replicas>> {
    let mut pickers = Map::default();
    let pick = |Reassignment { partition, target }: &Reassignment| {
        let topic = image.topic_by_id(partition.topic)?;
        let cores = pickers.entry(topic.id).or_insert_with(|| CorePicker::new(image, &topic.partitions));
        Some(cores.pick(target.as_ref()?, &topic.partition(partition.index)?.replicas))
    };
    reassignments.iter().map(pick).collect()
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
        if let Some(&to) = target.iter().find(|&&to| to.node == from.node) {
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
