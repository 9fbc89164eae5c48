//! The requests of consumer groups.

mod admin;
mod commit;
mod committers;
mod membership;
mod offsets;
mod txn_offset_commit;

pub use self::committers::Committers;
use super::Call;
use super::code::{self, Code};
use super::guard;
use crate::coordinator::group::{Client, Group, Refusal, Step};
use crate::coordinator::runtime::Unavailable;
use crate::host::yield_now;
use crate::model::Set;
use crate::security::Operation;

fn need(call: &Call, operation: Operation, group_id: &str) -> Result<(), Refusal> {
    call.need(operation, guard::Group, group_id).map_err(|_| Refusal::Forbidden)
}

/// If the caller has the right, has the group's coordinator take a step, and waits until what that rests on is committed.
async fn decide<T>(
    call: &Call,
    operation: Operation,
    group_id: &str,
    act: impl FnOnce(&mut Group, &mut Step<'_>) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    need(call, operation, group_id)?;
    call.api.groups.decide(group_id, |groups, turn| groups.with(turn, group_id, act)).await?
}

/// Answers for one group after the other. One that is named again is not answered again, because a small request could
/// then cost any amount of memory.
async fn each_once<A, T>(asked: Vec<A>, id: impl Fn(&A) -> &str, answer: impl AsyncFn(A) -> T) -> Vec<T> {
    let (mut seen, mut answers) = (Set::default(), Vec::new());
    for group in asked.into_iter().filter(|group| seen.insert(id(group).to_owned())) {
        if !answers.is_empty() {
            yield_now().await;
        }
        answers.push(answer(group).await);
    }
    answers
}

fn client(call: &Call) -> Client {
    // Kafka prints a Java address here, and monitors expect its slash.
    let host = format!("/{}", call.caller.address);
    let mut id = String::from_utf8_lossy(&call.client_id).into_owned();
    id.truncate(id.floor_char_boundary(i16::MAX as usize));
    Client { id, host, version: call.version }
}

fn code_of_outcome<T>(outcome: &Result<T, Refusal>) -> Code {
    outcome.as_ref().err().map_or(code::NONE, code_of)
}

fn code_of(refusal: &Refusal) -> Code {
    match refusal {
        Refusal::Unavailable(Unavailable::NotCoordinator) => code::NOT_COORDINATOR,
        Refusal::Unavailable(Unavailable::Loading) => code::COORDINATOR_LOAD_IN_PROGRESS,
        Refusal::Unavailable(Unavailable::Storage) => code::COORDINATOR_NOT_AVAILABLE,
        Refusal::InvalidRequest(_) => code::INVALID_REQUEST,
        Refusal::Forbidden => code::GROUP_AUTHORIZATION_FAILED,
        Refusal::ForbiddenTopic => code::TOPIC_AUTHORIZATION_FAILED,
        Refusal::InvalidGroupId => code::INVALID_GROUP_ID,
        Refusal::GroupNotFound(_) => code::GROUP_ID_NOT_FOUND,
        Refusal::NotEmpty => code::NON_EMPTY_GROUP,
        Refusal::GroupFull(_) | Refusal::MemoryFull => code::GROUP_MAX_SIZE_REACHED,
        Refusal::TooLarge => code::MESSAGE_TOO_LARGE,
        Refusal::UnknownMember => code::UNKNOWN_MEMBER_ID,
        Refusal::MemberIdRequired(_) => code::MEMBER_ID_REQUIRED,
        Refusal::FencedInstance => code::FENCED_INSTANCE_ID,
        Refusal::UnreleasedInstance => code::UNRELEASED_INSTANCE_ID,
        Refusal::InvalidSessionTimeout => code::INVALID_SESSION_TIMEOUT,
        Refusal::InconsistentProtocol => code::INCONSISTENT_GROUP_PROTOCOL,
        Refusal::IllegalGeneration => code::ILLEGAL_GENERATION,
        Refusal::Rebalancing => code::REBALANCE_IN_PROGRESS,
        Refusal::UnsupportedVersion(_) => code::UNSUPPORTED_VERSION,
        Refusal::FencedEpoch(_) => code::FENCED_MEMBER_EPOCH,
        Refusal::StaleEpoch => code::STALE_MEMBER_EPOCH,
        Refusal::UnsupportedAssignor(_) => code::UNSUPPORTED_ASSIGNOR,
        Refusal::InvalidPattern(_) => code::INVALID_REGULAR_EXPRESSION,
        Refusal::UnknownPartition => code::UNKNOWN_TOPIC_OR_PARTITION,
        Refusal::MetadataTooLarge => code::OFFSET_METADATA_TOO_LARGE,
        Refusal::Unstable => code::UNSTABLE_OFFSET_COMMIT,
        Refusal::Subscribed => code::GROUP_SUBSCRIBED_TO_TOPIC,
    }
}
