//! The errors with which a group rejects a request. The messages are sent to the client.

use crate::coordinator::runtime::CoordinatorUnavailable;
use crate::model::NodeId;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GroupError {
    #[error(transparent)]
    Unavailable(#[from] CoordinatorUnavailable),
    #[error("{0}")]
    InvalidRequest(&'static str),
    #[error("a group id has from 1 to 32767 bytes")]
    InvalidGroupId,
    #[error("the client is not authorized for this group")]
    Forbidden,
    #[error("the client is not authorized for a topic of this group")]
    ForbiddenTopic,
    #[error("{0}")]
    GroupNotFound(String),
    #[error("the group has members")]
    NotEmpty,
    #[error("the group has reached its limit of {0} members")]
    GroupFull(usize),
    #[error("this core's memory for groups is exhausted; delete unused groups, or raise core.memory.bytes")]
    MemoryFull,
    #[error("this is more than the max.message.bytes of __consumer_offsets")]
    TooLarge,

    #[error("the group has no such member")]
    UnknownMember,
    #[error("join again, with the member id {0}")]
    MemberIdRequired(String),
    #[error("another member has taken over this instance id")]
    FencedInstance,
    #[error("another member has this instance id, and has not left")]
    UnreleasedInstance,

    #[error("the session timeout is outside the broker's bounds")]
    InvalidSessionTimeout,
    #[error("the member's protocols do not fit the group's")]
    InconsistentProtocol,
    #[error("the group is in another generation")]
    IllegalGeneration,
    #[error("the group is rebalancing")]
    Rebalancing,

    #[error("{0}")]
    UnsupportedVersion(&'static str),
    #[error("this type of group needs every node to run this release; upgrade or unregister node {0}")]
    OlderNode(NodeId),
    #[error("the member has epoch {0}; it must give up its partitions and join again")]
    FencedEpoch(i32),
    #[error("the member has another epoch by now")]
    StaleEpoch,
    #[error("the broker's assignors are: {0}")]
    UnsupportedAssignor(String),
    #[error("the subscription's regular expression is not accepted: {0}")]
    InvalidPattern(String),
    #[error("the topology is not accepted: {0}")]
    InvalidTopology(String),

    #[error("there is no such partition")]
    UnknownPartition,
    #[error("the metadata is longer than offset.metadata.max.bytes")]
    MetadataTooLarge,
    #[error("the group subscribes to the topic")]
    Subscribed,
    #[error("an open transaction has an offset for the partition")]
    Unstable,
}
