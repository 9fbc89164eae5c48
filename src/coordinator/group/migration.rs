//! Online migration of a group between the classic and consumer protocols. Generations and epochs form one sequence.

use bytes::Bytes;

use super::classic::{self, ClassicGroup};
use super::consumer::{self, ConsumerGroup, CurrentAssignment, Partitions};
use super::record::ConsumerGroupRecord;
use super::state::GroupKind;
use super::{ClientInfo, Group, GroupError, GroupOp, GroupRecord};
use crate::cluster::metadata::Image;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::consumer_protocol::{Assignment, PROTOCOL_TYPE, Subscription};
use crate::protocol::wire::group::records::{
    ClassicMemberMetadata, ConsumerGroupMetadata, GroupMember, GroupMetadata, MemberMetadata, TargetAssignmentMetadata,
};

impl Group {
    /// Converts a classic group to a KIP-848 group, for the member that is about to join.
    pub(super) fn upgrade(
        &mut self,
        op: &mut GroupOp<'_>,
        client: &ClientInfo,
        joiner: &ConsumerGroupHeartbeatRequest,
    ) -> Result<(), GroupError> {
        let GroupKind::Classic(classic) = &mut self.kind else { return Ok(()) };
        let changes = as_consumer(op, classic)?;
        let members = changes.iter().filter_map(|change| match change {
            ConsumerGroupRecord::Member(_, metadata) => metadata.as_ref(),
            _ => None,
        });
        consumer::check_upgrade(op, members, client, joiner)?;
        classic.fail_all_waiting(op, &GroupError::Rebalancing);
        self.tombstone_members(op);
        changes.into_iter().for_each(|change| self.write(op, GroupRecord::Consumer(change)));
        self.resume(op);
        Ok(())
    }

    pub(super) fn downgrade_if_all_classic(&mut self, op: &mut GroupOp<'_>) {
        if let GroupKind::Consumer(consumer) = &self.kind
            && op.config.consumer.may_downgrade
            && op.can_log()
            && !op.has_pending()
            && consumer.is_all_classic()
            && consumer.members().len() <= op.config.classic.max_size
        {
            self.downgrade(op);
        }
    }

    /// The generation that this logs has no leader, so a rebalance follows, even after a crash.
    pub(super) fn downgrade(&mut self, op: &mut GroupOp<'_>) {
        let GroupKind::Consumer(consumer) = &self.kind else { return };
        let stored = as_classic(op, consumer);
        let offers = consumer.members().filter_map(|(id, it)| Some((id.clone(), it.metadata.classic.clone()?)));
        let offers: Vec<_> = offers.collect();
        self.tombstone_members(op);
        self.write(op, GroupRecord::Classic(Some(stored)));
        if let GroupKind::Classic(classic) = &mut self.kind {
            offers.into_iter().for_each(|(id, offer)| classic.restore_protocols(&id, offer.supported_protocols));
        }
        self.resume(op);
    }
}

fn as_consumer(op: &GroupOp<'_>, classic: &ClassicGroup) -> Result<Vec<ConsumerGroupRecord>, GroupError> {
    let refuse = |why: &str| op.not_found(&format!("is a classic group that cannot become a consumer group: {why}"));
    if !classic.is_empty() {
        if !op.config.consumer.may_upgrade {
            return Err(refuse("group.consumer.migration.policy forbids it"));
        }
        if classic.protocol_type() != PROTOCOL_TYPE {
            return Err(refuse("its members are not consumers"));
        }
        if classic.members().len() >= op.config.consumer.max_size {
            return Err(GroupError::GroupFull(op.config.consumer.max_size));
        }
    }
    // A member can join without bumping the epoch, and must not be given back its joining epoch of 0.
    let epoch = classic.generation().max(1);
    let mut changes = vec![
        ConsumerGroupRecord::Epoch(Some(ConsumerGroupMetadata { epoch, metadata_hash: 0 })),
        ConsumerGroupRecord::TargetEpoch(Some(TargetAssignmentMetadata {
            assignment_epoch: epoch,
            ..Default::default()
        })),
    ];
    for member in classic.members() {
        changes.extend(member_changes(&op.inner.image, epoch, member).map_err(refuse)?);
    }
    Ok(changes)
}

fn member_changes(
    image: &Image,
    epoch: i32,
    member: &classic::ClassicMember,
) -> Result<[ConsumerGroupRecord; 3], &'static str> {
    let stored = &member.stored;
    let subscription = Subscription::from_versioned(&member.protocols[0].metadata);
    let subscription = subscription.map_err(|_| "a member's subscription is malformed")?;
    let assigned = assigned_partitions(image, &stored.assignment)?;
    // A cooperative member may still be revoking partitions that its last assignment removed.
    let revoking = &consumer::partitions_by_name(image, &subscription.owned_partitions) - &assigned;
    let metadata = MemberMetadata {
        instance_id: stored.group_instance_id.clone(),
        rack_id: subscription.rack_id,
        client_id: stored.client_id.clone(),
        client_host: stored.client_host.clone(),
        subscribed_topic_names: consumer::sorted(subscription.topics),
        rebalance_timeout_ms: stored.rebalance_timeout,
        classic: Some(ClassicMemberMetadata {
            session_timeout_ms: stored.session_timeout,
            supported_protocols: member.protocols.clone(),
        }),
        ..Default::default()
    };
    let id = || stored.member_id.clone();
    Ok([
        ConsumerGroupRecord::Member(id(), Some(metadata)),
        ConsumerGroupRecord::Target(id(), Some(consumer::stored_target(&assigned))),
        ConsumerGroupRecord::Current(id(), Some(CurrentAssignment::from_classic(epoch, &assigned, &revoking).stored())),
    ])
}

fn assigned_partitions(image: &Image, assignment: &Bytes) -> Result<Partitions, &'static str> {
    if assignment.is_empty() {
        return Ok(Partitions::new());
    }
    let assignment = Assignment::from_versioned(assignment).map_err(|_| "a member's assignment is malformed")?;
    if assignment.user_data.is_some_and(|data| !data.is_empty()) {
        return Err("its assignor sends data of its own, which the broker's assignors cannot");
    }
    Ok(consumer::partitions_by_name(image, &assignment.assigned_partitions))
}

fn as_classic(op: &GroupOp<'_>, consumer: &ConsumerGroup) -> GroupMetadata {
    let offers = consumer.members().filter_map(|(_, member)| member.metadata.classic.as_ref());
    let protocol = classic::elect_protocol(offers.map(|offer| &offer.supported_protocols[..]).collect());
    let member = |(id, member): (&String, &consumer::ConsumerMember)| {
        let (metadata, offer) = (&member.metadata, member.metadata.classic.as_ref()?);
        Some(GroupMember {
            member_id: id.clone(),
            group_instance_id: metadata.instance_id.clone(),
            client_id: metadata.client_id.clone(),
            client_host: metadata.client_host.clone(),
            rebalance_timeout: metadata.rebalance_timeout_ms,
            session_timeout: offer.session_timeout_ms,
            subscription: classic::metadata_for(&offer.supported_protocols, protocol.as_deref()),
            // Partitions pending revocation count as assigned, in case the group is upgraded again before it
            // rebalances.
            assignment: member.classic_assignment(&op.inner.image, member.current.held()),
        })
    };
    GroupMetadata {
        protocol_type: PROTOCOL_TYPE.into(),
        generation: consumer.target_epoch(),
        members: consumer.members().filter_map(member).collect(),
        protocol,
        leader: None,
        current_state_timestamp: op.inner.wall_time,
    }
}
