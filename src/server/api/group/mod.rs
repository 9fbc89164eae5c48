//! The requests for the group coordinator.

mod admin;
mod commit;
mod committers;
mod membership;
mod offsets;
mod share;
mod share_offsets;
mod streams;
mod txn_offset_commit;

pub use self::committers::Committers;
use super::Call;
use super::authorize;
use super::code::{self, Code};
use crate::cluster::metadata::OFFSETS_TOPIC;
use crate::coordinator::group::{ClientInfo, Group, GroupError, GroupOp};
use crate::coordinator::runtime::CoordinatorUnavailable;
use crate::model::Set;
use crate::security::Operation;

fn authorize(call: &Call, operation: Operation, group_id: &str) -> Result<(), GroupError> {
    call.authorize(operation, authorize::Group, group_id).map_err(|_| GroupError::Forbidden)
}

/// Authorizes the client, runs an operation on the group's coordinator, and waits until the state that it saw is
/// committed.
async fn decide<T>(
    call: &Call,
    operation: Operation,
    group_id: &str,
    act: impl FnOnce(&mut Group, &mut GroupOp<'_>) -> Result<T, GroupError>,
) -> Result<T, GroupError> {
    authorize(call, operation, group_id)?;
    call.api.groups.decide(group_id, |groups, op| groups.with(op, group_id, act)).await?
}

/// Handles each group on its coordinator's core. A duplicate is answered only once, or a small request could use
/// unbounded memory.
async fn each_once<A: Send + 'static, T: Send + 'static>(
    call: &Call,
    mut requested: Vec<A>,
    id: impl Fn(&A) -> &str,
    respond: impl AsyncFn(&Call, A) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let mut seen = Set::default();
    requested.retain(|group| seen.insert(id(group).to_owned()));
    call.map_by_core(requested, |group| call.core_of_coordinator(OFFSETS_TOPIC, id(group)), respond).await
}

fn client(call: &Call) -> ClientInfo {
    // Kafka prints a Java address here, and monitoring tools expect its slash.
    let host = format!("/{}", call.caller.address);
    let mut id = String::from_utf8_lossy(&call.client_id).into_owned();
    id.truncate(id.floor_char_boundary(i16::MAX as usize));
    ClientInfo { id, host, version: call.version }
}

fn code_of_result<T>(result: &Result<T, GroupError>) -> Code {
    result.as_ref().err().map_or(code::NONE, code_of)
}

fn code_of(error: &GroupError) -> Code {
    match error {
        GroupError::Unavailable(CoordinatorUnavailable::NotCoordinator) => code::NOT_COORDINATOR,
        GroupError::Unavailable(CoordinatorUnavailable::Loading) => code::COORDINATOR_LOAD_IN_PROGRESS,
        GroupError::Unavailable(CoordinatorUnavailable::Storage) => code::COORDINATOR_NOT_AVAILABLE,
        GroupError::InvalidRequest(_) => code::INVALID_REQUEST,
        GroupError::Forbidden => code::GROUP_AUTHORIZATION_FAILED,
        GroupError::ForbiddenTopic => code::TOPIC_AUTHORIZATION_FAILED,
        GroupError::InvalidGroupId => code::INVALID_GROUP_ID,
        GroupError::GroupNotFound(_) => code::GROUP_ID_NOT_FOUND,
        GroupError::NotEmpty => code::NON_EMPTY_GROUP,
        GroupError::GroupFull(_) | GroupError::MemoryFull => code::GROUP_MAX_SIZE_REACHED,
        GroupError::TooLarge => code::MESSAGE_TOO_LARGE,
        GroupError::UnknownMember => code::UNKNOWN_MEMBER_ID,
        GroupError::MemberIdRequired(_) => code::MEMBER_ID_REQUIRED,
        GroupError::FencedInstance => code::FENCED_INSTANCE_ID,
        GroupError::UnreleasedInstance => code::UNRELEASED_INSTANCE_ID,
        GroupError::InvalidSessionTimeout => code::INVALID_SESSION_TIMEOUT,
        GroupError::InconsistentProtocol => code::INCONSISTENT_GROUP_PROTOCOL,
        GroupError::IllegalGeneration => code::ILLEGAL_GENERATION,
        GroupError::Rebalancing => code::REBALANCE_IN_PROGRESS,
        GroupError::UnsupportedVersion(_) | GroupError::OlderNode(_) => code::UNSUPPORTED_VERSION,
        GroupError::FencedEpoch(_) => code::FENCED_MEMBER_EPOCH,
        GroupError::StaleEpoch => code::STALE_MEMBER_EPOCH,
        GroupError::UnsupportedAssignor(_) => code::UNSUPPORTED_ASSIGNOR,
        GroupError::InvalidPattern(_) => code::INVALID_REGULAR_EXPRESSION,
        GroupError::InvalidTopology(_) => code::STREAMS_INVALID_TOPOLOGY,
        GroupError::UnknownPartition => code::UNKNOWN_TOPIC_OR_PARTITION,
        GroupError::MetadataTooLarge => code::OFFSET_METADATA_TOO_LARGE,
        GroupError::Unstable => code::UNSTABLE_OFFSET_COMMIT,
        GroupError::Subscribed => code::GROUP_SUBSCRIBED_TO_TOPIC,
    }
}
