//! JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.

use super::{authorize, client, code_of, code_of_result, decide};
use crate::cluster::metadata::OFFSETS_TOPIC;
use crate::coordinator::group::{Deferred, GroupError, TopicVisibility};
use crate::protocol::wire::group::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use crate::protocol::wire::group::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::wire::group::leave_group::{
    LeaveGroupRequest, LeaveGroupResponse, MemberIdentity, MemberResponse,
};
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::server::api::authorize::{Describe, Read, Topic};
use crate::server::api::code::{self, Code};
use crate::server::api::{Call, Handler};

async fn await_reply<T>(decided: Result<Deferred<T>, GroupError>) -> Result<T, GroupError> {
    decided?.await?
}

impl Handler for JoinGroupRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> JoinGroupResponse {
        let (group_id, member_id) = (self.group_id.clone(), self.member_id.clone());
        let joined = decide(call, Read, &group_id, |group, op| group.join(op, client(call), self)).await;
        await_reply(joined).await.unwrap_or_else(|error| JoinGroupResponse {
            error_code: code_of(&error),
            member_id: if let GroupError::MemberIdRequired(given) = error { given } else { member_id },
            ..Default::default()
        })
    }
}

impl Handler for SyncGroupRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> SyncGroupResponse {
        if call.version >= 5 && (self.protocol_type.is_none() || self.protocol_name.is_none()) {
            return SyncGroupResponse { error_code: code::INCONSISTENT_GROUP_PROTOCOL, ..Default::default() };
        }
        let synced = decide(call, Read, &self.group_id.clone(), |group, op| group.sync(op, self)).await;
        await_reply(synced).await.unwrap_or_else(|error| SyncGroupResponse {
            error_code: unless_loading(code_of(&error), code::REBALANCE_IN_PROGRESS),
            ..Default::default()
        })
    }
}

impl Handler for HeartbeatRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> HeartbeatResponse {
        let await_reply = decide(call, Read, &self.group_id, |group, op| group.classic_heartbeat(op, &self)).await;
        HeartbeatResponse { error_code: unless_loading(code_of_result(&await_reply), code::NONE), ..Default::default() }
    }
}

/// The Java client treats COORDINATOR_LOAD_IN_PROGRESS as fatal in these responses, so Kafka never sends it there.
fn unless_loading(code: Code, instead: Code) -> Code {
    if code == code::COORDINATOR_LOAD_IN_PROGRESS { instead } else { code }
}

impl Handler for LeaveGroupRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> LeaveGroupResponse {
        let is_single = call.version < 3;
        let leaving = if is_single {
            vec![MemberIdentity { member_id: self.member_id, ..Default::default() }]
        } else {
            self.members
        };
        match decide(call, Read, &self.group_id, |group, op| group.leave(op, &leaving)).await {
            Err(error) => LeaveGroupResponse { error_code: code_of(&error), ..Default::default() },
            Ok(results) if is_single => {
                LeaveGroupResponse { error_code: code_of_result(&results[0]), ..Default::default() }
            }
            Ok(results) => {
                let to_response = |(MemberIdentity { member_id, group_instance_id, .. }, await_reply)| MemberResponse {
                    member_id,
                    group_instance_id,
                    error_code: code_of_result(await_reply),
                };
                LeaveGroupResponse {
                    members: leaving.into_iter().zip(&results).map(to_response).collect(),
                    ..Default::default()
                }
            }
        }
    }
}

impl Handler for ConsumerGroupHeartbeatRequest {
    fn coordinator(&self) -> Option<(&'static str, &str)> {
        Some((OFFSETS_TOPIC, &self.group_id))
    }

    async fn handle(self, call: &mut Call) -> ConsumerGroupHeartbeatResponse {
        consumer_heartbeat(call, self).await.unwrap_or_else(|error| ConsumerGroupHeartbeatResponse {
            error_code: code_of(&error),
            error_message: Some(error.to_string()),
            ..Default::default()
        })
    }
}

async fn consumer_heartbeat(
    call: &Call,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, GroupError> {
    let group_id = request.group_id.clone();
    check_subscription(call, &group_id, request.subscribed_topic_names.iter().flatten())?;
    let may_describe = |name: &str| call.is_authorized(Describe, Topic, name);
    let visibility =
        TopicVisibility { may_describe: &may_describe, version: call.api.broker.security.authorizer.version() };
    decide(call, Read, &group_id, |group, op| group.consumer_heartbeat(op, client(call), visibility, request)).await
}

/// Checks that the client may describe the topics. One that may not read the group is told that instead.
pub(super) fn check_subscription<'a>(
    call: &Call,
    group_id: &str,
    mut topics: impl Iterator<Item = &'a String>,
) -> Result<(), GroupError> {
    if topics.all(|name| call.authorize(Describe, Topic, name).is_ok()) {
        Ok(())
    } else {
        authorize(call, Read, group_id).and(Err(GroupError::ForbiddenTopic))
    }
}
