//! The requests that share consumers send to partition leaders. Those for the coordinator are in `group`.

mod acknowledge;
mod acquire;
mod cores;
mod fetch;
mod rpc;
mod session;

use std::sync::Arc;

use self::session::{SessionKey, SessionRef, SessionUpdate};
pub use self::session::{ShareConnection, ShareSessions};
use super::Call;
use super::authorize::{Group, Read};
use super::code::{self, ApiError, Code};
use super::routing::TopicRef;
use crate::coordinator::share::{AcknowledgeError, ShareError};
use crate::model::{PartitionId, ShardId};
use crate::protocol::wire::leader::LeaderIdAndEpoch;

/// The epochs that open and close a session.
const INITIAL_EPOCH: i32 = 0;
const FINAL_EPOCH: i32 = -1;

fn refusal(code: Code, message: &str) -> ApiError {
    ApiError { code, message: Some(message.into()) }
}

impl From<ShareError> for ApiError {
    fn from(error: ShareError) -> Self {
        let code = match error {
            ShareError::NotLeader => code::NOT_LEADER_OR_FOLLOWER,
            // As in Kafka. Clients retry it.
            ShareError::Uninitialized | ShareError::MemoryFull => code::UNKNOWN_SERVER_ERROR,
            ShareError::TimedOut => code::REQUEST_TIMED_OUT,
            ShareError::NotLoaded
            | ShareError::Acknowledge(AcknowledgeError::NotAcquired(_) | AcknowledgeError::RenewDisabled) => {
                code::INVALID_RECORD_STATE
            }
            ShareError::Acknowledge(_) => code::INVALID_REQUEST,
        };
        Self { code, message: Some(error.to_string()) }
    }
}

impl Call {
    /// Checks and authorizes the ids of a request.
    fn share_session_key(&self, group: Option<String>, member: Option<String>) -> Result<Arc<SessionKey>, ApiError> {
        let is_valid = |id: &String| (1..=i16::MAX as usize).contains(&id.len());
        let invalid = || refusal(code::INVALID_REQUEST, "a group id and a member id have from 1 to 32767 bytes");
        let group = group.filter(is_valid).ok_or_else(invalid)?;
        self.authorize(Read, Group, &group)?;
        Ok(Arc::new(SessionKey { group, member: member.filter(is_valid).ok_or_else(invalid)? }))
    }

    /// Under `advertised.brokers=nodes`, a client's second connection may be on another core than its session.
    async fn update_share_session(
        &self,
        key: Arc<SessionKey>,
        update: SessionUpdate,
    ) -> Result<session::Updated, ApiError> {
        let is_missing =
            |result: &Result<_, ApiError>| result.as_ref().is_err_and(|it| it.code == code::SHARE_SESSION_NOT_FOUND);
        let own = self.api.share_sessions.update(&self.caller, &key, &update);
        if !is_missing(&own) || self.caller.forwarding.is_none() {
            return own;
        }
        let on_core = async move |call: &Call| call.api.share_sessions.update(&call.caller, &key, &update);
        self.on_each_core(on_core).await.into_iter().find(|result| !is_missing(result)).unwrap_or(own)
    }

    /// Releases the member's locks.
    async fn close_share_session(&self, session: SessionRef) {
        self.on_each_core(async move |call: &Call| call.api.share_sessions.close(&session)).await;
    }

    fn core_of_partition(&self, id: PartitionId) -> Option<ShardId> {
        self.core_of_replica(TopicRef::Id(id.topic), id.index)
    }

    fn leader_hint(&self, id: PartitionId, code: Code) -> LeaderIdAndEpoch {
        TopicRef::Id(id.topic).leader_hint(&self.api.broker, &self.caller, id.index, code).unwrap_or_default()
    }

    fn acquisition_lock_timeout_ms(&self, group: &str) -> i32 {
        let (broker, image) = (&self.api.broker, self.api.broker.applied_image());
        image.layers(&broker.config).record_lock_duration(image.group_settings(group)).as_millis() as i32
    }
}
