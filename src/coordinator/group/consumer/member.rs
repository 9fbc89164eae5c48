//! A member of a KIP-848 group, and the form of its assignment in records.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::metadata::Image;
use crate::coordinator::group::operation::MemoryAccount;
use crate::coordinator::group::reconciliation::{AssignedEpochs, MemberDeadlines, MemberState, Reconciliation};
use crate::coordinator::group::{GroupError, GroupOp};
use crate::host::Charge;
use crate::model::{PartitionId, TopicId};
use crate::protocol::wire::group::consumer_group_describe as describe;
use crate::protocol::wire::group::records::{
    CurrentMemberAssignment, MemberMetadata, TargetAssignment, TopicPartitions,
};
use crate::protocol::wire::millis;

/// The memory charged for a member, a subscribed topic name and a partition, with their indexes and without their
/// strings.
const MEMBER_BYTES: usize = 1536;
const NAME_BYTES: usize = 64;
const PARTITION_BYTES: usize = 64;
/// A partition is charged once in a member's target, and twice in its current assignment.
pub(super) const ASSIGNED_PARTITION_BYTES: usize = 3 * PARTITION_BYTES;

pub type Partitions = BTreeSet<PartitionId>;
pub type CurrentAssignment = Reconciliation<PartitionId>;

impl CurrentAssignment {
    /// For a member of a classic group.
    pub fn from_classic(epoch: i32, assigned: &Partitions, revoking: &Partitions) -> Self {
        let state = if revoking.is_empty() { MemberState::Stable } else { MemberState::Unrevoked };
        let since_now = |partitions: &Partitions| partitions.iter().map(|&partition| (partition, epoch)).collect();
        Self { epoch, previous_epoch: epoch, state, assigned: since_now(assigned), revoking: since_now(revoking) }
    }

    pub fn stored(&self) -> CurrentMemberAssignment {
        let stored = |holdings: &AssignedEpochs<PartitionId>| {
            let topic = |(topic_id, partitions): (TopicId, Vec<i32>)| {
                let epochs = partitions.iter().map(|&index| holdings[&PartitionId { topic: topic_id, index }]);
                TopicPartitions { topic_id, assignment_epochs: Some(epochs.collect()), partitions }
            };
            by_topic(holdings.keys()).map(topic).collect()
        };
        CurrentMemberAssignment {
            member_epoch: self.epoch,
            previous_member_epoch: self.previous_epoch,
            state: self.state as i8,
            assigned_partitions: stored(&self.assigned),
            partitions_pending_revocation: stored(&self.revoking),
        }
    }
}

impl From<CurrentMemberAssignment> for CurrentAssignment {
    fn from(stored: CurrentMemberAssignment) -> Self {
        let holdings = |topics: &[TopicPartitions]| {
            let epochs = topics.iter().flat_map(|topic| {
                let given = topic.assignment_epochs.iter().flatten().copied();
                given.chain(std::iter::repeat(stored.member_epoch)).take(topic.partitions.len())
            });
            topics.iter().flat_map(|topic| ids(topic.topic_id, &topic.partitions)).zip(epochs).collect()
        };
        Self {
            epoch: stored.member_epoch,
            previous_epoch: stored.previous_member_epoch,
            state: stored.state.into(),
            assigned: holdings(&stored.assigned_partitions),
            revoking: holdings(&stored.partitions_pending_revocation),
        }
    }
}

pub struct ConsumerMember {
    pub metadata: MemberMetadata,
    pub target: Partitions,
    pub current: CurrentAssignment,
    pub(super) deadlines: MemberDeadlines,
    /// Whether the member's last reported partitions equal its assignment. Until then every response repeats the
    /// assignment, because a client that loses a response does not always send a full request.
    pub(super) has_acknowledged: bool,
    memory: Charge,
}

impl ConsumerMember {
    pub(super) fn new(account: &MemoryAccount) -> Self {
        Self {
            metadata: Self::blank_metadata(),
            target: Partitions::new(),
            current: CurrentAssignment::default(),
            deadlines: MemberDeadlines::default(),
            has_acknowledged: false,
            memory: account.charge(0),
        }
    }

    pub(super) fn blank_metadata() -> MemberMetadata {
        MemberMetadata { classic: None, ..Default::default() }
    }

