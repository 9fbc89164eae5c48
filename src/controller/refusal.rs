//! Why the controller turns a change down.

use std::hash::Hash;

use crate::host::mailbox::Closed;
use crate::model::Map;

/// Its text is meant for the client.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    InvalidTopic(String),
    #[error("{0}")]
    TopicExists(String),
    #[error("there is no such topic")]
    UnknownTopic,
    #[error("no topic has this id")]
    UnknownTopicId,
    #[error("delete.topic.enable is false")]
    DeletionDisabled,
    #[error("{0}")]
    InvalidPartitions(String),
    #[error("{0}")]
    InvalidReplicationFactor(String),
    #[error("{0}")]
    InvalidAssignment(String),
    #[error("{0}")]
    InvalidConfig(String),
    #[error("{0}")]
    InvalidRequest(String),
    #[error("{0}")]
    Policy(String),
    #[error("{0}")]
    Storage(String),
    #[error("the node is stopping")]
    Stopping,
}

impl Refusal {
    pub fn repeated() -> Self {
        Self::InvalidRequest("the request names this more than once".into())
    }
}

impl From<Closed> for Refusal {
    fn from(_: Closed) -> Self {
        Self::Stopping
    }
}

/// Decides each of a request's `changes`, except those that share their `subject` with another.
pub fn each_once<'a, C, S: Hash + Eq, T>(
    changes: &'a [C],
    subject: impl Fn(&'a C) -> S,
    mut decide: impl FnMut(&C) -> Result<T, Refusal>,
) -> Vec<Result<T, Refusal>> {
    let mut mentions = Map::<S, usize>::default();
    for change in changes {
        *mentions.entry(subject(change)).or_default() += 1;
    }
    changes
        .iter()
        .map(|change| if mentions[&subject(change)] > 1 { Err(Refusal::repeated()) } else { decide(change) })
        .collect()
}
