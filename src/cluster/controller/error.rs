//! The errors with which the controller rejects a change.

use std::hash::Hash;

use crate::host::mailbox::Closed;
use crate::model::Map;
use crate::protocol::wire::choice;

choice! {
    /// The message is sent to the client.
    #[derive(thiserror::Error)]
    pub enum ControllerError {
        #[error("{0}")]
        InvalidTopic(String) = 0,
        #[error("{0}")]
        TopicExists(String) = 1,
        #[error("there is no such topic")]
        UnknownTopic = 2,
        #[error("no topic has this id")]
        UnknownTopicId = 3,
        #[error("delete.topic.enable is false")]
        DeletionDisabled = 4,
        #[error("{0}")]
        InvalidPartitions(String) = 5,
        #[error("{0}")]
        InvalidReplicationFactor(String) = 6,
        #[error("{0}")]
        InvalidAssignment(String) = 7,
        #[error("{0}")]
        InvalidConfig(String) = 8,
        #[error("{0}")]
        InvalidRequest(String) = 9,
        #[error("{0}")]
        Policy(String) = 10,
        #[error("{0}")]
        Storage(String) = 11,
        #[error("the node is stopping")]
        Stopping = 12,
        /// The change may still have been applied.
        #[error("no controller answered in time")]
        Unavailable = 13,
        #[error("{0}")]
        IdTaken(String) = 14,
        #[error("{0}")]
        Incompatible(String) = 15,
        #[error("the node has registered again since")]
        StaleBrokerEpoch = 16,
        #[error("no node with this id is registered")]
        UnknownNode = 17,
        #[error("there is no such partition")]
        UnknownPartition = 18,
        #[error("the partition needs no such election")]
        ElectionNotNeeded = 19,
        #[error("the preferred replica is not in sync")]
        PreferredUnavailable = 20,
        #[error("no replica is live")]
        NoLiveReplica = 21,
        #[error("the partition is not being reassigned")]
        NoReassignment = 22,
        #[error("{0}")]
        AddressTaken(String) = 23,
        #[error("a live replica has yet to report its log")]
        AwaitingLogEnds = 24,
    }
}

impl ControllerError {
    pub fn duplicate() -> Self {
        Self::InvalidRequest("the request names this more than once".into())
    }
}

impl From<Closed> for ControllerError {
    fn from(_: Closed) -> Self {
        Self::Stopping
    }
}

/// Decides each of a request's `changes`. Changes that share a `subject` are rejected as duplicates.
pub fn decide_unique<'a, C, S: Hash + Eq, T>(
    changes: &'a [C],
    subject: impl Fn(&'a C) -> S,
    mut decide: impl FnMut(&C) -> Result<T, ControllerError>,
) -> Vec<Result<T, ControllerError>> {
    let mut mentions = Map::<S, usize>::default();
    for change in changes {
        *mentions.entry(subject(change)).or_default() += 1;
    }
    changes
        .iter()
        .map(|change| if mentions[&subject(change)] > 1 { Err(ControllerError::duplicate()) } else { decide(change) })
        .collect()
}
