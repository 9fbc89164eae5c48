//! JoinGroup, SyncGroup, Heartbeat, LeaveGroup and ConsumerGroupHeartbeat.

use super::{client, code_of, code_of_outcome, decide, need};
use crate::coordinator::group::{Deferred, Refusal, Sight};
use crate::protocol::wire::group::consumer_group_heartbeat::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
};
use crate::protocol::wire::group::heartbeat::{HeartbeatRequest, HeartbeatResponse};
use crate::protocol::wire::group::join_group::{JoinGroupRequest, JoinGroupResponse};
use crate::protocol::wire::group::leave_group::{
    LeaveGroupRequest, LeaveGroupResponse, MemberIdentity, MemberResponse,
};
use crate::protocol::wire::group::sync_group::{SyncGroupRequest, SyncGroupResponse};
use crate::server::api::code::{self, Code};
use crate::server::api::guard::{Describe, Read, Topic};
use crate::server::api::{Call, Handler};

async fn outcome<T>(decided: Result<Deferred<T>, Refusal>) -> Result<T, Refusal> {
    decided?.await?
}

impl Handler for JoinGroupRequest {
    async fn handle(self, call: &mut Call) -> JoinGroupResponse {
        let (group_id, member_id) = (self.group_id.clone(), self.member_id.clone());
        let joined = decide(call, Read, &group_id, |group, step| group.join(step, client(call), self)).await;
        outcome(joined).await.unwrap_or_else(|refusal| JoinGroupResponse {
            error_code: code_of(&refusal),
            member_id: if let Refusal::MemberIdRequired(given) = refusal { given } else { member_id },
            ..Default::default()
        })
    }
}

impl Handler for SyncGroupRequest {
    async fn handle(self, call: &mut Call) -> SyncGroupResponse {
        if call.version >= 5 && (self.protocol_type.is_none() || self.protocol_name.is_none()) {
            return SyncGroupResponse { error_code: code::INCONSISTENT_GROUP_PROTOCOL, ..Default::default() };
        }
        let synced = decide(call, Read, &self.group_id.clone(), |group, step| group.sync(step, self)).await;
        outcome(synced).await.unwrap_or_else(|refusal| SyncGroupResponse {
            error_code: unless_loading(code_of(&refusal), code::REBALANCE_IN_PROGRESS),
            ..Default::default()
        })
    }
}

impl Handler for HeartbeatRequest {
    async fn handle(self, call: &mut Call) -> HeartbeatResponse {
        let outcome = decide(call, Read, &self.group_id, |group, step| group.classic_heartbeat(step, &self)).await;
        HeartbeatResponse { error_code: unless_loading(code_of_outcome(&outcome), code::NONE), ..Default::default() }
    }
}

/// The Java client takes COORDINATOR_LOAD_IN_PROGRESS for fatal in these replies, so Kafka never sends it there.
fn unless_loading(code: Code, instead: Code) -> Code {
    if code == code::COORDINATOR_LOAD_IN_PROGRESS { instead } else { code }
}

impl Handler for LeaveGroupRequest {
    async fn handle(self, call: &mut Call) -> LeaveGroupResponse {
        let is_single = call.version < 3;
        let leavers = if is_single {
            vec![MemberIdentity { member_id: self.member_id, ..Default::default() }]
        } else {
            self.members
        };
        match decide(call, Read, &self.group_id, |group, step| group.leave(step, &leavers)).await {
            Err(refusal) => LeaveGroupResponse { error_code: code_of(&refusal), ..Default::default() },
            Ok(outcomes) if is_single => {
                LeaveGroupResponse { error_code: code_of_outcome(&outcomes[0]), ..Default::default() }
            }
            Ok(outcomes) => {
                let answer = |(MemberIdentity { member_id, group_instance_id, .. }, outcome)| MemberResponse {
                    member_id,
                    group_instance_id,
                    error_code: code_of_outcome(outcome),
                };
                LeaveGroupResponse {
                    members: leavers.into_iter().zip(&outcomes).map(answer).collect(),
                    ..Default::default()
                }
            }
        }
    }
}

impl Handler for ConsumerGroupHeartbeatRequest {
    async fn handle(self, call: &mut Call) -> ConsumerGroupHeartbeatResponse {
        consumer_heartbeat(call, self).await.unwrap_or_else(|refusal| ConsumerGroupHeartbeatResponse {
            error_code: code_of(&refusal),
            error_message: Some(refusal.to_string()),
            ..Default::default()
        })
    }
}

async fn consumer_heartbeat(
    call: &Call,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
    let group_id = request.group_id.clone();
    if !request.subscribed_topic_names.iter().flatten().all(|name| call.need(Describe, Topic, name).is_ok()) {
        return need(call, Read, &group_id).and(Err(Refusal::ForbiddenTopic));
    }
    let sees = |name: &str| call.probe(Describe, Topic, name);
    let sight = Sight { sees: &sees, version: call.api.broker.security.authorizer.version() };
    decide(call, Read, &group_id, |group, step| group.consumer_heartbeat(step, client(call), sight, request)).await
}
