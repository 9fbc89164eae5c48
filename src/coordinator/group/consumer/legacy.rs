//! Classic members of a KIP-848 group. Each reconciles by rejoining, with its member epoch as the generation and no
//! leader.

use bytes::Bytes;

use super::member::{by_topic, ids};
use super::{ConsumerGroup, ConsumerMember, Partitions, sorted};
use crate::cluster::metadata::Image;
use crate::coordinator::group::classic::{ID_REQUIRED_FROM, shares_a_protocol};
use crate::coordinator::group::reconciliation::{MemberState, STATIC_LEAVE};
use crate::coordinator::group::{ClientInfo, GroupError, GroupOp};
use crate::model::PartitionId;
use crate::protocol::wire::group::consumer_protocol::{
    Assignment, NEWEST_VERSION, PROTOCOL_TYPE, Subscription, TopicPartition,
};
use crate::protocol::wire::group::heartbeat::HeartbeatRequest;
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupRequestProtocol, JoinGroupResponse};
use crate::protocol::wire::group::leave_group::MemberIdentity;
use crate::protocol::wire::group::records::{ClassicMemberMetadata, MemberMetadata};
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::protocol::wire::group::{Versioned, version_of};

/// Partitions that do not exist are left out.
pub fn partitions_by_name(image: &Image, topics: &[TopicPartition]) -> Partitions {
    let known = topics.iter().filter_map(|topic| Some(ids(image.topic(&topic.topic)?.id, &topic.partitions)));
    known.flatten().filter(|&partition| image.partition(partition).is_some()).collect()
}

impl ConsumerMember {
    fn protocols(&self) -> Option<&[JoinGroupRequestProtocol]> {
        self.metadata.classic.as_ref().map(|classic| &classic.supported_protocols[..])
    }

    fn protocol(&self) -> Option<&JoinGroupRequestProtocol> {
        self.protocols()?.first()
    }

    /// Encoded in the version of the member's subscription, which the member is known to support.
    pub fn classic_assignment<'a>(&self, image: &Image, partitions: impl Iterator<Item = &'a PartitionId>) -> Bytes {
        let version = self.protocol().and_then(|protocol| version_of(&protocol.metadata).ok()).unwrap_or(0);
        let named =
            |(id, partitions)| Some(TopicPartition { topic: image.topic_by_id(id)?.name.to_string(), partitions });
        let assigned_partitions = by_topic(partitions).filter_map(named).collect();
        Assignment { assigned_partitions, user_data: None }.to_versioned(version.clamp(0, NEWEST_VERSION)).into()
    }
}

impl ConsumerGroup {
    pub fn join(
        &mut self,
        op: &mut GroupOp<'_>,
        client: ClientInfo,
        request: JoinGroupRequest,
    ) -> Result<JoinGroupResponse, GroupError> {
        let (mut id, instance) = (request.member_id, request.group_instance_id);
        let predecessor = instance.as_ref().and_then(|it| self.instances.holder(it)).filter(|_| id.is_empty()).cloned();
        let offers = self.members.values().filter_map(ConsumerMember::protocols);
        if request.protocol_type != PROTOCOL_TYPE || !shares_a_protocol(&request.protocols, offers) {
            return Err(GroupError::InconsistentProtocol);
        }
        let subscription = Subscription::from_versioned(&request.protocols[0].metadata);
        let subscription = subscription.map_err(|_| GroupError::InconsistentProtocol)?;
        if id.is_empty() {
            id = op.new_member_id(instance.as_ref().unwrap_or(&client.id));
            if instance.is_none() && client.version >= ID_REQUIRED_FROM {
                return Err(GroupError::MemberIdRequired(id));
            }
        } else if instance.is_some() {
            self.member(&id, instance.as_deref())?;
        }
        let owned = partitions_by_name(&op.inner.image, &subscription.owned_partitions);
        let metadata = MemberMetadata {
            instance_id: instance,
            rack_id: subscription.rack_id,
            client_id: client.id,
            client_host: client.host,
            subscribed_topic_names: sorted(subscription.topics),
            rebalance_timeout_ms: request.rebalance_timeout_ms,
            classic: Some(ClassicMemberMetadata {
                session_timeout_ms: request.session_timeout_ms,
                supported_protocols: request.protocols,
            }),
            ..Default::default()
        };
        let resubscribes = self.upsert_member(op, &id, predecessor, metadata, None)?;
        self.reconcile(op, &id, self.members[&id].current.epoch, Some(&owned), resubscribes);
        let member = &mut self.members[&id];
        member.renew_session(op);
        member.deadlines.end_rebalance();
        member.start_rebalance_timer(op);
        Ok(JoinGroupResponse {
            generation_id: member.current.epoch,
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: member.protocol().map(|protocol| protocol.name.clone()),
            member_id: id,
            ..Default::default()
        })
    }

