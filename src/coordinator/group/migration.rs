//! Moving a group between the protocols while its members go on working. Generations and epochs form one sequence.

use bytes::Bytes;

use super::change::ConsumerChange;
use super::classic::{self, Classic};
use super::consumer::{self, Consumer, Current, Partitions};
use super::entry::Membership;
use super::{Change, Client, Group, Refusal, Step};
use crate::cluster::metadata::Image;
use crate::protocol::wire::group::Versioned;
use crate::protocol::wire::group::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest;
use crate::protocol::wire::group::consumer_protocol::{Assignment, PROTOCOL_TYPE, Subscription};
use crate::protocol::wire::group::records::{
    ClassicMemberMetadata, ConsumerGroupMetadata, GroupMember, GroupMetadata, MemberMetadata, TargetAssignmentMetadata,
};

impl Group {
    /// Makes a classic group a KIP-848 group, for the member that is about to join it.
    pub(super) fn upgrade(
        &mut self,
        step: &mut Step<'_>,
        client: &Client,
        joiner: &ConsumerGroupHeartbeatRequest,
    ) -> Result<(), Refusal> {
        let Membership::Classic(classic) = &mut self.membership else { return Ok(()) };
        let changes = as_consumer(step, classic)?;
        let members = changes.iter().filter_map(|change| match change {
            ConsumerChange::Member(_, metadata) => metadata.as_ref(),
            _ => None,
        });
        consumer::check_upgrade(step, members, client, joiner)?;
        classic.dismiss_all(step, &Refusal::Rebalancing);
        self.bury_membership(step);
        changes.into_iter().for_each(|change| self.write(step, Change::Consumer(change)));
        self.resume(step);
        Ok(())
    }

    pub(super) fn downgrade_if_all_classic(&mut self, step: &mut Step<'_>) {
        if let Membership::Consumer(consumer) = &self.membership
            && step.config.consumer.may_downgrade
            && step.can_log()
            && !step.has_pending()
            && consumer.is_all_classic()
            && consumer.members().len() <= step.config.classic.max_size
        {
            self.downgrade(step);
        }
    }

    /// The generation that this logs has no leader, so it is followed by a rebalance, also after a crash.
    pub(super) fn downgrade(&mut self, step: &mut Step<'_>) {
        let Membership::Consumer(consumer) = &self.membership else { return };
        let stored = as_classic(step, consumer);
        let offers = consumer.members().filter_map(|(id, it)| Some((id.clone(), it.metadata.classic.clone()?)));
        let offers: Vec<_> = offers.collect();
        self.bury_membership(step);
        self.write(step, Change::Classic(Some(stored)));
        if let Membership::Classic(classic) = &mut self.membership {
            offers.into_iter().for_each(|(id, offer)| classic.restore_protocols(&id, offer.supported_protocols));
        }
        self.resume(step);
    }
}

fn as_consumer(step: &Step<'_>, classic: &Classic) -> Result<Vec<ConsumerChange>, Refusal> {
    let refuse = |why: &str| step.not_found(&format!("is a classic group that cannot become a consumer group: {why}"));
    if !classic.is_empty() {
        if !step.config.consumer.may_upgrade {
            return Err(refuse("group.consumer.migration.policy forbids it"));
        }
        if classic.protocol_type() != PROTOCOL_TYPE {
            return Err(refuse("its members are not consumers"));
        }
        if classic.members().len() >= step.config.consumer.max_size {
            return Err(Refusal::GroupFull(step.config.consumer.max_size));
        }
    }
    // A member can join without raising the epoch, and must not be given the 0 with which it came.
    let epoch = classic.generation().max(1);
    let mut changes = vec![
        ConsumerChange::Epoch(Some(ConsumerGroupMetadata { epoch, metadata_hash: 0 })),
        ConsumerChange::TargetEpoch(Some(TargetAssignmentMetadata { assignment_epoch: epoch, ..Default::default() })),
    ];
    for member in classic.members() {
        changes.extend(member_changes(&step.turn.image, epoch, member).map_err(refuse)?);
    }
    Ok(changes)
}

fn member_changes(image: &Image, epoch: i32, member: &classic::Member) -> Result<[ConsumerChange; 3], &'static str> {
    let stored = &member.stored;
    let subscription = Subscription::from_versioned(&member.protocols[0].metadata);
    let subscription = subscription.map_err(|_| "a member's subscription is malformed")?;
    let assigned = assigned_partitions(image, &stored.assignment)?;
    // A cooperative member may still be giving up what its last assignment took from it.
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
        ConsumerChange::Member(id(), Some(metadata)),
        ConsumerChange::Target(id(), Some(consumer::stored_target(&assigned))),
        ConsumerChange::Current(id(), Some(Current::inherited(epoch, &assigned, &revoking).stored())),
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

fn as_classic(step: &Step<'_>, consumer: &Consumer) -> GroupMetadata {
    let offers = consumer.members().filter_map(|(_, member)| member.metadata.classic.as_ref());
    let protocol = classic::elect_protocol(offers.map(|offer| &offer.supported_protocols[..]).collect());
    let member = |(id, member): (&String, &consumer::Member)| {
        let (metadata, offer) = (&member.metadata, member.metadata.classic.as_ref()?);
        Some(GroupMember {
            member_id: id.clone(),
            group_instance_id: metadata.instance_id.clone(),
            client_id: metadata.client_id.clone(),
            client_host: metadata.client_host.clone(),
            rebalance_timeout: metadata.rebalance_timeout_ms,
            session_timeout: offer.session_timeout_ms,
            subscription: classic::metadata_for(&offer.supported_protocols, protocol.as_deref()),
            // What it has yet to give up counts as its own, in case the group is upgraded again before it rebalances.
            assignment: member.classic_assignment(&step.turn.image, member.current.held()),
        })
    };
    GroupMetadata {
        protocol_type: PROTOCOL_TYPE.into(),
        generation: consumer.target_epoch(),
        members: consumer.members().filter_map(member).collect(),
        protocol,
        leader: None,
        current_state_timestamp: step.turn.wall_time,
    }
}