    pub(super) fn recharge(&mut self, account: &MemoryAccount, id: &str) {
        let partitions = self.target.len() + 2 * (self.current.assigned.len() + self.current.revoking.len());
        let names = self.metadata.subscribed_topic_names.len();
        let fixed = MEMBER_BYTES + NAME_BYTES * names + PARTITION_BYTES * partitions;
        self.memory = account.charge(fixed + 2 * (id.len() + metadata_bytes(&self.metadata)));
    }

    /// Whether the member uses the classic protocol.
    pub fn is_classic(&self) -> bool {
        self.metadata.classic.is_some()
    }

    pub(super) fn renew_session(&mut self, op: &mut GroupOp<'_>) {
        let own = self.metadata.classic.as_ref().map(|classic| millis(classic.session_timeout_ms));
        self.deadlines.renew_session(op, own.unwrap_or_else(|| op.consumer_timing().session_timeout));
    }

    /// Starts the member's rebalance timeout, unless it is already running.
    pub(super) fn start_rebalance_timer(&mut self, op: &mut GroupOp<'_>) {
        self.deadlines.start_rebalance(op, self.metadata.rebalance_timeout_ms);
    }

    pub(super) fn check_epoch(&self, epoch: i32) -> Result<(), GroupError> {
        match epoch == self.current.epoch {
            true => Ok(()),
            false if self.is_classic() => Err(GroupError::IllegalGeneration),
            false => Err(GroupError::StaleEpoch),
        }
    }

    pub(super) fn describe(&self, id: &str, image: &Image) -> describe::Member {
        let metadata = self.metadata.clone();
        describe::Member {
            member_id: id.into(),
            instance_id: metadata.instance_id,
            rack_id: metadata.rack_id,
            member_epoch: self.current.epoch,
            client_id: metadata.client_id,
            client_host: metadata.client_host,
            subscribed_topic_names: metadata.subscribed_topic_names,
            subscribed_topic_regex: Some(metadata.subscribed_topic_regex.unwrap_or_default()),
            assignment: describe_assignment(image, &self.current.held().copied().collect()),
            target_assignment: describe_assignment(image, &self.target),
            member_type: i8::from(!self.is_classic()),
        }
    }
}

/// A member unsubscribes from its regular expression by sending an empty one.
pub(super) fn pattern_of(metadata: &MemberMetadata) -> Option<&String> {
    metadata.subscribed_topic_regex.as_ref().filter(|pattern| !pattern.is_empty())
}

pub fn names_bytes(names: &[String]) -> usize {
    names.iter().map(|name| NAME_BYTES + name.len()).sum()
}

/// The total size of the strings, which approximates the size of the record.
pub(super) fn metadata_bytes(metadata: &MemberMetadata) -> usize {
    let MemberMetadata { instance_id, rack_id, subscribed_topic_regex: pattern, client_id, .. } = metadata;
    let strings = metadata.subscribed_topic_names.iter().chain(instance_id).chain(rack_id).chain(pattern);
    let protocols = metadata.classic.iter().flat_map(|classic| &classic.supported_protocols);
    strings.chain([client_id]).map(|text| 1 + text.len()).sum::<usize>()
        + protocols.map(|protocol| protocol.name.len() + protocol.metadata.len()).sum::<usize>()
}

/// A subscription in the form in which it is stored and compared.
pub fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort_unstable();
    names.dedup();
    names
}

pub(super) fn ids(topic: TopicId, indexes: &[i32]) -> impl Iterator<Item = PartitionId> {
    indexes.iter().map(move |&index| PartitionId { topic, index })
}

pub fn partitions_of<'a>(topics: impl Iterator<Item = &'a TopicPartitions>) -> Partitions {
    topics.flat_map(|topic| ids(topic.topic_id, &topic.partitions)).collect()
}

pub(super) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> impl Iterator<Item = (TopicId, Vec<i32>)> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    partitions.into_iter().for_each(|partition| topics.entry(partition.topic).or_default().push(partition.index));
    topics.into_iter()
}

pub fn stored_target(target: &Partitions) -> TargetAssignment {
    let topic = |(topic_id, partitions)| TopicPartitions { topic_id, partitions, assignment_epochs: None };
    TargetAssignment { topic_partitions: by_topic(target).map(topic).collect() }
}

/// Leaves out the topics that have been deleted.
pub fn describe_assignment(image: &Image, partitions: &Partitions) -> describe::Assignment {
    let named = |(topic_id, partitions)| {
        let topic_name = image.topic_by_id(topic_id)?.name.to_string();
        Some(describe::TopicPartitions { topic_id, topic_name, partitions })
    };
    describe::Assignment { topic_partitions: by_topic(partitions).filter_map(named).collect() }
}