    fn classic_member(
        &mut self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
    ) -> Result<&mut ConsumerMember, GroupError> {
        let member = self.member(id, instance)?;
        if member.is_classic() {
            member.check_epoch(generation).map(|()| member)
        } else {
            Err(GroupError::UnknownMember)
        }
    }

    pub fn sync(&mut self, op: &mut GroupOp<'_>, request: SyncGroupRequest) -> Result<SyncGroupResponse, GroupError> {
        let target_epoch = self.target_epoch();
        let member =
            self.classic_member(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        let offers = |name: &String| member.protocols().into_iter().flatten().any(|protocol| protocol.name == *name);
        if request.protocol_type.is_some_and(|given| given != PROTOCOL_TYPE)
            || !request.protocol_name.iter().all(offers)
        {
            return Err(GroupError::InconsistentProtocol);
        }
        // A member that must revoke partitions learns which ones from this response.
        if member.current.epoch < target_epoch && member.current.state != MemberState::Unrevoked {
            return Err(GroupError::Rebalancing);
        }
        member.renew_session(op);
        member.deadlines.end_rebalance();
        Ok(SyncGroupResponse {
            protocol_type: Some(PROTOCOL_TYPE.into()),
            protocol_name: request.protocol_name.or(member.protocol().map(|protocol| protocol.name.clone())),
            assignment: member.classic_assignment(&op.inner.image, member.current.assigned.keys()),
            ..Default::default()
        })
    }

    pub fn classic_heartbeat(&mut self, op: &mut GroupOp<'_>, request: &HeartbeatRequest) -> Result<(), GroupError> {
        let id = &request.member_id;
        self.classic_member(id, request.group_instance_id.as_deref(), request.generation_id)?.renew_session(op);
        // As in Kafka, the heartbeats of KIP-848 members do this work. Unlike Kafka, classic heartbeats do it when
        // there are no such members.
        if self.members.values().all(|member| member.is_classic() || member.current.epoch == STATIC_LEAVE) {
            self.maybe_bump_epoch(op, false);
            self.maybe_update_target(op, false);
        }
        let ConsumerMember { current, target, .. } = &self.members[id];
        let is_available = |partition| current.assigned.contains_key(partition) || self.holders.get(partition) == 0;
        let must_rejoin = match current.state {
            _ if current.epoch != self.target_epoch() => true,
            MemberState::Stable => false,
            MemberState::Unrevoked => true,
            MemberState::Unreleased => target.iter().all(is_available),
        };
        if must_rejoin {
            self.members[id].start_rebalance_timer(op);
            return Err(GroupError::Rebalancing);
        }
        Ok(())
    }

    /// Operators remove members of either protocol this way, and may name a static member by its instance id alone.
    pub fn leave(&mut self, op: &mut GroupOp<'_>, leaving: &[MemberIdentity]) -> Vec<Result<(), GroupError>> {
        let remove_leaving = |leaver: &MemberIdentity| {
            let instance = leaver.group_instance_id.as_deref();
            let holder =
                instance.and_then(|instance| self.instances.holder(instance)).filter(|_| leaver.member_id.is_empty());
            let id = holder.unwrap_or(&leaver.member_id).clone();
            self.member(&id, instance)?;
            self.remove(op, &id);
            Ok(())
        };
        let results: Vec<_> = leaving.iter().map(remove_leaving).collect();
        self.maybe_bump_epoch(op, results.iter().any(Result::is_ok));
        results
    }
}
